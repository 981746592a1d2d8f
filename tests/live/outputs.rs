//! Outputs that fail, stall or are shared, while a sensor runs.

use std::fs::File;
use std::io::Write;

use serde_json::Value;

use crate::enforce::{arrives, is_attached};
use crate::support::sensor::Sensor;
use crate::support::{Background, eventually, total};
use crate::{from, net, traffic};

fn output<'a>(status: &'a Value, name: &str) -> &'a Value {
    let outputs = status["outputs"].as_array().unwrap();
    outputs
        .iter()
        .find(|output| output["name"] == name)
        .unwrap()
}

fn stop(mut process: Background) -> i32 {
    process.signal("TERM");
    eventually("it ends", || process.0.try_wait().unwrap().is_some());
    process.0.wait().unwrap().code().unwrap()
}

#[test]
#[ignore = "needs root and iproute2"]
fn dropping_goes_on_when_the_reader_of_events_leaves() {
    let net = net();
    net.run("mkfifo pipe").ok();
    let sensor = Sensor::start(&net, "s", "enforce -i vrx -b list.txt --events pipe");
    drop(File::open(net.dir.path("pipe")).unwrap());
    assert!(!arrives(&net, "198.18.1.1"));
    eventually("it says so", || {
        sensor.log().contains("the events output is off")
    });
    assert_eq!(output(&sensor.status(), "events")["state"], "off");
    assert!(is_attached(&net) && !arrives(&net, "198.18.1.2"));
    assert_eq!(stop(sensor.process), 2);
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_stalled_output_sheds_alone_and_is_named() {
    let net = net();
    net.run("mkfifo pipe").ok();
    let sensor = Sensor::start(
        &net,
        "s",
        "monitor -i vrx -b list.txt --packets pipe --write-passed p --write-blocked b",
    );
    let _stalled_reader = File::open(net.dir.path("pipe")).unwrap();
    let (frames, _) = traffic(200);
    let mut sent = 0;
    while output(&sensor.status(), "packets")["lost"] == 0 {
        assert!(sent < 100_000);
        net.sender().send(&frames);
        sent += frames.len();
        sensor.wait_for(sent);
    }
    eventually("it says so", || {
        sensor
            .log()
            .contains("the packets output is not keeping up")
    });
    assert_eq!(output(&sensor.status(), "write-passed")["lost"], 0);
    assert_eq!(stop(sensor.process), 2);
    assert_eq!(
        net.run("bloomgate replay p b --json").ok().json()["packets"],
        sent
    );
}

#[test]
#[ignore = "needs root and iproute2"]
fn neither_a_fifo_without_a_reader_nor_a_full_standard_error_holds_anything_up() {
    let net = net();
    net.run("mkfifo pipe").ok();
    let (_unread, full) = std::io::pipe().unwrap();
    (&full).write_all(&[b'.'; 65_536]).unwrap();
    let line = net.line("bloomgate enforce -i vrx -b list.txt --events pipe --control s.sock");
    let mut command = net.dir.command(&line);
    command.stdout(full.try_clone().unwrap()).stderr(full);
    let process = Background(command.spawn().unwrap());
    eventually("it answers", || {
        net.run("bloomgate ctl --control s.sock status").code == 0
    });
    net.dir
        .write("list.txt", "198.18.1.0/24\n198.18.2.7\n198.18.9.9\n");
    eventually("the list is reloaded", || !arrives(&net, "198.18.9.9"));
    assert_eq!(stop(process), 2);
    assert!(!is_attached(&net));
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_sensor_that_never_starts_changes_no_file() {
    let net = net();
    net.dir.write("keep.csv", "old\n");
    let monitor = "bloomgate monitor -i vrx -b list.txt --duration 5s --flows keep.csv";
    net.run(&format!("{monitor} --events no/such"))
        .fails(&["no/such"]);

    let first = "monitor -i vrx -b list.txt --events e --write-blocked b";
    let _first = Sensor::start(&net, "s", first);
    net.sender().send(&from("198.18.1.1", 1));
    eventually("the hit is written", || net.dir.rows("e").len() == 1);
    for taken in ["--events e --no-append", "--write-blocked b"] {
        net.run(&format!("{monitor} {taken}"))
            .fails(&["another process"]);
    }
    assert_eq!(net.dir.text("keep.csv"), "old\n");
    assert_eq!(net.dir.rows("e").len(), 1);
}

#[test]
#[ignore = "needs root and iproute2"]
fn what_is_appended_after_a_torn_end_can_be_read() {
    let net = net();
    for _ in 0..2 {
        let outputs = "--write-blocked b --packets rows --count 10";
        let sensor = Sensor::start(&net, "s", &format!("monitor -i vrx -b list.txt {outputs}"));
        net.sender().send(&from("198.18.1.1", 10));
        sensor.summary();
        net.run("truncate --size=-9 b rows").ok();
    }
    let read_back = net
        .run("bloomgate replay b --json")
        .fails(&["18 whole packets"]);
    assert_eq!(read_back.json()["packets"], 18);
    let rows = net.dir.text("rows");
    let whole = rows.lines().flat_map(serde_json::from_str::<Value>);
    assert_eq!(total(&whole.collect::<Vec<_>>(), &["wire_bytes"]), 18 * 60);
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_start_adds_to_its_files_unless_it_is_told_to_empty_them() {
    let net = net();
    net.dir.write("empty.toml", "append = false\n");
    net.dir.write("add.toml", "append = true\n");
    for (options, is_kept) in [
        ("", true),
        ("--no-append", false),
        ("--no-append --append", true),
        ("--config add.toml", true),
        ("--config add.toml --no-append", false),
        ("--config empty.toml", false),
        ("--config empty.toml --append", true),
    ] {
        net.dir.write("e", "yesterday\n");
        let monitor = "bloomgate monitor -i vrx -b list.txt --duration 1ms --events e";
        net.run(&format!("{monitor} {options}")).ok();
        assert_eq!(net.dir.text("e") == "yesterday\n", is_kept, "{options}");
    }
}

#[test]
#[ignore = "needs root and iproute2"]
fn others_can_read_neither_outputs_nor_state() {
    use std::os::unix::fs::PermissionsExt;
    let net = net();
    crate::support::sensor::store_bans(&net, "state", 1);
    net.dir.write("old", "");
    net.run("chmod 644 old state/bans.jsonl").ok();
    let outputs = "--events old --flows f.csv --write-passed p --drops d --report r.html";
    let enforce = format!("enforce -i vrx -b list.txt --state-dir state {outputs}");
    let sensor = Sensor::start(&net, "s", &enforce);
    sensor.ctl("allow 198.18.1.1").ok();
    sensor.stop();
    let state = ["state/bans.jsonl", "state/allows.jsonl", "state/lock"];
    for name in ["old", "f.csv", "p", "d", "r.html"].iter().chain(&state) {
        let mode = net.dir.path(name).metadata().unwrap().permissions().mode();
        assert_eq!(mode & 0o007, 0, "{name}");
    }
}

#[test]
#[ignore = "needs root and iproute2"]
fn an_output_comes_back_when_its_disk_has_room_or_its_directory_is_there() {
    let net = net();
    let _disk = net.mount("tmpfs -o size=64k", "disk");
    let outputs = "--events disk/e --packets later/p.csv --write-blocked later/b --report later/r";
    let monitor = format!("monitor -i vrx -b list.txt --partial {outputs}");
    let sensor = Sensor::start(&net, "s", &monitor);
    let is = |name, state| output(&sensor.status(), name)["state"] == state;
    std::fs::write(net.dir.path("disk/filler"), [0; 1 << 17]).unwrap_err();
    sensor.ctl("block 198.18.9.9").ok();
    let all = ["events", "packets", "write-blocked", "report"];
    eventually("all are off", || all.iter().all(|name| is(name, "off")));

    std::fs::remove_file(net.dir.path("disk/filler")).unwrap();
    std::fs::create_dir(net.dir.path("later")).unwrap();
    eventually("all are on", || all.iter().all(|name| is(name, "on")));
    assert_eq!(net.dir.rows("disk/e")[0]["entry"], "198.18.9.9");
    net.sender().send(&from("198.18.1.1", 1));
    sensor.wait_for(1);
    sensor.wait_for_log("the events output is off");
    assert_eq!(sensor.log().matches("the events output is off").count(), 1);
    sensor.stop();
    assert_eq!(net.dir.text("later/p.csv").lines().count(), 2);
    assert!(net.dir.text("later/r").contains("1 packet"));
    assert_eq!(
        net.run("bloomgate replay later/b --json").ok().json()["packets"],
        1
    );
}

#[test]
#[ignore = "needs root and iproute2"]
fn the_status_says_first_whether_packets_are_dropped() {
    let net = net();
    for (command, first_line) in [
        ("monitor -i vrx", "nothing is dropped"),
        ("enforce -i vrx", "dropping with XDP (vrx: native mode)"),
        (
            "enforce -i later0 --partial",
            "nothing is dropped (later0: not yet)",
        ),
    ] {
        let sensor = Sensor::start(&net, "s", &format!("{command} -b list.txt"));
        let status = sensor.ctl("status").ok().out;
        assert_eq!(status.lines().next(), Some(first_line));
        assert!(status.find("\nXDP") < status.find("\nFilter"));
        assert!(status.contains("0 lookups"), "{status}");
        sensor.stop();
    }
}
