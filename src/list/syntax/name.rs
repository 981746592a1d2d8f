//! The ways in which a list writes a host name: bare, with a star, defanged, in Unicode or in a URL.

use std::borrow::Cow;

use super::defang::refanged;
use super::token::{self, Reason};
use super::value::{Value, after_scheme, is_host_name};
use crate::base::host_name::{HostName, has_known_ending};
use crate::list::store::names::Reach;

/// Only the start of a longer text is looked at, which is enough for a URL.
const MAX_TEXT_LEN: usize = 2000;

/// A name with what it covers, or why a text that was plainly meant as a name is none.
pub(in crate::list) type Written = Result<(HostName, Reach), Reason>;

/// Reads a whole word, cell or JSON string as a name. Returns `None` if it does not look like one.
pub(in crate::list) fn of(text: &[u8]) -> Option<Written> {
    let text = cleaned(text);
    if let Some(rest) = after_scheme(&text) {
        return of_authority(rest);
    }
    let (host, path) = text.split_at(memchr::memchr(b'/', &text).unwrap_or(text.len()));
    let host = without_port(host);
    if !path.is_empty() {
        let is_url = is_host_name(host) && has_known_ending(host) && !path.contains(&b' ');
        return is_url.then(|| of_authority(&text))?;
    }
    is_host_name(host).then(|| of_domain(host))
}

/// Does the same as [`of`] where other things may look like a name too. The name must then end in a
/// known top-level domain.
pub(in crate::list) fn of_likely(text: &[u8]) -> Option<(HostName, Reach)> {
    of(text)?
        .ok()
        .filter(|(name, _)| has_known_ending(name.as_bytes()))
}

/// Reads the host of a text that its format says is a URL, with or without a scheme. Returns `None`
/// if the host is an address.
pub(in crate::list) fn of_url(url: &[u8]) -> Option<Written> {
    let url = cleaned(url);
    of_authority(after_scheme(&url).unwrap_or(&url))
}

/// Reads a text that its format says is a domain.
pub(in crate::list) fn of_domain(text: &[u8]) -> Written {
    let (name, reach) = match text {
        [b'*', b'.', name @ ..] => (name, Reach::Whole),
        [b'.', name @ ..] | name => (name, Reach::Domain),
    };
    Ok((HostName::parse(name)?, reach))
}

/// Corrects the reach of a URL that was cut at a separator which may be a part of its path, as in
/// `https://a.example/;x`. `word` is the URL as it was cut, and `after` is the rest of its line.
pub(in crate::list) fn with_cut_path(written: Written, word: &[u8], after: &[u8]) -> Written {
    let goes_on = match after {
        [b';' | b',' | b'|', rest @ ..] => {
            rest.first().is_some_and(u8::is_ascii_graphic) && after_scheme(rest).is_none()
        }
        _ => false,
    };
    match written? {
        (name, Reach::Alone) if goes_on && word.ends_with(b"/") => Ok((name, Reach::UrlPath)),
        whole => Ok(whole),
    }
}

/// Reads the host from `rest`, which is what follows a URL's scheme.
fn of_authority(rest: &[u8]) -> Option<Written> {
    let end = rest.iter().position(|byte| b"/\\?# ".contains(byte));
    let (authority, path) = rest.split_at(end.unwrap_or(rest.len()));
    let host = authority.rsplit(|&byte| byte == b'@').next()?;
    if Value::of_host(host) != Value::Name {
        return None;
    }
    let host = without_port(host);
    let reach = match path {
        [] | [b' ', ..] | [b'/'] | [b'/', b' ', ..] => Reach::Alone,
        _ => Reach::UrlPath,
    };
    Some(match host.contains(&b'.') {
        true => HostName::parse(host).map(|name| (name, reach)),
        false => Err("the URL's host has no dot"),
    })
}

fn without_port(host: &[u8]) -> &[u8] {
    match memchr::memrchr(b':', host) {
        Some(colon)
            if colon + 1 == host.len() || token::decimal(&host[colon + 1..], 5).is_some() =>
        {
            &host[..colon]
        }
        _ => host,
    }
}

/// The text in ASCII, without its defanging and the quotes around it.
pub(in crate::list) fn cleaned(text: &[u8]) -> Cow<'_, [u8]> {
    fn unquoted(text: &[u8]) -> &[u8] {
        let is_content = |byte: &u8| byte.is_ascii_graphic() && !b"\"'`".contains(byte);
        let start = text.iter().position(is_content).unwrap_or(text.len());
        let end = text
            .iter()
            .rposition(is_content)
            .map_or(start, |last| last + 1);
        &text[start..end]
    }
    match refanged(&text[..text.len().min(MAX_TEXT_LEN)]).text {
        Cow::Borrowed(text) if text.is_ascii() => unquoted(text).into(),
        text => unquoted(&in_ascii(&text)).to_vec().into(),
    }
}

/// The text with each name in Unicode replaced by its `xn--` form. In what can't be replaced, each
/// character beyond ASCII becomes a star, so that no part of it is taken for a name.
pub(in crate::list) fn in_ascii(text: &[u8]) -> Cow<'_, [u8]> {
    if text.is_ascii() {
        return text.into();
    }
    let is_separator = |c: char| match c.is_ascii() {
        true => !c.is_ascii_alphanumeric() && !"-_.".contains(c),
        false => c.is_whitespace() || "“”„‘’«»•\u{feff}".contains(c),
    };
    let mut ascii = String::new();
    for piece in String::from_utf8_lossy(text).split_inclusive(is_separator) {
        let run = piece.trim_end_matches(is_separator);
        let word = run.trim_start_matches('.');
        ascii += &run[..run.len() - word.len()];
        let may_be_name = !word.is_ascii() && word.contains('.');
        match may_be_name.then(|| HostName::parse(word.as_bytes())) {
            Some(Ok(name)) => ascii += name.as_str(),
            _ => ascii.extend(word.chars().map(|c| if c.is_ascii() { c } else { '*' })),
        }
        let separator = piece[run.len()..].chars();
        ascii.extend(separator.map(|c| if c.is_ascii() { c } else { ' ' }));
    }
    ascii.into_bytes().into()
}

/// The name that the line at the start of `text` is, and the line's length without its end.
///
/// This is the fast path. It accepts only short names in their normal form, which [`of`] reads in
/// the same way, and it needs some text after the line.
#[inline(always)]
pub(in crate::list) fn plain_line(text: &[u8]) -> Option<(&[u8], usize)> {
    use wide::u8x16;

    const WINDOW: usize = 64;
    let window = text.first_chunk::<{ WINDOW + 2 }>()?;
    let (mut letters, mut dots, mut others) = (0u64, 0u64, 0u64);
    for (position, bytes) in window.as_chunks::<16>().0.iter().enumerate() {
        let (bytes, each) = (u8x16::from_array(*bytes), u8x16::splat);
        let within = |low, high| bytes.max(each(low)).min(each(high)).simd_eq(bytes);
        let bits = |lanes: u8x16| u64::from(lanes.to_bitmask()) << (16 * position);
        letters |= bits(within(b'a', b'z'));
        dots |= bits(bytes.simd_eq(each(b'.')));
        others |= bits(within(b'0', b'9') | bytes.simd_eq(each(b'-')) | bytes.simd_eq(each(b'_')));
    }
    let len = (letters | dots | others).trailing_ones() as usize;
    let own = 1u64.checked_shl(len as u32)? - 1;
    let (dots, others) = (dots & own, others & own);
    let last_dot = dots.checked_ilog2()? as usize;
    let has_empty_label = dots & (dots << 1 | 1) != 0;
    let ends_in_letters = last_dot + 2 < len && others >> last_dot == 0;
    // This may be an address with a slip of the finger, as `192.0.2.lo` is.
    if window[0].is_ascii_digit() && dots.count_ones() == 3 {
        return None;
    }
    // A space is what is left of a CR.
    let line_len = len + usize::from(window[len] == b' ');
    (window[line_len] == b'\n' && ends_in_letters && !has_empty_label)
        .then_some((&text[..len], line_len))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn described(text: &str) -> String {
        match of(text.as_bytes()) {
            Some(Ok((name, reach))) => format!("{name} {reach:?}"),
            Some(Err(_)) => "broken".into(),
            None => "none".into(),
        }
    }

    #[test]
    fn each_spelling_gives_its_name_and_its_reach() {
        for (text, expected) in [
            ("Bad.Example.", "bad.example Domain"),
            (".bad.example", "bad.example Domain"),
            ("“bad[.]example”\u{a0}", "bad.example Domain"),
            ("bad.example:443", "bad.example Domain"),
            ("*.bad.example", "bad.example Whole"),
            ("*.test", "test Whole"),
            ("hxxps://bad[.]example/", "bad.example Alone"),
            (
                "https://bank.example:x@Bad.Example:8443/a?b=http://c.example/",
                "bad.example UrlPath",
            ),
            ("http://bad.example\\@bank.example/", "bad.example UrlPath"),
            ("bad.example/gate.php", "bad.example UrlPath"),
            ("http://bank.example%2ebad.example/", "broken"),
            ("http://localhost/", "broken"),
            ("ad*.bad.example", "broken"),
            ("bad..example", "broken"),
            ("http://192.0.2.1/a.example", "none"),
            ("abuse@desk.example", "none"),
            ("index.php/login", "none"),
            ("v1.2", "none"),
        ] {
            assert_eq!(described(text), expected, "{text}");
        }
    }

    #[test]
    #[cfg(feature = "names")]
    fn a_name_in_unicode_is_taken_whole_or_not_at_all() {
        assert_eq!(described("*.über.example"), "xn--ber-goa.example Whole");
        assert_eq!(
            described("http://пример.рф/"),
            "xn--e1afmkfd.xn--p1ai Alone"
        );
        assert!(of(b"\xfcber.example").is_some_and(|written| written.is_err()));
    }

    #[test]
    fn the_fast_path_reads_a_line_as_the_general_one_does() {
        let mut rng = fastrand::Rng::with_seed(29);
        let mut taken = 0;
        for _ in 0..20_000 {
            let mut letter = || *b"....09-_ A/{`".get(rng.usize(..90)).unwrap_or(&b'z');
            let mut text = Vec::from_iter((0..150).map(|_| letter()));
            let len = rng.usize(..70);
            text[len] = b'\n';
            if let Some((name, line_len)) = plain_line(&text) {
                let (general, reach) = of(&text[..len]).unwrap().unwrap();
                assert_eq!(
                    (name, Reach::Domain, line_len),
                    (general.as_bytes(), reach, len)
                );
                taken += 1;
            }
        }
        assert!(taken > 500, "{taken}");
    }
}
