//! The watcher thread, which turns records into flood and `hit` events.
//!
//! Flow shards split a source among them. So floods are counted here, where every packet passes.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError};

use super::event::{FloodSource, FloodSources, Line};
use super::lane::Delivery;
use super::{EventKind, Flood, State};
use crate::attack::{Alert, FloodDetector, Hits, MAX_PACKETS_PER_SECOND, Rule, Sighting};
use crate::base::keys;
use crate::base::log::warn;
use crate::base::sync::lock;
use crate::base::text::grouped;
use crate::base::time::NANOS_PER_SECOND;

use crate::policy::{Cause, Policy};
use crate::{Result, Timestamp};

const TICK: Duration = Duration::from_millis(100);
/// Episodes that the summary describes. Events have them all.
const KEPT_EPISODES: usize = 100;
const LINES_PER_HIT: usize = 16;

/// The floods of a run.
#[derive(Debug, Clone, Default, serde::Serialize)]
pub(crate) struct Floods {
    pub episodes: u64,
    pub active: u64,
    /// Packets beyond the rate up to which floods are counted in full.
    pub uncounted_packets: u64,
    pub latest: VecDeque<Flood>,
}

pub(super) fn run(state: &State, inbox: &Receiver<Delivery>) -> Result<()> {
    let options = &state.options;
    let mut detector = FloodDetector::new(options.floods, keys::derive(options.seed, "floods"));
    let mut hits = HitReporter::default();
    loop {
        let received = inbox.recv_timeout(TICK);
        let policy = state.policy();
        let allowed = |address| policy.allows(address);
        match received {
            Ok(delivery) => {
                let batch = &delivery.batch;
                if state.outlets.wants.events {
                    batch.blocked().for_each(|(time, addresses, lists)| {
                        hits.see(state, &policy, time, addresses, policy.cause(lists))
                    });
                }
                if options.floods.any() {
                    let was_whole = detector.split_seconds == 0;
                    detector.add(batch, &allowed);
                    // Live, a packet that comes late is no reason to doubt the counts.
                    if was_whole && detector.split_seconds > 0 && !options.live {
                        warn(
                            "packet time comes back to a second that was counted already, so a flood may be missed; `reordercap` sorts a capture",
                        );
                    }
                    note_uncounted(
                        state,
                        &detector,
                        batch.records.last().map_or(0, |record| record.time),
                    );
                }
                delivery.recycle();
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => {
                detector.finish(&allowed);
                hits.advance(state, u64::MAX);
                detector
                    .alerts
                    .drain(..)
                    .for_each(|alert| report(state, &policy, alert, Some(state.latest_time())));
                return Ok(());
            }
        }
        if let Some(now) = state.settled_time(inbox).filter(|_| options.live) {
            detector.advance(now, &allowed);
            hits.advance(state, now);
        }
        detector
            .alerts
            .drain(..)
            .for_each(|alert| report(state, &policy, alert, None));
        if !detector.flooding.is_empty() {
            let _ = state
                .flooding
                .0
                .try_send(std::mem::take(&mut detector.flooding));
        }
    }
}

fn note_uncounted(state: &State, detector: &FloodDetector, now: u64) {
    let before = std::mem::replace(
        &mut lock(&state.floods).uncounted_packets,
        detector.uncounted,
    );
    if detector.uncounted > before {
        state.last_miss.fetch_max(now, Relaxed);
        if before == 0 {
            warn(format_args!(
                "traffic is above {} packets a second, so flood counts are too low and a flood may be missed",
                grouped(MAX_PACKETS_PER_SECOND)
            ));
        }
    }
}

fn report(state: &State, policy: &Policy, alert: Alert, input_ended: Option<u64>) {
    let at = |second: u64| Timestamp::new(second as i64, 0);
    let (first, last) = alert.seconds;
    let reason = match input_ended {
        _ if state.options.enforcing
            && alert.rule == Rule::Source
            && policy.bans(alert.address.first()) =>
        {
            "banned"
        }
        Some(end) if end / NANOS_PER_SECOND <= last + 1 => "end",
        _ => "subsided",
    };
    let top_sources: Vec<_> = alert
        .top_sources
        .iter()
        .map(|&(address, packets)| FloodSource { address, packets })
        .collect();
    let last_miss = state.last_miss.load(Relaxed);
    let flood = Flood {
        role: alert.rule.role(),
        address: alert.address,
        rule: alert.rule.name(),
        packets_per_second: alert.packets_per_second,
        threshold: alert.threshold,
        start: at(first),
        end: alert.ended.then(|| at(last + 1)),
        reason: alert.ended.then_some(reason),
        sources: (alert.rule != Rule::Source).then_some(FloodSources {
            spread_thin: top_sources.is_empty(),
            top_sources,
        }),
        undercounted: last_miss != 0 && last_miss / NANOS_PER_SECOND >= first,
    };
    lock(&state.floods).note(&flood);
    if alert.ended {
        state.emit(at(last + 1), EventKind::FloodEnd(flood))
    } else {
        state.emit(at(first + 1), EventKind::FloodStart(flood))
    }
}

impl Floods {
    fn note(&mut self, flood: &Flood) {
        if flood.end.is_none() {
            (self.episodes, self.active) = (self.episodes + 1, self.active + 1);
            self.latest
                .drain(..self.latest.len().saturating_sub(KEPT_EPISODES - 1));
            return self.latest.push_back(flood.clone());
        }
        self.active -= 1;
        if let Some(open) = self
            .latest
            .iter_mut()
            .rfind(|open| (open.rule, open.address) == (flood.rule, flood.address))
        {
            open.clone_from(flood);
        }
    }
}

/// Emits a `hit` for each blocked address when it is first seen, and counts those left out.
#[derive(Default)]
pub(crate) struct HitReporter {
    hits: Hits,
    left_out: u64,
    last_left_out: u64,
}

impl HitReporter {
    pub fn see(
        &mut self,
        state: &State,
        policy: &Policy,
        time: u64,
        addresses: [IpAddr; 2],
        cause: Cause,
    ) {
        self.advance(state, time);
        for side in (0..2).filter(|&side| cause.blocks_side(side)) {
            let address = addresses[side];
            match self.hits.see(address, time) {
                Sighting::Known => {}
                Sighting::LeftOut => self.leave_out(state, time, 1),
                Sighting::First => {
                    let lists = policy
                        .lists_of(cause.of_side(side))
                        .into_iter()
                        .map(String::from)
                        .collect();
                    let reasons = policy.explain_first(address, LINES_PER_HIT).into_iter();
                    let matches = reasons
                        .map(|reason| Line {
                            list: reason.list.into(),
                            line: reason.line,
                            entry: reason.entry,
                        })
                        .collect();
                    state.emit(
                        Timestamp::from_nanos(time),
                        EventKind::Hit {
                            address,
                            lists,
                            matches,
                            source: addresses[0],
                            destination: addresses[1],
                        },
                    );
                }
            }
        }
    }

    pub fn leave_out(&mut self, state: &State, time: u64, count: u64) {
        self.advance(state, time);
        (self.left_out, self.last_left_out) = (self.left_out + count, time);
    }

    /// Reports the number left out of a second that is over by `now`.
    pub fn advance(&mut self, state: &State, now: u64) {
        if self.left_out > 0
            && (now == u64::MAX || now / NANOS_PER_SECOND > self.last_left_out / NANOS_PER_SECOND)
        {
            let count = std::mem::take(&mut self.left_out);
            state.hits_left_out.fetch_add(count, Relaxed);
            state.emit(
                Timestamp::from_nanos(self.last_left_out),
                EventKind::HitsLeftOut { count },
            );
        }
    }
}
