//! What the reader of any format gathers, within the limits.

use std::collections::BTreeMap;
use std::ops::Range;

use super::hints::Hints;
use super::places::{PlaceId, Places, Standing};
use super::refusal::refusal;
use crate::Result;
use crate::base::address::IpRange;
use crate::base::error::bail;
use crate::base::text::{excerpt, grouped, scaled};
use crate::list::doubt::{Omission, Rejection};
use crate::list::input::{Input, lines};
use crate::list::scanner::mentions;
use crate::list::spec::{Format, Request};
use crate::list::store::names;
use crate::list::store::notes::Notes;
use crate::list::syntax::token::Reason;

/// With this limit, even a stream of empty lines ends, and line numbers fit 32 bits.
const MAX_LINES: u32 = 500_000_000;
const MAX_PLACES: usize = 200_000;
const KEPT_REJECTIONS: usize = 1000;
pub(in crate::list) const LONE_ADDRESS: &str =
    "only one of its lines has an address, so it may be an error message";
pub(in crate::list) const LONE_NAME: &str = "it has only one name, and may be an error message";

pub(in crate::list) struct Found<'a> {
    pub request: &'a Request<'a>,
    pub format: Format,
    pub places: Places,
    /// The place, the entry and the mark of the last call to [`Self::push`].
    pub last_pushed: Option<(PlaceId, IpRange, u32)>,
    pub hints: Hints,
    /// The hints of the rows and objects that have names.
    pub name_hints: Hints,
    /// The line of each mark, in JSON. In other formats an entry's mark is its line.
    pub lines: Vec<u32>,
    pub notes: Notes,
    /// The marks of the entries that have a start or an end, in order. Each comes with the Unix
    /// times of both.
    pub lifetimes: Vec<(u32, Range<i64>)>,
    /// For each reason, the number of names that are in no place, and the first line of such a
    /// name.
    pub unread_names: BTreeMap<Omission, (u64, u32)>,
    pub rejections: Vec<Rejection>,
    pub rejected: u64,
    /// The lines with an address that fit no part of the format, as an advisory's sentences do.
    pub misfits: u64,
    /// Why the file is refused although it has entries, unless a setting says how to read it.
    pub suspicion: Option<&'static str>,
    /// True if some line says the opposite of this list's action.
    pub is_opposed: bool,
    /// The line of a comment that never ends.
    pub open_comment_line: Option<u32>,
    /// Why the file is no list, should it turn out to have no address.
    pub complaint_if_empty: Option<String>,
    /// True if the file has the form of a list, so that having no entry is no fault.
    pub may_be_empty: bool,
    /// True if the reader has already marked the places that `field` names as sure.
    pub has_applied_fields: bool,
}

impl<'a> Found<'a> {
    pub fn new(request: &'a Request<'a>, format: Format) -> Self {
        Self {
            request,
            format,
            places: Places::default(),
            last_pushed: None,
            hints: Hints::default(),
            name_hints: Hints::default(),
            lines: Vec::new(),
            notes: Notes::default(),
            lifetimes: Vec::new(),
            unread_names: BTreeMap::new(),
            rejections: Vec::new(),
            rejected: 0,
            misfits: 0,
            suspicion: None,
            is_opposed: false,
            open_comment_line: None,
            complaint_if_empty: None,
            may_be_empty: false,
            has_applied_fields: false,
        }
    }

    #[inline(always)]
    pub fn push(&mut self, place: PlaceId, entry: IpRange, mark: u32) {
        self.places[place].entries.push(entry, mark);
        self.last_pushed = Some((place, entry, mark));
    }

    /// Counts an address that is no entry, whatever the user's settings.
    pub fn leave_out(&mut self, why: Omission, entry: IpRange, mark: u32) {
        let place = self.places.named("", Standing::Aside(why));
        self.push(place, entry, mark);
    }

    /// Counts the addresses in a note, or in a statement that gives no entries. Says whether it has any.
    pub fn leave_out_text(&mut self, text: &[u8], line: u32) -> bool {
        let mentioned = mentions(text);
        for mention in &mentioned {
            self.leave_out(Omission::InText, mention.entry, line);
        }
        !mentioned.is_empty()
    }

    pub fn reject(&mut self, line: u32, text: &[u8], reason: Reason) {
        self.rejected += 1;
        if self.rejections.len() < KEPT_REJECTIONS {
            let text = excerpt(text);
            self.rejections.push(Rejection { line, text, reason });
        }
    }

    /// Notes a line that is neither blank nor an entry.
    pub fn note_other_line(&mut self, line: u32, text: &[u8]) {
        self.complaint_if_empty.get_or_insert_with(|| {
            format!(
                "no address, prefix, range or host name in the whole file; line {line} is `{}`",
                excerpt(text)
            )
        });
    }

    pub fn line_of(&self, mark: u32) -> u32 {
        self.lines.get(mark as usize).copied().unwrap_or(mark)
    }

    /// Gives each line that is left to `read`, after its number.
    pub fn for_each_line(
        &mut self,
        input: &mut Input<'_>,
        mut read: impl FnMut(&mut Self, u32, &[u8]) -> Result<()>,
    ) -> Result<()> {
        loop {
            let text = input.whole_lines();
            let mut number = input.line;
            for line in lines(text) {
                read(self, number, line)?;
                number += 1;
            }
            input.advance(text.len(), number - input.line);
            if !self.read_more(input)? {
                return Ok(());
            }
        }
    }

    /// Does the same as [`Input::read_more`], but fails if the input passes a limit or is no text.
    pub fn read_more(&self, input: &mut Input<'_>) -> Result<bool> {
        self.check_limits(input.line)?;
        let has_more = input.read_more()?;
        if self.format != Format::Prose {
            input.refuse_binary()?;
        }
        Ok(has_more)
    }

    pub fn check_limits(&self, line: u32) -> Result<()> {
        let origin = self.request.origin;
        if self.places.all.len() > MAX_PLACES {
            let cause = format!(
                "its addresses stand in more than {} places",
                grouped(MAX_PLACES)
            );
            return Err(refusal(self.request, &cause, &[]));
        }
        let places = || self.places.all.iter();
        let entries: usize = places()
            .map(|place| place.entries.len() + place.names.len())
            .sum();
        if entries > self.request.max_entries {
            bail!(
                Limit,
                "{origin}: more than {} entries, which is the limit for one list; split it",
                grouped(self.request.max_entries)
            );
        }
        if places()
            .map(|place| place.names.size_bytes())
            .sum::<usize>()
            > names::MAX_BYTES
        {
            bail!(
                Limit,
                "{origin}: more than {} GiB of host names, which is the limit for one list; split it",
                names::MAX_BYTES >> 30
            );
        }
        let needed: u64 = places()
            .map(|place| place.entries.memory_needed() + place.names.memory_needed())
            .sum();
        if let Some(free) = self.request.max_memory_bytes
            && needed + 2 * self.notes.size_bytes() > free
        {
            let free = scaled(free as f64, "B");
            bail!(
                OutOfMemory,
                "{origin}:{line}: the list needs more memory than the {free} that is free"
            );
        }
        if line > MAX_LINES {
            bail!(
                Limit,
                "{origin}: more than {} lines, which is the limit for one list",
                grouped(MAX_LINES)
            );
        }
        Ok(())
    }
}
