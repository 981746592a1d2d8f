//! A live run's rates from second to second, and the status line that shows them.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::summary::View;
use crate::base::text::{counted, grouped, scaled};
use crate::pipeline::Summary;

pub(super) const HISTORY_SECONDS: usize = 120;

/// What a run has counted in its first `seconds`.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Totals {
    pub seconds: f64,
    pub packets: u64,
    pub blocked: u64,
    pub bytes: u64,
}

impl Totals {
    pub fn of(summary: &Summary) -> Self {
        Self {
            seconds: summary.seconds,
            packets: summary.packets,
            blocked: summary.verdicts.blocked,
            bytes: summary.bytes,
        }
    }
}

/// Amounts a second, up to the time `seconds`.
#[derive(Clone, Copy, Default)]
pub(super) struct Rate {
    pub seconds: f64,
    pub packets: f64,
    pub blocked: f64,
    bytes: f64,
}

/// Rates between successive totals.
#[derive(Default)]
pub(crate) struct Rates {
    last: Totals,
    pub(super) history: VecDeque<Rate>,
}

impl Rates {
    pub fn since(last: Totals) -> Self {
        Self {
            last,
            history: VecDeque::new(),
        }
    }

    pub fn add(&mut self, now: Totals) {
        if now.seconds < self.last.seconds {
            // The process was restarted.
            *self = Self::default();
        }
        let last = std::mem::replace(&mut self.last, now);
        let rate = |now: u64, last: u64| now.saturating_sub(last) as f64;
        let elapsed = (now.seconds - last.seconds).max(1e-3);
        self.history
            .drain(..self.history.len().saturating_sub(HISTORY_SECONDS));
        self.history.push_back(Rate {
            seconds: now.seconds,
            packets: rate(now.packets, last.packets) / elapsed,
            blocked: rate(now.blocked, last.blocked) / elapsed,
            bytes: rate(now.bytes, last.bytes) / elapsed,
        });
    }

    /// `blocked` is the word for the blocked packets.
    pub(super) fn latest(&self, blocked: &str) -> String {
        let rate = self.history.back().copied().unwrap_or_default();
        format!(
            "{}, {}; {blocked} {}",
            scaled(rate.packets, "pps"),
            scaled(8.0 * rate.bytes, "bit/s"),
            scaled(rate.blocked, "pps")
        )
    }

    pub fn status_line(&self, view: View<'_>) -> String {
        let Summary {
            verdicts,
            lost,
            floods,
            ..
        } = view.summary;
        let floods = if floods.active > 0 {
            format!("; {}", counted(floods.active, "flood", "floods"))
        } else {
            String::new()
        };
        format!(
            "{}, {} in all; lost {}{floods}",
            self.latest(view.blocked()),
            grouped(verdicts.blocked),
            grouped(lost.kernel + lost.analysis + lost.alerts + lost.output)
        )
    }
}
