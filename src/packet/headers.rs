//! All that rules ask of a packet. `xdp/bpf/headers.h` reads the same.

use std::net::IpAddr;

use super::ip::{self, AUTHENTICATION, DESTINATION_OPTIONS, FRAGMENT, HOP_BY_HOP, ROUTING, SHIM6};
use super::{Ip, be16, bytes};

pub(crate) const TCP: u8 = ip::TCP;
pub(crate) const UDP: u8 = ip::UDP;
pub(crate) const ICMP: u8 = 1;
pub(crate) const ICMP_V6: u8 = 58;
/// TCP, UDP, DCCP, SCTP and UDP-Lite.
pub(crate) const WITH_PORTS: [u8; 5] = [TCP, UDP, 33, 132, 136];

// The four TCP flags that rules know, packed.
pub(crate) const FIN: u8 = 1;
pub(crate) const SYN: u8 = 2;
pub(crate) const RST: u8 = 4;
pub(crate) const ACK: u8 = 8;

/// A packet with more hides its protocol.
const MAX_EXTENSION_HEADERS: usize = 8;
const ICMP_HEADER_LEN: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Field<T> {
    Known(T),
    /// The packet has none, or the capture didn't keep it.
    Absent,
    /// The packet ought to show it and doesn't, which is a way to slip past filters.
    Hidden,
}

impl<T> Field<T> {
    pub fn known(self) -> Option<T> {
        match self {
            Self::Known(value) => Some(value),
            Self::Absent | Self::Hidden => None,
        }
    }

    pub fn and_then<U>(self, next: impl FnOnce(T) -> Field<U>) -> Field<U> {
        match self {
            Self::Known(value) => next(value),
            Self::Absent => Field::Absent,
            Self::Hidden => Field::Hidden,
        }
    }

    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Field<U> {
        self.and_then(|value| Field::Known(change(value)))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Fragment {
    pub id: u32,
    pub is_first: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Icmp {
    pub kind: u8,
    pub echo_id: u16,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Headers {
    /// The source, and the destination.
    pub addresses: [IpAddr; 2],
    /// After any extension headers.
    pub protocol: Field<u8>,
    pub ports: Field<[u16; 2]>,
    pub tcp_flags: Field<u8>,
    pub icmp: Option<Icmp>,
    pub fragment: Option<Fragment>,
    /// Of the IP packet. One that offload has made longer counts as 65,535.
    pub length: u16,
    pub hop_limit: u8,
    payload_at: usize,
}

/// The fields of a packet that is no fragment and hides nothing. Its ports and flags are the bytes at
/// which they would be, whether or not its protocol has them.
#[derive(Clone, Copy)]
pub(crate) struct Plain {
    pub protocol: u8,
    pub ports: [u16; 2],
    pub flags: u8,
    pub length: u16,
}

impl Ip<'_> {
    /// For TCP or UDP straight after an IPv6 header.
    #[inline(always)]
    pub fn plain_v6(self) -> Option<Plain> {
        let start: &[u8; 54] = self
            .bytes()
            .first_chunk()
            .filter(|_| matches!(self, Self::V6(_)))?;
        let number = |at: usize| u16::from_be_bytes([start[at], start[at + 1]]);
        ((start[6] == TCP) | (start[6] == UDP) && number(4) >= 14).then(|| Plain {
            protocol: start[6],
            ports: [number(40), number(42)],
            flags: packed_flags(start[53]),
            length: number(4).saturating_add(40),
        })
    }
}

/// The flags of a TCP header's fourteenth byte, packed.
#[inline(always)]
pub(super) fn packed_flags(byte: u8) -> u8 {
    byte & (FIN | SYN | RST) | (byte >> 1) & ACK
}

/// An IP packet, of which a capture may have kept only the start.
#[derive(Clone, Copy)]
struct Reader<'a> {
    captured: &'a [u8],
    /// Where it ended on the wire.
    end: usize,
}

impl Reader<'_> {
    fn get<const N: usize>(self, at: usize) -> Field<[u8; N]> {
        if at + N > self.end {
            return Field::Hidden;
        }
        bytes(self.captured, at).map_or(Field::Absent, Field::Known)
    }
}

impl Headers {
    /// A packet of which nothing is known but its addresses, to be filled in.
    pub fn between(addresses: [IpAddr; 2]) -> Self {
        Self {
            addresses,
            protocol: Field::Absent,
            ports: Field::Absent,
            tcp_flags: Field::Absent,
            icmp: None,
            fragment: None,
            length: 0,
            hop_limit: 0,
            payload_at: 0,
        }
    }

    /// `uncaptured` is how much of the frame a snap length cut off.
    pub fn of(ip: Ip<'_>, uncaptured: u32) -> Self {
        let captured = ip.bytes();
        let length = ip.length(uncaptured) as usize;
        let reader = Reader {
            captured,
            end: length.min(captured.len() + uncaptured as usize),
        };
        let mut headers = Self::between(ip.addresses());
        headers.length = length.try_into().unwrap_or(u16::MAX);
        match ip {
            Ip::V4(_) => headers.read_v4(captured),
            Ip::V6(_) => headers.read_v6(reader),
        }
        if headers.fragment.is_none_or(|fragment| fragment.is_first) {
            headers.read_transport(reader);
        }
        headers
    }

    fn read_v4(&mut self, header: &[u8]) {
        let more_and_offset = be16(header, 6).unwrap_or(0) & 0x3fff;
        self.fragment = (more_and_offset != 0).then(|| Fragment {
            id: be16(header, 4).unwrap_or(0).into(),
            is_first: more_and_offset & 0x1fff == 0,
        });
        self.hop_limit = header[8];
        self.protocol = Field::Known(header[9]);
        self.payload_at = 4 * usize::from(header[0] & 15);
    }

    fn read_v6(&mut self, reader: Reader<'_>) {
        self.hop_limit = reader.captured[7];
        self.protocol = Field::Known(reader.captured[6]);
        self.payload_at = 40;
        for count in 0..=MAX_EXTENSION_HEADERS {
            let Field::Known(
                kind @ (HOP_BY_HOP | ROUTING | DESTINATION_OPTIONS | SHIM6 | AUTHENTICATION
                | FRAGMENT),
            ) = self.protocol
            else {
                return;
            };
            // None is shorter than this.
            let start = if count < MAX_EXTENSION_HEADERS {
                reader.get::<8>(self.payload_at)
            } else {
                Field::Hidden
            };
            self.protocol = start.map(|start| start[0]);
            let Field::Known([_, len, high, low, id @ ..]) = start else {
                return;
            };
            self.payload_at += match kind {
                FRAGMENT => 8,
                AUTHENTICATION => 4 * (usize::from(len) + 2),
                _ => 8 * (usize::from(len) + 1),
            };
            if kind == FRAGMENT {
                let is_first = u16::from_be_bytes([high, low]) >> 3 == 0;
                self.fragment = Some(Fragment {
                    id: u32::from_be_bytes(id),
                    is_first,
                });
                if !is_first {
                    return;
                }
            }
        }
    }

    fn read_transport(&mut self, reader: Reader<'_>) {
        let at = self.payload_at;
        self.ports = self
            .protocol
            .and_then(|protocol| match WITH_PORTS.contains(&protocol) {
                true => reader
                    .get(at)
                    .map(|[a, b, c, d]| [[a, b], [c, d]].map(u16::from_be_bytes)),
                false => Field::Absent,
            });
        self.tcp_flags = self.protocol.and_then(|protocol| match protocol {
            TCP => reader.get(at + 13).map(|[byte]| packed_flags(byte)),
            _ => Field::Absent,
        });
        let own_icmp = if self.is_v6() { ICMP_V6 } else { ICMP };
        if self.protocol == Field::Known(own_icmp)
            && let Field::Known(header) = reader.get::<ICMP_HEADER_LEN>(at)
        {
            self.icmp = Some(Icmp {
                kind: header[0],
                echo_id: u16::from_be_bytes([header[4], header[5]]),
            });
        }
    }

    pub fn is_v6(&self) -> bool {
        self.addresses[0].is_ipv6()
    }

    /// The packet that an ICMP error is about. `ip` is the one that these headers were read from.
    pub fn quoted(&self, ip: Ip<'_>) -> Option<Self> {
        if !matches!(
            (self.is_v6(), self.icmp?.kind),
            (false, 3 | 11 | 12) | (true, 1..=4)
        ) {
            return None;
        }
        let end = ip.bytes().len().min(self.length.into());
        let inner = ip::by_version(ip.bytes().get(self.payload_at + ICMP_HEADER_LEN..end)?).ok()?;
        // An error goes back to whoever sent the packet.
        Some(Self::of(inner, 0)).filter(|quoted| quoted.addresses[0] == self.addresses[1])
    }
}
