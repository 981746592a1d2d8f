//! Private parts, for `benches/` and `fuzz/`. Nothing here is kept from release to release.

#![allow(missing_docs)]

use std::hint::black_box;

use crate::bench::{FloodKind, FrameSize, Generator, Recipe};

use crate::Timestamp;
use crate::capture::Frame;
use crate::flow::{self, CacheSettings, Finished, FlowCache, KeyColumns, Observer, Timeouts};
use crate::packet::headers::Headers;
use crate::packet::{self, BATCH, Facts, Frames, LinkType, Positions, Wanted};
use crate::policy::{Lookup, Policy};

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
        count += lookup.find(policy, batch).len();
    }
    count
}

const FOR_FLOWS: Wanted = Wanted {
    headers: true,
    directions: false,
    quotes: false,
    tunnels: false,
};

pub fn as_frames(frames: &[Vec<u8>]) -> Vec<Frame<'_>> {
    let frame = |data| Frame::new(LinkType::ETHERNET, Timestamp::new(1, 0), data);
    frames.iter().map(Vec::as_slice).map(frame).collect()
}

/// Parses frames into columns, with all that flows need or only with their addresses.
pub fn parse_in_batches(frames: &[Frame<'_>], for_flows: bool) {
    let wanted = if for_flows {
        FOR_FLOWS
    } else {
        Wanted::default()
    };
    let mut facts = Facts::new(false);
    for batch in frames.chunks(BATCH) {
        facts.parse(Frames::Loose(batch), wanted, 0);
        black_box(&facts);
    }
}

/// Parses a frame with and without tunnels, and panics if the columns disagree with the general parser.
pub fn parse_every_way(link: LinkType, data: &[u8]) {
    for decap in [false, true] {
        let mut facts = Facts::new(decap);
        facts.parse(
            Frames::Loose(&[Frame::new(link, Timestamp::UNKNOWN, data)]),
            FOR_FLOWS,
            0,
        );
        let in_columns = facts.skipped.is_empty().then(|| facts.headers(0));
        let by_itself = packet::decode(link, data, decap).map(|ip| Headers::of(ip, 0));
        assert_eq!(in_columns, by_itself.ok());
    }
}

/// Parsed frames, ready for the flow cache.
pub struct Records(Vec<flow::Records>);

impl Records {
    pub fn new(frames: &[Vec<u8>]) -> Self {
        let mut facts = Facts::new(false);
        let mut keys = KeyColumns::new(1);
        let mut lane = |frames: &[Vec<u8>]| {
            let mut records = flow::Records::default();
            for batch in as_frames(frames).chunks(BATCH) {
                facts.parse(Frames::Loose(batch), FOR_FLOWS, 0);
                keys.fill(&facts, Positions::NONE);
                keys.deal(&facts, 0..=u32::MAX, &mut records);
            }
            records
        };
        Self(frames.chunks(2048).map(&mut lane).collect())
    }

    /// Runs them through a new cache, and counts the flow records.
    pub fn count_flows(&self, capacity: usize) -> u64 {
        let timeouts = Timeouts {
            idle_nanos: u64::MAX,
            active_nanos: u64::MAX,
        };
        let settings = CacheSettings {
            capacity,
            timeouts,
            keeps_sent: false,
            seed: 1,
        };
        let mut cache = FlowCache::new(&settings, 0, 1).expect("out of memory");
        for records in &self.0 {
            cache.add(records, &mut Discard);
        }
        cache.finish(1, &mut Discard).records
    }
}

struct Discard;

impl Observer for Discard {
    fn keeps_labels(&self) -> bool {
        false
    }

    fn label_blocked(&mut self, label: u32) -> u32 {
        label
    }

    fn finished(&mut self, flow: &Finished<'_>) {
        black_box(flow);
    }
}

/// An object that includes the XDP program's source, loaded with a policy.
#[cfg(target_os = "linux")]
pub struct Xdp(crate::xdp::Program);

#[cfg(target_os = "linux")]
impl Xdp {
    pub fn load(object: &[u8], policy: &Policy) -> crate::Result<Self> {
        crate::xdp::Program::load(object, Default::default(), policy).map(Self)
    }

    pub fn ebpf(&mut self) -> &mut aya::Ebpf {
        &mut self.0.ebpf
    }

    /// Runs an entry point once on each frame. Returns its nanoseconds for one, and how many it dropped.
    pub fn time(&mut self, entry: &str, frames: &[Vec<u8>]) -> crate::Result<(f64, u64)> {
        let mut timing = crate::xdp::Timing::new(crate::pipeline::latency_histogram());
        for turn in frames.chunks(256) {
            self.0.time(entry, turn, &mut timing)?;
        }
        Ok((
            1e9 * timing.seconds() / timing.packets as f64,
            timing.dropped,
        ))
    }
}

/// What `bench` takes to be lost if nothing is read while frames come at this rate.
pub fn modelled_loss(frame_len: u32, packets_per_second: f64, seconds: f64) -> u64 {
    use crate::capture::live::ring_size;
    let capacity =
        ring_size::capacity(ring_size::slot_len(frame_len).into(), 1, packets_per_second);
    crate::bench::backlog::Backlog::new(packets_per_second, seconds, capacity)
        .finish()
        .lost
}
