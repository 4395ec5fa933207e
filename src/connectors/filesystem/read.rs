//! Lists a file or a folder, once or again and again. Each file is a partition.

use std::collections::HashSet;
use std::fs::{self, File, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::partitions::{BlockFile, TextFile};
use super::{Filesystem, cannot, visible_entries};
use crate::connectors::live::Feed;
use crate::connectors::records::{Schema, Selection};
use crate::connectors::{
    Discovery, Opened, Partition, Readiness, Request, Source, TableSpec, Waker,
};
use crate::error::{Error, Result};
use crate::types::{DataType, Value, calendar};

const PATH: &str = "file.path";
const NAME: &str = "file.name";
const SIZE: &str = "file.size";
const MODIFIED: &str = "file.modification-time";

pub(super) struct Files {
    table: Arc<Filesystem>,
    schema: Schema,
}

impl Files {
    pub fn new(table: Filesystem, spec: &TableSpec) -> Result<Files> {
        let metadata = [
            (PATH, DataType::STRING),
            (NAME, DataType::STRING),
            (SIZE, DataType::BigInt),
            (MODIFIED, DataType::TimestampLtz(3)),
        ];
        let schema = Schema::new(spec, Arc::clone(&table.format), spec.partitioned_by, &metadata)?;
        Ok(Files { table: Arc::new(table), schema })
    }
}

/// The files of a table that one job has found.
struct Listing {
    table: Arc<Filesystem>,
    selection: Arc<Selection>,
    waker: Waker,
    known: HashSet<PathBuf>,
    last: Instant,
}

impl Listing {
    /// The files that are new. Each is read as it then is, so it must be whole when it appears.
    fn list(&mut self) -> Result<Vec<Box<dyn Partition>>> {
        let root = &self.table.path;
        let found = fs::metadata(root).map_err(|cause| missing(root, &cause))?;
        let mut files = Vec::new();
        if found.is_dir() {
            list(root, &mut Vec::new(), &mut files)?;
        } else {
            files.push((root.clone(), found));
        }
        if let Some(pattern) = &self.table.pattern {
            files.retain(|(path, _)| pattern.is_match(&absolute(path).to_string_lossy()));
        }
        files.retain(|(path, _)| self.known.insert(path.clone()));
        self.last = Instant::now();
        files.into_iter().map(|(path, file)| self.open(path, &file)).collect()
    }

    fn open(&self, path: PathBuf, file: &Metadata) -> Result<Box<dyn Partition>> {
        let assembler = self.selection.partition(|key, ty| self.constant(&path, file, key, ty))?;
        if is_stream(file) {
            let feed = Feed::start(path.display().to_string(), false, || File::open(path))?;
            return feed.partition(assembler, &self.waker);
        }
        Ok(match self.table.format.blocks() {
            Some(open) => Box::new(BlockFile::new(path, file.len(), open, assembler)),
            None => Box::new(TextFile::new(path, file.len(), assembler)),
        })
    }

    /// A metadata column or a partition column.
    fn constant(&self, path: &Path, file: &Metadata, key: &str, ty: &DataType) -> Result<Value> {
        Ok(match key {
            PATH => Value::text(absolute(path).to_string_lossy()),
            NAME => Value::text(path.file_name().unwrap_or_default().to_string_lossy()),
            SIZE => Value::Int(file.len() as i64),
            MODIFIED => {
                let time =
                    file.modified().ok().and_then(|time| jiff::Timestamp::try_from(time).ok());
                time.map(|time| Value::Timestamp(calendar::from_millis(time.as_millisecond())))
                    .into()
            }
            column => self.table.folders.value(path, column, ty)?,
        })
    }
}

impl Discovery for Listing {
    fn poll(&mut self, found: &mut Vec<Box<dyn Partition>>) -> Result<Readiness> {
        let interval = self.table.monitor_interval.unwrap_or(Duration::MAX);
        if self.last.elapsed() >= interval {
            found.extend(self.list()?);
        }
        Ok(Readiness::After(interval.saturating_sub(self.last.elapsed())))
    }
}

impl Source for Files {
    fn is_bounded(&self) -> bool {
        self.table.monitor_interval.is_none()
            && !fs::metadata(&self.table.path).is_ok_and(|found| is_stream(&found))
    }

    fn is_updating(&self) -> bool {
        self.schema.format.is_updating()
    }

    fn open(&self, request: &Request) -> Result<Opened> {
        let mut listing = Listing {
            table: Arc::clone(&self.table),
            selection: self.schema.select(request),
            waker: Arc::clone(request.waker),
            known: HashSet::new(),
            last: Instant::now(),
        };
        let is_watched = self.table.monitor_interval.is_some();
        if is_watched && request.script.creates(&self.table.identity()) {
            fs::create_dir_all(&self.table.path)
                .map_err(|it| cannot("make", &self.table.path, &it))?;
        }
        let partitions = listing.list()?;
        Ok(Opened { partitions, discovery: is_watched.then(|| Box::new(listing) as _) })
    }
}

/// Whether it is a FIFO, a device or the like.
fn is_stream(found: &Metadata) -> bool {
    !found.is_file() && !found.is_dir()
}

fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned())
}

fn missing(path: &Path, cause: &io::Error) -> Error {
    let mut error = cannot("read", path, cause);
    if cause.kind() != io::ErrorKind::NotFound {
        return error;
    }
    let whole = absolute(path);
    if let Some((Ok(siblings), name)) = whole.parent().map(visible_entries).zip(path.file_name()) {
        let names = siblings.iter().filter_map(|sibling| sibling.file_name()?.to_str());
        error = error.suggest(&name.to_string_lossy(), names);
    }
    if path.to_string_lossy().contains('*') {
        error.help("a path has no wildcards: name the folder, and set 'source.path.regex-pattern'")
    } else if path.is_relative() {
        error.help(format!("a path starts at the working directory, so it is {}", whole.display()))
    } else {
        error
    }
}

/// Finds the files under `folder`, which lies within `outer`, following links.
fn list(
    folder: &Path,
    outer: &mut Vec<PathBuf>,
    files: &mut Vec<(PathBuf, Metadata)>,
) -> Result<()> {
    let real = fs::canonicalize(folder).map_err(|cause| cannot("list", folder, &cause))?;
    // A link back to a folder around it leads only to files that are listed anyway.
    if outer.contains(&real) {
        return Ok(());
    }
    outer.push(real);
    for path in visible_entries(folder)? {
        let found = match fs::metadata(&path) {
            // Files come and go in a folder that is watched.
            Err(cause) if cause.kind() == io::ErrorKind::NotFound && !path.is_symlink() => continue,
            found => found.map_err(|cause| cannot("read", &path, &cause))?,
        };
        if found.is_dir() {
            list(&path, outer, files)?;
        } else if found.is_file() {
            files.push((path, found));
        } else {
            return Err(Error::data(format!("{} is neither a file nor a folder", path.display()))
                .help("a pipe or a device must be the 'path' of a table of its own"));
        }
    }
    outer.pop();
    Ok(())
}
