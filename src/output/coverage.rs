//! How many addresses lists cover and share, for `bloomgate lists`.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;

use super::table::Table;
use crate::base::address::Address;
use crate::base::spans::{Step, sweep};
use crate::base::text::grouped;
use crate::list::{Action, Format, List};
use crate::policy::{Family, blocked_spans, merged};

/// A number of IPv6 addresses. All of them is one more than 128 bits hold.
#[derive(Debug, Clone, Copy, Default)]
struct Wide {
    low: u128,
    all: bool,
}

impl Wide {
    fn add(&mut self, count: u128) {
        let (low, carry) = self.low.overflowing_add(count);
        self.low = low;
        self.all |= carry;
    }

    fn short(self) -> String {
        if self.all || self.low >= 1_000_000_000_000 {
            format!("{:.2e}", if self.all { u128::MAX } else { self.low } as f64)
        } else {
            grouped(self.low)
        }
    }
}

impl fmt::Display for Wide {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.all {
            write!(f, "{}{}", u128::MAX / 10, u128::MAX % 10 + 1)
        } else {
            self.low.fmt(f)
        }
    }
}

impl Serialize for Wide {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[derive(Debug, Clone, Copy, Default, Serialize)]
struct Addresses {
    ipv4_addresses: u64,
    ipv6_addresses: Wide,
}

impl Addresses {
    /// Adds the addresses from `first` to `last`.
    #[inline]
    fn add<A: Address>(&mut self, first: A, last: A) {
        let others: u128 = last.into() - first.into();
        if A::BITS == 32 {
            self.ipv4_addresses += others as u64 + 1;
        } else {
            self.ipv6_addresses.add(others);
            self.ipv6_addresses.add(1);
        }
    }

    fn is_empty(&self) -> bool {
        self.ipv4_addresses == 0 && self.ipv6_addresses.low == 0 && !self.ipv6_addresses.all
    }
}

/// What each pair of lists shares. What a list shares with itself is what it covers.
struct Shared {
    /// A row is made when its list is first counted. A pair's count is the sum of its two cells.
    rows: Vec<Vec<Addresses>>,
}

impl Shared {
    /// Two ranges that overlap are counted when the first of them ends. So the cost is by the
    /// number of such pairs, and not by the combinations of lists.
    fn count<A: Family>(&mut self, lists: &[Arc<List>]) {
        let mut spans = Vec::new();
        for (list, position) in lists.iter().zip(0..) {
            spans.extend(merged::<A>([list], position));
        }
        spans.sort_unstable();
        let mut open = Vec::new();
        sweep(&spans, |step| match step {
            Step::Open(span) => open.push(span),
            Step::Stretch { .. } => {}
            Step::Close(ended) => {
                let row = &mut self.rows[ended.value as usize];
                row.resize(lists.len(), Addresses::default());
                for other in &open {
                    row[other.value as usize].add(ended.first.max(other.first), ended.last);
                }
                open.retain(|span| span.value != ended.value);
            }
        });
    }

    fn cell(&self, list: usize, other: usize) -> Addresses {
        self.rows[list].get(other).copied().unwrap_or_default()
    }

    fn between(&self, list: usize, other: usize) -> Addresses {
        let mut sum = self.cell(list, other);
        let rest = self.cell(other, list);
        sum.ipv4_addresses += rest.ipv4_addresses;
        sum.ipv6_addresses.add(rest.ipv6_addresses.low);
        sum.ipv6_addresses.all |= rest.ipv6_addresses.all;
        sum
    }
}

#[derive(Serialize)]
pub(crate) struct Coverage<'a> {
    name: &'a str,
    action: Action,
    entries: u64,
    rejected: u64,
    #[serde(flatten)]
    covered: Addresses,
    /// Lines that cover private, loopback, link-local or multicast space.
    private_entries: usize,
    overlaps: Vec<Overlap<'a>>,
    format: Format,
    names_ignored: u64,
    doubts: &'a [String],
}

#[derive(Serialize)]
struct Overlap<'a> {
    list: &'a str,
    #[serde(flatten)]
    shared: Addresses,
}

/// Each list's coverage, worked out as it is asked for.
pub(crate) fn measure(lists: &[Arc<List>]) -> impl Iterator<Item = Coverage<'_>> {
    let mut shared = Shared {
        rows: vec![Vec::new(); lists.len()],
    };
    shared.count::<u32>(lists);
    shared.count::<u128>(lists);
    lists.iter().enumerate().map(move |(position, list)| {
        let others = (0..lists.len()).filter(|&other| other != position);
        let overlaps = others.map(|other| Overlap {
            list: lists[other].name(),
            shared: shared.between(position, other),
        });
        Coverage {
            name: list.name(),
            action: list.action(),
            entries: list.entries(),
            rejected: list.rejected(),
            covered: shared.cell(position, position),
            private_entries: list.private_lines().len(),
            format: list.format,
            names_ignored: list.names_ignored,
            doubts: list.doubts(),
            overlaps: overlaps
                .filter(|overlap| !overlap.shared.is_empty())
                .collect(),
        }
    })
}

pub(crate) fn text(lists: &[Arc<List>], colour: bool) -> String {
    let mut blocked = Addresses::default();
    for span in blocked_spans::<u32>(lists) {
        blocked.add(span.first, span.last);
    }
    for span in blocked_spans::<u128>(lists) {
        blocked.add(span.first, span.last);
    }
    let lists: Vec<_> = measure(lists).collect();
    let rows = lists.iter().map(|list| {
        let name = if list.action == Action::Allow {
            format!("{} (allows)", list.name)
        } else if list.action == Action::Label {
            format!("{} (label)", list.name)
        } else {
            list.name.into()
        };
        [
            name,
            grouped(list.entries),
            grouped(list.rejected),
            grouped(list.private_entries),
            grouped(list.covered.ipv4_addresses),
            list.covered.ipv6_addresses.short(),
        ]
    });
    let pairs = lists.iter().flat_map(|list| {
        list.overlaps
            .iter()
            .filter(|other| list.name < other.list)
            .map(move |other| (list.name, other))
    });
    let overlaps = pairs.map(|(name, other)| {
        [
            format!("{name} and {}", other.list),
            grouped(other.shared.ipv4_addresses),
            other.shared.ipv6_addresses.short(),
        ]
    });

    format!(
        "{}{}Blocked in all: {} IPv4 and {} IPv6 addresses\n",
        Table::new(
            "<>>>>>",
            [
                "Lists",
                "entries",
                "rejected",
                "private",
                "IPv4 addresses",
                "IPv6 addresses"
            ],
            rows
        )
        .text(colour),
        Table::new(
            "<>>",
            ["Overlap", "IPv4 addresses", "IPv6 addresses"],
            overlaps
        )
        .text(colour),
        grouped(blocked.ipv4_addresses),
        blocked.ipv6_addresses.short()
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlaps_agree_with_a_count_of_single_addresses() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..100 {
            // Each list is a part of 64 addresses, and so also a word with a bit for each.
            let mut words = [0u64; 5];
            let lists = words.each_mut().map(|word| {
                let mut text = String::new();
                for _ in 0..rng.usize(..6) {
                    let first = rng.u32(..50);
                    let last = first + (rng.u32(..14) >> rng.u32(..4));
                    text += &format!("1.0.0.{first}-1.0.0.{last}\n1::{first:x}-1::{last:x}\n");
                    *word |= (2 << last) - (1 << first);
                }
                Arc::new(List::read("x", Action::Block, text.as_bytes()).unwrap())
            });
            for (position, coverage) in measure(&lists).enumerate() {
                let others = (0..5).filter(|&other| other != position);
                let shared = others
                    .map(|other| words[position] & words[other])
                    .filter(|&word| word != 0);
                let expected = [words[position]]
                    .into_iter()
                    .chain(shared)
                    .map(|word| [word.count_ones().into(); 2]);
                let found = [coverage.covered]
                    .into_iter()
                    .chain(coverage.overlaps.iter().map(|it| it.shared));
                assert!(
                    found
                        .map(|it| [it.ipv4_addresses.into(), it.ipv6_addresses.low])
                        .eq(expected)
                );
            }
        }
    }
}
