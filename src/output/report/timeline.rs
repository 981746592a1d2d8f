//! Packets over time, in bounded memory.

use std::collections::BTreeMap;
use std::time::Duration;

const MAX_BUCKETS: usize = 8192;
const MAX_BARS: u64 = 120;

/// Counts of `N` kinds by time. Only buckets with packets exist, so one stray timestamp
/// costs no resolution.
pub(crate) struct Timeline<const N: usize> {
    /// In nanoseconds, and always one of [`steps`].
    width: u64,
    buckets: BTreeMap<u64, [u64; N]>,
}

/// Bars of equal width, without gaps.
pub(crate) struct Bars<const N: usize> {
    pub start: u64,
    pub width: u64,
    pub counts: Vec<[u64; N]>,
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

impl<const N: usize> Timeline<N> {
    pub fn new() -> Self {
        Self {
            width: 1_000_000,
            buckets: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, time: u64, kind: usize, count: u64) {
        match self.buckets.last_entry() {
            Some(mut last) if time.wrapping_sub(*last.key()) < self.width => {
                last.get_mut()[kind] += count
            }
            _ => self.bucket(time)[kind] += count,
        }
        while self.buckets.len() > MAX_BUCKETS {
            self.width = steps().find(|&step| step > self.width).unwrap_or(u64::MAX);
            for (time, counts) in std::mem::take(&mut self.buckets) {
                add(self.bucket(time), counts);
            }
        }
    }

    fn bucket(&mut self, time: u64) -> &mut [u64; N] {
        self.buckets
            .entry(time - time % self.width)
            .or_insert([0; N])
    }

    /// What lies within `near` of the bulk, or within ten times its length, is no stray.
    pub fn bars(&self, near: Duration) -> Option<Bars<N>> {
        let total: u64 = self.buckets.values().flatten().sum();
        let past_a_hundredth = |seen: &mut u64, counts: &[u64; N]| {
            *seen += counts.iter().sum::<u64>();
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
        let reach = (core_end - core_start)
            .saturating_mul(10)
            .max(near.as_nanos() as u64);
        let kept = self
            .buckets
            .range(core_start.saturating_sub(reach)..=core_end.saturating_add(reach));
        let (first, last) = (*kept.clone().next()?.0, *kept.clone().next_back()?.0);
        let width =
            steps().find(|&step| step >= self.width && last / step - first / step < MAX_BARS)?;
        let mut counts = vec![[0; N]; (last / width - first / width + 1) as usize];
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

fn add<const N: usize>(sum: &mut [u64; N], counts: [u64; N]) {
    for (sum, count) in sum.iter_mut().zip(counts) {
        *sum += count;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_packet_is_in_its_bar_and_a_stray_time_is_set_aside() {
        const START: u64 = 1_700_000_000_000_000_000;
        let mut timeline = Timeline::<2>::new();
        timeline.add(0, 0, 1);
        (0..100_000).for_each(|millis| {
            timeline.add(START + millis * 1_000_000, usize::from(millis % 10 == 0), 1)
        });
        let bars = timeline.bars(Duration::from_secs(3600)).unwrap();
        assert_eq!(
            (bars.start, bars.width, bars.strays, bars.counts),
            (START, 1_000_000_000, 1, vec![[900, 100]; 100])
        );
    }

    #[test]
    fn times_from_all_centuries_stay_within_bounds() {
        let (mut rng, mut timeline) = (fastrand::Rng::with_seed(1), Timeline::<2>::new());
        (0..30_000).for_each(|_| timeline.add(rng.u64(..), 1, 1));
        let bars = timeline.bars(Duration::from_secs(3600)).unwrap();
        assert!(timeline.buckets.len() <= MAX_BUCKETS && bars.counts.len() <= 120);
        assert_eq!(bars.counts.as_flattened().iter().sum::<u64>(), 30_000);
    }
}
