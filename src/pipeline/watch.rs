//! The watcher thread, which turns packets into flood and `hit` events.
//!
//! Flow shards split a source among them. So floods are counted here, where every packet passes.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};

use super::clocks::Clocks;
use super::counters::{Published, WatchReport};
use super::event::{EventKind, FloodSource, FloodSources};
use super::hits::HitReporter;
use super::outlets::Outlets;
use super::parcel::Watched;
use super::routes::Delivery;
use super::{Clock, Flood, Options};
use crate::Timestamp;
use crate::attack::{Alert, FloodDetector, MAX_PACKETS_PER_SECOND, Rule};
use crate::base::address::IpRange;
use crate::base::log::warn;
use crate::base::text::grouped;
use crate::base::time::NANOS_PER_SECOND;
use crate::policy::{Policy, PolicyHandle};

const TICK: Duration = Duration::from_millis(100);
/// Episodes that the summary describes. Events have them all.
const KEPT_EPISODES: usize = 100;
/// The longest jumbo frame with its headers. Only offload makes a longer one.
const MAX_WIRE_FRAME: u32 = 9216 + 32;

/// The floods of a run.
#[derive(Debug, Clone, Default, serde::Serialize)]
pub(crate) struct Floods {
    pub episodes: u64,
    pub active: u64,
    /// Packets beyond the rate up to which floods are counted in full.
    pub uncounted_packets: u64,
    pub latest: VecDeque<Flood>,
}

impl Floods {
    fn note_start(&mut self, flood: &Flood) {
        self.episodes += 1;
        self.active += 1;
        if self.latest.len() == KEPT_EPISODES {
            self.latest.pop_front();
        }
        self.latest.push_back(flood.clone());
    }

    fn note_end(&mut self, flood: &Flood) {
        self.active -= 1;
        let is_same =
            |started: &&mut Flood| started.rule == flood.rule && started.address == flood.address;
        if let Some(started) = self.latest.iter_mut().rfind(is_same) {
            started.clone_from(flood);
        }
    }
}

pub(super) struct Watcher {
    pub options: Options,
    pub policy: PolicyHandle,
    pub clocks: Arc<Clocks>,
    pub outlets: Arc<Outlets>,
    pub published: Published<WatchReport>,
    /// Gets the sources that were over their threshold in a second, to ban them.
    pub flooding_sources: Option<Sender<Vec<IpRange>>>,
    pub detector: FloodDetector,
    pub hits: HitReporter,
    pub longest_frame: u32,
}

impl Watcher {
    pub fn run(mut self, inbox: &Receiver<Delivery<Watched>>) {
        loop {
            self.detector.thresholds = self.options.floods.get();
            match inbox.recv_timeout(TICK) {
                Ok(delivery) => self.take(&delivery.part, &delivery.policy),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            let policy = self.policy.get();
            if self.options.clock == Clock::System
                && let Some(now) = self.clocks.settled(inbox)
            {
                self.detector
                    .advance(now, &|address| policy.allows(address));
                self.hits.advance(&self.outlets, now);
            }
            self.report(&policy, None);
        }
        let policy = self.policy.get();
        self.detector.finish(&|address| policy.allows(address));
        self.hits.flush(&self.outlets);
        self.report(&policy, Some(self.clocks.latest()));
    }

    fn take(&mut self, watched: &Watched, policy: &Policy) {
        for hit in &watched.hits {
            self.hits
                .see(&self.outlets, policy, hit.time, hit.addresses, hit.cause);
        }
        let had_split_seconds = self.detector.split_seconds > 0;
        let uncounted_before = self.detector.uncounted;
        self.detector
            .add(&watched.traffic, &|address| policy.allows(address));
        if self.detector.uncounted > uncounted_before {
            self.clocks
                .note_miss(watched.traffic.last_time().unwrap_or(0));
            if uncounted_before == 0 {
                warn(format_args!(
                    "traffic is above {} packets a second, so flood counts are too low and a flood may be missed",
                    grouped(MAX_PACKETS_PER_SECOND)
                ));
            }
        }
        // On a live link a late packet is no reason for doubt, and the source tells of offload.
        if self.options.clock == Clock::Packets {
            if !had_split_seconds && self.detector.split_seconds > 0 {
                warn(
                    "packet time comes back to a second that was counted already, so a flood may be missed; `reordercap` sorts a capture",
                );
            }
            if self.longest_frame <= MAX_WIRE_FRAME && watched.longest_frame > MAX_WIRE_FRAME {
                warn(format_args!(
                    "a frame has {} bytes, so offload probably merged packets, and flood counts are too low; capture after `ethtool -K IFACE gro off lro off`",
                    grouped(watched.longest_frame)
                ));
            }
            self.longest_frame = self.longest_frame.max(watched.longest_frame);
        }
    }

    /// Passes on what the detector has found. `input_end` is the last time of an input that has ended.
    fn report(&mut self, policy: &Policy, input_end: Option<u64>) {
        for alert in std::mem::take(&mut self.detector.alerts) {
            let flood = self.describe(&alert, policy, input_end);
            if let Some(end) = flood.end {
                self.published
                    .update(|report| report.floods.note_end(&flood));
                self.outlets.send_event(end, EventKind::FloodEnd(flood));
            } else {
                self.published
                    .update(|report| report.floods.note_start(&flood));
                self.outlets.send_event(
                    start_of(alert.first_second + 1),
                    EventKind::FloodStart(flood),
                );
            }
        }
        self.published.update(|report| {
            report.floods.uncounted_packets = self.detector.uncounted;
            report.hits_left_out = self.hits.left_out;
        });
        let sources = std::mem::take(&mut self.detector.flooding);
        if let Some(banner) = &self.flooding_sources
            && !sources.is_empty()
        {
            // A source that goes on flooding is named again in the next second.
            let _ = banner.try_send(sources);
        }
    }

    fn describe(&self, alert: &Alert, policy: &Policy, input_end: Option<u64>) -> Flood {
        let is_source = alert.rule == Rule::Source;
        let reason = if self.options.kernel_drops && is_source && policy.bans(alert.address.first())
        {
            "banned"
        } else if input_end.is_some_and(|end| end / NANOS_PER_SECOND <= alert.last_second + 1) {
            "end"
        } else {
            "subsided"
        };
        let top_sources: Vec<_> = alert
            .top_sources
            .iter()
            .map(|&(address, packets)| FloodSource { address, packets })
            .collect();
        Flood {
            role: alert.rule.role(),
            address: alert.address,
            rule: alert.rule.name(),
            packets_per_second: alert.packets_per_second,
            threshold: alert.threshold,
            start: start_of(alert.first_second),
            end: alert.ended.then(|| start_of(alert.last_second + 1)),
            reason: alert.ended.then_some(reason),
            sources: (!is_source).then_some(FloodSources {
                spread_thin: top_sources.is_empty(),
                top_sources,
            }),
            undercounted: self
                .clocks
                .last_miss()
                .is_some_and(|miss| miss / NANOS_PER_SECOND >= alert.first_second),
        }
    }
}

fn start_of(second: u64) -> Timestamp {
    Timestamp::new(second as i64, 0)
}
