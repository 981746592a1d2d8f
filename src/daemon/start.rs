//! Starts a long run. The steps are ordered so that the old protection stays in place until nothing
//! more can fail.

use std::sync::Arc;

use crossbeam_channel::{Receiver, unbounded};

use super::copies::Copies;
use super::kernel::{self, Kernel};
use super::message::{Outcome, Reload};
use super::owner::Owner;
use super::settings::{Reloadable, Settings};
use super::state::{self, State, Stored};
use super::{Daemon, last_peers};
use crate::base::address::IpRange;
use crate::base::error::Context;
use crate::base::log::warn;
use crate::control::{Command, Planning, Round};
use crate::pipeline::Handle;
use crate::policy::{Policy, PolicyHandle};
use crate::{Error, Result, Timestamp};

/// A daemon whose lists and bans are ready, and whose run has yet to start.
pub(crate) struct Starting {
    owner: Owner,
    /// This channel is disconnected when the readers have stored the last good copies.
    outcomes: Receiver<Outcome>,
}

/// Loads and checks the lists as a start would, and writes nothing.
pub(crate) fn validate(mut settings: Settings, reloadable: Reloadable) -> Result<Arc<Policy>> {
    settings.is_partial = false;
    let state_dir = settings.state_dir.as_deref();
    let stored = Stored {
        bans: Vec::new(),
        ..state_dir.map(state::peek).unwrap_or_default()
    };
    let copies = state_dir.map(|directory| Copies::new(directory, false));
    let owner = Owner::new(Arc::new(settings), copies)?;
    let Starting { owner, outcomes } = Starting::load(owner, reloadable, stored)?;
    let policy = owner.policy.get();
    drop(owner);
    outcomes.iter().for_each(drop);
    Ok(policy)
}

impl Starting {
    pub fn new(settings: Settings, reloadable: Reloadable) -> Result<Self> {
        let settings = Arc::new(settings);
        let copies = settings
            .state_dir
            .as_deref()
            .map(|directory| Copies::new(directory, true));
        let mut owner = Owner::new(Arc::clone(&settings), copies)?;
        let mut stored = Stored::default();
        if let Some(directory) = &settings.state_dir {
            let (state, contents) = State::open(directory, settings.is_partial)?;
            state::warn_if_full(directory);
            owner.state = Some(state);
            stored = contents;
        }
        if let Some(directory) = &settings.earlier_state_dir {
            stored.add(state::peek(directory));
        }
        if let Some(kernel) = &settings.kernel {
            owner.kernel = Some(Kernel::open(kernel, &settings.options)?);
            owner.note_inside_interfaces();
        }
        let starting = Self::load(owner, reloadable, stored)?;
        if let Some(directory) = &settings.state_dir {
            last_peers::restore(directory, &starting.policy().get(), Timestamp::now());
        }
        Ok(starting)
    }

    /// Puts the first settings in force, by the path that a reload takes.
    fn load(mut owner: Owner, reloadable: Reloadable, stored: Stored) -> Result<Self> {
        // The allows are restored first, since the lists may need them to pass the guard. The bans
        // come last, since they may need the allowlists.
        let spared = owner.host.spared_before();
        owner.execute_unstored(Command::Restore {
            bans: Vec::new(),
            allows: stored.allows,
            spared,
        })?;
        owner.controller.expect_bans(stored.bans.len());
        let (sender, outcomes) = unbounded();
        owner.configure(Some(Ok(reloadable)), &Reload::default(), Some(sender));
        while outcomes.is_empty() {
            owner.take_next();
        }
        if let Ok(Outcome::Error(error)) = outcomes.recv() {
            return Err(error);
        }
        owner.execute_unstored(Command::Restore {
            bans: stored.bans,
            allows: Vec::new(),
            spared: Vec::new(),
        })?;
        owner.watch_families();
        Ok(Self { owner, outcomes })
    }

    pub fn policy(&self) -> PolicyHandle {
        self.owner.policy.clone()
    }

    /// Starts dropping on the interfaces that have no pinned program.
    pub fn attach(&mut self) -> Result<()> {
        let is_partial = self.owner.settings.is_partial;
        self.owner
            .kernel
            .as_mut()
            .map_or(Ok(()), |kernel| kernel.attach(is_partial))
    }

    /// Takes over from the pinned programs, and starts the threads.
    pub fn start(
        self,
        run: Handle,
        floods: Receiver<Vec<IpRange>>,
        hangups: Receiver<()>,
    ) -> Result<Arc<Daemon>> {
        let Self {
            mut owner,
            outcomes,
        } = self;
        owner.run = Some(run.clone());
        if let Some(kernel) = &mut owner.kernel {
            kernel.join(&run);
            kernel.take_over()?;
        }
        if let (Some(state), Some(earlier)) = (&mut owner.state, &owner.settings.earlier_state_dir)
        {
            state.rewrite(&owner.controller);
            if !state.is_behind() {
                std::fs::remove_dir_all(earlier)
                    .at(earlier.display())
                    .unwrap_or_else(warn);
            }
        }
        // Settings are not stored as the last good ones while one of their lists would lock the
        // operator out.
        if !owner.controller.holds_a_version_back() {
            owner.keep_settings(Round::MAX);
        }
        if let Some(error) = owner.settings.config_error.clone() {
            owner.execute_unstored(Command::Plan(Planning::StartedOtherwise(Error::new(error))))?;
        }
        let daemon = Arc::new(Daemon {
            run,
            settings: Arc::clone(&owner.settings),
            inbox: owner.inbox.clone(),
        });
        let thread = std::thread::Builder::new().name("control".into());
        thread
            .spawn(move || owner.serve(floods, &hangups))
            .at("starting the control thread")?;
        daemon.join_fleet()?;
        if daemon.settings.kernel.is_some() {
            daemon.spawn("links", |daemon| {
                kernel::watch_links(&daemon.settings.interfaces, || daemon.report_links())
            })?;
        }
        outcomes.iter().for_each(drop);
        Ok(daemon)
    }
}
