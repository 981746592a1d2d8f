//! A mitigation and its changes, as the caller and the events see them.

use serde::Serialize;

use super::amount::Amount;
use super::limits::{Governor, Withheld, as_text, with_rate};
use crate::Timestamp;
use crate::base::address::IpRange;
use crate::policy::rules::Rule;

/// One rule against one vector of a flood.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct Mitigation {
    pub id: u64,
    pub target: IpRange,
    pub name: String,
    /// The rule's `end` is always the same as `expires`.
    #[serde(serialize_with = "as_text")]
    pub rule: Rule,
    pub since: Timestamp,
    /// The mitigation ends at this time, unless the flood goes on.
    pub expires: Timestamp,
    pub baseline_share: Option<f64>,
    /// For a limit, about what share of the new customers' packets to that service it blocks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub customer_loss: Option<f64>,
    /// An operator's `pass` rule that takes some of the flood's packets before this rule sees them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shadowed_by: Option<String>,
    /// The amount that the kernel had blocked by this rule when it was last asked.
    #[serde(skip)]
    pub(super) blocked_before: Amount,
    /// The packets that the rule matched in the last second, whether they were blocked or not.
    #[serde(skip)]
    pub(super) matched_per_second: f64,
}

impl Mitigation {
    pub(super) fn set_end(&mut self, end: Timestamp) {
        self.expires = end;
        self.rule.end = Some(end);
    }

    pub(super) fn set_rate(&mut self, rate: u64, governor: &Governor) {
        self.rule = with_rate(self.rule.clone(), rate);
        self.customer_loss = Some(governor.customer_loss(rate, self.matched_per_second));
    }
}

#[derive(Debug, Clone)]
pub(crate) enum Change {
    Start(Mitigation),
    /// A mitigation has ended. The reason is `subsided`, `replaced`, `operator`, or `end` of the
    /// input.
    End(Mitigation, &'static str),
    Withheld(Withheld),
}
