//! The watcher's answer to what the flood detector finds: events with vectors, bans and mitigations.

use std::collections::VecDeque;
use std::sync::Arc;

use crossbeam_channel::Sender;

use super::clocks::Clocks;
use super::counters::Counters;
use super::event::{EventKind, FloodSource, FloodSources};
use super::outlets::Outlets;
use super::{Clock, Flood, Options};
use crate::Timestamp;

use crate::attack::{Alert, Finding, FloodDetector, History, Rule, Second, vectors};
use crate::base::address::IpRange;
use crate::base::log::note;
use crate::base::sync::lock;
use crate::base::time::NANOS_PER_SECOND;
use crate::policy::Policy;
use crate::policy::rules::{Earlier, Essential};

/// Episodes that the summary describes. Events have them all.
const KEPT_EPISODES: usize = 100;
/// The most targets whose vectors are sought in one second.
const MAX_ANALYSES: usize = 8;

/// What a live run is told of its host.
pub(crate) struct LiveHost {
    /// Gets the sources that were over their threshold in a second, to ban them.
    pub flooding_sources: Sender<Vec<IpRange>>,
    pub under_way: fn() -> Earlier,
}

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
            *started = Flood {
                vectors: started.vectors.take(),
                ..flood.clone()
            };
        }
    }
}

pub(super) struct Responder {
    pub options: Options,
    pub host: Option<LiveHost>,
    pub clocks: Arc<Clocks>,
    pub outlets: Arc<Outlets>,
    pub counters: Arc<Counters>,
    pub history: History,
}

impl Responder {
    /// `input_end` is the last time of an input that has ended.
    pub fn respond(
        &mut self,
        detector: &mut FloodDetector,
        policy: &Policy,
        input_end: Option<u64>,
    ) {
        for finding in std::mem::take(&mut detector.findings) {
            match finding {
                Finding::Second(second) => self.take_second(&second, detector, policy),
                Finding::End(alert) => {
                    let flood = self.describe(&alert, policy, input_end);
                    self.counters
                        .watcher
                        .update(|report| report.floods.note_end(&flood));
                    self.outlets
                        .send_event(start_of(alert.last_second + 1), EventKind::FloodEnd(flood));
                }
            }
        }
    }

    fn take_second(&mut self, second: &Second, detector: &mut FloodDetector, policy: &Policy) {
        if detector.thresholds.any_for_targets() {
            self.history.add(second, std::iter::empty());
        }
        let mut analyses = 0..MAX_ANALYSES;
        for alert in &second.starts {
            let mut flood = self.describe(alert, policy, None);
            if alert.excess.rule != Rule::Source {
                let scene = analyses.next().map(|_| {
                    self.history.scene(
                        alert.excess.address,
                        second,
                        self.options.clock == Clock::Packets,
                    )
                });
                flood.vectors = Some(
                    scene
                        .map(|scene| vectors::find(&scene).0)
                        .unwrap_or_default(),
                );
            }
            self.announce(flood, second);
        }
        let sources = second
            .excesses
            .iter()
            .filter(|excess| excess.rule == Rule::Source);
        let sources = Vec::from_iter(sources.map(|excess| excess.address));
        if let Some(host) = self.host.as_ref().filter(|_| !sources.is_empty()) {
            // A source that goes on flooding is named again in the next second.
            let _ = host.flooding_sources.try_send(sources);
        }
    }

    fn announce(&self, flood: Flood, second: &Second) {
        self.counters
            .watcher
            .update(|report| report.floods.note_start(&flood));
        self.outlets
            .send_event(start_of(second.number + 1), EventKind::FloodStart(flood));
    }

    fn describe(&self, alert: &Alert, policy: &Policy, input_end: Option<u64>) -> Flood {
        let excess = &alert.excess;
        let is_source = excess.rule == Rule::Source;
        let reason =
            if self.options.kernel_drops && is_source && policy.bans(excess.address.first()) {
                "banned"
            } else if input_end.is_some_and(|end| end / NANOS_PER_SECOND <= alert.last_second + 1) {
                "end"
            } else {
                "subsided"
            };
        let source = |&(address, packets): &(IpRange, u64)| FloodSource {
            address,
            packets,
            share: packets as f64 / alert.first_packets as f64,
        };
        let top_sources = Vec::from_iter(excess.top_sources.iter().map(source));
        Flood {
            role: excess.rule.role(),
            address: excess.address,
            rule: excess.rule.name(),
            packets_per_second: excess.packets,
            bits_per_second: (excess.rule == Rule::Bits).then_some(excess.bits),
            threshold: excess.threshold,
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
            vectors: None,
        }
    }
}

fn start_of(second: u64) -> Timestamp {
    Timestamp::new(second as i64, 0)
}
