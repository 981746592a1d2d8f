//! `bloomgate hunt`.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use super::Status;
use super::list_args::ListArgs;
use super::output_args::Output;
use super::values::time;
use crate::base::error::{Context, bail};
use crate::base::log::warn;
use crate::daemon::signals::{self, Hangup};
use crate::hunt::{self, Archive, Findings, Plan, Spool, Window};
use crate::output::{Content, console, refuse_overwrites};
use crate::{Error, Result};

/// Find which hosts talked to listed addresses, in captures
#[derive(clap::Args)]
#[command(mut_arg("match", |arg| arg.hide(true)))]
pub(super) struct Args {
    /// Captures, or directories that are searched to any depth (- is standard input)
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// Keep each capture's addresses here, so that later hunts open only the files with a hit
    #[arg(long, value_name = "DIR")]
    index: Option<PathBuf>,
    /// Only packets from this time on: 2026-05-04, "2026-05-04 10:30" (UTC), RFC 3339, or 7d for a week ago
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<u64>,
    /// Only packets before this time
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<u64>,
    #[command(flatten)]
    lists: ListArgs,
    /// Write a row for each hit: CSV when FILE ends in .csv, else JSON Lines (- is standard output)
    #[arg(long, value_name = "FILE", help_heading = "Outputs")]
    hits: Option<PathBuf>,
    /// Write the hits' packets as pcapng, in time order, each with its file and frame as a comment
    #[arg(long, value_name = "FILE", help_heading = "Outputs")]
    evidence: Option<PathBuf>,
    /// Write one self-contained HTML page
    #[arg(long, value_name = "FILE", help_heading = "Outputs")]
    report: Option<PathBuf>,
    /// Print the counts as JSON
    #[arg(long, help_heading = "Outputs")]
    json: bool,
}

pub(super) fn run(args: &Args) -> Result<Status> {
    if args
        .since
        .zip(args.until)
        .is_some_and(|(since, until)| since >= until)
    {
        bail!("--since must be before --until; a date stands for the start of its day");
    }
    let mut sources = args.lists.sources()?;
    let named = args.lists.inputs(&args.paths, &sources);
    let outputs: Vec<&Path> = [&args.hits, &args.evidence, &args.report]
        .into_iter()
        .filter_map(Option::as_deref)
        .collect();
    super::refuse_stdin_twice(&named)?;
    refuse_overwrites(&named, &outputs)?;
    let policy = args.lists.searched_for(&mut sources)?;
    let mut archive = Archive::find(&args.paths, args.index.as_deref())?;
    if let ([], [first, ..]) = (&archive.members[..], &archive.unreadable[..]) {
        bail!("{}: {}", first.path, first.error);
    }
    archive.leave_out_outputs(&outputs);
    let existing: Vec<&Path> = outputs
        .iter()
        .copied()
        .filter(|path| path.exists())
        .collect();
    refuse_overwrites(
        &Vec::from_iter(archive.members.iter().map(|member| member.path.as_path())),
        &existing,
    )?;

    if let Some(evidence) = args
        .evidence
        .as_deref()
        .filter(|path| archive.would_hold(path))
    {
        warn(format!(
            "{} is inside the archive, so the next hunt will count its packets again; move it out",
            evidence.display()
        ));
    }

    // A hunt may take long, so a wrong name is found out first.
    signals::survive_file_size_limit()?;
    let files = Outputs {
        hits: Output::open(&args.hits, Content::Lines)?,
        evidence: Output::open(&args.evidence, Content::Capture)?,
        report: Output::open(&args.report, Content::Lines)?,
    };
    let spool = args
        .evidence
        .as_deref()
        .map(Spool::near)
        .transpose()?
        .map(Mutex::new);
    let stop = Arc::default();
    signals::stop_on_interrupt(&stop, Hangup::Stops)?;
    let plan = Plan {
        policy: &policy,
        decap: args.lists.decap,
        window: Window {
            since: args.since,
            until: args.until,
        },
        index: args.index.as_deref(),
        max_hits: hunt::MAX_HITS,
        bytes_done: &AtomicU64::new(0),
        stop: &stop,
    };
    let total = archive.members.iter().map(|member| member.len).sum();
    let findings = console::with_progress(total, plan.bytes_done, || {
        hunt::hunt(&archive, &plan, spool.as_ref())
    });
    if findings.files.read + findings.files.skipped_by_index == 0
        && !stop.load(Relaxed)
        && findings.files.damaged.is_empty()
    {
        bail!(
            "there is no capture in {}; for logs, use `bloomgate grep`",
            super::replay::subject(&args.paths)
        );
    }

    let spool = spool.map(|spool| spool.into_inner().unwrap_or_else(PoisonError::into_inner));
    let mut errors = files.write(args, &findings, &archive, spool);
    let uses_stdout = outputs.contains(&Path::new("-"));
    let json = args.json.then(|| findings.summary());
    errors.extend(
        super::output_args::print_summary(
            uses_stdout,
            json.as_ref(),
            |colour| findings.text(colour),
            || !stop.load(Relaxed),
        )
        .err(),
    );
    findings.gaps().into_iter().for_each(warn);
    errors.extend(
        findings
            .files
            .damaged
            .iter()
            .map(|file| Error::new(format!("{}: {}", file.path, file.error))),
    );
    if !findings.files.unread.is_empty() {
        errors.push(Error::new(
            "interrupted, so the results cover only the packets read so far",
        ));
    }
    Ok(Status::matched_unless(errors, findings.has_hits()))
}

struct Outputs {
    hits: Option<Output>,
    evidence: Option<Output>,
    report: Option<Output>,
}

impl Outputs {
    /// One that fails stops no other.
    fn write(
        self,
        args: &Args,
        findings: &Findings<'_>,
        archive: &Archive,
        spool: Option<Spool>,
    ) -> Vec<Error> {
        let hits = self.hits.map(|Output { name, mut file }| {
            file.start()?;
            match name.has_extension("csv") {
                true => findings.write_csv(&mut file).at(name),
                false => findings.write_json_lines(&mut file).at(name),
            }
        });
        let evidence = self
            .evidence
            .zip(spool)
            .map(|(Output { name, mut file }, spool)| {
                file.start()?;
                spool.write(archive, file).at(name)
            });
        let report = self
            .report
            .map(|output| output.write(findings.report(&super::replay::subject(&args.paths))));
        [hits, evidence, report]
            .into_iter()
            .flatten()
            .filter_map(Result::err)
            .collect()
    }
}
