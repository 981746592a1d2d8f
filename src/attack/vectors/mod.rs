//! Splits an attack into vectors, each with a rule that spares customers.

mod cluster;
mod names;
mod narrow;
mod scene;
pub(crate) use scene::{Baseline, Scene};

/// Catching one percent of the customers' packets is worth this many percent of the attack. So all
/// the drops together catch at most 0.8%.
const PRICE_OF_HARM: f64 = 125.0;
