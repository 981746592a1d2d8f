//! Comments such as `# Allowlist`, with which people set some entries of a list apart.

use itertools::Itertools;

use crate::list::input::lines;
use crate::list::scanner::mentions;
use crate::list::spec::Action;
use crate::list::syntax::vocabulary::{Stance, stem_of_place};

pub(super) const SET_APART: &str = "a comment such as `# Allowlist` sets some of its entries apart, and they may mean the opposite";

/// Whether some entries stand under a comment like `# Allowlist`, and others under one like
/// `# Blocked`. The entries above the first such comment are taken to be what the list is given for.
pub(in crate::list) fn sets_entries_apart(sample: &[u8], action: Action) -> bool {
    let mut in_force = (action != Action::Label).then(|| Stance::of_action(action));
    // This is the stance of a comment whose first entry is yet to come.
    let mut announced = None;
    let mut stances = Vec::new();
    for line in lines(sample).map(<[u8]>::trim_ascii) {
        if let Some(stance) = stance_of_comment(line) {
            announced = Some(stance);
        } else if line.starts_with(b"#") {
            // The verdict was about an entry that is commented out.
            let is_entry =
                || may_hold_entry(line) && !line.contains(&b' ') || !mentions(line).is_empty();
            announced.take_if(|_| is_entry());
        } else if may_hold_entry(line) {
            in_force = announced.take().or(in_force);
            stances.extend(in_force);
        }
    }
    !stances.iter().all_equal()
}

/// Every address and every name has a dot or a colon within it.
fn may_hold_entry(line: &[u8]) -> bool {
    let mut pairs = line.windows(2);
    pairs.any(
        |pair| matches!(pair, [b'.' | b':', next] if next.is_ascii_alphanumeric() || *next == b':'),
    )
}

/// A comment has a stance only if its title is nothing but a verdict. So `# Whitelisted IPs (never
/// block)` has one, and `# Blocked by mistake` and `# CleanTalk` have none.
fn stance_of_comment(line: &[u8]) -> Option<Stance> {
    let whole = str::from_utf8(line.strip_prefix(b"#")?)
        .ok()?
        .to_lowercase();
    let undecorated = whole.trim_matches(|c: char| !c.is_alphanumeric());
    let title = undecorated
        .split(" - ")
        .next()?
        .split('(')
        .next()?
        .trim_end();
    let is_of_words = title.chars().all(|c| c.is_alphanumeric() || c == ' ');
    let stem = stem_of_place(Some(title).filter(|_| is_of_words)?);
    // An `IP block` is a network.
    if stem == "block" && title != stem {
        return None;
    }
    let stem = stem.trim_end_matches("list").trim_end();
    let spellings = [stem.replace("positives", "positive"), format!("{stem}list")];
    spellings
        .iter()
        .find_map(|it| Stance::of_verdict(it.as_bytes()))
}
