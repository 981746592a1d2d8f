//! The attacks in a sample. Wide networks are looked at first, and then their parts.

use std::net::IpAddr;
use std::ops::Range;

use foldhash::HashMap;
use itertools::Itertools;

use super::nearest::{MIN_PACKETS_PER_SECOND, NearMiss, Size};
use super::rises::{Rise, Steps, seconds_of};
use crate::attack::Seen;
use crate::attack::sample::{Sample, heaviest, weight_of};
use crate::attack::vectors::{self, Baseline, Scene, Vector};
use crate::base::address::IpRange;
use crate::base::time::NANOS_PER_SECOND;
use crate::packet::Side;
use crate::packet::headers::{ACK, SYN};

pub(crate) const MAX_ATTACKS: usize = 32;
/// The lengths of the networks, for IPv4 and for IPv6.
pub(super) const LEVELS: [[u8; 2]; 3] = [[16, 32], [24, 48], [32, 128]];
/// At each level, only this many of the heaviest targets are looked at. `MAX_RISES` limits the
/// rises of each target.
const MAX_TARGETS: usize = 256;
const MAX_RISES: usize = 64;
/// Slower traffic is not even named as having come near to an attack.
const NOTABLE_PACKETS_PER_SECOND: f64 = 10.0;
const MIN_SAMPLES: usize = 50;
/// Traffic to at most this many hosts or smaller networks counts as a separate attack on each of
/// them.
const FEW_PARTS: usize = 3;
/// Captures with a longer gap between them are of separate occasions.
const MAX_GAP_NANOS: u64 = 600 * NANOS_PER_SECOND;

pub(super) struct Found {
    pub target: IpRange,
    /// The attack lies within these times.
    pub window: Range<u64>,
    /// True if the attack has no start or end of its own, and lasts all through the window.
    pub fills_window: bool,
    /// True if the attack's rules were tried on other hosts' traffic, because the baseline has too
    /// little of the target's.
    pub has_borrowed_baseline: bool,
    pub vectors: Vec<Vector>,
    /// The samples of the vectors' packets.
    pub samples: Vec<Sample>,
    size: Size,
}

pub(super) struct Outcome {
    /// The attacks, with the largest first.
    pub found: Vec<Found>,
    pub left_out: usize,
    pub nearest: Option<NearMiss>,
}

impl Found {
    fn has(&self, packet: &Seen) -> bool {
        self.target.contains(packet.destination) && self.window.contains(&packet.nanos)
    }

    /// True if most of the attack's packets are resets or ICMP errors, which nothing answers.
    fn is_of_refusals(&self) -> bool {
        let refusals = self
            .samples
            .iter()
            .filter(|it| it.packet.shape.is_refusal());
        2.0 * weight_of(refusals) > weight_of(&self.samples)
    }

    /// True if this is only how the target of one of the `others` refuses that attack's packets.
    fn only_answers(&self, others: &[Self]) -> bool {
        let is_sent_by = |other: &Self| {
            let sent = self.samples.iter().filter(|Sample { packet, .. }| {
                other.target.contains(packet.source) && other.window.contains(&packet.nanos)
            });
            2.0 * weight_of(sent) > weight_of(&self.samples)
        };
        self.is_of_refusals()
            && others
                .iter()
                .any(|it| !it.is_of_refusals() && is_sent_by(it))
    }
}

struct Search<'a> {
    steps: Steps,
    /// The user's baseline, which may be empty.
    ordinary: &'a [Sample],
    ordinary_seconds: f64,
    all: &'a [Sample],
    seconds: f64,
    times: Range<u64>,
}

/// The samples of one host or network, in order of time.
struct Traffic<'a> {
    target: IpRange,
    level: usize,
    incoming: &'a [&'a Sample],
    outgoing: &'a [&'a Sample],
}

impl Traffic<'_> {
    fn both_ways(&self) -> impl Iterator<Item = &Sample> + Clone {
        // A packet within the network is both incoming and outgoing, and counts as incoming.
        let leaving = self.outgoing.iter();
        let leaving = leaving.filter(|sample| !self.target.contains(sample.packet.destination));
        self.incoming.iter().chain(leaving).copied()
    }
}

fn network(address: IpAddr, level: usize) -> IpRange {
    IpRange::around(address, LEVELS[level][usize::from(address.is_ipv6())])
}

/// Finds the attacks in `samples`. Both `samples` and the baseline `ordinary` must be in order of
/// time.
pub(super) fn attacks(samples: &[Sample], ordinary: &[Sample]) -> Outcome {
    let mut nearest = None;
    let mut found = on_separate_occasions(samples, ordinary)
        .unwrap_or_else(|| attacks_within(samples, ordinary, 0..u64::MAX, &mut nearest));
    found.sort_by(|a, b| b.size.packets.total_cmp(&a.size.packets));
    let left_out = found.len().saturating_sub(MAX_ATTACKS);
    found.truncate(MAX_ATTACKS);
    Outcome {
        found,
        left_out,
        nearest,
    }
}

/// Returns the attacks of each occasion, if several occasions have any. In one search over all
/// occasions, one attack would pass for the baseline of another, or two would be merged.
fn on_separate_occasions(samples: &[Sample], ordinary: &[Sample]) -> Option<Vec<Found>> {
    let occasions = samples
        .chunk_by(|a, b| b.packet.nanos - a.packet.nanos <= MAX_GAP_NANOS)
        .collect_vec();
    if occasions.len() < 2 {
        return None;
    }
    let search = |occasion: &[Sample], ordinary: &[Sample]| {
        // The samples need not include the first packet or the last.
        let start = occasion[0].packet.nanos.saturating_sub(MAX_GAP_NANOS / 2);
        let end = occasion[occasion.len() - 1]
            .packet
            .nanos
            .saturating_add(MAX_GAP_NANOS / 2);
        attacks_within(occasion, ordinary, start..end, &mut None)
    };
    let (calm, attacked): (Vec<_>, Vec<_>) = occasions
        .into_iter()
        .partition(|occasion| search(occasion, ordinary).is_empty());
    if attacked.len() < 2 {
        return None;
    }
    let calm = calm.concat();
    let ordinary = if ordinary.is_empty() { &calm } else { ordinary };
    Some(
        attacked
            .iter()
            .flat_map(|occasion| search(occasion, ordinary))
            .collect(),
    )
}

/// Finds the attacks of one occasion. `times` must cover all the samples.
fn attacks_within(
    samples: &[Sample],
    ordinary: &[Sample],
    times: Range<u64>,
    nearest: &mut Option<NearMiss>,
) -> Vec<Found> {
    let search = Search {
        steps: Steps::of(samples),
        ordinary,
        ordinary_seconds: seconds_of(ordinary),
        all: samples,
        seconds: seconds_of(samples),
        times,
    };
    let mut found = Vec::<Found>::new();
    for level in 0..LEVELS.len() {
        let left = samples
            .iter()
            .filter(|sample| !found.iter().any(|attack| attack.has(&sample.packet)));
        let mut incoming = HashMap::<_, Vec<_>>::default();
        for sample in left {
            let target = network(sample.packet.destination, level);
            incoming.entry(target).or_default().push(sample);
        }
        let mut targets = incoming
            .into_iter()
            .filter(|(_, samples)| samples.len() >= MIN_SAMPLES && !has_few_parts(samples, level))
            .collect_vec();
        targets.sort_by_key(|(target, samples)| (std::cmp::Reverse(samples.len()), *target));
        targets.truncate(MAX_TARGETS);
        let mut outgoing: HashMap<_, _> = targets
            .iter()
            .map(|&(target, _)| (target, Vec::new()))
            .collect();
        for sample in samples {
            if let Some(sent) = outgoing.get_mut(&network(sample.packet.source, level)) {
                sent.push(sample);
            }
        }
        for (target, incoming) in targets {
            let traffic = Traffic {
                target,
                level,
                incoming: &incoming,
                outgoing: &outgoing[&target],
            };
            let attacks = search.attacks_on(&traffic, nearest).into_iter();
            found.extend(attacks.filter_map(|attack| as_spread_as(attack, level)));
        }
    }
    let only_answers = found.iter().map(|it| it.only_answers(&found)).collect_vec();
    let own = found
        .into_iter()
        .zip(only_answers)
        .filter(|(_, only_answers)| !only_answers);
    own.map(|(attack, _)| attack).collect()
}

/// True if any attack among these samples would be one for the next level.
fn has_few_parts(samples: &[&Sample], level: usize) -> bool {
    if level + 1 == LEVELS.len() {
        return false;
    }
    let mut parts = Vec::<IpRange>::new();
    for Sample { packet, .. } in samples {
        if !parts.iter().any(|part| part.contains(packet.destination)) {
            parts.push(network(packet.destination, level + 1));
        }
        if parts.len() > FEW_PARTS {
            return false;
        }
    }
    true
}

/// Narrows an attack to the smallest network that holds it. Returns `None` if the attack belongs to
/// the next level.
fn as_spread_as(mut attack: Found, level: usize) -> Option<Found> {
    if level + 1 == LEVELS.len() {
        return Some(attack);
    }
    let total = weight_of(&attack.samples);
    let parts = heaviest(&attack.samples, |packet| {
        Some(network(packet.destination, level + 1))
    });
    if parts
        .iter()
        .take(FEW_PARTS)
        .map(|(_, weight)| weight)
        .sum::<f64>()
        >= 0.9 * total
    {
        return None;
    }
    let center = parts[0].0.first();
    let holds_it = |target: &IpRange| {
        weight_of(
            attack
                .samples
                .iter()
                .filter(|sample| target.contains(sample.packet.destination)),
        ) >= 0.99 * total
    };
    let mut networks = (0..=LEVELS[level + 1][usize::from(center.is_ipv6())])
        .rev()
        .map(|len| IpRange::around(center, len));
    attack.target = networks.find(holds_it)?;
    for vector in &mut attack.vectors {
        vector
            .rule
            .set_ranges(Side::Destination, vec![attack.target]);
    }
    Some(attack)
}

impl Search<'_> {
    fn attacks_on(&self, traffic: &Traffic<'_>, nearest: &mut Option<NearMiss>) -> Vec<Found> {
        let given = Baseline::new(traffic.target, self.ordinary.iter(), self.ordinary_seconds);
        let raised = self.steps.raised(traffic.incoming);
        let mut rises = self.steps.rises(&raised, MIN_PACKETS_PER_SECOND);
        if rises.is_empty() {
            // These slow rises are no attacks, but one of them may be the traffic that comes
            // nearest to one.
            rises = self.steps.rises(&raised, NOTABLE_PACKETS_PER_SECOND);
        }
        let windows = rises.iter().map(|rise| rise.times(1)).collect_vec();
        rises.sort_by(|a, b| b.seconds().total_cmp(&a.seconds()));
        rises.truncate(MAX_RISES);

        let mut found = Vec::new();
        if !rises.is_empty() {
            let baseline = given
                .clone()
                .or_else(|| self.baseline_outside(&windows, traffic));
            for rise in &rises {
                let suspect = suspect_in_rise(traffic, rise, baseline.clone());
                found.extend(suspect.and_then(|suspect| judge(suspect, traffic.level, nearest)));
            }
        }
        // The time that seemed quiet may hold the same attack at a lower rate.
        let quiet = traffic.incoming.iter().copied();
        let quiet = quiet.filter(|sample| is_outside(&windows, sample));
        let is_in_attack = |sample: &&Sample| {
            found
                .iter()
                .flat_map(|attack| &attack.vectors)
                .any(|vector| is_never_ordinary(vector) && sample.packet.meets(&vector.rule))
        };
        let goes_on = weight_of(quiet.clone().filter(is_in_attack)) > weight_of(quiet) / 2.0;
        if (found.is_empty() || goes_on)
            && let Some(whole) = self.attack_throughout(traffic, given, nearest)
        {
            return vec![whole];
        }
        found
    }

    /// Makes a baseline of the traffic outside `windows`, which must be in order of time.
    fn baseline_outside(&self, windows: &[Range<u64>], traffic: &Traffic<'_>) -> Option<Baseline> {
        let place_of = |nanos| {
            self.all
                .partition_point(|sample| sample.packet.nanos < nanos)
        };
        let starts = windows.iter().map(|window| place_of(window.end));
        let ends = windows.iter().map(|window| place_of(window.start));
        let stretches = [0]
            .into_iter()
            .chain(starts)
            .zip(ends.chain([self.all.len()]));
        let stretches = stretches.map(|(start, end)| &self.all[start..end]);
        let seconds = stretches.clone().map(seconds_of).sum();
        // The target's own samples are far fewer to go through, and nearly always enough.
        let own = traffic.incoming.iter().copied();
        let own = own.filter(|sample| is_outside(windows, sample));
        Baseline::new(traffic.target, own, seconds)
            .or_else(|| Baseline::new(traffic.target, stretches.flatten(), seconds))
    }

    /// The attack that lasts all through the capture, if there is one.
    fn attack_throughout(
        &self,
        traffic: &Traffic<'_>,
        baseline: Option<Baseline>,
        nearest: &mut Option<NearMiss>,
    ) -> Option<Found> {
        let total = weight_of(traffic.incoming.iter().copied());
        if total < NOTABLE_PACKETS_PER_SECOND * self.seconds {
            return None;
        }
        let mut scene = Scene::new(
            traffic.target,
            traffic.both_ways(),
            self.seconds,
            baseline,
            true,
        );
        // With a baseline of the target's own, the rates show whether such flows are new.
        if scene.own_baseline().is_none() {
            let packets = scene.set_aside_lasting_flows();
            if packets > 0.0 && traffic.level + 1 == LEVELS.len() {
                let size = Size {
                    packets,
                    seconds: self.seconds,
                    share: (packets / total).min(1.0),
                };
                NearMiss::lasting_flows(traffic.target, size).compete(nearest);
            }
        }
        let mut suspect = suspect_in(&scene, self.seconds, self.times.clone())?;
        suspect.fills_window = true;
        if scene.own_baseline().is_none() {
            // Nothing has risen, so strays that are small beside the target's transfers are no attack.
            suspect.size.share *= weight_of(&scene.incoming) / total;
        }
        judge(suspect, traffic.level, nearest)
    }
}

/// True if a sample lies in none of the `windows`, which must be in order of time.
fn is_outside(windows: &[Range<u64>], sample: &Sample) -> bool {
    let nanos = sample.packet.nanos;
    let next = windows.partition_point(|window| window.end <= nanos);
    windows.get(next).is_none_or(|window| nanos < window.start)
}

fn suspect_in_rise(
    traffic: &Traffic<'_>,
    rise: &Rise,
    baseline: Option<Baseline>,
) -> Option<Found> {
    let during = traffic
        .both_ways()
        .filter(|sample| rise.has(sample.packet.nanos))
        .collect_vec();
    let scene = Scene::new(
        traffic.target,
        during.into_iter(),
        rise.seconds(),
        baseline,
        true,
    );
    let mut suspect = suspect_in(&scene, rise.seconds(), rise.times(1))?;
    // If a vector matches customers too, their packets would pass for the attack's first and last,
    // so the window gets no margin.
    let matches_customers =
        |vector: &Vector| vector.customer_loss.is_some() && vector.baseline_share > Some(0.0);
    if suspect.vectors.iter().any(matches_customers) {
        suspect.window = rise.times(0);
    }
    Some(suspect)
}

/// Returns the suspect if it is large enough for an attack. Otherwise it may become the `nearest`.
fn judge(suspect: Found, level: usize, nearest: &mut Option<NearMiss>) -> Option<Found> {
    if suspect.size.is_attack() {
        return Some(suspect);
    }
    let miss = as_spread_as(suspect, level)?;
    NearMiss::under_floor(miss.target, &miss.vectors[0].name, miss.size).compete(nearest);
    None
}

/// True if the vector can't be most of a host's usual traffic. TCP data and queries to a service
/// can be.
fn is_never_ordinary(vector: &Vector) -> bool {
    match vector.rule.single_flags() {
        Some(flags) => flags & (SYN | ACK) != ACK,
        None => vector.rule.ports[Side::Destination].is_none() || vector.rule.flags.is_some(),
    }
}

/// The vectors of a scene, however small, if it has any.
fn suspect_in(scene: &Scene, seconds: f64, window: Range<u64>) -> Option<Found> {
    if scene.incoming.len() < MIN_SAMPLES {
        return None;
    }
    let (vectors, covered) = vectors::find(scene);
    let is_caught = |sample: &&Sample| {
        vectors
            .iter()
            .any(|vector| sample.packet.meets(&vector.rule))
    };
    let samples = scene
        .incoming
        .iter()
        .filter(is_caught)
        .copied()
        .collect_vec();
    let size = Size {
        packets: weight_of(&samples),
        seconds,
        share: covered,
    };
    (!samples.is_empty()).then_some(Found {
        size,
        target: scene.target,
        window,
        fills_window: false,
        has_borrowed_baseline: scene.baseline.is_some() && scene.own_baseline().is_none(),
        vectors,
        samples,
    })
}
