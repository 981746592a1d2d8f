//! `--inside`, patterns, and the manual's recipes for containers and for a gateway.

use std::collections::BTreeSet;
use std::net::UdpSocket;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use serde_json::{Value, json};

use crate::enforce::arrives;
use crate::outgoing::without_tcx;
use crate::site::{LISTED, LISTED_CUSTOMER, ROUTER, Site, UNLISTED, addresses_of};
use crate::support::eventually;
use crate::support::manual::blocks_of;
use crate::support::net::within;
use crate::support::sensor::Sensor;
use crate::{LIST, net};

/// Starts `enforce` with the manual's recipe that names this interface. The list covers the inside networks too.
fn follow_recipe<'a>(site: &'a Site, interface: &str) -> Sensor<'a> {
    let mut blocks = blocks_of("docs/deployment.md").into_iter();
    let recipe = blocks.find(|it| it.kind == "toml" && it.text.contains(interface));
    let dir = &site.net.dir;
    dir.write(
        "c.toml",
        recipe.unwrap().text.replace("/etc/bloomgate/", ""),
    );
    dir.write(
        "block.txt",
        format!("{LIST}198.19.1.0/24\n198.19.2.0/24\n2001:db8:a::/48\n"),
    );
    Sensor::start(
        &site.net,
        "s",
        "enforce --config c.toml --drops drops --events events",
    )
}

/// The sources of the rows that are about packets to a listed address.
fn callers(rows: &[Value]) -> BTreeSet<String> {
    let calls = rows
        .iter()
        .filter(|row| LISTED.iter().any(|it| row["destination"] == *it));
    calls
        .map(|row| row["source"].as_str().unwrap().into())
        .collect()
}

/// Both hosts reach the unlisted addresses and no others, and each is named for trying.
fn expect_stopped_and_named(site: &Site, sensor: Sensor<'_>) {
    for host in [1, 2] {
        assert_eq!(UNLISTED.map(|it| site.gets_out(host, it)), [true; 2]);
        assert_eq!(LISTED.map(|it| site.gets_out(host, it)), [false; 2]);
    }
    let question = format!("check {} --direction out --local 198.19.1.2", LISTED[0]);
    assert_eq!(sensor.ctl(&question).code, 0);
    assert!(!sensor.ctl("status").ok().out.contains("listed sources"));
    sensor.ctl("check 198.19.1.2").fails(&["inside network"]);
    sensor.ctl("block 198.19.1.2").fails(&["drop out from"]);
    assert!(!sensor.log().contains("allowlist"), "{}", sensor.log());
    let summary = sensor.stop();
    assert_eq!(summary["verdicts"]["blocked"], summary["dropped_packets"]);
    let hosts = BTreeSet::from_iter([1, 2].into_iter().flat_map(addresses_of));
    let mut named = callers(&site.net.dir.rows("drops"));
    named.remove(ROUTER);
    assert_eq!(named, hosts);
    assert!(callers(&site.net.dir.rows("events")).is_superset(&addresses_of(1).into()));
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn the_recipe_for_containers_stops_and_names_them_on_bridges_that_come_and_go() {
    let site = Site::new("eth0");
    site.add_host(1, "docker0", true);
    site.on_router(
        "nft 'add chain ip nat in { type nat hook prerouting priority 0; }'
        nft add rule ip nat in iifname eth0 tcp dport 80 dnat to 198.19.1.2",
    );
    site.net.dir.write("bogons.txt", "198.19.1.0/24\n");
    site.net
        .run("bloomgate enforce -i eth0 -b bogons.txt --validate")
        .fails(&["lock you out", "--inside docker0"]);

    let sensor = follow_recipe(&site, "docker0");
    let is_served =
        |customer| site.connects([site.outside(), site.host(1)], customer, (ROUTER, 80));
    assert!(is_served(UNLISTED[0]) && !is_served(LISTED_CUSTOMER));
    let inside = || sensor.status()["xdp"]["inside"].clone();
    site.on_router("ip link add br-gone type bridge");
    eventually("a new bridge is attached", || {
        inside()["br-gone"] == "attached"
    });
    site.on_router("ip link delete br-gone");
    site.add_host(2, "br-5f2a", true);
    // The kernel announces a link or a route only when it is in use already, so the sensor is a moment behind.
    eventually("just the bridges that exist are attached", || {
        inside() == json!({"br-5f2a": "attached", "docker0": "attached"})
    });
    site.on_router("ip route add 198.19.7.0/24 via 198.19.2.2");
    for address in ["198.19.2.2", "198.19.7.7"] {
        eventually("the new network is inside", || {
            let answer = sensor.ctl(&format!("check {address}"));
            answer.err.contains("inside network")
        });
    }
    for (namespace, address) in [(site.host(2), "198.19.2.2"), (&site.net.rx, "198.19.1.1")] {
        assert_eq!(
            site.delivered([site.host(1), namespace], (address, 0), 1),
            1
        );
    }
    expect_stopped_and_named(&site, sensor);
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn the_recipe_for_a_gateway_lets_only_answers_in_and_no_mail_out() {
    let site = Site::new("wan0");
    site.add_host(1, "lan0", false);
    site.add_host(2, "lan1", false);
    let sensor = follow_recipe(&site, "wan0");
    for (own, peer) in addresses_of(1).iter().zip(UNLISTED) {
        let reaches = |port| site.connects([site.host(1), site.outside()], own, (peer, port));
        assert!(reaches(443) && !reaches(25), "{peer}");
    }
    let from_gateway = |peer| site.delivered([&site.net.rx, site.outside()], (peer, 7), 1);
    assert_eq!([UNLISTED[0], LISTED[0]].map(from_gateway), [1, 0]);
    let [_, own] = addresses_of(1);
    assert!(!site.connects([site.outside(), site.host(1)], UNLISTED[1], (&own, 22)));
    expect_stopped_and_named(&site, sensor);
}

#[test]
#[ignore = "needs root, iproute2, nftables and a C compiler"]
fn a_forwarded_packet_is_counted_and_charged_once() {
    let site = Site::new("eth0");
    site.add_host(1, "lan0", true);
    let rules = "'limit 10/h out udp dport 7', 'pass out replies', 'drop out tcp flags ack', 'pass replies', 'drop tcp'";
    site.net.dir.write("c.toml", format!("rule = [{rules}]"));
    let old_kernel = without_tcx(&site.net);
    for (wrapper, command) in [("", "enforce"), (old_kernel, "enforce"), ("", "monitor")] {
        let arguments = format!(
            "{command} -i eth0 --inside lan0 veth* -b list.txt --config c.toml --no-append --events e --packets p"
        );
        let sensor = Sensor::start_under(&site.net, "s", wrapper, &arguments);
        let send = |from, count| site.delivered([from, site.outside()], (UNLISTED[0], 7), count);
        // The router's own packets draw on the same bucket, at the outer interface.
        let delivered = [send(site.host(1), 8), send(&site.net.rx, 4)];
        assert_eq!(delivered, [8, if command == "enforce" { 2 } else { 4 }]);
        assert!(site.connects(
            [site.host(1), site.outside()],
            "198.19.1.2",
            (UNLISTED[0], 80)
        ));
        assert_eq!(site.gets_out(1, LISTED[0]), command == "monitor");
        let summary = sensor.stop();
        let limit = &summary["rules"][0];
        assert_eq!(
            [&limit["packets"], &limit["blocked_packets"]],
            [12, 2],
            "{command}"
        );
        assert_eq!(summary["verdicts"]["blocked"], 3, "{command}: {summary}");
        assert_eq!(
            callers(&site.net.dir.rows("e")),
            ["198.19.1.2".into()].into()
        );
        let rows = site.net.dir.rows("p").into_iter();
        // Only the datagrams are this short.
        let datagrams =
            rows.filter(|row| row["destination"] == UNLISTED[0] && row["wire_bytes"] == 43);
        assert_eq!(
            datagrams.count(),
            delivered.iter().sum::<usize>(),
            "{command}"
        );
    }
}

#[test]
#[ignore = "needs root, iproute2, nftables and a C compiler"]
fn no_inside_host_gets_through_across_kills_reloads_and_failed_starts() {
    const OUTER_ONLY: &str = "enforce -i eth0 -b list.txt --persist --pin-dir bpf/pins";
    let site = Site::new("eth0");
    site.add_host(1, "lan0", true);
    let net = &site.net;
    let _pins = net.mount("bpf", "bpf");
    let arguments = format!("{OUTER_ONLY} --inside lan*");
    for wrapper in ["", without_tcx(net)] {
        let start = |arguments: &str| Sensor::start_under(net, "s", wrapper, arguments);
        drop(start(OUTER_ONLY));
        drop(start(&arguments));
        let receiver = net.at_sender(|| UdpSocket::bind((LISTED[0], 0)).unwrap());
        let sender = within(site.host(1), || UdpSocket::bind("0.0.0.0:0").unwrap());
        let is_done = AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for _ in (0..100_000).take_while(|_| !is_done.load(Relaxed)) {
                    sender
                        .send_to(b"x", receiver.local_addr().unwrap())
                        .unwrap();
                    std::thread::sleep(Duration::from_micros(200));
                }
            });
            net.run(&format!("{wrapper} bloomgate {arguments} -b absent.txt"))
                .fails(&["absent"]);
            let sensor = start(&arguments);
            sensor.ctl("reload list").ok();
            eventually("packets are dropped", || {
                sensor.status()["dropped_packets"] != 0
            });
            drop(sensor);
            start(&arguments).stop();
            is_done.store(true, Relaxed);
        });
        receiver.set_nonblocking(true).unwrap();
        assert!(receiver.recv(&mut [0]).is_err() && !site.gets_out(1, LISTED[0]));

        drop(start(OUTER_ONLY));
        assert!(site.gets_out(1, LISTED[0]));
        drop(start(&arguments));
        let detached = net.run("bloomgate detach --pin-dir bpf/pins").ok();
        assert_eq!(detached.out, "detached from 2 interfaces\n");
        assert!(site.gets_out(1, LISTED[0]));
        assert_eq!(net.dir.path("bpf/pins").read_dir().unwrap().count(), 0);
    }
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_pattern_follows_outer_interfaces_and_a_missing_inside_one_is_told_first() {
    let net = net();
    let refusal = |more: &str| {
        net.run(&format!(
            "bloomgate enforce -i vrx -b list.txt --inside {more}"
        ))
    };
    refusal("vrx").fails(&["the same packets"]);
    refusal("lan0").fails(&["no interface `lan0`"]);

    net.run("ip link delete vrx").ok();
    let sensor = Sensor::start(
        &net,
        "s",
        "enforce -i v* --inside lan0 -b list.txt --partial",
    );
    let status = sensor.ctl("status").ok().out;
    assert!(
        status.starts_with("packets from lan0 are not judged"),
        "{status}"
    );
    let modes = || sensor.status()["xdp"]["modes"].clone();
    assert_eq!(modes(), json!({"v*": "detached"}));
    net.connect();
    eventually("it is attached", || modes() == json!({"vrx": "native"}));
    assert!(!arrives(&net, "198.18.1.1"));
    eventually("it is captured on", || {
        arrives(&net, "198.18.9.9") && sensor.status()["verdicts"]["passed"] != 0
    });
    net.run("ip link add vrx2 type veth peer name peer").ok();
    net.run("ip link set vrx down name other").ok();
    eventually("what no longer matches is let go", || {
        modes() == json!({"vrx2": "native"}) && !net.run("ip link show other").out.contains("xdp")
    });
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn neither_a_policy_route_nor_a_wide_ban_changes_what_is_inside() {
    let site = Site::new("eth0");
    site.add_host(1, "lan0", false);
    site.on_router(
        "ip route add 198.18.0.0/16 via 198.19.1.2 table 100
        ip route add blackhole 198.19.1.0/24 metric 9999",
    );
    let arguments = "enforce -i eth0 --inside lan0 -b list.txt --match either";
    let sensor = Sensor::start(&site.net, "s", arguments);
    assert_eq!(
        [LISTED[0], UNLISTED[0]].map(|it| site.gets_out(1, it)),
        [false, true]
    );
    sensor.ctl("check 198.19.1.2").fails(&["inside network"]);

    sensor.ctl("block 2001:db8:a::/48").ok();
    let [_, own] = addresses_of(1);
    assert!(site.connects([site.host(1), site.outside()], &own, (UNLISTED[1], 80)));
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn a_renamed_interface_that_is_still_judged_has_the_current_lists() {
    let site = Site::new("wan0");
    site.add_host(1, "lan0", false);
    let net = &site.net;
    let _pins = net.mount("bpf", "bpf");
    let arguments =
        "enforce -i wan0 --inside lan0 -b list.txt --partial --persist --pin-dir bpf/pins";
    let sensor = Sensor::start(net, "s", arguments);
    site.on_router(
        "ip link set lan0 down name in0; ip link set in0 up
        ip link set wan0 down name up0; ip link set up0 up
        ip route add default via 198.19.0.1",
    );
    eventually("the links are up", || site.gets_out(1, UNLISTED[0]));
    sensor.stop();

    let sensor = Sensor::start(net, "s", arguments);
    let is_served = |customer| site.connects([site.outside(), &net.rx], customer, (ROUTER, 80));
    assert!(!site.gets_out(1, LISTED[0]) && !is_served(LISTED[0]));
    sensor.ctl(&format!("allow {}", LISTED[0])).ok();
    sensor.ctl(&format!("block {}", UNLISTED[0])).ok();
    assert!(site.gets_out(1, LISTED[0]) && is_served(LISTED[0]));
    assert!(!site.gets_out(1, UNLISTED[0]) && !is_served(UNLISTED[0]));
    sensor.ctl("check 198.19.1.2").fails(&["inside network"]);
    sensor.stop();
    net.run("bloomgate detach --pin-dir bpf/pins").ok();
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn an_interface_changes_sides_even_while_a_name_is_missing() {
    let site = Site::new("wan0");
    site.add_host(1, "lan0", false);
    let net = &site.net;
    let _pins = net.mount("bpf", "bpf");
    let start = |sides: &str| {
        let common = "-b list.txt --partial --persist --pin-dir bpf/pins";
        Sensor::start(net, "s", &format!("enforce {sides} {common}"))
    };
    start("-i lan0 --inside wan0").stop();
    let sensor = start("-i wan0 ppp0 --inside lan0 docker0");
    assert!(!net.run("ip link show lan0").out.contains("xdp"));
    let inside = json!({"docker0": "detached", "lan0": "attached"});
    assert_eq!(sensor.status()["xdp"]["inside"], inside);
    assert_eq!(
        [LISTED[0], UNLISTED[0]].map(|it| site.gets_out(1, it)),
        [false, true]
    );
    sensor.ctl("block 198.19.0.99").ok();
    sensor.stop();
    net.run("bloomgate detach --pin-dir bpf/pins").ok();
}
