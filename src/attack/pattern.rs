//! The conditions of an advised rule, and the action before them.

use std::fmt;

use itertools::Itertools;

use super::{Class, Seen};
use crate::base::address::IpRange;
use crate::packet::Side;
use crate::packet::headers::{ACK, FIN, Field, ICMP, ICMP_V6, RST, SYN, TCP, UDP};
use crate::policy::rules::{Limit, Numbers};

/// It prints in the rule language. A condition of `None`, or no `sources`, holds for every packet.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Pattern {
    pub target: IpRange,
    pub sources: Vec<IpRange>,
    pub protocols: Numbers,
    /// Of the source, and of the destination.
    pub ports: [Option<Numbers>; 2],
    /// Each is a setting of all four.
    pub flags: Option<Numbers>,
    pub lengths: Option<Numbers>,
    pub wants_fragment: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Remedy {
    Drop,
    Limit(Limit),
}

impl Pattern {
    pub fn of_class(target: IpRange, class: Class) -> Self {
        let mut pattern = Self {
            target,
            sources: Vec::new(),
            protocols: match class {
                Class::Tcp { .. } => Numbers::of([TCP]),
                Class::Udp | Class::LaterUdpFragments => Numbers::of([UDP]),
                Class::Icmp => Numbers::of([ICMP, ICMP_V6]),
                Class::Other => {
                    Numbers::new([0..=255]).without(&Numbers::of([TCP, UDP, ICMP, ICMP_V6]))
                }
            },
            ports: [None, None],
            flags: None,
            lengths: None,
            wants_fragment: class == Class::LaterUdpFragments,
        };
        if let Class::Tcp { flags } = class {
            pattern.flags = Some(Numbers::of([flags]));
        }
        pattern
    }

    pub fn is(&self, protocol: u8) -> bool {
        self.protocols.single() == Some(protocol.into())
    }

    /// The port at one side, if it names just one.
    pub fn single_port(&self, side: Side) -> Option<u16> {
        Some(self.ports[side].as_ref()?.single()? as u16)
    }

    pub fn single_flags(&self) -> Option<u8> {
        Some(self.flags.as_ref()?.single()? as u8)
    }

    /// As a `drop` or a `limit` with these conditions does.
    #[inline]
    pub fn matches(&self, packet: &Seen) -> bool {
        self.target.contains(packet.destination) && self.matches_anywhere(packet)
    }

    /// As [`Self::matches`], whatever the destination.
    #[inline(always)]
    pub fn matches_anywhere(&self, packet: &Seen) -> bool {
        let shape = packet.shape;
        let meets_port = |side: Side| {
            let ports = self.ports[side].as_ref();
            ports.is_none_or(|wanted| meets(shape.ports, |ports| wanted.contains(ports[side])))
        };
        meets(shape.protocol, |protocol| self.protocols.contains(protocol))
            && self
                .flags
                .as_ref()
                .is_none_or(|wanted| meets(shape.tcp_flags, |flags| wanted.contains(flags)))
            && meets_port(Side::Source)
            && meets_port(Side::Destination)
            && (shape.is_fragment || !self.wants_fragment)
            && self
                .lengths
                .as_ref()
                .is_none_or(|lengths| lengths.contains(shape.length))
            && (self.sources.is_empty()
                || self
                    .sources
                    .iter()
                    .any(|range| range.contains(packet.source)))
    }
}

#[inline(always)]
fn meets<T>(field: Field<T>, holds: impl Fn(T) -> bool) -> bool {
    match field {
        Field::Known(value) => holds(value),
        Field::Hidden => true,
        Field::Absent => false,
    }
}

/// The names of the flags that are set.
pub(crate) fn flag_names(flags: u8) -> Vec<&'static str> {
    let all = [(SYN, "syn"), (FIN, "fin"), (RST, "rst"), (ACK, "ack")];
    all.into_iter()
        .filter(|(flag, _)| flags & flag != 0)
        .map(|(_, name)| name)
        .collect()
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.sources.is_empty() {
            write!(f, "from {} ", self.sources.iter().format(","))?;
        }
        write!(f, "to {} ", self.target)?;
        match &self.protocols {
            _ if self.is(TCP) => f.write_str("tcp"),
            _ if self.is(UDP) => f.write_str("udp"),
            protocols if protocols.contains(ICMP) => f.write_str("icmp"),
            protocols => write!(f, "proto {protocols}"),
        }?;
        for (word, numbers) in [
            ("sport", &self.ports[0]),
            ("dport", &self.ports[1]),
            ("length", &self.lengths),
        ] {
            if let Some(numbers) = numbers {
                write!(f, " {word} {numbers}")?;
            }
        }
        if let Some(all) = &self.flags {
            let word = |flags| {
                if flags == 0 {
                    "none".into()
                } else {
                    flag_names(flags as u8).join(",")
                }
            };
            write!(f, " flags {}", all.values().map(word).format("/"))?;
        }
        if self.wants_fragment {
            f.write_str(" fragment")?;
        }
        Ok(())
    }
}

impl fmt::Display for Remedy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Drop => f.write_str("drop"),
            Self::Limit(Limit {
                rate,
                is_per_source: false,
            }) => write!(f, "limit {rate}/s"),
            Self::Limit(Limit {
                rate,
                is_per_source: true,
            }) => write!(f, "limit {rate}/s per-source"),
        }
    }
}
