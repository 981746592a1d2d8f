//! Judging: from the columns of a batch to a decision for each packet.

pub(crate) mod columns;
#[cfg(test)]
pub(crate) mod rule_tests;
mod rules;

use std::fmt;
use std::sync::Arc;

pub(crate) use columns::Fields;
use columns::{AddressColumns, Columns, Place};
use rules::RuleJudge;
pub(crate) use rules::{RuleCount, Setting};

use crate::capture::Frame;
use crate::packet::Side;
use crate::packet::{BATCH, Positions};
use crate::policy::rules::RuleBits;
use crate::policy::{
    Cause, Family, ListSet, Lookup, Match, Policy, PolicyHandle, ProbeCounts, Verdict,
};

/// How a judge works, whatever its policy.
#[derive(Clone, Copy)]
pub(crate) struct Settings {
    pub judged: Match,
    pub decap: bool,
    pub setting: Setting,
}

/// What was decided about one packet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Decision {
    /// What becomes of it.
    pub verdict: Verdict,
    /// Why, for the policy that judged it to read.
    pub cause: Cause,
}

/// Judges frames in batches, on the caller's thread. Give each thread its own.
///
/// It takes no lock, and allocates nothing once the caller's vector has room.
pub struct Judge {
    handle: PolicyHandle,
    policy: Arc<Policy>,
    options: Settings,
    sides: &'static [Side],
    // The rest describes the last batch.
    pub(crate) columns: Box<Columns>,
    pub(crate) v4: FamilyJudge<u32>,
    pub(crate) v6: FamilyJudge<u128>,
    /// By position in the batch.
    pub(crate) causes: Box<[Cause; BATCH]>,
    pub(crate) probes: ProbeCounts,
    pub(crate) rules: Box<RuleJudge>,
    /// The last batch had rules, and so may have left a cause on any packet.
    had_rules: bool,
}

impl Judge {
    pub(crate) fn with_fields(policy: &PolicyHandle, options: Settings, fields: Fields) -> Self {
        Self {
            handle: policy.clone(),
            policy: policy.get(),
            options,
            sides: options.judged.sides(),
            columns: Columns::new(fields, options.decap),
            v4: FamilyJudge::new(),
            v6: FamilyJudge::new(),
            causes: Box::new([Cause::default(); BATCH]),
            probes: ProbeCounts::default(),
            rules: RuleJudge::new(options),
            had_rules: false,
        }
    }

    /// Replaces `decisions` with one for each frame, all by the policy that is in force now.
    pub fn judge(&mut self, frames: &[Frame<'_>], decisions: &mut Vec<Decision>) {
        self.refresh_policy();
        decisions.clear();
        for batch in frames.chunks(BATCH) {
            self.begin_batch(batch);
            self.finish_batch(batch, 0);
            decisions.extend((0..batch.len()).map(|position| self.decision(position)));
        }
    }

    /// The policy that made the last decisions, and so can read their causes.
    pub fn policy(&self) -> &Arc<Policy> {
        &self.policy
    }

    /// Judges at most [`BATCH`] frames, and gives `each` the position and the cause of those that are blocked.
    pub(crate) fn find_blocked(
        &mut self,
        frames: &[Frame<'_>],
        mut each: impl FnMut(usize, Cause),
    ) {
        self.begin_batch(frames);
        self.finish_batch(frames, 0);
        for position in self.blocked_positions() {
            each(position, self.causes[position]);
        }
    }

    /// The sources (0) or the destinations (1) of the last batch, of IPv4 and of IPv6.
    pub(crate) fn addresses(&self, side: Side) -> (&[u32], &[u128]) {
        (self.columns.v4.side(side), self.columns.v6.side(side))
    }

    /// How many frames of the last batch may be IP and have no addresses that we can read.
    pub(crate) fn undecoded(&self) -> usize {
        let skipped = self.columns.skipped.iter();
        skipped
            .filter(|&&(_, why)| Verdict::of_skipped(why) == Verdict::Undecoded)
            .count()
    }

    /// Takes up the policy that is in force.
    pub(crate) fn refresh_policy(&mut self) {
        self.handle.refresh(&mut self.policy);
    }

    /// A new judge with the same settings.
    pub(crate) fn another(&self) -> Self {
        Self::with_fields(&self.handle, self.options, self.columns.fields)
    }

    /// Takes up the policy of another judge.
    pub(crate) fn follow(&mut self, other: &Self) {
        self.policy = Arc::clone(&other.policy);
    }

    /// Parses at most [`BATCH`] frames, and judges them as far as that needs no earlier packet.
    pub(crate) fn begin_batch(&mut self, frames: &[Frame<'_>]) {
        self.v4.forget(&self.columns.v4, &mut self.causes);
        self.v6.forget(&self.columns.v6, &mut self.causes);
        self.probes = ProbeCounts::default();
        self.columns.parse(frames);
        if std::mem::replace(&mut self.had_rules, self.policy.rules().is_some()) {
            self.causes.fill(Cause::default());
        }
        if self.had_rules {
            return self.match_rules(frames);
        }
        for &side in self.sides {
            self.v4.judge_side(
                &self.policy,
                &self.columns.v4,
                side,
                &mut self.causes,
                &mut self.probes,
            );
            self.v6.judge_side(
                &self.policy,
                &self.columns.v6,
                side,
                &mut self.causes,
                &mut self.probes,
            );
        }
    }

    fn match_rules(&mut self, frames: &[Frame<'_>]) {
        let policy = &*self.policy;
        let Some(tables) = policy.rules() else { return };
        let sets = &mut self.rules.sets;
        sets.fill([ListSet::NONE; 2]);
        for (side, is_needed) in Side::BOTH.into_iter().zip(tables.needs_side) {
            let is_judged = self.sides.contains(&side);
            let mut keep = |position: usize, set: ListSet| {
                sets[position][side] = set;
                if is_judged && set.blocks() {
                    self.causes[position].add(policy, side, set);
                }
            };
            if is_judged || is_needed {
                self.v4
                    .find_sets(policy, &self.columns.v4, side, &mut self.probes, &mut keep);
                self.v6
                    .find_sets(policy, &self.columns.v6, side, &mut self.probes, &mut keep);
            }
        }
        self.rules
            .begin(policy, frames, &self.columns, &mut self.causes);
    }

    /// Runs the rules on the frames of [`Self::begin_batch`]. One without a time gets `nanos_before`.
    pub(crate) fn finish_batch(&mut self, frames: &[Frame<'_>], nanos_before: u64) {
        if self.had_rules {
            self.rules
                .finish(&self.policy, frames, nanos_before, &mut self.causes);
            self.v4.gather_blocked(&self.columns.v4, &self.causes);
            self.v6.gather_blocked(&self.columns.v6, &self.causes);
        }
    }

    /// For each match of a `log` rule among the `len` packets, the packet's position and a cause that names the rule.
    pub(crate) fn logged(&self, len: usize) -> impl Iterator<Item = (usize, Cause)> {
        let logged = if self.had_rules {
            &self.rules.logged()[..len]
        } else {
            &[]
        };
        logged
            .iter()
            .copied()
            .enumerate()
            .flat_map(move |(position, mut rules)| {
                std::iter::from_fn(move || {
                    Some((
                        position,
                        self.policy
                            .caught_by(rules.take_first()?, self.rules.sets[position]),
                    ))
                })
            })
    }

    /// It needs [`Fields::places`].
    #[inline]
    pub(crate) fn decision(&self, position: usize) -> Decision {
        let cause = self.causes[position];
        let verdict = match self.columns.places[position] {
            Place::Skipped(why) => Verdict::of_skipped(why),
            _ if cause.blocks() => Verdict::Blocked,
            _ => Verdict::Passed,
        };
        Decision { verdict, cause }
    }

    /// The positions of the blocked packets, in no stated order.
    #[inline(always)]
    pub(crate) fn blocked_positions(&self) -> impl Iterator<Item = usize> {
        let v4 = self
            .v4
            .blocked_rows()
            .map(|row| self.columns.v4.position(row));
        v4.chain(
            self.v6
                .blocked_rows()
                .map(|row| self.columns.v6.position(row)),
        )
    }
}

impl fmt::Debug for Judge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Judge")
            .field("policy", &self.policy)
            .finish_non_exhaustive()
    }
}

/// The part of a judge for IPv4, or that for IPv6.
pub(crate) struct FamilyJudge<A> {
    /// For the sources, and for the destinations.
    lookups: [Box<Lookup<A>>; 2],
    blocked_rows: Box<[u16; BATCH]>,
    blocked_len: usize,
}

impl<A: Family> FamilyJudge<A> {
    fn new() -> Self {
        Self {
            lookups: [Lookup::new(), Lookup::new()],
            blocked_rows: Box::new([0; BATCH]),
            blocked_len: 0,
        }
    }

    #[inline(always)]
    pub fn blocked_rows(&self) -> impl Iterator<Item = usize> {
        self.blocked_rows[..self.blocked_len]
            .iter()
            .map(|&row| row.into())
    }

    /// Clears the causes of the last batch, while `columns` are still its own. Few have one.
    fn forget(&mut self, columns: &AddressColumns<A>, causes: &mut [Cause; BATCH]) {
        for row in self.blocked_rows() {
            causes[columns.position(row)] = Cause::default();
        }
        self.blocked_len = 0;
    }

    /// Gives `keep` the position and the set of each packet whose address is on any list.
    fn find_sets(
        &mut self,
        policy: &Policy,
        columns: &AddressColumns<A>,
        side: Side,
        probes: &mut ProbeCounts,
        keep: &mut impl FnMut(usize, ListSet),
    ) {
        let mut sets = [ListSet::NONE; BATCH];
        let addresses = columns.side(side);
        self.lookups[side].sift(policy, addresses, Positions::all(addresses.len()));
        for row in &self.lookups[side].confirm(policy, &mut sets, probes) {
            keep(columns.position(row), sets[row]);
        }
    }

    fn gather_blocked(&mut self, columns: &AddressColumns<A>, causes: &[Cause; BATCH]) {
        let mut len = 0;
        for row in 0..columns.side(Side::Source).len() {
            self.blocked_rows[len % BATCH] = row as u16;
            len += usize::from(causes[columns.position(row)].blocks());
        }
        self.blocked_len = len;
    }

    #[inline(never)]
    fn judge_side(
        &mut self,
        policy: &Policy,
        columns: &AddressColumns<A>,
        side: Side,
        causes: &mut [Cause; BATCH],
        probes: &mut ProbeCounts,
    ) {
        let mut blocked_len = self.blocked_len;
        let mut sets = [ListSet::NONE; BATCH];
        let addresses = columns.side(side);
        self.lookups[side].sift(policy, addresses, Positions::all(addresses.len()));
        for row in &self.lookups[side].confirm(policy, &mut sets, probes) {
            let cause = &mut causes[columns.position(row)];
            if !cause.blocks() {
                self.blocked_rows[blocked_len % BATCH] = row as u16;
                blocked_len += 1;
            }
            cause.add(policy, side, sets[row]);
        }
        self.blocked_len = blocked_len;
    }
}
