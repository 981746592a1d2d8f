//! What a run does, and how its flow cache is shared out.

use std::time::Duration;

use crate::Result;
use crate::attack::Thresholds;
use crate::base::error::bail;
use crate::base::keys;
use crate::flow::Limits;
use crate::policy::Match;

pub(crate) const MAX_FLOWS: usize = 500_000_000;
pub(crate) const MAX_WORKERS: usize = 1024;
const MAX_SHARDS: usize = 16;
/// Smaller shards would fill too unevenly.
const MIN_SHARD: usize = 65_536;

/// The settings of a run. Start from [`Options::default`] and change what you need.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Options {
    /// Which address is judged.
    pub judged: Match,
    /// Judge the packet inside a tunnel.
    pub decap: bool,
    /// Keep flows. Without them a run gives verdicts only.
    pub flows: bool,
    /// Flow workers, from 1 to 1,024. No more than 16 are used.
    pub workers: usize,
    /// Flows held at once, from 1 to 500 million.
    pub flow_capacity: usize,
    /// A flow ends after this much packet time without a packet.
    pub idle_timeout: Duration,
    /// A flow's record is closed at this age, and a new one begun.
    pub active_timeout: Duration,
    /// Fixes the hash keys of the flow cache.
    pub seed: u64,
    pub(crate) floods: Thresholds,
    /// Shed work instead of waiting, and let time pass while no packet comes.
    pub(crate) live: bool,
    /// The kernel drops what is blocked.
    pub(crate) enforcing: bool,
    /// Stop after this many packets.
    pub(crate) count: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            judged: Match::Source,
            decap: false,
            flows: true,
            workers: crate::base::cpu::cores().min(4),
            flow_capacity: 2_000_000,
            idle_timeout: Duration::from_secs(60),
            active_timeout: Duration::from_secs(30 * 60),
            seed: keys::random_seed(),
            floods: Thresholds::default(),
            live: false,
            enforcing: false,
            count: u64::MAX,
        }
    }
}

impl Options {
    pub(super) fn check(&self) -> Result<()> {
        if !(1..=MAX_WORKERS).contains(&self.workers)
            || !(1..=MAX_FLOWS).contains(&self.flow_capacity)
        {
            bail!(
                InvalidInput,
                "a run takes 1 to {MAX_WORKERS} workers, and a flow capacity of 1 to {MAX_FLOWS}"
            );
        }
        if self.idle_timeout.is_zero() || self.active_timeout.is_zero() {
            bail!(InvalidInput, "a flow timeout must be above zero");
        }
        Ok(())
    }

    /// This doesn't depend on the workers, and so neither do the flows.
    pub(super) fn shard_count(&self) -> usize {
        if self.flows {
            (self.flow_capacity / MIN_SHARD).clamp(1, MAX_SHARDS)
        } else {
            0
        }
    }

    pub(crate) fn worker_count(&self) -> usize {
        self.workers.min(self.shard_count())
    }

    /// Each of several shards gets six standard deviations over its share, so that none is full
    /// while the cache as a whole is below its capacity.
    pub(super) fn shard_limits(&self) -> Limits {
        let share = self.flow_capacity.div_ceil(self.shard_count());
        let nanos = |timeout: Duration| timeout.as_nanos().try_into().unwrap_or(u64::MAX);
        Limits {
            capacity: if self.shard_count() > 1 {
                share + 6 * share.isqrt()
            } else {
                share
            },
            idle_nanos: nanos(self.idle_timeout),
            active_nanos: nanos(self.active_timeout),
        }
    }
}
