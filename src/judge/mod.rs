//! Gives each packet of a batch a verdict. Nothing here allocates or locks.
//!
//! Start at [`BatchJudge::begin`]. It parses the frames, looks up their addresses in the policy,
//! and matches any rules. It leaves all that in a [`Judged`], which counters, flows and sinks then
//! read. Rules that remember earlier packets run later, in [`Judged::finish`], so that a replay on
//! several threads has to keep the order of capture for that step only.

mod judged;
mod lessons;
mod matches;
mod rationed;
#[cfg(test)]
pub(crate) mod rule_tests;
mod rules;

use std::sync::Arc;

pub use judged::Decision;
pub(crate) use judged::{Judged, Settings};
use lessons::Lessons;
use matches::{Matches, Task};
use rationed::RationedPackets;
pub(crate) use rules::RuleCount;

use crate::capture::Passage;
use crate::packet::{Frames, Positions, Side, Wanted};
use crate::policy::{ListSet, Lookup, Match, Policy, PolicyHandle, ProbeCounts};

/// One thread's judge.
pub(crate) struct BatchJudge {
    handle: PolicyHandle,
    policy: Arc<Policy>,
    settings: Settings,
    // Each of these has a lookup for the sources, and one for the destinations.
    v4: [Box<Lookup<u32>>; 2],
    v6: [Box<Lookup<u128>>; 2],
    matches: Box<Matches>,
}

impl BatchJudge {
    pub fn new(policy: &PolicyHandle, settings: Settings) -> Self {
        Self {
            handle: policy.clone(),
            policy: policy.get(),
            settings,
            v4: [Lookup::new(), Lookup::new()],
            v6: [Lookup::new(), Lookup::new()],
            matches: Matches::new(),
        }
    }

    /// Makes room for one batch. The same room can be used for every batch.
    pub fn new_judged(&self) -> Box<Judged> {
        Judged::new(&self.policy, self.settings)
    }

    pub fn policy(&self) -> &Arc<Policy> {
        &self.policy
    }

    /// Switches to the policy that is in force now.
    pub fn refresh_policy(&mut self) {
        self.handle.refresh(&mut self.policy);
    }

    /// Changes the facts that the readers of a [`Judged`] need.
    pub fn set_wanted(&mut self, wanted: Wanted) {
        self.settings.wanted = wanted;
    }

    /// Takes both steps at once: [`Self::begin`] and [`Judged::finish`].
    pub fn judge(&mut self, frames: Frames<'_>, nanos_before: u64, judged: &mut Judged) {
        self.begin(frames, nanos_before, judged);
        judged.finish();
    }

    /// Judges at most one batch of frames, as far as that needs no earlier packet. `nanos_before` is
    /// the time of the last frame before them that had one.
    pub fn begin(&mut self, frames: Frames<'_>, nanos_before: u64, judged: &mut Judged) {
        self.read(frames, self.wanted(), nanos_before, judged, Task::Decide);
        if let Some(tables) = self.policy.rules() {
            self.matches.decide(tables, judged, Task::Decide);
        }
    }

    /// Does the same as [`Self::judge`] for the frames of a live link. `passage` says where they
    /// were captured.
    pub fn judge_at(
        &mut self,
        passage: Passage,
        frames: Frames<'_>,
        nanos_before: u64,
        judged: &mut Judged,
    ) {
        judged.passage = passage;
        judged.judged = match passage {
            Passage::FromInside => Match::Destination,
            _ => self.settings.judged,
        };
        match passage {
            Passage::Admitted => self.explain_admitted(frames, nanos_before, judged),
            Passage::Forwarded => self.note_forwarded(frames, nanos_before, judged),
            _ => self.judge(frames, nanos_before, judged),
        }
    }

    /// Adds forwarded frames to the exchanges, by the addresses that their replies will have. The
    /// frames are not judged.
    fn note_forwarded(&mut self, frames: Frames<'_>, nanos_before: u64, judged: &mut Judged) {
        let facts = &mut *judged.facts;
        facts.parse(frames, self.wanted(), nanos_before);
        let Some(exchanges) = self.policy.rule_state.exchanges() else {
            return;
        };
        for position in &facts.with_addresses() {
            let headers = facts.headers(position);
            let now_millis = facts.nanos[position] / 1_000_000;
            let is_reply = exchanges.is_reply(&headers, facts.quoted(position), true, now_millis);
            exchanges.note(&headers, true, is_reply, now_millis);
        }
    }

    /// Does the same as [`Self::judge`] for frames that the kernel has let through. None of them is
    /// blocked, and no rule runs a second time. So this only finds the lists of their addresses and
    /// the `pass` rules that let them in.
    pub fn explain_admitted(&mut self, frames: Frames<'_>, nanos_before: u64, judged: &mut Judged) {
        let mut wanted = self.wanted_without_rules();
        wanted.headers |= self.policy.rules().is_some();
        wanted.directions |= self.policy.rules().is_some();
        self.read(frames, wanted, nanos_before, judged, Task::Explain);
        if let Some(tables) = self.policy.rules() {
            self.matches.decide(tables, judged, Task::Explain);
        }
        judged.blocked = Positions::NONE;
        judged.finish();
    }

    fn wanted_without_rules(&self) -> Wanted {
        let mut wanted = self.settings.wanted;
        if self.policy.rule_state.known_to_fill().is_some() {
            wanted.headers = true;
            wanted.directions |= self.policy.given_rules.home.is_empty();
        }
        wanted
    }

    fn wanted(&self) -> Wanted {
        let mut wanted = self.wanted_without_rules();
        if let Some(tables) = self.policy.rules() {
            wanted.headers = true;
            wanted.directions |= tables.rules.home.is_empty();
            wanted.quotes = true;
        }
        wanted
    }

    fn read(
        &mut self,
        frames: Frames<'_>,
        mut wanted: Wanted,
        nanos_before: u64,
        judged: &mut Judged,
        task: Task,
    ) {
        // All threads share the policy's reference count, so the count is touched only when the
        // policy changes.
        if !Arc::ptr_eq(&judged.policy, &self.policy) {
            judged.policy = Arc::clone(&self.policy);
        }
        // Only a live link has essentials, and only there is DHCP spared.
        let essentials = self.policy.rule_state.essentials.load();
        wanted.headers |= essentials.is_some();
        wanted.directions |= essentials.is_some();
        judged.facts.parse(frames, wanted, nanos_before);
        judged.lessons = Lessons::of(&self.policy, &judged.facts);
        self.look_up(judged);
        judged.rulings.rationed = RationedPackets::default();
        if wanted.quotes {
            judged.rulings.rationed.find_too_big(&judged.facts);
        }
        if let Some(essentials) = essentials.as_deref() {
            let home = task.home(&self.policy.given_rules);
            let facts = &*judged.facts;
            let outgoing = facts.outgoing_from(home).unwrap_or_default();
            let among = facts.with_addresses().without(judged.banned());
            judged
                .rulings
                .rationed
                .find_dhcp(essentials, facts, frames, among, outgoing);
        }
    }

    /// Finds the lists of the addresses that are judged, and of those that rules ask about.
    fn look_up(&mut self, judged: &mut Judged) {
        let policy = &*self.policy;
        let facts = &*judged.facts;
        judged.probes = ProbeCounts::default();
        judged.blocked = Positions::NONE;
        for side in Side::BOTH {
            let sets = &mut judged.sets[side];
            sets[..facts.len()].fill(ListSet::NONE);
            let is_judged = judged.judged.sides().contains(&side);
            let is_needed = policy.rules().is_some_and(|tables| tables.needs_side[side]);
            if !is_judged && !is_needed {
                continue;
            }
            let v4 = &facts.v4.by_side[side][..facts.len()];
            let v6 = &facts.v6.by_side[side][..facts.len()];
            // In this order, each family's wait for memory passes during the other's work.
            self.v6[side].sift(policy, v6, facts.v6.positions);
            self.v4[side].sift(policy, v4, facts.v4.positions);
            let found = self.v6[side].confirm(policy, sets, &mut judged.probes)
                | self.v4[side].confirm(policy, sets, &mut judged.probes);
            let is_inside = side == Side::Destination && judged.passage == Passage::ToInside;
            if is_judged && !is_inside {
                let blocked = found.filter(|position| sets[position].blocks());
                judged.blocked = judged.blocked | blocked;
            }
        }
    }
}
