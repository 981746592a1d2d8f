//! Turns the vectors of a flood into mitigations, or into limits that are withheld.

use super::amount::Amount;
use super::coping::{Evidence, Reading, Usual};
use super::limits::{Governor, Withheld, shared_rate};
use super::record::{Change, Mitigation};
use super::{Context, Flood, MAX_MITIGATIONS, Mitigator, NEEDED_SHARE, guard, surge};
use crate::Timestamp;
use crate::attack::sample::{Sample, weight_of};
use crate::attack::vectors::{self, MAX_VECTORS, Scene};
use crate::attack::{Excess, Vector};
use crate::base::address::IpRange;
use crate::policy::Policy;
use crate::policy::rules::{MAX_RULES, Probe, RuleAction};

/// Once this many floods are remembered, no further withheld limit is remembered.
const MAX_WITHHOLDING_FLOODS: usize = 64;

impl Mitigator {
    /// Starts or withholds a rule for each vector. Returns true if there was any such rule.
    pub(super) fn add_rules(
        &mut self,
        scene: &Scene,
        trigger: &Excess,
        flood: &mut Flood,
        evidence: &Evidence<'_>,
        context: &Context<'_>,
    ) -> bool {
        let mut has_any = false;
        for vector in safe_vectors(scene, trigger, &flood.before, evidence, context) {
            let samples = scene
                .incoming
                .iter()
                .filter(|sample| sample.packet.meets(&vector.rule));
            let matched_per_second = weight_of(samples.clone());
            // The part of a vector that the guard spares is found again in each second.
            let is_worthwhile = matched_per_second >= NEEDED_SHARE * weight_of(&scene.incoming);
            let conditions = vector.rule.conditions();
            let is_same = |other: &Mitigation| other.rule.conditions() == conditions;
            if !is_worthwhile || self.in_force.iter().any(is_same) {
                continue;
            }
            let mut mitigation = Mitigation {
                id: 0,
                target: scene.target,
                since: self.latest,
                expires: self.latest,
                shadowed_by: passing_rule(context.policy, samples),
                blocked_before: Amount::default(),
                matched_per_second,
                name: vector.name,
                baseline_share: vector.baseline_share,
                customer_loss: (vector.rule.action != RuleAction::Drop).then_some(0.0),
                rule: vector.rule,
            };
            let usual = || Usual::new(&mitigation.rule, &flood.before, context.may_be_one_way);
            let mut governor = Governor::new(&mitigation.rule, usual);
            if let Some(governor) = &mut governor {
                let reading = governor.usual.read(evidence, 0);
                // The flood may have begun late in this second.
                mitigation.matched_per_second = reading.requests_per_second;
                let Some(rate) = governor.first_rate(&reading, evidence.second) else {
                    has_any |= self.withhold(flood, mitigation, governor, &reading);
                    continue;
                };
                mitigation.set_rate(rate, governor);
            }
            if !self.make_room(scene.target, context.policy) {
                self.refused += 1;
                continue;
            }
            self.start(mitigation, governor, context);
            has_any = true;
        }
        has_any
    }

    pub(super) fn start(
        &mut self,
        mut mitigation: Mitigation,
        governor: Option<Governor>,
        context: &Context<'_>,
    ) {
        self.started += 1;
        mitigation.id = self.started;
        mitigation.since = self.latest;
        mitigation.blocked_before = context
            .kernel_blocked
            .map_or(Amount::default(), |blocked| blocked(mitigation.rule.id));
        mitigation.set_end(Timestamp::new(
            self.latest.seconds() + self.hold_seconds as i64,
            0,
        ));
        self.governors
            .extend(governor.map(|governor| (mitigation.id, governor)));
        self.changes
            .push((self.latest, Change::Start(mitigation.clone())));
        self.in_force.push(mitigation);
    }

    /// Remembers a withheld limit. Returns false if there is no room for it, and the limit is then
    /// judged anew each second.
    fn withhold(
        &mut self,
        flood: &mut Flood,
        mitigation: Mitigation,
        governor: &Governor,
        reading: &Reading,
    ) -> bool {
        if flood.withheld.len() == MAX_VECTORS || self.floods.len() >= MAX_WITHHOLDING_FLOODS {
            return false;
        }
        let rate = shared_rate(&mitigation.rule).unwrap_or_default();
        let withheld = Withheld {
            target: mitigation.target,
            name: mitigation.name,
            rule: mitigation.rule.clone(),
            customer_loss: governor.customer_loss(rate, mitigation.matched_per_second),
            answered_share: reading.answered_share,
            usual_answered_share: governor.usual.answered_share,
        };
        self.changes.push((self.latest, Change::Withheld(withheld)));
        flood
            .withheld
            .push((mitigation.rule, governor.usual.clone()));
        true
    }

    /// Returns true if there is room for another rule. At a limit, this first ends a rule of the
    /// same target that the flood no longer needs.
    fn make_room(&mut self, target: IpRange, policy: &Policy) -> bool {
        let own_rules = policy.rules().map_or(0, |tables| {
            tables.rules.all.len() - tables.rules.mitigations
        });
        let of_target = || {
            self.in_force
                .iter()
                .filter(|mitigation| mitigation.target == target)
        };
        if of_target().count() < MAX_VECTORS
            && self.in_force.len() < MAX_MITIGATIONS.min(MAX_RULES - own_rules)
        {
            return true;
        }
        let renewed_until = self.latest.seconds() + self.hold_seconds as i64;
        let idle = of_target().filter(|mitigation| mitigation.expires.seconds() < renewed_until);
        let Some(id) = idle
            .min_by_key(|mitigation| mitigation.expires)
            .map(|mitigation| mitigation.id)
        else {
            return false;
        };
        self.end(|mitigation| mitigation.id == id, "replaced");
        true
    }
}

/// The vectors of a flood, as they may be enforced.
fn safe_vectors(
    scene: &Scene,
    trigger: &Excess,
    before: &[Sample],
    evidence: &Evidence<'_>,
    context: &Context<'_>,
) -> Vec<Vector> {
    let services = || guard::with_answering_ports((context.services)(), scene, evidence.samples);
    let (vectors, _) = vectors::find(scene);
    let in_vectors = scene.incoming.iter().filter(|sample| {
        vectors
            .iter()
            .any(|vector| sample.packet.meets(&vector.rule))
    });
    // The vectors are too small to have reached the threshold. They are only something odd amid a
    // busy day.
    if Amount::of(in_vectors).share_of_threshold(trigger) < 0.25 {
        // A surge's customers become known as they are served, so it never counts as coming from known peers.
        let made_safe = |surge| guard::made_safe(surge, scene, &services(), &|_| false);
        return Vec::from_iter(surge::find(scene, before, evidence).and_then(made_safe));
    }
    let services = services();
    let made_safe = |vector| guard::made_safe(vector, scene, &services, context.is_known);
    vectors.into_iter().filter_map(made_safe).collect()
}

/// Names the first `pass` rule that takes one of the first samples.
fn passing_rule<'a>(policy: &Policy, samples: impl Iterator<Item = &'a Sample>) -> Option<String> {
    let rules = &policy.rules()?.rules;
    samples.take(100).find_map(|sample| {
        let probe = Probe {
            headers: sample.packet.headers(),
            is_outgoing: false,
            is_reply: false,
            is_known: false,
            knows_own_address: true,
        };
        let last = rules.path_of(&probe, policy.lists(), false).pop()?;
        (rules.all[last].action == RuleAction::Pass).then(|| rules.describe(last))
    })
}
