use std::collections::BTreeMap;

use super::record::Details;
use super::*;
use crate::base::address::Address;
use crate::base::cpu::Isa;
use crate::packet::{BATCH, PackedHeaders};

const NO_TIMEOUTS: Timeouts = Timeouts {
    idle_nanos: u64::MAX,
    active_nanos: u64::MAX,
};

#[derive(Debug, Clone, Copy)]
struct Transport {
    protocol: u8,
    ports: [u16; 2],
    tcp_flags: u16,
}

#[derive(Debug, Clone, Copy)]
struct Packet {
    addresses: [IpAddr; 2],
    transport: Transport,
    time: u64,
    wire_len: u32,
    is_blocked: bool,
}

impl Packet {
    fn from_host(host: u32, time: u64) -> Self {
        let transport = Transport {
            protocol: 17,
            ports: [0; 2],
            tcp_flags: 0,
        };
        Self {
            addresses: [host.ip(), 1u32.ip()],
            transport,
            time,
            wire_len: 60,
            is_blocked: false,
        }
    }

    fn details(&self) -> Details {
        Details {
            ip_len: self.wire_len - 14,
            icmp_type_and_code: self.wire_len as u16,
        }
    }
}

fn records(packets: &[Packet], isa: Isa) -> Records {
    let mut keys = KeyColumns::new(1);
    keys.isa = isa;
    let mut records = Records::default();
    for packets in packets.chunks(BATCH) {
        for (position, packet) in packets.iter().enumerate() {
            let Transport {
                protocol,
                ports,
                tcp_flags,
            } = packet.transport;
            let headers = PackedHeaders::made_up(protocol, ports, tcp_flags);
            match packet.addresses {
                [IpAddr::V4(a), IpAddr::V4(b)] => {
                    keys.set_v4(position, [a.into(), b.into()], headers)
                }
                [IpAddr::V6(a), IpAddr::V6(b)] => {
                    keys.set_v6(position, [a.into(), b.into()], headers);
                    records
                        .v6_addresses
                        .push(keys.ordered(position, [a.into(), b.into()]));
                }
                _ => unreachable!(),
            }
            if packet.is_blocked {
                keys.mark_blocked(position);
            }
        }
        keys.hash(packets.len());
        for (position, packet) in packets.iter().enumerate() {
            records
                .records
                .push(keys.record(position, packet.time, packet.wire_len));
            records.details.push(packet.details());
        }
    }
    records
}

/// Labels a flow with its count of blocked packets.
#[derive(Default)]
struct Collector(Vec<Flow>);

impl Observer for Collector {
    fn keeps_labels(&self) -> bool {
        true
    }

    fn label_blocked(&mut self, label: u32) -> u32 {
        label + 1
    }

    fn finished(&mut self, finished: &Finished<'_>) {
        let flow = finished.to_flow(None);
        assert_eq!(flow.blocked_packets, u64::from(finished.label));
        self.0.push(flow);
    }
}

fn sorted(mut flows: Vec<Flow>) -> Vec<Flow> {
    flows.sort_by_key(|flow| {
        let ends = (
            flow.source,
            flow.source_port,
            flow.destination,
            flow.destination_port,
        );
        (
            flow.start,
            ends,
            flow.protocol,
            flow.end,
            flow.bytes,
            flow.tcp_flags,
        )
    });
    flows
}

fn new_cache(capacity: usize, timeouts: Timeouts) -> FlowCache {
    FlowCache::new(
        &CacheSettings {
            capacity,
            timeouts,
            keeps_sent: true,
            seed: 1,
        },
        0,
        1,
    )
    .unwrap()
}

fn run(mut cache: FlowCache, packets: &[Packet], batch_len: usize) -> (Vec<Flow>, CacheCounts) {
    let mut collector = Collector::default();
    for batch in packets.chunks(batch_len) {
        cache.add(&records(batch, cache.tables.isa), &mut collector);
    }
    let counts = cache.finish(packets.last().unwrap().time, &mut collector);
    (sorted(collector.0), counts)
}

/// The slow, obvious twin, for packets in order of time.
fn plain(packets: &[Packet], timeouts: Timeouts) -> Vec<Flow> {
    let since = |now: u64, then: Timestamp| now - then.nanos().unwrap();
    let mut open = BTreeMap::<_, Flow>::new();
    let mut flows = Vec::new();
    for packet in packets {
        let Packet {
            addresses,
            transport,
            time,
            ..
        } = *packet;
        let from = (addresses[0], transport.ports[0]);
        let to = (addresses[1], transport.ports[1]);
        let new = Flow {
            start: Timestamp::from_nanos(time),
            end: Timestamp::from_nanos(time),
            protocol: transport.protocol,
            source: from.0,
            source_port: from.1,
            destination: to.0,
            destination_port: to.1,
            packets: 0,
            bytes: 0,
            reverse_packets: 0,
            reverse_bytes: 0,
            tcp_flags: 0,
            blocked_packets: 0,
            end_reason: EndReason::End,
            lists: None,
            sent: Some(Default::default()),
        };
        let flow = open
            .entry((transport.protocol, from.min(to), from.max(to)))
            .or_insert(new.clone());
        if since(time, flow.end) > timeouts.idle_nanos {
            flows.push(Flow {
                end_reason: EndReason::Idle,
                ..std::mem::replace(flow, new)
            });
        } else if since(time, flow.start) >= timeouts.active_nanos {
            flows.push(Flow {
                end_reason: EndReason::Active,
                ..std::mem::replace(flow, new)
            });
        }
        let is_reverse = from != (flow.source, flow.source_port);
        let (count, bytes) = match is_reverse {
            false => (&mut flow.packets, &mut flow.bytes),
            true => (&mut flow.reverse_packets, &mut flow.reverse_bytes),
        };
        *count += 1;
        *bytes += u64::from(packet.wire_len);
        let sent = &mut flow.sent.as_mut().unwrap()[usize::from(is_reverse)];
        if *count == 1 {
            sent.start = time;
            sent.icmp_type_and_code = packet.details().icmp_type_and_code;
        }
        sent.end = time;
        sent.ip_bytes += u64::from(packet.details().ip_len);
        sent.tcp_flags |= transport.tcp_flags;
        flow.end = Timestamp::from_nanos(time);
        flow.tcp_flags |= transport.tcp_flags;
        flow.blocked_packets += u64::from(packet.is_blocked);
    }
    for mut flow in open.into_values() {
        if since(packets.last().unwrap().time, flow.end) > timeouts.idle_nanos {
            flow.end_reason = EndReason::Idle;
        }
        flows.push(flow);
    }
    sorted(flows)
}

fn traffic(rng: &mut fastrand::Rng, count: usize, hosts: u32) -> Vec<Packet> {
    let mut time = 0;
    let packet = |_| {
        time += if rng.u32(..5000) == 0 {
            10_000
        } else {
            rng.u64(..3)
        };
        let hosts = [(); 2].map(|()| rng.u32(..hosts) >> rng.u32(..6));
        let protocol = [6, 17][rng.usize(..2)];
        Packet {
            addresses: match rng.u8(..4) {
                0 => hosts.map(|host| (u128::from(host) << 64).ip()),
                _ => hosts.map(Address::ip),
            },
            transport: Transport {
                protocol,
                ports: [rng.u16(..2), rng.u16(..2)],
                tcp_flags: u16::from(protocol == 6) << rng.u8(..12),
            },
            time,
            wire_len: rng.u32(60..1500),
            is_blocked: hosts[0] % 5 == 1,
        }
    };
    (0..count).map(packet).collect()
}

#[test]
fn below_capacity_every_instruction_set_equals_a_plain_implementation() {
    let mut rng = fastrand::Rng::with_seed(13);
    for (hosts, capacity, idle_nanos, active_nanos) in [
        (4, 1000, 50, 400),
        (60, 40_000, 900, 2500),
        (200, 200_000, 8000, 3000),
        (500, 40_000, u64::MAX, u64::MAX),
    ] {
        let packets = traffic(&mut rng, 40_000, hosts);
        let timeouts = Timeouts {
            idle_nanos,
            active_nanos,
        };
        let expected = plain(&packets, timeouts);
        for isa in Isa::available() {
            let mut cache = new_cache(capacity, timeouts);
            cache.tables.isa = isa;
            assert!(
                run(cache, &packets, 1000).0 == expected,
                "{timeouts:?} {isa:?}"
            );
        }
    }
}

#[test]
fn ipv6_addresses_with_one_fingerprint_are_different_flows() {
    let key = crate::base::keys::derive(1, "flow fingerprints");
    let mut seen = std::collections::HashMap::new();
    let twin_of = |address: u128| Some([seen.insert(address.fingerprint(key), address)?, address]);
    let [a, b] = (1..).find_map(twin_of).unwrap().map(Address::ip);
    let packets = [[a, a], [a, b], [b, a], [b, b]].map(|addresses| Packet {
        addresses,
        ..Packet::from_host(0, 0)
    });
    let (flows, _) = run(new_cache(10, NO_TIMEOUTS), &packets, 4);
    assert!(flows.len() == 3 && flows == plain(&packets, NO_TIMEOUTS));
}

#[test]
fn at_capacity_every_packet_is_in_one_record_however_it_is_batched_or_timed() {
    let mut rng = fastrand::Rng::with_seed(14);
    let timeouts = Timeouts {
        idle_nanos: 5000,
        active_nanos: 20_000,
    };
    for capacity in [1, 7, 300, 2000] {
        let mut packets = traffic(&mut rng, 30_000, 300);
        for packet in packets.iter_mut().step_by(97) {
            packet.time = rng.u64(..) >> rng.u32(..64);
        }
        let (flows, counts) = run(new_cache(capacity, timeouts), &packets, 2048);
        assert_eq!(
            flows
                .iter()
                .map(|flow| flow.packets + flow.reverse_packets)
                .sum::<u64>(),
            30_000
        );
        assert_eq!(
            flows
                .iter()
                .map(|flow| flow.bytes + flow.reverse_bytes)
                .sum::<u64>(),
            packets
                .iter()
                .map(|packet| u64::from(packet.wire_len))
                .sum::<u64>()
        );
        let cut_short = flows
            .iter()
            .filter(|flow| flow.end_reason == EndReason::Full)
            .count();
        assert_eq!(
            [counts.records, counts.cut_short],
            [flows.len() as u64, cut_short as u64]
        );
        assert!(cut_short > 0 && flows == run(new_cache(capacity, timeouts), &packets, 13).0);
    }
}

#[test]
fn a_flood_bypasses_the_cache_and_leaves_real_flows_whole() {
    let mut packets: Vec<_> = (0..200)
        .map(|i| Packet::from_host(100 + i / 2, 0))
        .collect();
    for i in 0..100_000 {
        packets.push(Packet::from_host(1_000_000 + i, i.into()));
        if i % 100 == 0 {
            packets.push(Packet::from_host(100 + i / 100 % 100, i.into()));
        }
        // This flow starts in the midst of the flood.
        if i % 100 == 0 && i >= 50_000 {
            packets.push(Packet::from_host(7, i.into()));
        }
    }
    let (flows, counts) = run(new_cache(2000, NO_TIMEOUTS), &packets, 2048);
    let records_of = |host: u32| {
        let own = flows.iter().filter(|flow| flow.source == host.ip());
        own.map(|flow| flow.packets).collect::<Vec<_>>()
    };
    assert!((100..200).all(|host| records_of(host) == [12]));
    assert_eq!(records_of(7), [1, 499]);
    assert!(counts.lookups_skipped > counts.packets / 20 * 19);
}

#[test]
fn idle_flows_make_room_and_expire_on_a_quiet_link() {
    let timeouts = Timeouts {
        idle_nanos: 10,
        active_nanos: 1000,
    };
    let packets: Vec<_> = (0..1000)
        .map(|host| Packet::from_host(host, u64::from(host / 100) * 50))
        .collect();
    assert_eq!(run(new_cache(100, timeouts), &packets, 64).1.cut_short, 0);

    let mut cache = new_cache(100, timeouts);
    let mut collector = Collector::default();
    cache.add(&records(&packets[..3], Isa::best()), &mut collector);
    cache.expire(10, &mut collector);
    assert_eq!(collector.0, []);
    cache.expire(11, &mut collector);
    assert_eq!(
        Vec::from_iter(collector.0.iter().map(|flow| flow.end_reason)),
        [EndReason::Idle; 3]
    );
}

#[test]
fn the_labels_are_those_of_the_cached_flows_and_of_no_others() {
    let timeouts = Timeouts {
        idle_nanos: 500,
        ..NO_TIMEOUTS
    };
    let packets = traffic(&mut fastrand::Rng::with_seed(15), 4000, 100);
    let mut cache = new_cache(200_000, timeouts);
    let mut collector = Collector::default();
    cache.add(&records(&packets, Isa::best()), &mut collector);
    cache.expire(packets[3999].time, &mut collector);

    let sent = packets.iter().filter(|packet| packet.is_blocked).count() as u64;
    let ended: u64 = collector.0.iter().map(|flow| flow.blocked_packets).sum();
    let cached: u64 = cache.labels().map(|label| u64::from(*label)).sum();
    assert!(ended > 0 && cached > 0);
    assert_eq!(ended + cached, sent);
}

#[test]
fn a_flow_that_surely_goes_on_is_neither_idle_nor_old() {
    let mut rng = fastrand::Rng::with_seed(16);
    let mut number = || [rng.u64(..8), u64::MAX - rng.u64(..8)][rng.usize(..2)];
    for _ in 0..50_000 {
        let (first, second, now) = (number(), number(), number());
        let flow = slot::Slot {
            start: first.min(second),
            end: first.max(second),
            packets: [number() as u32, 0],
            ..Default::default()
        };
        let timeouts = Timeouts {
            idle_nanos: number(),
            active_nanos: number(),
        };
        let goes_on = !flow.is_idle(now, now, timeouts) && !flow.is_old(now, timeouts);
        assert_eq!(
            flow.surely_goes_on(now, timeouts),
            goes_on && now >= flow.start
        );
    }
}

#[test]
fn the_rankings_have_every_packet_of_short_flows_and_of_long_ones() {
    use crate::base::ranking::HostRanking;

    let mut rng = fastrand::Rng::with_seed(21);
    for capacity in [8, 100_000] {
        let packets = traffic(&mut rng, 5000, 40);
        let mut cache = new_cache(capacity, NO_TIMEOUTS);
        let mut talkers = Talkers::new(1);
        cache.add(&records(&packets, cache.tables.isa), &mut talkers);
        cache.finish(0, &mut talkers);
        talkers.settle();

        for (side, ranking) in [&talkers.sources, &talkers.targets].into_iter().enumerate() {
            let mut expected = BTreeMap::<IpAddr, (u64, u64)>::new();
            for packet in &packets {
                let totals = expected.entry(packet.addresses[side]).or_default();
                totals.0 += 1;
                totals.1 += u64::from(packet.wire_len);
            }
            let ranked = HostRanking::merged([ranking].into_iter(), 1000);
            let ranked = ranked
                .iter()
                .map(|host| (host.key, (host.packets, host.bytes)));
            assert_eq!(BTreeMap::from_iter(ranked), expected);
        }
        let ports = Talkers::top_ports([&talkers].into_iter(), 1000);
        assert_eq!(ports.iter().map(|port| port.packets).sum::<u64>(), 5000);
    }
}

#[test]
fn the_workers_shares_cover_every_hash_once_and_end_where_their_shards_do() {
    for shards in 1..=16 {
        let settings = CacheSettings {
            capacity: shards * 65_536,
            timeouts: NO_TIMEOUTS,
            keeps_sent: false,
            seed: 1,
        };
        for workers in 1..=shards {
            let mut next = 0;
            for worker in 0..workers {
                let (first, last) = settings.share_of(worker, workers).into_inner();
                let own = [first, last].map(|hash| crate::base::keys::reduce(hash, shards));
                assert_eq!(
                    own,
                    [
                        worker * shards / workers,
                        (worker + 1) * shards / workers - 1
                    ]
                );
                assert_eq!(u64::from(first), next);
                next = u64::from(last) + 1;
            }
            assert_eq!(next, 1 << 32);
        }
    }
}
