use std::collections::BTreeMap;
use std::net::IpAddr;

use etherparse::PacketBuilder;

use super::flood::OPEN_WINDOWS;
use super::window::heavy;
use super::*;
use crate::Timestamp;
use crate::base::address::Address;
use crate::base::time::NANOS_PER_SECOND;
use crate::capture::Frame;
use crate::packet::{BATCH, Facts, Frames, LinkType, Wanted};

const SECOND: u64 = NANOS_PER_SECOND;

#[derive(Clone, Copy)]
struct Packet {
    addresses: [IpAddr; 2],
    is_syn: bool,
    time: u64,
}

impl Packet {
    fn bytes(&self) -> Vec<u8> {
        let ip = match self.addresses {
            [IpAddr::V4(from), IpAddr::V4(to)] => {
                PacketBuilder::ipv4(from.octets(), to.octets(), 64)
            }
            [IpAddr::V6(from), IpAddr::V6(to)] => {
                PacketBuilder::ipv6(from.octets(), to.octets(), 64)
            }
            _ => unreachable!(),
        };
        let tcp = ip.tcp(1000, 80, 1, 512);
        let tcp = if self.is_syn { tcp.syn() } else { tcp.ack(1) };
        let mut bytes = Vec::new();
        tcp.write(&mut bytes, &[]).unwrap();
        bytes
    }
}

fn batches(packets: &[Packet], len: usize) -> impl Iterator<Item = Traffic> {
    let mut facts = Facts::new(false);
    let wanted = Wanted {
        headers: true,
        ..Wanted::default()
    };
    packets.chunks(len).map(move |packets| {
        let bytes = Vec::from_iter(packets.iter().map(Packet::bytes));
        let frames = Vec::from_iter(packets.iter().zip(&bytes).map(|(packet, bytes)| Frame {
            wire_len: 100,
            ..Frame::new(LinkType::RAW, Timestamp::from_nanos(packet.time), bytes)
        }));
        let mut traffic = Traffic::default();
        for frames in frames.chunks(BATCH) {
            facts.parse(Frames::Loose(frames), wanted, 0);
            traffic.add(&facts, None);
        }
        traffic
    })
}

/// `rate` packets a second, evenly spaced, over the seconds `during`.
fn stream(
    source: &str,
    target: &str,
    tcp_flags: u16,
    rate: u64,
    during: std::ops::Range<u64>,
) -> Vec<Packet> {
    let addresses = [source.parse().unwrap(), target.parse().unwrap()];
    (during.start * rate..during.end * rate)
        .map(|i| Packet {
            addresses,
            is_syn: tcp_flags & 0x12 == 0x02,
            time: i * SECOND / rate,
        })
        .collect()
}

fn spoofed(target: &str, rate: u64, during: std::ops::Range<u64>) -> Vec<Packet> {
    let source = |(i, packet): (usize, Packet)| Packet {
        addresses: [(0x0b00_0000 + i as u32).ip(), packet.addresses[1]],
        ..packet
    };
    stream("0.0.0.0", target, 0x02, rate, during)
        .into_iter()
        .enumerate()
        .map(source)
        .collect()
}

fn detect(mut detector: FloodDetector, packets: &[Packet]) -> Vec<String> {
    let allowed =
        |address: IpAddr| ["192.0.2.99", "2001:db8:2::99"].contains(&&*address.to_string());
    batches(packets, 700).for_each(|batch| detector.add(&batch, &allowed));
    detector.finish(&allowed);
    let line = |alert: &Alert| {
        let top: String = alert
            .excess
            .top_sources
            .iter()
            .filter(|_| !alert.ended)
            .map(|(source, count)| format!(" {source}={count}"))
            .collect();
        format!(
            "{} {} {} {} {:?}{top}",
            if alert.ended { "end" } else { "start" },
            alert.excess.rule.name(),
            alert.excess.address,
            alert.excess.packets,
            (alert.first_second, alert.last_second)
        )
    };
    let alerts = detector.findings.iter().flat_map(|finding| match finding {
        Finding::Second(second) => &second.starts[..],
        Finding::End(alert) => std::slice::from_ref(alert),
    });
    alerts.map(line).collect()
}

fn alerts([source, target, syn]: [Option<u64>; 3], streams: &[Vec<Packet>]) -> Vec<String> {
    let mut packets = streams.concat();
    packets.sort_by_key(|packet| packet.time);
    detect(
        FloodDetector::new(
            Thresholds::default()
                .with(Rule::Source, source)
                .with(Rule::Target, target)
                .with(Rule::Syn, syn),
            1,
        ),
        &packets,
    )
}

#[test]
fn a_source_is_flagged_at_its_threshold_and_not_below_amid_spoofed_sources() {
    let streams = [
        spoofed("198.18.0.1", 100_000, 0..4),
        stream("192.0.2.1", "198.18.0.1", 0, 99, 0..4),
        stream("192.0.2.2", "198.18.0.1", 0, 100, 1..3),
        stream("192.0.2.99", "198.18.0.1", 0, 5000, 0..4),
    ];
    assert_eq!(
        alerts([Some(100), None, None], &streams),
        [
            "start source_pps 192.0.2.2 100 (1, 1)",
            "end source_pps 192.0.2.2 100 (1, 2)"
        ]
    );
}

#[test]
fn ipv6_sources_count_by_64_without_their_allowed_hosts() {
    let streams = [
        "2001:db8:1::1",
        "2001:db8:1::2",
        "2001:db8:2::1",
        "2001:db8:2::99",
    ]
    .map(|source| stream(source, "2001:db8::1", 0, 60, 0..1));
    assert_eq!(
        alerts([Some(100), None, None], &streams),
        [
            "start source_pps 2001:db8:1::/64 120 (0, 0)",
            "end source_pps 2001:db8:1::/64 120 (0, 0)"
        ]
    );
}

#[test]
fn a_download_is_no_syn_flood_and_a_target_names_its_sources() {
    let streams = [
        stream("192.0.2.1", "198.18.0.1", 0x10, 3000, 0..1),
        stream("192.0.2.2", "198.18.0.1", 0x12, 2000, 0..1),
        spoofed("198.18.0.2", 1500, 0..1),
    ];
    let found = alerts([None, Some(2000), Some(1000)], &streams);
    assert_eq!(
        found[..2],
        [
            "start target_pps 198.18.0.1 5000 (0, 0) 192.0.2.1=3000 192.0.2.2=2000",
            "start syn_pps 198.18.0.2 1500 (0, 0)"
        ]
    );
    assert_eq!(found.len(), 4);
}

#[test]
fn a_short_lull_keeps_an_episode_and_a_long_one_ends_it() {
    let streams = [(10, 0..2), (30, 4..5), (20, 8..9), (10, 1000..1001)]
        .map(|(rate, during)| stream("192.0.2.1", "198.18.0.1", 0, rate, during));
    let ends: Vec<_> = alerts([Some(10), None, None], &streams)
        .into_iter()
        .filter(|line| line.starts_with("end"))
        .collect();
    assert_eq!(
        ends,
        [
            "end source_pps 192.0.2.1 30 (0, 4)",
            "end source_pps 192.0.2.1 20 (8, 8)",
            "end source_pps 192.0.2.1 10 (1000, 1000)"
        ]
    );
}

#[test]
fn stray_timestamps_neither_hide_nor_split_an_episode() {
    let mut packets = stream("192.0.2.1", "198.18.0.1", 0, 110, 100..110);
    packets
        .iter_mut()
        .step_by(20)
        .enumerate()
        .for_each(|(i, packet)| packet.time = (i as u64 % 7) * 1_000_000 * SECOND);
    let found = detect(
        FloodDetector::new(Thresholds::default().with(Rule::Source, Some(100)), 1),
        &packets,
    );
    assert_eq!(
        found,
        [
            "start source_pps 192.0.2.1 104 (100, 100)",
            "end source_pps 192.0.2.1 105 (100, 109)"
        ]
    );
}

#[test]
fn packets_beyond_the_limit_are_counted_as_uncounted() {
    let mut detector = FloodDetector::new(Thresholds::default().with(Rule::Source, Some(10)), 1);
    detector.window_limit = 1000;
    batches(&stream("192.0.2.1", "198.18.0.1", 0, 1500, 0..2), 700)
        .for_each(|batch| detector.add(&batch, &|_| false));
    assert_eq!(detector.uncounted, 1000);
}

#[test]
fn more_clocks_than_windows_are_noticed() {
    for (clocks, noticed) in [(OPEN_WINDOWS, false), (OPEN_WINDOWS + 1, true)] {
        let mut packets = stream("192.0.2.1", "198.18.0.1", 0, 1000, 0..3);
        packets
            .iter_mut()
            .enumerate()
            .for_each(|(i, packet)| packet.time += (i % clocks) as u64 * 1000 * SECOND);
        let mut detector =
            FloodDetector::new(Thresholds::default().with(Rule::Source, Some(100)), 1);
        batches(&packets, 700).for_each(|batch| detector.add(&batch, &|_| false));
        assert_eq!(detector.split_seconds > 0, noticed);
    }
}

#[test]
fn heavy_keys_agree_with_a_plain_count() {
    let mut rng = fastrand::Rng::with_seed(12);
    for _ in 0..100 {
        let items: Vec<u32> = (0..rng.usize(..5000))
            .map(|_| rng.u32(..) >> rng.u32(..32))
            .collect();
        let threshold = rng.u64(1..100);
        let mut counts = BTreeMap::<u32, u64>::new();
        items
            .iter()
            .for_each(|&item| *counts.entry(item).or_default() += 1);
        counts.retain(|_, count| *count >= threshold);
        assert_eq!(
            heavy(
                &items,
                threshold,
                rng.u64(..),
                |&item| item,
                |_| 1,
                |_| true
            ),
            Vec::from_iter(counts)
        );
    }
}

#[test]
fn a_network_and_a_targets_bits_are_counted_exactly() {
    let hosts =
        (1..=4).map(|host| stream("192.0.2.1", &format!("198.18.0.{host}"), 0, 25 * host, 0..1));
    let packets: Vec<_> = hosts
        .flatten()
        .chain(stream("192.0.2.1", "198.18.1.1", 0, 99, 0..1))
        .collect();
    let thresholds = Thresholds::default()
        .with(Rule::Network, Some(250))
        .with(Rule::Bits, Some(100 * 800));
    assert_eq!(
        detect(FloodDetector::new(thresholds, 1), &packets)[..2],
        [
            "start network_pps 198.18.0.0/24 250 (0, 0) 192.0.2.1=250",
            "start target_bps 198.18.0.4 100 (0, 0) 192.0.2.1=100"
        ]
    );
}

#[test]
fn the_sample_of_both_families_is_the_same_however_the_packets_are_batched() {
    let mut packets = [
        spoofed("198.18.0.1", 15_000, 0..1),
        stream("2001:db8:1::1", "2001:db8::1", 0, 5000, 0..1),
    ]
    .concat();
    packets.sort_by_key(|packet| packet.time);
    let sample = |len| {
        let mut detector = FloodDetector::new(Thresholds::default(), 1);
        batches(&packets, len).for_each(|batch| detector.add(&batch, &|_| false));
        detector.finish(&|_| false);
        let [Finding::Second(second)] = &detector.findings[..] else {
            panic!("there is one second");
        };
        Vec::from_iter(second.samples.iter().map(|sample| sample.packet))
    };
    let seen = sample(3000);
    assert!(seen.is_sorted_by_key(|packet| packet.nanos) && (4096..8192).contains(&seen.len()));
    assert!(seen == sample(77));
}
