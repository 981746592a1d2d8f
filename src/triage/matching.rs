//! Tries an advised rule on a whole batch, a column at a time.

use crate::base::cpu::Isa;
use crate::packet::headers::ICMP_CLASSES;
use crate::packet::{Facts, PackedHeaders, Positions, Side};
use crate::policy::rules::{Numbers, Rule};

/// Returns those of the `packets` that meet a rule, whatever their destination. The slow twin is
/// [`Seen::meets_anywhere`](crate::attack::Seen::meets_anywhere).
pub(super) fn meeting(facts: &Facts, packets: Positions, rule: &Rule) -> Positions {
    if packets.is_empty() {
        return packets;
    }
    Isa::best().run(
        #[inline(always)]
        || {
            let mut left = Left { facts, packets };
            left.keep(
                &rule.protocols,
                256,
                #[inline(always)]
                |it| it.protocol_row(),
            );
            left.keep(
                &rule.flags,
                16,
                #[inline(always)]
                |it| it.flags_row(),
            );
            left.keep(
                &rule.icmp_classes,
                ICMP_CLASSES.into(),
                #[inline(always)]
                |it| it.icmp_row(),
            );
            for side in Side::BOTH {
                left.keep(
                    &rule.ports[side],
                    65_536,
                    #[inline(always)]
                    |it| it.port_row(side),
                );
            }
            left.keep(
                &rule.length,
                65_536,
                #[inline(always)]
                |it| it.length().into(),
            );
            let mut packets = left.packets;
            if rule.wants_fragment {
                packets = packets.filter(|position| facts.packed_headers(position).is_fragment());
            }
            match rule.ranges(Side::Source) {
                [] => packets,
                ranges => packets & facts.in_ranges(Side::Source, ranges),
            }
        },
    )
}

/// The packets that have met all conditions so far.
struct Left<'a> {
    facts: &'a Facts,
    packets: Positions,
}

impl Left<'_> {
    /// Keeps the packets whose field meets a condition. `row_of` gives the field's value, or
    /// `hidden_row` for a hidden field, which meets every condition.
    #[inline(always)]
    fn keep(
        &mut self,
        condition: &Option<Numbers>,
        hidden_row: u32,
        row_of: impl Fn(PackedHeaders) -> u32,
    ) {
        let Some(numbers) = condition else {
            return;
        };
        let mut failing = self.packets;
        for range in numbers.ranges().chain([hidden_row..=hidden_row]) {
            let (first, last) = range.into_inner();
            failing = failing.filter(
                #[inline(always)]
                |position| {
                    let row = row_of(self.facts.packed_headers(position));
                    (row < first) | (last < row)
                },
            );
        }
        self.packets = self.packets.without(failing);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Timestamp;
    use crate::attack::Seen;
    use crate::capture::Frame;
    use crate::packet::{BATCH, Frames, LinkType, Wanted};
    use crate::policy::rules::Rules;

    /// An IPv4 packet that may be a fragment, and may be cut short.
    fn random_packet(rng: &mut fastrand::Rng) -> Vec<u8> {
        let mut packet = vec![0; 60];
        packet[0] = 0x45;
        packet[3] = [40, 60][rng.usize(..2)];
        packet[6] = [0, 0, 0x20, 0x01][rng.usize(..4)];
        packet[9] = [1, 6, 17, 47][rng.usize(..4)];
        packet[12] = rng.u8(10..12);
        packet[20..24].fill_with(|| [0, 0, 8, 53][rng.usize(..4)]);
        packet[32] = 0x50;
        packet[33] = rng.u8(..32);
        packet.truncate([22, 30, 60, 60][rng.usize(..4)]);
        packet
    }

    #[test]
    fn a_batch_meets_a_rule_as_its_single_packets_do() {
        let mut rng = fastrand::Rng::with_seed(1);
        let packets = Vec::from_iter((0..BATCH).map(|_| random_packet(&mut rng)));
        let frames = Vec::from_iter(packets.iter().map(|packet| Frame {
            wire_len: 60,
            ..Frame::new(LinkType::RAW, Timestamp::new(1, 0), packet)
        }));
        let wanted = Wanted {
            headers: true,
            ..Wanted::default()
        };
        let mut facts = Facts::new(false);
        facts.parse(Frames::Loose(&frames), wanted, 0);
        let all = facts.with_addresses();
        for text in [
            "drop udp sport 8,53",
            "drop tcp dport 1-100 flags syn/ack",
            "drop icmp type echo",
            "drop udp fragment",
            "drop from 10.0.0.0/8 tcp length 40",
        ] {
            let rules = Rules::parse(&[text.to_string()], Vec::new(), &[]).unwrap();
            let rule = &rules.all[0];
            let meets = |&position: &usize| Seen::at(&facts, position).meets_anywhere(rule);
            let one_by_one = Vec::from_iter(all.into_iter().filter(meets));
            assert!(!one_by_one.is_empty(), "{text}");
            assert!(
                meeting(&facts, all, rule).into_iter().eq(one_by_one),
                "{text}"
            );
        }
    }
}
