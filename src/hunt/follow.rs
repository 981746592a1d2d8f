//! The second pass, which records the packets that the leads of names point to.

use super::contents::{Contents, Part};
use super::coverage::Searched;
use super::leads::Leads;
use super::reading::{self, Visitor};
use super::recorder::Batch;
use super::search::{Shared, Tools};
use super::sighting::{Channel, Pair, Party};
use super::threads::Job;
use crate::packet::Side;

/// One thread's part in the pass.
pub(super) struct Follower<'a> {
    shared: &'a Shared<'a>,
    leads: &'a Leads,
    tools: Tools<'a>,
}

/// True if, after the first pass, a file may still have a packet that the leads point to.
pub(super) fn may_have_packets(leads: &Leads, file: u32, searched: &Searched) -> bool {
    leads.has_name_in(file) || searched.last_nanos().is_some_and(|last| leads.reach(last))
}

impl<'a> Follower<'a> {
    pub fn new(shared: &'a Shared<'a>, leads: &'a Leads) -> Self {
        Self {
            shared,
            leads,
            tools: shared.tools(),
        }
    }

    /// Returns what became of the file's parts, unless the index has spared reading it.
    pub fn follow(&mut self, job: Job, searched: &Searched) -> Option<Vec<Part>> {
        let (shared, leads, file) = (self.shared, self.leads, job.file);
        let is_spared = !leads.has_name_in(file)
            && shared
                .entry(file, &mut self.tools.entry)
                .is_some_and(|entry| {
                    let last_nanos = searched.last_nanos().unwrap_or(u64::MAX);
                    !leads.reach_among(last_nanos, entry.addresses(), |it| entry.has_address(it))
                });
        let is_in_window = |part: &Part| shared.plan.window.for_names().overlaps(&part.contents);
        (!is_spared && searched.parts.iter().any(is_in_window))
            .then(|| reading::read(shared.archive, job, shared.plan, self))
    }
}

impl Visitor for Follower<'_> {
    fn helper(&self) -> Self {
        Self::new(self.shared, self.leads)
    }

    fn batch(&mut self, mut batch: Batch<'_>) -> Contents {
        let (leads, policy) = (self.leads, self.shared.plan.policy);
        let Tools {
            layers: reader,
            recorder,
            ..
        } = &mut self.tools;
        reader.read(batch.frames, |layers| {
            // The first pass has recorded the frames that have a listed address.
            for layer in layers {
                layer.for_each_listed(policy, |at, _, _| batch.recorded.insert(layer.origin(at)));
            }
            for layer in layers {
                for at in &(leads.filter.candidates(layer.facts) & layer.packets) {
                    let headers = layer.facts.headers(at);
                    let nanos = batch.position(layer.origin(at)).nanos;
                    for side in Side::BOTH {
                        let sender = Party::sender(side);
                        let pair = Pair::followed(
                            headers.addresses[side],
                            headers.addresses[side.other()],
                        );
                        if leads.lead_to(pair, Channel::of(&headers, sender), nanos) {
                            recorder.record(&mut batch, layer, at, pair, sender);
                        }
                    }
                }
            }
        })
    }
}
