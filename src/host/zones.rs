//! Which destinations are this host's own or on an inside network. `--inside` judges no packet to those.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;

use super::names::InterfaceNames;

/// At most this many inside networks are kept. Packets to further networks are judged like packets
/// to the outside.
pub(crate) const MAX_NETWORKS: usize = 16_384;
/// There is room for this many further addresses of this host, and outside parts of inside networks.
const MAX_OTHERS: usize = 16_384;
pub(crate) const MAX_ZONES: usize = MAX_NETWORKS + MAX_OTHERS;
/// A route with a shorter prefix is a part of a default route, as a VPN's `0.0.0.0/1` is.
const MIN_PREFIX_LEN: u8 = 7;
/// Broadcast, multicast and IPv6's link-local addresses. A packet to one of them is for this host too.
const ON_EVERY_LINK: [&str; 4] = ["255.255.255.255/32", "224.0.0.0/4", "ff00::/8", "fe80::/10"];

/// The kernel program has these numbers too.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Zone {
    Outside = 0,
    /// An address of this host's that is on no inside interface.
    Host = 1,
    /// An inside network, or this host's address on one.
    Inside = 2,
}

/// The longest prefix that has an address gives its zone, as the longest route gives its way.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Zones {
    pub networks: BTreeMap<IpNet, Zone>,
    prefix_lens: BTreeSet<u8>,
    /// The number of routes that found no room.
    pub left_out: usize,
}

impl Zones {
    /// The zones by this host's routes. There are none if no inside interface is named. `kept` has
    /// the indexes of interfaces that are still judged as inside ones, whatever their names.
    #[cfg(target_os = "linux")]
    pub fn read(names: &InterfaceNames, kept: &[u32]) -> std::io::Result<Self> {
        if names.inside.is_empty() {
            return Ok(Self::default());
        }
        let mut inside = super::selection::Selection::read(names)?.facing_inside;
        inside.extend(kept);
        Ok(Self::of_routes(super::routes::all()?, &inside))
    }

    /// Only Linux has inside interfaces.
    #[cfg(not(target_os = "linux"))]
    pub fn read(_: &InterfaceNames, _: &[u32]) -> std::io::Result<Self> {
        Ok(Self::default())
    }

    /// A route that is not for all packets only tells which networks lie on an inside link, and
    /// which single addresses are this host's, as in a VRF.
    #[cfg(target_os = "linux")]
    fn of_routes(mut routes: Vec<super::routes::Route>, inside: &BTreeSet<u32>) -> Self {
        routes.sort_by_key(|it| (!it.is_for_all, !it.is_local, it.metric));
        let zoned = routes.into_iter().filter_map(|route| {
            let hops = &route.interface_indexes;
            let leads_inside = !hops.is_empty() && hops.iter().all(|it| inside.contains(it));
            let zone = match leads_inside {
                true => Zone::Inside,
                false if route.is_local => Zone::Host,
                false => Zone::Outside,
            };
            let is_one_address =
                route.destination.prefix_len() == route.destination.max_prefix_len();
            let counts = route.is_for_all
                || route.is_local && is_one_address
                || leads_inside && route.is_on_link;
            counts.then_some((route.destination, zone))
        });
        Self::of(zoned.collect())
    }

    /// Of several routes to one network, the first counts.
    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    fn of(mut routes: Vec<(IpNet, Zone)>) -> Self {
        let on_every_link = Vec::<IpNet>::from_iter(ON_EVERY_LINK.iter().flat_map(|it| it.parse()));
        // A default route leads outside, whatever its interface. The routes to the networks of
        // `ON_EVERY_LINK` exist for every interface, so they say nothing either.
        routes.retain(|(network, _)| {
            network.prefix_len() >= MIN_PREFIX_LEN
                && !on_every_link.iter().any(|it| it.contains(network))
        });
        routes.extend(on_every_link.into_iter().map(|it| (it, Zone::Host)));
        routes.sort_by_key(|&(network, _)| (network.prefix_len(), network));
        routes.dedup_by_key(|&mut (network, _)| network);
        let mut zones = Self::default();
        let (mut inside_room, mut other_room) = (MAX_NETWORKS, MAX_OTHERS);
        for (network, zone) in routes {
            let room = match zone {
                // This leaves out nearly all of a full routing table.
                _ if zone == zones.zone_of(network.addr()) => continue,
                Zone::Inside => &mut inside_room,
                Zone::Host | Zone::Outside => &mut other_room,
            };
            if *room == 0 {
                zones.left_out += 1;
                continue;
            }
            *room -= 1;
            zones.networks.insert(network, zone);
            zones.prefix_lens.insert(network.prefix_len());
        }
        zones
    }

    pub fn zone_of(&self, address: IpAddr) -> Zone {
        let mut around = self
            .prefix_lens
            .iter()
            .rev()
            .flat_map(|&len| IpNet::new(address, len));
        let longest = around.find_map(|network| self.networks.get(&network.trunc()));
        longest.copied().unwrap_or(Zone::Outside)
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::net::Ipv4Addr;

    use super::Zone::{Host, Inside, Outside};
    use super::*;
    use crate::host::routes::Route;

    /// A route is its destination and some of these words: `lan` and `wan` for its hops, `local`,
    /// `via` for a gateway, `policy` for another table than the main one, and `backup` for a high metric.
    fn zones_of(routes: &[impl AsRef<str>]) -> Zones {
        let route = |text: &str| {
            let words = Vec::from_iter(text.split(' '));
            let hop = |word: &&str| ["lan", "wan"].iter().position(|it| it == word);
            Route {
                destination: words[0].parse().unwrap(),
                interface_indexes: words.iter().filter_map(hop).map(|it| it as u32).collect(),
                is_local: words.contains(&"local"),
                is_on_link: !words.contains(&"via"),
                is_for_all: !words.contains(&"policy"),
                metric: words.contains(&"backup").into(),
            }
        };
        let routes = routes.iter().map(|text| route(text.as_ref()));
        Zones::of_routes(routes.collect(), &[0].into())
    }

    #[test]
    fn the_route_that_every_sender_takes_gives_the_zone() {
        let zones = zones_of(&[
            "0.0.0.0/0 via lan",
            "128.0.0.0/1 lan",
            "10.0.0.0/8 via lan",
            "10.1.0.0/24 wan",
            "10.1.0.2/32 local wan",
            "10.2.0.0/24 policy",
            "192.0.2.0/24 lan backup",
            "192.0.2.0/24 wan",
            "172.16.0.0/24 backup",
            "172.16.0.0/24 lan",
            "172.16.1.0/24 via lan lan",
            "172.16.2.0/24 via lan wan",
            "172.16.3.0/24 policy lan",
            "203.0.113.0/24 policy via lan",
            "203.0.113.0/25 policy local",
            "2001:db8:1::/64 lan",
            "fe80::/64 lan",
        ]);
        for (address, zone) in [
            ("203.0.113.7", Outside),
            ("10.9.9.9", Inside),
            ("10.1.0.1", Outside),
            ("10.1.0.2", Host),
            ("10.2.0.1", Inside),
            ("192.0.2.1", Outside),
            ("172.16.0.1", Inside),
            ("172.16.1.1", Inside),
            ("172.16.2.1", Outside),
            ("172.16.3.1", Inside),
            ("224.0.0.251", Host),
            ("169.254.0.1", Outside),
            ("2001:db8:1::7", Inside),
            ("2001:db8:2::7", Outside),
            ("fe80::1", Host),
        ] {
            assert_eq!(zones.zone_of(address.parse().unwrap()), zone, "{address}");
        }
    }

    #[test]
    fn too_many_inside_networks_leave_room_for_this_hosts_addresses() {
        let network =
            |number: u32| format!("{}/24 lan", Ipv4Addr::from_bits(10 << 24 | number << 8));
        let mut routes = Vec::from_iter((0..MAX_NETWORKS as u32 + 3).map(network));
        routes.push("192.0.2.2/32 local wan".into());
        let zones = zones_of(&routes);
        assert_eq!(zones.left_out, 3);
        assert_eq!(zones.zone_of([192, 0, 2, 2].into()), Host);
    }
}
