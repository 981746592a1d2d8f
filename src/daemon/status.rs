//! A live run's summary, with the state of its lists, bans, kernel program and fleet.

use itertools::Itertools;
use serde::Serialize;

use super::Daemon;
use super::facts::{BanCounts, Decisions, Enforcement, FleetStatus};
use super::fleet::Outbox;
use super::message::Message;
use super::owner::Owner;
use crate::Result;
use crate::base::text::{grouped, printable, scaled};
use crate::output::screen::Screen;
use crate::output::summary::View;
use crate::pipeline::Summary;

#[derive(Serialize)]
pub(crate) struct Status {
    #[serde(flatten)]
    pub summary: Summary,
    #[serde(flatten)]
    pub(super) decisions: Decisions,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) fleet: Option<FleetStatus>,
}

impl Decisions {
    pub fn of(owner: &Owner) -> Self {
        let controller = &owner.controller;
        let current = || owner.kernel.as_ref().map(|kernel| kernel.status());
        let sources = controller
            .sources()
            .map(|(slot, source)| (slot.name.clone(), (source.confirmed, source.error.clone())));
        Self {
            bans: BanCounts {
                in_force: controller.bans().in_force,
                automatic: controller.bans().automatic,
                refused: controller.refused(),
            },
            allows: controller.allows().in_force,
            spared: controller.spared().keys().copied().collect(),
            unsaved: owner.state.as_ref().is_some_and(|state| state.is_behind()),
            xdp: owner.final_enforcement.clone().or_else(current),
            failed_reloads: controller.failed_reloads,
            config_error: controller.config_error().map(String::from),
            needs_restart: owner.needs_restart.clone(),
            missing_lists: controller.missing_lists().map(String::from).collect(),
            lists_withheld: controller.plan().missing_allowlist().is_some(),
            open_family: owner.open_family,
            unsent: owner.outbox.as_ref().map_or(0, Outbox::len),
            sources: sources.collect(),
        }
    }
}

impl Daemon {
    pub fn status(&self, mut summary: Summary) -> Result<Status> {
        let mut decisions = self.ask(Message::Status)?;
        for list in &mut summary.lists {
            if let Some((confirmed, error)) = decisions.sources.remove(&list.name) {
                list.age_seconds = Some(
                    confirmed
                        .and_then(|time| time.elapsed().ok())
                        .unwrap_or_default()
                        .as_secs(),
                );
                list.reload_error = error;
            }
        }
        Ok(Status {
            summary,
            fleet: self
                .settings
                .fleet
                .as_ref()
                .map(|fleet| fleet.status(decisions.unsent)),
            decisions,
        })
    }
}

impl Status {
    fn with_view<T>(&self, daemon: &Daemon, show: impl FnOnce(View<'_>) -> T) -> T {
        show(View {
            summary: &self.summary,
            policy: &daemon.run.policy().get(),
            options: &daemon.settings.options,
        })
    }

    pub fn text(&self, daemon: &Daemon, colour: bool) -> String {
        let summary = self.with_view(daemon, |view| view.text(self.facts(), colour));
        if daemon.is_running() {
            format!("{}\n{summary}", self.effect())
        } else {
            summary
        }
    }

    pub fn screen(&self, daemon: &Daemon) -> Screen {
        self.with_view(daemon, |view| {
            Screen::new(&daemon.settings.title, view, self.facts())
        })
    }

    /// What the run does to packets, for the first line of its log and of its status.
    pub fn effect(&self) -> String {
        let Some(xdp) = &self.decisions.xdp else {
            return "nothing is dropped".into();
        };
        if self.decisions.lists_withheld {
            return "an allowlist is missing, so nothing is dropped, unless an earlier run left its program attached".into();
        }
        let mut modes = xdp.modes.iter().map(|(name, &mode)| match mode {
            "detached" => format!("{name}: not yet"),
            _ => format!("{name}: {mode} mode"),
        });
        let is_attached = xdp.modes.values().any(|&mode| mode != "detached");
        let effect = if is_attached {
            "dropping with XDP"
        } else {
            "nothing is dropped"
        };
        let gaps = xdp.gaps(self.summary.packets);
        let mut effect = format!("{effect} ({})", modes.join(", "));
        let inside = xdp.inside_with("attached").join(", ");
        if !inside.is_empty() {
            effect += &format!(", and what comes from inside ({})", printable(&inside));
        }
        gaps.into_iter().chain([effect]).join("; ")
    }

    /// Returns the status as one-line facts, in the form of [`View::facts`].
    fn facts(&self) -> Vec<(&'static str, String)> {
        let Decisions {
            bans,
            allows,
            spared,
            unsaved,
            xdp,
            ..
        } = &self.decisions;
        let mut facts = Vec::new();
        facts.extend(
            xdp.as_ref()
                .map(|xdp| ("XDP", xdp.fact(self.decisions.lists_withheld))),
        );
        if self.decisions.lists_withheld {
            facts.push((
                "Lists",
                "an allowlist is missing, so no list and no ban is in force; a program that an earlier run left attached goes on dropping".into(),
            ));
        }
        let open_family = self.decisions.open_family;
        facts.extend(open_family.map(|family| ("Open", family.to_string())));
        if bans.in_force > 0 || bans.refused > 0 {
            let [in_force, automatic] = [bans.in_force, bans.automatic].map(grouped);
            let refused = grouped(bans.refused);
            facts.push((
                "Bans",
                format!("{in_force} in force, {automatic} of them automatic; {refused} refused"),
            ));
        }
        facts.extend(self.fleet.as_ref().map(|fleet| ("Fleet", fleet.fact())));
        if *allows > 0 {
            facts.push(("Allows", format!("{} in force", grouped(allows))));
        }
        if !spared.is_empty() {
            facts.push((
                "Guard",
                format!(
                    "listed, but protected and so passed: {}",
                    spared.iter().join(", ")
                ),
            ));
        }
        if *unsaved {
            facts.push((
                "State",
                "some changes could not be stored, and a restart would undo them".into(),
            ));
        }
        if !self.decisions.needs_restart.is_empty() {
            let keys = self.decisions.needs_restart.join(", ");
            facts.push(("Restart", format!("is needed for the changes to: {keys}")));
        }
        let list_errors = self
            .summary
            .lists
            .iter()
            .flat_map(|list| &list.reload_error);
        facts.extend(
            self.decisions
                .config_error
                .iter()
                .chain(list_errors)
                .map(|error| ("Reload", printable(error).into())),
        );
        for list in &self.summary.lists {
            let doubts = list
                .doubts
                .iter()
                .map(|doubt| format!("{}: {}", list.name, printable(doubt)));
            facts.extend(doubts.map(|doubt| ("Doubt", doubt)));
        }
        facts
    }

    pub fn is_cut_off(&self) -> bool {
        self.fleet.as_ref().is_some_and(|fleet| !fleet.connected)
    }
}

impl Enforcement {
    /// The names of the inside interfaces that are in this state.
    pub(super) fn inside_with(&self, state: &str) -> impl Iterator<Item = &String> {
        let alike = self.inside.iter().filter(move |(_, it)| **it == state);
        alike.map(|(name, _)| name)
    }

    /// Describes the traffic that goes unjudged although the program is attached. `packets` is the
    /// number that the run has seen.
    fn gaps(&self, packets: u64) -> Vec<String> {
        /// Every link has a few odd frames, so a small number is not reported.
        const MIN_UNPARSED: u64 = 100;
        const MIN_PERCENT: u64 = 10;
        let unparsed = self.unparsed_packets;
        let percent = 100 * unparsed / packets.max(unparsed).max(1);
        let mut gaps = Vec::from_iter(self.egress_failures.iter().map(|(name, cause)| {
            printable(&format!(
                "outgoing packets are not judged on {name} ({cause})"
            ))
            .into_owned()
        }));
        gaps.extend(self.inside_with("detached").map(|name| {
            let cause = self
                .causes
                .get(name)
                .map_or("there is no such interface", String::as_str);
            printable(&format!("packets from {name} are not judged ({cause})")).into_owned()
        }));
        if unparsed >= MIN_UNPARSED && percent >= MIN_PERCENT {
            gaps.push(format!(
                "{percent}% of the packets pass unjudged, since the kernel program finds no IP header in them"
            ));
        }
        gaps
    }

    fn fact(&self, lists_withheld: bool) -> String {
        let mut modes = self
            .modes
            .iter()
            .map(|(name, mode)| match self.causes.get(name) {
                Some(cause) => format!("{name} {mode} ({cause})"),
                None if *mode == "detached" && !lists_withheld => {
                    format!("{name} {mode} (there is no such interface)")
                }
                None => format!("{name} {mode}"),
            });
        format!(
            "{}{}; {} of maps; {} packets passed unparsed",
            printable(&modes.join(", ")),
            if self.persists { "; persists" } else { "" },
            scaled(self.map_bytes as f64, "B"),
            grouped(self.unparsed_packets)
        )
    }
}

impl FleetStatus {
    fn fact(&self) -> String {
        let state = match &self.error {
            _ if self.connected => "connected".into(),
            Some(error) => format!("cut off ({})", printable(error)),
            None => "connecting".into(),
        };
        format!(
            "{}: {state}; {} changes unsent",
            self.server,
            grouped(self.unsent)
        )
    }
}
