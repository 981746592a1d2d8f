//! The one thread that owns the controller. It turns messages into commands, stores each change,
//! and carries the effects to the pipeline, the kernel, the fleet and the events.
//!
//! Start at [`Message`], which lists all that the owner can be asked. [`reloads`] gives the readers
//! their orders, and [`tasks`] starts the threads that compile and load.

mod readers;
mod reloads;
mod tasks;

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded, never, select};
use readers::Reloads;

use super::clock::Clock;
use super::copies::Copies;
use super::facts::{Decisions, Enforcement};
use super::families::OpenFamily;
use super::fleet::Outbox;
use super::kernel::Kernel;
use super::message::{Done, Message, Reload};
use super::protected::Host;
use super::settings::Settings;
use super::state::State;
use crate::base::address::IpRange;
use crate::base::error::bail;
use crate::base::log::{note, warn};
use crate::control::{Change, Command, Controller, Now, Planning};
use crate::pipeline::{Handle, catching_panics};
use crate::policy::overrides::{Ends, Prefix};
use crate::policy::{Policy, PolicyHandle};
use crate::{Result, Timestamp};

/// How often the owner ends expired bans and reads the kernel's counts.
const TICK: Duration = Duration::from_millis(100);
/// When this many messages are queued, further senders wait.
const QUEUED_MESSAGES: usize = 64;

pub(super) struct Owner {
    pub settings: Arc<Settings>,
    pub controller: Controller,
    pub clock: Clock,
    pub host: Host,
    pub policy: PolicyHandle,
    pub state: Option<State>,
    pub kernel: Option<Kernel>,
    pub outbox: Option<Outbox>,
    /// This is `None` until the run has started.
    pub run: Option<Handle>,
    pub inbox: Sender<Message>,
    messages: Receiver<Message>,
    reloads: Reloads,
    /// The address tables of the last compile, until they are loaded.
    compiled: Option<Policy>,
    /// True if the table of overrides lacks a change, because there was no memory for a larger
    /// table.
    is_table_stale: bool,
    /// The error of the last tick. It is kept so that the same error is logged only once.
    tick_error: Option<String>,
    /// The family that the blocklists left open at the last look, so that it is warned of only once.
    pub open_family: Option<OpenFamily>,
    /// The keys that have changed in the configuration file, and that only a restart can put in force.
    pub needs_restart: Vec<String>,
    /// The state of enforcement at the time when it ended.
    pub final_enforcement: Option<Enforcement>,
}

impl Owner {
    pub fn new(settings: Arc<Settings>, copies: Option<Copies>) -> Result<Self> {
        let origin = gethostname::gethostname().to_string_lossy().into_owned();
        let mut controller = Controller::new(origin, settings.fleet.is_some());
        controller.has_config_file = settings.read_config.is_some();
        let (inbox, messages) = bounded(QUEUED_MESSAGES);
        let policy = PolicyHandle::new(Policy::new([])?);
        Ok(Self {
            controller,
            clock: Clock::new(),
            host: Host::new(&settings),
            state: None,
            kernel: None,
            outbox: settings.fleet.as_ref().map(Outbox::new),
            run: None,
            reloads: Reloads::new(&inbox, &policy, copies)?,
            policy,
            inbox,
            messages,
            compiled: None,
            is_table_stale: false,
            tick_error: None,
            open_family: None,
            needs_restart: Vec::new(),
            final_enforcement: None,
            settings,
        })
    }

    /// Takes messages until the process ends. No failure ends this loop.
    pub fn serve(mut self, mut floods: Receiver<Vec<IpRange>>, hangups: &Receiver<()>) {
        let ticks = crossbeam_channel::tick(TICK);
        let messages = self.messages.clone();
        let mut take_one = || {
            select! {
                recv(messages) -> message => message.into_iter().for_each(|message| self.take(message)),
                recv(floods) -> sources => match sources {
                    Ok(sources) => self.meet_floods(sources),
                    Err(_) => floods = never(),
                },
                recv(hangups) -> _ => {
                    self.run.iter().for_each(Handle::reopen_sinks);
                    self.reload(&Reload::default(), None);
                },
                recv(ticks) -> _ => self.tick(),
            }
            Ok(())
        };
        loop {
            catching_panics("control", &mut take_one).unwrap_or_else(warn);
        }
    }

    /// Waits for one message, and acts on it. A start does this until its settings are in force.
    pub fn take_next(&mut self) {
        if let Ok(message) = self.messages.recv() {
            self.take(message);
        }
    }

    fn take(&mut self, message: Message) {
        match message {
            Message::Execute(command, answer) => {
                drop(answer.send(self.execute_for_operator(command)))
            }
            #[cfg(unix)]
            Message::Query(query) => query.answer(self),
            Message::Status(answer) => drop(answer.send(Decisions::of(self))),
            Message::Reload(request, outcomes) => self.reload(&request, Some(outcomes)),
            Message::Mitigate(outcomes) => self.mitigate(Some(outcomes)),
            Message::Finish(answer) => drop(answer.send(self.finish())),
            Message::Fleet(request) => request.answer(self),
            Message::LinksChanged(answer) => {
                let began = Instant::now();
                self.follow_links();
                let _ = answer.send(began.elapsed());
            }
            Message::Server(server, addresses) => self.note_addresses(&server, addresses),
            Message::Read(reports) => {
                self.host.refresh();
                self.plan(Planning::Read(reports));
            }
            Message::Compiled(outcome) => {
                let outcome = outcome.map(|policy| self.compiled = Some(policy));
                self.plan(Planning::Compiled(outcome));
            }
            Message::Loaded(outcome) => {
                let outcome = outcome.and_then(|(policy, program)| self.install(policy, program));
                self.plan(Planning::Loaded(outcome));
            }
        }
    }

    fn execute_for_operator(&mut self, command: Command) -> Result<Done> {
        let done = self.execute(command)?;
        if self.is_withheld() {
            bail!(
                "the change is kept, but nothing new goes into force while an allowlist is missing; `ctl status` names it"
            );
        }
        Ok(done)
    }

    /// Decides on a command about bans or allows, stores what it changes, and puts that in force.
    pub fn execute(&mut self, command: Command) -> Result<Done> {
        // Unbans, allows and automatic changes take effect even when the disk is full. Delaying the
        // first two would lock users out, and nobody would retry the third.
        let must_be_stored = matches!(command, Command::Block(_) | Command::Unallow(_));
        if self.final_enforcement.is_some() {
            bail!("the process is ending, so nothing was changed");
        }
        self.host.refresh();
        let now = self.clock.now();
        let mut change = self.controller.handle(now, &self.host.protected, command)?;
        let mut done = Done {
            lines: std::mem::take(&mut change.answer),
            warnings: Vec::new(),
        };
        if let Some(state) = &mut self.state
            && let Err(error) = state.store(&self.controller, &change)
        {
            if must_be_stored {
                bail!("{error}; nothing was changed");
            }
            let why = format!(
                "{error}; the change is in force, but a restart undoes it until it can be stored"
            );
            state.fall_behind(&change, &why);
            done.warnings.push(why);
        }
        if let Err(error) = self.commit(now, change) {
            bail!(
                "{error}; the change is kept, and goes into force as soon as that error is fixed"
            );
        }
        Ok(done)
    }

    /// Carries out a command that changes nothing in the journals.
    pub fn execute_unstored(&mut self, command: Command) -> Result<()> {
        let now = self.clock.now();
        let change = self.controller.handle(now, &self.host.protected, command)?;
        self.commit(now, change)
    }

    /// Passes a planning command to the controller. A step that fails here is tried again at the
    /// next tick.
    fn plan(&mut self, planning: Planning) {
        self.execute_unstored(Command::Plan(planning))
            .unwrap_or_else(warn);
    }

    /// Whether the kernel has none of this process's decisions, since an allowlist is missing.
    pub fn is_withheld(&self) -> bool {
        self.kernel
            .as_ref()
            .is_some_and(|kernel| !kernel.has_program())
    }

    fn commit(&mut self, now: Now, mut change: Change) -> Result<()> {
        if let Some(outbox) = &mut self.outbox {
            outbox.add(std::mem::take(&mut change.to_share));
        }
        let effects = self.controller.commit(now, &self.host.protected, change);
        let overridden = self.apply(now, &effects.overrides);
        let spared = self.apply_essentials();
        effects.warnings.into_iter().for_each(warn);
        effects.notes.into_iter().for_each(note);
        if let Some(run) = &self.run {
            for event in effects.events {
                run.outlets.send_event(Timestamp::now(), event);
            }
        }
        self.carry_out(effects.tasks);
        overridden.and(spared)
    }

    /// Changes the table of bans and allows, here and in the kernel. A table that is full is
    /// replaced.
    fn apply(&mut self, now: Now, changes: &[(Prefix, Ends)]) -> Result<()> {
        let policy = self.policy.get();
        let slots: Option<Vec<_>> = changes
            .iter()
            .map(|&(prefix, ends)| policy.set_override(prefix, ends))
            .collect();
        self.is_table_stale |= slots.is_none();
        if self.is_table_stale {
            self.policy
                .set(policy.with_overrides(&self.controller.overrides())?);
            self.is_table_stale = false;
        }
        match &mut self.kernel {
            Some(kernel) => {
                kernel.set_overrides(&self.policy.get(), &slots.unwrap_or_default(), now)
            }
            None => Ok(()),
        }
    }

    /// Updates the traffic that no rule may block, after the host's addresses or sessions have
    /// changed.
    fn apply_essentials(&mut self) -> Result<()> {
        let essentials = &self.host.protected.essentials;
        let shared = &self.policy.get().rule_state.essentials;
        if shared.load().as_deref() != Some(essentials) {
            shared.store(Some(Arc::new(essentials.clone())));
        }
        let Some(kernel) = &mut self.kernel else {
            return Ok(());
        };
        kernel.set_zones(&self.host.protected.zones)?;
        kernel.set_essentials(essentials)
    }

    /// Tells the host which interfaces are judged as inside ones, so that their networks stay inside.
    pub(super) fn note_inside_interfaces(&mut self) {
        let indexes = self.kernel.as_ref().map(Kernel::inside_indexes);
        self.host.judged_inside = indexes.unwrap_or_default();
    }

    fn follow_links(&mut self) {
        self.note_inside_interfaces();
        self.host.protected.zones = self.host.read_zones();
        // The next tick tries this again, and reports a failure.
        let _ = self.apply_essentials();
        self.kernel.iter_mut().for_each(Kernel::follow_links);
    }

    /// Handles a message from the watcher, which names the flooding sources. `sources` is empty if
    /// only the mitigations have changed.
    fn meet_floods(&mut self, sources: Vec<IpRange>) {
        self.mitigate(None);
        if !sources.is_empty() && self.controller.plan().tuning.auto_ban.is_some() {
            self.execute(Command::BanFlooding(sources))
                .map_or_else(warn, drop);
        }
    }

    fn tick(&mut self) {
        self.note_inside_interfaces();
        self.host
            .tick(self.controller.spared().keys().copied().collect());
        if let Some(shift_micros) = self.clock.follow_host() {
            self.execute(Command::StepClock { shift_micros })
                .map_or_else(warn, drop);
            // After the clock was set back, records that have ended would seem current to the next
            // process.
            self.state
                .iter_mut()
                .for_each(|state| state.rewrite(&self.controller));
        }
        let mut outcome = self.execute_unstored(Command::Tick);
        if let (Some(kernel), Some(run)) = (&mut self.kernel, &self.run) {
            kernel.follow_interfaces();
            outcome = outcome.and(kernel.collect(run));
        }
        if let Some(state) = &mut self.state {
            state.catch_up_if_due(&self.controller);
        }
        if let Some(outbox) = &mut self.outbox {
            outbox.forget_ended(self.controller.bans());
        }
        self.policy.free_retired();
        self.watch_families();
        let error = outcome.err().map(|error| error.to_string());
        if let Some(error) = error.as_ref().filter(|_| error != self.tick_error) {
            warn(format_args!(
                "{error}; filtering goes on, and this is tried again"
            ));
        }
        self.tick_error = error;
    }

    /// Warns when a change of the lists or of this host's addresses leaves a family open.
    pub(super) fn watch_families(&mut self) {
        let open = OpenFamily::find(&self.policy.get(), &self.host.protected);
        if let Some(family) = open.filter(|_| open != self.open_family) {
            warn(family);
        }
        self.open_family = open;
    }

    /// Releases the kernel, and gives the kernel's last counts to the run.
    fn finish(&mut self) -> Result<()> {
        if let Some(state) = &mut self.state {
            state.catch_up(&self.controller);
        }
        if let Some(directory) = &self.settings.state_dir {
            super::last_peers::save(directory, &self.policy.get(), Timestamp::now());
        }
        let (Some(kernel), Some(run)) = (&mut self.kernel, &self.run) else {
            return Ok(());
        };
        let before = kernel.status();
        let counted = kernel.finish(run);
        let unparsed_packets = kernel.status().unparsed_packets;
        self.final_enforcement = Some(Enforcement {
            unparsed_packets,
            ..before
        });
        counted
    }
}
