//! What the words around a line's entries say: their wording, and whether they speak against those entries.

use itertools::Itertools;

use crate::list::spec::Action;
use crate::list::syntax::token::Reason;
use crate::list::syntax::value::Value;
use crate::list::syntax::vocabulary::{CLEARING_VALUES, Stance, is_any};
use crate::list::syntax::words::Word;

const MAX_WORDS: usize = 10;
/// These words say how an address is written, or when it was seen, and not what it is for.
pub(super) const NEUTRAL: [&str; 26] = [
    "host", "subnet", "range", "ip", "ipv4", "ipv6", "utc", "jan", "feb", "mar", "apr", "may",
    "jun", "jul", "aug", "sep", "oct", "nov", "dec", "mon", "tue", "wed", "thu", "fri", "sat",
    "sun",
];

/// Returns a line with spaces in place of its addresses, its names and its notes.
pub(super) fn telling_text(text: &[u8], words: &[Word<'_>]) -> Vec<u8> {
    let mut telling = text.to_vec();
    for word in words
        .iter()
        .filter(|word| word.is_note || word.value != Value::Other)
    {
        telling[word.at..word.end()].fill(b' ');
    }
    telling
}

/// Returns the words of a text in lower case, without the numbers. A routing table's number is
/// kept, since it is that table's name.
pub(super) fn wording(text: &[u8]) -> String {
    let text = String::from_utf8_lossy(text).to_lowercase();
    let is_part = |c: char| c.is_alphanumeric() || "_-\u{fffd}".contains(c);
    let words = text
        .split(|c| !is_part(c))
        .map(|word| word.trim_matches('-'))
        .filter(|word| !word.is_empty());
    let is_hash =
        |word: &str| word.len() >= 16 && word.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_telling = |&(before, word): &(&str, &str)| {
        before == "table"
            || !word.starts_with(|c: char| c.is_ascii_digit())
                && !is_hash(word)
                && !is_any(word, &NEUTRAL)
    };
    let pairs = std::iter::once("").chain(words).tuple_windows();
    pairs
        .filter(is_telling)
        .map(|(_, word)| word)
        .take(MAX_WORDS)
        .join(" ")
}

/// Comments that start with a word, as those of batch files and of Cisco do.
pub(super) fn is_remark(words: &[Word<'_>]) -> bool {
    match words {
        [first, second, ..] if first.text == b"!" => {
            second.value.entry().is_none() && second.text[0] != b'-'
        }
        [first, second, ..] if is_any(first.text, &["rem", "@rem", "::"]) => {
            second.gap.trim_ascii().is_empty()
        }
        _ => words
            .iter()
            .take(3)
            .take_while(|word| word.value == Value::Other)
            .any(|word| word.text == b"remark"),
    }
}

/// The words around a line's addresses that may be its verdict. After a bare address most words
/// are a note, so only one that stands first, alone or in a cell of its own counts.
fn telling_words<'a>(
    lead: &'a [Word<'a>],
    tail: &'a [Word<'a>],
    is_bare: bool,
) -> impl Iterator<Item = &'a [u8]> {
    let starts_cell = |word: &Word<'_>| word.gap.iter().any(|byte| b",;|\t=".contains(byte));
    let is_alone = tail.iter().filter(|word| word.text != b"-").count() == 1;
    let counts = move |&(position, word): &(usize, &Word<'_>)| {
        is_alone || !word.is_note && (!is_bare || position == 0 || starts_cell(word))
    };
    let tail = tail.iter().enumerate().filter(counts).map(|(_, word)| word);
    let words = lead.iter().filter(|word| !word.is_note).chain(tail);
    words.filter_map(|word| {
        word.text
            .split(|byte| b":*".contains(byte))
            .find(|part| !part.is_empty())
    })
}

pub(super) fn opposing_stance(
    lead: &[Word<'_>],
    tail: &[Word<'_>],
    is_bare: bool,
    action: Action,
) -> Option<Stance> {
    let counts = |word: &&[u8]| lead.len() + tail.len() == 1 || !is_any(word, CLEARING_VALUES);
    let words = telling_words(lead, tail, is_bare).filter(counts);
    let mut stances = words.filter_map(Stance::of_verdict);
    stances.find(|stance| stance.is_against(action))
}

/// Returns any other reason why the words around a line's addresses keep them from being entries.
pub(super) fn objection(lead: &[Word<'_>], tail: &[Word<'_>], is_bare: bool) -> Option<Reason> {
    const REMOVALS: &[&str] = &["del", "delete", "remove", "-D", "no", "not", "disabled"];
    let texts = || telling_words(lead, tail, is_bare);
    let has_verdict = texts().any(|text| Stance::of_verdict(text).is_some());
    let names_port = |word: &Word<'_>| {
        is_any(word.text, &["sport", "dport", "--dport", "--sport"])
            || has_verdict && is_any(word.text, &["port", "-localport"])
    };
    // As in `22/tcp DENY A` and `tcp|in|d=22|s=A`.
    let has_protocol = lead
        .iter()
        .any(|word| word.text.ends_with(b"tcp") || word.text.ends_with(b"udp"));
    let has_number = lead.iter().any(|word| word.text[0].is_ascii_digit());
    if has_protocol && has_number || lead.iter().chain(tail).any(names_port) {
        return Some("the rule is for some ports only; a --rule can say that");
    }
    let is_removed = texts().any(|text| text == b"nomatch" || !is_bare && is_any(text, REMOVALS));
    let is_false = matches!(tail, [word] if is_any(word.text, &["false"]) && !word.is_note);
    (is_removed || is_false).then_some("the line removes its addresses, or is switched off")
}
