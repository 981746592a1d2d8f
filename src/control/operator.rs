//! The operator's commands. Each is carried out for all its entries, or for none.

use std::net::IpAddr;

use super::book::{MAX_BANS, MAX_PREFIXES, Room};
use super::command::{Allow, Block, Change, Unblock};
use super::guard::line_for;
use super::record::Decision;
use super::{Controller, Held, Now, Protected, Record};
use crate::Result;
use crate::base::address::IpRange;
use crate::base::error::bail;
use crate::base::text::grouped;
use crate::list::{Action, List};

/// A command with more entries is answered with a count.
const MAX_ANSWERED: usize = 20;

impl Controller {
    pub(super) fn decision<'a>(
        &'a self,
        now: Now,
        expires: Option<u64>,
        reason: &'a str,
    ) -> Decision<'a> {
        Decision {
            now,
            expires,
            origin: &self.origin,
            reason,
        }
    }

    pub(super) fn block(&self, now: Now, protected: &Protected, block: Block) -> Result<Change> {
        let expires = block.length.map(|length| now.end_after(length));
        let decision = self.decision(now, expires, &block.reason);
        let entries = distinct(block.entries);
        let mut room = Room::new(&self.bans, &self.index);
        let mut change = Change::default();
        let mut shortened = 0;
        for &entry in &entries {
            let current = self.bans.current(entry, now);
            let merged = current.filter(|_| block.merge);
            let forced = block.force || merged.is_some_and(|held| held.forced);
            if let Some((address, role)) = self.endangered(protected, entry).filter(|_| !forced) {
                bail!(
                    "{entry} covers {address}, {role}, which is protected{}; add --force to ban it all the same",
                    nothing_changed(&entries)
                );
            }
            if protected.is_inside(entry) && !forced {
                bail!(
                    "{entry} is on an inside network, where a ban stops nothing{}; to cut it off, add the rule `drop out from {entry}`",
                    nothing_changed(&entries)
                );
            }
            take_room(&mut room, entry, "bans")?;
            let record = match merged {
                Some(held) => decision.merged_with(&held.record),
                None if block.merge => decision.record_of_claim(entry, self.bans.record(entry)),
                None => decision.record(entry, self.bans.record(entry)),
            };
            let longer = current.filter(|held| held.record.expires_at() > record.expires_at());
            shortened += usize::from(longer.is_some());
            if entries.len() <= MAX_ANSWERED {
                change.answer.push(self.describe_ban(&record, longer));
            }
            change.bans.push(Held {
                forced,
                ..record.into()
            });
        }
        if let Some(first) = change.bans.first().filter(|_| entries.len() > MAX_ANSWERED) {
            let mut until = decision.record(first.record.entry, None).until();
            if change
                .bans
                .iter()
                .any(|held| held.record.expires != expires)
            {
                until += ", except for those that already had a longer ban";
            }
            change
                .answer
                .push(format!("banned {} entries {until}", grouped(entries.len())));
            if shortened > 0 {
                change
                    .answer
                    .push(format!("this shortens the bans of {}", grouped(shortened)));
            }
        }
        change.to_share = entries;
        Ok(change)
    }

    fn describe_ban(&self, record: &Record, longer: Option<&Held>) -> String {
        let entry = record.entry;
        let mut line = match record.expires {
            Some(_) => format!("banned {entry} {}", record.until()),
            None => format!("banned {entry} until it is unblocked"),
        };
        if let Some(held) = longer {
            line += &format!(", which shortens its ban {}", held.record.until());
        }
        let whom = if entry.host().is_some() {
            "it"
        } else {
            "its addresses"
        };
        let mut allowlists = self
            .lineup
            .lists
            .iter()
            .filter(|list| list.action() == Action::Allow);
        if allowlists.any(|list| list.overlaps(entry)) {
            line += &format!(", but an allowlist still wins for {whom}");
        } else if self
            .allows
            .records_in_force()
            .any(|allow| allow.entry.overlaps(entry))
        {
            line += &format!(", but an allow still wins for {whom}");
        }
        line
    }

    pub(super) fn unblock(&self, now: Now, unblock: Unblock) -> Result<Change> {
        let entries = distinct(unblock.entries);
        let mut change = Change::default();
        let mut unbanned = 0;
        for &entry in &entries {
            let line = match self.bans.current(entry, now) {
                Some(held) => {
                    let successor = self.without_reason(now, held, unblock.reason.as_deref());
                    let left = successor.as_ref().unwrap_or(held).record.clone();
                    change.bans.extend(successor);
                    if left.is_current(now) {
                        format!("{entry} stays banned, for: {}", left.reason)
                    } else {
                        unbanned += 1;
                        format!("unbanned {entry}")
                    }
                }
                None if unblock.missing_ok || unblock.reason.is_some() => {
                    format!("{entry} is not banned")
                }
                None => bail!(
                    "{}{}",
                    self.why_not_banned(entry),
                    nothing_changed(&entries)
                ),
            };
            change.answer.push(line);
        }
        if entries.len() > MAX_ANSWERED {
            change.answer = vec![format!(
                "unbanned {} of {} entries",
                grouped(unbanned),
                grouped(entries.len())
            )];
        }
        change.to_share = change.bans.iter().map(|held| held.record.entry).collect();
        Ok(change)
    }

    /// Returns a ban with one reason, or with every reason, taken from it. Returns `None` if the
    /// ban stays as it is.
    fn without_reason(&self, now: Now, held: &Held, reason: Option<&str>) -> Option<Held> {
        let ban = &held.record;
        let record = match reason {
            Some(reason) => self.decision(now, None, reason).withdrawn_from(ban)?,
            None => self
                .decision(now, Some(0), "manual")
                .record(ban.entry, Some(ban)),
        };
        Some(Held {
            forced: held.forced,
            ..record.into()
        })
    }

    fn why_not_banned(&self, entry: IpRange) -> String {
        let address = entry.first();
        let lists = self.lineup.lists.iter().chain(&self.followed);
        let listing = lists
            .filter(|list| list.action() == Action::Block)
            .find_map(|list| listing(list, address));
        match self.bans_covering(address).next() {
            Some(wider) => format!(
                "{entry} has no ban of its own, but {} has; unblock that",
                wider.record.entry
            ),
            None if let Some(listing) = listing.filter(|_| !self.is_allowlisted(address)) => {
                format!(
                    "{entry} is not banned: {listing}, put it on an allowlist, or use `ctl allow`"
                )
            }
            None => format!("{entry} is not banned"),
        }
    }

    pub(super) fn allow(&self, now: Now, protected: &Protected, allow: Allow) -> Result<Change> {
        let expires = allow.length.map(|length| now.end_after(length));
        let decision = self.decision(now, expires, &allow.reason);
        let entries = distinct(allow.entries);
        if expires.is_some() {
            self.refuse_exposure(protected, &entries)?;
        }
        let mut room = Room::new(&self.allows, &self.index);
        let mut change = Change::default();
        for &entry in &entries {
            take_room(&mut room, entry, "allows")?;
            let record = decision.record(entry, None);
            let mut line = format!("allowed {entry} {}", record.until());
            if let Some(held) = self.allows.current(entry, now)
                && held.record.expires_at() > record.expires_at()
            {
                line += &format!(", which shortens its allow {}", held.record.until());
            }
            change.answer.push(line);
            change.allows.push(record.into());
        }
        if entries.len() > MAX_ANSWERED {
            let until = change.allows[0].record.until();
            change.answer = vec![format!(
                "allowed {} entries {until}",
                grouped(entries.len())
            )];
        }
        Ok(change)
    }

    pub(super) fn unallow(
        &self,
        now: Now,
        protected: &Protected,
        entries: Vec<IpRange>,
    ) -> Result<Change> {
        let entries = distinct(entries);
        let mut change = Change::default();
        for &entry in &entries {
            if self.allows.current(entry, now).is_none() {
                bail!(
                    "{}{}",
                    self.why_not_allowed(entry),
                    nothing_changed(&entries)
                );
            }
            change.allows.push(
                self.decision(now, Some(0), "manual")
                    .record(entry, None)
                    .into(),
            );
            change.answer.push(format!("{entry} has no allow any more"));
        }
        self.refuse_exposure(protected, &entries)?;
        if entries.len() > MAX_ANSWERED {
            change.answer = vec![format!(
                "{} entries have no allow any more",
                grouped(entries.len())
            )];
        }
        Ok(change)
    }

    fn why_not_allowed(&self, entry: IpRange) -> String {
        let address = entry.first();
        if let Some(wider) = self.allows_covering(address).next() {
            return format!(
                "{entry} has no allow of its own, but {} has; unallow that",
                wider.record.entry
            );
        }
        match line_for(&self.lineup.lists, Action::Allow, address) {
            Some(line) => format!("{entry} has no allow, but is on an allowlist: edit {line}"),
            None => format!("{entry} has no allow"),
        }
    }

    /// Refuses to end the lasting allows of `entries` if a protected address depends on them.
    /// `entries` must be sorted.
    fn refuse_exposure(&self, protected: &Protected, entries: &[IpRange]) -> Result<()> {
        for (&address, role) in &protected.roles {
            let lasting = self
                .allows_covering(address)
                .filter(|held| held.record.expires.is_none());
            let (ending, staying): (Vec<_>, Vec<_>) = lasting
                .map(|held| held.record.entry)
                .partition(|entry| entries.binary_search(entry).is_ok());
            if let (Some(entry), []) = (ending.first(), &staying[..])
                && let Some(blocker) = self.blocker(&self.lineup, address)
            {
                bail!(
                    "this would lock you out: without the allow of {entry}, {blocker} blocks {address}, {role}; change that first"
                );
            }
        }
        Ok(())
    }
}

fn distinct(mut entries: Vec<IpRange>) -> Vec<IpRange> {
    entries.sort_unstable();
    entries.dedup();
    entries
}

fn nothing_changed(entries: &[IpRange]) -> &'static str {
    if entries.len() > 1 {
        ", so nothing was changed"
    } else {
        ""
    }
}

fn take_room(room: &mut Room<'_>, entry: IpRange, what: &str) -> Result<()> {
    if !room.take(entry) {
        bail!(
            "the limit is {} {what}, made of {} prefixes, so nothing was changed; put permanent entries on a list",
            grouped(MAX_BANS),
            grouped(MAX_PREFIXES)
        );
    }
    Ok(())
}

/// Says which entry of a blocklist has an address, with its note, and where to take it out.
fn listing(list: &List, address: IpAddr) -> Option<String> {
    let holding = list.holding(address, 1).pop()?;
    let place = format!("{}:{} ({})", list.name(), holding.line, holding.entry);
    let note = match list.note_of(holding) {
        note if note.is_empty() => note,
        note => format!(" {note:?}"),
    };
    let remedy = match list.is_live {
        true => "delete the decision on its server",
        false => "edit the list",
    };
    Some(format!("a list blocks it, at {place}{note}; {remedy}"))
}
