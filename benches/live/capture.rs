//! The CPU that a captured packet costs, and memory over time.

use std::fs::File;
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use crate::support::net::Net;
use crate::support::sensor::{Sensor, filler};
use crate::support::{Background, eventually, median, udp_frame};

const ROUNDS: usize = 5;

/// Frames from every source of 198.18.0.0/16, each from this port.
fn frames(port: u16) -> Vec<Vec<u8>> {
    (0..1 << 16)
        .map(|host| udp_frame(Ipv4Addr::from_bits(0xc612_0000 + host).into(), port, 18))
        .collect()
}

/// The time that all of a process's threads have run.
fn cpu_nanos(process: &Background) -> f64 {
    let threads = std::fs::read_dir(format!("/proc/{}/task", process.0.id()))
        .unwrap()
        .flatten();
    let stats =
        threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("schedstat")).ok());
    stats
        .map(|stat| stat.split(' ').next().unwrap().parse::<f64>().unwrap())
        .sum()
}

fn net() -> Net {
    let net = Net::new();
    net.dir
        .write("list.txt", filler(1_000_000) + "198.18.0.0/22\n");
    net
}

pub fn cost() {
    let (net, frames) = (net(), frames(1));
    let sent = 30.0 * frames.len() as f64;
    // Mpps offered, and CPU nanoseconds in all.
    let load = |process: &Background| {
        let (port, before, started) = (net.sender(), cpu_nanos(process), Instant::now());
        (0..30).for_each(|_| port.send(&frames));
        let rate = sent / started.elapsed().as_secs_f64() / 1e6;
        std::thread::sleep(Duration::from_millis(1100));
        (rate, cpu_nanos(process) - before)
    };
    let monitor = |options: &str| {
        let sensor = Sensor::start(&net, "s", &format!("monitor -i vrx -b list.txt {options}"));
        let ((rate, nanos), summary) = (load(&sensor.process), sensor.stop());
        let [packets, dropped, shed] = [
            &summary["packets"],
            &summary["lost"]["kernel"],
            &summary["lost"]["analysis"],
        ]
        .map(|count| count.as_f64().unwrap());
        assert_eq!(packets + dropped, sent);
        [rate, nanos / packets, dropped + shed]
    };
    let tcpdump = || {
        let log = File::create(net.dir.path("log")).unwrap();
        let mut process = Background(
            net.dir
                .command(&net.line("tcpdump -n -i vrx -B 65536 -w /dev/null"))
                .stderr(log)
                .spawn()
                .unwrap(),
        );
        eventually("tcpdump listens", || {
            net.dir.text("log").contains("listening")
        });
        let (rate, nanos) = load(&process);
        process.signal("INT");
        process.0.wait().unwrap();
        let captured: f64 = net
            .dir
            .text("log")
            .lines()
            .find_map(|line| line.strip_suffix(" packets captured")?.parse().ok())
            .unwrap();
        [rate, nanos / captured, sent - captured]
    };
    let rounds: Vec<_> = (0..ROUNDS)
        .map(|_| {
            [
                monitor("--no-flows"),
                monitor(""),
                tcpdump(),
                monitor("--no-flows --backend pnet"),
            ]
        })
        .collect();
    println!(
        "| Reader | Mpps offered | CPU ns a packet | Lost of {} |\n|---|--:|--:|--:|",
        sent * ROUNDS as f64
    );
    for (at, name) in [
        "ring, verdicts",
        "ring, with flows",
        "tcpdump -w /dev/null",
        "pnet, verdicts",
    ]
    .into_iter()
    .enumerate()
    {
        let column = |field: usize| rounds.iter().map(move |round| round[at][field]);
        println!(
            "| {name} | {:.2} | {:.0} | {} |",
            median(column(0)),
            median(column(1)),
            column(2).sum::<f64>()
        );
    }

    let sensor = Sensor::start(
        &net,
        "s",
        "monitor -i vrx -b list.txt --events e --flood-source-pps 1M",
    );
    std::thread::sleep(Duration::from_secs(1));
    let before = cpu_nanos(&sensor.process);
    std::thread::sleep(Duration::from_secs(10));
    println!(
        "Idle: {:.2}% of a core",
        (cpu_nanos(&sensor.process) - before) / 1e8
    );
}
