//! Replaces a file so that a reader, or a restart after a crash, finds the old one or the new, whole.

use std::path::Path;
use std::time::Duration;
use std::{fs, io};

pub(crate) use atomic_write_file::AtomicWriteFile;

/// How the first release named its temporary files, which a signal left behind.
const LEFTOVER_PREFIX: &str = ".bloomgate-";
/// A younger one may belong to a process that is still writing it.
const LEFTOVER_AGE: Duration = Duration::from_secs(3600);

/// A file that takes the place of `path`, with its permissions, when it is committed. On Linux it
/// has no name until then, so nothing is left of it however the process ends.
pub(crate) fn beside(path: &Path) -> io::Result<AtomicWriteFile> {
    remove_leftovers(path);
    AtomicWriteFile::open(path)
}

fn remove_leftovers(path: &Path) {
    let Ok(entries) = fs::read_dir(path.with_file_name(".")) else {
        return;
    };
    for entry in entries.flatten() {
        let is_old = || {
            let modified = entry.metadata().and_then(|file| file.modified());
            modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > LEFTOVER_AGE))
        };
        let name = entry.file_name();
        let suffix = name
            .to_str()
            .and_then(|name| name.strip_prefix(LEFTOVER_PREFIX));
        if suffix.is_some_and(|random| random.len() == 6) && is_old() {
            let _ = fs::remove_file(entry.path());
        }
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn an_unfinished_file_has_no_name_and_old_leftovers_go() {
        let directory = tempfile::tempdir().unwrap();
        let names = || directory.path().read_dir().unwrap().count();
        let old = fs::File::create(directory.path().join(".bloomgate-aB3dE6")).unwrap();
        old.set_modified(std::time::UNIX_EPOCH).unwrap();
        fs::File::create(directory.path().join(".bloomgate-recent")).unwrap();

        let mut file = beside(&directory.path().join("new")).unwrap();
        file.write_all(b"x").unwrap();
        assert_eq!(names(), 1);
        file.commit().unwrap();
        assert_eq!(names(), 2);
    }
}
