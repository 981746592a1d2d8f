//! A capture thread: read, judge, count, pass on.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::judge::Judge;
use super::lane::Lanes;
use super::{PacketBatch, State, Tally};
use crate::base::sync::lock;
const BATCH: usize = 256;
use crate::capture::{Batch, Frame, Progress, Source};
use crate::{Result, Timestamp};

/// How long records and counts may wait before the other threads see them.
const FLUSH_EVERY: Duration = Duration::from_millis(100);
/// After a stop, how long a live source may go on giving what it had already received.
const DRAIN: Duration = Duration::from_millis(250);
/// A packet may be this much older than the moment at which an idle source hands it over.
const CAPTURE_DELAY_NANOS: u64 = 50_000_000;

struct Capture<'a> {
    state: &'a State,
    number: usize,
    judge: Box<Judge>,
    lanes: Lanes,
    tally: Tally,
    rows: PacketBatch,
    /// The time of the last packet.
    last: Timestamp,
}

pub(super) fn run(
    state: &State,
    number: usize,
    mut source: Box<dyn Source + '_>,
    lanes: Lanes,
) -> Result<()> {
    let options = &state.options;
    let tally = Tally::new(options.seed);
    let mut capture = Capture {
        state,
        number,
        judge: Judge::new(options, !lanes.is_empty()),
        lanes,
        tally,
        rows: PacketBatch::default(),
        last: Timestamp::new(0, 0),
    };
    let (mut flushed, mut stopped) = (Instant::now(), None);
    let outcome = loop {
        let progress = match source.read(&mut |batch| capture.take(batch)) {
            Ok(Progress::End) => break Ok(()),
            Ok(progress) => progress,
            Err(error) => break Err(error),
        };
        let now = Instant::now();
        if progress == Progress::Idle || now - flushed >= FLUSH_EVERY {
            capture.flush(&mut *source, progress == Progress::Idle);
            flushed = now;
        }
        if state.is_stopping() {
            let drained = stopped.is_some() && progress == Progress::Idle;
            if !options.live
                || drained
                || now - *stopped.get_or_insert(now) >= DRAIN
                || state.numbered.load(Relaxed) >= options.count
            {
                break Ok(());
            }
        }
    };
    capture.flush(&mut *source, options.live);
    lock(&state.captures[number].tally).clone_from(&capture.tally);
    outcome
}

impl Capture<'_> {
    fn take(&mut self, batch: Batch<'_>) {
        let (state, wanted) = (
            self.state,
            self.state
                .options
                .count
                .saturating_sub(self.state.dropped.load(Relaxed)),
        );
        // Relaxed: the counter only hands out numbers.
        let before = state.numbered.fetch_add(batch.frames.len() as u64, Relaxed);
        let frames =
            &batch.frames[..wanted.saturating_sub(before).min(batch.frames.len() as u64) as usize];
        if before + batch.frames.len() as u64 >= wanted {
            state.stop();
        }
        if let ([first, ..], [.., last]) = (frames, frames) {
            self.tally.cover(first.time, last.time);
            self.last = last.time;
        }
        let policy = state.policy();
        for (frames, start) in frames.chunks(BATCH).zip((0..).step_by(BATCH)) {
            self.judge.judge(&policy, frames, &mut self.tally);
            self.record_latency(&batch, start, frames.len());
            self.lanes.take(&self.judge, frames.len());
            if state.outlets.wants.packets {
                self.keep_rows(frames, before + start as u64 + 1);
            }
        }
    }

    fn record_latency(&mut self, batch: &Batch<'_>, start: usize, len: usize) {
        let waited = batch.arrived.elapsed().as_nanos() as u64;
        if batch.spacing_nanos == 0.0 {
            return self.tally.latency.saturating_record_n(waited, len as u64);
        }
        for at in start..start + len {
            self.tally
                .latency
                .saturating_record(waited.saturating_sub((at as f64 * batch.spacing_nanos) as u64));
        }
    }

    fn keep_rows(&mut self, frames: &[Frame<'_>], first: u64) {
        self.judge.rows(frames, first, &mut self.rows.packets);
        if self.state.outlets.wants.frames {
            frames
                .iter()
                .for_each(|frame| self.rows.data.extend_from_slice(frame.data));
        }
        if self.rows.is_full() {
            self.state.outlets.send_packets(&mut self.rows);
        }
    }

    fn flush(&mut self, source: &mut dyn Source, idle: bool) {
        let (state, tally) = (self.state, &mut self.tally);
        let missed = |tally: &Tally| tally.lost_in_kernel + tally.shed_from_alerts;
        let missed_before = missed(tally);
        tally.lost_in_kernel = source.dropped();
        self.lanes.flush(tally);
        state.outlets.send_packets(&mut self.rows);

        let clock = match state.options.live && idle {
            true => Timestamp::now()
                .nanos()
                .map_or(0, |now| now.saturating_sub(CAPTURE_DELAY_NANOS)),
            // Frames that aren't IP tell the time too.
            false => self.last.nanos().unwrap_or(self.lanes.latest),
        };
        if missed(tally) > missed_before {
            state.last_miss.fetch_max(clock, Relaxed);
        }
        state.captures[self.number].publish(tally, clock);
    }
}
