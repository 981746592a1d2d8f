//! The loss model of `bench` beside the real ring: `monitor` is stopped while packets arrive.

use std::time::{Duration, Instant};

use bloomgate::internals::modelled_loss;

use crate::support::net::Net;
use crate::support::sensor::Sensor;
use crate::support::udp_frame;

pub fn agreement() {
    println!(
        "| Frame bytes | Packets a second | Stopped for | Sent | Lost by the model | Lost |\n|--:|--:|--:|--:|--:|--:|"
    );
    for (len, rate, seconds) in [
        (1514, 100_000, 0.3),
        (1514, 100_000, 1.0),
        (590, 100_000, 2.0),
        (60, 250_000, 3.0),
        (60, 20_000, 4.0),
    ] {
        let net = Net::new();
        let sensor = Sensor::start(&net, "s", "monitor -i vrx");
        let port = net.sender();
        let burst = vec![udp_frame([198, 18, 0, 1].into(), 1, len - 42); 50];
        sensor.process.signal("STOP");
        let started = Instant::now();
        let mut sent = 0;
        while started.elapsed().as_secs_f64() < seconds {
            port.send(&burst);
            sent += burst.len();
            std::thread::sleep(
                Duration::from_secs_f64(sent as f64 / f64::from(rate))
                    .saturating_sub(started.elapsed()),
            );
        }
        sensor.process.signal("CONT");
        std::thread::sleep(Duration::from_secs(1));
        let reached = sent as f64 / seconds;
        let model = modelled_loss(len as u32, reached, seconds);
        println!(
            "| {} | {reached:.0} | {seconds} s | {sent} | {model} | {} |",
            len + 4,
            sensor.stop()["lost"]["kernel"]
        );
    }
}
