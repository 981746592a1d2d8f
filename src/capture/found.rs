//! The frames that a walk finds in one piece of a capture.

use super::Frame;
use crate::packet::{Frames, Layout, Stored};

/// Nearly every file has one [`Layout`] throughout, and then all its frames stay stored. From the
/// first frame that doesn't fit, the rest of the piece are loose frames.
#[derive(Default)]
pub(crate) struct FoundFrames<'a> {
    pub(super) padded_piece: &'a [u8],
    layout: Option<Layout>,
    pub(super) offsets: Vec<u32>,
    /// These come after the stored ones.
    pub(super) loose: Vec<Frame<'a>>,
}

/// How many of the smallest Ethernet frames a piece can hold.
const FRAMES_PER_PIECE: usize = super::chunk::CHUNK_LEN / 64;

impl FoundFrames<'_> {
    pub(super) fn new() -> Self {
        Self {
            offsets: Vec::with_capacity(FRAMES_PER_PIECE),
            loose: Vec::with_capacity(FRAMES_PER_PIECE),
            ..Self::default()
        }
    }

    pub(super) fn piece_len(&self) -> usize {
        self.padded_piece.len() - Stored::PADDING_LEN
    }

    /// Whether the offsets of frames with this layout may be added next.
    pub(super) fn accepts(&mut self, layout: Layout) -> bool {
        if self.offsets.is_empty() {
            self.layout = Some(layout);
        }
        self.loose.is_empty() && self.layout == Some(layout)
    }

    fn parts(&self) -> impl DoubleEndedIterator<Item = Frames<'_>> {
        let stored = self.layout.map(|layout| {
            Frames::Stored(Stored {
                bytes: self.padded_piece,
                offsets: &self.offsets,
                layout,
            })
        });
        stored.into_iter().chain([Frames::Loose(&self.loose)])
    }

    pub fn len(&self) -> usize {
        self.offsets.len() + self.loose.len()
    }

    pub fn batches(&self) -> impl Iterator<Item = Frames<'_>> {
        self.parts().flat_map(Frames::batches)
    }

    /// The time of the last frame that has one.
    pub(super) fn latest_nanos(&self) -> Option<u64> {
        self.parts().rev().find_map(Frames::latest_nanos)
    }
}
