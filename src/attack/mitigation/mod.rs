//! `--mitigate`: which rules are in force against which floods, and for how long.

mod guard;
pub(crate) use guard::Services;
