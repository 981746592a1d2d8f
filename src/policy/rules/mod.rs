//! Rules: what each one means, and how they are run.
//!
//! [`parse`] turns text into [`Rules`]. Start at [`Rule::matches`], which is the plain meaning that
//! `check` and the lockout guard use. For packets, the rules compile to [`RuleTables`], which the
//! batch judge and the kernel programs both run. What rules remember between packets is in
//! [`state`]: the [`buckets`] of limits, the [`exchanges`] for `replies`, and the [`known`] peers.

mod addresses;
mod advised;
mod blocklists;
mod buckets;
mod essentials;
mod exchange_tables;
mod exchanges;
mod icmp;
#[cfg(all(test, feature = "xdp", target_os = "linux"))]
pub(crate) mod kernel_constants;
mod key_table;
mod known;
mod matcher;
mod numbers;
mod open_ports;
mod parse;
mod rations;
mod rows;
mod set;
mod shadow;
mod state;
mod tables;
#[cfg(test)]
mod tests;
mod unnoted;

use std::net::IpAddr;
use std::sync::Arc;

#[cfg(all(feature = "xdp", target_os = "linux"))]
pub(crate) use addresses::Spelled;
pub(crate) use advised::flag_names;
pub(crate) use blocklists::IdleLists;
pub(crate) use buckets::{Buckets, Limit, Period};
pub(crate) use essentials::{Essential, Essentials};
pub(crate) use exchanges::Exchanges;
#[cfg(test)]
pub(crate) use known::tests::SlowPeers;
pub(crate) use known::{KernelPeers, KnownPeers, range_of_peer};
pub(crate) use matcher::{AnyMatcher, Matcher};
pub(crate) use numbers::Numbers;
pub(crate) use parse::{parse_flags, parse_icmp_type, parse_protocol};
#[cfg(test)]
pub(crate) use rations::RATION;
pub(crate) use rations::{Rationed, Rations};
pub(crate) use set::{RuleBits, RuleSet};
pub(crate) use state::{Overflows, RuleState};
pub(crate) use tables::RuleTables;

use crate::Timestamp;
use crate::base::address::IpRange;
use crate::host::Connection;
use crate::list::List;
use crate::packet::Side;
use crate::packet::headers::{ACK, Field, Headers, SYN};

pub(crate) const MAX_RULES: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum RuleAction {
    Pass,
    Drop,
    Log,
    Limit(Limit),
}

/// One rule. A condition that is `None` holds for every packet.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Rule {
    pub text: String,
    /// The id stays the same through reloads, so that the rule keeps its counts and its buckets.
    pub id: u64,
    /// The time at which the kernel stops applying the rule by itself, as it does with a ban. In
    /// user space a rule applies until its owner takes it out of the policy.
    pub end: Option<Timestamp>,
    pub action: RuleAction,
    pub is_outgoing: bool,
    addresses: Vec<AddressTest>,
    /// The protocols that the rule matches. A rule that asks for ports or flags has only the
    /// protocols that have them.
    pub protocols: Option<Numbers>,
    /// The source's ports, and the destination's ports.
    pub ports: [Option<Numbers>; 2],
    pub length: Option<Numbers>,
    pub flags: Option<Numbers>,
    /// The [classes](crate::packet::headers::Icmp::class) that `icmp type` names.
    pub icmp_classes: Option<Numbers>,
    pub wants_fragment: bool,
    pub wants_reply: bool,
    /// True if the rule has `not replies`.
    pub spares_reply: bool,
    /// True for `known`, and false for `not known`.
    pub wants_known: Option<bool>,
}

/// A `from` or a `to`.
#[derive(Debug, Clone, PartialEq, Eq)]
struct AddressTest {
    side: Side,
    is_negated: bool,
    lists: Vec<String>,
    ranges: Vec<IpRange>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Rules {
    pub all: Vec<Rule>,
    /// A packet from one of these ranges is outgoing, and any other packet is incoming.
    pub home: Vec<IpRange>,
    /// True if mitigations may be added at any time. They spare replies, so exchanges are tracked
    /// from the start.
    pub expects_mitigations: bool,
    /// The number of mitigations at the end of `all`.
    pub mitigations: usize,
    /// True if `--mitigate` or `--auto-ban` asks about known peers, even if no rule does.
    pub spares_known_peers: bool,
    /// True if the run is on a live link, where a reload names the known peers that it blocks.
    pub is_live: bool,
}

/// A packet that someone asks about.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Probe {
    pub headers: Headers,
    pub is_outgoing: bool,
    pub is_reply: bool,
    pub is_known: bool,
    /// If this is false, this host's address in `headers` is made up, and meets no condition.
    pub knows_own_address: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Opener {
    Host,
    Peer,
}

impl Rule {
    /// Makes a rule that matches every incoming packet, and has no `text` or `id` yet.
    fn without_conditions(action: RuleAction) -> Self {
        Self {
            text: String::new(),
            id: 0,
            end: None,
            action,
            is_outgoing: false,
            addresses: Vec::new(),
            protocols: None,
            ports: [None, None],
            length: None,
            flags: None,
            icmp_classes: None,
            wants_fragment: false,
            wants_reply: false,
            spares_reply: false,
            wants_known: None,
        }
    }

    pub fn may_block(&self) -> bool {
        matches!(self.action, RuleAction::Drop | RuleAction::Limit(_))
    }

    pub fn list_names(&self) -> impl Iterator<Item = &str> {
        self.addresses
            .iter()
            .flat_map(|test| &test.lists)
            .map(String::as_str)
    }

    /// True if the rule has a missing list after `not`. Such a rule is off, since a missing list
    /// must not widen what is blocked. Anywhere else a missing list counts as empty, so the rule
    /// still holds for its other lists.
    fn is_off(&self, lists: &[Arc<List>]) -> bool {
        let negated = self.addresses.iter().filter(|test| test.is_negated);
        let names = negated.flat_map(|test| &test.lists);
        let is_named = |list: &Arc<List>| names.clone().any(|name| name == list.name());
        lists.iter().any(|list| list.is_missing() && is_named(list))
    }

    /// True if a hidden field meets this rule's conditions. Hiding a field must not help a packet,
    /// so it meets every rule but a `pass`.
    fn meets_hidden(&self) -> bool {
        self.action != RuleAction::Pass
    }

    fn meets<T, C>(
        &self,
        field: Field<T>,
        condition: Option<C>,
        holds: impl Fn(C, T) -> bool,
    ) -> bool {
        match (condition, field) {
            (None, _) => true,
            (Some(condition), Field::Known(value)) => holds(condition, value),
            (Some(_), Field::Hidden) => self.meets_hidden(),
            (Some(_), Field::Absent) => false,
        }
    }

    pub fn matches(&self, probe: &Probe, lists: &[Arc<List>]) -> bool {
        let headers = &probe.headers;
        let meets_port = |side: Side| {
            self.meets(
                headers.ports.map(|ports| ports[side]),
                self.ports[side].as_ref(),
                Numbers::contains,
            )
        };
        let meets_address = |test: &AddressTest| {
            let is_given = probe.knows_own_address || test.side == Side::of_peer(probe.is_outgoing);
            is_given && test.has(headers.addresses[test.side], lists) != test.is_negated
        };
        self.is_outgoing == probe.is_outgoing
            && (probe.is_reply || !self.wants_reply)
            && !(probe.is_reply && self.spares_reply)
            && self
                .wants_known
                .is_none_or(|wanted| wanted == probe.is_known)
            && (headers.fragment.is_some() || !self.wants_fragment)
            && self.meets(headers.protocol, self.protocols.as_ref(), Numbers::contains)
            && meets_port(Side::Source)
            && meets_port(Side::Destination)
            && self.meets(headers.tcp_flags, self.flags.as_ref(), Numbers::contains)
            && self.meets(
                headers.icmp_class(),
                self.icmp_classes.as_ref(),
                Numbers::contains,
            )
            && self
                .length
                .as_ref()
                .is_none_or(|lengths| lengths.contains(headers.length))
            && !self.is_off(lists)
            && self.addresses.iter().all(meets_address)
    }
}

impl AddressTest {
    fn has(&self, address: IpAddr, lists: &[Arc<List>]) -> bool {
        let mut named = lists
            .iter()
            .filter(|list| self.lists.iter().any(|name| name == list.name()));
        self.ranges.iter().any(|range| range.contains(address))
            || named.any(|list| !list.holding(address, 1).is_empty())
    }
}

impl Rules {
    /// These rules, and after them as many of `mitigations` as there is room for.
    pub fn followed_by(&self, mitigations: &[Rule]) -> Self {
        let mut joined = self.clone();
        for rule in mitigations.iter().take(MAX_RULES - self.all.len()) {
            joined.push(rule.clone());
            joined.mitigations += 1;
        }
        joined
    }

    /// These rules, in which each mitigation has the end of its namesake among `mitigations`.
    pub fn with_ends_of(&self, mitigations: &[Rule]) -> Self {
        let mut renewed = self.clone();
        for rule in &mut renewed.all[self.all.len() - self.mitigations..] {
            if let Some(namesake) = mitigations.iter().find(|it| it.text == rule.text) {
                rule.end = namesake.end;
            }
        }
        renewed
    }

    /// True if the rule with this number, counted from 1, is a mitigation and not the operator's.
    pub fn is_mitigation(&self, number: u16) -> bool {
        usize::from(number) > self.all.len() - self.mitigations
    }

    /// Adds a rule under an id that no earlier rule has, so that two rules with the same words are
    /// counted separately.
    fn push(&mut self, mut rule: Rule) {
        while self.all.iter().any(|earlier| earlier.id == rule.id) {
            rule.id = rule.id.wrapping_add(1);
        }
        self.all.push(rule);
    }

    /// Whether the rules differ in nothing but their ends, which the kernel can change in place.
    pub fn is_same_but_for_ends(&self, other: &Self) -> bool {
        self.without_ends() == other.without_ends()
    }

    fn without_ends(&self) -> Self {
        let mut endless = self.clone();
        for rule in &mut endless.all {
            rule.end = None;
        }
        endless
    }

    pub fn tracks_exchanges(&self) -> bool {
        self.expects_mitigations
            || self
                .all
                .iter()
                .any(|rule| rule.wants_reply || rule.spares_reply)
    }

    /// Whether a rule has `known` or `not known`.
    pub fn asks_known(&self) -> bool {
        self.all.iter().any(|rule| rule.wants_known.is_some())
    }

    /// Whether any decision depends on the known peers.
    pub fn needs_known_peers(&self) -> bool {
        self.spares_known_peers || self.asks_known()
    }

    /// True if packets need not be matched against the rules at all.
    pub fn is_empty(&self) -> bool {
        self.all.is_empty() && !self.expects_mitigations
    }

    #[cfg(all(feature = "xdp", target_os = "linux"))]
    pub fn names_icmp_types(&self) -> bool {
        self.all.iter().any(|rule| rule.icmp_classes.is_some())
    }

    pub fn has_limits(&self) -> bool {
        self.all
            .iter()
            .any(|rule| matches!(rule.action, RuleAction::Limit(_)))
    }

    /// Whether outgoing packets must be told from incoming ones.
    pub fn needs_direction(&self) -> bool {
        self.tracks_exchanges() || self.asks_known() || self.all.iter().any(|rule| rule.is_outgoing)
    }

    /// Whether a rule drops packets for having their peer on this list.
    pub fn drops_peers_of(&self, list: &str) -> bool {
        let wants_peer_there = |rule: &Rule| {
            rule.addresses.iter().any(|test| {
                test.side == Side::of_peer(rule.is_outgoing)
                    && !test.is_negated
                    && test.lists.iter().any(|name| name == list)
            })
        };
        self.all
            .iter()
            .any(|rule| rule.action == RuleAction::Drop && wants_peer_there(rule))
    }

    /// True if a `pass` rule names this list, so that more would be blocked without the list.
    pub fn passes_by(&self, list: &str) -> bool {
        let mut passing = self
            .all
            .iter()
            .filter(|rule| rule.action == RuleAction::Pass);
        passing.any(|rule| rule.list_names().any(|name| name == list))
    }

    #[inline]
    pub fn is_home(&self, address: IpAddr) -> bool {
        self.home.iter().any(|range| range.contains(address))
    }

    /// Returns the positions of the rules that a packet matches, up to the rule that decides. The
    /// packet is taken to be under every limit. With `is_spared`, no rule blocks it. A "too big"
    /// message is taken to be about a packet of this host's.
    pub fn path_of(&self, probe: &Probe, lists: &[Arc<List>], is_spared: bool) -> Vec<usize> {
        let mut path = Vec::new();
        for (position, rule) in self.all.iter().enumerate() {
            let is_needed = probe.headers.is_too_big() && rule.spares_too_big();
            if !(is_needed || is_spared && rule.may_block()) && rule.matches(probe, lists) {
                path.push(position);
                if matches!(rule.action, RuleAction::Pass | RuleAction::Drop) {
                    break;
                }
            }
        }
        path
    }

    /// Returns the rule that would drop some packet of a connection, whether of its handshake or of
    /// its data in either direction. The peer is tried both as known and as unknown, since it is
    /// known only for a day.
    pub fn cutting(
        &self,
        connection: Connection,
        opener: Opener,
        knows_own_address: bool,
        lists: &[Arc<List>],
    ) -> Option<String> {
        let is_ours = opener == Opener::Host;
        let handshake = [(SYN, is_ours, None), (SYN | ACK, !is_ours, None)];
        let data = itertools::iproduct!(
            [ACK],
            [true, false],
            [52, 72, 100, 200, 600, 1280, 1500].map(Some)
        );
        itertools::iproduct!(handshake.into_iter().chain(data), [false, true]).find_map(
            |((flags, is_outgoing, length), is_known)| {
                let mut headers = connection.headers(is_outgoing, flags);
                headers.length = length.unwrap_or(headers.length);
                let probe = Probe {
                    headers,
                    is_outgoing,
                    is_reply: is_ours && flags != SYN,
                    is_known,
                    knows_own_address,
                };
                let last = self.path_of(&probe, lists, false).pop()?;
                (self.all[last].action == RuleAction::Drop).then(|| self.describe(last))
            },
        )
    }

    /// The first rule that might decide on a packet, if its address at this end were known.
    pub fn needing_own_address(&self, probe: &Probe, lists: &[Arc<List>]) -> Option<usize> {
        let own_side = Side::of_peer(probe.is_outgoing).other();
        self.all.iter().position(|rule| {
            if probe.knows_own_address
                || rule.action == RuleAction::Log
                || rule.addresses.iter().all(|test| test.side != own_side)
            {
                return false;
            }
            let mut without = rule.clone();
            without.addresses.retain(|test| test.side != own_side);
            without.matches(probe, lists)
        })
    }

    /// Names a rule for people, as in `rule 2 (drop udp)`.
    pub fn describe(&self, position: usize) -> String {
        format!("rule {} ({})", position + 1, self.all[position].text)
    }
}
