//! Replays whose outputs, memory or terminal fail them.

#![cfg(target_os = "linux")]

use std::fs::File;
use std::io::{Read, Write};
use std::process::Stdio;

use crate::support::{BLOOMGATE, Background, Dir, Ran, eventually, pcap, total, udp_frame};

const PACKETS: u32 = 30_000;

/// `many.pcap`, with a flow for each packet, spans many of the pieces that threads read.
fn dir_with_many_packets() -> Dir {
    let dir = Dir::new();
    let packet = |number: u32| {
        let source = std::net::Ipv4Addr::from_bits(0xc612_0000 + number);
        (number.into(), udp_frame(source.into(), 1, 18))
    };
    dir.write("many.pcap", pcap(1, (0..PACKETS).map(packet)));
    dir
}

/// Runs bloomgate after a shell's `ulimit`.
fn run_limited(dir: &Dir, limit: &str, arguments: &str) -> Ran {
    dir.feed(
        "sh",
        format!("ulimit {limit}; exec {BLOOMGATE} {arguments}"),
    )
}

#[test]
fn a_reader_that_leaves_costs_the_other_outputs_nothing() {
    let dir = dir_with_many_packets();
    dir.run("mkfifo pipe").ok();
    let ran = std::thread::scope(|scope| {
        scope.spawn(|| File::open(dir.path("pipe")).unwrap().read(&mut [0; 10]));
        dir.run("bloomgate replay many.pcap --packets pipe --write-passed p.pcap")
    });
    ran.fails(&["the packets output is off"]);
    assert_eq!(
        dir.run("bloomgate replay p.pcap --json").ok().json()["packets"],
        PACKETS
    );
}

#[test]
fn packets_stay_in_order_and_flows_the_same_with_any_number_of_workers() {
    let dir = dir_with_many_packets();
    let [one, three] = [1, 3].map(|workers| {
        let outputs = "--packets p.csv --flows f.csv --seed 1";
        dir.run(&format!(
            "bloomgate replay many.pcap --workers {workers} {outputs}"
        ))
        .ok();
        let packets = dir.text("p.csv");
        let numbers = packets.lines().skip(1).map(|row| row.split(',').next());
        assert!(
            numbers
                .map(|number| number.unwrap().parse())
                .eq((1..=PACKETS).map(Ok))
        );
        let mut flows: Vec<String> = dir.text("f.csv").lines().map(Into::into).collect();
        flows.sort();
        flows
    });
    assert!(one == three && one.len() == PACKETS as usize + 1);
}

#[test]
fn a_run_that_never_starts_changes_no_file() {
    let dir = Dir::new();
    dir.write("keep.csv", "old\n");
    for arguments in [
        "blocklist.txt -b blocklist.txt",
        "flood.pcap -b missing.txt",
        "flood.pcap --flow-capacity 500M",
    ] {
        let arguments = format!("replay {arguments} --flows keep.csv --events new");
        run_limited(&dir, "-v 6000000", &arguments).fails(&[]);
        assert_eq!(dir.text("keep.csv"), "old\n", "{arguments}");
        assert!(!dir.path("new").exists(), "{arguments}");
    }
}

#[test]
fn a_flow_capacity_beyond_the_memory_is_a_plain_error() {
    let arguments = "replay flood.pcap -b blocklist.txt --flow-capacity 500M";
    let ran = run_limited(&Dir::new(), "-v 6000000", arguments).fails(&["flow capacity"]);
    assert_eq!(ran.err.lines().count(), 1);
}

#[test]
fn a_file_that_can_grow_no_more_ends_with_a_whole_record() {
    let dir = dir_with_many_packets();
    let arguments = "replay many.pcap --write-passed p.pcapng --packets rows";
    run_limited(&dir, "-f 2000", arguments).fails(&["p.pcapng", "rows"]);
    let written = dir.run("bloomgate replay p.pcapng --json").ok().json();
    assert!((1..PACKETS.into()).contains(&written["packets"].as_u64().unwrap()));
    assert!(dir.text("rows").ends_with("}\n"));
}

#[test]
fn a_hangup_ends_a_replay_as_sigterm_does() {
    let dir = dir_with_many_packets();
    for signal in ["HUP", "TERM"] {
        let mut command = dir.command(&format!(
            "env --default-signal=HUP bloomgate replay - --packets {signal}.csv --flows f"
        ));
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let mut replay = Background(command.spawn().unwrap());
        let capture = dir.bytes("many.pcap");
        replay
            .0
            .stdin
            .as_ref()
            .unwrap()
            .write_all(&capture)
            .unwrap();
        eventually("the packets are written", || {
            std::fs::read_to_string(dir.path(&format!("{signal}.csv")))
                .is_ok_and(|rows| rows.lines().count() > PACKETS as usize)
        });
        replay.signal(signal);
        eventually("it ends", || replay.0.try_wait().unwrap().is_some());
        assert!(replay.0.wait().unwrap().code().is_some(), "{signal}");
        assert_eq!(total(&dir.rows("f"), &["packets"]), u64::from(PACKETS));
    }
}

#[test]
fn a_slow_reader_gets_every_row_of_a_run_that_was_stopped() {
    const FLOWS: usize = 4096;
    let dir = dir_with_many_packets();
    let mut command = dir.command("bloomgate replay - --workers 1 --packets p --flows -");
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    let mut replay = Background(command.spawn().unwrap());
    let capture = &dir.bytes("many.pcap")[..24 + FLOWS * (16 + 60)];
    replay.0.stdin.as_ref().unwrap().write_all(capture).unwrap();
    eventually("the packets are judged", || {
        dir.path("p").exists() && dir.rows("p").len() == FLOWS
    });
    replay.signal("TERM");

    // At this pace the one batch of rows takes longer than a stalled output is waited for.
    let mut out = replay.0.stdout.take().unwrap();
    let mut text = String::new();
    while (&mut out).take(16 << 10).read_to_string(&mut text).unwrap() > 0 {
        std::thread::sleep(std::time::Duration::from_millis(60));
    }
    assert_eq!(crate::support::rows(&text).len(), FLOWS);
}
