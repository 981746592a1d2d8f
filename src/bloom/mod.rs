//! Bloom filters that any number of threads can fill and query at once, without a lock.

mod bits;
mod blocked;
pub mod sizing;

pub(crate) use bits::BitArray;
pub use blocked::BlockedFilter;
