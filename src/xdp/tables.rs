//! Lays a policy's tables out in cells, as the kernel program reads them.

use std::borrow::Cow;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytemuck::{Pod, Zeroable};

use super::compact::CompactHosts;
use super::layout::{
    self, Address, Cell, CompactBucket, CompactTable, Node, RuleSettings, Settings, V4Span, V6Span,
};
use super::{Choices, FILLING};
use crate::Result;
use crate::base::error::{Context, bail};
use crate::base::keys;
use crate::bloom::BitArray;
use crate::packet::Side;
use crate::policy::rules::{RuleAction, RuleTables};
use crate::policy::{Family, HostTable, Policy, Prefilter, RangeTable};

/// As in `bpf/hosts.h`. With random hash keys, the chance of a longer search is below one in 10^8.
const MAX_BUCKETS_SEARCHED: usize = 64;

/// Tables in the order in which they will lie in an array, each from the start of a cell.
#[derive(Default)]
pub(super) struct Tables<'a> {
    parts: Vec<Part<'a>>,
    pub cells: usize,
}

struct Part<'a> {
    first_cell: usize,
    content: Content<'a>,
}

enum Content<'a> {
    Bits(&'a BitArray),
    Bytes(Cow<'a, [u8]>),
    Compact(Vec<CompactBucket>),
}

/// A table of hosts, ready to be laid out.
struct Hosts<'a> {
    hash_key: u64,
    bucket_count: u32,
    buckets: Cow<'a, [u8]>,
}

impl<'a> Hosts<'a> {
    fn new<A: Family>(table: &'a HostTable<A>) -> Result<Self> {
        if table.longest_search() > MAX_BUCKETS_SEARCHED {
            bail!(
                Limit,
                "the hosts of the lists collide under these hash keys; use another --seed, or none"
            );
        }
        Ok(Self {
            hash_key: table.hash_key,
            bucket_count: table.buckets.len() as u32,
            buckets: bytemuck::cast_slice(&table.buckets).into(),
        })
    }

    fn into_owned(self) -> Hosts<'static> {
        Hosts {
            hash_key: self.hash_key,
            bucket_count: self.bucket_count,
            buckets: self.buckets.into_owned().into(),
        }
    }
}

impl<'a> Tables<'a> {
    /// The part of [`Self::of_lists`] that a ban changes. It comes first there too.
    pub fn of_prefilter(prefilter: &'a Prefilter) -> (Self, [u32; 2]) {
        let mut tables = Self::default();
        tables.add(Content::Bits(prefilter.filter.parts().0));
        let covers_at = [&prefilter.v4_cover, &prefilter.v6_cover]
            .map(|cover| tables.add(Content::Bits(&cover.marks)));
        (tables, covers_at)
    }

    pub fn of_lists(policy: &'a Policy, choices: Choices) -> Result<(Self, Settings)> {
        let prefilter = &policy.compiled.prefilter;
        let (mut tables, covers_at) = Self::of_prefilter(prefilter);
        let (filter, filter_keys) = prefilter.filter.parts();
        let (compact, v4_hosts) = tables.add_compact(&policy.compiled.v4.hosts)?;
        let v6_hosts = Hosts::new(&policy.compiled.v6.hosts)?;
        let settings = Settings {
            fingerprint_key: prefilter.fingerprint_key,
            filter_keys,
            filter_words: filter.words().len() as u32,
            network_len: prefilter.network_len,
            judges: Side::BOTH.map(|side| choices.judged.sides().contains(&side).into()),
            families: [
                tables.add_family::<u32>(
                    policy,
                    v4_hosts,
                    covers_at[0],
                    prefilter.v4_cover.top_bits,
                ),
                tables.add_family::<u128>(
                    policy,
                    v6_hosts,
                    covers_at[1],
                    prefilter.v6_cover.top_bits,
                ),
            ],
            rules: policy
                .rules()
                .map_or(RuleSettings::zeroed(), |rules| tables.add_rules(rules)),
            copies_frames: choices.copies_frames.into(),
            compact,
        };
        Ok((tables, settings))
    }

    fn add_rules(&mut self, tables: &'a RuleTables) -> RuleSettings {
        let rules = tables
            .rules
            .all
            .iter()
            .zip(&tables.namings)
            .map(|(rule, naming)| {
                let (action, ticks_per_packet) = match rule.action {
                    RuleAction::Pass => (0, 0),
                    RuleAction::Drop => (1, 0),
                    RuleAction::Log => (2, 0),
                    RuleAction::Limit(limit) => {
                        (3 + u32::from(limit.is_per_source), limit.ticks_per_packet())
                    }
                };
                layout::Rule {
                    id: rule.id,
                    ticks_per_packet,
                    action,
                    subject: naming.subject as u32,
                    counts_lists: naming.is_unsure().into(),
                    unused: 0,
                }
            });
        RuleSettings {
            are_in_use: 1,
            tracks_exchanges: tables.rules.tracks_exchanges().into(),
            needs_side: tables.needs_side.map(u32::from),
            rules_at: self.add(copied(rules)),
            rows_at: self.add(borrowed(&tables.rows)),
            number_rows_at: self.add(borrowed(tables.number_rows.as_flattened())),
            set_rows_at: self.add(borrowed(&tables.set_rows)),
            wanting_reply: bytemuck::cast(tables.wanting_reply),
            sparing_reply: bytemuck::cast(tables.sparing_reply),
        }
    }

    /// Adds a compact table of `hosts` if they suit one. Returns it, and the hosts that it lacks.
    fn add_compact(&mut self, hosts: &'a HostTable<u32>) -> Result<(CompactTable, Hosts<'a>)> {
        let Some(compact) = CompactHosts::new(hosts) else {
            return Ok((CompactTable::zeroed(), Hosts::new(hosts)?));
        };
        // Hosts overflow in groups with like hashes, so their own table needs another key.
        let seed = keys::derive(hosts.hash_key, "overflow");
        let overflow = HostTable::of_entries(&compact.overflow, seed).at(FILLING)?;
        let table = CompactTable {
            hash_key: compact.hash_key,
            bucket_count: compact.buckets.len() as u32,
            buckets_at: self.add(Content::Compact(compact.buckets)),
        };
        Ok((table, Hosts::new(&overflow)?.into_owned()))
    }

    fn add_family<A: Family>(
        &mut self,
        policy: &'a Policy,
        hosts: Hosts<'a>,
        cover_at: u32,
        cover_bits: u32,
    ) -> layout::Family {
        layout::Family {
            hosts_key: hosts.hash_key,
            hosts_at: self.add(Content::Bytes(hosts.buckets)),
            bucket_count: hosts.bucket_count,
            cover_at,
            cover_bits,
            ranges: self.add_ranges(&A::tables(policy).ranges),
        }
    }

    fn add_ranges<A: Family>(&mut self, table: &'a RangeTable<A>) -> layout::RangeTable {
        let nodes = table.nodes.iter().map(|node| Node {
            base: Address::new(node.base),
            shift: node.shift,
            first_slot: node.first_slot,
            last_slot: node.last_slot,
            unused: 0,
        });
        let spans = table.padded_spans.iter();
        let spans = match A::BITS {
            32 => copied(spans.map(|span| V4Span {
                first: span.first.head(),
                last: span.last.head(),
                value: span.value,
                unused: 0,
            })),
            _ => copied(spans.map(|span| V6Span {
                first: Address::new(span.first),
                last: Address::new(span.last),
                value: span.value,
                unused: [0; 7],
            })),
        };
        layout::RangeTable {
            nodes_at: self.add(copied(nodes)),
            slots_at: self.add(borrowed(&table.slots)),
            spans_at: self.add(spans),
            span_count: table.spans().len() as u32,
        }
    }

    /// Returns the position of the table's first cell.
    fn add(&mut self, content: Content<'a>) -> u32 {
        let first_cell = self.cells;
        let len_bytes = match &content {
            Content::Bits(bits) => size_of_val(bits.words()),
            Content::Bytes(bytes) => bytes.len(),
            Content::Compact(buckets) => size_of_val(&buckets[..]),
        };
        self.cells += len_bytes.div_ceil(size_of::<Cell>());
        self.parts.push(Part {
            first_cell,
            content,
        });
        first_cell as u32
    }

    pub fn len_bytes(&self) -> usize {
        self.cells * size_of::<Cell>()
    }

    /// Relaxed, since a system call follows before anything relies on the words.
    pub fn write_to(&self, array: &[AtomicU64]) {
        for part in &self.parts {
            let places = &array[part.first_cell * size_of::<Cell>() / 8..];
            match &part.content {
                Content::Bits(bits) => {
                    for (place, word) in places.iter().zip(bits.words()) {
                        place.store(word.load(Relaxed), Relaxed);
                    }
                }
                Content::Bytes(bytes) => write_bytes(bytes, places),
                Content::Compact(buckets) => write_bytes(bytemuck::cast_slice(buckets), places),
            }
        }
    }
}

/// Pads the last word with zeros.
fn write_bytes(bytes: &[u8], places: &[AtomicU64]) {
    let (words, rest) = bytes.as_chunks::<8>();
    let mut last = [0; 8];
    last[..rest.len()].copy_from_slice(rest);
    let padded = words.iter().chain((!rest.is_empty()).then_some(&last));
    for (place, &word) in places.iter().zip(padded) {
        place.store(u64::from_ne_bytes(word), Relaxed);
    }
}

fn borrowed<T: Pod>(items: &[T]) -> Content<'_> {
    Content::Bytes(bytemuck::cast_slice(items).into())
}

fn copied<T: Pod>(items: impl IntoIterator<Item = T>) -> Content<'static> {
    let mut bytes = Vec::new();
    for item in items {
        bytes.extend_from_slice(bytemuck::bytes_of(&item));
    }
    Content::Bytes(bytes.into())
}
