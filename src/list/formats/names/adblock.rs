//! The filter lists of ad blockers, such as AdGuard Home and Pi-hole. Only a rule for a whole host is an entry.

use foldhash::{HashMap, HashSet};

use super::hosts;
use super::line::{Line, read_lines, words};
use crate::Result;
use crate::base::host_name::{HostName, has_known_ending, suffixes};
use crate::list::doubt::Omission;
use crate::list::gather::found::Found;
use crate::list::gather::places::{Place, PlaceId, Standing};
use crate::list::input::Input;
use crate::list::scanner::mentions;
use crate::list::store::names::{NameEntry, Names, Reach};
use crate::list::syntax::token;
use crate::list::syntax::value::is_host_name;

/// A rule for one host, with no path, no pattern and no further condition.
struct Rule<'a> {
    host: &'a [u8],
    reach: Reach,
    /// True if the rule also matches longer names, as `||ok.example` matches `ok.example.org`.
    is_loose: bool,
    is_exception: bool,
    is_important: bool,
    /// True if the rule has `$badfilter`, and so only cancels the same rule without that option.
    cancels: bool,
}

impl<'a> Rule<'a> {
    fn parse(text: &'a [u8]) -> Option<Self> {
        let is_exception = text.starts_with(b"@@");
        let text = text.strip_prefix(b"@@").unwrap_or(text);
        let mut parts = text.splitn(2, |&byte| byte == b'$');
        let pattern = parts.next()?;
        let mut options = parts
            .next()
            .into_iter()
            .flat_map(|options| options.split(|&byte| byte == b','));
        let (start, reach) = match pattern {
            [b'|', b'|', rest @ ..] => (rest, Reach::Whole),
            [b'|', rest @ ..] | [b':', b'/', b'/', rest @ ..] => (rest, Reach::Alone),
            _ => (pattern, Reach::Whole),
        };
        let ([host @ .., b'^', b'|'] | [host @ .., b'^' | b'|'] | host) = start;
        let rule = Self {
            host,
            reach,
            is_loose: start.len() == pattern.len() || host.len() == start.len(),
            is_exception,
            is_important: options.clone().any(|option| option == b"important"),
            cancels: options.clone().any(|option| option == b"badfilter"),
        };
        let has_no_condition = options.all(|option| matches!(option, b"important" | b"badfilter"));
        let has_no_pattern = memchr::memchr3(b'/', b'*', b'^', host).is_none();
        // A loose exception surely lets its own host through, whatever else it matches.
        let is_for_host = !rule.is_loose || is_exception && is_host_name(host);
        (has_no_condition && has_no_pattern && is_for_host).then_some(rule)
    }
}

/// What the options of the rules say. They apply at the end, since the order of rules doesn't matter.
struct Options {
    /// The place of the rules with `$badfilter`.
    cancelled: PlaceId,
    important_lines: HashSet<u32>,
}

pub(in crate::list) fn is_rule(line: &[u8]) -> bool {
    match line {
        [b'@', b'@', next, ..] => next.is_ascii_graphic(),
        [b'|', next, ..] => {
            next.is_ascii_graphic()
                && line.contains(&b'^')
                && (*next == b'|' || Rule::parse(line).is_some())
        }
        _ => false,
    }
}

pub(super) fn is_marked(line: &[u8]) -> bool {
    is_rule(line) || is_cosmetic(line) || line.starts_with(b"[Adblock")
}

/// Whether a line hides a part of a site's pages, as `news.example##.banner` does.
fn is_cosmetic(line: &[u8]) -> bool {
    let (sites, rest) = line.split_at(memchr::memchr(b'#', line).unwrap_or(line.len()));
    let first_site = sites.split(|&byte| byte == b',').next().unwrap_or_default();
    let has_selector = match rest {
        [b'#', b'#', next, ..] | [b'#', b'@' | b'?' | b'$', b'#', next, ..] => {
            !b" #".contains(next)
        }
        _ => false,
    };
    has_selector && HostName::parse(first_site).is_ok_and(|site| has_known_ending(site.as_bytes()))
}

pub(in crate::list) fn read(found: &mut Found<'_>, input: &mut Input<'_>) -> Result<()> {
    let mut options = Options {
        cancelled: found.places.add("", Standing::Ignored),
        important_lines: HashSet::default(),
    };
    let place = read_lines(found, input, |line| read_line(line, &mut options))?;
    let [place, cancelled] = found
        .places
        .all
        .get_disjoint_mut([place, options.cancelled])
        .expect("the two places differ");
    options.drop_cancelled(place, cancelled);
    options.drop_overruled(&mut place.names);
    Ok(())
}

fn read_line(line: &mut Line<'_, '_>, options: &mut Options) {
    let text = line.text.trim_ascii_start();
    if matches!(text, [b'!' | b'#', ..] | [b'[', b'A', b'd', ..]) {
        return;
    }
    let mut words = words(text);
    let rule = words.next().unwrap_or_default();
    if let Some(rule) = Rule::parse(rule) {
        return take(line, &rule, options);
    }
    // These blockers also read the lines of hosts files and of plain lists.
    if hosts::is_sinkhole(rule) {
        let text = line.before_comment(b'#');
        return hosts::names(text).for_each(|written| line.take(written));
    }
    let is_pattern = !rule[0].is_ascii_alphanumeric()
        || rule.ends_with(b".")
        || rule.iter().any(|byte| b"/*^$|#".contains(byte)) && token::entry(rule).is_err();
    if !is_pattern && line.take_plain(rule) {
        return;
    }
    match mentions(rule)[..] {
        [mention, ..] => line
            .found
            .leave_out(Omission::PartOfHost, mention.entry, line.number),
        [] => line.found.leave_out_name(Omission::PartOfHost, line.number),
    }
}

fn take(line: &mut Line<'_, '_>, rule: &Rule<'_>, options: &mut Options) {
    if rule.is_important {
        options.important_lines.insert(line.number);
    }
    if rule.is_loose {
        line.found.leave_out_name(Omission::PartOfHost, line.number);
    }
    if rule.cancels {
        line.place = options.cancelled;
    }
    let written = HostName::parse(rule.host).map(|name| (name, rule.reach));
    match (
        written.is_err().then(|| token::entry(rule.host)),
        rule.is_exception,
    ) {
        (Some(Ok(entry)), true) if rule.cancels => {
            line.found
                .leave_out(Omission::PartOfHost, entry, line.number)
        }
        (Some(Ok(entry)), true) => line.except_address(entry),
        (Some(Ok(entry)), false) => line.take_address(entry),
        (_, true) => line.except(written),
        (_, false) => line.take(written),
    }
}

impl Options {
    fn is_important(&self, line: u32) -> bool {
        self.important_lines.contains(&line)
    }

    /// Removes the rules that a rule with `$badfilter` repeats.
    fn drop_cancelled(&self, place: &mut Place, cancelled: &Place) {
        if cancelled.is_empty() {
            return;
        }
        let of_address = |(line, entry)| (entry, self.is_important(line));
        let addresses: HashSet<_> = cancelled.entries.iter().map(of_address).collect();
        let entries = place.entries.iter();
        place.entries = entries
            .filter(|&entry| !addresses.contains(&of_address(entry)))
            .collect();

        let names = cancelled.names.iter();
        let names: HashSet<_> = names
            .map(|it| (it.name, it.reach, self.is_important(it.mark)))
            .collect();
        let is_cancelled =
            |it: &NameEntry<'_>| names.contains(&(it.name, it.reach, self.is_important(it.mark)));
        place.names = place.names.iter().filter(|it| !is_cancelled(it)).collect();
    }

    /// Removes each rule whose names are all covered by a stronger rule of the opposite kind. An
    /// important rule is stronger than any other, and after that an exception is stronger than a
    /// block. The store can't decide this, since there the longest name wins.
    fn drop_overruled(&self, names: &mut Names) {
        let strength = |it: &NameEntry<'_>| (self.is_important(it.mark), it.reach.is_exception());
        let mut strongest = HashMap::default();
        for entry in names.iter().filter(|it| strength(it) > (false, false)) {
            let known = strongest
                .entry((entry.name, entry.reach.as_entry()))
                .or_default();
            *known = strength(&entry).max(*known);
        }
        if strongest.is_empty() {
            return;
        }
        let is_overruled = |entry: &NameEntry<'_>| {
            let wider = suffixes(entry.name).map(|suffix| (suffix, Reach::Whole));
            let covering = wider.chain([(entry.name, entry.reach.as_entry())]);
            let winner = covering
                .filter_map(|key| strongest.get(&key).copied())
                .max();
            let own = strength(entry);
            winner.is_some_and(|winner| winner > own && winner.1 != own.1)
        };
        *names = names.iter().filter(|entry| !is_overruled(entry)).collect();
    }
}
