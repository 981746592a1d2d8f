//! The status fields, events and metrics that a release's manual names are all still there.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::support::released::Names;
use crate::support::sensor::Sensor;
use crate::support::{eventually, rows};
use crate::{from, net};

#[test]
#[ignore = "needs root and iproute2"]
fn every_released_field_and_metric_is_there() {
    let net = net();
    let mut names = Names::default();
    let options = "--events events --metrics 127.0.0.1:9464 --fleet redis://127.0.0.1";
    let sensor = Sensor::start(&net, "s", &format!("enforce -i vrx -b list.txt {options}"));
    net.sender().send(&from("198.18.1.1", 3));
    // More new hits than two seconds allow.
    let listed = (0..2500).map(|host| from(&format!("2001:db8:1::{host:x}"), 1));
    net.sender().send(&Vec::from_iter(listed.flatten()));
    sensor.wait_for(2503);
    for command in [
        "block 198.18.9.8 --for 1h",
        "block 198.18.9.9",
        "unblock 198.18.9.9",
        "reload",
    ] {
        sensor.ctl(command).ok();
    }
    net.dir.write("list.txt", "");
    sensor.ctl("reload").fails(&["shrunk"]);
    eventually("the fleet's server is missed", || {
        sensor.status()["fleet"]["error"].is_string()
    });
    for command in ["status", "bans", "check 198.18.9.8"] {
        for row in rows(&sensor.ctl(&format!("{command} --json")).ok().out) {
            names.add_json(&format!("ctl {}", command.split(' ').next().unwrap()), &row);
        }
    }

    let mut client = net.inside(|| TcpStream::connect("127.0.0.1:9464").unwrap());
    let mut answer = String::new();
    client
        .write_all(b"GET /metrics HTTP/1.1\r\nHost: x\r\n\r\n")
        .unwrap();
    client.read_to_string(&mut answer).unwrap();
    for line in answer.lines() {
        if let Some(name_and_type) = line.strip_prefix("# TYPE ") {
            names.add(format!("metric {name_and_type}"));
        } else if line.starts_with("bloomgate_") {
            names.add(format!("metric {}", line.split(' ').next().unwrap()));
        }
    }
    names.add_json("enforce", &sensor.stop());
    names.add_events(&net.dir.rows("events"));
    names.assert_includes(include_str!("../fixtures/released/live.txt"));
}
