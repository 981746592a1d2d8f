//! The arithmetic of size and error rate.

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
