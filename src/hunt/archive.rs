//! The files under some paths, and which of them are captures.

use std::fs::File;
use std::io::ErrorKind::{NotFound, PermissionDenied};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use foldhash::HashSet;
use itertools::Itertools;
use tempfile::NamedTempFile;

use super::provenance::is_evidence;
use crate::Result;
use crate::base::decompress::{decompressed, is_compressed, refuse_other_packing};
use crate::base::error::{Context, bail};
use crate::base::unpack::is_tar;
use crate::capture::{self, Damaged};

/// The most files and directories, counted together.
const MAX_PATHS: usize = 5_000_000;
const CAPTURE_EXTENSIONS: [&str; 7] = ["pcap", "pcapng", "cap", "snoop", "erf", "tar", "tgz"];
/// The first bytes of snoop, Network Monitor and nfcapd, and of the packers lzma and compress.
const UNREAD_MARKS: [&[u8]; 5] = [b"snoop\0", b"GMBU", b"\x0c\xa5", b"\x5d\0\0", b"\x1f\x9d"];
const PACKED_EXTENSIONS: [&str; 13] = [
    "br", "lz", "lzma", "lzo", "z", "gz", "zst", "zstd", "xz", "bz2", "lz4", "zip", "7z",
];

pub(crate) struct Member {
    /// The path as the user would write it.
    pub name: String,
    /// The path without links, so that it is the same however the file was reached.
    pub path: PathBuf,
    pub len: u64,
    /// True if the user gave this file, and not only a directory above it.
    is_named: bool,
    /// A pipe can be read only once, so this holds what it gave.
    pub copy_of_pipe: Option<NamedTempFile>,
}

#[derive(Default)]
pub(crate) struct Archive {
    /// The files, in the order of their names.
    pub members: Vec<Member>,
    /// The directories that the user gave, without links.
    pub roots: Vec<PathBuf>,
    /// Pipes, devices and the like, which are never opened.
    pub ignored: Vec<String>,
    pub unreadable: Vec<Damaged>,
    seen: HashSet<PathBuf>,
}

impl Archive {
    /// Finds the files under `paths`. The directory `index` is left out if it lies within one of
    /// them.
    pub fn find(paths: &[PathBuf], index: Option<&Path>) -> Result<Self> {
        let mut archive = Self::default();
        let index = index.and_then(|index| index.canonicalize().ok());
        // Files come first, so that one which also lies in a directory still counts as named.
        for path in paths.iter().sorted_by_key(|path| path.is_dir()) {
            if path == Path::new("-") {
                archive.add_pipe("standard input".into(), io::stdin())?;
            } else if path.is_dir() {
                archive.roots.extend(path.canonicalize());
                archive.add_tree(path, index.as_deref())?;
            } else if path.is_file() || !path.exists() {
                archive.add_tree(path, None)?;
            } else {
                let name = path.display().to_string();
                archive.add_pipe(name.clone(), File::open(path).at(name)?)?;
            }
        }
        archive.members.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(archive)
    }

    fn add_pipe(&mut self, name: String, mut pipe: impl Read) -> Result<()> {
        let doing = format!("copying {name} to a temporary file");
        let mut copy = NamedTempFile::new().at(&doing)?;
        self.members.push(Member {
            len: io::copy(&mut pipe, &mut copy).at(&doing)?,
            name,
            path: copy.path().into(),
            is_named: true,
            copy_of_pipe: Some(copy),
        });
        Ok(())
    }

    fn add_tree(&mut self, top: &Path, index: Option<&Path>) -> Result<()> {
        // Links come last, so that a file is known by its own name and not by a link's.
        let mut waiting = std::collections::VecDeque::from([top.to_path_buf()]);
        while let Some(path) = waiting.pop_front() {
            match self.add(&path, path == top, index) {
                Ok(mut within) => {
                    within.sort();
                    for child in within.into_iter().rev() {
                        match child.is_symlink() {
                            true => waiting.push_back(child),
                            false => waiting.push_front(child),
                        }
                    }
                }
                // A loop of links has lost us nothing. A link that leads nowhere may be a disk that is away.
                Err(error)
                    if path != top
                        && path.is_symlink()
                        && !matches!(error.kind(), NotFound | PermissionDenied) =>
                {
                    self.ignored.push(path.display().to_string());
                }
                Err(error) => self.unreadable.push(Damaged {
                    path: path.display().to_string(),
                    error: error.to_string(),
                }),
            }
            if self.seen.len() + waiting.len() > MAX_PATHS {
                bail!(
                    Limit,
                    "{}: there are over {MAX_PATHS} files, which is the limit; hunt in parts",
                    top.display()
                );
            }
        }
        Ok(())
    }

    /// Adds a path, and returns its children if it is a directory. No path is taken twice, so a
    /// loop of links ends.
    fn add(
        &mut self,
        given: &Path,
        is_named: bool,
        index: Option<&Path>,
    ) -> io::Result<Vec<PathBuf>> {
        let path = given.canonicalize()?;
        if index == Some(&path) && !is_named || !self.seen.insert(path.clone()) {
            return Ok(Vec::new());
        }
        let metadata = path.metadata()?;
        let name = given.display().to_string();
        if metadata.is_dir() {
            return given.read_dir()?.map(|entry| Ok(entry?.path())).collect();
        } else if metadata.is_file() {
            self.members.push(Member {
                name,
                path,
                len: metadata.len(),
                is_named,
                copy_of_pipe: None,
            });
        } else {
            self.ignored.push(name);
        }
        Ok(Vec::new())
    }

    /// Takes out what an earlier hunt wrote to these paths, unless it is a sensor's capture.
    pub fn leave_out_outputs(&mut self, outputs: &[&Path]) {
        let outputs: Vec<_> = outputs
            .iter()
            .filter_map(|path| path.canonicalize().ok())
            .collect();
        self.members
            .retain(|member| !outputs.contains(&member.path) || member.kind() != Kind::Other);
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Capture,
    /// The file is the evidence of an earlier hunt, and the user has named it.
    Evidence,
    /// It is a tar, or it is packed more than once.
    Tar,
    /// The file is no sensor's capture, and only lies beside the captures.
    Other,
}

impl Member {
    /// A file that the user names, or that is named like a capture, must be readable as one.
    pub(super) fn kind(&self) -> Kind {
        let mut start = Vec::new();
        let reading = File::open(&self.path)
            .and_then(|file| decompressed(refuse_other_packing(file)?.1))
            .and_then(|mut file| is_evidence(&mut file, &mut start));
        match reading {
            Ok(true) if self.is_named => return Kind::Evidence,
            Ok(true) => return Kind::Other,
            Ok(false) if capture::is_capture(&start) => return Kind::Capture,
            _ => {}
        }
        let must_be_capture =
            self.is_named || self.len > 0 && may_hold_packets(Path::new(&self.name), &start);
        match reading.and_then(|_| is_tar(File::open(&self.path)?)) {
            Ok(true) => Kind::Tar,
            Ok(false) if is_compressed(&start) => Kind::Tar,
            Ok(false) if !must_be_capture => Kind::Other,
            // A file that can't be opened or unpacked may be a capture. Reading it will give the
            // error.
            _ => Kind::Capture,
        }
    }
}

/// Whether a file with this name and these first bytes must not be passed over in silence.
pub(super) fn may_hold_packets(name: &Path, start: &[u8]) -> bool {
    let has_unread_mark = UNREAD_MARKS.iter().any(|mark| start.starts_with(mark));
    capture::is_capture(start) || has_unread_mark || has_name_of_capture(name)
}

/// As `a.pcap`, `a.pcap07` or `a.pcapng.xz`.
fn has_name_of_capture(path: &Path) -> bool {
    let name = path
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase();
    let extensions = name
        .split('.')
        .skip(1)
        .filter(|extension| !PACKED_EXTENSIONS.contains(extension));
    let without_numbers =
        extensions.map(|extension| extension.trim_end_matches(|c: char| c.is_ascii_digit()));
    let last = without_numbers
        .filter(|extension| !extension.is_empty())
        .last();
    last.is_some_and(|extension| CAPTURE_EXTENSIONS.contains(&extension))
}
