use serde_json::json;

use crate::support::{Dir, pcap, total, udp_frame};

#[test]
fn flows_hold_every_packet_once_even_when_the_cache_is_full() {
    let dir = Dir::new();
    let roomy = dir
        .run("bloomgate replay flood.pcap -b blocklist.txt --flows f.jsonl --json")
        .ok()
        .json();
    let tight = dir
        .run("bloomgate replay flood.pcap -b blocklist.txt --flows tight.jsonl --flow-capacity 100")
        .ok();
    assert!(
        tight.out.contains("the cache was full")
            && roomy["flows"]["cut_short"] == 0
            && roomy["flows"]["records"] == dir.rows("f.jsonl").len()
    );
    for flows in [dir.rows("f.jsonl"), dir.rows("tight.jsonl")] {
        let totals = [
            total(&flows, &["packets", "reverse_packets"]),
            total(&flows, &["bytes", "reverse_bytes"]),
            total(&flows, &["blocked_packets"]),
        ];
        assert_eq!(
            [
                &roomy["packets"],
                &roomy["bytes"],
                &roomy["verdicts"]["blocked"]
            ],
            totals
        );
    }
}

#[test]
fn a_flow_row_has_every_column() {
    let dir = Dir::new();
    let there = udp_frame([198, 18, 0, 1].into(), 7, 18);
    let back = [
        &there[..26],
        &there[30..34],
        &there[26..30],
        &there[36..38],
        &there[34..36],
        &there[38..],
    ]
    .concat();
    dir.write(
        "x.pcap",
        pcap(
            1,
            [
                (1, there.clone()),
                (2, back),
                (3, there.clone()),
                (70_000_000, there),
            ],
        ),
    );
    dir.write("x.txt", "192.0.2.1");
    dir.run("bloomgate replay x.pcap -b x.txt --flows f.CSV")
        .ok();
    let rows: Vec<_> = dir
        .text("f.CSV")
        .lines()
        .map(|line| line.split(",1:").next().unwrap().to_string())
        .collect();
    assert_eq!(
        rows,
        [
            "start,end,protocol,source,source_port,destination,destination_port,packets,bytes,reverse_packets,reverse_bytes,tcp_flags,blocked_packets,lists,end_reason,community_id",
            "1970-01-01T00:00:00.000001000Z,1970-01-01T00:00:00.000003000Z,17,198.18.0.1,7,192.0.2.1,9,2,120,1,60,0,1,x,idle",
            "1970-01-01T00:01:10.000000000Z,1970-01-01T00:01:10.000000000Z,17,198.18.0.1,7,192.0.2.1,9,1,60,0,0,0,0,,end",
        ]
    );
}

#[test]
fn a_flood_starts_once_and_ends_once() {
    let dir = Dir::new();
    dir.run("bloomgate replay flood.pcap -b blocklist.txt --flood-syn-pps 500 --flood-source-pps 500 --events e").ok();
    let floods: Vec<_> = dir
        .rows("e")
        .into_iter()
        .filter(|event| event["event"] != "hit")
        .collect();
    let fields = |at: usize| {
        json!(
            [
                "event",
                "role",
                "address",
                "rule",
                "threshold",
                "spread_thin"
            ]
            .map(|field| &floods[at][field])
        )
    };
    assert_eq!(
        [fields(0), fields(1)],
        ["flood_start", "flood_end"].map(|event| json!([
            event,
            "target",
            "192.0.2.1",
            "syn_pps",
            500,
            true
        ]))
    );
    assert!(
        floods.len() == 2
            && floods[1]["reason"] == "subsided"
            && floods[1]["packets_per_second"].as_u64() > Some(500)
    );
}

#[test]
fn hits_name_their_line_and_a_replay_leaves_none_out() {
    let dir = Dir::new();
    dir.write("x.txt", "# title\n198.18.0.0/15\n");
    dir.write(
        "x.pcap",
        pcap(
            1,
            (0..6000).map(|time| {
                (
                    time,
                    udp_frame(
                        std::net::Ipv4Addr::from_bits(0xc612_0000 + time as u32 / 2).into(),
                        1,
                        18,
                    ),
                )
            }),
        ),
    );
    assert_eq!(
        dir.run("bloomgate replay x.pcap -b x.txt --no-flows --events e --json")
            .ok()
            .json()["hits_left_out"],
        0
    );
    let events = dir.rows("e");
    assert_eq!(
        events[0]["matches"],
        json!([{"list": "x", "line": 2, "entry": "198.18.0.0/15"}])
    );
    assert_eq!(events.len(), 3000);
}

#[test]
fn hits_keep_the_order_of_capture_whatever_their_times() {
    let dir = Dir::new();
    dir.write("x.txt", "198.18.0.1\n198.18.0.3\n");
    let frame = |host: u8| {
        let source = [198, 18, 0, host].into();
        ((9 - host).into(), udp_frame(source, host.into(), 18))
    };
    dir.write("x.pcap", pcap(1, (1..=4).map(frame)));
    dir.write("c.toml", "rule = ['log sport 2', 'log sport 4']");
    dir.run("bloomgate replay x.pcap -b x.txt --config c.toml --events e")
        .ok();
    let events = dir.rows("e");
    let sources = Vec::from_iter(events.iter().map(|event| &event["source"]));
    assert_eq!(
        sources,
        ["198.18.0.1", "198.18.0.2", "198.18.0.3", "198.18.0.4"]
    );
}

#[test]
fn the_first_and_the_last_packet_are_the_earliest_and_the_latest() {
    let dir = Dir::new();
    dir.write("x.txt", "198.18.0.1\n");
    let frame = |time| (time, udp_frame([198, 18, 0, 1].into(), 1, 18));
    let span = |times: &[_]| {
        dir.write("x.pcap", pcap(1, times.iter().copied().map(frame)));
        let summary = dir
            .run("bloomgate replay x.pcap -b x.txt --json")
            .ok()
            .json();
        ["first_packet", "last_packet"].map(|field| summary[field].clone())
    };
    assert_eq!(span(&[5000, 1000, 9000, 6000]), span(&[1000, 9000]));
    assert_ne!(span(&[5000, 6000]), span(&[1000, 9000]));
}

#[test]
fn written_captures_split_the_input() {
    let dir = Dir::new();
    dir.write(
        "raw.pcap",
        pcap(
            101,
            [(5, udp_frame([198, 18, 0, 1].into(), 1, 18)[14..].into())],
        ),
    );
    for (inputs, magic) in [
        ("scanners.pcap", [0x4d, 0x3c, 0xb2, 0xa1]),
        ("scanners.pcap raw.pcap", [0x0a, 0x0d, 0x0d, 0x0a]),
    ] {
        let rows = |line: String| {
            dir.run(&format!(
                "bloomgate replay {line} -b blocklist.txt --packets -"
            ))
            .ok()
            .out
            .lines()
            .map(|row| row.split_once(',').unwrap().1.to_string())
            .collect::<Vec<_>>()
        };
        let (blocked, passed): (Vec<_>, Vec<_>) =
            rows(format!("{inputs} --write-blocked b --write-passed p"))
                .into_iter()
                .partition(|row| row.contains("\"blocked\""));
        assert!(
            rows("b".into()) == blocked
                && rows("p".into()) == passed
                && dir.bytes("p").starts_with(&magic)
        );
    }
}

#[test]
fn an_input_is_never_overwritten() {
    let dir = Dir::new();
    std::fs::hard_link(dir.path("ipv6.pcap"), dir.path("link")).unwrap();
    let before = [dir.bytes("ipv6.pcap"), dir.bytes("blocklist.txt")];
    for output in [
        "--write-passed ./ipv6.pcap",
        "--flows link",
        "--report blocklist.txt",
    ] {
        dir.run(&format!(
            "bloomgate replay ipv6.pcap -b blocklist.txt --packets new {output}"
        ))
        .fails(&["also an input"]);
    }
    dir.run("bloomgate replay ipv6.pcap --packets new --flows ./new")
        .fails(&["two outputs"]);
    assert!(
        before == [dir.bytes("ipv6.pcap"), dir.bytes("blocklist.txt")] && !dir.path("new").exists()
    );
}

#[test]
#[cfg(target_os = "linux")]
fn an_output_that_fails_leaves_the_others_complete() {
    let dir = Dir::new();
    let closed = std::net::UdpSocket::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let full = ["--packets", "--events", "--write-blocked", "--report"]
        .map(|option| (format!("{option} /dev/full"), "No space"));
    for (output, cause) in full.into_iter().chain([
        ("--packets no/such.csv".into(), "no/such.csv"),
        (format!("--ipfix {closed}"), "collector"),
    ]) {
        let ran = dir
            .run(&format!(
                "bloomgate replay flood.pcap -b blocklist.txt --json --flows f {output}"
            ))
            .fails(&[cause]);
        assert_eq!(
            (
                total(&dir.rows("f"), &["packets", "reverse_packets"]),
                ran.json()["packets"].as_u64()
            ),
            (3000, Some(3000))
        );
        if output.starts_with("--ipfix") {
            let ipfix = &ran.json()["outputs"][1];
            assert!(
                ipfix["name"] == "ipfix" && ipfix["lost"].as_u64().unwrap() > 0,
                "{ipfix}"
            );
        }
    }
}

#[test]
#[cfg(unix)]
fn the_report_stands_alone_and_keeps_names_as_text() {
    let dir = Dir::new();
    dir.write("<script>.pcap", dir.bytes("flood.pcap"));
    dir.run("bloomgate replay <script>.pcap -b blocklist.txt --flood-syn-pps 500 --report r.html")
        .ok();
    let page = dir.text("r.html");
    assert!(
        [
            "&lt;script&gt;.pcap",
            "<rect class=\"flood\"",
            "<rect class=\"blocked\"",
            "TCP 443",
            "Who, with whom, and why"
        ]
        .iter()
        .all(|part| page.contains(part))
    );
    assert!(
        ["<script", "src=", "href=", "url("]
            .iter()
            .all(|part| !page.contains(part))
    );
}

#[test]
fn a_replay_that_stops_early_says_what_it_read_and_what_it_judged() {
    let dir = Dir::new();
    dir.write("cut.pcap", &dir.bytes("ordinary.pcap")[..1000]);
    let line = "bloomgate replay scanners.pcap cut.pcap ipv6.pcap -b blocklist.txt --report r.html";
    let files = &dir
        .run(&format!("{line} --json"))
        .fails(&["cut.pcap"])
        .json()["files"];
    assert_eq!(files["damaged"][0]["path"], "cut.pcap");
    assert_eq!(files["unread"], json!(["ipv6.pcap"]));
    assert!(dir.text("r.html").contains("only part of the input"));

    dir.write("ours.txt", "192.0.2.200\n");
    let text = dir
        .run("bloomgate replay scanners.pcap -b ours.txt")
        .ok()
        .out;
    assert!(text.contains("source") && text.contains("hunt"), "{text}");
}

#[test]
fn a_report_says_why_it_may_have_missed_something() {
    let dir = Dir::new();
    let frame = crate::support::udp_frame([198, 18, 0, 1].into(), 1, 0);
    let capture = |seconds: std::ops::Range<u64>, len: usize| {
        let times = (seconds.start * 10..seconds.end * 10).map(|tenth| tenth * 100_000);
        crate::support::pcap(1, times.map(|micros| (micros, frame[..len].to_vec())))
    };
    dir.write("cut.pcap", capture(0..1, 20));
    dir.write("early.pcap", capture(0..10, frame.len()));
    dir.write("late.pcap", capture(10..20, frame.len()));
    let replay = |files: &str| {
        let line = format!("bloomgate replay {files} --flood-source-pps 5 --report r.html --json");
        (dir.run(&line).ok().json(), dir.text("r.html"))
    };
    assert!(replay("cut.pcap").1.contains("10 packets were not judged"));
    for (files, is_doubted) in [
        ("early.pcap late.pcap", false),
        ("late.pcap early.pcap", true),
    ] {
        let (summary, report) = replay(files);
        assert_eq!(summary["floods"]["out_of_order"], is_doubted);
        assert_eq!(report.contains("may be missed or split"), is_doubted);
    }
}
