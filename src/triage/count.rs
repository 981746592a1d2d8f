//! The second pass, which counts each packet of the attacks and of the baseline.

use std::ops::{BitOr, Range};

use serde::Serialize;

use super::Captures;
use super::find::Found;
use super::sources::{self, Distinct};
use super::tunnels::{Judged, Tunnels};
use crate::Timestamp;
use crate::attack::Vector;
use crate::attack::sample::Sample;
use crate::attack::vectors::MAX_VECTORS;
use crate::base::address::IpRange;
use crate::base::cpu::Isa;
use crate::packet::{BATCH, Facts, Positions};

/// A packet to a target, at any time.
#[derive(Clone, Copy)]
pub(crate) struct Counted {
    /// The position of the target's attack among all attacks.
    pub attack: usize,
    /// The position of the first vector that matches the packet.
    pub vector: Option<usize>,
    pub nanos: u64,
    pub wire_len: u32,
}

#[derive(Clone, Copy, Default)]
struct Amount {
    packets: u64,
    bytes: u64,
}

impl Amount {
    #[inline(always)]
    fn of(frames: &Facts, packets: Positions) -> Self {
        let lens = packets
            .into_iter()
            .map(|at| u64::from(frames.wire_lens[at]));
        Self {
            packets: packets.len() as u64,
            bytes: lens.sum(),
        }
    }

    fn add(&mut self, more: Self) {
        self.packets += more.packets;
        self.bytes += more.bytes;
    }
}

/// The exact counts of one attack. An attack runs from the first packet of any vector to the last,
/// or through all the captures.
#[derive(Default)]
struct Tally {
    times: Option<[u64; 2]>,
    all: Amount,
    covered: u64,
    covered_in_tunnels: u64,
    by_vector: [Amount; MAX_VECTORS],
    /// The packets to the target since the last packet of a vector.
    pending: Amount,
    sources: Distinct,
    baseline: u64,
    baseline_by_vector: [u64; MAX_VECTORS],
}

/// The packets of a batch that go to a target, and those among them that each vector matches.
struct Matches {
    to_target: Positions,
    by_vector: [Positions; MAX_VECTORS],
}

impl Matches {
    fn new(attack: &Found, judged: &Judged<'_>) -> Self {
        let to_target = judged.going_to(attack.target);
        let mut by_vector = [Positions::NONE; MAX_VECTORS];
        for (matched, vector) in by_vector.iter_mut().zip(&attack.vectors) {
            *matched = judged.meeting(to_target, &vector.rule);
        }
        Self {
            to_target,
            by_vector,
        }
    }

    fn counted(&self, attack: usize, frames: &Facts) -> impl Iterator<Item = Counted> {
        self.to_target.map(move |position| Counted {
            attack,
            vector: self.by_vector.iter().position(|it| it.contains(position)),
            nanos: frames.nanos[position],
            wire_len: frames.wire_lens[position],
        })
    }
}

impl Tally {
    #[inline(always)]
    fn add(&mut self, attack: &Found, judged: &Judged<'_>, matches: &Matches) {
        let frames = judged.frames();
        let mut packets = within(frames, matches.to_target, &attack.window);
        let by_vector = matches.by_vector.map(|matched| matched & packets);
        let covered = by_vector.into_iter().fold(Positions::NONE, BitOr::bitor);
        let extending = if attack.fills_window {
            packets
        } else {
            covered
        };
        if self.times.is_none() {
            let start = extending.into_iter().next().unwrap_or(BATCH);
            packets = packets.without(Positions::all(start));
        }
        let first_number = self.all.packets + self.pending.packets + 1;
        let number_of = |position| first_number + packets.count_before(position) as u64;
        for (facts, packets) in judged.by_layer(packets) {
            self.sources.add_all(&facts.v4, packets, number_of);
            self.sources.add_all(&facts.v6, packets, number_of);
        }
        let mut end = 0;
        if !extending.is_empty() {
            let [mut first, mut last] = self.times.unwrap_or([u64::MAX, 0]);
            for position in &extending {
                first = first.min(frames.nanos[position]);
                last = last.max(frames.nanos[position]);
                end = position + 1;
            }
            self.times = Some([first, last]);
            self.all.add(std::mem::take(&mut self.pending));
        }
        let up_to_end = Positions::all(end);
        self.all.add(Amount::of(frames, packets & up_to_end));
        self.pending
            .add(Amount::of(frames, packets.without(up_to_end)));
        self.covered += covered.len() as u64;
        self.covered_in_tunnels += (covered & judged.opened).len() as u64;
        for (amount, matched) in self.by_vector.iter_mut().zip(by_vector) {
            amount.add(Amount::of(frames, matched));
        }
    }

    /// Adds the `ordinary` frames of a batch to the baseline.
    fn add_to_baseline(&mut self, ordinary: Positions, matches: &Matches) {
        self.baseline += ordinary.len() as u64;
        for (count, matched) in self.baseline_by_vector.iter_mut().zip(matches.by_vector) {
            *count += (matched & ordinary).len() as u64;
        }
    }

    fn finish(self, found: Found) -> Attack {
        let Found {
            target,
            mut vectors,
            samples,
            has_borrowed_baseline,
            ..
        } = found;
        let share = |part: u64, whole: u64| part as f64 / whole.max(1) as f64;
        for (at, vector) in vectors.iter_mut().enumerate() {
            vector.packet_share = share(self.by_vector[at].packets, self.all.packets);
            vector.byte_share = share(self.by_vector[at].bytes, self.all.bytes);
            vector.baseline_share = vector
                .baseline_share
                .map(|_| share(self.baseline_by_vector[at], self.baseline));
        }
        let [first, last] = self.times.unwrap_or_default();
        let per_second = |amount: u64| {
            (amount as f64 * 1e9 / (last - first).max(1_000_000) as f64).round() as u64
        };
        let sources = self.sources.count_up_to(self.all.packets);
        Attack {
            target,
            start: Timestamp::from_nanos(first),
            end: Timestamp::from_nanos(last),
            packets: self.all.packets,
            bytes: self.all.bytes,
            sources,
            packets_per_second: per_second(self.all.packets),
            bits_per_second: per_second(self.all.bytes.saturating_mul(8)),
            covered_share: share(self.covered, self.all.packets),
            forged: sources::why_forged(&vectors, &samples, sources, self.all.packets),
            vectors,
            in_tunnel: 2 * self.covered_in_tunnels > self.covered,
            has_borrowed_baseline,
            samples,
        }
    }
}

/// Counts the packets of each attack. If no baseline files are given, the baseline is all traffic
/// outside the attacks on each target.
pub(super) fn count(
    found: Vec<Found>,
    captures: Captures<'_>,
    baseline: Captures<'_>,
    tunnels: &Tunnels,
    mut watch: Option<impl FnMut(Counted) + Send>,
) -> Vec<Attack> {
    let mut tallies = Vec::from_iter(found.iter().map(|_| Tally::default()));
    // The first pass has already reported any damage.
    captures.read(!tunnels.is_empty(), |layers| {
        let judged = tunnels.judged(layers);
        for (at, (attack, tally)) in found.iter().zip(&mut tallies).enumerate() {
            let matches = Matches::new(attack, &judged);
            if let Some(watch) = &mut watch {
                matches.counted(at, &layers.outer).for_each(watch);
            }
            Isa::best().run(
                #[inline(always)]
                || tally.add(attack, &judged, &matches),
            );
            if baseline.paths.is_empty() {
                let ordinary = outside_attacks(&layers.outer, attack.target, &found);
                tally.add_to_baseline(ordinary, &matches);
            }
        }
    });
    baseline.read(!tunnels.is_empty(), |layers| {
        let judged = tunnels.judged(layers);
        for (attack, tally) in found.iter().zip(&mut tallies) {
            let all = Positions::all(layers.outer.len());
            tally.add_to_baseline(all, &Matches::new(attack, &judged));
        }
    });
    tallies
        .into_iter()
        .zip(found)
        .map(|(tally, found)| tally.finish(found))
        .collect()
}

/// Those of the `packets` whose times lie in a window.
#[inline(always)]
fn within(facts: &Facts, packets: Positions, window: &Range<u64>) -> Positions {
    packets.filter(|at| (window.start <= facts.nanos[at]) & (facts.nanos[at] < window.end))
}

/// The frames of a batch that lie outside the times of all attacks on `target`.
fn outside_attacks(facts: &Facts, target: IpRange, found: &[Found]) -> Positions {
    let mut outside = Positions::all(facts.len());
    for attack in found.iter().filter(|attack| attack.target == target) {
        outside = outside.without(within(facts, outside, &attack.window));
    }
    outside
}

#[derive(Debug, Serialize)]
pub(crate) struct Attack {
    pub target: IpRange,
    pub start: Timestamp,
    pub end: Timestamp,
    /// The number of all packets that the target got from `start` to `end`.
    pub packets: u64,
    pub bytes: u64,
    /// The number of distinct sources of those packets. Beyond 200,000 it is an estimate.
    pub sources: u64,
    pub packets_per_second: u64,
    pub bits_per_second: u64,
    pub vectors: Vec<Vector>,
    /// The share of the packets that any vector matches.
    pub covered_share: f64,
    /// Why the sources look forged, if they do.
    pub forged: Option<&'static str>,
    /// True if most of the vectors' packets came inside a tunnel that `triage` chose to open.
    pub in_tunnel: bool,
    /// True if the baseline has too few packets to the target, so that the rules were tried on
    /// other hosts' traffic.
    #[serde(skip)]
    pub has_borrowed_baseline: bool,
    /// The samples of the vectors' packets.
    #[serde(skip)]
    pub samples: Vec<Sample>,
}
