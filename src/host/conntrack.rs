//! The TCP and UDP exchanges that netfilter tracks, from `linux/netfilter/nfnetlink_conntrack.h`.
//!
//! Only netfilter knows of the connections that this host forwards, and who began a UDP exchange.
//! It tracks them wherever there is NAT or a stateful firewall. Reading them takes CAP_NET_ADMIN.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use super::Connection;
use super::connection::Tracked;
use super::netlink::{Netlink, attribute, attributes};

/// `IPCTNL_MSG_CT_GET` of `NFNL_SUBSYS_CTNETLINK`.
const GET: u16 = 1 << 8 | 1;
/// An `nfgenmsg` that asks for every family.
const HEADER: [u8; 4] = [0; 4];

// The attributes of an entry.
const ORIGINAL: u16 = 1;
const REPLY: u16 = 2;
const PROTOCOL_INFO: u16 = 4;
// The attributes of a tuple.
const ADDRESSES: u16 = 1;
const TRANSPORT: u16 = 2;
const PROTOCOL: u16 = 1;
// The attributes of one end: its IPv4 address, its IPv6 address and its port.
const SOURCE: [u16; 3] = [1, 3, 2];
const DESTINATION: [u16; 3] = [2, 4, 3];

/// The path to the state of a TCP connection, and the states from `ESTABLISHED` to `CLOSE_WAIT`.
const TCP_STATE: [u16; 3] = [PROTOCOL_INFO, 1, 1];
const OPEN_STATES: std::ops::RangeInclusive<u8> = 3..=5;

/// At most this many exchanges of each kind are taken. That leaves half of each table of exchanges
/// for new ones.
const MAX_OF_A_KIND: usize = 65_536;

/// Returns the tracked exchanges. There are none if netfilter tracks nothing, or if this process
/// may not ask it.
pub(super) fn tracked() -> Tracked {
    let interfaces = pnet_datalink::interfaces();
    let networks = interfaces.iter().flat_map(|interface| &interface.ips);
    let own_addresses = BTreeSet::from_iter(networks.map(|network| network.ip()));
    let mut tracked = Tracked::default();
    let keep = |message: &[u8]| {
        take_entry(message, &own_addresses, &mut tracked);
    };
    let _ = Netlink::new(libc::NETLINK_NETFILTER)
        .and_then(|mut socket| socket.request(GET, libc::NLM_F_DUMP, &HEADER, keep));
    tracked
}

/// Netfilter doesn't say which end is behind this host. So a forwarded exchange is added twice,
/// once as each end sees it. The packets of an interface match only one of the two.
fn take_entry(
    message: &[u8],
    own_addresses: &BTreeSet<IpAddr>,
    tracked: &mut Tracked,
) -> Option<()> {
    let entry = message.get(HEADER.len()..)?;
    // Each tuple describes its packets as they arrive here, before any NAT is done or undone.
    let [opening, answer] = [ORIGINAL, REPLY].map(|tuple| as_received(find(entry, &[tuple])?));
    let (opening, answer) = (opening?, answer?);
    let is_for_this_host = own_addresses.contains(&opening.own.ip());
    let add = |all: &mut Vec<Connection>, connection| {
        all.extend((all.len() < MAX_OF_A_KIND).then_some(connection));
    };
    match i32::from(*find(entry, &[ORIGINAL, TRANSPORT, PROTOCOL])?.first()?) {
        libc::IPPROTO_TCP if !is_for_this_host => {
            let state = find(entry, &TCP_STATE)?.first()?;
            if OPEN_STATES.contains(state) {
                add(&mut tracked.opened_tcp, answer);
            }
        }
        libc::IPPROTO_UDP => {
            if !is_for_this_host {
                add(&mut tracked.opened_udp, answer);
            }
            if !own_addresses.contains(&opening.peer.ip()) {
                add(&mut tracked.accepted_udp, opening);
            }
        }
        _ => {}
    }
    Some(())
}

/// Asks netfilter which inside host is behind an address that NAT has given.
#[derive(Default)]
pub(crate) struct Nat {
    /// The socket is opened for the first question.
    socket: Option<Netlink>,
}

impl Nat {
    /// Returns the address from which an exchange was opened, before NAT. `outside` has the ends as
    /// the outer interface sees them. There is no answer if netfilter doesn't track the exchange, or
    /// if this process may not ask it.
    pub fn opener_of(&mut self, protocol: u8, outside: Connection) -> Option<IpAddr> {
        let socket = match &mut self.socket {
            Some(socket) => socket,
            none => none.insert(Netlink::new(libc::NETLINK_NETFILTER).ok()?),
        };
        let family = if outside.own.is_ipv4() {
            libc::AF_INET
        } else {
            libc::AF_INET6
        };
        let mut question = vec![family as u8, 0, 0, 0];
        question.extend(nested(REPLY, &tuple_of(protocol, outside)));
        let mut opener = None;
        let read = |message: &[u8]| opener = opener_in(message, outside);
        socket.request(GET, libc::NLM_F_ACK, &question, read).ok()?;
        opener
    }
}

/// The kernel finds an entry by either of its tuples, so this checks that the answers have `outside`.
fn opener_in(message: &[u8], outside: Connection) -> Option<IpAddr> {
    let entry = message.get(HEADER.len()..)?;
    let [opening, answer] = [ORIGINAL, REPLY].map(|tuple| as_received(find(entry, &[tuple])?));
    (answer? == outside).then_some(opening?.peer.ip())
}

/// Makes the tuple of the packets that a connection receives. [`as_received`] reads it back.
fn tuple_of(protocol: u8, connection: Connection) -> Vec<u8> {
    let mut addresses = Vec::new();
    let mut transport = attribute(PROTOCOL, &[protocol]);
    for ([v4, v6, port], end) in [(SOURCE, connection.peer), (DESTINATION, connection.own)] {
        addresses.extend(match end.ip() {
            IpAddr::V4(address) => attribute(v4, &address.octets()),
            IpAddr::V6(address) => attribute(v6, &address.octets()),
        });
        transport.extend(attribute(port, &end.port().to_be_bytes()));
    }
    [nested(ADDRESSES, &addresses), nested(TRANSPORT, &transport)].concat()
}

fn nested(kind: u16, attributes: &[u8]) -> Vec<u8> {
    attribute(kind | libc::NLA_F_NESTED as u16, attributes)
}

/// Returns the connection of a packet with this tuple, as the packet's receiver sees it.
fn as_received(tuple: &[u8]) -> Option<Connection> {
    let end = |[v4, v6, port]: [u16; 3]| {
        let address = match find(tuple, &[ADDRESSES, v4]) {
            Some(bytes) => IpAddr::from(*bytes.first_chunk::<4>()?),
            None => IpAddr::from(*find(tuple, &[ADDRESSES, v6])?.first_chunk::<16>()?),
        };
        let port = u16::from_be_bytes(*find(tuple, &[TRANSPORT, port])?.first_chunk()?);
        Some(SocketAddr::new(address, port))
    };
    Some(Connection {
        own: end(DESTINATION)?,
        peer: end(SOURCE)?,
    })
}

/// The value at the end of a path of nested attributes.
fn find<'a>(nest: &'a [u8], path: &[u16]) -> Option<&'a [u8]> {
    path.iter().try_fold(nest, |nest, &wanted| {
        attributes(nest).find_map(|(kind, value)| (kind == wanted).then_some(value))
    })
}
