//! What stands beside a file's entries and may change their meaning: a number that could be a
//! prefix length, or a verdict that we don't know. The reader acts on neither, but refuses the
//! file.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::refusal::Reading;
use crate::base::address::IpRange;
use crate::base::text::is_obeyed;
use crate::list::spec::Pairing;
use crate::list::syntax::token;
use crate::list::syntax::value::starts_network;
use crate::list::syntax::vocabulary::Role;

/// The numbers beside this many hosts are enough to show what a column of numbers is.
const MAX_HOSTS_SAMPLED: usize = 300;
/// A smaller number fits an address as its size too often by chance.
const MIN_SIZE: u32 = 16;
const MAX_VERDICTS: usize = 100;

#[derive(Default)]
pub(in crate::list) struct Hints {
    hosts_sampled: usize,
    /// The numbers beside hosts. The key is the name of the hosts' place, and the `field` that
    /// would pair the hosts with the numbers.
    numbers: BTreeMap<(String, String), Numbers>,
    /// What a refusal offers beside the places themselves.
    pub other_reading: Option<Reading>,
    /// For the title of each decisive column, the column's role and its values. Each value comes
    /// with the rows that have it.
    verdicts: BTreeMap<String, (Role, Vec<(String, Reading)>)>,
}

#[derive(Default)]
struct Numbers {
    /// The `field` that takes the hosts alone.
    field: String,
    /// How many numbers fit their host as its length, its size or its end, minus how many don't.
    lead: isize,
}

/// A host, and a text beside it that may be a number.
pub(in crate::list) struct Beside<'a> {
    pub place: &'a str,
    pub host: IpRange,
    pub host_field: &'a str,
    pub number: &'a [u8],
    pub number_field: &'a str,
    /// What the host and the number would make together.
    pub pairing: Pairing,
    /// True if the number's title says that it is a prefix length.
    pub is_length: bool,
}

impl Hints {
    /// Whether the numbers beside one more host are wanted. Each call counts as a host.
    #[inline(always)]
    pub fn wants_numbers(&mut self) -> bool {
        self.hosts_sampled += 1;
        self.hosts_sampled <= MAX_HOSTS_SAMPLED
    }

    pub fn has_all_numbers(&self) -> bool {
        self.hosts_sampled >= MAX_HOSTS_SAMPLED
    }

    pub fn see_number(&mut self, beside: Beside<'_>) {
        let (zero_bits, all_bits, v4) = match beside.host {
            IpRange::V4(first, last) if first == last => (first.trailing_zeros(), 32, Some(first)),
            IpRange::V6(first, last) if first == last => (first.trailing_zeros(), 128, None),
            _ => return,
        };
        let digits = beside.number.strip_prefix(b"/").unwrap_or(beside.number);
        let Some(value) = token::decimal(digits, 9) else {
            return;
        };
        let is_length =
            (8..all_bits).contains(&value) && (beside.is_length || all_bits - value <= zero_bits);
        let is_size = value >= MIN_SIZE && v4.is_some_and(|start| starts_network(start, value));
        let is_end = v4.is_some_and(|start| (start % 256 + 1..256).contains(&value));
        let (fits, mark) = match beside.pairing {
            Pairing::Range => (is_end, '-'),
            _ if value == all_bits => return,
            _ => (is_length || is_size, '/'),
        };
        let pair = format!("{}{mark}{}", beside.host_field, beside.number_field);
        let numbers = self.numbers.entry((beside.place.into(), pair)).or_default();
        numbers.field = beside.host_field.into();
        numbers.lead += if fits { 1 } else { -1 };
    }

    /// Records the value of a decisive column, for rows that have `entries` entries in all.
    pub fn see_verdict(
        &mut self,
        column: &str,
        role: Role,
        verdict: &[u8],
        entries: u64,
        line: u32,
    ) {
        let (_, seen) = match self.verdicts.get_mut(column) {
            Some(known) => known,
            None => self
                .verdicts
                .entry(column.into())
                .or_insert((role, Vec::new())),
        };
        let verdict = String::from_utf8_lossy(verdict);
        match seen
            .iter()
            .position(|(known, _)| known.eq_ignore_ascii_case(&verdict))
        {
            Some(position) => seen[position].1.entries += entries,
            None if seen.len() < MAX_VERDICTS
                && !verdict.is_empty()
                && !verdict.contains(is_obeyed) =>
            {
                let reading = Reading::new(format!("where={column}={verdict}"), entries, line);
                seen.push((verdict.into(), reading));
            }
            None => {}
        }
    }

    /// If the numbers beside the hosts of this place mostly fit them, returns the field for the
    /// hosts alone and the field for the pairs.
    pub fn wider_field(&self, place: &str) -> Option<(&str, &str)> {
        let mut of_place = self.numbers.iter().filter(|((name, _), _)| name == place);
        let ((_, pair), numbers) = of_place.find(|(_, numbers)| numbers.lead > 0)?;
        Some((&numbers.field, pair))
    }

    /// A column with a value that we don't know, and a reading for each value and for them all. A
    /// status or a flag that is the same in every row sets no row apart.
    pub fn unknown_verdicts(&self) -> Option<(&str, Vec<Reading>)> {
        let (column, (_, seen)) = self.verdicts.iter().find(|(_, (role, seen))| {
            (seen.len() > 1 || *role == Role::Verdict)
                && seen.iter().any(|(value, _)| !role.knows(value.as_bytes()))
        })?;
        let mut readings = seen
            .iter()
            .map(|(_, reading)| reading.clone())
            .collect_vec();
        let values = seen.iter().map(|(value, _)| value.as_str());
        let all = Reading::joined(&format!("where={column}"), values.zip(&readings));
        readings.extend(all);
        Some((column, readings))
    }
}
