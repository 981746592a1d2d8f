//! The rules' part in judging a batch, in two steps.
//!
//! The first finds the rules that each packet matches, and decides on those packets that need no
//! other. The second is for the rest, which take from a bucket or may be part of an exchange. A
//! replay takes that one in the order of capture.

use super::Settings;
use super::columns::Columns;
use crate::base::address::Address;
use crate::base::cpu::Isa;
use crate::capture::{Direction, Frame};
use crate::packet::Side;
use crate::packet::headers::Headers;
use crate::packet::{self, BATCH, FastPath};
use crate::policy::rules::{
    Essentials, Exchanges, Fields, MAX_RULES, Rule, RuleAction, RuleBits, RuleSet, RuleTables,
};
use crate::policy::{Cause, ListSet, Policy};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Setting {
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

pub(crate) struct RuleJudge {
    setting: Setting,
    decap: bool,
    isa: Isa,
    // These three go by position in the batch.
    /// The lists of each packet's source and destination.
    pub sets: [[ListSet; 2]; BATCH],
    /// The rules that it matches, and once it is decided those that have logged it.
    matched: [RuleSet; BATCH],
    is_outgoing: [bool; BATCH],
    /// The packets that are left for the second step.
    waiting: Positions,
    /// For the last batch, by the rules' positions.
    pub counts: [RuleCount; MAX_RULES],
}

/// Some of the packets of a batch, in order.
#[derive(Clone)]
struct Positions {
    all: [u16; BATCH],
    len: usize,
}

impl Positions {
    fn new() -> Self {
        Self {
            all: [0; BATCH],
            len: 0,
        }
    }

    /// No branch: it writes the position in any case, and moves on only if that is wanted.
    #[inline(always)]
    fn push_if(&mut self, is_wanted: bool, position: usize) {
        self.all[self.len % BATCH] = position as u16;
        self.len += usize::from(is_wanted);
    }

    #[inline(always)]
    fn iter(&self) -> impl Iterator<Item = usize> {
        self.all[..self.len]
            .iter()
            .map(|&position| usize::from(position) % BATCH)
    }
}

/// What deciding needs for all of a batch.
struct Context<'a> {
    policy: &'a Policy,
    tables: &'a RuleTables,
    essentials: Option<&'a Essentials>,
    /// For a packet without a time.
    nanos_before: u64,
}

impl RuleJudge {
    pub fn new(options: Settings) -> Box<Self> {
        Box::new(Self {
            setting: options.setting,
            decap: options.decap,
            isa: Isa::best(),
            sets: [[ListSet::NONE; 2]; BATCH],
            matched: [RuleSet::default(); BATCH],
            is_outgoing: [false; BATCH],
            waiting: Positions::new(),
            counts: [RuleCount::default(); MAX_RULES],
        })
    }

    /// By position, the rules that have logged each packet.
    pub fn logged(&self) -> &[RuleSet] {
        &self.matched
    }

    /// The first step, once `sets` is filled in. `causes` are those of the bans and the lists, which
    /// a rule may overrule.
    pub fn begin(
        &mut self,
        policy: &Policy,
        frames: &[Frame<'_>],
        columns: &Columns,
        causes: &mut [Cause; BATCH],
    ) {
        let Some(tables) = policy.rules() else { return };
        self.counts[..tables.rules.all.len()].fill(RuleCount::default());
        self.find_directions(tables, frames, columns);
        let pending = self.isa.run(
            #[inline(always)]
            || self.match_all(tables, frames),
        );
        self.waiting.len = 0;
        self.decide::<true>(policy, &pending, frames, 0, causes);
    }

    /// The second step. A packet without a time gets `nanos_before`.
    pub fn finish(
        &mut self,
        policy: &Policy,
        frames: &[Frame<'_>],
        nanos_before: u64,
        causes: &mut [Cause; BATCH],
    ) {
        self.decide::<false>(policy, &self.waiting.clone(), frames, nanos_before, causes);
    }

    fn find_directions(&mut self, tables: &RuleTables, frames: &[Frame<'_>], columns: &Columns) {
        let rules = &tables.rules;
        if !rules.home.is_empty() && self.setting != Setting::BehindKernel {
            for (position, [source, _]) in columns.v4.rows() {
                self.is_outgoing[position] = rules.is_home(source.ip());
            }
            for (position, [source, _]) in columns.v6.rows() {
                self.is_outgoing[position] = rules.is_home(source.ip());
            }
        } else if self.setting != Setting::Replay {
            for (is_outgoing, frame) in self.is_outgoing.iter_mut().zip(frames) {
                *is_outgoing = frame.direction == Some(Direction::Out);
            }
        }
    }

    /// Takes every frame as a usual one, and then corrects the others. Returns the packets that
    /// may match a rule or be tracked.
    #[inline(always)]
    fn match_all(&mut self, tables: &RuleTables, frames: &[Frame<'_>]) -> Positions {
        let matcher = tables.matcher();
        let tracks_all = tables.rules.tracks_exchanges();
        let decap = self.decap;
        let mut unusual = Positions::new();
        let mut pending = Positions::new();
        for (position, frame) in frames[..frames.len().min(BATCH)].iter().enumerate() {
            let usual = FastPath::new(frame.link, frame.data);
            let matched = matcher.matching(
                Fields::of_plain(usual.plain()),
                self.is_outgoing[position],
                self.sets[position],
            );
            let is_unusual = !usual.shows_all() | decap;
            self.matched[position] = matched;
            unusual.push_if(is_unusual, position);
            pending.push_if(is_unusual | tracks_all | !matched.is_empty(), position);
        }
        for position in unusual.iter() {
            let frame = &frames[position];
            self.matched[position] = match packet::decode(frame.link, frame.data, decap) {
                Ok(ip) => matcher.matching(
                    Fields::of_packet(ip, frame.uncaptured()),
                    self.is_outgoing[position],
                    self.sets[position],
                ),
                Err(_) => RuleSet::default(),
            };
        }
        pending
    }

    /// In the `FIRST` step, it leaves the packets that depend on others `waiting`.
    fn decide<const FIRST: bool>(
        &mut self,
        policy: &Policy,
        positions: &Positions,
        frames: &[Frame<'_>],
        nanos_before: u64,
        causes: &mut [Cause; BATCH],
    ) {
        let Some(tables) = policy.rules().filter(|_| positions.len > 0) else {
            return;
        };
        let essentials = policy.rule_state.essentials.load();
        let context = Context {
            policy,
            tables,
            essentials: essentials.as_deref(),
            nanos_before,
        };
        let exchanges = policy.rule_state.exchanges();
        for position in positions.iter() {
            if FIRST
                && (exchanges.is_some() || !(self.matched[position] & tables.limiting).is_empty())
            {
                self.waiting.push_if(true, position);
                continue;
            }
            let frame = &frames[position];
            let cause = &mut causes[position];
            let matched = std::mem::take(&mut self.matched[position]);
            let rules = if cause.is_ban() {
                RuleSet::default()
            } else {
                matched
            };
            if self.setting == Setting::BehindKernel {
                *cause = passing_rule(tables, rules, *cause)
                    .map_or(*cause, |rule| policy.passed_by(rule));
            } else if let Some(exchanges) = exchanges {
                self.run_and_track(&context, exchanges, position, frame, rules, cause);
            } else {
                self.run_rules(&context, position, frame, rules, cause);
            }
        }
    }

    #[inline(never)]
    fn run_and_track(
        &mut self,
        context: &Context<'_>,
        exchanges: Exchanges<'_>,
        position: usize,
        frame: &Frame<'_>,
        rules: RuleSet,
        cause: &mut Cause,
    ) {
        let Ok(ip) = packet::decode(frame.link, frame.data, self.decap) else {
            return;
        };
        let headers = Headers::of(ip, frame.uncaptured());
        let is_outgoing = self.is_outgoing[position];
        let now_millis = frame.time.nanos().unwrap_or(context.nanos_before) / 1_000_000;
        let is_reply = exchanges.is_reply(
            &headers,
            headers.quoted(ip).as_ref(),
            is_outgoing,
            now_millis,
        );
        let rules = if is_reply {
            rules.without(context.tables.sparing_reply)
        } else {
            rules.without(context.tables.wanting_reply)
        };
        self.run_rules(context, position, frame, rules, cause);
        // The kernel lets go what only a ban or a list blocks on its way out.
        if !cause.blocks() || is_outgoing && cause.rule_number().is_none() {
            exchanges.note(&headers, is_outgoing, is_reply, now_millis);
        }
    }

    /// Runs a packet's `rules` in order, until one decides.
    #[inline(always)]
    fn run_rules(
        &mut self,
        context: &Context<'_>,
        position: usize,
        frame: &Frame<'_>,
        mut rules: RuleSet,
        cause: &mut Cause,
    ) {
        while let Some(at) = rules.take_first() {
            let rule = &context.tables.rules.all[at];
            let count = &mut self.counts[at % MAX_RULES];
            count.packets += 1;
            count.bytes += u64::from(frame.wire_len);
            match rule.action {
                RuleAction::Pass => {
                    *cause = context.policy.passed_by(at);
                    return;
                }
                RuleAction::Log => self.matched[position].toggle(at),
                RuleAction::Drop | RuleAction::Limit(_)
                    if self.blocks(context, rule, position, frame) =>
                {
                    self.counts[at].blocked_packets += 1;
                    *cause = context.policy.caught_by(at, self.sets[position]);
                    return;
                }
                RuleAction::Drop | RuleAction::Limit(_) => {}
            }
        }
    }

    /// Whether a `drop` or a `limit` blocks a packet that it matches.
    #[inline(never)]
    fn blocks(
        &self,
        context: &Context<'_>,
        rule: &Rule,
        position: usize,
        frame: &Frame<'_>,
    ) -> bool {
        let is_outgoing = self.is_outgoing[position];
        let Ok(ip) = packet::decode(frame.link, frame.data, self.decap) else {
            return false;
        };
        let is_essential = |essentials: &Essentials| {
            essentials.spare(&Headers::of(ip, frame.uncaptured()), is_outgoing)
        };
        if self.sets[position][Side::of_peer(is_outgoing)].is_allowed()
            || context.essentials.is_some_and(is_essential)
        {
            return false;
        }
        let (RuleAction::Limit(limit), Some(buckets)) =
            (rule.action, context.policy.rule_state.buckets())
        else {
            return true;
        };
        !buckets.admit(
            rule.id,
            limit,
            ip.addresses()[0],
            frame.time.nanos().unwrap_or(context.nanos_before),
        )
    }
}

/// The `pass` rule that let a packet through the kernel. Only the kernel knows what is a reply, but
/// a listed packet that got here by no other rule must have been one.
fn passing_rule(tables: &RuleTables, matched: RuleSet, cause: Cause) -> Option<usize> {
    let mut passing = matched & tables.passing;
    let sure = passing
        .without(tables.wanting_reply)
        .without(tables.sparing_reply)
        .take_first();
    sure.or(passing.take_first().filter(|_| cause.blocks()))
}
