//! `bloomgate hunt`.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use itertools::Itertools;

use super::list_args::{self, ListArgs};
use super::outcome::{Status, refuse_stdin_twice};
use super::output_args::Output;
use super::values::time;
use crate::base::error::{Context, bail};
use crate::base::text::for_shell;
use crate::daemon::signals::{self, Hangup};
use crate::feed::ListSources;
use crate::hunt::{self, Archive, Findings, Plan, Window};
use crate::output::{Content, console, refuse_overwrites};
use crate::{Error, Result, Timestamp};

/// Find which hosts had contact with indicators, in captures
#[derive(clap::Args)]
#[command(mut_args = list_args::for_search)]
#[command(
    after_help = "The exit status is 0 with hits, 1 with none, and 2 if a file could not be searched."
)]
pub(super) struct Args {
    /// Captures, tars of them, or directories that are searched to any depth (- is standard input)
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// Keep each capture's addresses and names here, so that later hunts open only the files with a hit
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
    refuse_stdin_twice(&named)?;
    refuse_overwrites(&named, &outputs)?;
    sources.wants_digests = args.report.is_some();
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

    // A hunt may take long, so a wrong name is found out first.
    signals::survive_file_size_limit()?;
    let files = Outputs {
        hits: Output::open(&args.hits, Content::Lines)?,
        evidence: Output::open(&args.evidence, Content::Capture)?,
        report: Output::open(&args.report, Content::Lines)?,
    };
    let stop = Arc::default();
    signals::stop_on_interrupt(&stop, Hangup::Stops)?;
    let plan = Plan {
        policy: &policy,
        window: Window {
            since: args.since,
            until: args.until,
        },
        index: args.index.as_deref(),
        evidence: args.evidence.as_deref(),
        has_report: args.report.is_some(),
        bytes_done: &AtomicU64::new(0),
        stop: &stop,
    };
    let total = archive.members.iter().map(|member| member.len).sum();
    let mut findings =
        console::with_progress(total, plan.bytes_done, || hunt::hunt(&archive, &plan))?;
    if findings.files.read + findings.files.skipped_by_index == 0
        && !stop.load(Relaxed)
        && findings.files.damaged.is_empty()
    {
        bail!(
            "there is no capture in {}; for logs, use `bloomgate grep`, and to search a hunt's evidence, name its file",
            super::replay::subject(&args.paths)
        );
    }

    let mut errors = files.write(args, &sources, &mut findings);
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
    if findings.misses_the_archive() {
        errors.push(Error::new(
            "--since and --until leave none of the archive's time, so nothing was searched",
        ));
    }
    errors.extend(
        findings
            .files
            .damaged
            .iter()
            .map(|file| Error::new(format!("{}: {}", file.path, file.error))),
    );
    errors.extend(findings.overflow().map(Error::new));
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
    fn write(self, args: &Args, sources: &ListSources, findings: &mut Findings<'_>) -> Vec<Error> {
        let hits = self.hits.map(|Output { name, mut file }| {
            file.start()?;
            match name.has_extension("csv") {
                true => findings.write_csv(&mut file).at(&name)?,
                false => findings.write_json_lines(&mut file).at(&name)?,
            }
            findings.check_rows().at(name)
        });
        let evidence = self.evidence.map(|Output { name, mut file }| {
            file.start()?;
            findings.write_evidence(file).at(name)
        });
        let report = self.report.map(|output| {
            let subject = super::replay::subject(&args.paths);
            output.write(findings.report(&subject, &command(args, sources))?)
        });
        [hits, evidence, report]
            .into_iter()
            .flatten()
            .filter_map(Result::err)
            .collect()
    }
}

/// The command that finds the same hits again. It is not the one that was typed, since that may hold a
/// password or a time such as `7d`.
fn command(args: &Args, sources: &ListSources) -> String {
    let mut words = vec!["bloomgate".to_string(), "hunt".into()];
    words.extend(args.paths.iter().map(|path| path.display().to_string()));
    words.extend(args.lists.shown_options(sources));
    for (option, nanos) in [("--since", args.since), ("--until", args.until)] {
        if let Some(nanos) = nanos {
            words.extend([option.into(), Timestamp::from_nanos(nanos).to_string()]);
        }
    }
    words.iter().map(|word| for_shell(word)).join(" ")
}
