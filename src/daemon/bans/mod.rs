//! Bans from the operator, from floods and from the fleet. Each is stored, then put in force.

mod book;
mod journal;
mod record;

use std::time::Duration;

pub(crate) use book::Bans;
use book::{MAX_AUTOMATIC, MAX_BANS, MAX_RECORDS, endangered};
pub(super) use record::Record;
use record::{Held, now_micros, now_seconds};

use super::Service;
use super::protected::Protected;
use crate::Result;
use crate::base::address::IpRange;
use crate::base::error::bail;
use crate::base::log::warn;
use crate::base::sync::lock;
use crate::base::text::grouped;
use crate::policy::Policy;

/// Bans end on a whole second, and never early.
fn expiry_after(length: Duration) -> u64 {
    (now_micros() + length.as_micros() as u64).div_ceil(1_000_000)
}

impl Service {
    pub(super) fn block(
        &self,
        entry: IpRange,
        length: Option<Duration>,
        reason: &str,
        force: bool,
    ) -> Result<Record> {
        let protected = Protected::find_for([entry].into_iter());
        if let Some((address, role)) =
            endangered(entry, &protected, &self.run.policy().get()).filter(|_| !force)
        {
            bail!(
                "{entry} covers {address}, {role}, which is protected; add --force to ban it all the same"
            );
        }
        let mut bans = lock(&self.bans);
        if bans.in_force >= MAX_BANS && !bans.held.get(&entry).is_some_and(|held| held.in_force) {
            bail!(
                "there are {} bans, which is the limit; put lasting ones on a list",
                grouped(MAX_BANS)
            );
        }
        let record = Record::new(
            entry,
            length.map(expiry_after),
            &bans.origin,
            reason,
            bans.record(entry),
        );
        self.commit(
            &mut bans,
            vec![Held {
                record: record.clone(),
                forced: force,
                automatic: false,
                in_force: true,
            }],
            Origin::Operator,
        )?;
        Ok(record)
    }

    pub(super) fn unblock(&self, entry: IpRange) -> Result<()> {
        let mut bans = lock(&self.bans);
        let Some(ban) = bans
            .record(entry)
            .filter(|record| record.expires_at() > now_seconds())
        else {
            match bans.covering(entry.first()).next() {
                Some(wider) => {
                    bail!("{entry} has no ban of its own, but {wider} has; unblock that")
                }
                None if self.run.policy().get().blocks(entry.first()) => {
                    bail!(
                        "{entry} is not banned: a list blocks it; edit the list, or put it on an allowlist"
                    )
                }
                None => bail!("{entry} is not banned"),
            }
        };
        let unban = Record::new(entry, Some(0), &bans.origin, "manual", Some(ban));
        self.commit(&mut bans, vec![unban.into()], Origin::Operator)
    }

    /// Bans those of the `sources` that have no ban yet and hold no protected address.
    pub(super) fn ban_flooding(&self, mut sources: Vec<IpRange>, length: Duration) {
        sources.sort_unstable();
        sources.dedup();
        let (protected, policy) = (
            Protected::find_for(sources.iter().copied()),
            self.run.policy().get(),
        );
        let (mut bans, mut changes) = (lock(&self.bans), Vec::new());
        for source in sources {
            if bans.held.get(&source).is_some_and(|held| held.in_force)
                || source
                    .host()
                    .is_some_and(|host| policy.allows(host) || policy.bans(host))
            {
                continue;
            }
            if let Some((address, role)) = protected.within(source).next() {
                bans.refuse(format_args!(
                    "{source} floods, and is not banned because {address} is {role}"
                ));
            } else if bans.automatic + changes.len() >= MAX_AUTOMATIC
                || bans.in_force + changes.len() >= MAX_BANS
            {
                bans.refuse(format_args!(
                    "{source} floods, and is not banned because the limit on bans is reached"
                ));
            } else {
                let record = Record::automatic(
                    source,
                    expiry_after(length),
                    &bans.origin,
                    bans.record(source),
                );
                changes.push(Held {
                    record,
                    forced: false,
                    automatic: true,
                    in_force: true,
                });
            }
        }
        self.commit(&mut bans, changes, Origin::Sensor)
            .unwrap_or_else(warn);
    }

    /// Takes those records from the fleet that are newer than ours.
    pub(super) fn merge_bans(&self, mut records: Vec<Record>) {
        let is_newer = |bans: &Bans, record: &Record| {
            bans.record(record.entry)
                .map_or(record.forgotten_at() > now_seconds(), |ours| {
                    ours.stamp < record.stamp
                })
        };
        let bans = lock(&self.bans);
        records.retain(|record| is_newer(&bans, record));
        drop(bans);
        if records.is_empty() {
            return;
        }
        records.sort_by_key(|record| record.stamp);
        let protected = Protected::find_for(records.iter().map(|record| record.entry));
        let policy = self.run.policy().get();
        let (mut bans, mut changes, mut added) = (lock(&self.bans), Vec::new(), 0);
        let mut restored = Vec::new();
        for mut held in records.into_iter().map(Held::from) {
            if let Some(ours) = bans
                .held
                .get(&held.record.entry)
                .filter(|ours| held.record.cuts_short(&ours.record))
            {
                let stamp = ours.record.stamp.max(held.record.stamp) + 1;
                restored.push(Held {
                    record: Record {
                        stamp,
                        ..ours.record.clone()
                    },
                    ..ours.clone()
                });
                continue;
            }
            let known = bans.held.get(&held.record.entry).map(|ours| ours.in_force);
            held.in_force = bans.admits(&held, &protected, &policy);
            let adds = held.in_force && known != Some(true);
            if adds && bans.in_force + added >= MAX_BANS
                || known.is_none() && bans.held.len() + changes.len() >= MAX_RECORDS
            {
                bans.refuse(format_args!(
                    "the ban of {} by {} is not taken: the limit on bans is reached",
                    held.record.entry, held.record.origin
                ));
            } else if is_newer(&bans, &held.record) {
                added += usize::from(adds);
                changes.push(held);
            }
        }
        self.commit(&mut bans, restored, Origin::Sensor)
            .unwrap_or_else(warn);
        self.commit(&mut bans, changes, Origin::Fleet)
            .unwrap_or_else(warn);
    }

    fn commit(&self, bans: &mut Bans, changes: Vec<Held>, origin: Origin) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        match bans.store(&changes) {
            // What the operator is told has been done must last. The others are better than nothing.
            Err(error) if origin == Origin::Operator => bail!("{error}; nothing was changed"),
            stored => stored.unwrap_or_else(warn),
        }
        let entries: Vec<_> = changes.iter().map(|held| held.record.entry).collect();
        let events: Vec<_> = changes
            .into_iter()
            .filter_map(|held| bans.insert(held))
            .collect();
        if let Some(fleet) = self.fleet.as_ref().filter(|_| origin != Origin::Fleet) {
            fleet.share(entries);
        }
        let installed = self.install(bans, &self.run.policy().get());
        events.into_iter().for_each(|event| self.emit(event));
        installed
    }

    /// Puts the lists of `policy` in force with the bans, which takes no rebuild of its filter.
    pub(super) fn install(&self, bans: &mut Bans, policy: &Policy) -> Result<()> {
        let policy = bans.applied_to(policy);
        let enforced = self
            .enforcer
            .as_ref()
            .map_or(Ok(()), |enforcer| enforcer.set_bans(&policy));
        bans.unenforced = enforced.is_err();
        self.run.policy().set(policy);
        enforced
    }

    /// An SSH peer is protected only while it is connected, and an allowlist may come to cover a gateway.
    pub(super) fn retry_held_back_bans(&self) {
        const PAUSE_SECONDS: u64 = 3;
        let mut bans = lock(&self.bans);
        if bans.held_back.0.is_empty() || now_seconds() < bans.held_back.1 {
            return;
        }
        bans.held_back.1 = now_seconds() + PAUSE_SECONDS;
        let policy = self.run.policy().get();
        let events = bans.release(&Protected::find(), &policy);
        if !events.is_empty() {
            self.install(&mut bans, &policy).unwrap_or_else(warn);
        }
        events.into_iter().for_each(|event| self.emit(event));
    }

    pub(super) fn expire_bans(&self) {
        let mut bans = lock(&self.bans);
        let events = if bans.next_change <= now_seconds() {
            bans.expire()
        } else {
            Vec::new()
        };
        if !events.is_empty() || bans.unenforced {
            // A failure was reported when it first happened, and is tried again at the next tick.
            let _ = self.install(&mut bans, &self.run.policy().get());
        }
        events.into_iter().for_each(|event| self.emit(event));
        if bans.filter_is_full() {
            drop(bans);
            self.rebuild_filter().unwrap_or_else(warn);
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Origin {
    Operator,
    /// This process, by itself.
    Sensor,
    Fleet,
}
