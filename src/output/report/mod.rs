//! The HTML page of `--report` for a replay or a live run. It says what was found and when, and
//! then how the run went.
//!
//! Start at the sink in this file. During the run it adds packets to a [`timeline`] and to the
//! [`pairs`]. At the end it draws the timeline with [`plot`], and puts all parts into a [`page`].
//! The reports of `hunt`, `triage` and `bench` use the same page.

pub(crate) mod curves;
pub(crate) mod page;
mod pairs;
pub(crate) mod plot;
pub(crate) mod timeline;

use std::time::Duration;

use maud::{Markup, html};
use page::tables;
use pairs::{Pair, Pairs};
use plot::{Band, Series};
use timeline::Timeline;

use super::file::{Content, Destination, OutputFile};
use super::summary::View;
use crate::base::text::{counted, grouped, percent, period, printable, scaled};
use crate::capture::{Inputs, InputsRead};
use crate::pipeline::{Options, Packets, Sink, Summary, Wants};
use crate::policy::{Policy, Verdict};
use crate::{Result, Timestamp};

const BLOCKED: usize = 0;
const PASSED: usize = 1;
/// A packet further from the others than this probably has a wrong time.
const NEAR: Duration = Duration::from_secs(3600);

/// What a run reads.
#[derive(Clone)]
pub(crate) struct Subject {
    /// The captures or interfaces.
    pub name: String,
    pub files: Option<Inputs>,
}

pub(crate) struct ReportSink {
    file: OutputFile,
    options: Options,
    subject: Subject,
    traffic: Timeline<2>,
    hits: Timeline<1>,
    pairs: Pairs,
}

impl ReportSink {
    pub fn open(destination: Destination, subject: Subject, options: Options) -> Result<Self> {
        let destination = Destination {
            append: false,
            ..destination
        };
        Ok(Self {
            file: destination.open(Content::Lines)?,
            options,
            subject,
            traffic: Timeline::new(),
            hits: Timeline::new(),
            pairs: Pairs::default(),
        })
    }

    fn body(&self, view: View<'_>) -> Markup {
        let summary = view.summary;
        let blocked = summary.verdicts.blocked;
        let pairs = self.pairs.sorted();
        let hit = Series {
            name: if view.has_dropped() {
                "blocked"
            } else {
                "would be blocked"
            },
            class: "blocked",
        };
        html! {
            h1 {
                @if blocked == 0 { "No packet" } @else { (counted(blocked, "packet", "packets")) }
                @if !view.has_dropped() { " would be blocked" } @else if blocked > 1 { " were blocked" } @else { " was blocked" }
                @if summary.floods.episodes > 0 { ", and there " (if summary.floods.episodes == 1 { "was " } else { "were " }) (counted(summary.floods.episodes, "flood", "floods")) }
                @if summary.name_hits > 0 { "; listed names had " (counted(summary.name_hits, "hit", "hits")) }
            }
            p { (printable(&self.subject.name)) ": " (view.headline()) }
            p.aside {
                @if blocked > 0 { (percent(blocked as f64 / summary.packets as f64)) " of all packets. " }
                @if let Some(judged) = view.judged() { "We judged " (judged) "." }
            }
            @if let Some(files) = &self.subject.files { (unread_files(&files.read())) }
            (doubts(summary))
            (tables([view.floods(usize::MAX)]))
            (tables([view.mitigations(usize::MAX)]))
            (tables([view.top_names(usize::MAX)]))
            @if !pairs.is_empty() {
                h2 { "Who, with whom, and why" }
                (page::findings(&pairs, "The file of --packets has them all.", |pair| finding(pair, view)))
            }
            @if self.pairs.packets_left_out > 0 {
                p.aside { (counted(self.pairs.packets_left_out, "packet is", "packets are")) " of pairs beyond the first " (grouped(pairs::MAX_PAIRS)) "." }
            }
            @if let Some(bars) = self.hits.bars(NEAR) {
                h2 { "When" }
                (plot::stacked(&bars, "Packets", &[hit], &[]))
            }
            (tables([view.top_blocked(usize::MAX)]))
            (tables([view.lists(), view.rules()]))
            h2 { "All traffic" }
            (self.traffic_plot(view, hit))
            (tables([view.verdicts()]))
            (tables([view.top_sources(usize::MAX), view.top_targets(usize::MAX), view.top_ports()]))
            @if summary.top.sources.iter().chain(&summary.top.targets).any(|host| !host.exact) || summary.top.ports.iter().any(|port| !port.exact) {
                p.aside { "A + marks a total that may be higher." }
            }
            h2 { "How bloomgate ran" }
            (page::facts(&[view.facts(), view.overflow_facts()].concat()))
        }
    }

    fn traffic_plot(&self, view: View<'_>, hit: Series<'_>) -> Markup {
        let floods = view.summary.floods.latest.iter().map(|flood| Band {
            from: flood.start.nanos().unwrap_or(0),
            to: flood.end.and_then(Timestamp::nanos).unwrap_or(u64::MAX),
            title: format!(
                "Flood {}: {} packets in its busiest second",
                flood.name(),
                grouped(flood.packets_per_second)
            ),
        });
        let floods = Vec::from_iter(floods);
        let mut series = vec![
            hit,
            Series {
                name: "passed",
                class: "passed",
            },
        ];
        series.extend(floods.first().map(|_| Series {
            name: "flood",
            class: "flood",
        }));
        html! {
            @if let Some(bars) = self.traffic.bars(NEAR) {
                (plot::stacked(&bars, "Packets", &series, &floods))
            }
        }
    }

    fn add(&mut self, time: u64, kind: usize, packets: u64) {
        self.traffic.add(time, kind, packets);
        if kind == BLOCKED {
            self.hits.add(time, 0, packets);
        }
    }
}

fn finding(pair: &Pair, view: View<'_>) -> Markup {
    let address = |side: usize| html! { b { @if pair.is_blocked[side] { mark { (pair.addresses[side]) } } @else { (pair.addresses[side]) } } };
    let rule = pair
        .rule_number
        .and_then(|number| Some((number, view.summary.rules.get(usize::from(number) - 1)?)));
    html! {
        div { (address(0)) " sent to " (address(1)) }
        div { (period(pair.first, pair.last)) small { (counted(pair.packets, "packet", "packets")) ", " (scaled(pair.bytes as f64, "B")) } }
        div {
            @if let Some((number, rule)) = rule { (rule.rule) small { "rule " (number) } }
            @for side in (0..2).filter(|&side| pair.is_blocked[side]) {
                (page::why_listed(view.policy, pair.addresses[side]))
                @if view.policy.bans(pair.addresses[side]) { small { "banned" } }
            }
        }
    }
}

/// The reasons why there may be more to find than the headline says.
fn doubts(summary: &Summary) -> Markup {
    let (undecoded, names) = (summary.verdicts.undecoded, summary.names_given_up.total());
    html! {
        @if undecoded > 0 || names > 0 || summary.floods.out_of_order {
            div.warning {
                @if undecoded > 0 { p { (counted(undecoded, "packet was", "packets were")) " not judged, since no addresses could be read." } }
                @if names > 0 { p { (counted(names, "message", "messages")) " may have had a name that could not be read." } }
                @if summary.floods.out_of_order { p { "The packets are out of order, so a flood may be missed or split." } }
            }
        }
    }
}

fn unread_files(files: &InputsRead) -> Markup {
    html! {
        @if !files.is_whole() {
            div.warning {
                p { b { "This covers only part of the input: " (files) "." } }
                @for damaged in &files.damaged { p { (printable(&damaged.error)) } }
                (page::folded_files(&files.unread, "left unread, in whole or in part"))
            }
        }
    }
}

impl Sink for ReportSink {
    fn wants(&self) -> Wants {
        Wants::PACKETS | Wants::DROPPED_TOTALS
    }

    fn start(&mut self) -> Result<()> {
        self.file.start().map(drop)
    }

    fn packets(&mut self, packets: &Packets) -> Result<()> {
        for packet in packets.as_slice() {
            let is_blocked = packet.decision.verdict == Verdict::Blocked;
            if let Some(time) = packet.time.nanos() {
                self.add(
                    time,
                    if is_blocked { BLOCKED } else { PASSED },
                    packet.weight,
                );
            }
            if let Some(addresses) = packet.addresses.filter(|_| is_blocked) {
                self.pairs.add(packet, addresses);
            }
        }
        Ok(())
    }

    /// The page is written only at the end, so starting again loses nothing.
    fn reopen(&mut self) -> Result<()> {
        self.start()
    }

    fn finish(&mut self, summary: &Summary, policy: &Policy) -> Result<()> {
        let view = View {
            summary,
            policy,
            options: &self.options,
        };
        self.file.buffer = page::page(&self.subject.name, self.body(view));
        self.file.commit()
    }
}
