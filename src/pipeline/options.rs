//! The settings of a run.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::WhenFull;
use crate::Result;
use crate::attack::{Rule, Thresholds};
use crate::base::address::IpRange;
use crate::base::error::bail;
use crate::base::keys;
use crate::flow::{CacheSettings, Timeouts};
use crate::judge::Settings;
use crate::packet::Wanted;
use crate::policy::Match;

pub(crate) const MAX_FLOWS: usize = 500_000_000;
pub(crate) const MAX_WORKERS: usize = 1024;

/// What tells a run the time, by which flows and floods end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Clock {
    /// Only the packets' own times, as in a replay. The results don't depend on how fast it runs.
    Packets,
    /// The system's clock too, so that time passes on a quiet link.
    System,
}

/// The settings of a run. Start from [`Options::default`] and change what you need.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Options {
    /// Which address is judged.
    pub judged: Match,
    /// True if the packet inside a tunnel is judged.
    pub decap: bool,
    /// True if flows are kept. Without them a run gives verdicts only.
    pub flows: bool,
    /// The number of flow workers, from 1 to 1,024. No more than 16 are used.
    pub workers: usize,
    /// The most flows that are held at once, from 1 to 500 million.
    pub flow_capacity: usize,
    /// A flow ends after this much packet time without a packet.
    pub idle_timeout: Duration,
    /// A flow's record is closed at this age, and a new one begun.
    pub active_timeout: Duration,
    /// The seed for the hash keys of the flow cache.
    pub seed: u64,
    /// What a source's thread does when a flow worker has fallen behind. The default is to wait.
    pub when_workers_full: WhenFull,
    /// What tells the run the time. The default is [`Clock::Packets`].
    pub clock: Clock,
    pub(crate) floods: SharedThresholds,
    /// True if thresholds may be set later, even if there is none at the start.
    pub(crate) floods_may_change: bool,
    /// How long a mitigation's rule stays in force. In a run that only watches, this is how long it
    /// would stay.
    pub(crate) mitigate: Option<Duration>,
    /// When floods are counted, a packet from one of these ranges is outgoing.
    pub(crate) home: Vec<IpRange>,
    /// True if the destinations of what inside hosts send are judged too.
    pub(crate) has_inside: bool,
    /// The run stops after this many packets.
    pub(crate) max_packets: Option<u64>,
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
            when_workers_full: WhenFull::Wait,
            clock: Clock::Packets,
            floods: Thresholds::default().into(),
            floods_may_change: false,
            mitigate: None,
            home: Vec::new(),
            has_inside: false,
            max_packets: None,
        }
    }
}

impl Options {
    pub(crate) fn judge_settings(&self, wanted: Wanted) -> Settings {
        Settings {
            judged: self.judged,
            decap: self.decap,
            wanted,
        }
    }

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

    /// The workers that are really used: none without flows, and no more than the cache has shards.
    pub(crate) fn worker_count(&self) -> usize {
        if self.flows {
            self.workers.min(self.cache_settings().shard_count())
        } else {
            0
        }
    }

    pub(crate) fn cache_settings(&self) -> CacheSettings {
        let nanos = |timeout: Duration| timeout.as_nanos().try_into().unwrap_or(u64::MAX);
        CacheSettings {
            capacity: self.flow_capacity,
            timeouts: Timeouts {
                idle_nanos: nanos(self.idle_timeout),
                active_nanos: nanos(self.active_timeout),
            },
            keeps_sent: false,
            seed: self.seed,
        }
    }
}

/// Flood thresholds that can change during a run. Clones share them. Zero stands for none, and each
/// is `Relaxed`, since it publishes nothing else.
#[derive(Debug, Clone)]
pub(crate) struct SharedThresholds(Arc<[AtomicU64; Rule::ALL.len()]>);

impl SharedThresholds {
    pub fn get(&self) -> Thresholds {
        let read = |shared: &AtomicU64| Some(shared.load(Relaxed)).filter(|&packets| packets > 0);
        Thresholds(self.0.each_ref().map(read))
    }

    pub fn set(&self, thresholds: Thresholds) {
        for (shared, packets) in self.0.iter().zip(thresholds.0) {
            shared.store(packets.unwrap_or(0), Relaxed);
        }
    }
}

impl From<Thresholds> for SharedThresholds {
    fn from(thresholds: Thresholds) -> Self {
        let shared = Self(Arc::default());
        shared.set(thresholds);
        shared
    }
}
