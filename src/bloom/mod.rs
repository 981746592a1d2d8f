//! Bloom filters that any number of threads can fill and query at once, without a lock.
//!
//! [`ClassicFilter`] takes any key, holds the rate that you ask for, and can be stored.
//! [`BlockedFilter`] takes integers, and is several times as fast for some more memory.
//!
//! ```
//! use bloomgate::bloom::ClassicFilter;
//!
//! let seen = ClassicFilter::new(4000, 1e-9)?;
//! std::thread::scope(|scope| {
//!     for thread in 0..4 {
//!         let seen = &seen;
//!         scope.spawn(move || (0..1000).for_each(|number| seen.insert(&(thread, number))));
//!     }
//! });
//! assert!(seen.may_contain(&(3, 999)));
//! assert!(!seen.may_contain(&(4, 0)));
//! # Ok::<(), bloomgate::Error>(())
//! ```

mod bits;
mod blocked;
mod classic;
pub mod sizing;
mod stored;

pub(crate) use bits::BitArray;
pub use blocked::BlockedFilter;
pub(crate) use blocked::Probes;

pub use classic::ClassicFilter;
pub(crate) use classic::KeyHasher;
pub(crate) use stored::VERSION;
