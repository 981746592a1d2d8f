use std::io::Write;
use std::net::Ipv4Addr;

use crate::support::http::{WebServer, response};
use crate::support::net::Net;
use crate::support::sensor::{Sensor, filler};
use crate::support::{eventually, pcap, udp_frame};
use crate::{LIST, from, net, reload_under_load, traffic};

pub fn is_attached(net: &Net) -> bool {
    net.run("ip link show vrx").out.contains("xdp")
}

/// Whether a packet from `source` gets through. An unlisted one after it shows when it would have.
pub fn arrives(net: &Net, source: &str) -> bool {
    let (receiver, frames, mut arrived) = (
        net.receiver(),
        [from(source, 1), from("198.18.200.1", 1)].concat(),
        Vec::new(),
    );
    net.sender().send(&frames);
    eventually("the marker arrives", || {
        arrived.extend(receiver.take());
        arrived.contains(&frames[1])
    });
    arrived.contains(&frames[0])
}

#[test]
#[ignore = "needs root and iproute2"]
fn exactly_the_listed_packets_fail_to_arrive_through_100_reloads() {
    let (net, (frames, blocked)) = (net(), traffic(200));
    // This many hosts go into the kernel's compact table.
    net.dir.write("large.txt", filler(170_000));
    let sensor = Sensor::start(
        &net,
        "s",
        "enforce -i vrx -b list.txt -b large.txt --events e",
    );
    assert!(sensor.log().contains("native mode"));
    // The outer tag is stripped on arrival, so frames are told by their IP packets.
    let packet = |frame: &Vec<u8>| {
        etherparse::SlicedPacket::from_ethernet(frame)
            .unwrap()
            .ether_payload()
            .unwrap()
            .payload
            .to_vec()
    };
    let mut unlisted: Vec<_> = frames
        .iter()
        .zip(&blocked)
        .filter(|(_, blocked)| !**blocked)
        .map(|(frame, _)| packet(frame))
        .collect();
    unlisted.sort();
    let receiver = net.receiver();
    let rounds = reload_under_load(&net, &sensor, &frames, || {
        let mut arrived = Vec::new();
        eventually("the round arrives", || {
            arrived.extend(receiver.take().iter().map(packet));
            arrived.len() >= unlisted.len()
        });
        arrived.sort();
        assert!(arrived == unlisted);
    });
    sensor.wait_for(200 * rounds);
    let (summary, dropped) = (sensor.stop(), rounds * (200 - unlisted.len()));
    let counts = [
        &summary["packets"],
        &summary["verdicts"]["blocked"],
        &summary["dropped_packets"],
        &summary["lists"][0]["blocked_packets"],
        &summary["lists"][1]["blocked_packets"],
    ];
    assert_eq!(counts, [200 * rounds, dropped, dropped, dropped, 0]);
    assert!(
        net.dir
            .rows("e")
            .iter()
            .any(|event| event["address"] == "198.18.2.7")
            && !is_attached(&net)
    );
    println!("{} packets, {dropped} dropped", 200 * rounds);
}

#[test]
#[ignore = "needs root and iproute2"]
fn bans_drop_at_once_and_sigkill_lets_traffic_flow() {
    let net = net();
    let sensor = Sensor::start(
        &net,
        "s",
        "enforce -i vrx -b list.txt --flood-source-pps 100 --auto-ban 10m --events e",
    );
    for (command, arrival) in [
        ("block 198.18.9.9", false),
        ("reload", false),
        ("unblock 198.18.9.9", true),
    ] {
        sensor.ctl(command).ok();
        assert_eq!(arrives(&net, "198.18.9.9"), arrival, "{command}");
    }
    net.sender().send(&from("198.18.8.8", 300));
    eventually("the flood ends at its ban", || {
        net.dir
            .rows("e")
            .iter()
            .any(|event| event["event"] == "flood_end" && event["reason"] == "banned")
    });
    assert!(!arrives(&net, "198.18.8.8"));

    net.run("bloomgate enforce -i vrx -b list.txt --duration 1s")
        .fails(&["another XDP program"]);
    let index = net.run("cat /sys/class/net/vrx/ifindex").ok().out;
    let anew = format!(
        "link delete vrx\nlink add vrx index {} arp off up type veth peer name vtx netns {}\n",
        index.trim(),
        net.tx
    );
    net.dir.write("anew", anew);
    net.run("ip -batch anew").ok();
    net.run_at_sender("ip link set vtx arp off up").ok();
    eventually("it is attached to the new interface", || is_attached(&net));
    assert!(!arrives(&net, "198.18.1.1"));
    drop(sensor);
    eventually("the program is gone", || !is_attached(&net));
    assert!(arrives(&net, "198.18.1.1"));
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_policy_that_would_lock_the_operator_out_is_refused() {
    let net = net();
    net.run("ip address add 198.19.0.2/24 dev vrx").ok();
    net.dir.write("wide.txt", "# bogons\n198.19.0.0/16\n");
    net.dir.write("ok.txt", "198.19.0.2\n");
    let start = |more: &str| {
        net.run(&format!(
            "bloomgate enforce -i vrx -b wide.txt --duration 10ms {more}"
        ))
    };
    start("").fails(&[
        "wide:2 (198.19.0.0/16) blocks 198.19.0.2",
        "198.19.0.0/24 (the network of vrx)",
        "--force",
    ]);
    start("--force").ok();

    let sensor = Sensor::start(
        &net,
        "s",
        "enforce -i vrx -b wide.txt -b list.txt -a ok.txt",
    );
    net.dir.write("ok.txt", "198.19.0.3\n");
    net.dir.write("list.txt", format!("{LIST}198.18.9.9\n"));
    sensor
        .ctl("reload --force")
        .fails(&["ok stays as it was", "lock you out"]);
    assert!(arrives(&net, "198.19.0.2") && !arrives(&net, "198.18.9.9"));
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_refused_list_goes_into_force_once_the_address_is_allowed() {
    let net = net();
    net.run("ip address add 198.19.0.2/24 dev vrx").ok();
    net.dir.write("ok.txt", "198.19.0.3\n");
    let sensor = Sensor::start(&net, "s", "enforce -i vrx -b list.txt -a ok.txt");
    net.dir.write("list.txt", format!("{LIST}198.19.0.0/24\n"));
    eventually("it is refused", || sensor.log().contains("lock you out"));
    net.dir.write("ok.txt", "198.19.0.2\n");
    eventually("it is in force", || {
        sensor.ctl("check 198.19.0.9").code == 0
    });
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_feed_that_would_lock_the_operator_out_never_replaces_its_cached_copy() {
    let net = net();
    net.run("ip address add 198.19.0.2/24 dev vrx").ok();
    let server = net.inside(WebServer::start);
    let arguments = format!(
        "enforce -i vrx -b http://{}/x --cache-dir cache",
        server.address
    );
    server.answer(response("200 OK", "", "198.18.9.9\n"));
    for (body, cause) in [
        ("198.19.0.0/24\n", "lock you out"),
        ("", "shrunk"),
        ("<html>", "HTML"),
    ] {
        let sensor = Sensor::start(&net, "s", &arguments);
        assert!(sensor.blocks("198.18.9.9"));
        server.answer(response("200 OK", "", body));
        sensor.ctl("reload").fails(&[cause]);
    }
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_listed_address_that_becomes_the_gateway_is_spared() {
    let net = net();
    let sensor = Sensor::start(&net, "s", "enforce -i vrx -b list.txt");
    net.run("ip address add 198.18.2.2/24 dev vrx").ok();
    net.run("ip route add 198.19.0.0/24 via 198.18.2.7").ok();
    eventually("it passes", || arrives(&net, "198.18.2.7"));
    assert_eq!(sensor.status()["spared"][0], "198.18.2.7");
    net.run("ip route delete 198.19.0.0/24").ok();
    eventually("it is dropped again", || !arrives(&net, "198.18.2.7"));
}

#[test]
#[ignore = "needs root, iproute2 and bpftool"]
fn the_program_follows_the_name_and_returns_when_it_is_detached() {
    let net = net();
    let long_name = "a-name-of-more-than-fifteen-letters";
    net.run(&format!("ip link property add dev vrx altname {long_name}"))
        .ok();
    net.run(&format!(
        "bloomgate enforce -i {long_name} -b list.txt --duration 10ms"
    ))
    .ok();

    let sensor = Sensor::start(&net, "s", "enforce -i vrx -b list.txt");
    net.run("ip link set vrx down name old").ok();
    net.run_at_sender("ip link set vtx down name old").ok();
    net.connect();
    eventually("the new one has the program", || is_attached(&net));
    assert!(!arrives(&net, "198.18.1.1"));
    eventually("and is captured on", || {
        arrives(&net, "198.18.9.9") && sensor.status()["verdicts"]["passed"] != 0
    });

    let program = net.run("ip -j link show vrx").json()[0]["xdp"]["prog"]["id"].clone();
    let links = net.run("bpftool -j link show").json();
    let link = links
        .as_array()
        .unwrap()
        .iter()
        .find(|link| link["prog_id"] == program)
        .unwrap();
    net.run(&format!("bpftool link detach id {}", link["id"]))
        .ok();
    eventually("it is back", || {
        sensor.log().contains("taken off vrx") && is_attached(&net)
    });
    assert!(!arrives(&net, "198.18.1.1"));
}

#[test]
#[ignore = "needs root and iproute2"]
fn the_mode_can_be_chosen_and_a_refusal_has_its_cause() {
    let net = net();
    let run = |more: &str| {
        net.run(&format!(
            "bloomgate enforce -b list.txt --duration 10ms {more}"
        ))
    };
    assert!(
        run("-i vrx --xdp-mode generic")
            .ok()
            .err
            .contains("vrx: generic mode")
    );
    run("-i lo --xdp-mode native").fails(&["does not support XDP in native mode"]);
    assert!(
        run("-i lo")
            .ok()
            .err
            .contains("does not support XDP in native mode")
    );
}

#[test]
#[ignore = "needs root, iproute2 and /dev/net/tun"]
fn tun_devices_and_generic_mode_drop_too() {
    let net = net();
    let (mut tun, socket) = (
        net.tun(),
        net.inside(|| std::net::UdpSocket::bind("127.0.0.1:0").unwrap()),
    );
    net.dir.write("own.txt", "127.0.0.9\n");
    let sensor = Sensor::start(&net, "s", "enforce -i tun0 lo -b list.txt -b own.txt");
    assert!(sensor.log().contains("lo: generic mode"));
    ["198.18.1.1", "198.18.9.9"]
        .iter()
        .for_each(|source| tun.write_all(&from(source, 1)[0][14..]).unwrap());
    net.inside(|| std::net::UdpSocket::bind("127.0.0.9:0").unwrap())
        .send_to(b"x", socket.local_addr().unwrap())
        .unwrap();
    sensor.wait_for(3);
    assert_eq!(sensor.stop()["dropped_packets"], 2);
}

#[test]
#[ignore = "needs root and iproute2"]
fn many_overlapping_lists_are_counted_as_a_replay_counts_them() {
    let net = net();
    let mut rng = fastrand::Rng::with_seed(8);
    let hosts: Vec<Ipv4Addr> = (0..60_000)
        .map(|number| (0xc613_0000 + number).into())
        .collect();
    let mut lists = String::new();
    for number in 0..20 {
        let chosen = hosts.iter().filter(|_| rng.u8(..10) < 3);
        net.dir.write(
            &format!("l{number}"),
            chosen.map(|host| format!("{host}\n")).collect::<String>(),
        );
        lists += &format!(" -b l{number}");
    }
    let frames: Vec<_> = hosts
        .iter()
        .map(|&host| udp_frame(host.into(), 1, 18))
        .collect();
    net.dir
        .write("sent.pcap", pcap(1, (0..).zip(frames.clone())));
    let replayed = net
        .run(&format!("bloomgate replay sent.pcap --json {lists}"))
        .ok()
        .json();

    let sensor = Sensor::start(&net, "s", &format!("enforce -i vrx {lists}"));
    for (round, frames) in frames.chunks(200).enumerate() {
        net.sender().send(frames);
        if round % 20 == 0 {
            sensor.wait_for(200 * round);
        }
    }
    sensor.wait_for(frames.len());
    let counts = |summary: &serde_json::Value| -> Vec<[u64; 2]> {
        let lists = summary["lists"].as_array().unwrap();
        lists
            .iter()
            .map(|list| ["blocked_packets", "only_packets"].map(|key| list[key].as_u64().unwrap()))
            .collect()
    };
    assert_eq!(counts(&sensor.stop()), counts(&replayed));
}

#[test]
#[ignore = "needs root and iproute2"]
fn what_a_list_alone_blocks_is_counted_at_both_ends_under_rules_and_through_a_reload() {
    for command in ["monitor", "enforce"] {
        let net = net();
        let configure = |blocklists: &str| {
            let rules = "['drop from @tor,@vpn', 'drop from @scan']";
            let labels = "['tor', 'vpn', 'scan']";
            let text = format!("block = {blocklists}\nlist = {labels}\nrule = {rules}");
            net.dir.write("c.toml", text);
        };
        configure("['a', 'b']");
        net.dir.write("a", "198.18.1.0/24\n198.19.0.1\n");
        net.dir.write("b", "198.18.1.1\n198.18.2.1\n");
        net.dir.write("tor", "198.18.3.1\n198.18.3.2\n");
        net.dir.write("vpn", "198.18.3.2\n");
        net.dir.write("scan", "198.18.1.4\n");
        let arguments = format!("{command} -i vrx --config c.toml --match either");
        let sensor = Sensor::start(&net, "s", &arguments);
        let frame = |source: &str, destination: [u8; 4]| {
            let mut frame = from(source, 1).remove(0);
            frame[30..34].copy_from_slice(&destination);
            frame
        };
        let (on_a, unlisted) = ([198, 19, 0, 1], [198, 19, 0, 2]);
        let frames = [
            frame("198.18.1.1", unlisted),
            frame("198.18.1.2", on_a),
            frame("198.18.2.1", on_a),
            frame("198.18.2.1", unlisted),
            frame("198.18.3.1", unlisted),
            frame("198.18.3.2", unlisted),
            frame("198.18.1.4", unlisted),
        ];
        net.sender().send(&frames);
        sensor.wait_for(frames.len());

        // The lists change places, and the first frame is left to `a`.
        configure("['b', 'a']");
        net.dir.write("b", "198.18.2.1\n");
        sensor.ctl("reload").ok();
        net.sender().send(&frames);
        sensor.wait_for(2 * frames.len());
        let summary = sensor.stop();
        let counts = |name: &str| {
            let mut lists = summary["lists"].as_array().unwrap().iter();
            let list = lists.find(|list| list["name"] == name).unwrap();
            ["blocked_packets", "only_packets"].map(|key| list[key].as_u64().unwrap())
        };
        assert_eq!(
            ["a", "b", "tor", "vpn", "scan"].map(counts),
            [[6, 3], [5, 2], [4, 2], [2, 0], [2, 2]],
            "{command}"
        );
    }
}

#[test]
#[ignore = "needs root and iproute2"]
fn the_status_starts_with_the_share_that_passes_unjudged() {
    let net = net();
    let sensor = Sensor::start(&net, "s", "enforce -i vrx -b list.txt");
    let mut unreadable = from("198.18.1.1", 1).remove(0);
    unreadable[12..14].copy_from_slice(&[0x88, 0xe5]);
    net.sender().send(&from("198.18.9.9", 100));
    net.sender().send(&vec![unreadable; 300]);
    eventually("the status says so", || {
        let status = sensor.ctl("status").ok().out;
        status.starts_with("75% of the packets pass unjudged")
    });
}
