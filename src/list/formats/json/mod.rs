//! JSON and JSON Lines.
//!
//! The document is streamed, since providers publish megabytes on one line. Start at `read`, which
//! takes tokens from the [`lexer`]. The [`reader`] looks at each [`object`] when it ends. If it has
//! the marks of a known format, that format's spec decides, and otherwise the names of its members
//! do. Which [`finds`] are entries is settled at the end of the document.

mod conditions;
mod crowdsec;
mod finds;
mod lexer;
mod misp;
mod names;
mod object;
mod paths;
mod reader;
mod repeat;
mod sets;
mod stix;

use conditions::{Conditions, Findings};
use finds::{Fate, Finds, Kind};
use lexer::{Lexer, Scalar};
use object::Member;
use paths::{Key, PathId, Paths, ROOT};
use reader::{Reader, Shape, Start};
use repeat::Repeat;

use super::pattern;

use crate::Result;
use crate::base::error::bail;
use crate::list::doubt::Omission;
use crate::list::gather::found::Found;
use crate::list::input::Input;
use crate::list::store::notes::PART_END;
use crate::list::syntax::token;
use crate::list::syntax::value::{self, Value};
use crate::list::syntax::vocabulary::Stance;

const MAX_DEPTH: usize = 128;
/// The most members that are held for all open objects together. A member beyond these limits is
/// read by itself, without its object.
const MAX_HELD_MEMBERS: usize = 2000;
const MAX_HELD_LEN: usize = 4 << 20;
/// An array within an array is a row. Up to this many of its cells have paths of their own.
const MAX_CELLS: usize = 20;

/// Whether text starts as JSON does, and not as `[2001:db8::1]:80` or nft's `{ 1.2.3.4 }` do.
pub(in crate::list) fn starts(text: &[u8]) -> bool {
    let mut marks = text.iter().filter(|byte| !byte.is_ascii_whitespace());
    let is_null = text.trim_ascii() == b"null";
    is_null
        || matches!(
            (marks.next(), marks.next()),
            (Some(b'{'), Some(b'"' | b'}')) | (Some(b'['), Some(b'"' | b'{' | b'[' | b']'))
        )
}

pub(in crate::list) fn read(found: &mut Found<'_>, input: &mut Input<'_>) -> Result<()> {
    found.notes.separator = Some(PART_END);
    let mut reader = Reader {
        lexer: Lexer::new(input),
        paths: Paths::new(found.request.spec),
        finds: Finds::new(found),
        found,
        members: Vec::new(),
        text: Vec::new(),
        indicators: stix::Indicators::default(),
        shape: Shape::default(),
        repeat: None,
        misses: 0,
        open_addresses: 0,
    };
    while reader.peek()?.is_some() {
        reader.shape.next_page = None;
        reader.shape.is_last_page = false;
        let start = reader.start();
        let conditions = reader.value(ROOT, 0)?;
        if reader.members.len() > start.member {
            reader.close(ROOT, start, conditions);
        }
    }
    reader.finish()
}

impl Reader<'_, '_, '_> {
    #[inline(always)]
    fn peek(&mut self) -> Result<Option<u8>> {
        self.lexer.peek(self.found)
    }

    fn start(&self) -> Start {
        Start {
            member: self.members.len(),
            text: self.text.len(),
            find: self.finds.all.len(),
            addresses: self.finds.addresses,
        }
    }

    /// Reads a value. Returns what the value says of the conditions, which applies to the addresses
    /// around it.
    #[inline(always)]
    fn value(&mut self, path: PathId, depth: usize) -> Result<Conditions> {
        let scalar = match self.peek()? {
            Some(b'"') => self.lexer.string(self.found)?,
            Some(b'{') => return self.object(path, depth + 1),
            Some(b'[') => return self.array(path, depth + 1),
            Some(_) => self.lexer.literal(self.found)?,
            None => return self.lexer.broken(self.found, "it ends too early"),
        };
        Ok(self.scalar(path, scalar))
    }

    fn open(&mut self, depth: usize) -> Result<()> {
        if depth > MAX_DEPTH {
            bail!(
                Limit,
                "{}:{}: the JSON is nested more than {MAX_DEPTH} deep, which is the limit",
                self.found.request.origin,
                self.lexer.line()
            );
        }
        self.lexer.skip();
        Ok(())
    }

    /// Moves past a comma and returns true, or moves past `closer` and returns false.
    #[inline(always)]
    fn goes_on(&mut self, closer: u8) -> Result<bool> {
        let next = self.peek()?;
        if next != Some(b',') && next != Some(closer) {
            let why = if next.is_some() {
                "a comma or a closing bracket was expected"
            } else {
                "it ends too early"
            };
            return self.lexer.broken(self.found, why);
        }
        self.lexer.skip();
        Ok(next == Some(b','))
    }

    #[inline(always)]
    fn object(&mut self, path: PathId, depth: usize) -> Result<Conditions> {
        let comma: Option<&[u8]> = match self.paths[path].is_items {
            true if depth > 1 => Some(b","),
            _ => (depth == 1).then_some(b""),
        };
        if let Some(repeat) = &mut self.repeat
            && repeat.path == path
            && repeat.read_run(self.found, &mut self.finds, self.lexer.input, comma)
        {
            self.misses = 0;
            return Ok(Conditions::default());
        }
        self.unusual_object(path, depth)
    }

    fn unusual_object(&mut self, path: PathId, depth: usize) -> Result<Conditions> {
        let (start, position, rejected) = (
            self.start(),
            self.lexer.input.position(),
            self.found.rejected,
        );
        let conditions = self.read_members(path, depth)?;
        let conditions = self.close(path, start, conditions);
        if let &[find] = &self.finds.all[start.find..]
            && self.found.hints.has_all_numbers()
            && self.found.rejected == rejected
        {
            self.misses += 1;
            if let Some(text) = self
                .lexer
                .input
                .text_since(position)
                .filter(|_| pattern::is_due(self.misses))
            {
                self.repeat = Repeat::new(text, path, find, &mut self.paths).or(self.repeat.take());
            }
        }
        Ok(conditions)
    }

    fn read_members(&mut self, path: PathId, depth: usize) -> Result<Conditions> {
        self.open(depth)?;
        let mut conditions = Conditions::default();
        let mut previous = None;
        let mut has_more = self.peek()? != Some(b'}') || self.goes_on(b'}')?;
        while has_more {
            let finds_before = self.finds.all.len();
            let member = self.name(path, previous)?;
            conditions |= match self.finds.all.len() > finds_before {
                true => self.value_of_address(member, depth, finds_before)?,
                false => self.value(member, depth)?,
            };
            previous = Some(member);
            has_more = self.goes_on(b'}')?;
        }
        Ok(conditions)
    }

    /// Reads a member's name and its colon. A name that is an address is a find.
    #[inline(always)]
    fn name(&mut self, object: PathId, previous: Option<PathId>) -> Result<PathId> {
        let is_quote = self.peek()? == Some(b'"');
        let expected = previous.map_or(self.paths[object].first_child, |previous| {
            self.paths[previous].next_sibling
        });
        if let Some(expected) = expected
            && !self.paths[expected].quoted.is_empty()
            && self.lexer.skip_if_next(&self.paths[expected].quoted)
        {
            return Ok(expected);
        }
        if !is_quote {
            return self
                .lexer
                .broken(self.found, "a member's name was expected");
        }
        let name = self.lexer.string(self.found)?;
        let name = self.lexer.text(name);
        let member = self.paths.member(object, name);
        match previous {
            Some(previous) => self.paths[previous].next_sibling = Some(member),
            None => self.paths[object].first_child = Some(member),
        }
        if self.paths.is_any_name(member) {
            match Value::of(name) {
                Value::Entry(entry) => {
                    let mark =
                        self.finds
                            .add(self.found, entry, self.lexer.line(), member, Kind::Plain);
                    self.found.notes.add_none(mark);
                }
                Value::Broken(reason) => self.found.reject(self.lexer.line(), name, reason),
                _ => {}
            }
        }
        if self.peek()? != Some(b':') {
            return self.lexer.broken(self.found, "a colon was expected");
        }
        self.lexer.skip();
        Ok(member)
    }

    /// Reads what `{"192.0.2.1": …}` says of its address, which is the find at `find`.
    fn value_of_address(&mut self, path: PathId, depth: usize, find: usize) -> Result<Conditions> {
        let start = Start {
            find,
            addresses: self.finds.addresses - 1,
            ..self.start()
        };
        self.open_addresses += 1;
        let conditions;
        if self.peek()? == Some(b'{') {
            conditions = self.read_members(path, depth + 1)?;
        } else {
            conditions = self.value(path, depth)?;
            let member = self.members.get(start.member);
            let text = member.map_or(&b""[..], |member| &self.text[member.text.clone()]);
            let action = self.found.request.action;
            let is_opposed = Stance::of_verdict(text).is_some_and(|it| it.is_against(action));
            if is_opposed || text.eq_ignore_ascii_case(b"false") {
                self.finds.decide(find, Fate::LeftOut(Omission::Marked));
            }
        }
        if self.finds.all.len() == find + 1 {
            self.found
                .notes
                .add(find as u32, b"", &self.text[start.text..]);
        }
        let conditions = self.close(path, start, conditions);
        self.open_addresses -= 1;
        Ok(conditions)
    }

    fn array(&mut self, path: PathId, depth: usize) -> Result<Conditions> {
        self.open(depth)?;
        let start = self.start();
        // nft writes a range as `"range": [A, B]`.
        let is_range = self.paths[path].name == "range";
        let is_row = self.paths[path].is_items || is_range;
        let items = self.paths.items(path);
        let mut conditions = Conditions::default();
        let mut count = 0;
        let mut has_more = self.peek()? != Some(b']') || self.goes_on(b']')?;
        while has_more {
            count += 1;
            let item = if is_row && count <= MAX_CELLS {
                self.paths.child(path, count.to_string().as_bytes())
            } else {
                items
            };
            conditions |= self.value(item, depth)?;
            has_more = self.goes_on(b']')?;
        }
        self.shape.has_empty_array |= count == 0 && self.paths[path].key != Key::Error;
        self.shape.has_full_array |= count > 0;
        if is_range && self.take_range(path, start) {
            return Ok(conditions);
        }
        if is_row {
            return Ok(self.close(path, start, conditions));
        }
        // Among records with addresses, one without any says nothing of the others.
        Ok(conditions.outside(start.found_since(&self.finds)))
    }

    /// Makes one find of the two members since `start`, if they are hosts.
    fn take_range(&mut self, path: PathId, start: Start) -> bool {
        let [first, last] = &self.members[start.member..] else {
            return false;
        };
        let host = |member: &Member| {
            Value::of(&self.text[member.text.clone()])
                .entry()
                .filter(|entry| entry.host().is_some())
        };
        let (Some(first_host), Some(last_host)) = (host(first), host(last)) else {
            return false;
        };
        match value::range_between(first_host, last_host) {
            Ok(range) => {
                let mark = self
                    .finds
                    .add(self.found, range, first.line, path, Kind::Plain);
                self.found.notes.add_none(mark);
            }
            Err(reason) => self
                .found
                .reject(first.line, &self.text[first.text.clone()], reason),
        }
        self.members.truncate(start.member);
        self.text.truncate(start.text);
        true
    }

    #[inline(always)]
    fn scalar(&mut self, id: PathId, scalar: Scalar) -> Conditions {
        let text = self.lexer.text(scalar);
        let line = self.lexer.line();
        let path = &mut self.paths[id];
        // Only in a bare array is `0.0.0.0/0` sure to be no rule's word for anyone.
        if path.is_items
            && (path.depth == 1 || !text.starts_with(b"0"))
            && let Some(entry) = crate::list::syntax::quick::entry(text)
        {
            let mark = self.finds.add(self.found, entry, line, id, Kind::Plain);
            self.found.notes.add_none(mark);
            return Conditions::default();
        }
        let mut findings = Findings {
            seen: path.conditions,
            met: 0,
            is_opposed: path.conditions == 0
                && Stance::of_verb(text)
                    .is_some_and(|stance| stance.is_against(self.found.request.action)),
        };
        if path.is_telling || id == ROOT {
            for (bit, condition) in self.found.request.spec.conditions.iter().enumerate() {
                findings.met |=
                    u8::from(path.conditions & 1 << bit != 0 && condition.accepts(text)) << bit;
            }
            let says_nothing = matches!(text, b"" | b"null" | b"false" | b"0");
            match path.key {
                Key::NextPage | Key::HasMore if path.depth <= 3 && !path.text.contains('[') => {
                    self.shape.is_last_page |= path.key == Key::HasMore && says_nothing;
                    self.shape.next_page = self.shape.next_page.or((!says_nothing).then_some(id));
                }
                Key::Error => self.shape.has_error |= !says_nothing,
                _ => {}
            }
        }
        let conditions = Conditions {
            addresses: findings,
            names: findings,
        };
        if text == b"null" {
            // Go writes an empty array as `null`.
            self.shape.has_empty_array |=
                id == ROOT || matches!(path.name.as_str(), "new" | "data");
            return conditions;
        }
        let host = self.lexer.host(scalar);
        let has_marks = host.is_none() && crate::list::syntax::bytes::may_have_dot_or_ipv6(text);
        let may_hold_address = host.is_some()
            || has_marks && (token::has_punctuation_of_address(text) || token::is_stump(text));
        let start = self.text.len();
        self.text.extend_from_slice(&path.label);
        let text_start = self.text.len();
        self.text.extend_from_slice(text);
        self.members.push(Member {
            path: id,
            start,
            text: text_start..self.text.len(),
            line,
            may_hold_address,
            may_be_name: has_marks,
            host,
        });
        self.text.push(PART_END);
        if path.is_items && may_hold_address
            || self.members.len() > MAX_HELD_MEMBERS
            || self.text.len() > MAX_HELD_LEN
        {
            let alone = Start {
                member: self.members.len() - 1,
                text: start,
                ..self.start()
            };
            self.close(id, alone, Conditions::default());
        }
        conditions
    }
}
