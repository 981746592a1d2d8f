//! A hunt's findings for people. The terminal and the report say the same.

use itertools::Itertools;

use super::Findings;
use super::hit::{Hit, Pair};
use super::sighting::Party;
use crate::Timestamp;
use crate::base::text::{clock, counted, grouped, period, printable};
use crate::list::Action;
use crate::output::table::Table;

const SHOWN_HITS: usize = 20;
const MAX_TEXT_WIDTH: usize = 48;

impl Findings<'_> {
    pub(super) fn headline(&self) -> String {
        let summary = self.summary();
        if self.contents.packets == 0 {
            return "There was no packet to search".into();
        }
        if summary.hits == 0 {
            return "No host exchanged packets with a listed address".into();
        }
        format!(
            "{} exchanged packets with {}: {}, {} answered",
            counted(summary.hosts, "host", "hosts"),
            counted(summary.listed, "listed address", "listed addresses"),
            counted(summary.hits, "hit", "hits"),
            if summary.answered == 0 {
                "none".into()
            } else {
                grouped(summary.answered)
            },
        )
    }

    /// What was searched, in a sentence.
    pub(super) fn scope(&self) -> String {
        let contents = self.contents;
        let mut scope = format!(
            "Searched {} in {}",
            counted(contents.packets, "packet", "packets"),
            counted(
                self.files.read + self.files.skipped_by_index,
                "capture",
                "captures"
            )
        );
        if contents.first_nanos <= contents.last_nanos {
            let [first, last] =
                [contents.first_nanos, contents.last_nanos].map(Timestamp::from_nanos);
            scope += &format!(", {} UTC", period(first, last));
        }
        let window = self.plan.window;
        let limits = [("from", window.since), ("before", window.until)];
        let mut limits = limits.into_iter().filter_map(|(word, nanos)| {
            Some(format!("{word} {}", clock(Timestamp::from_nanos(nanos?))))
        });
        if !window.is_open() {
            scope += &format!("; only packets {} UTC count", limits.join(" and "));
        }
        scope + "."
    }

    /// Why there may be more than was found.
    pub fn gaps(&self) -> Vec<String> {
        let mut gaps = Vec::new();
        if self.hits_left_out > 0 {
            gaps.push(format!(
                "{}{} left out, beyond the limit of {}; those in which a host called or answered were kept first",
                if self.hits_left_out as usize + self.hits.len() >= super::table::MAX_COUNTED { "at least " } else { "" },
 counted(self.hits_left_out, "hit is", "hits are"),
                grouped(self.plan.max_hits)
            ));
        }
        if self.contents.undecoded > 0 {
            gaps.push(format!(
                "{} no addresses that could be read; `bloomgate replay` on a file says why",
                counted(self.contents.undecoded, "packet has", "packets have")
            ));
        }
        if self.contents.in_tunnels > 0 {
            gaps.push(format!(
                "{} in tunnels, and only the outer addresses were searched; hunt again with --decap for the inner ones",
                counted(self.contents.in_tunnels, "packet is", "packets are")
            ));
        }
        if self.contents.packets > 0 && !self.plan.window.overlaps(self.contents) {
            gaps.push("--since and --until leave none of the archive's time".into());
        }
        gaps
    }

    pub fn text(&self, colour: bool) -> String {
        let rows = self.hits.iter().take(SHOWN_HITS).map(|(pair, hit)| {
            let [from, to] =
                [Party::Listed, Party::Host].map(|party| grouped(hit.sent_by(party).packets));
            [
                pair.host.to_string(),
                match hit.opened_by() {
                    Some(Party::Host) => "called",
                    Some(Party::Listed) => "called by",
                    None => "seen with",
                }
                .into(),
                pair.listed.to_string(),
                if hit.is_answered() { "yes" } else { "no" }.into(),
                services(hit, 2),
                clock(hit.first()),
                format!("{to}/{from}"),
                self.why(*pair),
            ]
        });
        let heading = [
            "Host",
            "",
            "listed address",
            "answered",
            "services",
            "first (UTC)",
            "out/in",
            "listed as",
        ];
        let mut text = format!(
            "{}\n\n{}",
            self.headline(),
            Table::new("<<<<<<><", heading, rows).text(colour)
        );
        if self.hits.len() > SHOWN_HITS {
            text += &format!(
                "These are the first {SHOWN_HITS}. --hits FILE.csv and --report FILE.html have the others.\n"
            );
        }
        text += &self.scope();
        if self.files.skipped_by_index > 0 {
            text += &format!(
                " The index spared reading {}.",
                grouped(self.files.skipped_by_index)
            );
        }
        if let [first, ..] = &self.files.ignored[..] {
            let files = counted(self.files.ignored.len() as u64, "other file", "other files");
            text += &format!("\nPassed over {files}, such as {}.", printable(first));
        }
        text + "\n"
    }

    /// One line of a blocklist, with a description if any has one, and the address's labels.
    fn why(&self, pair: Pair) -> String {
        let policy = self.plan.policy;
        let mut reasons = policy.explain_first(pair.listed, 100);
        reasons.retain(|reason| reason.action == Action::Block);
        let Some(reason) = reasons
            .iter()
            .find_or_first(|reason| !reason.text.is_empty())
        else {
            return String::new();
        };
        let text = printable(&reason.text);
        let mut why = format!(
            "{}:{} {}",
            reason.list,
            reason.line,
            console::truncate_str(&text, MAX_TEXT_WIDTH, "...")
        );
        why.truncate(why.trim_end().len());
        if reasons.len() > 1 {
            why += &format!(" (+{})", reasons.len() - 1);
        }
        for label in policy.lists_with(pair.listed, Action::Label) {
            why += &format!(" [{label}]");
        }
        why
    }
}

/// The first `most` of a hit's services.
pub(super) fn services(hit: &Hit, most: usize) -> String {
    let (names, has_more) = hit.services();
    let shown = names.iter().take(most).join(" ");
    if has_more || names.len() > most {
        shown + " ..."
    } else {
        shown
    }
}
