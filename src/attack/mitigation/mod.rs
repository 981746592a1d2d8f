//! `--mitigate`: which rules are in force against which floods, and for how long.
//!
//! Start at [`Mitigator::take`], which gets each second of packet time and reads no clock. A
//! mitigation's life is in [`starting`], [`renewal`] and [`ending`]. [`guard`] makes a vector's rule
//! safe to enforce. [`coping`] judges whether the target still answers its customers, and
//! [`limits`] uses that to withhold a limit or to set its rate. [`surge`] finds an overload that has
//! no vector. The caller takes the rules in force, and the changes.

mod amount;
mod coping;
mod ending;
mod guard;
mod limits;
mod record;
mod renewal;
mod starting;
mod surge;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::net::IpAddr;

pub(crate) use amount::Amount;
use amount::is_counted;
use coping::{Evidence, Usual};
use limits::Governor;
pub(crate) use limits::Withheld;
pub(crate) use record::{Change, Mitigation};

use super::sample::{Sample, heaviest, weight_of};
use super::vectors::{Baseline, Scene};
use super::{Excess, History, Rule as FloodRule, Second, Seen};
use crate::Timestamp;
use crate::base::address::IpRange;
use crate::host::Services;
use crate::policy::Policy;
use crate::policy::rules::Rule;

pub(crate) const MAX_MITIGATIONS: usize = 64;
/// The most floods whose vectors are looked for in one second. The other floods wait for the next
/// second.
pub(crate) const MAX_ANALYSES: usize = 8;
/// The most floods that are looked at in one second.
const MAX_FLOODS: usize = 1024;
/// A rule is still needed while it meets this share of the threshold.
const NEEDED_SHARE: f64 = 0.01;
/// An idle interface counts some drops too, such as frames of unknown protocols.
const STRAY_DROP_SHARE: f64 = 0.01;

/// A flood that has rules or withheld limits, or had rules until the operator ended them.
struct Flood {
    /// For each threshold that the flood has reached, the excess of the first second.
    triggers: Vec<Excess>,
    /// The baseline from before the flood. It is kept here, since the flood may outlast the
    /// history.
    baseline: Option<Baseline>,
    /// What the target got and sent before the flood.
    before: Vec<Sample>,
    last_second: u64,
    /// The rules that the operator has ended. They stay off for this flood.
    declined: Vec<Mitigation>,
    /// The limits that wait for the target to stop coping.
    withheld: Vec<(Rule, Usual)>,
}

/// The facts about the run that the mitigator needs to judge a second.
pub(crate) struct Context<'a> {
    pub history: &'a History,
    pub policy: &'a Policy,
    /// True if the input is a capture, which may lack the packets that the targets sent.
    pub may_be_one_way: bool,
    pub services: &'a dyn Fn() -> Services,
    pub is_known: &'a dyn Fn(IpAddr) -> bool,
    /// The packets that the interfaces had no room for in this second.
    pub interface_drops: u64,
    /// Under `enforce`, what the kernel has blocked so far by the rule with this id.
    pub kernel_blocked: Option<&'a dyn Fn(u64) -> Amount>,
}

pub(crate) struct Mitigator {
    hold_seconds: u64,
    floods: BTreeMap<IpRange, Flood>,
    /// The mitigations in force, in the order of their rules.
    pub in_force: Vec<Mitigation>,
    /// The governor of each limit in force that all sources share, by the mitigation's `id`.
    governors: BTreeMap<u64, Governor>,
    /// The changes that the caller has not taken yet, each with its time.
    pub changes: Vec<(Timestamp, Change)>,
    /// The mitigations that ended last. The `expires` of each is the time at which it ended.
    pub ended: VecDeque<Mitigation>,
    pub started: u64,
    /// The number of rules for which there was no room.
    pub refused: u64,
    latest: Timestamp,
    is_finished: bool,
}

impl Mitigator {
    pub fn new(hold: std::time::Duration) -> Self {
        Self {
            hold_seconds: hold.as_secs_f64().ceil() as u64,
            floods: BTreeMap::new(),
            in_force: Vec::new(),
            governors: BTreeMap::new(),
            changes: Vec::new(),
            ended: VecDeque::new(),
            started: 0,
            refused: 0,
            latest: Timestamp::new(0, 0),
            is_finished: false,
        }
    }

    pub fn targets(&self) -> impl Iterator<Item = IpRange> {
        self.floods.keys().copied()
    }

    /// The number and the end of each mitigation in force. When these differ from before, the
    /// kernel must be told.
    pub fn ends(&self) -> Vec<(u64, Timestamp)> {
        let all = self.in_force.iter();
        all.map(|mitigation| (mitigation.id, mitigation.expires))
            .collect()
    }

    /// Takes a second that has ended. Returns the floods that went on in it, counting what was dropped.
    pub fn take(&mut self, second: &Second, context: &Context<'_>) -> Vec<Excess> {
        self.latest = Timestamp::new(second.number as i64 + 1, 0);
        let mut analyses = 0;
        let going_on = Vec::from_iter(self.targets())
            .into_iter()
            .flat_map(|target| self.renew(target, second, context))
            .collect::<Vec<_>>();
        self.expire(second.number);
        let evidence = Evidence {
            second: second.number,
            samples: &second.samples,
            interface_drops: context.interface_drops as f64
                > STRAY_DROP_SHARE * weight_of(&second.samples),
            is_known: context.is_known,
        };
        self.review_withheld(&evidence);
        // A limit that is not enforced has no effect to learn from.
        if context.kernel_blocked.is_some() {
            self.review_rates(&evidence, context);
        }
        let is_hidden = |excess: &&Excess| {
            !second
                .excesses
                .iter()
                .any(|seen| (seen.rule, seen.address) == (excess.rule, excess.address))
        };
        let seen = second
            .excesses
            .iter()
            .filter(|excess| excess.rule != FloodRule::Source);
        for excess in seen
            .take(MAX_FLOODS)
            .chain(going_on.iter().filter(is_hidden))
        {
            let target = aimed_at(excess, second);
            if let Some(flood) = self
                .floods
                .get_mut(&target)
                .filter(|flood| flood.triggers.iter().all(|known| known.rule != excess.rule))
            {
                flood.triggers.push(excess.clone());
            }
            if analyses == MAX_ANALYSES || self.is_finished {
                break;
            }
            let is_involved = |packet: &Seen| {
                target.contains(packet.destination) || target.contains(packet.source)
            };
            let unmet = Vec::from_iter(second.samples.iter().filter(|sample| {
                is_involved(&sample.packet) && !self.is_met(&sample.packet, context)
            }));
            let counted = unmet.iter().copied().filter(|sample| {
                is_counted(excess, target, &sample.packet)
                    && !sample.packet.is_solicited
                    && !sample.packet.is_outgoing
            });
            // The traffic that no rule covers yet must reach half of the threshold by itself.
            if Amount::of(counted).share_of_threshold(excess) < 0.5 {
                continue;
            }
            analyses += 1;
            let earlier = self.floods.remove(&target);
            let is_new = earlier.is_none();
            let mut flood = earlier.unwrap_or_else(|| Flood {
                triggers: vec![excess.clone()],
                baseline: context.history.baseline(target),
                before: context.history.calm_traffic(target),
                last_second: second.number,
                declined: Vec::new(),
                withheld: Vec::new(),
            });
            let scene = Scene::new(
                target,
                unmet.into_iter(),
                1.0,
                flood.baseline.clone(),
                context.may_be_one_way,
            );
            if self.add_rules(&scene, excess, &mut flood, &evidence, context) || !is_new {
                self.floods.insert(target, flood);
            }
        }
        going_on
    }

    /// True if a rule covers the packet, whether that rule is in force, withheld, or ended by the
    /// operator.
    fn is_met(&self, packet: &Seen, context: &Context<'_>) -> bool {
        let mut unwanted = self.floods.values().flat_map(|flood| {
            let withheld = flood.withheld.iter().map(|(rule, _)| rule);
            flood.declined.iter().map(|it| &it.rule).chain(withheld)
        });
        let is_caught = |Mitigation { rule, .. }: &Mitigation| {
            packet.meets(rule)
                && !(rule.wants_known == Some(false) && (context.is_known)(packet.source))
        };
        !packet.is_solicited
            && (self.in_force.iter().any(is_caught) || unwanted.any(|rule| packet.meets(rule)))
    }
}

/// Returns the host or the network that a flood is aimed at. A flood at one host raises its
/// network's count too, but the other hosts need no rule.
fn aimed_at(excess: &Excess, second: &Second) -> IpRange {
    let to_it = || {
        second
            .samples
            .iter()
            .filter(|sample| excess.address.contains(sample.packet.destination))
    };
    match heaviest(to_it(), |packet| Some(packet.destination)).first() {
        Some(&(host, weight)) if weight >= 0.8 * weight_of(to_it()) => host.into(),
        _ => excess.address,
    }
}
