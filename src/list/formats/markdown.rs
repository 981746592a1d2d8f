//! Markdown, whose headings look like the comments of a list.

use itertools::Itertools;

use crate::list::input::lines;
use crate::list::scanner::mentions;
use crate::list::syntax::vocabulary::Stance;

/// A longer heading is a sentence, in which a word such as `allow` may mean anything.
const MAX_TITLE_WORDS: usize = 3;

/// Whether a text has bullets, fences, tables or opposite headings, which no list with comments has.
pub(in crate::list) fn is_markdown(sample: &[u8]) -> bool {
    let has_markup = lines(sample).any(|line| {
        matches!(
            line,
            [b'-' | b'*' | b'+', b' ', ..] | [b'`', ..] | [b'|', ..]
        )
    });
    has_markup || has_opposite_headings(sample)
}

/// Whether a text has both a heading like `## Block` and one like `## Allowlist`.
fn has_opposite_headings(sample: &[u8]) -> bool {
    let subheadings = lines(sample).filter(|line| line.starts_with(b"##"));
    let titles = subheadings.filter_map(|line| str::from_utf8(heading(line)?).ok());
    let short = titles.filter(|title| title.split_whitespace().count() <= MAX_TITLE_WORDS);
    let stance =
        |title: &str| Stance::of_name(title).or(Stance::of_verdict(title.trim().as_bytes()));
    !short.filter_map(stance).all_equal()
}

/// The words of a line, if it is a heading.
pub(in crate::list) fn heading(line: &[u8]) -> Option<&[u8]> {
    let level = line.iter().take_while(|&&byte| byte == b'#').count();
    line[level..].strip_prefix(b" ").filter(|_| level > 0)
}

/// Whether a text is Markdown with opposite headings, or with addresses under several headings.
/// YAML has bullets and `#` too.
pub(in crate::list) fn has_sections(sample: &[u8]) -> bool {
    let marks = lines(sample).filter_map(|line| match heading(line) {
        Some(_) => Some(false),
        None => (!mentions(line).is_empty()).then_some(true),
    });
    let has_subheading =
        lines(sample).any(|line| line.starts_with(b"##") && heading(line).is_some());
    has_opposite_headings(sample)
        || has_subheading
            && is_markdown(sample)
            && marks.dedup().filter(|&has_address| has_address).count() > 1
}
