//! Reads a file or a folder. Each file is a partition, and is open only while a chunk is read.

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Filesystem, cannot, visible_entries};
use crate::connectors::live::Feed;
use crate::connectors::records::{Assembler, CHUNK_BYTES, Schema};
use crate::connectors::{Chunk, Partition, Readiness, Source, TableSpec, Waker};
use crate::error::{Error, Result};
use crate::formats::Splitter;
use crate::types::{DataType, Value, calendar};

/// Enough for a header and the first record of most files.
const PEEK_BYTES: usize = 16 << 10;

const PATH: &str = "file.path";
const NAME: &str = "file.name";
const SIZE: &str = "file.size";
const MODIFIED: &str = "file.modification-time";

pub(super) struct Files {
    table: Filesystem,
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
        Ok(Files { table, schema })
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

impl Source for Files {
    fn is_bounded(&self) -> bool {
        !fs::metadata(&self.table.path).is_ok_and(|found| is_stream(&found))
    }

    fn is_updating(&self) -> bool {
        self.schema.format.is_updating()
    }

    fn open(&self, columns: &[usize], waker: &Waker) -> Result<Vec<Box<dyn Partition>>> {
        let (root, selection) = (&self.table.path, self.schema.select(columns));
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
        let open = |(path, file): (PathBuf, Metadata)| -> Result<Box<dyn Partition>> {
            let assembler = selection.partition(|key, ty| self.constant(&path, &file, key, ty))?;
            if is_stream(&file) {
                let feed = Feed::start(path.display().to_string(), false, || File::open(path))?;
                return feed.partition(assembler, waker);
            }
            Ok(Box::new(FilePartition::new(path, file.len(), assembler)))
        };
        files.into_iter().map(open).collect()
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
        let found = fs::metadata(&path).map_err(|cause| cannot("read", &path, &cause))?;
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

struct FilePartition {
    path: PathBuf,
    /// As it was listed. The file is read to its end all the same.
    size: u64,
    offset: u64,
    splitter: Splitter,
    assembler: Arc<Assembler>,
}

impl FilePartition {
    fn new(path: PathBuf, size: u64, assembler: Arc<Assembler>) -> Self {
        FilePartition { path, size, offset: 0, splitter: assembler.splitter(), assembler }
    }

    /// Reads `step` bytes at a time until there is a whole record.
    fn read(&mut self, step: usize, most_records: Option<usize>) -> Option<Box<dyn Chunk>> {
        while self.splitter.wants_input() {
            // Asking for one byte more than is left shows the end without another read.
            let left = self.size.checked_sub(self.offset).filter(|&left| left <= step as u64);
            let wanted = left.map_or(step, |left| left as usize + 1);
            self.splitter.fill(|input| {
                let count = read_at(&self.path, self.offset, wanted, input)
                    .map_err(|cause| Error::io("cannot read the file", &cause))?;
                self.offset += count as u64;
                Ok(count < wanted)
            });
        }
        self.splitter.take(most_records).map(|records| self.assembler.chunk(records))
    }
}

fn read_at(path: &Path, offset: u64, most: usize, out: &mut Vec<u8>) -> io::Result<usize> {
    let mut file = File::open(path)?;
    file.seek(SeekFrom::Start(offset))?;
    out.reserve(most);
    file.take(most as u64).read_to_end(out)
}

impl Partition for FilePartition {
    fn name(&self) -> String {
        self.path.display().to_string()
    }

    fn readiness(&mut self) -> Readiness {
        let more = self.splitter.is_ready() || self.splitter.wants_input();
        if more { Readiness::Ready } else { Readiness::Ended }
    }

    fn next_chunk(&mut self, most_records: Option<usize>) -> Result<Option<Box<dyn Chunk>>> {
        Ok(self.read(CHUNK_BYTES, most_records))
    }

    fn peek(&mut self) -> Result<Option<Box<dyn Chunk>>> {
        let mut anew =
            FilePartition::new(self.path.clone(), self.size, Arc::clone(&self.assembler));
        Ok(anew.read(PEEK_BYTES, Some(1)))
    }

    fn progress(&self) -> Option<(u64, u64)> {
        Some((self.offset, self.size.max(self.offset)))
    }
}
