//! The structures that this process shares with the kernel program. `bpf/layout.h` has the same.
//!
//! A field whose name ends in `_at` is the position of a table's first cell.

use std::net::IpAddr;

use bytemuck::{Pod, Zeroable};

use crate::base::address::Address as _;
use crate::policy::overrides::MAX_LENGTHS;

/// Every table is a run of these in one array.
pub(super) type Cell = [u64; 8];

/// Drops by the list sets below this number are counted for each CPU, and the others in one array.
pub(super) const FIRST_SETS: usize = 128;
const RECENT_SLOTS: usize = 256;

/// An address as a 128-bit number. One of IPv4 is in the low 32 bits.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Address {
    high: u64,
    low: u64,
}

impl Address {
    pub fn new(number: impl Into<u128>) -> Self {
        let number = number.into();
        Self {
            high: (number >> 64) as u64,
            low: number as u64,
        }
    }

    pub fn ip(self, is_v6: bool) -> IpAddr {
        match is_v6 {
            true => ((u128::from(self.high) << 64) | u128::from(self.low)).ip(),
            false => (self.low as u32).ip(),
        }
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct RangeTable {
    pub nodes_at: u32,
    pub slots_at: u32,
    pub spans_at: u32,
    pub span_count: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Family {
    pub hosts_key: u64,
    pub hosts_at: u32,
    pub bucket_count: u32,
    pub cover_at: u32,
    /// How many of an address's top bits the cover goes by.
    pub cover_bits: u32,
    pub ranges: RangeTable,
}

/// What is fixed for the life of a loaded program.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Settings {
    pub fingerprint_key: u64,
    pub filter_keys: [u32; 2],
    pub filter_words: u32,
    /// The length of the IPv6 networks that are keys of the filter.
    pub network_len: u32,
    /// 1 if the source is judged, and 1 if the destination is.
    pub judges: [u32; 2],
    /// IPv4, then IPv6.
    pub families: [Family; 2],
}

/// The start of the array of bans and allows. The table's slots follow it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct OverrideHeader {
    /// When the kernel's boot clock read zero, in nanoseconds since 1970.
    pub boot_time: u64,
    pub hash_key: u64,
    pub slot_mask: u64,
    pub length_counts: [u32; 2],
    pub unused: [u64; 4],
    /// For each family, the host bits of its prefixes.
    pub host_bits: [[u8; MAX_LENGTHS.next_multiple_of(size_of::<Cell>())]; 2],
}

/// A node of a [range table](crate::policy::RangeTable).
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Node {
    pub base: Address,
    pub shift: u32,
    pub first_slot: u32,
    pub last_slot: u32,
    pub unused: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct V4Span {
    pub first: u32,
    pub last: u32,
    pub value: u32,
    pub unused: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct V6Span {
    pub first: Address,
    pub last: Address,
    pub value: u32,
    pub unused: [u32; 7],
}

#[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Amount {
    pub packets: u64,
    pub bytes: u64,
}

/// Counts of packets.
#[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Totals {
    pub dropped: Amount,
    /// Dropped with a ban among the causes.
    pub banned: u64,
    /// Passed because they couldn't be parsed.
    pub unparsed: u64,
    /// Dropped from addresses that the rate limit kept from being sampled.
    pub unsampled: u64,
    /// Dropped for both addresses, and counted only for the source's lists.
    pub unpaired: u64,
}

/// A blocked address, and what it has sent since its last sample.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Recent {
    address: Address,
    amount: Amount,
    is_v6: u32,
    tick: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct CpuCounts {
    pub totals: Totals,
    /// Dropped packets by list set.
    pub first_sets: [u64; FIRST_SETS],
    // The rest is the sampler's own.
    tick: u32,
    samples_in_tick: u32,
    recent: [Recent; RECENT_SLOTS],
}

/// A dropped packet. In each pair, the source comes first.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Sample {
    pub addresses: [Address; 2],
    /// What its blocked address has sent since its last sample.
    pub amount: Amount,
    pub sets: [u32; 2],
    pub is_v6: u32,
    unused: u32,
}
