//! What the threads of a run share.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use arc_swap::{ArcSwap, Guard};
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded};

use super::sink::Outlets;
use super::watch::Floods;
use super::worker::ShardReport;
use super::{Event, EventKind, Options, Tally};
use crate::base::address::IpRange;
use crate::base::sync::lock;
use crate::flow::Talkers;
use crate::policy::Policy;
use crate::{Error, Result, Timestamp};

pub(crate) struct State {
    pub options: Options,
    policy: ArcSwap<Policy>,
    /// Policies that a thread may still be using. No packet waits while one is freed.
    retired: Mutex<Vec<Arc<Policy>>>,
    pub outlets: Outlets,
    /// Set to end the run. Nothing else is published through it, so it is `Relaxed`.
    pub stopping: Arc<AtomicBool>,
    /// Disconnects once every capture thread has ended.
    pub ended: Receiver<()>,
    errors: Mutex<Vec<Error>>,
    pub(super) started: Instant,
    /// Packet numbers handed out so far.
    pub(super) numbered: AtomicU64,
    /// Packets that the kernel has dropped, which have no number and count towards `--count`.
    pub(super) dropped: AtomicU64,
    pub(super) captures: Vec<Published>,
    /// What the kernel dropped, under `enforce`.
    pub(super) kernel: Mutex<Option<Tally>>,
    pub(super) shards: Vec<Mutex<ShardReport>>,
    pub(super) floods: Mutex<Floods>,
    /// The sources that were over their threshold in a second, for whoever bans them.
    pub flooding: (Sender<Vec<IpRange>>, Receiver<Vec<IpRange>>),
    pub(super) hits_left_out: AtomicU64,
    /// When the flood counts last missed a packet, or zero.
    pub(super) last_miss: AtomicU64,
}

/// What a capture thread last made known.
pub(super) struct Published {
    pub tally: Mutex<Tally>,
    /// The records of all packets before this time have been sent on.
    clock: AtomicU64,
}

impl Published {
    /// Never waits: when a reader has the copy, the next call will do.
    pub fn publish(&self, tally: &Tally, clock: u64) {
        let progress = |tally: &Tally| {
            (
                tally.packets,
                tally.lost_in_kernel,
                tally.shed_from_flows,
                tally.shed_from_alerts,
            )
        };
        if let Ok(mut copy) = self.tally.try_lock()
            && progress(&copy) != progress(tally)
        {
            copy.clone_from(tally);
        }
        // Release: whoever reads this time also finds those records in the queues.
        self.clock.store(clock, Release);
    }
}

impl State {
    pub(super) fn new(
        policy: Policy,
        options: Options,
        captures: usize,
        outlets: Outlets,
        ended: Receiver<()>,
    ) -> Self {
        let published = |_| Published {
            tally: Mutex::new(Tally::new(options.seed)),
            clock: AtomicU64::new(0),
        };
        let shard = |_| {
            Mutex::new(ShardReport {
                counts: Default::default(),
                talkers: Talkers::new(options.seed),
            })
        };
        Self {
            captures: (0..captures).map(published).collect(),
            shards: (0..options.shard_count()).map(shard).collect(),
            options,
            policy: ArcSwap::from_pointee(policy),
            retired: Mutex::default(),
            outlets,
            stopping: Arc::default(),
            ended,
            errors: Mutex::default(),
            started: Instant::now(),
            numbered: AtomicU64::new(0),
            dropped: AtomicU64::new(0),
            kernel: Mutex::default(),
            floods: Mutex::default(),
            flooding: bounded(4),
            hits_left_out: AtomicU64::new(0),
            last_miss: AtomicU64::new(0),
        }
    }

    /// The policy in force, without a lock, for the length of a batch.
    #[inline]
    pub fn policy(&self) -> Guard<Arc<Policy>> {
        self.policy.load()
    }

    pub fn policy_for_long(&self) -> Arc<Policy> {
        self.policy.load_full()
    }

    /// Every batch that starts after this returns is judged by `policy`.
    pub fn set_policy(&self, policy: Policy) {
        lock(&self.retired).push(self.policy.swap(Arc::new(policy)));
        self.free_retired();
    }

    pub fn free_retired(&self) {
        lock(&self.retired).retain(|policy| Arc::strong_count(policy) > 1);
    }

    pub fn emit(&self, time: Timestamp, what: EventKind) {
        self.outlets.send_event(Event { time, what });
    }

    /// Takes in that the kernel has dropped `packets` more, which makes `tally` its total.
    pub fn note_dropped(&self, time: Timestamp, packets: u64, tally: &Tally) {
        *lock(&self.kernel) = Some(tally.clone());
        self.outlets.send_dropped(time, packets);
        if self.dropped.fetch_add(packets, Relaxed) + packets + self.numbered.load(Relaxed)
            >= self.options.count
        {
            self.stop();
        }
    }

    pub fn stop(&self) {
        self.stopping.store(true, Relaxed);
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Relaxed)
    }

    /// Waits at most `timeout` for the capture threads to end.
    pub fn has_ended_within(&self, timeout: Duration) -> bool {
        self.ended.recv_timeout(timeout) == Err(RecvTimeoutError::Disconnected)
    }

    /// A time up to which the reader of `inbox` has had every record, unless some are waiting.
    pub(super) fn settled_time<T>(&self, inbox: &Receiver<T>) -> Option<u64> {
        let time = self
            .captures
            .iter()
            .map(|capture| capture.clock.load(Acquire))
            .min();
        time.filter(|&time| time > 0 && inbox.is_empty())
    }

    pub(super) fn latest_time(&self) -> u64 {
        self.captures
            .iter()
            .map(|capture| capture.clock.load(Acquire))
            .max()
            .unwrap_or(0)
    }

    /// Runs `work`, and turns its error or panic into the end of the run.
    pub fn guard(&self, name: &str, work: impl FnOnce() -> Result<()>) {
        let outcome = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
            let cause = panic
                .downcast_ref::<String>()
                .map(String::as_str)
                .or(panic.downcast_ref::<&str>().copied());
            Err(Error::new(format!(
                "the {name} thread failed: {}",
                cause.unwrap_or("it panicked")
            )))
        });
        if let Err(error) = outcome {
            self.fail(error);
        }
    }

    pub(super) fn fail(&self, error: Error) {
        lock(&self.errors).push(error);
        self.stop();
    }

    pub(super) fn take_errors(&self) -> Vec<Error> {
        std::mem::take(&mut lock(&self.errors))
    }
}
