//! How many addresses lists cover and share, for `bloomgate lists`.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use itertools::Itertools;
use serde::Serialize;

use super::table::Table;
use crate::base::address::IpRange;
use crate::base::text::grouped;
use crate::list::{Action, List, ListSet};
use crate::policy::{Policy, membership};

/// A number of IPv6 addresses. All of them is one more than 128 bits hold.
#[derive(Debug, Clone, Copy, Default)]
struct Wide {
    low: u128,
    all: bool,
}

impl Wide {
    fn add(&mut self, other: Self) {
        let (low, carry) = self.low.overflowing_add(other.low);
        *self = Self {
            low,
            all: self.all | other.all | carry,
        };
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
    fn of(range: IpRange) -> Self {
        match range {
            IpRange::V4(first, last) => Self {
                ipv4_addresses: u64::from(last - first) + 1,
                ..Self::default()
            },
            IpRange::V6(first, last) => {
                let (low, all) = (last - first).overflowing_add(1);
                Self {
                    ipv6_addresses: Wide { low, all },
                    ..Self::default()
                }
            }
        }
    }

    fn add(&mut self, other: Self) {
        self.ipv4_addresses += other.ipv4_addresses;
        self.ipv6_addresses.add(other.ipv6_addresses);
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
}

#[derive(Serialize)]
struct Overlap<'a> {
    list: &'a str,
    #[serde(flatten)]
    shared: Addresses,
}

pub(crate) fn measure(lists: &[Arc<List>]) -> Vec<Coverage<'_>> {
    let (tables, sets) = membership(lists);
    let mut by_set = BTreeMap::<u32, Addresses>::new();
    tables
        .ranges()
        .for_each(|(range, set)| by_set.entry(set).or_default().add(Addresses::of(range)));
    // What a list shares with itself is what it covers.
    let mut shared = vec![BTreeMap::<usize, Addresses>::new(); lists.len()];
    for (set, addresses) in by_set {
        let members = sets.members(ListSet(set)).iter().map(|&list| list as usize);
        members
            .clone()
            .cartesian_product(members)
            .for_each(|(list, other)| shared[list].entry(other).or_default().add(addresses));
    }
    let described = lists
        .iter()
        .zip(shared)
        .enumerate()
        .map(|(at, (list, mut shared))| Coverage {
            name: list.name(),
            action: list.action(),
            entries: list.entries(),
            rejected: list.rejected(),
            covered: shared.remove(&at).unwrap_or_default(),
            private_entries: list.private_lines().len(),
            overlaps: shared
                .into_iter()
                .map(|(other, shared)| Overlap {
                    list: lists[other].name(),
                    shared,
                })
                .collect(),
        });
    described.collect()
}

pub(crate) fn text(lists: &[Coverage<'_>], policy: &Policy, colour: bool) -> String {
    let rows = lists.iter().map(|list| {
        let name = if list.action == Action::Allow {
            format!("{} (allows)", list.name)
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
    let mut blocked = Addresses::default();
    policy
        .compiled
        .blocked
        .ranges()
        .for_each(|(range, _)| blocked.add(Addresses::of(range)));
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
