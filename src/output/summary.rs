//! The summary for people. The report and the dashboard show the same tables.

use std::net::IpAddr;

use itertools::Itertools;

use super::table::Table;
use crate::attack::mitigation::Mitigation;
use crate::base::ranking::Ranked;
use crate::base::text::{
    age, clock, counted, grouped, nanoseconds, percent, period, printable, scaled,
};
use crate::base::time::NANOS_PER_SECOND;
use crate::list::Action;
use crate::pipeline::{Clock, Flood, ListSummary, Options, Summary};
use crate::policy::{BAN, Match, Policy};

/// Rows of each ranking on a terminal.
const SHOWN: usize = 5;
/// Three lines are shown for a listed address, and the others are counted up to this.
const MAX_COUNTED_LINES: usize = 1003;
const MAX_RULE_WIDTH: usize = 72;

/// A summary with what it takes to word it.
#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    pub summary: &'a Summary,
    pub policy: &'a Policy,
    pub options: &'a Options,
}

impl View<'_> {
    fn is_live(&self) -> bool {
        self.options.clock == Clock::System
    }

    /// Whether the blocked packets were really dropped.
    pub fn has_dropped(&self) -> bool {
        self.summary.dropped_packets.is_some()
    }

    /// A monitor sees only copies of packets.
    pub fn blocked(&self) -> &'static str {
        if self.is_live() && !self.has_dropped() {
            "would block"
        } else {
            "blocked"
        }
    }

    /// The whole summary, with `more_facts` before its own.
    pub fn text(&self, more_facts: Vec<(&'static str, String)>, colour: bool) -> String {
        let tables = [
            self.verdicts(),
            self.lists(),
            self.rules(),
            self.top_blocked(SHOWN),
            self.top_names(SHOWN),
            self.floods(2 * SHOWN),
            self.mitigations(2 * SHOWN),
            self.top_sources(SHOWN),
            self.top_targets(SHOWN),
        ];
        let facts = more_facts
            .into_iter()
            .chain(self.judged().map(|judged| ("Judged", judged)))
            .chain(self.facts())
            .chain(self.overflow_facts())
            .map(|(name, fact)| {
                format!(
                    "{}{fact}\n",
                    console::style(format!("{name:9}"))
                        .bold()
                        .force_styling(colour)
                )
            });
        format!(
            "{}\n\n{}",
            self.headline(),
            tables
                .iter()
                .map(|table| table.text(colour))
                .chain(facts)
                .join("")
        )
    }

    pub fn headline(&self) -> String {
        let summary = self.summary;
        let total = format!(
            "{}, {}",
            counted(summary.packets, "packet", "packets"),
            scaled(summary.bytes as f64, "B")
        );
        match (summary.first_packet.civil(), summary.last_packet.civil()) {
            (Some(_), Some(_)) => {
                let (first, last) = (summary.first_packet, summary.last_packet);
                let nanos = last
                    .nanos()
                    .zip(first.nanos())
                    .map_or(0, |(last, first)| last.saturating_sub(first));
                let rate = (nanos >= NANOS_PER_SECOND).then(|| {
                    format!(
                        ", at {}",
                        scaled(8e9 * summary.bytes as f64 / nanos as f64, "bit/s")
                    )
                });
                format!(
                    "{total}, {} UTC{}",
                    period(first, last),
                    rate.unwrap_or_default()
                )
            }
            _ => total,
        }
    }

    /// Which addresses the lists were asked about, where that may leave out what a reader looks for.
    pub fn judged(&self) -> Option<String> {
        let (side, others) = match self.options.judged {
            _ if self.is_live()
                || self
                    .summary
                    .lists
                    .iter()
                    .all(|list| list.action != Action::Block) =>
            {
                return None;
            }
            Match::Source => ("source", "to"),
            Match::Destination => ("destination", "from"),
            Match::Either => return None,
        };
        Some(format!(
            "{side} addresses only; `bloomgate hunt` also finds packets {others} listed ones"
        ))
    }

    pub fn verdicts(&self) -> Table {
        let (summary, verdicts) = (self.summary, self.summary.verdicts);
        let reasons = summary
            .undecoded_reasons
            .iter()
            .filter(|(_, count)| **count > 0)
            .map(|(reason, count)| format!("{} {}", grouped(count), reason.replace('_', " ")));
        let dropped = summary
            .dropped_packets
            .map(|count| format!("{} dropped in the kernel", grouped(count)));
        let rows = [
            ("passed", verdicts.passed, String::new()),
            (
                self.blocked(),
                verdicts.blocked,
                dropped.unwrap_or_default(),
            ),
            ("not IP", verdicts.not_ip, String::new()),
            (
                "undecoded",
                verdicts.undecoded,
                reasons.format(", ").to_string(),
            ),
        ];
        Table::new(
            "<>><",
            ["Verdicts", "packets", "share", ""],
            rows.map(|(name, count, note)| {
                [
                    name.into(),
                    grouped(count),
                    percent(count as f64 / summary.packets as f64),
                    note,
                ]
            }),
        )
    }

    pub fn lists(&self) -> Table {
        const ONLY_COLUMN: usize = 4;
        // Any list blocks if a rule says so.
        let can_block =
            |list: &ListSummary| list.action == Action::Block || list.blocked_packets > 0;
        let rows = self.summary.lists.iter().map(|list| {
            let hits = if list.action == Action::Allow && list.blocked_packets == 0 {
                "(allows)".into()
            } else {
                grouped(list.blocked_packets)
            };
            let only = if can_block(list) {
                grouped(list.only_packets)
            } else {
                String::new()
            };
            let age = list
                .age_seconds
                .map(|seconds| format!("{} old", age(seconds)));
            let note = age
                .into_iter()
                .chain(
                    list.reload_error
                        .as_ref()
                        .map(|_| "its last reload failed".into()),
                )
                .join("; ");
            [
                list.name.clone(),
                grouped(list.entries),
                grouped(list.rejected),
                hits,
                only,
                note,
            ]
        });
        let banned = self.summary.banned_packets;
        let bans = (banned > 0).then(|| {
            [
                BAN.into(),
                String::new(),
                String::new(),
                grouped(banned),
                String::new(),
                String::new(),
            ]
        });
        let mut table = Table::new(
            "<>>>><",
            [
                "Lists",
                "entries",
                "rejected",
                self.blocked(),
                "by it alone",
                "",
            ],
            rows.chain(bans),
        );
        let blocking = self.summary.lists.iter().filter(|list| can_block(list));
        if blocking.count() < 2 {
            table.remove_column(ONLY_COLUMN);
        }
        table
    }

    pub fn rules(&self) -> Table {
        let rows = self
            .summary
            .rules
            .iter()
            .zip(1..)
            .map(|(rule, number): (_, u16)| {
                let text = console::truncate_str(&printable(&rule.rule), MAX_RULE_WIDTH, "...")
                    .into_owned();
                [
                    format!("{number} {text}"),
                    grouped(rule.count.packets),
                    grouped(rule.count.bytes),
                    grouped(rule.count.blocked_packets),
                ]
            });
        Table::new("<>>>", ["Rules", "matched", "bytes", self.blocked()], rows)
    }

    /// What the tables of the rules, and the evidence of drops, had no room for.
    pub fn overflow_facts(&self) -> Vec<(&'static str, String)> {
        let overflows = self.summary.overflows.unwrap_or_default();
        let left_out = self.summary.drops_left_out.unwrap_or_default();
        let parts = [
            (overflows.exchanges, "found no room to open an exchange"),
            (
                overflows.strangers,
                "found the table of peers' UDP exchanges full",
            ),
            (
                overflows.doubtful_openings,
                "opened no exchange because they may have been answers",
            ),
            (overflows.sources, "replaced another source's bucket"),
            (left_out.rows, "are in no row of drops"),
            (left_out.frames, "are not in --write-blocked"),
        ];
        let told = parts
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, what)| format!("{} {what}", counted(*count, "packet", "packets")))
            .join("; ");
        Vec::from_iter((!told.is_empty()).then_some(("No room", told)))
    }

    pub fn top_blocked(&self, most: usize) -> Table {
        let title = match self.options.judged {
            _ if self.policy.rules().is_some() => "Top blocked addresses",
            Match::Source if self.options.has_inside => "Top listed addresses",
            Match::Source => "Top listed sources",
            Match::Destination => "Top listed destinations",
            Match::Either => "Top listed addresses",
        };
        let rows = self.summary.top.blocked.iter().take(most).map(|host| {
            let [address, packets, bytes] = host_row(host);
            let reasons = self.policy.explain_first(host.key, MAX_COUNTED_LINES);
            let lines = reasons
                .iter()
                .take(3)
                .map(|reason| format!("{}:{}", reason.list, reason.line));
            let mark = if reasons.len() == MAX_COUNTED_LINES {
                "+"
            } else {
                ""
            };
            let more = (reasons.len() > 3).then(|| format!("and {}{mark} more", reasons.len() - 3));
            [
                address,
                packets,
                bytes,
                lines
                    .chain(more)
                    .chain(self.policy.bans(host.key).then(|| BAN.into()))
                    .join(" "),
            ]
        });
        Table::new("<>><", [title, "packets", "bytes", "list:line"], rows)
    }

    pub fn top_sources(&self, most: usize) -> Table {
        Table::new(
            "<>>",
            ["Top talkers", "packets", "bytes"],
            self.summary.top.sources.iter().take(most).map(host_row),
        )
    }

    pub fn top_targets(&self, most: usize) -> Table {
        Table::new(
            "<>>",
            ["Top targets", "packets", "bytes"],
            self.summary.top.targets.iter().take(most).map(host_row),
        )
    }

    pub fn top_ports(&self) -> Table {
        let rows = self.summary.top.ports.iter().map(|port| {
            let name = match port.protocol {
                6 => format!("TCP {}", port.port),
                17 => format!("UDP {}", port.port),
                132 => format!("SCTP {}", port.port),
                1 | 58 => ["ICMP", "ICMPv6"][usize::from(port.protocol == 58)].into(),
                other => format!("protocol {other}"),
            };
            totals_row(name, port.packets, port.bytes, port.exact)
        });
        Table::new("<>>", ["Top destination ports", "packets", "bytes"], rows)
    }

    /// The latest episodes.
    pub fn floods(&self, most: usize) -> Table {
        let latest = &self.summary.floods.latest;
        let rows = latest
            .iter()
            .skip(latest.len().saturating_sub(most))
            .map(|flood| {
                let length = flood.end.map_or("still on".into(), |end| {
                    age(end.seconds().abs_diff(flood.start.seconds()))
                });
                let rate = format!(
                    "{}{}",
                    grouped(flood.packets_per_second),
                    if flood.undercounted { "+" } else { "" }
                );
                [
                    flood.name(),
                    rate,
                    clock(flood.start),
                    length,
                    flood_sources(flood),
                    flood_vectors(flood),
                ]
            });
        let title = match (latest.len().min(most) as u64, self.summary.floods.episodes) {
            (shown, all) if shown < all => format!("Floods (the last {shown} of {})", grouped(all)),
            _ => "Floods".into(),
        };
        Table::new(
            "<><><<",
            [
                &title,
                "packets in the busiest second",
                "start",
                "length",
                "from",
                "made of",
            ],
            rows,
        )
    }

    /// The latest that have ended, and all others.
    pub fn mitigations(&self, most: usize) -> Table {
        let shown = self.summary.mitigations.iter().flat_map(|all| {
            all.ended[all.ended.len().saturating_sub(most)..]
                .iter()
                .chain(&all.active)
        });
        mitigation_table(
            if self.has_dropped() {
                "Mitigations"
            } else {
                "Would mitigate"
            },
            shown,
        )
    }

    /// One-line facts, each with its name.
    pub fn facts(&self) -> Vec<(&'static str, String)> {
        let Summary {
            flows,
            filter,
            lost,
            latency_ns: latency,
            floods,
            packets,
            bytes,
            seconds,
            ..
        } = self.summary;
        let mut facts = self.name_facts();
        if self.options.flows {
            let skipped =
                flows.lookups_skipped as f64 / (flows.lookups + flows.lookups_skipped) as f64;
            let open = if flows.open > 0 {
                format!(" and {} open", grouped(flows.open))
            } else {
                String::new()
            };
            facts.push((
                "Flows",
                format!(
                    "{}{open}; {} ({}) needed no cache lookup",
                    counted(flows.records, "record", "records"),
                    counted(flows.lookups_skipped, "packet", "packets"),
                    percent(skipped)
                ),
            ));
        }
        if flows.cut_short > 0 {
            facts.push((
                "",
                format!(
                    "the cache was full: {} records ended early, and totals are still exact (see --flow-capacity)",
                    grouped(flows.cut_short)
                ),
            ));
        }
        if self.options.floods.get().any() {
            let beyond = (floods.uncounted_packets > 0).then(|| {
                format!(
                    "; {} packets came too fast to be counted",
                    grouped(floods.uncounted_packets)
                )
            });
            let mut text =
                counted(floods.episodes, "episode", "episodes") + &beyond.unwrap_or_default();
            if floods.out_of_order {
                text += "; some may be missed or split, since the packets are out of order";
            }
            facts.push(("Floods", text));
        }
        if self.summary.hits_left_out > 0 {
            facts.push((
                "Events",
                format!(
                    "{} first hits left out by the rate limit",
                    grouped(self.summary.hits_left_out)
                ),
            ));
        }
        let cleared = counted(filter.false_positives, "lookup", "lookups");
        facts.push((
            "Filter",
            format!(
                "{}; {cleared} ({}) were near a listed prefix or matched by chance, and the exact check cleared them",
                scaled(filter.bytes as f64, "B"),
                percent(filter.false_positive_rate)
            ),
        ));
        if self.is_live() {
            let [kernel, analysis, alerts, output] =
                [lost.kernel, lost.analysis, lost.alerts, lost.output].map(grouped);
            facts.push((
                "Lost",
                format!("{kernel} in the kernel, {analysis} from flows, {alerts} from alerts, {output} from outputs"),
            ));
        }
        for output in self
            .summary
            .outputs
            .iter()
            .filter(|output| output.lost > 0 || output.state != "on")
        {
            let cause = output
                .error
                .as_deref()
                .map(|error| format!(" ({})", printable(error)))
                .unwrap_or_default();
            let lost = counted(output.lost, "record", "records");
            facts.push((
                "Output",
                format!(
                    "{} is {}{cause}, and has lost {lost}",
                    output.name, output.state
                ),
            ));
        }
        let rate = |amount: u64, unit| scaled(amount as f64 / seconds, unit);
        let [took, p50, p99] = [(seconds * 1e9) as u64, latency.p50, latency.p99].map(nanoseconds);
        facts.push((
            if self.is_live() { "Rate" } else { "Speed" },
            format!(
                "{}{}, {} over {took}; latency p50 {p50}, p99 {p99}",
                if self.is_live() { "" } else { "read at " },
                rate(*packets, "pps"),
                rate(bytes.saturating_mul(8), "bit/s")
            ),
        ));
        facts
    }
}

fn host_row(host: &Ranked<IpAddr>) -> [String; 3] {
    totals_row(host.key.to_string(), host.packets, host.bytes, host.exact)
}

/// A `+` marks a lower bound.
fn totals_row(name: String, packets: u64, bytes: u64, exact: bool) -> [String; 3] {
    let mark = if exact { "" } else { "+" };
    [
        name,
        grouped(packets) + mark,
        scaled(bytes as f64, "B") + mark,
    ]
}

pub(crate) fn mitigation_table<'a>(
    title: &str,
    mitigations: impl IntoIterator<Item = &'a Mitigation>,
) -> Table {
    let rows = mitigations.into_iter().map(|it| {
        [
            it.id.to_string(),
            it.name.clone(),
            clock(it.since),
            clock(it.expires),
            it.rule.text.clone(),
        ]
    });
    Table::new(
        "<<<<<",
        [title, "against", "since (UTC)", "until", "rule"],
        rows,
    )
}

fn flood_vectors(flood: &Flood) -> String {
    let vectors = flood.vectors.iter().flatten();
    vectors
        .take(3)
        .map(|vector| format!("{} ({})", vector.name, percent(vector.packet_share)))
        .join(", ")
}

fn flood_sources(flood: &Flood) -> String {
    match &flood.sources {
        Some(sources) if sources.spread_thin => "sources spread thin".into(),
        Some(sources) => sources
            .top_sources
            .iter()
            .take(2)
            .map(|source| format!("{} ({})", source.address, percent(source.share)))
            .join(", "),
        None => String::new(),
    }
}
