//! `bloomgate bench`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::list_args::{self, ListArgs};
use super::traffic_args::TrafficArgs;
use super::values::{count, duration};
use super::{Status, colour, print_json, print_text};
use crate::Result;
use crate::base::error::Context;
use crate::bench::{self, Settings, Workload};
use crate::capture::live::MAX_CAPTURE_THREADS;
use crate::output::{Content, Destination, refuse_overwrites};
use crate::pipeline::{MAX_WORKERS, Options};

/// Measure throughput and latency against line rates, from memory
#[derive(clap::Args)]
pub(super) struct Args {
    /// Captures to use instead of synthetic traffic, of which the first GiB is held
    #[arg(value_name = "CAPTURE", conflicts_with_all = ["TrafficArgs", "packets"])]
    captures: Vec<PathBuf>,
    /// How long each stage runs
    #[arg(long, value_name = "D", default_value = "3s", value_parser = duration)]
    duration: Duration,
    /// Offer this many packets a second, and count latency from when each was due
    #[arg(long, value_name = "PPS", value_parser = count(1..=10_000_000_000))]
    rate: Option<u64>,
    /// Threads that parse and judge
    #[arg(long, value_name = "N", default_value = "1", value_parser = count(1..=MAX_CAPTURE_THREADS as u64))]
    capture_threads: u64,
    /// Flow workers [default: suits the machine]
    #[arg(long, value_name = "N", value_parser = count(1..=MAX_WORKERS as u64))]
    workers: Option<u64>,
    /// Synthetic packets held in memory and replayed in a loop, up to 1 GiB
    #[arg(long, value_name = "N", default_value = "4M", value_parser = count(1..=16_000_000))]
    packets: u64,
    /// Write each stage's latency histogram, as an HdrHistogram interval log
    #[arg(long, value_name = "FILE")]
    histogram_log: Option<PathBuf>,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    lists: ListArgs,
    #[command(flatten)]
    traffic: TrafficArgs,
}

pub(super) fn run(args: &Args) -> Result<Status> {
    let mut sources = args.lists.sources()?;
    let inputs: Vec<&Path> = args
        .captures
        .iter()
        .map(PathBuf::as_path)
        .chain(sources.paths())
        .chain(args.lists.config.as_deref())
        .collect();
    refuse_overwrites(&inputs, args.histogram_log.as_deref().as_slice())?;
    let log = args
        .histogram_log
        .as_deref()
        .map(|path| Destination::new(path).open(Content::Lines))
        .transpose()?;
    let default = Options::default();
    let options = Options {
        judged: args.lists.judged(),
        decap: args.lists.decap,
        workers: args
            .workers
            .map_or(default.workers, |workers| workers as usize),
        ..default
    };

    let size = args
        .traffic
        .frame_size
        .as_ref()
        .map_or(bench::FrameSize::Fixed(64), |sizes| sizes.0[0]);
    let recipe = args.traffic.recipe(args.packets, size);
    let own_lists = !args.lists.block.is_empty() || !args.lists.allow.is_empty();
    let policy = if own_lists {
        list_args::policy(&mut sources, &Default::default(), options.seed)?
    } else {
        recipe.policy()?
    };
    let mut workload = if args.captures.is_empty() {
        Workload::generate(&recipe)?
    } else {
        Workload::read(super::replay::open(&args.captures)?)?
    };
    if own_lists || !args.captures.is_empty() || options.judged != crate::policy::Match::Source {
        workload.judge_slowly(&policy, &options);
    }
    workload.outgrow_the_cache();

    let settings = Settings {
        duration: args.duration,
        rate: args.rate,
        threads: args.capture_threads as usize,
    };
    let results = bench::measure(&workload, &policy, &options, &settings)?;
    if let Some(mut log) = log {
        log.start()?;
        results.write_log(&mut log).at("--histogram-log")?;
        log.commit()?;
    }
    if args.json {
        print_json(&results)
    } else {
        print_text(results.text(colour()))
    }
}
