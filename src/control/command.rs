//! The commands that the controller takes, and the changes, effects and tasks that it gives back.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use super::plan::{Round, SourceId, Tuning};
use super::progress::{Mitigations, Wanted};
use super::record::{Held, Record};
use super::source::Report;
use crate::base::address::IpRange;
use crate::list::List;
use crate::pipeline::EventKind;
use crate::policy::overrides::{Ends, Prefix};
use crate::policy::rules::Rules;
use crate::{Error, Result};

#[derive(Debug, Clone)]
pub(crate) struct Block {
    pub entries: Vec<IpRange>,
    pub length: Option<Duration>,
    pub reason: String,
    /// Bans an entry even if it covers a protected address.
    pub force: bool,
    /// If the entry is banned already, the later end counts and both reasons are kept.
    pub merge: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct Unblock {
    pub entries: Vec<IpRange>,
    /// If this is given, only the ban that this host made with this reason is taken back.
    pub reason: Option<String>,
    /// An entry without a ban is no error.
    pub missing_ok: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct Allow {
    pub entries: Vec<IpRange>,
    pub length: Option<Duration>,
    pub reason: String,
}

pub(crate) enum Command {
    Block(Block),
    Unblock(Unblock),
    Allow(Allow),
    Unallow(Vec<IpRange>),
    /// Bans those sources that have no ban yet and hold no protected address.
    BanFlooding(Vec<IpRange>),
    /// Takes the fleet's records that are newer than this host's.
    Merge(Vec<Record>),
    /// The clock was wrong by this much when the records of `unsent` were made.
    CorrectClock {
        shift_micros: i64,
        unsent: Vec<IpRange>,
    },
    /// This host's clock has been set forward or back by this much.
    StepClock {
        shift_micros: i64,
    },
    /// Restores the records of the journals, in their order, and the addresses that the last
    /// process spared.
    Restore {
        bans: Vec<Held>,
        allows: Vec<Held>,
        spared: Vec<IpAddr>,
    },
    Plan(Planning),
    /// Only time has passed, or the protected addresses have changed.
    Tick,
}

/// A command about the settings, the lists or the rules. Such a command is never refused at once,
/// and is not written to a journal.
pub(crate) enum Planning {
    Configure(Wanted),
    /// The configuration file could not be read, or is invalid.
    BadSettings(Round, Error),
    /// The process has started with other settings than the file's. The error says which, and why.
    StartedOtherwise(Error),
    Read(Vec<Report>),
    Mitigate(Mitigations),
    /// The outcome of [`Task::Compile`].
    Compiled(Result<()>),
    /// The outcome of [`Task::Load`].
    Loaded(Result<()>),
}

/// Work that the controller asks of the process. Tasks must be carried out in their order.
pub(crate) enum Task {
    /// Compile these lists into address tables, with room in the filter for `spare_keys` bans.
    Compile {
        lists: Vec<Arc<List>>,
        spare_keys: usize,
    },
    /// Put these rules in force, over the tables of the last compile or over those in force. While
    /// `is_withheld`, the kernel keeps its present program.
    Load {
        rules: Arc<Rules>,
        has_new_lists: bool,
        is_withheld: bool,
    },
    /// These rules differ from those in force only in their ends.
    MoveEnds(Arc<Rules>),
    /// The entries of these lists are among the bans now.
    Follow(Vec<Arc<List>>),
    /// New settings are in force, with this tuning.
    Tune(Tuning),
    /// This version is in force, so it is the source's last good copy.
    Accept(SourceId, Arc<List>),
    /// The source's newest version is not going into force for now, so it may be read again.
    Release(SourceId),
    Close(SourceId),
    /// This outcome answers every request that waits for the subject, from this round or an earlier
    /// one.
    Conclude {
        subject: Subject,
        round: Round,
        outcome: Result<Vec<String>>,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Subject {
    Settings,
    List(SourceId),
    Mitigations,
}

/// The result of a command, before it is stored and put in force.
#[derive(Default)]
pub(crate) struct Change {
    pub bans: Vec<Held>,
    pub allows: Vec<Held>,
    /// The entries among `bans` that the fleet must be sent.
    pub to_share: Vec<IpRange>,
    /// Lines for the operator who gave the command.
    pub answer: Vec<String>,
    pub planning: Option<Planning>,
    pub spared_before: Vec<IpAddr>,
    /// The reasons why automatic or shared bans were turned down.
    pub refusals: Vec<String>,
}

/// What the rest of the process must do for a change to be in force.
#[derive(Default)]
pub(crate) struct Effects {
    pub overrides: Vec<(Prefix, Ends)>,
    pub events: Vec<EventKind>,
    pub warnings: Vec<String>,
    pub notes: Vec<String>,
    pub tasks: Vec<Task>,
}
