//! Community ID version 1 with seed 0, by which flow rows join with Zeek's and Suricata's.
//!
//! An ID is `1:`, and a SHA-1 hash of the flow's ends in base64. IDs are made for many flows at a
//! time, since setting up the hash and the encoder for one flow costs as much as their work.

use std::net::IpAddr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::pipeline::Flow;

/// The most flows whose IDs are made together.
pub(super) const BATCH: usize = 64;
const DIGEST_LEN: usize = 20;
/// With one zero after it, a digest is whole groups of base64, and many can be encoded as one text.
const PADDED_LEN: usize = DIGEST_LEN + 1;
const ENCODED_LEN: usize = PADDED_LEN / 3 * 4;
/// The state in which SHA-1 starts, from FIPS 180-4.
const SHA1_START: [u32; 5] = [
    0x6745_2301,
    0xefcd_ab89,
    0x98ba_dcfe,
    0x1032_5476,
    0xc3d2_e1f0,
];

/// The IDs of up to [`BATCH`] flows.
pub(super) struct CommunityIds<'a> {
    flows: &'a [Flow],
    encoded: [[u8; ENCODED_LEN]; BATCH],
}

impl<'a> CommunityIds<'a> {
    pub fn of(flows: &'a [Flow]) -> Self {
        let mut blocks = [[0; 64]; BATCH];
        for (block, flow) in blocks.iter_mut().zip(flows) {
            fill_block(block, flow);
        }
        let mut digests = [[0; PADDED_LEN]; BATCH];
        for (digest, block) in digests.iter_mut().zip(&blocks[..flows.len()]) {
            let mut state = SHA1_START;
            sha1::block_api::compress(&mut state, std::slice::from_ref(block));
            digest[..DIGEST_LEN].copy_from_slice(state.map(u32::to_be_bytes).as_flattened());
        }
        let mut encoded = [[0; ENCODED_LEN]; BATCH];
        STANDARD
            .encode_slice(
                digests[..flows.len()].as_flattened(),
                encoded.as_flattened_mut(),
            )
            .expect("there is room for every digest");
        Self { flows, encoded }
    }

    /// The ID of the flow at `position`, if that is TCP, UDP or SCTP.
    #[inline(always)]
    pub fn get(&self, position: usize) -> Option<[u8; 2 + ENCODED_LEN]> {
        // The last character stands for the added zero, where an ID has padding.
        let mut id = [b'='; 2 + ENCODED_LEN];
        id[..2].copy_from_slice(b"1:");
        id[2..][..ENCODED_LEN - 1].copy_from_slice(&self.encoded[position][..ENCODED_LEN - 1]);
        matches!(self.flows[position].protocol, 6 | 17 | 132).then_some(id)
    }
}

/// Writes what is hashed of a flow into a block of zeros.
#[inline(always)]
fn fill_block(block: &mut [u8; 64], flow: &Flow) {
    let ports = [flow.source_port, flow.destination_port];
    match (flow.source, flow.destination) {
        (IpAddr::V4(source), IpAddr::V4(destination)) => {
            let [lower, upper] = sorted([source.to_bits(), destination.to_bits()], ports);
            let addresses = [lower.0.to_be_bytes(), upper.0.to_be_bytes()];
            write_fields(
                block,
                addresses.as_flattened(),
                flow.protocol,
                [lower.1, upper.1],
            );
        }
        (IpAddr::V6(source), IpAddr::V6(destination)) => {
            let [lower, upper] = sorted([source.to_bits(), destination.to_bits()], ports);
            let addresses = [lower.0.to_be_bytes(), upper.0.to_be_bytes()];
            write_fields(
                block,
                addresses.as_flattened(),
                flow.protocol,
                [lower.1, upper.1],
            );
        }
        _ => unreachable!("both ends of a flow are of one family"),
    }
}

/// A flow's two ends, the lower one first.
#[inline(always)]
fn sorted<A: Copy + Ord>(addresses: [A; 2], ports: [u16; 2]) -> [(A, u16); 2] {
    let ends = [(addresses[0], ports[0]), (addresses[1], ports[1])];
    let lower = usize::from(ends[0] > ends[1]);
    [ends[lower], ends[1 - lower]]
}

/// Writes the fields that are hashed, and then what ends every message of SHA-1: a set bit, zeros,
/// and the length in bits.
#[inline(always)]
fn write_fields(block: &mut [u8; 64], addresses: &[u8], protocol: u8, ports: [u16; 2]) {
    let seed = [0; 2];
    let ports = ports.map(u16::to_be_bytes);
    let mut len = 0;
    for field in [&seed, addresses, &[protocol, 0], ports.as_flattened()] {
        block[len..][..field.len()].copy_from_slice(field);
        len += field.len();
    }
    block[len] = 0x80;
    block[56..].copy_from_slice(&(8 * len as u64).to_be_bytes());
}

#[cfg(test)]
mod tests {
    use sha1::{Digest, Sha1};

    use super::*;
    use crate::Timestamp;
    use crate::base::address::Address;
    use crate::pipeline::EndReason;

    fn flow(protocol: u8, addresses: [IpAddr; 2], ports: [u16; 2]) -> Flow {
        Flow {
            start: Timestamp::UNKNOWN,
            end: Timestamp::UNKNOWN,
            protocol,
            source: addresses[0],
            source_port: ports[0],
            destination: addresses[1],
            destination_port: ports[1],
            packets: 1,
            bytes: 60,
            reverse_packets: 0,
            reverse_bytes: 0,
            tcp_flags: 0,
            blocked_packets: 0,
            end_reason: EndReason::End,
            lists: None,
            sent: None,
        }
    }

    /// The slow, obvious twin.
    fn plain_id(flow: &Flow) -> String {
        let mut ends = [
            (flow.source, flow.source_port),
            (flow.destination, flow.destination_port),
        ];
        ends.sort();
        let mut input = vec![0, 0];
        for (address, _) in ends {
            match address {
                IpAddr::V4(address) => input.extend(address.octets()),
                IpAddr::V6(address) => input.extend(address.octets()),
            }
        }
        input.extend([flow.protocol, 0]);
        input.extend(ends.iter().flat_map(|(_, port)| port.to_be_bytes()));
        format!("1:{}", STANDARD.encode(Sha1::digest(input)))
    }

    #[test]
    fn both_directions_give_the_id_of_the_specification() {
        let (a, b) = ([128, 232, 110, 120].into(), [66, 35, 250, 204].into());
        let flows = [
            flow(6, [a, b], [34855, 80]),
            flow(6, [b, a], [80, 34855]),
            flow(1, [a, b], [0, 0]),
        ];
        let ids = CommunityIds::of(&flows);
        let expected = Some(*b"1:LQU9qZlK+B5F3KDmev6m5PMibrg=");
        assert_eq!([0, 1, 2].map(|at| ids.get(at)), [expected, expected, None]);
    }

    #[test]
    fn ids_in_batches_agree_with_plain_ones() {
        let mut rng = fastrand::Rng::with_seed(6);
        for len in 0..=BATCH {
            let random_flow = |_| {
                // Short numbers make some addresses equal, so that the ports decide the order.
                let shift = [0, 127][rng.usize(..2)];
                let numbers = [rng.u128(..) >> shift, rng.u128(..) >> shift];
                let addresses = match rng.bool() {
                    true => numbers.map(Address::ip),
                    false => numbers.map(|number| (number as u32).ip()),
                };
                let protocol = [6, 17, 132][rng.usize(..3)];
                flow(protocol, addresses, [rng.u16(..), rng.u16(..)])
            };
            let flows = Vec::from_iter((0..len).map(random_flow));
            let ids = CommunityIds::of(&flows);
            for (position, flow) in flows.iter().enumerate() {
                assert_eq!(ids.get(position).unwrap(), plain_id(flow).as_bytes());
            }
        }
    }
}
