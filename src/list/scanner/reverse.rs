//! The addresses that a resolver's log has backwards: those of a reverse lookup, such as
//! `1.2.0.192.in-addr.arpa`, and those of a question to a DNS blocklist.

use std::net::Ipv6Addr;

use crate::list::syntax::vocabulary::is_any;

/// An IPv6 address has 32 labels of one digit, each with its dot.
const IPV6_LABELS_LEN: usize = 64;
const MAX_ZONE_LEN: usize = 100;
/// These words mark a blocklist's zone, as do those that end in `bl`, such as `dnsbl`.
const BLOCKLIST_WORDS: [&str; 6] = [
    "zen",
    "spamhaus",
    "barracudacentral",
    "senderscore",
    "dnswl",
    "hostkarma",
];

/// Whether a text starts with a zone whose names are addresses written backwards. Other domains,
/// such as `nip.io`, have them forwards.
pub(super) fn starts_with_zone(text: &[u8]) -> bool {
    let is_of_name = |byte: &&u8| byte.is_ascii_alphanumeric() || b".-".contains(byte);
    let zone = &text[..text
        .iter()
        .take(MAX_ZONE_LEN)
        .take_while(is_of_name)
        .count()];
    let labels = || {
        zone.split(|&byte| byte == b'.')
            .filter(|label| !label.is_empty())
    };
    // Resolvers mix the case of a question's letters.
    let is_of_blocklist = |word: &[u8]| {
        matches!(word, [.., b'b' | b'B', b'l' | b'L']) || is_any(word, &BLOCKLIST_WORDS)
    };
    let mut words = zone.split(|byte| b".-".contains(byte));
    // A file's name, such as `192.0.2.1.rbl.log`, has fewer labels than a blocklist's zone.
    labels()
        .next()
        .is_some_and(|first| is_any(first, &["in-addr", "ip6"]))
        || labels().count() >= 3 && words.any(is_of_blocklist)
}

/// The IPv6 address whose labels have their first dot at `dot`.
#[cold]
pub(super) fn ipv6_at(text: &[u8], dot: usize) -> Option<Ipv6Addr> {
    let (labels, zone) = text[dot.checked_sub(1)?..].split_first_chunk::<IPV6_LABELS_LEN>()?;
    let mut bits = 0;
    for &[digit, separator] in labels.as_chunks().0.iter().rev() {
        let value = char::from(digit)
            .to_digit(16)
            .filter(|_| separator == b'.')?;
        bits = bits << 4 | u128::from(value);
    }
    let has_more_digits = zone.get(1) == Some(&b'.') && zone[0].is_ascii_digit();
    (!has_more_digits && starts_with_zone(zone)).then_some(Ipv6Addr::from_bits(bits))
}
