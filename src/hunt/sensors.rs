//! Works out how many sensors' packets were merged into one capture.
//!
//! A merged file seldom says so: `mergecap` even joins the sensors' interfaces into one. And one
//! repeated packet proves nothing, since it may have been sent twice. So each distinct packet of a
//! channel gives a vote, which is the number of its sightings that can't be retransmissions.

use itertools::Itertools;

use super::sighting::{CaptureId, MAX_SKEW_NANOS, Party, Sighting};
use crate::base::time::UNKNOWN_NANOS;

/// A packet that comes more often than this is part of a flood or a loop.
const MAX_SENSORS: usize = 4;
/// A sender waits longer than this before it sends a packet again.
const MIN_RETRY_NANOS: u64 = 10_000_000;

/// What the sightings of a channel show about a capture that was merged.
#[derive(Clone, Copy)]
pub(super) struct Merged {
    pub sensors: usize,
    /// For each [`Party`], whether it gave its packets different serials.
    changes_serial: [bool; 2],
    /// The longest time between the sightings of one transmission on one link.
    skew_nanos: u64,
}

impl Merged {
    /// How far apart two sightings of this packet on one link may be, and still be of one
    /// transmission.
    pub fn max_gap_nanos(self, sighting: &Sighting) -> u64 {
        let by_serial = match sighting.serial {
            Sighting::NO_SERIAL => 0,
            _ if self.changes_serial[sighting.sender() as usize] => MAX_SKEW_NANOS,
            _ => MIN_RETRY_NANOS,
        };
        // The other packets show the skew, and queues between the sensors make it vary.
        by_serial.max(2 * self.skew_nanos)
    }

    /// Takes the highest number that a third of the votes reach. That allows for a sensor that sees
    /// only one direction. The sightings must be sorted by their identity, and then by time.
    fn by_vote(sightings: &[&Sighting]) -> Option<Self> {
        let changes_serial = [Party::Listed, Party::Host].map(|party| {
            let sent = sightings.iter().filter(|it| it.sender() == party);
            let serials = sent.map(|it| it.serial);
            !serials.filter(|&it| it != Sighting::NO_SERIAL).all_equal()
        });
        let mut merged = Self {
            sensors: 1,
            changes_serial,
            skew_nanos: 0,
        };
        let packets = sightings.chunk_by(|a, b| identity(a) == identity(b));
        let votes = packets.filter_map(|same| vote(same, merged.max_gap_nanos(same[0])));
        let votes = votes.sorted_unstable().collect_vec();
        merged.sensors = votes.get(2 * votes.len() / 3)?.sensors;
        merged.skew_nanos = votes.iter().map(|vote| vote.skew_nanos).max()?;
        (merged.sensors > 1).then_some(merged)
    }
}

/// Returns the captures that hold several sensors' sightings of a channel.
pub(super) fn merged_captures(sightings: &[Sighting]) -> Vec<(CaptureId, Merged)> {
    if sightings.len() < 2 {
        return Vec::new();
    }
    let mut sorted = Vec::from_iter(sightings);
    sorted.sort_unstable_by_key(|it| (it.position.capture, identity(it), it.position.nanos));
    let captures = sorted.chunk_by(|a, b| a.position.capture == b.position.capture);
    captures
        .filter_map(|capture| Some((capture[0].position.capture, Merged::by_vote(capture)?)))
        .collect()
}

fn identity(sighting: &Sighting) -> (u64, u32) {
    (sighting.fingerprint, sighting.serial)
}

/// What the sightings of one packet show.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Vote {
    sensors: usize,
    skew_nanos: u64,
}

/// Returns `None` if the sightings can't tell one sensor from several.
fn vote(same: &[&Sighting], max_gap: u64) -> Option<Vote> {
    let first = same[0];
    let gap = |a: &Sighting, b: &Sighting| b.position.nanos - a.position.nanos;
    let is_timed = |it: &Sighting| it.position.nanos != UNKNOWN_NANOS;
    let has_same_data = |a: &Sighting, b: &Sighting| {
        a.data_hash == b.data_hash || [a.data_hash, b.data_hash].contains(&Sighting::NO_HASH)
    };
    let transmissions =
        same.chunk_by(|a, b| is_timed(b) && gap(a, b) <= max_gap && has_same_data(a, b));
    let copies = transmissions.map(<[_]>::len).min()?;
    let soon_after = same
        .iter()
        .take_while(|it| gap(first, it) <= MAX_SKEW_NANOS);
    let links = match same.len() {
        1 => 1,
        _ => soon_after.map(|it| it.link_hash).unique().count(),
    };
    let (sensors, skew_nanos) = match copies.max(links) {
        sensors @ 2..=MAX_SENSORS => (sensors, gap(first, same[copies - 1])),
        _ if first.serial == Sighting::NO_SERIAL => return None,
        _ => (1, 0),
    };
    Some(Vote {
        sensors,
        skew_nanos,
    })
}
