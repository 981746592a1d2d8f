//! The distinct addresses of a capture: gathered as they come, and packed as the gaps between them.

use crate::base::address::Address;
use crate::base::keys;
use crate::packet::BATCH;

/// Most packets repeat an address of a moment ago.
const RECENT_SLOTS: usize = 1 << 16;
/// A capture with more, for one family, gets no entry and is read at every hunt.
pub(super) const MAX_BYTES: usize = 32 << 20;

pub(super) struct AddressSet<A> {
    /// The last address that came to each slot. It is in `all`.
    recent: Box<[A]>,
    /// With repeats, which are taken out whenever it has doubled.
    all: Vec<A>,
    tidy_len: usize,
    key: u64,
}

impl<A: Address> AddressSet<A> {
    pub fn new() -> Self {
        Self {
            recent: vec![A::default(); RECENT_SLOTS].into(),
            all: Vec::new(),
            tidy_len: 0,
            key: keys::random_seed(),
        }
    }

    pub fn clear(&mut self) {
        self.recent.fill(A::default());
        self.all.clear();
        self.tidy_len = 0;
    }

    pub fn is_too_large(&self) -> bool {
        self.tidy_len * size_of::<A>() > MAX_BYTES
    }

    /// Adds at most [`BATCH`] addresses.
    pub fn add(&mut self, addresses: impl Iterator<Item = A>) {
        if self.is_too_large() {
            return;
        }
        let mut len = self.all.len();
        self.all.resize(len + BATCH, A::default());
        for address in addresses {
            let slot = &mut self.recent
                [keys::scramble(address.fingerprint(self.key)) as usize % RECENT_SLOTS];
            // No branch: write each one, and move on only from those that are new. An empty slot
            // looks as if it held the zero address, so that one always counts as new.
            self.all[len] = address;
            len += usize::from((*slot != address) | (address == A::default()));
            *slot = address;
        }
        self.all.truncate(len);
        if len > 2 * self.tidy_len.max(1 << 19) {
            self.tidy();
        }
    }

    fn tidy(&mut self) {
        self.all.sort_unstable();
        self.all.dedup();
        self.tidy_len = self.all.len();
    }

    /// Each address as its distance from the one before, in LEB128.
    pub fn packed(&mut self) -> Vec<u8> {
        self.tidy();
        let mut packed = Vec::with_capacity(3 * self.all.len());
        let mut previous = 0u128;
        for &address in &self.all {
            let mut gap = address.into() - previous;
            while gap >= 0x80 {
                packed.push(gap as u8 | 0x80);
                gap >>= 7;
            }
            packed.push(gap as u8);
            previous = address.into();
        }
        packed
    }
}

/// The addresses that [`AddressSet::packed`] has packed.
pub(super) fn unpacked(mut packed: &[u8]) -> impl Iterator<Item = u128> {
    let mut address = 0u128;
    std::iter::from_fn(move || {
        let (gap, len) = short_gap(packed).or_else(|| any_gap(packed))?;
        packed = &packed[len..];
        address = address.wrapping_add(gap);
        Some(address)
    })
}

/// The first gap, and how many bytes it takes.
fn any_gap(packed: &[u8]) -> Option<(u128, usize)> {
    let len = 1 + packed.iter().position(|&byte| byte < 0x80)?;
    let digits = packed[..len].iter().rev();
    Some((
        digits.fold(0, |gap, &digit| gap << 7 | u128::from(digit & 0x7f)),
        len,
    ))
}

/// As [`any_gap`] for a gap within eight bytes, with no branch on its length, which is at random.
#[inline(always)]
fn short_gap(packed: &[u8]) -> Option<(u128, usize)> {
    let word = u64::from_le_bytes(*packed.first_chunk()?);
    let ends = std::num::NonZero::new(!word & 0x8080_8080_8080_8080)?;
    let last_bit = ends.trailing_zeros();
    let mut gap = word & u64::MAX >> (63 - last_bit);
    // Close up the digits of seven bits: in pairs, in fours, and then all eight.
    gap = gap & 0x007f_007f_007f_007f | (gap & 0x7f00_7f00_7f00_7f00) >> 1;
    gap = gap & 0x0000_3fff_0000_3fff | (gap & 0x3fff_0000_3fff_0000) >> 2;
    gap = gap & 0x0000_0000_0fff_ffff | (gap & 0x0fff_ffff_0000_0000) >> 4;
    Some((gap.into(), last_bit as usize / 8 + 1))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn check<A: Address>(mut random: impl FnMut() -> A) {
        let mut set = AddressSet::new();
        for batches in [300, 0, 1, 40] {
            set.clear();
            let mut twin = BTreeSet::<u128>::new();
            for _ in 0..batches {
                let batch: Vec<A> = (0..100).map(|_| random()).collect();
                set.add(batch.iter().copied());
                twin.extend(batch.into_iter().map(Into::into));
            }
            assert!(unpacked(&set.packed()).eq(twin));
        }
    }

    #[test]
    fn gives_back_what_an_ordered_set_holds() {
        let mut rng = fastrand::Rng::with_seed(1);
        check(|| (rng.u32(..) >> rng.u32(..32)).wrapping_sub(1));
        check(|| (rng.u128(..) >> rng.u32(..128)).wrapping_sub(1));
    }
}
