use std::io::{Read, Write};
use std::net::IpAddr;

use crate::enforce::arrives;
use crate::rules::{ENDS, connect, routed_net};
use crate::support::eventually;
use crate::support::net::Net;
use crate::support::sensor::Sensor;

const PERSISTING: &str = "enforce --config c.toml --persist --pin-dir bpf/pins";
/// The rule leaves out the marker that [`arrives`] sends.
const ONLY_KNOWN: &str = "rule = ['drop from 198.19.0.0/24,2001:db8:9::/64 udp not known']";

fn configure(net: &Net, settings: &str) {
    net.dir
        .write("c.toml", format!("interface = 'vrx'\n{settings}"));
}

/// The peer of each family connects, and is sent `data`. Offload makes one buffer of several segments.
fn serve(net: &Net, data: &[u8]) {
    for ends in ENDS {
        let ends: [IpAddr; 2] = ends.map(|address| address.parse().unwrap());
        let [mut client, mut server] = connect(net, false, ends).unwrap();
        client.write_all(b"?").unwrap();
        server.read_exact(&mut [0]).unwrap();
        server.write_all(data).unwrap();
        client.read_exact(&mut vec![0; data.len()]).unwrap();
    }
}

/// Whether UDP arrives from the IPv4 peer, from the IPv6 peer's /64, and from a stranger.
fn arrivals(net: &Net) -> [bool; 3] {
    ["198.19.0.1", "2001:db8:9::77", "198.19.0.77"].map(|source| arrives(net, source))
}

#[test]
#[ignore = "needs root and iproute2"]
fn known_peers_outlast_reloads_and_takeovers() {
    let net = routed_net("");
    configure(&net, ONLY_KNOWN);
    let _pins = net.mount("bpf", "bpf");
    let sensor = Sensor::start(&net, "s", PERSISTING);
    serve(&net, b"");
    assert_eq!(arrivals(&net), [false; 3]);
    // The pinned program learns while no process runs.
    drop(sensor);
    serve(&net, &[7; 4000]);
    let sensor = Sensor::start(&net, "s", PERSISTING);
    assert_eq!(arrivals(&net), [true, true, false]);
    configure(
        &net,
        "rule = ['pass known', 'drop from 198.19.0.0/24,2001:db8:9::/64 udp']",
    );
    sensor.ctl("reload").ok();
    assert_eq!(arrivals(&net), [true, true, false]);
    let answer = sensor.ctl("check 198.19.0.1 --protocol udp").out;
    assert!(answer.contains("passed by rule 1"), "{answer}");

    configure(&net, "");
    sensor.ctl("reload").ok();
    let pins = net.run("ls bpf/pins").ok().out;
    assert!(!pins.contains("state-") && !pins.contains("tc"), "{pins}");
}

#[test]
#[ignore = "needs root and iproute2"]
fn automatic_bans_have_the_kernel_learn_without_rules() {
    let net = routed_net("");
    let _pins = net.mount("bpf", "bpf");
    configure(&net, "flood-source-pps = 100000\nauto-ban = '1m'");
    let sensor = Sensor::start(&net, "s", PERSISTING);
    serve(&net, b"!");
    drop(sensor);
    configure(&net, ONLY_KNOWN);
    let _sensor = Sensor::start(&net, "s", PERSISTING);
    assert_eq!(arrivals(&net), [true, true, false]);
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_reload_names_the_known_peers_that_it_blocks() {
    for command in ["monitor", "enforce"] {
        let net = routed_net("");
        configure(&net, "block = ['list.txt']");
        let arguments = format!("{command} --config c.toml --events events --state-dir state");
        let sensor = Sensor::start(&net, "s", &arguments);
        serve(&net, b"!");
        // The count passes 1,000 only after the connections' packets have been judged.
        net.sender().send(&crate::from("203.0.113.99", 1000));
        eventually("the packets are seen", || {
            sensor.status()["packets"].as_u64() > Some(1000)
        });
        sensor.stop();
        let sensor = Sensor::start(&net, "s", &arguments);
        // Under enforce, the peers move into the kernel and back.
        for rule in [ONLY_KNOWN, ""] {
            configure(&net, &format!("block = ['list.txt']\n{rule}"));
            sensor.ctl("reload").ok();
        }
        let added = "198.19.0.1 # a partner\n198.19.0.77\n2001:db8:9::1\n";
        net.dir.write("list.txt", format!("{}{added}", crate::LIST));
        let answer = sensor.ctl("reload list").ok().out;
        for line in [
            "list now blocks the known peer 198.19.0.1, by line 4 (198.19.0.1)",
            "list now blocks the known peer 2001:db8:9::/64, by line 6 (2001:db8:9::1)",
        ] {
            assert!(answer.contains(line), "{command}: {answer}");
            sensor.wait_for_log(line);
        }
        assert!(sensor.blocks("198.19.0.1"));
        sensor.stop();
        let events = net.dir.rows("events");
        let reload = events.iter().rfind(|it| it["event"] == "reload").unwrap();
        let peers = reload["newly_blocked_peers"].as_array().unwrap();
        assert_eq!(peers.len(), 2);
        assert_eq!(peers[0]["peer"], "198.19.0.1");
        assert_eq!(peers[0]["line"], 4);
    }
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_forwarded_segment_makes_its_peer_known() {
    let net = routed_net("");
    configure(&net, ONLY_KNOWN);
    let mut inner_link = net.tun();
    net.run("ip address add 198.19.5.1/24 dev tun0").ok();
    net.inside(|| std::fs::write("/proc/sys/net/ipv4/ip_forward", "1").unwrap());
    let _sensor = Sensor::start(&net, "s", "enforce --config c.toml");
    assert!(!arrives(&net, "198.19.0.1"));
    let ip_header = [0x45, 0, 0, 41, 0, 0, 0, 0, 64, 6, 0xe9, 0xa2];
    let addresses = [198, 19, 5, 5, 198, 19, 0, 1];
    let tcp_start = [0, 80, 200, 0, 0, 0, 0, 1, 0, 0, 0, 1, 0x50, 0x10];
    let packet = [&ip_header[..], &addresses, &tcp_start, &[0; 6], b"!"].concat();
    inner_link.write_all(&packet).unwrap();
    eventually("the peer is known", || arrives(&net, "198.19.0.1"));
}
