//! Writes down the packets of hits, as sightings and as frames for the evidence.

use super::evidence::FrameSaver;
use super::layers::Layer;
use super::plan::Window;
use super::sighting::{CaptureId, Packet, Pair, Party, Position, Sighting};
use super::spool::Writer;
use crate::base::time::UNKNOWN_NANOS;
use crate::packet::{Frames, Positions, decode};
use crate::pipeline::turns::Turn;

pub(super) struct Recorder<'a> {
    pub window: Window,
    pub sightings: Writer<'a, Sighting>,
    pub frames: Option<FrameSaver<'a>>,
}

/// A batch of frames, and where it is.
pub(super) struct Batch<'a> {
    pub frames: Frames<'a>,
    capture: CaptureId,
    packets_before: u64,
    /// The frames that have a sighting so far.
    pub recorded: Positions,
    /// If several threads may read the capture, this turn comes when all earlier batches are done.
    pub turn: Option<&'a Turn<'a>>,
}

impl<'a> Batch<'a> {
    pub fn new(frames: Frames<'a>, capture: CaptureId, packets_before: u64) -> Self {
        Self {
            frames,
            capture,
            packets_before,
            recorded: Positions::NONE,
            turn: None,
        }
    }

    /// Returns the position in the archive of the frame at `at` in the batch.
    pub fn position(&self, at: usize) -> Position {
        Position {
            nanos: self.frames.get(at).time.nanos().unwrap_or(UNKNOWN_NANOS),
            capture: self.capture,
            frame: self.packets_before + at as u64 + 1,
        }
    }
}

impl Recorder<'_> {
    /// Adds the packet at a position of `layer`.
    pub fn record(
        &mut self,
        batch: &mut Batch<'_>,
        layer: &Layer<'_>,
        at: usize,
        pair: Pair,
        sender: Party,
    ) {
        let origin = layer.origin(at);
        let position = batch.position(origin);
        let window = match pair.is_followed() {
            true => self.window.for_names(),
            false => self.window,
        };
        if !window.contains(position.nanos) {
            return;
        }
        let (frame, inner) = (batch.frames.get(origin), layer.frames.get(at));
        let Ok(ip) = decode(inner.link, inner.data, false) else {
            return;
        };
        let packet = Packet {
            ip,
            headers: layer.facts.headers(at),
            position,
            wire_len: frame.wire_len,
        };
        let is_first_of_frame = !batch.recorded.contains(origin);
        batch.recorded.insert(origin);
        let sighting = Sighting::new(&packet, pair, sender, is_first_of_frame);
        self.sightings.push(sighting, &[]);
        if let Some(saver) = self.frames.as_mut().filter(|_| is_first_of_frame) {
            saver.save(position, &frame);
        }
    }
}
