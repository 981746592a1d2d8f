//! The `kernel` stage in a build that has no kernel program.

use std::time::Duration;

use super::Workload;
use super::stages::Measured;
use crate::Result;
use crate::base::error::bail;
use crate::pipeline::Options;
use crate::policy::Policy;

pub(crate) enum Kernel {}

impl Kernel {
    pub fn load(_: &Policy, _: &Options) -> Result<Self> {
        bail!("--kernel needs Linux, and a bloomgate that was built with the `xdp` feature")
    }

    pub(super) fn measure(
        &mut self,
        _: &Workload,
        _: &Policy,
        _: &Options,
        _: Duration,
    ) -> Result<Measured> {
        match *self {}
    }
}
