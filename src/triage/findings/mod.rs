//! Presents what `triage` has found, for people and for programs.
//!
//! This file turns the attacks into text and JSON, and chooses the rules to export. [`nft`] and
//! [`bird`] write those rules for firewalls and routers, and [`report`] writes the HTML page.

mod bird;
mod export;
mod nft;
mod report;

use export::cost_of;
use itertools::Itertools;
pub(crate) use report::Timelines;
use serde::Serialize;

use super::count::Attack;
use crate::attack::Vector;
use crate::attack::sample::{heaviest, weight_of};
use crate::base::text::{counted, grouped, percent, period, printable, scaled};
use crate::feed::Atlas;
use crate::output::table::Table;
use crate::policy::rules::RuleAction;
use crate::triage::Triage;
use crate::triage::nearest::{MIN_PACKETS, MIN_PACKETS_PER_SECOND, NearMiss, Shortfall};

const TOP_ORIGINS: usize = 5;

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub(crate) enum Export {
    /// One a line, for --rule
    Rules,
    /// A script for `nft -f`
    Nft,
    /// BGP flowspec, to include in the configuration of BIRD 2
    Bird,
}

#[derive(Serialize)]
pub(crate) struct Findings<'a> {
    attacks: Vec<Described<'a>>,
    attacks_left_out: usize,
    nearest: Option<&'a NearMiss>,
    packets: u64,
}

#[derive(Serialize)]
struct Described<'a> {
    #[serde(flatten)]
    attack: &'a Attack,
    countries: Vec<Origin>,
    networks: Vec<Origin>,
}

/// A country or a network, with its share of the vectors' packets.
#[derive(Serialize)]
struct Origin {
    name: String,
    share: f64,
}

fn origins(attack: &Attack, name_of: impl Fn(std::net::IpAddr) -> Option<String>) -> Vec<Origin> {
    let total = weight_of(&attack.samples);
    let ranked = heaviest(&attack.samples, |packet| name_of(packet.source))
        .into_iter()
        .take(TOP_ORIGINS);
    ranked
        .map(|(name, weight)| Origin {
            name,
            share: weight / total,
        })
        .collect()
}

impl<'a> Findings<'a> {
    pub fn new(triage: &'a Triage, atlas: &Atlas) -> Self {
        let describe = |attack| Described {
            attack,
            countries: origins(attack, |address| atlas.country(address)),
            networks: origins(attack, |address| atlas.network(address)),
        };
        Self {
            attacks: triage.attacks.iter().map(describe).collect(),
            attacks_left_out: triage.attacks_left_out,
            nearest: triage.nearest.as_ref(),
            packets: triage.packets,
        }
    }

    fn headline(&self) -> String {
        let count = self.attacks.len() + self.attacks_left_out;
        let attacks = if count == 0 {
            "No attack".into()
        } else {
            counted(count as u64, "attack", "attacks")
        };
        let shown = if self.attacks_left_out > 0 {
            format!("; these are the {} largest", self.attacks.len())
        } else {
            String::new()
        };
        format!(
            "{attacks} in {}{shown}",
            counted(self.packets, "packet", "packets")
        )
    }

    /// Returns the sentences that say why no attack was found. There are none if an attack was
    /// found.
    fn reasons_for_none(&self) -> Vec<String> {
        if !self.attacks.is_empty() {
            return Vec::new();
        }
        let mut lines = Vec::from_iter(self.nearest.map(describe_near_miss));
        lines.push(format!(
            "An attack is at least {MIN_PACKETS_PER_SECOND} packets a second and {MIN_PACKETS} in all, and most of what its target gets."
        ));
        lines
    }

    pub fn text(&self, colour: bool) -> String {
        let mut text = self.headline() + "\n";
        text.extend(self.reasons_for_none().into_iter().map(|line| line + "\n"));
        for described in &self.attacks {
            text += &format!(
                "\n{}\n{}\n\n",
                console::style(described.title())
                    .bold()
                    .force_styling(colour),
                described.size()
            );
            text += &described.table().text(colour);
            text.extend(described.remarks().into_iter().map(|remark| remark + "\n"));
        }
        text
    }

    fn exported_vectors(&self) -> Vec<(&Attack, &Vector)> {
        let attacks = self.attacks.iter().map(|described| described.attack);
        let vectors =
            attacks.flat_map(|attack| attack.vectors.iter().map(move |vector| (attack, vector)));
        // Two attacks on one target may have the same vector.
        vectors
            .unique_by(|(_, vector)| vector.rule.conditions())
            .collect()
    }

    /// Returns the warnings that the user of an export needs, and that the export itself doesn't
    /// hold.
    pub fn export_warnings(&self, format: Export) -> Vec<String> {
        let attacks = self.attacks.iter().map(|described| described.attack);
        let mut warnings = attacks.filter_map(tunnel_remark).unique().collect_vec();
        // Each line of this format is given to `--rule`, so it can't have comments.
        if matches!(format, Export::Rules) {
            for (_, vector) in self.exported_vectors() {
                warnings.extend(cost_of(vector).map(|cost| format!("{}: {cost}", vector.rule)));
            }
        }
        let vectors = self.exported_vectors();
        if matches!(format, Export::Bird) && vectors.iter().any(|(_, it)| it.is_reflected()) {
            warnings.push("flowspec can't tell reflection from the answers to the target's own requests, so the routes block both".into());
        }
        warnings
    }

    pub fn export(&self, format: Export) -> String {
        let vectors = self.exported_vectors();
        match format {
            Export::Rules => vectors
                .iter()
                .map(|(_, vector)| format!("{}\n", vector.rule))
                .collect(),
            Export::Nft => nft::script(&vectors),
            Export::Bird => bird::configuration(&vectors),
        }
    }
}

impl Described<'_> {
    fn title(&self) -> String {
        format!(
            "Attack on {}, {} UTC",
            self.attack.target,
            period(self.attack.start, self.attack.end)
        )
    }

    fn size(&self) -> String {
        let attack = self.attack;
        format!(
            "{} packets from {}, at {} packets a second and {}",
            grouped(attack.packets),
            counted(attack.sources, "source", "sources"),
            grouped(attack.packets_per_second),
            scaled(attack.bits_per_second as f64, "bit/s")
        )
    }

    fn table(&self) -> Table {
        let rows = self.attack.vectors.iter().map(|vector| {
            let baseline = vector.baseline_share.map_or("unknown".into(), percent);
            [
                vector.name.clone(),
                percent(vector.packet_share),
                percent(vector.byte_share),
                baseline,
                vector.rule.to_string(),
            ]
        });
        Table::new(
            "<>>><",
            ["Vector", "packets", "bytes", "baseline", "rule"],
            rows,
        )
    }

    fn remarks(&self) -> Vec<String> {
        let attack = self.attack;
        let mut remarks = vec![format!(
            "The rules match {} of what the target got in that time.",
            percent(attack.covered_share)
        )];
        if attack
            .vectors
            .iter()
            .any(|vector| vector.baseline_share.is_none())
        {
            remarks.push("The capture shows no customers, so a rule may block some. Give a capture of an ordinary day with --baseline.".into());
        }
        remarks.extend(tunnel_remark(attack));
        remarks.extend(attack.vectors.iter().filter_map(cost_of));
        match attack.forged {
            Some(why) => remarks.push(format!(
                "The sources look forged: {why}. Banning them won't help."
            )),
            None if attack.vectors.iter().any(Vector::is_reflected) => {
                remarks.push("Reflectors are other people's servers, which answer forged requests. The attacker can pick new ones.".into());
                remarks.push("If the target uses such servers itself, add `not replies` to those rules in enforce.".into());
            }
            None => {}
        }
        for (what, origins) in [("Countries", &self.countries), ("Networks", &self.networks)] {
            let claimed = if attack.forged.is_some() {
                " that the packets claim"
            } else {
                ""
            };
            let named = origins
                .iter()
                .map(|origin| format!("{} {}", printable(&origin.name), percent(origin.share)));
            if !origins.is_empty() {
                remarks.push(format!("{what}{claimed}: {}.", named.format(", ")));
            }
        }
        remarks
    }
}

fn describe_near_miss(miss: &NearMiss) -> String {
    let reason = match miss.reason {
        Shortfall::TooSlow => "That is too slow.".into(),
        Shortfall::TooFewPackets => "Those are too few.".into(),
        Shortfall::SmallShare => {
            format!(
                "That is only {} of what the target got.",
                percent(miss.packet_share)
            )
        }
        Shortfall::NoRise => {
            "They never rose. If they are new, give a capture of an ordinary day with --baseline."
                .into()
        }
    };
    format!(
        "Nearest: {} to {}, about {} packets at {} a second. {reason}",
        miss.name,
        miss.target,
        grouped(miss.packets),
        grouped(miss.packets_per_second),
    )
}

fn tunnel_remark(attack: &Attack) -> Option<String> {
    attack.in_tunnel.then(|| {
        format!(
            "The attack on {} came inside a tunnel or mirror session. Its rules are for the inner packets: apply them where those packets are outside the tunnel, or replay with --decap.",
            attack.target
        )
    })
}

/// A warning, if an attack's rules may harm customers that the baseline doesn't show.
pub(crate) fn borrowed_baseline(attack: &Attack) -> Option<String> {
    let is_blind_drop =
        |vector: &Vector| vector.rule.action == RuleAction::Drop && !vector.has_known_reflector();
    let is_in_doubt = attack.vectors.iter().any(is_blind_drop);
    (attack.has_borrowed_baseline && is_in_doubt).then(|| {
        format!(
            "the baseline has almost no packets to {}, so its share says nothing of that target's customers; check that no rule covers a service of theirs",
            attack.target
        )
    })
}
