//! The first rows of a text, cut by one separator, and whether they are a table.

use super::row::Row;
use crate::base::address::IpRange;
use crate::list::scanner::mentions;
use crate::list::spec::{Spec, pairs};
use crate::list::syntax::value::Value;
use crate::list::syntax::vocabulary::{Role, is_only_a_kind, is_placeholder};
use crate::list::syntax::{name, token};

const MAX_DATA_ROWS: usize = 300;
const MAX_ROWS: usize = 5000;
/// A row with more cells is a list on one line.
const MAX_COLUMNS: usize = 1000;

/// What makes a row one of the sample.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sort {
    Addresses,
    Names,
}

pub(super) struct SampleRow<'a> {
    pub cells: Vec<&'a [u8]>,
    pub values: Vec<Value>,
    /// True if a space stands before the separator, as in `192.0.2.1 ; scanner`.
    has_space_before_separator: bool,
}

impl SampleRow<'_> {
    pub fn cell(&self, column: usize) -> &[u8] {
        self.cells.get(column).copied().unwrap_or_default()
    }

    pub fn entry(&self, column: usize) -> Option<IpRange> {
        self.values.get(column)?.entry()
    }

    pub fn has_name(&self, column: usize) -> bool {
        name::of_likely(self.cell(column)).is_some()
    }

    /// The columns with an entry of this sort.
    fn columns_of(&self, sort: Sort) -> impl Iterator<Item = usize> {
        (0..self.cells.len()).filter(move |&column| match sort {
            Sort::Addresses => self.entry(column).is_some(),
            Sort::Names => self.has_name(column),
        })
    }

    fn has_comment(&self, separator: u8) -> bool {
        separator == b';' && self.has_space_before_separator
    }

    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }
}

pub(super) struct Sample<'a> {
    pub separator: u8,
    pub sort: Sort,
    /// The rows in which some cell is of that sort.
    pub rows: Vec<SampleRow<'a>>,
    /// The columns' titles, if there are any.
    pub titles: Vec<String>,
    /// The line of the titles, unless they are in a comment.
    pub title_line: Option<u32>,
    /// The width of each row that has an address, but only within a cell.
    misfits: Vec<usize>,
    /// True if a bracket is open where the first address stands, or a key leads up to a list of
    /// addresses.
    is_group: bool,
    /// True if words stand among the rows, as the heading of a further section does.
    has_later_heading: bool,
    /// The last line before the rows that is no comment.
    last_head_line: Option<u32>,
}

/// Whether a line is empty or a comment. In a table with semicolons, a row may start with a
/// semicolon.
#[inline]
pub(super) fn is_comment(line: &[u8], separator: u8) -> bool {
    let indent = line
        .iter()
        .take_while(|&&byte| byte == b' ' || byte == b'\t' && separator != b'\t')
        .count();
    match line[indent..] {
        [] | [b'\n' | b'#', ..] | [b'/', b'/', ..] | [b'"', b'#', b' ', ..] => true,
        [b';', b' ', ..] => true,
        [b';', ..] => separator != b';',
        _ => false,
    }
}

impl<'a> Sample<'a> {
    pub fn new(text: &'a [u8], separator: u8, spec: &Spec, sort: Sort) -> Self {
        let mut sample = Self {
            separator,
            sort,
            rows: Vec::new(),
            titles: Vec::new(),
            title_line: None,
            misfits: Vec::new(),
            is_group: false,
            has_later_heading: false,
            last_head_line: None,
        };
        // The rows before the first address, each with its line unless it is a comment.
        let mut heads = Vec::new();
        let mut open_brackets = 0;
        let mut row = Row::default();
        let mut rest = text;
        let mut line = 1;
        for _ in 0..MAX_ROWS {
            let Some(line_len) = memchr::memchr(b'\n', rest)
                .filter(|_| sample.rows.len() + sample.misfits.len() < MAX_DATA_ROWS)
            else {
                break;
            };
            if is_comment(rest, separator) {
                let start = rest.iter().take_while(|byte| b"#; ".contains(byte)).count();
                let comment = &rest[start..=line_len];
                if sample.rows.is_empty()
                    && row.read(comment, separator, true)
                    && row.cells.len() <= MAX_COLUMNS
                {
                    heads.push((None, cells_of(&row, comment)));
                }
                rest = &rest[line_len + 1..];
                line += 1;
                continue;
            }
            if !row.read(rest, separator, true) {
                break;
            }
            if row.cells.len() > MAX_COLUMNS {
                sample.is_group = true;
                break;
            }
            let cells = cells_of(&row, rest);
            // A title such as `host.name` looks like a name.
            let is_asked_for = || {
                let mut with_names = cells.columns_of(sort);
                with_names.any(|column| names(spec, &String::from_utf8_lossy(cells.cell(column))))
            };
            let is_titles = sort == Sort::Names && sample.rows.is_empty() && is_asked_for();
            let first_column = cells.columns_of(sort).next();
            match first_column.filter(|_| !is_titles) {
                Some(column) => {
                    if sample.rows.is_empty() {
                        let before = &cells.cells[..column];
                        open_brackets += before
                            .iter()
                            .map(|cell| bracket_balance(cell))
                            .sum::<isize>();
                        sample.is_group = open_brackets > 0
                            || before.last().is_some_and(|cell| ends_with_address(cell));
                    }
                    sample.rows.push(cells);
                }
                None if !mentions(&rest[..row.len]).is_empty() => {
                    sample.misfits.push(row.cells.len());
                    open_brackets += bracket_balance(&rest[..row.len]);
                }
                None if sample.rows.is_empty() => {
                    open_brackets += bracket_balance(&rest[..row.len]);
                    heads.push((Some(line), cells));
                    sample.last_head_line = Some(line);
                }
                None => sample.has_later_heading |= !is_placeholder(cells.cell(0)),
            }
            rest = &rest[row.len + 1..];
            line += row.lines;
        }
        sample.find_titles(&heads, spec);
        sample
    }

    /// Chooses the row of titles. A row that names a column of addresses is preferred, and then a
    /// row that is no comment.
    fn find_titles(&mut self, heads: &[(Option<u32>, SampleRow<'_>)], spec: &Spec) {
        let width = self.rows.first().map(|row| row.cells.len());
        let column = self
            .rows
            .first()
            .and_then(|row| row.columns_of(self.sort).next());
        let mut best = None;
        for (line, head) in heads {
            let titles: Vec<String> = head
                .cells
                .iter()
                .map(|cell| {
                    String::from_utf8_lossy(cell)
                        .trim_start_matches('\u{feff}')
                        .into()
                })
                .collect();
            let has_data = head.cells.iter().any(|cell| {
                cell.first().is_some_and(u8::is_ascii_digit)
                    && !cell.iter().any(u8::is_ascii_alphabetic)
            });
            let is_asked_for = titles.iter().any(|title| names(spec, title));
            let is_of_names = |title: &str| self.sort == Sort::Names && is_only_a_kind(title);
            let names_addresses = titles
                .iter()
                .any(|title| is_of_addresses(title) || is_of_names(title));
            let is_entry = !names_addresses && column.is_some_and(|column| head.has_name(column));
            let has_width = width == Some(titles.len());
            let is_plausible = match line {
                _ if is_asked_for => true,
                _ if is_entry => false,
                Some(_) => has_width || names_addresses && self.separator != b' ',
                None => has_width && names_addresses,
            };
            let rank = (is_asked_for, has_width, names_addresses, line.is_some());
            // Among comments the last one most likely has the titles, and among other rows the
            // first one does.
            let is_better = best.is_none_or(|best| rank > best || rank == best && line.is_none());
            if is_plausible && !has_data && (head.filled() >= 2 || is_asked_for) && is_better {
                best = Some(rank);
                self.titles = titles;
                self.title_line = *line;
            }
        }
    }

    /// How well the text fits this separator: by rows, and then by titles. Returns `None` if the
    /// text is no table.
    pub fn fit(&self, spec: &Spec) -> Option<(usize, bool)> {
        let wide = self.rows.iter().filter(|row| row.cells.len() >= 2).count();
        let has_titles = self.title_line.is_some();
        let fit = (wide, self.titles.len() >= 2);
        let is_told = spec.picks() || spec.format.is_some();
        // A single word above the first entry may be the heading of one of several sections.
        let has_sections = spec.fields.len() > 1
            || self.has_later_heading && !self.titles.iter().any(|title| is_only_a_kind(title));
        let is_heading = self.titles.len() == 1 && has_sections && spec.format.is_none();
        if self.is_group
            || is_heading
            || self.sort == Sort::Names
                && (!self.has_only_names() || !is_told && self.is_running_text())
        {
            return None;
        }
        let names_addresses = self
            .titles
            .iter()
            .any(|title| is_of_addresses(title) || names(spec, title));
        if self.rows.is_empty() {
            // An error message may have commas too.
            let is_prose = self
                .titles
                .iter()
                .any(|title| title.contains(' ') && title.starts_with(char::is_lowercase));
            let is_empty_table = has_titles
                && (names_addresses || self.sort == Sort::Names)
                && !is_prose
                && self.separator != b' '
                && (self.misfits.is_empty() || spec.picks());
            return is_empty_table.then_some(fit);
        }
        // Under titles, a row with an odd cell is still a row.
        let titled = self.misfits.iter().filter(|&&width| {
            names_addresses && self.separator != b' ' && width == self.titles.len()
        });
        let is_regular = 10 * (wide + titled.count()) >= 7 * (self.rows.len() + self.misfits.len());
        if is_told {
            let is_by_number = spec
                .fields
                .iter()
                .any(|field| field.starts_with(|c: char| c.is_ascii_digit()));
            let is_by_title = self.titles.iter().any(|title| names(spec, title));
            let has_numbered_condition = spec
                .conditions
                .iter()
                .any(|condition| condition.field.parse::<usize>().is_ok());
            let is_asked_for =
                spec.format.is_some() || is_by_number || is_by_title || has_numbered_condition;
            return match self.separator {
                b' ' => is_asked_for,
                _ => is_regular || wide > 0 && is_asked_for,
            }
            .then_some(fit);
        }
        let has_other_cells = self.rows.iter().any(|row| row.filled() >= 2);
        let is_table = match self.separator {
            b' ' => self.rows.iter().all(starts_with_columns),
            _ => {
                has_titles
                    || has_other_cells
                        && !self.rows.iter().any(|row| row.has_comment(self.separator))
            }
        };
        let is_one_list =
            !has_titles && self.rows.len() == 1 && self.rows[0].columns_of(self.sort).count() >= 3;
        (is_regular && is_table && !is_one_list).then_some(fit)
    }

    /// Whether the separators are the commas of sentences. Only under titles may a cell have many words.
    fn is_running_text(&self) -> bool {
        let words = |cell: &[u8]| cell.split(|&byte| byte == b' ').count();
        if self.titles.is_empty() {
            let mut cells = self.rows.iter().flat_map(|row| &row.cells);
            return cells.any(|cell| words(cell) >= 4);
        }
        let mut titles = self.titles.iter().map(String::as_bytes);
        titles.any(|title| words(title) >= if title.ends_with(b".") { 3 } else { 6 })
    }

    /// True if the sample has no line that another format would read as addresses, and has rows of
    /// names or else ends with its titles.
    fn has_only_names(&self) -> bool {
        let has_address = |row: &SampleRow<'_>| row.columns_of(Sort::Addresses).next().is_some();
        let is_mentioned_in =
            |row: &&SampleRow<'_>| row.cells.iter().any(|cell| !mentions(cell).is_empty());
        let mentioning = self.rows.iter().filter(is_mentioned_in).count();
        let are_notes =
            mentioning == 0 || self.title_line.is_some() && 2 * mentioning < self.rows.len();
        (!self.rows.is_empty() || self.title_line == self.last_head_line)
            && self.misfits.is_empty()
            && are_notes
            && !self.rows.iter().any(has_address)
    }
}

fn is_of_addresses(title: &str) -> bool {
    title.len() <= 30 && matches!(Role::of(title), Role::Address | Role::First)
}

/// True if a row that only spaces separate looks like columns. That is so if an address comes
/// first, and no word second.
fn starts_with_columns(row: &SampleRow<'_>) -> bool {
    let is_number = token::decimal(row.cell(1), 9).is_some();
    row.entry(0).is_some() && (row.cells.len() == 1 || is_number || row.entry(1).is_some())
}

fn cells_of<'a>(row: &Row, text: &'a [u8]) -> SampleRow<'a> {
    let cells: Vec<_> = (0..row.cells.len())
        .map(|column| row.cell(text, column))
        .collect();
    SampleRow {
        values: cells.iter().map(|cell| value_of(cell)).collect(),
        has_space_before_separator: row
            .cells
            .first()
            .is_some_and(|first| !first.is_empty() && matches!(text[first.end], b' ' | b'\t')),
        cells,
    }
}

/// Returns a cell's value. A cell with several addresses counts as its first address.
fn value_of(cell: &[u8]) -> Value {
    let mut parts = cell.split(|byte| b",|".contains(byte)).map(Value::of);
    match (Value::of(cell), parts.next()) {
        (Value::Other, Some(first)) if parts.all(|part| part.entry().is_some()) => first,
        (value, _) => value,
    }
}

/// Whether a setting speaks of a column with this title.
fn names(spec: &Spec, title: &str) -> bool {
    let is_title = |name: &str| !title.is_empty() && name.to_lowercase() == title.to_lowercase();
    spec.conditions
        .iter()
        .any(|condition| is_title(&condition.field))
        || spec
            .fields
            .iter()
            .any(|field| is_title(field) || pairs(field).any(|(first, _, _)| is_title(first)))
}

fn bracket_balance(text: &[u8]) -> isize {
    let count =
        |brackets: &[u8]| text.iter().filter(|byte| brackets.contains(byte)).count() as isize;
    count(b"{[") - count(b"}]")
}

/// True if a cell ends with an address, as `remoteip=192.0.2.1` does before the second address of
/// its list.
fn ends_with_address(cell: &[u8]) -> bool {
    let last = cell
        .rsplit(|byte| b" \t=!\"".contains(byte))
        .next()
        .unwrap_or_default();
    Value::of(last).entry().is_some() || token::is_stump(last)
}
