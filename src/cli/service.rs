//! What `--validate` can foresee of the packaged service, which has fewer rights than root.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::base::log::warn;

const CONFIG_DIR: &str = "/etc/bloomgate";
/// The unit's `ProtectHome` and `PrivateTmp` hide these.
const HIDDEN_DIRS: [&str; 5] = ["/home", "/root", "/run/user", "/tmp", "/var/tmp"];

/// Warns of each file that the service couldn't read, if `config` is the service's.
pub(super) fn warn_of_unreadable<'a>(config: &Path, files: impl Iterator<Item = &'a Path>) {
    if config
        .canonicalize()
        .is_ok_and(|path| path.starts_with(CONFIG_DIR))
    {
        for file in files.flat_map(Path::canonicalize) {
            if let Some(obstacle) = obstacle(&file) {
                warn(format_args!(
                    "the service can't read {}: {obstacle}",
                    file.display()
                ));
            }
        }
    }
}

fn obstacle(file: &Path) -> Option<String> {
    const OTHERS_READ: u32 = 0o004;
    const OTHERS_ENTER: u32 = 0o001;
    if let Some(hidden) = HIDDEN_DIRS.iter().find(|dir| file.starts_with(dir)) {
        return Some(format!(
            "it doesn't see {hidden}, so move the file to {CONFIG_DIR}"
        ));
    }
    let is_only_for_root = |path: &&Path| {
        let needed = if *path == file {
            OTHERS_READ
        } else {
            OTHERS_ENTER
        };
        path.metadata()
            .is_ok_and(|entry| entry.uid() == 0 && entry.gid() == 0 && entry.mode() & needed == 0)
    };
    let closed = file.ancestors().find(is_only_for_root)?;
    Some(format!(
        "it runs as the user bloomgate, and {} is only for root",
        closed.display()
    ))
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_hidden_directory_is_an_obstacle_and_a_file_for_all_is_none() {
        let told = |path: &str| obstacle(Path::new(path));
        assert!(told("/home/op/mine.txt").unwrap().contains("see /home"));
        assert_eq!(told("/proc/version"), None);
    }
}
