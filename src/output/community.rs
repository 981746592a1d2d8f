//! Community ID version 1 with seed 0, by which flow rows join with Zeek's and Suricata's.

use std::net::IpAddr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sha1::{Digest, Sha1};

/// The ID of a TCP, UDP or SCTP flow: `1:`, and a SHA-1 hash in base64.
#[inline(always)]
pub(super) fn community_id(
    protocol: u8,
    addresses: [IpAddr; 2],
    ports: [u16; 2],
) -> Option<[u8; 30]> {
    const SEED_LEN: usize = 2;
    if !matches!(protocol, 6 | 17 | 132) {
        return None;
    }
    let lower = usize::from((addresses[0], ports[0]) > (addresses[1], ports[1]));
    let order = [lower, 1 - lower];
    let mut input = [0; SEED_LEN + 2 * 16 + 2 + 2 * 2];
    let mut len = SEED_LEN;
    let mut push = |bytes: &[u8]| {
        input[len..][..bytes.len()].copy_from_slice(bytes);
        len += bytes.len();
    };
    for side in order {
        match addresses[side] {
            IpAddr::V4(address) => push(&address.octets()),
            IpAddr::V6(address) => push(&address.octets()),
        }
    }
    push(&[protocol, 0]);
    for side in order {
        push(&ports[side].to_be_bytes());
    }
    let mut id = [0; 30];
    id[..2].copy_from_slice(b"1:");
    STANDARD
        .encode_slice(Sha1::digest(&input[..len]), &mut id[2..])
        .ok()?;
    Some(id)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_directions_give_the_id_of_the_specification() {
        let (a, b) = ([128, 232, 110, 120].into(), [66, 35, 250, 204].into());
        for (addresses, ports) in [([a, b], [34855, 80]), ([b, a], [80, 34855])] {
            assert_eq!(
                community_id(6, addresses, ports),
                Some(*b"1:LQU9qZlK+B5F3KDmev6m5PMibrg=")
            );
        }
        assert_eq!(community_id(1, [a, b], [0, 0]), None);
    }
}
