//! The usual frame, read without a branch on its content: IPv4 without options, over Ethernet with
//! at most one VLAN tag.
//!
//! Tagged, untagged and IPv6 frames come in no order that a branch predictor could learn. So the
//! fields are read from every frame as if it were usual, and a flag says whether it was.

use std::hint::select_unpredictable;

use super::headers::{Plain, packed_flags};
use super::{LinkType, Transport};

/// The Ethernet header, a tag, the IPv4 header, and a TCP header up to its flags.
const WINDOW: usize = 14 + 4 + 20 + 14;

pub(crate) struct FastPath<'a> {
    /// When false, the rest means nothing, and the frame is for [`decode`](super::decode).
    pub applies: bool,
    /// From the EtherType before the IP header.
    bytes: &'a [u8; WINDOW - 16],
}

impl<'a> FastPath<'a> {
    #[inline(always)]
    pub fn new(link: LinkType, frame: &'a [u8]) -> Self {
        let frame = frame
            .first_chunk::<WINDOW>()
            .filter(|_| link == LinkType::ETHERNET)
            .unwrap_or(&[0; WINDOW]);
        let start = 12 + 4 * usize::from(frame[12..14] == [0x81, 0]);
        let bytes = frame[start..].first_chunk().unwrap_or(&[0; _]);
        Self {
            applies: u32::from_be_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]) >> 8
                == 0x08_00_45,
            bytes,
        }
    }

    /// A field of the IP packet.
    #[inline(always)]
    fn field<const N: usize>(&self, at: usize) -> [u8; N] {
        *self.bytes[2 + at..].first_chunk().unwrap_or(&[0; N])
    }

    #[inline(always)]
    pub fn addresses(&self) -> [u32; 2] {
        [
            u32::from_be_bytes(self.field(12)),
            u32::from_be_bytes(self.field(16)),
        ]
    }

    /// Whether it is no fragment, and long enough to show any ports and flags that it has.
    #[inline(always)]
    pub fn shows_all(&self) -> bool {
        self.applies & (u16::from_be_bytes(self.field(6)) & 0x3fff == 0) & (self.length() >= 34)
    }

    #[inline(always)]
    fn length(&self) -> u16 {
        u16::from_be_bytes(self.field(2))
    }

    #[inline(always)]
    pub fn hop_limit(&self) -> u8 {
        self.field::<1>(8)[0]
    }

    #[inline(always)]
    pub fn plain(&self) -> Plain {
        Plain {
            protocol: self.field::<1>(9)[0],
            ports: [self.field(20), self.field(22)].map(u16::from_be_bytes),
            flags: packed_flags(self.field::<1>(33)[0]),
            length: self.length(),
        }
    }

    #[inline(always)]
    pub fn transport(&self) -> Transport {
        // A length of zero wraps round to the largest, and a later fragment has no header.
        let last = u16::from_be_bytes(self.field(2)).wrapping_sub(1);
        let last = select_unpredictable(u16::from_be_bytes(self.field(6)) & 0x1fff == 0, last, 0);
        let ports = select_unpredictable(last >= 23, u32::from_be_bytes(self.field(20)), 0);
        Transport::masked(
            self.field::<1>(9)[0],
            ports,
            select_unpredictable(last >= 33, u16::from_be_bytes(self.field(32)), 0),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::packet::{Ip, decode};

    #[test]
    fn agrees_with_the_general_parser_wherever_it_applies() {
        let (mut rng, mut applied) = (fastrand::Rng::with_seed(8), 0);
        for _ in 0..200_000 {
            let mut frame = [
                vec![2; 12],
                [0x81, 0, 0, 7].repeat(rng.usize(..3)),
                vec![
                    8,
                    0,
                    0x45,
                    0,
                    0,
                    rng.u8(..50),
                    0,
                    0,
                    rng.u8(..3) << 5,
                    0,
                    64,
                ],
            ]
            .concat();
            frame.push([6, 17, 132, 1][rng.usize(..4)]);
            frame.extend(std::iter::repeat_with(|| rng.u8(..)).take(60));
            frame[rng.usize(12..40)] = rng.u8(..);
            frame.truncate(rng.usize(40..80));
            let usual = FastPath::new(LinkType::ETHERNET, &frame);
            if usual.applies {
                let Ok(Ip::V4(ip)) = decode(LinkType::ETHERNET, &frame, false) else {
                    panic!("{frame:x?}")
                };
                assert_eq!(
                    (usual.addresses(), usual.transport()),
                    (ip.addresses(), ip.transport()),
                    "{frame:x?}"
                );
                applied += 1;
            }
            assert!(!FastPath::new(LinkType::RAW, &frame).applies);
        }
        assert!(applied > 50_000);
    }
}
