//! The watcher thread, which turns packets into flood, `hit` and `name_hit` events.
//!
//! The packets of one source are spread over all the flow shards. So floods are counted here, where
//! every packet passes.

use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};

use super::clocks::Clocks;
use super::counters::{Published, WatchReport};
use super::floods::Responder;
use super::hits::HitReporter;
use super::name_hits::NameHitReporter;
use super::outlets::Outlets;
use super::parcel::Watched;
use super::routes::Delivery;
use super::{Clock, Options};
use crate::Result;
use crate::attack::{FloodDetector, MAX_PACKETS_PER_SECOND, Rule, Traffic};
use crate::base::log::warn;
use crate::base::text::grouped;
use crate::base::time::NANOS_PER_SECOND;
use crate::policy::rules::RuleState;
use crate::policy::{Policy, PolicyHandle};

const TICK: Duration = Duration::from_millis(100);
/// The longest jumbo frame with its headers. Only offload makes a longer one.
const MAX_WIRE_FRAME: u32 = 9216 + 32;

pub(super) struct Watcher {
    pub options: Options,
    pub policy: PolicyHandle,
    pub clocks: Arc<Clocks>,
    pub outlets: Arc<Outlets>,
    pub published: Published<WatchReport>,
    pub detector: FloodDetector,
    pub responder: Responder,
    /// The exchanges that this host has opened, once they are needed.
    pub exchanges: Option<Result<RuleState>>,
    pub hits: HitReporter,
    pub name_hits: NameHitReporter,
    pub longest_frame: u32,
}

impl Watcher {
    /// Takes deliveries until the input ends. Each part that has been taken in goes back to
    /// `spares`.
    pub fn run(mut self, inbox: &Receiver<Delivery<Watched>>, spares: &Sender<Watched>) {
        loop {
            self.detector.thresholds = self.options.floods.get();
            match inbox.recv_timeout(TICK) {
                Ok(mut delivery) => {
                    self.mark_solicited(&mut delivery.part.traffic);
                    self.take(&delivery.part, &delivery.policy);
                    delivery.part.clear();
                    let _ = spares.try_send(delivery.part);
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            let policy = self.policy.get();
            if self.options.clock == Clock::System
                && let Some(now) = self.clocks.settled(inbox)
            {
                self.detector
                    .advance(now, &|address| policy.allows(address));
                self.responder.respond(&mut self.detector, &policy, None);
                self.responder.pass_silence_before(
                    now / NANOS_PER_SECOND,
                    &mut self.detector,
                    &policy,
                );
                self.hits.advance(&self.outlets, now);
            }
            self.report(&policy, None);
        }
        let policy = self.policy.get();
        self.detector.finish(&|address| policy.allows(address));
        self.hits.flush(&self.outlets);
        self.report(&policy, Some(self.clocks.latest()));
        self.responder.finish();
    }

    /// Marks the packets of this host's own exchanges. That takes a lookup for each packet, so it
    /// is done only if a ban or a mitigation may follow.
    fn mark_solicited(&mut self, traffic: &mut Traffic) {
        let matters =
            self.options.mitigate.is_some() || self.detector.thresholds.of(Rule::Source).is_some();
        let Some(nanos) = traffic
            .last_nanos
            .filter(|_| matters && traffic.has_directions)
        else {
            return;
        };
        let state = self.exchanges.get_or_insert_with(|| {
            let state =
                RuleState::of_exchanges(self.options.seed).inspect_err(|error| warn(error))?;
            if let Some((exchanges, host)) = state.exchanges().zip(self.responder.host.as_ref()) {
                exchanges.adopt(&(host.under_way)(), nanos / 1_000_000);
            }
            Ok(state)
        });
        if let Some(exchanges) = state.as_ref().ok().and_then(RuleState::exchanges) {
            traffic.mark_solicited(exchanges);
        }
    }

    fn take(&mut self, watched: &Watched, policy: &Policy) {
        for hit in &watched.hits {
            self.hits
                .see(&self.outlets, policy, hit.time, hit.addresses, hit.cause);
        }
        self.name_hits
            .take(&watched.names, policy, &self.outlets, &mut self.hits);
        let had_split_seconds = self.detector.split_seconds > 0;
        let uncounted_before = self.detector.uncounted;
        self.detector
            .add(&watched.traffic, &|address| policy.allows(address));
        if self.detector.uncounted > uncounted_before {
            self.clocks
                .note_miss(watched.traffic.last_nanos.unwrap_or(0));
            if uncounted_before == 0 {
                warn(format_args!(
                    "traffic is above {} packets a second, so flood counts are too low and a flood may be missed",
                    grouped(MAX_PACKETS_PER_SECOND)
                ));
            }
        }
        // On a live link a late packet is no reason for doubt, and the source cuts merged frames apart.
        if self.options.clock == Clock::Packets {
            if !had_split_seconds && self.detector.split_seconds > 0 {
                warn(
                    "packet time comes back to seconds that were counted already, so a flood may be missed or split; `mergecap` and `reordercap` sort captures",
                );
            }
            if self.longest_frame <= MAX_WIRE_FRAME && watched.longest_frame > MAX_WIRE_FRAME {
                warn(format_args!(
                    "a frame has {} bytes, so offload probably merged packets, and flood counts are too low; `bloomgate monitor --write-passed` records each segment",
                    grouped(watched.longest_frame)
                ));
            }
            self.longest_frame = self.longest_frame.max(watched.longest_frame);
        }
    }

    /// Passes on what the detector has found. `input_end` is the last time of an input that has ended.
    fn report(&mut self, policy: &Policy, input_end: Option<u64>) {
        self.responder
            .respond(&mut self.detector, policy, input_end);
        self.published.update(|report| {
            report.floods.uncounted_packets = self.detector.uncounted;
            report.floods.out_of_order =
                self.options.clock == Clock::Packets && self.detector.split_seconds > 0;
            report.hits_left_out = self.hits.left_out;
            if report.name_hits != self.name_hits.count {
                report.name_hits = self.name_hits.count;
                report.top_names.clone_from(&self.name_hits.top.leaders);
            }
        });
    }
}
