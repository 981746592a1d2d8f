//! Which of our hosts had contact with an indicator: in an archive of captures, or with [`grep`] in logs.
//!
//! ```text
//! files ─search─▶ sightings ─sort─▶ tally: copies, exchanges, hits ─sort─▶ ranking ─▶ rows, words, report
//!           └─▶ leads of names ─follow─▶ more sightings
//! ```
//!
//! Start at [`hunt`], which runs these steps.
//!
//! Threads search the files side by side, and write down each packet that has an indicator. All else is worked
//! out from those in sorted order. So the order of the files doesn't matter, and a `spool` bounds the memory.

mod archive;
mod contents;
mod copies;
mod coverage;
mod evidence;
mod exchange;
mod findings;
mod follow;
pub(crate) mod grep;
mod hit;
mod index;
mod indicator;
mod layers;
mod leads;
mod pair_filter;
mod plan;
mod provenance;
mod ranking;
mod reading;
mod recorder;
mod report;
mod rows;
mod search;
mod service;
mod sighting;
mod spool;
mod tally;
#[cfg(test)]
mod tests;
mod tftp;
mod threads;
mod unsearched;
mod words;

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

pub(crate) use archive::Archive;
use coverage::{Coverage, Searched};
use evidence::Evidence;
pub(crate) use findings::Findings;
use follow::Follower;
use index::Index;
use leads::Leads;
pub(crate) use plan::{Plan, Window};
use ranking::Ranking;
use search::{Searcher, Shared};
use spool::Spool;
use tally::Tally;
use threads::{Job, for_each_file};

use crate::Result;
use crate::base::sync::lock;

/// Searches an archive. This fails only if a temporary file does. Anything wrong with the archive
/// is part of the findings.
pub(crate) fn hunt<'a>(archive: &'a Archive, plan: &'a Plan<'a>) -> Result<Findings<'a>> {
    let temporary = std::env::temp_dir();
    let shared = Shared {
        plan,
        archive,
        index: plan.index.map(Index::new),
        sightings: Spool::new(temporary.clone()),
        evidence: Evidence::new(&temporary, plan.evidence),
    };
    let gathering = Mutex::default();
    let all_files = (0..archive.members.len() as u32).collect();
    let new_searcher = || Searcher::new(&shared, &gathering);
    let outcomes = for_each_file(archive, all_files, new_searcher, Searcher::search);
    let mut searched = Vec::from_iter(outcomes.into_iter().map(|(_, searched)| searched));
    let gathering = std::mem::take(&mut *lock(&gathering));
    let names_left_out = gathering.left_out;
    let (leads, name_hits) = gathering.finish();
    follow_leads(&shared, &leads, &mut searched);
    let coverage = Coverage::new(archive, searched);
    if let Some(index) = &shared.index {
        index.remove_gone(archive);
    }

    let (mut sightings, mut evidence) = (shared.sightings, shared.evidence);
    let mut ranking = Ranking::new(&temporary);
    let ledger = (plan.evidence.is_some() || plan.has_report).then(|| evidence.ledger());
    let mut tally = Tally::new(plan.window, &leads, name_hits, ranking.ranker(), ledger);
    for (sighting, _) in sightings.sorted() {
        tally.add(&sighting);
    }
    let packets = tally.finish();
    sightings.check()?;
    Ok(Findings {
        plan,
        files: coverage.files(plan.policy.names().has_blocked()),
        contents: coverage.total(),
        gaps: coverage.gaps(plan.window),
        coverage,
        overview: ranking.overview()?,
        ranking,
        evidence,
        packets,
        names_left_out,
    })
}

/// Reads the files again that may have the connections of listed names.
fn follow_leads(shared: &Shared<'_>, leads: &Leads, searched: &mut [Searched]) {
    let Shared { archive, plan, .. } = shared;
    let files = (0..).zip(&*searched);
    let files = files.filter(|&(file, searched)| follow::may_have_packets(leads, file, searched));
    let files = Vec::from_iter(files.map(|(file, _)| file));
    if files.is_empty() {
        return;
    }
    // The bar of progress goes back by what is read again.
    let len = files
        .iter()
        .map(|&file| archive.members[file as usize].len)
        .sum();
    plan.bytes_done
        .store(plan.bytes_done.load(Relaxed).saturating_sub(len), Relaxed);
    let follow =
        |follower: &mut Follower<'_>, job: Job| follower.follow(job, &searched[job.file as usize]);
    for (file, parts) in for_each_file(archive, files, || Follower::new(shared, leads), follow) {
        if let Some(parts) = parts {
            searched[file as usize].add_reading(parts);
        }
    }
}
