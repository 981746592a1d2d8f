//! The fleet in a build without the `fleet` feature: `--fleet` is refused.

use super::Service;
use super::status::FleetStatus;
use crate::Result;
use crate::base::address::IpRange;
use crate::base::error::bail;

pub(crate) enum Fleet {}

impl Fleet {
    pub fn new(_: &str) -> Result<Self> {
        bail!("--fleet: this bloomgate was built without the `fleet` feature")
    }

    pub(super) fn share(&self, _: Vec<IpRange>) {}

    pub(super) fn status(&self) -> FleetStatus {
        match *self {}
    }
}

impl Service {
    pub(super) fn join_fleet(&self) -> Result<()> {
        Ok(())
    }
}
