//! The rules' part in judging a batch, in two steps.
//!
//! The first finds the rules that each packet matches, and needs no other packet. The second runs
//! them for the few packets that match any. It keeps the buckets and the exchanges, so a replay
//! takes it in the order of capture.

use super::{Clock, Options};
use crate::base::cpu::Isa;
use crate::capture::{Direction, Frame};
use crate::packet::headers::Headers;
use crate::packet::{self, BATCH, FastPath};
use crate::policy::rules::{
    Essentials, Fields, MAX_RULES, RuleAction, RuleSet, RuleTables, peer_side,
};
use crate::policy::{Cause, ListSet, Policy};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Setting {
    Replay,
    Live,
    /// The kernel has run the rules, and these are the packets that it let through.
    BehindKernel,
}

/// What one rule has matched, and what of that it has blocked.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable, serde::Serialize,
)]
#[repr(C)]
pub(crate) struct RuleCount {
    pub packets: u64,
    pub bytes: u64,
    pub blocked_packets: u64,
}

impl std::ops::AddAssign for RuleCount {
    fn add_assign(&mut self, other: Self) {
        self.packets += other.packets;
        self.bytes += other.bytes;
        self.blocked_packets += other.blocked_packets;
    }
}

/// A packet that the second step must see.
#[derive(Clone, Copy, Default)]
pub(super) struct Pending {
    /// Those that it matches, and after the second step those that have logged it.
    pub rules: RuleSet,
    pub position: u16,
    is_outgoing: bool,
}

pub(super) struct RuleJudge {
    setting: Setting,
    decap: bool,
    isa: Isa,
    /// The lists of each packet's source and destination, by position.
    pub sets: [[ListSet; 2]; BATCH],
    pending: [Pending; BATCH],
    pending_len: usize,
    /// For the last batch, by the rules' positions.
    pub counts: [RuleCount; MAX_RULES],
}

/// What the second step knows of a packet.
struct Case<'a> {
    frame: &'a Frame<'a>,
    sets: [ListSet; 2],
    now_nanos: u64,
    /// Read only where a rule may block, or exchanges are tracked.
    headers: Option<Headers>,
}

impl RuleJudge {
    pub fn new(options: &Options) -> Box<Self> {
        let setting = match options.clock {
            _ if options.kernel_drops => Setting::BehindKernel,
            Clock::System => Setting::Live,
            Clock::Packets => Setting::Replay,
        };
        Box::new(Self {
            setting,
            decap: options.decap,
            isa: Isa::best(),
            sets: [[ListSet::NONE; 2]; BATCH],
            pending: [Pending::default(); BATCH],
            pending_len: 0,
            counts: [RuleCount::default(); MAX_RULES],
        })
    }

    pub fn pending(&self) -> &[Pending] {
        &self.pending[..self.pending_len]
    }

    /// The first step, once `sets` is filled in.
    pub fn find_matches(&mut self, tables: &RuleTables, frames: &[Frame<'_>]) {
        self.pending_len = self.isa.run(
            #[inline(always)]
            || self.gather_pending(tables, frames),
        );
    }

    #[inline(always)]
    fn gather_pending(&mut self, tables: &RuleTables, frames: &[Frame<'_>]) -> usize {
        let rules = &*tables.rules;
        let sees_all = !tables.wanting_reply.is_empty();
        let goes_by_home = !rules.home.is_empty() && self.setting != Setting::BehindKernel;
        let goes_by_link = !goes_by_home && self.setting != Setting::Replay;
        let mut len = 0;
        for (position, frame) in frames.iter().enumerate() {
            let usual = FastPath::new(frame.link, frame.data);
            let (fields, is_home) = if usual.shows_all() && !self.decap {
                let source = std::net::Ipv4Addr::from_bits(usual.addresses()[0]);
                (
                    Fields::of_usual(&usual),
                    goes_by_home && rules.is_home(source.into()),
                )
            } else if let Ok(ip) = packet::decode(frame.link, frame.data, self.decap) {
                let headers = Headers::of(ip, frame.uncaptured());
                (
                    Fields::of(&headers),
                    goes_by_home && rules.is_home(headers.addresses[0]),
                )
            } else {
                continue;
            };
            let is_outgoing = is_home || goes_by_link && frame.direction == Some(Direction::Out);
            let matched = tables.matching(fields, is_outgoing, self.sets[position % BATCH]);
            // No branch: write each one, and move on only from those that need the second step.
            self.pending[len % BATCH] = Pending {
                rules: matched,
                position: position as u16,
                is_outgoing,
            };
            len += usize::from(sees_all | !matched.is_empty());
        }
        len
    }

    /// The second step. `causes` are those of the bans and the lists, which a rule may overrule.
    /// A packet without a time gets `nanos_before`.
    pub fn decide(
        &mut self,
        policy: &Policy,
        frames: &[Frame<'_>],
        nanos_before: u64,
        causes: &mut [Cause; BATCH],
    ) {
        let Some(tables) = policy.rules() else { return };
        self.counts[..tables.rules.all.len()].fill(RuleCount::default());
        let essentials = policy.rule_state.essentials.load();
        let exchanges = policy.rule_state.exchanges();
        for at in 0..self.pending_len {
            let Pending {
                mut rules,
                position,
                is_outgoing,
            } = self.pending[at];
            let position = usize::from(position);
            let cause = &mut causes[position];
            self.pending[at].rules = RuleSet::default();
            if cause.is_ban() {
                rules = RuleSet::default();
            }
            if self.setting == Setting::BehindKernel {
                *cause = passing_rule(tables, rules, *cause)
                    .map_or(*cause, |rule| policy.passed_by(rule));
                continue;
            }
            let frame = &frames[position];
            let needs_headers = exchanges.is_some() || !(rules & tables.blocking).is_empty();
            let ip = needs_headers
                .then(|| packet::decode(frame.link, frame.data, self.decap).ok())
                .flatten();
            let case = Case {
                frame,
                sets: self.sets[position],
                now_nanos: frame.time.nanos().unwrap_or(nanos_before),
                headers: ip.map(|ip| Headers::of(ip, frame.uncaptured())),
            };
            let now_millis = case.now_nanos / 1_000_000;
            let tracked = exchanges.zip(case.headers.as_ref());
            let is_reply = tracked.zip(ip).is_some_and(|((exchanges, headers), ip)| {
                exchanges.is_reply(
                    headers,
                    headers.quoted(ip).as_ref(),
                    is_outgoing,
                    now_millis,
                )
            });
            if !is_reply {
                rules = rules.without(tables.wanting_reply);
            }
            if let Some(decided) =
                self.run_rules(policy, tables, rules, at, &case, essentials.as_deref())
            {
                *cause = decided;
            }
            // The kernel lets go what only a ban or a list blocks on its way out.
            let gets_through = !cause.blocks() || is_outgoing && cause.rule_number().is_none();
            if let Some((exchanges, headers)) = tracked.filter(|_| gets_through) {
                exchanges.note(headers, is_outgoing, is_reply, now_millis);
            }
        }
    }

    /// Runs the `rules` of the pending packet `at` in order, until one decides.
    #[inline(always)]
    fn run_rules(
        &mut self,
        policy: &Policy,
        tables: &RuleTables,
        mut rules: RuleSet,
        at: usize,
        case: &Case<'_>,
        essentials: Option<&Essentials>,
    ) -> Option<Cause> {
        let pending = &mut self.pending[at];
        let is_outgoing = pending.is_outgoing;
        let unless_spared = case.headers.as_ref().filter(|headers| {
            !case.sets[peer_side(is_outgoing)].is_allowed()
                && !essentials.is_some_and(|it| it.spare(headers, is_outgoing))
        });
        while let Some(position) = rules.take_first() {
            let rule = &tables.rules.all[position];
            let count = &mut self.counts[position];
            count.packets += 1;
            count.bytes += u64::from(case.frame.wire_len);
            let blocks = match rule.action {
                RuleAction::Pass => return Some(policy.passed_by(position)),
                RuleAction::Log => {
                    pending.rules.toggle(position);
                    false
                }
                RuleAction::Drop => unless_spared.is_some(),
                RuleAction::Limit(limit) => unless_spared
                    .zip(policy.rule_state.buckets())
                    .is_some_and(|(headers, buckets)| {
                        !buckets.admit(rule.id, limit, headers.addresses[0], case.now_nanos)
                    }),
            };
            if blocks {
                count.blocked_packets += 1;
                return Some(policy.caught_by(position, case.sets));
            }
        }
        None
    }
}

/// The `pass` rule that let a packet through the kernel. Only the kernel knows what is a reply, but
/// a listed packet that got here by no other rule must have been one.
fn passing_rule(tables: &RuleTables, matched: RuleSet, cause: Cause) -> Option<usize> {
    let mut passing = matched & tables.passing;
    let sure = passing.without(tables.wanting_reply).take_first();
    sure.or(passing.take_first().filter(|_| cause.blocks()))
}
