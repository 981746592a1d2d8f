//! The hosts, prefixes and ranges that a text mentions, defanged or not.

use std::net::IpAddr;
use std::ops::Range;

use itertools::Itertools;

use super::blocks::Scanner;
use super::escapes::blank_escapes;
use super::versions::may_be_version;
use crate::base::address::{Address, IpRange};
use crate::list::syntax::defang::{Refanged, refanged};
use crate::list::syntax::token;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::list) struct Mention {
    pub entry: IpRange,
    pub is_defanged: bool,
}

/// Returns the mentions in the order of the text. Netmasks and the address that stands for any are
/// left out.
pub(in crate::list) fn mentions(text: &[u8]) -> Vec<Mention> {
    if !token::may_hold_address(text) && text.is_ascii() {
        return Vec::new();
    }
    let mut refanged = refanged(text);
    blank_escapes(&mut refanged.text);
    end_sentences(&mut refanged);
    let text = &*refanged.text;
    let mut found: Vec<Mention> = Vec::new();
    let mut previous_end = 0;
    for (place, address, span) in addresses(text) {
        let (before, after) = (&text[..span.start], &text[span.end..]);
        // In a URL, the defanged mark may be the colon before the port.
        let is_defanged = refanged.has_mark_in(span.start..span.end + 1)
            || refanged.has_defanged_scheme(span.start);
        let is_no_host = match address {
            IpAddr::V4(v4) => {
                matches!(v4.octets()[0], 0 | 255) || !is_defanged && may_be_version(text, place, v4)
            }
            // Source code is full of words such as `::Add`, which no network has.
            IpAddr::V6(v6) => !matches!(v6.octets()[0], 0x20..0x40 | 0xfc..=0xff),
        };
        if is_no_host || is_broken_network(before, address, after) {
            continue;
        }
        let gap = text.get(previous_end..span.start).unwrap_or_default();
        previous_end = span.end;
        match found.last_mut() {
            Some(last) if let Some(range) = range(last.entry, gap, address) => last.entry = range,
            _ => {
                let entry = network(before, address, after).unwrap_or(address.into());
                found.push(Mention { entry, is_defanged });
            }
        }
    }
    found
}

/// Blanks the dot that ends a sentence after a defanged address. A plain dot and one word, as in
/// `192.0.2[.]1.then`, don't make the address a host name.
fn end_sentences(Refanged { text, marks }: &mut Refanged<'_>) {
    for &mark in marks.iter() {
        let dot = span_around(text, mark, is_of_ipv4).end.saturating_sub(1);
        let word = &text[span_around(text, dot + 1, |byte| byte.is_ascii_alphanumeric()).end..];
        let has_more_labels = matches!(word, [b'.' | b'-', b'a'..=b'z', ..]);
        if text[dot] == b'.' && marks.binary_search(&dot).is_err() && !has_more_labels {
            text.to_mut()[dot] = b' ';
        }
    }
}

/// Whether a text has a word that is defanged like an address but is none, such as `192.0.2[.]256`, a
/// network with an impossible length, or a range with a shortened end.
pub(in crate::list) fn has_broken_address(text: &[u8]) -> bool {
    let refanged = refanged(text);
    let text = &*refanged.text;
    let is_broken = |(_, address, span): (usize, IpAddr, Range<usize>)| {
        let (before, after) = (&text[..span.start], &text[span.end..]);
        is_broken_network(before, address, after) || is_short_end(after)
    };
    if memchr::memchr2(b'/', b'-', text).is_some()
        && token::may_hold_address(text)
        && addresses(text).any(is_broken)
    {
        return true;
    }
    let word_at = |&mark: &usize| &refanged.text[span_around(&refanged.text, mark, is_of_ipv4)];
    let mut words = refanged
        .marks
        .iter()
        .map(word_at)
        .map(|word| word.strip_suffix(b".").unwrap_or(word));
    words.any(|word| token::is_broken_entry(word) && token::entry(word).is_err())
}

/// Whether an address that ends in zero has a length that no prefix has, as in `192.0.2.0/33`.
/// Taking it for one host would hide that its network was not searched for. After any other
/// address, the number may be a port.
fn is_broken_network(before: &[u8], address: IpAddr, after: &[u8]) -> bool {
    let (last_byte, max_len) = match address {
        IpAddr::V4(address) => (address.octets()[3], 32),
        IpAddr::V6(address) => (address.octets()[15], 128),
    };
    let mut words = after.split(|byte| !byte.is_ascii_alphanumeric() && *byte != b'/');
    let digits = words.next().and_then(|word| word.strip_prefix(b"/"));
    let len = digits.and_then(|digits| token::decimal(digits, 3));
    last_byte == 0 && !before.ends_with(b"//") && len.is_some_and(|len| len > max_len)
}

/// Whether the text after an address is like the `-70` of `192.0.2.60-70`. That may end a range, or be a port.
fn is_short_end(after: &[u8]) -> bool {
    let Some(rest) = after.strip_prefix(b"-") else {
        return false;
    };
    let mut words = rest.split(|byte| !byte.is_ascii_alphanumeric() && !b".:".contains(byte));
    let end = words.next().unwrap_or_default();
    let numbers = end
        .strip_suffix(b".")
        .unwrap_or(end)
        .split(|&byte| byte == b'.');
    let is_octet = |number: &[u8]| token::decimal(number, 3).is_some_and(|value| value <= 255);
    numbers.clone().count() < 4 && numbers.clone().all(is_octet)
}

/// Each address with the place of one of its bytes, and the run of its characters.
fn addresses(text: &[u8]) -> impl Iterator<Item = (usize, IpAddr, Range<usize>)> {
    let mut scanner = Scanner::default();
    scanner.scan(text);
    let is_of_ipv6 = |byte: u8| byte.is_ascii_hexdigit() || byte == b':';
    let v4 = scanner.v4.places.into_iter().zip(scanner.v4.addresses);
    let v6 = scanner.v6.places.into_iter().zip(scanner.v6.addresses);
    let v4 = v4.map(|(place, address)| (place, address.ip(), span_around(text, place, is_of_ipv4)));
    let v6 = v6.map(|(place, address)| (place, address.ip(), span_around(text, place, is_of_ipv6)));
    v4.chain(v6)
        .sorted_by_key(|found| found.0)
        .dedup_by(|a, b| a.2 == b.2)
}

fn is_of_ipv4(byte: u8) -> bool {
    byte.is_ascii_digit() || byte == b'.'
}

fn span_around(text: &[u8], place: usize, is_part: impl Fn(u8) -> bool) -> Range<usize> {
    const LONGEST: usize = 45;
    let before = text[..place]
        .iter()
        .rev()
        .take(LONGEST)
        .take_while(|&&byte| is_part(byte))
        .count();
    let after = text[place..]
        .iter()
        .take(LONGEST)
        .take_while(|&&byte| is_part(byte))
        .count();
    place - before..place + after
}

/// Two addresses with a dash between them are a range only if they are near each other. With
/// `through` they must be nearer still, since traffic may also go from one host through another.
fn range(first: IpRange, gap: &[u8], last: IpAddr) -> Option<IpRange> {
    let [v4_len, v6_len] = match str::from_utf8(gap.trim_ascii()).ok()? {
        "-" | "–" => [16, 32],
        "through" => [24, 120],
        _ => return None,
    };
    let near = IpRange::around(last, if last.is_ipv4() { v4_len } else { v6_len });
    IpRange::between(first.host()?, last).filter(|range| near.contains(range.first()))
}

/// A number after a slash is a prefix length, unless it is more likely the path of a URL.
fn network(before: &[u8], address: IpAddr, after: &[u8]) -> Option<IpRange> {
    let after = after
        .strip_prefix(b"/")
        .filter(|_| !before.ends_with(b"//"))?;
    let (digits, rest) = after.split_at(
        after
            .iter()
            .take_while(|byte| byte.is_ascii_digit())
            .count(),
    );
    let goes_on = match rest {
        [b'.' | b'-' | b'_', next, ..] => next.is_ascii_alphanumeric(),
        [next, ..] => next.is_ascii_alphabetic() || b"/?".contains(next),
        [] => false,
    };
    let len = u8::try_from(token::decimal(digits, 3)?).ok()?;
    let network = token::prefix_of(address, len).ok()?;
    let is_plausible = network.first() == address || len >= if address.is_ipv4() { 24 } else { 48 };
    (is_plausible && !goes_on).then_some(network)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_escape_parts_an_address_from_the_word_before_it() {
        let text = br"wget%20192.0.2.1/x?u=http%3A%2F%2F192.0.2.2%2Fx \x22192.0.2.3\x22 a#0112001:db8::4#011 a\n192.0.2.5";
        let found = mentions(text).iter().map(|found| found.entry).join(" ");
        assert_eq!(found, "192.0.2.1 192.0.2.2 192.0.2.3 2001:db8::4 192.0.2.5");
    }
}
