//! Carries records from a capture thread to the workers, in recycled batches.

use crossbeam_channel::{Receiver, Sender, TrySendError, bounded};

use super::judge::Judge;
use super::{Options, Tally};
use crate::base::keys;
use crate::flow::{Record, RecordBatch};

/// Batches that may wait for one worker. Live, that is up to a million packets.
const QUEUE: [usize; 2] = [48, 512];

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
    #[inline(always)]
    fn push(&mut self, record: Record, judge: &Judge) {
        self.batch.push(record, |row| judge.v6(row));
        if self.batch.is_full() {
            self.send();
        }
    }

    /// A worker only goes away when it has failed, and then the run is stopping anyway.
    #[inline(never)]
    fn send(&mut self) {
        if self.batch.records.is_empty() {
            return;
        }
        let spare = self.spares.1.try_recv().unwrap_or_else(|_| RecordBatch::new());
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
}

impl Lanes {
    pub fn new(options: &Options, workers: &[Sender<Delivery>], watcher: Option<&Sender<Delivery>>) -> Self {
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
            shards: (0..options.shard_count()).map(|shard| lane(shard, &workers[shard % workers.len()])).collect(),
            hash_key: keys::derive(options.seed, "shards"),
            watcher: watcher.map(|to| lane(0, to)),
            watches_all: options.floods.any(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.shards.is_empty() && self.watcher.is_none()
    }

    /// Takes the records of the `len` frames that were judged last.
    #[inline(never)]
    pub fn take(&mut self, judge: &Judge, len: usize) {
        let (count, hash_key) = (self.shards.len(), self.hash_key);
        if count > 0 {
            judge.records(len, |record| self.shards[record.shard(hash_key, count)].push(record, judge));
        }
        if let Some(watcher) = &mut self.watcher {
            judge.records(len, |record| {
                if self.watches_all || record.is_blocked() {
                    watcher.push(record, judge);
                }
            });
        }
    }

    /// Sends the batches that aren't full yet, and notes what has been shed so far.
    pub fn flush(&mut self, tally: &mut Tally) {
        self.shards.iter_mut().chain(&mut self.watcher).for_each(Lane::send);
        tally.shed_from_flows = self.shards.iter().map(|lane| lane.shed).sum();
        tally.shed_from_alerts = self.watcher.as_ref().map_or(0, |lane| lane.shed);
    }
}
