//! Turns settings and requests to reload into orders for the readers, and takes each outcome to those who wait for it.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use crossbeam_channel::Sender;
use itertools::Itertools;

use super::Owner;
use crate::base::log::warn;
use crate::control::{Plan, Planning, Round, Slot, SourceId, Subject, Wanted};
use crate::daemon::LastSettings;
use crate::daemon::kernel::Kernel;
use crate::daemon::message::{Outcome, Reload};
use crate::daemon::reader::{Ask, FirstRead, IfUncached, Order};
use crate::daemon::servers::cut_off_warning;
use crate::daemon::settings::{Reloadable, Server};
use crate::feed::ListSource;
use crate::list::Action;
use crate::{Error, Result};

impl Owner {
    /// Reads the configuration file again, and then orders the lists to be read.
    pub(super) fn reload(&mut self, request: &Reload, outcomes: Option<Sender<Outcome>>) {
        let tell = |warning: String| {
            outcomes
                .iter()
                .for_each(|sender| drop(sender.send(Outcome::Warning(warning.clone()))))
        };
        let settings = self.settings.read_config.as_ref().map(|read_config| {
            let (reloadable, fixed) = read_config()?;
            if !fixed.is_empty() {
                let warning = format!(
                    "a restart is needed for the changes to: {}",
                    fixed.join(", ")
                );
                warn(&warning);
                tell(warning);
            }
            self.needs_restart = fixed;
            if reloadable.rules != self.controller.plan().rules {
                reloadable.rules.shadowed().into_iter().for_each(tell);
            }
            Ok(reloadable)
        });
        self.configure(settings, request, outcomes);
    }

    /// Asks for `settings`, if there are any, and for the lists of `request` to be read.
    pub(in crate::daemon) fn configure(
        &mut self,
        settings: Option<Result<Reloadable>>,
        request: &Reload,
        outcomes: Option<Sender<Outcome>>,
    ) {
        let mut new = Vec::new();
        let settings = settings.map(|settings| self.open_sources(settings?, &mut new));
        let in_force = self.controller.plan();
        let plan = settings
            .iter()
            .flatten()
            .next()
            .map_or(in_force, |(plan, _)| plan);
        let names = || plan.slots.iter().map(|slot| &slot.name);
        for unknown in request.names.iter().filter(|name| !names().contains(name)) {
            let error = Error::new(format!(
                "there is no list `{unknown}`; the lists are: {}",
                names().join(", ")
            ));
            outcomes
                .iter()
                .for_each(|sender| drop(sender.send(Outcome::Error(error.clone()))));
        }
        let is_named = |slot: &Slot| request.names.is_empty() || request.names.contains(&slot.name);
        // A source may have been opened for other settings that are not in force yet. It must
        // answer this round too.
        let is_kept = |source: SourceId| in_force.slot(source).is_some();
        let is_new = |source: SourceId| new.iter().any(|&(id, _)| id == source);
        let rereads = plan.slots.iter().filter(|slot| {
            if is_kept(slot.source) {
                is_named(slot)
            } else {
                !is_new(slot.source)
            }
        });
        let rereads = Vec::from_iter(rereads.map(|slot| slot.source));
        let lists = rereads
            .iter()
            .filter(|&&source| is_kept(source))
            .map(|&source| Subject::List(source));
        let round = self.reloads.begin_round(
            outcomes,
            lists.chain(settings.is_some().then_some(Subject::Settings)),
        );

        let insists = request.force || !request.names.is_empty();
        let ask = Ask {
            round,
            tuning: plan.tuning,
            force: request.force,
            insists,
        };
        let optional = self.optional_sources(plan);
        let if_uncached = |id| match self.run {
            Some(_) => IfUncached::Fetch,
            // A pinned program may hold a feed of which there is no copy, and it works meanwhile.
            None if optional.contains(&id)
                && !self.kernel.as_ref().is_some_and(Kernel::is_dropping) =>
            {
                IfUncached::Fail
            }
            None => IfUncached::FetchUnlessRefused,
        };
        // A blocklist is never read more widely than it was meant, even if a `pass` rule names it.
        let is_needed = |slot: &Slot| slot.action != Action::Block && plan.is_needed(slot);
        let first_read = |id| FirstRead {
            if_uncached: if_uncached(id),
            is_needed_to_start: self.run.is_none() && plan.slot(id).is_some_and(is_needed),
        };
        let opens = new
            .into_iter()
            .map(|(id, source)| (id, Order::Open(id, Box::new(source), first_read(id), ask)));
        self.reloads
            .send(opens.chain(rereads.iter().map(|&id| (id, Order::Read(id, ask)))));
        self.find_servers();
        self.host.refresh();
        match settings {
            Some(Ok((plan, to_keep))) => {
                self.reloads.to_keep.insert(round, to_keep);
                self.plan(Planning::Configure(Wanted {
                    plan,
                    round,
                    optional,
                    rereads,
                }));
            }
            Some(Err(error)) => self.plan(Planning::BadSettings(round, error)),
            None => {}
        }
    }

    /// Returns the sources that a partial start may go on without.
    ///
    /// A list is not optional if the last good settings would protect better than these settings
    /// without it. That is so if the list is new, and either replaces one of their lists or would
    /// hold all other lists back.
    fn optional_sources(&self, plan: &Plan) -> Vec<SourceId> {
        let spec_of = |slot: &Slot| &self.reloads.sources[&slot.source].spec;
        let is_optional = |slot: &&Slot| match &self.settings.last_good_lists {
            Some(known) if !known.contains(spec_of(slot)) => {
                !plan.is_needed(slot)
                    && known
                        .iter()
                        .all(|spec| plan.slots.iter().map(spec_of).contains(spec))
            }
            _ => true,
        };
        let slots = plan
            .slots
            .iter()
            .filter(|_| self.settings.is_partial && self.run.is_none());
        slots.filter(is_optional).map(|slot| slot.source).collect()
    }

    fn open_sources(
        &mut self,
        settings: Reloadable,
        new: &mut Vec<(SourceId, ListSource)>,
    ) -> Result<(Plan, LastSettings)> {
        let mut slots = Vec::new();
        for source in settings.sources.all {
            let (name, action) = (source.spec.name.clone(), source.spec.action);
            match self.reloads.open(source, &self.inbox, &self.policy, new) {
                Ok(source) => slots.push(Slot {
                    source,
                    name,
                    action,
                    list: None,
                }),
                Err(error) => {
                    new.drain(..)
                        .for_each(|(source, _)| drop(self.reloads.sources.remove(&source)));
                    return Err(error);
                }
            }
        }
        Ok((
            Plan {
                slots,
                rules: settings.rules,
                tuning: settings.tuning,
            },
            settings.to_keep,
        ))
    }

    pub(super) fn close(&mut self, source: SourceId) {
        self.reloads.send([(source, Order::Close(source))]);
        self.reloads.sources.remove(&source);
        self.reloads
            .answer(Subject::List(source), Round::MAX, &Ok(Vec::new()));
        self.find_servers();
    }

    pub(super) fn conclude(
        &mut self,
        subject: Subject,
        round: Round,
        outcome: &Result<Vec<String>>,
    ) {
        if subject == Subject::Settings && outcome.as_ref().is_ok_and(|lines| !lines.is_empty()) {
            self.host
                .servers
                .keys()
                .for_each(|server| self.warn_if_cut_off(server));
        }
        // A start stores its settings only once it has taken over.
        match outcome {
            Ok(_) if subject == Subject::Settings && self.run.is_some() => {
                self.keep_settings(round)
            }
            Err(_) if subject == Subject::Settings => drop(self.reloads.to_keep.remove(&round)),
            _ => {}
        }
        self.reloads.answer(subject, round, outcome);
    }

    /// Stores the latest settings up to this round as the last good ones, and drops the copies of other lists.
    pub(in crate::daemon) fn keep_settings(&mut self, round: Round) {
        if let Some((_, settings)) = self
            .reloads
            .to_keep
            .extract_if(..=round, |_, _| true)
            .last()
        {
            settings.keep();
        }
        let _ = self
            .reloads
            .file_reader
            .send(vec![Order::RemoveOtherCopies]);
    }

    /// Orders the servers that are in use now to be looked up, and forgets the others.
    fn find_servers(&mut self) {
        let of_feeds = self.reloads.sources.values().flat_map(|open| &open.server);
        let in_use = BTreeSet::from_iter(of_feeds.chain(&self.settings.servers).cloned());
        self.host
            .servers
            .retain(|server, _| in_use.contains(server));
        for server in &in_use {
            self.host.servers.entry(server.clone()).or_default();
        }
        let _ = self
            .reloads
            .server_finder
            .send(in_use.into_iter().collect());
    }

    pub(super) fn note_addresses(&mut self, server: &Server, mut addresses: Vec<SocketAddr>) {
        addresses.sort();
        if let Some(known) = self
            .host
            .servers
            .get_mut(server)
            .filter(|known| **known != addresses)
        {
            *known = addresses;
            self.host.refresh();
            self.warn_if_cut_off(server);
        }
    }

    fn warn_if_cut_off(&self, server: &Server) {
        let warning = cut_off_warning(&self.policy.get(), server, &self.host.servers[server]);
        warning
            .filter(|_| self.kernel.is_some())
            .into_iter()
            .for_each(warn);
    }
}
