//! The record of a ban or an allow, in the form that is stored and shared.

use std::time::Duration;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::Timestamp;
use crate::base::address::IpRange;
use crate::base::text::{SharedText, clock};
use crate::policy::overrides::NEVER;

const MICROS_PER_SECOND: u64 = 1_000_000;
const DAY_SECONDS: u64 = 86_400;
/// How long the end of a ban is remembered at most, for sensors that were away.
const MAX_KEEP_SECONDS: u64 = 30 * DAY_SECONDS;
/// The tables hold ends in 32 bits.
const LAST_SECOND: u64 = NEVER as u64 - 1;
const MAX_TEXT_CHARS: usize = 200;
/// The most claims that a ban keeps. Beyond that, the claims that end first are left out.
const MAX_CLAIMS: usize = 16;

/// A reading of the clock that bans go by, in microseconds since 1970.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Now(pub u64);

impl Now {
    pub fn seconds(self) -> u64 {
        self.0 / MICROS_PER_SECOND
    }

    pub(super) fn timestamp(self) -> Timestamp {
        Timestamp::from_nanos(self.0.saturating_mul(1000))
    }

    /// Returns the second at which something of this length ends. It is rounded up, so nothing ends
    /// early.
    pub(super) fn end_after(self, length: Duration) -> u64 {
        let end = (u128::from(self.0) + length.as_micros()).div_ceil(MICROS_PER_SECOND.into());
        end.min(LAST_SECOND.into()) as u64
    }
}

/// The latest decision on an entry. An unban is a record that has expired already.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Record {
    pub entry: IpRange,
    /// The time of the decision, in microseconds since 1970. Of two records for an entry, the later
    /// one wins.
    pub stamp: u64,
    /// The end, in seconds since 1970. `None` means that there is no end.
    pub expires: Option<u64>,
    /// The record is kept until this second even if it has expired, so that it still overrules an
    /// older, longer ban.
    pub keep: u64,
    /// The host that decided.
    pub origin: SharedText,
    pub reason: SharedText,
    /// For an automatic ban, the stamp of the last decision by an operator that its sensor knew of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub automatic_after: Option<u64>,
    /// For a record that only adds or withdraws a claim, the stamp of the last decision that
    /// replaced the whole ban, as far as its sensor knew.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub merged_after: Option<u64>,
    /// The parties that want the ban, if there are several. `expires` and `reason` sum up the
    /// claims for an older release that lacks this field.
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub claims: Box<[Claim]>,
}

/// One party's part in a merged ban.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Claim {
    origin: SharedText,
    reason: SharedText,
    expires: Option<u64>,
}

impl Claim {
    fn expires_at(&self) -> u64 {
        self.expires.unwrap_or(u64::MAX)
    }
}

/// What the records of one decision have in common.
#[derive(Clone, Copy)]
pub(super) struct Decision<'a> {
    pub now: Now,
    pub expires: Option<u64>,
    pub origin: &'a str,
    pub reason: &'a str,
}

impl Decision<'_> {
    /// Makes the record for an entry. The new record overrules `previous`, even if `previous` came
    /// from a fast clock.
    pub fn record(self, entry: IpRange, previous: Option<&Record>) -> Record {
        // Two sensors that overrule one record must not come to the same stamp.
        let step =
            1 + u64::from(crc32fast::hash(self.origin.as_bytes())).wrapping_add(self.now.0) % 999;
        let earliest = previous.map_or(0, |previous| previous.stamp.saturating_add(step));
        let overruled_until = previous.map_or(0, Record::forgotten_at);
        Record {
            entry,
            stamp: self.now.0.max(earliest),
            expires: self.expires,
            keep: overruled_until.min(self.now.seconds() + MAX_KEEP_SECONDS),
            origin: shortened(self.origin),
            reason: shortened(self.reason),
            automatic_after: None,
            merged_after: None,
            claims: Box::default(),
        }
    }

    /// Does the same as [`Self::record`] for a claim, which is not meant to end the claims of others.
    pub fn record_of_claim(self, entry: IpRange, previous: Option<&Record>) -> Record {
        let last_replacement = |it: &Record| it.merged_after.unwrap_or(it.stamp);
        Record {
            merged_after: Some(previous.map_or(0, last_replacement)),
            ..self.record(entry, previous)
        }
    }

    /// Returns `ban` with this decision added as a claim. An earlier claim with the same origin and
    /// reason is renewed.
    pub fn merged_with(self, ban: &Record) -> Record {
        self.with_claims(ban, self.record(ban.entry, None).all_claims())
    }

    /// Returns `theirs` with the claims of this origin that `ours` has, if another sensor has merged
    /// `theirs` without knowing of them. Only a decision on the whole ban may end another host's claim.
    pub fn restored_in(self, theirs: &Record, ours: &Record) -> Option<Record> {
        let origin = shortened(self.origin);
        if theirs.merged_after? >= ours.stamp || theirs.origin == origin {
            return None;
        }
        let known = theirs.all_claims();
        let mut lost = ours.all_claims();
        lost.retain(|claim| claim.origin == origin && !known.contains(claim));
        let restored = self.with_claims(theirs, lost.clone());
        // A claim that has ended, or that finds no room, changes nothing.
        let has_changed = lost.iter().any(|claim| restored.claims.contains(claim));
        has_changed.then_some(restored)
    }

    fn with_claims(self, ban: &Record, more: Vec<Claim>) -> Record {
        let mut claims = ban.all_claims();
        claims.extend(more);
        claims.sort_by_key(|claim| std::cmp::Reverse(claim.expires_at()));
        let distinct = claims
            .into_iter()
            .unique_by(|claim| (claim.origin.clone(), claim.reason.clone()));
        self.record_of_claims(ban, distinct.take(MAX_CLAIMS).collect())
    }

    /// Returns `ban` without the claim of this origin and reason, or `None` if there is no such
    /// claim. A ban ends with its last claim.
    pub fn withdrawn_from(self, ban: &Record) -> Option<Record> {
        let own = self.record(ban.entry, None);
        let mut claims = ban.all_claims();
        let is_own = |claim: &mut Claim| claim.origin == own.origin && claim.reason == own.reason;
        claims.extract_if(.., is_own).next()?;
        Some(self.record_of_claims(ban, claims))
    }

    fn record_of_claims(self, previous: &Record, mut claims: Vec<Claim>) -> Record {
        claims.retain(|claim| claim.expires_at() > self.now.seconds());
        let last = claims.iter().max_by_key(|claim| claim.expires_at());
        let summed = Decision {
            expires: last.map_or(Some(0), |claim| claim.expires),
            reason: &claims.iter().map(|claim| &claim.reason).unique().join("; "),
            ..self
        };
        let record = summed.record_of_claim(previous.entry, Some(previous));
        Record {
            claims: claims.into(),
            ..record
        }
    }
}

fn shortened(text: &str) -> SharedText {
    SharedText::new(text.chars().take(MAX_TEXT_CHARS).collect())
}

impl Record {
    /// True if this is an automatic ban that would shorten the operator's ban `other`, and was made
    /// without knowing of it.
    pub(super) fn cuts_short(&self, other: &Self, now: Now) -> bool {
        self.automatic_after
            .is_some_and(|known| known < other.stamp)
            && other.automatic_after.is_none()
            && other.expires_at() > self.expires_at().max(now.seconds())
    }

    fn all_claims(&self) -> Vec<Claim> {
        let mut claims = self.claims.to_vec();
        if claims.is_empty() {
            claims.push(Claim {
                origin: self.origin.clone(),
                reason: self.reason.clone(),
                expires: self.expires,
            });
        }

        claims
    }

    pub fn is_current(&self, now: Now) -> bool {
        self.expires_at() > now.seconds()
    }

    pub fn expires_at(&self) -> u64 {
        self.expires.unwrap_or(u64::MAX)
    }

    pub fn forgotten_at(&self) -> u64 {
        self.expires_at().max(self.keep)
    }

    /// The end as the tables hold it.
    pub(super) fn end(&self) -> u32 {
        self.expires_at().try_into().unwrap_or(NEVER)
    }

    pub fn expiry(&self) -> Timestamp {
        self.expires.map_or(Timestamp::UNKNOWN, |seconds| {
            Timestamp::new(seconds as i64, 0)
        })
    }

    /// Describes the end for people, as `until 2026-01-02 03:04:05 UTC` or `without end`.
    pub fn until(&self) -> String {
        match self.expires {
            Some(_) => format!("until {} UTC", clock(self.expiry())),
            None => "without end".into(),
        }
    }

    /// True if a sensor whose clock is less than a day ahead of this host's could have made the
    /// record.
    pub fn is_plausible(&self, now: Now) -> bool {
        let tomorrow = now.seconds() + DAY_SECONDS;
        let is_short = |text: &str| text.chars().count() <= MAX_TEXT_CHARS;
        self.stamp / MICROS_PER_SECOND <= tomorrow
            && self.keep <= tomorrow + MAX_KEEP_SECONDS
            && self.expires.is_none_or(|expires| expires <= LAST_SECOND)
            && is_short(&self.origin)
            && is_short(&self.reason)
            && self.claims.len() <= MAX_CLAIMS
            && self.claims.iter().all(|claim| {
                is_short(&claim.origin)
                    && is_short(&claim.reason)
                    && claim.expires_at() <= self.expires_at()
            })
    }

    /// Returns the record as it would be if its clock had read `shift_micros` more. The new stamp
    /// is no later than `now`.
    pub(super) fn shifted(&self, shift_micros: i64, now: Now) -> Self {
        let shift = |second: u64| match second {
            0 => 0,
            _ => second.saturating_add_signed(shift_micros / MICROS_PER_SECOND as i64),
        };
        let shift_end = |expires: Option<u64>| expires.map(|second| shift(second).min(LAST_SECOND));
        let shift_claim = |claim: &Claim| Claim {
            expires: shift_end(claim.expires),
            ..claim.clone()
        };
        Self {
            claims: self.claims.iter().map(shift_claim).collect(),
            stamp: self.stamp.saturating_add_signed(shift_micros).min(now.0),
            expires: shift_end(self.expires),
            keep: shift(self.keep)
                .max(self.keep)
                .min(now.seconds() + MAX_KEEP_SECONDS),
            ..self.clone()
        }
    }
}

/// A record, together with the facts about it that only this host knows.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Held {
    #[serde(flatten)]
    pub record: Record,
    /// True if the operator let the ban cover a protected address.
    pub forced: bool,
    /// True if this host's `--auto-ban` made the ban.
    pub automatic: bool,
    #[serde(skip)]
    pub in_force: bool,
}

impl From<Record> for Held {
    fn from(record: Record) -> Self {
        Self {
            record,
            forced: false,
            automatic: false,
            in_force: false,
        }
    }
}
