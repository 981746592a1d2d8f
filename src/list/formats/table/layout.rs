//! Which columns of a table hold its entries, by the user's settings or else by its first rows.

use itertools::Itertools;

use super::sample::{Sample, SampleRow, Sort};
use crate::Result;
use crate::base::address::IpRange;
use crate::base::error::bail;
use crate::list::gather::places::as_field;
use crate::list::spec::Request;
use crate::list::spec::{Condition, Pairing, Spec, pairs};
use crate::list::syntax::token;
use crate::list::syntax::value::{self, Value};
use crate::list::syntax::vocabulary::{Role, Stance, is_any, is_title_of_kind};

/// The separators that are tried. If none fits, a space is the last resort, and stands for any
/// white space.
const SEPARATORS: [u8; 4] = [b'|', b';', b'\t', b','];
/// A column with more different values than this describes its rows, and does not judge them.
const MAX_VERDICTS: usize = 4;

/// A column of entries, or two that make them together.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Source {
    pub column: usize,
    pub partner: Option<(Pairing, usize)>,
}

pub(in crate::list) struct Layout<'a> {
    pub(super) separator: u8,
    pub(super) title_line: Option<u32>,
    /// The name of each column for `field` and `where`: its title, or else its number.
    pub(super) names: Vec<String>,
    roles: Vec<Role>,
    pub(super) sources: Vec<Source>,
    pub(super) conditions: Vec<(usize, &'a Condition)>,
    /// The columns that may leave a row out, which are all columns but the sources and those that
    /// `where` names.
    pub(super) deciding_columns: Vec<(usize, Role)>,
    /// The column that says what kind of indicator a row has.
    pub(super) kind_column: Option<usize>,
    /// No cell of the sources is just an entry, as in a column of messages that `field` names.
    pub(super) is_wordy: bool,
}

impl<'a> Layout<'a> {
    /// Returns `None` if the file that starts with `text` is no table.
    pub fn recognise(text: &[u8], request: &Request<'a>) -> Result<Option<Self>> {
        let spec = request.spec;
        // Names make a table only where no column has addresses.
        let sample = match best_sample(text, spec, Sort::Addresses) {
            Some(sample) if !sample.rows.is_empty() => Some(sample),
            empty => best_sample(text, spec, Sort::Names).or(empty),
        };
        let Some(sample) = sample else {
            return Ok(None);
        };
        let width = sample
            .rows
            .iter()
            .map(|row| row.cells.len())
            .fold(sample.titles.len(), usize::max);
        let name = |column: usize| {
            let title = sample.titles.get(column).map_or("", String::as_str);
            let namesakes = sample
                .titles
                .iter()
                .filter(|t| t.eq_ignore_ascii_case(title));
            let is_plain = (1..=60).contains(&title.len()) && as_field(title) == title;
            match is_plain && !title.contains('=') && namesakes.count() == 1 {
                true => title.into(),
                false => (column + 1).to_string(),
            }
        };
        let mut layout = Self {
            separator: sample.separator,
            title_line: sample.title_line,
            names: (0..width).map(name).collect(),
            roles: sample.titles.iter().map(|title| Role::of(title)).collect(),
            sources: Vec::new(),
            conditions: Vec::new(),
            deciding_columns: Vec::new(),
            kind_column: sample
                .titles
                .iter()
                .position(|title| is_title_of_kind(title)),
            is_wordy: false,
        };
        for condition in &spec.conditions {
            let Some(column) = layout.column_of(&condition.field, &sample) else {
                return refuse_field(&condition.field, &sample, request);
            };
            layout.conditions.push((column, condition));
        }
        for field in &spec.fields {
            let Some(source) = layout.source_of(field, &sample) else {
                return refuse_field(field, &sample, request);
            };
            layout.sources.push(source);
        }
        match sample.sort {
            _ if !spec.fields.is_empty() => {}
            Sort::Addresses => layout.find_sources(&sample.rows),
            Sort::Names => layout.find_sources_of_names(&sample.rows),
        }
        let has_entry = |source: &Source| {
            sample
                .rows
                .iter()
                .any(|row| row.entry(source.column).is_some())
        };
        layout.is_wordy = !layout.sources.iter().any(has_entry);
        layout.find_deciding_columns(&sample.rows);
        Ok(Some(layout))
    }

    pub(super) fn column_name(&self, column: usize) -> String {
        self.names
            .get(column)
            .cloned()
            .unwrap_or_else(|| (column + 1).to_string())
    }

    pub(super) fn source_name(&self, source: Source) -> String {
        let first = self.column_name(source.column);
        match source.partner {
            Some((Pairing::Range, last)) => format!("{first}-{}", self.column_name(last)),
            Some((_, length)) => format!("{first}/{}", self.column_name(length)),
            None => first,
        }
    }

    pub(super) fn role(&self, column: usize) -> Role {
        self.roles.get(column).copied().unwrap_or(Role::Other)
    }

    pub(super) fn is_source(&self, column: usize) -> bool {
        let has_column = |source: &Source| {
            source.column == column || source.partner.is_some_and(|(_, other)| other == column)
        };
        self.sources.iter().any(has_column)
    }

    fn column_of(&self, name: &str, sample: &Sample<'_>) -> Option<usize> {
        let by_title = sample
            .titles
            .iter()
            .position(|title| title.to_lowercase() == name.to_lowercase());
        let by_number = || name.parse::<usize>().ok()?.checked_sub(1);
        by_title.or_else(|| by_number().filter(|&column| column < self.names.len()))
    }

    fn source_of(&self, field: &str, sample: &Sample<'_>) -> Option<Source> {
        let single = self.column_of(field, sample).map(|column| Source {
            column,
            partner: None,
        });
        single.or_else(|| {
            pairs(field).find_map(|(first, pairing, second)| {
                let column = self.column_of(first, sample)?;
                let other = self.column_of(second, sample)?;
                let pairing = match pairing {
                    Pairing::Prefix if holds_sizes(&sample.rows, column, other) => Pairing::Size,
                    pairing => pairing,
                };
                Some(Source {
                    column,
                    partner: Some((pairing, other)),
                })
            })
        })
    }

    /// A column holds verdicts if its title says so. If we don't know its title, its values decide.
    fn find_deciding_columns(&mut self, rows: &[SampleRow<'_>]) {
        for column in 0..self.names.len() {
            if self.is_source(column) || self.conditions.iter().any(|&(chosen, _)| chosen == column)
            {
                continue;
            }
            let values = || rows.iter().map(|row| row.cell(column));
            let stances = || values().filter_map(Stance::of_verdict);
            let is_mostly_verdicts = 2 * stances().count() >= rows.len().max(1);
            // A word for allowing shows less, since `OK` is also a state and `pass` a password.
            let sets_denied_rows_apart =
                || stances().contains(&Stance::Denies) && values().unique().count() <= MAX_VERDICTS;
            // A truth value that is all that a row says of its entry must be about the list.
            let is_switch =
                || self.names.len() == 2 && values().all(|it| is_any(it, &["true", "false"]));
            let role = match self.role(column) {
                Role::Other if self.roles.is_empty() && is_mostly_verdicts => Role::Verdict,
                Role::Other if self.roles.is_empty() && is_switch() => Role::OffIfFalse,
                Role::Other if !self.roles.is_empty() && sets_denied_rows_apart() => Role::Status,
                role => role,
            };
            self.deciding_columns.push((column, role));
        }
    }

    /// Takes the columns that have an address in most rows.
    fn find_sources(&mut self, rows: &[SampleRow<'_>]) {
        let width = rows.iter().map(|row| row.cells.len()).max().unwrap_or(0);
        let count = |column: usize| {
            rows.iter()
                .filter(|row| row.entry(column).is_some())
                .count()
        };
        let mut columns: Vec<_> = (0..width)
            .filter(|&column| 2 * count(column) > rows.len() && self.role(column) != Role::Version)
            .collect();
        // A URL beside an address is a remark on it.
        let has_plain = |&column: &usize| {
            rows.iter()
                .any(|row| matches!(row.values.get(column), Some(Value::Entry(_))))
        };
        if columns.iter().any(has_plain) {
            columns.retain(has_plain);
        }
        if columns.is_empty() {
            let fullest = (0..width).rev().max_by_key(|&column| count(column));
            columns.extend(fullest.or_else(|| {
                (0..self.roles.len())
                    .find(|&column| matches!(self.role(column), Role::Address | Role::First))
            }));
        }
        while !columns.is_empty() {
            let column = columns.remove(0);
            let partner = self.partner_of(column, &columns, rows);
            columns.retain(|&other| partner.is_none_or(|(_, partner)| other != partner));
            // A column that only repeats another is a remark too.
            columns.retain(|&other| {
                !rows.iter().all(|row| {
                    row.entry(other)
                        .is_none_or(|entry| Some(entry) == row.entry(column))
                })
            });
            self.sources.push(Source { column, partner });
        }
    }

    /// Takes the column with the most names, and those with over half as many.
    fn find_sources_of_names(&mut self, rows: &[SampleRow<'_>]) {
        let count = |column: usize| rows.iter().filter(|row| row.has_name(column)).count();
        let columns = (0..self.names.len()).filter(|&column| self.role(column) != Role::Note);
        let counted = columns.map(|column| (column, count(column))).collect_vec();
        let most = counted.iter().map(|&(_, count)| count).max().unwrap_or(0);
        let full = counted.into_iter().filter(|&(_, count)| 2 * count > most);
        self.sources = full
            .map(|(column, _)| Source {
                column,
                partner: None,
            })
            .collect();
    }

    /// Finds the column that makes entries together with `column`. `others` are the further columns
    /// of addresses.
    fn partner_of(
        &self,
        column: usize,
        others: &[usize],
        rows: &[SampleRow<'_>],
    ) -> Option<(Pairing, usize)> {
        let pairs_with = |other: usize| {
            rows.iter()
                .filter_map(move |row| Some((row.entry(column)?, row.entry(other)?)))
        };
        if self.role(column) == Role::First
            && let Some(last) = (0..self.roles.len()).find(|&other| {
                self.role(other) == Role::Last && (others.contains(&other) || rows.is_empty())
            })
            && !pairs_with(last).any(|(first, last)| {
                value::range_between(first, last).is_ok_and(value::is_two_hosts)
            })
        {
            return Some((Pairing::Range, last));
        }
        if let Some(&mask) = others.iter().find(|&&other| {
            pairs_with(other).all(|(address, mask)| value::masked(address, mask).is_some())
        }) {
            return Some((Pairing::Prefix, mask));
        }
        if let Some(&last) = others
            .first()
            .filter(|&&other| are_ranges(&pairs_with(other).collect_vec()))
        {
            return Some((Pairing::Range, last));
        }
        let is_length_in = |row: &&SampleRow<'_>, other: usize| {
            let address = row.entry(column)?;
            Some(value::with_length(address, row.cell(other))?.ok()?.first() == address.first())
        };
        // A `length` may also be that of a packet, but then few addresses start their network.
        let holds_lengths = |&other: &usize| {
            let filled = || rows.iter().filter(move |row| !row.cell(other).is_empty());
            2 * filled()
                .filter(|row| is_length_in(row, other) == Some(true))
                .count()
                > filled().count()
        };
        (0..self.roles.len())
            .filter(|&other| other != column && self.role(other) == Role::Length)
            .find(holds_lengths)
            .map(|length| (Pairing::Prefix, length))
    }
}

/// The sample by the separator that fits best.
fn best_sample<'t>(text: &'t [u8], spec: &Spec, sort: Sort) -> Option<Sample<'t>> {
    let fitting = |separator: u8| {
        let sample = Sample::new(text, separator, spec, sort);
        Some((sample.fit(spec)?, sample))
    };
    let present = SEPARATORS
        .into_iter()
        .filter(|separator| text.contains(separator));
    let best = present.filter_map(fitting).max_by_key(|(fit, _)| *fit);
    let may_be_spaced = spec.picks() || spec.format.is_some() || text.contains(&b' ');
    let (_, sample) = best.or_else(|| may_be_spaced.then(|| fitting(b' '))?)?;
    Some(sample)
}

fn refuse_field<T>(field: &str, sample: &Sample<'_>, request: &Request<'_>) -> Result<T> {
    let columns = match &sample.titles[..] {
        [] => "it has no titles, so give a column's number, from 1".into(),
        titles => format!(
            "it has {}",
            titles
                .iter()
                .take(30)
                .map(|title| format!("`{title}`"))
                .join(", ")
        ),
    };
    bail!(
        InvalidInput,
        "{}: the table has no column `{field}`; {columns}",
        request.origin
    )
}

/// True if each number beside an IPv4 address can be a size, and some can't be a prefix length.
fn holds_sizes(rows: &[SampleRow<'_>], addresses: usize, numbers: usize) -> bool {
    let pair_in = |row: &SampleRow<'_>| match row.entry(addresses)? {
        IpRange::V4(start, _) => Some((start, token::decimal(row.cell(numbers), 9)?)),
        IpRange::V6(..) => None,
    };
    let pairs = || rows.iter().filter_map(pair_in);
    pairs().all(|(_, number)| value::may_be_size(number))
        && pairs().any(|(start, number)| number > 32 && value::starts_network(start, number))
}

/// True if the pairs look like ranges. Ranges run upwards, and either start and end on round
/// numbers or follow each other in order.
fn are_ranges(pairs: &[(IpRange, IpRange)]) -> bool {
    let ranges: Vec<_> = pairs
        .iter()
        .filter_map(|&(first, last)| value::range_between(first, last).ok())
        .collect();
    let is_round = |range: &&IpRange| match **range {
        IpRange::V4(first, last) => first % 8 == 0 && last % 8 == 7,
        IpRange::V6(first, last) => first % 8 == 0 && last % 8 == 7,
    };
    let are_round = 2 * ranges.iter().filter(is_round).count() >= pairs.len();
    let are_in_order = ranges.len() >= 20
        && ranges
            .windows(2)
            .all(|pair| pair[0].last() < pair[1].first());
    10 * ranges.len() >= 9 * pairs.len() && (are_round || are_in_order)
}
