//! Refuses an output that would destroy an input.

use std::io;
use std::path::{Path, PathBuf};

use same_file::Handle;

use crate::Result;
use crate::base::error::bail;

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
    // Its directory may be yet to come too, as a new --state-dir is.
    let nearest = path.ancestors().find(|ancestor| ancestor.exists())?;
    Some(Identity::New(
        nearest
            .canonicalize()
            .ok()?
            .join(path.strip_prefix(nearest).ok()?),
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
        let is_same = |input: &&&Path| identity(input, Handle::stdin).as_ref() == Some(&file);
        if let Some(input) = inputs.iter().find(is_same) {
            let name = if *output == Path::new("-") {
                input
            } else {
                output
            };
            bail!(
                "{}: this output is also an input, and writing would destroy it; choose another name",
                name.display()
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
