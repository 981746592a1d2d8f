//! Hash keys, and the cheap keyed hash for tables in which a collision costs only time.

use std::hash::{BuildHasher, Hasher, RandomState};

use siphasher::sip::SipHasher13;

/// A seed from the operating system's randomness.
pub(crate) fn random_seed() -> u64 {
    RandomState::new().hash_one(0u8)
}

/// The key for one `purpose`. Keys for different purposes tell nothing about each other.
pub(crate) fn derive(seed: u64, purpose: &str) -> u64 {
    let mut hasher = SipHasher13::new_with_keys(seed, 0);
    hasher.write(purpose.as_bytes());
    hasher.finish()
}

/// A keyed multiply hash, well mixed in every bit.
#[inline(always)]
pub(crate) fn mix(value: u64, key: u64) -> u64 {
    let product = u128::from(value ^ key) * 0x9e37_79b9_7f4a_7c15;
    ((product >> 64) as u64 ^ product as u64)
        .wrapping_mul(0xd6e8_feb8_6659_fd93)
        .rotate_left(32)
}

/// Maps a hash evenly onto `0..len`, for `len` up to 2^32.
#[inline(always)]
pub(crate) fn reduce(hash: u32, len: usize) -> usize {
    ((u64::from(hash) * len as u64) >> 32) as usize
}
