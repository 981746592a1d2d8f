//! The lock-free bit array under every filter.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::base::pages::Pages;

/// Bits in 64-bit atomic words.
///
/// Every access is `Relaxed`. Shared access only ever sets bits, so no thread can see a bit go back
/// to zero, and a probe finds every insert that happened before it. Whatever told the probing
/// thread of the insert (a channel, a join, a swapped pointer) provides that ordering.
pub(crate) struct BitArray {
    words: Pages<AtomicU64>,
}

impl BitArray {
    /// An array that will all be used, or the system's refusal.
    pub fn populated(words: usize) -> io::Result<Self> {
        Ok(Self {
            words: Pages::populated(words)?,
        })
    }

    /// An array whose memory is taken only as it is touched, or the system's refusal.
    pub fn lazy(words: usize) -> io::Result<Self> {
        Ok(Self {
            words: Pages::try_zeroed(words)?,
        })
    }

    #[inline(always)]
    pub fn words(&self) -> &[AtomicU64] {
        &self.words
    }

    /// Sets the bits of `mask` in one word.
    #[inline(always)]
    pub fn set(&self, word: usize, mask: u64) {
        // Not writing when there is nothing to set keeps the cache line shared between cores.
        if !self.has(word, mask) {
            self.words[word].fetch_or(mask, Relaxed);
        }
    }

    /// As [`Self::set`] with no atomic instruction.
    #[inline(always)]
    pub fn set_exclusive(&mut self, word: usize, mask: u64) {
        *self.words[word].get_mut() |= mask;
    }

    /// Whether one word has every bit of `mask`.
    #[inline(always)]
    pub fn has(&self, word: usize, mask: u64) -> bool {
        self.words[word].load(Relaxed) & mask == mask
    }
}
