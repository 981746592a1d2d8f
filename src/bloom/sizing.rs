//! The arithmetic of size and error rate.
//!
//! ```
//! use bloomgate::bloom::sizing::Plan;
//!
//! let plan = Plan::for_rate(10_000_000_000, 0.0001)?;
//! assert_eq!((plan.bits / 100_000_000, plan.hashes), (1917, 13));
//! # Ok::<(), bloomgate::Error>(())
//! ```

use crate::Result;
use crate::base::error::bail;

pub(crate) const MAX_BITS: u64 = 1 << 62;
pub(crate) const MAX_HASHES: u32 = 64;
/// A key's hash has 128 bits, which bounds the rate of even the largest filter well below this.
pub(crate) const MIN_FP_RATE: f64 = 1e-15;
const BLOCKED_HASHES: u32 = 6;

/// The size of a filter, and what it gives once it holds the items that it was planned for.
#[derive(Debug, Clone, Copy, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Plan {
    /// The length of the bit array.
    pub bits: u64,
    /// The same, rounded up to bytes.
    pub bytes: u64,
    /// The bits that a key sets.
    pub hashes: u32,
    /// The expected share of absent keys that the filter lets through.
    pub fp_rate: f64,
}

impl Plan {
    /// The smallest classic filter that holds `fp_rate` with `items` keys.
    ///
    /// How many bits the keys set is a matter of luck, which counts in a small filter. So the rate
    /// is held even when the fill is three standard deviations high. Beyond the textbook size, that
    /// costs about 2.5% at a thousand keys, and under 0.1% at a million.
    ///
    /// # Errors
    /// When `items` is zero, the rate is not from 1e-15 to 0.5, or it would take over 2^62 bits.
    pub fn for_rate(items: u64, fp_rate: f64) -> Result<Self> {
        let holds = |bits: u64| {
            let hashes = best_hashes(bits, items);
            let load = f64::from(hashes) * items as f64 / bits as f64;
            let deviation = ((-load).exp() * (1.0 - (1.0 + load) * (-load).exp()).max(0.0)
                / bits as f64)
                .sqrt();
            (fill(bits, hashes, items) + 3.0 * deviation)
                .min(load)
                .powi(hashes as i32)
                <= fp_rate
        };
        Ok(Self::for_bits(items, fewest_bits(items, fp_rate, holds)?))
    }

    /// The best classic filter of `bits` for `items` keys.
    pub fn for_bits(items: u64, bits: u64) -> Self {
        let (bits, hashes) = (bits.max(1), best_hashes(bits.max(1), items));
        Self {
            bits,
            bytes: bits.div_ceil(8),
            hashes,
            fp_rate: classic_fp_rate(bits, hashes, items),
        }
    }

    /// As [`Self::for_rate`], for a [`BlockedFilter`](super::BlockedFilter) at its expected fill.
    ///
    /// # Errors
    /// As for [`Self::for_rate`].
    pub fn blocked_for_rate(items: u64, fp_rate: f64) -> Result<Self> {
        Ok(Self::blocked_for_bits(
            items,
            fewest_bits(items, fp_rate, |bits| {
                blocked_fp_rate(bits, items) <= fp_rate
            })?,
        ))
    }

    /// A [`BlockedFilter`](super::BlockedFilter) of `bits`, rounded up to words, for `items` keys.
    pub fn blocked_for_bits(items: u64, bits: u64) -> Self {
        let bits = bits.clamp(1, MAX_BITS).next_multiple_of(64);
        Self {
            bits,
            bytes: bits / 8,
            hashes: BLOCKED_HASHES,
            fp_rate: blocked_fp_rate(bits, items),
        }
    }
}

/// Bisects for the least size that `holds` the rate.
fn fewest_bits(items: u64, fp_rate: f64, holds: impl Fn(u64) -> bool) -> Result<u64> {
    if items == 0 || !(MIN_FP_RATE..=0.5).contains(&fp_rate) {
        bail!(
            InvalidInput,
            "a filter is planned for one item or more, at a false-positive rate from {MIN_FP_RATE:e} to 0.5"
        );
    }
    if !holds(MAX_BITS) {
        bail!(
            Limit,
            "{items} items at a rate of {fp_rate:e} would take more than 2^62 bits"
        );
    }
    let (mut too_few, mut enough) = (0, MAX_BITS);
    while enough - too_few > 1 {
        let middle = u64::midpoint(too_few, enough);
        *(if holds(middle) {
            &mut enough
        } else {
            &mut too_few
        }) = middle;
    }
    Ok(enough)
}

/// The better of the whole numbers on either side of ln 2 for each bit a key has.
fn best_hashes(bits: u64, items: u64) -> u32 {
    let below =
        ((bits as f64 / items as f64 * std::f64::consts::LN_2) as u32).clamp(1, MAX_HASHES - 1);
    below + u32::from(classic_fp_rate(bits, below + 1, items) < classic_fp_rate(bits, below, items))
}

/// The expected share of bits that are set.
fn fill(bits: u64, hashes: u32, items: u64) -> f64 {
    if items == 0 {
        0.0
    } else {
        -(f64::from(hashes) * items as f64 * (-1.0 / bits as f64).ln_1p()).exp_m1()
    }
}

/// The expected false-positive rate of a classic filter that holds `items`.
pub fn classic_fp_rate(bits: u64, hashes: u32, items: u64) -> f64 {
    fill(bits, hashes, items).powf(hashes.into())
}

/// The false-positive rate of a classic filter of which `set_bits` are set.
pub fn fp_rate_from_fill(bits: u64, hashes: u32, set_bits: u64) -> f64 {
    (set_bits as f64 / bits as f64).powf(hashes.into())
}

/// About how many distinct keys set that many bits. Infinite when every bit is set.
pub fn items_from_fill(bits: u64, hashes: u32, set_bits: u64) -> f64 {
    (-(set_bits as f64) / bits as f64).ln_1p().abs() * bits as f64 / f64::from(hashes)
}

/// The false-positive rate of a [`BlockedFilter`](super::BlockedFilter) of `bits` holding `items`.
pub fn blocked_fp_rate(bits: u64, items: u64) -> f64 {
    let load = items as f64 / (bits / 64).max(1) as f64;
    if load > 500.0 {
        return 1.0;
    }
    // The keys in a word are Poisson distributed, and the two halves of a word are independent.
    let mut chance = (-load).exp();
    let mut rate = 0.0;
    for keys in 1..1000 {
        chance *= load / f64::from(keys);
        rate += chance * half_word_rate(keys).powi(2);
    }
    rate
}

/// The chance that three picks among 32 bits are all set, after `keys` keys set three each.
fn half_word_rate(keys: i32) -> f64 {
    let clear = |bits: f64| (1.0 - bits / 32.0).powi(3 * keys);
    // By inclusion and exclusion, for picks that fall on one, two or three different bits.
    let one = 1.0 - clear(1.0);
    let two = 1.0 - 2.0 * clear(1.0) + clear(2.0);
    let three = 1.0 - 3.0 * clear(1.0) + 3.0 * clear(2.0) - clear(3.0);
    (one + 3.0 * 31.0 * two + 31.0 * 30.0 * three) / 1024.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_textbook_figures() {
        const ITEMS: u64 = 10_000_000_000;
        assert_eq!(
            format!(
                "{:.2}",
                Plan::for_rate(ITEMS, 0.0001).unwrap().bits as f64 / ITEMS as f64
            ),
            "19.17"
        );
        let twenty = Plan::for_bits(ITEMS, 20 * ITEMS);
        assert_eq!(
            (
                twenty.bytes,
                twenty.hashes,
                format!("{:.4}%", 100.0 * twenty.fp_rate)
            ),
            (25_000_000_000, 14, "0.0067%".into())
        );
        assert_eq!(
            format!("{:.1}%", 100.0 * Plan::for_bits(ITEMS, 8 * ITEMS).fp_rate),
            "2.2%"
        );
    }

    #[test]
    fn every_plan_holds_its_rate_and_the_blocked_layout_needs_more() {
        for items in [1, 2, 10, 1000, 1_000_000, 1 << 33] {
            for rate in [0.5, 0.1, 0.01, 1e-4, 1e-12] {
                let (classic, blocked) = (
                    Plan::for_rate(items, rate).unwrap(),
                    Plan::blocked_for_rate(items, rate).unwrap(),
                );
                assert!(
                    classic.fp_rate <= rate && blocked.fp_rate <= rate,
                    "{items} at {rate}"
                );
                assert!(
                    items < 1_000_000
                        || classic.fp_rate > 0.9 * rate && blocked.bits > classic.bits,
                    "{items} at {rate}"
                );
            }
        }
        assert!(
            [
                (0, 0.1),
                (1, 0.0),
                (1, 1.0),
                (1, f64::NAN),
                (u64::MAX, 0.01)
            ]
            .iter()
            .all(|&(items, rate)| Plan::for_rate(items, rate).is_err())
        );
        assert_eq!(
            [12, 16].map(|bits| format!("{:.2}", 100.0 * blocked_fp_rate(bits << 20, 1 << 20))),
            ["1.06", "0.41"]
        );
    }
}
