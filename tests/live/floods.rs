//! Mitigations and automatic bans, while real transfers go on.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::rules::{ENDS, connect, routed_net};
use crate::support::flood::{Flooder, Kind};
use crate::support::net::Net;
use crate::support::sensor::Sensor;
use crate::support::{eventually, rows, udp_frame};

const ENFORCE: &str = "enforce -i vrx -b list.txt --events events";

fn events(net: &Net, kind: &str) -> Vec<Value> {
    net.dir
        .rows("events")
        .into_iter()
        .filter(|event| event["event"] == kind)
        .collect()
}

/// Does `work` while the peer sends 5,000 packets a second over each connection, and checks that
/// those still arrive afterwards.
fn amid_transfers(connections: Vec<[TcpStream; 2]>, work: impl FnOnce()) {
    let done = AtomicBool::new(false);
    let received = Vec::from_iter(connections.iter().map(|_| AtomicU64::new(0)));
    std::thread::scope(|scope| {
        for ([mut own, mut peer], received) in connections.into_iter().zip(&received) {
            let done = &done;
            peer.set_nodelay(true).unwrap();
            own.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
            scope.spawn(move || {
                for _ in (0..30_000).take_while(|_| !done.load(Relaxed)) {
                    (0..20).for_each(|_| peer.write_all(&[7; 1400]).unwrap());
                    std::thread::sleep(Duration::from_millis(4));
                }
            });
            scope.spawn(move || {
                while own.read_exact(&mut [0; 1400]).is_ok() {
                    received.fetch_add(1400, Relaxed);
                }
            });
        }
        work();
        for received in &received {
            let before = received.load(Relaxed);
            eventually("the transfer goes on", || {
                received.load(Relaxed) > before + 1_000_000
            });
        }
        done.store(true, Relaxed);
    });
}

/// A download that this host opens, and an upload that the peer does. This host's end is first.
fn both_transfers(net: &Net) -> Vec<[TcpStream; 2]> {
    let ends = ENDS[0].map(|end| end.parse().unwrap());
    let [peer, own] = connect(net, false, ends).unwrap();
    vec![connect(net, true, ends).unwrap(), [own, peer]]
}

#[test]
#[ignore = "needs root and iproute2"]
fn transfers_go_on_through_a_mitigated_flood_that_changes_its_vector() {
    let net = routed_net("");
    let sensor = Sensor::start(
        &net,
        "s",
        &format!("{ENFORCE} --flood-target-pps 2000 --mitigate 4s"),
    );
    let connections = both_transfers(&net);
    let service = connections[1][0].local_addr().unwrap().port();
    amid_transfers(connections, || {
        eventually("the transfers count as a flood", || {
            !events(&net, "flood_start").is_empty()
        });
        assert_eq!(sensor.ctl("mitigations").ok().out, "no mitigations\n");
        let mut flooder = Flooder::new(&net, [198, 19, 0, 2]);
        for (kind, words) in [
            (Kind::Reflection(123), "udp sport 123"),
            (Kind::Syn(service), "flags syn"),
        ] {
            flooder.send_until(kind, || {
                events(&net, "mitigation_start")
                    .iter()
                    .any(|it| it["rule"].as_str().unwrap().contains(words))
            });
            // For longer than the rule lasts without the kernel's counts.
            let started = Instant::now();
            let arrived =
                flooder.share_that_arrives(kind, || started.elapsed() > Duration::from_secs(7));
            assert!(arrived < 0.1, "{arrived} of {words}: {}", sensor.log());
        }
    });
    eventually("the rules end", || {
        events(&net, "mitigation_end").len() == 2
    });
    assert!(events(&net, "hit").is_empty());
    assert_eq!(sensor.stop()["rules"], serde_json::json!([]));
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_mitigation_spares_replies_and_an_operator_can_end_it() {
    let net = routed_net("");
    net.dir.write("hang", "#!/bin/sh\nsleep 100\n");
    net.dir.run("chmod +x hang").ok();
    let sensor = Sensor::start(
        &net,
        "s",
        &format!("{ENFORCE} --flood-target-pps 2000 --mitigate 10m --on-event ./hang"),
    );
    let kind = Kind::Reflection(123);
    let mut flooder = Flooder::new(&net, [198, 19, 0, 2]);
    flooder.send_until(kind, || !events(&net, "mitigation_start").is_empty());
    sensor.wait_for_log("flood to 198.19.0.2");
    sensor.wait_for_log("is in force");

    let server = net.at_sender(|| UdpSocket::bind("198.19.0.1:123").unwrap());
    let client = net.inside(|| UdpSocket::bind("198.19.0.2:0").unwrap());
    client
        .set_read_timeout(Some(Duration::from_secs(20)))
        .unwrap();
    client.send_to(b"time?", "198.19.0.1:123").unwrap();
    server
        .send_to(b"noon", server.recv_from(&mut [0; 9]).unwrap().1)
        .unwrap();
    assert_eq!(client.recv(&mut [0; 9]).unwrap(), 4);

    net.dir
        .write("list.txt", "198.18.1.0/24\n198.18.2.8\n2001:db8:1::/48\n");
    // The flood goes on during each command, since after a pause it would be a new one.
    let amid_flood = |flooder: &mut Flooder, command: &str| {
        std::thread::scope(|scope| {
            let asking = scope.spawn(|| sensor.ctl(command).ok());
            flooder.send_until(kind, || asking.is_finished());
        });
    };
    amid_flood(&mut flooder, "reload");
    let mut turns = 0..100;
    assert_eq!(
        flooder.share_that_arrives(kind, || turns.next().is_none()),
        0.0
    );
    assert_eq!(
        rows(&sensor.ctl("mitigations --json").ok().out)[0]["name"],
        "NTP amplification"
    );
    sensor.ctl("unmitigate 7").fails(&["no mitigation"]);
    amid_flood(&mut flooder, "unmitigate 1");
    let mut turns = 0..300;
    assert_eq!(
        flooder.share_that_arrives(kind, || turns.next().is_none()),
        1.0,
        "{}",
        sensor.log()
    );
    let summary = sensor.stop();
    assert_eq!(events(&net, "mitigation_end")[0]["reason"], "operator");
    assert!(
        summary["outputs"][1]["lost"].as_u64().unwrap() >= 3,
        "{summary}"
    );
}

#[test]
#[ignore = "needs root and iproute2"]
fn fast_transfers_ban_nobody_and_a_flood_beside_them_does() {
    let net = routed_net("");
    let connections = both_transfers(&net);
    let sensor = Sensor::start(
        &net,
        "s",
        &format!("{ENFORCE} --flood-source-pps 300 --auto-ban 1h"),
    );
    amid_transfers(connections, || {
        sensor.wait_for(15_000);
        Flooder::new(&net, [198, 19, 0, 2])
            .send_until(Kind::OneSource, || !events(&net, "ban").is_empty());
    });
    assert_eq!(sensor.bans(), ["198.18.9.9"]);
    assert_eq!(events(&net, "flood_start").len(), 1);
    sensor.wait_for_log("banned 198.18.9.9");
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_flood_in_a_known_peers_name_bans_nobody() {
    let net = routed_net("");
    let sensor = Sensor::start(
        &net,
        "s",
        &format!("{ENFORCE} --flood-source-pps 300 --auto-ban 1h"),
    );
    let [mut own, mut peer] = both_transfers(&net).remove(1);
    own.write_all(b"hello").unwrap();
    peer.read_exact(&mut [0; 5]).unwrap();
    let forged = vec![udp_frame([198, 19, 0, 1].into(), 5000, 18); 100];
    let sender = net.sender();
    eventually("the peer floods", || {
        sender.send(&forged);
        !events(&net, "flood_start").is_empty()
    });
    Flooder::new(&net, [198, 19, 0, 2])
        .send_until(Kind::OneSource, || !events(&net, "ban").is_empty());
    assert_eq!(sensor.bans(), ["198.18.9.9"]);
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_limit_waits_until_the_service_stops_answering_and_then_spares_a_known_peer() {
    let net = routed_net("");
    net.run("ip route add 198.18.0.0/16 via 198.19.0.1").ok();
    net.run("ip link set vrx address 02:00:00:00:00:02").ok();
    let sensor = Sensor::start(
        &net,
        "s",
        &format!("{ENFORCE} --flood-syn-pps 2000 --mitigate 1m"),
    );
    let listener = net.inside(|| TcpListener::bind("198.19.0.2:443").unwrap());
    let visit = || {
        let address = listener.local_addr().unwrap();
        let patience = Duration::from_millis(900);
        let _peer = net.at_sender(|| TcpStream::connect_timeout(&address, patience).unwrap());
        listener.accept().unwrap().0.write_all(b"hello").unwrap();
    };
    visit();
    let kind = Kind::Syn(443);
    let mut flooder = Flooder::new(&net, [198, 19, 0, 2]);
    flooder.send_until(kind, || !events(&net, "mitigation_withheld").is_empty());
    assert_eq!(sensor.ctl("mitigations").ok().out, "no mitigations\n");

    net.run("ip route replace blackhole 198.18.0.0/16").ok();
    flooder.send_until(kind, || !events(&net, "mitigation_start").is_empty());
    assert!(
        events(&net, "mitigation_start")[0]["customer_loss"]
            .as_f64()
            .unwrap()
            > 0.0
    );
    sensor.wait_for_log("of new customers' packets");
    let mut turns = 0..100;
    flooder.send_until(kind, || {
        visit();
        turns.next().is_none()
    });
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn the_exported_script_stops_reflection_and_spares_the_targets_own_lookups() {
    let net = routed_net("");
    net.dir
        .run("bloomgate generate -o a.pcap --packets 20k --pps 100 --flood reflection")
        .ok();
    let script = net.dir.run("bloomgate triage a.pcap --export nft").ok().out;
    net.dir
        .write("a.nft", script.replace("192.0.2.1", "198.19.0.2"));
    net.run("nft -f a.nft").ok();
    let resolver = net.at_sender(|| std::net::UdpSocket::bind("198.19.0.1:53").unwrap());
    for asks in [false, true] {
        let client = net.inside(|| std::net::UdpSocket::bind("198.19.0.2:0").unwrap());
        if asks {
            assert!(crate::rules::is_delivered(&client, &resolver));
        }
        assert_eq!(crate::rules::is_delivered(&resolver, &client), asks);
    }
}
