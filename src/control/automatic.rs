//! Bans that no operator waits for: those from floods and from the fleet. A ban that can't be taken
//! is counted and skipped.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::book::{MAX_BANS, Room};
use super::command::Change;
use super::{Book, Controller, Held, Now, Protected, Record};
use crate::base::address::IpRange;

const MAX_AUTOMATIC: usize = 10_000;
/// This limit also counts the records that have ended, and those that the lockout guard holds back.
const MAX_RECORDS: usize = 4 * MAX_BANS;
/// A stamp further ahead than this came from a wrong clock.
const MAX_LEAD_MICROS: u64 = 60_000_000;

impl Controller {
    pub(super) fn ban_flooding(
        &self,
        now: Now,
        protected: &Protected,
        sources: Vec<IpRange>,
        length: Duration,
    ) -> Change {
        let decision = self.decision(now, Some(now.end_after(length)), "flood");
        let mut room = Room::new(&self.bans, &self.index);
        let mut change = Change::default();
        for source in BTreeSet::from_iter(sources) {
            if self.is_settled(now, source) {
                continue;
            }
            if let Some((address, role)) = protected.within(source).next() {
                change.refusals.push(format!(
                    "{source} floods, and is not banned because {address} is {role}"
                ));
            } else if protected.is_inside(source) {
                change.refusals.push(format!(
                    "{source} floods, and is not banned because it is on an inside network"
                ));
            } else if self.bans.automatic + change.bans.len() >= MAX_AUTOMATIC || !room.take(source)
            {
                change.refusals.push(format!(
                    "{source} floods, and is not banned because the limit on bans is reached"
                ));
            } else {
                let previous = self.bans.record(source);
                let known =
                    previous.map_or(0, |record| record.automatic_after.unwrap_or(record.stamp));
                let record = Record {
                    automatic_after: Some(known),
                    ..decision.record(source, previous)
                };
                change.bans.push(Held {
                    automatic: true,
                    ..record.into()
                });
                change.to_share.push(source);
            }
        }
        change
    }

    /// Whether a flooding source is banned or allowed already.
    fn is_settled(&self, now: Now, source: IpRange) -> bool {
        let has_ban = self
            .bans
            .current(source, now)
            .is_some_and(|held| held.in_force);
        has_ban
            || source.host().is_some_and(|host| {
                self.is_allowlisted(host)
                    || self.allows_covering(host).next().is_some()
                    || self
                        .bans_covering(host)
                        .any(|held| held.record.is_current(now))
            })
    }

    pub(super) fn merge(&self, now: Now, mut records: Vec<Record>) -> Change {
        records.sort_by_key(|record| record.stamp);
        let latest: BTreeMap<_, _> = records
            .into_iter()
            .map(|record| (record.entry, record))
            .collect();
        let mut room = Room::new(&self.bans, &self.index);
        let mut record_room = MAX_RECORDS.saturating_sub(self.bans.all().len());
        let mut change = Change::default();
        for (entry, theirs) in latest {
            let ours = self.bans.get(entry);
            let is_news = match ours {
                Some(ours) => ours.record.stamp < theirs.stamp,
                None => theirs.forgotten_at() > now.seconds(),
            };
            if !is_news {
                continue;
            }
            if let Some(ours) = ours.filter(|ours| theirs.cuts_short(&ours.record, now)) {
                let mut restored = ours.clone();
                restored.record.stamp = theirs.stamp + 1;
                change.bans.push(restored);
                change.to_share.push(entry);
            } else if let Some(ours) = ours
                && let Some(record) = self
                    .decision(now, None, "")
                    .restored_in(&theirs, &ours.record)
            {
                change.bans.push(Held {
                    forced: ours.forced,
                    ..record.into()
                });
                change.to_share.push(entry);
            } else if ours.is_none() && record_room == 0
                || theirs.is_current(now) && !room.take(entry)
            {
                change.refusals.push(format!(
                    "the ban of {entry} by {} is not in force here: the limit on bans is reached",
                    theirs.origin
                ));
            } else {
                record_room -= usize::from(ours.is_none());
                change.bans.push(theirs.into());
            }
        }
        change
    }

    /// Moves the ends of bans and allows with the clock, so that each lasts as long as it was meant
    /// to. A record whose stamp lies in the old clock's future is not moved, since this step makes
    /// its stamp right.
    pub(super) fn step_clock(&self, now: Now, shift_micros: i64) -> Change {
        let before = now.0.saturating_add_signed(-shift_micros);
        let shifted = |book: &Book| {
            let by_old_clock = book
                .all()
                .filter(|held| held.record.stamp <= before + MAX_LEAD_MICROS);
            // In a fleet, the records of the other hosts were timed by their own clocks.
            let own =
                by_old_clock.filter(|held| !book.keeps_ended || *held.record.origin == self.origin);
            // A record without an end is moved only if its stamp would overrule the decisions to come.
            let to_move =
                own.filter(|held| held.record.expires.is_some() || held.record.stamp > now.0);
            to_move
                .map(|held| Held {
                    record: held.record.shifted(shift_micros, now),
                    ..held.clone()
                })
                .collect()
        };
        Change {
            bans: shifted(&self.bans),
            allows: shifted(&self.allows),
            ..Change::default()
        }
    }

    /// Moves the records that were timed by a wrong clock. Each then lasts as long as was meant,
    /// and no stamp from the future overrules later decisions.
    pub(super) fn correct_clock(
        &self,
        now: Now,
        shift_micros: i64,
        unsent: Vec<IpRange>,
    ) -> Change {
        let unsent = BTreeSet::from_iter(unsent);
        let shifted = |held: &Held| Held {
            record: held.record.shifted(shift_micros, now),
            ..held.clone()
        };
        let is_ahead = |held: &Held| held.record.stamp > now.0 + MAX_LEAD_MICROS;
        // The records of a fast clock show by their stamps. The records of a slow clock can be
        // recognised only if this run made them.
        let is_unsent = |held: &Held| shift_micros > 0 && unsent.contains(&held.record.entry);
        let is_wrong = |held: &&Held| {
            *held.record.origin == self.origin && (is_ahead(held) || is_unsent(held))
        };
        let bans: Vec<_> = self.bans.all().filter(is_wrong).map(shifted).collect();
        let this_run = self.first_commit.unwrap_or_default().0..=self.last_commit.0;
        let is_by_old_clock = |held: &&Held| {
            is_ahead(held) || shift_micros > 0 && this_run.contains(&held.record.stamp)
        };
        Change {
            to_share: bans.iter().map(|held| held.record.entry).collect(),
            bans,
            allows: self
                .allows
                .all()
                .filter(is_by_old_clock)
                .map(shifted)
                .collect(),
            ..Change::default()
        }
    }
}
