use std::net::Ipv4Addr;
use std::path::PathBuf;

use etherparse::PacketBuilder;
use itertools::Itertools;

use super::sighting::Party;
use super::*;
use crate::Timestamp;
use crate::capture::{CaptureFormat, CaptureWriter, Frame};
use crate::list::{Action, List};
use crate::packet::LinkType;

const LISTED: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 7);
const HOST: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);

/// `>` goes to the listed address and `<` comes from it. Then `udp`, TCP flags or `icmp`, and the
/// sender's and the receiver's port, or an ICMP type.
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
            tcp.write(&mut frame, &[])
        }
    }
    .unwrap();
    frame
}

/// Each file has frames with their times in seconds.
fn found(files: &[Vec<(i64, Vec<u8>)>], max_hits: usize) -> (Vec<(Pair, Box<Hit>)>, u64) {
    let directory = tempfile::tempdir().unwrap();
    for (number, frames) in files.iter().enumerate() {
        let file = std::fs::File::create(directory.path().join(format!("{number}.pcap"))).unwrap();
        let mut writer = CaptureWriter::new(file, CaptureFormat::Pcap(LinkType::RAW)).unwrap();
        for (time, data) in frames {
            writer
                .write(&Frame::new(LinkType::RAW, Timestamp::new(*time, 0), data))
                .unwrap();
        }
    }
    let archive = Archive::find(&[PathBuf::from(directory.path())], None).unwrap();
    let plan = Plan {
        policy: &Policy::new([List::read("bad", Action::Block, &b"203.0.113.0/24"[..]).unwrap()])
            .unwrap(),
        decap: false,
        window: Window::default(),
        index: None,
        max_hits,
        bytes_done: &AtomicU64::new(0),
        stop: &AtomicBool::new(false),
    };
    let findings = hunt(&archive, &plan, None);
    (findings.hits, findings.hits_left_out)
}

/// Packets in order of time, and who opened, whether it was answered, and the services.
const EXCHANGES: &[(&str, &str)] = &[
    (
        "> S 50000 443, < SA 443 50000, > A 50000 443",
        "host answered tcp/443",
    ),
    (
        "> S 40000 50050, < SA 50050 40000, > A 40000 50050, < A 50050 40000",
        "host answered tcp/50050",
    ),
    (
        "< S 40000 22, > RA 22 40000, < S 40000 23, > RA 23 40000",
        "listed - tcp/22 tcp/23",
    ),
    ("< udp 40000 161, > icmp 3", "listed - udp/161"),
    (
        "> udp 40000 50050, < udp 50050 40000, > udp 40000 50050",
        "host answered udp/50050",
    ),
    (
        "< A 443 50000, > A 50000 443, > S 50001 80",
        "unknown answered tcp/443 tcp/80",
    ),
    ("< udp 53 40000", "unknown - udp/53"),
    ("< SA 80 40000, > R 40000 80", "unknown - tcp/80"),
    // Two sensors whose clocks differ.
    ("< SA 443 50000, > S 50000 443", "host answered tcp/443"),
    ("< icmp 8, > icmp 0", "listed answered icmp"),
    ("< icmp 11", "unknown -"),
];

#[test]
fn an_exchange_reads_the_same_wherever_its_files_are_cut_and_in_any_order() {
    for (packets, wanted) in EXCHANGES {
        let frames = (0..)
            .zip(packets.split(", ").map(|packet| frame(packet, HOST)))
            .collect_vec();
        for cut in 0..frames.len() {
            let (early, late) = frames.split_at(cut);
            for files in [
                [early.to_vec(), late.to_vec()],
                [late.to_vec(), early.to_vec()],
            ] {
                let (hits, _) = found(&files, MAX_HITS);
                let [(_, hit)] = &hits[..] else {
                    panic!("{hits:?}")
                };
                let opener = hit.opened_by().map_or("unknown".into(), |party| {
                    format!("{party:?}").to_lowercase()
                });
                let answered = if hit.is_answered() { "answered" } else { "-" };
                let got = format!("{opener} {answered} {}", hit.services().0.join(" "));
                assert_eq!(got.trim_end(), *wanted, "{packets}, cut at {cut}");
                assert_eq!(
                    hit.sent_by(Party::Host).packets,
                    packets.matches('>').count() as u64
                );
            }
        }
    }
}

#[test]
fn beyond_the_limit_the_hosts_that_took_part_stay_with_their_whole_counts() {
    let host = |number: u32| Ipv4Addr::from(0xc612_0000 + number);
    let scan = |time: i64| {
        (0..3000)
            .map(|number| (time, frame("< S 40000 22", host(number))))
            .collect_vec()
    };
    let answers = (0..30)
        .map(|number| (3, frame("> SA 22 40000", host(100 * number))))
        .collect_vec();
    // Hosts seem to call in vain when their addresses are forged.
    let calls = (1..100)
        .map(|number| (4, frame("> S 40000 443", host(number))))
        .collect_vec();
    let files = [scan(1), scan(2), answers, calls];
    let (all, _) = found(&files, MAX_HITS);
    let (kept, left_out) = found(&files, 100);
    assert_eq!((all.len(), kept.len(), left_out), (3000, 100, 2900));
    assert_eq!(kept[..30], all[..30]);
    assert!(kept[29].1.is_answered() && kept.iter().all(|hit| all.contains(hit)));
    assert_eq!(found(&files, 100).0, kept);
}

#[test]
fn a_port_scan_names_its_first_services_and_says_that_there_are_more() {
    let probes = (1..200)
        .map(|port| (port, frame(&format!("< S 40000 {port}"), HOST)))
        .collect_vec();
    let (hits, _) = found(&[probes[100..].to_vec(), probes[..100].to_vec()], MAX_HITS);
    assert_eq!(
        hits[0].1.services(),
        ((1..=32).map(|port| format!("tcp/{port}")).collect(), true)
    );
}
