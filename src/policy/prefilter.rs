//! The probabilistic stage, which clears most addresses without touching an exact table.
//!
//! Every host goes into the Bloom filter, and so do the /48s or /32s that IPv6 ranges lie in. Other
//! ranges mark a cover: a bitmap of the top bits of an address. So the cost of a probe doesn't
//! depend on which prefix lengths the lists use.

use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::family::Family;
use super::ranges::RangeTable;
use super::sets::ListSet;
use crate::base::address::{Address, IpRange};
use crate::base::keys;
use crate::base::spans::Span;
use crate::bloom::{BitArray, BlockedFilter, Probes};
use crate::list::List;
use crate::packet::{BATCH, Positions};

/// About 0.4% false positives.
const BITS_PER_KEY: f64 = 16.0;
/// An IPv6 range that lies in more networks than this marks the cover instead.
const MAX_NETWORKS: u64 = 16;

pub(crate) struct Prefilter {
    pub filter: BlockedFilter,
    pub v4_cover: Cover,
    pub v6_cover: Cover,
    /// Turns IPv6 addresses and networks into keys of the filter.
    pub fingerprint_key: u64,
    /// The length of those networks: 48, or 32 when some range is too wide for that.
    pub network_len: u32,
}

impl Prefilter {
    /// Marks the hosts of `lists` and the blocked ranges, or with `has_rules` all ranges, and leaves room for `spare_keys` more.
    pub(super) fn new(
        lists: &[Arc<List>],
        v4_ranges: &RangeTable<u32>,
        v6_ranges: &RangeTable<u128>,
        has_rules: bool,
        spare_keys: usize,
        seed: u64,
    ) -> io::Result<Self> {
        let fits_48 =
            marked(v6_ranges, has_rules).all(|span| networks(span.first, span.last, 48).is_some());
        let network_len = if fits_48 { 48 } else { 32 };
        let mut key_count = spare_keys;
        let mut wide_v6 = 0;
        for span in marked(v6_ranges, has_rules) {
            match networks(span.first, span.last, network_len) {
                Some(networks) => key_count += networks.count(),
                None => wide_v6 += 1,
            }
        }
        key_count += lists
            .iter()
            .map(|list| list.v4.hosts.len() + list.v6.hosts.len())
            .sum::<usize>();

        let spare_ranges = spare_keys / 64;
        let mut prefilter = Self {
            filter: BlockedFilter::try_with_seed(key_count, BITS_PER_KEY, seed)?,
            v4_cover: Cover::new(marked(v4_ranges, has_rules).count() + spare_ranges)?,
            v6_cover: Cover::new(wide_v6 + spare_ranges)?,
            fingerprint_key: keys::derive(seed, "fingerprints"),
            network_len,
        };
        for list in lists {
            prefilter.add_hosts::<u32>(list);
            prefilter.add_hosts::<u128>(list);
        }
        for span in marked(v4_ranges, has_rules) {
            prefilter.insert(IpRange::V4(span.first, span.last));
        }
        for span in marked(v6_ranges, has_rules) {
            prefilter.insert(IpRange::V6(span.first, span.last));
        }
        Ok(prefilter)
    }

    fn add_hosts<A: Family>(&mut self, list: &List) {
        let mut keys = Vec::new();
        for hosts in A::entries(list).hosts.read().hosts.chunks(4096) {
            keys.clear();
            keys.extend(
                hosts
                    .iter()
                    .map(|host| host.address.fingerprint(self.fingerprint_key)),
            );
            self.filter.extend(&keys);
        }
    }

    /// Adds a range, while other threads may probe.
    pub(super) fn insert(&self, range: IpRange) {
        match range {
            IpRange::V4(first, last) if first == last => self.filter.insert(first),
            IpRange::V4(first, last) => self.v4_cover.mark(first, last),
            IpRange::V6(first, last) if first == last => {
                self.filter.insert(first.fingerprint(self.fingerprint_key));
            }
            IpRange::V6(first, last) => match networks(first, last, self.network_len) {
                Some(networks) => {
                    for network in networks {
                        self.filter.insert(self.network_key(network));
                    }
                }
                None => self.v6_cover.mark(first.head(), last.head()),
            },
        }
    }

    #[inline(always)]
    fn network_key(&self, network: u64) -> u32 {
        u128::from(network).fingerprint(self.fingerprint_key)
    }

    pub fn size_bytes(&self) -> usize {
        self.filter.size_bytes() + self.v4_cover.size_bytes() + self.v6_cover.size_bytes()
    }

    /// Those of the positions `among` whose addresses may be blocked. The others certainly are not.
    #[inline(always)]
    pub(super) fn probe_v4(
        &self,
        addresses: &[u32],
        among: Positions,
        scratch: &mut Scratch,
    ) -> Positions {
        let Scratch {
            probes,
            cover_words,
            cover_places,
            answers,
            ..
        } = scratch;
        let addresses = &addresses[..addresses.len().min(BATCH)];
        let cover = self.v4_cover.view();
        for (place, &address) in cover_places.iter_mut().zip(addresses) {
            *place = cover.place_of(address);
        }
        self.filter.probe(addresses, probes, |at| {
            cover_words[at] = cover.word_at(cover_places[at])
        });
        for (at, &address) in addresses.iter().enumerate() {
            answers[at] = probes.may_contain(at) | cover.is_marked(address, cover_words[at]);
        }
        among.filter(|position| answers[position])
    }

    /// As [`Self::probe_v4`]. Each address takes two probes: for itself, and for its network.
    #[inline(always)]
    pub(super) fn probe_v6(
        &self,
        addresses: &[u128],
        among: Positions,
        scratch: &mut Scratch,
    ) -> Positions {
        let Scratch {
            probes,
            cover_words,
            halves: [highs, lows],
            keys,
            answers,
            ..
        } = scratch;
        let cover = self.v6_cover.view();
        for (row, position) in among.into_iter().enumerate() {
            let address = addresses[position];
            highs[row % BATCH] = (address >> 64) as u64;
            lows[row % BATCH] = address as u64;
            cover_words[row % BATCH] = cover.word_at(cover.place_of(address.head()));
        }
        let mut positions = among.into_iter();
        for start in (0..among.len()).step_by(BATCH / 2) {
            // Some stale rows are taken along, so that the vector loops have no remainder.
            let len = (BATCH / 2).min(among.len() - start).next_multiple_of(8);
            let (host_keys, network_keys) = keys[..2 * len].split_at_mut(len);
            for row in 0..len {
                let address = u128::from(highs[start + row]) << 64 | u128::from(lows[start + row]);
                host_keys[row] = address.fingerprint(self.fingerprint_key);
                network_keys[row] = self.network_key(network_of(address, self.network_len));
            }
            self.filter.probe(&keys[..2 * len], probes, |_| {});
            let mut by_row = [false; BATCH / 2];
            for (row, answer) in by_row[..len].iter_mut().enumerate() {
                let head = (highs[start + row] >> 32) as u32;
                *answer = probes.may_contain(row)
                    | probes.may_contain(len + row)
                    | cover.is_marked(head, cover_words[start + row]);
            }
            for (&answer, position) in by_row[..len].iter().zip(&mut positions) {
                answers[position] = answer;
            }
        }
        among.filter(|position| answers[position])
    }
}

/// What the probes of one batch work in.
pub(crate) struct Scratch {
    probes: Probes<BATCH>,
    cover_places: [u32; BATCH],
    cover_words: [u64; BATCH],
    /// The upper and the lower halves of the IPv6 addresses, and the filter's keys for them.
    halves: [[u64; BATCH]; 2],
    keys: [u32; BATCH],
    answers: [bool; BATCH],
}

impl Scratch {
    pub(super) fn new() -> Self {
        Self {
            probes: Probes::new(),
            cover_places: [0; BATCH],
            cover_words: [0; BATCH],
            halves: [[0; BATCH]; 2],
            keys: [0; BATCH],
            answers: [false; BATCH],
        }
    }
}

fn marked<A: Address>(ranges: &RangeTable<A>, has_rules: bool) -> impl Iterator<Item = &Span<A>> {
    ranges
        .spans()
        .iter()
        .filter(move |span| has_rules || ListSet(span.value).blocks())
}

#[inline(always)]
fn network_of(address: u128, len: u32) -> u64 {
    (address >> 64) as u64 >> (64 - len)
}

/// The networks of length `len` that a range lies in, unless they are too many.
fn networks(first: u128, last: u128, len: u32) -> Option<RangeInclusive<u64>> {
    let networks = network_of(first, len)..=network_of(last, len);
    (networks.end() - networks.start() < MAX_NETWORKS).then_some(networks)
}

/// One bit for each value of the top bits of an address.
pub(crate) struct Cover {
    pub marks: BitArray,
    pub top_bits: u32,
}

impl Cover {
    fn new(ranges: usize) -> io::Result<Self> {
        // With 64 to 128 bits a range, rounding the ends outwards adds about 1% of all addresses.
        let top_bits = ranges
            .checked_ilog2()
            .map_or(6, |log| (log + 7).clamp(20, 24));
        Ok(Self {
            marks: BitArray::populated(1 << (top_bits - 6))?,
            top_bits,
        })
    }

    fn size_bytes(&self) -> usize {
        size_of_val(self.marks.words())
    }

    /// Marks the addresses whose top 32 bits are from `first` to `last`.
    fn mark(&self, first: u32, last: u32) {
        let first_bit = first.top(self.top_bits);
        let last_bit = last.top(self.top_bits);
        for word in first_bit / 64..=last_bit / 64 {
            let from_first = u64::MAX << first_bit.saturating_sub(64 * word);
            let up_to_last = u64::MAX >> (64 * word + 63).saturating_sub(last_bit);
            self.marks.set(word, from_first & up_to_last);
        }
    }

    #[inline(always)]
    fn view(&self) -> CoverView<'_> {
        CoverView {
            words: self.marks.words(),
            shift: 32 - self.top_bits,
        }
    }
}

/// A cover as a loop wants it. Its methods take the top 32 bits of an address.
#[derive(Clone, Copy)]
struct CoverView<'a> {
    words: &'a [AtomicU64],
    shift: u32,
}

impl CoverView<'_> {
    #[inline(always)]
    fn place_of(self, head: u32) -> u32 {
        (head >> self.shift) / 64
    }

    #[inline(always)]
    fn word_at(self, place: u32) -> u64 {
        self.words[place as usize].load(Relaxed)
    }

    #[inline(always)]
    fn is_marked(self, head: u32, word: u64) -> bool {
        word >> ((head >> self.shift) % 64) & 1 != 0
    }
}
