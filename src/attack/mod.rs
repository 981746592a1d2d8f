//! Floods and first sightings, in packet time. Nothing here reads a clock.

mod flood;
mod hits;
#[cfg(test)]
mod tests;
mod traffic;
mod window;

pub(crate) use flood::{Alert, FloodDetector, MAX_PACKETS_PER_SECOND, Rule, Thresholds};
pub(crate) use hits::{Hits, Sighting};
pub(crate) use traffic::Traffic;
