//! Carries records from a capture thread to the workers, in recycled batches.

use crossbeam_channel::{Receiver, Sender, TrySendError, bounded};

use super::judge::Judge;
use super::{Options, Tally};
use crate::base::keys;
const BATCH: usize = 256;
use crate::flow::RecordBatch;

/// Batches that may wait for one worker. Live, that is up to two million packets.
const QUEUE: [usize; 2] = [24, 256];

pub(super) struct Delivery {
    pub shard: usize,
    pub batch: RecordBatch,
    home: Sender<RecordBatch>,
}

impl Delivery {
    /// Gives the batch back for reuse.
    pub fn recycle(mut self) {
        self.batch.clear();
        let _ = self.home.try_send(self.batch);
    }
}

pub(super) fn channel(live: bool) -> (Sender<Delivery>, Receiver<Delivery>) {
    bounded(QUEUE[usize::from(live)])
}

struct Lane {
    shard: usize,
    batch: RecordBatch,
    to: Sender<Delivery>,
    spares: (Sender<RecordBatch>, Receiver<RecordBatch>),
    live: bool,
    shed: u64,
}

impl Lane {
    /// Sends the batch unless it has room for all that the next frames could bring.
    #[inline(always)]
    fn make_room(&mut self) {
        if self.batch.records.len() > RecordBatch::CAPACITY - BATCH {
            self.send();
        }
    }

    /// A worker only goes away when it has failed, and then the run is stopping anyway.
    #[inline(never)]
    fn send(&mut self) {
        if self.batch.records.is_empty() {
            return;
        }
        let spare = self
            .spares
            .1
            .try_recv()
            .unwrap_or_else(|_| RecordBatch::new());
        let delivery = Delivery {
            shard: self.shard,
            batch: std::mem::replace(&mut self.batch, spare),
            home: self.spares.0.clone(),
        };
        if !self.live {
            let _ = self.to.send(delivery);
        } else if let Err(TrySendError::Full(refused)) = self.to.try_send(delivery) {
            self.shed += refused.batch.records.len() as u64;
            refused.recycle();
        }
    }
}

/// One capture thread's lanes: one to each shard of the flow cache, and one to the watcher.
pub(super) struct Lanes {
    shards: Vec<Lane>,
    hash_key: u64,
    watcher: Option<Lane>,
    /// Flood rules need every packet, and `hit` events only the blocked ones.
    watches_all: bool,
    /// The time of the last IP packet that had one.
    pub latest: u64,
}

impl Lanes {
    pub fn new(
        options: &Options,
        workers: &[Sender<Delivery>],
        watcher: Option<&Sender<Delivery>>,
    ) -> Self {
        let spares = bounded(QUEUE[1]);
        let lane = |shard: usize, to: &Sender<Delivery>| Lane {
            shard,
            batch: RecordBatch::new(),
            to: to.clone(),
            spares: spares.clone(),
            live: options.live,
            shed: 0,
        };
        Self {
            shards: (0..options.shard_count())
                .map(|shard| lane(shard, &workers[shard % workers.len()]))
                .collect(),
            hash_key: keys::derive(options.seed, "shards"),
            watcher: watcher.map(|to| lane(0, to)),
            watches_all: options.floods.any(),
            latest: u64::MAX,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.shards.is_empty() && self.watcher.is_none()
    }

    /// Takes the records of the `len` frames that were judged last.
    #[inline(never)]
    pub fn take(&mut self, judge: &Judge, len: usize) {
        let (count, hash_key, before) = (self.shards.len(), self.hash_key, self.latest);
        // By position among the frames: the lane that a record went to, and its place there.
        let mut places = [(0u16, 0u16); BATCH];
        if count > 0 {
            let mut latest = before;
            for (at, record) in judge.records(len) {
                let shard = record.shard(hash_key, count);
                places[at % BATCH] = (
                    shard as u16,
                    self.shards[shard].batch.push(record.timed(&mut latest)) as u16,
                );
            }
            judge.details(|at, detail| {
                self.shards[usize::from(places[at].0)]
                    .batch
                    .add_detail(places[at].1.into(), detail)
            });
            self.shards.iter_mut().for_each(Lane::make_room);
            self.latest = latest;
        }
        if let Some(watcher) = &mut self.watcher {
            let (mut latest, is_watched) = (before, |at| self.watches_all || judge.is_blocked(at));
            for (at, record) in judge.records(len) {
                let record = record.timed(&mut latest);
                if is_watched(at) {
                    places[at % BATCH].1 = watcher.batch.push(record) as u16;
                }
            }
            judge.details(|at, detail| {
                if is_watched(at) {
                    watcher.batch.add_detail(places[at].1.into(), detail);
                }
            });
            watcher.make_room();
            self.latest = latest;
        }
    }

    /// Sends the batches that aren't full yet, and notes what has been shed so far.
    pub fn flush(&mut self, tally: &mut Tally) {
        self.shards
            .iter_mut()
            .chain(&mut self.watcher)
            .for_each(Lane::send);
        tally.shed_from_flows = self.shards.iter().map(|lane| lane.shed).sum();
        tally.shed_from_alerts = self.watcher.as_ref().map_or(0, |lane| lane.shed);
    }
}
