//! The classic filter: each of a key's bits anywhere in the array.

use std::fmt;
use std::hash::Hash;
use std::sync::atomic::Ordering::Relaxed;

use siphasher::sip128::{Hasher128, SipHasher13};

use super::bits::BitArray;
use super::sizing::{self, Plan};
use crate::Result;
use crate::base::error::{Context, bail};
use crate::base::keys;
use crate::base::text::{grouped, scaled};

/// A Bloom filter for any keys that holds the false-positive rate it was made for.
///
/// The methods that take bytes give the same answers on every machine and in every release, and
/// are those that `bloomgate filter` uses. The others go through [`Hash`], which promises neither,
/// so use bytes for a filter that is stored. A key put in by one kind isn't found by the other.
pub struct ClassicFilter {
    pub(super) array: BitArray,
    pub(super) shape: Shape,
}

/// Everything but the bits.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Shape {
    pub bits: u64,
    pub hashes: u32,
    pub hasher: KeyHasher,
    pub planned_items: u64,
    pub planned_fp_rate: f64,
}

/// Keyed SipHash-1-3 with 128 bits of output.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct KeyHasher(pub(super) [u64; 2]);

impl KeyHasher {
    pub fn new(seed: Option<u64>) -> Self {
        Self(
            ["classic filter 0", "classic filter 1"]
                .map(|purpose| keys::derive(seed.unwrap_or_else(keys::random_seed), purpose)),
        )
    }

    pub fn of_bytes(self, key: &[u8]) -> [u64; 2] {
        SipHasher13::new_with_keys(self.0[0], self.0[1])
            .hash(key)
            .as_u64()
            .into()
    }

    fn of(self, key: &(impl Hash + ?Sized)) -> [u64; 2] {
        let mut hasher = SipHasher13::new_with_keys(self.0[0], self.0[1]);
        key.hash(&mut hasher);
        hasher.finish128().as_u64().into()
    }
}

impl Shape {
    /// A key's words and masks. Plain double hashing would give a small filter so few patterns that
    /// low rates are missed by far, so each step goes through SplitMix64's finalizer.
    fn places(&self, [start, step]: [u64; 2]) -> impl Iterator<Item = (usize, u64)> {
        (0..u64::from(self.hashes)).map(move |number| {
            let mut mixed = start.wrapping_add(number.wrapping_mul(step | 1));
            mixed = (mixed ^ mixed >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
            mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
            let bit = ((u128::from(mixed ^ mixed >> 31) * u128::from(self.bits)) >> 64) as u64;
            ((bit / 64) as usize, 1 << (bit % 64))
        })
    }
}

impl ClassicFilter {
    /// An empty filter sized by [`Plan::for_rate`], with a random hash key.
    ///
    /// # Errors
    /// When there is no such plan, or the system refuses the memory.
    pub fn new(items: u64, fp_rate: f64) -> Result<Self> {
        Self::with_hasher(items, fp_rate, KeyHasher::new(None))
    }

    /// As [`Self::new`], with a hash key that follows from `seed`. Filters made alike can be merged.
    ///
    /// # Errors
    /// As for [`Self::new`].
    pub fn with_seed(items: u64, fp_rate: f64, seed: u64) -> Result<Self> {
        Self::with_hasher(items, fp_rate, KeyHasher::new(Some(seed)))
    }

    pub(crate) fn with_hasher(items: u64, fp_rate: f64, hasher: KeyHasher) -> Result<Self> {
        let Plan { bits, hashes, .. } = Plan::for_rate(items, fp_rate)?;
        Self::empty(Shape {
            bits,
            hashes,
            hasher,
            planned_items: items,
            planned_fp_rate: fp_rate,
        })
    }

    pub(super) fn empty(shape: Shape) -> Result<Self> {
        let words = shape.bits.div_ceil(64).try_into().unwrap_or(usize::MAX);
        Ok(Self {
            array: BitArray::lazy(words).at(format_args!(
                "a filter of {}",
                scaled(shape.bits as f64 / 8.0, "B")
            ))?,
            shape,
        })
    }

    /// Adds a key. Other threads may insert and probe meanwhile.
    pub fn insert(&self, key: &(impl Hash + ?Sized)) {
        self.insert_hash(self.shape.hasher.of(key));
    }

    /// `false` means that the key was certainly never given to [`Self::insert`].
    pub fn may_contain(&self, key: &(impl Hash + ?Sized)) -> bool {
        self.has_hash(self.shape.hasher.of(key))
    }

    /// Adds a byte string. Other threads may insert and probe meanwhile.
    pub fn insert_bytes(&self, key: &[u8]) {
        self.insert_hash(self.shape.hasher.of_bytes(key));
    }

    /// `false` means that the bytes were certainly never given to [`Self::insert_bytes`].
    pub fn may_contain_bytes(&self, key: &[u8]) -> bool {
        self.has_hash(self.shape.hasher.of_bytes(key))
    }

    pub(crate) fn insert_hash(&self, hash: [u64; 2]) {
        // An atomic write waits for its line, so the misses are started together first.
        self.shape
            .places(hash)
            .for_each(|(word, _)| crate::base::cpu::prefetch(self.array.words(), word));
        self.shape
            .places(hash)
            .for_each(|(word, mask)| self.array.set(word, mask));
    }

    fn has_hash(&self, hash: [u64; 2]) -> bool {
        self.shape
            .places(hash)
            .all(|(word, mask)| self.array.has(word, mask))
    }

    /// Adds every key of `other`.
    ///
    /// # Errors
    /// When the two differ in size, hashes or hash key. The message says how.
    pub fn merge(&self, other: &Self) -> Result<()> {
        let (ours, theirs) = (self.shape, other.shape);
        let differences = [
            (ours.bits != theirs.bits)
                .then(|| format!("bits ({} and {})", grouped(ours.bits), grouped(theirs.bits))),
            (ours.hashes != theirs.hashes)
                .then(|| format!("hashes ({} and {})", ours.hashes, theirs.hashes)),
            (ours.hasher != theirs.hasher).then(|| "hash key (seed)".into()),
        ];
        if differences.iter().any(Option::is_some) {
            bail!(
                InvalidInput,
                "the filters differ in {}",
                itertools::join(differences.iter().flatten(), ", ")
            );
        }
        other
            .array
            .words()
            .iter()
            .enumerate()
            .for_each(|(at, word)| self.array.set(at, word.load(Relaxed)));
        Ok(())
    }

    /// The length of the bit array.
    pub fn bits(&self) -> u64 {
        self.shape.bits
    }

    /// The bits that a key sets.
    pub fn hashes(&self) -> u32 {
        self.shape.hashes
    }

    /// The items and the rate that the filter was made for.
    pub(crate) fn planned(&self) -> (u64, f64) {
        (self.shape.planned_items, self.shape.planned_fp_rate)
    }

    pub(crate) fn set_bits(&self) -> u64 {
        self.array
            .words()
            .iter()
            .map(|word| u64::from(word.load(Relaxed).count_ones()))
            .sum()
    }

    /// About how many distinct keys it holds. This reads the whole array.
    pub fn estimated_items(&self) -> f64 {
        sizing::items_from_fill(self.bits(), self.hashes(), self.set_bits())
    }

    /// The false-positive rate now. This reads the whole array.
    pub fn fp_rate(&self) -> f64 {
        sizing::fp_rate_from_fill(self.bits(), self.hashes(), self.set_bits())
    }
}

impl fmt::Debug for ClassicFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClassicFilter")
            .field("bits", &self.bits())
            .field("hashes", &self.hashes())
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn it_has_what_a_set_has_and_errs_at_the_promised_rate() {
        let mut rng = fastrand::Rng::with_seed(1);
        let set: HashSet<u64> = (0..20_000).map(|_| rng.u64(..1 << 20)).collect();
        for rate in [0.1, 0.01, 0.001] {
            let filter = ClassicFilter::with_seed(set.len() as u64, rate, 2).unwrap();
            set.iter().for_each(|key| filter.insert(key));
            assert!(set.iter().all(|key| filter.may_contain(key)));
            let measured = (1u64 << 20..2 << 20)
                .filter(|key| filter.may_contain(key))
                .count() as f64
                / f64::from(1 << 20);
            assert!(
                (measured / rate - 1.0).abs() < 0.15
                    && (measured / filter.fp_rate() - 1.0).abs() < 0.1,
                "{measured}, not {rate}"
            );
            assert!((filter.estimated_items() / set.len() as f64 - 1.0).abs() < 0.02);
        }
    }

    #[test]
    fn tiny_filters_hold_their_rates() {
        for (items, rate) in [1, 2, 5, 30]
            .into_iter()
            .flat_map(|items| [0.1, 0.001, 1e-12].map(|rate| (items, rate)))
        {
            let (mut false_positives, mut over) = (0, 0);
            for seed in 0..200 {
                let filter = ClassicFilter::with_seed(items, rate, seed).unwrap();
                (0..items).for_each(|key| filter.insert(&key));
                false_positives += (items..items + 1000)
                    .filter(|key| filter.may_contain(key))
                    .count();
                over += usize::from(filter.fp_rate() > rate);
            }
            assert!(
                false_positives as f64 <= 200_000.0 * rate && over <= 2,
                "{items} at {rate}: {false_positives}, {over}"
            );
        }
    }

    #[test]
    fn places_spread_evenly_past_32_bits() {
        let shape = Shape {
            bits: 1 << 36,
            hashes: 10,
            hasher: KeyHasher::new(Some(3)),
            planned_items: 1,
            planned_fp_rate: 0.5,
        };
        let (mut regions, mut low_bits) = ([0; 16], [0; 16]);
        for (word, mask) in (0..10_000).flat_map(|key| shape.places(shape.hasher.of(&key))) {
            regions[word >> 26] += 1;
            low_bits[mask.ilog2() as usize % 16] += 1;
        }
        assert!(
            regions
                .iter()
                .chain(&low_bits)
                .all(|count| (5900..6600).contains(count)),
            "{regions:?} {low_bits:?}"
        );
    }
}
