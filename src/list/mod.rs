//! Blocklists and allowlists, read from the forms in which they are published.
//!
//! One rule reads plain lists, firewall dumps, spreadsheets and JSON; `docs/lists.md` states it.

mod entries;
mod hosts;
mod json;
mod line;
mod plain;
mod private;
mod ranges;
mod reader;

#[cfg(test)]
mod tests;
mod token;

use std::fmt;
use std::io::Read;
use std::net::IpAddr;

pub(crate) use entries::Entries;
pub(crate) use line::{Reading, read_line};

use crate::Result;
use crate::base::address::{Address, IpRange};
use crate::base::error::{Context, bail};
use crate::base::spans::Span;

/// What a list does to its addresses.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Action {
    /// Block them, unless an allowlist has them.
    Block,
    /// Never block them.
    Allow,
    /// Nothing by itself. Rules can name the list, and answers show it.
    Label,
}

/// A line that holds something like an address, but no entry that could be trusted.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rejection {
    /// The line's number, from 1.
    pub line: u32,
    /// The start of the line.
    pub text: String,
    /// What is wrong with it.
    pub reason: &'static str,
}

/// A named list of hosts, prefixes and ranges, each with the line that it came from.
pub struct List {
    name: String,
    action: Action,
    pub(crate) v4: Entries<u32>,
    pub(crate) v6: Entries<u128>,
    rejections: Vec<Rejection>,
    rejected: u64,
    is_missing: bool,
}

impl List {
    /// Reads a list, which may be compressed with gzip or zstd. A name is made of letters, digits,
    /// `.`, `_` and `-`.
    ///
    /// # Errors
    /// When the input can't be read, passes a limit, is an HTML page, or has content but no entry.
    /// A single bad line is no error: see [`Self::rejections`].
    pub fn read(name: &str, action: Action, input: impl Read) -> Result<Self> {
        Self::read_from(name, name, action, input, None)
    }

    /// As [`Self::read`], naming the input `origin` in errors. It gives up on a list whose
    /// [`memory_needed`](Self::memory_needed) is over `max_memory_bytes`.
    pub(crate) fn read_from(
        origin: &str,
        name: &str,
        action: Action,
        input: impl Read,
        max_memory_bytes: Option<u64>,
    ) -> Result<Self> {
        if !is_name(name) {
            bail!(
                InvalidInput,
                "`{name}` is no list name: use up to {MAX_NAME_LEN} letters, digits, `.`, `_` and `-`"
            );
        }
        let mut reader = reader::Reader::new(origin, action);
        reader.max_memory_bytes = max_memory_bytes;
        let found = reader.read(crate::base::text::decoded(input).at(origin)?)?;

        Ok(Self {
            name: name.into(),
            action,
            v4: Entries::new(found.v4),
            v6: Entries::new(found.v6),
            rejections: found.rejections,
            rejected: found.rejected,
            is_missing: false,
        })
    }

    /// Stands in for a list that can't be had.
    pub(crate) fn missing(name: &str, action: Action) -> Self {
        Self {
            name: name.into(),
            action,
            is_missing: true,
            ..Self::of_entries(&[])
        }
    }

    pub(crate) fn is_missing(&self) -> bool {
        self.is_missing
    }

    /// A list without a name, which blocks nothing.
    pub(crate) fn of_entries(entries: &[IpRange]) -> Self {
        let mut v4 = entries::Collected::default();
        let mut v6 = entries::Collected::default();
        for &entry in entries {
            match entry {
                IpRange::V4(first, last) => v4.push(first, last, 1),
                IpRange::V6(first, last) => v6.push(first, last, 1),
            }
        }
        Self {
            name: String::new(),
            action: Action::Label,
            v4: Entries::new(v4),
            v6: Entries::new(v6),
            rejections: Vec::new(),
            rejected: 0,
            is_missing: false,
        }
    }

    /// The name that verdicts give for this list.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether the list blocks or allows.
    pub fn action(&self) -> Action {
        self.action
    }

    /// The number of entries, repeats included.
    pub fn entries(&self) -> u64 {
        (self.v4.len() + self.v6.len()) as u64
    }

    /// The number of rejected lines.
    pub fn rejected(&self) -> u64 {
        self.rejected
    }

    /// The first 1,000 rejected lines.
    pub fn rejections(&self) -> &[Rejection] {
        &self.rejections
    }

    /// An estimate, on the high side, of the bytes that it takes to read the list and put it in force.
    pub(crate) fn memory_needed(&self) -> u64 {
        self.v4.memory_needed() + self.v6.memory_needed()
    }

    /// Every entry, in no stated order.
    pub(crate) fn all_entries(&self) -> Vec<IpRange> {
        let mut entries = Vec::new();
        self.v4
            .for_each(|span| entries.push(IpRange::V4(span.first, span.last)));
        self.v6
            .for_each(|span| entries.push(IpRange::V6(span.first, span.last)));
        entries
    }

    /// Does now the sorting that would otherwise hold up a later [`Self::holding`].
    pub(crate) fn prepare_for_questions(&self) {
        self.v4.hosts.sort();
        self.v6.hosts.sort();
    }

    /// Whether any entry has an address of `range`.
    pub(crate) fn overlaps(&self, range: IpRange) -> bool {
        match range {
            IpRange::V4(first, last) => self.v4.overlaps(first, last),
            IpRange::V6(first, last) => self.v6.overlaps(first, last),
        }
    }

    /// The first `limit` entries that hold `address`, each after its line's number.
    pub(crate) fn holding(&self, address: IpAddr, limit: usize) -> Vec<(u32, IpRange)> {
        fn numbered<A: Address>(entries: Vec<Span<A>>) -> Vec<(u32, IpRange)> {
            entries
                .iter()
                .map(|entry| (entry.value, entry.first.through(entry.last)))
                .collect()
        }
        match address {
            IpAddr::V4(address) => numbered(self.v4.holding(address.into(), limit)),
            IpAddr::V6(address) => numbered(self.v6.holding(address.into(), limit)),
        }
    }
}

impl fmt::Debug for List {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("List")
            .field("name", &self.name)
            .field("action", &self.action)
            .field("entries", &self.entries())
            .finish_non_exhaustive()
    }
}

pub(crate) const MAX_NAME_LEN: usize = 200;

pub(crate) fn is_name_char(c: char) -> bool {
    c.is_alphanumeric() || matches!(c, '.' | '_' | '-')
}

pub(crate) fn is_name(name: &str) -> bool {
    (1..=MAX_NAME_LEN).contains(&name.chars().count()) && name.chars().all(is_name_char)
}

/// Reads one host, prefix or range, spelled in any way that a list may spell it.
pub(crate) fn parse_entry(text: &str) -> Result<IpRange> {
    token::entry(text.trim().as_bytes()).map_err(|reason| {
        crate::Error::new(format!(
            "`{}`: {reason}",
            crate::base::text::excerpt(text.as_bytes())
        ))
    })
}

/// Reads one address, spelled in any way that a list may spell it.
pub(crate) fn parse_address(text: &str) -> Result<IpAddr> {
    match parse_entry(text)?.host() {
        Some(address) => Ok(address),
        None => bail!(InvalidInput, "`{text}` is a range; give a single address"),
    }
}

impl<'de> serde::Deserialize<'de> for IpRange {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parse_entry(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}
