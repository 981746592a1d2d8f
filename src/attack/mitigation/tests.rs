use std::time::Duration;

use fastrand::Rng;
use itertools::Itertools;

use super::limits::shared_rate;
use super::*;
use crate::attack::scenes::*;
use crate::attack::vectors::MAX_VECTORS;
use crate::base::time::NANOS_PER_SECOND;
use crate::packet::headers::{ACK, SYN};

const THRESHOLD: u64 = 1000;

/// The target of a story.
struct Host {
    seconds: u64,
    /// How many packets it can answer in each second.
    capacity: fn(u64) -> usize,
    interface_drops: u64,
    is_enforced: bool,
    /// How long the kernel goes on with a rule that has ended.
    loading_seconds: u64,
}

const SILENT: Host = Host {
    loading_seconds: 0,
    seconds: 30,
    capacity: |_| 0,
    interface_drops: 0,
    is_enforced: true,
};
/// No service answers a datagram of this length.
const JUNK_LENGTH: u16 = 61;

fn is_known(peer: IpAddr) -> bool {
    IpRange::around([198, 51, 100, 0].into(), 24).contains(peer)
}

impl Host {
    fn answers(&self, second: u64, requests: &[Sample], rng: &mut Rng) -> Vec<Sample> {
        let chance = (self.capacity)(second) as f64 / requests.len() as f64;
        let answer = |request: &Sample| {
            let mut packet = request.packet.reversed();
            packet.shape.tcp_flags = packet.shape.tcp_flags.map(|flags| flags | ACK);
            Sample { packet, ..*request }
        };
        let handled = requests.iter().filter(|_| rng.f64() < chance);
        handled
            .filter(|request| request.packet.shape.length != JUNK_LENGTH)
            .map(answer)
            .collect()
    }
}

/// Takes out what the kernel would block by a rule, and returns how much that is.
fn block(rule: &Rule, samples: &mut Vec<Sample>, rng: &mut Rng) -> usize {
    let is_matched = |Sample { packet, .. }: &Sample| {
        let is_spared = rule.wants_known == Some(false) && is_known(packet.source);
        !packet.is_solicited && !is_spared && packet.meets(rule)
    };
    let matched = samples.iter().filter(|sample| is_matched(sample)).count();
    let chance = shared_rate(rule).unwrap_or(0) as f64 / matched as f64;
    samples
        .extract_if(.., |sample| is_matched(sample) && rng.f64() >= chance)
        .count()
}

/// What happens to a host that answers nothing.
fn story(samples: Vec<Sample>, operator: impl FnMut(u64, &mut Mitigator)) -> Vec<String> {
    changes(&SILENT, samples, operator)
        .iter()
        .map(line)
        .collect()
}

fn changes(
    host: &Host,
    samples: Vec<Sample>,
    mut operator: impl FnMut(u64, &mut Mitigator),
) -> Vec<(Timestamp, Change)> {
    let mut rng = Rng::with_seed(1);
    let policy = Policy::new([]).unwrap();
    let services = || Services {
        tcp: vec![22, 443, 2222],
        udp: vec![51_820],
        ssh: vec![2222],
    };
    let mut by_second = samples
        .into_iter()
        .into_group_map_by(|sample| sample.packet.nanos / NANOS_PER_SECOND);
    let mut history = History::default();
    let mut mitigator = Mitigator::new(Duration::from_secs(3));
    let mut blocked = BTreeMap::<u64, Amount>::new();
    for number in 0..host.seconds {
        let mut samples = by_second.remove(&number).unwrap_or_default();
        let lingers =
            |it: &&Mitigation| number < it.expires.seconds() as u64 + host.loading_seconds;
        let in_kernel = mitigator
            .in_force
            .iter()
            .chain(mitigator.ended.iter().filter(lingers));
        for Mitigation { rule, .. } in in_kernel.filter(|_| host.is_enforced) {
            let count = block(rule, &mut samples, &mut rng);
            blocked.entry(rule.id).or_default().packets += count as f64;
        }
        let answers = host.answers(number, &samples, &mut rng);
        let samples = mixed([samples, answers]);
        let packets = samples
            .iter()
            .filter(|sample| sample.packet.destination == SERVER)
            .count() as u64;
        let excess = Excess {
            rule: FloodRule::Target,
            address: SERVER.into(),
            threshold: THRESHOLD,
            packets,
            bits: 0,
            top_sources: Vec::new(),
        };
        let second = Second {
            number,
            samples,
            excesses: Vec::from_iter((packets >= THRESHOLD).then_some(excess)),
            starts: Vec::new(),
        };
        history.add(&second, mitigator.targets());
        let kernel_blocked = |id| blocked.get(&id).copied().unwrap_or_default();
        mitigator.take(
            &second,
            &Context {
                history: &history,
                policy: &policy,
                may_be_one_way: false,
                services: &services,
                is_known: &is_known,
                interface_drops: host.interface_drops,
                kernel_blocked: host.is_enforced.then_some(&kernel_blocked),
            },
        );
        operator(number, &mut mitigator);
        for mitigation in mitigator.in_force.iter().chain(&mitigator.ended) {
            assert_eq!(mitigation.rule.end, Some(mitigation.expires));
        }
    }
    mitigator.changes
}

fn line((time, change): &(Timestamp, Change)) -> String {
    match change {
        Change::Start(it) => format!(
            "{} {}",
            time.seconds(),
            it.rule
                .text
                .replace(" to 192.0.2.1", "")
                .replace(" not replies", "")
                .replace(" not known", "")
        ),
        Change::End(it, why) => format!("{} {why} {}", time.seconds(), it.id),
        Change::Withheld(it) => format!("{} withheld {}", time.seconds(), it.name),
    }
}

fn amid_customers(attack: Vec<Sample>) -> Vec<String> {
    story(mixed([stream(0..30, 200, customer), attack]), |_, _| {})
}

fn reflection(seconds: std::ops::Range<u64>, port: u16) -> Vec<Sample> {
    stream(seconds, 3000, |rng| udp(rng, [port, 0], 468))
}

#[test]
fn rules_hold_while_the_kernel_drops_follow_the_vector_and_end_by_themselves() {
    assert_eq!(
        amid_customers(mixed([reflection(5..15, 123), reflection(15..22, 1900)])),
        [
            "6 drop udp sport 123",
            "16 drop udp sport 1900",
            "18 subsided 1",
            "25 subsided 2"
        ]
    );
}

#[test]
fn an_attacker_cant_choose_a_rule_that_closes_a_service() {
    let first_rule =
        |make: fn(&mut Rng) -> Seen| amid_customers(stream(5..7, 3000, make)).into_iter().next();
    assert_eq!(first_rule(|rng| tcp(rng, [0, 22], SYN, 40)), None);
    assert_eq!(first_rule(|rng| tcp(rng, [0, 2222], SYN, 40)), None);
    assert_eq!(
        first_rule(|rng| udp(rng, [0, 51_820], 176)).unwrap(),
        "6 limit 100/s udp dport 51820"
    );
    assert_eq!(
        first_rule(|rng| from([203, 0, 113, 9], udp(rng, [0, 51_820], 176))).unwrap(),
        "6 limit 20/s per-source from 203.0.113.9 udp dport 51820"
    );
    assert_eq!(
        first_rule(|rng| tcp(rng, [80, 0], SYN | ACK, 44)).unwrap(),
        "6 drop tcp sport 80 dport 0-21,23-442,444-2221,2223-65535 flags syn,ack"
    );
    assert_eq!(
        first_rule(|rng| udp(rng, [123, 51_820], 468)).unwrap(),
        "6 drop udp sport 123"
    );
}

#[test]
fn without_a_baseline_only_a_known_reflector_is_dropped() {
    let both = mixed([
        reflection(0..2, 123),
        stream(0..2, 2000, |rng| udp(rng, [0, 9], 100)),
    ]);
    assert_eq!(
        story(both, |_, _| {})[..2],
        ["1 drop udp sport 123", "1 limit 100/s udp dport 9"]
    );
}

#[test]
fn transfers_and_replies_get_no_rule_and_are_spared_by_any() {
    let data =
        |rng: &mut fastrand::Rng| from([203, 0, 113, 9], tcp(rng, [50_000, 8080], ACK, 1500));
    let transfer = mixed([
        stream(3..9, 2000, data),
        stream(3..9, 500, |rng| reversed(data(rng))),
    ]);
    let answers = stream(3..9, 3000, |rng| Seen {
        is_solicited: true,
        ..udp(rng, [53, 0], 900)
    });
    assert_eq!(amid_customers(mixed([transfer.clone(), answers])), [""; 0]);
    let lookalikes = stream(5..7, 3000, |rng| tcp(rng, [0, 8080], ACK, 1500));
    let overrun = Host {
        interface_drops: 500,
        ..SILENT
    };
    let all = mixed([stream(0..30, 200, customer), transfer, lookalikes]);
    let first = line(&changes(&overrun, all, |_, _| {})[0]);
    assert!(first.starts_with("6 limit"), "{first}");
    assert!(first.ends_with("tcp dport 8080 flags ack not from 203.0.113.9"));
}

#[test]
fn a_rule_that_the_operator_ends_stays_off_until_the_next_flood() {
    let end_at_7 = |second, mitigator: &mut Mitigator| drop(mitigator.decline(|_| second == 7));
    assert_eq!(
        story(
            mixed([reflection(5..15, 123), reflection(22..24, 123)]),
            end_at_7
        ),
        [
            "6 drop udp sport 123",
            "8 operator 1",
            "23 drop udp sport 123",
            "27 subsided 2"
        ]
    );
}

#[test]
fn a_slow_kernel_does_not_undo_what_the_operator_has_ended() {
    let slow = Host {
        is_enforced: true,
        loading_seconds: 6,
        ..SILENT
    };
    let end_at_7 = |second, mitigator: &mut Mitigator| drop(mitigator.decline(|_| second == 7));
    let changes = changes(&slow, reflection(5..25, 123), end_at_7);
    let story = changes.iter().map(line).collect_vec();
    assert_eq!(story, ["6 drop udp sport 123", "8 operator 1"]);
}

#[test]
fn a_target_has_at_most_eight_rules() {
    let ever_more = (0..12)
        .flat_map(|turn| reflection(2 + turn..16, 200 + turn as u16))
        .collect();
    story(ever_more, |second, mitigator| {
        assert!(mitigator.in_force.len() <= MAX_VECTORS);
        assert!(second != 15 || mitigator.in_force.len() == MAX_VECTORS && mitigator.refused > 0);
    });
}

#[test]
fn what_this_host_sends_gets_no_rule() {
    let sent = stream(5..9, 3000, |rng| Seen {
        is_outgoing: true,
        ..udp(rng, [123, 0], 468)
    });
    assert_eq!(amid_customers(sent), [""; 0]);
}

fn syn(rng: &mut Rng) -> Seen {
    tcp(rng, [0, 443], SYN, 60)
}

fn request(rng: &mut Rng) -> Seen {
    udp(rng, [0, 51_820], 60)
}

fn from_known_peer(rng: &mut Rng, make: fn(&mut Rng) -> Seen) -> Seen {
    from([198, 51, 100, rng.u8(..50)], make(rng))
}

/// Twenty known and twenty new customers a second, and from the fifth second a flood.
fn flooded(
    host: &Host,
    customer: fn(&mut Rng) -> Seen,
    flood: impl FnMut(&mut Rng) -> Seen,
) -> Vec<(Timestamp, Change)> {
    let customers = stream(0..host.seconds, 40, |rng| match rng.bool() {
        true => from_known_peer(rng, customer),
        false => customer(rng),
    });
    let all = mixed([customers, stream(5..host.seconds, 3000, flood)]);
    changes(host, all, |_, _| {})
}

fn answering(capacity: fn(u64) -> usize) -> Host {
    Host {
        seconds: 12,
        capacity,
        ..SILENT
    }
}

/// Each with the second in which it began.
fn starts(changes: &[(Timestamp, Change)]) -> Vec<(i64, &Mitigation)> {
    let starts = changes.iter().filter_map(|(time, change)| match change {
        Change::Start(mitigation) => Some((time.seconds(), mitigation)),
        _ => None,
    });
    starts.collect()
}

#[test]
fn a_limit_is_withheld_once_while_the_target_answers_the_flood() {
    for make in [syn, request] {
        let changes = flooded(&answering(|_| 10_000), make, make);
        let [(_, Change::Withheld(withheld))] = &changes[..] else {
            panic!("{changes:?}");
        };
        assert!(withheld.answered_share > 0.99 && withheld.customer_loss > 0.9);
    }
}

#[test]
fn junk_that_the_service_ignores_gets_a_limit_only_if_it_crowds_customers_out() {
    let junk = |rng: &mut Rng| udp(rng, [0, 51_820], JUNK_LENGTH);
    // Customers send some of that length too, so no rule can tell them from the flood.
    let customer = |rng: &mut Rng| {
        let length = if rng.u8(..10) == 0 { JUNK_LENGTH } else { 60 };
        udp(rng, [0, 51_820], length)
    };
    let changes = flooded(&answering(|_| 10_000), customer, junk);
    assert!(
        matches!(changes[..], [(_, Change::Withheld(_))]),
        "{changes:?}"
    );
    let changes = flooded(&answering(|_| 300), customer, junk);
    assert_eq!(starts(&changes)[0].0, 6);
}

#[test]
fn junk_gets_no_limit_at_a_service_with_few_customers_or_with_none_that_return() {
    for (per_second, returning_percent) in [(2, 50), (10, 50), (40, 0)] {
        let host = answering(|_| 10_000);
        let customers = stream(0..host.seconds, per_second, |rng| {
            let packet = udp(rng, [0, 51_820], 60);
            match rng.u8(..100) < returning_percent {
                true => from([198, 51, 100, rng.u8(..5)], packet),
                false => packet,
            }
        });
        // A baseline with some of the junk's length shows that customers would share a limit.
        let junk = |rng: &mut Rng| udp(rng, [0, 51_820], JUNK_LENGTH);
        let all = mixed([customers, stream(0..5, 1, junk), stream(5..12, 3000, junk)]);
        let changes = changes(&host, all, |_, _| {});
        assert!(
            matches!(changes[..], [(_, Change::Withheld(_))]),
            "{per_second}: {changes:?}"
        );
    }
}

#[test]
fn a_port_that_answers_is_a_service_although_no_socket_and_no_baseline_shows_it() {
    let at_container: [fn(&mut Rng) -> Seen; 2] = [
        |rng| tcp(rng, [0, 8080], SYN, 60),
        |rng| udp(rng, [0, 5000], 60),
    ];
    for flood in at_container {
        let changes = flooded(&answering(|_| 10_000), syn, flood);
        assert!(starts(&changes).is_empty(), "{changes:?}");
    }
}

#[test]
fn the_limit_comes_when_the_target_stops_coping_and_fills_what_it_still_answers() {
    let host = answering(|second| if second < 8 { 10_000 } else { 1500 });
    let changes = flooded(&host, syn, syn);
    assert_eq!(line(&changes[0]), "6 withheld SYN flood");
    let [(9, limit)] = starts(&changes)[..] else {
        panic!("{changes:?}");
    };
    assert!((1300..1500).contains(&shared_rate(&limit.rule).unwrap()));
    assert!((0.5..0.6).contains(&limit.customer_loss.unwrap()));
    assert!(limit.rule.text.ends_with("not known"));
}

#[test]
fn the_limit_comes_when_the_interface_drops_packets() {
    let starts_with = |interface_drops| {
        let host = Host {
            interface_drops,
            ..answering(|_| 10_000)
        };
        starts(&flooded(&host, syn, syn)).len()
    };
    assert_eq!([starts_with(2), starts_with(500)], [0, 1]);
}

#[test]
fn a_limit_falls_while_known_customers_suffer_and_rises_when_the_target_has_recovered() {
    let mut host = Host {
        seconds: 42,
        ..answering(|second| match second {
            ..7 => 1000,
            7..10 => 200,
            _ => 10_000,
        })
    };
    let rates = |host: &Host| {
        let changes = flooded(host, request, request);
        let starts = starts(&changes).into_iter();
        Vec::from_iter(starts.map(|(_, it)| shared_rate(&it.rule).unwrap()))
    };
    let [first, .., lowest, last] = rates(&host)[..] else {
        panic!("{:?}", rates(&host));
    };
    assert!(
        first > 800 && lowest < 200 && last == 2 * lowest,
        "{first} {lowest} {last}"
    );
    host.is_enforced = false;
    host.seconds = 12;
    assert_eq!(rates(&host).len(), 1);
}

#[test]
fn a_limit_that_customers_dont_share_is_not_withheld() {
    let changes = flooded(&answering(|_| 10_000), syn, |rng| {
        tcp(rng, [0, 443], SYN, 40)
    });
    let [(6, limit)] = starts(&changes)[..] else {
        panic!("{changes:?}");
    };
    assert_eq!(limit.customer_loss, Some(0.0));
}

#[test]
fn known_peers_are_spared_unless_the_flood_comes_from_them() {
    let spares_known = |known_percent: u8| {
        let changes = flooded(&answering(|_| 100), syn, |rng| {
            let reflected = |rng: &mut Rng| udp(rng, [123, 0], 468);
            match rng.u8(..100) < known_percent {
                true => from_known_peer(rng, reflected),
                false => reflected(rng),
            }
        });
        let starts = starts(&changes).into_iter();
        Vec::from_iter(starts.map(|(_, it)| it.rule.wants_known == Some(false)))
    };
    assert_eq!(spares_known(5), [true]);
    assert_eq!(spares_known(60), [true, false]);
    assert_eq!(spares_known(100), [false]);
}

#[test]
fn a_surge_gets_a_limit_only_while_it_overloads_its_service() {
    let changes_with = |capacity| {
        let customers = stream(0..12, 400, |rng| match rng.bool() {
            true => from_known_peer(rng, syn),
            false => syn(rng),
        });
        let all = mixed([customers, stream(5..12, 800, syn)]);
        changes(&answering(capacity), all, |_, _| {})
    };
    assert!(changes_with(|_| 10_000).is_empty());
    let changes = changes_with(|_| 700);
    let [(6, limit)] = starts(&changes)[..] else {
        panic!("{changes:?}");
    };
    assert_eq!(limit.name, "a surge");
    assert!(
        (400..550).contains(&shared_rate(&limit.rule).unwrap()),
        "{limit:?}"
    );
}
