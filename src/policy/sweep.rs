//! Cuts overlapping ranges into disjoint ones.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::base::address::Address;

/// Takes tagged ranges in order of their first address. Calls `emit`, in order, for each stretch
/// over which the same ranges apply, with their distinct tags in ascending order.
pub(super) fn sweep<A: Address>(
    ranges: impl Iterator<Item = (A, A, u32)>,
    mut emit: impl FnMut(A, A, &[u32]),
) {
    let mut ranges = ranges.peekable();
    let mut open = Open {
        ends: BinaryHeap::new(),
        tags: Vec::new(),
        counts: Vec::new(),
    };
    while let Some((mut at, last, tag)) = ranges.next() {
        if ranges.peek().is_none_or(|next| next.0 > last) {
            emit(at, last, &[tag]);
            continue;
        }
        open.add(last, tag);
        while let Some(end) = open.first_end() {
            match ranges.peek() {
                Some(&(first, last, tag)) if first <= end => {
                    if first > at {
                        emit(at, first.previous(), &open.tags);
                    }
                    at = first;
                    open.add(last, tag);
                    ranges.next();
                }
                _ => {
                    emit(at, end, &open.tags);
                    open.close(end);
                    at = end.next();
                }
            }
        }
    }
}

/// The ranges that cover the sweep's position.
struct Open<A> {
    ends: BinaryHeap<Reverse<(A, u32)>>,
    tags: Vec<u32>,
    counts: Vec<u32>,
}

impl<A: Address> Open<A> {
    fn first_end(&self) -> Option<A> {
        self.ends.peek().map(|Reverse((end, _))| *end)
    }

    fn add(&mut self, last: A, tag: u32) {
        self.ends.push(Reverse((last, tag)));
        match self.tags.binary_search(&tag) {
            Ok(at) => self.counts[at] += 1,
            Err(at) => {
                self.tags.insert(at, tag);
                self.counts.insert(at, 1);
            }
        }
    }

    fn close(&mut self, end: A) {
        while self.first_end() == Some(end)
            && let Some(Reverse((_, tag))) = self.ends.pop()
        {
            let at = self.tags.partition_point(|&other| other < tag);
            self.counts[at] -= 1;
            if self.counts[at] == 0 {
                self.tags.remove(at);
                self.counts.remove(at);
            }
        }
    }
}
