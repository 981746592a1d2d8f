//! The header of HAProxy's PROXY protocol, which a load balancer puts before its client's bytes.
//!
//! The protocol has the sender write the header at once, so its start is never in pieces.

const VERSION_2_MARK: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";
/// The longest line of version 1, with its end.
const MAX_LINE_LEN: usize = 107;

/// The length of the header that the bytes begin with. It may reach beyond them.
#[inline(always)]
pub(in crate::names) fn header_len(bytes: &[u8]) -> Option<usize> {
    if let Some(rest) = bytes.strip_prefix(VERSION_2_MARK) {
        let &[_command, _family, high, low] = rest.first_chunk()?;
        return Some(VERSION_2_MARK.len() + 4 + usize::from(u16::from_be_bytes([high, low])));
    }
    if !bytes.starts_with(b"PROXY TCP") && !bytes.starts_with(b"PROXY UNKNOWN") {
        return None;
    }
    let end = memchr::memchr(b'\n', &bytes[..bytes.len().min(MAX_LINE_LEN)])?;
    Some(end + 1)
}
