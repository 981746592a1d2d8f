//! This host's gateways, from rtnetlink(7). `/proc/net/route` shows only the first hop of a route.

use std::collections::BTreeSet;
use std::iter;
use std::net::IpAddr;

use super::netlink::{Netlink, attributes, number};

// These numbers are from linux/rtnetlink.h and linux/nexthop.h.
const GET_NEXT_HOP: u16 = 106;
const NEXT_HOP_GATEWAY: u16 = 6;
/// The attribute for a gateway of another family than its route's.
const ROUTE_VIA: u16 = 18;
/// The lengths of an `rtmsg`, an `rtnexthop` and an `nhmsg`, each of which attributes follow.
pub(super) const ROUTE_LEN: usize = 12;
const HOP_LEN: usize = 8;
const NEXT_HOP_LEN: usize = 8;

/// Returns the gateway of every hop of the routes in all tables, and of every nexthop object.
pub(crate) fn gateways() -> BTreeSet<IpAddr> {
    let mut found = BTreeSet::new();
    dump(libc::RTM_GETROUTE, &[0; ROUTE_LEN], |route| {
        found.extend(of_route(route));
    });
    // A route may give only the number of its nexthop object, so those objects are read too.
    dump(GET_NEXT_HOP, &[0; NEXT_HOP_LEN], |object| {
        found.extend(of_next_hop(object));
    });
    found
}

/// Calls `each` with every message of a dump. If the kernel refuses the request, as one without
/// nexthop objects does, there are no messages.
fn dump(kind: u16, request: &[u8], each: impl FnMut(&[u8])) {
    let _ = Netlink::to_routing()
        .and_then(|mut socket| socket.request(kind, libc::NLM_F_DUMP, request, each));
}

fn of_route(message: &[u8]) -> Vec<IpAddr> {
    let Some((header, parts)) = message.split_first_chunk::<ROUTE_LEN>() else {
        return Vec::new();
    };
    // A cloned route comes from an ICMP message, so a stranger could have chosen its gateway.
    let flags: u32 = bytemuck::pod_read_unaligned(&header[8..]);
    if flags & libc::RTM_F_CLONED != 0 {
        return Vec::new();
    }
    let multipath = attributes(parts).filter(|&(kind, _)| kind == libc::RTA_MULTIPATH);
    iter::once(parts)
        .chain(multipath.flat_map(|(_, list)| hops(list).map(|(_, parts)| parts)))
        .filter_map(gateway_among)
        .collect()
}

/// The interface's index and the attributes of each `rtnexthop` in a list.
pub(super) fn hops(mut rest: &[u8]) -> impl Iterator<Item = (u32, &[u8])> {
    iter::from_fn(move || {
        let len = usize::from(u16::from_ne_bytes(*rest.first_chunk()?));
        let parts = rest.get(HOP_LEN..len)?;
        let interface_index = number(&rest[4..HOP_LEN]);
        rest = rest.get(len.next_multiple_of(4)..).unwrap_or_default();
        Some((interface_index, parts))
    })
}

pub(super) fn gateway_among(parts: &[u8]) -> Option<IpAddr> {
    attributes(parts).find_map(|(kind, value)| match kind {
        libc::RTA_GATEWAY => address(value),
        // Two bytes for the family come first.
        ROUTE_VIA => address(value.get(2..)?),
        _ => None,
    })
}

/// A group has no gateway, but each of its members is listed as an object of its own.
fn of_next_hop(message: &[u8]) -> Option<IpAddr> {
    let mut parts = attributes(message.get(NEXT_HOP_LEN..)?);
    address(parts.find(|&(kind, _)| kind == NEXT_HOP_GATEWAY)?.1)
}

pub(super) fn address(bytes: &[u8]) -> Option<IpAddr> {
    let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    v4.or(<[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}
