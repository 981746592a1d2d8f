//! Works out where the flows of some records most likely are, and fetches that memory early.
//!
//! A packet needs two cache lines, its bucket and then its slot, and in a large cache both are far
//! away. So a group of records takes two passes. The first reads their buckets and notes a slot for
//! each, and the second counts them in. Each pass fetches its lines well ahead. It does so in
//! bursts, because only fetches that stand together share the wait for the page table.

use super::index::Home;
use super::record::Record;
use super::shard::Tables;
use super::store::Store;
use crate::base::cpu::prefetch_far_ahead;

/// The most records that have hints at one time.
pub(super) const GROUP: usize = 512;
/// How many lines are fetched together.
const BURST: usize = 8;
/// A line is fetched this many records before its turn.
const AHEAD: usize = 48;
/// The addresses of an IPv6 flow are fetched later, since its slot says where they are.
const V6_AHEAD: usize = 16;
/// Fetching runs on beyond a group's end, where old hints do no harm.
const LEN: usize = GROUP + AHEAD + BURST;

/// The hints for one group of records, by their positions in it.
pub(super) struct Hints {
    homes: [Home; LEN],
    /// Positions in the [`Store`].
    guesses: [u32; LEN],
}

impl Hints {
    pub fn new() -> Box<Self> {
        Box::new(Self {
            homes: [Home::default(); LEN],
            guesses: [0; LEN],
        })
    }

    /// The first pass, over no more than [`GROUP`] records.
    #[inline(always)]
    pub fn fill(&mut self, tables: &Tables, records: &[Record]) {
        let Tables { index, store, .. } = tables;
        let records = &records[..records.len().min(GROUP)];
        for (home, record) in self.homes.iter_mut().zip(records) {
            *home = index.home(record.hash);
        }
        for &home in &self.homes[..AHEAD] {
            index.prefetch(home);
        }
        for (at, record) in records.iter().enumerate() {
            if at.is_multiple_of(BURST) {
                for &home in &self.homes[at + AHEAD..][..BURST] {
                    index.prefetch(home);
                }
            }
            let home = self.homes[at];
            let slot = index.guess(home, record.hash);
            self.guesses[at] = store.position(home.shard as usize, slot) as u32;
        }
        for &guess in &self.guesses[..AHEAD] {
            store.prefetch(guess as usize);
        }
    }

    /// Fetches what the second pass needs soon after the record at `at`.
    #[inline(always)]
    pub fn fetch_ahead(&self, store: &Store, records: &[Record], at: usize) {
        if !at.is_multiple_of(BURST) {
            return;
        }
        for &guess in &self.guesses[at + AHEAD..][..BURST] {
            store.prefetch(guess as usize);
        }
        for &guess in &self.guesses[at + V6_AHEAD..][..BURST] {
            store.prefetch_v6_addresses(guess as usize);
        }
        // The next group's records come from another core, two to a line.
        for offset in (0..BURST).step_by(2) {
            prefetch_far_ahead(records, at + GROUP + offset);
        }
    }

    /// The number of a record's shard among those of its worker.
    #[inline(always)]
    pub fn shard(&self, at: usize) -> usize {
        self.homes[at].shard as usize
    }

    /// The likely position of a record's flow. It may be out of date, or beyond the store.
    #[inline(always)]
    pub fn guess(&self, at: usize) -> usize {
        self.guesses[at] as usize
    }
}
