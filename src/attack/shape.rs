//! The fields that tell one kind of traffic from another.

use std::net::IpAddr;

use crate::base::address::IpRange;
use crate::packet::Facts;
use crate::packet::Side;
use crate::packet::headers::{ACK, Field, Fragment, Headers, ICMP, ICMP_V6, RST, SYN, TCP, UDP};
use crate::policy::rules::{Numbers, Rule};

/// The fields that rules ask about, less the addresses.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Shape {
    pub protocol: Field<u8>,
    pub ports: Field<[u16; 2]>,
    pub tcp_flags: Field<u8>,
    /// The [class](crate::packet::headers::Icmp::class) of an ICMP message.
    pub icmp_class: Field<u16>,
    /// The length of the IP packet.
    pub length: u16,
    pub hop_limit: u8,
    pub is_fragment: bool,
    pub is_echo_request: bool,
}

/// One IP packet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Seen {
    /// The packet's time, in nanoseconds since 1970.
    pub nanos: u64,
    pub source: IpAddr,
    pub destination: IpAddr,
    pub shape: Shape,
    pub wire_len: u32,
    /// True if the packet is part of an exchange that this host is known to have opened.
    pub is_solicited: bool,
    /// True if this host is known to have sent or forwarded the packet.
    pub is_outgoing: bool,
}

/// The first division of traffic, within which ports and lengths are looked at.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Class {
    Tcp {
        flags: u8,
    },
    Udp,
    /// The fragments of a UDP datagram after the first, which show no ports.
    LaterUdpFragments,
    Icmp,
    Other,
}

impl Class {
    /// The packets of an open connection.
    pub const TCP_DATA: Self = Self::Tcp { flags: ACK };

    /// The rule that drops all of this class that comes to `target`.
    pub fn rule(self, target: IpRange) -> Rule {
        let protocols = match self {
            Self::Tcp { .. } => Numbers::of([TCP]),
            Self::Udp | Self::LaterUdpFragments => Numbers::of([UDP]),
            Self::Icmp => Numbers::of([ICMP, ICMP_V6]),
            Self::Other => Numbers::new([0..=255]).without(&Numbers::of([TCP, UDP, ICMP, ICMP_V6])),
        };
        let mut rule = Rule::dropping(target, protocols);
        rule.wants_fragment = self == Self::LaterUdpFragments;
        if let Self::Tcp { flags } = self {
            rule.flags = Some(Numbers::of([flags]));
        }
        rule
    }
}

impl Shape {
    #[inline(always)]
    pub fn of(headers: &Headers) -> Self {
        let echo_request = if headers.is_v6() { 128 } else { 8 };
        Self {
            protocol: headers.protocol,
            ports: headers.ports,
            tcp_flags: headers.tcp_flags,
            icmp_class: headers.icmp_class(),
            length: headers.length,
            hop_limit: headers.hop_limit,
            is_fragment: headers.fragment.is_some(),
            is_echo_request: headers
                .icmp
                .known()
                .is_some_and(|icmp| icmp.kind == echo_request),
        }
    }

    pub fn class(self) -> Class {
        match (self.protocol.known(), self.tcp_flags.known()) {
            (Some(TCP), Some(flags)) => Class::Tcp { flags },
            (Some(UDP), _) if self.is_fragment && self.ports == Field::Absent => {
                Class::LaterUdpFragments
            }
            (Some(UDP), _) => Class::Udp,
            (Some(ICMP | ICMP_V6), _) => Class::Icmp,
            _ => Class::Other,
        }
    }

    /// The port at one side.
    pub fn port(self, side: Side) -> Option<u16> {
        self.ports.known().map(|ports| ports[side])
    }

    #[inline(always)]
    pub fn is_opening_syn(self) -> bool {
        matches!(self.tcp_flags, Field::Known(flags) if flags & (SYN | ACK) == SYN)
    }

    /// True if the packet may be part of a conversation that is under way.
    pub fn carries_data(self) -> bool {
        matches!(self.class(), Class::TCP_DATA | Class::Udp | Class::Other)
    }

    /// True for a reset, and for any ICMP message but a ping.
    pub fn is_refusal(self) -> bool {
        match self.class() {
            Class::Tcp { flags } => flags & RST != 0,
            Class::Icmp => !self.is_echo_request,
            _ => false,
        }
    }

    /// True if a host sends such a packet automatically to whoever seemed to speak, as it does a
    /// reset, a SYN-ACK or an ICMP error.
    pub fn is_reflex(self) -> bool {
        self.is_refusal()
            || matches!(self.class(), Class::Tcp { flags } if flags & (SYN | ACK) == SYN | ACK)
    }
}

impl Seen {
    /// Reads the packet at a position, which must have addresses. The facts must include headers
    /// and times.
    #[inline(always)]
    pub fn at(facts: &Facts, position: usize) -> Self {
        let headers = facts.headers(position);
        let [source, destination] = headers.addresses;
        Self {
            nanos: facts.nanos[position],
            source,
            destination,
            shape: Shape::of(&headers),
            wire_len: facts.wire_lens[position],
            is_solicited: false,
            is_outgoing: false,
        }
    }

    /// Whether the packet is of the kind that an advised rule is against. This is a quick form of
    /// [`Rule::matches`], except that it includes the replies and peers that a mitigation spares.
    #[inline]
    pub fn meets(&self, rule: &Rule) -> bool {
        is_within(self.destination, rule.ranges(Side::Destination)) && self.meets_anywhere(rule)
    }

    /// Does the same as [`Self::meets`], but ignores the destination address.
    #[inline(always)]
    pub fn meets_anywhere(&self, rule: &Rule) -> bool {
        let shape = self.shape;
        let meets_port =
            |side: Side| is_among(shape.ports.map(|ports| ports[side]), &rule.ports[side]);
        is_among(shape.protocol, &rule.protocols)
            && is_among(shape.tcp_flags, &rule.flags)
            && is_among(shape.icmp_class, &rule.icmp_classes)
            && meets_port(Side::Source)
            && meets_port(Side::Destination)
            && (shape.is_fragment || !rule.wants_fragment)
            && is_among(Field::Known(shape.length), &rule.length)
            && is_within(self.source, rule.ranges(Side::Source))
    }

    /// The same packet with its addresses and its ports swapped.
    pub fn reversed(mut self) -> Self {
        std::mem::swap(&mut self.source, &mut self.destination);
        self.shape.ports = self
            .shape
            .ports
            .map(|[source, destination]| [destination, source]);
        self
    }

    /// Rebuilds the packet's headers from the fields that were kept.
    pub fn headers(&self) -> Headers {
        let mut headers = Headers::between([self.source, self.destination]);
        headers.protocol = self.shape.protocol;
        headers.ports = self.shape.ports;
        headers.tcp_flags = self.shape.tcp_flags;
        headers.length = self.shape.length;
        headers.fragment = self.shape.is_fragment.then_some(Fragment {
            id: 0,
            is_first: self.shape.ports != Field::Absent,
        });
        headers
    }
}

/// A hidden field meets every condition, as it does in any rule that blocks.
#[inline(always)]
fn is_among(field: Field<impl Into<u32>>, condition: &Option<Numbers>) -> bool {
    match (condition, field) {
        (None, _) | (_, Field::Hidden) => true,
        (Some(numbers), Field::Known(value)) => numbers.contains(value),
        (Some(_), Field::Absent) => false,
    }
}

/// A rule that names no ranges takes every address.
#[inline(always)]
fn is_within(address: IpAddr, ranges: &[IpRange]) -> bool {
    ranges.is_empty() || ranges.iter().any(|range| range.contains(address))
}
