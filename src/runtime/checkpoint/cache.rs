//! The local folder in which a process keeps the files of a job whose checkpoints are in an object store.

use std::fs::{self, File};
use std::path::Path;

use tempfile::TempDir;

use super::store::{LOCK, cannot};
use crate::error::Result;
use crate::storage::temporary_folder;

const PREFIX: &str = "plimsoll-cache-";

/// Only its user can enter it. It goes with its job, or after a crash when the next one is made.
pub(super) struct Cache {
    folder: TempDir,
    _lock: File,
}

impl Cache {
    pub fn new() -> Result<Cache> {
        let parent = temporary_folder();
        remove_abandoned(&parent);
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let folder = builder.prefix(PREFIX).tempdir_in(&parent);
        let folder = folder.map_err(cannot("make a folder in", &parent))?;
        // The lock is held before it has its name, so that no other process takes the folder for abandoned.
        let locked = || {
            let lock = tempfile::NamedTempFile::new_in(&folder)?;
            lock.as_file().lock()?;
            Ok(lock.persist(folder.path().join(LOCK))?)
        };
        let lock = locked().map_err(cannot("write to", folder.path()))?;
        Ok(Cache { folder, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let lock = entry.path().join(LOCK);
        if entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry.file_type().is_ok_and(|it| it.is_dir())
            && lock.is_file()
            && File::open(lock).is_ok_and(|lock| lock.try_lock().is_ok())
        {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}
