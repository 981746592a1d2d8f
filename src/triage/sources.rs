//! How many sources an attack has, and whether they are real.

use std::net::IpAddr;

use foldhash::{HashMap, HashSet};
use itertools::Itertools;

use crate::attack::Vector;
use crate::attack::sample::{Sample, heaviest, weight_of};
use crate::base::address::{Address, IpRange};
use crate::base::keys::scramble_wide;
use crate::packet::{Addresses, Positions, Side};

const MAX_EXACT: usize = 200_000;
/// Fewer sources tell nothing by their number.
const MANY: usize = 500;

/// Counts addresses exactly up to [`MAX_EXACT`]. Then it keeps those whose hash starts with ever more
/// zeros, which is good to about one percent.
#[derive(Default)]
pub(super) struct Distinct {
    /// The hash of each kept address, with the number of the first packet that had the address.
    hashes: HashMap<u64, u64>,
    zeros: u32,
}

impl Distinct {
    /// Adds the sources of one family's packets in a batch. `number_of` gives the number of the
    /// packet at a position.
    #[inline(always)]
    pub fn add_all<A: Address>(
        &mut self,
        family: &Addresses<A>,
        packets: Positions,
        number_of: impl Fn(usize) -> u64,
    ) {
        let sources = &family.by_side[Side::Source];
        let packets = packets & family.positions;
        let Some(first) = packets.into_iter().next() else {
            return;
        };
        // Few packets reach the table, whether they all have one source or each has its own.
        let highest_hash = u64::MAX >> self.zeros;
        let mut notable = packets
            .filter(|position| sources[position] != sources[first])
            .filter(
                #[inline(always)]
                |position| hash_of(sources[position]) <= highest_hash,
            );
        notable.insert(first);
        for position in &notable {
            self.add(sources[position], number_of(position));
        }
    }

    #[inline(always)]
    fn add(&mut self, address: impl Address, packet_number: u64) {
        let hash = hash_of(address);
        if hash.leading_zeros() < self.zeros {
            return;
        }
        let first_number = self.hashes.entry(hash).or_insert(packet_number);
        *first_number = packet_number.min(*first_number);
        if self.hashes.len() > MAX_EXACT {
            self.zeros += 1;
            self.hashes
                .retain(|hash, _| hash.leading_zeros() >= self.zeros);
        }
    }

    /// Estimates the number of sources among the packets up to `packet_number`. The estimate never
    /// exceeds the number of packets.
    pub fn count_up_to(&self, packet_number: u64) -> u64 {
        let kept = self
            .hashes
            .values()
            .filter(|&&first| first <= packet_number);
        let estimate = (kept.count() as u64).saturating_mul(1 << self.zeros.min(63));
        estimate.min(packet_number)
    }
}

#[inline(always)]
fn hash_of(address: impl Address) -> u64 {
    scramble_wide(match address.ip() {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits().mixed(0),
    })
}

/// Says why the sources look forged, if they do. Reflectors are real servers, so only the samples
/// of the other vectors are looked at.
pub(super) fn why_forged(
    vectors: &[Vector],
    samples: &[Sample],
    sources: u64,
    packets: u64,
) -> Option<&'static str> {
    let is_reflected = |sample: &&Sample| {
        vectors
            .iter()
            .any(|vector| vector.is_reflected() && sample.packet.meets(&vector.rule))
    };
    let direct = samples
        .iter()
        .filter(|sample| !is_reflected(sample))
        .collect_vec();
    let weight = weight_of(direct.iter().copied());
    if weight < weight_of(samples) / 2.0 {
        return None;
    }
    let addresses = HashSet::from_iter(direct.iter().map(|sample| sample.packet.source));
    let impossible = addresses
        .iter()
        .filter(|&&address| is_impossible(address))
        .count();
    let networks = addresses
        .iter()
        .map(|&address| IpRange::around(address, if address.is_ipv4() { 16 } else { 32 }))
        .collect::<HashSet<_>>()
        .len();
    let hop_limits = heaviest(direct.iter().copied(), |packet| {
        Some(packet.shape.hop_limit)
    });
    if impossible * 50 > addresses.len() {
        Some("some are addresses that no packet can come from")
    } else if sources as usize >= MANY && sources as f64 >= 0.7 * packets as f64 {
        Some("nearly every packet has a new one")
    } else if networks >= MANY && hop_limits.first().is_some_and(|top| top.1 >= 0.9 * weight) {
        Some("they lie all over the internet, and yet their packets have the same hop limit")
    } else {
        None
    }
}

fn is_impossible(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => matches!(address.octets()[0], 0 | 127 | 224..),
        IpAddr::V6(address) => address.is_multicast() || address.is_loopback(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_count_is_exact_and_then_close() {
        let mut distinct = Distinct::default();
        (0..2000u32).for_each(|number| distinct.add(number / 2, u64::from(number) + 1));
        assert_eq!(distinct.count_up_to(2000), 1000);
        assert_eq!(distinct.count_up_to(500), 250);
        (0..1_200_000u32).for_each(|number| distinct.add(number, u64::from(number) + 2001));
        assert!(distinct.count_up_to(u64::MAX).abs_diff(1_200_000) < 12_000);
        assert!(distinct.hashes.len() <= MAX_EXACT);
    }
}
