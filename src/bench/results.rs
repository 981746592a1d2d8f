//! What `bench` found, for people, as JSON and as an HdrHistogram log.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use hdrhistogram::Histogram;
use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};
use itertools::Itertools;
use serde::Serialize;

use super::traffic::FCS_LEN;
use super::{Settings, Workload};
use crate::base::text::{counted, grouped, nanoseconds, scaled};
use crate::output::table::Table;
use crate::pipeline::{Latency, Options};
use crate::policy::Policy;

/// The preamble and the gap between frames.
const OVERHEAD: f64 = 20.0;
const LINKS: [(&str, f64); 5] = [
    ("1GbE", 1.0),
    ("10GbE", 10.0),
    ("25GbE", 25.0),
    ("40GbE", 40.0),
    ("100GbE", 100.0),
];
const CAVEAT: &str = "Packets come from memory: no NIC, driver or kernel is involved, and on a live link those usually set the limit.";

pub(super) struct Measured {
    pub packets: u64,
    pub blocked: u64,
    pub seconds: f64,
    pub latency: Histogram<u64>,
}

#[derive(Serialize)]
pub(crate) struct Results {
    note: &'static str,
    distinct_packets: usize,
    working_set_bytes: usize,
    /// With the frame check sequence, and padded to 64.
    mean_frame_bytes: f64,
    entries: u64,
    capture_threads: usize,
    workers: usize,
    offered_pps: Option<u64>,
    stages: Vec<Stage>,
    #[serde(skip)]
    started: SystemTime,
}

#[derive(Serialize)]
struct Stage {
    name: &'static str,
    packets: u64,
    blocked: u64,
    seconds: f64,
    mpps: f64,
    gbit_per_second: f64,
    /// 1 is the full rate.
    line_rate_share: BTreeMap<&'static str, f64>,
    latency_ns: Latency,
    #[serde(skip)]
    latency: Histogram<u64>,
}

/// A figure from several runs.
#[derive(Debug, Clone, Copy, Serialize)]
pub(super) struct Spread {
    pub median: f64,
    pub low: f64,
    pub high: f64,
}

impl Spread {
    /// Of an even number, the median is the lower of the middle two.
    pub fn of(values: impl Iterator<Item = f64>) -> Self {
        let sorted = values.sorted_by(f64::total_cmp).collect_vec();
        Self {
            median: sorted[(sorted.len() - 1) / 2],
            low: sorted[0],
            high: sorted[sorted.len() - 1],
        }
    }

    pub fn times(self, factor: f64) -> Self {
        Self {
            median: self.median * factor,
            low: self.low * factor,
            high: self.high * factor,
        }
    }
}

impl Results {
    pub(super) fn new(
        workload: &Workload,
        policy: &Policy,
        options: &Options,
        settings: &Settings,
    ) -> Self {
        let bytes: u64 = workload
            .packets()
            .map(|(frame, _)| (u64::from(frame.wire_len) + FCS_LEN as u64).max(64))
            .sum();
        Self {
            note: CAVEAT,
            distinct_packets: workload.distinct,
            working_set_bytes: workload.size_bytes(),
            mean_frame_bytes: bytes as f64 / workload.distinct as f64,
            entries: policy.lists().iter().map(|list| list.entries()).sum(),
            capture_threads: settings.threads,
            workers: options.worker_count(),
            offered_pps: settings.rate,
            stages: Vec::new(),
            started: SystemTime::now(),
        }
    }

    pub(super) fn add(
        &mut self,
        name: &'static str,
        Measured {
            packets,
            blocked,
            seconds,
            latency,
        }: Measured,
    ) {
        let mpps = packets as f64 / seconds / 1e6;
        let gbit_per_second = mpps * (self.mean_frame_bytes + OVERHEAD) * 8.0 / 1e3;
        let line_rate_share = LINKS
            .map(|(link, gbits)| (link, gbit_per_second / gbits))
            .into();
        self.stages.push(Stage {
            name,
            packets,
            blocked,
            seconds,
            mpps,
            gbit_per_second,
            line_rate_share,
            latency_ns: Latency::of(&latency),
            latency,
        });
    }

    pub fn text(&self, colour: bool) -> String {
        let titles = ["filter lookups", "parsing and verdicts", "whole pipeline"];
        let rates = self.stages.iter().zip(titles).map(|(stage, title)| {
            let [a, b, c, d, e] =
                LINKS.map(|(link, _)| grouped((100.0 * stage.line_rate_share[link]) as u64) + "%");
            [
                title.into(),
                format!("{:.2}", stage.mpps),
                format!("{:.1}", stage.gbit_per_second),
                a,
                b,
                c,
                d,
                e,
            ]
        });
        let latencies = self.stages.iter().zip(titles).map(
            |(
                Stage {
                    latency_ns: latency,
                    ..
                },
                title,
            )| {
                let [p50, p99, p999, max] =
                    [latency.p50, latency.p99, latency.p999, latency.max].map(nanoseconds);
                [title.into(), p50, p99, p999, max]
            },
        );
        let [a, b, c, d, e] = LINKS.map(|(link, _)| link);
        let pacing = match self.offered_pps {
            Some(rate) => format!(
                "The last two stages are offered {}, and their latency counts from when a packet was due.",
                scaled(rate as f64, "pps")
            ),
            None => "Latency is from taking a batch to its verdicts.".into(),
        };
        format!(
            "{} of {:.0} bytes on average, in a working set of {}; {}\n{} and {}\n\n{}{}Gbit/s include Ethernet's 20 bytes a frame. Every stage's verdict counts were checked.\n{pacing}\n{CAVEAT}\n",
            counted(self.distinct_packets as u64, "packet", "packets"),
            self.mean_frame_bytes,
            scaled(self.working_set_bytes as f64, "B"),
            counted(self.entries, "entry", "entries"),
            counted(
                self.capture_threads as u64,
                "capture thread",
                "capture threads"
            ),
            counted(self.workers as u64, "flow worker", "flow workers"),
            Table::new(
                "<>>>>>>>",
                ["Throughput", "Mpps", "Gbit/s", a, b, c, d, e],
                rates
            )
            .text(colour),
            Table::new(
                "<>>>>",
                ["Latency", "p50", "p99", "p99.9", "max"],
                latencies
            )
            .text(colour),
        )
    }

    /// One interval for each stage, tagged with its name. Values are nanoseconds.
    pub fn write_log(&self, out: &mut impl Write) -> io::Result<()> {
        let (mut serializer, mut start) = (V2DeflateSerializer::new(), Duration::ZERO);
        let mut log = IntervalLogWriterBuilder::new()
            .with_start_time(self.started)
            .with_base_time(self.started)
            .begin_log_with(out, &mut serializer)?;
        for stage in &self.stages {
            let length = Duration::from_secs_f64(stage.seconds);
            log.write_histogram(&stage.latency, start, length, Tag::new(stage.name))
                .map_err(|error| io::Error::other(error.to_string()))?;
            start += length;
        }
        Ok(())
    }
}
