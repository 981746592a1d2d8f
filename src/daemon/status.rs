//! A live run's summary, with the state of its lists, bans, kernel program and fleet.

use itertools::Itertools;
use serde::Serialize;

use super::{Enforcement, Service};
use crate::base::sync::lock;
use crate::base::text::{grouped, printable, scaled};
use crate::output::summary::View;
use crate::pipeline::Summary;

#[derive(Serialize)]
pub(crate) struct Status {
    #[serde(flatten)]
    pub summary: Summary,
    pub(super) bans: BanCounts,
    pub(super) failed_reloads: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) xdp: Option<Enforcement>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) fleet: Option<FleetStatus>,
}

#[derive(Serialize)]
pub(super) struct BanCounts {
    pub in_force: usize,
    pub automatic: usize,
    pub refused: u64,
}

#[derive(Debug, Clone, Default, serde::Serialize)]
pub(crate) struct FleetStatus {
    /// Host and port, without any password.
    pub server: String,
    pub connected: bool,
    /// Changes that the server hasn't had yet.
    pub unsent: usize,
    pub invalid_records: u64,
    pub error: Option<String>,
}

impl Service {
    pub fn status(&self, mut summary: Summary) -> Status {
        let health = lock(&self.lists.health).clone();
        for (list, health) in summary.lists.iter_mut().zip(&health) {
            list.age_seconds = Some(health.confirmed.elapsed().unwrap_or_default().as_secs());
            list.reload_error.clone_from(&health.error);
        }
        let (xdp, fleet) = (
            self.enforcer.as_ref().map(|enforcer| enforcer.status()),
            self.fleet.as_ref().map(|fleet| fleet.status()),
        );
        let bans = lock(&self.bans);
        let bans = BanCounts {
            in_force: bans.in_force,
            automatic: bans.automatic,
            refused: bans.refused,
        };
        Status {
            summary,
            bans,
            failed_reloads: health.iter().map(|list| list.failures).sum(),
            xdp,
            fleet,
        }
    }
}

impl Status {
    pub fn text(&self, service: &Service, colour: bool) -> String {
        View {
            summary: &self.summary,
            policy: &service.run.policy().get(),
            options: service.options(),
        }
        .text(self.facts(), colour)
    }

    /// One-line facts, as [`View::facts`] has them.
    pub fn facts(&self) -> Vec<(&'static str, String)> {
        let BanCounts {
            in_force,
            automatic,
            refused,
        } = self.bans;
        let mut facts = Vec::new();
        if in_force > 0 || refused > 0 {
            facts.push((
                "Bans",
                format!(
                    "{} in force, {} of them automatic; {} refused",
                    grouped(in_force),
                    grouped(automatic),
                    grouped(refused)
                ),
            ));
        }
        if let Some(xdp) = &self.xdp {
            let modes = xdp
                .modes
                .iter()
                .map(|(name, mode)| format!("{} {mode}", printable(name)))
                .join(", ");
            facts.push((
                "XDP",
                format!(
                    "{modes}; {} of maps; {} packets passed unparsed",
                    scaled(xdp.map_bytes as f64, "B"),
                    grouped(xdp.unparsed_packets)
                ),
            ));
        }
        if let Some(fleet) = &self.fleet {
            let state = match &fleet.error {
                _ if fleet.connected => "connected".into(),
                Some(error) => format!("cut off ({})", printable(error)),
                None => "connecting".into(),
            };
            facts.push((
                "Fleet",
                format!(
                    "{}: {state}; {} changes unsent",
                    fleet.server,
                    grouped(fleet.unsent)
                ),
            ));
        }
        facts.extend(
            self.summary
                .lists
                .iter()
                .filter_map(|list| Some(("Reload", printable(list.reload_error.as_ref()?).into()))),
        );
        facts
    }

    pub fn is_cut_off(&self) -> bool {
        self.fleet.as_ref().is_some_and(|fleet| !fleet.connected)
    }
}
