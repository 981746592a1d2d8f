//! Packets in memory, each with the verdict that it must get.

use std::ops::Range;

use super::expected::expected_verdict;
use super::traffic::FCS_LEN;
use super::{Generator, Recipe};
use crate::Result;
use crate::base::error::{Context, bail};
use crate::base::pages::Pages;
use crate::capture::live::ring_size;
use crate::capture::{Frame, Progress, Source};
use crate::packet::{BATCH, Frames, Layout, LinkType, Stored};
use crate::pipeline::Options;
use crate::policy::Policy;

const MAX_BYTES: usize = 1 << 30;
const MAX_PACKETS: usize = 16_000_000;
/// Beyond the last-level cache that one core can use.
const MIN_BYTES: usize = 256 << 20;

/// Packets as a pcap file stores them.
pub(crate) struct Workload {
    records: Pages<u8>,
    records_len: usize,
    // These three have an item for each packet. Packets of one link type stand together.
    offsets: Vec<u32>,
    links: Vec<LinkType>,
    /// See [`expected_verdict`].
    pub(super) verdicts: Vec<Option<bool>>,
    /// Packets before any were repeated.
    pub(super) distinct: usize,
}

impl Workload {
    fn new() -> Result<Self> {
        let records = Pages::growing(MAX_BYTES + Stored::PADDING_LEN);
        Ok(Self {
            records: records.at("reserving memory for the packets")?,
            records_len: 0,
            offsets: Vec::new(),
            links: Vec::new(),
            verdicts: Vec::new(),
            distinct: 0,
        })
    }

    /// Returns whether there was room.
    fn push(&mut self, frame: &Frame<'_>, blocked: bool) -> bool {
        let end = self.records_len + Stored::FIELDS_LEN + frame.data.len();
        if end > MAX_BYTES || self.distinct == MAX_PACKETS {
            return false;
        }
        let record = &mut self.records[self.records_len..end];
        let (fields, data) = record.split_at_mut(Stored::FIELDS_LEN);
        let words = [0, 0, frame.data.len() as u32, frame.wire_len];
        fields.copy_from_slice(words.map(u32::to_le_bytes).as_flattened());
        data.copy_from_slice(frame.data);
        self.offsets.push(self.records_len as u32);
        self.links.push(frame.link);
        self.verdicts.push(Some(blocked));
        self.records_len = end;
        self.distinct += 1;
        true
    }

    /// The verdicts are the generator's own.
    pub fn generate(recipe: &Recipe) -> Result<Self> {
        let mut workload = Self::new()?;
        let mut generator = Generator::new(recipe);
        while generator
            .next()
            .is_some_and(|(frame, listed)| workload.push(&frame, listed))
        {}
        Ok(workload)
    }

    pub fn read(mut source: impl Source) -> Result<Self> {
        let mut workload = Self::new()?;
        let mut has_room = true;
        while source.read(&mut |batch| {
            has_room = has_room
                && batch
                    .frames()
                    .iter()
                    .all(|frame| workload.push(frame, false))
        })? != Progress::End
            && has_room
        {}
        if workload.distinct == 0 {
            bail!("the captures hold no packet to measure with");
        }
        // A batch has one link type, so mixed ones would make for tiny batches.
        let mut packets = Vec::from_iter(workload.links.into_iter().zip(workload.offsets));
        packets.sort_by_key(|(link, _)| link.0);
        workload.links = packets.iter().map(|&(link, _)| link).collect();
        workload.offsets = packets.iter().map(|&(_, offset)| offset).collect();
        Ok(workload)
    }

    /// Takes the verdicts from the exact table alone, one packet at a time.
    pub fn judge_slowly(&mut self, policy: &Policy, options: &Options) {
        for at in 0..self.len() {
            self.verdicts[at] = expected_verdict(policy, options, &self.frame(at));
        }
    }

    /// With the frame check sequence, and padded to 64.
    pub(super) fn mean_frame_bytes(&self) -> f64 {
        self.mean(|wire_len| (u64::from(wire_len) + FCS_LEN as u64).max(64))
    }

    /// What a packet takes in the capture ring.
    pub(super) fn mean_slot_len(&self) -> f64 {
        self.mean(|wire_len| ring_size::slot_len(wire_len).into())
    }

    fn mean(&self, of_wire_len: impl Fn(u32) -> u64) -> f64 {
        self.packets()
            .map(|(frame, _)| of_wire_len(frame.wire_len))
            .sum::<u64>() as f64
            / self.distinct as f64
    }

    /// Copies the packets until they are too many to stay in the cache.
    pub fn outgrow_the_cache(&mut self) {
        while self.size_bytes() < MIN_BYTES {
            let count = self.len();
            self.records
                .copy_within(..self.records_len, self.records_len);
            self.offsets.extend_from_within(..);
            self.links.extend_from_within(..);
            self.verdicts.extend_from_within(..);
            for offset in &mut self.offsets[count..] {
                *offset += self.records_len as u32;
            }
            self.records_len *= 2;
        }
    }

    /// How many packets it has, with their copies.
    pub(super) fn len(&self) -> usize {
        self.offsets.len()
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.records_len + size_of_val(&*self.offsets)
    }

    /// The packets before any were repeated, each with whether it must be blocked.
    pub(super) fn packets(&self) -> impl Iterator<Item = (Frame<'_>, Option<bool>)> + Clone {
        (0..self.distinct).map(|at| (self.frame(at), self.verdicts[at]))
    }

    fn frame(&self, at: usize) -> Frame<'_> {
        self.frames(at..at + 1, 0).get(0)
    }

    /// How many packets from `start` on can be one batch.
    pub(super) fn batch_len(&self, start: usize) -> usize {
        let links = &self.links[start..self.len().min(start + BATCH)];
        // Comparing all at once is vector code, where searching is not.
        match links
            .iter()
            .fold(0, |bits, link| bits | link.0 ^ links[0].0)
        {
            0 => links.len(),
            _ => links.iter().take_while(|&&link| link == links[0]).count(),
        }
    }

    /// Packets of one link type, all stamped with the same time.
    pub(super) fn frames(&self, packets: Range<usize>, nanos: u64) -> Frames<'_> {
        Frames::Stored(Stored {
            bytes: &self.records,
            layout: Layout {
                link: self.links[packets.start],
                first_nanos: nanos,
                nanos_per_unit: [0; 2],
            },
            offsets: &self.offsets[packets],
        })
    }
}
