//! One list's file or URL, and the checks that a new version must pass.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use itertools::Itertools;

use super::http::{Download, Feed};
use crate::Result;
use crate::base::error::{Context, bail};
use crate::base::log::warn;
use crate::base::text::{counted, grouped};
use crate::list::{Action, List, Rejection};
use crate::output::summary::age;

pub(crate) enum Place {
    File(PathBuf),
    Feed(Box<Feed>),
}

pub(crate) struct ListSource {
    pub name: String,
    action: Action,
    strict: bool,
    /// A pipe, which can be read only once.
    stream: bool,
    pub place: Place,
    /// The version in force.
    pub current: Option<Arc<List>>,
    /// When the source was last known to hold that version.
    pub confirmed: SystemTime,
    /// Why the last attempt brought no new version.
    pub error: Option<String>,
    /// The state of the file when it was last read.
    pub stamp: Option<Stamp>,
}

/// A version that has passed its own checks, and is not yet in force.
pub(crate) struct Candidate {
    pub list: Arc<List>,
    download: Option<Download>,
}

/// What changes when a file is written or replaced.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Stamp {
    len: u64,
    modified: Option<SystemTime>,
    /// The inode and the time of its last change, which `cp -p` can't fake.
    identity: (u64, i64, i64),
}

impl Stamp {
    /// `None` for anything but a regular file.
    pub fn of(path: &Path) -> Option<Self> {
        let file = path.metadata().ok().filter(|file| file.is_file())?;
        #[cfg(unix)]
        let identity = {
            use std::os::unix::fs::MetadataExt;
            (file.ino(), file.ctime(), file.ctime_nsec())
        };
        #[cfg(not(unix))]
        let identity = (0, 0, 0);
        Some(Self {
            len: file.len(),
            modified: file.modified().ok(),
            identity,
        })
    }
}

impl ListSource {
    pub fn new(name: String, action: Action, strict: bool, place: Place) -> Self {
        let stream = matches!(&place, Place::File(path) if path == Path::new("-") || path.exists() && !path.is_file());
        Self {
            name,
            action,
            strict,
            stream,
            place,
            current: None,
            confirmed: SystemTime::now(),
            error: None,
            stamp: None,
        }
    }

    pub fn path(&self) -> Option<&Path> {
        if let Place::File(path) = &self.place {
            Some(path)
        } else {
            None
        }
    }

    /// The source as messages name it, without any secret.
    pub fn origin(&self) -> String {
        match &self.place {
            Place::File(path) if path == Path::new("-") => "standard input".into(),
            Place::File(path) => path.display().to_string(),
            Place::Feed(feed) => feed.shown.clone(),
        }
    }

    /// Takes the cached copy of a URL, if there is one, and then reads the source.
    pub fn fetch_first(&mut self) -> Result<Option<Candidate>> {
        if let Place::Feed(feed) = &mut self.place
            && let Some((list, fetched)) = feed
                .cached(&self.name, self.action)
                .filter(|(list, _)| !self.strict || list.rejected() == 0)
        {
            (self.current, self.confirmed) = (Some(Arc::new(list)), fetched);
            feed.trust_cached();
        }
        self.fetch(false)
    }

    /// The first version: what [`Self::fetch_first`] gave, or else the cached copy.
    pub fn start_with(&mut self, fetched: Result<Option<Candidate>>) -> Result<Arc<List>> {
        match (fetched, &self.current) {
            (Ok(candidate), _) => self.accept(candidate),
            (Err(error), None) => return Err(error),
            (Err(error), Some(_)) => {
                warn(format_args!(
                    "{error}; using the cached copy, which is {} old",
                    age(self.age_seconds())
                ));
                self.error = Some(error.to_string());
            }
        }
        self.current.clone().ok_or_else(|| {
            crate::Error::new(format!(
                "{}: the server answered 304 to a plain request",
                self.origin()
            ))
        })
    }

    pub fn age_seconds(&self) -> u64 {
        self.confirmed.elapsed().unwrap_or_default().as_secs()
    }

    /// Reads the source again. `None` means that it hasn't changed. `force` accepts shrinkage.
    pub fn fetch(&mut self, force: bool) -> Result<Option<Candidate>> {
        let origin = self.origin();
        let (list, download) = match &mut self.place {
            Place::File(path) if self.current.is_some() && self.stream => {
                self.stamp = Stamp::of(path);
                return Ok(None);
            }
            Place::File(path) if path == Path::new("-") => (
                List::read_from(&origin, &self.name, self.action, std::io::stdin())?,
                None,
            ),
            Place::File(path) => {
                self.stamp = Stamp::of(path);
                let list = List::read_from(
                    &origin,
                    &self.name,
                    self.action,
                    File::open(&*path).at(&origin)?,
                )?;
                if self.current.is_some() && Stamp::of(path) != self.stamp {
                    bail!("{origin}: the file changed while it was being read");
                }
                (list, None)
            }
            Place::Feed(feed) => match feed.fetch(&self.name, self.action, force)? {
                Some((list, download)) => (list, Some(download)),
                None => return Ok(None),
            },
        };
        if let (true, Some(Rejection { line, text, reason })) =
            (self.strict, list.rejections().first())
        {
            bail!(
                "{origin}:{line}: {reason}: `{text}`; --strict refuses a list with {}",
                counted(list.rejected(), "rejected line", "rejected lines")
            );
        }
        if let Some(before) = self
            .current
            .as_ref()
            .map(|list| list.entries())
            .filter(|&before| !force && 2 * list.entries() < before)
        {
            let cached = if let Place::Feed(feed) = &self.place {
                feed.cache_path()
            } else {
                None
            };
            let remove = cached
                .map(|path| format!(", or remove {}", path.display()))
                .unwrap_or_default();
            bail!(
                "{origin}: it has shrunk from {} to {}; to accept that, use `ctl reload --force`{remove}",
                counted(before, "entry", "entries"),
                grouped(list.entries())
            );
        }
        Ok(Some(Candidate {
            list: Arc::new(list),
            download,
        }))
    }

    /// Notes that what [`Self::fetch`] gave is now in force.
    pub fn accept(&mut self, candidate: Option<Candidate>) {
        (self.confirmed, self.error) = (SystemTime::now(), None);
        let (list, download) = candidate.map(|it| (it.list, it.download)).unzip();
        self.current = list.or(self.current.take());
        if let Place::Feed(feed) = &mut self.place {
            feed.accept(download.flatten());
        }
    }

    /// Warns of rejected lines, an empty list, and a blocklist that covers private space.
    pub fn warn_of(&self, list: &List, most_lines: usize) {
        let origin = self.origin();
        let shown = &list.rejections()[..list.rejections().len().min(most_lines)];
        shown.iter().for_each(|Rejection { line, text, reason }| {
            warn(format_args!("{origin}:{line}: {reason}: `{text}`"))
        });
        if let hidden @ 1.. = list.rejected() - shown.len() as u64 {
            warn(format_args!(
                "{origin}: {}; `bloomgate lists` shows up to 1,000",
                counted(hidden, "more rejected line", "more rejected lines")
            ));
        }
        if list.entries() == 0 {
            warn(format_args!("{origin}: the list is empty"));
        }
        let private = if self.action == Action::Block {
            list.private_lines()
        } else {
            Vec::new()
        };
        if !private.is_empty() {
            let more = if private.len() > 20 {
                format!(" and {} more", grouped(private.len() - 20))
            } else {
                String::new()
            };
            let lines = if private.len() == 1 { "line" } else { "lines" };
            warn(format_args!(
                "{origin}: blocks private, loopback or multicast space, on {lines} {}{more}; -a can exempt your own networks",
                private.iter().take(20).join(", ")
            ));
        }
    }
}
