//! Whether the text around a dot or a colon is an address, or something that looks like one.

use std::net::Ipv6Addr;

use super::reverse::{Order, order_before};
use crate::base::cpu::Isa;
use crate::list::syntax::quick::leading_ipv4;
use crate::list::syntax::vocabulary::is_any;

/// The longest IPv6 address, with a port and some punctuation on each side.
const MAX_IPV6_LEN: usize = 64;
/// What follows one of these words is an address, and no version.
const ADDRESS_WORDS: [&str; 14] = [
    "ip",
    "src",
    "dst",
    "srcip",
    "dstip",
    "clientip",
    "remoteip",
    "addr",
    "address",
    "host",
    "rhost",
    "peer",
    "source",
    "destination",
];
/// Hardly any version has three numbers of this size, and nine in ten addresses have.
const LARGE_NUMBER: u8 = 32;

/// What to do with a text that may be an address, and may be something else.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum InDoubt {
    /// A list leaves such a text out, since a wrong entry blocks someone.
    #[default]
    Leave,
    /// A search takes such a text, since a missed line is a wrong all-clear.
    Take,
}

/// The IPv4 address whose first dot is at `dot`, and the order in which its numbers are written.
#[inline(always)]
pub(super) fn ipv4_at(
    isa: Isa,
    text: &[u8],
    dot: usize,
    in_doubt: InDoubt,
) -> Option<(u32, Order)> {
    let digits = text[..dot]
        .iter()
        .rev()
        .take(4)
        .take_while(|byte| byte.is_ascii_digit())
        .count();
    let (before, rest) = text.split_at(dot - digits);
    let (address, len) = match rest.first_chunk() {
        Some(window) => isa.dotted_quad(window)?,
        None => leading_ipv4(rest)?,
    };
    let after = &rest[len..];
    let touches_after = match after {
        [b'.', next, ..] | [next, ..] => next.is_ascii_alphanumeric(),
        [] => false,
    };
    let touches_before = match before {
        [.., last, b'.'] | [.., last] => last.is_ascii_alphanumeric(),
        [] => false,
    };
    match in_doubt {
        _ if !touches_before && !touches_after => Some((address, Order::Forwards)),
        InDoubt::Leave if touches_before || !starts_sentence(after) => None,
        InDoubt::Leave => Some((address, Order::Forwards)),
        InDoubt::Take => joined_ipv4(before, address, after),
    }
}

/// Whether a text is like `.Then`, where a space is missing after a sentence.
fn starts_sentence(text: &[u8]) -> bool {
    matches!(text, [b'.', b'A'..=b'Z', ..])
}

/// The address that a search sees in four numbers that are joined to the text on either side.
#[inline(never)]
fn joined_ipv4(before: &[u8], address: u32, after: &[u8]) -> Option<(u32, Order)> {
    let order = match after {
        [b'.', zone @ ..] if !matches!(zone, [b'0'..=b'9', ..]) => order_before(zone),
        _ => Order::Forwards,
    };
    if order != Order::Forwards {
        let follows_number = matches!(before, [.., b'0'..=b'9', b'.']);
        return (!follows_number).then_some((address, order));
    }
    let may_start = match before {
        [.., last, b'.'] if last.is_ascii_alphanumeric() => may_precede_ipv4(before),
        [.., last] if last.is_ascii_alphanumeric() => is_no_version(before, address),
        _ => true,
    };
    let may_end = match after {
        _ if starts_sentence(after) => true,
        [b'.', next, ..] if next.is_ascii_alphanumeric() => may_follow_ipv4(before, &after[1..]),
        // The title of the next field follows in an event of Windows that has lost its line ends.
        [b'A'..=b'Z', b'a'..=b'z', ..] => true,
        [next, ..] if next.is_ascii_alphabetic() => is_no_version(before, address),
        _ => true,
    };
    (may_start && may_end).then_some((address, order))
}

/// Whether numbers that touch a letter are an address, by the word before them or by their size.
/// Versions touch letters too, as in `Python3.9.1.2` and `1.1.1.1a`.
fn is_no_version(before: &[u8], address: u32) -> bool {
    let text = trim_end(before, |byte| b" _-=:\"".contains(&byte));
    let word = &text[trim_end(text, |byte| byte.is_ascii_alphabetic()).len()..];
    let large_numbers = address
        .to_be_bytes()
        .into_iter()
        .filter(|&number| number >= LARGE_NUMBER);
    let is_product = text.len() == before.len() && word.first().is_some_and(u8::is_ascii_uppercase);
    let may_lead_version = is_product || is_any(word, &["v", "ver"]);
    is_any(word, &ADDRESS_WORDS) || large_numbers.count() >= 3 && !may_lead_version
}

/// Whether a text ends in a word and a dot, as `ipAdEntAddr.` does. A library's `.so.` doesn't
/// count, since a version follows it.
fn may_precede_ipv4(text: &[u8]) -> bool {
    let ends_in_word =
        matches!(text, [.., a, b, b'.'] if a.is_ascii_alphabetic() && b.is_ascii_alphabetic());
    ends_in_word && !text.ends_with(b".so.")
}

/// Whether an address may stand before a dot and `rest`. That may be a port, a service, a domain or
/// the rest of a file's name.
fn may_follow_ipv4(before: &[u8], rest: &[u8]) -> bool {
    let digits = rest
        .iter()
        .take(MAX_IPV6_LEN)
        .take_while(|byte| byte.is_ascii_digit());
    match digits.count() {
        // A package is named like `library-1.2.3.4.jar`.
        0 => !ends_like_package(before),
        // Two more numbers make an object identifier.
        len => !matches!(rest[len..], [b'.', b'0'..=b'9', ..]),
    }
}

fn ends_like_package(text: &[u8]) -> bool {
    matches!(text, [.., letter, b'-'] if letter.is_ascii_alphabetic())
}

/// `text` without the bytes at its end that `is_trimmed` picks. It loses no more than an address's length.
pub(super) fn trim_end(text: &[u8], is_trimmed: impl Fn(u8) -> bool) -> &[u8] {
    let trimmed = text
        .iter()
        .rev()
        .take(MAX_IPV6_LEN)
        .take_while(|&&byte| is_trimmed(byte))
        .count();
    &text[..text.len() - trimmed]
}

/// A run of the characters that an IPv6 address has.
pub(super) struct Ipv6Run<'a> {
    text: &'a str,
    follows_word: bool,
    precedes_word: bool,
    /// True if a letter follows, so that the letters at the run's end may belong to that word.
    precedes_letter: bool,
}

/// The run that has a colon at `colon`, and where that run ends.
pub(super) fn ipv6_run_at(text: &[u8], colon: usize) -> (Option<Ipv6Run<'_>>, usize) {
    let is_part = |byte: u8| byte.is_ascii_hexdigit() || byte == b':' || byte == b'.';
    let before = trim_end(&text[..colon], is_part);
    let end = colon
        + text[colon..]
            .iter()
            .take_while(|&&byte| is_part(byte))
            .count();
    let own = str::from_utf8(&text[before.len()..end])
        .ok()
        .filter(|own| own.len() <= MAX_IPV6_LEN);
    let run = own.map(|own| Ipv6Run {
        text: own,
        follows_word: before.last().is_some_and(u8::is_ascii_alphabetic),
        precedes_letter: text.get(end).is_some_and(u8::is_ascii_alphabetic),
        precedes_word: match text[end..] {
            [b'_', b'0'..=b'9', ..] | [] => false,
            [next, ..] => next.is_ascii_alphabetic() || next == b'_',
        },
    });
    (run, end)
}

impl<'a> Ipv6Run<'a> {
    /// The run without neighbouring words. It may include the end of a word such as `src:`, and the
    /// start of one such as `:failed`.
    pub fn without_words(&self) -> Option<&'a str> {
        let mut run = self.text;
        if self.follows_word {
            run = run.split_once(':')?.1;
        } else if !run.starts_with("::") {
            run = run.trim_start_matches('.');
            run = run.strip_prefix(':').unwrap_or(run);
        }
        if self.precedes_word {
            run = run.rsplit_once([':', '.'])?.0;
        }
        Some(run.trim_end_matches('.'))
    }

    /// The parts of the run that may be an address if a word is joined to it, as in `src2001:db8::1`
    /// and `2001:db8::1Destination`. Each letter at the run's end may belong to either of the two.
    pub fn without_joined_words(&self) -> impl Iterator<Item = &'a str> {
        const GROUP_LEN: usize = 4;
        let is_letter = |letter: char| letter.is_ascii_alphabetic();
        let first_colon = self.text.find(':').unwrap_or(0);
        let (word, own) = self.text.split_at(first_colon.saturating_sub(GROUP_LEN));
        let follows_word = word.ends_with(is_letter) || word.is_empty() && self.follows_word;
        let own = match follows_word {
            true => from_first_network(own),
            false if self.precedes_word => from_first_network(self.text),
            false => None,
        };
        own.into_iter().flat_map(move |own| {
            let shortest = match self.precedes_letter {
                true => own.trim_end_matches(is_letter).len(),
                false => own.trim_end_matches('.').len(),
            };
            (shortest..=own.len()).map(|len| &own[..len])
        })
    }
}

/// Parses a run as an address. A port at the end is left out if it can't be a part of the address.
pub(super) fn ipv6_in(run: &str) -> Option<Ipv6Addr> {
    let without_port = || {
        let (address, port) = run.rsplit_once([':', '.'])?;
        (port.is_empty() || port.parse::<u16>().is_ok())
            .then_some(address)?
            .parse()
            .ok()
    };
    // Eight pairs of digits are a hardware address.
    let is_hardware = run.len() == 23 && run.split(':').all(|group| group.len() == 2);
    let address: Ipv6Addr = run.parse().ok().or_else(without_port)?;
    (!is_hardware && !address.is_unspecified()).then_some(address)
}

/// The other addresses that a run may be. Its first groups may be other fields, as in
/// `12:2001:db8::1`, and its last group may be a port. `after` is the text that follows the run.
pub(super) fn doubtful_ipv6_in(run: &str, after: &[u8]) -> [Option<Ipv6Addr>; 2] {
    let Some(own) = from_first_network(run) else {
        return [None, None];
    };
    let without_fields = Some(own).filter(|own| own.len() < run.len());
    let has_own_port = after.starts_with(b"]:") || after.starts_with(b" port ");
    let without_port = own.trim_end_matches(':').rsplit_once([':', '.']);
    // One digit is far more likely the last group of a neighbour's address.
    let is_port = |port: &str| !port.starts_with('0') && matches!(port.parse::<u16>(), Ok(10..));
    let without_port = without_port.filter(|&(_, port)| is_port(port) && !has_own_port);
    [
        without_fields.and_then(ipv6_in),
        without_port.and_then(|(address, _)| address.parse().ok()),
    ]
}

/// Returns the rest of the run from the first group that starts a global, a unique local or a
/// link-local address.
fn from_first_network(mut run: &str) -> Option<&str> {
    loop {
        let (group, rest) = run.split_once([':', '.'])?;
        if let Ok(0x2000..0x4000 | 0xfc00..0xff00) = u16::from_str_radix(group, 16) {
            return Some(run);
        }
        run = rest;
    }
}
