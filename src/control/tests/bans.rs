//! Bans in a fleet, merged bans, and the words of answers.

use super::*;

/// As `publish.lua` and a sensor's snapshot do it.
fn exchange(sensor: &mut Sensor, server: &mut BTreeMap<IpRange, Record>, now: Now) {
    server.retain(|_, record| record.forgotten_at() > now.seconds());
    sensor
        .run(now, Command::Merge(server.values().cloned().collect()))
        .unwrap();
    for held in sensor.controller.bans().all() {
        let ours = &held.record;
        if server
            .get(&ours.entry)
            .is_none_or(|theirs| theirs.stamp < ours.stamp)
        {
            server.insert(ours.entry, ours.clone());
        }
    }
}

#[test]
fn the_sensors_of_a_fleet_end_up_agreeing() {
    let mut bans = 0;
    for seed in 0..60 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut sensors = ["a", "b", "c"].map(Sensor::new);
        let leads = [0, 3 * SECOND, 20 * SECOND];
        let mut server = BTreeMap::new();
        let mut now = START;
        for _ in 0..150 {
            now.0 += rng.u64(1..3 * SECOND);
            let which = rng.usize(..3);
            let sensor = &mut sensors[which];
            let own_clock = Now(now.0 + leads[which]);
            let entries = random_entries(&mut rng);
            let command = match rng.u8(..10) {
                0..3 => Command::Block(block(entries, random_length(&mut rng))),
                3..5 => Command::Unblock(unblock(entries)),
                5 => Command::BanFlooding(entries),
                6 if rng.bool() => {
                    server.clear();
                    Command::Tick
                }
                6 => {
                    sensor.restart(own_clock, false).unwrap();
                    Command::Tick
                }
                _ => {
                    exchange(sensor, &mut server, own_clock);
                    Command::Tick
                }
            };
            let _ = sensor.run(own_clock, command);
        }
        now.0 += leads[2];
        for which in [0, 1, 2].repeat(3) {
            exchange(&mut sensors[which], &mut server, now);
        }
        assert_eq!(sensors[0].ends(), sensors[1].ends(), "seed {seed}");
        assert_eq!(sensors[0].ends(), sensors[2].ends(), "seed {seed}");
        bans += sensors[0].ends().len();
    }
    assert!(bans > 500, "{bans}");
}

#[test]
fn a_corrected_clock_leaves_a_ban_its_length_and_no_stamp_in_the_future() {
    const THREE_DAYS: i64 = 3 * 86_400 * SECOND as i64;
    for error in [THREE_DAYS, -THREE_DAYS] {
        let mut sensor = Sensor::new("a");
        let ban = block(entry("192.0.2.1"), Some(Duration::from_secs(600)));
        sensor
            .run(Now(START.0.wrapping_add_signed(error)), Command::Block(ban))
            .unwrap();
        sensor
            .run(
                START,
                Command::CorrectClock {
                    shift_micros: -error,
                    unsent: entry("192.0.2.1"),
                },
            )
            .unwrap();
        let record = sensor.controller.bans().records_in_force().next().unwrap();
        assert_eq!(
            (record.stamp, record.expires),
            (START.0, Some(START.seconds() + 600))
        );
    }
}

#[test]
fn a_merge_that_missed_a_claim_ends_it_only_after_an_unban() {
    let address = || entry("192.0.2.1");
    let at = |second: u64| Now(START.0 + second * 1_000_000);
    let claim = |length: Option<u64>| {
        Command::Block(Block {
            reason: "tool".into(),
            merge: true,
            ..block(address(), length.map(Duration::from_secs))
        })
    };
    let unban = |reason: Option<&str>| {
        Command::Unblock(Unblock {
            reason: reason.map(Into::into),
            ..unblock(address())
        })
    };
    let brief_end = Some(at(63).seconds());
    for (commands, end) in [
        (vec![claim(Some(60))], None),
        (vec![claim(Some(60)), unban(Some("tool"))], None),
        (
            vec![claim(Some(60)), unban(None), claim(Some(60))],
            brief_end,
        ),
    ] {
        let [mut a, mut b] = ["a", "b"].map(Sensor::new);
        a.run(START, claim(None)).unwrap();
        for (command, second) in commands.into_iter().zip(1..) {
            b.run(at(second), command).unwrap();
        }
        let share = |from: &Sensor, to: &mut Sensor| {
            let record = from.controller.bans().record(address()[0]).unwrap().clone();
            to.run(at(5), Command::Merge(vec![record])).unwrap();
        };
        share(&b, &mut a);
        share(&a, &mut b);
        assert_eq!([a.ends()[0].1, b.ends()[0].1], [end; 2]);

        a.run(at(5), unban(Some("tool"))).unwrap();
        share(&a, &mut b);
        assert!(b.ends().iter().all(|(_, end)| end.is_some()));
    }
}

#[test]
fn a_merged_ban_has_the_later_end_and_ends_with_its_last_reason() {
    let mut sensor = Sensor::new("a");
    for (reason, seconds) in [("web", 900), ("ssh", 60), ("ssh", 60)] {
        let ban = Block {
            reason: reason.into(),
            merge: true,
            ..block(entry("192.0.2.1"), Some(Duration::from_secs(seconds)))
        };
        sensor.run(START, Command::Block(ban)).unwrap();
    }
    assert_eq!(sensor.ends()[0].1, Some(START.seconds() + 900));
    let mut other = Sensor::new("b");
    other
        .run(
            START,
            Command::Merge(
                sensor
                    .controller
                    .bans()
                    .records_in_force()
                    .cloned()
                    .collect(),
            ),
        )
        .unwrap();
    let withdraw = |reason: &str| {
        Command::Unblock(Unblock {
            reason: Some(reason.into()),
            ..unblock(entry("192.0.2.1"))
        })
    };
    assert!(
        other
            .run(START, withdraw("web"))
            .unwrap()
            .ends_with("web; ssh")
    );
    for (reason, answer) in [
        ("mail", "192.0.2.1 stays banned, for: web; ssh"),
        ("web", "192.0.2.1 stays banned, for: ssh"),
        ("ssh", "unbanned 192.0.2.1"),
        ("ssh", "192.0.2.1 is not banned"),
    ] {
        assert_eq!(sensor.run(START, withdraw(reason)).unwrap(), answer);
        if reason == "web" {
            assert_eq!(sensor.ends()[0].1, Some(START.seconds() + 60));
        }
    }
}

#[test]
fn answers_name_what_is_shortened_and_refusals_what_to_do() {
    let mut sensor = Sensor::new("a");
    sensor
        .protected
        .add("192.0.2.7".parse().unwrap(), Role::Own);
    sensor
        .protected
        .add("2001:db8::12:3456:789a".parse().unwrap(), Role::Own);
    sensor
        .protected
        .networks
        .push((entry("192.0.2.0/24")[0], "eth0".into()));
    sensor.protected.add_neighbour_groups();
    let ranges =
        (0..20_000).map(|number| IpRange::V6((number << 100) + 2, ((number + 1) << 100) - 2));
    for (command, words) in [
        (
            Command::Block(block(entry("198.51.100.1"), None)),
            "until it is unblocked",
        ),
        (
            Command::Block(block(entry("198.51.100.1"), Some(Duration::from_secs(10)))),
            "shortens its ban without end",
        ),
        (
            Command::Block(block(entry("ff02::/16"), None)),
            "ff02::1, a group for IPv6 neighbour discovery",
        ),
        (
            Command::Block(block(entry("ff02::1:ff56:789a"), None)),
            "neighbour discovery",
        ),
        (
            Command::Block(block(ranges.collect(), None)),
            "2,000,000 prefixes",
        ),
    ] {
        let answer = sensor
            .run(START, command)
            .unwrap_or_else(|error| error.to_string());
        assert!(answer.contains(words), "{answer}");
    }
    assert_eq!(sensor.ends().len(), 1);
}
