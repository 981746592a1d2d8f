//! Community ID version 1 with seed 0, by which flow rows join with Zeek's and Suricata's.

use std::net::IpAddr;

use base64::Engine;
use sha1::{Digest, Sha1};

/// The ID of a TCP, UDP or SCTP flow, written into `text`.
pub(super) fn community_id(
    protocol: u8,
    addresses: [IpAddr; 2],
    ports: [u16; 2],
    text: &mut String,
) -> Option<&str> {
    if !matches!(protocol, 6 | 17 | 132) {
        return None;
    }
    let order = if (addresses[0], ports[0]) <= (addresses[1], ports[1]) {
        [0, 1]
    } else {
        [1, 0]
    };
    let mut hash = Sha1::new_with_prefix([0, 0]);
    for side in order {
        match addresses[side] {
            IpAddr::V4(address) => hash.update(address.octets()),
            IpAddr::V6(address) => hash.update(address.octets()),
        }
    }
    hash.update([protocol, 0]);
    order
        .into_iter()
        .for_each(|side| hash.update(ports[side].to_be_bytes()));
    text.replace_range(.., "1:");
    base64::engine::general_purpose::STANDARD.encode_string(hash.finalize(), text);
    Some(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_directions_give_the_id_of_the_specification() {
        let (a, b) = ([128, 232, 110, 120].into(), [66, 35, 250, 204].into());
        for (addresses, ports) in [([a, b], [34855, 80]), ([b, a], [80, 34855])] {
            assert_eq!(
                community_id(6, addresses, ports, &mut "old".into()),
                Some("1:LQU9qZlK+B5F3KDmev6m5PMibrg=")
            );
        }
        assert_eq!(community_id(1, [a, b], [0, 0], &mut String::new()), None);
    }
}
