use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64};

use etherparse::PacketBuilder;
use itertools::Itertools;

use super::hit::Hit;
use super::sighting::Party;
use super::*;
use crate::Timestamp;
use crate::capture::{CaptureFormat, CaptureWriter, Frame};
use crate::list::{Action, List};
use crate::names::tests::made;
use crate::packet::LinkType;
use crate::policy::Policy;

const LISTED: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 7);
const HOST: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);

/// `>` goes to the listed address and `<` comes from it. Then `udp`, TCP flags or `icmp`, and the
/// sender's and the receiver's port, or an ICMP type. A last word is the name in an HTTP request.
fn frame(packet: &str, host: Ipv4Addr) -> Vec<u8> {
    let words = packet.split(' ').collect_vec();
    let [from, to] = if words[0] == ">" {
        [host, LISTED]
    } else {
        [LISTED, host]
    };
    let ip = PacketBuilder::ipv4(from.octets(), to.octets(), 64);
    let number = |at: usize| words[at].parse::<u16>().unwrap();
    let mut frame = Vec::new();
    match words[1] {
        "udp" => ip.udp(number(2), number(3)).write(&mut frame, &[]),
        "icmp" => ip
            .icmpv4_raw(number(2) as u8, 0, [0; 4])
            .write(&mut frame, &[]),
        flags => {
            let tcp =
                flags
                    .chars()
                    .fold(ip.tcp(number(2), number(3), 0, 0), |tcp, flag| match flag {
                        'S' => tcp.syn(),
                        'R' => tcp.rst(),
                        _ => tcp.ack(1),
                    });
            let request = words
                .get(4)
                .map(|name| format!("GET / HTTP/1.1\r\nHost: {name}\r\n\r\n"));
            tcp.write(&mut frame, request.unwrap_or_default().as_bytes())
        }
    }
    .unwrap();
    frame
}

fn dns_answer(name: &str, host: Ipv4Addr) -> Vec<u8> {
    let message = made::answer(name, vec![simple_dns::rdata::RData::A(LISTED.into())]);
    let mut frame = Vec::new();
    let udp = PacketBuilder::ipv4([192, 0, 2, 53], host.octets(), 64).udp(53, 50_000);
    udp.write(&mut frame, &message).unwrap();
    frame
}

type Frames = Vec<(f64, Vec<u8>)>;

/// Each file has frames with their times in seconds.
fn hits_in(files: &[Frames]) -> Vec<Hit> {
    hits_of("203.0.113.0/24", files)
}

fn hits_of(entries: &str, files: &[Frames]) -> Vec<Hit> {
    hits_within(Window::default(), entries, files)
}

fn hits_within(window: Window, entries: &str, files: &[Frames]) -> Vec<Hit> {
    let directory = tempfile::tempdir().unwrap();
    for (number, frames) in files.iter().enumerate() {
        let mut bytes = Vec::new();
        let mut writer =
            CaptureWriter::new(&mut bytes, CaptureFormat::Pcap(LinkType::RAW)).unwrap();
        for (seconds, data) in frames {
            let time = Timestamp::new(1000, (seconds * 1e9) as u64);
            writer
                .write(&Frame::new(LinkType::RAW, time, data))
                .unwrap();
        }
        std::fs::write(directory.path().join(format!("{number}.pcap")), bytes).unwrap();
    }
    let archive = Archive::find(&[PathBuf::from(directory.path())], None).unwrap();
    let list = List::read("bad", Action::Block, entries.as_bytes()).unwrap();
    let plan = Plan {
        policy: &Policy::new([list]).unwrap(),
        window,
        index: None,
        evidence: None,
        has_report: false,
        bytes_done: &AtomicU64::new(0),
        stop: &AtomicBool::new(false),
    };
    hunt(&archive, &plan).unwrap().ranking.hits().collect()
}

/// Packets come a tenth of a second apart. A number between them is a pause in seconds, and `dns NAME` is
/// a resolver's answer that gives the address [`LISTED`].
fn timed(packets: &str, host: Ipv4Addr) -> Frames {
    let mut seconds = 0.0;
    let mut frames = Frames::new();
    for (id, packet) in (0u16..).zip(packets.split(", ")) {
        seconds += packet.parse().unwrap_or(0.1);
        if let Some(name) = packet.strip_prefix("dns ") {
            frames.push((seconds, dns_answer(name, host)));
        } else if packet.starts_with(['<', '>']) {
            let mut frame = frame(packet, host);
            frame[4..6].copy_from_slice(&id.to_be_bytes());
            frames.push((seconds, frame));
        }
    }
    frames
}

/// Who opened, whether there was an answer, the answered and all calls out and in, and the services.
fn described(hit: &Hit) -> String {
    let opener = hit.opened_by().map_or("unknown".into(), |party| {
        format!("{party:?}").to_lowercase()
    });
    let answered = if hit.is_answered { "answered" } else { "-" };
    let calls = [Party::Host, Party::Listed].map(|party| hit.calls_by(party));
    let [out, into] = calls.map(|calls| format!("{}/{}", calls.answered, calls.all));
    let services = hit.services.names().0.join(" ");
    let whole = format!("{opener} {answered} {out} {into} {services}");
    whole.trim_end().into()
}

/// Packets in order of time, and their hit as [`described`].
#[rustfmt::skip]
const EXCHANGES: &[(&str, &str)] = &[
    ("> S 50000 443, < SA 443 50000, > A 50000 443", "host answered 1/1 0/0 tcp/443"),
    ("> S 40000 50050, < SA 50050 40000, > A 40000 50050", "host answered 1/1 0/0 tcp/50050"),
    ("< S 40000 22, > RA 22 40000, < S 40000 23, > RA 23 40000", "listed - 0/0 0/2 tcp/22 tcp/23"),
    ("< udp 40000 161, > icmp 3", "listed - 0/0 0/1 udp/161"),
    ("> udp 40000 50050, < udp 50050 40000, > udp 40000 50050", "host answered 1/1 0/0 udp/50050"),
    ("< A 443 50000, > A 50000 443, > S 50001 80", "unknown answered 0/1 0/0 tcp/443 tcp/80"),
    ("< udp 53 40000", "unknown - 0/0 0/0 udp/53"),
    ("< SA 80 40000, > R 40000 80", "unknown - 0/0 0/0 tcp/80"),
    ("< icmp 8, > icmp 0", "listed answered 0/0 1/1 icmp"),
    ("< icmp 11", "unknown - 0/0 0/0"),
    ("> udp 50001 4789, < udp 50002 4789, > udp 50003 4789", "host answered 1/1 0/0 udp/4789"),
    // The clocks of two sensors differ, or the SYN was not captured.
    ("< SA 443 50000, > S 50000 443", "host answered 1/1 0/0 tcp/443"),
    ("< SA 443 50000, > A 50000 443", "host answered 1/1 0/0 tcp/443"),
    // Both sides send, and neither answers the other.
    ("> S 50000 443, 3600, < S 40000 23", "host - 0/1 0/1 tcp/443 tcp/23"),
    ("> icmp 8, < icmp 8", "host - 0/1 0/1 icmp"),
    ("> udp 40000 53, < udp 53 40001", "host - 0/1 0/0 udp/53"),
    ("> udp 40000 53, 600, < udp 53 40000", "host - 0/1 0/0 udp/53"),
    ("< udp 123 40000, 30, > udp 40000 123", "unknown - 0/1 0/0 udp/123"),
    ("> S 50000 443, 100, < A 443 50000", "host - 0/1 0/0 tcp/443"),
    // A TFTP server answers from a new port.
    ("> udp 40000 69, < udp 50050 40000, > udp 40000 50050", "host answered 1/1 0/0 udp/69"),
    ("< udp 40000 69, 5, < udp 40000 69, > udp 2000 40000", "listed answered 0/0 1/1 udp/69"),
    ("> udp 40000 69, < udp 50050 40001", "host - 0/1 0/1 udp/69 udp/40001"),
    ("> udp 40000 69, 60, < udp 50050 40000", "host - 0/1 0/1 udp/69 udp/40000"),
    // A low port does not make a server of the side that began.
    ("< udp 80 11211, > udp 11211 80", "listed answered 0/0 1/1 udp/11211"),
    ("> udp 500 4500, < udp 4500 500", "host answered 1/1 0/0 udp/4500"),
    ("> S 50000 80, < RA 80 50000, 30, > S 50000 80, < SA 80 50000", "host answered 1/2 0/0 tcp/80"),
    // A repeated SYN is the same call, a silent connection goes on, and a port is used again.
    ("> S 50000 80, 1, > S 50000 80, < RA 80 50000, > S 50000 80", "host - 0/1 0/0 tcp/80"),
    ("> S 50000 80, < SA 80 50000, 9000, > A 50000 80, > S 50000 80", "host answered 1/2 0/0 tcp/80"),
];

fn only(hits: Vec<Hit>) -> Hit {
    hits.into_iter().exactly_one().unwrap()
}

#[test]
fn an_exchange_reads_the_same_wherever_its_files_are_cut_and_in_any_order() {
    for (packets, wanted) in EXCHANGES {
        let frames = timed(packets, HOST);
        for cut in 0..frames.len() {
            let (early, late) = frames.split_at(cut);
            for files in [[early, late], [late, early]] {
                let hit = only(hits_in(&files.map(<[_]>::to_vec)));
                assert_eq!(described(&hit), *wanted, "{packets}, cut at {cut}");
                let sent = packets.matches('>').count() as u64;
                assert_eq!(hit.sent_by(Party::Host).packets, sent);
            }
        }
    }
}

#[test]
fn a_packet_counts_as_often_as_the_sensor_that_saw_it_most_often() {
    const KINDS: [&str; 3] = ["> A 50000 443", "< A 443 50000", "> udp 50000 53"];
    const HOP_LIMIT_AT: usize = 8;
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..20 {
        // The packets of one kind look the same.
        let kinds = (0..40).map(|_| rng.usize(..KINDS.len())).collect_vec();
        let mut sensor = |number: u8| {
            let skew = 2.0 * rng.f64();
            let times = (0..).map(|step| skew + 0.1 * f64::from(step));
            let frames = kinds.iter().map(|&kind| {
                let mut frame = frame(KINDS[kind], HOST);
                frame[HOP_LIMIT_AT] -= number;
                frame
            });
            // The first sensor sees all, and the others lose some.
            let seen = times.zip(frames).filter(|_| number == 0 || rng.u8(..8) > 0);
            seen.collect_vec()
        };
        let hit = only(hits_in(&[sensor(1), sensor(0), sensor(2)]));
        let from_listed = kinds.iter().filter(|&&kind| kind == 1).count() as u64;
        let counts = [Party::Listed, Party::Host].map(|party| hit.sent_by(party).packets);
        assert_eq!(counts, [from_listed, 40 - from_listed]);
        assert_eq!(hit.captures().0.len(), 3);
    }
}

#[test]
fn the_clocks_of_two_sensors_may_differ_by_seconds() {
    let frames = timed("> S 50000 443, < SA 443 50000, > A 50000 443", HOST);
    let later = |frames: &[(f64, Vec<u8>)]| {
        frames
            .iter()
            .map(|(time, data)| (time + 9.0, data.clone()))
            .collect_vec()
    };
    let (reply, questions) = (
        vec![frames[1].clone()],
        [frames[0].clone(), frames[2].clone()],
    );
    for files in [[frames.clone(), later(&frames)], [reply, later(&questions)]] {
        let hit = only(hits_in(&files));
        assert_eq!(described(&hit), "host answered 1/1 0/0 tcp/443");
        assert_eq!(hit.sent_by(Party::Host).packets, 2);
    }
}

#[test]
fn datagrams_that_only_start_alike_are_no_copies() {
    let files = [b"12345678AAAA", b"12345678BBBB"].map(|data| {
        let mut frame = Vec::new();
        let udp = PacketBuilder::ipv4(HOST.octets(), LISTED.octets(), 64).udp(40_000, 53);
        udp.write(&mut frame, data).unwrap();
        vec![(0.0, frame)]
    });
    assert_eq!(only(hits_in(&files)).sent_by(Party::Host).packets, 2);
}

#[test]
fn the_hosts_that_called_and_were_answered_come_first() {
    let gravest_first = [
        "< S 40000 23, 60, > S 50000 443, < SA 443 50000",
        "> A 50000 443, < A 443 50000",
        "< S 40000 22, > SA 22 40000",
        "> S 50000 443",
        "< S 40000 22, > RA 22 40000",
        "< S 40000 22",
    ];
    let hosts = (0..6).map(|number| Ipv4Addr::new(192, 0, 2, 9 - number));
    let files = gravest_first.iter().zip(hosts.clone());
    let hits = hits_in(
        &files
            .map(|(packets, host)| timed(packets, host))
            .collect_vec(),
    );
    assert!(hits.iter().map(|hit| hit.host).eq(hosts));
}

#[test]
fn a_port_scan_names_its_first_services_and_says_that_there_are_more() {
    let probes = (1..200)
        .map(|port| (f64::from(port), frame(&format!("< S 40000 {port}"), HOST)))
        .collect_vec();
    let hit = only(hits_in(&[probes[100..].to_vec(), probes[..100].to_vec()]));
    assert_eq!(
        hit.services.names(),
        ((1..=32).map(|port| format!("tcp/{port}")).collect(), true)
    );
    assert_eq!(hit.calls_by(Party::Listed).all, 199);
}

/// Packets in order of time, and the hit of `bad.example` as [`described`].
#[rustfmt::skip]
const NAMES: &[(&str, &str)] = &[
    ("dns bad.example", "host - 0/0 0/0"),
    ("dns bad.example, > S 50000 4444, < SA 4444 50000", "host answered 1/1 0/0 tcp/4444"),
    ("dns bad.example, 3500, > S 50000 22, < RA 22 50000, 200, > S 50001 23, < SA 23 50001", "host - 0/1 0/0 tcp/22"),
    ("> S 50000 22, < SA 22 50000, 60, dns bad.example, > A 50000 22, < A 22 50000", "host - 0/0 0/0"),
    ("dns bad.example, < S 50000 22, > SA 22 50000", "host - 0/0 0/0"),
    ("dns bad.example, 4000, dns good.example, > S 50000 22", "host - 0/0 0/0"),
    ("dns bad.example, > udp 40000 69, < udp 50050 40000", "host answered 1/1 0/0 udp/69"),
    // Each of these answers has an hour of its own.
    ("dns bad.example, 3000, dns bad.example, 3000, > S 50000 22, dns bad.example", "host - 0/1 0/0 tcp/22"),
    ("dns bad.example, 3000, dns bad.example, 2000, > S 50000 22, 1000, dns bad.example", "host - 0/1 0/0 tcp/22"),
    // A connection that carries the name counts once, and another one to its server does not count.
    ("dns bad.example, > A 50000 80 bad.example, < A 80 50000", "host answered 1/1 0/0 tcp/80"),
    ("> A 50000 80 bad.example, > A 50001 81 good.example, < A 81 50001", "host - 0/1 0/0 tcp/80"),
];

#[test]
fn a_names_connections_are_found_in_whichever_files_they_lie() {
    for (packets, wanted) in NAMES {
        let frames = timed(packets, HOST);
        let file_for_each = frames.iter().rev().map(|frame| vec![frame.clone()]);
        let two_sensors = vec![frames.clone(), frames.clone()];
        for files in [file_for_each.collect_vec(), two_sensors] {
            let hit = only(hits_of("bad.example", &files));
            assert_eq!(described(&hit), *wanted, "{packets}");
        }
    }
}

#[test]
fn a_name_from_before_the_window_leads_to_the_packets_in_it() {
    // The window starts 100 seconds after the first packet.
    let since = Timestamp::new(1100, 0);
    let window = Window {
        since: since.nanos(),
        until: None,
    };
    let opened = "dns bad.example, > S 50000 22, < SA 22 50000";
    for (packets, packets_sent) in [
        ("dns bad.example, 200, > S 50000 22, < SA 22 50000", Some(1)),
        (&format!("{opened}, 200, > A 50000 22"), Some(1)),
        (
            "> A 50000 80 bad.example, < A 80 50000, 200, > A 50000 80",
            Some(1),
        ),
        (
            "dns bad.example, > udp 40000 69, < udp 50050 40000, 110, > udp 40000 50050",
            Some(1),
        ),
        (&format!("{opened}, 200, dns good.example"), None),
    ] {
        let frames = timed(packets, HOST);
        let file_for_each = frames.iter().map(|frame| vec![frame.clone()]).collect();
        for files in [file_for_each, vec![frames.clone()]] {
            let hits = hits_within(window, "bad.example", &files);
            let sent = hits.iter().map(|hit| hit.sent_by(Party::Host).packets);
            assert!(sent.eq(packets_sent), "{packets}");
            assert!(hits.iter().all(|hit| hit.calls_by(Party::Host).all == 1));
            assert!(
                hits.iter()
                    .all(|hit| hit.is_urgent() && hit.first() >= since)
            );
        }
    }
}

#[test]
fn a_name_that_rests_on_a_urls_path_comes_last() {
    let packets = "> A 50000 80 files.example, < A 80 50000, dns bad.example";
    let hits = hits_of(
        "bad.example\nhttps://files.example/u/a.zip",
        &[timed(packets, HOST)],
    );
    let names = hits.iter().map(|hit| hit.listed.to_string());
    assert!(names.eq(["bad.example", "files.example"]));
}

#[test]
fn a_capture_that_several_threads_read_gives_the_same_hits() {
    let mut filler = frame("> udp 50000 9", HOST);
    filler[16..20].copy_from_slice(&[192, 0, 2, 2]);
    filler.resize(60_000, 0);
    let packets = "dns bad.example, > S 50000 22, < SA 22 50000, > A 50001 80 bad.example";
    let frames = timed(packets, HOST);
    let padded = frames.iter().flat_map(|(seconds, data)| {
        let fillers = std::iter::repeat_n((*seconds, filler.clone()), 40);
        fillers.chain([(*seconds, data.clone())])
    });
    let entries = "bad.example\n203.0.113.7";
    let hits = hits_of(entries, &[padded.collect()]);
    assert_eq!(hits.len(), 2);
    assert_eq!(hits, hits_of(entries, &[frames]));
}
