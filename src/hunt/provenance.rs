//! The comment that says where a packet of the evidence came from. It also tells evidence from a
//! sensor's capture.

use std::io::{self, Read};

const BEFORE_NUMBER: &str = ", frame ";
const SECTION_BLOCK: u32 = 0x0a0d_0d0a;
const INTERFACE_BLOCK: u32 = 1;
const PACKET_BLOCK: u32 = 6;
/// A file that starts with a longer block is taken for a sensor's capture.
const MAX_BLOCK_LEN: u32 = 1 << 20;

pub(super) fn comment(capture: &str, frame: u64) -> String {
    format!("{capture}{BEFORE_NUMBER}{frame}")
}

/// True if the file is a pcapng whose first packet has such a comment. The bytes that are read
/// from `file` are added to `start`.
pub(super) fn is_evidence(file: &mut impl Read, start: &mut Vec<u8>) -> io::Result<bool> {
    const HEADER_LEN: u32 = 8;
    for wanted in [SECTION_BLOCK, INTERFACE_BLOCK, PACKET_BLOCK] {
        let at = start.len();
        file.take(HEADER_LEN.into()).read_to_end(start)?;
        let Ok(header) = bytemuck::try_pod_read_unaligned::<[u32; 2]>(&start[at..]) else {
            return Ok(false);
        };
        let [kind, len] = header.map(u32::from_le);
        if kind != wanted || !(HEADER_LEN..=MAX_BLOCK_LEN).contains(&len) {
            return Ok(false);
        }
        file.take((len - HEADER_LEN).into()).read_to_end(start)?;
    }
    // After the comment come zeros, and then four bytes that repeat the block's length.
    let text = String::from_utf8_lossy(&start[..start.len() - 4]);
    let parts = text.trim_end_matches('\0').rsplit_once(BEFORE_NUMBER);
    Ok(parts.is_some_and(|(_, number)| number.parse::<u64>().is_ok()))
}
