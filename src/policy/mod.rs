//! Lists compiled to verdicts: a Bloom filter in front, and an exact table behind it.
//!
//! ```
//! use bloomgate::list::{Action, List};
//! use bloomgate::packet::LinkType;
//! use bloomgate::policy::{Match, Policy, Verdict};
//!
//! let scanners = List::read("scanners", Action::Block, &b"# seen today\n203.0.113.0/24\n"[..])?;
//! let friends = List::read("friends", Action::Allow, &b"203.0.113.9\n"[..])?;
//! let policy = Policy::new([scanners, friends])?;
//!
//! // An IPv4 header, from 203.0.113.7 to 192.0.2.1.
//! let frame = [0x45, 0, 0, 20, 0, 0, 0, 0, 64, 17, 0, 0, 203, 0, 113, 7, 192, 0, 2, 1];
//! assert_eq!(policy.judge(LinkType::RAW, &frame, Match::Source), Verdict::Blocked);
//!
//! let why = &policy.explain([203, 0, 113, 7].into())[0];
//! assert_eq!((why.list, why.line, why.entry.as_str()), ("scanners", 2, "203.0.113.0/24"));
//! assert!(!policy.blocks([203, 0, 113, 9].into()));
//! # Ok::<(), bloomgate::Error>(())
//! ```

mod compile;
mod family;
mod merged;
mod screen;
mod sweep;
mod table;
#[cfg(test)]
pub(crate) mod tests;

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use compile::Compiled;

pub(crate) use family::Family;
pub(crate) use merged::{blocked_spans, merged};
pub(crate) use screen::Screen;
pub(crate) use table::Tables;

use crate::Result;
use crate::base::address::IpRange;
use crate::base::error::bail;
use crate::base::keys;
use crate::list::{Action, List, ListSet, ListSets};
use crate::packet::{self, LinkType, Skip};

pub(crate) const MAX_LISTS: usize = 4096;
/// Keeps the table's positions within 32 bits.
const MOST_ENTRIES: u64 = 1_000_000_000;
/// The most addresses that [`Policy::lookup_batch`] takes.
pub(crate) const BATCH: usize = 256;
/// Stands among list names for a ban. No list can have this name.
pub(crate) const BAN: &str = "(ban)";

/// What becomes of a packet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// No judged address is blocked.
    Passed,
    /// A judged address is on a blocklist and on no allowlist.
    Blocked,
    /// The frame carries something else, such as ARP.
    NotIp,
    /// The frame is cut or broken before its addresses, or of an unknown link type.
    Undecoded,
}

impl Verdict {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::Blocked => "blocked",
            Self::NotIp => "not_ip",
            Self::Undecoded => "undecoded",
        }
    }

    pub(crate) fn of_skipped(why: Skip) -> Self {
        if why == Skip::NotIp {
            Self::NotIp
        } else {
            Self::Undecoded
        }
    }
}

/// Which of a packet's addresses is judged.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Match {
    /// The sender's.
    #[default]
    Source,
    /// The receiver's.
    Destination,
    /// Each by itself. The packet is blocked if one of them is.
    Either,
}

impl Match {
    /// 0 is the source and 1 the destination.
    pub(crate) fn sides(self) -> std::ops::Range<usize> {
        match self {
            Self::Source => 0..1,
            Self::Destination => 1..2,
            Self::Either => 0..2,
        }
    }
}

/// A line of a list that covers an address.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Reason<'a> {
    /// The list's name.
    pub list: &'a str,
    /// What the list does.
    pub action: Action,
    /// The line's number, from 1.
    pub line: u32,
    /// The entry in its usual spelling: a host, a prefix or `A-B`.
    pub entry: String,
}

/// Blocklists and allowlists, ready to judge. Verdicts are exact. A clone shares its tables.
#[derive(Clone)]
pub struct Policy {
    pub(crate) compiled: Arc<Compiled>,
    /// Values are expiry times, in seconds since 1970.
    pub(crate) bans: Arc<Tables>,
}

impl Policy {
    /// Compiles lists, with random hash keys.
    ///
    /// # Errors
    /// With more than 4,096 lists, or a billion entries in all.
    pub fn new(lists: impl IntoIterator<Item = List>) -> Result<Self> {
        Self::compile(
            lists.into_iter().map(Arc::new).collect(),
            0,
            keys::random_seed(),
        )
    }

    /// As [`Self::new`], leaving room in the filter for `spare_keys` from bans.
    pub(crate) fn compile(lists: Vec<Arc<List>>, spare_keys: usize, seed: u64) -> Result<Self> {
        let sets = ListSets::new(lists.len());
        Self::from_parts(lists, sets, spare_keys, seed)
    }

    /// A policy without bans for new versions of the same lists. List sets keep their meaning.
    pub(crate) fn recompiled(&self, lists: Vec<Arc<List>>, spare_keys: usize) -> Result<Self> {
        Self::from_parts(
            lists,
            self.compiled.sets.clone(),
            spare_keys,
            self.compiled.seed,
        )
    }

    fn from_parts(
        lists: Vec<Arc<List>>,
        sets: ListSets,
        spare_keys: usize,
        seed: u64,
    ) -> Result<Self> {
        if lists.len() > MAX_LISTS
            || lists.iter().map(|list| list.entries()).sum::<u64>() > MOST_ENTRIES
        {
            bail!(
                Limit,
                "a policy holds at most {MAX_LISTS} lists, and a billion entries in all"
            );
        }
        let compiled = Compiled::new(lists, sets, spare_keys, seed);
        Ok(Self {
            bans: Arc::new(compile::bans(&[], &compiled.allowed)),
            compiled: Arc::new(compiled),
        })
    }

    /// The same lists with these bans, each with its expiry. Their bits go into the filter that both
    /// policies share, which can only send the old one to its exact tables more often.
    pub(crate) fn with_bans(&self, bans: &[(IpRange, u32)]) -> Self {
        bans.iter()
            .for_each(|&(range, _)| self.compiled.screen.insert(range));
        Self {
            compiled: Arc::clone(&self.compiled),
            bans: Arc::new(compile::bans(bans, &self.compiled.allowed)),
        }
    }

    pub(crate) fn lists(&self) -> &[Arc<List>] {
        &self.compiled.lists
    }

    /// Whether an address is on a blocklist and on no allowlist.
    pub fn blocks(&self, address: IpAddr) -> bool {
        self.compiled.blocked.get(address) != 0 || self.bans.get(address) != 0
    }

    pub(crate) fn allows(&self, address: IpAddr) -> bool {
        self.compiled.allowed.get(address) != 0
    }

    /// Judges one frame by its outermost IP header. For streams, the
    /// [`pipeline`](crate::pipeline) works in batches and is several times as fast.
    pub fn judge(&self, link: LinkType, frame: &[u8], judged: Match) -> Verdict {
        match packet::decode(link, frame, false) {
            Ok(ip)
                if ip.addresses()[judged.sides()]
                    .iter()
                    .any(|&address| self.blocks(address)) =>
            {
                Verdict::Blocked
            }
            Ok(_) => Verdict::Passed,
            Err(why) => Verdict::of_skipped(why),
        }
    }

    /// Every line that covers an address, in order of lists and then of lines.
    pub fn explain(&self, address: IpAddr) -> Vec<Reason<'_>> {
        self.explain_first(address, usize::MAX)
    }

    /// The first `limit` lines of [`Self::explain`], at the cost of just those.
    pub(crate) fn explain_first(&self, address: IpAddr, limit: usize) -> Vec<Reason<'_>> {
        let mut reasons = Vec::new();
        if self.compiled.blocked.get(address) == 0 && !self.allows(address) {
            return reasons;
        }
        for list in self.lists() {
            for (line, entry) in list.holding(address, limit - reasons.len()) {
                reasons.push(Reason {
                    list: list.name(),
                    action: list.action(),
                    line,
                    entry: entry.to_string(),
                });
            }
        }
        reasons
    }

    /// Calls `each` with the name of every list in either set.
    pub(crate) fn names<'a>(&'a self, sets: [ListSet; 2], mut each: impl FnMut(&'a str)) {
        self.compiled
            .sets
            .for_each(sets, |list| each(self.lists()[list].name()));
        if sets.iter().any(|set| set.is_banned()) {
            each(BAN);
        }
    }

    /// Looks up at most [`BATCH`] addresses, and calls `blocked` with the position and lists of
    /// each that is. Returns how many the filter let through in vain.
    #[inline]
    pub(crate) fn lookup_batch<A: Family>(
        &self,
        addresses: &[A],
        mut blocked: impl FnMut(usize, ListSet),
    ) -> usize {
        let mut maybe = [false; BATCH];
        A::screen(
            &self.compiled.screen,
            addresses,
            &mut maybe[..addresses.len()],
        );
        // Eight answers at a time, since nearly all are "no".
        let (mut positions, mut count) = ([0u8; BATCH], 0);
        for (group, answers) in maybe[..addresses.len().next_multiple_of(8)]
            .as_chunks::<8>()
            .0
            .iter()
            .enumerate()
        {
            let mut found = u64::from_le_bytes(answers.map(u8::from));
            while found != 0 {
                positions[count % BATCH] = (8 * group) as u8 + found.trailing_zeros() as u8 / 8;
                (found, count) = (found & (found - 1), count + 1);
            }
        }
        let candidates = positions[..count]
            .iter()
            .map(|&position| (usize::from(position), addresses[usize::from(position)]));
        let (table, bans) = (A::table(&self.compiled.blocked), A::table(&self.bans));
        table.prefetch(candidates.clone().map(|(_, address)| address));
        let mut false_positives = 0;
        for (position, address) in candidates {
            let mut lists = ListSet(table.get(address));
            if !bans.is_empty() && bans.get(address) != 0 {
                lists = lists.with_ban();
            }
            if lists.is_empty() {
                false_positives += 1
            } else {
                blocked(position, lists)
            }
        }
        false_positives
    }
}

impl fmt::Debug for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Policy")
            .field("lists", &self.lists())
            .finish_non_exhaustive()
    }
}
