//! What one cell or one JSON string is, and how two of them make an entry together.

use std::net::{IpAddr, Ipv4Addr};

use super::defang::refanged;
use super::quick;
use super::token::{self, Reason};
use crate::base::address::IpRange;
use crate::list::spec::Pairing;

/// Only the start of a longer text is looked at, which is enough for a URL.
const MAX_VALUE_LEN: usize = 400;
pub(in crate::list) const ANYONE: Reason = "in a rule, this stands for any address";
pub(in crate::list) const AMONG_WORDS: Reason = "its address stands among other words";
pub(in crate::list) const TWO_HOSTS: Reason =
    "these are more likely two hosts than a range; write a range as A-B";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::list) enum Value {
    Entry(IpRange),
    /// The host of a URL, or an entry behind a tag such as `Ip:`.
    Within(IpRange),
    /// The text was plainly meant as an entry, but is not valid.
    Broken(Reason),
    /// A host name, or a URL with one.
    Name,
    Other,
}

impl Value {
    #[inline]
    pub fn of(text: &[u8]) -> Self {
        match quick::entry(text) {
            Some(entry) => Self::Entry(entry),
            None => Self::of_unusual(text),
        }
    }

    /// Reads a cell or a member. Its row or object may be a rule, in which a /0 stands for any
    /// address and is no entry.
    #[inline]
    pub fn in_record(text: &[u8]) -> Self {
        match Self::of(text) {
            Self::Entry(entry) if entry.prefix_len() == Some(0) => Self::Broken(ANYONE),
            value => value,
        }
    }

    fn of_unusual(text: &[u8]) -> Self {
        // No entry holds a byte beyond ASCII, so this also takes off typographic quotes and spaces.
        let is_content = |byte: &u8| byte.is_ascii_graphic() && !b"'`".contains(byte);
        let start = text.iter().position(is_content).unwrap_or(text.len());
        let end = text
            .iter()
            .rposition(is_content)
            .map_or(start, |last| last + 1);
        let refanged = refanged(&text[start..end.min(start + MAX_VALUE_LEN)]);
        let text = &*refanged.text;
        let is_of_prose = !refanged.marks.is_empty() || text.contains(&b' ');
        if let Some(host) = url_host(text) {
            return Self::of_host(host);
        }
        if token::may_hold_address(text) && text != b"::" {
            // An address may end a sentence, or lead up to a note.
            let unpunctuated =
                || token::entry(text.strip_suffix(b".").or(text.strip_suffix(b":"))?).ok();
            let tagged = || token::entry(&text[tag_len(text)?..]).ok();
            match token::entry(text) {
                Ok(entry) if is_of_prose && is_two_hosts(entry) => return Self::Broken(TWO_HOSTS),
                Ok(entry) => return Self::Entry(entry),
                Err(_) if let Some(entry) = unpunctuated() => return Self::Entry(entry),
                Err(_) if let Some(entry) = tagged().or_else(|| host_of_path(text)) => {
                    return Self::Within(entry);
                }
                Err(reason)
                    if token::is_broken_entry(text)
                        || token::is_short_network(text)
                        || token::is_mistyped(text) =>
                {
                    return Self::Broken(reason);
                }
                Err(_) => {}
            }
        }
        if is_host_name(text) {
            Self::Name
        } else {
            Self::Other
        }
    }

    /// Reads a URL's host, with or without its port.
    pub fn of_host(host: &[u8]) -> Self {
        match token::entry(host) {
            Ok(entry) if entry.host().is_some() => Self::Within(entry),
            Err(reason) if token::is_broken_entry(host) => Self::Broken(reason),
            _ => Self::Name,
        }
    }

    /// Reads the host of a URL, with or without its scheme.
    pub fn of_url(url: &[u8]) -> Self {
        let url = refanged(url).text;
        Self::of_host(url_host(&url).unwrap_or_else(|| authority(&url)))
    }

    pub fn entry(self) -> Option<IpRange> {
        match self {
            Self::Entry(entry) | Self::Within(entry) => Some(entry),
            _ => None,
        }
    }
}

/// The length of a word and its colon at the start of `text`, if that can't start an IPv6 address.
pub(in crate::list) fn tag_len(text: &[u8]) -> Option<usize> {
    let colon = memchr::memchr(b':', text)?;
    let tag = &text[..colon];
    let is_word = tag.first().is_some_and(u8::is_ascii_alphabetic)
        && !token::is_hex_group(tag)
        && !tag.contains(&b' ');
    (is_word && text.get(colon + 1) != Some(&b':')).then_some(colon + 1)
}

/// What follows the scheme that `text` starts with.
pub(in crate::list) fn after_scheme(text: &[u8]) -> Option<&[u8]> {
    let len = text
        .iter()
        .take(12)
        .take_while(|byte| byte.is_ascii_alphanumeric())
        .count();
    text[len..].strip_prefix(b"://").filter(|_| len > 0)
}

fn url_host(text: &[u8]) -> Option<&[u8]> {
    after_scheme(text).map(authority)
}

/// The host and port of what follows a URL's scheme.
fn authority(after_scheme: &[u8]) -> &[u8] {
    let authority = after_scheme
        .split(|byte| b"/\\?# ".contains(byte))
        .next()
        .unwrap_or_default();
    let host = authority
        .rsplit(|&byte| byte == b'@')
        .next()
        .unwrap_or_default();
    let host = host.split(|&byte| byte == b'%').next().unwrap_or_default();
    host.strip_suffix(b":").unwrap_or(host)
}

/// The host of a URL without its scheme, as in `192.0.2.1/gate.php`, or of `\\192.0.2.1@80\share`.
fn host_of_path(text: &[u8]) -> Option<IpRange> {
    let host = match text.strip_prefix(br"\\") {
        Some(share) => share.split(|byte| br"\@".contains(byte)).next()?,
        None => {
            let (host, path) = text.split_at(memchr::memchr(b'/', text)?);
            // `/24x` is more likely a mistyped prefix length than a path.
            let digits = path[1..]
                .iter()
                .take_while(|byte| byte.is_ascii_digit())
                .count();
            let is_length =
                (1..=2).contains(&digits) && !matches!(path.get(1 + digits), Some(b'.' | b'/'));
            let is_path =
                path.iter().any(u8::is_ascii_alphabetic) && !is_length && !path.contains(&b' ');
            Some(host).filter(|_| is_path)?
        }
    };
    token::entry(host)
        .ok()
        .filter(|entry| matches!(entry, IpRange::V4(first, last) if first == last))
}

/// Whether a word is a name with a dot in it, such as `example.org` or `*.example[.]org`.
pub(in crate::list) fn is_host_name(word: &[u8]) -> bool {
    let word = word.strip_suffix(b".").unwrap_or(word);
    let Some(dot) = memchr::memrchr(b'.', word) else {
        return false;
    };
    let top = &word[dot + 1..];
    let top = top.strip_prefix(b"]").unwrap_or(top);
    let is_top_level =
        top.len() >= 2 && (top.iter().all(u8::is_ascii_alphabetic) || top.starts_with(b"xn--"));
    let is_allowed =
        |byte: &u8| byte.is_ascii_alphanumeric() || !byte.is_ascii() || b".-_*[]".contains(byte);
    dot > 0 && is_top_level && word.iter().all(is_allowed)
}

/// The range from one cell's host to another's.
#[inline]
pub(in crate::list) fn range_between(first: IpRange, last: IpRange) -> Result<IpRange, Reason> {
    match (first.host(), last.host()) {
        (Some(first), Some(last)) => token::range(first, last),
        _ => Err("the ends of a range must be single addresses"),
    }
}

/// Whether the ends of a range are far apart, and are not where networks start and end.
pub(in crate::list) fn is_two_hosts(range: IpRange) -> bool {
    let (first, last, near) = match range {
        IpRange::V4(first, last) => (first.into(), last.into(), 1 << 16),
        IpRange::V6(first, last) => (first, last, 1 << 64),
    };
    let is_round = first % 8 == 0 && last % 8 == 7 || first % 256 == 0 || last % 256 == 255;
    last - first >= near && !is_round
}

/// The network of an IPv4 address and a netmask (`255.255.255.0`) or a wildcard mask (`0.0.0.255`).
pub(in crate::list) fn with_mask(address: IpRange, mask: IpRange) -> Result<IpRange, Reason> {
    let (Some(IpAddr::V4(address)), Some(IpAddr::V4(mask))) = (address.host(), mask.host()) else {
        return Err(token::NO_ADDRESS);
    };
    let netmask = if mask.octets()[0] < 128 { !mask } else { mask };
    match ipnet::ipv4_mask_to_prefix(netmask) {
        Ok(32) if address == Ipv4Addr::UNSPECIFIED => Err("this stands for any address"),
        Ok(len) => token::prefix_of(address.into(), len),
        Err(_) => Err("the mask has gaps"),
    }
}

/// Does the same as [`with_mask`] where the second value may be an address too. Returns `None` if
/// it could be an address.
pub(in crate::list) fn masked(address: IpRange, mask: IpRange) -> Option<Result<IpRange, Reason>> {
    let is_mask =
        matches!(mask.host(), Some(IpAddr::V4(mask)) if matches!(mask.octets()[0], 0 | 255));
    (is_mask && address.host()?.is_ipv4()).then(|| with_mask(address, mask))
}

/// The network of a host and a prefix length or a mask, as in `24`, `/24` or `255.255.255.0`.
pub(in crate::list) fn with_length(
    address: IpRange,
    length: &[u8],
) -> Option<Result<IpRange, Reason>> {
    let length = length.strip_prefix(b"/").unwrap_or(length);
    match token::decimal(length, 3) {
        Some(len) => Some(token::prefix_of(
            address.host()?,
            len.try_into().unwrap_or(u8::MAX),
        )),
        None => masked(address, Value::of(length).entry()?),
    }
}

/// Whether a network can have this many addresses.
pub(in crate::list) fn may_be_size(number: u32) -> bool {
    number.is_power_of_two() || number > 0 && number.is_multiple_of(256)
}

/// Whether an IPv4 network of this size can start at `start`.
pub(in crate::list) fn starts_network(start: u32, size: u32) -> bool {
    may_be_size(size) && start.is_multiple_of(size.min(256))
}

/// The entry that an address makes with the second part of a field such as `start-end` or
/// `net/len`. The second part may also be a range's last octet, or a network's size.
pub(in crate::list) fn paired(
    first: IpRange,
    pairing: Pairing,
    second: &[u8],
) -> Result<IpRange, Reason> {
    match (first, pairing, token::decimal(second, 9)) {
        _ if second.is_empty() || pairing != Pairing::Range && first.host().is_none() => Ok(first),
        (IpRange::V4(start, _), Pairing::Range, Some(octet @ ..256)) => {
            let last = start & !255 | octet;
            range_between(first, IpRange::V4(last, last))
        }
        (_, Pairing::Range, _) => {
            range_between(first, Value::of(second).entry().ok_or(token::NO_ADDRESS)?)
        }
        (IpRange::V4(start, _), _, Some(size))
            if starts_network(start, size) && (pairing == Pairing::Size || size >= 256) =>
        {
            let last = start.checked_add(size - 1).ok_or(token::NO_ADDRESS)?;
            Ok(IpRange::V4(start, last))
        }
        (IpRange::V4(..), Pairing::Size, Some(_)) => {
            Err("no network of this size starts at this address")
        }
        (IpRange::V4(start, _), _, Some(number @ (8 | 16)))
            if starts_network(start, number) && start.trailing_zeros() < 32 - number =>
        {
            Err("the number may be a prefix length or a size; write the entry as a prefix")
        }
        _ => with_length(first, second).ok_or("the prefix length or mask is not valid")?,
    }
}
