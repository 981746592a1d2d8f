//! The threads and sockets of a long run, around the [controller](crate::control) that decides.
//!
//! One thread, the [`owner`], has the controller, and the other threads send it messages. Commands
//! come from the control [`socket`], lists from a [`reader`], and shared bans from the [`fleet`].
//! The owner stores each change in a [`journal`], and then passes it on to the pipeline and the
//! [`kernel`]. Slow work, such as a download or a compile, stays on other threads, and none of
//! those can end the run.
//!
//! Begin with [`start`], which shows the order in which the parts come up.

mod clock;
mod copies;
mod facts;
mod families;
#[cfg_attr(not(feature = "fleet"), path = "without/fleet.rs")]
mod fleet;
mod journal;
#[cfg_attr(
    not(all(feature = "xdp", target_os = "linux")),
    path = "without/kernel.rs"
)]
mod kernel;
mod last_network;
mod last_peers;
mod last_settings;
mod message;
pub(crate) mod metrics;
mod owner;
#[cfg_attr(
    not(all(feature = "xdp", target_os = "linux")),
    path = "without/persist.rs"
)]
pub(crate) mod persist;
mod protected;
mod reader;
#[cfg(unix)]
mod requests;
mod server;
mod servers;
mod settings;
pub(crate) mod signals;
#[cfg(unix)]
pub(crate) mod socket;
mod start;
pub(crate) mod state;
mod status;

use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Sender, bounded, unbounded};
pub(crate) use fleet::Fleet;
pub(crate) use kernel::detach;
pub(crate) use last_settings::LastSettings;
use message::{Message, Outcome};
pub(crate) use settings::{KernelSettings, ReadConfig, Reloadable, Server, Settings, XdpMode};
pub(crate) use start::{Starting, validate};
pub(crate) use status::Status;

use crate::base::error::Context;
use crate::base::log::warn;
use crate::pipeline::{Handle, catching_panics};
use crate::{Error, Result};

/// The parts of a live run that are off the packet path.
pub(crate) struct Daemon {
    pub run: Handle,
    pub settings: Arc<Settings>,
    inbox: Sender<Message>,
}

impl Daemon {
    /// Sends the owner a message, and waits for its answer.
    fn ask<T>(&self, message: impl FnOnce(Sender<T>) -> Message) -> Result<T> {
        let (sender, answer) = bounded(1);
        let _ = self.inbox.send(message(sender));
        answer
            .recv()
            .map_err(|_| Error::new("the control thread failed before it could answer"))
    }

    /// Sends the owner a message that takes several steps, and waits for the outcomes of all.
    fn outcomes_of(&self, message: impl FnOnce(Sender<Outcome>) -> Message) -> Vec<Outcome> {
        let (sender, outcomes) = unbounded();
        let _ = self.inbox.send(message(sender));
        outcomes.into_iter().collect()
    }

    /// Has the owner look at the interfaces and routes now, and then rests for three times as long
    /// as that took. A usual host thus follows a change within milliseconds, and a router whose
    /// full table changes all the time still leaves the owner free for other work.
    fn report_links(&self) -> Result<()> {
        let took = self.ask(Message::LinksChanged)?;
        self.pause(3 * took);
        Ok(())
    }

    /// Waits until the kernel has the rules that the mitigator has now.
    fn apply_mitigations(&self) -> Result<()> {
        match self.outcomes_of(Message::Mitigate).pop() {
            Some(Outcome::Error(error)) => Err(error),
            _ => Ok(()),
        }
    }

    /// Ends the mitigations, and ends enforcement unless it persists. The run gets the kernel's
    /// last counts.
    pub fn finish(&self) -> Result<()> {
        if let Some(mut mitigator) = self
            .run
            .mitigator()
            .filter(|_| self.settings.kernel.is_some())
        {
            mitigator.finish();
        }
        let ended = self.apply_mitigations();
        self.ask(Message::Finish)?.and(ended)
    }

    /// Starts a thread whose `work` is begun again if it fails. It is never joined, so a stalled
    /// server or client can't hold up the end of the process.
    fn spawn(
        self: &Arc<Self>,
        name: &'static str,
        work: impl Fn(&Arc<Self>) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        const RETRY: Duration = Duration::from_secs(5);
        let daemon = Arc::clone(self);
        let keep_working = move || {
            while let Err(error) = catching_panics(name, || work(&daemon)) {
                warn(format_args!(
                    "{error}; filtering goes on, and this is tried again"
                ));
                if !daemon.pause(RETRY) {
                    break;
                }
            }
        };
        let thread = std::thread::Builder::new().name(name.into());
        thread
            .spawn(keep_working)
            .map(drop)
            .at(format_args!("starting the {name} thread"))
    }

    fn is_running(&self) -> bool {
        !self.run.ending.is_stopping()
    }

    /// Waits for `length`, or until the run ends. Returns true if the run is still going.
    fn pause(&self, length: Duration) -> bool {
        !self.run.input_ends_within(length)
    }
}
