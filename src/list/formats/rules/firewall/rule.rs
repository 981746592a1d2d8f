//! A firewall's rule, in the terms that all firewalls share.

use crate::base::address::IpRange;
use crate::list::syntax::vocabulary::Stance;

pub(in crate::list) type ChainId = usize;

/// An address of a rule or a set, or the key of a set that stands for some.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(in crate::list) enum Member {
    Entry(IpRange, u32),
    Set(String),
    /// A host name or a broken address. A rule that has only such members does not count as a rule
    /// for every source.
    Unknown,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(in crate::list) enum Target {
    /// The rule logs, counts or translates.
    #[default]
    None,
    Verdict(Stance),
    Return,
    Jump(ChainId),
}

pub(in crate::list) const DROP: Target = Target::Verdict(Stance::Denies);
pub(in crate::list) const PASS: Target = Target::Verdict(Stance::Allows);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(in crate::list) enum Order {
    #[default]
    Last,
    First,
    /// The rule comes after all other rules, but before the earlier rules that have this order too.
    LastMatch,
    /// The longest prefix decides, wherever its rule stands.
    ByLength,
}

/// A rule without its addresses.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(in crate::list) struct Terms {
    pub chain: ChainId,
    pub target: Target,
    pub order: Order,
    /// True if the rule has a condition beside its sources, such as a port.
    pub is_partial: bool,
    /// True if the rule is for all sources but those that it names.
    pub is_negated: bool,
    pub has_interface: bool,
}

#[derive(Debug, Default)]
pub(in crate::list) struct Rule {
    pub terms: Terms,
    /// A rule without sources is for every source.
    pub sources: Vec<Member>,
    pub destinations: Vec<Member>,
}

impl Rule {
    pub fn new(target: Target, order: Order, sources: Vec<Member>) -> Self {
        let mut rule = Self::default();
        rule.terms.target = target;
        rule.terms.order = order;
        rule.sources = sources;
        rule
    }

    /// Adds a condition on one end of the packet. A second condition on the same end narrows the
    /// first.
    pub fn name(&mut self, is_source: bool, is_negated: bool, members: Vec<Member>) {
        let side = if is_source {
            &mut self.sources
        } else {
            &mut self.destinations
        };
        self.terms.is_partial |= !side.is_empty();
        self.terms.is_negated |= is_negated && is_source;
        side.extend(members);
    }
}
