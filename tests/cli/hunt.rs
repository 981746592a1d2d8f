//! `hunt`, mostly on the manual's example archive.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Dir, pcap, udp_frame};

const HUNT: &str = "bloomgate hunt example/captures -b example/indicators.csv";
const LAST_FILE: &str = "example/captures/office/05-05_18h.pcap";

fn example() -> Dir {
    let dir = Dir::new();
    dir.run("bloomgate generate --archive example").ok();
    dir
}

fn fields(rows: &[Value], names: &[&str]) -> Value {
    rows.iter()
        .map(|row| Value::from_iter(names.iter().map(|name| row[name].clone())))
        .collect()
}

/// A capture of one packet from `source`.
fn capture_from(source: [u8; 4]) -> Vec<u8> {
    pcap(1, [(1_000_000, udp_frame(source.into(), 40_000, 18))])
}

#[test]
fn it_says_who_called_whom_and_puts_the_answered_first() {
    let dir = example();
    let text = dir.run(&format!("{HUNT} --hits hits.json")).ok().out;
    assert!(text.contains("Cobalt Strike"), "{text}");
    let hits = dir.rows("hits.json");
    assert_eq!(
        fields(
            &hits,
            &[
                "listed",
                "host",
                "opened_by",
                "answered",
                "packets_to_listed"
            ]
        ),
        json!([
            ["203.0.113.66", "192.0.2.14", "host", true, 192],
            ["get.cdn-metrics.example", "192.0.2.21", "host", true, 4],
            ["198.51.100.23", "192.0.2.5", "listed", true, 3],
            ["203.0.113.140", "192.0.2.9", "host", false, 3],
            ["198.51.100.23", "192.0.2.4", "listed", false, 1],
            ["198.51.100.23", "192.0.2.6", "listed", false, 0],
        ])
    );
    assert_eq!(hits[0]["files"].as_array().unwrap().len(), 2);
    assert_eq!(hits[2]["matches"][0]["entry"], "198.51.100.0/27");
    assert_eq!(hits[2]["matches"][0]["line"], 5);
}

#[test]
fn a_window_of_time_narrows_it_and_no_hit_is_status_1() {
    let dir = example();
    let second_day = dir.run(&format!("{HUNT} --since 2026-05-05 --json")).ok();
    assert_eq!(second_day.json()["hits"], 5);
    assert_eq!(
        dir.run(&format!("{HUNT} --until 2026-05-04T12:00:00Z"))
            .code,
        1
    );
    dir.run(&format!("{HUNT} --since 2026-05-05 --until 2026-05-05"))
        .fails(&["before --until"]);
    dir.write("kept.csv", "earlier hits");
    dir.run("bloomgate hunt typo -b example/indicators.csv --hits kept.csv")
        .fails(&["typo"]);
    assert_eq!(dir.text("kept.csv"), "earlier hits");
    dir.write("example/captures/snort.log.1.xz", b"\xfd7zXZ\0");
    dir.run(HUNT).fails(&["snort.log.1.xz", "unpack"]);
    dir.run("bloomgate hunt example/auth.log -b example/indicators.csv")
        .fails(&["auth.log"]);
}

#[test]
#[cfg(unix)]
fn a_cut_file_a_loop_and_a_pipe_in_the_tree_stop_nothing() {
    let dir = example();
    let whole = [capture_from([203, 0, 113, 201]), vec![1; 9]].concat();
    dir.write("example/captures/cut.pcap", whole);
    dir.write("example/captures/notes.txt", "sensor moved");
    std::os::unix::fs::symlink("..", dir.path("example/captures/office/up")).unwrap();
    dir.run("mkfifo example/captures/pipe").ok();
    let summary = dir
        .run(&format!("{HUNT} --json"))
        .fails(&["cut.pcap"])
        .json();
    assert_eq!(summary["hits"], 7);
    assert_eq!(summary["files"]["read"], 17);
    assert_eq!(
        summary["files"]["damaged"][0]["path"],
        "example/captures/cut.pcap"
    );
    assert_eq!(
        summary["files"]["ignored"],
        json!(["example/captures/notes.txt", "example/captures/pipe"])
    );
}

#[test]
fn the_index_spares_files_and_never_changes_a_result() {
    let dir = example();
    let skipped = || {
        dir.run(&format!("{HUNT} --hits plain.csv")).ok();
        let ran = dir
            .run(&format!("{HUNT} --hits indexed.csv --index index --json"))
            .ok();
        assert_eq!(dir.text("plain.csv"), dir.text("indexed.csv"));
        ran.json()["files"]["skipped_by_index"].as_u64().unwrap()
    };
    let entries = || {
        dir.path("index")
            .read_dir()
            .unwrap()
            .map(|entry| entry.unwrap().path())
    };
    assert_eq!([skipped(), skipped()], [0, 12]);

    let grown = [
        &dir.bytes(LAST_FILE)[..],
        &capture_from([203, 0, 113, 201])[24..],
    ]
    .concat();
    fs::write(dir.path(LAST_FILE), grown).unwrap();
    assert_eq!(skipped(), 11);
    assert!(dir.text("indexed.csv").contains("Phishing page"));

    fs::remove_file(dir.path(LAST_FILE)).unwrap();
    assert_eq!(skipped(), 11);
    assert_eq!(entries().count(), 15);

    entries().for_each(|entry| fs::write(entry, "BGHUNTIX").unwrap());
    assert_eq!([skipped(), skipped()], [0, 11]);
}

#[test]
fn a_new_name_opens_only_its_file_and_the_evidence_has_its_lookup_and_its_connection() {
    let dir = example();
    dir.write("address.txt", "203.0.113.66\n");
    dir.write("name.txt", "cdn-metrics.example\n");
    let hunt = |list: &str| {
        let outputs = "--index index --hits h.json --evidence e.pcapng --json";
        dir.run(&format!(
            "bloomgate hunt example/captures -b {list} {outputs}"
        ))
        .ok()
        .json()
    };
    hunt("address.txt");
    for files_read in [16, 1] {
        let summary = hunt("name.txt");
        assert_eq!(summary["files"]["read"], files_read);
        assert_eq!(summary["packets"], 9);
        assert_eq!(
            dir.run("bloomgate replay e.pcapng --json").json()["packets"],
            9
        );
        let columns = ["kind", "seen_in", "servers", "calls_answered", "lists"];
        assert_eq!(
            fields(&dir.rows("h.json"), &columns),
            json!([["name", ["dns", "http"], ["203.0.113.90"], 1, ["name"]]])
        );
    }
}

#[test]
#[cfg(unix)]
fn a_file_that_may_hold_packets_is_never_passed_over() {
    let dir = example();
    for (name, bytes) in [
        ("x.dump", &b"snoop\0\0\0"[..]),
        ("nfcapd.1", b"\x0c\xa5\x01\0"),
        ("x.pcap.br", b"1234"),
        ("x.tar", &[0; 1024]),
    ] {
        let path = format!("example/captures/{name}");
        dir.write(&path, bytes);
        dir.run(&format!("{HUNT} --index i")).fails(&[name]);
        fs::remove_file(dir.path(&path)).unwrap();
    }
    dir.run(&format!("{HUNT} --index i --since 2030-01-01"))
        .fails(&["nothing was searched"]);
    std::os::unix::fs::symlink("/no/such/disk", dir.path("example/captures/north")).unwrap();
    dir.run(&format!("{HUNT} --index i")).fails(&["north"]);
}

#[test]
fn the_evidence_has_the_longest_copy_and_a_silence_is_a_gap() {
    let dir = Dir::new();
    let whole = udp_frame([203, 0, 113, 7].into(), 53, 300);
    let other = udp_frame([192, 0, 2, 9].into(), 53, 10);
    dir.write(
        "a.pcap",
        pcap(1, [(1000, whole[..60].to_vec()), (3_600_001_000, other)]),
    );
    dir.write("b.pcap", pcap(1, [(2000, whole.clone())]));
    dir.write("x.txt", "203.0.113.7\n");
    let hunt = "bloomgate hunt a.pcap b.pcap -b x.txt --evidence e.pcapng --json";
    let summary = dir.run(hunt).ok().json();
    assert_eq!(summary["packets"], 1);
    assert_eq!(summary["gaps"].as_array().unwrap().len(), 1);
    let evidence = dir.run("bloomgate replay e.pcapng --json").json();
    assert_eq!(
        fields(&[evidence], &["packets", "bytes"]),
        json!([[1, whole.len()]])
    );
}

#[test]
fn a_lists_words_stay_text_in_every_output() {
    let dir = Dir::new();
    dir.write("a.pcap", capture_from([203, 0, 113, 7]));
    dir.write("x.txt", "203.0.113.7 # <script>;=1+1 \u{1b}[2J\n");
    let text = dir
        .run("bloomgate hunt a.pcap -b x.txt --hits h.csv --report r.html")
        .ok()
        .out;
    assert!(
        text.contains("<script>") && !text.contains('\u{1b}'),
        "{text}"
    );
    assert!(dir.text("h.csv").contains(";'=1+1"));
    let page = dir.text("r.html");
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script"));
    dir.run("bloomgate hunt . -b x.txt --evidence a.pcap")
        .fails(&["a.pcap"]);
}

#[test]
fn both_layers_of_a_tunnel_are_searched_with_the_index_too() {
    const ETHERNET_LEN: usize = 14;
    let dir = Dir::new();
    let inner = udp_frame([203, 0, 113, 7].into(), 53, 10);
    let mut frame = udp_frame([203, 0, 113, 9].into(), 53, inner.len());
    frame.truncate(ETHERNET_LEN + 20);
    frame[ETHERNET_LEN + 9] = 4; // IP in IP
    frame.extend(&inner[ETHERNET_LEN..]);
    dir.write("a.pcap", pcap(1, [(1, frame)]));
    let lists = [
        ("203.0.113.1", 0),
        ("203.0.113.7", 1),
        ("203.0.113.9", 1),
        ("203.0.113.0/24", 2),
    ];
    for (entry, hits) in lists {
        dir.write("x.txt", format!("{entry}\n"));
        for option in ["", "--decap"] {
            let line = format!("bloomgate hunt a.pcap -b x.txt --index index --json {option}");
            let summary = [dir.run(&line).json()];
            let counts = fields(&summary, &["hits", "packets", "packets_in_tunnels"]);
            assert_eq!(counts, json!([[hits, hits.min(1), 1]]), "{entry}");
        }
    }
}

#[test]
fn an_ipv4_indicator_is_found_behind_nat64_with_the_index_too() {
    let dir = Dir::new();
    let [host, server] = ["2001:db8::14", "64:ff9b::203.0.113.7"]
        .map(|text| text.parse::<std::net::Ipv6Addr>().unwrap().octets());
    let mut packet = Vec::new();
    let builder = etherparse::PacketBuilder::ipv6(host, server, 64).udp(50_000, 53);
    builder.write(&mut packet, &[]).unwrap();
    dir.write("a.pcap", pcap(101, [(1, packet)]));
    dir.write("x.txt", "203.0.113.7\n");
    for _ in 0..2 {
        dir.run("bloomgate hunt a.pcap -b x.txt --index index --hits h.json")
            .ok();
        let found = fields(&dir.rows("h.json"), &["listed", "host"]);
        assert_eq!(found, json!([["203.0.113.7", "2001:db8::14"]]));
    }
}

#[test]
fn evidence_inside_the_archive_changes_no_count_and_no_later_evidence() {
    let dir = example();
    let hunt = |evidence: &str| {
        dir.run(&format!("{HUNT} --evidence {evidence} --hits h.json"))
            .ok();
        let packets = dir
            .run(&format!("bloomgate replay {evidence} --json"))
            .ok()
            .json()["packets"]
            .clone();
        let columns = ["host", "packets_to_listed", "bytes_from_listed", "calls"];
        (fields(&dir.rows("h.json"), &columns), packets)
    };
    assert_eq!(hunt("example/captures/e.pcapng"), hunt("e.pcapng"));
}

#[test]
fn evidence_hides_no_gap_and_is_searched_only_if_it_is_named() {
    let dir = Dir::new();
    fs::create_dir(dir.path("all")).unwrap();
    let packet = udp_frame([203, 0, 113, 7].into(), 53, 10);
    for number in 0..3 {
        let times = [0, 50].map(|second| (100 * number + second) * 1_000_000);
        let capture = pcap(1, times.map(|micros| (micros, packet.clone())));
        dir.write(&format!("all/{number}.pcap"), capture);
    }
    dir.write("x.txt", "203.0.113.7\n");
    let hunt = |more: &str| {
        let line = format!("bloomgate hunt all {more} -b x.txt --index index --json");
        let summary = dir.run(&line).ok().json();
        let gaps = summary["gaps"].as_array().unwrap().len();
        json!([summary["packets"], gaps, summary["files"]["ignored"]])
    };
    for _ in 0..2 {
        assert_eq!(hunt("--evidence all/e.pcapng"), json!([6, 0, []]));
    }
    fs::remove_file(dir.path("all/1.pcap")).unwrap();
    assert_eq!(hunt("all/e.pcapng"), json!([6, 1, []]));
    assert_eq!(hunt(""), json!([4, 1, ["all/e.pcapng"]]));

    let mut tar = tar::Builder::new(fs::File::create(dir.path("e.tar")).unwrap());
    let evidence = dir.path("all/e.pcapng");
    tar.append_path_with_name(evidence, "e.pcapng").unwrap();
    tar.finish().unwrap();
    let ignored = ["all/e.pcapng", "e.tar:e.pcapng"];
    assert_eq!(hunt("e.tar"), json!([4, 1, ignored]));
}

#[test]
fn the_captures_in_a_tar_are_searched_and_named_with_the_index_too() {
    let dir = Dir::new();
    let mut tar = tar::Builder::new(Vec::new());
    for (name, bytes) in [
        ("notes.txt", b"April".to_vec()),
        ("a.pcap", capture_from([192, 0, 2, 9])),
        ("may/b.pcap", capture_from([203, 0, 113, 7])),
    ] {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        tar.append_data(&mut header, name, &bytes[..]).unwrap();
    }
    let whole = tar.into_inner().unwrap();
    dir.write("all.tar", &whole);
    dir.write("x.txt", "203.0.113.7\n");
    dir.write("y.txt", "203.0.113.8\n");
    let hunt = |list: &str| {
        dir.run(&format!(
            "bloomgate hunt all.tar -b {list} --index index --hits h.json --json"
        ))
    };
    assert_eq!(hunt("x.txt").ok().json()["files"]["read"], 2);
    assert_eq!(
        dir.rows("h.json")[0]["files"],
        json!(["all.tar:may/b.pcap"])
    );
    let files = [hunt("y.txt").json()["files"].clone()];
    let fates = fields(&files, &["read", "skipped_by_index", "ignored"]);
    assert_eq!(fates, json!([[0, 2, ["all.tar:notes.txt"]]]));
    dir.write("all.tar", &whole[..5 * 512 + 30]);
    hunt("x.txt").fails(&["all.tar:may/b.pcap"]);
}

#[test]
fn what_was_not_searched_is_named_in_every_output() {
    let dir = Dir::new();
    let whole = udp_frame([192, 0, 2, 9].into(), 53, 10);
    let cut = whole[..20].to_vec();
    dir.write("a.pcap", pcap(1, [(1, whole.clone()), (2, cut)]));
    dir.write("b.pcap", pcap(1, [(7_200_000_002, whole.clone())]));
    dir.write("x.txt", "203.0.113.8\n203.0.113.0/33\n");
    let hunt = "bloomgate hunt a.pcap b.pcap -b x.txt --index index";
    let ran = dir.run(&format!("{hunt} --report r.html"));
    assert_eq!(ran.code, 1);
    for output in [ran.out, dir.text("r.html")] {
        for words in [
            "No hits, but not everything was searched",
            "203.0.113.0/33",
            "a.pcap: 1 truncated",
            "00:00:00 to 02:00:00 UTC (2h)",
        ] {
            assert!(output.contains(words), "{words}: {output}");
        }
    }
    for output in ["--hits h.csv", "--hits -", "--evidence e.pcapng"] {
        let said = dir.run(&format!("{hunt} {output}")).err;
        assert!(said.contains("203.0.113.0/33"), "{output}: {said}");
    }
    let digest = "e9fd9327cdb742bd11b9cbbfe6ac7ebeda3be05853a50f265268011ac8894805";
    assert!(dir.text("r.html").contains(digest));
    let summary = dir.run(&format!("{hunt} --json")).json();
    assert_eq!(summary["lists"][0]["rejections"][0]["line"], 2);
    assert_eq!(summary["files"]["partly_read"][0]["path"], "a.pcap");
    assert_eq!(summary["gaps"].as_array().unwrap().len(), 1);

    dir.write("b.pcap", pcap(147, [(1, whole)]));
    for _ in 0..2 {
        dir.run(hunt).fails(&["b.pcap", "unknown link type"]);
    }
}

#[test]
#[ignore = "needs tshark"]
fn wireshark_reads_the_evidence_in_order_with_each_packets_place() {
    let dir = example();
    let summary = dir
        .run(&format!("{HUNT} --evidence e.pcapng --json"))
        .ok()
        .json();
    let read = |file: &str, more: &str| {
        let fields = "-T fields -e frame.time_epoch -e ip.src -e tcp.srcport";
        dir.run(&format!("tshark -r {file} {fields} {more}"))
            .ok()
            .out
    };
    let rows = read("e.pcapng", "-e frame.comment");
    assert_eq!(summary["packets"], rows.lines().count());
    assert!(rows.lines().map(|row| row.split('\t').next()).is_sorted());

    let (packet, comment) = rows.lines().last().unwrap().rsplit_once('\t').unwrap();
    let (file, frame) = comment.split_once(", frame ").unwrap();
    assert_eq!(
        read(file, &format!("-Y frame.number=={frame}")).trim_end(),
        packet
    );
}
