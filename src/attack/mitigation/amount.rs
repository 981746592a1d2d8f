//! How much traffic there is, measured against a flood's threshold.

use crate::attack::sample::Sample;
use crate::attack::{Excess, Rule as FloodRule, Seen};
use crate::base::address::IpRange;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Amount {
    pub packets: f64,
    pub bits: f64,
}

impl Amount {
    pub(super) fn of<'a>(samples: impl Iterator<Item = &'a Sample>) -> Self {
        let mut amount = Self::default();
        for sample in samples {
            amount.packets += sample.weight;
            amount.bits += sample.weight * 8.0 * f64::from(sample.packet.wire_len);
        }
        amount
    }

    pub(super) fn share_of_threshold(self, trigger: &Excess) -> f64 {
        (if trigger.rule == FloodRule::Bits {
            self.bits
        } else {
            self.packets
        }) / trigger.threshold as f64
    }
}

/// Whether a packet counts towards the threshold of `excess`.
pub(super) fn is_counted(excess: &Excess, target: IpRange, packet: &Seen) -> bool {
    target.contains(packet.destination)
        && (excess.rule != FloodRule::Syn || packet.shape.is_opening_syn())
}
