//! IPv4, IPv6 and the start of the transport header.

use std::net::IpAddr;

use etherparse::{Ipv4HeaderSlice, Ipv6HeaderSlice};

use super::chain::Chain;
use super::headers::{ICMP, ICMP_V6};
use super::{Decoded, Skip, be16, bytes};
use crate::base::address::Address;

pub(super) const TCP: u8 = 6;
pub(super) const UDP: u8 = 17;
const SCTP: u8 = 132;

/// An IP packet from its first byte, known to hold at least the fixed header.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ip<'a> {
    V4(V4<'a>),
    V6(V6<'a>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct V4<'a>(&'a [u8]);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct V6<'a>(&'a [u8]);

/// What flows need from the transport header. What a packet lacks is zero.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[repr(align(8))]
pub(crate) struct Transport {
    pub protocol: u8,
    pub ports: [u16; 2],
    pub tcp_flags: u16,
}

/// What only a flow's record for each direction needs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Details {
    /// The length of the IP packet with its header.
    pub ip_len: u32,
    /// Zero for anything but ICMP.
    pub icmp_type_and_code: u16,
}

#[inline(always)]
pub(super) fn whole_v4(data: &[u8]) -> Option<Ip<'_>> {
    Ipv4HeaderSlice::from_slice(data)
        .is_ok()
        .then_some(Ip::V4(V4(data)))
}

#[inline(always)]
pub(super) fn whole_v6(data: &[u8]) -> Option<Ip<'_>> {
    Ipv6HeaderSlice::from_slice(data)
        .is_ok()
        .then_some(Ip::V6(V6(data)))
}

/// Takes the family from the version field, as Wireshark does under the IPv4 EtherType.
pub(super) fn by_version(data: &[u8]) -> Decoded<'_> {
    match bytes(data, 0)? {
        // A header that is cut among its options still has its addresses.
        [0x45..=0x4f] if data.len() >= 20 => Ok(Ip::V4(V4(data))),
        [0x60..=0x6f] if data.len() >= 40 => Ok(Ip::V6(V6(data))),
        [0x45..=0x4f | 0x60..=0x6f] => Err(Skip::Truncated),
        _ => Err(Skip::Malformed),
    }
}

impl<'a> V4<'a> {
    /// Source and destination.
    #[inline(always)]
    pub fn addresses(self) -> [u32; 2] {
        [12, 16].map(|at| bytes(self.0, at).map_or(0, u32::from_be_bytes))
    }

    #[inline(always)]
    pub fn transport(self) -> Transport {
        Transport::new(Ip::V4(self).payload())
    }
}

impl<'a> V6<'a> {
    /// Source and destination.
    #[inline(always)]
    pub fn addresses(self) -> [u128; 2] {
        [8, 24].map(|at| bytes(self.0, at).map_or(0, u128::from_be_bytes))
    }

    #[inline(always)]
    pub fn transport(self) -> Transport {
        Transport::new(Ip::V6(self).payload())
    }
}

impl<'a> Ip<'a> {
    /// Source and destination.
    pub fn addresses(self) -> [IpAddr; 2] {
        match self {
            Self::V4(ip) => ip.addresses().map(Address::ip),
            Self::V6(ip) => ip.addresses().map(Address::ip),
        }
    }

    #[inline(always)]
    pub fn bytes(self) -> &'a [u8] {
        match self {
            Self::V4(V4(packet)) | Self::V6(V6(packet)) => packet,
        }
    }

    /// The length with the header. `uncaptured` is how much of the frame a snap length cut off.
    #[inline(always)]
    pub(super) fn length(self, uncaptured: u32) -> u32 {
        let (stated_len, unstated_len) = match self {
            Self::V4(V4(packet)) => (be16(packet, 2), 0),
            // This length leaves out the fixed header.
            Self::V6(V6(packet)) => (be16(packet, 4), 40),
        };
        match stated_len {
            Ok(len @ 1..) => u32::from(len) + unstated_len,
            // Segmentation offload and jumbograms leave it zero.
            _ => (self.bytes().len() as u32).saturating_add(uncaptured),
        }
    }

    /// `uncaptured` is as for [`Self::length`].
    pub fn details(self, uncaptured: u32) -> Details {
        let ip_len = self.length(uncaptured);
        let icmp_type_and_code = match self.payload() {
            (ICMP | ICMP_V6, message) => be16(message, 0).unwrap_or(0),
            _ => 0,
        };
        Details {
            ip_len,
            icmp_type_and_code,
        }
    }

    /// The protocol after any extension headers and its bytes, of which a later fragment has none.
    #[inline]
    pub(super) fn payload(self) -> (u8, &'a [u8]) {
        let chain = Chain::of(self, 0);
        (chain.protocol, chain.payload())
    }
}

/// For each protocol, masks for its ports and its TCP flags. TCP and UDP come in no order that a
/// branch predictor could learn, so the fields are read regardless and masked.
const MASKS: [[u16; 2]; 256] = {
    const DCCP: usize = 33;
    const UDP_LITE: usize = 136;
    let mut masks = [[0; 2]; 256];
    masks[TCP as usize] = [0xffff, 0x0fff];
    masks[UDP as usize] = [0xffff, 0];
    masks[SCTP as usize] = [0xffff, 0];
    masks[DCCP] = [0xffff, 0];
    masks[UDP_LITE] = [0xffff, 0];
    masks
};

impl Transport {
    #[inline(always)]
    pub(super) fn new((protocol, header): (u8, &[u8])) -> Self {
        Self::masked(
            protocol,
            bytes(header, 0).map_or(0, u32::from_be_bytes),
            be16(header, 12).unwrap_or(0),
        )
    }

    /// From the bytes at which ports and TCP flags would be, if the protocol has them.
    #[inline(always)]
    pub(super) fn masked(protocol: u8, ports: u32, flags: u16) -> Self {
        let [port_mask, flag_mask] = MASKS[usize::from(protocol)];
        Self {
            protocol,
            ports: [(ports >> 16) as u16 & port_mask, ports as u16 & port_mask],
            tcp_flags: flags & flag_mask,
        }
    }
}
