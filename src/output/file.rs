//! Where an output goes: a file, a pipe or standard output.

use std::fmt;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use same_file::Handle;

use crate::Result;
use crate::base::error::{Context, bail};

pub(crate) type Writer = BufWriter<Box<dyn Write + Send>>;

#[derive(Debug, Clone)]
pub(crate) struct Destination {
    pub path: PathBuf,
    /// Keep what the file holds.
    pub append: bool,
}

impl Destination {
    pub fn is_stdout(&self) -> bool {
        self.path == Path::new("-")
    }

    pub fn has_extension(&self, extension: &str) -> bool {
        self.path
            .extension()
            .is_some_and(|found| found.eq_ignore_ascii_case(extension))
    }

    /// Opens it, and says whether it is empty.
    pub fn open(&self) -> Result<(Writer, bool)> {
        let buffered = |output: Box<dyn Write + Send>| BufWriter::with_capacity(128 << 10, output);
        if self.is_stdout() {
            return Ok((buffered(Box::new(io::stdout())), true));
        }
        // Always in append mode, so that a file which log rotation empties gets no hole.
        let file = File::options()
            .create(true)
            .append(true)
            .open(&self.path)
            .at(self)?;
        let mut len = file.metadata().at(self)?.len();
        if len > 0 && !self.append {
            file.set_len(0).at(self)?;
            len = 0;
        }
        Ok((buffered(Box::new(file)), len == 0))
    }

    /// The same place with its content kept, unless it is a stream, which can't be opened again.
    pub fn reopened(&self) -> Option<Self> {
        (!self.is_stdout() && (self.path.is_file() || !self.path.exists())).then(|| Self {
            path: self.path.clone(),
            append: true,
        })
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_stdout() {
            f.write_str("standard output")
        } else {
            self.path.display().fmt(f)
        }
    }
}

/// What a path leads to, whatever its spelling and links.
#[derive(PartialEq)]
enum Identity {
    Existing(Handle),
    New(PathBuf),
}

fn identity(path: &Path, stream: fn() -> io::Result<Handle>) -> Option<Identity> {
    if path == Path::new("-") {
        return stream()
            .ok()
            .filter(|handle| handle.as_file().metadata().is_ok_and(|it| it.is_file()))
            .map(Identity::Existing);
    }
    if path.exists() {
        // Devices and pipes hold nothing that could be lost, and opening a pipe may block.
        return path
            .is_file()
            .then(|| Handle::from_path(path).ok().map(Identity::Existing))?;
    }
    let path = std::path::absolute(path).ok()?;
    Some(Identity::New(
        path.parent()?.canonicalize().ok()?.join(path.file_name()?),
    ))
}

/// Refuses an output that is also an input or another output. `-` stands for the standard streams.
pub(crate) fn refuse_overwrites(inputs: &[&Path], outputs: &[&Path]) -> Result<()> {
    if outputs
        .iter()
        .filter(|&&path| path == Path::new("-"))
        .count()
        > 1
    {
        bail!("only one output can go to standard output (`-`)");
    }
    let mut taken = Vec::new();
    for output in outputs {
        let Some(file) = identity(output, Handle::stdout) else {
            continue;
        };
        if inputs
            .iter()
            .any(|input| identity(input, Handle::stdin).as_ref() == Some(&file))
        {
            bail!(
                "{}: this output is also an input, and writing would destroy it; choose another name",
                output.display()
            );
        }
        if taken.contains(&file) {
            bail!(
                "{}: two outputs would write to this file; give each its own",
                output.display()
            );
        }
        taken.push(file);
    }
    Ok(())
}
