//! How soon a flood's rules are in the kernel, and whether a long run under attack stays level.

use std::time::{Duration, Instant};

use crate::support::flood::{Flooder, Kind};
use crate::support::net::Net;
use crate::support::sensor::{Sensor, filler};
use crate::support::{eventually, median};

const TARGET: [u8; 4] = [192, 0, 2, 1];
const ENFORCE: &str = "enforce -i vrx -b list.txt --flood-target-pps 5k --mitigate 2s";

pub fn delays() {
    for entries in [1_000_000, 10_000_000] {
        let net = Net::new();
        net.dir.write("list.txt", filler(entries));
        let sensor = Sensor::start(&net, "s", ENFORCE);
        let count = |words: &str| sensor.log().matches(words).count();
        let mut flooder = Flooder::new(&net, TARGET);
        let mut seconds = Vec::new();
        for round in 1..=7 {
            // So that floods begin at different points of a second.
            std::thread::sleep(Duration::from_millis(140 * round as u64));
            let started = Instant::now();
            flooder.send_until(Kind::Reflection(123), || count("is in force") == round);
            seconds.push(started.elapsed().as_secs_f64());
            eventually("the rule ends", || count("is over (subsided)") == round);
        }
        let longest = seconds.iter().copied().fold(0.0, f64::max);
        println!(
            "With {entries} entries, a flood's rule is in force after {:.2} s, and at most {longest:.2} s",
            median(seconds.into_iter())
        );
    }
}

/// Nine minutes of floods that change every five seconds, with rules, bans and a reload each minute.
pub fn soak() {
    let net = Net::new();
    net.dir.write("list.txt", filler(1_000_000));
    net.dir.write("c.toml", "rule = ['pass replies', 'limit 2000/s per-source udp dport 9', 'drop from 198.18.200.0/22']");
    let options = "--config c.toml --flood-source-pps 1k --auto-ban 3s --flows /dev/null --events /dev/null --drops /dev/null --state-dir state";
    let sensor = Sensor::start(&net, "s", &format!("{ENFORCE} {options}"));
    let mut flooder = Flooder::new(&net, TARGET);
    let mut sent = 0;
    for minute in 1..=9 {
        for turn in 0..12 {
            let kind = [
                Kind::Reflection(123),
                Kind::Syn(443 + turn),
                Kind::OneSource,
            ][usize::from(turn) % 3];
            let started = Instant::now();
            sent += flooder.send_until(kind, || started.elapsed() >= Duration::from_secs(5));
            sensor
                .ctl(&format!("block 198.19.{minute}.{turn} --for 20s"))
                .ok();
        }
        let status = sensor.status();
        println!(
            "minute {minute}: {:.1} MiB, {} mitigations so far",
            sensor.resident_mib(),
            status["mitigations"]["started"]
        );
        net.dir.write("list.txt", filler(1_000_000 + minute));
        sensor.ctl("reload").ok();
    }
    let summary = sensor.stop();
    println!(
        "{sent} sent, {} judged, {} dropped, lost {}",
        summary["packets"], summary["dropped_packets"], summary["lost"]
    );
}
