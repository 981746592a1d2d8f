//! Where this host's routes lead, from rtnetlink(7).

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use super::gateways::{ROUTE_LEN, address, gateway_among, hops};
use super::netlink::{Netlink, attributes, number};

pub(super) struct Route {
    pub destination: IpNet,
    /// The interface of each hop. A route that leads nowhere has none.
    pub interface_indexes: Vec<u32>,
    /// True if the route's packets are for this host itself.
    pub is_local: bool,
    /// True if the destination is on the link of the route's one interface, with no gateway between.
    pub is_on_link: bool,
    /// False if only some packets may take the route, because of its table, its sources or its type
    /// of service.
    pub is_for_all: bool,
    pub metric: u32,
}

/// The routes of all tables.
pub(super) fn all() -> io::Result<Vec<Route>> {
    let mut routes = Vec::new();
    let keep = |message: &[u8]| routes.extend(read_route(message));
    Netlink::to_routing()?.request(libc::RTM_GETROUTE, libc::NLM_F_DUMP, &[0; ROUTE_LEN], keep)?;
    Ok(routes)
}

/// Reads an `rtmsg` and its attributes.
fn read_route(message: &[u8]) -> Option<Route> {
    let (
        &[
            family,
            prefix_len,
            source_len,
            service,
            table,
            _,
            _,
            kind,
            ..,
        ],
        parts,
    ) = message.split_first_chunk::<ROUTE_LEN>()?;
    let part =
        |wanted| attributes(parts).find_map(|(kind, value)| (kind == wanted).then_some(value));
    let unspecified: IpAddr = match family.into() {
        libc::AF_INET => Ipv4Addr::UNSPECIFIED.into(),
        libc::AF_INET6 => Ipv6Addr::UNSPECIFIED.into(),
        _ => return None,
    };
    let first = part(libc::RTA_DST).map_or(Some(unspecified), address)?;
    let only_interface = part(libc::RTA_OIF).map(number);
    let hops = hops(part(libc::RTA_MULTIPATH).unwrap_or_default());
    let interfaces = hops.map(|(index, _)| index).chain(only_interface);
    Some(Route {
        destination: IpNet::new(first, prefix_len).ok()?,
        interface_indexes: interfaces.collect(),
        is_on_link: only_interface.is_some() && gateway_among(parts).is_none(),
        is_for_all: matches!(table, libc::RT_TABLE_MAIN | libc::RT_TABLE_LOCAL)
            && source_len == 0
            && service == 0,
        metric: part(libc::RTA_PRIORITY).map_or(0, number),
        is_local: matches!(
            kind,
            libc::RTN_LOCAL | libc::RTN_BROADCAST | libc::RTN_ANYCAST
        ),
    })
}
