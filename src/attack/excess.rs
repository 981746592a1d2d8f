//! The flood rules, and the addresses that are over their thresholds in one second.

use std::cell::Cell;
use std::net::IpAddr;

use foldhash::HashMap;

use super::traffic::{Part, Record};
use super::window::{FamilyPackets, heavy};
use crate::base::address::{Address, IpRange};

/// A target's alert names the sources of at least one in this many of its packets.
const NAMED_SHARE: u64 = 100;
const MAX_NAMED: usize = 5;
/// Receive offload lets one acknowledgement stand for 64 kB, which is about 45 full segments.
const SEGMENTS_PER_ACKNOWLEDGEMENT: u64 = 64;

/// The kinds of flood. Networks come before their hosts, so that one mitigation can cover all the
/// hosts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rule {
    Source,
    Network,
    Target,
    Syn,
    Bits,
}

impl Rule {
    pub const ALL: [Self; 5] = [
        Self::Source,
        Self::Network,
        Self::Target,
        Self::Syn,
        Self::Bits,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Source => "source_pps",
            Self::Network => "network_pps",
            Self::Target => "target_pps",
            Self::Syn => "syn_pps",
            Self::Bits => "target_bps",
        }
    }

    pub fn role(self) -> &'static str {
        if self == Self::Source {
            "source"
        } else {
            "target"
        }
    }
}

/// The threshold of each of [`Rule::ALL`], in packets or bits a second. A rule without a threshold
/// is off.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Thresholds(pub [Option<u64>; Rule::ALL.len()]);

impl Thresholds {
    pub fn of(&self, rule: Rule) -> Option<u64> {
        self.0[rule as usize]
    }

    pub fn with(mut self, rule: Rule, threshold: Option<u64>) -> Self {
        self.0[rule as usize] = threshold;
        self
    }

    pub fn any(&self) -> bool {
        self.0.iter().any(Option::is_some)
    }

    pub fn any_for_targets(&self) -> bool {
        self.with(Rule::Source, None).any()
    }
}

/// An address at or over a threshold in one second.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Excess {
    pub rule: Rule,
    /// A host, the /64 of an IPv6 source, or a network.
    pub address: IpRange,
    pub threshold: u64,
    pub packets: u64,
    /// This is zero unless the rule is [`Rule::Bits`].
    pub bits: u64,
    /// The target's heaviest sources, in the first second of its flood. If there are none, the
    /// flood is spread over many sources.
    pub top_sources: Vec<(IpRange, u64)>,
}

/// The inputs of counting that are the same for every rule and family.
pub(super) struct Counter<'a> {
    pub thresholds: Thresholds,
    pub hash_key: u64,
    pub is_allowed: &'a dyn Fn(IpAddr) -> bool,
    /// Whether an address was over the threshold lately.
    pub is_known: &'a dyn Fn(Rule, IpRange) -> bool,
}

/// Counts the addresses of a prefix as one.
#[derive(Clone, Copy)]
struct Grouping<A> {
    len: u8,
    mask: A,
}

impl<A: Address> Grouping<A> {
    /// `lens` has the prefix length for IPv4, and then the length for IPv6.
    fn new(lens: [u8; 2]) -> Self {
        let len = lens[usize::from(A::BITS == 128)];
        Self {
            len,
            mask: A::mask(len),
        }
    }

    #[inline(always)]
    fn key(self, address: A) -> A {
        address & self.mask
    }

    fn range(self, key: A) -> IpRange {
        IpRange::around(key.ip(), self.len)
    }
}

/// While a second is counted, this many sources keep their answer from the allowlists.
const REMEMBERED_SOURCES: usize = 256;

/// The TCP segments that a source sent in one second, and those that this host sent back.
#[derive(Default)]
struct Transfer {
    segments: u64,
    acknowledgements: u64,
}

impl Transfer {
    /// Returns how many segments the acknowledgements can account for. Forged segments draw only
    /// resets, or at most two acknowledgements a second for each connection.
    fn acknowledged_segments(&self) -> u64 {
        self.segments
            .min(SEGMENTS_PER_ACKNOWLEDGEMENT * self.acknowledgements)
    }
}

impl Counter<'_> {
    pub fn excesses<A: Address>(&self, packets: &FamilyPackets<A>, found: &mut Vec<Excess>) {
        for rule in Rule::ALL {
            match self.thresholds.of(rule) {
                Some(threshold) if rule == Rule::Source => {
                    self.sources(&packets.all, threshold, found)
                }
                Some(threshold) if rule == Rule::Syn => {
                    self.targets(rule, &packets.syns, threshold, found)
                }
                Some(threshold) => self.targets(rule, &packets.all, threshold, found),
                None => {}
            }
        }
    }

    fn sources<A: Address>(&self, records: &[Record<A>], threshold: u64, found: &mut Vec<Excess>) {
        let grouping = Grouping::new([32, 64]);
        // Few sources are asked about, but each of them for every one of its packets.
        let answers = vec![Cell::new(None); REMEMBERED_SOURCES];
        let is_allowed = |source: A| {
            let slot = &answers[source.fingerprint(self.hash_key) as usize % REMEMBERED_SOURCES];
            let (_, answer) = match slot.get() {
                Some(known @ (asked, _)) if asked == source => known,
                _ => (source, (self.is_allowed)(source.ip())),
            };
            slot.set(Some((source, answer)));
            answer
        };
        let is_counted = |record: &Record<A>| !record.is_solicited && !is_allowed(record.source);
        let key = |record: &Record<A>| grouping.key(record.source);
        let over = heavy(records, threshold, self.hash_key, key, |_| 1, is_counted);
        let mut transfers: HashMap<A, Transfer> = over
            .iter()
            .map(|&(source, _)| (source, Transfer::default()))
            .collect();
        let segments = if over.is_empty() { &[] } else { records }
            .iter()
            .filter(|record| record.part == Part::Segment);
        for record in segments {
            if is_counted(record) {
                let transfer = transfers.entry(key(record));
                transfer.and_modify(|transfer| transfer.segments += 1);
            } else if record.is_solicited {
                let transfer = transfers.entry(grouping.key(record.target));
                transfer.and_modify(|transfer| transfer.acknowledgements += 1);
            }
        }
        for (source, packets) in over {
            let packets = packets - transfers[&source].acknowledged_segments();
            if packets < threshold {
                continue;
            }
            found.push(Excess {
                rule: Rule::Source,
                address: grouping.range(source),
                threshold,
                packets,
                bits: 0,
                top_sources: Vec::new(),
            });
        }
    }

    fn targets<A: Address>(
        &self,
        rule: Rule,
        records: &[Record<A>],
        threshold: u64,
        found: &mut Vec<Excess>,
    ) {
        let grouping = Grouping::new(if rule == Rule::Network {
            [24, 48]
        } else {
            [32, 128]
        });
        let key = |record: &Record<A>| grouping.key(record.target);
        let weight = |record: &Record<A>| {
            if rule == Rule::Bits {
                8 * u64::from(record.wire_len)
            } else {
                1
            }
        };
        let over = heavy(records, threshold, self.hash_key, key, weight, |_| true);
        // The packets of a target are gathered if its episode is new, to name the sources, or if it
        // is counted in bits, to count the packets.
        let wanted = over.iter().filter(|&&(target, _)| {
            rule == Rule::Bits || !(self.is_known)(rule, grouping.range(target))
        });
        let mut sources: HashMap<A, Vec<A>> =
            wanted.map(|&(target, _)| (target, Vec::new())).collect();
        for record in if sources.is_empty() { &[] } else { records } {
            if let Some(sources) = sources.get_mut(&key(record)) {
                sources.push(record.source);
            }
        }
        for (target, amount) in over {
            let sources = sources.remove(&target).unwrap_or_default();
            found.push(Excess {
                rule,
                address: grouping.range(target),
                threshold,
                packets: if rule == Rule::Bits {
                    sources.len() as u64
                } else {
                    amount
                },
                bits: if rule == Rule::Bits { amount } else { 0 },
                top_sources: self.top_sources(&sources),
            });
        }
    }

    fn top_sources<A: Address>(&self, sources: &[A]) -> Vec<(IpRange, u64)> {
        let grouping = Grouping::new([32, 64]);
        let least = (sources.len() as u64).div_ceil(NAMED_SHARE).max(2);
        let mut top = heavy(
            sources,
            least,
            self.hash_key,
            |&source| grouping.key(source),
            |_| 1,
            |_| true,
        );
        top.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        top.into_iter()
            .take(MAX_NAMED)
            .map(|(source, count)| (grouping.range(source), count))
            .collect()
    }
}
