//! Turns an advised rule into one that may go into force with nobody looking.
//!
//! The attacker chooses the vector, and so could choose a rule that hurts. So it never covers SSH,
//! spares replies and the transfers under way, and only limits what is aimed at a service.

use itertools::Itertools;

use crate::attack::sample::{Sample, heaviest, weight_of};
use crate::attack::vectors::Scene;
use crate::attack::{Class, Remedy, Seen, Vector};
use crate::host::Services;
use crate::packet::Side;
use crate::packet::headers::{TCP, UDP};
use crate::policy::rules::Numbers;

/// A vector with this share on the ports of services is aimed at them.
const AIMED_SHARE: f64 = 0.05;
/// A rule that would have to name more is a limit instead.
const MAX_SPARED_RANGES: usize = 100;
const MAX_SPARED_PEERS: usize = 16;

/// The vector as it may be enforced, and the text of its rule. `None` if it is all SSH.
pub(super) fn made_safe(
    mut vector: Vector,
    scene: &Scene,
    services: &Services,
) -> Option<(Vector, String)> {
    let any_port = Numbers::new([0..=65_535]);
    let samples = scene
        .incoming
        .iter()
        .filter(|sample| vector.pattern.matches(&sample.packet))
        .collect_vec();
    let is_tcp = vector.pattern.is(TCP);
    let shows_ports = samples
        .iter()
        .any(|sample| sample.packet.shape.port(Side::Destination).is_some());
    let mut ports = vector.pattern.ports[Side::Destination]
        .clone()
        .unwrap_or(any_port.clone());
    if is_tcp {
        ports = ports.without(&Numbers::of(services.ssh.iter().copied().chain([22])));
    }
    let has_services =
        is_tcp || vector.pattern.is(UDP) && shows_ports && !vector.pattern.wants_fragment;
    if vector.remedy == Remedy::Drop && has_services && !vector.has_known_reflector() {
        let own = if is_tcp { &services.tcp } else { &services.udp };
        let listening = Numbers::of(own.iter().copied().chain(used_ports(scene, is_tcp)));
        let is_aimed = |sample: &&Sample| {
            sample
                .packet
                .shape
                .port(Side::Destination)
                .is_some_and(|port| listening.contains(port))
        };
        let aimed = weight_of(samples.iter().copied().filter(is_aimed));
        let others = ports.without(&listening);
        if aimed >= AIMED_SHARE * weight_of(samples.iter().copied())
            || others.ranges().count() > MAX_SPARED_RANGES
        {
            vector.remedy = Remedy::Limit(vector.limit);
        } else {
            ports = others;
        }
    }
    if ports.is_empty() {
        return None;
    }
    if ports != any_port {
        vector.pattern.ports[Side::Destination] = Some(ports);
    }
    let hit_transfer = |packet: &Seen| vector.pattern.matches(packet).then_some(packet.source);
    let peers = heaviest(&scene.transfers, hit_transfer)
        .into_iter()
        .take(MAX_SPARED_PEERS)
        .map(|(peer, _)| peer)
        .join(",");
    let spared = if peers.is_empty() {
        peers
    } else {
        format!(" not from {peers}")
    };
    let text = format!("{}{spared} not replies", vector.rule());
    Some((vector, text))
}

/// The ports that customers called before the flood. A gateway or a replay knows no others.
fn used_ports(scene: &Scene, is_tcp: bool) -> Vec<u16> {
    let is_call = |packet: &Seen| match is_tcp {
        true => packet.shape.is_opening_syn(),
        false => {
            packet.shape.class() == Class::Udp
                && packet.shape.port(Side::Destination) <= packet.shape.port(Side::Source)
        }
    };
    let usual = scene.baseline.iter().flat_map(|baseline| &baseline.samples);
    let called = heaviest(usual, |packet| {
        packet
            .shape
            .port(Side::Destination)
            .filter(|_| is_call(packet) && !packet.is_solicited)
    });
    called
        .into_iter()
        .take(MAX_SPARED_RANGES / 4)
        .map(|(port, _)| port)
        .collect()
}
