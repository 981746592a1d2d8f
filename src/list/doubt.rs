//! What a list's reader left out, as values, and the sentences that tell of them.

use std::fmt;

use itertools::Itertools;

use super::spec::Action;
use crate::base::text::counted;

/// A line that holds something like an address, but no entry that could be trusted.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rejection {
    /// The line's number, from 1.
    pub line: u32,
    /// The start of the line.
    pub text: String,
    /// What is wrong with the line.
    pub reason: &'static str,
}

/// Why some addresses or names of a file are no entries.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Omission {
    /// A rule covers only some of their traffic, such as one port's.
    PartOfTraffic,
    /// A rule names them as its destination.
    Destination,
    /// The file lets the addresses in and the list is a blocklist, or the reverse.
    Opposite,
    /// No packet gets to their rule: nothing calls its chain, or a rule for anyone overrules it.
    Unreached,
    /// A rule only logs, counts or translates their packets.
    NoVerdict,
    /// The addresses are in a column, a path or a set that holds no entries of the format.
    OtherPlace,
    /// The addresses are private, and a rule drops them on one interface to stop forged packets.
    OwnNetwork,
    /// The file switches the addresses off or removes them.
    SwitchedOff,
    /// Their own row or object says `allow`, `enabled: false` or the like.
    Marked,
    NotForDetection,
    Withdrawn,
    NotYetValid,
    NoBan,
    /// The addresses stand in a note, or in a statement that gives no entries.
    InText,
    /// The addresses stand in a comment, though they are defanged as an indicator is.
    InComment,
    /// The words were meant as host names, but are not valid ones.
    NotValid,
    /// A rule gives the names together with a path, a pattern or an option.
    PartOfHost,
    /// A rule uses the names to identify a client or a name server.
    NotAskedFor,
    /// A column such as `status` has a value that we don't know in the rows of names.
    UnknownVerdict,
    /// The rows of the names have a type of indicator that we don't know.
    UnknownKind,
}

impl Omission {
    /// Whether the addresses are of a whole place, which `field` may choose all the same.
    pub(super) fn is_of_a_place(self) -> bool {
        self <= Self::OtherPlace
    }

    /// Whether a user may well want these addresses, so that the way to load them is worth telling.
    pub(super) fn may_be_wanted(self) -> bool {
        matches!(
            self,
            Self::PartOfTraffic | Self::Destination | Self::Unreached | Self::OtherPlace
        )
    }

    /// Whether the user is told even after naming the places with `field`.
    pub(super) fn is_always_told(self) -> bool {
        matches!(
            self,
            Self::Marked | Self::NotValid | Self::UnknownVerdict | Self::UnknownKind
        )
    }

    pub(super) fn clause(self, action: Action) -> &'static str {
        match self {
            Self::PartOfTraffic => "from rules for some ports or some packets only",
            Self::Destination => "from the destinations of rules",
            Self::Opposite if action == Action::Allow => "that the file keeps out",
            Self::Opposite => "that the file lets in",
            Self::Unreached => "from rules that no packet reaches",
            Self::NoVerdict => "from rules that neither drop nor pass packets",
            Self::OtherPlace => "from sets or columns that are not those of the entries",
            Self::OwnNetwork => "of private networks, which the file drops on some interfaces only",
            Self::SwitchedOff => "that the file switches off or removes",
            Self::Marked => {
                "marked as switched off, as for some packets only, or as the opposite of this list"
            }
            Self::NotForDetection => "whose to_ids is false",
            Self::Withdrawn => "that the source has deleted, revoked or let expire",
            Self::NotYetValid => "whose valid_from is still to come",
            Self::NoBan => "whose decision is no ban",
            Self::InComment => "from comments, though they are defanged",
            Self::InText => "from notes, or from statements that give no entries",
            Self::NotValid => "with a character or a length that no host name has",
            Self::PartOfHost => "from rules with a path, a pattern or an option",
            Self::NotAskedFor => "of clients or name servers, which no host asks for",
            Self::UnknownKind => "whose indicator_type is not known",
            Self::UnknownVerdict => {
                "whose rows have a status that is not known; `where` can choose among them"
            }
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum DoubtKind {
    LeftOut {
        why: Omission,
        count: u64,
        action: Action,
    },
    NamesLeftOut {
        why: Omission,
        count: u64,
        action: Action,
    },
    /// The file could mean two things, so a search looks for every address and name in it.
    SearchedWhole,
    /// A start has taken every address of a list's last good copy. The text is the refusal
    /// that any other reading of the copy gives.
    TakenWhole(String),
}

/// A setting that the user may give in answer to a [`Doubt`], in the words to write.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Advice {
    /// This setting loads the same entries, and ends the doubt.
    Accept(String),
    /// This setting also loads what was left out.
    Take(String),
}

/// Something about a list that loaded, which its user should know. It prints as sentences.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Doubt {
    pub(crate) kind: DoubtKind,
    /// The first line that the doubt is about.
    pub(crate) line: u32,
    pub(crate) advice: Vec<Advice>,
}

impl Doubt {
    pub(crate) fn is_about(&self, omission: Omission) -> bool {
        matches!(self.kind, DoubtKind::LeftOut { why, .. } | DoubtKind::NamesLeftOut { why, .. } if why == omission)
    }

    pub(super) fn names_left_out(&self) -> u64 {
        match self.kind {
            DoubtKind::NamesLeftOut { count, .. } => count,
            _ => 0,
        }
    }
}

impl fmt::Display for DoubtKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::LeftOut { why, count, action } => {
                let addresses = counted(count, "address", "addresses");
                write!(f, "left out {addresses} {}", why.clause(action))
            }
            Self::NamesLeftOut { why, count, action } => {
                let names = counted(count, "host name", "host names");
                write!(f, "left out {names} {}", why.clause(action))
            }
            Self::SearchedWhole => f.write_str(
                "the file could be read in more than one way, so every address and name in it is searched for",
            ),
            Self::TakenWhole(ref refusal) => write!(
                f,
                "every address in the last good copy counts for now, since the copy is refused: {refusal}"
            ),
        }
    }
}

impl fmt::Display for Advice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Accept(option) => write!(f, "If that is right, {option} ends the warning."),
            Self::Take(option) => write!(f, "With {option} those are loaded too."),
        }
    }
}

impl fmt::Display for Doubt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let advice = self.advice.iter().map(|advice| format!(" {advice}"));
        write!(f, "line {}: {}.{}", self.line, self.kind, advice.format(""))
    }
}

impl serde::Serialize for Doubt {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
