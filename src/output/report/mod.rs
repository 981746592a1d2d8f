//! `--report`: one HTML page that needs no network and runs no script. maud escapes all text.

pub(crate) mod page;
mod pairs;
mod plot;
mod timeline;

use maud::{DOCTYPE, Markup, PreEscaped, html};
use timeline::Timeline;

use super::file::{Content, Destination, OutputFile};
use super::summary::View;
use super::table::Table;

use crate::base::text::{counted, grouped};
use crate::list::Action;
use crate::pipeline::{Options, Packets, Sink, Summary, Wants};
use crate::policy::{Policy, Verdict};
use crate::{Result, Timestamp};

pub(crate) struct ReportSink {
    file: OutputFile,
    options: Options,
    /// The captures or interfaces.
    subject: String,
    timeline: Timeline<2>,
}

impl ReportSink {
    pub fn open(destination: Destination, subject: String, options: Options) -> Result<Self> {
        let file = Destination {
            append: false,
            ..destination
        }
        .open(Content::Lines)?;
        Ok(Self {
            file,
            options,
            subject,
            timeline: Timeline::new(),
        })
    }

    fn page(&self, view: View<'_>) -> Markup {
        let summary = view.summary;
        let blocklists = || {
            summary
                .lists
                .iter()
                .filter(|list| list.action == Action::Block || list.blocked_packets > 0)
        };
        let most_hits = blocklists()
            .map(|list| list.blocked_packets)
            .max()
            .unwrap_or(0);
        html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                    title { "bloomgate: " (self.subject) }
                    style { (PreEscaped(include_str!("style.css"))) }
                }
                body {
                    h1 { (self.subject) }
                    p { (view.headline()) }
                    @if let Some(bars) = self.timeline.bars(std::time::Duration::from_secs(3600)) {
                        h2 { "Packets a second" }
                        p { "Times are UTC." span.key.passed {} "passed" span.key.blocked {} (view.blocked()) span.key.flood {} "flood" }
                        (plot::traffic(&bars, summary.floods.latest.iter(), view.blocked()))
                        @if bars.strays > 0 {
                            p { "The plot leaves out " (counted(bars.strays, "packet", "packets")) " far from the rest in time." }
                        }
                    }
                    (tables([view.floods(usize::MAX)]))
                    @if most_hits > 0 {
                        h2 { "Hits for each list" }
                        div.bars {
                            @for list in blocklists() {
                                span { (list.name) }
                                div.blocked style=(format!("width: {:.1}%", 100.0 * list.blocked_packets as f64 / most_hits as f64)) {}
                                span.number { (grouped(list.blocked_packets)) }
                            }
                        }
                    }
                    (tables([view.verdicts(), view.lists()]))
                    (tables([view.rules()]))
                    (tables([view.top_blocked(usize::MAX)]))
                    (tables([view.top_sources(usize::MAX), view.top_targets(usize::MAX), view.top_ports()]))
                    dl { @for (name, fact) in [view.facts(), view.overflow_facts()].concat() { dt { (name) } dd { (fact) } } }
                    p { "A + marks a total that may be higher." }
                }
            }
        }
    }
}

/// Tables side by side, less the empty ones.
fn tables<const N: usize>(tables: [Table; N]) -> Markup {
    html! {
        div.tables {
            @for table in tables.iter().filter(|table| !table.rows.is_empty()) {
                table {
                    tr { @for (at, cell) in table.heading.iter().enumerate() { th.number[table.is_right_aligned(at)] { (cell) } } }
                    @for row in &table.rows {
                        tr { @for (at, cell) in row.iter().enumerate() { td.number[table.is_right_aligned(at)] { (cell) } } }
                    }
                }
            }
        }
    }
}

impl Sink for ReportSink {
    fn wants(&self) -> Wants {
        Wants::PACKETS
    }

    fn start(&mut self) -> Result<()> {
        self.file.start().map(drop)
    }

    fn packets(&mut self, packets: &Packets) -> Result<()> {
        for packet in packets.as_slice() {
            if let Some(time) = packet.time.nanos() {
                self.timeline.add(
                    time,
                    usize::from(packet.decision.verdict == Verdict::Blocked),
                    1,
                );
            }
        }
        Ok(())
    }

    fn kernel_drops(&mut self, time: Timestamp, packets: u64) {
        self.timeline.add(time.nanos().unwrap_or(0), 1, packets);
    }

    fn finish(&mut self, summary: &Summary, policy: &Policy) -> Result<()> {
        self.file.buffer = self
            .page(View {
                summary,
                policy,
                options: &self.options,
            })
            .0
            .into_bytes();
        self.file.commit()
    }
}
