//! Chooses the next plan: which new settings and which new versions of lists may go into force.
//!
//! A start is new settings where there were none, so it takes the same path as a reload.

use std::sync::Arc;

use super::command::{Subject, Task};
use super::plan::{Plan, Round, SourceId};
use super::progress::{Next, Wanted};
use super::{Commit, Controller, Protected};
use crate::base::error::bail;
use crate::{Error, Result, Timestamp};

/// This name stands for the configuration file where a list's name is expected. No list can have
/// it.
const CONFIG: &str = "(config)";

/// Which waiting versions go into force together with new settings, beside the versions that the
/// settings need.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Company {
    /// The versions that the last process had in force. A start goes on from those, as a reload
    /// would.
    Stored,
    NewAllowlists,
    Nothing,
}

impl Controller {
    /// Chooses the next plan. Returns `None` if nothing that waits may go into force.
    pub(super) fn next_plan(&mut self, commit: &mut Commit<'_>) -> Option<Next> {
        let mut next = match self.admit_settings(commit) {
            Some(next) => next,
            None if self.has_started => Next {
                plan: self.plan.clone(),
                ..Next::default()
            },
            None => return None,
        };
        self.admit_versions(commit, &mut next);
        if self.is_timed_change_due(commit.now) {
            start_and_end_entries(&mut next, commit.now.timestamp());
        }
        for (position, taken) in &next.taken {
            if let Some(source) = self.sources.get_mut(&next.plan.slots[*position].source) {
                source
                    .offers
                    .retain(|offer| taken.is_stored && !offer.is_stored);
            }
        }
        next.lineup = next.plan.lineup();
        let has_news = next.settings.is_some() || !next.taken.is_empty() || !next.timed.is_empty();
        (has_news || self.needs_new_filter(commit.now)).then_some(next)
    }

    fn admit_settings(&mut self, commit: &mut Commit<'_>) -> Option<Next> {
        let wanted = self.wanted.as_ref()?;
        let round_of = |source: &SourceId| self.sources[source].round;
        let is_awaited = |source: &SourceId| {
            round_of(source).is_none()
                || wanted.rereads.contains(source) && round_of(source) < Some(wanted.round)
        };
        if wanted
            .plan
            .slots
            .iter()
            .any(|slot| self.plan.slot(slot.source).is_none() && is_awaited(&slot.source))
        {
            return None;
        }
        let now = commit.now.timestamp();
        let with = |company| self.with_settings(wanted, commit.protected, now, company);
        let resumed = (!wanted.optional.is_empty())
            .then(|| with(Company::Stored).ok())
            .flatten();
        let resumed = resumed.filter(|next| next.plan.missing_allowlist().is_none());
        // An allowlist's new version may be what the settings need to pass the guard, or what makes
        // them fail it.
        let outcome = resumed.map_or_else(|| with(Company::NewAllowlists), Ok);
        let outcome = outcome.or_else(|error| with(Company::Nothing).or(Err(error)));
        let mut needed = wanted
            .plan
            .slots
            .iter()
            .filter(|slot| wanted.plan.is_needed(slot));
        let awaits_allowlist = needed.any(|slot| is_awaited(&slot.source));
        let round = self
            .wanted
            .take_if(|_| outcome.is_ok() || !awaits_allowlist)?
            .round;
        outcome
            .inspect_err(|error| self.refuse_settings(commit, round, error))
            .ok()
    }

    /// Makes a plan of the wanted settings and the first versions of the lists that they add.
    fn with_settings(
        &self,
        wanted: &Wanted,
        protected: &Protected,
        now: Timestamp,
        company: Company,
    ) -> Result<Next> {
        let mut next = Next {
            plan: wanted.plan.clone(),
            settings: Some(wanted.round),
            ..Next::default()
        };
        for (position, slot) in wanted.plan.slots.iter().enumerate() {
            let (source, in_force) = (&self.sources[&slot.source], self.plan.slot(slot.source));
            let is_required = in_force.is_none() && !wanted.optional.contains(&slot.source);
            next.plan.slots[position].list = in_force.and_then(|slot| slot.list.clone());
            let stored = source
                .offers
                .iter()
                .find(|offer| offer.is_stored && company == Company::Stored);
            let takes_newest =
                is_required || company != Company::Nothing && wanted.plan.is_needed(slot);
            match (
                &source.failure,
                stored.or(source.offers.first().filter(|_| takes_newest)),
            ) {
                (Some(error), _) if is_required => return Err(error.clone()),
                (_, Some(offer)) => next.put(position, offer.clone(), now),
                (_, None) if is_required => bail!(
                    "{}",
                    source
                        .error
                        .as_deref()
                        .unwrap_or("a list could not be read")
                ),
                (_, None) => {}
            }
        }
        if let Some(name) = next.plan.missing_allowlist()
            && self.has_started
            && self.plan.missing_allowlist().is_none()
        {
            bail!("a `pass` rule names the list {name}, which is missing");
        }
        self.refuse_lockout(protected, &next.plan.lineup())?;
        Ok(next)
    }

    pub(super) fn refuse_settings(&mut self, commit: &mut Commit<'_>, round: Round, error: &Error) {
        if !self.has_started {
            return commit.conclude(Subject::Settings, round, Err(error.clone()));
        }
        let message = format!("the settings stay as they were: {error}");
        self.note_config_error(commit, round, error, message.clone());
        commit.conclude(Subject::Settings, round, Err(Error::new(message)));
    }

    pub(super) fn note_config_error(
        &mut self,
        commit: &mut Commit<'_>,
        round: Round,
        error: &Error,
        message: String,
    ) {
        self.note_failure(commit, CONFIG, error, &message);
        self.config_error = Some((round, message));
    }

    /// Takes all the new versions together if the guard allows that. Otherwise each is tried by
    /// itself, so that a bad version keeps no other version out. Allowlists go first, since the
    /// blocklists may need them.
    fn admit_versions(&mut self, commit: &mut Commit<'_>, next: &mut Next) {
        let now = commit.now.timestamp();
        let slots = next.plan.slots.iter().enumerate();
        let mut waiting = Vec::from_iter(slots.map(|(position, slot)| {
            (
                position,
                next.newer(position, &self.sources[&slot.source].offers)
                    .to_vec(),
            )
        }));
        waiting.retain(|(_, offers)| !offers.is_empty());
        waiting.sort_by_key(|&(position, _)| !next.plan.is_needed(&next.plan.slots[position]));
        if waiting.is_empty() {
            return;
        }
        let mut all = next.trial();
        for (position, offers) in &waiting {
            all.put(*position, offers[0].clone(), now);
        }
        if all.plan.missing_allowlist().is_none()
            && self
                .refuse_lockout(commit.protected, &all.plan.lineup())
                .is_ok()
        {
            *next = all;
            return;
        }
        for (position, offers) in waiting {
            let mut refusal = None;
            for offer in offers {
                let mut trial = next.trial();
                trial.put(position, offer, now);
                match self.refuse_version(commit.protected, &trial.plan, position) {
                    Ok(()) => {
                        *next = trial;
                        break;
                    }
                    Err(error) => refusal = refusal.or(Some(error)),
                }
            }
            if let Some(error) = refusal {
                self.hold(commit, &next.plan, position, &error);
            }
        }
    }

    fn refuse_version(&self, protected: &Protected, trial: &Plan, position: usize) -> Result<()> {
        match trial
            .missing_allowlist()
            .filter(|_| !trial.is_needed(&trial.slots[position]))
        {
            Some(name) => bail!("it goes into force as soon as the list {name} is there"),
            None => self.refuse_lockout(protected, &trial.lineup()),
        }
    }

    /// Holds a source's newest version back, and tells the operator once why. The version is tried
    /// again whenever anything changes.
    fn hold(&mut self, commit: &mut Commit<'_>, plan: &Plan, position: usize, error: &Error) {
        let slot = &plan.slots[position];
        let Some(source) = self.sources.get_mut(&slot.source) else {
            return;
        };
        let offer = &mut source.offers[0];
        let (round, why) = (offer.round, error.to_string());
        if offer.held_for.replace(why.clone()) != Some(why) {
            commit.effects.tasks.push(Task::Release(slot.source));
            self.note_refused_version(commit, slot, round, error);
        }
    }
}

/// Updates the lists whose entries have started or ended by `now`. The guard never refuses such an
/// update, since that would keep other entries from ending. It spares the protected addresses
/// instead.
fn start_and_end_entries(next: &mut Next, now: Timestamp) {
    for (position, slot) in next.plan.slots.iter_mut().enumerate() {
        if let Some(list) = &mut slot.list
            && list.is_outdated_at(now)
        {
            let updated = list.as_of(now);
            next.timed.push((position, updated.added_and_removed(list)));
            *list = Arc::new(updated);
        }
    }
}
