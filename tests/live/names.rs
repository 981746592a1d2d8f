//! Host names, from real clients.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use crate::net;
use crate::site::{Site, UNLISTED, addresses_of};
use crate::support::eventually;
use crate::support::net::within;
use crate::support::sensor::Sensor;

const HOST: &str = "198.19.0.1";
const SERVER: &str = "198.19.0.2";

#[test]
#[ignore = "needs root, iproute2, curl and dig"]
fn names_that_come_with_a_reload_are_logged_and_not_blocked() {
    let net = net();
    net.run(&format!("ip addr add {HOST}/24 dev vrx")).ok();
    net.run("ip link set vrx arp on").ok();
    net.run_at_sender(&format!("ip addr add {SERVER}/24 dev vtx"))
        .ok();
    net.run_at_sender("ip link set vtx arp on").ok();
    let server = net.at_sender(|| TcpListener::bind((SERVER, 8000)).unwrap());
    let sensor = Sensor::start(&net, "s", "enforce -i vrx -b list.txt --events e");
    assert!(!sensor.ctl("status").ok().out.contains("names are logged"));
    net.dir
        .write("list.txt", format!("{}bad.example\n", crate::LIST));
    sensor.ctl("reload --force").ok();
    assert!(
        sensor
            .ctl("status")
            .ok()
            .out
            .contains("names are logged and not blocked")
    );

    // Offload leaves this request in one frame, and its name lies beyond the start of that.
    let request = format!(
        "GET /{} HTTP/1.1\r\nHost: long.bad.example\r\n\r\n",
        "a".repeat(5000)
    );
    eventually("the long request has its hit", || {
        let mut client = net.inside(|| TcpStream::connect((SERVER, 8000)).unwrap());
        client.write_all(request.as_bytes()).unwrap();
        let mut arrived = vec![0; request.len()];
        server.accept().unwrap().0.read_exact(&mut arrived).unwrap();
        sensor.status()["name_hits"] == 1
    });

    // No client gets an answer, so each fails.
    net.run(&format!("dig @{SERVER} +tries=1 dig.bad.example"));
    let mut curl = net.spawn(&format!(
        "curl -s --noproxy * --resolve curl.bad.example:8000:{SERVER} https://curl.bad.example:8000"
    ));
    server.accept().unwrap().0.read_exact(&mut [0]).unwrap();
    curl.0.wait().unwrap();
    eventually("each client has its hit", || {
        sensor.status()["name_hits"] == 3
    });
    assert_eq!(sensor.stop()["verdicts"]["blocked"], 0);

    let events = net.dir.rows("e");
    let hits = events.iter().filter(|event| event["event"] == "name_hit");
    let fields = ["name", "seen_in", "host", "server"];
    let seen = hits.map(|hit| fields.map(|field| hit[field].as_str().unwrap()));
    let expected = [
        ["long.bad.example", "http", HOST, SERVER],
        ["dig.bad.example", "dns", HOST, SERVER],
        ["curl.bad.example", "tls", HOST, SERVER],
    ];
    assert_eq!(BTreeSet::from_iter(seen), BTreeSet::from(expected));

    let restarted = Sensor::start(&net, "t", "enforce -i vrx -b list.txt");
    assert!(restarted.log().contains("lists --export rpz"));
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn a_hit_names_the_host_behind_nat() {
    let site = Site::new("wan0");
    site.add_host(1, "lan1", false);
    site.add_host(2, "lan2", false);
    site.on_router(
        "nft 'add table ip6 nat; add chain ip6 nat out { type nat hook postrouting priority 0; }'
        nft add rule ip6 nat out oifname wan0 masquerade",
    );
    site.net.dir.write("names.txt", "bad.example\n");
    let command = "enforce -i wan0 --inside lan* -b names.txt --events e";
    let sensor = Sensor::start(&site.net, "s", command);
    let _server = within(site.outside(), || TcpListener::bind("[::]:8000").unwrap());
    for (host, server) in itertools::iproduct!([1, 2], UNLISTED) {
        let connect = || TcpStream::connect((server, 8000)).unwrap();
        let request = b"GET / HTTP/1.1\r\nHost: bad.example\r\n\r\n";
        within(site.host(host), connect).write_all(request).unwrap();
    }
    eventually("each host has its hits", || {
        sensor.status()["name_hits"] == 4
    });
    sensor.stop();
    let events = site.net.dir.rows("e");
    let hits = events.iter().filter(|event| event["event"] == "name_hit");
    assert_eq!(
        BTreeSet::from_iter(hits.map(|hit| hit["host"].as_str().unwrap().to_string())),
        BTreeSet::from_iter([1, 2].into_iter().flat_map(addresses_of))
    );
}
