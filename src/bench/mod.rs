//! Synthetic traffic, and the measurements of `bloomgate bench`.

pub(crate) mod backlog;
mod example;
mod expected;
mod link;
mod machine;
mod player;
mod results;
mod rig;
mod search;
mod stages;
mod traffic;
mod workload;

pub(crate) use example::write_example;
pub(crate) use stages::{Settings, measure};
pub(crate) use traffic::{FloodKind, FrameSize, Generator, RECORDS_PER_FLUSH, Recipe};
pub(crate) use workload::Workload;
