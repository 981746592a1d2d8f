//! The messages that other threads send to the [owner](super::owner), and the answers that they get.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use serde::{Deserialize, Serialize};

use super::facts::Decisions;
use super::kernel::Program;
use super::settings::Server;
use crate::base::address::IpRange;
use crate::control::{Command, Now, Record, Report};
use crate::list::Asked;
use crate::output::question::Question;
use crate::pipeline::DropRow;
use crate::policy::Policy;
use crate::{Error, Result};

/// All that other threads can ask of the owner, or tell it. A `Sender` is for the answer.
pub(super) enum Message {
    Execute(Command, Sender<Result<Done>>),
    #[cfg(unix)]
    Query(Query),
    Status(Sender<Decisions>),
    Reload(Reload, Sender<Outcome>),
    /// The mitigator's rules have changed. The sender is dropped when the kernel has the new rules.
    Mitigate(Sender<Outcome>),
    Finish(Sender<Result<()>>),
    Fleet(FleetRequest),
    /// An interface or a route has changed. The answer is how long it took to follow.
    LinksChanged(Sender<Duration>),
    /// The addresses that a server's name has now.
    Server(Server, Vec<SocketAddr>),
    Read(Vec<Report>),
    Compiled(Result<Policy>),
    Loaded(Result<(Policy, Option<Box<Program>>)>),
}

/// The answer to an operator whose command was carried out.
#[derive(Default)]
pub(super) struct Done {
    pub lines: Vec<String>,
    pub warnings: Vec<String>,
}

/// Which lists a reload reads again, and how.
#[derive(Default)]
pub(super) struct Reload {
    /// The names of the lists to read. If there are no names, all lists are read.
    pub names: Vec<String>,
    pub force: bool,
}

/// A part of the answer to a request. The answer is whole when every sender has been dropped.
pub(super) enum Outcome {
    Line(String),
    Warning(String),
    Error(Error),
}

/// A request that only the owner can answer, and that changes nothing.
pub(super) enum Query {
    Check {
        asked: Asked,
        question: Question,
        as_json: bool,
        answer: Sender<Result<Reply>>,
    },
    /// The answer is `None` if the run doesn't enforce in the kernel.
    Drops(Sender<Option<Vec<DropRow>>>),
    Bans(Sender<Vec<Record>>),
    Allows(Sender<Vec<Record>>),
}

/// A request from one of the fleet's threads.
pub(super) enum FleetRequest {
    /// The server's clock showed this time at this instant.
    FollowClock(Now, Instant),
    Time(Sender<Now>),
    /// Merges the server's records, and answers with the number of implausible ones.
    Merge(Vec<Record>, Sender<u64>),
    /// Queues each of this host's records that is newer than the server's stamp for its entry, or
    /// that the server lacks.
    Compare(HashMap<IpRange, u64>),
    /// Answers with the number of this host's records that the server should have.
    CountSent(Sender<usize>),
    /// Removes these records, which have been sent, from the outbox, and answers with the next
    /// batch.
    NextBatch(Vec<Record>, Sender<(Now, Vec<Record>)>),
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Reply {
    pub output: String,
    #[serde(default)]
    pub warnings: Vec<String>,
    pub errors: Vec<String>,
    pub nothing_matched: bool,
}
