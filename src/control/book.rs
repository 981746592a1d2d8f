//! The latest record of each entry, for the bans or for the allows, and when each next needs a look.

use std::collections::{BTreeMap, BTreeSet};

use super::{Held, Now, Record};
use crate::base::address::IpRange;

#[derive(Default)]
pub(crate) struct Book {
    slots: BTreeMap<IpRange, Slot>,
    /// The second at which each record expires or, once it has, is forgotten.
    timers: BTreeSet<(u64, IpRange)>,
    /// Only a fleet needs to remember what has ended.
    keeps_ended: bool,
    pub in_force: usize,
    /// Those in force that this host's `--auto-ban` made.
    pub automatic: usize,
}

struct Slot {
    held: Held,
    due: Option<u64>,
}

impl Book {
    pub(super) fn new(keeps_ended: bool) -> Self {
        Self {
            keeps_ended,
            ..Self::default()
        }
    }

    pub fn get(&self, entry: IpRange) -> Option<&Held> {
        self.slots.get(&entry).map(|slot| &slot.held)
    }

    pub fn record(&self, entry: IpRange) -> Option<&Record> {
        self.get(entry).map(|held| &held.record)
    }

    /// The entry's record unless that has ended. The lockout guard may be holding it back.
    pub(super) fn current(&self, entry: IpRange, now: Now) -> Option<&Held> {
        self.get(entry).filter(|held| held.record.is_current(now))
    }

    pub(super) fn is_in_force(&self, entry: IpRange) -> bool {
        self.get(entry).is_some_and(|held| held.in_force)
    }

    /// With those that have ended or are held back.
    pub fn all(&self) -> impl ExactSizeIterator<Item = &Held> {
        self.slots.values().map(|slot| &slot.held)
    }

    pub fn records_in_force(&self) -> impl Iterator<Item = &Record> {
        self.all()
            .filter(|held| held.in_force)
            .map(|held| &held.record)
    }

    /// Takes a record in place of its entry's last, and says whether that one was in force.
    pub(super) fn put(&mut self, held: Held, now: Now) -> bool {
        let record = &held.record;
        let entry = record.entry;
        let was_in_force = self.remove(entry);
        let due = if record.is_current(now) {
            record.expires
        } else if self.keeps_ended && record.keep > now.seconds() {
            Some(record.keep)
        } else {
            return was_in_force;
        };
        if let Some(second) = due {
            self.timers.insert((second, entry));
        }
        self.in_force += usize::from(held.in_force);
        self.automatic += usize::from(held.in_force && held.automatic);
        self.slots.insert(entry, Slot { held, due });
        was_in_force
    }

    fn remove(&mut self, entry: IpRange) -> bool {
        let Some(Slot { held, due }) = self.slots.remove(&entry) else {
            return false;
        };
        if let Some(second) = due {
            self.timers.remove(&(second, entry));
        }
        self.in_force -= usize::from(held.in_force);
        self.automatic -= usize::from(held.in_force && held.automatic);
        held.in_force
    }

    /// The records whose time has come. Putting each again ends it or forgets it.
    pub(super) fn due(&self, now: Now) -> Vec<Held> {
        let timers = self
            .timers
            .iter()
            .take_while(|&&(second, _)| second <= now.seconds());
        timers
            .filter_map(|&(_, entry)| self.get(entry).cloned())
            .collect()
    }
}
