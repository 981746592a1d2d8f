//! A list in a file, which someone may be rewriting.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use super::ReadList;
use crate::Result;
use crate::base::decompress::{ZIP_MARK, is_compressed};
use crate::base::error::{Context, bail};
use crate::list::List;

/// How long a changed file waits for the end of its last line. A writer that pauses after
/// `2001:db8:1::/4` may well mean `/48`.
const LINE_END_TIMEOUT: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(100);

pub(crate) struct ListFile {
    pub path: PathBuf,
    /// A pipe, which can be read only once.
    is_stream: bool,
    /// The state of the file when it was last read.
    pub stamp: Option<Stamp>,
}

/// What changes when a file is written or replaced.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub len: u64,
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

    /// Whether the file at `path`, which has this stamp, has just changed and ends within a line.
    pub fn is_being_written(self, path: &Path) -> bool {
        let age = self.modified.and_then(|time| time.elapsed().ok());
        age.is_some_and(|age| age < LINE_END_TIMEOUT) && ends_within_a_line(path).unwrap_or(false)
    }
}

fn ends_within_a_line(path: &Path) -> io::Result<bool> {
    let mut file = File::open(path)?;
    let mut start = [0; 4];
    file.read_exact(&mut start)?;
    // Two bytes, since one of them is zero in UTF-16.
    let mut end = [0; 2];
    file.seek(SeekFrom::End(-2))?;
    file.read_exact(&mut end)?;
    let last = if end[1] == 0 { end[0] } else { end[1] };
    // JSON and compressed files show by themselves when they are cut.
    Ok(!is_compressed(&start) && start != ZIP_MARK && !b"\n\r}]".contains(&last))
}

impl ListFile {
    pub fn new(path: PathBuf) -> Self {
        let is_stream = path == Path::new("-") || path.exists() && !path.is_file();
        Self {
            path,
            is_stream,
            stamp: None,
        }
    }

    pub fn origin(&self) -> String {
        match self.path.to_str() {
            Some("-") => "standard input".into(),
            _ => self.path.display().to_string(),
        }
    }

    pub fn read_first(&mut self, read: &ReadList<'_>) -> Result<List> {
        let origin = self.origin();
        if self.path == Path::new("-") {
            return read.read(&origin, &mut io::stdin());
        }
        self.stamp = Stamp::of(&self.path);
        read.read(&origin, &mut File::open(&self.path).at(&origin)?)
    }

    /// `None` for a pipe.
    pub fn read_again(&mut self, read: &ReadList<'_>) -> Result<Option<List>> {
        if self.is_stream {
            self.stamp = Stamp::of(&self.path);
            return Ok(None);
        }
        let origin = self.origin();
        let started = Instant::now();
        let mut stamp = Stamp::of(&self.path);
        while stamp != self.stamp
            && !read.checks.force
            && stamp.is_some_and(|stamp| stamp.is_being_written(&self.path))
        {
            if started.elapsed() > 2 * LINE_END_TIMEOUT {
                bail!("{origin}: the file is still being written");
            }
            std::thread::sleep(POLL);
            stamp = Stamp::of(&self.path);
        }
        if stamp.is_none() && self.path.exists() {
            self.stamp = None;
            bail!("{origin}: this is no longer a regular file");
        }
        let list = self.read_first(read)?;
        if Stamp::of(&self.path) != stamp {
            self.stamp = stamp;
            bail!("{origin}: the file changed while it was being read");
        }
        Ok(Some(list))
    }
}
