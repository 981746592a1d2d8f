//! What a hunt tells of a capture besides its hits. The index keeps this too.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::base::time::NANOS_PER_SECOND;
use crate::names::GivenUp;
use crate::packet::{Facts, Positions, Skip};

/// A shorter silence within a capture is no gap, since the link may just have been quiet.
const MIN_SILENCE_NANOS: u64 = 300 * NANOS_PER_SECOND;
/// Beyond this many stretches, a capture's further silences are not noted.
const MAX_STRETCHES: usize = 10_000;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Contents {
    pub packets: u64,
    /// The packets whose addresses were searched.
    pub with_addresses: u64,
    /// The packets that may be IP but have no readable addresses, for each reason of
    /// [`Skip::UNDECODED`].
    pub undecoded: [u64; Skip::UNDECODED.len()],
    pub in_tunnels: u64,
    /// If no packet has a time, `first_nanos` is above `last_nanos`.
    pub first_nanos: u64,
    pub last_nanos: u64,
    /// The first and the last time of each stretch with packets, in any order. They may overlap.
    stretches: Vec<[u64; 2]>,
}

impl Contents {
    pub const NONE: Self = Self {
        packets: 0,
        with_addresses: 0,
        undecoded: [0; _],
        in_tunnels: 0,
        first_nanos: u64::MAX,
        last_nanos: 0,
        stretches: Vec::new(),
    };

    /// Those of one batch. The `carriers` have a packet that their facts don't show. `closed` has the
    /// reason for each tunnel whose inside could not be read.
    pub fn of(facts: &Facts, carriers: Positions, tunnels: Positions, closed: &[Skip]) -> Self {
        let mut undecoded = [0; _];
        let skipped = facts.skipped.without(carriers);
        for reason in skipped
            .map(|at| facts.skips[at])
            .chain(closed.iter().copied())
        {
            for (count, (why, _)) in undecoded.iter_mut().zip(Skip::UNDECODED) {
                *count += u64::from(why == reason);
            }
        }
        let [first_nanos, last_nanos] = facts.span.unwrap_or([u64::MAX, 0]);
        let stretches = match facts.span {
            Some(span @ [first, last]) if last - first < MIN_SILENCE_NANOS => vec![span],
            _ => {
                let timed = Positions::all(facts.len()).without(facts.untimed);
                joined(timed.map(|at| [facts.nanos[at]; 2])).collect()
            }
        };
        Self {
            stretches,
            packets: facts.len() as u64,
            with_addresses: (facts.with_addresses() | carriers).len() as u64,
            undecoded,
            in_tunnels: tunnels.len() as u64,
            first_nanos,
            last_nanos,
        }
    }

    pub fn add(&mut self, more: &Self) {
        for &[first, last] in &more.stretches {
            let is_full = self.stretches.len() >= MAX_STRETCHES;
            match self.stretches.last_mut() {
                Some(known) if is_full || first.abs_diff(known[1]) < MIN_SILENCE_NANOS => {
                    *known = [known[0].min(first), known[1].max(last)];
                }
                _ => self.stretches.push([first, last]),
            }
        }
        self.packets += more.packets;
        self.with_addresses += more.with_addresses;
        for (count, more) in self.undecoded.iter_mut().zip(more.undecoded) {
            *count += more;
        }
        self.in_tunnels += more.in_tunnels;
        self.first_nanos = self.first_nanos.min(more.first_nanos);
        self.last_nanos = self.last_nanos.max(more.last_nanos);
    }

    /// Keeps the capture from filling a gap. Evidence has only a few of the packets of its time.
    pub fn cover_no_time(&mut self) {
        self.stretches.clear();
    }

    /// The times in which the capture has packets, in order.
    pub fn stretches(&self) -> impl Iterator<Item = [u64; 2]> {
        joined(self.stretches.iter().copied())
    }

    pub fn all_undecoded(&self) -> u64 {
        self.undecoded.iter().sum()
    }

    /// True if some packets may be IP, and not one had addresses that could be read.
    pub fn is_unreadable(&self) -> bool {
        self.with_addresses == 0 && self.all_undecoded() > 0
    }

    /// The first and the last time, if any packet has one.
    pub fn span(&self) -> Option<[u64; 2]> {
        (self.first_nanos <= self.last_nanos).then_some([self.first_nanos, self.last_nanos])
    }
}

/// Sorts stretches of time, and joins those with only a short silence between them.
fn joined(stretches: impl Iterator<Item = [u64; 2]>) -> impl Iterator<Item = [u64; 2]> {
    stretches.sorted_unstable().coalesce(|a, b| {
        match b[0].saturating_sub(a[1]) < MIN_SILENCE_NANOS {
            true => Ok([a[0], a[1].max(b[1])]),
            false => Err((a, b)),
        }
    })
}

/// One of the things that a file holds: the file itself, or a member of a tar.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Part {
    /// What the part's name adds to the file's name, like `:may/a.pcap`.
    pub suffix: String,
    pub fate: Fate,
    pub contents: Contents,
    /// The messages whose names could not be read, if names were looked for.
    pub given_up: GivenUp,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Fate {
    Read,
    /// The part is no capture.
    Ignored,
    /// The part is damaged. The packets before the damage still count.
    Damaged(String),
    Interrupted,
}

impl Part {
    /// A part that gave no packet.
    pub fn unread(suffix: &str, fate: Fate) -> Self {
        Self {
            suffix: suffix.into(),
            fate,
            contents: Contents::NONE,
            given_up: GivenUp::default(),
        }
    }
}
