//! Enforcement in a build without the `xdp` feature: it is refused, so no [`Kernel`] ever exists.

use std::path::Path;

use super::facts::Enforcement;
use super::settings::KernelSettings;
use crate::control::Now;
use crate::host::names::InterfaceNames;
use crate::host::zones::Zones;
use crate::pipeline::{DropRow, Handle, Options};
use crate::policy::Policy;
use crate::policy::rules::{Essentials, Rules};
use crate::{Error, Result};

pub(super) enum Kernel {}
pub(super) enum Program {}

fn refusal() -> Error {
    Error::new("enforce needs Linux, and a build with the `xdp` feature; monitor works here")
}

pub(super) fn load(_: &KernelSettings, _: &Options, _: &Policy) -> Result<Program> {
    Err(refusal())
}

pub(crate) fn detach(_: &Path) -> Result<u64> {
    Err(refusal())
}

pub(super) fn watch_links(_: &InterfaceNames, _: impl Fn() -> Result<()>) -> Result<()> {
    Err(refusal())
}

impl Kernel {
    pub fn inside_indexes(&self) -> Vec<u32> {
        match *self {}
    }

    pub fn open(_: &KernelSettings, _: &Options) -> Result<Self> {
        Err(refusal())
    }

    pub fn is_dropping(&self) -> bool {
        match *self {}
    }

    pub fn attach(&mut self, _: bool) -> Result<()> {
        match *self {}
    }

    pub fn take_over(&mut self) -> Result<()> {
        match *self {}
    }

    pub fn set_program(
        &mut self,
        _: Program,
        _: &mut Policy,
        _: &Essentials,
        _: Now,
    ) -> Result<()> {
        match *self {}
    }

    pub fn set_overrides(&mut self, _: &Policy, _: &[usize], _: Now) -> Result<()> {
        match *self {}
    }

    pub fn set_rule_ends(&mut self, _: &Rules) -> Result<()> {
        match *self {}
    }

    pub fn set_essentials(&mut self, _: &Essentials) -> Result<()> {
        match *self {}
    }

    pub fn set_zones(&mut self, _: &Zones) -> Result<()> {
        match *self {}
    }

    pub fn latest_drops(&self) -> Vec<DropRow> {
        match *self {}
    }

    pub fn has_program(&self) -> bool {
        match *self {}
    }

    pub fn follow_interfaces(&mut self) {}

    pub fn follow_links(&mut self) {}

    pub fn join(&self, _: &Handle) {}

    pub fn collect(&mut self, _: &Handle) -> Result<()> {
        match *self {}
    }

    pub fn finish(&mut self, _: &Handle) -> Result<()> {
        match *self {}
    }

    pub fn status(&self) -> Enforcement {
        match *self {}
    }
}
