//! Warns of receive and segmentation offload, under which many packets show as one long frame.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::base::log::warn;
use crate::base::sync::lock;
use crate::base::text::grouped;
use crate::host::links;

/// An Ethernet header with two VLAN tags, and the checksum that some cards keep.
const LINK_OVERHEAD: u32 = 14 + 8 + 4;
/// Frames up to the usual MTU are taken on trust, so that most blocks cost no system call.
const USUAL_MTU: u32 = 1500;
const PAUSE: Duration = Duration::from_secs(1);

/// The longest of some frames.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Longest {
    pub len: u32,
    pub interface_index: u32,
}

/// Clones share what they have warned of.
#[derive(Clone, Default)]
pub(super) struct OffloadWatch {
    checked: Option<Instant>,
    warned_of: Arc<Mutex<HashSet<u32>>>,
}

impl OffloadWatch {
    pub fn see(&mut self, frame: Longest) {
        if frame.len <= USUAL_MTU + LINK_OVERHEAD
            || self.checked.is_some_and(|time| time.elapsed() < PAUSE)
        {
            return;
        }
        self.checked = Some(Instant::now());
        if lock(&self.warned_of).contains(&frame.interface_index) {
            return;
        }
        let links = links::all().unwrap_or_default();
        let Some(link) = links
            .iter()
            .find(|link| link.index == frame.interface_index)
        else {
            return;
        };
        if frame.len > link.mtu.saturating_add(LINK_OVERHEAD)
            && lock(&self.warned_of).insert(link.index)
        {
            warn(format_args!(
                "{name} shows a frame of {len} bytes at an MTU of {mtu}, so offload merges packets, \
                 and counts of packets and floods are too low; \
                 `ethtool -K {name} gro off lro off tso off gso off` turns it off",
                name = link.name,
                len = grouped(frame.len),
                mtu = grouped(link.mtu),
            ));
        }
    }
}
