use std::collections::BTreeMap;

use super::*;
use crate::base::address::Address;
use crate::packet::Transport;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Packet {
    pub addresses: [IpAddr; 2],
    pub ports: [u16; 2],
    pub protocol: u8,
    pub tcp_flags: u16,
    pub time: u64,
    pub wire_len: u32,
    pub lists: [ListSet; 2],
}

impl Packet {
    pub const PLAIN: Self = Self {
        addresses: [IpAddr::V4(std::net::Ipv4Addr::UNSPECIFIED); 2],
        ports: [0; 2],
        protocol: 17,
        tcp_flags: 0,
        time: 0,
        wire_len: 60,
        lists: [ListSet::NONE; 2],
    };
}

pub(crate) fn batches(packets: &[Packet], len: usize) -> impl Iterator<Item = RecordBatch> {
    packets.chunks(len).map(|packets| {
        let mut batch = RecordBatch::new();
        for packet in packets {
            let transport = Transport {
                protocol: packet.protocol,
                ports: packet.ports,
                tcp_flags: packet.tcp_flags,
            };
            let (time, wire_len, lists) = (Some(packet.time), packet.wire_len, packet.lists);
            let (record, v6) = match packet.addresses {
                [IpAddr::V4(a), IpAddr::V4(b)] => (
                    Record::v4([a.into(), b.into()], transport, time, wire_len),
                    None,
                ),
                [IpAddr::V6(a), IpAddr::V6(b)] => (
                    Record::v6([a.into(), b.into()], transport, time, wire_len),
                    Some([a.into(), b.into()]),
                ),
                _ => unreachable!(),
            };
            let (at, detail) = (
                batch.push(record.timed(&mut 0)),
                Detail {
                    v6: v6.unwrap_or_default(),
                    lists,
                },
            );
            if v6.is_some() || detail.is_blocked() {
                batch.add_detail(at, detail);
            }
        }
        batch
    })
}

fn sorted(mut flows: Vec<Flow>) -> Vec<Flow> {
    flows.sort_by_key(|flow| {
        (
            flow.start,
            flow.addresses,
            flow.ports,
            flow.protocol,
            flow.end,
            flow.bytes,
        )
    });
    flows
}

fn cached(packets: &[Packet], limits: Limits, batch_len: usize) -> (Vec<Flow>, CacheCounts) {
    let (mut cache, mut flows) = (FlowCache::new(limits, 1), Vec::new());
    for batch in batches(packets, batch_len) {
        cache.add(&batch, &mut |flow| flows.push(*flow));
        assert!(cache.counts().cached <= limits.capacity as u64);
    }
    let counts = cache.finish(packets.last().unwrap().time, &mut |flow| flows.push(*flow));
    (sorted(flows), counts)
}

/// The slow, obvious twin, for packets in order of time.
fn plain(packets: &[Packet], limits: Limits) -> Vec<Flow> {
    let (mut open, mut flows) = (BTreeMap::<_, Flow>::new(), Vec::new());
    for &Packet {
        addresses,
        ports,
        protocol,
        tcp_flags,
        time,
        wire_len,
        lists,
    } in packets
    {
        let (from, to) = ((addresses[0], ports[0]), (addresses[1], ports[1]));
        let new = Flow {
            start: time,
            end: time,
            protocol,
            addresses,
            ports,
            packets: [0; 2],
            bytes: [0; 2],
            tcp_flags: 0,
            blocked_packets: 0,
            lists: Default::default(),
            reason: EndReason::End,
        };
        let flow = open
            .entry((protocol, from.min(to), from.max(to)))
            .or_insert(new);
        if time - flow.end > limits.idle_nanos {
            flows.push(Flow {
                reason: EndReason::Idle,
                ..std::mem::replace(flow, new)
            });
        } else if time - flow.start >= limits.active_nanos {
            flows.push(Flow {
                reason: EndReason::Active,
                ..std::mem::replace(flow, new)
            });
        }
        let direction = usize::from(from != (flow.addresses[0], flow.ports[0]));
        flow.end = time;
        flow.packets[direction] += 1;
        flow.bytes[direction] += u64::from(wire_len);
        flow.tcp_flags |= tcp_flags;
        if lists[0].blocks() {
            flow.blocked_packets += 1;
            flow.lists[direction] = lists[0];
        }
    }
    let now = packets.last().unwrap().time;
    flows.extend(open.into_values().map(|flow| {
        if now - flow.end > limits.idle_nanos {
            Flow {
                reason: EndReason::Idle,
                ..flow
            }
        } else {
            flow
        }
    }));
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
        Packet {
            addresses: if rng.u8(..4) == 0 {
                hosts.map(|host| (u128::from(host) << 64).ip())
            } else {
                hosts.map(Address::ip)
            },
            ports: [rng.u16(..2), rng.u16(..2)],
            protocol: [6, 17][rng.usize(..2)],
            tcp_flags: 1 << rng.u8(..12),
            time,
            wire_len: rng.u32(60..1500),
            lists: [
                ListSet(if hosts[0] % 5 == 1 { hosts[0] } else { 0 }),
                ListSet::NONE,
            ],
        }
    };
    (0..count).map(packet).collect()
}

#[test]
fn below_capacity_records_equal_a_plain_implementation() {
    let mut rng = fastrand::Rng::with_seed(13);
    for (hosts, idle_nanos, active_nanos) in [
        (4, 50, 400),
        (60, 900, 2500),
        (200, 8000, 3000),
        (500, u64::MAX, u64::MAX),
    ] {
        let (packets, limits) = (
            traffic(&mut rng, 40_000, hosts),
            Limits {
                capacity: 40_000,
                idle_nanos,
                active_nanos,
            },
        );
        assert!(
            cached(&packets, limits, 1000).0 == plain(&packets, limits),
            "{limits:?}"
        );
    }
}

#[test]
fn at_capacity_every_packet_is_in_one_record_however_it_is_batched_or_timed() {
    let mut rng = fastrand::Rng::with_seed(14);
    for capacity in [1, 7, 300, 2000] {
        let mut packets = traffic(&mut rng, 30_000, 300);
        packets
            .iter_mut()
            .step_by(97)
            .for_each(|packet| packet.time = rng.u64(..) >> rng.u32(..64));
        let limits = Limits {
            capacity,
            idle_nanos: 5000,
            active_nanos: 20_000,
        };
        let (flows, counts) = cached(&packets, limits, 2048);
        assert_eq!(
            flows.iter().flat_map(|flow| flow.packets).sum::<u32>(),
            30_000
        );
        assert_eq!(
            flows.iter().flat_map(|flow| flow.bytes).sum::<u64>(),
            packets
                .iter()
                .map(|packet| u64::from(packet.wire_len))
                .sum::<u64>()
        );
        assert_eq!(
            (counts.records, counts.cut_short),
            (
                flows.len() as u64,
                flows
                    .iter()
                    .filter(|flow| flow.reason == EndReason::Full)
                    .count() as u64
            )
        );
        assert!(counts.cut_short > 0 && flows == cached(&packets, limits, 13).0);
    }
}

#[test]
fn a_flood_bypasses_the_cache_and_leaves_real_flows_whole() {
    let from = |host: u32, time| Packet {
        addresses: [host.ip(), 1u32.ip()],
        time,
        ..Packet::PLAIN
    };
    let mut packets: Vec<_> = (0..200).map(|i| from(100 + i / 2, 0)).collect();
    for i in 0..100_000 {
        packets.push(from(1_000_000 + i, i.into()));
        packets.extend((i % 100 == 0).then(|| from(100 + i / 100 % 100, i.into())));
        // This flow starts in the midst of the flood.
        packets.extend((i >= 50_000 && i % 100 == 0).then(|| from(7, i.into())));
    }
    let (flows, counts) = cached(
        &packets,
        Limits {
            capacity: 2000,
            idle_nanos: u64::MAX,
            active_nanos: u64::MAX,
        },
        2048,
    );
    let of = |host: u32| {
        flows
            .iter()
            .filter(|flow| flow.addresses[0] == host.ip())
            .map(|flow| flow.packets[0])
            .collect::<Vec<_>>()
    };
    assert!((100..200).all(|host| of(host) == [12]));
    assert_eq!(of(7), [1, 499]);
    assert!(counts.lookups < counts.packets / 20);
}

#[test]
fn idle_flows_make_room_and_expire_on_a_quiet_link() {
    let limits = Limits {
        capacity: 100,
        idle_nanos: 10,
        active_nanos: 1000,
    };
    let packets: Vec<_> = (0..1000u32)
        .map(|host| Packet {
            addresses: [host.ip(); 2],
            time: u64::from(host / 100) * 50,
            ..Packet::PLAIN
        })
        .collect();
    assert_eq!(cached(&packets, limits, 64).1.cut_short, 0);

    let (mut cache, mut reasons) = (FlowCache::new(limits, 1), Vec::new());
    batches(&packets[..3], 3).for_each(|batch| cache.add(&batch, &mut |_| panic!()));
    cache.expire(10, &mut |_| panic!());
    cache.expire(11, &mut |flow| reasons.push(flow.reason));
    assert_eq!(reasons, [EndReason::Idle; 3]);
}
