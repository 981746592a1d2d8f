//! The probabilistic stage, which clears most addresses without touching the exact table.
//!
//! Small IPv4 ranges go into the Bloom filter host by host. IPv6 ranges go in rounded to /64 or to
//! one shorter length. Anything wider marks a cover bitmap of the top bits of the address. So the
//! cost of a probe doesn't depend on which prefix lengths the lists use.

use std::ops::RangeInclusive;
use std::sync::atomic::Ordering::Relaxed;

use super::table::Tables;
use crate::base::address::{Address, IpRange};
use crate::bloom::{BitArray, BlockedFilter};

/// About 0.4% false positives.
const BITS_PER_KEY: f64 = 16.0;
/// Sets the key of a short IPv6 prefix apart from those of IPv4 hosts and of all but multicast /64s.
const WIDE_V6: u64 = 0xffff << 48;
/// Ranges are spelled out in many keys only while that adds no more than this many: 512 KiB.
const MOST_SPELLED_OUT: u128 = 1 << 18;

pub(crate) struct Screen {
    pub filter: BlockedFilter,
    /// For IPv4, then IPv6.
    pub covers: [Cover; 2],
    pub grain: Grain,
}

/// One bit for each value of the top bits of an address.
pub(crate) struct Cover {
    pub words: BitArray,
    pub bits: u32,
}

/// How finely a screen follows its ranges. A coarse one lets more of their neighbours through.
#[derive(Clone, Copy)]
pub(crate) struct Grain {
    /// The most keys for a range of IPv4 hosts.
    most_hosts: u32,
    /// The shorter length for IPv6: 48, or 32 when some range is too wide for that.
    pub wide_len: u32,
}

/// How a range enters the screen.
enum Mark {
    Keys(RangeInclusive<u64>),
    /// A family's cover, and the top 32 bits of the first and last address.
    Cover(usize, u32, u32),
}

impl Grain {
    fn of(blocked: &Tables) -> Self {
        let v4_widths = blocked.v4.spans().iter().map(|span| span.last - span.first);
        let more_hosts: u128 = v4_widths.filter(|&width| width < 256).map(u128::from).sum();
        let fits_48 = blocked
            .v6
            .spans()
            .iter()
            .all(|span| (span.last >> 80) - (span.first >> 80) < 16);
        Self {
            most_hosts: if more_hosts <= MOST_SPELLED_OUT {
                256
            } else {
                4
            },
            wide_len: if fits_48 { 48 } else { 32 },
        }
    }

    #[inline(always)]
    fn mark(self, range: IpRange) -> Mark {
        match range {
            IpRange::V4(first, last) if last - first < self.most_hosts => {
                Mark::Keys(first.into()..=last.into())
            }
            IpRange::V4(first, last) => Mark::Cover(0, first, last),
            IpRange::V6(first, last) => match (self.keys(first), self.keys(last)) {
                ([first, _], [last, _]) if last - first < 4 => Mark::Keys(first..=last),
                ([_, first], [_, last]) if last - first < 16 => Mark::Keys(first..=last),
                _ => Mark::Cover(1, first.head(), last.head()),
            },
        }
    }

    /// The keys of an address's /64 and of its shorter prefix.
    #[inline(always)]
    fn keys(self, address: u128) -> [u64; 2] {
        let high = (address >> 64) as u64;
        [high, WIDE_V6 | high >> (64 - self.wide_len)]
    }
}

impl Screen {
    /// A screen for the `blocked` addresses, with room for `spare_keys` more.
    pub fn new(blocked: &Tables, spare_keys: usize, seed: u64) -> Self {
        let (mut keys, mut wide) = (Vec::with_capacity(blocked.v4.spans().len()), Vec::new());
        let (mut v6_keys, grain) = (Vec::<u64>::new(), Grain::of(blocked));
        blocked
            .ranges()
            .for_each(|(range, _)| match (grain.mark(range), range) {
                (Mark::Keys(hosts), IpRange::V4(..)) => {
                    hosts.for_each(|host| keys.push(host as u32))
                }
                (Mark::Keys(prefixes), IpRange::V6(..)) => v6_keys.extend(prefixes),
                (Mark::Cover(family, first, last), _) => wide.push((family, first, last)),
            });
        v6_keys.dedup();
        let mut filter =
            BlockedFilter::with_seed(keys.len() + v6_keys.len() + spare_keys, BITS_PER_KEY, seed);
        filter.extend(&keys);
        filter.extend(&v6_keys);
        // With 256 to 512 bits a range, rounding the ends outwards adds under 0.4% of the space.
        let covers = [0, 1].map(|family| {
            let ranges = wide.iter().filter(|range| range.0 == family).count() + spare_keys / 64;
            let bits = ranges
                .checked_ilog2()
                .map_or(6, |log| (log + 9).clamp(20, 24));
            Cover {
                words: BitArray::new(1 << (bits - 6)),
                bits,
            }
        });
        wide.into_iter()
            .for_each(|(family, first, last)| covers[family].set(first, last));
        // Room is left for few keys a ban, so a banned network goes into the cover.
        Self {
            filter,
            covers,
            grain: Grain {
                most_hosts: 4,
                ..grain
            },
        }
    }

    /// Adds a range while other threads probe.
    pub(super) fn insert(&self, range: IpRange) {
        match self.grain.mark(range) {
            Mark::Keys(keys) => keys.for_each(|key| self.filter.insert(key)),
            Mark::Cover(family, first, last) => self.covers[family].set(first, last),
        }
    }

    pub fn size_bytes(&self) -> usize {
        self.filter.size_bytes()
            + self
                .covers
                .iter()
                .map(|cover| size_of_val(cover.words.words()))
                .sum::<usize>()
    }

    #[inline]
    pub(super) fn may_contain_v4(&self, addresses: &[u32], answers: &mut [bool]) {
        self.filter.may_contain_batch(addresses, answers);
        self.covers[0].add_to(addresses, answers);
    }

    pub(super) fn may_contain_v6(&self, addresses: &[u128], answers: &mut [bool]) {
        const CHUNK: usize = 32;
        let (mut keys, mut found) = ([[0; 2]; CHUNK], [[false; 2]; CHUNK]);
        for (addresses, answers) in addresses.chunks(CHUNK).zip(answers.chunks_mut(CHUNK)) {
            keys.iter_mut()
                .zip(addresses)
                .for_each(|(keys, &address)| *keys = self.grain.keys(address));
            self.filter.may_contain_batch(
                keys[..addresses.len()].as_flattened(),
                found[..addresses.len()].as_flattened_mut(),
            );
            answers
                .iter_mut()
                .zip(found)
                .for_each(|(answer, [narrow, wide])| *answer = narrow | wide);
        }
        self.covers[1].add_to(addresses, answers);
    }
}

impl Cover {
    /// The words and masks that stand for the addresses whose top 32 bits are `first` to `last`.
    fn masks(&self, first: u32, last: u32) -> impl Iterator<Item = (usize, u64)> + use<> {
        let (first, last) = (first.top(self.bits), last.top(self.bits));
        (first / 64..=last / 64).map(move |word| {
            (
                word,
                (u64::MAX << first.saturating_sub(64 * word))
                    & (u64::MAX >> (64 * word + 63).saturating_sub(last)),
            )
        })
    }

    fn set(&self, first: u32, last: u32) {
        self.masks(first, last)
            .for_each(|(word, mask)| self.words.set(word, mask));
    }

    #[inline(always)]
    fn add_to<A: Address>(&self, addresses: &[A], answers: &mut [bool]) {
        let (words, bits) = (self.words.words(), self.bits);
        for (answer, address) in answers.iter_mut().zip(addresses) {
            let bit = address.top(bits);
            *answer |= words[bit / 64].load(Relaxed) >> (bit % 64) & 1 != 0;
        }
    }
}
