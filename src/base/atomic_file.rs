//! Replaces a file so that a reader, or a restart after a crash, finds the old one or the new, whole.

use std::io;
use std::path::Path;

use tempfile::NamedTempFile;

/// A temporary file that can take the place of `path`, with its permissions if it exists.
pub(crate) fn beside(path: &Path) -> io::Result<NamedTempFile> {
    let file = tempfile::Builder::new()
        .prefix(".bloomgate-")
        .make_in(directory(path), |path| std::fs::File::create_new(path))?;
    if let Ok(old) = path.metadata() {
        file.as_file().set_permissions(old.permissions())?;
    }
    Ok(file)
}

pub(crate) fn commit(file: NamedTempFile, path: &Path) -> io::Result<()> {
    file.as_file().sync_all()?;
    file.persist(path)?;
    // The rename itself is only safe once its directory is on disk.
    #[cfg(unix)]
    std::fs::File::open(directory(path))?.sync_all()?;
    Ok(())
}

fn directory(path: &Path) -> &Path {
    path.parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}
