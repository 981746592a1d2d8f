//! A source that plays a workload in a loop, one trial after another.

use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};

use super::Workload;
use super::backlog::{Backlog, Trial};
use super::expected::Expected;
use crate::Result;
use crate::capture::{Batch, Progress, Source};
use crate::packet::Frames;

const BATCHES_PER_READ: usize = 64;
const IDLE_WAIT: Duration = Duration::from_millis(50);

/// One thread's part of a trial.
pub(super) struct Order {
    pub duration: Duration,
    /// `None` is as fast as the packets are taken.
    pub pace: Option<Pace>,
    /// Gets the outcome once the run has counted all of it.
    pub answer: Sender<Trial>,
}

#[derive(Clone, Copy)]
pub(super) struct Pace {
    pub packets_per_second: f64,
    pub ring_packets: f64,
}

struct Playing {
    order: Order,
    started: Instant,
    played: u64,
    backlog: Option<Backlog>,
}

/// Packets are stamped when they are played, as a live capture's are.
pub(super) struct Player<'a> {
    workload: &'a Workload,
    orders: Receiver<Order>,
    at: usize,
    created: Instant,
    playing: Option<Playing>,
    finished: Option<Playing>,
    /// In all trials.
    pub played: u64,
    pub blocked: Expected,
}

impl<'a> Player<'a> {
    /// Starts `share` of the way through, so that threads don't warm the cache for each other.
    pub fn new(workload: &'a Workload, share: f64, orders: Receiver<Order>) -> Self {
        Self {
            workload,
            orders,
            at: (share * workload.len() as f64) as usize,
            created: Instant::now(),
            playing: None,
            finished: None,
            played: 0,
            blocked: Expected::default(),
        }
    }

    fn await_order(&mut self) -> Progress {
        if let Some(Playing {
            order,
            played,
            backlog,
            ..
        }) = self.finished.take()
        {
            let unpaced = Trial {
                offered: played,
                ..Trial::default()
            };
            let _ = order.answer.send(backlog.map_or(unpaced, Backlog::finish));
        }
        match self.orders.recv_timeout(IDLE_WAIT) {
            Ok(order) => {
                let seconds = order.duration.as_secs_f64();
                let backlog = order
                    .pace
                    .map(|pace| Backlog::new(pace.packets_per_second, seconds, pace.ring_packets));
                self.playing = Some(Playing {
                    order,
                    started: Instant::now(),
                    played: 0,
                    backlog,
                });
                Progress::More
            }
            Err(RecvTimeoutError::Timeout) => Progress::Idle,
            Err(RecvTimeoutError::Disconnected) => Progress::End,
        }
    }

    fn next_frames(&mut self, count: usize, now: Instant) -> Frames<'a> {
        let packets = self.at..self.at + count;
        self.blocked = self
            .blocked
            .and(Expected::of(&self.workload.verdicts[packets.clone()]));
        self.at = packets.end % self.workload.len();
        self.played += count as u64;
        self.workload
            .frames(packets, (now - self.created).as_nanos() as u64)
    }
}

impl Source for &mut Player<'_> {
    fn read(&mut self, deliver: &mut dyn FnMut(Batch<'_>)) -> Result<Progress> {
        for _ in 0..BATCHES_PER_READ {
            let Some(playing) = &mut self.playing else {
                return Ok(self.await_order());
            };
            let now = Instant::now();
            let elapsed = now - playing.started;
            if elapsed >= playing.order.duration && playing.played > 0 {
                self.finished = self.playing.take();
                // This has the run publish its counts.
                return Ok(Progress::Idle);
            }
            let mut count = self.workload.batch_len(self.at);
            let mut arrived = now;
            if let Some(backlog) = &mut playing.backlog {
                let (waiting, first_due) = backlog.take(elapsed.as_secs_f64(), count);
                count = waiting;
                arrived = playing.started + Duration::from_secs_f64(first_due);
            }
            let spacing_nanos = playing
                .order
                .pace
                .map_or(0.0, |pace| 1e9 / pace.packets_per_second);
            playing.played += count as u64;
            if count > 0 {
                let frames = self.next_frames(count, now);
                deliver(Batch {
                    spacing_nanos,
                    ..Batch::of(frames, arrived)
                });
            }
        }
        Ok(Progress::More)
    }
}
