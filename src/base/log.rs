//! Messages for the operator. They go to the `log` crate, so the library itself never prints.

use std::fmt::Display;

pub(crate) fn note(message: impl Display) {
    log::info!(target: "bloomgate", "{message}");
}

pub(crate) fn warn(message: impl Display) {
    log::warn!(target: "bloomgate", "{message}");
}
