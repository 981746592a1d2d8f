//! Finds the attacks in captures, with no threshold.
//!
//! A first pass takes a sample, in which the attacks and their vectors are [found](find). A second
//! [counts](count) every packet, so that the shares are those of a replay.

mod count;
mod find;
pub(crate) mod findings;
mod rises;
mod sources;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64};

pub(crate) use count::Counted;
use serde::Serialize;

use crate::attack::sample::{Sample, Sampler};
use crate::attack::{Seen, Vector};
use crate::base::address::IpRange;
use crate::capture::CaptureFiles;
use crate::packet::{Facts, Wanted};
use crate::{Error, Result, Timestamp};

/// Half of what the sample may hold.
const SAMPLES: usize = 150_000;

#[derive(Debug, Serialize)]
pub(crate) struct Attack {
    pub target: IpRange,
    pub start: Timestamp,
    pub end: Timestamp,
    /// All that the target got from `start` to `end`.
    pub packets: u64,
    pub bytes: u64,
    /// Of those packets. Beyond 200,000 it is an estimate.
    pub sources: u64,
    pub packets_per_second: u64,
    pub bits_per_second: u64,
    pub vectors: Vec<Vector>,
    /// The share of the packets that any vector matches.
    pub covered_share: f64,
    /// Why the sources look forged, if they do.
    pub forged: Option<&'static str>,
    /// The baseline has too few packets to the target, so the rules were tried on other hosts' traffic.
    #[serde(skip)]
    pub has_borrowed_baseline: bool,
    /// Of the vectors' packets.
    #[serde(skip)]
    pub samples: Vec<Sample>,
}

pub(crate) struct Triage {
    /// The largest first.
    pub attacks: Vec<Attack>,
    pub attacks_left_out: usize,
    pub packets: u64,
    /// The files that ended in damage, whose earlier packets count.
    pub errors: Vec<Error>,
}

/// Files that can be read twice.
#[derive(Clone, Copy)]
pub(crate) struct Captures<'a> {
    pub paths: &'a [PathBuf],
    pub decap: bool,
    /// For a progress bar. Relaxed, since it is only a count.
    pub bytes_done: &'a AtomicU64,
}

impl Captures<'_> {
    /// Gives `each` the facts of every batch. A frame without a time gets that of the last.
    fn read(self, mut each: impl FnMut(&Facts)) -> Vec<Error> {
        let wanted = Wanted {
            headers: true,
            ..Wanted::default()
        };
        let mut facts = Facts::new(self.decap);
        let mut nanos = 0;
        let mut read_file = |path: &PathBuf| -> Result<bool> {
            let mut file = CaptureFiles::new();
            file.add_file(path)?;
            file.for_each_batch(self.bytes_done, &AtomicBool::new(false), |frames| {
                facts.parse(frames, wanted, nanos);
                nanos = facts.latest_nanos;
                each(&facts);
            })
        };
        self.paths
            .iter()
            .filter_map(|path| read_file(path).err())
            .collect()
    }

    /// The sample in order of time, and how many frames there were.
    fn sample(self, errors: &mut Vec<Error>) -> (Vec<Sample>, u64) {
        let mut sampler = Sampler::new(SAMPLES);
        let mut frames = 0;
        errors.extend(self.read(|facts| {
            frames += facts.len() as u64;
            for (second, run) in facts.seconds() {
                sampler.offer_all(second, run.len(), |at| {
                    let position = run.start + at;
                    (!facts.skipped.contains(position)).then(|| Seen::at(facts, position))
                });
            }
        }));
        let mut samples = sampler.finish();
        samples.sort_by_key(|sample| sample.packet.nanos);
        (samples, frames)
    }
}

/// `watch` is shown each packet to a target, in the second pass.
pub(crate) fn triage(
    captures: Captures<'_>,
    baseline: Captures<'_>,
    watch: impl FnMut(Counted),
) -> Triage {
    let mut errors = Vec::new();
    let (samples, packets) = captures.sample(&mut errors);
    let (ordinary, _) = baseline.sample(&mut errors);
    let (found, attacks_left_out) = find::attacks(&samples, &ordinary);
    let attacks = if found.is_empty() {
        Vec::new()
    } else {
        count::count(found, captures, baseline, watch)
    };
    Triage {
        attacks,
        attacks_left_out,
        packets,
        errors,
    }
}
