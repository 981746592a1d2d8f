//! Keeps the tc programs on the interfaces that `--inside` stands for.

use std::collections::BTreeMap;

use crate::Result;
use crate::base::error::Context;
use crate::base::log::{note, warn};
use crate::capture::live::index_of;
use crate::host::links::{self, Link};
use crate::host::names::InterfaceNames;
use crate::host::selection::Selection;
use crate::xdp::{InsideHooks, Pins, Program};

struct Member {
    link: Link,
    hooks: InsideHooks,
    /// False if the interface was renamed, or if only an earlier process had selected it.
    is_selected: bool,
    /// True if a name still fits the interface, although another interface may see its packets.
    is_named: bool,
    /// True if the settings now put the interface on the outer side.
    is_outer: bool,
    /// Whether this process has attached a program there.
    is_served: bool,
    /// Why attaching last failed.
    failure: Option<String>,
}

#[derive(Default)]
pub(super) struct InsideInterfaces {
    /// The inside interfaces, by their indexes.
    members: BTreeMap<u32, Member>,
    /// The plain names that no interface has.
    missing: Vec<String>,
}

impl Member {
    fn new(link: Link, hooks: InsideHooks) -> Self {
        Self {
            link,
            hooks,
            is_selected: false,
            is_named: false,
            is_outer: false,
            is_served: false,
            failure: None,
        }
    }

    fn hand_to(&mut self, program: &mut Program) -> Result<()> {
        let outcome = self.hooks.hand_to(program, &self.link);
        outcome.at(format_args!("--inside {}", self.link.name))?;
        self.is_served = true;
        self.failure = None;
        Ok(())
    }

    /// Does the same as [`Self::hand_to`], but only records a failure. The failure is logged once,
    /// and not at every try.
    fn try_handing_to(&mut self, program: &mut Program) {
        let Err(error) = self.hand_to(program) else {
            return;
        };
        let failure = Some(error.to_string());
        if self.failure != failure && links::by_index(self.link.index).is_ok() {
            warn(format_args!(
                "{error}; packets from there may pass unjudged, and this is tried again"
            ));
        }
        self.failure = failure;
    }
}

impl InsideInterfaces {
    /// Finds what an earlier process has pinned. Only the pins of interfaces that are gone are removed.
    pub fn inherit(pins: &Pins) -> Result<Self> {
        let mut inherited = Self::default();
        for (index, hooks) in pins.inside_hooks()? {
            match links::by_index(index) {
                Ok(link) => drop(inherited.members.insert(index, Member::new(link, hooks))),
                Err(_) => hooks.remove(),
            }
        }
        Ok(inherited)
    }

    /// Records which interfaces the names stand for now, and attaches nothing.
    pub fn select(&mut self, names: &InterfaceNames, selection: &Selection) {
        for (index, member) in &mut self.members {
            member.is_selected = false;
            member.is_named = selection.facing_inside.contains(index);
            member.is_outer = selection.with_outer.contains(index);
        }
        for link in &selection.inside {
            let new = || Member::new(link.clone(), InsideHooks::new(link.index));
            let member = self.members.entry(link.index).or_insert_with(new);
            member.link.clone_from(link);
            member.is_selected = true;
            member.is_outer = false;
        }
        let is_missing = |name: &&String| index_of(name).is_none();
        self.missing = names.plain_inside().filter(is_missing).cloned().collect();
    }

    /// Attaches the program to the interfaces that have no pinned program. These attachments end
    /// with the process.
    pub fn attach(&mut self, program: &mut Program, is_partial: bool) -> Result<()> {
        let members = self.members.values_mut();
        for member in members.filter(|member| !member.hooks.is_pinned()) {
            match is_partial {
                true => member.try_handing_to(program),
                false => member.hand_to(program)?,
            }
        }
        Ok(())
    }

    /// Replaces the program on each interface that this process has attached to.
    pub fn hand_to(&mut self, program: &mut Program) -> Result<()> {
        for member in self.members.values_mut().filter(|member| member.is_served) {
            // An interface that refuses a hook, or has just gone, must not hold up a reload.
            match member.hand_to(program) {
                Err(_) if member.hooks.lacks_a_hook(program) => member.try_handing_to(program),
                outcome => outcome?,
            }
        }
        Ok(())
    }

    /// Attaches to the interfaces that are selected, and detaches from the others.
    pub fn follow(&mut self, program: &mut Program, pins: Option<&Pins>) {
        self.release_unselected();
        let is_new = |member: &&mut Member| !member.is_served;
        for member in self.members.values_mut().filter(is_new) {
            if member.failure.is_none() {
                member.try_handing_to(program);
            }
            if member.is_served {
                note(format_args!(
                    "packets from {} are now judged",
                    member.link.name
                ));
            }
        }
        for member in self.members.values_mut() {
            if let Some(Err(error)) = pins.map(|pins| member.hooks.pin(pins)) {
                let name = &member.link.name;
                warn(format_args!(
                    "{error}; dropping on {name} ends with this process"
                ));
            }
        }
    }

    /// A missing name may be a typing mistake for an interface that is protected now. So while a
    /// name is missing, an interface is released only if the settings say what it is now.
    fn release_unselected(&mut self) {
        let is_over = |&index: &u32, member: &mut Member| {
            let is_accounted_for = self.missing.is_empty() || member.is_named || member.is_outer;
            !member.is_selected && (is_accounted_for || links::by_index(index).is_err())
        };
        for (index, member) in self.members.extract_if(.., is_over) {
            if let Ok(link) = links::by_index(index)
                && !member.is_named
                && !member.is_outer
            {
                warn(format_args!(
                    "--inside no longer names {}, so its packets are not judged",
                    link.name
                ));
            }
            member.hooks.remove();
        }
    }

    /// The indexes of the interfaces that count as inside ones, including those that are only kept.
    pub fn indexes(&self) -> Vec<u32> {
        let inside = self.members.iter().filter(|(_, member)| !member.is_outer);
        inside.map(|(&index, _)| index).collect()
    }

    /// Attaches the hooks that someone has removed, and those that could not be attached before.
    pub fn mend(&mut self, program: &mut Program) {
        for member in self
            .members
            .values_mut()
            .filter(|member| member.is_selected)
        {
            if member.failure.is_some() || member.hooks.lacks_a_hook(program) {
                member.try_handing_to(program);
                if member.failure.is_none() {
                    let name = &member.link.name;
                    warn(format_args!(
                        "the tc program was off {name}, and is attached again"
                    ));
                }
            }
        }
    }

    /// Releases the interfaces. This ends the dropping, unless the programs are pinned.
    pub fn finish(&mut self) {
        self.members.clear();
    }

    /// Returns `attached` or `detached` for each interface and for each missing name.
    pub fn states(&self) -> BTreeMap<String, &'static str> {
        let present = self
            .members
            .values()
            .filter(|it| it.is_selected || it.is_served)
            .map(|member| {
                let is_attached = member.is_served && member.failure.is_none();
                let state = if is_attached { "attached" } else { "detached" };
                let renamed = links::by_index(member.link.index).map(|link| link.name);
                (renamed.unwrap_or_else(|_| member.link.name.clone()), state)
            });
        let missing = self.missing.iter().map(|name| (name.clone(), "detached"));
        present.chain(missing).collect()
    }

    /// The names of the interfaces on which attaching has failed, each with the reason.
    pub fn causes(&self) -> impl Iterator<Item = (String, String)> {
        let members = self.members.values();
        members.filter_map(|member| Some((member.link.name.clone(), member.failure.clone()?)))
    }
}
