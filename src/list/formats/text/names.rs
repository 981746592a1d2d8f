//! The lines of a text that have a host name and no address.

use itertools::Itertools;

use super::reader::{MESSAGE_WORDS, Reader};
use super::wording::{objection, opposing_stance, telling_text, wording};
use crate::base::host_name::{has_known_ending, last_label};
use crate::list::doubt::Omission;
use crate::list::formats::names::{adblock, hosts};
use crate::list::gather::found::LONE_NAME;
use crate::list::gather::places::{PlaceId, Standing};
use crate::list::scanner::name_mentions;
use crate::list::spec::Format;
use crate::list::syntax::name::{self, Written};
use crate::list::syntax::words::{self, Word};

/// This many names on a line with nothing else are a list. Two may be a name and its alias.
const MIN_GROUP: usize = 3;

impl Reader<'_, '_> {
    /// Takes a line's names, and says whether it starts with one. `text` is `line` without its
    /// comments and its defanging.
    pub(super) fn read_names(&mut self, number: u32, line: &[u8], text: &[u8]) -> bool {
        if adblock::is_rule(text.trim_ascii_start()) {
            self.found.leave_out_name(Omission::InText, number);
            return true;
        }
        let text = name::in_ascii(text.trim_ascii_end());
        if !text.contains(&b'.') || text.ends_with(b":") {
            return false;
        }
        let words = words::split(&text);
        let written = |(position, word): (usize, &Word<'_>)| {
            let written = name::with_cut_path(name::of(word.text)?, word.text, &text[word.end()..]);
            Some((position, written))
        };
        let unnoted = words.iter().enumerate().filter(|(_, word)| !word.is_note);
        let mut names = unnoted.filter_map(written).collect_vec();
        if let ([], [word]) = (&names[..], &words[..]) {
            names.extend(odd_name(word.text).map(|written| (0, written)));
        }
        let Some(&(first, _)) = names.first() else {
            if is_pattern(&text) {
                self.found.leave_out_name(Omission::NotValid, number);
            }
            return false;
        };
        let is_bare = wording(&text[..words[first].at]).is_empty();
        let is_all_names = is_bare && names.len() == words.len() - first;
        if !self.filter.accepts(words.iter().map(|word| word.text)) {
            return is_bare;
        }
        if !is_bare {
            names.retain(|(_, written)| is_likely(written));
        } else if !is_all_names {
            names.truncate(1);
        }
        let place = match names[..] {
            [] => return false,
            [(position, _)] => self.place_of_name(&text, &words, position, is_bare),
            _ if is_bare
                && (names.len() >= MIN_GROUP
                    || self.open_brackets > 0
                    || words[first].is_in_group) =>
            {
                self.bare_place()
            }
            _ => self.aside(Omission::InText),
        };
        // A URL says more than its host, and a defanged line is best shown as it is.
        let own = &words[names[0].0];
        let is_as_written = line.starts_with(&text[..own.end()]) && !own.text.contains(&b'/');
        if is_as_written && names.len() == 1 {
            self.found
                .notes
                .add(number, &line[..own.at], &line[own.end()..]);
        } else if words.len() == names.len() && !text.contains(&b'/') && !line.contains(&b'#') {
            self.found.notes.add_none(number);
        } else {
            self.found.notes.add(number, b"", line);
        }
        for (_, written) in names {
            self.found.take_name(place, written, number);
        }
        self.is_between_entries &= !is_bare;
        is_bare
    }

    /// Takes a line such as `0.0.0.0 bad.example`.
    pub(super) fn read_hosts_line(&mut self, number: u32, line: &[u8]) {
        let (text, comment) = line.split_at(memchr::memchr(b'#', line).unwrap_or(line.len()));
        self.found.note_other_line(number, line);
        if self.filter.accepts(std::iter::empty()) {
            let place = self.bare_place();
            self.found.notes.add(number, b"", comment);
            hosts::names(text).for_each(|written| self.found.take_name(place, written, number));
        }
    }

    fn aside(&mut self, why: Omission) -> PlaceId {
        self.found.places.named("", Standing::Aside(why))
    }

    /// The place of a line's only name, which is the word at `position`.
    fn place_of_name(
        &mut self,
        text: &[u8],
        words: &[Word<'_>],
        position: usize,
        is_bare: bool,
    ) -> PlaceId {
        let request = self.found.request;
        let (lead, tail) = (&words[..position], &words[position + 1..]);
        if opposing_stance(lead, tail, is_bare, request.action).is_some() {
            self.found.is_opposed = true;
            return self.aside(Omission::Opposite);
        }
        if objection(lead, tail, is_bare).is_some() {
            return self.aside(Omission::Marked);
        }
        if is_bare {
            return self.bare_place();
        }
        if request.spec.format == Some(Format::Plain) {
            return self.aside(Omission::InText);
        }
        let telling = telling_text(text, words);
        let before = wording(&telling[..words[position].at]);
        let after = wording(&telling[words[position].end()..]);
        let place = self.place(&format!("{} {before} {after}", self.section));
        self.worded_places.insert(place);
        place
    }

    /// A wording that has only one name is a sentence, and one that has few may be a remark.
    pub(super) fn finish_names(&mut self) {
        let request = self.found.request;
        for &place in &self.worded_places {
            let place = &mut self.found.places[place];
            if place.is_open_for_names() && !request.spec.picks() {
                place.standing = match place.names.len() {
                    1 => Standing::Aside(Omission::InText),
                    _ => Standing::Minor,
                };
            }
        }
        let places = self.found.places.all.iter();
        let open = places.filter(|place| place.standing == Standing::Open);
        let is_alone = open.map(|place| place.len()).sum::<u64>() == 1;
        let is_name = self.found.standing_as(Standing::Open).next().is_none();
        if is_alone
            && is_name
            && MESSAGE_WORDS.contains(&self.plain_words)
            && !request.trusts_lone_address
        {
            self.found.suspicion = Some(LONE_NAME);
        }
    }
}

/// A word with a dot that has its line to itself is no heading, even if it ends as `host.lan2` does.
fn odd_name(word: &[u8]) -> Option<Written> {
    let is_odd_name = word.contains(&b'.') && last_label(word).first()?.is_ascii_alphabetic();
    is_odd_name
        .then(|| name::of_domain(word))
        .filter(Result::is_ok)
}

/// Whether a line is one word that has a name among wildcards, as `*://*.bad.example/*` has.
fn is_pattern(text: &[u8]) -> bool {
    let unescaped = text.iter().copied().filter(|&byte| byte != b'\\');
    !text.trim_ascii().contains(&b' ')
        && text.iter().any(|byte| b"*+^$".contains(byte))
        && !name_mentions(&unescaped.collect_vec()).names.is_empty()
}

fn is_likely(written: &Written) -> bool {
    written.is_ok_and(|(name, _)| has_known_ending(name.as_bytes()))
}
