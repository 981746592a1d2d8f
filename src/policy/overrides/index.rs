//! Which entries hold each prefix. Entries may overlap, so one that ends may leave others behind.

use std::collections::BTreeMap;
use std::net::IpAddr;

use itertools::Itertools;

use super::{Ends, Prefix};
use crate::base::address::IpRange;

/// Why an entry is in the index.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Holder {
    Ban,
    Allow,
    /// The lockout guard keeps a list from blocking the address. It works as an allow.
    Guard,
    /// It is on a live list. It works as a ban.
    Followed,
}

type Key = (Prefix, Holder, IpRange);

#[derive(Default)]
pub(crate) struct OverrideIndex {
    ends: BTreeMap<Key, u32>,
    changed: Vec<Prefix>,
}

impl OverrideIndex {
    /// The prefixes of all entries, with repeats.
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// Sets when an entry ends, or takes it out.
    pub fn put(&mut self, holder: Holder, entry: IpRange, end: Option<u32>) {
        for prefix in Prefix::all_of(entry) {
            let before = match end {
                Some(end) => self.ends.insert((prefix, holder, entry), end),
                None => self.ends.remove(&(prefix, holder, entry)),
            };
            if before != end {
                self.changed.push(prefix);
            }
        }
    }

    /// The entries of one kind that hold an address, in order.
    pub fn covering(&self, holder: Holder, address: IpAddr) -> Vec<IpRange> {
        let bits = if address.is_ipv4() { 32 } else { 128 };
        (0..=bits)
            .flat_map(|host_bits| self.holders(Prefix::around_ip(address, host_bits)))
            .filter(|(key, _)| key.1 == holder)
            .map(|(key, _)| key.2)
            .sorted()
            .collect()
    }

    /// The prefixes that have changed since the last call, as they are now.
    pub fn take_changes(&mut self) -> Vec<(Prefix, Ends)> {
        let changed = std::mem::take(&mut self.changed);
        let with_ends = |prefix| (prefix, latest_ends(self.holders(prefix)));
        changed.into_iter().map(with_ends).collect()
    }

    pub fn all(&self) -> Vec<(Prefix, Ends)> {
        let by_prefix = self.ends.iter().chunk_by(|(key, _)| key.0);
        let with_ends = |(prefix, holders)| (prefix, latest_ends(holders));
        by_prefix.into_iter().map(with_ends).collect()
    }

    fn holders(&self, prefix: Prefix) -> impl Iterator<Item = (&Key, &u32)> {
        let lowest = (prefix, Holder::Ban, IpRange::V4(0, 0));
        let from_prefix = self.ends.range(lowest..);
        from_prefix.take_while(move |(key, _)| key.0 == prefix)
    }
}

fn latest_ends<'a>(holders: impl Iterator<Item = (&'a Key, &'a u32)>) -> Ends {
    let mut ends = Ends::default();
    for (&(_, holder, _), &end) in holders {
        match holder {
            Holder::Ban | Holder::Followed => ends.ban = ends.ban.max(end),
            Holder::Allow | Holder::Guard => ends.allow = ends.allow.max(end),
        }
    }
    ends
}
