//! A router between the outside and two inside hosts, each in a namespace of its own.
//!
//! Inside network N is 198.19.N.0/24, which is masqueraded, and 2001:db8:a:N::/64, which is routed.

use std::io;
use std::net::{IpAddr, SocketAddr, TcpListener, UdpSocket};
use std::time::Duration;

use socket2::{Domain, Socket, Type};

use crate::net;
use crate::support::eventually;
use crate::support::net::{Net, within};

/// The outside has these addresses. The first of each family is in [`crate::LIST`].
pub const LISTED: [&str; 2] = ["198.18.1.1", "2001:db8:1::1"];
pub const UNLISTED: [&str; 2] = ["198.18.9.9", "2001:db8:5::1"];
pub const LISTED_CUSTOMER: &str = "198.18.2.7";
/// The router's IPv4 address on its outer interface.
pub const ROUTER: &str = "198.19.0.2";
/// How long something that should not arrive is waited for.
const SILENCE: Duration = Duration::from_millis(500);
const WITH_IPV6: &str = "cd /proc/sys/net; echo 0 >ipv6/conf/default/accept_dad; echo 0 >ipv6/conf/default/disable_ipv6";

pub struct Site {
    /// Its receiving namespace is the router, and the other is the outside.
    pub net: Net,
    hosts: Net,
}

impl Site {
    pub fn new(outer: &str) -> Self {
        let site = Self {
            net: net(),
            hosts: Net::new(),
        };
        site.hosts.run("ip link delete vrx").ok();
        site.script(site.outside(), WITH_IPV6);
        site.on_router(&format!(
            "{WITH_IPV6}; echo 1 >ipv4/ip_forward; echo 1 >ipv6/conf/all/forwarding
            ip link delete vrx
            ip link add {outer} up type veth peer name vtx netns {}
            ip address add {ROUTER}/24 dev {outer}
            ip address add 2001:db8:9::2/64 dev {outer}
            ip route add default via 198.19.0.1
            ip route add default via 2001:db8:9::1
            nft 'add table ip nat; add chain ip nat out {{ type nat hook postrouting priority 0; }}'
            nft add rule ip nat out oifname {outer} masquerade",
            site.outside()
        ));
        let own = [LISTED, UNLISTED].concat().join(" ");
        let script = format!(
            "ip link set vtx up
            for address in 198.19.0.1/24 2001:db8:9::1/64 {own} {LISTED_CUSTOMER}; do ip address add $address dev vtx; done
            ip route add 2001:db8:a::/48 via 2001:db8:9::2"
        );
        site.script(site.outside(), &script);
        site
    }

    pub fn outside(&self) -> &str {
        &self.net.tx
    }

    /// The namespace of inside host 1 or 2.
    pub fn host(&self, number: usize) -> &str {
        [&self.hosts.tx, &self.hosts.rx][number - 1]
    }

    fn script(&self, namespace: &str, script: &str) {
        let shell = format!("ip netns exec {namespace} sh -e");
        self.net.dir.feed(&shell, script).ok();
    }

    pub fn on_router(&self, script: &str) {
        self.script(&self.net.rx, script);
    }

    /// Puts a host on the network with its number, behind a new `interface` of the router.
    pub fn add_host(&self, number: usize, interface: &str, is_bridge: bool) {
        let host = self.host(number);
        self.script(host, WITH_IPV6);
        let link = match is_bridge {
            true => format!(
                "ip link add {interface} up type bridge; ip link add veth{number} up master {interface}"
            ),
            false => format!("ip link add {interface} up"),
        };
        self.on_router(&format!(
            "{link} type veth peer name eth0 netns {host}
            ip address add 198.19.{number}.1/24 dev {interface}
            ip address add 2001:db8:a:{number}::1/64 dev {interface}"
        ));
        let [v4, v6] = addresses_of(number);
        let script = format!(
            "ip link set eth0 up
            ip address add {v4}/24 dev eth0
            ip address add {v6}/64 dev eth0
            ip route add default via 198.19.{number}.1
            ip route add default via 2001:db8:a:{number}::1"
        );
        self.script(host, &script);
        for address in UNLISTED {
            eventually("the host gets out", || self.gets_out(number, address));
        }
    }

    /// Sends datagrams from a namespace to an address and port in another, and says how many arrive.
    pub fn delivered(&self, [from, to]: [&str; 2], target: (&str, u16), count: usize) -> usize {
        let receiver = bound_when_free(to, || UdpSocket::bind(target));
        let target = receiver.local_addr().unwrap();
        let any = if target.is_ipv4() { "0.0.0.0" } else { "::" };
        let sender = within(from, || UdpSocket::bind((any, 0)).unwrap());
        for _ in 0..count {
            // A send fails at once when the sender's own interface drops the packet.
            let _ = sender.send_to(b"x", target);
        }
        receiver.set_read_timeout(Some(SILENCE)).unwrap();
        let arrivals = (0..count).take_while(|_| receiver.recv(&mut [0]).is_ok());
        arrivals.count()
    }

    pub fn gets_out(&self, host: usize, address: &str) -> bool {
        self.delivered([self.host(host), self.outside()], (address, 0), 1) == 1
    }

    /// Whether a client at `source` can connect to `target`, while `server` listens on that port.
    pub fn connects(&self, [client, server]: [&str; 2], source: &str, target: (&str, u16)) -> bool {
        let [source, address]: [IpAddr; 2] = [source, target.0].map(|it| it.parse().unwrap());
        let _listener = bound_when_free(server, || TcpListener::bind(("::", target.1)));
        let target = SocketAddr::new(address, target.1);
        let socket = within(client, || {
            Socket::new(Domain::for_address(target), Type::STREAM, None).unwrap()
        });
        socket.bind(&SocketAddr::new(source, 0).into()).unwrap();
        socket.connect_timeout(&target.into(), SILENCE).is_ok()
    }
}

/// Binds a port that was in use a moment ago. While another test starts a program, its child holds a
/// copy of every socket of this process, also of one that has been closed here.
fn bound_when_free<T: Send>(namespace: &str, bind: impl Fn() -> io::Result<T> + Sync) -> T {
    let is_in_use = |error: &io::Error| error.kind() == io::ErrorKind::AddrInUse;
    let mut socket = within(namespace, &bind);
    eventually("the port is free", || {
        if socket.as_ref().is_err_and(is_in_use) {
            socket = within(namespace, &bind);
        }
        !socket.as_ref().is_err_and(is_in_use)
    });
    socket.unwrap()
}

/// The IPv4 and the IPv6 address of an inside host.
pub fn addresses_of(host: usize) -> [String; 2] {
    [format!("198.19.{host}.2"), format!("2001:db8:a:{host}::2")]
}
