//! Enforcement by XDP: keeps the program of the policy in force on every interface.
//!
//! The owner has one [`Kernel`], so start there. [`load`] makes a program from a policy on any
//! thread, and [`Kernel::set_program`] swaps it in. [`interface`] follows each outer interface, and
//! [`inside`] the inner ones. In the other direction, [`drops`] reads the kernel's counts into the
//! run, and [`rows`] groups the dropped packets for the outputs.

mod drops;
mod inside;
mod interface;
mod rows;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use drops::Drops;
use inside::InsideInterfaces;
use interface::Interface;

use super::clock::wall_time;
use super::facts::Enforcement;
use super::settings::{KernelSettings, XdpMode};
use crate::Result;
use crate::base::error::{Context, bail};
use crate::base::log::warn;
use crate::capture::live::index_of;
use crate::control::Now;
use crate::host::links::{self, Changes};
use crate::host::names::InterfaceNames;
use crate::host::selection::Selection;
use crate::host::under_way;
use crate::host::zones::Zones;
use crate::pipeline::{DropRow, Handle, Options};
use crate::policy::Policy;
use crate::policy::rules::{Essentials, Rules};
pub(super) use crate::xdp::Program;
use crate::xdp::{self, Attachment, Choices, Mode, OBJECT, Pins, States};

/// How often to check whether someone has removed a tc program.
const HOOK_CHECK_INTERVAL: Duration = Duration::from_millis(500);

pub(super) struct Kernel {
    wanted: Option<Mode>,
    pins: Option<Pins>,
    /// This is `None` until there are lists that may go into force. Meanwhile the pinned programs
    /// stay attached.
    program: Option<Program>,
    names: InterfaceNames,
    /// The outer interfaces: one for each plain name, and then those that a pattern matches.
    interfaces: Vec<Interface>,
    inside: InsideInterfaces,
    zones: Zones,
    /// True if the interfaces may have changed since the names were last matched against them.
    is_selection_stale: bool,
    /// The attachments on interfaces that aren't named now, because of new settings or a new name.
    leftovers: Vec<Attachment>,
    /// The indexes of the interfaces whose packets the settings account for, on either side.
    accounted_for: BTreeSet<u32>,
    states: States,
    /// The rules that `program` has.
    rules: Arc<Rules>,
    /// True if the table of exchanges is new, and so lacks the connections that were opened
    /// earlier.
    lacks_connections: bool,
    is_running: bool,
    hooks_checked: Instant,
    drops: Drops,
}

/// Loads a policy into the kernel. This is the slow part of putting it in force, and any thread may
/// do it. If a program that is still loaded has the same address tables, the new one shares the
/// kernel's copy of them.
pub(super) fn load(
    settings: &KernelSettings,
    options: &Options,
    policy: &Policy,
) -> Result<Program> {
    let choices = Choices {
        judged: options.judged,
        copies_frames: settings.copies_frames,
        has_inside: !settings.interfaces.inside.is_empty(),
    };
    let mut program = Program::load(OBJECT, choices, policy)?;
    program.verify()?;
    Ok(program)
}

/// Detaches the programs that `--persist` left in place. Returns the number of interfaces that had
/// one.
pub(crate) fn detach(pin_dir: &Path) -> Result<u64> {
    let count = match pin_dir
        .try_exists()
        .at(format_args!("--pin-dir {} (try sudo)", pin_dir.display()))?
    {
        true => Pins::open(pin_dir)?.detach_all()?,
        false => 0,
    };
    xdp::remove_idle_filters();
    Ok(count)
}

/// Calls `report` at once, and then after each change of an interface, until there is an error.
/// Routes are watched too if there are inside interfaces, since they say what is inside.
pub(super) fn watch_links(names: &InterfaceNames, report: impl Fn() -> Result<()>) -> Result<()> {
    const DOING: &str = "watching the interfaces";
    let changes = match names.inside.is_empty() {
        true => Changes::of_links(),
        false => Changes::of_links_and_routes(),
    };
    let mut changes = changes.at(DOING)?;
    loop {
        report()?;
        changes.wait().at(DOING)?;
    }
}

impl Kernel {
    /// Finds what an earlier process has pinned, and changes nothing.
    pub fn open(settings: &KernelSettings, options: &Options) -> Result<Self> {
        let wanted = match settings.mode {
            XdpMode::Auto => None,
            XdpMode::Native => Some(Mode::Native),
            XdpMode::Generic => Some(Mode::Generic),
        };
        let pins = settings.pin_dir.as_deref().map(Pins::open).transpose()?;
        let mut leftovers = pins.as_ref().map_or(Ok(Vec::new()), Pins::attachments)?;
        let mut interfaces = Vec::new();
        let names = &settings.interfaces;
        let selection = Selection::read(names).at("reading the interfaces")?;
        let mut inside = pins
            .as_ref()
            .map_or(Ok(InsideInterfaces::default()), InsideInterfaces::inherit)?;
        inside.select(names, &selection);
        for name in names
            .plain_outer()
            .chain(selection.matched.iter().map(|link| &link.name))
        {
            let index = index_of(name);
            let inherited = leftovers
                .extract_if(.., |left| Some(left.index) == index)
                .next();
            if let Some(attachment) = inherited
                .as_ref()
                .filter(|it| wanted.is_some_and(|mode| mode != it.mode))
            {
                warn(format_args!(
                    "XDP on {name} stays in {} mode, since a change would leave a gap; to change it, stop enforce and run `bloomgate detach`",
                    attachment.mode.name()
                ));
            }
            interfaces.push(Interface::new(name.clone(), inherited, wanted));
        }
        Ok(Self {
            wanted,
            states: pins.as_ref().map(States::inherit).unwrap_or_default(),
            rules: Arc::default(),
            lacks_connections: false,
            pins,
            program: None,
            names: names.clone(),
            interfaces,
            inside,
            zones: Zones::default(),
            is_selection_stale: false,
            leftovers,
            accounted_for: &selection.with_inside | &selection.with_outer,
            is_running: false,
            hooks_checked: Instant::now(),
            drops: Drops::new(options.seed),
        })
    }

    pub fn inside_indexes(&self) -> Vec<u32> {
        self.inside.indexes()
    }

    pub fn is_dropping(&self) -> bool {
        self.interfaces
            .iter()
            .any(|interface| interface.attachment.is_some())
    }

    /// Attaches the program to the interfaces that have no pinned program. Until
    /// [`Self::take_over`], these attachments end with the process.
    pub fn attach(&mut self, is_partial: bool) -> Result<()> {
        let Some(program) = &mut self.program else {
            return Ok(());
        };
        for interface in &mut self.interfaces {
            match (&interface.attachment, index_of(&interface.name)) {
                (Some(inherited), _) => inherited.prepare(program)?,
                (None, Some(index)) => match interface.attach(index, program, self.wanted) {
                    Err(error) if is_partial => interface.note_failure(index, error),
                    outcome => outcome?,
                },
                (None, None) if is_partial || !self.names.outer.contains(&interface.name) => {}
                (None, None) => bail!("attaching XDP to {}: the interface is gone", interface.name),
            }
            if let Some(failure) = interface.egress_failure().filter(|_| !is_partial) {
                bail!("{}: {failure}", interface.name);
            }
        }
        self.inside.attach(program, is_partial)
    }

    /// Replaces the pinned programs with this process's program. This is the last step of a start.
    pub fn take_over(&mut self) -> Result<()> {
        if let Some(program) = &mut self.program {
            let inherited: Vec<_> = self
                .interfaces
                .iter()
                .flat_map(|it| &it.attachment)
                .filter(|it| it.is_pinned())
                .map(|it| it.index)
                .collect();
            for interface in &mut self.interfaces {
                interface.pin(self.pins.as_ref())?;
            }
            let attachments = self
                .interfaces
                .iter_mut()
                .flat_map(|interface| &mut interface.attachment);
            for attachment in attachments.filter(|attachment| inherited.contains(&attachment.index))
            {
                attachment.hand_to(program)?;
            }
        }
        self.is_running = true;
        if self.program.is_some() {
            self.settle();
        }
        Ok(())
    }

    /// Puts `new` on every interface with the bans and the rules' ends of `policy`, or leaves the old program on all.
    /// The policy's known peers move to the kernel, or back from it, as `new` needs.
    pub fn set_program(
        &mut self,
        mut new: Program,
        policy: &mut Policy,
        essentials: &Essentials,
        now: Now,
    ) -> Result<()> {
        let rules = Arc::clone(&policy.given_rules);
        self.lacks_connections |= self.states.provide_for(&rules)?;
        if self.lacks_connections {
            self.states
                .adopt(&rules.without_closed_servers(under_way()));
        }
        let known_peers = self.states.known_peers(&rules);
        policy
            .rule_state
            .move_known_peers(known_peers, 1000 * wall_time().0)?;
        new.use_states(&self.states)?;
        new.set_essentials(essentials)?;
        new.set_zones(&self.zones)?;
        new.set_rule_ends(&rules, wall_time().0)?;
        new.inherit_overrides(self.program.as_ref(), policy, now.0)?;
        let running = self.interfaces.iter_mut().filter(|_| self.is_running);
        let mut attachments: Vec<_> = running
            .flat_map(|interface| &mut interface.attachment)
            .collect();
        if let Err(error) = attachments
            .iter_mut()
            .try_for_each(|attachment| attachment.hand_to(&mut new))
            .and_then(|()| self.inside.hand_to(&mut new))
        {
            if let Some(old) = &mut self.program {
                for attachment in attachments {
                    attachment.hand_to(old).unwrap_or_else(warn);
                }
                self.inside.hand_to(old).unwrap_or_else(warn);
            }
            self.drops.retire(new.counters);
            return Err(error);
        }
        if let Some(old) = self.program.replace(new) {
            self.drops.retire(old.counters);
        }
        self.rules = rules;
        if self.is_running {
            self.settle();
        }
        Ok(())
    }

    /// Brings the interfaces, the exchanges and the pins up to date after a program has gone into
    /// force.
    fn settle(&mut self) {
        self.follow_interfaces();
        if let Some(program) = &mut self.program {
            for leftover in &mut self.leftovers {
                leftover.hand_to(program).unwrap_or_else(warn);
            }
        }
        // Connections are adopted a second time, since some may have been opened while the program
        // was being attached.
        self.adopt_connections();
        if let Err(error) = self.states.keep_for(&self.rules, self.pins.as_ref()) {
            warn(format_args!(
                "{error}; the next process starts with new exchanges, buckets and known peers"
            ));
        }
    }

    pub fn set_essentials(&mut self, essentials: &Essentials) -> Result<()> {
        self.program
            .as_mut()
            .map_or(Ok(()), |program| program.set_essentials(essentials))
    }

    pub fn set_zones(&mut self, zones: &Zones) -> Result<()> {
        if self.zones != *zones {
            self.zones.clone_from(zones);
        }
        let program = self.program.as_mut();
        program.map_or(Ok(()), |program| program.set_zones(zones))
    }

    pub fn latest_drops(&self) -> Vec<DropRow> {
        self.drops.rows.latest()
    }

    /// See [`Program::set_overrides`].
    pub fn set_overrides(&mut self, policy: &Policy, changed: &[usize], now: Now) -> Result<()> {
        self.program.as_mut().map_or(Ok(()), |program| {
            program.set_overrides(policy, changed, now.0)
        })
    }

    /// See [`Program::set_rule_ends`]. Floods are timed by this host's clock, also in a fleet.
    pub fn set_rule_ends(&mut self, rules: &Rules) -> Result<()> {
        self.program.as_mut().map_or(Ok(()), |program| {
            program.set_rule_ends(rules, wall_time().0)
        })
    }

    pub fn has_program(&self) -> bool {
        self.program.is_some()
    }

    /// Matches the names against the interfaces, and returns the outer ones that are matched no longer.
    fn select(&mut self) -> Vec<Interface> {
        // After a failure the selection stays stale, and so is read again at the next tick.
        let Ok(selection) = Selection::read(&self.names) else {
            return Vec::new();
        };
        self.is_selection_stale = false;
        self.accounted_for = &selection.with_inside | &selection.with_outer;
        self.inside.select(&self.names, &selection);
        let mut unmatched = self.interfaces.split_off(self.names.plain_outer().count());
        for link in selection.matched {
            let known = unmatched.extract_if(.., |it| it.name == link.name).next();
            let new = || Interface::new(link.name, None, self.wanted);
            self.interfaces.push(known.unwrap_or_else(new));
        }
        unmatched
    }

    pub fn follow_interfaces(&mut self) {
        if self.is_selection_stale && self.is_running {
            // A device that was only renamed gets its attachment back below. The other attachments
            // are released.
            let unmatched = self.select().into_iter();
            self.leftovers
                .extend(unmatched.filter_map(|it| it.attachment));
        }
        let Some(program) = self.program.as_mut().filter(|_| self.is_running) else {
            return;
        };
        let indexes: Vec<_> = self
            .interfaces
            .iter()
            .map(|interface| index_of(&interface.name))
            .collect();
        // A device that has been renamed to one of the configured names keeps its attachment.
        for (position, &index) in indexes.iter().enumerate() {
            let is_wanted =
                |attachment: &Attachment| Some(attachment.index) == index && !attachment.is_lost();
            if let Some(holder) = self
                .interfaces
                .iter()
                .position(|it| it.attachment.as_ref().is_some_and(is_wanted))
            {
                if let Ok([holder, named]) = self.interfaces.get_disjoint_mut([holder, position]) {
                    holder.swap_devices_with(named);
                }
            } else if let Some(left) = self.leftovers.iter().position(is_wanted)
                && self.leftovers[left].hand_to(program).is_ok()
            {
                let interface = &mut self.interfaces[position];
                interface.release();
                let attachment = Some(self.leftovers.remove(left));
                *interface = Interface::new(interface.name.clone(), attachment, self.wanted);
            }
        }
        for (interface, &index) in self.interfaces.iter_mut().zip(&indexes) {
            interface.follow(index, program, self.wanted, self.pins.as_ref());
        }
        // A missing name may be a typing mistake for an interface that is protected now. So while a
        // name is missing, an interface is released only if the settings say what it is now.
        let is_complete = !indexes.is_empty() && indexes.iter().all(Option::is_some);
        let is_accounted_for = |left: &Attachment| self.accounted_for.contains(&left.index);
        let is_over =
            |left: &mut Attachment| is_complete || is_accounted_for(left) || left.is_lost();
        for leftover in self.leftovers.extract_if(.., is_over) {
            if let Ok(link) = links::by_index(leftover.index)
                && !is_accounted_for(&leftover)
            {
                warn(format_args!(
                    "-i no longer names {}, so nothing is dropped there",
                    link.name
                ));
            }
            let removed = leftover
                .remove()
                .at("detaching XDP from an interface that is no longer named");
            removed.unwrap_or_else(warn);
        }
        self.inside.follow(program, self.pins.as_ref());
        if self.hooks_checked.elapsed() >= HOOK_CHECK_INTERVAL {
            self.mend_hooks();
        }
    }

    fn mend_hooks(&mut self) {
        let Some(program) = &mut self.program else {
            return;
        };
        self.hooks_checked = Instant::now();
        for interface in &mut self.interfaces {
            self.lacks_connections |= interface.mend_egress(program);
            interface.end_settling(program);
        }
        self.inside.mend(program);
        self.adopt_connections();
    }

    /// Adds the connections that were opened while no tc program saw them.
    fn adopt_connections(&mut self) {
        if std::mem::take(&mut self.lacks_connections) {
            self.states
                .adopt(&self.rules.without_closed_servers(under_way()));
        }
    }

    /// Reacts to a change of any interface.
    pub fn follow_links(&mut self) {
        self.is_selection_stale = true;
        self.follow_interfaces();
        self.interfaces.iter_mut().for_each(Interface::watch_mtu);
    }

    /// Makes the run's summary count dropped packets, even before there is a program.
    pub fn join(&self, run: &Handle) {
        self.drops.publish(self.states.overflows(), run);
    }

    /// Adds what has been dropped to the run's counts and events.
    pub fn collect(&mut self, run: &Handle) -> Result<()> {
        self.program.as_mut().map_or(Ok(()), |program| {
            self.drops
                .collect(&mut program.counters, self.states.overflows(), run)
        })
    }

    /// Releases the interfaces, and collects the counts for the last time. The dropping ends,
    /// unless the programs are pinned.
    pub fn finish(&mut self, run: &Handle) -> Result<()> {
        self.is_running = false;
        for interface in &mut self.interfaces {
            interface.attachment = None;
        }
        self.inside.finish();
        let counted = self.collect(run);
        self.drops.intake.finish(run);
        self.drops.rows.flush(&run.outlets);
        counted
    }

    pub fn status(&self) -> Enforcement {
        let interfaces = || self.interfaces.iter();
        // A pattern that matches nothing is a gap only if there is no outer interface at all.
        let idle_patterns = self
            .names
            .outer
            .iter()
            .filter(|_| self.interfaces.is_empty());
        Enforcement {
            modes: interfaces()
                .map(|it| (it.name.clone(), it.mode()))
                .chain(idle_patterns.map(|name| (name.clone(), "detached")))
                .collect(),
            inside: self.inside.states(),
            causes: interfaces()
                .filter_map(|it| Some((it.name.clone(), it.cause()?)))
                .chain(self.inside.causes())
                .collect(),
            egress_failures: interfaces()
                .filter_map(|it| Some((it.name.clone(), it.egress_failure()?)))
                .collect(),
            persists: self.pins.is_some(),
            unparsed_packets: self.drops.unparsed,
            map_bytes: self.program.as_ref().map_or(0, Program::table_bytes)
                + self.states.len_bytes() as u64,
        }
    }
}
