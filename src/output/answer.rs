//! The answer of `check` and `ctl check` for one address.

use std::fmt;
use std::net::IpAddr;

use serde::Serialize;

use crate::Timestamp;
use crate::base::address::IpRange;
use crate::base::text::{clock, printable};
use crate::list::Action;
use crate::policy::{BAN, Policy, Reason, Verdict};

/// Stands among list names for an allow.
const ALLOW: &str = "(allow)";

#[derive(Serialize)]
pub(crate) struct Answer<'a> {
    address: IpAddr,
    verdict: &'static str,
    matches: Vec<Match<'a>>,
}

#[derive(Serialize)]
struct Match<'a> {
    #[serde(flatten)]
    line: Reason<'a>,
    #[serde(flatten)]
    details: Option<Override>,
}

/// A ban or an allow that covers the address.
#[derive(Serialize)]
pub(crate) struct Override {
    #[serde(skip)]
    pub action: Action,
    #[serde(skip)]
    pub entry: IpRange,
    pub expires: Timestamp,
    pub reason: String,
}

impl<'a> Answer<'a> {
    pub fn new(policy: &'a Policy, address: IpAddr) -> Self {
        let verdict = if policy.blocks(address) {
            Verdict::Blocked
        } else {
            Verdict::Passed
        };
        let lines = policy.explain(address).into_iter();
        Self {
            address,
            verdict: verdict.name(),
            matches: lines
                .map(|line| Match {
                    line,
                    details: None,
                })
                .collect(),
        }
    }

    /// Adds a ban or an allow, as a match on line 0.
    pub fn add(&mut self, details: Override) {
        let line = Reason {
            list: if details.action == Action::Block {
                BAN
            } else {
                ALLOW
            },
            action: details.action,
            line: 0,
            entry: details.entry.to_string(),
        };
        self.matches.push(Match {
            line,
            details: Some(details),
        });
    }

    pub fn is_blocked(&self) -> bool {
        self.verdict == Verdict::Blocked.name()
    }
}

impl fmt::Display for Answer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.address, self.verdict)?;
        let with = |action| {
            self.matches
                .iter()
                .filter(move |found| found.line.action == action)
        };
        let blocked_lead = if with(Action::Allow).next().is_some() {
            ", in spite of "
        } else {
            " by "
        };
        for (action, lead) in [
            (Action::Allow, ", allowed by "),
            (Action::Block, blocked_lead),
        ] {
            for (position, found) in with(action).enumerate() {
                f.write_str(if position == 0 { lead } else { ", " })?;
                write!(f, "{found}")?;
            }
        }
        Ok(())
    }
}

impl fmt::Display for Match<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Reason {
            list, line, entry, ..
        } = &self.line;
        let Some(details) = &self.details else {
            return write!(f, "{list}:{line} ({entry})");
        };
        let kind = if details.action == Action::Block {
            "a ban"
        } else {
            "an allow"
        };
        write!(f, "{kind} ({entry}) ")?;
        match details.expires {
            Timestamp::UNKNOWN => f.write_str("without end")?,
            time => write!(f, "until {} UTC", clock(time))?,
        }
        write!(f, " (reason: {})", printable(&details.reason))
    }
}
