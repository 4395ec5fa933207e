//! The connector `filesystem`: a local file, or a folder of them.

mod folders;
mod read;
mod write;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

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
    rolling: Rolling,
    /// Whether to mark each folder that was written with an empty file of this name.
    success_file: Option<String>,
}

/// When a file that is being written is published, and another begun.
#[derive(Clone, Copy)]
struct Rolling {
    size: u64,
    age: Duration,
    inactivity: Duration,
}

const TUNING: [&str; 12] = [
    "auto-compaction",
    "compaction.file-size",
    "compaction.parallelism",
    "sink.partition-commit.delay",
    "sink.partition-commit.trigger",
    "sink.partition-commit.watermark-time-zone",
    "sink.rolling-policy.check-interval",
    "sink.shuffle-by-partition.enable",
    "source.report-statistics",
    "partition.time-extractor.kind",
    "partition.time-extractor.timestamp-formatter",
    "partition.time-extractor.timestamp-pattern",
];

pub(super) fn configure(spec: &TableSpec, options: &mut Options) -> Result<Box<dyn Connector>> {
    const HALF_HOUR: Duration = Duration::from_secs(1800);
    let path = local_path(options)?;
    let stored = spec.physical.iter().filter(|field| !spec.partitioned_by.contains(&field.name));
    let stored: Vec<_> = stored.cloned().collect();
    if stored.is_empty() && !spec.physical.is_empty() {
        let message = format!("every column of table `{}` is in PARTITIONED BY", spec.name);
        return Err(Error::sql(message).at(spec.span).help("leave at least one for the files"));
    }
    options.tuning(&TUNING);
    options.lacking(
        &["source.monitor-interval"],
        "a folder is listed once; to follow a growing file, pipe `tail -F` to the connector 'stdin'",
    )?;
    options.lacking(
        &["partition.time-extractor.class", "sink.partition-commit.policy.class"],
        "plimsoll runs no Java classes",
    )?;
    let plain_name = |name: &str| {
        (name.starts_with(['_', '.']) && Path::new(name).file_name() == Some(name.as_ref()))
            .then(|| name.to_owned())
    };
    let expected = "the name of a file that starts with `_` or `.`";
    let success_name =
        options.parsed("sink.partition-commit.success-file.name", expected, plain_name)?;
    let policy = options.choice("sink.partition-commit.policy.kind", &[("success-file", ())])?;
    Ok(Box::new(Filesystem {
        path,
        format: formats::configure(options, &stored)?,
        stored,
        folders: Folders::configure(spec, options)?,
        pattern: options.pattern("source.path.regex-pattern")?,
        rolling: Rolling {
            size: options.size("sink.rolling-policy.file-size")?.unwrap_or(128 << 20),
            age: options.duration("sink.rolling-policy.rollover-interval")?.unwrap_or(HALF_HOUR),
            inactivity: options
                .duration("sink.rolling-policy.inactivity-interval")?
                .unwrap_or(HALF_HOUR),
        },
        success_file: policy.map(|()| success_name.unwrap_or_else(|| "_SUCCESS".to_owned())),
    }))
}

/// The option `path`, which is a path or a `file:` URI.
fn local_path(options: &mut Options) -> Result<PathBuf> {
    let text = options.required("path")?;
    let refuse = |message: String| Err(options.error("path", message));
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
                        return refuse(format!("the path names the host `{host}`"))
                            .map_err(|error| error.help("a local URI starts with file:///"));
                    }
                },
                None => rest,
            };
            // Flink takes a percent sign as it stands, so that reading comes first.
            let unescaped = folders::unescape(path);
            if Path::new(path).exists() { path.to_owned() } else { unescaped }
        }
        Some((scheme, rest)) if is_scheme(scheme) && rest.starts_with('/') => {
            return refuse(format!("the scheme `{scheme}` is not supported"))
                .map_err(|error| error.help("a path must be local, or a file: URI"));
        }
        _ => text.to_owned(),
    };
    if path.is_empty() { refuse("the path is empty".to_owned()) } else { Ok(path.into()) }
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
