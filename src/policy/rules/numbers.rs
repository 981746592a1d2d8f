//! Sets of ports, lengths or protocols.

use std::ops::RangeInclusive;

/// Disjoint ranges, in order.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Numbers(Vec<RangeInclusive<u32>>);

impl Numbers {
    pub fn new(ranges: impl IntoIterator<Item = RangeInclusive<u32>>) -> Self {
        let mut sorted: Vec<_> = ranges
            .into_iter()
            .filter(|range| !range.is_empty())
            .collect();
        sorted.sort_by_key(|range| *range.start());
        let mut joined = Vec::<RangeInclusive<u32>>::new();
        for range in sorted {
            match joined.last_mut() {
                Some(last) if *range.start() <= last.end() + 1 => {
                    *last = *last.start()..=*last.end().max(range.end())
                }
                _ => joined.push(range),
            }
        }
        Self(joined)
    }

    pub fn of(numbers: impl IntoIterator<Item = u8>) -> Self {
        Self::new(
            numbers
                .into_iter()
                .map(|number| number.into()..=number.into()),
        )
    }

    pub fn ranges(&self) -> impl Iterator<Item = RangeInclusive<u32>> {
        self.0.iter().cloned()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, number: impl Into<u32>) -> bool {
        let number = number.into();
        self.0.iter().any(|range| range.contains(&number))
    }

    pub fn includes(&self, other: &Self) -> bool {
        other.0.iter().all(|part| {
            self.0
                .iter()
                .any(|range| range.contains(part.start()) && range.contains(part.end()))
        })
    }

    pub fn shared_with(&self, other: &Self) -> Self {
        let pairs = itertools::iproduct!(&self.0, &other.0);
        Self::new(pairs.map(|(a, b)| *a.start().max(b.start())..=*a.end().min(b.end())))
    }
}
