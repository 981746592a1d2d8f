//! Packets over time, in bounded memory.

use std::collections::BTreeMap;

const MAX_BUCKETS: usize = 8192;
const MAX_BARS: u64 = 180;

/// Passed and blocked packets by time. Only buckets with packets exist, so one stray timestamp
/// costs no resolution.
pub(super) struct Timeline {
    /// In nanoseconds, and always one of [`steps`].
    width: u64,
    buckets: BTreeMap<u64, [u64; 2]>,
}

/// Bars of equal width, without gaps.
pub(super) struct Bars {
    pub start: u64,
    pub width: u64,
    pub counts: Vec<[u64; 2]>,
    /// Packets so far from the rest in time that they were left out.
    pub strays: u64,
}

/// Round lengths of time from a millisecond up, each a multiple of the one before.
pub(super) fn steps() -> impl Iterator<Item = u64> {
    let factors = [1, 5, 2, 5, 2, 5, 2, 5, 2, 3, 2, 5, 2, 3, 2, 3, 2, 2, 2]
        .into_iter()
        .chain(std::iter::repeat(2));
    factors.scan(1_000_000u64, |width, factor| {
        width.checked_mul(factor).inspect(|&next| *width = next)
    })
}

impl Timeline {
    pub fn new() -> Self {
        Self {
            width: 1_000_000,
            buckets: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, time: u64, blocked: bool, packets: u64) {
        match self.buckets.last_entry() {
            Some(mut last) if time.wrapping_sub(*last.key()) < self.width => {
                last.get_mut()[usize::from(blocked)] += packets
            }
            _ => {
                self.buckets.entry(time - time % self.width).or_default()[usize::from(blocked)] +=
                    packets
            }
        }
        while self.buckets.len() > MAX_BUCKETS {
            self.width = steps().find(|&step| step > self.width).unwrap_or(u64::MAX);
            for (time, counts) in std::mem::take(&mut self.buckets) {
                add(
                    self.buckets.entry(time - time % self.width).or_default(),
                    counts,
                );
            }
        }
    }

    pub fn bars(&self) -> Option<Bars> {
        let total: u64 = self.buckets.values().flatten().sum();
        let past_a_hundredth = |seen: &mut u64, counts: &[u64; 2]| {
            *seen += counts[0] + counts[1];
            *seen > total / 100
        };
        let (mut before, mut after) = (0, 0);
        let core_start = *self
            .buckets
            .iter()
            .find(|(_, counts)| past_a_hundredth(&mut before, counts))?
            .0;
        let core_end = *self
            .buckets
            .iter()
            .rfind(|(_, counts)| past_a_hundredth(&mut after, counts))?
            .0;
        // Anything within an hour, or ten times the length of the bulk, belongs to it.
        let reach = (core_end - core_start)
            .saturating_mul(10)
            .max(3_600_000_000_000);
        let kept = self
            .buckets
            .range(core_start.saturating_sub(reach)..=core_end.saturating_add(reach));
        let (first, last) = (*kept.clone().next()?.0, *kept.clone().next_back()?.0);
        let width =
            steps().find(|&step| step >= self.width && last / step - first / step < MAX_BARS)?;
        let mut counts = vec![[0; 2]; (last / width - first / width + 1) as usize];
        kept.for_each(|(time, &bucket)| {
            add(&mut counts[(time / width - first / width) as usize], bucket)
        });
        Some(Bars {
            start: first - first % width,
            width,
            strays: total - counts.as_flattened().iter().sum::<u64>(),
            counts,
        })
    }
}

fn add(sum: &mut [u64; 2], counts: [u64; 2]) {
    *sum = [sum[0] + counts[0], sum[1] + counts[1]];
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_packet_is_in_its_bar_and_a_stray_time_is_set_aside() {
        const START: u64 = 1_700_000_000_000_000_000;
        let mut timeline = Timeline::new();
        timeline.add(0, false, 1);
        (0..100_000)
            .for_each(|millis| timeline.add(START + millis * 1_000_000, millis % 10 == 0, 1));
        let bars = timeline.bars().unwrap();
        assert_eq!(
            (bars.start, bars.width, bars.strays, bars.counts),
            (START, 1_000_000_000, 1, vec![[900, 100]; 100])
        );
    }

    #[test]
    fn times_from_all_centuries_stay_within_bounds() {
        let (mut rng, mut timeline) = (fastrand::Rng::with_seed(1), Timeline::new());
        (0..30_000).for_each(|_| timeline.add(rng.u64(..), true, 1));
        let bars = timeline.bars().unwrap();
        assert!(timeline.buckets.len() <= MAX_BUCKETS && bars.counts.len() <= 180);
        assert_eq!(bars.counts.as_flattened().iter().sum::<u64>(), 30_000);
    }
}
