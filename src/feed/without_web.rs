//! Feeds in a build without the `feeds` feature: a URL is refused, so no [`Feed`] ever exists.

use std::convert::Infallible;
use std::path::Path;
use std::time::{Duration, SystemTime};

use super::ReadList;
use super::options::Options;
use crate::base::error::bail;
use crate::list::List;
use crate::{Error, Result};

pub(crate) enum Download {}

pub(crate) struct Feed {
    pub shown: String,
    pub has_borrowed_copy: bool,

    never: Infallible,
}

impl Feed {
    pub fn new(_: &str, _: Option<&str>, _: Options<'_>) -> Result<(Self, String)> {
        bail!("a list is a URL, and this bloomgate was built without the `feeds` feature")
    }

    pub fn take_settings(&mut self, _: &super::settings::ListSettings) {}

    pub fn server(&self) -> String {
        match self.never {}
    }

    pub fn uses_tls(&self) -> bool {
        match self.never {}
    }

    pub fn cache_path(&self) -> Option<&Path> {
        match self.never {}
    }

    pub fn cached(&mut self, _: &ReadList<'_>) -> Option<(List, Download, SystemTime)> {
        match self.never {}
    }

    pub fn next_wait(&self, _: Duration) -> Duration {
        match self.never {}
    }

    pub fn last_refusal(&self, _: Duration) -> Option<Error> {
        match self.never {}
    }

    pub fn fetch(&mut self, _: &ReadList<'_>) -> Result<Option<(List, Download)>> {
        match self.never {}
    }

    pub fn accept(&mut self, _: Download) {}
}

pub(crate) enum Webhook {}

impl Webhook {
    pub fn new(_: &str, _: Option<&str>) -> Result<Self> {
        bail!("--webhook needs the `feeds` feature, which this bloomgate was built without")
    }

    pub fn server(&self) -> String {
        match *self {}
    }

    pub fn post(&self, _: &[u8], _: Duration) -> Result<(), super::Undelivered> {
        match *self {}
    }
}
