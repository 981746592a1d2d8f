//! When a target gets far more packets than it usually does.

use std::collections::BTreeMap;
use std::ops::Range;

use itertools::Itertools;

use crate::attack::sample::{Sample, weight_of};
use crate::base::time::NANOS_PER_SECOND;

/// Below this, nothing is an attack.
pub(super) const MIN_PACKETS_PER_SECOND: f64 = 200.0;
const MIN_SAMPLES_IN_STEP: usize = 8;
/// Pulses that are no more steps apart are one attack.
const MAX_PAUSE_STEPS: u64 = 10;
/// A longer silence is a hole between captures.
const MAX_SILENCE_NANOS: u64 = 10 * NANOS_PER_SECOND;

/// A capture's time, in steps of a second, or shorter ones if it is short.
pub(super) struct Steps {
    nanos: u64,
    /// Those in which it has any packet.
    used: Vec<u64>,
}

/// A stretch in which the traffic is up.
pub(super) struct Rise {
    /// In order.
    steps: Vec<u64>,
    step_nanos: u64,
}

/// The time that samples in order cover.
pub(super) fn seconds_of<'a>(samples: impl IntoIterator<Item = &'a Sample>) -> f64 {
    let times = samples.into_iter().map(|sample| sample.packet.nanos);
    let nanos: u64 = times
        .tuple_windows()
        .map(|(last, next)| (next - last).min(MAX_SILENCE_NANOS))
        .sum();
    nanos.max(1_000_000) as f64 / 1e9
}

impl Steps {
    pub fn of(samples: &[Sample]) -> Self {
        let nanos = (seconds_of(samples) * 1e9 / 20.0) as u64;
        let nanos = nanos.min(NANOS_PER_SECOND);
        Self {
            nanos,
            used: samples
                .iter()
                .map(|sample| sample.packet.nanos / nanos)
                .dedup()
                .collect(),
        }
    }

    /// `samples` are those to one target.
    pub fn rises<'a>(&self, samples: impl Iterator<Item = &'a Sample>) -> Vec<Rise> {
        let by_step = samples.into_group_map_by(|sample| sample.packet.nanos / self.nanos);
        let rate_of =
            |samples: &[&Sample]| weight_of(samples.iter().copied()) * 1e9 / self.nanos as f64;
        let rates: BTreeMap<_, _> = by_step
            .iter()
            .map(|(&step, samples)| (step, rate_of(samples)))
            .collect();
        let peak = rates.values().copied().fold(0.0, f64::max);
        // The capture's first and last steps are only partly there.
        let whole = self
            .used
            .get(1..self.used.len().saturating_sub(1))
            .unwrap_or_default();
        let rates_of_all = whole
            .iter()
            .map(|step| rates.get(step).copied().unwrap_or(0.0));
        let quiet = rates_of_all
            .filter(|&rate| rate < peak / 2.0)
            .sorted_by(f64::total_cmp)
            .collect_vec();
        let Some(usual) = quiet.get(quiet.len() / 2) else {
            return Vec::new();
        };

        let mut rises = Vec::<Rise>::new();
        for (step, rate) in rates {
            if rate < (2.0 * usual).max(MIN_PACKETS_PER_SECOND)
                || by_step[&step].len() < MIN_SAMPLES_IN_STEP
            {
                continue;
            }
            match rises
                .last_mut()
                .filter(|rise| rise.steps.last() >= Some(&step.saturating_sub(MAX_PAUSE_STEPS)))
            {
                Some(rise) => rise.steps.push(step),
                None => rises.push(Rise {
                    steps: vec![step],
                    step_nanos: self.nanos,
                }),
            }
        }
        rises
    }
}

impl Rise {
    /// Whether a time is in it, and not in one of its pauses.
    pub fn has(&self, nanos: u64) -> bool {
        self.steps.binary_search(&(nanos / self.step_nanos)).is_ok()
    }

    pub fn seconds(&self) -> f64 {
        (self.steps.len() as u64 * self.step_nanos) as f64 / 1e9
    }

    /// With this many steps on each side, in which the attack may have begun or ended.
    pub fn times(&self, margin: u64) -> Range<u64> {
        let first = self.steps[0].saturating_sub(margin);
        let end = self.steps[self.steps.len() - 1].saturating_add(1 + margin);
        first * self.step_nanos..end.saturating_mul(self.step_nanos)
    }
}
