//! The rule that finds the entry in one line of text.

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

pub(crate) fn read_line(line: &[u8], action: Action) -> Reading {
    // Most lines are one entry and nothing else.
    if line.iter().all(|&byte| byte.is_ascii_hexdigit() || matches!(byte, b'.' | b':' | b'/' | b'-'))
        && let Ok(entry) = token::entry(line)
    {
        return Reading::Entry(entry);
    }
    let mut tokens = Tokens { rest: without_comment(line) };
    let mut ahead = tokens.clone();
    let Some(first_word) = ahead.next() else { return Reading::Blank };
    let alone = ahead.next().is_none();

    let mut reading = Reading::Ignored;
    while let Some(word) = tokens.next() {
        match candidate(word, alone) {
            Ok(entry) => {
                return finish(entry, word, first_word, tokens, action).map_or_else(Reading::Rejected, Reading::Entry);
            }
            // Going on would block some other address of the line, such as a gateway.
            Err(reason) if token::is_broken_entry(word) || alone && token::is_stump(word) => {
                return Reading::Rejected(reason);
            }
            Err(reason) if reading == Reading::Ignored && token::is_like_address(word) => {
                reading = Reading::Rejected(reason)
            }
            Err(_) => {}
        }
    }
    reading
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
    first_word: &[u8],
    mut rest: Tokens<'_>,
    action: Action,
) -> Result<IpRange, Reason> {
    let is_any = |word: &[u8], names: &[&str]| names.iter().any(|name| word.eq_ignore_ascii_case(name.as_bytes()));
    let named_range = word.contains(&b'-') && !word[0].is_ascii_digit();
    let mut opposite = is_any(first_word, &["allow", "permit"]) && !named_range;

    let mut ahead = rest.clone();
    let (second, third) = (ahead.next().unwrap_or_default(), ahead.next().unwrap_or_default());
    if word.contains(&b'-') && rest.rest.trim_ascii_start().starts_with(b",") {
        opposite |= token::decimal(second, 3).is_some_and(|emule_level| emule_level > 127);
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
    for word in rest {
        if candidate(word, false).is_ok() {
            return Err("a second entry follows, so the line is ambiguous; put one on each line");
        }
        opposite |= is_any(word, &["nomatch"]);
    }
    if opposite && action == Action::Block {
        Err("the line allows its addresses, and this is a blocklist")
    } else {
        Ok(entry)
    }
}

/// DShield's three columns: the first address, the last, and the prefix length that they span.
fn dshield_block(first: IpRange, last: &[u8], len: &[u8]) -> Option<IpRange> {
    let len = token::decimal(len, 3)?;
    IpRange::between(first.host()?, token::entry(last).ok()?.host()?).filter(|block| block.prefix_len() == Some(len))
}

fn without_comment(line: &[u8]) -> &[u8] {
    const NO_BREAK_SPACE: u8 = 0xa0;
    const BYTE_ORDER_MARK_END: u8 = 0xbf;
    let starts_comment = |at: usize| {
        matches!(line[at..], [b'#' | b';', ..] | [b'/', b'/', ..])
            && matches!(line[..at], [] | [.., ..=b' ' | NO_BREAK_SPACE | BYTE_ORDER_MARK_END] | [b'"'])
    };
    &line[..(0..line.len()).find(|&at| starts_comment(at)).unwrap_or(line.len())]
}

/// No entry holds a byte beyond ASCII, so typographic quotes and spaces separate in any encoding.
fn is_separator(byte: u8) -> bool {
    !byte.is_ascii_graphic() || matches!(byte, b'"' | b'\'' | b'`' | b'{' | b'}' | b',' | b';' | b'|' | b'#')
}

/// The tokens of a line. `A - B` counts as one when both sides look like addresses.
#[derive(Clone)]
struct Tokens<'a> {
    rest: &'a [u8],
}

impl<'a> Iterator for Tokens<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        let word_len = |text: &[u8]| text.iter().position(|&byte| is_separator(byte)).unwrap_or(text.len());
        let text = &self.rest[self.rest.iter().position(|&byte| !is_separator(byte))?..];
        let mut len = word_len(text);
        let (word, after) = (&text[..len], text[len..].trim_ascii_start());
        if let Some(far_side) =
            if word.ends_with(b"-") { Some(after) } else { after.strip_prefix(b"-").map(<[u8]>::trim_ascii_start) }
        {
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
