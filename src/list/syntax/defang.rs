//! Undoes the ways in which reports write an address or a name, so that nobody follows it by accident.

use std::borrow::Cow;
use std::ops::Range;

/// What a web page or a PDF may have within an address or a name, and what that stands for.
const SPELLINGS: [(&str, &str); 10] = [
    ("\u{200b}", ""),
    ("\u{2060}", ""),
    ("\u{2010}", "-"),
    ("\u{2011}", "-"),
    ("\u{2212}", "-"),
    ("<wbr>", ""),
    ("&#46;", "."),
    ("&#x2e;", "."),
    ("&#x2E;", "."),
    ("&#91;.&#93;", "."),
];

pub(in crate::list) struct Refanged<'a> {
    pub text: Cow<'a, [u8]>,
    /// Where in `text` a dot, a colon or a slash was defanged, in order.
    pub marks: Vec<usize>,
}

impl Refanged<'_> {
    pub fn has_mark_in(&self, span: Range<usize>) -> bool {
        let first = self.marks.partition_point(|&mark| mark < span.start);
        self.marks.get(first).is_some_and(|&mark| mark < span.end)
    }

    /// Whether the host that starts at `host` follows a scheme such as `hxxp://` or `http[://]`.
    pub fn has_defanged_scheme(&self, host: usize) -> bool {
        let scheme = self.text[host.saturating_sub("hxxps://".len())..host].to_ascii_lowercase();
        let is_blunt = scheme.ends_with(b"xxp://") || scheme.ends_with(b"xxps://");
        is_blunt || self.has_mark_in(host.saturating_sub("://".len())..host)
    }
}

pub(in crate::list) fn refanged(text: &[u8]) -> Refanged<'_> {
    let mut plain = Vec::new();
    let mut marks = Vec::new();
    // The text before this position has been copied to `plain`.
    let mut copied = 0;
    let mut at = 0;
    while at < text.len() {
        let Some((len, meaning)) = mark_at(text, at) else {
            at += 1;
            continue;
        };
        plain.extend_from_slice(&text[copied..at]);
        // An escaped dot is no sign of defanging. A regular expression escapes its dots too, and
        // its addresses may be anyone's.
        let is_mark = !matches!(meaning, b"" | b"-") && &text[at..at + len] != br"\.";
        marks.extend(is_mark.then_some(plain.len()));
        plain.extend_from_slice(meaning);
        at += len;
        copied = at;
    }
    if copied == 0 {
        return Refanged {
            text: text.into(),
            marks,
        };
    }
    plain.extend_from_slice(&text[copied..]);
    Refanged {
        text: plain.into(),
        marks,
    }
}

/// The length of the mark that starts at `at`, and what it stands for.
#[inline]
pub(in crate::list) fn mark_at(text: &[u8], at: usize) -> Option<(usize, &'static [u8])> {
    let follows_digit = || at > 0 && text[at - 1].is_ascii_digit();
    let follows_label = || at > 0 && text[at - 1].is_ascii_alphanumeric();
    match &text[at..] {
        // By itself `[::]` is the address on which a server listens.
        [b'[', b':', b':', b']', next, ..] if follows_label() && next.is_ascii_hexdigit() => {
            Some((4, b"::"))
        }
        [b' ' | 0xe3 | 0xef, ..]
            if follows_digit()
                && let Some(len) = loose_dot_len(text, at) =>
        {
            Some((len, b"."))
        }
        [b'[' | b'(' | b'{', b'.', b'0'..=b'9', ..]
        | [b'.', b']', b'0'..=b'9', ..]
        | [b'\\', b'.', ..]
            if follows_digit() =>
        {
            Some((2, b"."))
        }
        [b'[', b'.', b'a'..=b'z', ..] | [b'.', b']', b'a'..=b'z', ..] if follows_label() => {
            Some((2, b"."))
        }
        [b' ', rest @ ..] if follows_label() => {
            let (len, meaning) =
                bracketed(rest).filter(|&(len, _)| rest.get(len) == Some(&b' '))?;
            Some((len + 2, meaning))
        }
        rest @ [b'[' | b'(' | b'{' | b'\\', ..] => bracketed(rest),
        rest @ [0xe2 | b'<' | b'&', ..] => {
            let mut known = SPELLINGS.iter();
            let spelled = known.find(|(spelling, _)| rest.starts_with(spelling.as_bytes()));
            let spelled = spelled.map(|(spelling, meaning)| (spelling.len(), meaning.as_bytes()));
            spelled.or_else(|| tagged(rest).filter(|_| follows_label()))
        }
        _ => None,
    }
}

/// The length of a dot that could also end a sentence. It counts only where it parts just four numbers.
fn loose_dot_len(text: &[u8], at: usize) -> Option<usize> {
    const LOOSE_DOTS: [&str; 4] = [" . ", " dot ", "。", "．"];
    let mut dots = LOOSE_DOTS.iter().map(|dot| dot.as_bytes());
    let dot = dots.find(|dot| text[at..].starts_with(dot))?;
    let is_digit = |byte: &&u8| byte.is_ascii_digit();
    let mut numbers = 0;
    let mut before = Some(&text[..at]);
    while let Some(rest) = before.filter(|_| numbers <= 4) {
        let digits = rest.iter().rev().take(3).take_while(is_digit).count();
        numbers += usize::from(digits > 0);
        before = rest[..rest.len() - digits]
            .strip_suffix(dot)
            .filter(|_| digits > 0);
    }
    let mut after = text[at..].strip_prefix(dot);
    let numbers_before = numbers;
    while let Some(rest) = after.filter(|_| numbers <= 4) {
        let digits = rest.iter().take(3).take_while(is_digit).count();
        numbers += usize::from(digits > 0);
        after = rest[digits..].strip_prefix(dot).filter(|_| digits > 0);
    }
    (numbers == 4 && numbers_before < 4).then_some(dot.len())
}

/// A dot in an HTML element of its own, as in `<span>[.]</span>`.
fn tagged(text: &[u8]) -> Option<(usize, &'static [u8])> {
    const MAX_TAG_LEN: usize = 100;
    let after_tag = |text: &'_ [u8]| {
        let end = text.iter().take(MAX_TAG_LEN).position(|&byte| byte == b'>');
        end.filter(|_| text.starts_with(b"<")).map(|end| end + 1)
    };
    let start = after_tag(text).filter(|_| text[1] != b'/')?;
    let (len, meaning) =
        bracketed(&text[start..]).or(text[start..].starts_with(b".").then_some((1, b".")))?;
    Some((start + len + after_tag(&text[start + len..])?, meaning))
}

/// A mark such as `[.]`, `(dot)` or `[://]`. Markdown may escape its brackets.
fn bracketed(text: &[u8]) -> Option<(usize, &'static [u8])> {
    const MEANINGS: [(&str, &str); 6] = [
        (".", "."),
        (" . ", "."),
        ("dot", "."),
        ("://", "://"),
        (":", ":"),
        ("/", "/"),
    ];
    let [b'[' | b'(' | b'{', inner @ ..] = text.strip_prefix(b"\\").unwrap_or(text) else {
        return None;
    };
    MEANINGS.iter().find_map(|(spelling, meaning)| {
        let (own, after) = inner.split_at_checked(spelling.len())?;
        let [b']' | b')' | b'}', rest @ ..] = after.strip_prefix(b"\\").unwrap_or(after) else {
            return None;
        };
        own.eq_ignore_ascii_case(spelling.as_bytes())
            .then_some((text.len() - rest.len(), meaning.as_bytes()))
    })
}
