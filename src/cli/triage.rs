//! `bloomgate triage`.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;

use itertools::Itertools;
use tempfile::NamedTempFile;

use super::outcome::{Status, refuse_stdin_twice};
use super::output_args::{Output, print_summary};
use crate::Result;
use crate::base::error::Context;
use crate::base::log::warn;
use crate::feed::Atlas;
use crate::output::{Content, console, refuse_overwrites};
use crate::triage::findings::{Export, Findings, Timelines, borrowed_baseline};
use crate::triage::{Captures, triage};

/// Find what an attack is made of, and the rules that stop it
#[derive(clap::Args)]
pub(super) struct Args {
    /// pcap or pcapng files, plain, gzip, zstd or lz4 (- is standard input)
    #[arg(value_name = "CAPTURE", required = true)]
    captures: Vec<PathBuf>,
    /// Ordinary traffic of the same network. Repeatable [default: the time before and after the attack]
    #[arg(long, value_name = "CAPTURE")]
    baseline: Vec<PathBuf>,
    /// A MaxMind DB file, to name the countries and networks that it came from. Repeatable
    #[arg(long, value_name = "FILE")]
    geo: Vec<PathBuf>,
    /// Look inside every tunnel, even where the outer packets look like the flood
    #[arg(long)]
    decap: bool,
    /// Take `geo` and `decap` from this configuration file
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print only the rules, for this program
    #[arg(
        long,
        value_name = "FORMAT",
        conflicts_with = "json",
        help_heading = "Outputs"
    )]
    export: Option<Export>,
    /// Write one self-contained HTML page with plots
    #[arg(long, value_name = "FILE", help_heading = "Outputs")]
    report: Option<PathBuf>,
    /// Print the attacks as JSON
    #[arg(long, help_heading = "Outputs")]
    json: bool,
}

pub(super) fn run(args: &Args) -> Result<Status> {
    let inputs = [&args.captures, &args.baseline, &args.geo]
        .into_iter()
        .flatten();
    let inputs = Vec::from_iter(inputs.chain(&args.config).map(PathBuf::as_path));
    refuse_stdin_twice(&inputs)?;
    refuse_overwrites(&inputs, args.report.as_deref().as_slice())?;
    let atlas = Atlas::open(&args.geo)?;
    let mut copies = Vec::new();
    let paths = rereadable(&args.captures, &mut copies)?;
    let baseline_paths = rereadable(&args.baseline, &mut copies)?;
    let report = Output::open(&args.report, Content::Lines)?;

    let bytes_done = AtomicU64::new(0);
    let captures = |paths| Captures {
        paths,
        decap: args.decap,
        bytes_done: &bytes_done,
    };
    let len: u64 = paths
        .iter()
        .chain(&baseline_paths)
        .flat_map(|path| path.metadata())
        .map(|file| file.len())
        .sum();
    let mut timelines = Timelines::default();
    let mut found = console::with_progress(2 * len, &bytes_done, || {
        let watch = report.is_some().then_some(|packet| timelines.add(packet));
        triage(captures(&paths), captures(&baseline_paths), watch)
    });
    let mut errors = std::mem::take(&mut found.errors);
    if !args.baseline.is_empty()
        && found
            .attacks
            .iter()
            .flat_map(|attack| &attack.vectors)
            .any(|vector| vector.baseline_share.is_none())
    {
        warn(
            "the baseline has under 50 IP packets or shows no customers, so it can't prove a rule safe",
        );
    }
    let doubts = found.attacks.iter().filter_map(borrowed_baseline);
    doubts.unique().for_each(warn);
    let findings = Findings::new(&found, &atlas);
    if let Some(format) = args.export {
        findings.export_warnings(format).into_iter().for_each(warn);
    }
    let subject = super::replay::subject(&args.captures);
    errors.extend(
        report.and_then(|output| output.write(findings.report(&subject, &timelines)).err()),
    );
    let text = |colour| {
        args.export
            .map_or_else(|| findings.text(colour), |format| findings.export(format))
    };
    let uses_stdout = args.report.as_deref() == Some(Path::new("-"));
    errors.extend(print_summary(uses_stdout, args.json.then_some(&findings), text, || true).err());
    Ok(Status::matched_unless(errors, !found.attacks.is_empty()))
}

/// Captures are read twice, so each pipe goes into one of the `copies`. What is no capture is refused.
fn rereadable(paths: &[PathBuf], copies: &mut Vec<NamedTempFile>) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        if path != Path::new("-") && (path.is_file() || path.is_dir() || !path.exists()) {
            files.push(path.clone());
        } else {
            let doing = format!("copying {} to a temporary file", path.display());
            let mut copy = NamedTempFile::with_prefix("piped-capture-").at(&doing)?;
            match path == Path::new("-") {
                true => io::copy(&mut io::stdin(), &mut copy),
                false => {
                    std::fs::File::open(path).and_then(|mut pipe| io::copy(&mut pipe, &mut copy))
                }
            }
            .at(&doing)?;
            files.push(copy.path().into());
            copies.push(copy);
        }
        super::replay::open(&files[files.len() - 1..])?.check_start()?;
    }
    Ok(files)
}
