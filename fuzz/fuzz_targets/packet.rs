//! Two bytes of link type, then a frame.

#![no_main]

use bloomgate::packet::LinkType;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some((link, frame)) = input.split_first_chunk() {
        bloomgate::internals::parse_every_way(LinkType(u16::from_le_bytes(*link)), frame);
    }
});
