//! Puts new versions of lists in force, and keeps the old where the new fail their checks.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant, SystemTime};

use crossbeam_channel::{Receiver, Sender, bounded};
use itertools::Itertools;

use super::Service;
use super::protected::Protected;
use crate::base::error::bail;
use crate::base::log::{note, warn};
use crate::base::sync::lock;
use crate::base::text::counted;
use crate::feed::{Candidate, Checks, ListSource, ListSources, Place, Stamp};
use crate::list::{Action, List};
use crate::pipeline::EventKind;
use crate::policy::Match;
use crate::{Error, Result};

/// Files are polled, which also works for symbolic links and network file systems.
const POLL: Duration = Duration::from_millis(250);
/// A file is read once it has stayed the same for this long.
const SETTLED: Duration = Duration::from_secs(1);
const SHOWN_REJECTIONS: usize = 10;

/// What the status says of a list. It is kept apart, since a download may hold the source for minutes.
#[derive(Clone)]
pub(super) struct Health {
    pub confirmed: SystemTime,
    pub error: Option<String>,
    pub failures: u64,
}

pub(super) struct Lists {
    sources: Vec<Mutex<ListSource>>,
    strict: bool,
    pub health: Mutex<Vec<Health>>,
    /// Positions that are reloaded together: the files, then each feed by itself.
    groups: Vec<Vec<usize>>,
    /// Wakes each group's thread.
    wakers: Vec<(Sender<()>, Receiver<()>)>,
    /// Held from reading the lists in force until their successors are.
    compiling: Mutex<()>,
}

impl Lists {
    pub fn new(sources: ListSources) -> Self {
        let (files, feeds): (Vec<usize>, Vec<usize>) =
            (0..sources.all.len()).partition(|&at| sources.all[at].path().is_some());
        let groups: Vec<_> = std::iter::once(files)
            .chain(feeds.into_iter().map(|at| vec![at]))
            .collect();
        Self {
            strict: sources.strict,
            health: Mutex::new(
                sources
                    .all
                    .iter()
                    .map(|source| Health {
                        confirmed: source.confirmed,
                        error: None,
                        failures: 0,
                    })
                    .collect(),
            ),
            sources: sources.all.into_iter().map(Mutex::new).collect(),
            wakers: groups.iter().map(|_| bounded(1)).collect(),
            groups,
            compiling: Mutex::new(()),
        }
    }
}

/// A source that is being reloaded, and how that stands.
struct Attempt<'a> {
    at: usize,
    source: MutexGuard<'a, ListSource>,
    outcome: Result<Option<Candidate>>,
}

impl Attempt<'_> {
    fn put_into(&self, lists: &mut [Arc<List>]) {
        if let Ok(Some(candidate)) = &self.outcome {
            lists[self.at] = Arc::clone(&candidate.list);
        }
    }
}

impl Service {
    pub(super) fn watch_lists(self: &Arc<Self>) -> Result<()> {
        self.spawn("list files", |service| {
            service.watch_files();
            Ok(())
        })?;
        (1..self.lists.groups.len()).try_for_each(|group| {
            self.spawn("feed", move |service| {
                service.refresh_feed(group);
                Ok(())
            })
        })
    }

    fn watch_files(&self) {
        let files = &self.lists.groups[0];
        let paths: Vec<PathBuf> = files
            .iter()
            .filter_map(|&at| lock(&self.lists.sources[at]).path().map(Into::into))
            .collect();
        let mut seen: Vec<_> = paths
            .iter()
            .map(|path| (Stamp::of(path), Instant::now()))
            .collect();
        while !self.run.ending.is_stopping() {
            let woken = self.lists.wakers[0].1.recv_timeout(POLL).is_ok();
            let mut due = Vec::new();
            for ((&at, path), (stamp, since)) in files.iter().zip(&paths).zip(&mut seen) {
                let now = Stamp::of(path);
                if now != *stamp {
                    (*stamp, *since) = (now, Instant::now());
                }
                let is_new = || matches!(&lock(&self.lists.sources[at]).place, Place::File(file) if file.stamp != now);
                if woken || since.elapsed() >= SETTLED && is_new() {
                    due.push(at);
                }
            }
            if !due.is_empty() {
                // A change to an allowlist may be all that a refused list was waiting for.
                let is_due =
                    |at: &usize| due.contains(at) || lock(&self.lists.health)[*at].error.is_some();
                let due: Vec<usize> = files.iter().copied().filter(is_due).collect();
                self.reload(&due, false);
            }
        }
    }

    fn refresh_feed(&self, group: usize) {
        let feed = &self.lists.groups[group];
        while !self.run.ending.is_stopping() {
            let wait = match &lock(&self.lists.sources[feed[0]]).place {
                Place::Feed(feed) => feed.next_wait(self.settings.refresh),
                Place::File(_) => return,
            };
            let _ = self.lists.wakers[group].1.recv_timeout(wait);
            self.reload(feed, false);
        }
    }

    /// Has every list read again, without waiting for it.
    pub(super) fn reload_soon(&self) {
        for (waker, _) in &self.lists.wakers {
            let _ = waker.try_send(());
        }
    }

    /// Reads every list again. Returns a line for each, or why its old version stays.
    pub(super) fn reload_all(&self, force: bool) -> Vec<Result<String>> {
        std::thread::scope(|scope| {
            let threads: Vec<_> = self
                .lists
                .groups
                .iter()
                .map(|group| scope.spawn(move || self.reload(group, force)))
                .collect();
            threads
                .into_iter()
                .flat_map(|thread| {
                    thread
                        .join()
                        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
                })
                .collect()
        })
    }

    fn reload(&self, positions: &[usize], force: bool) -> Vec<Result<String>> {
        let attempt = |&at: &usize| {
            let mut source = lock(&self.lists.sources[at]);
            Attempt {
                at,
                outcome: source.fetch(Checks {
                    strict: self.lists.strict,
                    force,
                    max_memory_bytes: None,
                }),
                source,
            }
        };
        let mut attempts: Vec<_> = positions.iter().map(attempt).collect();
        if let Err(error) = self.put_in_force(&mut attempts) {
            attempts
                .iter_mut()
                .filter(|attempt| matches!(attempt.outcome, Ok(Some(_))))
                .for_each(|attempt| attempt.outcome = Err(error.clone()));
        }
        attempts
            .into_iter()
            .map(|attempt| self.conclude(attempt))
            .collect()
    }

    fn put_in_force(&self, attempts: &mut [Attempt<'_>]) -> Result<()> {
        let _compiling = lock(&self.lists.compiling);
        let old = self.run.policy().get();
        let mut lists = old.lists().to_vec();
        attempts
            .iter()
            .for_each(|attempt| attempt.put_into(&mut lists));
        if self.settings.guard_lists {
            // An address that is blocked already is no reason to refuse a change.
            let mut protected = Protected::find().for_side(self.settings.options.judged);
            protected.0.retain(|&address, _| !old.blocks(address));
            let banned: Vec<IpAddr> = protected
                .0
                .keys()
                .copied()
                .filter(|&address| lock(&self.bans).covering(address).next().is_some())
                .collect();
            if check_lockout(&lists, &protected, &banned).is_err() {
                lists = old.lists().to_vec();
                for attempt in &mut *attempts {
                    let mut trial = lists.clone();
                    attempt.put_into(&mut trial);
                    match check_lockout(&trial, &protected, &banned) {
                        Ok(()) => lists = trial,
                        Err(error) => attempt.outcome = Err(error),
                    }
                }
            }
        }
        if lists
            .iter()
            .zip(old.lists())
            .all(|(new, old)| Arc::ptr_eq(new, old))
        {
            return Ok(());
        }
        self.recompile(lists)
    }

    /// Builds the filter again from the lists in force, which clears the bits of past bans.
    pub(super) fn rebuild_filter(&self) -> Result<()> {
        let Ok(_compiling) = self.lists.compiling.try_lock() else {
            return Ok(());
        };
        self.recompile(self.run.policy().get().lists().to_vec())
    }

    fn recompile(&self, lists: Vec<Arc<List>>) -> Result<()> {
        let spare_keys = lock(&self.bans).spare_keys();
        let policy = self.run.policy().get().recompiled(lists, spare_keys)?;
        // With the bans from the start, so that none lapses while the kernel's program is swapped.
        let mut bans = lock(&self.bans);
        let policy = bans.applied_to(&policy);
        if let Some(enforcer) = &self.enforcer {
            enforcer.set_lists(&policy)?;
        }
        bans.filter_is_new(spare_keys);
        self.run.policy().set(policy);
        Ok(())
    }

    fn conclude(
        &self,
        Attempt {
            at,
            mut source,
            outcome,
        }: Attempt<'_>,
    ) -> Result<String> {
        let name = source.spec.name.clone();
        let told = match outcome {
            Ok(Some(candidate)) => {
                let (entries, rejected) = (candidate.list.entries(), candidate.list.rejected());
                source.warn_of(&candidate.list, SHOWN_REJECTIONS);
                source.accept(candidate);
                self.emit(EventKind::Reload {
                    list: name.clone(),
                    entries,
                    rejected,
                });
                Ok(format!(
                    "reloaded {name}: {}",
                    counted(entries, "entry", "entries")
                ))
                .inspect(|line| note(line))
            }
            Ok(None) => Ok(format!("{name} is unchanged")),
            Err(error) => {
                self.emit(EventKind::ReloadFailed {
                    list: name.clone(),
                    reason: error.to_string(),
                });
                Err(Error::new(format!("{name} stays as it was: {error}")))
                    .inspect_err(|error| warn(error))
            }
        };
        let health = &mut lock(&self.lists.health)[at];
        *health = Health {
            confirmed: source.confirmed,
            error: told.as_ref().err().map(Error::to_string),
            failures: health.failures + u64::from(told.is_err()),
        };
        told
    }
}

/// Refuses lists that would block an address that this host depends on.
pub(crate) fn refuse_lockout(lists: &[Arc<List>], judged: Match) -> Result<()> {
    check_lockout(lists, &Protected::find().for_side(judged), &[])
}

/// `banned` are those of the protected addresses that only an allowlist keeps from a ban.
fn check_lockout(lists: &[Arc<List>], protected: &Protected, banned: &[IpAddr]) -> Result<()> {
    let line = |address: IpAddr, action: Action| {
        let mut with_action = lists.iter().filter(|list| list.action() == action);
        with_action.find_map(|list| {
            let (line, entry) = list.holding(address, 1).pop()?;
            Some(format!("{}:{line} ({entry})", list.name()))
        })
    };
    let cause = |address| {
        line(address, Action::Block).or_else(|| banned.contains(&address).then(|| "a ban".into()))
    };
    let exposed = protected
        .0
        .iter()
        .filter(|(address, _)| line(**address, Action::Allow).is_none());
    let blocked: Vec<_> = exposed
        .filter_map(|(&address, role)| {
            Some(format!("{} blocks {address}, {role}", cause(address)?))
        })
        .collect();
    if blocked.is_empty() {
        return Ok(());
    }
    let more = if blocked.len() > 10 {
        format!("; and {} more", blocked.len() - 10)
    } else {
        String::new()
    };
    bail!(
        "this would lock you out: {}{more}. Put each such address on an allowlist (-a), or start enforce with --force",
        blocked.iter().take(10).join("; ")
    )
}
