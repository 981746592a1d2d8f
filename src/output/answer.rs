//! The answer of `check` and `ctl check` for one address.

use std::fmt;
use std::net::IpAddr;

use serde::Serialize;

use crate::base::address::IpRange;
use crate::list::Action;
use crate::policy::{BAN, Policy, Reason, Verdict};

#[derive(Serialize)]
pub(crate) struct Answer<'a> {
    address: IpAddr,
    verdict: &'static str,
    matches: Vec<Reason<'a>>,
}

impl<'a> Answer<'a> {
    pub fn new(policy: &'a Policy, address: IpAddr) -> Self {
        let verdict = if policy.blocks(address) {
            Verdict::Blocked
        } else {
            Verdict::Passed
        };
        Self {
            address,
            verdict: verdict.name(),
            matches: policy.explain(address),
        }
    }

    /// Adds the bans that cover the address, as matches on line 0.
    pub fn with_bans(mut self, bans: impl Iterator<Item = IpRange>) -> Self {
        self.matches.extend(bans.map(|entry| Reason {
            list: BAN,
            action: Action::Block,
            line: 0,
            entry: entry.to_string(),
        }));
        self
    }

    pub fn is_blocked(&self) -> bool {
        self.verdict == Verdict::Blocked.name()
    }
}

impl fmt::Display for Answer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.address, self.verdict)?;
        let allowed = self
            .matches
            .iter()
            .any(|reason| reason.action == Action::Allow);
        for (action, lead) in [
            (Action::Allow, ", allowed by "),
            (
                Action::Block,
                if allowed { ", in spite of " } else { " by " },
            ),
        ] {
            for (
                at,
                Reason {
                    list, line, entry, ..
                },
            ) in self
                .matches
                .iter()
                .filter(|reason| reason.action == action)
                .enumerate()
            {
                f.write_str(if at == 0 { lead } else { ", " })?;
                if *list == BAN {
                    write!(f, "a ban ({entry})")?
                } else {
                    write!(f, "{list}:{line} ({entry})")?
                }
            }
        }
        Ok(())
    }
}
