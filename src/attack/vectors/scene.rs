//! A target's traffic during an attack and before it, and what in that is ordinary.

use std::net::IpAddr;

use foldhash::{HashMap, HashSet};
use itertools::Itertools;

use super::cluster::Cluster;
use super::{Baseline, names};
use crate::attack::sample::{Sample, heaviest, thinned, weight_of};
use crate::attack::{Class, Seen};
use crate::base::address::IpRange;
use crate::packet::Side;
use crate::packet::headers::{RST, UDP};
use crate::policy::rules::Rule;

/// The most samples that a scene keeps for each direction.
const MAX_SAMPLES: usize = 10_000;
/// A vector comes at least this many times as fast as such traffic would on an equally busy day.
const MIN_RISE: f64 = 4.0;
/// How many times the usual traffic a busy day may bring.
const MAX_BUSY_DAY: f64 = 10.0;
/// A transfer has at least this share of the packets, and this many samples.
const TRANSFER_SHARE: f64 = 0.005;
const TRANSFER_SAMPLES: usize = 20;
/// If flows have this many samples on average, the sample also shows their other direction, if they
/// have one.
const LONG_FLOW_SAMPLES: f64 = 4.0;
/// Bulk data comes in packets of at least this length.
const FULL_LENGTH: u16 = 1200;
/// Lasting flows from more hosts than this may be those of a botnet.
const FEW_HOSTS: usize = 256;
/// A flow counts as refused if the sample has this many of its resets.
const MIN_RESETS: usize = 3;
const QUIC_PORT: u16 = 443;

pub(crate) struct Scene {
    pub target: IpRange,
    pub(super) seconds: f64,
    pub baseline: Option<Baseline>,
    /// The packets to the target, except its `transfers` and the packets that it is known to have
    /// asked for.
    pub incoming: Vec<Sample>,
    /// The packets from the target, except its automatic answers and its transfers.
    outgoing: Vec<Sample>,
    /// The incoming packets of heavy flows that are real conversations.
    pub transfers: Vec<Sample>,
    /// The packets that rules should spare. Each weight is a share of the baseline, or of the
    /// transfers.
    pub(super) customers: Vec<Sample>,
    /// True if the packets that the target sent may be missing from the input.
    may_be_one_way: bool,
    /// The flows that the target answers with resets, and never with data.
    refused: HashSet<FlowKey>,
    /// The packets and the bytes of all that the target got.
    totals: [f64; 2],
}

/// The protocol, and the peer's and the target's address and port.
type FlowKey = (Option<u8>, [(IpAddr, Option<u16>); 2]);

fn flow_of(packet: &Seen, is_outgoing: bool) -> FlowKey {
    let mut ends = [
        (packet.source, packet.shape.port(Side::Source)),
        (packet.destination, packet.shape.port(Side::Destination)),
    ];
    ends.rotate_left(is_outgoing.into());
    (packet.shape.protocol.known(), ends)
}

impl Scene {
    /// `during` has the samples from the time of the attack. It may hold other hosts' packets too.
    pub fn new<'a>(
        target: IpRange,
        during: impl Iterator<Item = &'a Sample> + Clone,
        seconds: f64,
        baseline: Option<Baseline>,
        may_be_one_way: bool,
    ) -> Self {
        let mut incoming = thinned(
            during
                .clone()
                .filter(|sample| target.contains(sample.packet.destination)),
            MAX_SAMPLES,
        );
        let mut outgoing = thinned(
            during.filter(|sample| {
                target.contains(sample.packet.source) && !target.contains(sample.packet.destination)
            }),
            MAX_SAMPLES,
        );

        let totals = totals_of(&incoming);
        incoming.retain(|sample| !sample.packet.is_solicited);
        let refused = refused_flows(&outgoing);
        outgoing.retain(|sample| !sample.packet.shape.is_reflex());

        let flows = &transfer_flows(&incoming, &outgoing, may_be_one_way) - &refused;
        let is_transfer = |packet: &Seen, is_outgoing| {
            packet.shape.carries_data() && flows.contains(&flow_of(packet, is_outgoing))
        };
        let transfers = incoming
            .extract_if(.., |sample| is_transfer(&sample.packet, false))
            .collect_vec();
        outgoing.retain(|sample| !is_transfer(&sample.packet, true));

        let mut customers = as_shares(&transfers);
        if let Some(baseline) = &baseline {
            customers.extend(as_shares(&baseline.samples));
        }
        Self {
            target,
            seconds,
            baseline,
            incoming,
            outgoing,
            transfers,
            customers,
            may_be_one_way,
            refused,
            totals,
        }
    }

    /// Takes lasting flows from a few hosts to one service, such as those of logs, for customers' traffic.
    /// Returns their weight. This is for a scene in which nothing has risen.
    pub fn set_aside_lasting_flows(&mut self) -> f64 {
        let mut by_service = HashMap::<_, Vec<_>>::default();
        let is_accepted = |it: &&Sample| !self.refused.contains(&flow_of(&it.packet, false));
        for sample in self.incoming.iter().filter(is_accepted) {
            if let Some(service) = service_of(&sample.packet) {
                by_service.entry(service).or_default().push(sample);
            }
        }
        by_service.retain(|_, samples| are_lasting_flows(samples, self.seconds));
        let services = HashSet::from_iter(by_service.into_keys());
        let is_lasting = |sample: &mut Sample| {
            service_of(&sample.packet).is_some_and(|service| services.contains(&service))
        };
        let lasting = self.incoming.extract_if(.., is_lasting).collect_vec();
        self.customers.extend(as_shares(&lasting));
        self.transfers.extend(&lasting);
        weight_of(&lasting)
    }

    /// Returns a rule's share of the packets that the target got, and its share of the bytes.
    pub fn shares_of(&self, rule: &Rule) -> [f64; 2] {
        let all = self.incoming.iter().chain(&self.transfers);
        let own = totals_of(all.filter(|sample| sample.packet.meets(rule)));
        [0, 1].map(|unit| own[unit] / self.totals[unit].max(1.0))
    }

    /// True if the target takes part in the cluster's flows, whatever their rate.
    pub(super) fn is_conversation(&self, cluster: &Cluster) -> bool {
        let packets = || cluster.samples.iter().map(|sample| &sample.packet);
        if packets().all(|packet| packet.shape.is_opening_syn() || packet.shape.is_echo_request) {
            return false;
        }
        let half = weight_of(&cluster.samples) / 2.0;
        let is_refused = |sample: &&Sample| self.refused.contains(&flow_of(&sample.packet, false));
        if weight_of(cluster.samples.iter().filter(is_refused)) > half {
            return false;
        }
        let flows = packets()
            .map(|packet| flow_of(packet, false))
            .collect::<HashSet<_>>()
            .len();
        let packets_per_flow = cluster.samples.len() as f64 / flows as f64;
        let has_own_baseline = self.own_baseline().is_some();
        let is_quic = cluster.class == Class::Udp
            && Side::BOTH
                .into_iter()
                .any(|side| cluster.rule.single_port(side) == Some(QUIC_PORT));
        // Forged packets each have a flow of their own.
        if self.may_be_one_way
            && !has_own_baseline
            && (cluster.class == Class::TCP_DATA && packets_per_flow > 1.1
                || is_quic && packets_per_flow > 1.5)
        {
            return true;
        }
        if packets_per_flow >= LONG_FLOW_SAMPLES {
            let is_download = cluster.class == Class::TCP_DATA
                || is_quic && cluster.rule.ports[Side::Source].is_some();
            let full = cluster
                .samples
                .iter()
                .filter(|sample| sample.packet.shape.length >= FULL_LENGTH);
            if self.may_be_one_way && is_download && weight_of(full) >= 1.5 * half {
                return true;
            }
            let answered: HashSet<_> = self
                .outgoing
                .iter()
                .map(|sample| flow_of(&sample.packet, true))
                .collect();
            if weight_of(
                cluster
                    .samples
                    .iter()
                    .filter(|sample| answered.contains(&flow_of(&sample.packet, false))),
            ) >= half
            {
                return true;
            }
        }
        // A sample seldom has both halves of a short flow, so short flows are judged by their
        // totals. A server answers a flood of queries too, so UDP is judged by its rate if the
        // target has a baseline.
        let may_be_served =
            cluster.class == Class::TCP_DATA || cluster.class == Class::Udp && !has_own_baseline;
        self.asked_for(cluster) >= half || may_be_served && self.served(cluster) >= half
    }

    pub fn own_baseline(&self) -> Option<&Baseline> {
        self.baseline
            .as_ref()
            .filter(|baseline| baseline.is_targets_own)
    }

    /// True if the cluster's packets that `rule` matches come faster than they would on a busy day.
    pub(super) fn is_unusually_fast(&self, cluster: &Cluster, rule: &Rule) -> bool {
        let Some(baseline) = self.own_baseline() else {
            return true;
        };
        let usual =
            baseline.rate_of(|packet| packet.shape.class() == cluster.class && packet.meets(rule));
        let weight = weight_of(
            cluster
                .samples
                .iter()
                .filter(|sample| sample.packet.meets(rule)),
        );
        let allowance = if self.served(cluster) >= weight_of(&cluster.samples) / 2.0 {
            MAX_BUSY_DAY
        } else {
            0.0
        };
        weight / self.seconds
            >= usual * allowance.max(MIN_RISE * self.busyness(baseline, cluster.class))
    }

    /// Returns the weight of the cluster's packets to ports from which the target sends a fair
    /// amount back.
    fn served(&self, cluster: &Cluster) -> f64 {
        let port_at = |side: Side| {
            move |packet: &Seen| {
                packet
                    .shape
                    .port(side)
                    .filter(|_| packet.shape.class() == cluster.class)
            }
        };
        let sent: HashMap<_, _> = heaviest(&self.outgoing, port_at(Side::Source))
            .into_iter()
            .collect();
        let got = heaviest(&cluster.samples, port_at(Side::Destination)).into_iter();
        got.filter(|(port, got)| sent.get(port).is_some_and(|&sent| sent >= 0.3 * got))
            .map(|(_, got)| got)
            .sum()
    }

    /// The weight of what the target sent to the cluster's source port, or to the cluster's sources
    /// if the cluster has no port.
    fn asked_for(&self, cluster: &Cluster) -> f64 {
        let rule = &cluster.rule;
        let peers: HashSet<_> = cluster
            .samples
            .iter()
            .map(|sample| sample.packet.source)
            .collect();
        let is_request = |packet: &Seen| match &rule.ports {
            [Some(services), _] => {
                packet
                    .shape
                    .protocol
                    .known()
                    .is_some_and(|protocol| rule.is_only_for(protocol))
                    && packet
                        .shape
                        .port(Side::Destination)
                        .is_some_and(|port| services.contains(port))
            }
            [None, Some(_)] => false,
            [None, None] => peers.contains(&packet.destination),
        };
        weight_of(
            self.outgoing
                .iter()
                .filter(|sample| is_request(&sample.packet)),
        )
    }

    /// Returns how many times their usual rate the classes other than `but` have now. One of the
    /// lower rises is taken, since the higher ones may be vectors.
    fn busyness(&self, baseline: &Baseline, but: Class) -> f64 {
        let other_class = |packet: &Seen| Some(packet.shape.class()).filter(|&class| class != but);
        let now: HashMap<_, _> = heaviest(&self.incoming, other_class).into_iter().collect();
        let usual = heaviest(&baseline.samples, other_class);
        let rise = |class: Class, weight: f64| {
            now.get(&class).unwrap_or(&0.0) / self.seconds / (weight / baseline.seconds)
        };
        let rises = usual
            .iter()
            .map(|&(class, weight)| (rise(class, weight), weight));
        let mut to_quartile = usual.iter().map(|(_, weight)| weight).sum::<f64>() / 4.0;
        for (rise, weight) in rises.sorted_by(|a, b| a.0.total_cmp(&b.0)) {
            to_quartile -= weight;
            if to_quartile < 0.0 {
                return rise.clamp(1.0, MAX_BUSY_DAY);
            }
        }
        1.0
    }
}

/// The same samples, with weights that add up to one.
fn as_shares(samples: &[Sample]) -> Vec<Sample> {
    let total = weight_of(samples);
    let share = |sample: &Sample| Sample {
        weight: sample.weight / total,
        ..*sample
    };
    samples.iter().map(share).collect()
}

/// The protocol and the port that a packet brings data to. A reflector's answer is for no service.
fn service_of(packet: &Seen) -> Option<(Option<u8>, Option<u16>)> {
    let shape = packet.shape;
    let is_reflected = shape.class() == Class::Udp
        && shape
            .port(Side::Source)
            .and_then(names::reflector_at)
            .is_some();
    (shape.carries_data() && !is_reflected)
        .then(|| (shape.protocol.known(), shape.port(Side::Destination)))
}

/// True if the samples are from a few hosts, and mostly of flows that last for half of `seconds`.
fn are_lasting_flows(samples: &[&Sample], seconds: f64) -> bool {
    if samples.len() < TRANSFER_SAMPLES {
        return false;
    }
    let mut hosts = HashSet::default();
    let mut flows = HashMap::<_, ([u64; 2], usize)>::default();
    for Sample { packet, .. } in samples {
        hosts.insert(packet.source);
        if hosts.len() > FEW_HOSTS {
            return false;
        }
        let ([first, last], count) = flows
            .entry(flow_of(packet, false))
            .or_insert(([packet.nanos; 2], 0));
        *first = packet.nanos.min(*first);
        *last = packet.nanos.max(*last);
        *count += 1;
    }
    let lasting = flows
        .into_values()
        .filter(|([first, last], _)| (last - first) as f64 / 1e9 >= seconds / 2.0);
    2 * lasting.map(|(_, count)| count).sum::<usize>() >= samples.len()
}

fn totals_of<'a>(samples: impl IntoIterator<Item = &'a Sample>) -> [f64; 2] {
    samples
        .into_iter()
        .fold([0.0; 2], |[packets, bytes], sample| {
            [
                packets + sample.weight,
                bytes + sample.weight * f64::from(sample.packet.wire_len),
            ]
        })
}

/// The flows in which the target sends several resets and no data. One reset proves nothing, since
/// a sample may have only that packet of a real connection.
fn refused_flows(outgoing: &[Sample]) -> HashSet<FlowKey> {
    let mut resets = HashMap::<_, usize>::default();
    for Sample { packet, .. } in outgoing {
        if matches!(packet.shape.class(), Class::Tcp { flags } if flags & RST != 0) {
            *resets.entry(flow_of(packet, true)).or_default() += 1;
        }
    }
    for Sample { packet, .. } in outgoing {
        if packet.shape.carries_data() {
            resets.remove(&flow_of(packet, true));
        }
    }
    resets.retain(|_, count| *count >= MIN_RESETS);
    resets.into_keys().collect()
}

/// The heavy flows in which the target takes part. If the target's own packets may be missing, TCP
/// and QUIC are given the benefit of the doubt.
fn transfer_flows(
    incoming: &[Sample],
    outgoing: &[Sample],
    may_be_one_way: bool,
) -> HashSet<FlowKey> {
    let flows = |samples: &'_ [Sample], is_outgoing| {
        let data = samples
            .iter()
            .filter(|sample| sample.packet.shape.carries_data());
        data.map(|sample| flow_of(&sample.packet, is_outgoing))
            .collect_vec()
    };
    let answered: HashSet<_> = flows(outgoing, true).into_iter().collect();
    let least = TRANSFER_SAMPLES.max((TRANSFER_SHARE * incoming.len() as f64) as usize);
    let mut counts = HashMap::<_, usize>::default();
    for flow in flows(incoming, false) {
        *counts.entry(flow).or_default() += 1;
    }
    let is_real = |flow: &FlowKey| match flow {
        _ if answered.contains(flow) => true,
        _ if !may_be_one_way => false,
        (Some(UDP), ends) => ends[0].1 == Some(QUIC_PORT),
        (_, ends) => ends[0].1.is_some(),
    };
    counts
        .into_iter()
        .filter(|(flow, count)| *count >= least && is_real(flow))
        .map(|(flow, _)| flow)
        .collect()
}
