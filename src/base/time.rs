//! Packet time.

use std::fmt;
use std::time::{SystemTime, UNIX_EPOCH};

pub(crate) const NANOS_PER_SECOND: u64 = 1_000_000_000;

/// Stands for an unknown time where nanoseconds since 1970 must fit in one word.
pub(crate) const UNKNOWN_NANOS: u64 = u64::MAX;

/// When a packet was captured, as seconds and nanoseconds since 1970 UTC.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C, packed(4))]
pub struct Timestamp {
    seconds: i64,
    nanos: u32,
}

impl Timestamp {
    /// The time of a packet whose capture doesn't give one.
    pub const UNKNOWN: Self = Self {
        seconds: i64::MIN,
        nanos: 0,
    };

    /// A time from its parts. Whole seconds in `nanos` carry over.
    #[inline]
    pub fn new(seconds: i64, nanos: u64) -> Self {
        if nanos < NANOS_PER_SECOND {
            return Self {
                seconds,
                nanos: nanos as u32,
            };
        }
        std::hint::cold_path();
        Self {
            seconds: seconds.saturating_add((nanos / NANOS_PER_SECOND) as i64),
            nanos: (nanos % NANOS_PER_SECOND) as u32,
        }
    }

    pub(crate) fn now() -> Self {
        let since = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default();
        Self::new(since.as_secs() as i64, since.subsec_nanos().into())
    }

    /// The inverse of [`Self::nanos`], with [`UNKNOWN_NANOS`] for an unknown time.
    #[inline(always)]
    pub(crate) fn from_nanos(nanos: u64) -> Self {
        if nanos == UNKNOWN_NANOS {
            Self::UNKNOWN
        } else {
            Self {
                seconds: (nanos / NANOS_PER_SECOND) as i64,
                nanos: (nanos % NANOS_PER_SECOND) as u32,
            }
        }
    }

    /// Nanoseconds since 1970, for the years 1970 to 2553.
    #[inline]
    pub(crate) fn nanos(self) -> Option<u64> {
        ((self.seconds as u64) < u64::MAX / NANOS_PER_SECOND)
            .then(|| self.seconds as u64 * NANOS_PER_SECOND + u64::from(self.nanos))
    }

    pub(crate) fn seconds(self) -> i64 {
        self.seconds
    }

    pub(crate) fn subsec_nanos(self) -> u32 {
        self.nanos
    }

    /// The date and time of day, for the years that RFC 3339 can write.
    pub(crate) fn civil(self) -> Option<jiff::civil::DateTime> {
        let since = jiff::SignedDuration::from_secs(self.seconds);
        jiff::civil::date(1970, 1, 1)
            .at(0, 0, 0, 0)
            .checked_add(since)
            .ok()
            .filter(|time| time.year() >= 0)
    }
}

/// RFC 3339 with nine decimals, or nothing when the time is unknown or past the year 9999.
impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.civil().map_or(Ok(()), |time| {
            write!(f, "{time}.{:09}Z", self.subsec_nanos())
        })
    }
}

impl serde::Serialize for Timestamp {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.civil().is_some() {
            serializer.collect_str(self)
        } else {
            serializer.serialize_none()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_print_up_to_the_end_of_9999() {
        assert_eq!(
            Timestamp::new(0, 1_000_000_007).to_string(),
            "1970-01-01T00:00:01.000000007Z"
        );
        assert_eq!(
            Timestamp::new(-1, 0).to_string(),
            "1969-12-31T23:59:59.000000000Z"
        );
        assert_eq!(
            Timestamp::new(253_402_300_799, 0).to_string(),
            "9999-12-31T23:59:59.000000000Z"
        );
        assert_eq!(Timestamp::new(253_402_300_800, 0).to_string(), "");
        assert_eq!(Timestamp::UNKNOWN.to_string(), "");
    }
}
