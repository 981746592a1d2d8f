//! One token of a list: an address, a prefix or a range.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use super::defang::refanged;
use crate::Result;
use crate::base::address::IpRange;
use crate::base::error::bail;

/// Why a token is no entry.
pub(in crate::list) type Reason = &'static str;

pub(in crate::list) const NO_ADDRESS: Reason = "not a valid address, prefix or range";
/// This is longer than any entry, however the entry is defanged.
const LONGEST: usize = 256;

/// Reads a token that is wholly an entry.
pub(in crate::list) fn entry(token: &[u8]) -> Result<IpRange, Reason> {
    if token.len() > LONGEST {
        return Err(NO_ADDRESS);
    }
    let refanged = refanged(token).text;
    let text = str::from_utf8(&refanged).map_err(|_| NO_ADDRESS)?;
    spelled(text).map(IpRange::unmapped)
}

fn spelled(text: &str) -> Result<IpRange, Reason> {
    let slashed = text.split_once('/');
    if slashed.is_none()
        && let Some(host) = address(text)
    {
        return Ok(host.into());
    }
    if text.ends_with(".*") && text.matches('.').count() == 3 {
        let octets = text.trim_end_matches(".*");
        return first_octets(octets).ok_or(NO_ADDRESS);
    }
    if let Some((first, last)) = text.rsplit_once('-')
        && let Some(last) = address(last.trim_start())
        && let Some(first) = address(first.trim_end())
    {
        return range(first, last);
    }
    if let Some((network, mask)) = slashed {
        let network = address(network).or_else(|| bracketed(network));
        return prefix(network.ok_or(NO_ADDRESS)?, mask);
    }
    with_port(text).map(Into::into).ok_or(NO_ADDRESS)
}

#[inline]
pub(in crate::list) fn range(first: IpAddr, last: IpAddr) -> Result<IpRange, Reason> {
    IpRange::between(first, last).ok_or(if first.is_ipv4() == last.is_ipv4() {
        "the range ends before it starts"
    } else {
        "the range mixes IPv4 and IPv6"
    })
}

fn prefix(network: IpAddr, mask: &str) -> Result<IpRange, Reason> {
    let len = match (decimal(mask, 3), v4(mask)) {
        (Some(len), _) => u8::try_from(len).unwrap_or(u8::MAX),
        (_, Some(mask)) if network.is_ipv4() => {
            ipnet::ipv4_mask_to_prefix(mask).map_err(|_| "the netmask has gaps")?
        }
        _ => return Err("what follows the slash is no prefix length"),
    };
    prefix_of(network, len)
}

/// Makes a prefix of an address and a length. Host bits are masked, unless the prefix is so short
/// that it is more likely a cut line or a URL.
#[inline]
pub(in crate::list) fn prefix_of(address: IpAddr, len: u8) -> Result<IpRange, Reason> {
    let net =
        IpNet::new(address, len).map_err(|_| "the prefix length is longer than the address")?;
    let shortest = if address.is_ipv4() { 8 } else { 16 };
    if len < shortest && net.network() != address {
        return Err(
            "a single host with such a short prefix length is more likely a cut line or a URL",
        );
    }
    Ok(net.into())
}

fn bracketed(text: &str) -> Option<IpAddr> {
    address(text.strip_prefix('[')?.strip_suffix(']')?)
}

/// Reads a host that is written as `1.2.3.4:80`, `[X]:80` or `[X]`.
fn with_port(text: &str) -> Option<IpAddr> {
    bracketed(text).or_else(|| {
        let (host, _) = text
            .rsplit_once(':')
            .filter(|(_, port)| decimal(port, 5).is_some_and(|port| port <= 65_535))?;
        bracketed(host).or_else(|| v4(host).map(Into::into))
    })
}

fn address(text: &str) -> Option<IpAddr> {
    v4(text)
        .map(Into::into)
        .or_else(|| text.parse::<Ipv6Addr>().ok().map(Into::into))
        .or_else(|| {
            // A dotted tail may be zero-padded too.
            let (head, tail) = text.rsplit_once(':')?;
            let tail = v4(tail)?;
            format!("{head}:{tail}").parse().ok()
        })
}

/// Reads an IPv4 address. Unlike the standard parser, this takes zero-padded octets, and reads them
/// as decimal.
fn v4(text: &str) -> Option<Ipv4Addr> {
    let mut parts = text.as_bytes().split(|&byte| byte == b'.');
    let mut octets = [0; 4];
    for octet in &mut octets {
        *octet = decimal(parts.next()?, 3)?.try_into().ok()?;
    }
    parts.next().is_none().then_some(octets.into())
}

/// A number of one to `most` digits and nothing else.
pub(in crate::list) fn decimal(digits: impl AsRef<[u8]>, most: usize) -> Option<u32> {
    let digits = digits.as_ref();
    let valid = (1..=most).contains(&digits.len()) && digits.iter().all(u8::is_ascii_digit);
    valid.then(|| {
        digits
            .iter()
            .fold(0, |number, digit| number * 10 + u32::from(digit - b'0'))
    })
}

pub(in crate::list) fn is_hex_group(group: &[u8]) -> bool {
    group.len() <= 4 && group.iter().all(u8::is_ascii_hexdigit)
}

/// Whether a token has four or more numbers joined by dots, hex groups with `::`, or eight groups.
pub(in crate::list) fn is_like_address(token: &[u8]) -> bool {
    let dotted = |run: &[u8]| {
        run.split(|&byte| byte == b'.')
            .filter(|number| !number.is_empty())
            .count()
            >= 4
    };
    let grouped = |run: &[u8]| {
        let hex = run.iter().filter(|byte| byte.is_ascii_hexdigit()).count();
        let colons = run.iter().filter(|&&byte| byte == b':').count();
        // A mistyped letter or two still looks like an address when it starts with a number.
        let numeric = run.first().is_some_and(u8::is_ascii_digit) && hex + colons + 2 >= run.len();
        (colons == 7 || run.windows(2).any(|pair| pair == b"::"))
            && hex > 0
            && (hex + colons == run.len() || numeric)
    };
    token
        .split(|byte| !byte.is_ascii_digit() && *byte != b'.')
        .any(dotted)
        || token
            .split(|byte| !byte.is_ascii_alphanumeric() && *byte != b':')
            .any(grouped)
}

/// Whether a token is an address with a part too few or too many, such as `1.2.3`, `1.2.3.*`,
/// `2001:db8/32` or seven hex groups. Among other words that could be a version or a date; alone it is a mistake.
pub(in crate::list) fn is_stump(token: &[u8]) -> bool {
    let network = token.split(|&byte| byte == b'/').next().unwrap_or_default();
    let count = |separator: u8, is_part: fn(&[u8]) -> bool| {
        let mut parts = network.split(|&byte| byte == separator);
        if parts.clone().all(is_part) {
            parts.by_ref().count()
        } else {
            0
        }
    };
    let is_octet =
        |part: &[u8]| matches!(part, b"" | b"*" | b"x" | b"X") || decimal(part, 3).is_some();
    let is_group = |part: &[u8]| part == b"*" || part.iter().all(u8::is_ascii_hexdigit);
    let (octets, groups) = (count(b'.', is_octet), count(b':', is_group));
    let has_len = network.len() < token.len();
    let starts_like_global_ipv6 = matches!(token, [b'2' | b'3', _, _, _, b':', ..]);
    match token.first() {
        Some(b'*') => octets == 4 && token.iter().any(u8::is_ascii_digit),
        Some(first) if first.is_ascii_hexdigit() => {
            octets >= if has_len { 2 } else { 3 }
                || (7..=9).contains(&groups)
                || starts_like_global_ipv6 && groups >= 2 && (has_len || token.ends_with(b"*"))
        }
        _ => false,
    }
}

/// Whether a text is an IPv4 address with a slip of the finger, as `1.2.3.l` and `1,2,3,4` are.
pub(in crate::list) fn is_mistyped(text: &[u8]) -> bool {
    let address = text.split(|&byte| byte == b'/').next().unwrap_or_default();
    let parts = address.trim_ascii().split(|byte| b"., ".contains(byte));
    let numbers = parts.clone().filter(|part| decimal(part, 3).is_some());
    let is_short = |part: &[u8]| part.len() <= 3 && part.iter().all(u8::is_ascii_alphanumeric);
    numbers.count() >= 3 && parts.clone().count() == 4 && parts.clone().all(is_short)
}

/// Whether a token is a network with an octet left out, as `1.2.3/24` and `1.2.3.*` are.
pub(in crate::list) fn is_short_network(token: &[u8]) -> bool {
    memchr::memchr2(b'/', b'*', token).is_some()
        && memchr::memchr_iter(b'.', token).count() >= 2
        && is_stump(token)
}

/// The network that one to three octets stand for, as in `192.0.2`, `192.0.2.` and `192.0.2/24`.
/// Only some programs take them so.
pub(in crate::list) fn first_octets(token: &str) -> Option<IpRange> {
    let (octets, len) = token
        .split_once('/')
        .map_or((token, None), |(octets, len)| (octets, Some(len)));
    let octets = octets.strip_suffix('.').unwrap_or(octets);
    let count = octets.split('.').count();
    let network = v4(&format!(
        "{octets}{}",
        ".0".repeat(4usize.checked_sub(count)?)
    ))?;
    let len = len.map_or(Some(8 * count as u32), |len| decimal(len, 2))?;
    prefix_of(network.into(), len as u8)
        .ok()
        .filter(|_| count < 4)
}

/// A quick test that lets through every text with an address in it.
#[inline]
pub(in crate::list) fn may_hold_address(text: &[u8]) -> bool {
    super::bytes::may_have_dot_or_ipv6(text) && has_punctuation_of_address(text)
}

pub(in crate::list) fn has_punctuation_of_address(text: &[u8]) -> bool {
    let count = |wanted: u8| text.iter().filter(|&&byte| byte == wanted).count();
    // A bracket may stand for a dot, and a network may lack an octet.
    count(b'.') + count(b'[') + count(b'(') + count(b'*') + count(b'&') + count(b'/').min(1) >= 3
        || count(b':') >= 7
        || text.windows(2).any(|pair| pair == b"::")
}

/// Whether a text is just one number that could be an IPv4 address, as `3405803842` and `0xcb007142` are.
pub(in crate::list) fn may_be_numeric_address(text: &[u8]) -> bool {
    let text = str::from_utf8(text).unwrap_or_default().trim();
    let number = match text.strip_prefix("0x") {
        Some(digits) => u32::from_str_radix(digits, 16),
        None => text.parse(),
    };
    number.is_ok_and(|number| number >= 1 << 24)
}

/// Whether a token that is no entry was plainly meant as one, as `1.2.3.256` and `1.2.3.0/33` were.
pub(in crate::list) fn is_broken_entry(token: &[u8]) -> bool {
    let start = token
        .split(|byte| b"/-".contains(byte))
        .next()
        .unwrap_or_default();
    let octets = start.split(|&byte| byte == b'.');
    let four_numbers =
        octets.clone().count() == 4 && octets.clone().all(|octet| decimal(octet, 3).is_some());
    let numeric = token
        .iter()
        .all(|byte| byte.is_ascii_hexdigit() || b".:/-".contains(byte));
    numeric && (four_numbers || start.contains(&b':') && is_like_address(start))
}

/// Reads one host, prefix or range, spelled in any way that a list may spell it.
pub(crate) fn parse_entry(text: &str) -> Result<IpRange> {
    entry(text.trim().as_bytes()).map_err(|reason| {
        crate::Error::new(format!(
            "`{}`: {reason}",
            crate::base::text::excerpt(text.as_bytes())
        ))
    })
}

/// Reads one address, spelled in any way that a list may spell it.
pub(in crate::list) fn parse_address(text: &str) -> Result<IpAddr> {
    match parse_entry(text)?.host() {
        Some(address) => Ok(address),
        None => bail!(InvalidInput, "`{text}` is a range; give a single address"),
    }
}

impl<'de> serde::Deserialize<'de> for IpRange {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parse_entry(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}
