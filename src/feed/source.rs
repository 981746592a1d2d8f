//! One list's file or URL, and the checks that a new version must pass.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use itertools::Itertools;

use super::file::{ListFile, Stamp};
use super::geo::Geo;
use super::reading::{Checks, ListSpec, ReadList};
use super::settings::ListSettings;
use super::web::{Download, Feed};
use crate::Result;
use crate::base::error::bail;
use crate::base::log::{note, warn};
use crate::base::text::{age, counted, grouped};
use crate::list::{Action, List, Rejection};

pub(crate) enum Place {
    File(ListFile),
    Feed(Box<Feed>),
    Geo(Geo),
}

pub(crate) struct ListSource {
    pub spec: ListSpec,
    pub place: Place,
    /// The version in force.
    pub current: Option<Arc<List>>,
    /// When the source was last known to hold that version.
    confirmed: SystemTime,
    /// The file's stamp for that version. It is `None` unless any later change is sure to change
    /// the stamp.
    final_stamp: Option<Stamp>,
}

/// A version that has passed its own checks, and is not yet in force.
pub(crate) struct Candidate {
    pub list: Arc<List>,
    download: Option<Download>,
    pub confirmed: SystemTime,
    /// The file's stamp, if this version is the whole content of a file.
    pub stamp: Option<Stamp>,
    /// True if a later write to the file is sure to change its stamp.
    is_stamp_final: bool,
}

impl ListSource {
    pub(super) fn new(spec: ListSpec, place: Place) -> Self {
        Self {
            spec,
            place,
            current: None,
            final_stamp: None,
            confirmed: SystemTime::now(),
        }
    }

    pub(super) fn take_settings(&mut self, settings: ListSettings) -> Result<()> {
        let name = &self.spec.name;
        match &mut self.place {
            Place::Feed(feed) => feed.take_settings(&settings),
            _ if !settings.headers.is_empty() || settings.refresh.is_some() => {
                bail!(
                    "{name}: the settings `header` and `refresh` are for a URL, and this list is not a URL"
                )
            }
            Place::Geo(_) if settings != ListSettings::default() => {
                bail!("{name}: a list of countries or networks takes no settings")
            }
            Place::Geo(_) | Place::File(_) => {}
        }
        self.spec.settings = settings;
        Ok(())
    }

    /// The file that is the list.
    pub fn path(&self) -> Option<&Path> {
        match &self.place {
            Place::File(file) => Some(&file.path),
            Place::Feed(_) | Place::Geo(_) => None,
        }
    }

    /// The files that the list comes from. A feed has none.
    pub fn files(&self) -> &[PathBuf] {
        match &self.place {
            Place::File(file) => std::slice::from_ref(&file.path),
            Place::Feed(_) => &[],
            Place::Geo(geo) => &geo.files,
        }
    }

    /// True if the list's files, which have these stamps now, differ from what was last read, and
    /// nobody seems to be writing them.
    pub fn is_new_and_whole(&self, stamps: &[Option<Stamp>]) -> bool {
        match (&self.place, stamps) {
            (Place::File(file), &[stamp]) => {
                file.stamp != stamp
                    && !stamp.is_some_and(|stamp| stamp.is_being_written(&file.path))
            }
            (Place::Geo(geo), _) => geo.stamps != stamps,
            _ => false,
        }
    }

    pub fn feed(&self) -> Option<&Feed> {
        match &self.place {
            Place::File(_) | Place::Geo(_) => None,
            Place::Feed(feed) => Some(feed),
        }
    }

    /// The source as messages name it, without any secret.
    pub fn origin(&self) -> String {
        match &self.place {
            Place::File(file) => file.origin(),
            Place::Feed(feed) => feed.shown.clone(),
            Place::Geo(geo) => geo.shown.clone(),
        }
    }

    /// The cached copy of a feed, if there is one.
    pub fn cached(&mut self, checks: Checks) -> Option<Candidate> {
        let Place::Feed(feed) = &mut self.place else {
            return None;
        };
        let (list, download, confirmed) = feed.cached(&ReadList {
            spec: &self.spec,
            current: self.current.as_deref(),
            checks: Checks {
                is_last_good: true,
                ..checks
            },
        })?;
        Some(Candidate {
            list: Arc::new(list),
            download: Some(download),
            confirmed,
            stamp: None,
            is_stamp_final: false,
        })
    }

    /// Reads an earlier version of the list from a file.
    pub fn read_copy(&self, path: &Path, checks: Checks) -> Result<Candidate> {
        let list = ListFile::new(path.into()).read_first(&ReadList {
            spec: &self.spec,
            current: self.current.as_deref(),
            checks: Checks {
                is_last_good: true,
                ..checks
            },
        })?;
        let confirmed = path.metadata().and_then(|file| file.modified());
        Ok(Candidate {
            list: Arc::new(list),
            download: None,
            confirmed: confirmed.unwrap_or(self.confirmed),
            stamp: None,
            is_stamp_final: false,
        })
    }

    /// The list for a command that runs once: the source's, or else the cached copy.
    pub(super) fn load(&mut self, checks: Checks) -> Result<Arc<List>> {
        let Some(cached) = self.cached(checks) else {
            let candidate = self.fetch_first(checks)?;
            return Ok(self.accept(candidate));
        };
        let list = self.accept(cached);
        if self.feed().is_some_and(|feed| feed.has_borrowed_copy) {
            return Ok(list);
        }
        let fetched = self.fetch(checks).and_then(|candidate| {
            match candidate
                .as_ref()
                .and_then(|candidate| candidate.list.objection_to_following(&list))
            {
                Some(why) if let Some(copy) = self.feed().and_then(Feed::cache_path) => {
                    bail!(
                        "{}: {why}; to accept that, remove {}",
                        self.origin(),
                        copy.display()
                    )
                }
                _ => Ok(candidate),
            }
        });
        match fetched {
            Ok(Some(candidate)) => return Ok(self.accept(candidate)),
            Ok(None) => {}
            Err(error) => {
                let seconds = self.confirmed.elapsed().unwrap_or_default().as_secs();
                warn(format_args!(
                    "{error}; using the cached copy, which is {} old",
                    age(seconds)
                ));
            }
        }
        Ok(list)
    }

    /// Reads a source of which no version is in force.
    pub fn fetch_first(&mut self, checks: Checks) -> Result<Candidate> {
        let started = SystemTime::now();
        let fetched = match &mut self.place {
            Place::File(file) => Some((
                file.read_first(&ReadList {
                    spec: &self.spec,
                    current: self.current.as_deref(),
                    checks,
                })?,
                None,
            )),
            Place::Feed(_) | Place::Geo(_) => self.read(checks)?,
        };
        let Some((list, download)) = fetched else {
            bail!(
                "{}: the server answered 304 to a plain request",
                self.origin()
            )
        };
        Ok(self.candidate(list, download, started))
    }

    /// Reads the source again. `None` means that it hasn't changed.
    pub fn fetch(&mut self, checks: Checks) -> Result<Option<Candidate>> {
        let started = SystemTime::now();
        Ok(self
            .read(checks)?
            .map(|(list, download)| self.candidate(list, download, started)))
    }

    fn candidate(
        &self,
        mut list: List,
        download: Option<Download>,
        started: SystemTime,
    ) -> Candidate {
        let mut stamp = None;
        if let Place::File(file) = &self.place {
            stamp = file.stamp;
            // A file counts as blank only if it has no bytes. A failed download leaves no bytes,
            // while an editor who empties a list leaves a comment.
            list.is_blank &= stamp.is_none_or(|stamp| stamp.len == 0);
        }
        Candidate {
            list: Arc::new(list),
            download,
            confirmed: SystemTime::now(),
            stamp,
            is_stamp_final: stamp.is_some_and(|stamp| stamp.was_final_at(started)),
        }
    }

    /// A start can't see a writer that opened the file before it. So a first version that has lost
    /// entries, or its last line, is put off while the file is new. This returns how long to wait,
    /// and forgets the reading.
    pub fn wait_for_earlier_writer(&mut self, first: &Candidate) -> Option<Duration> {
        let (Place::File(file), Some(stored)) = (&mut self.place, &self.current) else {
            return None;
        };
        let wait = match first.stamp {
            _ if first.list.objection_to_following(stored).is_some() => return None,
            Some(stamp) if first.list.entries() < stored.entries() => stamp.writer_time_left()?,
            Some(_) => return None,
            None => Duration::ZERO,
        };
        file.stamp = None;
        Some(wait)
    }

    /// True if reading the source again would only give the version in force.
    pub fn is_untouched(&self, checks: Checks) -> bool {
        let passes = self
            .current
            .as_ref()
            .is_some_and(|list| !checks.strict || list.rejected() == 0);
        passes && self.final_stamp.is_some() && self.final_stamp == self.path().and_then(Stamp::of)
    }

    fn read(&mut self, checks: Checks) -> Result<Option<(List, Option<Download>)>> {
        let read = ReadList {
            spec: &self.spec,
            current: self.current.as_deref(),
            checks,
        };
        Ok(match &mut self.place {
            Place::Geo(geo) => Some((geo.read(&read)?, None)),
            Place::File(file) => file.read_again(&read)?.map(|list| (list, None)),
            Place::Feed(feed) => feed
                .fetch(&read)?
                .map(|(list, download)| (list, Some(download))),
        })
    }

    /// Notes that a candidate is now in force.
    pub fn accept(&mut self, candidate: Candidate) -> Arc<List> {
        if let (Place::Feed(feed), Some(download)) = (&mut self.place, candidate.download) {
            feed.accept(download);
        }
        self.confirmed = candidate.confirmed;
        self.final_stamp = candidate.stamp.filter(|_| candidate.is_stamp_final);
        self.current = Some(Arc::clone(&candidate.list));
        candidate.list
    }

    /// Warns of rejected lines, doubts, an empty list, and a blocklist that covers private space.
    pub fn warn_of(&self, list: &List, max_lines: usize) {
        let origin = self.origin();
        let shown = &list.rejections()[..list.rejections().len().min(max_lines)];
        shown.iter().for_each(|Rejection { line, text, reason }| {
            warn(format_args!("{origin}:{line}: {reason}: `{text}`"))
        });
        if let hidden @ 1.. = list.rejected() - shown.len() as u64 {
            warn(format_args!(
                "{origin}: {}; `bloomgate lists` shows up to 1,000",
                counted(hidden, "more rejected line", "more rejected lines")
            ));
        }
        for doubt in list.doubts() {
            warn(format_args!("{origin}:{}: {}", doubt.line, doubt.kind));
        }
        for advice in list
            .doubts()
            .iter()
            .flat_map(|doubt| &doubt.advice)
            .unique()
        {
            note(format_args!("  {advice}"));
        }
        if list.entries() == 0 && !list.is_live {
            warn(format_args!("{origin}: the list is empty"));
        }
        let private = if self.spec.action == Action::Block {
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
                "{origin}: covers private, loopback or multicast space, on {lines} {}{more}; -a can exempt your own networks",
                private.iter().take(20).join(", ")
            ));
        }
    }
}
