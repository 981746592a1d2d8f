//! The interfaces of this network namespace, from rtnetlink(7).
//!
//! `/sys/class/net` would be simpler, but it shows the namespace of whoever mounted it.

use std::io::{self, Read};
use std::iter;

use bytemuck::{Pod, Zeroable};
use socket2::{Domain, Socket, Type};

/// The kernel fills a reply up to 32 KiB.
const REPLY_LEN: usize = 64 << 10;

#[derive(Debug, Default)]
pub(super) struct Link {
    pub index: u32,
    pub name: String,
    pub mtu: u32,
    /// The driver of a virtual interface, such as `bridge`.
    pub kind: String,
    /// The `kind` of the interface that this one is a port of.
    pub master_kind: String,
    /// It stands on an interface of another namespace, as a container's VLAN does.
    pub has_foreign_parent: bool,
}

/// A `nlmsghdr` and an `ifinfomsg`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    len: u32,
    kind: u16,
    flags: u16,
    sequence: u32,
    port: u32,
    family_and_hardware: u32,
    index: u32,
    link_flags: u32,
    changed_flags: u32,
}

pub(super) fn all() -> io::Result<Vec<Link>> {
    let domain = Domain::from(libc::AF_NETLINK);
    let mut socket = Socket::new(domain, Type::RAW, Some(libc::NETLINK_ROUTE.into()))?;
    socket.set_read_timeout(Some(super::TIMEOUT))?;
    socket.send(bytemuck::bytes_of(&Header {
        len: size_of::<Header>() as u32,
        kind: libc::RTM_GETLINK,
        flags: (libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16,
        ..Header::zeroed()
    }))?;

    let mut links = Vec::new();
    let mut reply = vec![0; REPLY_LEN];
    loop {
        let len = socket.read(&mut reply)?;
        let mut rest = &reply[..len];
        while !rest.is_empty() {
            // The message that ends the dump is shorter than a link's header.
            let Some((header, attributes)) = take_link_message(&mut rest) else {
                return Ok(links);
            };
            links.push(read_link(header.index, attributes));
        }
    }
}

fn take_link_message<'a>(rest: &mut &'a [u8]) -> Option<(Header, &'a [u8])> {
    let header: Header = bytemuck::pod_read_unaligned(rest.get(..size_of::<Header>())?);
    let attributes = rest.get(size_of::<Header>()..header.len as usize)?;
    *rest = after_padding(rest, header.len as usize);
    (header.kind == libc::RTM_NEWLINK).then_some((header, attributes))
}

fn read_link(index: u32, bytes: &[u8]) -> Link {
    let mut link = Link {
        index,
        ..Link::default()
    };
    for (kind, value) in attributes(bytes) {
        match kind {
            libc::IFLA_IFNAME => link.name = text(value),
            libc::IFLA_MTU => link.mtu = value.try_into().map_or(0, u32::from_ne_bytes),
            libc::IFLA_LINK_NETNSID => link.has_foreign_parent = true,
            libc::IFLA_LINKINFO => {
                for (kind, value) in attributes(value) {
                    match kind {
                        libc::IFLA_INFO_KIND => link.kind = text(value),
                        libc::IFLA_INFO_SLAVE_KIND => link.master_kind = text(value),
                        _ => {}
                    }
                }
            }
            _ => {}
        }
    }
    link
}

/// The type and the value of each `rtattr`.
fn attributes(mut rest: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    iter::from_fn(move || {
        let [len, kind]: [u16; 2] = bytemuck::pod_read_unaligned(rest.get(..4)?);
        let value = rest.get(4..len.into())?;
        rest = after_padding(rest, len.into());
        Some((kind & libc::NLA_TYPE_MASK as u16, value))
    })
}

fn after_padding(bytes: &[u8], len: usize) -> &[u8] {
    bytes.get(len.next_multiple_of(4)..).unwrap_or_default()
}

fn text(value: &[u8]) -> String {
    String::from_utf8_lossy(value).trim_end_matches('\0').into()
}
