//! How long a ban takes to spread, and a sensor to join.

use std::time::Instant;

use crate::support::net::Net;
use crate::support::sensor::{FLEET, Sensor, redis, redis_cli, store_bans};
use crate::support::{eventually, median};

pub fn delays() {
    for bans in [0, 100_000] {
        let net = Net::new();
        let _server = redis(&net);
        let join = |name| {
            Sensor::start(
                &net,
                name,
                &format!("monitor -i vrx --no-flows --state-dir {name} {FLEET}"),
            )
        };
        store_bans(&net, "a", bans);
        let first = join("a");
        eventually("the server has every ban", || {
            redis_cli(&net, "hlen {bloomgate}:v1:bans").trim() == bans.to_string()
        });
        let others = ["b", "c"].map(|name| {
            let (started, sensor) = (Instant::now(), join(name));
            eventually("it has joined", || {
                sensor.status()["fleet"]["connected"] == true
            });
            assert_eq!(sensor.status()["bans"]["in_force"], bans);
            println!(
                "From its start until a sensor has {bans} bans: {:.2} s",
                started.elapsed().as_secs_f64()
            );
            sensor
        });
        // From starting `ctl block` on one sensor until `ctl check` has said yes on both others.
        let spread = |host: u8| {
            let started = Instant::now();
            first.ctl(&format!("block 198.18.0.{host}")).ok();
            others.iter().for_each(|sensor| {
                eventually("it has spread", || {
                    sensor.ctl(&format!("check 198.18.0.{host}")).code == 0
                })
            });
            started.elapsed().as_secs_f64() * 1e3
        };
        let delays: Vec<_> = (0..50).map(spread).collect();
        println!(
            "With {bans} bans, one more spreads in {:.0} ms (median), {:.0} ms at worst",
            median(delays.iter().copied()),
            delays.iter().copied().fold(0.0, f64::max)
        );
    }
}
