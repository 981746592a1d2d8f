//! How a cached flow is stored.

use super::record::{self, Detail, End, Record};
use super::{EndReason, Flow, Limits};
use crate::base::cpu::prefetch_to_write;
use crate::base::pages::Pages;

/// A cached flow, in one cache line. A slot without packets is free.
#[derive(Clone, Copy, Default, bytemuck::Zeroable)]
#[repr(align(64))]
pub(super) struct Slot {
    pub ends: [End; 2],
    pub start: u64,
    pub end: u64,
    pub bytes: [u64; 2],
    pub packets: [u32; 2],
    /// The position of its [`Extra`], or zero.
    pub extra: u32,
    pub tcp_flags: u16,
}

impl Slot {
    #[inline(always)]
    pub fn new(record: &Record, extra: u32) -> Self {
        Self {
            ends: record.ends,
            start: record.time,
            end: record.time,
            bytes: [record.wire_len.into(), 0],
            packets: [1, 0],
            extra,
            tcp_flags: record.tcp_flags(),
        }
    }

    #[inline(always)]
    pub fn is_used(&self) -> bool {
        self.packets[0] != 0
    }

    /// Whether every time from `earliest` to `latest` is more than the timeout away from the flow.
    /// Time can leap back, so that holds on either side.
    #[inline(always)]
    pub fn is_idle(&self, earliest: u64, latest: u64, limits: &Limits) -> bool {
        (earliest.saturating_sub(self.end) > limits.idle_nanos)
            | (self.start.saturating_sub(latest) > limits.idle_nanos)
    }

    /// A record also ends before its 32-bit packet counts would wrap.
    #[inline(always)]
    pub fn is_old(&self, now: u64, limits: &Limits) -> bool {
        (now.saturating_sub(self.start) >= limits.active_nanos)
            | (self.packets[0] + self.packets[1] == u32::MAX)
    }

    #[inline(always)]
    pub fn finish(
        &self,
        Extra {
            detail,
            blocked_packets,
        }: &Extra,
        reason: EndReason,
    ) -> Flow {
        let Self {
            ends,
            start,
            end,
            bytes,
            packets,
            tcp_flags,
            ..
        } = *self;
        let (protocol, addresses, ports) = (
            ends[0].protocol(),
            record::addresses(ends, detail),
            ends.map(End::port),
        );
        Flow {
            start,
            end,
            protocol,
            addresses,
            ports,
            packets,
            bytes,
            tcp_flags,
            blocked_packets: *blocked_packets,
            lists: detail.lists,
            reason,
        }
    }
}

/// What only IPv6 flows and blocked ones need.
#[derive(Clone, Copy, Default, bytemuck::Zeroable)]
#[repr(align(64))]
pub(super) struct Extra {
    pub detail: Detail,
    pub blocked_packets: u32,
}

impl Extra {
    pub fn new(detail: Option<&Detail>) -> Self {
        detail.map_or(Self::default(), |&detail| Self {
            detail,
            blocked_packets: detail.is_blocked().into(),
        })
    }
}

/// Items that keep their positions, in memory that grows with the most that were ever held.
pub(super) struct Pool<T> {
    pub items: Pages<T>,
    pub free: Vec<u32>,
}

impl<T: bytemuck::Zeroable> Pool<T> {
    pub fn new(capacity: usize) -> Self {
        Self {
            items: Pages::with_capacity(capacity),
            free: Vec::new(),
        }
    }

    #[inline(always)]
    pub fn add(&mut self, item: T) -> usize {
        let Some(at) = self.free.pop().map(|at| at as usize) else {
            prefetch_to_write(&self.items, self.items.len() + 4);
            self.items.push(item);
            return self.items.len() - 1;
        };
        self.items[at] = item;
        at
    }
}
