use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};

use crate::site::{Site, UNLISTED};
use crate::support::net::set_option;
use crate::support::sensor::Sensor;
use crate::support::{BLOOMGATE, eventually, pcap, total, udp_frame};
use crate::{from, net, traffic};

const UDP_SEGMENT: libc::c_int = 103;
const BACKENDS: [&str; 3] = ["--backend ring", "--capture-threads 3", "--backend pnet"];

#[test]
#[ignore = "needs root and iproute2"]
fn every_backend_counts_what_was_sent_as_a_replay_does() {
    let (net, (frames, blocked)) = (net(), traffic(20_000));
    net.dir
        .write("sent.pcap", pcap(1, (0..).zip(frames.clone())));
    let replayed = net
        .dir
        .run("bloomgate replay sent.pcap -b list.txt --json --packets replayed")
        .ok()
        .json();
    assert_eq!(
        replayed["verdicts"]["blocked"],
        blocked.iter().filter(|&&it| it).count()
    );
    for backend in BACKENDS {
        let sensor = Sensor::start(
            &net,
            "s",
            &format!(
                "monitor -i vrx -b list.txt --packets live --flows flows --no-append --count 20000 {backend}"
            ),
        );
        net.sender().send(&frames);
        let live = sensor.summary();
        assert_eq!(
            [&live["verdicts"], &live["flows"]["records"]],
            [&replayed["verdicts"], &replayed["flows"]["records"]],
            "{backend}"
        );
        assert_eq!(total(&net.dir.rows("flows"), &["packets"]), 20_000);
        // pnet can't put back the tag that the kernel strips.
        let fields: &[_] = if backend.contains("pnet") {
            &["source", "verdict"]
        } else {
            &["source", "verdict", "wire_bytes", "captured_bytes"]
        };
        let [live, replayed] = ["live", "replayed"].map(|name| {
            let mut rows: Vec<String> = net
                .dir
                .rows(name)
                .iter()
                .map(|row| fields.iter().map(|field| row[field].to_string()).collect())
                .collect();
            rows.sort();
            rows
        });
        assert!(live == replayed, "{backend}");
    }
}

#[test]
#[ignore = "needs root and iproute2"]
fn the_ring_gives_frames_as_they_were_on_the_wire() {
    let (net, (mut frames, _)) = (net(), traffic(50));
    net.run("ip link set vrx mtu 65535").ok();
    net.run_at_sender("ip link set vtx mtu 65535").ok();
    frames.push(udp_frame([198, 18, 1, 1].into(), 1, 65_507));
    net.dir.write("none.txt", "");
    let whole = Sensor::start(&net, "a", "monitor -i vrx -b none.txt --write-passed w");
    let others = [("b", "ring"), ("c", "pnet")].map(|(name, backend)| {
        Sensor::start(
            &net,
            name,
            &format!("monitor -i vrx -b list.txt --backend {backend}"),
        )
    });
    net.sender().send(&frames[50..]);
    others
        .iter()
        .for_each(|sensor| assert_eq!(sensor.wait_for(1)["blocked_bytes"], 65_549));
    net.sender().send(&frames[..50]);
    whole.wait_for(51);
    assert_eq!(whole.stop()["packets"], 51);
    let written = net.dir.bytes("w");
    assert!(
        frames
            .iter()
            .all(|frame| memchr::memmem::find(&written, frame).is_some())
    );
}

#[test]
#[ignore = "needs root, iproute2 and /dev/net/tun"]
fn loopback_counts_once_and_tun_needs_no_header() {
    let net = net();
    let mut tun = net.tun();
    let socket = net.inside(|| UdpSocket::bind("127.0.0.1:0").unwrap());
    for interfaces in ["any", "lo tun0 -i vrx"] {
        for backend in BACKENDS {
            let sensor = Sensor::start(
                &net,
                "s",
                &format!("monitor -b list.txt -i {interfaces} {backend}"),
            );
            (0..10).for_each(|_| {
                assert_eq!(
                    socket.send_to(b"x", socket.local_addr().unwrap()).unwrap(),
                    1
                )
            });
            tun.write_all(&from("198.18.1.1", 1)[0][14..]).unwrap();
            net.sender().send(&from("198.18.2.7", 2));
            sensor.wait_for(13);
            assert_eq!(
                sensor.stop()["verdicts"],
                serde_json::json!({"passed": 10, "blocked": 3, "not_ip": 0, "undecoded": 0}),
                "{interfaces} {backend}"
            );
        }
    }
}

#[test]
#[ignore = "needs root and iproute2"]
fn an_interface_that_comes_back_is_picked_up() {
    for backend in BACKENDS {
        let net = net();
        let sensor = Sensor::start(&net, "s", &format!("monitor -i vrx -b list.txt {backend}"));
        for (round, away) in [
            "set vrx down",
            "delete vrx",
            &format!("set vrx netns {}", net.tx),
        ]
        .into_iter()
        .enumerate()
        {
            net.run(&format!("ip link {away}")).ok();
            eventually("it notices", || {
                sensor.log().matches("is down").count() > round
            });
            match round {
                1 => net.connect(),
                // It comes back with the index that it had.
                2 => drop(
                    net.run_at_sender(&format!("ip link set vrx netns {}", net.rx))
                        .ok(),
                ),
                _ => {}
            }
            net.run("ip link set vrx up").ok();
            let before = sensor.status()["packets"].clone();
            eventually("it captures again", || {
                net.sender().send(&traffic(30).0);
                sensor.status()["packets"] != before
                    && sensor.log().matches("up again").count() > round
            });
        }
    }
}

#[test]
#[ignore = "needs root and iproute2"]
fn it_is_promiscuous_only_when_asked() {
    let net = net();
    for (options, count) in [
        ("", 0),
        ("--backend pnet", 0),
        ("--promiscuous", 1),
        ("--backend pnet --promiscuous", 1),
    ] {
        let _sensor = Sensor::start(&net, "s", &format!("monitor -i vrx {options}"));
        assert!(
            net.run("ip -d link show vrx")
                .out
                .contains(&format!("promiscuity {count} ")),
            "{options}"
        );
    }
}

#[test]
#[ignore = "needs root and iproute2"]
fn on_a_quiet_link_flows_expire_events_appear_and_files_rotate() {
    let net = net();
    let sensor = Sensor::start(
        &net,
        "s",
        "monitor -i vrx -b list.txt --idle-timeout 1s --flows f.csv --events e",
    );
    for file in ["first.csv", "second.csv"] {
        net.sender().send(&from("198.18.1.1", 3));
        eventually("the flow is written", || {
            net.dir.text("f.csv").lines().count() == 2
        });
        std::fs::rename(net.dir.path("f.csv"), net.dir.path(file)).unwrap();
        sensor.process.signal("HUP");
        eventually("the file is made anew", || net.dir.path("f.csv").exists());
        assert!(
            net.dir.text(file).starts_with("start,")
                && net.dir.text(file).contains(",3,180,0,0,0,3,list,idle,")
        );
    }
    assert_eq!(net.dir.rows("e")[0]["address"], "198.18.1.1");
    assert!(sensor.ctl("status").ok().out.contains("would block"));
}

#[test]
#[ignore = "needs root, iproute2 and promtool"]
fn promtool_accepts_the_metrics_while_other_clients_stall() {
    let net = net();
    let sensor = Sensor::start(
        &net,
        "s",
        "enforce -i vrx -b list.txt --metrics 127.0.0.1:9464 --fleet redis://127.0.0.1",
    );
    net.sender()
        .send(&[from("198.18.1.1", 3), from("198.18.4.1", 2)].concat());
    sensor.wait_for(5);
    let mut clients: Vec<_> = net.inside(|| {
        (0..100)
            .map(|_| TcpStream::connect("127.0.0.1:9464").unwrap())
            .collect()
    });
    let mut answer = String::new();
    clients[99]
        .write_all(b"GET /metrics HTTP/1.1\r\nHost: x\r\n\r\n")
        .unwrap();
    clients[99].read_to_string(&mut answer).unwrap();
    let page = answer.split_once("\r\n\r\n").unwrap().1;
    net.dir.feed("promtool check metrics", page).ok();
    assert!(
        [
            "_packets_total{verdict=\"passed\"} 2\n",
            "_list_blocked_packets_total{list=\"list\"} 3\n",
            "_fleet_connected 0\n"
        ]
        .iter()
        .all(|line| page.contains(line)),
        "{page}"
    );
}

#[test]
#[ignore = "needs root, iproute2 and setpriv"]
fn the_units_capabilities_are_enough_and_the_lack_of_each_is_named() {
    let net = net();
    let unit = include_str!("../../packaging/bloomgate.service");
    let granted: Vec<_> = unit
        .split("\nAmbientCapabilities=")
        .nth(1)
        .unwrap()
        .lines()
        .next()
        .unwrap()
        .split(' ')
        .collect();
    let run = |command: &str, without: &str| {
        let kept: String = granted
            .iter()
            .filter(|&&name| name != without)
            .map(|name| format!(",+{}", name[4..].to_lowercase()))
            .collect();
        net.run(&format!(
            "setpriv --inh-caps=-all --bounding-set=-all{kept} {BLOOMGATE} {command} -i vrx -b list.txt --duration 10ms"
        ))
    };
    run("enforce", "").ok();
    run("monitor", "CAP_NET_RAW").fails(&["CAP_NET_RAW", "setcap"]);
    // Newer kernels verify the program without CAP_PERFMON.
    for name in granted.iter().filter(|&&name| name != "CAP_PERFMON") {
        run("enforce", name).fails(&[name]);
    }
    assert!(!net.run("ip link show vrx").out.contains("xdp"));
}

#[test]
#[ignore = "needs root and iproute2"]
fn systemd_is_told_when_it_is_ready() {
    let net = net();
    let systemd = std::os::unix::net::UnixDatagram::bind(net.dir.path("notify")).unwrap();
    net.run(&format!(
        "env NOTIFY_SOCKET={} bloomgate monitor -i vrx --duration 10ms",
        net.dir.path("notify").display()
    ))
    .ok();
    let mut message = [0; 7];
    systemd
        .set_nonblocking(true)
        .and_then(|()| systemd.recv(&mut message))
        .unwrap();
    assert_eq!(&message, b"READY=1");
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_packet_behind_a_bridge_counts_once_on_any() {
    expect_counted_once_behind(&[
        "ip link add upper0 address 02:00:00:00:00:02 arp off type bridge mcast_snooping 0",
        "ip link set vrx master upper0",
    ]);
}

#[test]
#[ignore = "needs root, iproute2 and macvlan"]
fn a_packet_behind_a_macvlan_counts_once_on_any() {
    expect_counted_once_behind(&[
        "ip link add link vrx name upper0 address 02:00:00:00:00:02 arp off type macvlan",
    ]);
}

/// `setup` has the commands that put the interface `upper0` on `vrx`.
fn expect_counted_once_behind(setup: &[&str]) {
    let net = net();
    for line in setup {
        net.run(line).ok();
    }
    net.run("ip link set upper0 up").ok();
    net.run("ip address add 192.0.2.1/24 dev upper0").ok();
    for backend in BACKENDS {
        let sensor = Sensor::start(&net, "s", &format!("monitor -i any -b list.txt {backend}"));
        net.sender().send(&from("198.18.1.1", 100));
        let socket = net.inside(|| UdpSocket::bind("192.0.2.1:0").unwrap());
        for _ in 0..10 {
            socket.send_to(b"out", "192.0.2.2:9").unwrap();
        }
        sensor.wait_for(110);
        let verdicts = &sensor.stop()["verdicts"];
        assert_eq!(
            [&verdicts["blocked"], &verdicts["passed"]],
            [100, 10],
            "{backend}"
        );
    }
}

#[test]
#[ignore = "needs root and iproute2"]
fn merged_frames_count_as_their_segments_and_jumbo_frames_as_one() {
    const SEGMENTS: u64 = 300;
    let net = net();
    net.run("ip link set vrx mtu 9000 arp on").ok();
    net.run_at_sender("ip link set vtx mtu 9000 arp on").ok();
    net.run("ip address add 192.0.2.1/24 dev vrx").ok();
    net.run_at_sender("ip address add 192.0.2.2/24 dev vtx")
        .ok();
    net.dir.write("sender.txt", "192.0.2.2\n");
    for backend in BACKENDS {
        let listener = net.inside(|| TcpListener::bind("192.0.2.1:0").unwrap());
        let address = listener.local_addr().unwrap();
        let mut client = net.at_sender(|| TcpStream::connect(address).unwrap());
        client.set_nodelay(true).unwrap();
        let (mut server, _) = listener.accept().unwrap();
        let line = format!("monitor -i vrx -b list.txt -b sender.txt {backend}");
        let sensor = Sensor::start(&net, "s", &line);
        net.sender()
            .send(&[udp_frame([198, 18, 1, 1].into(), 1, 8972)]);
        // Three full segments, each with 52 bytes of IP and TCP headers.
        let mut data = [0; 3 * (9000 - 52)];
        for _ in 0..SEGMENTS / 3 {
            client.write_all(&data).unwrap();
            server.read_exact(&mut data).unwrap();
        }
        eventually("the segments are counted", || {
            sensor.status()["lists"][1]["blocked_packets"].as_u64() >= Some(SEGMENTS)
        });
        let summary = sensor.stop();
        assert_eq!(summary["lists"][0]["blocked_packets"], 1, "{backend}");
        // TCP may send a few again when the machine is busy.
        let counted = summary["lists"][1]["blocked_packets"].as_u64().unwrap();
        assert!(counted < SEGMENTS + 30, "{backend}: {counted}");
    }
}

#[test]
#[ignore = "needs root, iproute2, nftables and Linux 6.2"]
fn merged_datagrams_count_by_their_own_length_when_seen_and_when_dropped() {
    let site = Site::new("eth0");
    site.net.dir.write("far.txt", format!("{}\n", UNLISTED[0]));
    for command in ["monitor", "enforce"] {
        let line = format!("{command} -i eth0 -b far.txt --match destination");
        let sensor = Sensor::start(&site.net, "s", &line);
        let socket = site.net.inside(|| UdpSocket::bind("0.0.0.0:0").unwrap());
        set_option(&socket, libc::SOL_UDP, UDP_SEGMENT, 100);
        // The send may fail when the interface drops the packet.
        let _ = socket.send_to(&[0; 2000], (UNLISTED[0], 9));
        eventually("they are counted", || sensor.status()["blocked_bytes"] != 0);
        let summary = sensor.stop();
        assert_eq!(
            [&summary["verdicts"]["blocked"], &summary["blocked_bytes"]],
            [20, 20 * 142],
            "{command}"
        );
    }
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn a_limit_is_charged_for_each_segment_of_a_merged_buffer() {
    let site = Site::new("eth0");
    site.net
        .dir
        .write("c.toml", "rule = ['limit 100/h out udp']");
    let sensor = Sensor::start(&site.net, "s", "enforce -i eth0 --config c.toml");
    let socket = site.net.inside(|| UdpSocket::bind("0.0.0.0:0").unwrap());
    set_option(&socket, libc::SOL_UDP, UDP_SEGMENT, 100);
    for _ in 0..8 {
        let _ = socket.send_to(&[0; 2000], (UNLISTED[0], 9));
    }
    eventually("they are counted", || {
        sensor.status()["rules"][0]["packets"] == 160
    });
    assert_eq!(sensor.stop()["rules"][0]["blocked_packets"], 60);
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn a_routed_packet_counts_once_on_any() {
    let site = Site::new("eth0");
    site.add_host(1, "br0", true);
    site.net.dir.write("far.txt", UNLISTED.join("\n") + "\n");
    for backend in BACKENDS {
        let line = format!("monitor -i any -b far.txt --match destination {backend}");
        let sensor = Sensor::start(&site.net, "s", &line);
        // The first family is masqueraded. The router's own packets count too. There are few
        // packets, since two that share a slot of the table count twice.
        for address in UNLISTED {
            for from in [site.host(1), &site.net.rx] {
                assert_eq!(site.delivered([from, site.outside()], (address, 0), 3), 3);
            }
        }
        eventually("they are counted", || {
            sensor.status()["verdicts"]["blocked"].as_u64() >= Some(12)
        });
        assert_eq!(sensor.stop()["verdicts"]["blocked"], 12, "{backend}");
    }
}
