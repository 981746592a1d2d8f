//! The addresses that a resolver's log has backwards: those of a reverse lookup, such as
//! `1.2.0.192.in-addr.arpa`, and those of a question to a DNS blocklist.

use std::net::Ipv6Addr;

use crate::list::syntax::vocabulary::is_any;

/// An IPv6 address has 32 labels of one digit, each with its dot.
const IPV6_LABELS_LEN: usize = 64;
const MAX_ZONE_LEN: usize = 100;
/// These words mark a blocklist's zone.
const BLOCKLIST_WORDS: [&str; 8] = [
    "dnsbl",
    "rbl",
    "zen",
    "spamhaus",
    "barracudacentral",
    "senderscore",
    "dnswl",
    "hostkarma",
];

/// The order in which an address's numbers are written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Order {
    /// This is the usual order. Domains such as `nip.io` have it too.
    Forwards,
    Backwards,
    /// A word that ends in `bl` may mark a blocklist's zone, and may be a provider's or a town's.
    Either,
}

/// The order of an address in a host name that goes on with `text`.
pub(super) fn order_before(text: &[u8]) -> Order {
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
    let words = || zone.split(|byte| b".-".contains(byte));
    let first_label = labels().next().unwrap_or_default();
    // A file's name, such as `192.0.2.1.rbl.log`, has fewer labels than a blocklist's zone.
    let may_be_zone = labels().count() >= 3;
    // Resolvers mix the case of a question's letters.
    let ends_in_bl = |word: &[u8]| matches!(word, [.., b'b' | b'B', b'l' | b'L']);
    if is_any(first_label, &["in-addr", "ip6"])
        || may_be_zone && words().any(|word| is_any(word, &BLOCKLIST_WORDS))
    {
        Order::Backwards
    } else if may_be_zone && words().any(ends_in_bl) {
        Order::Either
    } else {
        Order::Forwards
    }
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
    let is_in_zone = order_before(zone) != Order::Forwards;
    (!has_more_digits && is_in_zone).then_some(Ipv6Addr::from_bits(bits))
}
