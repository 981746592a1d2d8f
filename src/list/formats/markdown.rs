//! Markdown, whose headings look like the comments of a list.

use itertools::Itertools;

use crate::list::input::lines;
use crate::list::scanner::mentions;
use crate::list::spec::Action;
use crate::list::syntax::vocabulary::{Stance, stem_of_place};

/// A longer heading is a sentence, in which a word such as `allow` may mean anything.
const MAX_TITLE_WORDS: usize = 3;

/// Whether a text has bullets, fences, tables or opposite headings, which no list with comments has.
pub(in crate::list) fn is_markdown(sample: &[u8], action: Action) -> bool {
    let has_markup = lines(sample).any(|line| {
        matches!(
            line,
            [b'-' | b'*' | b'+', b' ', ..] | [b'`', ..] | [b'|', ..]
        )
    });
    has_markup || has_opposite_headings(sample, action)
}

/// Whether some lines stand under a heading like `# Allowlist`, and others under one like `## Block`.
/// The lines above the first such heading are taken to be what the list is given for.
fn has_opposite_headings(sample: &[u8], action: Action) -> bool {
    let mut stance = (action != Action::Label).then(|| Stance::of_action(action));
    let stances_of_lines = lines(sample).filter_map(|line| {
        stance = stance_of_heading(line).or(stance);
        stance.filter(|_| !matches!(line.trim_ascii(), [] | [b'#', ..]))
    });
    stances_of_lines.unique().count() > 1
}

/// After a single `#`, which is also a comment's mark, the title must be nothing but a verdict. So
/// `# Whitelisted IPs (never block)` has a stance, and `# Blocked by mistake` has none.
fn stance_of_heading(line: &[u8]) -> Option<Stance> {
    let whole = str::from_utf8(heading(line)?).ok()?;
    let title = whole.split(" - ").next()?.split([':', '(', ',']).next()?;
    // A name or a path that is commented out is no title, whatever words it has.
    let title = Some(title.trim().trim_end_matches('.')).filter(|it| !it.contains(['.', '/']))?;
    let stem = stem_of_place(title).to_lowercase();
    let stem = stem.trim_end_matches("list").trim_end();
    let is_subheading =
        line.starts_with(b"##") && title.split_whitespace().count() <= MAX_TITLE_WORDS;
    let words = [stem, stem.trim_end_matches('s')];
    let verdict = words
        .iter()
        .find_map(|it| Stance::of_verdict(it.as_bytes()));
    verdict.or_else(|| {
        Stance::of_name(title).filter(|_| is_subheading || stem.chars().all(char::is_alphabetic))
    })
}

/// The words of a line, if it is a heading.
pub(in crate::list) fn heading(line: &[u8]) -> Option<&[u8]> {
    let level = line.iter().take_while(|&&byte| byte == b'#').count();
    line[level..].strip_prefix(b" ").filter(|_| level > 0)
}

/// Whether a text is Markdown with opposite headings, or with addresses under several headings.
/// YAML has bullets and `#` too.
pub(in crate::list) fn has_sections(sample: &[u8], action: Action) -> bool {
    let marks = lines(sample).filter_map(|line| match heading(line) {
        Some(_) => Some(false),
        None => (!mentions(line).is_empty()).then_some(true),
    });
    let has_subheading =
        lines(sample).any(|line| line.starts_with(b"##") && heading(line).is_some());
    has_opposite_headings(sample, action)
        || has_subheading
            && is_markdown(sample, action)
            && marks.dedup().filter(|&has_address| has_address).count() > 1
}
