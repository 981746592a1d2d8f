//! STIX indicators that start and end while a process runs.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use crate::support::eventually;
use crate::support::http::{WebServer, response};
use crate::support::net::Net;
use crate::support::sensor::Sensor;
use crate::{from, net};

/// A time by which a process has started, and a test has looked at its first state.
fn soon() -> String {
    humantime::format_rfc3339_seconds(SystemTime::now() + Duration::from_secs(12)).to_string()
}

/// A bundle with an indicator for each address, which also has the given properties.
fn bundle(indicators: impl IntoIterator<Item = (String, Value)>) -> String {
    let objects = indicators.into_iter().map(|(address, mut object)| {
        object["type"] = "indicator".into();
        object["pattern"] = format!("[ipv4-addr:value = '{address}']").into();
        object
    });
    json!({"type": "bundle", "objects": Vec::from_iter(objects)}).to_string()
}

fn arrives(net: &Net, source: &str) -> bool {
    let receiver = net.receiver();
    net.sender().send(&from(source, 1));
    !receiver.take().is_empty()
}

#[test]
#[ignore = "needs root and iproute2"]
fn indicators_start_and_end_in_the_kernel_and_one_that_starts_locks_nobody_out() {
    let net = net();
    net.run("ip address add 198.19.0.2/24 dev vrx").ok();
    let time = soon();
    let indicators = [
        ("198.18.5.1".into(), json!({"valid_until": time})),
        ("198.18.5.2".into(), json!({})),
        ("198.19.0.0/24".into(), json!({"valid_from": time})),
    ];
    net.dir.write("intel.json", bundle(indicators));
    let sensor = Sensor::start(&net, "s", "enforce -i vrx -b intel.json --events e");
    let arrivals = || {
        ["198.18.5.1", "198.18.5.2", "198.19.0.9", "198.19.0.2"].map(|source| arrives(&net, source))
    };
    assert_eq!(arrivals(), [false, false, true, true]);

    eventually("the time has come", || sensor.blocks("198.19.0.9"));
    assert_eq!(arrivals(), [true, false, false, true]);
    assert_eq!(sensor.status()["spared"], json!(["198.19.0.2"]));
    sensor.wait_for_log("covers 198.19.0.2");
    assert_eq!(sensor.log().matches("covers 198.19.0.2").count(), 1);

    // The guard refuses a new version as before.
    net.run("ip address add 198.19.1.2/24 dev vrx").ok();
    net.dir
        .write("intel.json", bundle([("198.19.1.2".into(), json!({}))]));
    sensor.ctl("reload").fails(&["lock you out"]);
    sensor.stop();
    let events = net.dir.rows("e");
    let reloads = events.iter().filter(|event| event["event"] == "reload");
    assert_eq!(Vec::from_iter(reloads.map(|event| &event["entries"])), [2]);
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_feed_empties_on_time_unasked_and_its_next_version_has_not_shrunk() {
    let net = net();
    let server = net.inside(WebServer::start);
    let end = json!({"valid_until": soon()});
    let indicators = (0..200).map(|host| (format!("198.18.5.{host}"), end.clone()));
    server.answer(response("200 OK", "", bundle(indicators)));
    let arguments = format!("monitor -i vrx -b http://{}/intel", server.address);
    let sensor = Sensor::start(&net, "s", &arguments);
    assert!(sensor.blocks("198.18.5.1"));

    eventually("they have ended", || !sensor.blocks("198.18.5.1"));
    assert_eq!(sensor.status()["lists"][0]["entries"], 0);
    assert_eq!(server.requests().len(), 1);

    let next = bundle([("198.18.6.1".into(), json!({}))]);
    server.answer(response("200 OK", "", next));
    sensor.ctl("reload").ok();
    assert!(sensor.blocks("198.18.6.1"));
}

#[test]
#[ignore = "needs root and iproute2"]
fn an_indicator_ends_while_its_server_keeps_a_download_waiting() {
    let net = net();
    let server = net.inside(WebServer::start);
    let indicator = ("198.18.5.1".into(), json!({"valid_until": soon()}));
    server.answer(response("200 OK", "", bundle([indicator])));
    let arguments = format!(
        "monitor -i vrx -b http://{}/intel --refresh 1s",
        server.address
    );
    let sensor = Sensor::start(&net, "s", &arguments);
    server.answer(b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\n".into());
    assert!(sensor.blocks("198.18.5.1"));
    eventually("it has ended", || !sensor.blocks("198.18.5.1"));
    assert!(server.requests().len() > 1);
    assert!(sensor.status()["lists"][0]["reload_error"].is_null());
}
