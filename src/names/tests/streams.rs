//! Messages that span packets.

use fastrand::Rng;

use super::made::{self, Ends, QuicClient, crypto_frame, hello, in_records, sized};
use super::{feed, names, read};
use crate::names::{NameReader, fuzz};

const NAME: &str = "bad.example";

fn tls() -> Vec<u8> {
    in_records(&hello(NAME, 1500), 1000)
}

#[test]
fn a_name_is_found_however_its_segments_are_cut_ordered_and_repeated() {
    let cookie = "a".repeat(1500);
    let request = format!("GET /{cookie} HTTP/1.1\r\nCookie: {cookie}\r\nHost: {NAME}\r\n\r\n");
    let messages = [
        (443, tls()),
        (53, in_records(&hello(NAME, 0), 1000)),
        (8080, request.into_bytes()),
        (53, sized(2, &made::question(NAME))),
    ];
    let mut rng = Rng::with_seed(1);
    let mut reader = NameReader::new(1);
    for client in 0..400 {
        let (port, message) = &messages[client as usize % messages.len()];
        let ends = Ends::to_port(*port).of_client(client);
        let first = rng.u32(..4000).wrapping_neg();
        let mut packets = Vec::new();
        // On port 53, a hello must show its first six bytes together to be told from DNS.
        let mut shortest = if *port == 53 && message[0] == 22 {
            6
        } else {
            1
        };
        let mut offset = 0;
        while offset < message.len() {
            let longest = rng.choice([8, 900]).unwrap();
            let end = message.len().min(offset + rng.usize(shortest..longest));
            let start = offset - rng.usize(..=offset.min(3)) * usize::from(offset > 3);
            let segment = ends.segment(first.wrapping_add(start as u32), &message[start..end]);
            packets.extend(vec![segment; rng.usize(1..=2)]);
            offset = end;
            shortest = 1;
        }
        rng.shuffle(&mut packets);
        packets.insert(0, ends.syn(first));
        let seen = feed(&mut reader, 1, &packets);
        assert!(!seen.is_empty(), "client {client}");
        assert!(seen.iter().all(|it| it.name == NAME && it.ends == ends.0));
    }
}

#[test]
fn a_reordered_hello_is_found_after_starttls_and_after_connect() {
    let ends = Ends::to_port(587);
    let hello = tls();
    let connect = "CONNECT proxied.example:443 HTTP/1.1\r\n\r\n";
    for (before, expected) in [
        ("STARTTLS\r\n", &[NAME][..]),
        (connect, &["proxied.example", NAME]),
    ] {
        let start = 1 + before.len() as u32;
        let packets = [
            ends.syn(1),
            ends.segment(1, before.as_bytes()),
            ends.segment(start + 900, &hello[900..]),
            ends.segment(start, &hello[..900]),
        ];
        assert_eq!(names(&packets), expected);
        assert_eq!(read(&packets).1.total(), 0);
    }
    let at_once = ends.segment(1, &[connect.as_bytes(), &hello].concat());
    assert_eq!(names(&[at_once]), ["proxied.example", NAME]);
}

#[test]
fn a_proxy_may_be_asked_for_ftp() {
    let request = b"GET ftp://a.example/file HTTP/1.0\r\n\r\n";
    assert_eq!(
        names(&[Ends::to_port(3128).segment(1, request)]),
        ["a.example"]
    );
}

#[test]
fn a_message_is_found_after_a_header_of_the_proxy_protocol() {
    let line = b"PROXY TCP4 192.0.2.1 192.0.2.2 50000 443\r\n".to_vec();
    let binary = [
        &b"\r\n\r\n\0\r\nQUIT\n\x21\x11"[..],
        &sized(2, &[b'\n'; 60]),
    ]
    .concat();
    let messages = [
        (443, tls()),
        (80, format!("GET / HTTP/1.1\r\nHost: {NAME}\r\n\r\n").into()),
        (53, sized(2, &made::question(NAME))),
    ];
    for header in [line, binary, b"PROXY UNKNOWN\r\n".into()] {
        for (port, message) in &messages {
            let ends = Ends::to_port(*port);
            let stream = [&header[..], message].concat();
            assert_eq!(names(&[ends.segment(1, &stream)]), [NAME]);
            for cut in [header.len().min(50), header.len(), header.len() + 10] {
                let first = ends.segment(1, &stream[..cut]);
                let second = ends.segment(1 + cut as u32, &stream[cut..]);
                assert_eq!(names(&[ends.syn(1), first.clone(), second.clone()]), [NAME]);
                assert_eq!(names(&[ends.syn(1), second, first]), [NAME]);
            }
        }
    }
}

#[test]
fn a_port_is_no_part_of_the_name_in_a_hello() {
    for written in ["bad.example:443", "bad.example.:8443"] {
        let hello = in_records(&hello(written, 0), 1000);
        assert_eq!(names(&[Ends::to_port(443).segment(1, &hello)]), [NAME]);
    }
}

#[test]
fn neither_a_decoy_nor_a_lost_segment_hides_a_hello() {
    let ends = Ends::to_port(443);
    let decoy = in_records(&hello("good.example", 3000), 5000);
    let real = |sequence| ends.segment(sequence, &tls());
    let after_half_a_decoy = [ends.syn(1), ends.segment(1, &decoy[..2000]), real(1)];
    assert_eq!(names(&after_half_a_decoy), [NAME]);
    assert_eq!(
        names(&[ends.segment(1, &decoy), real(1)]),
        ["good.example", NAME]
    );
    assert_eq!(names(&[ends.syn(1), real(500)]), [NAME]);
}

#[test]
fn requests_that_follow_each_other_are_all_read_but_their_bodies_are_not() {
    let body = "GET / HTTP/1.1\r\nHost: body.example\r\n\r\n";
    let len = body.len() + 1;
    let requests = [
        &format!("POST / HTTP/1.1\r\nHost: a.example.\r\nContent-Length: {len}\r\n\r\n {body}\r\n"),
        "GET http://user@b.example:81/c.example HTTP/1.0\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: 192.0.2.1:80\r\nHost: [2001:db8::1]\r\nHost: d\x1b<.example\r\n\r\n",
    ];
    let ends = Ends::to_port(80);
    let stream = requests.concat().into_bytes();
    for len in [20, 70, 1000] {
        let segment = |(data, number)| ends.segment(number * len as u32, data);
        let packets = Vec::from_iter(stream.chunks(len).zip(0..).map(segment));
        assert_eq!(names(&packets), ["a.example", "b.example", "d??.example"]);
    }
}

#[test]
fn an_odd_request_line_reads_the_same_however_it_is_cut() {
    let long = format!("GET /{} HTTP/1.1{}", "a".repeat(1100), " ".repeat(20));
    for line in ["G / HTTP/1.1", &long] {
        fuzz::http(format!("{line}\r\nHost: {NAME}\r\n\r\n").as_bytes());
    }
}

#[test]
fn a_dot_within_a_dns_label_is_no_border() {
    let mut question = made::question("x-bad.example");
    question[14] = b'.';
    assert_eq!(
        names(&[Ends::to_port(53).datagram(&question)]),
        ["x?bad.example"]
    );
}

#[test]
fn a_name_is_found_over_ipv6_inside_vxlan() {
    let end = |address: &str, port| (address.parse().unwrap(), port);
    let inner = Ends([end("2001:db8::1", 40_000), end("2001:db8::2", 443)]);
    let wrap = |packet: Vec<u8>| {
        Ends::to_port(4789).datagram(&[&[8, 0, 0, 0, 0, 0, 7, 0], &packet[..]].concat())
    };
    let hello = tls();
    let second = inner.segment(901, &hello[900..]);
    let (seen, _) = read(&[inner.syn(1), second, inner.segment(1, &hello[..900])].map(wrap));
    assert_eq!((seen.len(), seen[0].ends), (1, inner.0));
}

#[test]
fn a_quic_hello_goes_on_under_the_servers_id_and_starts_anew_after_a_retry() {
    let ends = Ends::to_port(443);
    let hello = hello(NAME, 1500);
    let [start, end] = [
        crypto_frame(0, &hello[..900]),
        crypto_frame(900, &hello[900..]),
    ];
    let first = QuicClient::new(b"client's");
    let answered = QuicClient {
        current_id: b"server's",
        ..first
    };
    let retried = QuicClient::new(b"server's");
    let joined = [first.initial(0, &end), vec![0; 9], first.initial(1, &start)].concat();
    for datagrams in [
        vec![first.initial(0, &start), answered.initial(1, &end)],
        vec![
            first.initial(0, &start),
            retried.initial(1, &end),
            retried.initial(2, &start),
        ],
        vec![joined],
    ] {
        let packets = Vec::from_iter(datagrams.iter().map(|data| ends.datagram(data)));
        assert_eq!(names(&packets), [NAME]);
    }
}

#[test]
fn random_segments_break_no_promise() {
    let mut rng = Rng::with_seed(2);
    let messages = [
        tls(),
        b"GET / HTTP/1.1\nHost: a\n\n".into(),
        sized(2, &made::question(NAME)),
    ];
    let segment = |_| {
        let message = &messages[rng.usize(..3)];
        let start = rng.usize(..2) * rng.usize(..message.len());
        let data = sized(
            1,
            &message[start..message.len().min(start + rng.usize(..256))],
        );
        [vec![rng.u8(..), 0, rng.u8(..)], data].concat()
    };
    fuzz::segments(&Vec::from_iter((0..3000).flat_map(segment)));
}
