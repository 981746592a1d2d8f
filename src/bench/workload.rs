//! Packets in memory, each with the verdict that it must get.

use super::expected::expected_verdict;
use super::traffic::FCS_LEN;
use super::{Generator, Recipe};
use crate::base::cpu::prefetch;
use crate::base::error::{Context, bail};
use crate::base::pages::Pages;
use crate::capture::live::ring_size;
use crate::capture::{Frame, Progress, Source};
use crate::packet::LinkType;
use crate::pipeline::Options;
use crate::policy::Policy;
use crate::{Result, Timestamp};

const MAX_BYTES: usize = 1 << 30;
const MAX_PACKETS: usize = 16_000_000;
/// Beyond the last-level cache that one core can use.
const MIN_BYTES: usize = 256 << 20;

/// Like a network card's descriptor.
#[derive(Clone, Copy)]
pub(super) struct Descriptor {
    start: u32,
    len: u32,
    wire_len: u32,
    link: LinkType,
    /// See [`expected_verdict`].
    pub blocked: Option<bool>,
}

pub(crate) struct Workload {
    data: Pages<u8>,
    len: usize,
    pub(super) descriptors: Vec<Descriptor>,
    /// Packets before any were repeated.
    pub(super) distinct: usize,
}

impl Workload {
    fn new() -> Result<Self> {
        let data = Pages::growing(MAX_BYTES).at("reserving memory for the packets")?;
        Ok(Self {
            data,
            len: 0,
            descriptors: Vec::new(),
            distinct: 0,
        })
    }

    /// Returns whether there was room.
    fn push(&mut self, frame: &Frame<'_>, blocked: bool) -> bool {
        let Some(place) = self
            .data
            .get_mut(self.len..self.len + frame.data.len())
            .filter(|_| self.distinct < MAX_PACKETS)
        else {
            return false;
        };
        place.copy_from_slice(frame.data);
        self.descriptors.push(Descriptor {
            start: self.len as u32,
            len: frame.data.len() as u32,
            wire_len: frame.wire_len,
            link: frame.link,
            blocked: Some(blocked),
        });
        self.len += frame.data.len();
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
            has_room = has_room && batch.frames.iter().all(|frame| workload.push(frame, false))
        })? != Progress::End
            && has_room
        {}
        if workload.distinct == 0 {
            bail!("the captures hold no packet to measure with");
        }
        Ok(workload)
    }

    /// Takes the verdicts from the exact table alone, one packet at a time.
    pub fn judge_slowly(&mut self, policy: &Policy, options: &Options) {
        for at in 0..self.descriptors.len() {
            let frame = self.frame(&self.descriptors[at], Timestamp::UNKNOWN);
            self.descriptors[at].blocked = expected_verdict(policy, options, &frame);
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

    #[inline(always)]
    pub(super) fn prefetch(&self, packet: &Descriptor) {
        prefetch(&self.data, packet.start as usize);
    }

    /// Copies the packets until they are too many to stay in the cache.
    pub fn outgrow_the_cache(&mut self) {
        while self.size_bytes() < MIN_BYTES {
            let (len, count) = (self.len, self.descriptors.len());
            self.data.copy_within(..len, len);
            self.descriptors.extend_from_within(..);
            self.descriptors[count..]
                .iter_mut()
                .for_each(|copy| copy.start += len as u32);
            self.len *= 2;
        }
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.len + size_of_val(&*self.descriptors)
    }

    /// The packets before any were repeated, each with whether it must be blocked.
    pub(super) fn packets(&self) -> impl Iterator<Item = (Frame<'_>, Option<bool>)> + Clone {
        self.descriptors[..self.distinct]
            .iter()
            .map(|packet| (self.frame(packet, Timestamp::UNKNOWN), packet.blocked))
    }

    #[inline(always)]
    pub(super) fn frame(&self, packet: &Descriptor, time: Timestamp) -> Frame<'_> {
        Frame {
            data: &self.data[packet.start as usize..][..packet.len as usize],
            wire_len: packet.wire_len,
            time,
            link: packet.link,
            direction: None,
        }
    }
}
