//! `hunt --report`.

use std::time::Duration;

use maud::{Markup, html};

use super::hit::{Hit, Pair};
use super::sighting::Party;
use super::{Findings, words};
use crate::base::text::{counted, grouped, period, printable, scaled};
use crate::list::Action;
use crate::output::report::page;
use crate::output::report::plot::{self, Series};
use crate::output::table::Table;

/// A lone hit matters however far it is from the others, unless its clock was never set.
const NEAR: Duration = Duration::from_secs(10 * 365 * 86_400);
const MAX_DAMAGED: usize = 100;

impl Findings<'_> {
    /// `subject` names what was searched.
    pub fn report(&self, subject: &str) -> Vec<u8> {
        let series = [
            Series {
                name: "from a listed address",
                class: "red",
            },
            Series {
                name: "to a listed address",
                class: "amber",
            },
        ];
        let lists = self.plan.policy.lists().iter().map(|list| {
            let role = match list.action() {
                Action::Allow => "never a hit",
                Action::Label => "labels",
                _ => "hunted for",
            };
            [list.name().into(), grouped(list.entries()), role.into()]
        });
        let body = html! {
            h1 { (self.headline()) }
            p { "In " (printable(subject)) ". " (self.scope()) }
            (self.warnings())
            @if !self.hits.is_empty() {
                h2 { "Who, with whom, and why" }
                p.aside { "Listed addresses are " mark { "red" } ". A hit is answered if both sides sent more than resets and ICMP errors. Times are UTC." }
                (page::findings(&self.hits, "The file of --hits has them all.", |(pair, hit)| self.finding(*pair, hit)))
            }
            @if let Some(bars) = self.timeline.bars(NEAR) {
                h2 { "When" }
                (plot::stacked(&bars, "Packets of hits", &series, &[]))
            }
            h2 { "What was searched" }
            (page::tables([Table::new("<><", ["List", "entries", ""], lists)]))
            p { (counted(self.files.read, "capture was", "captures were")) " read." }
            @if self.files.skipped_by_index > 0 {
                p { "The index shows that another " (grouped(self.files.skipped_by_index)) " had no hit." }
            }
            (page::folded_files(&self.files.ignored, "passed over as no capture"))
        };
        page::page(subject, body)
    }

    fn warnings(&self) -> Markup {
        let (gaps, files) = (self.gaps(), &self.files);
        html! {
            @if !(gaps.is_empty() && files.damaged.is_empty() && files.unread.is_empty()) {
                div.warning {
                    p { b { "There may be more than this page shows." } }
                    @for gap in gaps { p { (gap) } }
                    @for damaged in files.damaged.iter().take(MAX_DAMAGED) { p { (printable(&damaged.path)) ": " (printable(&damaged.error)) } }
                    @if files.damaged.len() > MAX_DAMAGED { p { "Another " (grouped(files.damaged.len() - MAX_DAMAGED)) " files are damaged." } }
                    (page::folded_files(&files.unread, "not read to the end, since the hunt was interrupted"))
                }
            }
        }
    }

    fn finding(&self, pair: Pair, hit: &Hit) -> Markup {
        let policy = self.plan.policy;
        let host = html! { b { (pair.host) } @for label in policy.lists_with(pair.host, Action::Label) { " (" (label) ")" } };
        let listed = html! { b { mark { (pair.listed) } } };
        let sent = |party: Party| {
            let sent = hit.sent_by(party);
            match sent.packets {
                0 => "nothing".into(),
                packets => format!(
                    "{} ({})",
                    counted(packets, "packet", "packets"),
                    scaled(sent.bytes as f64, "B")
                ),
            }
        };
        let (files, has_more_files) = hit.files();
        html! {
            div {
                @match hit.opened_by() {
                    Some(Party::Host) => { (host) " called " (listed) }
                    Some(Party::Listed) => { (listed) " called " (host) }
                    None => { (host) " was seen with " (listed) }
                }
                @if hit.is_answered() { " " span.badge { "answered" } }
                small { (words::services(hit, 6)) @if !hit.is_answered() { " · no answer" } }
            }
            div {
                (period(hit.first(), hit.last()))
                small { "The host sent " (sent(Party::Host)) " and got " (sent(Party::Listed)) }
                small {
                    (printable(&self.archive.members[files[0] as usize].name))
                    @if files.len() > 1 { " and " (grouped(files.len() - 1)) @if has_more_files { "+" } " more" }
                }
            }
            div { (page::why_listed(policy, pair.listed)) }
        }
    }
}
