use std::sync::atomic::AtomicU64;

use super::*;
use crate::packet::headers::{FIN, TCP, UDP};

const SECOND: u64 = 1_000_000_000;

fn parsed(texts: &[&str]) -> crate::Result<Rules> {
    Rules::parse(texts, Vec::new(), &["tor", "europe"])
}

#[test]
fn a_wrong_rule_is_refused_at_its_word() {
    for (text, mark, advice) in [
        ("dorp udp", ">>dorp<<", "`drop`"),
        ("accept replies", ">>accept<<", "`pass`"),
        ("drop tcp dprot 22", ">>dprot<<", "`dport`"),
        ("drop tcp port 22", ">>port<<", "`dport`"),
        ("drop from @tro", ">>@tro<<", "`tor`"),
        ("drop from tor", ">>tor<<", "`@tor`"),
        ("drop @tor", ">>@tor<<", "`from` or `to`"),
        ("drop from 192.0.2.300", ">>192.0.2.300<<", "192.0.2.300"),
        ("drop dport", ">>dport<<", "a value must follow"),
        ("drop dport 70000", ">>70000<<", "65535"),
        ("drop dport 9-5", ">>9-5<<", "65535"),
        ("drop proto 17-6", ">>17-6<<", "lower number first"),
        ("drop proto 6,50-47", ">>6,50-47<<", "lower number first"),
        ("drop flags sin", ">>sin<<", "`syn`"),
        (
            "drop not tcp",
            ">>tcp<<",
            "only `from`, `to`, `replies` or `known`",
        ),
        ("drop known not known", "not >>known<<", "contradicts"),
        ("limit 5/m udp", ">>5/m<<", "1000/s"),
        ("limit 1,5/s", ">>1,5/s<<", "1000/s"),
        ("limit 0/s", ">>0/s<<", "from 1 to"),
        ("drop icmp type ping", ">>ping<<", "echo"),
        ("drop icmp type 256", ">>256<<", "255"),
        ("drop type echo", ">>type<<", "`icmp` must come"),
        ("drop icmp type 8 type 0", ">>0<<", "comma"),
        (
            "limit 5/s udp per-source",
            ">>per-source<<",
            "straight after",
        ),
        ("drop udp flags syn", ">>syn<<", "contradicts"),
        ("drop icmp dport 5", ">>5<<", "contradicts"),
        ("drop tcp udp", ">>udp<<", "contradicts"),
        ("drop dport 1 dport 2", ">>2<<", "comma"),
        (
            "drop from @tor not from @tor,@europe",
            ">>@tor,@europe<<",
            "contradicts",
        ),
        (
            "drop from 192.0.2.1 to 2001:db8::1",
            ">>2001:db8::1<<",
            "contradicts",
        ),
        ("drop in out", ">>out<<", "both"),
        ("pass replies proto 47", ">>47<<", "contradicts"),
        ("pass replies flags syn", ">>syn<<", "no reply"),
        (" ", "", "empty"),
    ] {
        let error = parsed(&["log", text]).unwrap_err().to_string();
        assert!(
            error.starts_with("rule 2") && error.contains(mark) && error.contains(advice),
            "{error}"
        );
    }
    assert!(parsed(&["log"; MAX_RULES]).is_ok() && parsed(&["log"; MAX_RULES + 1]).is_err());
}

#[test]
fn case_and_spaces_change_nothing() {
    let rules = parsed(&["drop tcp dport 22,80", "DROP  Tcp\tdport 22 , 80"]).unwrap();
    let [first, second] = [0, 1].map(|at| Rule {
        text: String::new(),
        id: 0,
        ..rules.all[at].clone()
    });
    assert!(first == second && rules.all[0].id != rules.all[1].id);
}

#[test]
fn only_a_rule_that_is_left_nothing_is_warned_of() {
    for (texts, is_shadowed) in [
        (&["drop udp", "pass udp dport 53"][..], true),
        (&["drop from @tor,@europe", "log from @tor tcp"], true),
        (&["pass from 10.0.0.0/8", "drop from 10.1.0.0/16"], true),
        (
            &[
                "drop tcp dport 22",
                "pass tcp dport 23-25",
                "drop tcp dport 22-24",
            ],
            true,
        ),
        (&["drop tcp dport 22", "drop tcp dport 22-23"], false),
        (&["drop tcp dport 0-65535", "drop tcp"], false),
        (&["pass replies", "drop"], false),
        (&["pass known", "drop not known"], false),
        (&["pass known", "drop udp known"], true),
        (&["limit 5/s udp", "log udp", "drop udp"], false),
        (&["drop", "drop out"], false),
        (&["drop icmp type 2-3", "log icmp type too-big"], true),
        (&["drop icmp type echo", "drop icmp"], false),
        (&["drop not from @tor,@europe", "drop not from @tor"], false),
    ] {
        assert_eq!(
            parsed(texts).unwrap().shadowed().len(),
            usize::from(is_shadowed),
            "{texts:?}"
        );
    }
}

#[test]
fn a_blocklist_is_idle_if_a_pass_rule_and_a_bare_drop_leave_it_nothing() {
    let blocklists = ["tor", "europe"];
    for (texts, expected) in [
        (
            &["pass replies", "drop from @tor", "pass tcp", "drop"][..],
            Some((2, true)),
        ),
        (
            &["pass from 10.0.0.1", "pass icmp", "drop in", "drop out"],
            Some((1, true)),
        ),
        (&["pass from 0.0.0.0/0", "drop"], Some((0, true))),
        (&["pass from 10.0.0.1", "drop"], Some((0, false))),
        (&["drop from @*", "pass tcp", "drop"], None),
        (&["pass replies", "pass out", "drop"], None),
        (&["pass tcp", "drop udp"], None),
    ] {
        let rules = parsed(texts).unwrap().with_blocklists(&blocklists);
        let idle = rules.idle_lists(&blocklists);
        let found = idle.map(|idle| (idle.position, idle.is_for_any_source));
        assert_eq!(found, expected, "{texts:?}");
    }
}

#[test]
fn a_missing_list_switches_off_only_a_rule_that_it_would_widen() {
    use crate::list::Action;
    let tor = List::read("tor", Action::Block, &b"240.0.0.1\n"[..]).unwrap();
    let lists = [tor, List::missing("europe", Action::Block)].map(Arc::new);
    let rules = parsed(&["drop from @*", "drop not from @europe"]).unwrap();
    let rules = rules.with_blocklists(&["tor", "europe"]);
    let is_off = Vec::from_iter(rules.all.iter().map(|rule| rule.is_off(&lists)));
    assert_eq!(is_off, [false, true]);
}

fn zeroed(words: usize) -> Vec<AtomicU64> {
    bytemuck::zeroed_vec(words)
}

fn host(number: u32) -> IpAddr {
    std::net::Ipv4Addr::from_bits(0xf000_0000 + number).into()
}

#[test]
fn a_bucket_starts_full_and_refills_at_its_rate() {
    let words = zeroed(Buckets::WORDS);
    for (rate, period) in [
        (1, Period::Second),
        (7, Period::Second),
        (1000, Period::Second),
        (300_000, Period::Second),
        (6, Period::Minute),
        (100, Period::Hour),
    ] {
        let span = period as u64 * SECOND;
        let limit = Limit {
            rate,
            period,
            is_per_source: false,
        };
        let admit = |&nanos: &u64| Buckets(&words).admit(rate, limit, host(1), nanos);
        assert_eq!(
            (0..rate + 9).map(|_| 50 * span).filter(admit).count() as u64,
            rate
        );
        let offered = (1..=4 * rate).map(|number| 50 * span + number * span / 2 / rate);
        assert_eq!(offered.filter(admit).count() as u64, 2 * rate);
        assert!(admit(&SECOND), "time has jumped back");
    }
}

#[test]
fn a_crowd_of_sources_blocks_none_and_frees_no_hammerer() {
    let words = zeroed(Buckets::WORDS);
    let buckets = Buckets(&words);
    let limit = Limit {
        rate: 2,
        period: Period::Second,
        is_per_source: true,
    };
    let mut hammered = 0;
    for number in 1..200_000 {
        let nanos = SECOND + 1000 * u64::from(number);
        assert!(buckets.admit(1, limit, host(number), nanos));
        hammered += u32::from(number % 10_000 == 0 && buckets.admit(1, limit, host(0), nanos));
    }
    assert_eq!(hammered, 2);
    assert!(buckets.pushed_out() >= 199_999 - 65_536);
    let of_one_network = [
        "2001:db8::1",
        "2001:db8::2",
        "2001:db8::3",
        "2001:db8:0:1::1",
    ];
    assert_eq!(
        of_one_network.map(|source| buckets.admit(1, limit, source.parse().unwrap(), 3 * SECOND)),
        [true, true, false, true]
    );
}

#[test]
fn exchanges_time_out_and_strangers_push_none_out() {
    let words = zeroed(Exchanges::WORDS);
    let exchanges = Exchanges(&words);
    let packet = |protocol, peer, is_outgoing, flags| {
        let connection = Connection {
            own: (host(0), 5000).into(),
            peer: (host(peer), 53).into(),
        };
        let mut headers = connection.headers(is_outgoing, flags);
        if protocol == UDP {
            headers.protocol = Field::Known(UDP);
            headers.tcp_flags = Field::Absent;
        }
        headers
    };
    let pass = |protocol, peer, is_outgoing, flags, second: u64| {
        let headers = packet(protocol, peer, is_outgoing, flags);
        let is_reply = exchanges.is_reply(&headers, None, is_outgoing, 1000 * second);
        exchanges.note(&headers, is_outgoing, is_reply, 1000 * second);
        is_reply
    };
    pass(UDP, 1, true, 0, 1);
    pass(UDP, 2, true, 0, 1);
    pass(TCP, 1, true, SYN, 1);
    for stranger in 10..150_000 {
        pass(UDP, stranger, false, 0, 2);
    }
    pass(UDP, 3, true, 0, 3);
    let [own, strangers, doubtful] = exchanges.overflows();
    assert!(own == 0 && strangers > 18_000 && doubtful == 0);
    assert!(pass(UDP, 1, false, 0, 30) && !pass(UDP, 2, false, 0, 32));
    assert!(pass(UDP, 1, false, 0, 149) && !pass(UDP, 1, false, 0, 270));
    assert!(pass(TCP, 1, false, SYN | ACK, 100) && pass(TCP, 1, false, ACK, 400_000));
    assert!(
        pass(TCP, 1, false, ACK | FIN, 400_000)
            && pass(TCP, 1, true, ACK | FIN, 400_100)
            && !pass(TCP, 1, false, ACK, 400_131)
    );
}

#[test]
fn a_fixed_port_opens_an_exchange_unless_it_may_be_answering_an_earlier_stranger() {
    let open = ["pass replies", "pass udp dport 5000", "drop"];
    for (texts, own_port, peer_port, is_opened) in [
        (&open[..], 5000, 40_000, false),
        (&open, 5000, 123, true),
        (&open, 5000, 5000, true),
        (&open, 5001, 40_000, true),
        (&["pass replies", "drop udp dport 5000"], 5000, 40_000, true),
        (&["pass replies", "drop from @tor"], 5000, 40_000, false),
    ] {
        let earlier = crate::host::Earlier {
            udp_server_ports: vec![own_port],
            ..Default::default()
        };
        let words = zeroed(Exchanges::WORDS);
        let exchanges = Exchanges(&words);
        exchanges.adopt(&parsed(texts).unwrap().without_closed_servers(earlier), 1);
        let connection = Connection {
            own: (host(0), own_port).into(),
            peer: (host(1), peer_port).into(),
        };
        let [question, answer] = [true, false].map(|is_outgoing| Headers {
            protocol: Field::Known(UDP),
            ..connection.headers(is_outgoing, 0)
        });
        exchanges.note(&question, true, false, 2);
        let is_reply = exchanges.is_reply(&answer, None, false, 3);
        assert_eq!(
            is_reply, is_opened,
            "{own_port} to {peer_port} under {texts:?}"
        );
    }
}

#[test]
fn a_connection_is_cut_by_a_rule_against_any_part_of_it() {
    let connection = Connection {
        own: (host(0), 22).into(),
        peer: (host(1), 50_000).into(),
    };
    for (texts, is_cut) in [
        (
            &[
                "pass tcp dport 22",
                "pass out tcp flags syn,ack",
                "drop out",
            ][..],
            true,
        ),
        (&["drop tcp length 1000-65535"], true),
        (&["pass replies", "drop tcp flags syn"], true),
        (&["pass tcp dport 22", "drop", "limit 1/s out"], false),
    ] {
        let cutting = parsed(texts)
            .unwrap()
            .cutting(connection, Opener::Peer, true, &[]);
        assert_eq!(cutting.is_some(), is_cut, "{texts:?}");
    }
}

#[test]
fn mitigations_follow_the_rules_as_far_as_there_is_room() {
    let own = parsed(&["drop udp"; MAX_RULES - 1]).unwrap();
    let mut more = parsed(&["drop udp", "drop tcp"]).unwrap().all;
    let endless = own.followed_by(&more);
    assert_eq!((endless.all.len(), endless.mitigations), (MAX_RULES, 1));
    let ids = std::collections::BTreeSet::from_iter(endless.all.iter().map(|rule| rule.id));
    assert_eq!(ids.len(), MAX_RULES);

    more[0].end = Some(Timestamp::new(100, 0));
    let ending = own.followed_by(&more);
    assert!(ending != endless && ending.is_same_but_for_ends(&endless));
    assert!(!ending.is_same_but_for_ends(&own.followed_by(&more[1..])));
}

/// A moment just after the fixtures of pinned states were written, on the clock that they go by.
const PINNED_MILLIS: u64 = 2_164_500;

/// Each line of a fixture has the position and the value of a word that is not zero.
fn pinned_state(fixture: &str, len: usize) -> Vec<AtomicU64> {
    let mut words = Vec::from_iter((0..len).map(|_| AtomicU64::new(0)));
    for line in fixture.lines() {
        let (position, value) = line.split_once(' ').unwrap();
        words[position.parse::<usize>().unwrap()] = AtomicU64::new(value.parse().unwrap());
    }
    words
}

#[test]
fn the_exchanges_that_a_release_has_pinned_are_found() {
    let fixture = include_str!("../../../tests/fixtures/state-exchanges-v1.txt");
    let words = pinned_state(fixture, Exchanges::WORDS);
    let is_reply = |protocol, own_port, peer_port| {
        let connection = crate::host::Connection {
            own: ([198, 19, 0, 2], own_port).into(),
            peer: ([198, 19, 0, 1], peer_port).into(),
        };
        let mut headers = connection.headers(false, FIN);
        headers.protocol = crate::packet::headers::Field::Known(protocol);
        Exchanges(&words).is_reply(&headers, None, false, PINNED_MILLIS)
    };
    assert!(is_reply(UDP, 40_000, 53) && is_reply(TCP, 40_001, 443));
    assert!(!is_reply(UDP, 40_001, 443));
}

#[test]
fn a_bucket_that_a_release_has_pinned_is_still_empty() {
    let fixture = include_str!("../../../tests/fixtures/state-buckets-v1.txt");
    let words = pinned_state(fixture, Buckets::WORDS);
    let rules = parsed(&["limit 2/s per-source udp dport 9"]).unwrap();
    let rule = &rules.all[0];
    let RuleAction::Limit(limit) = rule.action else {
        panic!("the rule is a limit");
    };
    let admits = |source: [u8; 4]| {
        Buckets(&words).admit(rule.id, limit, source.into(), 1_000_000 * PINNED_MILLIS)
    };
    assert!(!admits([198, 18, 5, 5]) && admits([198, 18, 5, 6]));
}
