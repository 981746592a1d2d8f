//! Checks each second which rules a flood still needs, and whether their rates still suit it.

use super::amount::{Amount, is_counted};
use super::coping::{Evidence, Health};
use super::limits::shared_rate;
use super::{Context, Mitigator, NEEDED_SHARE};
use crate::Timestamp;
use crate::attack::flood::QUIET_SECONDS;
use crate::attack::{Excess, Rule as FloodRule, Second};
use crate::base::address::IpRange;

impl Mitigator {
    /// Renews the rules that a flood still needs for their full time. Returns the thresholds that
    /// the flood still exceeds.
    pub(super) fn renew(
        &mut self,
        target: IpRange,
        second: &Second,
        context: &Context<'_>,
    ) -> Vec<Excess> {
        let Some(flood) = self.floods.get_mut(&target) else {
            return Vec::new();
        };
        // A rule that the operator has ended hides the flood until the kernel has the next program.
        if let Some(kernel_blocked) = context.kernel_blocked {
            for declined in &mut flood.declined {
                let total = kernel_blocked(declined.rule.id);
                if total.packets > declined.blocked_before.packets {
                    flood.last_second = second.number;
                }
                declined.blocked_before = total;
            }
        }
        if second.number.abs_diff(flood.last_second) > QUIET_SECONDS {
            flood.declined.clear();
            flood.withheld.clear();
        }
        let unsolicited = || {
            second
                .samples
                .iter()
                .filter(|sample| !sample.packet.is_solicited)
        };
        let mut dropped = Amount::default();
        let mut needed = Vec::new();
        for mitigation in self
            .in_force
            .iter_mut()
            .filter(|mitigation| mitigation.target == target)
        {
            let mut met =
                Amount::of(unsolicited().filter(|sample| sample.packet.meets(&mitigation.rule)));
            if let Some(kernel_blocked) = context.kernel_blocked {
                let total = kernel_blocked(mitigation.rule.id);
                let before = std::mem::replace(&mut mitigation.blocked_before, total);
                for amount in [&mut met, &mut dropped] {
                    amount.packets += (total.packets - before.packets).max(0.0);
                    amount.bits += (total.bits - before.bits).max(0.0);
                }
            }
            mitigation.matched_per_second = met.packets;
            if flood
                .triggers
                .iter()
                .any(|trigger| met.share_of_threshold(trigger) >= NEEDED_SHARE)
            {
                needed.push(mitigation);
            }
        }
        let mut going_on = Vec::new();
        for trigger in &flood.triggers {
            let exact = second
                .excesses
                .iter()
                .find(|excess| (excess.rule, excess.address) == (trigger.rule, trigger.address));
            let seen = match exact {
                Some(excess) => Amount {
                    packets: excess.packets as f64,
                    bits: excess.bits as f64,
                },
                None => Amount::of(
                    second
                        .samples
                        .iter()
                        .filter(|sample| is_counted(trigger, target, &sample.packet)),
                ),
            };
            let all = Amount {
                packets: seen.packets + dropped.packets,
                bits: seen.bits + dropped.bits,
            };
            if exact.is_some() || dropped.packets > 0.0 && all.share_of_threshold(trigger) >= 1.0 {
                let bits = if trigger.rule == FloodRule::Bits {
                    all.bits as u64
                } else {
                    0
                };
                going_on.push(Excess {
                    packets: all.packets as u64,
                    bits,
                    top_sources: Vec::new(),
                    ..trigger.clone()
                });
            }
        }
        if !going_on.is_empty() {
            flood.last_second = second.number;
            for mitigation in needed {
                mitigation.set_end(Timestamp::new(
                    (second.number + 1 + self.hold_seconds) as i64,
                    0,
                ));
            }
        }
        going_on
    }

    /// Forgets the withheld limits whose targets have stopped coping, so that they are found again.
    pub(super) fn review_withheld(&mut self, evidence: &Evidence<'_>) {
        for flood in self.floods.values_mut() {
            flood
                .withheld
                .retain(|(_, usual)| usual.read(evidence, 0).health == Health::Copes);
        }
    }

    /// Replaces each limit whose rate no longer suits its target.
    pub(super) fn review_rates(&mut self, evidence: &Evidence<'_>, context: &Context<'_>) {
        for mut mitigation in self.in_force.clone() {
            let id = mitigation.id;
            let is_needed =
                mitigation.expires.seconds() == self.latest.seconds() + self.hold_seconds as i64;
            let governed = self.governors.get_mut(&id).filter(|_| is_needed);
            let Some((governor, rate)) = governed.zip(shared_rate(&mitigation.rule)) else {
                continue;
            };
            let next_rate = governor.next_rate(&mitigation.rule, rate, evidence);
            if next_rate != rate {
                mitigation.set_rate(next_rate, governor);
                let governor = self.governors.remove(&id);
                self.end(|mitigation| mitigation.id == id, "replaced");
                self.start(mitigation, governor, context);
            }
        }
    }
}
