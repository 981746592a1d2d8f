//! The interfaces of this network namespace.
//!
//! `/sys/class/net` would be simpler, but it shows the namespace of whoever mounted it.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use super::Drops;
use super::netlink::{LinkInfo, Netlink, attribute, attributes, number, text};

// These numbers are from linux/if_link.h.
const XDP_FD: u16 = 1;
const XDP_FLAGS: u16 = 3;
const XDP_NATIVE_PROGRAM: u16 = 5;
const XDP_GENERIC_PROGRAM: u16 = 6;
const XDP_ONLY_IF_FREE: u32 = 1;
const XDP_NATIVE: u32 = 1 << 2;

#[derive(Debug, Clone, Default)]
pub(crate) struct Link {
    pub index: u32,
    pub name: String,
    pub other_names: Vec<String>,
    pub hardware: u16,
    pub is_up: bool,
    /// True if the interface is up and has a carrier.
    pub is_running: bool,
    pub mtu: u32,
    /// The driver of a virtual interface, such as `bridge`.
    pub kind: String,
    /// The index and the `kind` of the interface that this one is a port of.
    pub master: Option<u32>,
    pub master_kind: String,
    /// The index of the interface that this one stands on, or is paired with.
    pub parent: Option<u32>,
    /// True if the interface stands on one of another namespace, as a container's VLAN does.
    pub has_foreign_parent: bool,
    /// The id of the XDP program in each mode.
    pub native_program: Option<u32>,
    pub generic_program: Option<u32>,
    pub drops: Drops,
}

/// What an interface's packets start with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Framing {
    Ethernet,
    /// The packets have no link header, as on tun, WireGuard and PPP devices.
    Raw,
    /// The packets are what an ipip or sit device has unwrapped.
    Tunnelled,
    Other,
}

impl Link {
    pub fn framing(&self) -> Framing {
        const RAW_IP: u16 = 519;
        match self.hardware {
            libc::ARPHRD_ETHER | libc::ARPHRD_LOOPBACK => Framing::Ethernet,
            libc::ARPHRD_NONE | libc::ARPHRD_PPP | RAW_IP => Framing::Raw,
            libc::ARPHRD_TUNNEL | libc::ARPHRD_SIT => Framing::Tunnelled,
            _ => Framing::Other,
        }
    }

    pub fn has_name(&self, name: &str) -> bool {
        self.name == name || self.other_names.iter().any(|other| other == name)
    }

    /// True if the interface's master gets all the packets that the interface receives for this
    /// host.
    pub fn is_port(&self) -> bool {
        matches!(&*self.master_kind, "bridge" | "bond" | "team")
    }

    /// The interface of this namespace on which all of this one's packets show too. An ipvlan has
    /// none, since its packets for another ipvlan never reach the parent.
    pub fn lower_index(&self) -> Option<u32> {
        let is_part = matches!(&*self.kind, "vlan" | "macvlan" | "macvtap");
        self.parent.filter(|_| is_part && !self.has_foreign_parent)
    }

    /// Does the same as [`Self::lower_index`], for a VLAN only.
    pub fn vlan_parent(&self) -> Option<u32> {
        self.lower_index().filter(|_| self.kind == "vlan")
    }

    /// Whether this is an Ethernet card, or a bond that passes XDP programs on to its cards.
    pub fn is_card(&self) -> bool {
        self.hardware == libc::ARPHRD_ETHER && matches!(&*self.kind, "" | "bond")
    }

    pub fn has_xdp(&self) -> bool {
        self.native_program.or(self.generic_program).is_some()
    }
}

pub(crate) fn all() -> io::Result<Vec<Link>> {
    let mut links = Vec::new();
    let keep = |info, bytes: &[u8]| links.push(read_link(info, bytes));
    Netlink::to_routing()?.ask(libc::RTM_GETLINK, libc::NLM_F_DUMP, 0, &[], keep)?;
    Ok(links)
}

pub(crate) fn by_index(index: u32) -> io::Result<Link> {
    let mut link = None;
    let keep = |info, bytes: &[u8]| link = Some(read_link(info, bytes));
    Netlink::to_routing()?.ask(libc::RTM_GETLINK, libc::NLM_F_ACK, index, &[], keep)?;
    link.ok_or(io::Error::from_raw_os_error(libc::ENODEV))
}

/// Adds up the drops of the interfaces that these names and patterns stand for. Without names, all
/// interfaces count.
pub(crate) fn drops_of(names: &[String]) -> Option<Drops> {
    let mut sum = Drops::default();
    for link in all().ok()? {
        let is_named =
            |name: &String| link.has_name(name) || super::names::matches(name, &link.name);
        if names.is_empty() || names.iter().any(is_named) {
            sum.missed += link.drops.missed;
            sum.dropped += link.drops.dropped;
        }
    }
    Some(sum)
}

fn read_link(info: LinkInfo, bytes: &[u8]) -> Link {
    let mut link = Link {
        index: info.index,
        hardware: info.hardware,
        is_up: info.flags & libc::IFF_UP as u32 != 0,
        is_running: info.flags & libc::IFF_RUNNING as u32 != 0,
        ..Link::default()
    };
    for (kind, value) in attributes(bytes) {
        let nested = |wanted| {
            attributes(value)
                .find(|part| part.0 == wanted)
                .map(|part| part.1)
        };
        match kind {
            libc::IFLA_IFNAME => link.name = text(value),
            libc::IFLA_PROP_LIST => link
                .other_names
                .extend(attributes(value).map(|part| text(part.1))),
            libc::IFLA_MTU => link.mtu = number(value),
            libc::IFLA_MASTER => link.master = Some(number(value)),
            libc::IFLA_LINK => link.parent = Some(number(value)),
            libc::IFLA_LINK_NETNSID => link.has_foreign_parent = true,
            libc::IFLA_LINKINFO => {
                link.kind = nested(libc::IFLA_INFO_KIND).map(text).unwrap_or_default();
                link.master_kind = nested(libc::IFLA_INFO_SLAVE_KIND)
                    .map(text)
                    .unwrap_or_default();
            }
            libc::IFLA_STATS64 => link.drops = read_drops(value),
            libc::IFLA_XDP => {
                link.native_program = nested(XDP_NATIVE_PROGRAM).map(number);
                link.generic_program = nested(XDP_GENERIC_PROGRAM).map(number);
            }
            _ => {}
        }
    }
    link
}

/// Reads a `struct rtnl_link_stats64`.
fn read_drops(statistics: &[u8]) -> Drops {
    const RX_DROPPED: usize = 6;
    const RX_OVER_ERRORS: usize = 11;
    const RX_FIFO_ERRORS: usize = 14;
    const RX_MISSED_ERRORS: usize = 15;
    let (words, _) = statistics.as_chunks();
    let word = |at: usize| words.get(at).map_or(0, |&word| u64::from_ne_bytes(word));
    Drops {
        // Drivers count one overrun under any of these names, and some under several.
        missed: word(RX_OVER_ERRORS)
            .max(word(RX_FIFO_ERRORS))
            .max(word(RX_MISSED_ERRORS)),
        dropped: word(RX_DROPPED),
    }
}

/// Returns the driver's own words for why it refuses an XDP program. Those words come only over
/// netlink, so this repeats the refused attempt over netlink.
pub(crate) fn native_xdp_refusal(index: u32, program: BorrowedFd<'_>) -> Option<String> {
    let set = |descriptor: i32, flags: u32| {
        let parts = [
            attribute(XDP_FD, &descriptor.to_ne_bytes()),
            attribute(XDP_FLAGS, &flags.to_ne_bytes()),
        ];
        let request = attribute(libc::IFLA_XDP | libc::NLA_F_NESTED as u16, &parts.concat());
        Netlink::to_routing()?.ask(
            libc::RTM_SETLINK,
            libc::NLM_F_ACK,
            index,
            &request,
            |_, _| {},
        )
    };
    match set(program.as_raw_fd(), XDP_NATIVE | XDP_ONLY_IF_FREE) {
        Err(error) => error.get_ref().map(ToString::to_string),
        Ok(()) => {
            // The attempt worked this time. The program is removed again, since it would outlive
            // the process.
            let _ = set(-1, XDP_NATIVE);
            None
        }
    }
}

/// Tells when an interface or a route comes, goes or changes.
pub(crate) struct Changes(Netlink);

impl Changes {
    pub fn of_links() -> io::Result<Self> {
        Self::of(&[libc::RTNLGRP_LINK])
    }

    /// An address brings routes with it, so this tells of new addresses too.
    pub fn of_links_and_routes() -> io::Result<Self> {
        Self::of(&[
            libc::RTNLGRP_LINK,
            libc::RTNLGRP_IPV4_ROUTE,
            libc::RTNLGRP_IPV6_ROUTE,
            // The routes of a nexthop object that is deleted go without a message of their own.
            libc::RTNLGRP_NEXTHOP,
        ])
    }

    fn of(groups: &[u32]) -> io::Result<Self> {
        let mut socket = Netlink::to_routing()?;
        socket.ask(libc::RTM_GETLINK, libc::NLM_F_DUMP, 0, &[], |_, _| {})?;
        socket.subscribe(groups)?;
        Ok(Self(socket))
    }

    /// Returns once for all the changes since the last call, and waits if there has been none.
    pub fn wait(&mut self) -> io::Result<()> {
        match self.0.skip_messages() {
            // There were more changes than the socket had room for, or a signal came.
            Err(error) if matches!(error.raw_os_error(), Some(libc::ENOBUFS | libc::EINTR)) => {
                Ok(())
            }
            outcome => outcome,
        }
    }
}
