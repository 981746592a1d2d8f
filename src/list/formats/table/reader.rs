//! What the reader of a table remembers, and the row that it is at.

use super::layout::{Layout, Source};
use super::row::Row;
use crate::base::address::IpRange;
use crate::list::formats::pattern::{Pattern, Verdict};
use crate::list::gather::found::Found;
use crate::list::gather::places::PlaceId;
use crate::list::syntax::name::Written;
use crate::list::syntax::vocabulary::is_placeholder;

/// A longer cell is a hash or a note.
const MAX_HEADING_LEN: usize = 30;

pub(super) struct Reader<'a, 'r> {
    pub found: &'a mut Found<'r>,
    pub layout: &'a Layout<'a>,
    pub has_field: bool,
    /// The layout's sources, each with its place.
    pub sources: Vec<(Source, PlaceId)>,
    /// The current row's entries.
    pub entries: Vec<(PlaceId, IpRange)>,
    /// The current row's names, each with its column.
    pub names: Vec<(PlaceId, usize, Written)>,
    pub pattern: Option<Pattern>,
    /// The number of rows with an entry that have been read since the pattern last took a row.
    pub misses: u64,
    /// The number of entries above the first heading that stands below some.
    pub entries_above_heading: Option<u64>,
}

/// A row, and the text that it starts.
#[derive(Clone, Copy)]
pub(super) struct Cells<'a> {
    pub row: &'a Row,
    pub text: &'a [u8],
    pub line: u32,
}

impl<'a> Cells<'a> {
    #[inline(always)]
    pub(super) fn get(self, column: usize) -> &'a [u8] {
        self.row.cell(self.text, column)
    }

    pub(super) fn whole(self) -> &'a [u8] {
        &self.text[..self.row.len]
    }
}

impl Reader<'_, '_> {
    /// The number of addresses and names that the sources have given so far.
    pub(super) fn entries_taken(&self) -> u64 {
        let places = self.sources.iter().map(|&(_, place)| place);
        places.map(|place| self.found.places[place].len()).sum()
    }
}

impl Layout<'_> {
    /// Whether a row has only a few words in its first cell, as `Victims` between two sections has.
    pub(super) fn is_heading(&self, cells: Cells<'_>) -> bool {
        let first = cells.get(0);
        let is_alone = match self.separator {
            b' ' => true,
            // A spreadsheet fills a heading's row with empty cells.
            _ if self.is_source(0) => cells.row.cells[1..].iter().all(|cell| cell.is_empty()),
            _ => cells.row.cells.len() == 1,
        };
        let is_title = first.eq_ignore_ascii_case(self.column_name(0).as_bytes());
        let is_words = first.len() <= MAX_HEADING_LEN
            && first.first().is_some_and(|byte| !byte.is_ascii_digit())
            && String::from_utf8_lossy(first).contains(char::is_alphabetic)
            && !cells.whole().contains(&b'.');
        is_alone && is_words && !is_title && !is_placeholder(first)
    }

    /// The title, the role and the value of each decisive column.
    pub(super) fn verdicts<'a>(&'a self, cells: Cells<'a>) -> impl Iterator<Item = Verdict<'a>> {
        let decisive = self
            .deciding_columns
            .iter()
            .filter(|(_, role)| role.is_decisive());
        decisive.map(move |&(column, role)| (&*self.names[column], role, cells.get(column)))
    }
}

/// What stands before a source's cells, and what after them. A URL is kept, as it says more.
#[inline(always)]
pub(super) fn around(cells: Cells<'_>, source: Source) -> (&[u8], &[u8]) {
    let whole = cells.whole();
    let first = &cells.row.cells[source.column];
    let partner = source
        .partner
        .filter(|&(_, column)| column == source.column + 1);
    let last = partner
        .and_then(|(_, column)| cells.row.cells.get(column))
        .unwrap_or(first);
    let quotes = usize::from(whole[..first.start].ends_with(b"\""));
    let end = if whole[first.start].is_ascii_alphabetic() && whole[first.clone()].contains(&b'/') {
        first.start - quotes
    } else {
        last.end + usize::from(whole[last.end..].starts_with(b"\""))
    };
    (&whole[..first.start - quotes], &whole[end..])
}
