//! Tells the copies of a packet, which several captures have, from the packet itself.
//!
//! Packets that look the same within one capture are not copies: they were sent twice. So a capture can
//! have one copy of each packet, and its second look-alike is a packet of its own.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::sighting::{CaptureId, MAX_SKEW_NANOS, Position, Sighting};

/// The packets of one channel that are remembered. In a faster stream, the clocks must be closer.
const MAX_RECENT: usize = 1 << 18;
/// A copy is compared with this many packets that start as it does.
const MAX_COMPARED: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Novelty {
    New,
    Copy,
    /// It is a copy that has more of the packet's bytes than the one at this position.
    LongerCopy(Position),
}

/// The recent packets of one channel.
#[derive(Default)]
pub(super) struct Copies {
    /// Each packet after its fingerprint, the oldest first.
    recent: VecDeque<(u64, Known)>,
    /// The one capture that all of `recent` are from. While that is so, `groups` is not needed and is empty.
    only_capture: Option<CaptureId>,
    groups: HashMap<u64, LookAlikes>,
}

/// The longest copy of a packet so far.
#[derive(Clone, Copy)]
struct Known {
    position: Position,
    captured_len: u32,
    data_hash: u32,
}

/// The recent packets that have one fingerprint.
#[derive(Default)]
struct LookAlikes {
    packets: VecDeque<Known>,
    /// How many have been forgotten, and so the number of the first of `packets`.
    forgotten: usize,
    /// For each capture, the number of the first packet of which it can still have a copy.
    next_by_capture: Vec<(CaptureId, usize)>,
}

impl Copies {
    /// Forgets all packets, to be ready for the next channel.
    pub fn clear(&mut self) {
        self.recent.clear();
        if !self.groups.is_empty() {
            // The table is replaced, since clearing it for each small channel would take as long as
            // its largest size.
            self.groups = HashMap::default();
        }
    }

    /// Takes the sightings of a channel in order of time.
    pub fn add(&mut self, sighting: &Sighting) -> Novelty {
        let position = sighting.position;
        let packet = Known {
            position,
            captured_len: sighting.captured_len,
            data_hash: sighting.data_hash,
        };
        self.forget_before(position.nanos.saturating_sub(MAX_SKEW_NANOS));
        if self.recent.is_empty() {
            self.only_capture = Some(position.capture);
        }
        if self
            .only_capture
            .take_if(|only| *only != position.capture)
            .is_some()
        {
            for &(fingerprint, earlier) in &self.recent {
                self.groups.entry(fingerprint).or_default().push(earlier);
            }
        }
        if self.only_capture.is_none() {
            let group = self.groups.entry(sighting.fingerprint).or_default();
            if let Some(copy) = group.take_copy(packet) {
                return copy;
            }
            group.push(packet);
        }
        self.recent.push_back((sighting.fingerprint, packet));
        Novelty::New
    }

    fn forget_before(&mut self, nanos: u64) {
        while let Some(&(fingerprint, oldest)) = self.recent.front()
            && (oldest.position.nanos < nanos || self.recent.len() >= MAX_RECENT)
        {
            self.recent.pop_front();
            if let Some(group) = self.groups.get_mut(&fingerprint) {
                group.packets.pop_front();
                group.forgotten += 1;
                if group.packets.is_empty() {
                    self.groups.remove(&fingerprint);
                }
            }
        }
    }
}

impl LookAlikes {
    fn push(&mut self, packet: Known) {
        self.packets.push_back(packet);
        *self.next_of(packet.position.capture) = self.forgotten + self.packets.len();
    }

    /// `None` if the packet is a copy of none of these. Else the earliest one that fits is used up.
    fn take_copy(&mut self, packet: Known) -> Option<Novelty> {
        let capture = packet.position.capture;
        let first = (*self.next_of(capture)).saturating_sub(self.forgotten);
        let fits = |known: &Known| {
            let hashes = [known.data_hash, packet.data_hash];
            hashes[0] == hashes[1] || hashes.contains(&Sighting::NO_HASH)
        };
        let at = first
            + self
                .packets
                .range(first..)
                .take(MAX_COMPARED)
                .position(fits)?;
        *self.next_of(capture) = self.forgotten + at + 1;
        let known = &mut self.packets[at];
        Some(match packet.captured_len > known.captured_len {
            true => Novelty::LongerCopy(std::mem::replace(known, packet).position),
            false => Novelty::Copy,
        })
    }

    fn next_of(&mut self, capture: CaptureId) -> &mut usize {
        let all = &mut self.next_by_capture;
        let at = all.partition_point(|(known, _)| *known < capture);
        if all.get(at).is_none_or(|(known, _)| *known != capture) {
            all.insert(at, (capture, 0));
        }
        &mut all[at].1
    }
}
