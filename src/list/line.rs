//! The rule that finds the entry in one line of text.

use std::borrow::Cow;

use super::Action;
use super::token::{self, NO_ADDRESS, Reason};
use crate::base::address::IpRange;

/// What a line says.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reading {
    /// White space or a comment.
    Blank,
    /// Words with nothing like an address: a title, a header row, a date.
    Ignored,
    Entry(IpRange),
    Rejected(Reason),
}

/// Reads a line of a list with this action or, with none, a line that only names an address.
pub(crate) fn read_line(line: &[u8], action: Option<Action>) -> Reading {
    // Most lines are one entry and nothing else.
    if line
        .iter()
        .all(|&byte| byte.is_ascii_hexdigit() || matches!(byte, b'.' | b':' | b'/' | b'-'))
        && let Ok(entry) = token::entry(line)
    {
        return Reading::Entry(entry);
    }
    let (text, comment) = split_comment(line);
    let mut tokens = Tokens { rest: &text };
    let mut ahead = tokens.clone();
    let Some(_) = ahead.next() else {
        return Reading::Blank;
    };
    let alone = ahead.next().is_none();

    let (mut reading, mut opposite, mut wrapped) = (Reading::Ignored, false, None);
    while let Some(word) = tokens.next() {
        match candidate(word, alone) {
            Ok(entry) if wrapped.is_some_and(|earlier| earlier != entry) => {
                return Reading::Rejected(
                    "another address comes first, in brackets or behind `=`, so the line is ambiguous",
                );
            }
            Ok(entry) => {
                // What stands before `name:A-B` is the rest of the name.
                let is_named = word.contains(&b'-') && !word[0].is_ascii_digit();
                return finish(entry, word, opposite && !is_named, tokens, action)
                    .map_or_else(Reading::Rejected, Reading::Entry);
            }
            // Going on would block some other address of the line, such as a gateway.
            Err(reason) if token::is_broken_entry(word) || alone && token::is_stump(word) => {
                return Reading::Rejected(reason);
            }
            Err(reason) if token::is_like_address(word) || token::is_short_network(word) => {
                (reading, wrapped) = (
                    Reading::Rejected(reason),
                    wrapped.or_else(|| token::wrapped_entry(word)),
                );
            }
            Err(_) => opposite |= word == b"!" || says_opposite(word, action),
        }
    }
    if reading == Reading::Ignored && has_entry_as_cell(comment) {
        return Reading::Rejected(
            "a comment mark in an earlier cell hides the address; put that cell in quotes",
        );
    }
    reading
}

fn says_opposite(word: &[u8], action: Option<Action>) -> bool {
    let words: &[&str] = match action {
        Some(Action::Block) => &["allow", "permit", "accept"],
        Some(Action::Allow) => &["deny"],
        Some(Action::Label) | None => &[],
    };
    words
        .iter()
        .any(|opposite| word.eq_ignore_ascii_case(opposite.as_bytes()))
}

/// Whether what was taken for a comment looks like the rest of a row, or of a `name:A-B` line.
fn has_entry_as_cell(comment: &[u8]) -> bool {
    let is_entry = |cell: &[u8]| candidate(cell.trim_ascii(), false).is_ok();
    comment
        .split(|byte| b",;\"".contains(byte))
        .skip(1)
        .any(is_entry)
        || is_entry(comment)
}

/// Among other words, a bare `::` is punctuation.
fn candidate(word: &[u8], alone: bool) -> Result<IpRange, Reason> {
    if !word.iter().any(|byte| b".:".contains(byte)) || word == b"::" && !alone {
        Err(NO_ADDRESS)
    } else {
        token::entry(word)
    }
}

/// Checks what follows an entry on its line.
fn finish(
    mut entry: IpRange,
    word: &[u8],
    mut opposite: bool,
    mut rest: Tokens<'_>,
    action: Option<Action>,
) -> Result<IpRange, Reason> {
    let mut ahead = rest.clone();
    let (second, third) = (
        ahead.next().unwrap_or_default(),
        ahead.next().unwrap_or_default(),
    );
    if word.contains(&b'-') && rest.rest.trim_ascii_start().starts_with(b",") {
        opposite |= action == Some(Action::Block)
            && token::decimal(second, 3).is_some_and(|emule_level| emule_level > 127);
    }
    if second
        .strip_prefix(b"/")
        .is_some_and(|len| token::decimal(if len.is_empty() { third } else { len }, 3).is_some())
    {
        return Err("there is a space before the prefix length");
    }
    if let Some(block) = dshield_block(entry, second, third) {
        (entry, rest) = (block, ahead);
    }
    // A rule's verdict comes last, straight after the entry or after `-j`. Elsewhere the word is prose.
    let (mut may_be_verdict, mut ends_in_opposite) = (true, false);
    for word in rest {
        if candidate(word, false).is_ok() {
            return Err("a second entry follows, so the line is ambiguous; put one on each line");
        }
        opposite |= word.eq_ignore_ascii_case(b"nomatch");
        (may_be_verdict, ends_in_opposite) =
            (word == b"-j", may_be_verdict && says_opposite(word, action));
    }
    match (opposite || ends_in_opposite, action) {
        (false, _) | (_, Some(Action::Label) | None) => Ok(entry),
        (true, Some(Action::Block)) => {
            Err("the line allows its addresses, and this is a blocklist")
        }
        (true, Some(Action::Allow)) => {
            Err("the line denies its addresses, and this is an allowlist")
        }
    }
}

/// DShield's three columns: the first address, the last, and the prefix length that they span.
fn dshield_block(first: IpRange, last: &[u8], len: &[u8]) -> Option<IpRange> {
    let len = token::decimal(len, 3)?;
    IpRange::between(first.host()?, token::entry(last).ok()?.host()?)
        .filter(|block| block.prefix_len() == Some(len))
}

/// A line's text and its comment. A comment within a quoted cell ends with that cell.
fn split_comment(line: &[u8]) -> (Cow<'_, [u8]>, &[u8]) {
    let starts_comment = |at: usize| {
        matches!(line[at..], [b'#' | b';', ..] | [b'/', b'/', ..])
            // The last are a no-break space in UTF-8 and in Latin-1, and a byte-order mark.
            && matches!(line[..at], [] | [b'"'] | [.., ..=b' '] | [.., 0xc2 | ..0x80, 0xa0] | [0xa0] | [.., 0xef, 0xbb, 0xbf])
    };
    let (mut text, mut from) = (Cow::Borrowed(&line[..0]), 0);
    loop {
        let mark = (from..line.len())
            .find(|&at| starts_comment(at))
            .unwrap_or(line.len());
        if from == 0 {
            text = Cow::Borrowed(&line[..mark]);
        } else {
            text.to_mut().extend_from_slice(&line[from..mark]);
        }
        let is_quoted =
            || mark > 1 && memchr::memchr_iter(b'"', &line[from..mark]).count() % 2 == 1;
        match memchr::memchr(b'"', &line[mark..]) {
            Some(len) if is_quoted() => from = mark + len + 1,
            _ => return (text, &line[mark..]),
        }
    }
}

/// No entry holds a byte beyond ASCII, so typographic quotes and spaces separate in any encoding.
fn is_separator(byte: u8) -> bool {
    !byte.is_ascii_graphic()
        || matches!(
            byte,
            b'"' | b'\'' | b'`' | b'{' | b'}' | b',' | b';' | b'|' | b'#'
        )
}

/// The tokens of a line. `A - B` counts as one when both sides look like addresses.
#[derive(Clone)]
struct Tokens<'a> {
    rest: &'a [u8],
}

impl<'a> Iterator for Tokens<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        let word_len = |text: &[u8]| {
            text.iter()
                .position(|&byte| is_separator(byte))
                .unwrap_or(text.len())
        };
        let text = &self.rest[self.rest.iter().position(|&byte| !is_separator(byte))?..];
        let mut len = word_len(text);
        let (word, after) = (&text[..len], text[len..].trim_ascii_start());
        if let Some(far_side) = if word.ends_with(b"-") {
            Some(after)
        } else {
            after.strip_prefix(b"-").map(<[u8]>::trim_ascii_start)
        } {
            let looks_right = |side: &[u8]| token::is_like_address(side) || token::is_stump(side);
            let last = &far_side[..word_len(far_side)];
            if looks_right(last) && looks_right(word.strip_suffix(b"-").unwrap_or(word)) {
                len = text.len() - far_side.len() + last.len();
            }
        }
        self.rest = &text[len..];
        Some(&text[..len])
    }
}
