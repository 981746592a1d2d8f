//! The types that the callers of this folder share with its sources, in every build.

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::Error;

/// What a command does with `--cache-dir`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum CacheUse {
    /// The command asks each feed, stores a copy, and falls back on the copy if the feed fails.
    Fallback,
    /// The command takes a fresh copy without asking the feed, and writes nothing, since the
    /// directory is a daemon's.
    ReadOnly,
    /// The command starts from the copy, and also stores the time of each server's last answer.
    Daemon,
}

/// Why a [`Webhook`](super::Webhook) didn't take an alert.
pub(crate) struct Undelivered {
    pub error: Error,
    /// The least pause before another try, or `None` if that would fail in the same way.
    pub retry_after: Option<Duration>,
}

/// A failure to reach the server or to get its answer may be over at any time, so it can be retried
/// at once.
impl From<Error> for Undelivered {
    fn from(error: Error) -> Self {
        Self {
            error,
            retry_after: Some(Duration::ZERO),
        }
    }
}

/// What all the lists of a run are read with.
#[derive(Clone, Copy)]
pub(crate) struct Options<'a> {
    pub strict: bool,
    pub cache_dir: Option<&'a Path>,
    pub cache_use: CacheUse,
    /// The values of `--set`, each as `LIST.KEY=VALUE`.
    pub settings: &'a [String],
    /// True if the settings belong in a configuration file.
    pub has_config_file: bool,
    pub geo_files: &'a [PathBuf],
    /// The proxy's URL, which may hold a password.
    pub proxy: Option<&'a str>,
}

pub(super) fn is_url(text: &str) -> bool {
    text.split_once("://").is_some_and(|(scheme, _)| {
        scheme
            .bytes()
            .all(|byte| byte.is_ascii_alphabetic() || byte == b'+')
    })
}
