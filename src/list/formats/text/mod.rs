//! Lines of no known program: an entry at the start of each, or all in one wording.
//!
//! A line's place is its section and its wording, which is its words without numbers, names and
//! notes. So `weiger A` and `laat toe B` are two places, though we know neither word. Start at
//! `read`, which takes the addresses of each line. [`names`] takes the lines that have only host
//! names.

mod names;
mod reader;
mod wording;

use foldhash::HashSet;
use itertools::Itertools;
use reader::{MESSAGE_WORDS, Reader};
use wording::{NEUTRAL, is_remark, objection, opposing_stance, telling_text, wording};

use super::names::hosts;
use super::plain::{self, Repeat};
use super::verdict_comments::{SET_APART, sets_entries_apart};
use super::{markdown, no_list};
use crate::Result;
use crate::base::address::IpRange;
use crate::list::doubt::Omission;
use crate::list::gather::found::{Found, LONE_ADDRESS};
use crate::list::gather::places::{Exception, PlaceId, Standing};
use crate::list::gather::refusal::Reading;
use crate::list::input::Input;
use crate::list::scanner::mentions;
use crate::list::spec::{Format, KeyFilter};
use crate::list::syntax::comments::{self, Uncommented, uncomment};
use crate::list::syntax::defang::refanged;
use crate::list::syntax::token;
use crate::list::syntax::value::{self, Value};
use crate::list::syntax::vocabulary::{Stance, is_any, is_only_a_kind, is_placeholder};
use crate::list::syntax::words::{self, Addresses, NO_GROUP, Word};
use crate::list::syntax::{name, quick};

pub(in crate::list) fn read(found: &mut Found<'_>, input: &mut Input<'_>) -> Result<()> {
    let sample = input.whole_lines();
    let is_divided = sets_entries_apart(sample, found.request.action);
    let has_titles = is_divided || markdown::is_markdown(sample);
    found.suspicion = is_divided.then_some(SET_APART);
    let mut reader = Reader {
        filter: KeyFilter::new(found.request),
        title: has_titles.then(String::new),
        found,
        open_comment: None,
        section: String::new(),
        headings: Default::default(),
        is_between_entries: true,
        open_brackets: 0,
        bare_place: None,
        bare_places: Vec::new(),
        worded_places: HashSet::default(),
        worded_lines: 0,
        plain_words: 0,
        repeat: None,
    };
    let has_no_filter = reader.found.request.spec.conditions.is_empty();
    loop {
        while has_no_filter && reader.open_comment.is_none() {
            let read_run = match quick::line(input.rest()) {
                Some(_) => plain::read_run,
                None if name::plain_line(input.rest()).is_some() => plain::read_run_of_names,
                None => break,
            };
            let place = reader.bare_place();
            read_run(reader.found, input, place);
            reader.is_between_entries = false;
            reader.repeat = None;
        }
        match memchr::memchr(b'\n', input.rest()) {
            Some(len) => {
                reader.read_line(input.line, &input.rest()[..len])?;
                input.advance(len + 1, 1);
            }
            None if reader.found.read_more(input)? => {}
            None => return reader.finish(),
        }
    }
}

impl Reader<'_, '_> {
    fn read_line(&mut self, number: u32, line: &[u8]) -> Result<()> {
        // Among other words `::` is punctuation, and by itself it is the unspecified address.
        let line = if line.trim_ascii() == b"::" {
            b"::/128"
        } else {
            line
        };
        if self
            .repeat
            .as_ref()
            .is_some_and(|repeat| repeat.takes(self.found, line, number))
        {
            self.worded_lines += 1;
            return Ok(());
        }
        self.repeat = None;
        if no_list::is_html(line) {
            return no_list::refuse_html(self.found.request, number);
        }
        if hosts::blocks_a_name(line) {
            self.read_hosts_line(number, line);
            return Ok(());
        }
        if let (Some(title), Some(heading)) = (&mut self.title, markdown::heading(line)) {
            *title = wording(heading);
            self.found.leave_out_text(heading, number);
            self.end_section();
            return Ok(());
        }
        let plain = refanged(line).text;
        let Uncommented { text, comment } = uncomment(&plain, &mut self.open_comment);
        self.found.open_comment_line = self
            .open_comment
            .and(self.found.open_comment_line.or(Some(number)));
        if plain.len() < line.len() {
            // Nobody defangs a harmless address such as a mirror's, so the user is told of these
            // addresses.
            for mention in mentions(comment) {
                self.found
                    .leave_out(Omission::InComment, mention.entry, number);
            }
        }
        let words = words::split(&text);
        if is_remark(&words) {
            return Ok(());
        }
        let is_plain = |word: &&Word<'_>| {
            !word.is_note
                && word.value == Value::Other
                && word.text[0].is_ascii_alphabetic()
                && !is_any(word.text, &NEUTRAL)
        };
        self.plain_words += words.iter().filter(is_plain).count();
        match Addresses::among(&words, self.open_brackets > 0) {
            Ok(Some(_)) if !self.filter.accepts(words.iter().map(|word| word.text)) => {}
            Ok(Some(addresses)) => self.take(number, line, &text, &words, addresses),
            Ok(None) if words.is_empty() => self.is_between_entries |= line.trim_ascii().is_empty(),
            Ok(None) if comments::hides_a_cell(comment) => {
                let reason =
                    "a comment mark in an earlier cell hides the address; put that cell in quotes";
                self.found.reject(number, line, reason);
            }
            Ok(None) if token::is_mistyped(&text) => {
                self.found.reject(number, line, token::NO_ADDRESS)
            }
            Ok(None)
                if self.found.request.is_for_search && token::may_be_numeric_address(&text) =>
            {
                let reason = "this number may be an IPv4 address; if so, write it with dots";
                self.found.reject(number, line, reason);
            }
            Ok(None) => self.read_words(number, line, &text, &words),
            Err(reason) => {
                self.found.reject(number, line, reason);
                let is_sentence = words.iter().any(|word| word.text[0].is_ascii_alphabetic());
                self.found.misfits +=
                    u64::from(reason == NO_GROUP || is_sentence && !mentions(&text).is_empty());
            }
        }
        self.follow_brackets(&text);
        Ok(())
    }

    /// Takes a line without an address, which is a host name or a heading.
    fn read_words(&mut self, number: u32, line: &[u8], text: &[u8], words: &[Word<'_>]) {
        // A column's title with nothing under it is a feed that has nothing today.
        let has_digit = text.iter().any(u8::is_ascii_digit);
        if has_digit || !str::from_utf8(text).is_ok_and(is_only_a_kind) {
            self.found.note_other_line(number, line);
        }
        let starts_with_name = self.read_names(number, line, text);
        if starts_with_name || words.iter().take(2).any(|word| word.value == Value::Name) {
            return;
        }
        self.found.leave_out_text(text, number);
        let text = text.trim_ascii();
        let name = wording(text);
        let is_marked = text.starts_with(b"[") || text.ends_with(b":") || text.ends_with(b"{");
        // Feeds have stray words such as `null`, and the paths of URLs, among their entries.
        let is_path = words.len() == 1 && text.contains(&b'/');
        let is_lower = |byte: &u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();
        let has_heading = !self.headings[1].is_empty();
        let is_lone_word = text.iter().all(is_lower) && !has_heading;
        let is_stray = (is_lone_word || is_placeholder(text))
            && !self.is_between_entries
            && Stance::of_name(&name).is_none();
        if name.is_empty() || is_stray || is_path {
            return;
        }
        let earlier = std::mem::take(&mut self.headings[1]);
        self.headings[0] = if self.is_between_entries && !is_marked && self.bare_place.is_none() {
            earlier
        } else {
            String::new()
        };
        if is_marked {
            self.section.clone_from(&name);
        }
        self.headings[1] = name;
        self.is_between_entries = true;
        self.bare_place = None;
    }

    /// `text` is `line` without its comments and its defanging.
    fn take(
        &mut self,
        number: u32,
        line: &[u8],
        text: &[u8],
        words: &[Word<'_>],
        addresses: Addresses,
    ) {
        let request = self.found.request;
        let (lead, tail) = (
            &words[..addresses.words.start],
            &words[addresses.words.end..],
        );
        let span = words[addresses.words.start].at..words[addresses.words.end - 1].end();
        let telling = telling_text(text, words);
        let own_wording = wording(&telling[..span.start]);
        let is_bare = own_wording.is_empty();
        let has = |is_so: fn(IpRange) -> bool| addresses.entries.iter().copied().any(is_so);
        let stance = opposing_stance(lead, tail, is_bare, request.action);
        self.found.is_opposed |= stance.is_some();
        let objection = match stance {
            Some(Stance::Allows) => Some("the line allows its addresses, and this is a blocklist"),
            Some(Stance::Denies) => Some("the line denies its addresses, and this is an allowlist"),
            None if !is_bare && has(|entry| entry.prefix_len() == Some(0)) => Some(value::ANYONE),
            None if has(value::is_two_hosts) && !line.starts_with(&text[..span.end]) => {
                Some(value::TWO_HOSTS)
            }
            None if !is_bare && request.spec.format == Some(Format::Plain) => {
                Some("the line doesn't start with its entry")
            }
            None => objection(lead, tail, is_bare),
        };
        if let Some(reason) = objection {
            // The objection holds for the rest of a group that stays open.
            let is_closed = text[span.end..].iter().any(|byte| b"}]".contains(byte));
            if words[addresses.words.start].is_in_group && !is_closed {
                let aside = Standing::Aside(Omission::Marked);
                self.bare_place = Some(self.found.places.named("", aside));
            }
            return self.found.reject(number, line, reason);
        }
        if let Some(reason) = addresses.rejection {
            self.found.reject(number, line, reason);
        }
        let place = if is_bare {
            self.bare_place()
        } else {
            let is_group = words[addresses.words.start].is_in_group;
            let after = if is_group {
                String::new()
            } else {
                wording(&telling[span.end..])
            };
            self.worded_lines += if is_group { 2 } else { 1 };
            let place = self.place(&format!("{} {own_wording} {after}", self.section));
            // The group may go on over the next lines.
            self.bare_place = Some(place).filter(|_| is_group).or(self.bare_place);
            place
        };
        self.is_between_entries = false;
        for word in words.iter().filter(|word| word.is_note) {
            self.found.leave_out_text(word.text, number);
        }
        for &entry in &addresses.exceptions {
            let exceptions = self
                .found
                .places
                .of_exceptions(Omission::Opposite, Exception::WiderEntries(Some(place)));
            self.found.push(exceptions, entry, number);
        }
        for &entry in &addresses.entries {
            self.found.push(place, entry, number);
        }
        if let ([], &[entry]) = (lead, &addresses.entries[..])
            && self.found.hints.wants_numbers()
        {
            plain::see_tail(
                &mut self.found.hints,
                &self.found.places[place].name,
                entry,
                &text[span.end..],
            );
        }
        // A URL says more than its host, and a defanged line is best shown as it is.
        match words[addresses.words.start].value {
            Value::Entry(_) if line.starts_with(&text[..span.end]) => {
                self.found
                    .notes
                    .add(number, &line[..span.start], &line[span.end..]);
            }
            _ if matches!(Value::of(line), Value::Entry(_)) => self.found.notes.add_none(number),
            _ => self.found.notes.add(number, b"", line),
        }
        if !is_bare && self.open_comment.is_none() && line.starts_with(&text[..span.end]) {
            self.repeat = Repeat::of(self.found, line, number, span);
        }
    }

    fn finish(mut self) -> Result<()> {
        self.finish_names();
        let (found, request) = (self.found, self.filter.request);
        self.filter.finish()?;
        let bare = Vec::from_iter(
            self.bare_places
                .iter()
                .unique()
                .map(|&id| &found.places[id]),
        );
        let firsts = bare.iter().filter(|place| !place.is_empty());
        let first_bare_line = firsts.map(|place| found.first_line(place)).min();
        let has_bare_address = bare.iter().any(|place| !place.entries.is_empty());
        if let Some(first_line) = first_bare_line.filter(|_| bare.len() > 1) {
            let entries = bare.iter().map(|place| place.len()).sum();
            let reading = Reading::new("format=plain".into(), entries, first_line);
            let remark = "for every line that starts with an entry";
            found.hints.other_reading = Some(reading.with_remark(remark));
        }
        let is_worded = |&id: &PlaceId| found.places[id].standing <= Standing::Minor;
        let has_worded_names =
            first_bare_line.is_none() && self.worded_places.iter().any(is_worded);
        found.format = if self.worded_lines == 0 && !has_worded_names {
            Format::Plain
        } else {
            Format::Text
        };
        // A message may have a link too. More names than that make a list.
        let open = || found.with_names(|standing| standing == Standing::Open);
        let has_names = open().map(|place| place.names.len()).sum::<usize>() > 1;
        let shares_wording = has_names && open().any(|place| !place.entries.is_empty());
        let is_one_line = self.worded_lines == 1 && !has_bare_address && !shares_wording;
        let open = found.standing_as(Standing::Open);
        let is_alone = open.map(|place| place.entries.len()).sum::<usize>() == 1 && !has_names;
        let is_lone = is_one_line || is_alone && MESSAGE_WORDS.contains(&self.plain_words);
        let was_listed = |(_, entry)| found.request.earlier_entries.contains(&entry);
        let is_known = || {
            found
                .standing_as(Standing::Open)
                .flat_map(|place| place.entries.iter())
                .all(was_listed)
        };
        if is_lone && !found.request.trusts_lone_address && !is_known() {
            found.suspicion = Some(LONE_ADDRESS);
        }
        found.may_be_empty |= !request.spec.conditions.is_empty();
        Ok(())
    }
}
