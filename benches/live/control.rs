//! What bans cost, and what gets through while `enforce` is killed, restarted and reloaded.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::support::net::Net;
use crate::support::sensor::{Sensor, filler, hosts};
use crate::support::{median, udp_frame};

const BANS: u32 = 100_000;
const ENFORCE: &str = "enforce -i vrx -b list.txt --no-flows --state-dir state";

pub fn cost() {
    bans();
    gaps("");
    gaps("--persist --pin-dir bpf");
}

fn net_with_a_million_entries() -> Net {
    let net = Net::new();
    net.dir
        .write("list.txt", filler(1_000_000) + "198.18.1.1\n");
    net
}

fn seconds(work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64()
}

fn bans() {
    let nets = [(); 2].map(|()| net_with_a_million_entries());
    let [empty, full] = nets.each_ref().map(|net| Sensor::start(net, "s", ENFORCE));
    let entries = hosts(BANS);
    let batch = seconds(|| drop(full.ctl_with_input("block -", &entries).ok()));
    assert_eq!(full.status()["bans"]["in_force"], BANS);
    println!("{BANS} bans from standard input, on disk and in the kernel: {batch:.2} s");

    // In turns, so that the machine's moods fall on both alike.
    let block = |sensor: &Sensor<'_>, host: u8| {
        seconds(|| drop(sensor.ctl(&format!("block 198.18.9.{host}")).ok()))
    };
    let turns: Vec<_> = (0..200)
        .map(|host| [block(&empty, host), block(&full, host)])
        .collect();
    let [among_none, among_many] =
        [0, 1].map(|which| 1e3 * median(turns.iter().map(|turn| turn[which])));
    println!(
        "One `ctl block`: {among_none:.1} ms among none, {among_many:.1} ms among {BANS} ({:.2}x)",
        among_many / among_none
    );
}

fn gaps(options: &str) {
    const MAX_PACKETS: usize = 500_000;
    let net = net_with_a_million_entries();
    let _pins = net.mount("bpf", "bpf");
    let start = || Sensor::start(&net, "s", &format!("{ENFORCE} {options}"));
    let mut sensor = start();
    let listed = [udp_frame([198, 18, 1, 1].into(), 1, 18)];
    let receiver = net.receiver();
    let sender = net.sender();
    let is_done = AtomicBool::new(false);
    let send = |_: &usize| {
        sender.send(&listed);
        std::thread::sleep(Duration::from_micros(20));
    };
    let sent = std::thread::scope(|scope| {
        let stream = scope.spawn(|| {
            (0..MAX_PACKETS)
                .take_while(|_| !is_done.load(Relaxed))
                .inspect(send)
                .count()
        });
        for _ in 0..5 {
            drop(sensor);
            start().stop();
            sensor = start();
            sensor.ctl("reload").ok();
        }
        is_done.store(true, Relaxed);
        let sent = stream.join().unwrap();
        drop(sensor);
        sent
    });
    println!(
        "Across 5 kills, restarts and reloads of `enforce {options}`, {} of {sent} listed packets arrived",
        receiver.take().len()
    );
}
