//! The connector `filesystem`: a local file, or a folder of them.

mod commit;
mod folders;
mod part;
mod partitions;
mod publish;
mod read;
mod write;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use self::commit::Commit;
use self::folders::Folders;
use super::{Connector, Sink, Source, TableSpec};
use crate::error::{Error, Result};
use crate::formats::{self, Format, Options};
use crate::types::Field;

struct Filesystem {
    path: PathBuf,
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
}

const TUNING: [&str; 6] = [
    "auto-compaction",
    "compaction.file-size",
    "compaction.parallelism",
    "sink.rolling-policy.check-interval",
    "sink.shuffle-by-partition.enable",
    "source.report-statistics",
];

pub(super) fn configure(spec: &TableSpec, options: &mut Options) -> Result<Box<dyn Connector>> {
    const HALF_HOUR: i64 = 1_800_000;
    let path = local_path(options.required("path")?, |message| options.error("path", message))?;
    let stored = spec.physical.iter().filter(|field| !spec.partitioned_by.contains(&field.name));
    let stored: Vec<_> = stored.cloned().collect();
    if stored.is_empty() && !spec.physical.is_empty() {
        let message = format!("every column of table `{}` is in PARTITIONED BY", spec.name);
        return Err(Error::sql(message).at(spec.span).help("leave at least one for the files"));
    }
    options.tuning(&TUNING);
    Ok(Box::new(Filesystem {
        path,
        format: formats::configure(options, &stored)?,
        stored,
        folders: Folders::configure(spec, options)?,
        pattern: options.pattern("source.path.regex-pattern")?,
        monitor_interval: options
            .millis("source.monitor-interval")?
            .map(|it| Duration::from_millis(it as u64)),
        rolling: Rolling {
            size: options.size("sink.rolling-policy.file-size")?.unwrap_or(128 << 20),
            age: options.millis("sink.rolling-policy.rollover-interval")?.unwrap_or(HALF_HOUR),
            inactivity: options
                .millis("sink.rolling-policy.inactivity-interval")?
                .unwrap_or(HALF_HOUR),
        },
        commit: Commit::configure(spec, options)?,
    }))
}

/// Reads a path or a `file:` URI. `refusal` makes an error of what is wrong with it.
pub(crate) fn local_path(text: &str, refusal: impl Fn(String) -> Error) -> Result<PathBuf> {
    // One letter before the colon is a drive.
    let is_scheme = |name: &str| {
        name.len() > 1 && name.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
    };
    let path = match text.split_once(':') {
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("file") => {
            let path = match rest.strip_prefix("//") {
                Some(rest) => match rest.split_at(rest.find('/').unwrap_or(rest.len())) {
                    ("" | "localhost", path) => path,
                    (host, _) => {
                        return Err(refusal(format!("the path names the host `{host}`"))
                            .help("a local URI starts with file:///"));
                    }
                },
                None => rest,
            };
            // Flink takes a percent sign as it stands, so that reading comes first.
            let unescaped = folders::unescape(path);
            if Path::new(path).exists() { path.to_owned() } else { unescaped }
        }
        Some((scheme, rest)) if is_scheme(scheme) && rest.starts_with('/') => {
            return Err(refusal(format!("the scheme `{scheme}` is not supported"))
                .help("a path must be local, or a file: URI"));
        }
        _ => text.to_owned(),
    };
    if path.is_empty() { Err(refusal("the path is empty".to_owned())) } else { Ok(path.into()) }
}

impl Filesystem {
    /// What a script knows it by.
    fn identity(&self) -> String {
        format!("folder {}", self.path.display())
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

/// What a folder holds, in the order of the names, without those that start with `.` or `_`.
fn visible_entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let list = || std::fs::read_dir(folder)?.collect::<std::io::Result<Vec<_>>>();
    let mut entries = list().map_err(|cause| cannot("list", folder, &cause))?;
    entries.retain(|entry| !matches!(entry.file_name().as_encoded_bytes(), [b'.' | b'_', ..]));
    entries.sort_by_cached_key(std::fs::DirEntry::file_name);
    Ok(entries.iter().map(std::fs::DirEntry::path).collect())
}

fn cannot(action: &str, path: &Path, cause: &std::io::Error) -> Error {
    Error::io(format_args!("cannot {action} {}", path.display()), cause)
}
