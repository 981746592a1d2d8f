//! One packet of a hit, in the form in which it is sorted.
//!
//! Files are searched side by side and in any order. Sorting their sightings brings the packets of each
//! exchange together in order of time, whichever files they came from.

use std::hash::BuildHasher;
use std::net::IpAddr;

use bytemuck::{Pod, Zeroable};
use foldhash::quality::FixedState;
use serde::{Deserialize, Serialize};

use crate::base::time::NANOS_PER_SECOND;
use crate::packet::headers::{ACK, Headers, RST, SYN, TCP, UDP};
use crate::packet::{Ip, Side};

/// The bytes of a transport header and its data that any snap length keeps.
const START_LEN: usize = 16;
/// Below this, a port is a server's.
const FIRST_USER_PORT: u16 = 1024;
/// The UDP ports of VXLAN, Geneve and their like. Both ends send to that port, from a port that is only a hash.
const TUNNEL_PORTS: [u16; 7] = [4341, 4754, 4789, 4790, 6081, 6635, 8472];
/// From this on, systems choose the ports of clients.
const FIRST_CLIENT_PORT: u16 = 32_768;
/// How far the clocks of two sensors may differ.
pub(super) const MAX_SKEW_NANOS: u64 = 10 * NANOS_PER_SECOND;
pub(super) const SCTP: u8 = 132;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Party {
    Listed,
    Host,
}

impl Party {
    /// The sender of a packet that has the listed party at this side.
    pub fn sender(listed: Side) -> Self {
        match listed {
            Side::Source => Self::Listed,
            Side::Destination => Self::Host,
        }
    }

    pub fn other(self) -> Self {
        match self {
            Self::Listed => Self::Host,
            Self::Host => Self::Listed,
        }
    }
}

/// A file's position in the archive, and the position in that file of one of a tar's members.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable, Serialize, Deserialize,
)]
#[repr(C)]
pub(super) struct CaptureId {
    pub file: u32,
    pub part: u32,
}

/// Where a packet is in the archive. Positions sort by time, and those without a time come last.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Position {
    pub nanos: u64,
    pub capture: CaptureId,
    /// The frame's number in its capture, counted from 1.
    pub frame: u64,
}

/// The two addresses of a packet.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Pair {
    /// The high and the low word of the listed address, and then those of the host.
    words: [u64; 4],
    /// A bit for each [`Party`] whose address is IPv6. Behind NAT64, only the host's is. Above
    /// those is [`Self::IS_FOLLOWED`].
    marks: u64,
}

impl Pair {
    const IS_FOLLOWED: u64 = 1 << 2;

    pub fn new(listed: IpAddr, host: IpAddr) -> Self {
        let [listed_bits, host_bits] = [listed, host].map(|address| match address {
            IpAddr::V4(address) => address.to_bits().into(),
            IpAddr::V6(address) => address.to_bits(),
        });
        Self {
            words: [listed_bits >> 64, listed_bits, host_bits >> 64, host_bits].map(|it| it as u64),
            marks: u64::from(listed.is_ipv6()) | u64::from(host.is_ipv6()) << 1,
        }
    }

    /// A pair in which a listed name's server stands for the listed address.
    pub fn followed(server: IpAddr, host: IpAddr) -> Self {
        let mut pair = Self::new(server, host);
        pair.marks |= Self::IS_FOLLOWED;
        pair
    }

    pub fn is_followed(&self) -> bool {
        self.marks & Self::IS_FOLLOWED != 0
    }

    pub fn address_of(&self, party: Party) -> IpAddr {
        let at = party as usize;
        let bits = u128::from(self.words[2 * at]) << 64 | u128::from(self.words[2 * at + 1]);
        match self.marks >> at & 1 {
            0 => IpAddr::V4((bits as u32).into()),
            _ => IpAddr::V6(bits.into()),
        }
    }
}

/// What the packets of one exchange have in common, besides their addresses.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Channel(u64);

impl Channel {
    const HAS_PORTS: u64 = 1 << 32;

    /// `ports` is indexed by [`Party`].
    pub fn with_ports(protocol: u8, [listed, host]: [u16; 2]) -> Self {
        Self(
            u64::from(protocol) << 40 | Self::HAS_PORTS | u64::from(listed) << 16 | u64::from(host),
        )
    }

    pub fn of(headers: &Headers, sender: Party) -> Self {
        let protocol = headers.protocol.known().unwrap_or(u8::MAX);
        let tunnel_port = |ports: [u16; 2]| {
            let may_be_tunnel = protocol == UDP && ports.iter().all(|&it| it >= FIRST_USER_PORT);
            ports
                .into_iter()
                .find(|it| may_be_tunnel && TUNNEL_PORTS.contains(it))
        };
        match (headers.ports.known(), sender) {
            (Some(ports), _) if let Some(port) = tunnel_port(ports) => {
                Self::with_ports(protocol, [port; 2])
            }
            (Some([from, to]), Party::Listed) => Self::with_ports(protocol, [from, to]),
            (Some([from, to]), Party::Host) => Self::with_ports(protocol, [to, from]),
            (None, _) => {
                let echo_id = headers.icmp.known().map_or(0, |icmp| icmp.echo_id);
                Self(u64::from(protocol) << 40 | u64::from(echo_id))
            }
        }
    }

    pub fn protocol(self) -> u8 {
        (self.0 >> 40) as u8
    }

    /// Returns the port of each [`Party`].
    pub fn ports(self) -> Option<[u16; 2]> {
        (self.0 & Self::HAS_PORTS != 0).then_some([(self.0 >> 16) as u16, self.0 as u16])
    }
}

/// The part that a packet plays in its exchange.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// The packet can only open an exchange, as a SYN or a ping does.
    Opens,
    /// The packet is a datagram, which may open an exchange or go on with one.
    MayOpen,
    /// The packet is TCP's SYN with an ACK, which shows that its sender is the server.
    Accepts,
    GoesOn,
    /// The packet is a reset or SCTP's abort.
    Refuses,
    /// The packet is an ICMP error or a later fragment, or its transport header was not captured.
    Unrelated,
}

impl Role {
    const ALL: [Self; 6] = [
        Self::Opens,
        Self::MayOpen,
        Self::Accepts,
        Self::GoesOn,
        Self::Refuses,
        Self::Unrelated,
    ];

    fn of(headers: &Headers, payload: &[u8]) -> Self {
        const SCTP_INIT: u8 = 1;
        const SCTP_ABORT: u8 = 6;
        if headers.fragment.is_some_and(|fragment| !fragment.is_first) {
            return Self::Unrelated;
        }
        if let Some(icmp) = headers.icmp.known() {
            return match (headers.is_v6(), icmp.kind) {
                (false, 3..=5 | 11 | 12) | (true, ..=127) => Self::Unrelated,
                (false, 8 | 13) | (true, 128) => Self::Opens,
                _ => Self::GoesOn,
            };
        }
        match headers.protocol.known() {
            Some(TCP) => match headers.tcp_flags.known() {
                Some(flags) if flags & RST != 0 => Self::Refuses,
                Some(flags) if flags & (SYN | ACK) == SYN => Self::Opens,
                Some(flags) if flags & SYN != 0 => Self::Accepts,
                Some(_) => Self::GoesOn,
                None => Self::Unrelated,
            },
            Some(UDP) => match headers.ports.known() {
                // To a lower port than a client's, it may be a scan or a call that only comes from a low port.
                Some([from, to]) if from < FIRST_USER_PORT && to >= FIRST_CLIENT_PORT => {
                    Self::GoesOn
                }
                Some(_) => Self::MayOpen,
                None => Self::Unrelated,
            },
            Some(SCTP) => match payload.get(12) {
                Some(&SCTP_INIT) => Self::Opens,
                Some(&SCTP_ABORT) => Self::Refuses,
                _ => Self::GoesOn,
            },
            Some(_) => Self::GoesOn,
            None => Self::Unrelated,
        }
    }
}

/// One packet of a hit. Sightings sort by their fields, in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Sighting {
    pub pair: Pair,
    pub channel: Channel,
    pub position: Position,
    /// This is the same for the copies of a packet that several sensors saw.
    pub fingerprint: u64,
    /// This tells apart datagrams that start alike. It is [`Self::NO_HASH`] for one that was cut, and for TCP.
    pub data_hash: u32,
    /// Of the IP packet.
    pub captured_len: u32,
    pub wire_len: u32,
    sender: u8,
    role: u8,
    /// One frame may belong to several hits. It adds to the total of packets only where this is 1.
    pub is_first_of_frame: u16,
}

/// A packet, at one of the layers of its frame.
pub(super) struct Packet<'a> {
    pub ip: Ip<'a>,
    pub headers: Headers,
    pub position: Position,
    /// The length of the whole frame.
    pub wire_len: u32,
}

impl Sighting {
    pub const NO_HASH: u32 = 0;

    pub fn new(packet: &Packet<'_>, pair: Pair, sender: Party, is_first_of_frame: bool) -> Self {
        let (_, payload) = packet.ip.payload();
        let captured_len = packet.ip.bytes().len().min(packet.headers.length.into());
        let is_whole = captured_len == usize::from(packet.headers.length);
        let is_tcp = packet.headers.protocol.known() == Some(TCP);
        let data_hash = match payload.get(START_LEN..) {
            Some(data) if is_whole && !is_tcp => FixedState::default().hash_one(data) as u32 | 1,
            _ => Self::NO_HASH,
        };
        Self {
            data_hash,
            captured_len: captured_len as u32,
            pair,
            channel: Channel::of(&packet.headers, sender),
            position: packet.position,
            fingerprint: fingerprint(packet, payload, sender),
            wire_len: packet.wire_len,
            sender: sender as u8,
            role: Role::of(&packet.headers, payload) as u8,
            is_first_of_frame: is_first_of_frame.into(),
        }
    }

    pub fn sender(&self) -> Party {
        [Party::Listed, Party::Host][usize::from(self.sender)]
    }

    pub fn role(&self) -> Role {
        Role::ALL[usize::from(self.role)]
    }
}

/// Returns a hash that is the same for all copies of a packet. The hash leaves out what differs
/// from sensor to sensor: the link's headers, the hop limit, the checksums, and all that a short
/// snap length would cut off.
fn fingerprint(packet: &Packet<'_>, payload: &[u8], sender: Party) -> u64 {
    const UDP_CHECKSUM: std::ops::Range<usize> = 6..8;
    let mut start = [0; START_LEN];
    let len = payload.len().min(START_LEN);
    start[..len].copy_from_slice(&payload[..len]);
    if packet.headers.protocol.known() == Some(UDP) {
        start[UDP_CHECKSUM].fill(0);
    }
    let id_and_offset = match packet.ip {
        Ip::V4(_) => &packet.ip.bytes()[4..8],
        Ip::V6(_) => &[],
    };
    let fields = (start, id_and_offset, packet.headers.length, sender as u8);
    FixedState::default().hash_one(fields)
}
