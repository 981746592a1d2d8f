use std::io::{Read, Write};
use std::net::{IpAddr, TcpListener, TcpStream, UdpSocket};
use std::time::{Duration, Instant};

use crate::enforce::arrives;
use crate::support::net::Net;
use crate::support::sensor::Sensor;
use crate::support::{eventually, rows, total};
use crate::{from, net};

/// How long something that should not arrive is waited for.
const SILENCE: Duration = Duration::from_secs(1);
/// This host, and the peer.
pub const ENDS: [[&str; 2]; 2] = [
    ["198.19.0.2", "198.19.0.1"],
    ["2001:db8:9::2", "2001:db8:9::1"],
];

/// A network in which both ends have addresses, and `peer.txt` lists the far one.
pub fn routed_net(rules: &str) -> Net {
    let net = net();
    let enable_v6 = |name: &str| {
        std::fs::write(format!("/proc/sys/net/ipv6/conf/{name}/disable_ipv6"), "0").unwrap()
    };
    net.inside(|| enable_v6("vrx"));
    net.at_sender(|| enable_v6("vtx"));
    net.run("ip link set vrx arp on").ok();
    net.run_at_sender("ip link set vtx arp on").ok();
    for ([own, peer], rest) in ENDS.iter().zip(["24", "64 nodad"]) {
        net.run(&format!("ip address add dev vrx {own}/{rest}"))
            .ok();
        net.run_at_sender(&format!("ip address add dev vtx {peer}/{rest}"))
            .ok();
    }
    net.dir.write("peer.txt", "198.19.0.1\n2001:db8:9::1\n");
    configure(&net, rules);
    net
}

fn configure(net: &Net, rules: &str) {
    net.dir.write(
        "c.toml",
        format!("interface = 'vrx'\nlist = ['peer.txt']\nrule = [{rules}]"),
    );
}

pub fn connect(net: &Net, is_ours: bool, [own, peer]: [IpAddr; 2]) -> Option<[TcpStream; 2]> {
    let listen = || TcpListener::bind((if is_ours { peer } else { own }, 0)).unwrap();
    let listener = if is_ours {
        net.at_sender(listen)
    } else {
        net.inside(listen)
    };
    let open = || TcpStream::connect_timeout(&listener.local_addr().unwrap(), 2 * SILENCE).ok();
    let client = if is_ours {
        net.inside(open)
    } else {
        net.at_sender(open)
    }?;
    Some([client, listener.accept().unwrap().0])
}

fn downloads([client, server]: &mut [TcpStream; 2]) -> bool {
    client.set_read_timeout(Some(3 * SILENCE)).unwrap();
    server.set_write_timeout(Some(3 * SILENCE)).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| server.write_all(&[7; 300_000]));
        client.read_exact(&mut vec![0; 300_000]).is_ok()
    })
}

/// A query that is answered in fragments.
fn is_answered(net: &Net, is_ours: bool, [own, peer]: [IpAddr; 2]) -> bool {
    let mut sockets = [
        net.inside(|| UdpSocket::bind((own, 0))),
        net.at_sender(|| UdpSocket::bind((peer, 0))),
    ]
    .map(Result::unwrap);
    sockets.rotate_left(usize::from(!is_ours));
    let [client, server] = &sockets;
    let mut buffer = [0; 5000];
    sockets
        .iter()
        .for_each(|socket| socket.set_read_timeout(Some(SILENCE)).unwrap());
    let _ = client.send_to(b"?", server.local_addr().unwrap());
    server
        .recv_from(&mut buffer)
        .and_then(|(_, asker)| server.send_to(&[7; 4000], asker))
        .is_ok()
        && client.recv(&mut buffer).is_ok_and(|len| len == 4000)
}

/// The peer routes to a network beyond it over a link with a small MTU.
fn learns_the_path_mtu(net: &Net) -> bool {
    net.at_sender(|| std::fs::write("/proc/sys/net/ipv4/ip_forward", "1").unwrap());
    net.run_at_sender("ip link add near mtu 1300 up type veth peer name far")
        .ok();
    net.run_at_sender("ip link set far up").ok();
    net.run_at_sender("ip route add 198.19.7.0/24 dev near")
        .ok();
    net.run("ip route add 198.19.7.0/24 via 198.19.0.1").ok();
    let socket = net.inside(|| UdpSocket::bind("198.19.0.2:0").unwrap());
    socket.send_to(&[0; 1400], "198.19.7.7:9").unwrap();
    std::thread::sleep(SILENCE / 4);
    net.run("ip route get 198.19.7.7").out.contains("mtu 1300")
}

/// What works, for each family: our download, query and ping, and then the peer's three.
fn outcomes(net: &Net) -> [[bool; 6]; 2] {
    ENDS.map(|[own, peer]| {
        let ends = [own, peer].map(|address| address.parse().unwrap());
        [
            connect(net, true, ends).is_some_and(|mut connection| downloads(&mut connection)),
            is_answered(net, true, ends),
            net.run(&format!("ping -c1 -W1 {peer}")).code == 0,
            connect(net, false, ends).is_some(),
            is_answered(net, false, ends),
            net.run_at_sender(&format!("ping -c1 -W1 {own}")).code == 0,
        ]
    })
}

#[test]
#[ignore = "needs root, iproute2, ping and nftables"]
fn replies_are_what_nftables_takes_them_to_be() {
    let oracle = routed_net("");
    oracle.dir.write(
        "rules.nft",
        "table inet t { chain c { type filter hook input priority 0;\n\
         icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert } accept\n\
         ct state established,related ct direction reply accept\n\
         ip saddr 198.19.0.1 drop\nip6 saddr 2001:db8:9::1 drop\n}\n}\n",
    );
    oracle.run("nft -f rules.nft").ok();
    let expected = outcomes(&oracle);
    assert_eq!(expected, [[true, true, true, false, false, false]; 2]);
    assert!(learns_the_path_mtu(&oracle));

    let net = routed_net("'pass replies', 'drop from @peer'");
    let ends = ENDS[0].map(|address| address.parse().unwrap());
    let [mut ours, mut theirs] = [true, false].map(|is_ours| connect(&net, is_ours, ends).unwrap());
    let server = net.inside(|| UdpSocket::bind("198.19.0.2:5000").unwrap());
    let client = net.at_sender(|| UdpSocket::bind("198.19.0.1:0").unwrap());
    let sensor = Sensor::start(&net, "s", "enforce --config c.toml");
    // The client may have spoken first, before the start.
    server.send_to(b"!", client.local_addr().unwrap()).unwrap();
    client.send_to(b"?", "198.19.0.2:5000").unwrap();
    server.set_read_timeout(Some(SILENCE)).unwrap();
    assert!(server.recv(&mut [0; 9]).is_err());
    assert_eq!(outcomes(&net), expected);
    assert!(downloads(&mut ours) && !downloads(&mut theirs));
    // The peer becomes a gateway here, so the rule's count must show that it passed as a reply.
    let replies = || sensor.status()["rules"][0]["packets"].as_u64().unwrap();
    std::thread::sleep(SILENCE / 2);
    let before = replies();
    assert!(learns_the_path_mtu(&net));
    eventually("the error is a reply", || replies() > before);
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn a_limit_admits_what_nftables_admits_from_two_senders() {
    const RATE: f64 = 2000.0;
    let admitted_share = |net: &Net| {
        net.run("ip address add 192.0.2.1/24 dev vrx").ok();
        net.run("ip link set vrx address 02:00:00:00:00:02").ok();
        net.run("ip route add 198.18.0.0/15 dev vrx").ok();

        let senders = [net.sender(), net.sender()];
        let started = Instant::now();
        std::thread::scope(|scope| {
            for sender in &senders {
                scope.spawn(move || {
                    for _ in (0..3000).take_while(|_| started.elapsed() < 3 * SILENCE) {
                        sender.send(&from("198.18.9.9", 30));
                        std::thread::sleep(Duration::from_millis(1));
                    }
                });
            }
        });
        let allowed = RATE * (1.0 + started.elapsed().as_secs_f64());

        let snmp = net.run("cat /proc/net/snmp").out;
        let udp = snmp
            .lines()
            .filter(|line| line.starts_with("Udp: "))
            .nth(1)
            .unwrap();
        // Nothing listens, so these are counted as finding no port.
        let reached: f64 = udp.split(' ').nth(2).unwrap().parse().unwrap();
        reached / allowed
    };
    let oracle = net();
    oracle.dir.write("rules.nft", "table inet t { chain c { type filter hook input priority 0; limit rate over 2000/second burst 2000 packets drop; }; }\n");
    oracle.run("nft -f rules.nft").ok();
    let net = net();
    configure(&net, "'limit 2000/s udp'");
    net.dir.write("peer.txt", "198.19.0.1\n");
    let _sensor = Sensor::start(&net, "s", "enforce --config c.toml");
    let shares = [&oracle, &net].map(admitted_share);
    assert!(
        shares.iter().all(|share| (share - 1.0).abs() < 0.1),
        "{shares:?}"
    );
}

#[test]
#[ignore = "needs root and iproute2"]
fn outgoing_rules_and_exchanges_outlast_reloads_and_takeovers() {
    let net = routed_net("'drop from @peer tcp dport 1'");
    let _pins = net.mount("bpf", "bpf");
    let ends = ENDS[0].map(|address| address.parse().unwrap());
    let start = || {
        Sensor::start(
            &net,
            "s",
            "enforce --config c.toml --persist --pin-dir bpf/pins",
        )
    };
    let sensor = start();
    assert!(
        !net.dir.path("bpf/pins").read_dir().unwrap().any(|pin| pin
            .unwrap()
            .file_name()
            .to_string_lossy()
            .starts_with("tc"))
    );

    configure(
        &net,
        "'drop out to @peer tcp', 'pass replies', 'drop from @peer'",
    );
    sensor.ctl("reload").ok();
    let [ours, theirs] = [
        net.inside(|| UdpSocket::bind("198.19.0.2:0")),
        net.at_sender(|| UdpSocket::bind("198.19.0.1:0")),
    ]
    .map(Result::unwrap);
    ours.set_read_timeout(Some(SILENCE)).unwrap();
    ours.send_to(b"?", theirs.local_addr().unwrap()).unwrap();
    let is_heard = || {
        theirs.send_to(b"!", ours.local_addr().unwrap()).is_ok() && ours.recv(&mut [0; 9]).is_ok()
    };
    assert!(connect(&net, true, ends).is_none() && is_heard());
    assert!(
        sensor
            .ctl("check 198.19.0.1 --direction out --dport 80")
            .ok()
            .out
            .contains("blocked by rule 1")
    );
    sensor.ctl("reload").ok();
    assert!(is_heard());
    drop(sensor);
    assert!(connect(&net, true, ends).is_none() && is_heard() && !is_answered(&net, false, ends));
    let sensor = start();
    assert!(connect(&net, true, ends).is_none() && is_heard());
    drop(sensor);

    net.run("bloomgate detach --pin-dir bpf/pins").ok();
    assert!(
        connect(&net, true, ends).is_some()
            && net.dir.path("bpf/pins").read_dir().unwrap().count() == 0
    );
    drop(Sensor::start(&net, "s", "enforce --config c.toml"));
    eventually("nothing is dropped without --persist", || {
        connect(&net, true, ends).is_some()
    });
}

#[test]
#[ignore = "needs root and iproute2"]
fn what_is_dropped_is_in_rows_frames_counts_and_events() {
    let net = net();
    net.dir.write("peer.txt", "198.18.9.9\n");
    configure(
        &net,
        "'log from 198.18.8.8', 'drop from @peer udp dport 9', 'pass from 198.18.1.5'",
    );
    let outputs = "--drops d.csv --write-blocked b.pcapng --events e --metrics 127.0.0.1:9464";
    let sensor = Sensor::start(
        &net,
        "s",
        &format!("enforce --config c.toml -b list.txt {outputs}"),
    );
    net.sender().send(
        &[
            from("198.18.9.9", 30),
            from("198.18.1.1", 5),
            from("198.18.8.8", 2),
            from("198.18.1.5", 1),
        ]
        .concat(),
    );
    let status = sensor.wait_for(38);
    assert_eq!(
        [
            &status["rules"][1]["dropped_packets"],
            &status["lists"][1]["dropped_packets"],
            &status["verdicts"]["blocked"]
        ],
        [30, 30, 35]
    );
    assert_eq!(
        total(&rows(&sensor.ctl("drops --json").ok().out), &["packets"]),
        35
    );
    assert!(sensor.ctl("drops").ok().out.contains("rule 2, peer"));
    eventually("a row is written", || {
        net.dir
            .text("d.csv")
            .contains(",198.18.9.9,192.0.2.1,17,9,30,1800,2,peer,peer:1 198.18.9.9\n")
    });

    let mut scraper = net.inside(|| TcpStream::connect("127.0.0.1:9464").unwrap());
    scraper.write_all(b"GET /metrics HTTP/1.1\r\n\r\n").unwrap();
    assert!(
        std::io::read_to_string(scraper)
            .unwrap()
            .contains("bloomgate_rule_dropped_packets_total{rule=\"2\"} 30\n")
    );
    assert!(!arrives(&net, "198.18.9.9"));
    sensor.stop();
    assert!(
        net.dir
            .text("d.csv")
            .ends_with(",17,9,1,60,2,peer,peer:1 198.18.9.9\n")
    );
    assert_eq!(
        net.dir.run("bloomgate replay b.pcapng --json").ok().json()["packets"],
        36
    );
    let hits = net
        .dir
        .rows("e")
        .into_iter()
        .map(|hit| format!("{} {}", hit["address"], hit["rule_number"]));
    assert_eq!(
        Vec::from_iter(hits),
        [
            r#""198.18.9.9" 2"#,
            r#""198.18.1.1" null"#,
            r#""198.18.8.8" 1"#
        ]
    );
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_missing_list_widens_no_rule_and_a_cut_server_is_warned_of() {
    let net = net();
    configure(&net, "'drop not from @peer'");
    let sensor = Sensor::start(
        &net,
        "s",
        "enforce --config c.toml --partial --fleet redis://198.19.0.7",
    );
    assert!(arrives(&net, "198.18.9.9"));
    net.dir.write("peer.txt", "198.18.200.1\n");
    eventually("the rule is on", || !arrives(&net, "198.18.9.9"));
    configure(&net, "'drop tcp'");
    sensor.ctl("reload").ok();
    eventually("it warns", || {
        sensor
            .log()
            .contains("rule 1 (drop tcp) would cut off the fleet")
    });
    drop(sensor);

    std::fs::remove_file(net.dir.path("peer.txt")).unwrap();
    configure(&net, "'pass from @peer', 'drop udp'");
    let sensor = Sensor::start(&net, "s", "enforce --config c.toml --partial");
    assert!(sensor.status()["lists_withheld"] == true && arrives(&net, "198.18.9.9"));
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_partial_start_puts_an_idle_list_in_force_and_says_so() {
    let net = net();
    net.dir.write("bad.txt", "198.18.1.1\n");
    let lists = "block = ['bad.txt', 'missing.txt']";
    net.dir.write(
        "c.toml",
        format!("interface = 'vrx'\n{lists}\nrule = ['pass udp', 'drop']"),
    );
    let sensor = Sensor::start(&net, "s", "enforce --config c.toml --partial");
    assert!(arrives(&net, "198.18.9.9") && !arrives(&net, "198.18.1.1"));
    let status = sensor.status();
    assert_eq!(status["rules"][0]["rule"], "drop from @*");
    let error = status["config_error"].as_str().unwrap();
    assert!(error.contains("has added `drop from @*`") && !error.contains("as they were"));
}

/// Whether a datagram gets from one socket to the other.
pub fn is_delivered(sender: &UdpSocket, receiver: &UdpSocket) -> bool {
    receiver.set_read_timeout(Some(SILENCE)).unwrap();
    sender.send_to(b"?", receiver.local_addr().unwrap()).is_ok()
        && receiver.recv(&mut [0; 9]).is_ok()
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_client_on_a_fixed_port_gets_its_answers_from_the_start() {
    // In the first case the peer's port is a server's, and in the second no stranger reaches ours.
    for (rule, peer_port) in [("drop from @peer", 123), ("drop", 5001)] {
        let net = routed_net(&format!("'pass replies', '{rule}'"));
        let ours = net.inside(|| UdpSocket::bind("198.19.0.2:5000").unwrap());
        let theirs = net.at_sender(|| UdpSocket::bind(("198.19.0.1", peer_port)).unwrap());
        let _sensor = Sensor::start(&net, "s", "enforce --config c.toml");
        assert!(
            is_delivered(&ours, &theirs) && is_delivered(&theirs, &ours),
            "{rule}"
        );
    }
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn what_netfilter_tracks_goes_on_after_a_start() {
    let net = routed_net("'pass replies', 'drop from @peer'");
    // As with a container, no socket has the address and port that the link sees.
    net.dir.write(
        "nat.nft",
        "table inet t { chain c { type nat hook postrouting priority 100;\n\
         oifname vrx meta l4proto tcp masquerade to :2000-2999\n}\n}\n",
    );
    net.run("nft -f nat.nft").ok();
    let earlier = ENDS.map(|ends| {
        let [own, peer] = ends.map(|address| address.parse::<IpAddr>().unwrap());
        let connections = [true, false].map(|is_ours| connect(&net, is_ours, [own, peer]).unwrap());
        let [asked, asking] = [5000, 5001].map(|port| {
            [
                net.inside(|| UdpSocket::bind((own, port))),
                net.at_sender(|| UdpSocket::bind((peer, port))),
            ]
            .map(Result::unwrap)
        });
        assert!(is_delivered(&asking[0], &asking[1]) && is_delivered(&asked[1], &asked[0]));
        (connections, asking, asked)
    });
    let _sensor = Sensor::start(&net, "s", "enforce --config c.toml");
    for ([mut ours, mut theirs], asking, asked) in earlier {
        assert!(downloads(&mut ours) && !downloads(&mut theirs));
        assert!(is_delivered(&asking[1], &asking[0]));
        assert!(is_delivered(&asked[0], &asked[1]) && !is_delivered(&asked[1], &asked[0]));
    }
}
