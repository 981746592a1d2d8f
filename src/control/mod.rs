//! Every decision of a long run: which settings, lists, bans, allows and mitigations are in force.
//!
//! The [`Controller`] opens nothing, reads no clock and takes no lock. [`Controller::handle`] turns
//! a [`Command`] into a [`Change`] or refuses it, and alters nothing. The caller stores the change,
//! and then [`Controller::commit`] puts it in force and returns the [`Effects`].
//!
//! A ban is in force at once. Settings, lists and mitigations take slow steps, which are [`Task`]s
//! for other threads, whose outcomes come back as commands. [`versions`] takes what the sources
//! report, [`admission`] chooses the next [`plan`], and [`rollout`] sees it into force. A start is
//! a reload from nothing, and a takeover is a reload from what is stored. The lockout [`guard`]
//! checks every ban, list and rule before it goes into force.
//!
//! The state between those steps is in [`progress`] and [`source`].
//!
//! Start at [`Command`], and follow one command through [`Controller::handle`].

mod admission;
mod automatic;
mod book;
mod command;
mod guard;
mod operator;
mod plan;
mod progress;
mod protected;
mod record;
mod rollout;
mod source;
#[cfg(test)]
mod tests;
mod versions;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

pub(crate) use book::{Book, MAX_BANS};
use command::Effects;
pub(crate) use command::{Allow, Block, Change, Command, Planning, Subject, Task, Unblock};
use plan::Lineup;
pub(crate) use plan::{Plan, Round, Slot, SourceId, Tuning};
use progress::Rollout;
pub(crate) use progress::{Mitigations, Wanted};
pub(crate) use protected::{Protected, Role};
pub(crate) use record::{Held, Now, Record};
pub(crate) use source::{Reading, Report, Source, Version};

use crate::Result;
use crate::base::address::IpRange;
use crate::list::List;
use crate::pipeline::EventKind;
use crate::policy::followed;
use crate::policy::overrides::{Ends, Holder, NEVER, OverrideIndex, Prefix};

pub(crate) struct Controller {
    /// This host's name.
    origin: String,
    bans: Book,
    allows: Book,
    /// The settings and the versions of lists that are in force. `lineup` is derived from this
    /// plan.
    plan: Plan,
    lineup: Lineup,
    /// True once the first settings have gone into force.
    has_started: bool,
    wanted: Option<Wanted>,
    sources: BTreeMap<SourceId, Source>,
    /// True if something has happened that may let waiting settings or versions into force.
    has_news: bool,
    /// The protected addresses and the number of allows at the time when the last plan was chosen.
    guard_state: (Protected, usize),
    rollout: Rollout,
    /// True if the settings come from a file. Advice then names keys and not options.
    pub has_config_file: bool,
    /// Why the configuration file, as it was read in this round, is not in force.
    config_error: Option<(Round, String)>,
    pub failed_reloads: u64,
    followed: Vec<Arc<List>>,
    /// The bans, the allows and the other overrides that are in force beside the compiled lists.
    index: OverrideIndex,
    /// Current bans that cover a protected address, and so aren't in force.
    held_back: BTreeSet<IpRange>,
    /// Addresses that a list would block, and that became protected after it went into force.
    spared: BTreeMap<IpAddr, Role>,
    /// The addresses that the last process spared. Its lists had them already, so they are no
    /// reason to refuse the same lists now.
    spared_before: Vec<IpAddr>,
    refused: u64,
    first_commit: Option<Now>,
    last_commit: Now,
}

/// The inputs of the commit that is under way, and the effects that it has had so far.
struct Commit<'a> {
    now: Now,
    protected: &'a Protected,
    effects: Effects,
}

impl Commit<'_> {
    fn conclude(&mut self, subject: Subject, round: Round, outcome: Result<Vec<String>>) {
        self.effects.tasks.push(Task::Conclude {
            subject,
            round,
            outcome,
        });
    }
}

impl Controller {
    pub fn new(origin: String, is_in_fleet: bool) -> Self {
        Self {
            origin,
            bans: Book::new(is_in_fleet),
            allows: Book::new(false),
            plan: Plan::default(),
            lineup: Lineup::default(),
            has_started: false,
            wanted: None,
            sources: BTreeMap::new(),
            has_news: false,
            guard_state: Default::default(),
            rollout: Rollout::default(),
            has_config_file: false,
            config_error: None,
            failed_reloads: 0,
            followed: Vec::new(),
            index: OverrideIndex::default(),
            held_back: BTreeSet::new(),
            spared: BTreeMap::new(),
            spared_before: Vec::new(),
            refused: 0,
            first_commit: None,
            last_commit: Now::default(),
        }
    }

    pub fn handle(&self, now: Now, protected: &Protected, command: Command) -> Result<Change> {
        Ok(match command {
            Command::Block(block) => self.block(now, protected, block)?,
            Command::Unblock(unblock) => self.unblock(now, unblock)?,
            Command::Allow(allow) => self.allow(now, protected, allow)?,
            Command::Unallow(entries) => self.unallow(now, protected, entries)?,
            Command::BanFlooding(sources) => match self.plan.tuning.auto_ban {
                Some(length) => self.ban_flooding(now, protected, sources, length),
                None => Change::default(),
            },
            Command::StepClock { shift_micros } => self.step_clock(now, shift_micros),
            Command::Merge(records) => self.merge(now, records),
            Command::CorrectClock {
                shift_micros,
                unsent,
            } => self.correct_clock(now, shift_micros, unsent),
            Command::Restore {
                bans,
                allows,
                spared,
            } => Change {
                bans,
                allows,
                spared_before: spared,
                ..Change::default()
            },
            Command::Plan(planning) => Change {
                planning: Some(planning),
                ..Change::default()
            },
            Command::Tick => Change::default(),
        })
    }

    /// Puts a change in force, ends the records that are due, and lets the lockout guard review the
    /// result.
    pub fn commit(&mut self, now: Now, protected: &Protected, change: Change) -> Effects {
        let mut commit = Commit {
            now,
            protected,
            effects: Effects::default(),
        };
        for why in change.refusals {
            self.note_refusal(&mut commit, why);
        }
        self.spared_before.extend(change.spared_before);
        for held in change.allows {
            self.put_allow(&mut commit, held, "unallowed");
        }
        for held in change.bans {
            self.put_ban(&mut commit, held, "unblocked");
        }
        self.follow_the_clock(&mut commit);
        if let Some(planning) = change.planning {
            self.take_planning(&mut commit, planning);
        }
        if self.guard_state.0 != *protected || self.guard_state.1 != self.allows.in_force {
            self.guard_state = (protected.clone(), self.allows.in_force);
            self.has_news = true;
        }
        self.roll_out(&mut commit);
        self.review(&mut commit);
        commit.effects.overrides = self.index.take_changes();
        let new_bans = commit
            .effects
            .overrides
            .iter()
            .filter(|(_, ends)| ends.blocks());
        self.rollout.filter_room -= new_bans.count() as isize;
        commit.effects
    }

    fn take_planning(&mut self, commit: &mut Commit<'_>, planning: Planning) {
        match planning {
            Planning::Configure(wanted) => {
                for slot in &wanted.plan.slots {
                    self.sources.entry(slot.source).or_default();
                }
                self.wanted = Some(wanted);
            }
            Planning::BadSettings(round, error) => {
                self.wanted = None;
                self.refuse_settings(commit, round, &error);
            }
            Planning::StartedOtherwise(error) => {
                self.note_config_error(commit, 0, &error, error.to_string());
            }
            Planning::Read(reports) => reports
                .into_iter()
                .for_each(|report| self.take_report(commit, report)),
            Planning::Mitigate(advice) => return self.take_advice(advice),
            Planning::Compiled(outcome) => return self.compiled(commit, outcome),
            Planning::Loaded(outcome) => return self.loaded(commit, outcome),
        }
        self.has_news = true;
    }

    /// Makes the table of bans hold the entries of these lists, and of no other list.
    fn follow(&mut self, commit: &mut Commit<'_>, lists: Vec<Arc<List>>) {
        if lists
            .iter()
            .map(Arc::as_ptr)
            .ne(self.followed.iter().map(Arc::as_ptr))
        {
            commit.effects.tasks.push(Task::Follow(lists.clone()));
            self.set_followed(lists);
        }
    }

    fn set_followed(&mut self, lists: Vec<Arc<List>>) {
        let entries = |lists: &[Arc<List>]| -> BTreeSet<_> {
            let of_each = followed::marked(lists).map(|(mark, list)| (mark, list.all_entries()));
            of_each
                .flat_map(|(mark, entries)| entries.into_iter().map(move |entry| (mark, entry)))
                .collect()
        };
        let before = entries(&self.followed);
        let now = entries(&lists);
        for &(mark, entry) in before.symmetric_difference(&now) {
            let end = now.contains(&(mark, entry)).then_some(NEVER);
            self.index.put(Holder::Followed(mark), entry, end);
        }
        self.followed = lists;
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Each list of the settings in force, and how its source is doing.
    pub fn sources(&self) -> impl Iterator<Item = (&Slot, &Source)> {
        self.plan
            .slots
            .iter()
            .filter_map(|slot| Some((slot, self.sources.get(&slot.source)?)))
    }

    /// Names the lists of which no version could be read. A list that only waits for a missing
    /// allowlist is not named.
    pub fn missing_lists(&self) -> impl Iterator<Item = &str> {
        let is_withheld = self.plan.missing_allowlist().is_some();
        let only_waits = move |slot: &Slot, source: &Source| {
            is_withheld && !source.offers.is_empty() && !self.plan.is_needed(slot)
        };
        let missing = self
            .sources()
            .filter(move |(slot, source)| slot.list.is_none() && !only_waits(slot, source));
        missing.map(|(slot, _)| slot.name.as_str())
    }

    /// Whether a list's version waits for the lockout guard, or for an allowlist.
    pub fn holds_a_version_back(&self) -> bool {
        self.sources
            .values()
            .any(|source| !source.offers.is_empty())
    }

    pub fn config_error(&self) -> Option<&str> {
        Some(&self.config_error.as_ref()?.1)
    }

    /// Makes the first filter large enough for `count` stored bans.
    pub fn expect_bans(&mut self, count: usize) {
        self.rollout.expected_bans = count;
    }

    fn follow_the_clock(&mut self, commit: &mut Commit<'_>) {
        let now = commit.now;
        for held in self.allows.due(now) {
            self.put_allow(commit, held, "expired");
        }
        let mut due = self.bans.due(now);
        if now.seconds() < self.last_commit.seconds() {
            // The clock was set back, so some bans and some entries of lists may have ended too soon.
            self.rollout.next_timed_change = Some(now.timestamp());
            let ended = self.bans.all().filter(|held| !held.in_force);
            due.extend(ended.filter(|held| held.record.is_current(now)).cloned());
        }
        for held in due {
            self.put_ban(commit, held, "expired");
        }
        self.first_commit.get_or_insert(now);
        self.last_commit = now;
    }

    /// Every ban goes into force through this function, so every ban passes the guard. `why_ended`
    /// is the reason that the event gives if the ban has ended.
    fn put_ban(&mut self, commit: &mut Commit<'_>, mut held: Held, why_ended: &'static str) {
        let Record {
            entry,
            origin,
            reason,
            ..
        } = held.record.clone();
        let is_current = held.record.is_current(commit.now);
        let endangered = self
            .holding_back(commit.protected, entry)
            .filter(|_| is_current && !held.forced);
        if let Some((address, role)) = endangered {
            if self.held_back.insert(entry) {
                let why = format!(
                    "the ban of {entry} by {origin} is not in force here for as long as it covers {address}, {role}"
                );
                self.note_refusal(commit, why);
            }
        } else {
            self.held_back.remove(&entry);
        }
        let in_force = is_current && endangered.is_none();
        let expires = held.record.expiry();
        held.in_force = in_force;
        let is_automatic = held.automatic;
        self.index
            .put(Holder::Ban, entry, in_force.then(|| held.record.end()));
        let was_in_force = self.bans.put(held, commit.now);
        if in_force {
            commit.effects.events.push(EventKind::Ban {
                entry,
                expires,
                origin,
                reason,
                is_automatic,
            });
        } else if was_in_force {
            let reason = if is_current { "protected" } else { why_ended };
            commit.effects.events.push(EventKind::Unban {
                entry,
                origin,
                reason,
            });
        }
    }

    fn put_allow(&mut self, commit: &mut Commit<'_>, mut held: Held, why_ended: &'static str) {
        let Record { entry, reason, .. } = held.record.clone();
        let in_force = held.record.is_current(commit.now);
        let expires = held.record.expiry();
        held.in_force = in_force;
        self.index
            .put(Holder::Allow, entry, in_force.then(|| held.record.end()));
        let was_in_force = self.allows.put(held, commit.now);
        if in_force {
            commit.effects.events.push(EventKind::Allow {
                entry,
                expires,
                reason,
            });
        } else if was_in_force {
            commit.effects.events.push(EventKind::Unallow {
                entry,
                reason: why_ended,
            });
        }
    }

    /// Counts a refusal. The first 16 refusals each give a warning, and after those only every
    /// power of two does.
    fn note_refusal(&mut self, commit: &mut Commit<'_>, why: String) {
        self.refused += 1;
        if self.refused <= 16 || self.refused.is_power_of_two() {
            commit.effects.warnings.push(why);
        }
    }

    pub fn bans(&self) -> &Book {
        &self.bans
    }

    pub fn allows(&self) -> &Book {
        &self.allows
    }

    /// The number of automatic and shared bans that a limit or the lockout guard turned down.
    pub fn refused(&self) -> u64 {
        self.refused
    }

    pub fn spared(&self) -> &BTreeMap<IpAddr, Role> {
        &self.spared
    }

    pub fn bans_covering(&self, address: IpAddr) -> impl Iterator<Item = &Held> {
        let entries = self.index.covering(Holder::Ban, address);
        entries.into_iter().filter_map(|entry| self.bans.get(entry))
    }

    pub fn allows_covering(&self, address: IpAddr) -> impl Iterator<Item = &Held> {
        let entries = self.index.covering(Holder::Allow, address);
        entries
            .into_iter()
            .filter_map(|entry| self.allows.get(entry))
    }

    /// Returns all the overrides that are in force, from which a new table can be filled.
    pub fn overrides(&self) -> Vec<(Prefix, Ends)> {
        self.index.all()
    }
}
