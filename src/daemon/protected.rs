//! The addresses that this host can't do without: its own, its gateways, resolvers and SSH peers.
//!
//! They are read anew for every decision, from Linux's `/proc` where there is one.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;

use itertools::Itertools;

use crate::base::address::IpRange;
use crate::policy::Match;

const OWN: &str = "this host's own address";

/// Each address, with what it is to this host.
#[derive(Debug, Default)]
pub(super) struct Protected(pub BTreeMap<IpAddr, &'static str>);

impl Protected {
    pub fn find() -> Self {
        Self::with_peers(|_| true)
    }

    /// Those that matter to a ban of `entries`. It is quicker when none of them has a connection here.
    pub fn find_for(entries: impl Iterator<Item = IpRange>) -> Self {
        let ends = entries
            .flat_map(|entry| [entry.first(), entry.last()])
            .minmax()
            .into_option();
        Self::with_peers(|peer| ends.is_some_and(|(first, last)| (first..=last).contains(&peer)))
    }

    fn with_peers(is_wanted: impl Fn(IpAddr) -> bool) -> Self {
        let read = |path: &str| fs::read_to_string(path).unwrap_or_default();
        let own = pnet_datalink::interfaces()
            .into_iter()
            .flat_map(|interface| interface.ips)
            .map(|network| network.ip())
            .collect();
        let kinds = [
            (
                ssh_peers(
                    &(read("/proc/net/tcp") + &read("/proc/net/tcp6")),
                    is_wanted,
                    ssh_ports(),
                    ssh_sockets,
                ),
                "an SSH peer of this host",
            ),
            (
                resolvers(
                    &(read("/etc/resolv.conf") + "\n" + &read("/run/systemd/resolve/resolv.conf")),
                ),
                "a resolver of this host",
            ),
            (
                gateways(&read("/proc/net/route"), &read("/proc/net/ipv6_route")),
                "a gateway of this host",
            ),
            (own, OWN),
        ];
        let all = kinds
            .into_iter()
            .flat_map(|(addresses, role): (Vec<IpAddr>, _)| {
                addresses
                    .into_iter()
                    .map(move |address| (address.to_canonical(), role))
            });
        Self(
            all.filter(|(address, _)| !address.is_unspecified())
                .collect(),
        )
    }

    /// Where destinations are judged, adds the groups through which IPv6 neighbours find this host (RFC 4291, 2.7.1).
    pub fn for_side(mut self, judged: Match) -> Self {
        const ALL_NODES: u128 = 0xff02 << 112 | 1;
        const SOLICITED: u128 = 0xff02 << 112 | 0x1_ff00_0000;
        let own = self.0.iter().filter(|(address, role)| {
            **role == OWN && !address.is_loopback() && judged != Match::Source
        });
        let v6 = own.filter_map(|(address, _)| {
            if let IpAddr::V6(address) = address {
                Some(address.to_bits())
            } else {
                None
            }
        });
        let groups: Vec<u128> = v6
            .flat_map(|address| [ALL_NODES, SOLICITED | address & 0xff_ffff])
            .collect();
        self.0.extend(groups.into_iter().map(|group| {
            (
                Ipv6Addr::from_bits(group).into(),
                "a group for IPv6 neighbour discovery",
            )
        }));
        self
    }

    pub fn within(&self, range: IpRange) -> impl Iterator<Item = (IpAddr, &'static str)> {
        self.0
            .range(range.first()..=range.last())
            .map(|(&address, &role)| (address, role))
    }
}

fn rows(table: &str) -> impl Iterator<Item = Vec<&str>> {
    table.lines().map(|line| line.split_whitespace().collect())
}

/// An address as `/proc/net` prints it: 32-bit words in this machine's byte order.
fn from_words(hex: &str) -> Option<IpAddr> {
    let word = |at: usize| {
        Some(
            u32::from_str_radix(hex.get(8 * at..8 * at + 8)?, 16)
                .ok()?
                .to_ne_bytes(),
        )
    };
    match hex.len() {
        8 => Some(Ipv4Addr::from(word(0)?).into()),
        _ => Some(
            Ipv6Addr::from(bytemuck::cast::<_, [u8; 16]>([
                word(0)?,
                word(1)?,
                word(2)?,
                word(3)?,
            ]))
            .into(),
        ),
    }
}

fn gateways(v4_routes: &str, v6_routes: &str) -> Vec<IpAddr> {
    let v6 = rows(v6_routes).filter_map(|row| {
        Some(Ipv6Addr::from_bits(u128::from_str_radix(row.get(4)?, 16).ok()?).into())
    });
    rows(v4_routes)
        .filter_map(|row| from_words(row.get(2)?))
        .chain(v6)
        .collect()
}

fn resolvers(resolv_conf: &str) -> Vec<IpAddr> {
    rows(resolv_conf)
        .filter(|row| row.first() == Some(&"nameserver"))
        .filter_map(|row| row.get(1)?.split('%').next()?.parse().ok())
        .collect()
}

/// The wanted far ends of connections to `ports`, or to a port on which one of the `server_sockets`
/// listens. Finding those takes a look at every process, so it waits until there is such a far end.
fn ssh_peers(
    socket_table: &str,
    is_wanted: impl Fn(IpAddr) -> bool,
    mut ports: BTreeSet<u16>,
    server_sockets: impl FnOnce() -> BTreeSet<String>,
) -> Vec<IpAddr> {
    const ESTABLISHED: &str = "01";
    const LISTENING: &str = "0A";
    let local_port = |row: &[&str]| u16::from_str_radix(row[1].split_once(':')?.1, 16).ok();
    let in_state = |state| rows(socket_table).filter(move |row| row.len() > 9 && row[3] == state);
    let connections: Vec<_> = in_state(ESTABLISHED)
        .filter_map(|row| {
            Some((
                local_port(&row)?,
                from_words(row[2].split_once(':')?.0)?.to_canonical(),
            ))
        })
        .filter(|&(_, peer)| is_wanted(peer))
        .collect();
    if !connections.is_empty() {
        let sockets = server_sockets();
        ports.extend(
            in_state(LISTENING)
                .filter(|row| sockets.contains(row[9]))
                .filter_map(|row| local_port(&row)),
        );
    }
    connections
        .into_iter()
        .filter(|(port, _)| ports.contains(port))
        .map(|(_, peer)| peer)
        .collect()
}

fn entries(directory: impl AsRef<std::path::Path>) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(directory)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
}

/// Port 22, and those in sshd's configuration.
fn ssh_ports() -> BTreeSet<u16> {
    let files = entries("/etc/ssh/sshd_config.d").chain(["/etc/ssh/sshd_config".into()]);
    let config: Vec<String> = files
        .filter_map(|path| fs::read_to_string(path).ok())
        .collect();
    let settings = config.iter().flat_map(|text| rows(text)).filter(|row| {
        row.len() > 1 && ["port", "listenaddress"].contains(&row[0].to_lowercase().as_str())
    });
    settings
        .filter_map(|row| row[1].rsplit(':').next()?.parse().ok())
        .chain([22])
        .collect()
}

/// The inodes of the sockets that SSH servers hold, as far as this process may see them.
fn ssh_sockets() -> BTreeSet<String> {
    let is_server = |process: &PathBuf| {
        fs::read_to_string(process.join("comm"))
            .is_ok_and(|name| ["sshd\n", "dropbear\n"].contains(&name.as_str()))
    };
    let links = entries("/proc")
        .filter(is_server)
        .flat_map(|process| entries(process.join("fd")))
        .filter_map(|fd| fs::read_link(fd).ok());
    links
        .filter_map(|link| {
            Some(
                link.to_str()?
                    .strip_prefix("socket:[")?
                    .strip_suffix(']')?
                    .into(),
            )
        })
        .collect()
}

#[cfg(all(test, target_endian = "little"))]
mod tests {
    use super::*;

    fn texts(addresses: Vec<IpAddr>) -> Vec<String> {
        addresses
            .iter()
            .map(|address| address.to_canonical().to_string())
            .collect()
    }

    #[test]
    fn gateways_and_resolvers_are_read_in_both_families() {
        let v4 = "Iface\tDestination\tGateway \tFlags\neth0\t00000000\t010200C0\t0003\n";
        let v6 = format!(
            "{0} 00 {0} 00 fe800000000000000000000000000001 00000400\n",
            "0".repeat(32)
        );
        assert_eq!(texts(gateways(v4, &v6)), ["192.0.2.1", "fe80::1"]);
        assert_eq!(
            texts(resolvers(
                "# nameserver 192.0.2.9\nnameserver 192.0.2.53\nnameserver fe80::53%eth0\n"
            )),
            ["192.0.2.53", "fe80::53"]
        );
    }

    #[test]
    fn neighbour_discovery_is_protected_where_destinations_are_judged() {
        let own = |judged| {
            Protected([("2001:db8::12:3456:789a".parse().unwrap(), OWN)].into())
                .for_side(judged)
                .0
                .into_keys()
                .collect()
        };
        assert_eq!(
            texts(own(Match::Either))[1..],
            ["ff02::1", "ff02::1:ff56:789a"]
        );
        assert_eq!(texts(own(Match::Source)).len(), 1);
    }

    #[test]
    fn only_established_connections_to_an_ssh_server_count() {
        let row = |local: &str, remote: &str, state: &str, inode: &str| {
            format!("0: {local} {remote} {state} 0:0 0:0 0 0 0 {inode}\n")
        };
        let table = [
            row("00000000:08AE", "00000000:0000", "0A", "77"),
            row("010200C0:0016", "020200C0:C000", "01", "1"),
            row("010200C0:08AE", "030200C0:C000", "01", "2"),
            row("010200C0:0016", "040200C0:C000", "03", "3"),
            row("010200C0:C000", "050200C0:0016", "01", "4"),
            row(
                "0000000000000000FFFF0000010200C0:0016",
                "0000000000000000FFFF0000060200C0:C000",
                "01",
                "5",
            ),
        ];
        let peers = |is_wanted: fn(IpAddr) -> bool| {
            texts(ssh_peers(&table.concat(), is_wanted, [22].into(), || {
                ["77".into()].into()
            }))
        };
        assert_eq!(peers(|_| true), ["192.0.2.2", "192.0.2.3", "192.0.2.6"]);
        assert_eq!(
            peers(|peer| peer == Ipv4Addr::new(192, 0, 2, 6)),
            ["192.0.2.6"]
        );
        assert!(
            ssh_peers(
                &table.concat(),
                |_| false,
                [22].into(),
                || panic!("every process was read")
            )
            .is_empty()
        );
    }
}
