//! The last good version of each list file, so that a restart takes no list out of force that a
//! reload would have kept.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::base::atomic_file;
use crate::base::log::warn;
use crate::feed::{Candidate, Checks, ListSource, Stamp};

/// The directory's name includes the version of its layout. Each file in it is a plain copy, with
/// the modification time of its original.
pub(super) const DIRECTORY: &str = "lists-v1";

pub(super) struct Copies {
    directory: PathBuf,
    /// This is false for `--validate`, which only reads the copies.
    may_write: bool,
}

impl Copies {
    pub fn new(state_dir: &Path, may_write: bool) -> Self {
        Self {
            directory: state_dir.join(DIRECTORY),
            may_write,
        }
    }

    /// Returns the path of a list's copy. A list that is given another file or action gets another
    /// path, and so has no copy at first.
    fn path_for(&self, source: &ListSource) -> Option<PathBuf> {
        let original = std::path::absolute(source.path()?).ok()?;
        let identity = format!("{:?} {}", source.spec.action, original.display());
        Some(self.directory.join(format!(
            "{:08x}-{}",
            crc32fast::hash(identity.as_bytes()),
            source.spec.name
        )))
    }

    pub fn read(&self, source: &ListSource, checks: Checks) -> Option<Candidate> {
        source.read_copy(&self.path_for(source)?, checks).ok()
    }

    /// Whether there is a copy, and the file has not changed since.
    pub fn is_current(&self, source: &ListSource) -> bool {
        source
            .path()
            .zip(self.path_for(source))
            .is_some_and(|(original, copy)| is_copy_of(original, &copy))
    }

    /// Copies the list's file, if the file still has this stamp.
    pub fn keep(&self, source: &ListSource, stamp: Stamp) {
        if let (Some(original), Some(copy)) = (source.path(), self.path_for(source))
            && self.may_write
            && !is_copy_of(original, &copy)
            && let Err(error) = self.write(original, stamp, &copy)
        {
            // An older copy would bring back what the list no longer has.
            let _ = fs::remove_file(&copy);
            warn(format_args!(
                "{}: no copy of {} could be kept: {error}",
                self.directory.display(),
                source.spec.name
            ));
        }
    }

    fn write(&self, original: &Path, stamp: Stamp, copy: &Path) -> io::Result<()> {
        fs::create_dir_all(&self.directory)?;
        let mut from = File::open(original)?;
        let new = atomic_file::beside(copy)?;
        io::copy(&mut from, &mut new.as_file())?;
        new.as_file().set_modified(from.metadata()?.modified()?)?;
        if Stamp::of(original) == Some(stamp) {
            new.commit()
        } else {
            Ok(())
        }
    }

    pub fn remove_all_but<'a>(&self, sources: impl Iterator<Item = &'a ListSource>) {
        let wanted = Vec::from_iter(sources.filter_map(|source| self.path_for(source)));
        for entry in fs::read_dir(&self.directory)
            .into_iter()
            .flatten()
            .flatten()
        {
            if self.may_write && !wanted.contains(&entry.path()) {
                let _ = fs::remove_file(entry.path());
            }
        }
    }
}

fn is_copy_of(original: &Path, copy: &Path) -> bool {
    Stamp::of(original)
        .zip(Stamp::of(copy))
        .is_some_and(|(original, copy)| original.is_as_old_as(copy))
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;
    use crate::feed::{CacheUse, ListSources, Options};
    use crate::list::Action;

    #[test]
    fn the_copies_of_a_release_are_found_and_read() {
        let lists = [
            (Path::new("/srv/scanners.txt"), Action::Block),
            (Path::new("/srv/office.txt"), Action::Allow),
        ];
        let options = Options {
            strict: false,
            cache_dir: None,
            cache_use: CacheUse::Daemon,
            settings: &[],
            has_config_file: false,
            geo_files: &[],
            proxy: None,
        };
        let sources = ListSources::new(&lists, options).unwrap().all;
        let copies = Copies::new(Path::new("tests/fixtures"), false);
        let entries = |source| {
            copies
                .read(source, Checks::default())
                .unwrap()
                .list
                .entries()
        };
        assert_eq!(Vec::from_iter(sources.iter().map(entries)), [2, 1]);
    }
}
