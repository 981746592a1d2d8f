//! What `bench` found, for people. The terminal and the report say the same.

use itertools::Itertools;

use super::link::Answer;
use super::results::{LINKS, Results, Size, Spread, Stage};
use crate::base::text::{counted, grouped, nanoseconds, percent, scaled};
use crate::output::table::Table;

/// To three figures, since runs differ by more than that.
pub(super) fn figure(value: f64) -> String {
    let decimals = if value >= 99.95 {
        0
    } else if value >= 9.995 {
        1
    } else if value >= 0.1 || value == 0.0 {
        2
    } else {
        4
    };
    format!("{value:.decimals$}")
}

impl Spread {
    /// Like `18.2 (17.9 to 18.8)`.
    pub fn written(self, write: impl Fn(f64) -> String) -> String {
        match self.low == self.high {
            true => write(self.median),
            false => format!(
                "{} ({} to {})",
                write(self.median),
                write(self.low),
                write(self.high)
            ),
        }
    }
}

impl Size {
    pub(super) fn label(&self) -> String {
        match self.name.parse::<u32>() {
            Ok(bytes) => format!("{bytes} bytes"),
            Err(_) => self.name.clone(),
        }
    }

    pub(super) fn description(&self) -> String {
        format!(
            "{} of {:.0} bytes on average, in a working set of {}",
            counted(self.distinct_packets as u64, "packet", "packets"),
            self.mean_frame_bytes,
            scaled(self.working_set_bytes as f64, "B"),
        )
    }

    pub(super) fn throughput(&self) -> Table {
        let row = |stage: &Stage| {
            let [a, b, c, d, e] =
                LINKS.map(|(link, _)| grouped((100.0 * stage.line_rate_share[link]) as u64) + "%");
            [
                stage.title().into(),
                stage.spread().written(figure),
                figure(stage.gbit_per_second),
                a,
                b,
                c,
                d,
                e,
            ]
        };
        let [a, b, c, d, e] = LINKS.map(|(link, _)| link);
        Table::new(
            "<>>>>>>>",
            ["Throughput", "Mpps", "Gbit/s", a, b, c, d, e],
            self.stages.iter().map(row),
        )
    }

    pub(super) fn latency(&self) -> Table {
        let row = |stage: &Stage| {
            let latency = stage.latency_ns;
            let [p50, p99, p999, max] =
                [latency.p50, latency.p99, latency.p999, latency.max].map(nanoseconds);
            [stage.title().into(), p50, p99, p999, max]
        };
        Table::new(
            "<>>>>",
            ["Latency", "p50", "p99", "p99.9", "max"],
            self.stages.iter().map(row),
        )
    }

    fn kernel(&self) -> Option<&Stage> {
        self.stages
            .iter()
            .find(|stage| stage.test_call_ns.is_some())
    }

    /// What the tables don't show.
    pub(super) fn remarks(&self, offered_pps: Option<u64>) -> Vec<String> {
        let mut remarks = Vec::new();
        for stage in &self.stages {
            let offered = scaled(offered_pps.unwrap_or(0) as f64, "pps");
            match stage.lost.zip(stage.lost_share) {
                Some((0, _)) => remarks.push(format!(
                    "Offered {offered}, {} kept up and lost nothing.",
                    stage.title()
                )),
                Some((lost, share)) => remarks.push(format!(
                    "Offered {offered}, {} fell behind and lost {} packets ({}).",
                    stage.title(),
                    grouped(lost),
                    percent(share)
                )),
                None => {}
            }
            if let Some(call) = stage.test_call_ns {
                remarks.push(format!("The kernel program takes {:.0} ns a packet on one core. The test call, which takes {call:.0} ns, is not in that.", 1e3 / stage.mpps));
            }
        }
        remarks
    }

    fn verdict(&self, answer: &Answer) -> String {
        let share = answer.no_loss.median / answer.link_pps;
        let mut words = match share {
            2.0.. => format!("holds, with room for {share:.1} times the link."),
            1.0.. => format!("holds, with {:.0}% to spare.", 100.0 * (share - 1.0)),
            _ => format!(
                "does not hold: it takes {:.0}% of the link without loss.",
                (100.0 * share).floor()
            ),
        };
        if (answer.no_loss.low..answer.no_loss.high).contains(&answer.link_pps) {
            words += " This is close, and some runs came out the other way.";
        }
        let rate = |pps: u64| scaled(pps as f64, "pps");
        if let Some(other) = answer.alternatives.iter().find(|other| other.holds) {
            words += &format!(
                " It holds with {}, which reaches {} flat out.",
                other.options,
                rate(other.pps)
            );
        } else if let Some(best) = answer.alternatives.iter().max_by_key(|other| other.pps) {
            words += &format!(
                " Nor does anything else that was tried. The fastest was {}, with {} flat out.",
                best.options,
                rate(best.pps)
            );
        }
        if let Some(kernel) = self.kernel().filter(|_| !answer.holds()) {
            let cores = figure(answer.link_pps / 1e6 / kernel.mpps);
            words += &format!(
                " Under enforce the kernel drops without waiting for this pipeline, and its program alone needs the time of {cores} cores for the link."
            );
        }
        format!("{}: {words}", self.label())
    }
}

impl Results {
    pub(super) fn caveat(&self) -> &'static str {
        match self.sizes[0].kernel() {
            Some(_) => {
                "Packets come from memory: no NIC or driver took part, and on a live link those usually set the limit."
            }
            None => {
                "Packets come from memory: no NIC, driver or kernel took part, and on a live link those usually set the limit."
            }
        }
    }

    pub(super) fn setting(&self) -> String {
        let conditions = &self.conditions;
        let runs = if self.repeat > 1 {
            format!(
                " Each figure is the median of {} runs, with the lowest and the highest.",
                self.repeat
            )
        } else {
            String::new()
        };
        format!(
            "{}, {} and {}; {} and {}, on {} of {}.{runs}",
            counted(conditions.entries, "entry", "entries"),
            counted(conditions.rules as u64, "rule", "rules"),
            conditions.traffic.split(" (").next().unwrap_or_default(),
            counted(
                conditions.capture_threads as u64,
                "capture thread",
                "capture threads"
            ),
            counted(conditions.workers as u64, "flow worker", "flow workers"),
            counted(self.machine.cores as u64, "core", "cores"),
            self.machine.cpu,
        )
    }

    pub(super) fn answers(&self) -> impl Iterator<Item = (&Size, &Answer)> {
        self.sizes
            .iter()
            .filter_map(|size| Some((size, size.answer.as_ref()?)))
    }

    pub(super) fn link_tables(&self) -> [Table; 2] {
        let rates = self.answers().map(|(size, answer)| {
            let [no_loss, partial] =
                [answer.no_loss, answer.partial_loss].map(|rate| rate.times(1e-6).written(figure));
            [
                size.label(),
                figure(answer.link_pps / 1e6),
                no_loss,
                partial,
            ]
        });
        let latencies = self.answers().filter_map(|(size, answer)| {
            let cells = answer.latencies.iter().map(|at| {
                [at.p50_ns, at.p99_ns]
                    .map(|nanos| nanoseconds(nanos.median as u64))
                    .join(", ")
            });
            let [low, middle, high] = cells.collect_array()?;
            Some([size.label(), low, middle, high])
        });
        [
            Table::new(
                "<>>>",
                ["Mpps", "the link", "with no loss", "with 0.5% loss"],
                rates,
            ),
            Table::new(
                "<>>>",
                [
                    "Latency (p50, p99)",
                    "at 10% of the 0.5% rate",
                    "at 50%",
                    "at 90%",
                ],
                latencies,
            ),
        ]
    }

    pub(super) fn headline(&self) -> Option<String> {
        let link = scaled(self.link?, "bit/s");
        let held = self.answers().filter(|(_, answer)| answer.holds()).count();
        Some(match held {
            0 => format!("No: this machine does not hold {link}"),
            _ if held == self.sizes.len() => format!("Yes: this machine holds {link} with no loss"),
            _ => format!(
                "In part: this machine holds {link} for {held} of {} frame sizes",
                self.sizes.len()
            ),
        })
    }

    pub(super) fn verdicts(&self) -> Vec<String> {
        self.answers()
            .map(|(size, answer)| size.verdict(answer))
            .collect()
    }

    pub(super) fn method(&self) -> String {
        let is_paced = self.link.is_some() || self.conditions.offered_pps.is_some();
        let pacing = match is_paced {
            true => {
                "At an offered rate, latency counts from when a packet was due, and a packet is lost if monitor's ring would be full."
            }
            false => "Latency is from taking a batch to its verdicts.",
        };
        format!(
            "Gbit/s include Ethernet's 20 bytes a frame. Every stage's verdict counts were checked.\n{pacing}\n"
        )
    }

    pub fn text(&self, colour: bool) -> String {
        let mut text = self.setting() + "\n\n";
        for size in &self.sizes {
            text += &format!("{}\n{}", size.description(), size.throughput().text(colour));
            if self.link.is_none() {
                text += &size.latency().text(colour);
            }
            let remarks = size.remarks(self.conditions.offered_pps);
            if !remarks.is_empty() {
                text += &format!("{}\n\n", remarks.join("\n"));
            }
        }
        text.extend(self.link_tables().map(|table| table.text(colour)));
        if let Some(comparison) = &self.comparison {
            text += &format!(
                "{}{}\n\n",
                comparison.table().text(colour),
                comparison.remarks.join("\n")
            );
        }
        text += &self.method();
        if let Some(headline) = self.headline() {
            text += &format!(
                "\n{}\n",
                console::style(headline).bold().force_styling(colour)
            );
            text.extend(
                self.verdicts()
                    .iter()
                    .map(|verdict| format!("  {verdict}\n")),
            );
        }
        text + self.caveat() + "\n"
    }
}
