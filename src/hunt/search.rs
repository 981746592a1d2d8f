//! The first pass: it records the packets of listed addresses, gathers the leads of listed names, and
//! fills the index.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use super::archive::{Archive, Kind};
use super::contents::{Contents, Fate, Part};
use super::coverage::Searched;
use super::evidence::Evidence;
use super::index::{Entry, EntryBuffer, Gathered, Index, Stamp};
use super::layers::{Layer, LayerReader};
use super::leads::Gathering;
use super::plan::Plan;
use super::reading::{self, Visitor};
use super::recorder::{Batch, Recorder};
use super::sighting::{Pair, Party, Sighting};
use super::spool::Spool;
use super::threads::Job;
use crate::base::keys;
use crate::base::sync::lock;
use crate::names::{GivenUp, NameReader};

/// What the threads of both passes share.
pub(super) struct Shared<'a> {
    pub plan: &'a Plan<'a>,
    pub archive: &'a Archive,
    pub index: Option<Index>,
    pub sightings: Spool<Sighting>,
    pub evidence: Evidence,
}

/// What each thread of either pass keeps from file to file.
pub(super) struct Tools<'a> {
    pub layers: LayerReader,
    pub recorder: Recorder<'a>,
    pub entry: EntryBuffer,
}

impl Shared<'_> {
    pub fn tools(&self) -> Tools<'_> {
        Tools {
            layers: LayerReader::new(self.plan.policy),
            recorder: Recorder {
                window: self.plan.window,
                sightings: self.sightings.writer(),
                frames: self.plan.evidence.map(|_| self.evidence.frame_saver()),
            },
            entry: EntryBuffer::default(),
        }
    }

    /// The index, if the file can have an entry in it, and the file's stamp.
    fn index_for(&self, file: u32) -> Option<(&Index, Stamp)> {
        let member = &self.archive.members[file as usize];
        let index = self
            .index
            .as_ref()
            .filter(|_| member.copy_of_pipe.is_none())?;
        Some((index, Stamp::of(&member.path.metadata().ok()?)))
    }

    /// Returns `None` if there is no entry for the file as it is now.
    pub fn entry<'b>(&self, file: u32, buffer: &'b mut EntryBuffer) -> Option<Entry<'b>> {
        let (index, stamp) = self.index_for(file)?;
        index.entry(&self.archive.members[file as usize].path, stamp, buffer)
    }
}

/// One thread's search of one file after another.
pub(super) struct Searcher<'a> {
    shared: &'a Shared<'a>,
    leads: &'a Mutex<Gathering>,
    tools: Tools<'a>,
    /// The helpers of this searcher share this state.
    file_state: Arc<Mutex<FileState>>,
    /// True if a list has names. Otherwise no payload is looked at.
    seeks_names: bool,
    /// True if the file that is being read has no entry in the index yet.
    is_gathering: bool,
}

/// The state that grows while a file is read. Each part is made when it is first needed.
#[derive(Default)]
struct FileState {
    names: Option<NameReader>,
    gathered: Option<Gathered>,
}

impl<'a> Searcher<'a> {
    pub fn new(shared: &'a Shared<'a>, leads: &'a Mutex<Gathering>) -> Self {
        Self {
            shared,
            leads,
            tools: shared.tools(),
            file_state: Arc::default(),
            seeks_names: shared.plan.policy.names().has_blocked(),
            is_gathering: false,
        }
    }

    pub fn search(&mut self, job: Job) -> Searched {
        let Shared { plan, archive, .. } = self.shared;
        let member = &archive.members[job.file as usize];
        if plan.stop.load(Relaxed) {
            return Searched::read(vec![Part::unread("", Fate::Interrupted)]);
        }
        // The stamp is taken first, so that a change during the reading makes the entry stale.
        let mut index = self.shared.index_for(job.file);
        let entry = index
            .and_then(|(index, stamp)| index.entry(&member.path, stamp, &mut self.tools.entry));
        if let Some(entry) = entry.filter(|entry| entry.has_names() || !self.seeks_names) {
            let window = match self.seeks_names {
                true => plan.window.for_names(),
                false => plan.window,
            };
            let is_in_window = |part: &Part| window.overlaps(&part.contents);
            if !entry.parts.iter().any(is_in_window) || !entry.has_indicator(plan.policy) {
                plan.bytes_done.fetch_add(member.len, Relaxed);
                return Searched::by_index(entry.parts);
            }
            index = None;
        }
        self.is_gathering = index.is_some();
        let parts = reading::read(archive, job, plan, self);
        if let Some((index, stamp)) = index {
            let mut state = lock(&self.file_state);
            let gathered = state.gathered.get_or_insert_with(Gathered::new);
            // An entry would make evidence count in a hunt that doesn't name it.
            if is_worth_an_entry(&parts) && member.kind() != Kind::Evidence {
                index.store(&member.path, stamp, &parts, gathered, self.seeks_names);
            }
            gathered.clear();
        }
        Searched::read(parts)
    }
}

/// True for a capture or a tar that was read to its end.
fn is_worth_an_entry(parts: &[Part]) -> bool {
    parts.iter().all(|part| match part.fate {
        Fate::Read => true,
        Fate::Ignored => !part.suffix.is_empty(),
        Fate::Damaged(_) | Fate::Interrupted => false,
    })
}

impl Visitor for Searcher<'_> {
    fn helper(&self) -> Self {
        Self {
            file_state: Arc::clone(&self.file_state),
            is_gathering: self.is_gathering,
            ..Self::new(self.shared, self.leads)
        }
    }

    fn batch(&mut self, mut batch: Batch<'_>) -> Contents {
        let plan = self.shared.plan;
        let Tools {
            layers: reader,
            recorder,
            ..
        } = &mut self.tools;
        reader.read(batch.frames, |layers| {
            for layer in layers {
                layer.for_each_listed(plan.policy, |at, side, listed| {
                    let pair = Pair::new(listed, layer.facts.addresses(at)[side.other()]);
                    let sender = Party::sender(side);
                    recorder.record(&mut batch, layer, at, pair, sender);
                });
            }
            // A hello may span batches, so its pieces must come in the order of capture.
            if let Some(turn) = batch.turn.filter(|_| self.seeks_names) {
                turn.wait();
            }
            let FileState { names, gathered } = &mut *lock(&self.file_state);
            let mut gathered = self
                .is_gathering
                .then(|| gathered.get_or_insert_with(Gathered::new));
            for layer in layers {
                if let Some(gathered) = &mut gathered {
                    gathered.add(layer);
                }
                if self.seeks_names {
                    let names = names.get_or_insert_with(|| NameReader::new(keys::random_seed()));
                    read_names(names, &batch, layer, plan, self.leads, &mut gathered);
                }
            }
        })
    }

    fn end_capture(&mut self) -> GivenUp {
        let names = &mut lock(&self.file_state).names;
        names.as_mut().map(NameReader::finish).unwrap_or_default()
    }
}

fn read_names(
    reader: &mut NameReader,
    batch: &Batch<'_>,
    layer: &Layer<'_>,
    plan: &Plan<'_>,
    leads: &Mutex<Gathering>,
    gathered: &mut Option<&mut Gathered>,
) {
    reader.read(layer.facts, layer.frames, &mut |sighting| {
        if let Some(gathered) = gathered {
            gathered.add_name(sighting.name);
        }
        if let Some(listing) = plan.policy.names().find(sighting.name.as_bytes()) {
            let position = batch.position(layer.origin(sighting.position));
            if plan.window.for_names().contains(position.nanos) {
                lock(leads).add(sighting, listing, position, plan.window);
            }
        }
    });
}
