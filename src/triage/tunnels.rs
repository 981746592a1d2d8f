//! Which layer of a tunnelled packet is judged.
//!
//! The user's own tunnels and mirror sessions are opened, since a rule against their outer packets
//! would cut them. A flood can also be made of tunnel packets. Its inner addresses mean nothing, so
//! such a tunnel is not opened.

use std::net::IpAddr;

use foldhash::{HashMap, HashSet};
use itertools::Itertools;

use super::matching::meeting;
use crate::attack::Seen;
use crate::attack::sample::{Sample, heaviest, weight_of};
use crate::base::address::IpRange;
use crate::packet::{Facts, Frames, Positions, Side, Wanted};
use crate::policy::rules::Rule;

/// A one-way tunnel brings at least this share of all the tunnel packets that its end gets.
const MIN_SHARE_OF_END: f64 = 0.05;
/// Half of a real tunnel's packets come from this many networks, or go to as many.
const FEW_NETWORKS: usize = 16;

/// The source and the destination of a tunnel's outer packets.
type Ends = [IpAddr; 2];

fn ends_of(packet: &Seen) -> Ends {
    [packet.source, packet.destination]
}

/// A batch, parsed as it was on the wire and as the insides of its tunnels.
pub(super) struct Layers {
    pub outer: Box<Facts>,
    /// These facts are valid only at the positions in `outer.tunnels`.
    pub inner: Box<Facts>,
    finds_tunnels: bool,
}

/// A packet, with the innermost one that it carries.
pub(super) struct Layered {
    outer: Seen,
    inner: Option<Box<Seen>>,
}

impl Layers {
    /// With `decap`, the innermost packets take the place of the outer ones.
    pub fn new(decap: bool, opens_tunnels: bool) -> Self {
        Self {
            outer: Facts::new(decap),
            inner: Facts::new(true),
            finds_tunnels: opens_tunnels && !decap,
        }
    }

    /// Parses a batch. A frame without a time gets the time of the frame before it.
    pub fn parse(&mut self, frames: Frames<'_>, nanos_before: u64) {
        let wanted = |tunnels| Wanted {
            headers: true,
            tunnels,
            ..Wanted::default()
        };
        self.outer
            .parse(frames, wanted(self.finds_tunnels), nanos_before);
        if !self.outer.tunnels.is_empty() {
            self.inner.parse(frames, wanted(false), nanos_before);
        }
    }

    pub fn at(&self, position: usize) -> Layered {
        let is_tunnel = self.outer.tunnels.contains(position);
        Layered {
            outer: Seen::at(&self.outer, position),
            inner: is_tunnel.then(|| Box::new(Seen::at(&self.inner, position))),
        }
    }
}

/// The packets of a batch, each at the layer that is judged.
pub(super) struct Judged<'a> {
    layers: &'a Layers,
    closed: Positions,
    pub opened: Positions,
}

impl Judged<'_> {
    pub fn going_to(&self, target: IpRange) -> Positions {
        let to_target = |facts: &Facts| facts.in_ranges(Side::Destination, &[target]);
        let outer = to_target(&self.layers.outer) & self.closed;
        match self.opened.is_empty() {
            true => outer,
            false => outer | to_target(&self.layers.inner) & self.opened,
        }
    }

    /// Divides some packets by the layer that is judged.
    pub fn by_layer(&self, packets: Positions) -> [(&Facts, Positions); 2] {
        [
            (&self.layers.outer, packets.without(self.opened)),
            (&self.layers.inner, packets & self.opened),
        ]
    }

    /// Returns those of the `packets` that meet a rule.
    pub fn meeting(&self, packets: Positions, rule: &Rule) -> Positions {
        let layers = self.by_layer(packets);
        let [outer, inner] = layers.map(|(facts, packets)| meeting(facts, packets, rule));
        outer | inner
    }

    /// The facts of the whole frames, which have the times and the lengths of both layers.
    pub fn frames(&self) -> &Facts {
        &self.layers.outer
    }
}

/// The tunnels that are opened. There are no more of them than samples.
pub(super) struct Tunnels(HashSet<Ends>);

impl Tunnels {
    pub fn in_samples<'a>(samples: impl Iterator<Item = &'a (Layered, f64)>) -> Self {
        let mut carried = Vec::new();
        let mut weights_by_end = HashMap::<IpAddr, f64>::default();
        for &(ref packet, weight) in samples {
            if let Some(inner) = &packet.inner {
                carried.push((ends_of(&packet.outer), &**inner, weight));
                *weights_by_end.entry(packet.outer.destination).or_default() += weight;
            }
        }
        carried.sort_unstable_by_key(|&(ends, ..)| ends);
        let all = HashSet::from_iter(carried.iter().map(|&(ends, ..)| ends));
        let mut opened = HashSet::default();
        for tunnel in carried.chunk_by(|a, b| a.0 == b.0) {
            let [source, destination] = tunnel[0].0;
            let inner = tunnel
                .iter()
                .map(|&(_, &packet, weight)| Sample { packet, weight });
            let inner = inner.collect_vec();
            // A flood of tunnel packets has many senders, and gets no tunnel packets back.
            let is_partner = all.contains(&[destination, source])
                || weight_of(&inner) >= MIN_SHARE_OF_END * weights_by_end[&destination];
            if is_partner && serves_few_networks(&inner) || has_conversation(&inner) {
                opened.insert([source, destination]);
            }
        }
        Self(opened)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The samples at the layers that are judged, in order of time.
    pub fn judged_samples(&self, samples: Vec<(Layered, f64)>) -> Vec<Sample> {
        let judged = |(Layered { outer, inner }, weight)| {
            let packet = match inner {
                _ if !self.0.contains(&ends_of(&outer)) => outer,
                Some(inner) => *inner,
                None if is_remainder(&outer) => return None,
                None => outer,
            };
            Some(Sample { packet, weight })
        };
        let mut samples = samples.into_iter().filter_map(judged).collect_vec();
        samples.sort_by_key(|sample| sample.packet.nanos);
        samples
    }

    /// Makes the same choice as [`Self::judged_samples`], for a batch.
    pub fn judged<'a>(&self, layers: &'a Layers) -> Judged<'a> {
        let outer = &layers.outer;
        let all = outer.with_addresses();
        let mut opened = Positions::NONE;
        let mut remainders = Positions::NONE;
        if !self.is_empty() {
            let fragments = all.filter(|position| outer.packed_headers(position).is_fragment());
            for position in &(outer.tunnels | fragments) {
                if !self.0.contains(&outer.addresses(position)) {
                    continue;
                }
                if outer.tunnels.contains(position) {
                    opened.insert(position);
                } else if is_remainder(&Seen::at(outer, position)) {
                    remainders.insert(position);
                }
            }
        }
        Judged {
            layers,
            closed: all.without(opened | remainders),
            opened,
        }
    }
}

/// Between a tunnel's ends, a fragment with no inner header is the rest of a packet that is judged already.
fn is_remainder(outer: &Seen) -> bool {
    outer.shape.is_fragment && outer.shape.ports.known().is_none()
}

/// True if two hosts send to each other, as they do in a mirror session.
fn has_conversation(inner: &[Sample]) -> bool {
    let mut seen = HashSet::default();
    inner.iter().any(|Sample { packet, .. }| {
        seen.insert(ends_of(packet));
        packet.source != packet.destination && seen.contains(&[packet.destination, packet.source])
    })
}

/// False if both of the inner addresses are random.
fn serves_few_networks(inner: &[Sample]) -> bool {
    Side::BOTH.into_iter().any(|side| {
        let networks = heaviest(inner, |packet| {
            let address = ends_of(packet)[side];
            Some(IpRange::around(
                address,
                if address.is_ipv4() { 16 } else { 32 },
            ))
        });
        let largest = networks.iter().take(FEW_NETWORKS);
        largest.map(|(_, weight)| weight).sum::<f64>() >= weight_of(inner) / 2.0
    })
}
