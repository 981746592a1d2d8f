//! The exact table: disjoint sorted ranges under a direct index.

use super::sweep::sweep;
use crate::base::address::{Address, IpRange};
use crate::base::cpu::prefetch;
use crate::base::pages::Pages;

/// A bucket with up to this many spans is searched without a branch.
const SHORT: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq, bytemuck::Zeroable)]
pub(crate) struct Span<A> {
    pub first: A,
    pub last: A,
    /// Never zero, which stands for no match.
    pub value: u32,
}

pub(crate) struct Table<A> {
    /// The spans, then `SHORT` that match nothing and let a search overshoot.
    padded: Pages<Span<A>>,
    /// For each value of an address's top bits, the first span that ends there or later.
    pub index: Pages<u32>,
    pub index_bits: u32,
}

impl<A: Address> Table<A> {
    /// Builds from `count` tagged ranges in order of their first address. Where the ranges with
    /// certain tags apply, `value` gives the table's value, or zero to leave a gap.
    pub(super) fn new(
        ranges: impl Iterator<Item = (A, A, u32)>,
        count: usize,
        mut value: impl FnMut(&[u32]) -> u32,
    ) -> Self {
        let mut padded = Pages::<Span<A>>::with_capacity(2 * count + SHORT);
        sweep(ranges, |first, last, tags| {
            match (value(tags), padded.last_mut()) {
                (0, _) => {}
                (value, Some(before)) if before.last.next() == first && before.value == value => {
                    before.last = last
                }
                (value, _) => padded.push(Span { first, last, value }),
            }
        });
        // IPv6 is allocated from a few corners of its space, so it needs more bits to spread out.
        let wanted = padded.len().next_power_of_two().ilog2() + if A::BITS == 32 { 0 } else { 3 };
        let index_bits = wanted.clamp(1, if A::BITS == 32 { 26 } else { 22 });
        let mut index = Pages::zeroed((1 << index_bits) + 1);
        for span in padded.iter() {
            index[span.last.top(index_bits) + 1] += 1;
        }
        let mut before = 0;
        for start in index.iter_mut() {
            before += *start;
            *start = before;
        }
        (0..SHORT).for_each(|_| {
            padded.push(Span {
                first: A::MAX,
                last: A::MAX,
                value: 0,
            })
        });
        Self {
            padded,
            index,
            index_bits,
        }
    }

    pub fn spans(&self) -> &[Span<A>] {
        &self.padded[..self.padded.len() - SHORT]
    }

    pub fn is_empty(&self) -> bool {
        self.padded.len() == SHORT
    }

    /// The value at `address`, or zero.
    #[inline(always)]
    pub fn get(&self, address: A) -> u32 {
        let bucket = address.top(self.index_bits);
        let (start, end) = (self.index[bucket] as usize, self.index[bucket + 1] as usize);
        let below = if end - start < SHORT {
            self.padded[start..start + SHORT - 1]
                .iter()
                .map(|span| usize::from(span.last < address))
                .sum()
        } else {
            self.padded[start..end].partition_point(|span| span.last < address)
        };
        let span = &self.padded[start + below];
        std::hint::select_unpredictable(span.first <= address, span.value, 0)
    }

    /// Gets both cache misses of each lookup under way for a whole batch.
    #[inline(always)]
    pub fn prefetch(&self, addresses: impl Iterator<Item = A> + Clone) {
        for address in addresses.clone() {
            prefetch(&self.index, address.top(self.index_bits));
        }
        for address in addresses {
            let start = self.index[address.top(self.index_bits)] as usize;
            prefetch(&self.padded, start);
            prefetch(&self.padded, start + SHORT - 1);
        }
    }
}

/// A table for each family.
pub(crate) struct Tables {
    pub v4: Table<u32>,
    pub v6: Table<u128>,
}

impl Tables {
    pub fn get(&self, address: std::net::IpAddr) -> u32 {
        match address {
            std::net::IpAddr::V4(address) => self.v4.get(address.into()),
            std::net::IpAddr::V6(address) => self.v6.get(address.into()),
        }
    }

    /// Every span with its value, in order.
    pub fn ranges(&self) -> impl Iterator<Item = (IpRange, u32)> {
        let v4 = self
            .v4
            .spans()
            .iter()
            .map(|span| (IpRange::V4(span.first, span.last), span.value));
        v4.chain(
            self.v6
                .spans()
                .iter()
                .map(|span| (IpRange::V6(span.first, span.last), span.value)),
        )
    }
}
