//! What a hunt looks for, and how.

use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::contents::Contents;
use crate::base::time::{NANOS_PER_SECOND, UNKNOWN_NANOS};
use crate::policy::Policy;

/// How long after a DNS answer a call to one of its addresses counts for the name.
pub(super) const ANSWER_LIFE_NANOS: u64 = 3600 * NANOS_PER_SECOND;

/// The packets that count: from `since` on, and before `until`, in nanoseconds since 1970.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Window {
    pub since: Option<u64>,
    pub until: Option<u64>,
}

impl Window {
    pub(super) fn is_open(self) -> bool {
        self.since.is_none() && self.until.is_none()
    }

    /// The time in which a name may have been looked up or carried, for a connection that has
    /// packets in this window.
    pub(super) fn for_names(self) -> Self {
        let since = self.since.map(|it| it.saturating_sub(ANSWER_LIFE_NANOS));
        Self { since, ..self }
    }

    pub(super) fn contains(self, nanos: u64) -> bool {
        self.is_open()
            || (self.since.unwrap_or(0)..self.until.unwrap_or(UNKNOWN_NANOS)).contains(&nanos)
    }

    pub(super) fn overlaps(self, capture: &Contents) -> bool {
        self.since.is_none_or(|since| since <= capture.last_nanos)
            && self.until.is_none_or(|until| capture.first_nanos < until)
    }
}

/// The atomics are `Relaxed`, since they publish nothing else.
pub(crate) struct Plan<'a> {
    pub policy: &'a Policy,
    pub window: Window,
    pub index: Option<&'a Path>,
    /// Where the hits' packets will be written.
    pub evidence: Option<&'a Path>,
    pub has_report: bool,
    /// The bytes read so far, counted as the archive's files lie on the disk.
    pub bytes_done: &'a AtomicU64,
    pub stop: &'a AtomicBool,
}
