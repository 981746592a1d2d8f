//! Takes the next plan, and the mitigations, into force.
//!
//! New lists are compiled, which may take seconds. Then the rules are laid over the address tables and
//! loaded, which is quick. A mitigation needs only that second step, so it never waits for a compile.
//! One compile and one load run at a time, and whatever comes meanwhile goes into the next.

use std::sync::Arc;

use itertools::Itertools;

use super::command::{Subject, Task};
use super::plan::Lineup;
use super::progress::{Loading, Mitigations, Next, Stage};
use super::{Commit, Controller, Now};
use crate::pipeline::EventKind;
use crate::{Error, Result};

const SECOND: u64 = 1_000_000;
/// A step that nobody will ask for again is repeated this long after it has failed.
const RETRY_MICROS: u64 = 10 * SECOND;
/// After entries have started or ended, the next such update waits this many times as long as the
/// last one took. So a list with many timed entries keeps the process compiling for at most a fifth
/// of the time.
const REST_FACTOR: u64 = 4;
/// A new filter has room for this many bans beyond those in force.
const SPARE_KEYS: usize = 65_536;
/// While the kernel takes no change, at most this many starts and ends of mitigations wait to be
/// reported. The latest ones are kept.
const MAX_UNTOLD: usize = 1024;

impl Controller {
    /// Returns the lists that are about to go into force. Protected addresses in them must be
    /// spared before they do.
    pub(super) fn upcoming(&self) -> Option<&Lineup> {
        Some(&self.rollout.next.as_ref()?.0.lineup)
    }

    pub(super) fn is_timed_change_due(&self, now: Now) -> bool {
        let is_due = self
            .rollout
            .next_timed_change
            .is_some_and(|time| time <= now.timestamp());
        is_due && self.is_rested(now)
    }

    /// The bits of a ban stay in the filter when it ends, so only a new filter clears them.
    pub(super) fn needs_new_filter(&self, now: Now) -> bool {
        self.rollout.filter_room < 0 && self.is_rested(now)
    }

    /// True if the pause after the last timed update is over. A clock that is set back can't
    /// prolong the pause.
    fn is_rested(&self, now: Now) -> bool {
        !(self.rollout.next_since..self.rollout.rest_until).contains(&now)
    }

    pub(super) fn take_advice(&mut self, mut advice: Mitigations) {
        let mut changes = std::mem::take(&mut self.rollout.mitigations.changes);
        changes.append(&mut advice.changes);
        changes.drain(..changes.len().saturating_sub(MAX_UNTOLD));
        self.rollout.mitigations = Mitigations { changes, ..advice };
        self.rollout.has_new_mitigations = true;
        self.rollout.mitigations_retry = Now::default();
    }

    /// Starts whichever steps are due.
    pub(super) fn roll_out(&mut self, commit: &mut Commit<'_>) {
        let now = commit.now;
        let is_due = self.has_news || self.is_timed_change_due(now) || self.needs_new_filter(now);
        if self.rollout.next.is_none() && is_due {
            self.has_news = false;
            if let Some(next) = self.next_plan(commit) {
                self.compile(commit, next);
            } else {
                self.find_next_timed_change();
            }
            self.close_unused_sources(commit);
        }
        let is_ready = matches!(self.rollout.next, Some((_, Stage::Ready { .. })));
        let retry = self.rollout.mitigations_retry;
        let is_waiting = (retry.0.saturating_sub(RETRY_MICROS)..retry.0).contains(&now.0);
        let has_advice = self.rollout.has_new_mitigations && self.has_started && !is_waiting;
        if self.rollout.loading.is_none() && (is_ready || has_advice) {
            self.load(commit);
        }
        if self.rollout.loading.is_some() {
            self.renew_mitigations_in_force(commit);
        }
    }

    /// Keeps the mitigations of the running program from ending while the next one is loaded.
    fn renew_mitigations_in_force(&mut self, commit: &mut Commit<'_>) {
        let renewed = self
            .rollout
            .rules
            .with_ends_of(&self.rollout.mitigations.rules);
        if renewed != *self.rollout.rules {
            self.rollout.rules = Arc::new(renewed);
            let rules = Arc::clone(&self.rollout.rules);
            commit.effects.tasks.push(Task::MoveEnds(rules));
        }
    }

    fn compile(&mut self, commit: &mut Commit<'_>, next: Next) {
        let has_new_lists = !self.has_started
            || !next.lineup.compiles_as(&self.lineup)
            || self.needs_new_filter(commit.now);
        let mut stage = Stage::Ready {
            has_new_lists: false,
        };
        if has_new_lists {
            let followed: u64 = next.lineup.followed.iter().map(|list| list.entries()).sum();
            let spare_keys =
                SPARE_KEYS + self.index.len() + self.rollout.expected_bans + followed as usize;
            self.rollout.next_filter_room = spare_keys;
            commit.effects.tasks.push(Task::Compile {
                lists: next.lineup.lists.clone(),
                spare_keys,
            });
            stage = Stage::Compiling;
        }
        self.rollout.next = Some((next, stage));
        self.rollout.next_since = commit.now;
    }

    pub(super) fn compiled(&mut self, commit: &mut Commit<'_>, outcome: Result<()>) {
        match (outcome, &mut self.rollout.next) {
            (Ok(()), Some((_, stage))) => {
                *stage = Stage::Ready {
                    has_new_lists: true,
                }
            }
            (Err(error), _) => self.give_up_next(commit, &error),
            (Ok(()), None) => {}
        }
    }

    fn load(&mut self, commit: &mut Commit<'_>) {
        let ready = self
            .rollout
            .next
            .as_ref()
            .filter(|(_, stage)| *stage != Stage::Compiling);
        let (plan, lineup) = ready.map_or((&self.plan, &self.lineup), |(next, _)| {
            (&next.plan, &next.lineup)
        });
        let has_new_lists = ready.is_some_and(|(_, stage)| {
            *stage
                == Stage::Ready {
                    has_new_lists: true,
                }
        });
        let is_withheld = plan.missing_allowlist().is_some();
        let advice = &mut self.rollout.mitigations;
        let advised = if is_withheld { &[][..] } else { &advice.rules };
        let rules = Arc::new(lineup.rules.followed_by(advised));
        let mitigations = Mitigations {
            rules: Vec::new(),
            changes: if is_withheld {
                Vec::new()
            } else {
                std::mem::take(&mut advice.changes)
            },
            round: advice.round,
        };
        // A list that moves between the overrides and the address tables is in both for a moment.
        let followed = self.lineup.followed.iter().chain(&lineup.followed).cloned();
        let followed = followed.unique_by(Arc::as_ptr).collect();
        self.rollout.has_new_mitigations = false;
        self.rollout.loading = Some(Loading {
            rules: Arc::clone(&rules),
            has_next: ready.is_some(),
            mitigations,
        });
        let is_other_program = is_withheld != self.plan.missing_allowlist().is_some()
            || !rules.is_same_but_for_ends(&self.rollout.rules);
        if has_new_lists || is_other_program {
            self.follow(commit, followed);
            commit.effects.tasks.push(Task::Load {
                rules,
                has_new_lists,
                is_withheld,
            });
        } else {
            commit
                .effects
                .tasks
                .extend((rules != self.rollout.rules).then_some(Task::MoveEnds(rules)));
            self.loaded(commit, Ok(()));
        }
    }

    pub(super) fn loaded(&mut self, commit: &mut Commit<'_>, outcome: Result<()>) {
        let Some(Loading {
            rules,
            has_next,
            mitigations,
        }) = self.rollout.loading.take()
        else {
            return;
        };
        commit.conclude(
            Subject::Mitigations,
            mitigations.round,
            outcome.clone().map(|()| Vec::new()),
        );
        match outcome {
            Ok(()) => {
                self.rollout.rules = rules;
                let events = mitigations
                    .changes
                    .into_iter()
                    .map(|change| EventKind::of_change(change, true));
                commit.effects.events.extend(events);
                if let Some((next, stage)) = self.rollout.next.take_if(|_| has_next) {
                    self.put_in_force(commit, next, stage);
                }
            }
            Err(error) => {
                self.rollout
                    .mitigations
                    .changes
                    .splice(..0, mitigations.changes);
                self.rollout.has_new_mitigations = true;
                if has_next {
                    self.give_up_next(commit, &error);
                } else {
                    self.rollout.mitigations_retry = Now(commit.now.0 + RETRY_MICROS);
                    commit.effects.warnings.push(format!(
                        "{error}; the mitigations stay as they were, and this is tried again"
                    ));
                }
            }
        }
        self.follow(commit, self.lineup.followed.clone());
    }

    fn put_in_force(&mut self, commit: &mut Commit<'_>, next: Next, stage: Stage) {
        let earlier = std::mem::replace(&mut self.plan, next.plan);
        self.lineup = next.lineup;
        self.has_news = true;
        let mut lines = Vec::new();
        if !self.plan.has_settings_of(&earlier) || !self.has_started {
            let removed = earlier
                .slots
                .iter()
                .filter(|slot| self.plan.slot(slot.source).is_none());
            lines.push("the changed settings are in force".to_string());
            lines.extend(removed.map(|slot| format!("removed {}", slot.name)));
            commit
                .effects
                .notes
                .extend(lines.iter().filter(|_| self.has_started).cloned());
            commit.effects.tasks.push(Task::Tune(self.plan.tuning));
        }
        for (position, offer) in next.taken {
            let slot = self.plan.slots[position].clone();
            let is_added = earlier.slot(slot.source).is_none();
            let list = slot.list.as_ref().unwrap_or(&offer.version.list);
            let told = self.announce(
                commit,
                if is_added { "added" } else { "reloaded" },
                list,
                offer.version.changes,
                offer.version.newly_blocked_peers,
            );
            if let Some(source) = self.sources.get_mut(&slot.source) {
                source.confirmed = Some(offer.version.confirmed);
                // The source's error is kept if it came from a later reading, or if a stored copy
                // only makes up for it.
                source.error.take_if(|_| {
                    !offer.is_stored
                        && source.round == Some(offer.round)
                        && source.failure.is_none()
                });
            }
            commit
                .effects
                .tasks
                .push(Task::Accept(slot.source, offer.version.list));
            if is_added {
                lines.extend_from_slice(&told);
            }
            commit.conclude(Subject::List(slot.source), offer.round, Ok(told));
        }
        for &(position, changes) in &next.timed {
            // The entries of a live list end every second, so their ends are not announced.
            if let Some(list) = self.plan.slots[position]
                .list
                .as_ref()
                .filter(|list| !list.is_live)
            {
                self.announce(
                    commit,
                    "entries started or ended in",
                    list,
                    changes,
                    Vec::new(),
                );
            }
        }
        self.tell_of_lists_that_never_came(commit, &earlier);
        self.offer_removed_lists_again(&earlier);
        if let Some(round) = next.settings {
            self.config_error.take_if(|(refused, _)| *refused < round);
            commit.conclude(Subject::Settings, round, Ok(lines));
        }
        self.has_started = true;

        self.find_next_timed_change();
        // Updating a list takes about a microsecond for each entry, even if nothing is compiled.
        let updated = next
            .timed
            .iter()
            .filter_map(|&(position, _)| self.plan.slots[position].list.as_ref());
        let took = commit.now.0.saturating_sub(self.rollout.next_since.0)
            + updated.map(|list| list.entries()).sum::<u64>();
        self.rollout.rest_until = Now(if next.timed.is_empty() {
            0
        } else {
            commit.now.0 + REST_FACTOR * took
        });
        if stage
            == (Stage::Ready {
                has_new_lists: true,
            })
        {
            self.rollout.filter_room =
                self.rollout.next_filter_room as isize - self.index.len() as isize;
            self.rollout.expected_bans = 0;
        }
    }

    fn find_next_timed_change(&mut self) {
        let lists = self.plan.slots.iter().flat_map(|slot| &slot.list);
        self.rollout.next_timed_change = lists.filter_map(|list| list.next_change()).min();
    }

    /// Offers the lists that this plan has removed again, since later settings that are already
    /// waiting may need them.
    fn offer_removed_lists_again(&mut self, earlier: &super::Plan) {
        for slot in earlier
            .slots
            .iter()
            .filter(|slot| self.plan.slot(slot.source).is_none())
        {
            if let (Some(list), Some(source)) = (&slot.list, self.sources.get_mut(&slot.source)) {
                source.offer_again(list);
            }
        }
    }

    /// Reports each list that a start had to go on without, or for which it took the stored copy.
    fn tell_of_lists_that_never_came(&mut self, commit: &mut Commit<'_>, earlier: &super::Plan) {
        let added = self
            .plan
            .slots
            .iter()
            .filter(|slot| earlier.slot(slot.source).is_none());
        for slot in Vec::from_iter(added.cloned()) {
            let source = &self.sources[&slot.source];
            if let Some(why) = source
                .error
                .clone()
                .filter(|_| source.offers.iter().all(|offer| offer.held_for.is_none()))
            {
                self.note_refused_version(commit, &slot, 0, &Error::new(why));
            }
        }
    }

    fn give_up_next(&mut self, commit: &mut Commit<'_>, error: &Error) {
        let Some((next, _)) = self.rollout.next.take() else {
            return;
        };
        self.has_news = true;
        self.rollout.rest_until = Now(commit.now.0 + RETRY_MICROS);
        if let Some(round) = next.settings {
            self.refuse_settings(commit, round, error);
        }
        let taken = next
            .taken
            .iter()
            .map(|(position, offer)| (*position, offer.round));
        for (position, round) in taken.chain(next.timed.iter().map(|&(position, _)| (position, 0)))
        {
            if let Some(slot) = self.plan.slot(next.plan.slots[position].source).cloned() {
                commit.effects.tasks.push(Task::Release(slot.source));
                self.note_refused_version(commit, &slot, round, error);
            }
        }
        if next.settings.is_none() && next.taken.is_empty() && next.timed.is_empty() {
            commit
                .effects
                .warnings
                .push(format!("making a new filter: {error}; verdicts stay exact"));
        }
    }

    fn close_unused_sources(&mut self, commit: &mut Commit<'_>) {
        let next = self.rollout.next.as_ref().map(|(next, _)| &next.plan);
        let plans = [
            Some(&self.plan),
            next,
            self.wanted.as_ref().map(|wanted| &wanted.plan),
        ];
        let used: std::collections::BTreeSet<_> = plans
            .iter()
            .flatten()
            .flat_map(|plan| &plan.slots)
            .map(|slot| slot.source)
            .collect();
        for (source, _) in self
            .sources
            .extract_if(.., |source, _| !used.contains(source))
        {
            commit.effects.tasks.push(Task::Close(source));
        }
    }
}
