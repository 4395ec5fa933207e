//! The connector `filesystem`: a file or a folder of them, on this machine or in an object store.
//!
//! To [`read`] a table, its files are found by [`listing`]. Each has a [`reader`] of its records, over a
//! [`handle`] on its bytes, or on those of an [`object`].
//! A file that is read once is a [`partition`]. In a folder that is watched,
//! [`watch`] keeps a [`record`] of each file and finds it again by [`clues`], and [`follow`] reads it
//! as it grows.

mod clues;
mod commit;
mod folders;
mod follow;
mod handle;
mod listing;
mod object;
mod part;
mod partition;
mod publish;
mod read;
mod reader;
mod record;
mod stamp;
mod unpack;
mod watch;
mod write;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use self::commit::Commit;
use self::folders::Folders;
use super::{Connector, Sink, Source, TableSpec};
use crate::error::{Error, Result};
use crate::formats::{self, Format, Options};
use crate::storage::{Location, cannot};
use crate::types::Field;

struct Filesystem {
    root: Location,
    format: Arc<dyn Format>,
    /// The columns that the files hold: the physical ones that are not in the names of folders.
    stored: Vec<Field>,
    folders: Folders,
    /// What the whole path of a file must match for it to be read.
    pattern: Option<regex::Regex>,
    /// How often a folder is listed again, if it is watched.
    monitor_interval: Option<Duration>,
    rolling: Rolling,
    /// Absent if folders are not marked as complete.
    commit: Option<Commit>,
}

/// When a file that is being written is published, and another begun. Times are in milliseconds.
#[derive(Clone, Copy)]
struct Rolling {
    size: u64,
    age: i64,
    inactivity: i64,
    /// The size to which `auto-compaction` merges the files of one checkpoint, if it is on.
    compacted_size: Option<u64>,
}

impl Rolling {
    fn configure(options: &mut Options) -> Result<Rolling> {
        const HALF_HOUR: i64 = 1_800_000;
        let size = options.size("sink.rolling-policy.file-size")?.unwrap_or(128 << 20);
        let compacted_size = options.size("compaction.file-size")?.unwrap_or(size);
        Ok(Rolling {
            size,
            age: options.millis("sink.rolling-policy.rollover-interval")?.unwrap_or(HALF_HOUR),
            inactivity: options
                .millis("sink.rolling-policy.inactivity-interval")?
                .unwrap_or(HALF_HOUR),
            compacted_size: options.flag("auto-compaction", false)?.then_some(compacted_size),
        })
    }

    /// Flink compacts by merging the files that a partition has got since the last checkpoint, and never
    /// splits one. A writer gets such files by ending them at each checkpoint, and no sooner.
    fn with_compaction(self, has_checkpoints: bool) -> Rolling {
        let Some(compacted_size) = self.compacted_size else { return self };
        let size = self.size.max(compacted_size);
        if has_checkpoints {
            Rolling { size, age: i64::MAX, inactivity: i64::MAX, ..self }
        } else {
            // With no checkpoint to end them, only time publishes the files of a slow stream.
            Rolling { size, ..self }
        }
    }
}

const TUNING: [&str; 4] = [
    "compaction.parallelism",
    "sink.rolling-policy.check-interval",
    "sink.shuffle-by-partition.enable",
    "source.report-statistics",
];

pub(super) fn configure(spec: &TableSpec, options: &mut Options) -> Result<Box<dyn Connector>> {
    let root = Location::parse(options.required("path")?, spec.s3);
    let root = root.map_err(|error| options.point_at("path", error))?;
    let stored = spec.physical.iter().filter(|field| !spec.partitioned_by.contains(&field.name));
    let stored: Vec<_> = stored.cloned().collect();
    if stored.is_empty() && !spec.physical.is_empty() {
        let message = format!("every column of table `{}` is in PARTITIONED BY", spec.name);
        return Err(Error::sql(message).at(spec.span).help("leave at least one for the files"));
    }
    options.tuning(&TUNING);
    Ok(Box::new(Filesystem {
        root,
        format: formats::configure(options, &stored)?,
        stored,
        folders: Folders::configure(spec, options)?,
        pattern: options.pattern("source.path.regex-pattern")?,
        monitor_interval: options
            .millis("source.monitor-interval")?
            .map(|it| Duration::from_millis(it as u64)),
        rolling: Rolling::configure(options)?,
        commit: Commit::configure(spec, options)?,
    }))
}

impl Filesystem {
    /// What a script knows it by.
    fn identity(&self) -> String {
        format!("folder {}", self.root.resolved().display())
    }
}

impl Connector for Filesystem {
    fn source(self: Box<Self>, spec: &TableSpec) -> Result<Option<Arc<dyn Source>>> {
        Ok(Some(Arc::new(read::Files::new(*self, spec)?)))
    }

    fn sink(self: Box<Self>, spec: &TableSpec, overwrite: bool) -> Result<Option<Arc<dyn Sink>>> {
        Ok(Some(Arc::new(write::Target::new(*self, spec, overwrite)?)))
    }
}

fn is_hidden(name: &OsStr) -> bool {
    matches!(name.as_encoded_bytes(), [b'.' | b'_', ..])
}

/// What a folder holds, in the order of the names, without what [`is_hidden`].
fn visible_entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let list = || std::fs::read_dir(folder)?.collect::<std::io::Result<Vec<_>>>();
    let mut entries = list().map_err(|cause| cannot("list", folder, &cause))?;
    entries.retain(|entry| !is_hidden(&entry.file_name()));
    entries.sort_by_cached_key(std::fs::DirEntry::file_name);
    Ok(entries.iter().map(std::fs::DirEntry::path).collect())
}
