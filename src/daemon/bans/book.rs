//! All bans: which are in force, when they end, and what the filter has left for them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::Path;

use super::journal::Journal;
use super::record::{Held, Record, now_seconds};
use crate::Result;
use crate::base::address::IpRange;
use crate::base::log::warn;
use crate::daemon::protected::Protected;
use crate::pipeline::EventKind;
use crate::policy::Policy;

pub(super) const MAX_BANS: usize = 250_000;
pub(super) const MAX_AUTOMATIC: usize = 10_000;
/// With those that have ended, or that the lockout guard holds back.
pub(super) const MAX_RECORDS: usize = 4 * MAX_BANS;

pub(crate) struct Bans {
    pub(super) held: BTreeMap<IpRange, Held>,
    /// Entries whose bans the lockout guard may be holding back, and the second at which to look again.
    pub(super) held_back: (BTreeSet<IpRange>, u64),
    pub(super) journal: Option<Journal>,
    /// This host's name.
    pub(super) origin: String,
    /// Only a fleet needs to remember bans that have ended.
    shared: bool,
    pub(in crate::daemon) in_force: usize,
    pub(in crate::daemon) automatic: usize,
    /// Automatic and shared bans that a limit or the lockout guard turned down.
    pub(in crate::daemon) refused: u64,
    /// No record expires or is forgotten before this second.
    pub(super) next_change: u64,
    /// Bans that the filter can take before it should be rebuilt.
    filter_room: isize,
    /// The kernel didn't take the last change.
    pub(super) unenforced: bool,
}

impl Bans {
    /// Keys that a new filter leaves room for.
    pub const SPARE_KEYS: usize = 65_536;

    /// The bans that `state_dir` holds, if any. They pass the lockout guard again.
    pub fn open(state_dir: Option<&Path>, shared: bool, policy: &Policy) -> Result<Self> {
        let mut stored = BTreeMap::new();
        let journal = state_dir
            .map(|directory| {
                Journal::open(directory, |held| {
                    drop(stored.insert(held.record.entry, held))
                })
            })
            .transpose()?;
        let origin = gethostname::gethostname().to_string_lossy().into_owned();
        let filter_room = Self::SPARE_KEYS as isize;
        let mut bans = Self {
            held: BTreeMap::new(),
            held_back: Default::default(),
            journal,
            origin,
            shared,
            in_force: 0,
            automatic: 0,
            refused: 0,
            next_change: 0,
            filter_room,
            unenforced: false,
        };
        let protected = if stored.is_empty() {
            Protected::default()
        } else {
            Protected::find()
        };
        for mut held in stored.into_values() {
            held.in_force = bans.admits(&held, &protected, policy);
            bans.insert(held);
        }
        bans.expire();
        bans.store(&[])?;
        Ok(bans)
    }

    /// Whether a ban is current and may be in force here.
    pub(super) fn admits(&mut self, held: &Held, protected: &Protected, policy: &Policy) -> bool {
        if held.record.expires_at() <= now_seconds() {
            return false;
        }
        let Some((address, role)) =
            endangered(held.record.entry, protected, policy).filter(|_| !held.forced)
        else {
            return true;
        };
        self.held_back.0.insert(held.record.entry);
        self.refuse(format_args!(
            "the ban of {} by {} is not in force here for as long as it covers {address}, {role}",
            held.record.entry, held.record.origin
        ));
        false
    }

    /// Puts in force the bans that were held back for an address that is no longer protected.
    pub(super) fn release(&mut self, protected: &Protected, policy: &Policy) -> Vec<EventKind> {
        let mut events = Vec::new();
        for entry in std::mem::take(&mut self.held_back.0) {
            match self
                .held
                .get(&entry)
                .filter(|held| !held.in_force && held.record.expires_at() > now_seconds())
            {
                Some(held)
                    if self.in_force < MAX_BANS
                        && endangered(entry, protected, policy).is_none() =>
                {
                    events.extend(self.insert(Held {
                        in_force: true,
                        ..held.clone()
                    }))
                }
                Some(_) => drop(self.held_back.0.insert(entry)),
                None => {}
            }
        }
        events
    }

    /// Counts a refusal, and warns of the first few and then ever fewer.
    pub(super) fn refuse(&mut self, why: impl std::fmt::Display) {
        self.refused += 1;
        if self.refused <= 16 || self.refused.is_power_of_two() {
            warn(why);
        }
    }

    pub(super) fn store(&mut self, changes: &[Held]) -> Result<()> {
        self.journal
            .as_mut()
            .map_or(Ok(()), |journal| journal.store(self.held.values(), changes))
    }

    /// Takes a record in place of its entry's last, and returns the event for that, if any.
    pub(super) fn insert(&mut self, held: Held) -> Option<EventKind> {
        let Record {
            entry,
            origin,
            reason,
            ..
        } = held.record.clone();
        let (expires, in_force) = (held.record.expiry(), held.in_force);
        self.next_change = self.next_change.min(held.record.expires_at());
        self.count(&held, 1);
        let old = self
            .held
            .insert(entry, held)
            .inspect(|old| self.count(old, -1));
        if in_force {
            self.filter_room -= 1;
            return Some(EventKind::Ban {
                entry,
                expires,
                origin,
                reason,
            });
        }
        old.filter(|old| old.in_force).map(|_| EventKind::Unban {
            entry,
            origin,
            reason: "unblocked",
        })
    }

    fn count(&mut self, held: &Held, step: isize) {
        if held.in_force {
            self.in_force = self.in_force.wrapping_add_signed(step);
            self.automatic = self
                .automatic
                .wrapping_add_signed(step * isize::from(held.automatic));
        }
    }

    /// Ends the bans whose time is up, and forgets what is no longer needed.
    pub(super) fn expire(&mut self) -> Vec<EventKind> {
        let (now, mut events) = (now_seconds(), Vec::new());
        self.next_change = u64::MAX;
        self.held.retain(|&entry, held| {
            let record = &held.record;
            if record.expires_at() <= now && std::mem::take(&mut held.in_force) {
                (self.in_force, self.automatic) = (
                    self.in_force - 1,
                    self.automatic - usize::from(held.automatic),
                );
                events.push(EventKind::Unban {
                    entry,
                    origin: record.origin.clone(),
                    reason: "expired",
                });
            }
            let next = if record.expires_at() > now || !self.shared {
                record.expires_at()
            } else {
                record.keep
            };
            if next > now {
                self.next_change = self.next_change.min(next);
            }
            next > now
        });
        events
    }

    pub(in crate::daemon) fn records_in_force(&self) -> impl Iterator<Item = &Record> {
        self.held
            .values()
            .filter(|held| held.in_force)
            .map(|held| &held.record)
    }

    pub(in crate::daemon) fn covering(&self, address: IpAddr) -> impl Iterator<Item = IpRange> {
        self.records_in_force()
            .map(|record| record.entry)
            .filter(move |entry| (entry.first()..=entry.last()).contains(&address))
    }

    pub(in crate::daemon) fn record(&self, entry: IpRange) -> Option<&Record> {
        self.held.get(&entry).map(|held| &held.record)
    }

    pub(in crate::daemon) fn records(&self) -> impl Iterator<Item = &Record> {
        self.held.values().map(|held| &held.record)
    }

    /// The lists of `policy`, with these bans.
    pub fn applied_to(&self, policy: &Policy) -> Policy {
        policy.with_bans(
            &self
                .records_in_force()
                .map(|record| {
                    (
                        record.entry,
                        record.expires_at().try_into().unwrap_or(u32::MAX),
                    )
                })
                .collect::<Vec<_>>(),
        )
    }

    pub(in crate::daemon) fn spare_keys(&self) -> usize {
        Self::SPARE_KEYS + self.in_force
    }

    pub(in crate::daemon) fn filter_is_new(&mut self, spare_keys: usize) {
        self.filter_room = spare_keys as isize - self.in_force as isize;
    }

    pub(super) fn filter_is_full(&self) -> bool {
        self.filter_room < 0
    }
}

/// A protected address that a ban of `entry` would block.
pub(super) fn endangered(
    entry: IpRange,
    protected: &Protected,
    policy: &Policy,
) -> Option<(IpAddr, &'static str)> {
    protected
        .within(entry)
        .find(|&(address, _)| !policy.allows(address))
}
