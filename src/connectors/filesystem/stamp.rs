//! What the file system says of a file, by which a change is noticed without reading it.

use std::fs::Metadata;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::storage::ObjectInfo;

/// Tells one file from another, whatever they are named.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct FileId {
    device: u64,
    inode: u64,
    /// A new file often gets the inode of one that was just removed. Not every file system has this time.
    pub created: Option<i128>,
}

impl FileId {
    pub fn has_inode(&self) -> bool {
        self.inode != 0
    }
}

/// Times are in nanoseconds since 1970.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Stamp {
    pub id: FileId,
    pub length: u64,
    pub modified: i128,
    /// Unlike `modified`, no program can set this back. A rename moves it too.
    status_changed: i128,
}

fn nanos(time: SystemTime) -> i128 {
    match time.duration_since(UNIX_EPOCH) {
        Ok(after) => after.as_nanos() as i128,
        Err(before) => -(before.duration().as_nanos() as i128),
    }
}

impl Stamp {
    pub fn of(file: &Metadata) -> Stamp {
        #[cfg(unix)]
        let (device, inode, status_changed) = {
            use std::os::unix::fs::MetadataExt;
            let changed = i128::from(file.ctime()) * 1_000_000_000 + i128::from(file.ctime_nsec());
            (file.dev(), file.ino(), changed)
        };
        #[cfg(not(unix))]
        let (device, inode, status_changed) = (0, 0, 0);
        Stamp {
            id: FileId { device, inode, created: file.created().ok().map(nanos) },
            length: file.len(),
            modified: file.modified().map_or(0, nanos),
            status_changed,
        }
    }

    /// An object never changes, so each version of a key is a file of its own.
    pub fn of_object(object: &ObjectInfo) -> Stamp {
        let name = format!("{} {}", object.key, object.version.as_deref().unwrap_or_default());
        let created = Some(twox_hash::XxHash3_64::oneshot(name.as_bytes()).into());
        Stamp {
            id: FileId { device: 0, inode: 0, created },
            length: object.length,
            modified: i128::from(object.modified) * 1_000_000,
            status_changed: 0,
        }
    }

    /// Whether the same file was written to between `self` and `later`.
    pub fn was_written_before(&self, later: &Stamp) -> bool {
        self.length != later.length || self.modified != later.modified
    }

    /// How long ago it was last written to or renamed, by a clock that may be another machine's.
    pub fn age(&self) -> Duration {
        let age = nanos(SystemTime::now()) - self.modified.max(self.status_changed);
        Duration::from_nanos(age.clamp(0, u64::MAX.into()) as u64)
    }
}
