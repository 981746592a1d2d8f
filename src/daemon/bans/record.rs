//! What is known of a ban, in the form that is stored and shared.

use serde::{Deserialize, Serialize};

use crate::Timestamp;
use crate::base::address::IpRange;

/// How long the end of a ban is remembered at most, for sensors that were away.
const LONGEST_MEMORY: u64 = 30 * 86_400;
/// Kernel tables hold expiry times in 32 bits.
const LAST_SECOND: u64 = u32::MAX as u64 - 1;
const LONGEST_TEXT: usize = 200;

/// The latest word on an entry. An unban is a record that has expired already.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::daemon) struct Record {
    pub entry: IpRange,
    /// Microseconds since 1970. Of two records for an entry, the later wins.
    pub stamp: u64,
    /// Seconds since 1970, or never.
    pub expires: Option<u64>,
    /// Until then the record must outlive its expiry, to overrule an older, longer ban.
    pub keep: u64,
    /// The host that decided.
    pub origin: String,
    pub reason: String,
    /// For an automatic ban, the stamp of the last decision by an operator that its sensor knew of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub automatic_after: Option<u64>,
}

pub(super) fn now_micros() -> u64 {
    Timestamp::now().nanos().unwrap_or(0) / 1000
}

pub(super) fn now_seconds() -> u64 {
    now_micros() / 1_000_000
}

impl Record {
    /// A record made here and now, which overrules `previous` even if that came from a fast clock.
    pub fn new(
        entry: IpRange,
        expires: Option<u64>,
        origin: &str,
        reason: &str,
        previous: Option<&Self>,
    ) -> Self {
        Self {
            entry,
            stamp: now_micros().max(previous.map_or(0, |it| it.stamp + fastrand::u64(1..1000))),
            expires,
            keep: previous
                .map_or(0, Self::forgotten_at)
                .min(now_seconds() + LONGEST_MEMORY),
            origin: origin.chars().take(LONGEST_TEXT).collect(),
            reason: reason.chars().take(LONGEST_TEXT).collect(),
            automatic_after: None,
        }
    }

    pub fn automatic(entry: IpRange, expires: u64, origin: &str, previous: Option<&Self>) -> Self {
        let automatic_after = Some(previous.map_or(0, |it| it.automatic_after.unwrap_or(it.stamp)));
        Self {
            automatic_after,
            ..Self::new(entry, Some(expires), origin, "flood", previous)
        }
    }

    /// Whether this is an automatic ban that would end an operator's sooner, made without knowing of it.
    pub fn cuts_short(&self, other: &Self) -> bool {
        self.automatic_after
            .is_some_and(|known| known < other.stamp)
            && other.automatic_after.is_none()
            && other.expires_at() > self.expires_at().max(now_seconds())
    }

    pub fn expires_at(&self) -> u64 {
        self.expires.unwrap_or(u64::MAX)
    }

    pub fn forgotten_at(&self) -> u64 {
        self.expires_at().max(self.keep)
    }

    pub fn expiry(&self) -> Timestamp {
        self.expires.map_or(Timestamp::UNKNOWN, |seconds| {
            Timestamp::new(seconds as i64, 0)
        })
    }

    /// Whether a sensor with a clock less than a day ahead of ours could have made it.
    pub fn is_plausible(&self) -> bool {
        let tomorrow = now_seconds() + 86_400;
        self.stamp / 1_000_000 <= tomorrow
            && self.keep <= tomorrow + LONGEST_MEMORY
            && self.expires.is_none_or(|expires| expires <= LAST_SECOND)
            && [&self.origin, &self.reason]
                .iter()
                .all(|text| text.chars().count() <= LONGEST_TEXT)
    }
}

/// A record with what only this host knows of it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Held {
    #[serde(flatten)]
    pub record: Record,
    /// The operator let it cover a protected address.
    pub forced: bool,
    /// This host's `--auto-ban` made it.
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
