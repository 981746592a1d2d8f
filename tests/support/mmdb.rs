//! Writes small MaxMind DB files (version 2 of the format), with 32-bit records.

use std::net::IpAddr;

use ipnet::IpNet;

const STRING: u8 = 2;
const UINT16: u8 = 5;
const UINT32: u8 = 6;
const MAP: u8 = 7;

fn field(kind: u8, size: usize, content: &[u8]) -> Vec<u8> {
    [&[kind << 5 | size as u8], content].concat()
}

fn string(text: &str) -> Vec<u8> {
    field(STRING, text.len(), text.as_bytes())
}

fn map(members: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let content = members
        .iter()
        .flat_map(|(name, value)| [string(name), value.clone()].concat());
    field(MAP, members.len(), &content.collect::<Vec<_>>())
}

/// `networks` are disjoint, each with its country and its AS number.
pub fn mmdb(networks: &[(&str, &str, u32)]) -> Vec<u8> {
    #[derive(Clone, Copy)]
    enum Record {
        Empty,
        Node(usize),
        Data(usize),
    }
    let mut nodes = vec![[Record::Empty; 2]];
    let mut data = Vec::new();
    for &(network, country, asn) in networks {
        let network: IpNet = network.parse().unwrap();
        let (bits, len) = match network.addr() {
            IpAddr::V4(address) => (address.to_bits().into(), 96 + network.prefix_len()),
            IpAddr::V6(address) => (address.to_bits(), network.prefix_len()),
        };
        let side = |depth: u8| (bits >> (127 - depth)) as usize & 1;
        let mut node = 0;
        for depth in 0..len - 1 {
            if let Record::Node(next) = nodes[node][side(depth)] {
                node = next;
            } else {
                nodes[node][side(depth)] = Record::Node(nodes.len());
                node = nodes.len();
                nodes.push([Record::Empty; 2]);
            }
        }
        nodes[node][side(len - 1)] = Record::Data(data.len());
        data.extend(map(&[
            ("country", map(&[("iso_code", string(country))])),
            (
                "autonomous_system_number",
                field(UINT32, 4, &asn.to_be_bytes()),
            ),
        ]));
    }
    let number = |record: &Record| match *record {
        Record::Empty => nodes.len(),
        Record::Node(node) => node,
        Record::Data(offset) => nodes.len() + 16 + offset,
    } as u32;
    let tree: Vec<u8> = nodes
        .iter()
        .flatten()
        .flat_map(|record| number(record).to_be_bytes())
        .collect();
    let small = |number: u8| field(UINT16, 1, &[number]);
    let metadata = map(&[
        (
            "node_count",
            field(UINT32, 4, &(nodes.len() as u32).to_be_bytes()),
        ),
        ("record_size", small(32)),
        ("ip_version", small(6)),
        ("database_type", string("test")),
        // An array and a 64-bit number have their types, less 7, in a second byte.
        ("languages", vec![0, 4]),
        ("build_epoch", vec![1, 2, 1]),
        ("binary_format_major_version", small(2)),
        ("binary_format_minor_version", small(0)),
        ("description", map(&[])),
    ]);
    [
        &tree[..],
        &[0; 16],
        &data,
        b"\xab\xcd\xefMaxMind.com",
        &metadata,
    ]
    .concat()
}
