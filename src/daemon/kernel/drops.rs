//! Adds what the kernel programs have counted and sampled to a run's counts and events.

use std::time::{Duration, Instant};

use super::rows::Rows;
use crate::base::log::warn;
use crate::pipeline::{DropsLeftOut, Handle, HitReporter, KernelReport, Packets, Tally, Wants};
use crate::policy::rules::Overflows;
use crate::xdp::Counters;
use crate::{Result, Timestamp};

/// After this long, no packet is still in a program that has been replaced.
const REPLACED_PROGRAM_GRACE: Duration = Duration::from_millis(50);

/// What all the programs so far have counted.
pub(super) struct Drops {
    /// The counters of earlier programs, until they have been read for the last time.
    replaced: Vec<(Counters, Instant)>,
    tally: Tally,
    pub hits: HitReporter,
    pub rows: Rows,
    /// Dropped frames that were not copied.
    uncopied: u64,
    pub unparsed: u64,
    unpaired: u64,
}

impl Drops {
    pub fn new(seed: u64) -> Self {
        Self {
            replaced: Vec::new(),
            tally: Tally::new(seed),
            hits: HitReporter::default(),
            rows: Rows::default(),
            uncopied: 0,
            unparsed: 0,
            unpaired: 0,
        }
    }

    pub fn retire(&mut self, counters: Counters) {
        self.replaced.push((counters, Instant::now()));
    }

    pub fn collect(
        &mut self,
        current: &mut Counters,
        overflows: Overflows,
        run: &Handle,
    ) -> Result<()> {
        let now = Timestamp::now();
        let before = self.tally.blocked.packets;
        let mut outcome = Ok(());
        for (mut counters, replaced_at) in std::mem::take(&mut self.replaced) {
            let may_count_more = replaced_at.elapsed() < REPLACED_PROGRAM_GRACE;
            outcome = outcome.and(self.add(&mut counters, now, run));
            if may_count_more {
                self.replaced.push((counters, replaced_at));
            }
        }
        outcome = outcome.and(self.add(current, now, run));

        let packets = self.tally.blocked.packets - before;
        if packets > 0 {
            self.tally.cover(now);
        }
        // Rules count packets that they don't drop too.
        if packets > 0 || current.policy().rules().is_some() {
            let left_out = DropsLeftOut {
                rows: self.rows.left_out,
                frames: self.uncopied,
            };
            let report = KernelReport {
                tally: self.tally.clone(),
                hits_left_out: self.hits.left_out,
                left_out,
                overflows,
            };
            run.note_kernel_drops(now, packets, report);
        }
        self.rows.flush_if_due(&run.outlets);
        outcome
    }

    fn add(&mut self, counters: &mut Counters, now: Timestamp, run: &Handle) -> Result<()> {
        let counts = counters.take()?;
        let totals = counts.totals;
        let tally = &mut self.tally;
        tally.packets += totals.dropped.packets;
        tally.bytes += totals.dropped.bytes;
        tally.blocked.packets += totals.dropped.packets;
        tally.blocked.bytes += totals.dropped.bytes;
        tally.blocked.banned += totals.banned;
        tally.blocked.by_list.follow(counters.policy());
        for (cause, packets) in counts.by_cause {
            tally.blocked.by_list.add(counters.policy(), cause, packets);
        }
        tally.rules.add(counters.policy(), &counts.by_rule);
        for (kind, amount) in counts.by_kind {
            self.rows.add(kind, amount, counters.policy(), now);
        }
        self.rows.left_out += totals.without_row;
        self.uncopied += totals.uncopied;
        let mut frames = Packets::new(run.policy().get(), true);
        counters.take_frames(|frame| frames.add_dropped(frame));
        if !frames.as_slice().is_empty() {
            run.outlets.send_dropped_frames(frames);
        }
        self.unparsed += totals.unparsed;
        if self.unpaired == 0 && totals.unpaired > 0 {
            warn(
                "packets that are on several lists come too fast, so the counts of those lists are too low",
            );
        }
        self.unpaired += totals.unpaired;

        let time = now.nanos().unwrap_or(0);
        let wants_hits = run.outlets.wants.includes(Wants::EVENTS);
        while let Some(sample) = counters.next_sample() {
            let blocked = sample.addresses[sample.cause.first_side()];
            if !sample.is_logged {
                tally
                    .top_blocked
                    .add(blocked, sample.amount.packets, sample.amount.bytes);
            }
            if wants_hits {
                self.hits.see(
                    &run.outlets,
                    counters.policy(),
                    time,
                    sample.addresses,
                    sample.cause,
                );
            }
        }
        if wants_hits {
            self.hits.leave_out(&run.outlets, time, totals.unsampled);
        }
        counters.tick()
    }
}
