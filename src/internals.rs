//! Private parts, for `benches/` and `fuzz/`. Nothing here is kept from release to release.

#![allow(missing_docs)]

use std::hint::black_box;
use std::net::Ipv4Addr;

use crate::bench::{FloodKind, FrameSize, Generator, Recipe};
use crate::flow::{Detail, FlowCache, Limits, Record, RecordBatch};
use crate::packet::BATCH;
use crate::packet::{self, FastPath, Ip, LinkType};
use crate::policy::{Lookup, Policy, ProbeCounts};

/// `bloomgate generate`'s default traffic, or a spoofed flood.
pub fn frames(packets: u64, spoofed: bool) -> Vec<Vec<u8>> {
    let flood = spoofed.then_some((FloodKind::Spoofed, 1_000_000_000));
    let recipe = Recipe {
        seed: 1,
        packets,
        entries: 1000,
        flows: packets / 10,
        size: FrameSize::Fixed(64),
        skew: 0.7,
        ipv6_share: 0.1,
        listed_share: 0.02,
        pps: 1_000_000,
        flood,
        test_addresses: false,
    };
    let mut generator = Generator::new(&recipe);
    std::iter::from_fn(|| generator.next().map(|(frame, _)| frame.data.to_vec())).collect()
}

/// Counts the blocked addresses, with the Bloom stage or by the exact tables alone.
pub fn count_blocked(policy: &Policy, addresses: &[u32], bloom: bool) -> usize {
    let mut lookup = Lookup::new();
    let mut count = 0;
    for batch in addresses.chunks(BATCH) {
        lookup.skips_prefilter = !bloom;
        count += lookup.run(policy, batch, &mut ProbeCounts::default()).len();
    }
    count
}

/// Finds a frame's addresses and ports, trying the usual form first or not.
#[inline]
pub fn parse(frame: &[u8], usual_first: bool) {
    let usual = FastPath::new(LinkType::ETHERNET, frame);
    if usual_first && usual.applies {
        black_box((usual.addresses(), usual.transport()));
    } else {
        black_box(record(frame));
    }
}

/// Parses a frame with and without tunnels, and panics if the usual form disagrees.
pub fn parse_every_way(link: LinkType, frame: &[u8]) {
    let [outer, inner] = [false, true].map(|decap| {
        packet::decode(link, frame, decap).ok().map(|ip| match ip {
            Ip::V4(v4) => (ip.addresses(), v4.transport()),
            Ip::V6(v6) => (ip.addresses(), v6.transport()),
        })
    });
    assert_eq!(outer.is_some(), inner.is_some());
    let usual = FastPath::new(link, frame);
    if usual.applies {
        assert_eq!(
            outer,
            Some((
                usual
                    .addresses()
                    .map(|bits| Ipv4Addr::from_bits(bits).into()),
                usual.transport()
            ))
        );
    }
}

#[inline(always)]
fn record(frame: &[u8]) -> Option<(Record, Option<[u128; 2]>)> {
    Some(
        match packet::decode(LinkType::ETHERNET, frame, false).ok()? {
            Ip::V4(ip) => (
                Record::v4(ip.addresses(), ip.transport(), Some(1), 64),
                None,
            ),
            Ip::V6(ip) => (
                Record::v6(ip.addresses(), ip.transport(), Some(1), 64),
                Some(ip.addresses()),
            ),
        },
    )
}

/// Parsed frames, ready for one shard of the flow cache.
pub struct Records(Vec<RecordBatch>);

impl Records {
    pub fn new(frames: &[Vec<u8>]) -> Self {
        let batch = |frames: &[Vec<u8>]| {
            let mut batch = RecordBatch::new();
            for (record, v6) in frames.iter().filter_map(|frame| record(frame)) {
                let at = batch.push(record);
                v6.into_iter().for_each(|v6| {
                    batch.add_detail(
                        at,
                        Detail {
                            v6,
                            ..Detail::default()
                        },
                    )
                });
            }
            batch
        };
        Self(frames.chunks(RecordBatch::CAPACITY).map(batch).collect())
    }

    /// Runs them through a new cache, and counts the flow records.
    pub fn count_flows(&self, capacity: usize, recent_filter: bool) -> u64 {
        let mut cache = FlowCache::new(
            Limits {
                capacity,
                idle_nanos: u64::MAX,
                active_nanos: u64::MAX,
            },
            1,
        );
        cache.skips_lookups = recent_filter;
        self.0
            .iter()
            .for_each(|batch| cache.add(batch, &mut |flow| _ = black_box(flow)));
        cache.finish(1, &mut |flow| _ = black_box(flow)).records
    }
}

/// An object that includes the XDP program's source, loaded with a policy.
#[cfg(target_os = "linux")]
pub struct Xdp(crate::xdp::Program);

#[cfg(target_os = "linux")]
impl Xdp {
    pub fn load(object: &[u8], policy: &Policy) -> crate::Result<Self> {
        crate::xdp::Program::load(object, crate::policy::Match::Source, policy).map(Self)
    }

    pub fn ebpf(&mut self) -> &mut aya::Ebpf {
        &mut self.0.ebpf
    }

    pub fn entry(&mut self, name: &str) -> crate::Result<&mut aya::programs::Xdp> {
        self.0.entry(name)
    }

    pub fn dropped(&mut self) -> crate::Result<u64> {
        Ok(self.0.counters.take()?.totals.dropped.packets)
    }
}
