//! Bans on disk: a header line, then a line of JSON for each change. For an entry, the last counts.

use std::fs::{File, TryLockError};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::record::Held;
use crate::Result;
use crate::base::atomic_file;
use crate::base::error::{Context, bail};
use crate::base::log::warn;
use crate::output::json_line;

const FORMAT: &str = "bloomgate-bans";
const VERSION: u32 = 1;
const MAX_LINE_LEN: u64 = 1 << 16;

#[derive(Serialize, Deserialize)]
struct Header {
    format: String,
    version: u32,
}

pub(super) struct Journal {
    path: PathBuf,
    /// `None` when the file must be written anew, because its end may be torn.
    file: Option<File>,
    lines: usize,
    _lock: File,
}

impl Journal {
    /// Takes the directory for this process, and gives `each` the stored changes in order.
    pub fn open(directory: &Path, each: impl FnMut(Held)) -> Result<Self> {
        let place = directory.display();
        std::fs::create_dir_all(directory).at(&place)?;
        let lock = File::create(directory.join("lock")).at(&place)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                bail!("{place}: another bloomgate uses this --state-dir; give each its own")
            }
            outcome => outcome.at(&place)?,
        }
        let path = directory.join("bans.jsonl");
        if path.exists() && !read(&path, each)? {
            let copy = path.with_extension(format!("damaged-{}", super::record::now_seconds()));
            std::fs::copy(&path, &copy).at(copy.display())?;
            warn(format_args!(
                "the other bans are in force, and the damaged file is kept as {}",
                copy.display()
            ));
        }
        Ok(Self {
            path,
            file: None,
            lines: 0,
            _lock: lock,
        })
    }

    /// Returns once `changes`, which come after `all`, are on disk.
    pub fn store<'a>(
        &mut self,
        all: impl ExactSizeIterator<Item = &'a Held>,
        changes: &'a [Held],
    ) -> Result<()> {
        let stored = match self
            .file
            .take()
            .filter(|_| self.lines < 2 * all.len() + 1000)
        {
            Some(file) => write(&file, changes.iter())
                .and_then(|lines| file.sync_data().map(|()| (file, self.lines + lines))),
            None => self.rewrite(all.chain(changes)),
        };
        let (file, lines) = stored.at(self.path.display())?;
        (self.file, self.lines) = (Some(file), lines);
        Ok(())
    }

    fn rewrite<'a>(&self, all: impl Iterator<Item = &'a Held>) -> io::Result<(File, usize)> {
        let mut new = atomic_file::beside(&self.path)?;
        json_line(
            &mut new,
            &Header {
                format: FORMAT.into(),
                version: VERSION,
            },
        )?;
        let lines = write(new.as_file(), all)?;
        new.commit()?;
        Ok((File::options().append(true).open(&self.path)?, lines))
    }
}

fn write<'a>(file: &File, mut records: impl Iterator<Item = &'a Held>) -> io::Result<usize> {
    let mut out = BufWriter::new(file);
    let lines = records.try_fold(0, |lines, held| {
        json_line(&mut out, held).map(|()| lines + 1)
    })?;
    out.flush().map(|()| lines)
}

/// Returns whether every line was sound. A torn last line is: it was never acknowledged.
fn read(path: &Path, mut each: impl FnMut(Held)) -> Result<bool> {
    let name = path.display();
    let (mut file, mut line, mut sound) = (
        BufReader::new(File::open(path).at(&name)?),
        Vec::new(),
        true,
    );
    for number in 1u64.. {
        line.clear();
        if file
            .by_ref()
            .take(MAX_LINE_LEN)
            .read_until(b'\n', &mut line)
            .at(&name)?
            == 0
        {
            break;
        }
        if number == 1 {
            match serde_json::from_slice::<Header>(&line)
                .ok()
                .filter(|header| header.format == FORMAT)
            {
                Some(Header {
                    version: VERSION, ..
                }) => continue,
                Some(Header { version, .. }) => bail!(
                    "{name}: its format is version {version}, and this bloomgate reads version {VERSION}; upgrade bloomgate"
                ),
                None => {
                    bail!("{name}:1: this is not a file of bans; move it away to start without any")
                }
            }
        }
        match serde_json::from_slice(&line) {
            Ok(held) => each(held),
            Err(_) if !line.ends_with(b"\n") && (line.len() as u64) < MAX_LINE_LEN => {}
            Err(error) if sound => {
                warn(format_args!("{name}:{number}: a damaged line: {error}"));
                sound = false;
            }
            Err(_) => {}
        }
    }
    Ok(sound)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIXTURE: &str = include_str!("../../../tests/fixtures/bans-v1.jsonl");

    fn opened(text: &str) -> Result<(Vec<Held>, usize)> {
        let (directory, mut all) = (tempfile::tempdir().unwrap(), Vec::new());
        std::fs::write(directory.path().join("bans.jsonl"), text).unwrap();
        Journal::open(directory.path(), |held| all.push(held))?;
        Ok((all, directory.path().read_dir().unwrap().count() - 2))
    }

    #[test]
    fn a_file_of_format_version_1_opens() {
        let (all, _) = opened(FIXTURE).unwrap();
        let seen: Vec<_> = all
            .iter()
            .map(|held| {
                (
                    held.record.entry.to_string(),
                    held.record.expires,
                    held.forced,
                    held.automatic,
                )
            })
            .collect();
        assert_eq!(
            seen,
            [
                ("192.0.2.1".into(), None, true, false),
                ("2001:db8::/64".into(), Some(4_000_000_000), false, true),
                ("192.0.2.5-192.0.2.9".into(), Some(0), false, false)
            ]
        );
    }

    #[test]
    fn damage_costs_only_its_line_and_a_newer_file_is_refused() {
        let counts = |text: &str| {
            opened(text)
                .map(|(all, copies)| (all.len(), copies))
                .unwrap()
        };
        assert_eq!(counts(&FIXTURE[..FIXTURE.len() - 9]), (2, 0));
        assert_eq!(counts(&FIXTURE.replace("2001:db8", "\0\0")), (2, 1));
        assert!(
            opened(&FIXTURE.replace("\"version\":1", "\"version\":2"))
                .unwrap_err()
                .to_string()
                .contains("version 2")
        );
    }
}
