//! What the kernel program costs beside a hash map, and its loading beside nftables.

use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use bloomgate::internals::Xdp;
use bloomgate::list::{Action, List};
use bloomgate::policy::Policy;

use crate::support::net::Net;
use crate::support::sensor::{Sensor, filler};
use crate::support::{Dir, median, udp_frame};

const FRAMES: u32 = 300_000;
const ROUNDS: u64 = 7;

pub fn cost() {
    per_packet();
    loading();
}

/// As `bench --kernel` measures it, with a new source in each frame.
fn per_packet() {
    let (dir, root) = (Dir::new(), env!("CARGO_MANIFEST_DIR"));
    dir.run(&format!(
        "{root}/src/xdp/build.sh {root}/benches/live/xdp.bpf.c bench.o"
    ))
    .ok();
    let hosts =
        || (0..1_000_000u32).map(|number| Ipv4Addr::from_bits(number.wrapping_mul(0x9e37_79b1)));
    let text: String = hosts().map(|host| format!("{host}\n")).collect();
    let mut xdp = Xdp::load(
        &dir.bytes("bench.o"),
        &Policy::new([List::read("x", Action::Block, text.as_bytes()).unwrap()]).unwrap(),
    )
    .unwrap();
    let mut map =
        aya::maps::HashMap::<_, [u8; 4], u32>::try_from(xdp.ebpf().map_mut("hosts").unwrap())
            .unwrap();
    hosts().for_each(|host| map.insert(host.octets(), 1, 0).unwrap());

    println!("| Source | bloomgate | Hash map |\n|---|--:|--:|");
    for (name, first) in [("unlisted", 1_000_000), ("listed", 0)] {
        let source = |number: u32| Ipv4Addr::from_bits(number.wrapping_mul(0x9e37_79b1));
        let frames = Vec::from_iter(
            (first..first + FRAMES).map(|number| udp_frame(source(number).into(), 1, 18)),
        );
        let mut nanos = |entry: &str| {
            let (nanos, dropped) = xdp.time(entry, &frames).unwrap();
            assert_eq!(dropped, if name == "listed" { FRAMES.into() } else { 0 });
            nanos
        };
        let rounds: Vec<_> = (0..ROUNDS)
            .map(|_| ["bloomgate", "hash_map"].map(&mut nanos))
            .collect();
        let [ours, hash_map] = [0, 1].map(|at| median(rounds.iter().map(|round| round[at])));
        println!("| {name} | {ours:.0} ns | {hash_map:.0} ns |");
    }
}

/// What the kernel holds outside the page cache, once it has freed what it was going to.
fn kernel_mib() -> f64 {
    std::thread::sleep(Duration::from_secs(3));
    let meminfo = std::fs::read_to_string("/proc/meminfo").unwrap();
    let lines = meminfo.lines().filter(|line| {
        ["SUnreclaim:", "VmallocUsed:", "Percpu:"]
            .iter()
            .any(|name| line.starts_with(name))
    });
    lines
        .map(|line| {
            line.split_whitespace()
                .nth(1)
                .unwrap()
                .parse::<f64>()
                .unwrap()
        })
        .sum::<f64>()
        / 1024.0
}

fn loading() {
    let net = Net::new();
    let list = filler(1_000_000);
    net.dir.write("list.txt", &list);
    net.dir.write(
        "intervals.nft",
        net.run("bloomgate lists -b list.txt --export nft").ok().out,
    );
    net.dir.write(
        "hosts.nft",
        format!(
            "table inet hosts {{ set s {{ type ipv4_addr; size 1048576; elements = {{ {} }} }}; }}\n",
            list.replace('\n', ",\n")
        ),
    );

    println!("\n| Loading 1M hosts | Seconds | Kernel MiB |\n|---|--:|--:|");
    let (before, started) = (kernel_mib(), Instant::now());
    let sensor = Sensor::start(&net, "s", "enforce -i vrx -b list.txt");
    let seconds = started.elapsed().as_secs_f64();
    let maps = sensor.status()["xdp"]["map_bytes"].as_f64().unwrap() / f64::from(1 << 20);
    println!(
        "| bloomgate enforce | {seconds:.2} | {:.0} (of which tables {maps:.0}), and 64 for the capture ring |",
        kernel_mib() - before
    );
    drop(sensor);
    for script in ["hosts.nft", "intervals.nft"] {
        let (before, started) = (kernel_mib(), Instant::now());
        net.run(&format!("nft -f {script}")).ok();
        println!(
            "| nft -f {script} | {:.2} | {:.0} |",
            started.elapsed().as_secs_f64(),
            kernel_mib() - before
        );
    }
}
