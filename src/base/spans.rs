//! Ranges of addresses that carry a value, and the sweep that cuts overlapping ones apart.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::address::Address;

/// The addresses from `first` to `last`, both included.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Span<A> {
    pub first: A,
    pub last: A,
    pub value: u32,
}

/// Adds a span that starts no earlier than those before it. It joins the last one if that has the
/// same value and overlaps or touches it.
pub(crate) fn push_joined<A: Address>(spans: &mut Vec<Span<A>>, span: Span<A>) {
    if let Some(before) = spans.last_mut()
        && before.value == span.value
        && (span.first <= before.last || span.first == before.last.next())
    {
        before.last = before.last.max(span.last);
    } else {
        spans.push(span);
    }
}

/// What a [`sweep`] meets, from the lowest address to the highest.
pub(crate) enum Step<A> {
    /// A span starts.
    Open(Span<A>),
    /// Each of these addresses is in all the open spans, of which there is at least one.
    Stretch { first: A, last: A },
    /// A span has ended.
    Close(Span<A>),
}

/// Walks over spans that are given in order of their first address.
pub(crate) fn sweep<A: Address>(spans: &[Span<A>], mut visit: impl FnMut(Step<A>)) {
    // The open spans as their ends and their positions, with the first to end on top.
    let mut open = BinaryHeap::<Reverse<(A, usize)>>::new();
    let mut next = 0;
    // No stretch has covered this address yet.
    let mut start = A::default();
    loop {
        let first_end = open.peek().map(|&Reverse((end, _))| end);
        let opening = spans
            .get(next)
            .filter(|span| first_end.is_none_or(|end| span.first <= end));
        if let Some(&span) = opening {
            if first_end.is_some() && span.first > start {
                visit(Step::Stretch {
                    first: start,
                    last: span.first.previous(),
                });
            }
            start = span.first;
            visit(Step::Open(span));
            open.push(Reverse((span.last, next)));
            next += 1;
        } else if let Some(end) = first_end {
            visit(Step::Stretch {
                first: start,
                last: end,
            });
            start = end.next();
            while let Some(&Reverse((last, position))) = open.peek()
                && last == end
            {
                open.pop();
                visit(Step::Close(spans[position]));
            }
        } else {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_address_is_swept_once_with_the_spans_that_hold_it() {
        let mut rng = fastrand::Rng::with_seed(1);
        for lowest in [0, u32::MAX - 39].repeat(200) {
            let random_span = |value| {
                let ends = [lowest + rng.u32(..40), lowest + rng.u32(..40)];
                Span {
                    first: ends[0].min(ends[1]),
                    last: ends[0].max(ends[1]),
                    value,
                }
            };
            let mut spans: Vec<_> = (0..6).map(random_span).collect();
            spans.sort();

            let mut open_values = 0;
            let mut swept = [0; 40];
            sweep(&spans, |step| match step {
                Step::Open(span) => open_values += 1 << span.value,
                Step::Close(span) => open_values -= 1 << span.value,
                Step::Stretch { first, last } => {
                    for address in first..=last {
                        swept[(address - lowest) as usize] += open_values;
                    }
                }
            });
            for (address, found) in (lowest..=lowest + 39).zip(swept) {
                let holding = spans
                    .iter()
                    .filter(|span| (span.first..=span.last).contains(&address));
                assert_eq!(found, holding.map(|span| 1 << span.value).sum::<u32>());
            }
        }
    }
}
