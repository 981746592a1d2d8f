//! Judges a stream of packets in batches, and keeps its flows on other threads.
//!
//! ```
//! use bloomgate::capture::CaptureFiles;
//! use bloomgate::list::{Action, List};
//! use bloomgate::pipeline::{self, Options};
//! use bloomgate::policy::Policy;
//!
//! let list = List::read("scanners", Action::Block, std::fs::File::open("pcaps/blocklist.txt")?)?;
//! let mut capture = CaptureFiles::new();
//! capture.add_file("pcaps/scanners.pcap")?;
//!
//! let summary = pipeline::run(&Policy::new([list])?, capture, &Options::default())?;
//! assert!(summary.verdicts.blocked > 0 && summary.flows.records > 0);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod capture;
mod event;
mod judge;
mod lane;
mod options;
mod sink;
mod state;
mod summary;
mod tally;
#[cfg(test)]
pub(crate) mod tests;
mod watch;
mod worker;

use std::sync::Arc;
use std::thread::{self, Scope, ScopedJoinHandle};

use crossbeam_channel::{Sender, bounded};
pub(crate) use event::{Event, EventKind, Flood};
pub use options::Options;
pub(crate) use options::{MAX_FLOWS, MAX_WORKERS};
pub(crate) use sink::{JudgedPacket, PacketBatch, Sink, Wants};
pub(crate) use state::State;
pub use summary::{FilterSummary, FlowSummary, Latency, ListSummary, Lost, Summary, Verdicts};
pub(crate) use tally::Tally;
pub(crate) use watch::HitReporter;

use crate::capture::Source;
use crate::policy::Policy;
use crate::{Error, Result};

/// Judges every packet of `source`, and returns when it has ended.
///
/// # Errors
/// When an option is out of range, or the source or any thread fails.
pub fn run(policy: &Policy, source: impl Source, options: &Options) -> Result<Summary> {
    let Outcome { summary, errors } = Pipeline::new(
        policy.clone(),
        options.clone(),
        vec![Box::new(source)],
        Vec::new(),
    )?
    .run(|_| Ok(()));
    errors.into_iter().next().map_or(Ok(summary), Err)
}

/// What a run counted, which stands even when something went wrong.
pub(crate) struct Outcome {
    pub summary: Summary,
    pub errors: Vec<Error>,
}

/// A run that is ready to start.
pub(crate) struct Pipeline<'a> {
    pub state: Arc<State>,
    sources: Vec<Box<dyn Source + 'a>>,
    sinks: Vec<sink::Drain>,
    /// Each capture thread holds a clone, so [`State::ended`] fires when the last has gone.
    running: Sender<()>,
}

impl<'a> Pipeline<'a> {
    /// Each source will get a capture thread, and each sink a thread too.
    pub fn new(
        policy: Policy,
        options: Options,
        sources: Vec<Box<dyn Source + 'a>>,
        sinks: Vec<Box<dyn Sink>>,
    ) -> Result<Self> {
        options.check()?;
        let (outlets, sinks) = sink::connect(sinks, options.live);
        let (running, ended) = bounded(0);
        Ok(Self {
            state: Arc::new(State::new(policy, options, sources.len(), outlets, ended)),
            sources,
            sinks,
            running,
        })
    }

    /// Runs to the end. Meanwhile this thread calls `supervise`, which may return at any time.
    pub fn run(self, supervise: impl FnOnce(&State) -> Result<()>) -> Outcome {
        let Self {
            state,
            sources,
            mut sinks,
            running,
        } = self;
        let state = &*state;
        let options = &state.options;
        thread::scope(|scope| {
            sinks
                .iter_mut()
                .for_each(|sink| drop(spawn(scope, state, "output", sink.work(state))));

            let (workers, worker_inboxes): (Vec<_>, Vec<_>) = (0..options.worker_count())
                .map(|_| lane::channel(options.live))
                .unzip();
            let (watcher, watch_inbox) = lane::channel(options.live);
            let watcher = (options.floods.any() || state.outlets.wants.events).then_some(watcher);
            let mut stages = Vec::new();
            for (number, inbox) in worker_inboxes.into_iter().enumerate() {
                stages.push(spawn(scope, state, "flow worker", move || {
                    worker::run(state, number, &inbox)
                }));
            }
            if watcher.is_some() {
                stages.push(spawn(scope, state, "watcher", move || {
                    watch::run(state, &watch_inbox)
                }));
            }
            for (number, source) in sources.into_iter().enumerate() {
                let (lanes, running) = (
                    lane::Lanes::new(options, &workers, watcher.as_ref()),
                    running.clone(),
                );
                stages.push(spawn(scope, state, "capture", move || {
                    let _running = running;
                    capture::run(state, number, source, lanes)
                }));
            }
            // Each stage ends when those before it have dropped their senders.
            drop((workers, watcher, running));

            state.guard("control", || supervise(state));
            stages
                .into_iter()
                .flatten()
                .for_each(|stage| drop(stage.join()));
            state.outlets.close();
        });
        let summary = state.summary();
        let mut errors = state.take_errors();
        errors.extend(
            sinks
                .into_iter()
                .filter_map(|sink| sink.finish(state, &summary).err()),
        );
        Outcome { summary, errors }
    }
}

/// Starts a thread whose failure, even to start, stops the run.
fn spawn<'scope>(
    scope: &'scope Scope<'scope, '_>,
    state: &'scope State,
    name: &'static str,
    work: impl FnOnce() -> Result<()> + Send + 'scope,
) -> Option<ScopedJoinHandle<'scope, ()>> {
    let started = thread::Builder::new()
        .name(name.into())
        .spawn_scoped(scope, move || state.guard(name, work));
    started
        .map_err(|error| state.fail(Error::new(format!("starting the {name} thread: {error}"))))
        .ok()
}
