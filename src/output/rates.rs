//! A live run's rates from second to second, and the status line that shows them.

use std::collections::VecDeque;

use super::summary::View;
use crate::base::text::{counted, grouped, scaled};
use crate::pipeline::Summary;

pub(super) const HISTORY_SECONDS: usize = 120;

/// Rates between successive summaries.
#[derive(Default)]
pub(crate) struct Rates {
    /// Seconds, packets, blocked packets and bytes at the last summary.
    last: [f64; 4],
    /// When, and packets, blocked packets and bytes a second.
    pub(super) history: VecDeque<[f64; 4]>,
}

impl Rates {
    pub fn add(&mut self, summary: &Summary) {
        let now = [
            summary.seconds,
            summary.packets as f64,
            summary.verdicts.blocked as f64,
            summary.bytes as f64,
        ];
        let rate = |at: usize| (now[at] - self.last[at]) / (now[0] - self.last[0]).max(1e-3);
        self.history
            .drain(..self.history.len().saturating_sub(HISTORY_SECONDS));
        self.history.push_back([now[0], rate(1), rate(2), rate(3)]);
        self.last = now;
    }

    pub(super) fn latest(&self, view: View<'_>) -> String {
        let [_, packets, blocked, bytes] = self.history.back().copied().unwrap_or_default();
        format!(
            "{}, {}; {} {}",
            scaled(packets, "pps"),
            scaled(8.0 * bytes, "bit/s"),
            view.blocked(),
            scaled(blocked, "pps")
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
            self.latest(view),
            grouped(verdicts.blocked),
            grouped(lost.kernel + lost.analysis + lost.alerts + lost.output)
        )
    }
}
