//! Which of our hosts talked to a listed address: in an archive of captures, or with [`grep`] in logs.

mod archive;
mod evidence;
pub(crate) mod grep;
mod hit;
mod index;
pub(crate) mod report;
pub(crate) mod rows;
mod search;
mod sighting;
mod table;
#[cfg(test)]
mod tests;
pub(crate) mod words;

use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

pub(crate) use archive::Archive;
pub(crate) use evidence::Spool;
use hit::{Hit, Pair};
use index::{Contents, Index};
use search::{Outcome, Searched, Searcher};
use table::HitTable;
pub(crate) use table::MAX_HITS;

use crate::base::sync::lock;
use crate::base::time::UNKNOWN_NANOS;
use crate::capture::Damaged;
use crate::output::report::timeline::Timeline;
use crate::policy::Policy;

/// More would wait for the disk, and each holds its own buffers.
const MAX_THREADS: usize = 16;

/// The packets that count: from `since` on, and before `until`, in nanoseconds since 1970.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Window {
    pub since: Option<u64>,
    pub until: Option<u64>,
}

impl Window {
    fn is_open(self) -> bool {
        self.since.is_none() && self.until.is_none()
    }

    fn contains(self, nanos: u64) -> bool {
        self.is_open()
            || (self.since.unwrap_or(0)..self.until.unwrap_or(UNKNOWN_NANOS)).contains(&nanos)
    }

    fn overlaps(self, file: Contents) -> bool {
        self.since.is_none_or(|since| since <= file.last_nanos)
            && self.until.is_none_or(|until| file.first_nanos < until)
    }
}

/// What to look for, and how. The atomics are `Relaxed`, since they publish nothing else.
pub(crate) struct Plan<'a> {
    pub policy: &'a Policy,
    pub decap: bool,
    pub window: Window,
    pub index: Option<&'a Path>,
    pub max_hits: usize,
    /// Of the archive's files as they lie on the disk.
    pub bytes_done: &'a AtomicU64,
    pub stop: &'a AtomicBool,
}

#[derive(Debug, Default, serde::Serialize)]
pub(crate) struct Files {
    /// A damaged file counts if it gave a packet.
    pub read: u64,
    pub skipped_by_index: u64,
    pub ignored: Vec<String>,
    pub damaged: Vec<Damaged>,
    /// Those that an interruption left.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unread: Vec<String>,
}

pub(crate) struct Findings<'a> {
    plan: &'a Plan<'a>,
    archive: &'a Archive,
    /// The answered ones first.
    hits: Vec<(Pair, Box<Hit>)>,
    pub hits_left_out: u64,
    /// Of all hits, each counted once.
    pub packets: u64,
    /// Those packets by sender.
    timeline: Timeline<2>,
    /// Of all captures, whatever the window.
    contents: Contents,
    pub files: Files,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Pass {
    First,
    /// Of the files with a hit, after the first has found too many. See [`table`].
    Recount,
}

/// What the threads share.
struct Hunt<'a> {
    plan: &'a Plan<'a>,
    archive: &'a Archive,
    index: Option<Index>,
    table: Mutex<HitTable>,
    timeline: Mutex<Timeline<2>>,
    spool: Option<&'a Mutex<Spool>>,
}

/// `spool` gets the packets of all hits.
pub(crate) fn hunt<'a>(
    archive: &'a Archive,
    plan: &'a Plan<'a>,
    spool: Option<&Mutex<Spool>>,
) -> Findings<'a> {
    let hunt = Hunt {
        plan,
        archive,
        index: plan
            .index
            .map(|directory| Index::new(directory, plan.decap)),
        table: Mutex::new(HitTable::new(plan.max_hits)),
        timeline: Mutex::new(Timeline::new()),
        spool,
    };
    let mut searched = hunt.search_all((0..archive.members.len() as u32).collect(), Pass::First);
    let hits_left_out = lock(&hunt.table).choose();
    if hits_left_out.is_some() {
        let with_hits = searched
            .iter()
            .filter(|(_, searched)| searched.hit_packets > 0);
        plan.bytes_done.store(0, Relaxed);
        for (file, again) in
            hunt.search_all(with_hits.map(|&(file, _)| file).collect(), Pass::Recount)
        {
            searched[file as usize].1 = again;
        }
    }
    if let Some(index) = &hunt.index {
        index.remove_gone(archive);
    }
    let mut findings = Findings {
        plan,
        archive,
        hits: std::mem::replace(&mut *lock(&hunt.table), HitTable::new(0)).into_sorted(),
        hits_left_out: hits_left_out.unwrap_or(0),
        packets: 0,
        timeline: std::mem::replace(&mut lock(&hunt.timeline), Timeline::new()),
        contents: Contents::NONE,
        files: Files {
            ignored: archive.ignored.clone(),
            damaged: archive.unreadable.clone(),
            ..Files::default()
        },
    };
    for (file, searched) in searched {
        findings.add_file(archive.members[file as usize].name.clone(), searched);
    }
    findings.files.ignored.sort();
    findings.files.damaged.sort();
    findings
}

impl Hunt<'_> {
    /// Returns each file's position in the archive with what became of it, in order.
    fn search_all(&self, mut files: Vec<u32>, pass: Pass) -> Vec<(u32, Searched)> {
        // The largest first, so that the threads end together.
        files.sort_by_key(|&file| std::cmp::Reverse(self.archive.members[file as usize].len));
        let next = AtomicUsize::new(0);
        let all = Mutex::new(Vec::new());
        let work = || {
            let mut searcher = Searcher::new(self, pass);
            while let Some(&file) = files.get(next.fetch_add(1, Relaxed)) {
                let searched = searcher.search(file);
                lock(&all).push((file, searched));
            }
            searcher.hand_over_evidence();
        };
        std::thread::scope(|scope| {
            for _ in 1..crate::base::cpu::cores().min(MAX_THREADS).min(files.len()) {
                // Should a thread be refused, the others do its part.
                let _ = std::thread::Builder::new()
                    .name("hunt".into())
                    .spawn_scoped(scope, work);
            }
            work();
        });
        let mut all = std::mem::take(&mut *lock(&all));
        all.sort_by_key(|&(file, _)| file);
        all
    }
}

impl Findings<'_> {
    fn add_file(&mut self, path: String, searched: Searched) {
        self.packets += searched.hit_packets;
        self.contents.add(searched.contents);
        match searched.outcome {
            Outcome::Read => self.files.read += 1,
            Outcome::SkippedByIndex => self.files.skipped_by_index += 1,
            Outcome::Ignored => self.files.ignored.push(path),
            Outcome::Interrupted => self.files.unread.push(path),
            Outcome::Damaged(error) => {
                self.files.read += u64::from(searched.contents.packets > 0);
                self.files.damaged.push(Damaged { path, error });
            }
        }
    }

    pub fn has_hits(&self) -> bool {
        self.packets > 0
    }
}
