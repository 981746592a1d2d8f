//! Finds the listed names in judged batches, on the thread that judged them, and packs them for the watcher.

use std::net::SocketAddr;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::{Clock, Options};
use crate::base::sync::lock;
use crate::judge::Judged;
use crate::names::{GivenUp, NameReader, SeenIn, Sighting};
use crate::packet::Frames;

/// A parcel is sent once its listed names take this much memory.
const FULL_BYTES: usize = 64 << 10;
/// On a live link, a batch may add names only up to this size. That bounds the memory of the
/// watcher's queue, which never makes the source wait.
const MAX_LIVE_BYTES: usize = 4 * FULL_BYTES;

/// Looks for listed names. Clones share one reader, so the threads of a replay must use theirs
/// in the order of capture. The lock is therefore never waited for.
#[derive(Clone)]
pub(super) struct NameSearch {
    /// The reader is made when a list first has a name.
    reader: Arc<Mutex<Option<NameReader>>>,
    seed: u64,
    is_live: bool,
}

impl NameSearch {
    pub fn new(options: &Options) -> Self {
        Self {
            reader: Arc::default(),
            seed: options.seed,
            is_live: options.clock == Clock::System,
        }
    }

    /// Adds the listed names in a batch to `listed`, and returns what was given up meanwhile.
    pub fn search(&self, judged: &Judged, frames: Frames<'_>, listed: &mut ListedNames) -> GivenUp {
        let mut reader = lock(&self.reader);
        let reader = reader.get_or_insert_with(|| match self.is_live {
            true => NameReader::for_live_link(self.seed),
            false => NameReader::new(self.seed),
        });
        let table = judged.policy.names();
        let mut given_up = GivenUp::default();
        reader.read(&judged.facts, frames, &mut |sighting| {
            if !table.contains(sighting.name.as_bytes()) {
                return;
            }
            match self.is_live && listed.len_bytes() >= MAX_LIVE_BYTES {
                true => given_up.over_limit += 1,
                false => listed.push(sighting),
            }
        });
        given_up += reader.take_given_up();
        given_up
    }

    /// The last clone to finish gives up the unfinished messages.
    pub fn finish(self) -> GivenUp {
        let last = Arc::into_inner(self.reader);
        let given_up = last.and_then(|reader| lock(&reader).as_mut().map(NameReader::finish));
        given_up.unwrap_or_default()
    }
}

/// Where and when a listed name was seen.
#[derive(Clone, Copy)]
pub(super) struct Visit {
    pub nanos: u64,
    pub protocol: u8,
    pub host: SocketAddr,
    pub server: SocketAddr,
    pub seen_in: SeenIn,
}

/// The listed names of a parcel, in the order of capture. Its memory is used again.
#[derive(Default)]
pub(super) struct ListedNames {
    text: String,
    /// Each visit with the place of its name in `text`.
    visits: Vec<(Range<usize>, Visit)>,
}

impl ListedNames {
    fn push(&mut self, sighting: &Sighting<'_>) {
        let start = self.text.len();
        self.text.push_str(sighting.name);
        let visit = Visit {
            nanos: sighting.nanos,
            protocol: sighting.protocol,
            host: SocketAddr::new(sighting.host, sighting.host_port),
            server: SocketAddr::new(sighting.server, sighting.server_port),
            seen_in: sighting.seen_in,
        };
        self.visits.push((start..self.text.len(), visit));
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, Visit)> {
        let visits = self.visits.iter();
        visits.map(|(place, visit)| (&self.text[place.clone()], *visit))
    }

    pub fn len(&self) -> usize {
        self.visits.len()
    }

    fn len_bytes(&self) -> usize {
        self.text.len() + size_of_val(&self.visits[..])
    }

    pub fn is_full(&self) -> bool {
        self.len_bytes() >= FULL_BYTES
    }

    pub fn clear(&mut self) {
        self.text.clear();
        self.visits.clear();
    }
}
