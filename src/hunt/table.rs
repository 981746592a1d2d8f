//! The hits of a whole hunt, in bounded memory.
//!
//! When there are too many, those stay in which the host took the greatest part. A hit may have lost
//! packets before it proved to be one of those, so they are then counted again from the start.

use std::cmp::Reverse;
use std::collections::hash_map::Entry;
use std::hash::{Hash, Hasher};

use foldhash::{HashMap, HashSet};
use siphasher::sip::SipHasher13;

use super::hit::{Hit, Pair};

pub(crate) const MAX_HITS: usize = 500_000;
/// Beyond this, the number of hits that were left out is a lower bound.
pub(super) const MAX_COUNTED: usize = 7_000_000;

pub(super) type Hits = HashMap<Pair, Box<Hit>>;

pub(super) struct HitTable {
    max_hits: usize,
    hits: Hits,
    /// The fingerprints of all hits, from the first time that there were too many.
    counted: HashSet<u64>,
    /// The only pairs that a second count takes.
    chosen: Option<HashSet<Pair>>,
}

impl HitTable {
    pub fn new(max_hits: usize) -> Self {
        Self {
            max_hits,
            hits: Hits::default(),
            counted: HashSet::default(),
            chosen: None,
        }
    }

    /// Empties `part`.
    pub fn take(&mut self, part: &mut Hits) {
        for (pair, hit) in part.drain() {
            if self
                .chosen
                .as_ref()
                .is_some_and(|chosen| !chosen.contains(&pair))
            {
                continue;
            }
            match self.hits.entry(pair) {
                Entry::Occupied(mut known) => known.get_mut().merge(*hit),
                Entry::Vacant(room) => drop(room.insert(hit)),
            }
        }
        if self.hits.len() > self.max_hits + self.max_hits / 4 {
            self.trim();
        }
    }

    /// A hit's rank is that of its best packet, so the same ones stay in whatever order they come.
    fn trim(&mut self) {
        let rank = |pair: &Pair, hit: &Hit| (Reverse(hit.involvement()), fingerprint(pair));
        let mut ranks: Vec<_> = self
            .hits
            .iter()
            .map(|(pair, hit)| rank(pair, hit))
            .collect();
        for &(_, fingerprint) in &ranks {
            if self.counted.len() < MAX_COUNTED {
                self.counted.insert(fingerprint);
            }
        }
        if ranks.len() > self.max_hits {
            let first_left_out = *ranks.select_nth_unstable(self.max_hits).1;
            self.hits
                .retain(|pair, hit| rank(pair, hit) < first_left_out);
        }
    }

    /// Ends the first count. If hits were left out, it says how many, and is ready for a second.
    pub fn choose(&mut self) -> Option<u64> {
        if self.counted.is_empty() && self.hits.len() <= self.max_hits {
            return None;
        }
        self.trim();
        let left_out = std::mem::take(&mut self.counted).len() - self.hits.len();
        self.chosen = Some(self.hits.drain().map(|(pair, _)| pair).collect());
        Some(left_out as u64)
    }

    /// The answered ones first, then those that a host opened, and then by time.
    pub fn into_sorted(self) -> Vec<(Pair, Box<Hit>)> {
        let mut hits = Vec::from_iter(self.hits);
        hits.sort_by_cached_key(|(pair, hit)| {
            (
                Reverse((hit.is_answered(), hit.involvement())),
                hit.first(),
                *pair,
            )
        });
        hits
    }
}

fn fingerprint(pair: &Pair) -> u64 {
    let mut hasher = SipHasher13::new();
    pair.hash(&mut hasher);
    hasher.finish()
}
