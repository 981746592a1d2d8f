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

/// MurmurHash3's finalizer: a bijection in which every input bit moves every output bit.
#[inline(always)]
pub(crate) fn scramble(mut value: u32) -> u32 {
    value = (value ^ (value >> 16)).wrapping_mul(0x85eb_ca6b);
    value = (value ^ (value >> 13)).wrapping_mul(0xc2b2_ae35);
    value ^ (value >> 16)
}

/// As [`scramble`], for 64 bits. Unlike [`mix`] it needs no 128-bit product, so BPF has it too.
#[inline(always)]
pub(crate) fn scramble_wide(mut value: u64) -> u64 {
    value = (value ^ (value >> 33)).wrapping_mul(0xff51_afd7_ed55_8ccd);
    value = (value ^ (value >> 33)).wrapping_mul(0xc4ce_b9fe_1a85_ec53);
    value ^ (value >> 33)
}

/// Maps a hash evenly onto `0..len`, for `len` up to 2^32.
#[inline(always)]
pub(crate) fn reduce(hash: u32, len: usize) -> usize {
    ((u64::from(hash) * len as u64) >> 32) as usize
}
