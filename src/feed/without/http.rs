//! Feeds in a build without the `feeds` feature: a URL is refused, so no [`Feed`] ever exists.

use std::convert::Infallible;
use std::path::Path;
use std::time::{Duration, SystemTime};

use crate::Result;
use crate::base::error::bail;
use crate::list::{Action, List};

pub(crate) enum Download {}

pub(crate) struct Feed {
    pub shown: String,
    never: Infallible,
}

impl Feed {
    pub fn new(_: &str, _: Option<&str>, _: Option<&Path>) -> Result<(Self, String)> {
        bail!("a list is a URL, and this bloomgate was built without the `feeds` feature")
    }

    pub fn cache_path(&self) -> Option<&Path> {
        match self.never {}
    }

    pub fn cached(&mut self, _: &str, _: Action) -> Option<(List, SystemTime)> {
        match self.never {}
    }

    pub fn trust_cached(&mut self) {}

    pub fn fetch(&mut self, _: &str, _: Action, _: bool) -> Result<Option<(List, Download)>> {
        match self.never {}
    }

    pub fn accept(&mut self, _: Option<Download>) {}

    pub fn next_wait(&self, _: Duration) -> Duration {
        match self.never {}
    }
}
