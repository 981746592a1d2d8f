//! `--report`: one HTML page that needs no network and runs no script. maud escapes all text.

mod plot;
mod timeline;

use std::io::Write;

use maud::{DOCTYPE, Markup, PreEscaped, html};
use timeline::Timeline;

use super::file::{Destination, Writer};
use super::summary::View;
use super::table::Table;
use crate::base::error::Context;
use crate::base::text::{counted, grouped};
use crate::list::Action;
use crate::pipeline::{PacketBatch, Sink, State, Summary, Wants};
use crate::policy::{Policy, Verdict};
use crate::{Result, Timestamp};

pub(crate) struct ReportSink {
    destination: Destination,
    writer: Writer,
    /// The captures or interfaces.
    subject: String,
    timeline: Timeline,
}

impl ReportSink {
    pub fn open(destination: Destination, subject: String) -> Result<Self> {
        let destination = Destination {
            append: false,
            ..destination
        };
        Ok(Self {
            writer: destination.open()?.0,
            destination,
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
                .filter(|list| list.action == Action::Block)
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
                    @if let Some(bars) = self.timeline.bars() {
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
                    (tables([view.top_blocked(usize::MAX)]))
                    (tables([view.top_sources(usize::MAX), view.top_targets(usize::MAX), view.top_ports()]))
                    dl { @for (name, fact) in view.facts() { dt { (name) } dd { (fact) } } }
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
        Wants {
            packets: true,
            ..Wants::default()
        }
    }

    fn packets(&mut self, batch: &PacketBatch, _: &Policy) -> Result<()> {
        for packet in &batch.packets {
            if let Some(time) = packet.time.nanos() {
                self.timeline
                    .add(time, packet.verdict == Verdict::Blocked, 1);
            }
        }
        Ok(())
    }

    fn dropped(&mut self, time: Timestamp, packets: u64) {
        self.timeline.add(time.nanos().unwrap_or(0), true, packets);
    }

    fn finish(&mut self, state: &State, summary: &Summary) -> Result<()> {
        let page = self.page(View {
            summary,
            policy: &state.policy(),
            options: &state.options,
        });
        self.writer
            .write_all(page.0.as_bytes())
            .and_then(|()| self.writer.flush())
            .at(&self.destination)
    }
}
