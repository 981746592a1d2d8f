//! The single packets of the hits, in order of time: for `--evidence`, and for the report's timeline.
//!
//! A search can't know yet which packets are copies. So it saves the frames of all its sightings, and
//! the ledger later says which of them count.

use std::path::Path;

use bytemuck::{Pod, Zeroable};
use itertools::Itertools;

use super::coverage::Coverage;
use super::provenance;
use super::sighting::{Position, Sighting};
use super::spool::{Spool, Writer};
use crate::base::time::UNKNOWN_NANOS;
use crate::capture::{CaptureFormat, CaptureWriter, Frame};
use crate::output::OutputFile;
use crate::output::report::timeline::Timeline;
use crate::packet::LinkType;
use crate::{Result, Timestamp};

const FLUSH_LEN: usize = 1 << 20;

/// The key of a frame's bytes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C)]
struct SavedFrame {
    position: Position,
    link: u32,
    wire_len: u32,
}

/// A packet that is no copy.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C)]
struct Counted {
    position: Position,
    /// This is 0 for a note that a longer copy has taken the packet's place. Such a note sorts first.
    is_kept: u64,
    /// A [`Party`](super::sighting::Party).
    sender: u64,
    /// The number of the packet's exchange.
    exchange: u64,
}

pub(super) struct Evidence {
    frames: Spool<SavedFrame>,
    ledger: Spool<Counted>,
    /// For each exchange, whether it belongs to a hit. Some exchanges that the leads of names point
    /// to belong to none.
    is_of_hit: Vec<bool>,
}

pub(super) struct FrameSaver<'a>(Writer<'a, SavedFrame>);

impl FrameSaver<'_> {
    pub fn save(&mut self, position: Position, frame: &Frame<'_>) {
        let key = SavedFrame {
            position,
            link: frame.link.0.into(),
            wire_len: frame.wire_len,
        };
        self.0.push(key, frame.data);
    }
}

pub(super) struct Ledger<'a> {
    packets: Writer<'a, Counted>,
    is_of_hit: &'a mut Vec<bool>,
}

impl Ledger<'_> {
    pub fn add(&mut self, sighting: &Sighting) {
        self.push(sighting.position, true, sighting);
    }

    /// Puts a copy in the place of the packet at a position, which a snap length has cut shorter.
    pub fn replace(&mut self, shorter: Position, copy: &Sighting) {
        self.push(shorter, false, copy);
        self.add(copy);
    }

    fn push(&mut self, position: Position, is_kept: bool, sighting: &Sighting) {
        let counted = Counted {
            position,
            is_kept: is_kept.into(),
            sender: sighting.sender() as u64,
            exchange: self.is_of_hit.len() as u64,
        };
        self.packets.push(counted, &[]);
    }

    /// Says whether the packets since the last call count.
    pub fn end_exchange(&mut self, is_of_hit: bool) {
        self.is_of_hit.push(is_of_hit);
    }
}

impl Evidence {
    /// The frames are kept in a temporary file beside `output` if that is a file, since the
    /// temporary directory may be in memory.
    pub fn new(directory: &Path, output: Option<&Path>) -> Self {
        let beside = output
            .filter(|output| output.is_file())
            .map(|output| output.with_file_name("."))
            .filter(|beside| tempfile::tempfile_in(beside).is_ok());
        Self {
            frames: Spool::new(beside.unwrap_or(directory.into())),
            ledger: Spool::new(directory.into()),
            is_of_hit: Vec::new(),
        }
    }

    pub fn frame_saver(&self) -> FrameSaver<'_> {
        FrameSaver(self.frames.writer())
    }

    pub fn ledger(&mut self) -> Ledger<'_> {
        Ledger {
            packets: self.ledger.writer(),
            is_of_hit: &mut self.is_of_hit,
        }
    }

    /// Returns the timeline of the packets, with a series for each sender.
    pub fn timeline(&mut self) -> Result<Timeline<2>> {
        let mut timeline = Timeline::new();
        for Counted {
            position, sender, ..
        } in each_once(&mut self.ledger, &self.is_of_hit)
        {
            if position.nanos != UNKNOWN_NANOS {
                timeline.add(position.nanos, sender as usize, 1);
            }
        }
        self.ledger.check().map(|()| timeline)
    }

    pub fn write(&mut self, coverage: &Coverage<'_>, output: OutputFile) -> Result<()> {
        let mut writer = CaptureWriter::new(output, CaptureFormat::PCAPNG_FOR_ANY_LENGTH)?;
        let mut unflushed = 0;
        let mut frames = self.frames.sorted();
        for Counted { position, .. } in each_once(&mut self.ledger, &self.is_of_hit) {
            let Some((saved, data)) = frames.find(|(saved, _)| saved.position == position) else {
                break;
            };
            let time = Timestamp::from_nanos(position.nanos);
            let mut frame = Frame::new(LinkType(saved.link as u16), time, &data);
            frame.wire_len = saved.wire_len;
            let capture = coverage.name_of(position.capture);
            let comment = provenance::comment(&capture, position.frame);
            writer.write_with_comment(&frame, &comment)?;
            unflushed += data.len() + comment.len();
            if unflushed >= FLUSH_LEN {
                writer.flush()?;
                unflushed = 0;
            }
        }
        drop(frames);
        writer.finish()?;
        self.frames.check().and(self.ledger.check())
    }
}

/// Returns each frame of the hits once. A frame that belongs to several hits is in the ledger
/// several times.
fn each_once(ledger: &mut Spool<Counted>, is_of_hit: &[bool]) -> impl Iterator<Item = Counted> {
    let all = ledger.sorted().map(|(counted, _)| counted);
    all.filter(|counted| is_of_hit[counted.exchange as usize])
        .dedup_by(|a, b| a.position == b.position)
        .filter(|counted| counted.is_kept != 0)
}
