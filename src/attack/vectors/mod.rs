//! Splits an attack into vectors, each with a rule that spares customers.

mod cluster;
mod names;
mod scene;
pub(crate) use scene::{Baseline, Scene};
