use fastrand::Rng;
use itertools::Itertools;

use super::find::attacks;
use super::nearest::Shortfall;
use crate::attack::Seen;
use crate::attack::sample::{Sample, Sampler, weight_of};
use crate::attack::scenes::*;
use crate::packet::Side;
use crate::packet::headers::{ACK, FIN, Field, ICMP, Icmp, RST, SYN, UDP};
use crate::policy::rules::{Probe, RuleAction, Rules};

fn rules_for(samples: &[Sample], baseline: &[Sample]) -> Vec<String> {
    let found = attacks(samples, baseline).found;
    found
        .iter()
        .flat_map(|attack| &attack.vectors)
        .map(|vector| vector.rule.to_string().replace(" to 192.0.2.1", ""))
        .collect()
}

fn amid_customers(attack: Vec<Sample>) -> Vec<Sample> {
    mixed([stream(0..16, 200, customer), attack])
}

type Maker = fn(&mut Rng) -> Seen;

const ATTACKS: [(Maker, &[&str]); 10] = [
    (
        |rng| {
            let flags = [0, 1, 3, 5, 6, 7][rng.usize(..6)];
            tcp(rng, [0, 443], flags, 52)
        },
        &["drop tcp dport 443 flags none/fin/syn,fin/fin,rst/syn,rst/syn,fin,rst"],
    ),
    (|rng| udp(rng, [40_123, 0], 900), &["drop udp sport 40123"]),
    (
        |rng| udp(rng, [53, 0], 1400),
        &["drop udp sport 53 length 1400"],
    ),
    (
        |rng| tcp(rng, [0, 443], SYN, 40),
        &["drop tcp dport 443 length 40 flags syn"],
    ),
    (
        |rng| tcp(rng, [0, 443], SYN, 60),
        &["limit 100/s tcp dport 443 flags syn"],
    ),
    (
        |rng| tcp(rng, [0, 443], ACK, 40),
        &["drop tcp dport 443 length 40 flags ack"],
    ),
    (
        |rng| tcp(rng, [0, 80], SYN | FIN, 40),
        &["drop tcp dport 80 flags syn,fin"],
    ),
    (
        |rng| {
            let host = rng.u8(..);
            from([203, 0, 113, host], udp(rng, [0, 443], 140))
        },
        &["drop from 203.0.113.0/24 udp dport 443"],
    ),
    (
        |rng| {
            let flags = rng.u8(..16);
            tcp(rng, [0, 443], flags, 44)
        },
        &["drop tcp dport 443 length 44"],
    ),
    (
        |rng| match rng.u8(..10) {
            0..5 => later_fragment(rng, UDP),
            5..8 => udp(rng, [389, 0], 1500),
            _ => bare(rng, ICMP, 1028),
        },
        &[
            "drop udp fragment",
            "drop udp sport 389",
            "drop icmp type echo length 1028",
        ],
    ),
];

#[test]
fn each_attack_gets_the_rules_that_a_person_would_write() {
    for (make, expected) in ATTACKS {
        assert_eq!(
            rules_for(&amid_customers(stream(8..11, 3000, make)), &[]),
            expected
        );
    }
}

#[test]
fn a_capture_that_is_all_attack_is_found_and_only_known_reflectors_are_dropped() {
    for (make, _) in ATTACKS {
        let samples = stream(0..2, 2000, make);
        let [attack] = &attacks(&samples, &[]).found[..] else {
            panic!("{:?}", samples[0])
        };
        assert!(weight_of(&attack.samples) >= 0.95 * weight_of(&samples));
        assert!(
            attack
                .vectors
                .iter()
                .all(|vector| (vector.rule.action == RuleAction::Drop)
                    == vector.has_known_reflector())
        );
    }
}

#[test]
fn many_reflectors_and_random_protocols_take_few_rules() {
    let reflectors: Maker = |rng| {
        let port = 100 + rng.u16(..14);
        udp(rng, [port, 0], 500)
    };
    let protocols: Maker = |rng| {
        let protocol = rng.u8(..);
        later_fragment(rng, protocol)
    };
    for make in [reflectors, protocols] {
        let found = attacks(&amid_customers(stream(8..11, 3000, make)), &[]).found;
        assert!(found[0].vectors.len() <= 8 && weight_of(&found[0].samples) >= 0.95 * 9000.0);
    }
}

#[test]
fn a_few_customers_ports_are_not_taken_for_all_of_them() {
    let flood = stream(8..11, 3000, |rng| tcp(rng, [0, 443], SYN, 60));
    assert_eq!(
        rules_for(&mixed([stream(0..16, 6, customer), flood]), &[]),
        ["limit 100/s tcp dport 443 flags syn"]
    );
}

#[test]
fn busy_days_and_downloads_are_no_attack() {
    let data: Maker = |rng| from([203, 0, 113, 9], tcp(rng, [443, 50_000], ACK, 1500));
    let quic: Maker = |rng| from([203, 0, 113, 9], udp(rng, [443, 50_000], 1350));
    let tunnel: Maker = |rng| from([203, 0, 113, 9], udp(rng, [51_820, 51_820], 1400));
    let lookups: Maker = |rng| udp(rng, [53, 0], 200);
    let both_ways = |make: Maker, rate_back| {
        mixed([
            stream(8..11, 3000, make),
            stream(8..11, rate_back, |rng| reversed(make(rng))),
        ])
    };
    let served: Maker = |rng| {
        let port = 4000 + rng.u16(..6);
        udp(rng, [0, port], 200)
    };
    let alone = mixed([
        stream(0..2, 3000, served),
        stream(0..2, 2000, |rng| reversed(served(rng))),
    ]);
    assert_eq!(rules_for(&alone, &[]), [""; 0]);
    let extras = [
        Vec::new(),
        stream(0..16, 600, customer),
        stream(8..14, 1600, customer),
        stream(8..11, 3000, data),
        stream(8..11, 3000, quic),
        both_ways(tunnel, 300),
        both_ways(lookups, 3000),
    ];
    for (number, extra) in extras.into_iter().enumerate() {
        for baseline in [Vec::new(), stream(0..10, 200, customer)] {
            assert_eq!(
                rules_for(&amid_customers(extra.clone()), &baseline),
                [""; 0],
                "case {number}"
            );
        }
    }
}

#[test]
fn acks_in_a_few_flows_are_a_flood_if_the_target_resets_them() {
    let ack: Maker = |rng| {
        let host = rng.u8(..5);
        from([203, 0, 113, host], tcp(rng, [40_000, 443], ACK, 40))
    };
    let acks = || stream(8..11, 3000, ack);
    let answers = |flags, rate| {
        stream(8..11, rate, |rng| {
            let mut answer = reversed(ack(rng));
            answer.shape.tcp_flags = Field::Known(flags);
            answer
        })
    };
    let refused = || mixed([acks(), answers(RST, 3000)]);
    for samples in [refused(), amid_customers(refused())] {
        let [attack] = &attacks(&samples, &[]).found[..] else {
            panic!("there is not just one attack")
        };
        assert!(weight_of(&attack.samples) >= 0.95 * 9000.0);
    }
    let aborted = mixed([acks(), answers(ACK, 1000), answers(RST, 50)]);
    for transfer in [acks(), aborted] {
        assert_eq!(rules_for(&amid_customers(transfer), &[]), [""; 0]);
    }
}

#[test]
fn the_resets_with_which_a_target_answers_reflectors_are_no_attack() {
    let reflected: Maker = |rng| {
        let host = rng.u8(..);
        from([203, 0, 113, host], tcp(rng, [80, 0], SYN | ACK, 44))
    };
    let resets = stream(8..11, 1000, |rng| {
        let mut answer = reversed(reflected(rng));
        answer.shape.tcp_flags = Field::Known(RST);
        answer
    });
    let samples = amid_customers(mixed([stream(8..11, 1000, reflected), resets]));
    let rules = rules_for(&samples, &[]);
    assert_eq!(rules, ["drop tcp sport 80 flags syn,ack"]);
}

#[test]
fn attacks_are_told_apart_by_target_and_time_and_a_hosts_answers_are_none() {
    let to = |hosts: std::ops::Range<u32>| {
        move |rng: &mut Rng| Seen {
            destination: std::net::Ipv4Addr::from_bits(0xc612_0000 + rng.u32(hosts.clone())).into(),
            ..udp(rng, [123, 0], 468)
        }
    };
    let forged: Maker = |rng| {
        let host = rng.u8(..);
        from([203, 0, 113, host], tcp(rng, [0, 443], SYN, 40))
    };
    let answers = stream(2..4, 900, |rng| {
        let mut answer = reversed(forged(rng));
        answer.shape.tcp_flags = Field::Known(SYN | ACK);
        answer
    });
    let samples = mixed([
        stream(0..40, 100, customer),
        stream(2..4, 900, forged),
        answers,
        stream(30..33, 700, forged),
        stream(5..8, 1500, to(0..1024)),
        stream(5..8, 1000, to(70_000..70_001)),
    ]);
    let targets = attacks(&samples, &[])
        .found
        .iter()
        .map(|attack| attack.target.to_string())
        .collect_vec();
    assert_eq!(
        targets,
        ["198.18.0.0/22", "198.19.17.112", "192.0.2.1", "192.0.2.1"]
    );
}

#[test]
fn an_advised_rule_is_met_by_what_its_text_matches() {
    let mut rng = Rng::with_seed(1);
    let mut packets = Vec::from_iter((0..600).map(|number| {
        ATTACKS
            .get(number % 12)
            .map_or(customer as Maker, |attack| attack.0)(&mut rng)
    }));
    for packet in packets.iter_mut().step_by(7) {
        packet.shape.ports = if rng.bool() {
            Field::Hidden
        } else {
            Field::Absent
        };
    }
    for (make, _) in ATTACKS {
        for vector in &attacks(&amid_customers(stream(8..10, 1500, make)), &[]).found[0].vectors {
            let rule = &Rules::parse(&[vector.rule.to_string()], Vec::new(), &[])
                .unwrap()
                .all[0];
            for packet in &packets {
                let mut headers = packet.headers();
                headers.icmp = packet.shape.icmp_class.map(Icmp::of_class);
                let probe = Probe {
                    headers,
                    is_outgoing: false,
                    is_reply: false,
                    is_known: false,
                    knows_own_address: true,
                };
                assert_eq!(
                    packet.meets(&vector.rule),
                    rule.matches(&probe, &[]),
                    "{} {packet:?}",
                    rule.text
                );
            }
        }
    }
}

#[test]
fn a_sample_stands_for_its_packets_and_keeps_the_quiet_seconds() {
    let mut sampler = Sampler::new(4000);
    for Sample { packet, .. } in mixed([
        stream(0..5, 100, customer),
        stream(5..7, 100_000, |rng| udp(rng, [123, 0], 468)),
    ]) {
        sampler.offer_all(packet.nanos / 1_000_000_000, 1, |_| Some(packet));
    }
    let (flood, quiet): (Vec<_>, Vec<_>) = sampler
        .finish()
        .into_iter()
        .partition(|sample| sample.packet.shape.port(Side::Source) == Some(123));
    assert!(flood.len() < 8000 && (weight_of(&flood) / 200_000.0 - 1.0).abs() < 0.05);
    assert!(quiet.len() > 300 && (weight_of(&quiet) / 500.0 - 1.0).abs() < 0.1);
}

#[test]
fn a_targets_own_requests_excuse_only_as_many_answers() {
    let lookups: Maker = |rng| udp(rng, [53, 0], 200);
    let resolver = mixed([
        stream(0..16, 500, lookups),
        stream(0..16, 500, |rng| reversed(lookups(rng))),
    ]);
    let samples = mixed([resolver, stream(8..11, 3000, |rng| udp(rng, [53, 0], 1400))]);
    assert_eq!(rules_for(&samples, &[]), ["drop udp sport 53 length 1400"]);
}

#[test]
fn a_weak_vector_is_found_among_customers_packets_of_its_class() {
    let acks = stream(8..11, 400, |rng| tcp(rng, [0, 443], ACK, 40));
    let samples = amid_customers(mixed([
        acks,
        stream(8..11, 450, |rng| udp(rng, [123, 0], 468)),
    ]));
    assert_eq!(
        rules_for(&samples, &[]),
        [
            "drop tcp dport 443 length 40 flags ack",
            "drop udp sport 123"
        ]
    );
}

#[test]
fn attacks_on_separate_days_are_each_found_as_if_alone() {
    const DAY: u64 = 86_400;
    let syn = stream(0..4, 5000, |rng| tcp(rng, [0, 443], SYN, 40));
    let ntp = stream(DAY..DAY + 4, 1000, |rng| udp(rng, [123, 0], 468));
    let alone = [rules_for(&syn, &[]), rules_for(&ntp, &[])].concat();
    assert_eq!(alone.len(), 2);
    let both = [syn, ntp].concat();
    assert_eq!(rules_for(&both, &[]), alone);
    let found = attacks(&both, &[]).found;
    assert!(found[0].window.end <= found[1].window.start);

    let calm_day = stream(2 * DAY..2 * DAY + 16, 200, customer);
    assert_eq!(
        rules_for(&[both, calm_day].concat(), &[]),
        [
            "drop tcp dport 443 length 40 flags syn",
            "drop udp sport 123"
        ]
    );
}

#[test]
fn a_baseline_of_other_hosts_is_known_for_that() {
    let flood = stream(0..4, 5000, |rng| tcp(rng, [0, 443], SYN, 40));
    let mut baseline = stream(0..16, 200, customer);
    assert!(!attacks(&flood, &baseline).found[0].has_borrowed_baseline);
    for sample in &mut baseline {
        sample.packet.destination = [198, 51, 100, 1].into();
    }
    assert!(attacks(&flood, &baseline).found[0].has_borrowed_baseline);
}

#[test]
fn a_baseline_that_shows_no_customers_of_a_service_allows_no_drop_of_its_calls() {
    let strays: [Maker; 6] = [
        |rng| tcp(rng, [0, 443], RST, 40),
        |rng| tcp(rng, [0, 23], SYN, 40),
        |rng| udp(rng, [0, 0], 60),
        |rng| from([203, 0, 113, 9], tcp(rng, [50_000, 22], ACK, 88)),
        |rng| from([203, 0, 113, 9], tcp(rng, [50_000, 443], ACK, 88)),
        |rng| Seen {
            destination: [198, 51, 100, 1].into(),
            ..udp(rng, [0, 53], 70)
        },
    ];
    for (number, stray) in strays.into_iter().enumerate() {
        let flood = stream(30..32, 3000, |rng| tcp(rng, [0, 443], SYN, 60));
        assert_eq!(
            rules_for(&mixed([stream(0..30, 2, stray), flood]), &[]),
            ["limit 100/s tcp dport 443 flags syn"],
            "case {number}"
        );
    }
}

#[test]
fn ike_reflection_is_named_and_spares_the_tunnels_from_its_port() {
    let flood = stream(8..11, 3000, |rng| udp(rng, [4500, 0], 232));
    let vector_of = |samples: &[Sample]| attacks(samples, &[]).found[0].vectors[0].clone();
    let tunnel = stream(0..16, 50, |rng| udp(rng, [4500, 4500], 1400));
    let vector = vector_of(&amid_customers(mixed([flood.clone(), tunnel.clone()])));
    assert_eq!(vector.name, "IKE amplification");
    assert!(vector.rule.action == RuleAction::Drop && !tunnel[0].packet.meets(&vector.rule));
    assert_ne!(vector_of(&flood).rule.action, RuleAction::Drop);
}

#[test]
fn the_luck_of_a_thin_sample_is_no_attack() {
    for seed in 0..3 {
        let mut rng = Rng::with_seed(seed);
        let mut samples = stream(0..600, 1000, customer);
        samples.retain(|_| rng.u8(..60) == 0);
        samples.iter_mut().for_each(|sample| sample.weight = 60.0);
        assert_eq!(rules_for(&samples, &[]), [""; 0]);
    }
}

fn syslog(rng: &mut Rng) -> Seen {
    let host = rng.u8(..60);
    let length = rng.u16(100..300);
    from(
        [198, 51, 100, host],
        udp(rng, [40_000 + u16::from(host), 514], length),
    )
}

#[test]
fn lasting_flows_to_one_service_are_an_attack_only_if_they_rose() {
    let steady = stream(0..16, 400, syslog);
    let outcome = attacks(&steady, &[]);
    assert!(outcome.found.is_empty());
    assert_eq!(outcome.nearest.unwrap().reason, Shortfall::NoRise);

    let reflection = stream(0..16, 500, |rng| udp(rng, [123, 0], 468));
    assert_eq!(
        rules_for(&mixed([steady.clone(), reflection]), &[]),
        ["drop udp sport 123"]
    );
    let against_logs = ["drop from 198.51.100.0/24 udp dport 514"];
    assert_eq!(
        rules_for(&steady, &stream(0..16, 200, customer)),
        against_logs
    );
    assert_eq!(
        rules_for(&amid_customers(stream(8..11, 3000, syslog)), &[]),
        against_logs
    );
}

#[test]
fn a_flood_under_the_floor_is_named_as_the_nearest() {
    for (seconds, rate, reason) in [
        (10..20, 150, Shortfall::TooSlow),
        (0..30, 150, Shortfall::TooSlow),
        (10..11, 400, Shortfall::TooFewPackets),
    ] {
        let flood = stream(seconds, rate, |rng| udp(rng, [123, 0], 468));
        let outcome = attacks(&mixed([stream(0..30, 40, customer), flood]), &[]);
        let nearest = outcome.nearest.unwrap();
        assert!(outcome.found.is_empty() && nearest.packets_per_second.abs_diff(rate) <= 5);
        assert_eq!(
            (nearest.target, nearest.name.as_str(), nearest.reason),
            (SERVER.into(), "NTP amplification", reason)
        );
    }
}

#[test]
fn an_icmp_flood_of_random_types_or_fragments_gets_a_rule_that_spares_errors() {
    let random_type: Maker = |rng| {
        let mut packet = bare(rng, ICMP, 28);
        packet.shape.icmp_class = Field::Known(rng.u16(..256));
        packet
    };
    let mut error = bare(&mut Rng::with_seed(1), ICMP, 28);
    error.shape.icmp_class = Field::Known(11);
    for make in [random_type, |rng| later_fragment(rng, ICMP)] {
        let found = attacks(&amid_customers(stream(8..9, 3000, make)), &[]).found;
        assert!(!error.meets(&found[0].vectors[0].rule));
    }
}

#[test]
fn steady_scans_beside_far_more_transfers_are_no_attack() {
    let download = stream(0..2, 3000, |rng| {
        from([203, 0, 113, 9], tcp(rng, [443, 50_000], ACK, 1500))
    });
    let scans = stream(0..2, 400, |rng| tcp(rng, [0, 23], SYN, 40));
    assert_eq!(rules_for(&mixed([download, scans]), &[]), [""; 0]);
}
