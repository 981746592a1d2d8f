//! Tables: CSV and its kin, with commas, semicolons, tabs, bars or spaces between the cells.
//!
//! A [`sample`] of the first rows gives the [`layout`]: the separator, the titles, and the columns
//! that have addresses, or else [`names`]. Each such column is a place. Start at `read`, which cuts
//! the text into [`row`]s and takes each row's entries.

mod layout;
mod names;
mod reader;
mod row;
mod sample;

pub(in crate::list) use layout::Layout;
use layout::Source;
use reader::{Cells, Reader, around};
use row::Row;

use super::pattern::{self, Hole, Pattern};
use super::verdict_comments::{SET_APART, sets_entries_apart};
use crate::Result;
use crate::base::address::IpRange;
use crate::base::error::bail;
use crate::list::doubt::Omission;
use crate::list::gather::found::Found;
use crate::list::gather::hints::Beside;
use crate::list::gather::places::{PlaceId, Standing};
use crate::list::input::Input;
use crate::list::scanner::mentions;
use crate::list::spec::{Condition, Pairing};
use crate::list::syntax::comments::uncomment;
use crate::list::syntax::defang::refanged;
use crate::list::syntax::quick;
use crate::list::syntax::token::{self, Reason};
use crate::list::syntax::value::{self, Value};
use crate::list::syntax::vocabulary::Role;
use crate::list::syntax::words::{self, Addresses};

pub(in crate::list) fn read(found: &mut Found<'_>, input: &mut Input<'_>) -> Result<()> {
    let Some(layout) = &Layout::recognise(input.whole_lines(), found.request)? else {
        bail!(
            InvalidData,
            "{}: this is no table, or none of its cells is an address or a host name",
            found.request.origin
        );
    };
    let is_divided = sets_entries_apart(input.whole_lines(), found.request.action);
    found.suspicion = is_divided.then_some(SET_APART);
    let separator = layout.separator;
    let has_field = !found.request.spec.fields.is_empty();
    let standing = if has_field {
        Standing::Sure
    } else {
        Standing::Open
    };
    let with_place = |&source: &Source| {
        (
            source,
            found.places.named(&layout.source_name(source), standing),
        )
    };
    let mut reader = Reader {
        sources: layout.sources.iter().map(with_place).collect(),
        entries: Vec::new(),
        names: Vec::new(),
        pattern: None,
        misses: 0,
        entries_above_heading: None,
        has_field,
        found,
        layout,
    };
    let mut row = Row::default();
    loop {
        reader.read_run(input);
        let text = input.rest();
        if sample::is_comment(text, separator) {
            if let Some(len) = memchr::memchr(b'\n', text) {
                input.advance(len + 1, 1);
                continue;
            }
        } else if row.read(text, separator, input.is_at_end) {
            let cells = Cells {
                row: &row,
                text,
                line: input.line,
            };
            let is_wanted =
                |&(column, condition): &(usize, &Condition)| condition.accepts(cells.get(column));
            if layout.title_line != Some(input.line)
                && layout.conditions.iter().all(is_wanted)
                && let Err(reason) = reader.read_row(cells)
            {
                reader.found.reject(cells.line, cells.whole(), reason);
            }
            input.advance(row.len + 1, row.lines);
            continue;
        }
        if !reader.found.read_more(input)? {
            break;
        }
    }
    if reader
        .entries_above_heading
        .is_some_and(|above| above < reader.entries_taken())
    {
        found.suspicion =
            Some("a heading stands between its rows, and those below it may mean something else");
    }
    found.notes.separator = Some(separator).filter(|&separator| separator != b' ');
    found.may_be_empty = found.complaint_if_empty.is_none();
    found.has_applied_fields = true;
    Ok(())
}

impl Reader<'_, '_> {
    #[inline(always)]
    fn read_row(&mut self, cells: Cells<'_>) -> Result<(), Reason> {
        self.entries.clear();
        self.names.clear();
        let mut first_source = None;
        for position in 0..self.sources.len() {
            let (source, place) = self.sources[position];
            self.read_source(cells, source, place)?;
            first_source = first_source.or((!self.entries.is_empty()).then_some(source));
        }
        let omission = self.omission(cells);
        if !self.names.is_empty() {
            self.take_names(cells, omission);
        }
        let Some(source) = first_source else {
            self.read_row_without_entry(cells, omission);
            return Ok(());
        };
        for (name, role, value) in self.layout.verdicts(cells) {
            let entries = self.entries.len() as u64;
            self.found
                .hints
                .see_verdict(name, role, value, entries, cells.line);
        }
        for &(place, entry) in &self.entries {
            match omission {
                Some(why) => self.found.leave_out(why, entry, cells.line),
                None => self.found.places[place].entries.push(entry, cells.line),
            }
        }
        let (before, after) = around(cells, source);
        self.found.notes.add(cells.line, before, after);
        if omission.is_some() {
            return Ok(());
        }
        if !self.has_field && (token::may_hold_address(before) || token::may_hold_address(after)) {
            self.read_other_cells(cells, None);
        }
        if self.found.hints.wants_numbers() && source.partner.is_none() {
            self.see_numbers(cells, source.column);
        }
        self.misses += u64::from(self.found.hints.has_all_numbers());
        if pattern::is_due(self.misses) {
            self.pattern = self.pattern_of(cells).or(self.pattern.take());
        }
        Ok(())
    }

    /// Makes a pattern of a row. A cell that may affect the entry gets no hole, so later rows must
    /// repeat it exactly.
    fn pattern_of(&self, cells: Cells<'_>) -> Option<Pattern> {
        let layout = self.layout;
        let (&[(source, _)], [_]) = (&self.sources[..], &self.entries[..]) else {
            return None;
        };
        let mut holes = Vec::new();
        for (column, range) in cells.row.cells.iter().enumerate() {
            let says_nothing = |&(deciding, role): &(usize, Role)| {
                deciding == column
                    && matches!(role, Role::Other | Role::Label | Role::Note | Role::Address)
            };
            let spaces = cells.text[range.end..]
                .iter()
                .take_while(|&&byte| byte == b' ')
                .count();
            if column == source.column {
                holes.push((Hole::Address, range.clone()));
            } else if layout.deciding_columns.iter().any(says_nothing) {
                holes.push((Hole::Text, range.start..range.end + spaces));
            }
        }
        let is_chosen_by_address = layout
            .conditions
            .iter()
            .any(|&(column, _)| column == source.column);
        let is_simple = layout.separator != b' '
            && source.partner.is_none()
            && cells.row.lines == 1
            && !is_chosen_by_address;
        let verdicts = layout.verdicts(cells).collect::<Vec<_>>();
        Pattern::new(&cells.text[..=cells.row.len], &holes, &verdicts).filter(|_| is_simple)
    }

    /// Takes the rows that come next and fit the pattern.
    fn read_run(&mut self, input: &mut Input<'_>) {
        let (Some(pattern), Some(&(_, place))) = (&mut self.pattern, self.sources.first()) else {
            return;
        };
        let (isa, first_line) = (self.found.request.isa, input.line);
        isa.run(
            #[inline(always)]
            || {
                while !sample::is_comment(input.rest(), self.layout.separator)
                    && let Some((entry, len)) = pattern.read(isa, input.rest())
                {
                    let (row, address) = (&input.rest()[..len - 1], pattern.address());
                    let quotes = usize::from(row[..address.start].ends_with(b"\""));
                    self.found.places[place].entries.push(entry, input.line);
                    self.found.notes.add(
                        input.line,
                        &row[..address.start - quotes],
                        &row[address.end + quotes..],
                    );
                    input.advance(len, 1);
                    self.misses = 0;
                }
            },
        );
        pattern.count_verdicts(&mut self.found.hints, (input.line - first_line).into());
    }

    #[inline(always)]
    fn read_source(
        &mut self,
        cells: Cells<'_>,
        source: Source,
        place: PlaceId,
    ) -> Result<(), Reason> {
        let cell = cells.get(source.column);
        let range = cells.row.cells.get(source.column);
        let host = range.and_then(|range| quick::host_at(&cells.text[range.start..], range.len()));
        let partner = source
            .partner
            .map(|(pairing, column)| (pairing, cells.get(column)));
        match host.map_or_else(
            || Value::in_record(cell),
            |host| Value::Entry(IpRange::V4(host, host)),
        ) {
            Value::Entry(entry) | Value::Within(entry) => {
                let entry = partner.map_or(Ok(entry), |(pairing, second)| {
                    value::paired(entry, pairing, second)
                })?;
                self.entries.push((place, entry));
            }
            Value::Broken(reason) => return Err(reason),
            Value::Name => self.read_names(cells, source.column, place),
            Value::Other
                if partner.is_some_and(|(_, second)| Value::of(second).entry().is_some()) =>
            {
                return Err(token::NO_ADDRESS);
            }
            Value::Other => {
                self.read_wordy_cell(cell, place)?;
                self.read_names(cells, source.column, place);
            }
        }
        Ok(())
    }

    /// A cell may have several entries, or an entry and a note.
    #[cold]
    fn read_wordy_cell(&mut self, cell: &[u8], place: PlaceId) -> Result<(), Reason> {
        let cell = refanged(cell).text;
        let text = uncomment(&cell, &mut None).text;
        let words = words::split(&text);
        let takes_any =
            self.has_field && (self.layout.is_wordy || self.found.request.is_for_search);
        match Addresses::among(&words, true) {
            Ok(Some(Addresses {
                rejection: Some(reason),
                ..
            })) => return Err(reason),
            Ok(Some(addresses)) if addresses.words.start == 0 || takes_any => {
                self.entries
                    .extend(addresses.entries.into_iter().map(|entry| (place, entry)));
            }
            Err(reason) if words.len() == 1 => return Err(reason),
            _ if mentions(&text).is_empty() => {}
            _ => {
                self.found.misfits += 1;
                return Err(value::AMONG_WORDS);
            }
        }
        Ok(())
    }

    /// Why the row's other cells keep it out of the list, if they do.
    #[inline(always)]
    fn omission(&self, cells: Cells<'_>) -> Option<Omission> {
        let action = self.found.request.action;
        let mut deciding = self.layout.deciding_columns.iter();
        deciding.find_map(|&(column, role)| role.leaves_out(cells.get(column), action))
    }

    #[cold]
    fn read_row_without_entry(&mut self, cells: Cells<'_>, omission: Option<Omission>) {
        let is_blank = cells.row.cells.iter().all(|cell| cell.is_empty());
        if !is_blank && self.layout.title_line.is_none_or(|line| line < cells.line) {
            self.found.note_other_line(cells.line, cells.whole());
            if self.entries_above_heading.is_none() && self.layout.is_heading(cells) {
                self.entries_above_heading = Some(self.entries_taken()).filter(|&above| above > 0);
            }
            if self.names.is_empty() && !self.has_field && omission.is_none() {
                self.set_other_names_aside(cells);
            }
        }
        if !self.has_field && token::may_hold_address(cells.whole()) {
            self.read_other_cells(cells, omission);
            if self.names.is_empty() {
                self.found.notes.add(cells.line, b"", cells.whole());
            }
        }
    }

    /// A cell that is an address makes its column a place. A comment ends the row.
    #[cold]
    fn read_other_cells(&mut self, cells: Cells<'_>, omission: Option<Omission>) {
        let len = uncomment(cells.whole(), &mut None).text.len();
        let is_covered = |other: IpRange| {
            self.entries
                .iter()
                .any(|(_, entry)| entry.contains(other.first()) && entry.contains(other.last()))
        };
        for (column, range) in cells.row.cells.iter().enumerate() {
            let role = self.layout.role(column);
            if self.layout.is_source(column) || role == Role::Version || range.start >= len {
                continue;
            }
            let cell = &cells.text[range.start..range.end.min(len)];
            match (
                Value::of(cell).entry().filter(|_| role != Role::Note),
                omission,
            ) {
                (Some(entry), _) if is_covered(entry) => {}
                (Some(entry), Some(why)) => self.found.leave_out(why, entry, cells.line),
                (Some(entry), None) => {
                    let is_titled_so =
                        role == Role::Address && Value::of(cell) == Value::Entry(entry);
                    let standing = if is_titled_so {
                        Standing::Open
                    } else {
                        Standing::Minor
                    };
                    let place = self
                        .found
                        .places
                        .named(&self.layout.column_name(column), standing);
                    self.found.push(place, entry, cells.line);
                }
                (None, _) => {
                    for mention in mentions(cell)
                        .into_iter()
                        .filter(|mention| !is_covered(mention.entry))
                    {
                        self.found
                            .leave_out(Omission::InText, mention.entry, cells.line);
                    }
                }
            }
        }
    }

    #[cold]
    fn see_numbers(&mut self, cells: Cells<'_>, host_column: usize) {
        let place = &self.layout.column_name(host_column);
        for column in (0..cells.row.cells.len()).filter(|&column| column != host_column) {
            let number_field = &self.layout.column_name(column);
            self.found.hints.see_number(Beside {
                place,
                host: self.entries[0].1,
                host_field: place,
                number: cells.get(column),
                number_field,
                pairing: Pairing::Prefix,
                is_length: self.layout.role(column) == Role::Length
                    && !number_field.eq_ignore_ascii_case("length"),
            });
        }
    }
}
