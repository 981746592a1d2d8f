//! How a cached flow is stored, and how it looks when it is finished.

use std::net::IpAddr;

use bytemuck::Zeroable;

use super::record::{Details, Key, Record, Records};
use super::{EndReason, Flow, ListNames, Sent, Timeouts};
use crate::Timestamp;
use crate::base::address::Address;

/// A record, and the way to what came beside it.
#[derive(Clone, Copy)]
pub(super) struct Packet<'a> {
    pub record: &'a Record,
    pub batch: &'a Records,
    /// How many records come before it in the batch.
    pub position: usize,
    /// How many of those are IPv6.
    pub v6_position: usize,
}

impl<'a> Packet<'a> {
    /// The result means nothing for IPv4.
    #[inline(always)]
    pub fn v6_addresses(&self) -> &'a [u128; 2] {
        let addresses = self.batch.v6_addresses.get(self.v6_position);
        addresses.unwrap_or(&[0; 2])
    }

    #[inline(always)]
    pub fn details(&self) -> Option<Details> {
        self.batch.details.get(self.position).copied()
    }
}

/// A cached flow, in one cache line. In each pair, the lower end of the key comes first.
#[derive(Clone, Copy, Default, Zeroable)]
#[repr(align(64))]
pub(super) struct Slot {
    pub key: Key,
    pub start: u64,
    pub end: u64,
    pub bytes: [u64; 2],
    pub packets: [u32; 2],
    pub blocked_packets: u32,
    /// Where the [`Store`](super::store::Store) keeps its addresses. Zero for IPv4.
    pub v6_place: u32,
}

impl Slot {
    /// A flow of one packet.
    #[inline(always)]
    pub fn new(record: &Record) -> Self {
        let from_upper = record.key.sender() as u32;
        let packets = [1 - from_upper, from_upper];
        Self {
            key: record.key,
            start: record.time,
            end: record.time,
            bytes: packets.map(|count| u64::from(count * record.wire_len)),
            packets,
            blocked_packets: record.key.is_blocked().into(),
            v6_place: 0,
        }
    }

    #[inline(always)]
    pub fn add(&mut self, record: &Record) {
        let sender = record.key.sender();
        self.start = self.start.min(record.time);
        self.end = self.end.max(record.time);
        self.packets[sender] += 1;
        self.bytes[sender] += u64::from(record.wire_len);
        self.blocked_packets += u32::from(record.key.is_blocked());
        self.key.add_tcp_flags(record.key);
    }

    /// A quick test that the flow is neither idle nor old at `now`. It also fails for a time before
    /// the flow's start, which is rare.
    #[inline(always)]
    pub fn surely_goes_on(&self, now: u64, timeouts: Timeouts) -> bool {
        now >= self.start
            && now - self.start < timeouts.active_nanos
            && now.max(self.end) - self.end <= timeouts.idle_nanos
            && self.total_packets() != u32::MAX
    }

    #[inline(always)]
    pub fn total_packets(&self) -> u32 {
        self.packets[0] + self.packets[1]
    }

    /// Whether every time from `earliest` to `latest` is more than the timeout away from the flow.
    /// Time can leap back, so that holds on either side.
    #[inline(always)]
    pub fn is_idle(&self, earliest: u64, latest: u64, timeouts: Timeouts) -> bool {
        let distance = earliest
            .saturating_sub(self.end)
            .max(self.start.saturating_sub(latest));
        distance > timeouts.idle_nanos
    }

    /// A record also ends before its 32-bit packet counts would wrap.
    #[inline(always)]
    pub fn is_old(&self, now: u64, timeouts: Timeouts) -> bool {
        (now.saturating_sub(self.start) >= timeouts.active_nanos)
            | (self.total_packets() == u32::MAX)
    }
}

impl Sent {
    pub(super) fn add(&mut self, record: &Record, details: Details) {
        if self.ip_bytes == 0 {
            self.start = record.time;
            self.icmp_type_and_code = details.icmp_type_and_code;
        }
        self.start = self.start.min(record.time);
        self.end = self.end.max(record.time);
        self.ip_bytes += u64::from(details.ip_len);
        self.tcp_flags |= record.key.tcp_flags();
    }
}

/// A flow whose record has just been closed.
pub(crate) struct Finished<'a> {
    pub(super) slot: &'a Slot,
    /// Its addresses, if it is IPv6.
    pub(super) v6_addresses: &'a [u128; 2],
    pub(super) sent: Option<&'a [Sent; 2]>,
    /// What the [`Observer`](super::Observer) has made of its blocked packets, or else zero.
    pub label: u32,
    pub(super) reason: EndReason,
}

impl Finished<'_> {
    /// The flow as sinks see it, blocked by `lists`.
    #[inline]
    pub fn to_flow(&self, lists: ListNames) -> Flow {
        let Slot {
            key,
            start,
            end,
            bytes,
            packets,
            blocked_packets,
            ..
        } = *self.slot;
        let addresses: [IpAddr; 2] = match key.is_v6() {
            true => self.v6_addresses.map(Address::ip),
            false => key.v4_addresses().map(Address::ip),
        };
        let source = key.sender();
        let destination = 1 - source;
        Flow {
            start: Timestamp::from_nanos(start),
            end: Timestamp::from_nanos(end),
            protocol: key.protocol(),
            source: addresses[source],
            source_port: key.ports()[source],
            destination: addresses[destination],
            destination_port: key.ports()[destination],
            packets: packets[source].into(),
            bytes: bytes[source],
            reverse_packets: packets[destination].into(),
            reverse_bytes: bytes[destination],
            tcp_flags: key.tcp_flags(),
            blocked_packets: blocked_packets.into(),
            end_reason: self.reason,
            lists,
            sent: self
                .sent
                .map(|sent| Box::new([sent[source], sent[destination]])),
        }
    }
}
