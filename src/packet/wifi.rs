//! 802.11 data frames, bare or behind a radiotap header.

use super::ether::{self, LLC};
use super::{Decoded, Skip, after, be16, bytes};

pub(super) fn radiotap(data: &[u8]) -> Decoded<'_> {
    const HAS_TIMER: u32 = 1;
    const HAS_FLAGS: u32 = 2;
    const MORE_WORDS: u32 = 1 << 31;
    const PADDED: u8 = 0x20;
    let len = usize::from(u16::from_le_bytes(bytes(data, 2)?));
    let (header, rest) = data.split_at_checked(len).ok_or(Skip::Truncated)?;
    let word = |at| {
        bytes(header, at)
            .map(u32::from_le_bytes)
            .map_err(|_| Skip::Malformed)
    };
    let present = word(4)?;
    let mut at = 8;
    while word(at - 4)? & MORE_WORDS != 0 {
        at += 4;
    }
    if present & HAS_TIMER != 0 {
        at = at.next_multiple_of(8) + 8;
    }
    frame(
        rest,
        present & HAS_FLAGS != 0 && header.get(at).is_some_and(|flags| flags & PADDED != 0),
    )
}

/// With `padded`, the driver has aligned the body to four bytes.
pub(super) fn frame(data: &[u8], padded: bool) -> Decoded<'_> {
    const NO_BODY: u8 = 0x40;
    const QOS: u8 = 0x80;
    const BOTH_WAYS: u8 = 0x03;
    const PROTECTED: u8 = 0x40;
    const HT_CONTROL: u8 = 0x80;
    const AGGREGATE: u8 = 0x80;
    const SNAP: [u8; 3] = [0xaa, 0xaa, 0x03];

    let [kind, flags] = bytes(data, 0)?;
    if kind & 0x0f != 0x08 || kind & NO_BODY != 0 {
        return Err(Skip::NotIp);
    }
    let later_fragment = bytes::<1>(data, 22)?[0] & 0x0f != 0;
    let mut len: usize = if flags & BOTH_WAYS == BOTH_WAYS {
        30
    } else {
        24
    };
    let mut aggregate = false;
    if kind & QOS != 0 {
        aggregate = bytes::<1>(data, len)?[0] & AGGREGATE != 0;
        len += if flags & HT_CONTROL != 0 { 6 } else { 2 };
    }
    let mut body = after(data, if padded { len.next_multiple_of(4) } else { len })?;
    if flags & PROTECTED != 0 {
        return Err(Skip::Encrypted);
    }
    if later_fragment {
        return Err(Skip::Unsupported);
    }
    if aggregate && !body.starts_with(&SNAP) {
        // A frame gets one verdict, which is that of its first subframe.
        let subframe = after(body, 14)?;
        body = &subframe[..subframe.len().min(be16(body, 12)?.into())];
    }
    // A mesh control field has up to two more addresses. Some drivers pad without saying so.
    let skipped = match body {
        [addresses @ 0..=2, ..] if kind & QOS != 0 => [6 + 6 * usize::from(*addresses), 2],
        _ => [0, 2],
    };
    let snap = skipped
        .into_iter()
        .filter_map(|len| body.get(len..))
        .find(|rest| rest.starts_with(&SNAP));
    ether::by_type(LLC, snap.unwrap_or(body))
}
