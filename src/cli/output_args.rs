//! The options for what a run writes.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::values::{count, host_and_port};
use crate::base::error::Context;
use crate::output::{self, CaptureSink, Destination, EventSink, IpfixSink, ReportSink, RowSink};
use crate::packet::LinkType;
use crate::pipeline::Sink;
use crate::{Error, Result};

#[derive(clap::Args)]
#[command(
    next_help_heading = "Outputs (rows are CSV when FILE ends in .csv, else JSON Lines; - is standard output)"
)]
pub(super) struct OutputArgs {
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
    /// Write a row for each packet, with its verdict and lists
    #[arg(long, value_name = "FILE")]
    packets: Option<PathBuf>,
    /// Write a row for each flow
    #[arg(long, value_name = "FILE")]
    flows: Option<PathBuf>,
    /// Write hits, floods, bans and reloads, as JSON Lines
    #[arg(long, value_name = "FILE")]
    events: Option<PathBuf>,
    /// Write the blocked packets as a capture
    #[arg(long, value_name = "FILE")]
    pub write_blocked: Option<PathBuf>,
    /// Write all other packets as a capture
    #[arg(long, value_name = "FILE")]
    write_passed: Option<PathBuf>,
    /// Write one self-contained HTML page with plots
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Send flow records to a collector, over UDP
    #[arg(long, value_name = "HOST:PORT", value_parser = host_and_port)]
    ipfix: Option<String>,
    /// Most IPFIX messages a second, each with up to 27 records
    #[arg(long, value_name = "N", default_value = "10k", value_parser = count(1..=10_000_000))]
    ipfix_rate: u64,
}

/// What the outputs need to know of a run.
pub(super) struct Run {
    /// The captures or interfaces, for the report's title.
    pub subject: String,
    /// The link type of every packet, when that is known.
    pub link: Option<LinkType>,
    pub live: bool,
    pub append: bool,
}

impl OutputArgs {
    fn paths(&self) -> Vec<&Path> {
        [
            &self.packets,
            &self.flows,
            &self.events,
            &self.write_blocked,
            &self.write_passed,
            &self.report,
        ]
        .into_iter()
        .filter_map(Option::as_deref)
        .collect()
    }

    pub fn shows_packets(&self) -> bool {
        self.packets.is_some() || self.write_blocked.is_some() || self.write_passed.is_some()
    }

    pub fn uses_stdout(&self) -> bool {
        self.paths().contains(&Path::new("-"))
    }

    pub fn refuse_overwrites(&self, inputs: &[&Path]) -> Result<()> {
        output::refuse_overwrites(inputs, &self.paths())
    }

    /// The sinks that opened, and the errors of those that didn't.
    pub fn open(&self, run: &Run) -> (Vec<Box<dyn Sink>>, Vec<Error>) {
        fn boxed(sink: Result<impl Sink + 'static>) -> Result<Box<dyn Sink>> {
            Ok(Box::new(sink?))
        }
        let to = |path: &Option<PathBuf>| {
            path.clone().map(|path| Destination {
                path,
                append: run.append,
            })
        };
        let sinks = [
            to(&self.packets).map(|file| boxed(RowSink::packets(file))),
            to(&self.flows).map(|file| boxed(RowSink::flows(file))),
            to(&self.events).map(|file| boxed(EventSink::open(file))),
            to(&self.write_blocked).map(|file| boxed(CaptureSink::open(file, true, run.link))),
            to(&self.write_passed).map(|file| boxed(CaptureSink::open(file, false, run.link))),
            to(&self.report).map(|file| boxed(ReportSink::open(file, run.subject.clone()))),
            self.ipfix.as_ref().map(|collector| {
                boxed(IpfixSink::connect(
                    collector,
                    self.ipfix_rate as u32,
                    run.live,
                ))
            }),
        ];
        itertools::Itertools::partition_result(sinks.into_iter().flatten())
    }

    /// Prints the summary, on standard error when an output has standard output.
    pub fn print_summary(
        &self,
        summary: &impl Serialize,
        text: impl FnOnce(bool) -> String,
    ) -> Result<()> {
        let (mut out, name, colour): (Box<dyn Write>, _, _) = if self.uses_stdout() {
            (
                Box::new(io::stderr()),
                "standard error",
                console::colors_enabled_stderr(),
            )
        } else {
            (Box::new(super::stdout()), super::STDOUT, super::colour())
        };
        if self.json {
            output::json_line(&mut out, summary)
        } else {
            out.write_all(text(colour).as_bytes())
        }
        .and_then(|()| out.flush())
        .at(name)
    }
}
