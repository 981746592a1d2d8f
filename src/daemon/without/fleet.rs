//! The fleet in a build without the `fleet` feature: `--fleet` is refused.

use std::path::Path;

use crossbeam_channel::Sender;

use super::Daemon;
use super::status::FleetStatus;
use crate::Result;
use crate::base::error::bail;

pub(crate) enum Fleet {}

impl Fleet {
    pub fn new(_: &str, _: Option<[&Path; 2]>, _: Option<&Path>) -> Result<Self> {
        bail!("--fleet: this bloomgate was built without the `fleet` feature")
    }

    pub(super) fn waker(&self) -> Sender<()> {
        match *self {}
    }

    pub(super) fn status(&self, _: usize) -> FleetStatus {
        match *self {}
    }
}

impl Daemon {
    pub(super) fn join_fleet(&self) -> Result<()> {
        Ok(())
    }
}
