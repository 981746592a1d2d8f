//! Finds the attacks in captures, with no threshold.
//!
//! Start at [`triage`], which reads the [`captures`] twice. The first pass takes a sample, which is
//! denser during [`bursts`]. [`find`] looks in the sample for [`rises`] of traffic, and splits each
//! attack into vectors. The second pass [counts](count) every packet, so that the shares are the
//! same as a replay would give. [`findings`] presents the result.

mod bursts;
mod captures;
mod count;
mod find;
pub(crate) mod findings;
mod matching;
mod nearest;
mod rises;
mod sources;
#[cfg(test)]
mod tests;
mod tunnels;

pub(crate) use captures::Captures;
use count::Attack;
pub(crate) use count::Counted;
use nearest::NearMiss;
use tunnels::Tunnels;

use crate::Error;

pub(crate) struct Triage {
    /// The attacks, with the largest first.
    pub attacks: Vec<Attack>,
    pub attacks_left_out: usize,
    /// If there is no attack, what came nearest to one.
    pub nearest: Option<NearMiss>,
    pub packets: u64,
    /// The errors of the files that ended in damage. The packets before the damage still count.
    pub errors: Vec<Error>,
}

/// Finds and counts the attacks. In the second pass, any `watch` is called with each packet to a
/// target.
pub(crate) fn triage(
    captures: Captures<'_>,
    baseline: Captures<'_>,
    watch: Option<impl FnMut(Counted) + Send>,
) -> Triage {
    let mut errors = Vec::new();
    let (samples, packets) = captures.sample(&mut errors);
    let (ordinary, _) = baseline.sample(&mut errors);
    let tunnels = Tunnels::in_samples(samples.iter().chain(&ordinary));
    let outcome = find::attacks(
        &tunnels.judged_samples(samples),
        &tunnels.judged_samples(ordinary),
    );
    let attacks = if outcome.found.is_empty() {
        Vec::new()
    } else {
        count::count(outcome.found, captures, baseline, &tunnels, watch)
    };
    Triage {
        nearest: outcome.nearest.filter(|_| attacks.is_empty()),
        attacks,
        attacks_left_out: outcome.left_out,
        packets,
        errors,
    }
}
