//! `triage`, and what a replay says of floods.

use serde_json::{Value, json};

use crate::support::{Dir, pcap};

/// 1,000 packets a second for six seconds, and in the middle two a flood of 5,000.
fn with_flood(kind: &str) -> Dir {
    let dir = Dir::new();
    let line = "bloomgate generate --pps 1000 --flows 500 --frame-size imix";
    dir.run(&format!(
        "{line} -o attack.pcap --packets 16k --flood {kind} --flood-pps 5k"
    ))
    .ok();
    dir.run(&format!("{line} -o usual.pcap --packets 5k --seed 2"))
        .ok();
    dir
}

#[test]
fn generated_traffic_without_a_flood_is_no_attack() {
    let dir = Dir::new();
    for options in [
        "--pps 10k --flows 1M",
        "--pps 1k --flows 20k --seed 2",
        "--pps 1M --flows 100M --skew 0 --seed 3",
    ] {
        let generate = format!("bloomgate generate -o in.pcap --packets 20k {options}");
        dir.run(&generate).ok();
        let found = dir.run("bloomgate triage in.pcap --json").json();
        assert_eq!(found["attacks"], json!([]), "{options}");
    }
}

fn column(rows: &Value, name: &str) -> Value {
    rows.as_array()
        .unwrap()
        .iter()
        .map(|row| row[name].clone())
        .collect()
}

#[test]
fn the_shares_are_those_of_a_replay_with_the_rule() {
    for (kind, target) in [
        ("reflection", "192.0.2.1"),
        ("carpet", "192.0.2.0/24"),
        ("spoofed", "192.0.2.1"),
        ("source", "192.0.2.1"),
    ] {
        let dir = with_flood(kind);
        let found = dir
            .run("bloomgate triage attack.pcap --baseline usual.pcap --json")
            .ok()
            .json();
        let attack = &found["attacks"][0];
        assert_eq!(attack["target"], target);
        assert_eq!(attack["forged"].is_string(), kind == "spoofed");
        for vector in attack["vectors"].as_array().unwrap() {
            let dropped = |file: &str| {
                dir.write(
                    "rule.toml",
                    format!("rule = 'drop {}'", vector["match"].as_str().unwrap()),
                );
                dir.run(&format!(
                    "bloomgate replay {file} --config rule.toml --packets p"
                ))
                .ok();
                Vec::from_iter(
                    dir.rows("p")
                        .into_iter()
                        .filter(|row| row["verdict"] == "blocked"),
                )
            };
            let is_during = |row: &&Value| {
                (attack["start"].as_str()..=attack["end"].as_str()).contains(&row["time"].as_str())
            };
            let during = dropped("attack.pcap").iter().filter(is_during).count() as f64;
            let [share, baseline] =
                ["packet_share", "baseline_share"].map(|name| vector[name].as_f64().unwrap());
            assert_eq!(
                (share * attack["packets"].as_f64().unwrap()).round(),
                during
            );
            assert_eq!(
                (baseline * 5000.0).round(),
                dropped("usual.pcap").len() as f64
            );
        }
    }
}

#[test]
fn it_names_the_vectors_for_people_and_the_status_says_whether_there_was_an_attack() {
    let dir = with_flood("reflection");
    let text = dir
        .feed(
            "bloomgate triage - --report r.html",
            dir.bytes("attack.pcap"),
        )
        .ok()
        .out;
    assert!(
        text.contains("NTP amplification") && text.contains("drop to 192.0.2.1 udp sport 123"),
        "{text}"
    );
    let page = dir.text("r.html");
    assert!(
        ["Bits a second", "<rect class=\"amber\"", "nft -f"]
            .iter()
            .all(|part| page.contains(part))
    );
    assert_eq!(dir.run("bloomgate triage usual.pcap").code, 1);
    dir.write("empty.pcap", pcap(1, []));
    assert_eq!(
        dir.run("bloomgate triage empty.pcap --json").json()["attacks"],
        json!([])
    );
    dir.run("bloomgate triage blocklist.txt")
        .fails(&["blocklist.txt"]);
    dir.write("cut.pcap", &dir.bytes("attack.pcap")[..4_000_001]);
    assert!(
        dir.run("bloomgate triage cut.pcap")
            .fails(&["cut.pcap"])
            .out
            .contains("NTP")
    );
}

#[test]
fn each_export_says_what_a_limit_costs() {
    let dir = Dir::new();
    dir.run("bloomgate generate -o syn.pcap --packets 5k --pps 1 --flood spoofed --flood-pps 5k --ipv6-share 0")
        .ok();
    let export = |format: &str| {
        dir.run(&format!("bloomgate triage syn.pcap --export {format}"))
            .ok()
    };
    let found = dir.run("bloomgate triage syn.pcap --json").ok().json();
    let loss = found["attacks"][0]["vectors"][0]["customer_loss"]
        .as_f64()
        .unwrap();
    let cost = &format!("blocks about {:.1}% of customers", 100.0 * loss);
    let rules = export("rules");
    assert_eq!(
        rules.out,
        "limit 100/s to 192.0.2.1 tcp dport 443 flags syn\n"
    );
    assert!(rules.err.contains(cost), "{rules:?}");
    for text in [export("nft").out, export("bird").out] {
        let mut comments = text
            .lines()
            .filter(|line| line.trim_start().starts_with('#'));
        assert!(comments.any(|line| line.contains(cost)), "{text}");
    }
}

/// An IPv4 packet with 400 bytes of UDP data.
fn datagram(addresses: [u32; 2], ports: [u16; 2]) -> Vec<u8> {
    let [source, destination] = addresses.map(u32::to_be_bytes);
    let builder = etherparse::PacketBuilder::ipv4(source, destination, 64).udp(ports[0], ports[1]);
    let mut packet = Vec::new();
    builder.write(&mut packet, &[0; 400]).unwrap();
    packet
}

fn in_gre(ends: [u32; 2], inner: &[u8]) -> Vec<u8> {
    let [source, destination] = ends.map(u32::to_be_bytes);
    let payload = [&[0, 0, 8, 0], inner].concat();
    let mut packet = Vec::new();
    etherparse::PacketBuilder::ipv4(source, destination, 64)
        .write(&mut packet, etherparse::IpNumber::GRE, &payload)
        .unwrap();
    packet
}

const RAW_IP: u32 = 101;
const TARGET: u32 = 0xc000_0201;
const TUNNEL: [u32; 2] = [0xcb00_7101, 0xcb00_7102];

fn scattered(number: u32) -> u32 {
    number.wrapping_mul(0x9e37_79b1)
}

fn ntp_answer(number: u32) -> Vec<u8> {
    datagram([0xc612_0000 + number, TARGET], [123, 2000 + number as u16])
}

/// The first attack in a capture of 3,000 packets that last two seconds.
fn attack_of(packet: impl Fn(u32) -> Vec<u8>) -> Value {
    let dir = Dir::new();
    let packets = (0..3000).map(|number| (u64::from(number) * 666, packet(number)));
    dir.write("a.pcap", pcap(RAW_IP, packets));
    let found = dir.run("bloomgate triage a.pcap --json").ok().json();
    assert_eq!(found["attacks"].as_array().unwrap().len(), 1);
    found["attacks"][0].clone()
}

#[test]
fn a_flood_inside_a_tunnel_is_found_and_counted_there() {
    let attack = attack_of(|number| in_gre(TUNNEL, &ntp_answer(number)));
    assert_eq!(
        column(&attack["vectors"], "rule"),
        json!(["drop to 192.0.2.1 udp sport 123"])
    );
    assert_eq!(
        [&attack["packets"], &attack["in_tunnel"]],
        [&json!(3000), &json!(true)]
    );
}

#[test]
fn a_flood_of_tunnel_packets_is_judged_by_its_outer_packets() {
    let from_many =
        attack_of(|number| in_gre([0xc612_0000 + number, TUNNEL[1]], &ntp_answer(number)));
    let unreadable = attack_of(|number| in_gre([0xc612_0000 + number, TUNNEL[1]], &[0; 40]));
    // Ten senders take turns, so no flow lasts.
    let random_inside = attack_of(|number| {
        let inner = datagram([scattered(number), scattered(!number)], [5000, 5000]);
        in_gre([0xc612_0000 + number / 300, TUNNEL[1]], &inner)
    });
    for attack in [from_many, unreadable, random_inside] {
        assert_eq!(column(&attack["vectors"], "name"), json!(["GRE flood"]));
        assert_eq!(
            [&attack["target"], &attack["in_tunnel"]],
            [&json!("203.0.113.2"), &json!(false)]
        );
    }
}

#[test]
fn an_icmp_flood_is_met_by_its_type_in_each_export() {
    for (kind, code, words) in [
        (
            8,
            0,
            ["icmp type echo\n", "icmp type 8 limit", "icmp type 8;"],
        ),
        (
            3,
            3,
            [
                "icmp type unreachable\n",
                "icmp type 3 icmp code { 0-3, 5-255 }",
                "icmp type 3; icmp code 0..3, 5..255;",
            ],
        ),
    ] {
        let message = |number: u32| {
            let mut packet = Vec::new();
            etherparse::PacketBuilder::ipv4(
                (0xc612_0000 + number).to_be_bytes(),
                TARGET.to_be_bytes(),
                64,
            )
            .icmpv4_raw(kind, code, [0; 4])
            .write(&mut packet, &[])
            .unwrap();
            (u64::from(number) * 1000, packet)
        };
        let dir = Dir::new();
        dir.write("a.pcap", pcap(RAW_IP, (0..1000).map(message)));
        for (format, words) in ["rules", "nft", "bird"].into_iter().zip(words) {
            let text = dir
                .run(&format!("bloomgate triage a.pcap --export {format}"))
                .ok()
                .out;
            assert!(text.contains(words) && !text.contains("l4proto"), "{text}");
        }
    }
}

#[test]
fn a_short_attack_is_found_among_many_hours() {
    let dir = Dir::new();
    dir.run("bloomgate generate -o long.pcap --packets 400k --pps 20")
        .ok();
    // The generated capture starts in 2026, and this is an hour into it.
    let start = 1_767_229_200_000_000;
    let flood = (0..600).map(|number| (start + u64::from(number) * 3333, ntp_answer(number)));
    dir.write("short.pcap", pcap(RAW_IP, flood));
    let found = dir
        .run("bloomgate triage long.pcap short.pcap --json")
        .ok()
        .json();
    assert_eq!(column(&found["attacks"], "sources"), json!([600]));
}

#[test]
fn with_no_attack_it_names_the_nearest_and_the_floor() {
    let dir = Dir::new();
    let flood = (0..1000).map(|number| (u64::from(number) * 10_000, ntp_answer(number)));
    dir.write("slow.pcap", pcap(RAW_IP, flood));
    let ran = dir.run("bloomgate triage slow.pcap");
    let nearest = "NTP amplification to 192.0.2.1, about 1,000 packets at 100 a second";
    assert!(
        ran.code == 1 && ran.out.contains(nearest) && ran.out.contains("at least 200"),
        "{ran:?}"
    );
    let found = dir.run("bloomgate triage slow.pcap --json").json();
    assert_eq!(found["nearest"]["reason"], "too_slow");
}

#[test]
fn a_replay_gives_floods_their_vectors_and_says_what_it_would_mitigate() {
    let dir = with_flood("carpet");
    dir.write("c.toml", "rule = 'pass udp sport 53'");
    let line = "bloomgate replay attack.pcap --config c.toml --flood-network-pps 3k --mitigate 1s --events e --json";
    let ran = dir.run(line).ok();
    assert_eq!(ran.json()["verdicts"]["blocked"], 0);
    let events = Value::from(dir.rows("e"));
    assert_eq!(
        column(&events[0]["vectors"], "name"),
        json!([
            "NTP amplification",
            "DNS amplification",
            "SSDP amplification"
        ])
    );
    assert_eq!(
        events[1]["rule"],
        "drop to 192.0.2.0/24 udp sport 123 not replies not known"
    );
    assert_eq!(
        [&events[1]["enforced"], &events[2]["shadowed_by"]],
        [&json!(false), &json!("rule 1 (pass udp sport 53)")]
    );
    assert_eq!(events[4]["event"], "mitigation_end");
    assert!(
        ran.err.contains("flood to 192.0.2.0/24") && ran.err.contains("lets the flood through"),
        "{ran:?}"
    );
    dir.run("bloomgate replay attack.pcap --mitigate 1m")
        .fails(&["--flood-target-pps"]);
}

#[test]
fn a_source_is_never_named_without_its_share() {
    let dir = with_flood("source");
    let text = dir
        .run("bloomgate replay attack.pcap --flood-target-bps 2M")
        .ok()
        .out;
    assert!(
        text.lines()
            .any(|line| line.contains("to 192.0.2.1") && line.contains(".130 (99.")),
        "{text}"
    );
}

#[test]
#[cfg(unix)]
fn hooks_get_each_alert_and_their_failures_are_counted() {
    use std::io::{Read, Write};

    let dir = with_flood("source");
    dir.write("hook", "#!/bin/sh\ncat >> heard\nexit 3\n");
    dir.run("chmod +x hook").ok();
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/secret", server.local_addr().unwrap());
    let posts = std::thread::spawn(move || {
        ["503 Busy\r\nRetry-After: 1", "200 OK", "400 Oops"].map(|status| {
            let mut client = server.accept().unwrap().0;
            let mut request = Vec::new();
            while !request.ends_with(b"}\n") {
                let mut byte = [0];
                client.read_exact(&mut byte).unwrap();
                request.extend(byte);
            }
            write!(client, "HTTP/1.1 {status}\r\nContent-Length: 0\r\n\r\n").unwrap();
            String::from_utf8(request).unwrap()
        })
    });
    let line = "bloomgate replay attack.pcap -b blocklist.txt --flood-source-pps 3k --json";
    let ran = dir
        .run(&format!("{line} --on-event ./hook --webhook {url}"))
        .ok();
    assert_eq!(
        column(&dir.rows("heard").into(), "event"),
        json!(["flood_start", "flood_end"])
    );
    assert_eq!(column(&ran.json()["outputs"], "lost"), json!([2, 1]));
    assert!(
        ran.err.contains("400") && !ran.err.contains("secret"),
        "{ran:?}"
    );
    let [first, again, _] = posts.join().unwrap();
    assert_eq!(first, again);
    assert!(
        first.starts_with("POST /secret ")
            && first.ends_with(dir.text("heard").split_inclusive('\n').next().unwrap())
    );
    dir.run(&format!("{line} --on-event ./absent"))
        .fails(&["no such program"]);
}

#[test]
fn a_proxy_gets_a_webhooks_post_with_its_whole_url() {
    use crate::support::http::{WebServer, response};

    let (dir, proxy) = (with_flood("source"), WebServer::start());
    proxy.answer(response("200 OK", "", ""));
    dir.run(&format!(
        "env no_proxy= NO_PROXY= bloomgate replay attack.pcap --flood-source-pps 3k --webhook http://hook.invalid/x --proxy {}",
        proxy.address
    ))
    .ok();
    assert!(proxy.requests()[0].starts_with("POST http://hook.invalid/x HTTP/1.1"));
}

/// Several kinds at once from one IPv4 or IPv6 network, so that every condition comes up.
fn many_vectors(is_v6: bool) -> Vec<u8> {
    let frame = |number: u32| {
        let ethernet = etherparse::PacketBuilder::ethernet2([2; 6], [2; 6]);
        let host = if number % 5 == 4 {
            7
        } else {
            (number / 5 % 250) as u8
        };
        let v6 =
            |last: u8| std::net::Ipv6Addr::new(0x2001, 0xdb8, 0, last.into(), 0, 0, 0, 1).octets();
        let ip = match is_v6 {
            true => ethernet.ipv6(v6(host), v6(255), 64),
            false => ethernet.ipv4([198, 18, 0, host], [192, 0, 2, 1], 64),
        };
        let port = 2000 + number as u16;
        let mut frame = Vec::new();
        match number % 5 {
            0 => ip.udp(123, port).write(&mut frame, &[0; 400]),
            1 => ip
                .tcp(port, 80, 0, 0)
                .syn()
                .fin()
                .ack(1)
                .write(&mut frame, &[]),
            2 => ip.write(
                &mut frame,
                etherparse::IpNumber(if is_v6 { 44 } else { 17 }),
                &[17, 0, 8, 0, 0, 0, 0, 1, 0, 0],
            ),
            3 => ip.write(
                &mut frame,
                etherparse::IpNumber(100 + (number % 99) as u8),
                &[0; 20],
            ),
            _ => ip.tcp(port, 81, 0, 0).write(&mut frame, &[]),
        }
        .unwrap();
        if number % 5 == 2 && !is_v6 {
            frame[21] = 100;
        }
        (u64::from(number) * 100, frame)
    };
    pcap(1, (0..10_000).map(frame))
}

#[test]
#[ignore = "needs root, nftables and BIRD"]
fn nftables_and_bird_take_the_exported_rules() {
    let dir = Dir::new();
    dir.write("4.pcap", many_vectors(false));
    dir.write("6.pcap", many_vectors(true));
    let export = |format: &str| {
        dir.run(&format!("bloomgate triage 4.pcap 6.pcap --export {format}"))
            .ok()
            .out
    };
    let rules = export("rules");
    assert!(
        rules.lines().count() == 10
            && ["fragment", "per-source", "flags none", "proto"]
                .iter()
                .all(|word| rules.contains(word)),
        "{rules}"
    );
    dir.write("rules.nft", export("nft"));
    dir.run("unshare --net nft -c -f rules.nft").ok();
    dir.write(
        "bird.conf",
        format!("router id 192.0.2.1;\n{}", export("bird")),
    );
    dir.run("bird -p -c bird.conf").ok();
}

#[test]
fn geo_names_the_countries_and_networks() {
    let dir = Dir::new();
    dir.write("a.pcap", many_vectors(false));
    dir.write(
        "g.mmdb",
        crate::support::mmdb::mmdb(&[
            ("198.18.0.0/25", "NL", 64_496),
            ("198.18.0.128/25", "BE", 64_497),
        ]),
    );
    let attack = &dir
        .run("bloomgate triage a.pcap --geo g.mmdb --json")
        .ok()
        .json()["attacks"][0];
    assert_eq!(column(&attack["countries"], "name"), json!(["NL", "BE"]));
    assert_eq!(attack["networks"][0]["name"], "AS64496");
    assert_eq!(
        (attack["countries"][0]["share"].as_f64().unwrap() * 100.0).round(),
        61.0
    );
}

#[test]
fn the_flowspec_routes_of_one_limit_share_its_rate() {
    const SYN_LEN: f32 = 40.0;
    let syn = |number: u32| {
        let network = [[198, 51, 100], [203, 0, 113]][number as usize % 2];
        let source = [network[0], network[1], network[2], (number / 2) as u8];
        let mut packet = Vec::new();
        etherparse::PacketBuilder::ipv4(source, TARGET.to_be_bytes(), 64)
            .tcp(1024 + number as u16, 443, 0, 0)
            .syn()
            .write(&mut packet, &[])
            .unwrap();
        (u64::from(number) * 1000, packet)
    };
    let dir = Dir::new();
    dir.write("a.pcap", pcap(RAW_IP, (0..3000).map(syn)));
    let export = |format| {
        let line = format!("bloomgate triage a.pcap --export {format}");
        dir.run(&line).ok().out
    };
    let rule = export("rules");
    assert!(
        rule.starts_with("limit 100/s from 198.51.100.0/24,203"),
        "{rule}"
    );
    let half_the_rate = format!("{:#x}", (50.0 * SYN_LEN).to_bits());
    let routes = export("bird");
    assert_eq!(routes.matches(&half_the_rate).count(), 2, "{routes}");
}
