//! What the XDP program has counted and sampled.

use std::net::IpAddr;

use aya::Ebpf;
use aya::maps::{MapData, PerCpuArray, PerCpuHashMap, RingBuf};

use super::{OwnedArray, failed, take_map};
use crate::Result;
use crate::base::address::Address;
use crate::list::ListSet;
use crate::policy::Match;

const DOING: &str = "reading the kernel's counts";
const FIRST_SETS: usize = 128;

pub(crate) struct Counters {
    settings: OwnedArray<[u32; 2]>,
    sides: u32,
    tick: u32,
    totals: PerCpuArray<MapData, [u64; 5 + 4 * FIRST_SETS]>,
    drops: PerCpuHashMap<MapData, u64, [u64; 2]>,
    samples: RingBuf<MapData>,
}

/// Everything since the program was loaded.
#[derive(Debug, Default)]
pub(crate) struct Counts {
    pub unparsed: u64,
    /// Packets from addresses that the rate limit kept from being sampled.
    pub unsampled: u64,
    /// Packets and bytes, by the lists of the source and destination. Beyond 16,384 combinations
    /// of lists, drops are counted under none.
    pub drops: Vec<([ListSet; 2], [u64; 2])>,
}

/// A dropped packet, with what its blocked address has sent since its last sample.
#[derive(Debug)]
pub(crate) struct Sample {
    pub addresses: [IpAddr; 2],
    pub sets: [ListSet; 2],
    pub packets: u64,
    pub bytes: u64,
}

impl Counters {
    pub(super) fn new(ebpf: &mut Ebpf, judged: Match) -> Result<Self> {
        let mut counters = Self {
            settings: take_map(ebpf, "settings")?,
            sides: judged.sides().map(|side| 1 << side).sum(),
            tick: 0,
            totals: take_map(ebpf, "totals")?,
            drops: take_map(ebpf, "drops")?,
            samples: take_map(ebpf, "samples")?,
        };
        counters.tick()?;
        Ok(counters)
    }

    /// Gives each CPU a new allowance of 100 samples.
    pub fn tick(&mut self) -> Result<()> {
        self.tick = self.tick.wrapping_add(1);
        self.settings
            .set(0, [self.sides, self.tick], 0)
            .map_err(failed(DOING))
    }

    pub fn read(&self) -> Result<Counts> {
        let [unparsed, unsampled, packets, bytes, _, first_sets @ ..] =
            over_cpus(&self.totals.get(&0, 0).map_err(failed(DOING))?);
        let mut drops = vec![([ListSet::NONE; 2], [packets, bytes])];
        let keys = (0..FIRST_SETS as u64).flat_map(|set| [set, set << 32]);
        drops.extend(
            keys.map(sets)
                .zip(first_sets.as_chunks().0.iter().copied())
                .filter(|(_, [packets, _])| *packets > 0),
        );
        for entry in self.drops.iter() {
            let (key, amounts) = entry.map_err(failed(DOING))?;
            drops.push((sets(key), over_cpus(&amounts)));
        }
        Ok(Counts {
            unparsed,
            unsampled,
            drops,
        })
    }

    pub fn next_sample(&mut self) -> Option<Sample> {
        let [
            source_high,
            source_low,
            destination_high,
            destination_low,
            packets,
            bytes,
            key,
            v6,
        ]: [u64; 8] = bytemuck::try_pod_read_unaligned(&self.samples.next()?).ok()?;
        let address = |high: u64, low: u64| {
            if v6 == 0 {
                ((high >> 32) as u32).ip()
            } else {
                (u128::from(high) << 64 | u128::from(low)).ip()
            }
        };
        Some(Sample {
            addresses: [
                address(source_high, source_low),
                address(destination_high, destination_low),
            ],
            sets: sets(key),
            packets,
            bytes,
        })
    }
}

fn sets(key: u64) -> [ListSet; 2] {
    [ListSet(key as u32), ListSet((key >> 32) as u32)]
}

fn over_cpus<const N: usize>(values: &[[u64; N]]) -> [u64; N] {
    std::array::from_fn(|at| {
        values
            .iter()
            .fold(0, |sum: u64, cpu| sum.wrapping_add(cpu[at]))
    })
}
