//! Who was blocked, and with whom.

use std::cmp::Reverse;
use std::net::IpAddr;

use foldhash::HashMap;

use crate::Timestamp;
use crate::packet::Side;
use crate::pipeline::JudgedPacket;

/// The packets of further pairs are only counted.
pub(super) const MAX_PAIRS: usize = 200_000;

/// The blocked packets from one address to another.
pub(super) struct Pair {
    pub addresses: [IpAddr; 2],
    /// Which of the two were the cause.
    pub is_blocked: [bool; 2],
    pub rule_number: Option<u16>,
    pub first: Timestamp,
    pub last: Timestamp,
    pub packets: u64,
    pub bytes: u64,
}

#[derive(Default)]
pub(super) struct Pairs {
    known: HashMap<([IpAddr; 2], Option<u16>), Pair>,
    pub packets_left_out: u64,
}

impl Pairs {
    pub fn add(&mut self, packet: &JudgedPacket, addresses: [IpAddr; 2]) {
        let cause = packet.decision.cause;
        let key = (addresses, cause.rule_number());
        if self.known.len() == MAX_PAIRS && !self.known.contains_key(&key) {
            self.packets_left_out += 1;
            return;
        }
        let pair = self.known.entry(key).or_insert_with(|| Pair {
            addresses,
            is_blocked: Side::BOTH.map(|side| cause.blocks_side(side)),
            rule_number: cause.rule_number(),
            first: packet.time,
            last: packet.time,
            packets: 0,
            bytes: 0,
        });
        pair.first = pair.first.min(packet.time);
        pair.last = pair.last.max(packet.time);
        pair.packets += 1;
        pair.bytes += u64::from(packet.wire_len);
    }

    /// Those with the most packets first.
    pub fn sorted(&self) -> Vec<&Pair> {
        let mut pairs = Vec::from_iter(self.known.values());
        pairs.sort_by_key(|pair| {
            (
                Reverse(pair.packets),
                pair.first,
                pair.addresses,
                pair.rule_number,
            )
        });
        pairs
    }
}
