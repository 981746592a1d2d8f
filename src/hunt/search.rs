//! One thread's search of one file after another.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::archive::Member;
use super::evidence::Run;
use super::hit::{Hit, Pair};
use super::index::{Contents, Gathered, Stamp};
use super::sighting::{Party, Position, Sighting};
use super::table::Hits;
use super::{Hunt, Pass};
use crate::Result;
use crate::base::error::Context;
use crate::base::sync::lock;
use crate::base::time::UNKNOWN_NANOS;
use crate::capture::{CaptureFiles, Frame};
use crate::judge::{BatchJudge, Judged, Settings};
use crate::packet::{Frames, Positions, Side, Wanted, headers::Headers};
use crate::policy::{Cause, Match, PolicyHandle, Verdict};

/// A thread hands its hits over after this many of their packets, and at the end of each file.
const MAX_HELD_PACKETS: usize = 1 << 15;
/// A file that changed this lately has probably not been closed.
const STILL_WRITTEN: Duration = Duration::from_secs(60);

/// What became of one file.
#[derive(Debug)]
pub(super) struct Searched {
    pub outcome: Outcome,
    pub contents: Contents,
    pub hit_packets: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Read,
    SkippedByIndex,
    Ignored,
    /// What came before the damage counts.
    Damaged(String),
    Interrupted,
}

pub(super) struct Searcher<'a> {
    hunt: &'a Hunt<'a>,
    pass: Pass,
    judge: BatchJudge,
    hits: Hits,
    /// The time and the sender of each packet in `hits`.
    times: Vec<(u64, Party)>,
    evidence: Run,
    /// Made for the first file that has no entry in the index.
    gathered: Option<Gathered>,
}

impl<'a> Searcher<'a> {
    pub fn new(hunt: &'a Hunt<'a>, pass: Pass) -> Self {
        let settings = Settings {
            judged: Match::Either,
            decap: hunt.plan.decap,
            wanted: Wanted {
                headers: true,
                tunnels: !hunt.plan.decap,
                ..Wanted::default()
            },
        };
        let policy = PolicyHandle::new(hunt.plan.policy.clone());
        Self {
            hunt,
            pass,
            judge: BatchJudge::new(&policy, settings),
            hits: Hits::default(),
            times: Vec::new(),
            evidence: Run::default(),
            gathered: None,
        }
    }

    /// `file` is its position in the archive.
    pub fn search(&mut self, file: u32) -> Searched {
        let member = &self.hunt.archive.members[file as usize];
        let mut searched = Searched {
            outcome: Outcome::Read,
            contents: Contents::NONE,
            hit_packets: 0,
        };
        searched.outcome = self
            .search_member(member, file, &mut searched)
            .unwrap_or_else(|error| Outcome::Damaged(describe(&error, member)));
        self.hand_over_hits();
        if matches!(searched.outcome, Outcome::SkippedByIndex | Outcome::Ignored) {
            self.hunt.plan.bytes_done.fetch_add(member.len, Relaxed);
        }
        searched
    }

    fn search_member(
        &mut self,
        member: &Member,
        file: u32,
        searched: &mut Searched,
    ) -> Result<Outcome> {
        let plan = self.hunt.plan;
        if plan.stop.load(Relaxed) {
            return Ok(Outcome::Interrupted);
        }
        // Taken first, so that a change during the reading makes the entry stale.
        let stamp = Stamp::of(&member.path.metadata().at(member.path.display())?);
        let index = self
            .hunt
            .index
            .as_ref()
            .filter(|_| member.copy_of_pipe.is_none() && self.pass == Pass::First);
        let known = index.and_then(|index| index.ask(&member.path, stamp, plan.policy));
        match &known {
            Some(known) if !known.has_listed_address || !plan.window.overlaps(known.contents) => {
                searched.contents = known.contents;
                return Ok(Outcome::SkippedByIndex);
            }
            None if member.is_something_else() => return Ok(Outcome::Ignored),
            _ => {}
        }
        let index = index.filter(|_| known.is_none());
        let mut gathered = index.map(|_| self.gathered.take().unwrap_or_else(Gathered::new));
        let mut captures = CaptureFiles::new();
        captures.add_file(&member.path)?;
        let mut judged = self.judge.new_judged();
        let is_whole = captures.for_each_batch(plan.bytes_done, plan.stop, |frames| {
            self.judge.judge(frames, UNKNOWN_NANOS, &mut judged);
            self.search_batch(&judged, frames, file, searched);
            if let Some(gathered) = &mut gathered {
                gathered.add(&judged.facts);
            }
        })?;
        if !is_whole {
            return Ok(Outcome::Interrupted);
        }
        if let Some((index, mut gathered)) = index.zip(gathered) {
            index.store(&member.path, stamp, searched.contents, &mut gathered);
            gathered.clear();
            self.gathered = Some(gathered);
        }
        Ok(Outcome::Read)
    }

    fn search_batch(
        &mut self,
        judged: &Judged,
        frames: Frames<'_>,
        file: u32,
        searched: &mut Searched,
    ) {
        let facts = &*judged.facts;
        for at in &judged.blocked {
            let position = Position {
                nanos: if facts.untimed.contains(at) {
                    UNKNOWN_NANOS
                } else {
                    facts.nanos[at]
                },
                file,
                frame: searched.contents.packets + at as u64 + 1,
            };
            if self.hunt.plan.window.contains(position.nanos) {
                self.add_hit(
                    &frames.get(at),
                    &facts.headers(at),
                    judged.cause(at),
                    position,
                );
                searched.hit_packets += 1;
            }
        }
        let is_undecoded = |&at: &usize| Verdict::of_skipped(facts.skips[at]) == Verdict::Undecoded;
        let mut batch = Contents {
            packets: frames.len() as u64,
            undecoded: facts.skipped.into_iter().filter(is_undecoded).count() as u64,
            in_tunnels: facts.tunnels.len() as u64,
            ..Contents::NONE
        };
        for at in &Positions::all(facts.len()).without(facts.untimed) {
            batch.first_nanos = batch.first_nanos.min(facts.nanos[at]);
            batch.last_nanos = batch.last_nanos.max(facts.nanos[at]);
        }
        searched.contents.add(batch);
        if self.times.len() >= MAX_HELD_PACKETS {
            self.hand_over_hits();
        }
        if self.evidence.is_full() {
            self.hand_over_evidence();
        }
    }

    fn add_hit(&mut self, frame: &Frame<'_>, headers: &Headers, cause: Cause, position: Position) {
        let [source, destination] = headers.addresses;
        let from_listed = cause.blocks_side(Side::Source).then_some((
            Party::Listed,
            Pair {
                listed: source,
                host: destination,
            },
        ));
        let to_listed =
            (cause.blocks_side(Side::Destination) && source != destination).then_some((
                Party::Host,
                Pair {
                    listed: destination,
                    host: source,
                },
            ));
        for (sender, pair) in from_listed.into_iter().chain(to_listed) {
            let sighting = Sighting::of(headers, sender, position, frame.wire_len);
            let known = self.hits.entry(pair).and_modify(|hit| hit.add(&sighting));
            known.or_insert_with(|| Box::new(Hit::new(&sighting)));
        }
        let sender = if from_listed.is_some() {
            Party::Listed
        } else {
            Party::Host
        };
        self.times.push((position.nanos, sender));
        if self.hunt.spool.is_some() && self.pass == Pass::First {
            self.evidence.add(position, frame);
        }
    }

    fn hand_over_hits(&mut self) {
        lock(&self.hunt.table).take(&mut self.hits);
        let mut timeline = lock(&self.hunt.timeline);
        for (nanos, sender) in self.times.drain(..) {
            if nanos != UNKNOWN_NANOS && self.pass == Pass::First {
                timeline.add(nanos, sender as usize, 1);
            }
        }
    }

    pub fn hand_over_evidence(&mut self) {
        if let Some(spool) = &self.hunt.spool {
            lock(spool).take(&mut self.evidence);
        }
    }
}

/// The error without the path that it starts with.
fn describe(error: &crate::Error, member: &Member) -> String {
    let message = error.to_string();
    let cause = message
        .strip_prefix(&format!("{}: ", member.path.display()))
        .unwrap_or(&message);
    let modified = member.path.metadata().and_then(|file| file.modified());
    let is_recent = modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age < STILL_WRITTEN));
    match is_recent && member.copy_of_pipe.is_none() {
        true => format!("{cause} (it has just changed, so it may still be open)"),
        false => cause.into(),
    }
}
