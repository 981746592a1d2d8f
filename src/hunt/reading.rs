//! Reads one file of the archive as batches of frames, be it a capture or a tar of captures.

use std::fs::File;
use std::io::{self, Read};
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::archive::{Archive, Kind, Member, may_hold_packets};
use super::contents::{Contents, Fate, Part};
use super::plan::Plan;
use super::provenance::is_evidence;
use super::recorder::Batch;
use super::sighting::CaptureId;
use super::threads::{Job, on_threads};
use crate::Result;
use crate::base::sync::lock;
use crate::base::text::grouped;
use crate::base::unpack::{Unpacked, for_each_file};
use crate::capture::{self, CaptureFiles};
use crate::names::GivenUp;
use crate::pipeline::turns::Turns;

/// A file that changed within this time has probably not been closed.
const STILL_WRITTEN: Duration = Duration::from_secs(60);
/// The most members of one tar that are searched.
const MAX_PARTS: usize = 1_000_000;

/// What is done with the captures of a file.
pub(super) trait Visitor: Send {
    /// A visitor for another thread that reads the same capture.
    fn helper(&self) -> Self;

    /// Returns what the batch holds.
    fn batch(&mut self, batch: Batch<'_>) -> Contents;

    /// Returns the counts of the messages in the capture whose names could not be read.
    fn end_capture(&mut self) -> GivenUp {
        GivenUp::default()
    }
}

/// Returns what became of each part of the file.
pub(super) fn read(
    archive: &Archive,
    job: Job,
    plan: &Plan<'_>,
    visitor: &mut impl Visitor,
) -> Vec<Part> {
    let member = &archive.members[job.file as usize];
    match member.kind() {
        Kind::Capture => vec![read_capture(member, job, plan, visitor)],
        Kind::Evidence => {
            let mut part = read_capture(member, job, plan, visitor);
            part.contents.cover_no_time();
            vec![part]
        }
        Kind::Tar => read_tar(member, job.file, plan, visitor),
        Kind::Other => {
            plan.bytes_done.fetch_add(member.len, Relaxed);
            vec![Part::unread("", Fate::Ignored)]
        }
    }
}

fn read_capture(member: &Member, job: Job, plan: &Plan<'_>, visitor: &mut impl Visitor) -> Part {
    let contents = Mutex::new(Contents::NONE);
    let outcome = read_on_threads(member, job, plan, visitor, &contents);
    let contents = lock(&contents).clone();
    let mut fate = fate_of(outcome, &member.path.display().to_string());
    let modified = member.path.metadata().and_then(|file| file.modified());
    if let Fate::Damaged(cause) = &mut fate
        && modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age < STILL_WRITTEN))
        && contents.packets > 0
        && member.copy_of_pipe.is_none()
    {
        *cause += " (it has just changed, so it may still be open)";
    }
    Part {
        suffix: String::new(),
        fate,
        contents,
        given_up: visitor.end_capture(),
    }
}

/// Reads a capture on the job's threads, and adds what it holds to `contents`. Returns whether the
/// capture was read to its end.
fn read_on_threads<V: Visitor>(
    member: &Member,
    job: Job,
    plan: &Plan<'_>,
    visitor: &mut V,
    contents: &Mutex<Contents>,
) -> Result<bool> {
    let capture = CaptureId {
        file: job.file,
        part: 0,
    };
    let mut captures = CaptureFiles::new();
    captures.add_file(&member.path)?;
    let bytes_read = captures.bytes_read();
    let (shared, turns) = (captures.into_shared(), Turns::default());
    let outcome = Mutex::new(Ok(true));
    let mut helpers = Vec::from_iter((1..job.threads).map(|_| visitor.helper()));
    let visitors = std::iter::once(visitor).chain(&mut helpers).collect();
    on_threads(visitors, |visitor: &mut V| {
        let mut own = Contents::NONE;
        let end = shared.for_each_portion(|portion| {
            plan.bytes_done
                .fetch_add(bytes_read.swap(0, Relaxed), Relaxed);
            if let Some(portion) = portion {
                let turn = turns.take(portion.number);
                let mut packets_before = portion.packets_before;
                for frames in portion.frames.batches() {
                    let mut batch = Batch::new(frames, capture, packets_before);
                    batch.turn = Some(&turn);
                    own.add(&visitor.batch(batch));
                    packets_before += frames.len() as u64;
                }
                if let Some(error) = portion.error {
                    return ControlFlow::Break(Err(error));
                }
            }
            match plan.stop.load(Relaxed) {
                true => ControlFlow::Break(Ok(false)),
                false => ControlFlow::Continue(()),
            }
        });
        lock(contents).add(&own);
        if let Some(early) = end.break_value() {
            *lock(&outcome) = early;
        }
    });
    lock(&outcome).clone()
}

fn read_tar(member: &Member, file: u32, plan: &Plan<'_>, visitor: &mut impl Visitor) -> Vec<Part> {
    let damaged = |suffix: &str, cause: String| Part::unread(suffix, Fate::Damaged(cause));
    let input = match File::open(&member.path) {
        Ok(input) => Counted(input, plan.bytes_done),
        Err(error) => return vec![damaged("", error.to_string())],
    };
    let mut parts = Vec::new();
    let walk = for_each_file("", input, |suffix, unpacked| {
        if plan.stop.load(Relaxed) {
            return ControlFlow::Break(Part::unread("", Fate::Interrupted));
        }
        if parts.len() == MAX_PARTS {
            let cause = format!(
                "it has over {} members, which is the limit; unpack it first",
                grouped(MAX_PARTS)
            );
            return ControlFlow::Break(damaged("", cause));
        }
        let part = parts.len() as u32;
        let capture = CaptureId { file, part };
        parts.push(match unpacked {
            Ok(unpacked) => read_member(suffix, unpacked, capture, plan, visitor),
            Err(error) => damaged(suffix, error.to_string()),
        });
        ControlFlow::Continue(())
    });
    parts.extend(walk.break_value());
    parts
}

fn read_member(
    suffix: &str,
    mut unpacked: Unpacked<'_>,
    capture: CaptureId,
    plan: &Plan<'_>,
    visitor: &mut impl Visitor,
) -> Part {
    if !may_hold_packets(Path::new(suffix), unpacked.start()) {
        return Part::unread(suffix, Fate::Ignored);
    }
    let mut start = Vec::new();
    match is_evidence(&mut unpacked, &mut start) {
        Ok(true) => return Part::unread(suffix, Fate::Ignored),
        Ok(false) => {}
        Err(error) => return Part::unread(suffix, Fate::Damaged(error.to_string())),
    }
    let whole = start.as_slice().chain(unpacked);
    let mut contents = Contents::NONE;
    let outcome = capture::for_each_batch_in(suffix, whole, plan.stop, |frames| {
        contents.add(&visitor.batch(Batch::new(frames, capture, contents.packets)));
    });
    Part {
        suffix: suffix.into(),
        fate: fate_of(outcome, suffix),
        contents,
        given_up: visitor.end_capture(),
    }
}

/// Turns the outcome of reading a capture into its fate. `outcome` says whether the capture was
/// read to its end. If its error starts with `name`, the name is left out.
fn fate_of(outcome: Result<bool>, name: &str) -> Fate {
    match outcome {
        Ok(true) => Fate::Read,
        Ok(false) => Fate::Interrupted,
        Err(error) => {
            let message = error.to_string();
            let cause = message.strip_prefix(&format!("{name}: "));
            Fate::Damaged(cause.unwrap_or(&message).into())
        }
    }
}

/// A file that adds the bytes that are read of it to a count.
struct Counted<'a>(File, &'a AtomicU64);

impl Read for Counted<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.0.read(buffer)?;
        self.1.fetch_add(len as u64, Relaxed);
        Ok(len)
    }
}
