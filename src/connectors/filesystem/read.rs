//! The table as a source: each of its files is a partition.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::Path;
use std::sync::Arc;

use super::Filesystem;
use super::handle::Handle;
use super::listing::{ListedFile, is_stream, key_of};
use super::partition::{FilePartition, Fingerprint};
use super::reader::{FileReader, Mode};
use super::record::FileRecord;
use super::watch::Watcher;
use crate::connectors::records::{Assembler, Schema, Selection};
use crate::connectors::{
    Discovery, NoDiscovery, Opened, Partition, Provenance, Remark, Request, SavedPartition,
    SavedSource, Source, TableSpec,
};
use crate::error::{Error, Result};
use crate::storage::{Location, Lookahead, cannot};
use crate::types::{DataType, Value, calendar};

const PATH: &str = "file.path";
const NAME: &str = "file.name";
const SIZE: &str = "file.size";
const MODIFIED: &str = "file.modification-time";

pub(super) struct Files {
    table: Arc<Filesystem>,
    schema: Schema,
}

/// Opens the files of a table for the columns that one query reads.
pub(super) struct Opener {
    pub table: Arc<Filesystem>,
    selection: Arc<Selection>,
}

impl Opener {
    pub fn reader(&self, file: &ListedFile, mode: Mode) -> Result<FileReader> {
        Ok(FileReader::new(Handle::new(file), self.assembler(file)?, mode))
    }

    fn assembler(&self, file: &ListedFile) -> Result<Arc<Assembler>> {
        self.selection.partition(|key, ty| self.constant(file, key, ty))
    }

    /// A metadata column or a partition column.
    fn constant(&self, file: &ListedFile, key: &str, ty: &DataType) -> Result<Value> {
        let ListedFile { path, stamp, .. } = file;
        Ok(match key {
            PATH => Value::text(file.whole_path()),
            NAME => Value::text(path.file_name().unwrap_or_default().to_string_lossy()),
            SIZE => Value::Int(stamp.length as i64),
            MODIFIED => Value::Timestamp(calendar::truncate(stamp.modified, 3)),
            column => self.table.folders.value(path, column, ty)?,
        })
    }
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

    fn opener(&self, request: &Request) -> Opener {
        Opener { table: Arc::clone(&self.table), selection: self.schema.select(request) }
    }

    fn is_stream(&self) -> bool {
        let path = self.table.root.as_local();
        path.is_some_and(|path| fs::metadata(path).is_ok_and(|found| is_stream(&found)))
    }

    /// Whether `file` begins with what `record` has read. With `is_all`, it must have no more than that.
    fn holds(&self, file: &ListedFile, record: &FileRecord, is_all: bool) -> Result<bool> {
        if record.stamp == Some(file.stamp) {
            return Ok(true);
        }
        let opener = Request::plain(&[], |request| self.opener(request));
        let mut reader = opener.reader(file, Mode::Resumable)?;
        let mut compare = || -> Result<bool> {
            Ok(record.catch_up(&mut reader)? && !(is_all && reader.next_chunk(Some(1))?.is_some()))
        };
        compare().map_err(|error| error.context(file.path.display()))
    }

    /// A file that is read once is known by its name, so under another it would be read again.
    fn refuse_renamed(&self, records: &[FileRecord]) -> Result<()> {
        let known: HashSet<_> = records.iter().map(|record| &record.key).collect();
        let mut by_id = HashMap::new();
        for record in records.iter().filter(|record| record.offset > 0) {
            by_id.extend(record.stamp.map(|stamp| (stamp.id, (stamp, &record.key))));
        }
        for file in self.table.list()?.iter().filter(|file| !known.contains(&file.key)) {
            let now = file.stamp;
            if let Some((then, key)) = by_id.get(&now.id)
                && !then.was_written_before(&now)
            {
                let (name, earlier) = (file.path.display(), self.table.show(key));
                return Err(Error::outside(format!("{name} was read as {earlier}")));
            }
        }
        Ok(())
    }

    fn open_once(&self, request: &Request) -> Result<Vec<Box<dyn Partition>>> {
        let opener = self.opener(request);
        let mode = if request.has_checkpoints { Mode::Resumable } else { Mode::Once };
        let mut partitions: Vec<Box<dyn Partition>> = Vec::new();
        let (files, lookahead) = (self.table.list()?, Lookahead::default());
        // A store has no empty folders, so a table that the script has left without rows has nothing at all.
        if files.is_empty()
            && !request.script.creates(&self.table.identity())
            && !self.table.exists()?
        {
            return Err(Error::outside(format!(
                "there is no object at or under {}",
                self.table.root
            ))
            .help(
                "a path has no wildcards: name the folder, and set 'source.path.regex-pattern'",
            ));
        }
        for file in files {
            if file.is_stream {
                let feed = request.script.fifos.open(&file.path)?;
                partitions.push(feed.partition(opener.assembler(&file)?, request.waker)?);
            } else {
                let (mut reader, size) = (opener.reader(&file, mode)?, file.stamp.length);
                reader.join(&lookahead);
                let ListedFile { path, key, .. } = file;
                partitions.push(Box::new(FilePartition { path, key, size, reader }));
            }
        }
        Ok(partitions)
    }
}

impl Source for Files {
    fn reads_file(&self, path: &Path) -> bool {
        self.table.would_list(path)
    }

    fn is_bounded(&self) -> bool {
        self.table.monitor_interval.is_none() && !self.is_stream()
    }

    fn is_updating(&self) -> bool {
        self.schema.format.is_updating()
    }

    /// The largest file is taken to have rows as long as the others'.
    fn estimated_rows(&self) -> Option<u64> {
        /// A guess at the bytes of a value, where the format cannot count rows without reading them.
        const BYTES_OF_A_VALUE: u64 = 10;
        if !self.is_bounded() {
            return None;
        }
        let files = self.table.list().ok()?;
        let bytes: u64 = files.iter().map(|file| file.stamp.length).sum();
        let Some(largest) = files.iter().max_by_key(|file| file.stamp.length) else {
            return Some(0);
        };
        Some(match self.schema.format.count_rows(largest.open().ok()?) {
            Some(rows) => (rows as f64 * bytes as f64 / largest.stamp.length as f64) as u64,
            None => bytes / (BYTES_OF_A_VALUE * self.schema.stored_columns().max(1) as u64),
        })
    }

    fn fields_of_changes(&self) -> Option<Vec<String>> {
        self.schema.fields_of_changes()
    }

    fn is_sequential(&self) -> bool {
        self.is_updating()
    }

    fn can_be_replaced(&self) -> bool {
        true
    }

    fn is_consumed(&self) -> bool {
        self.is_stream()
    }

    fn provenance(&self) -> Provenance {
        Provenance::new("files", self.table.root.resolved().to_string_lossy())
    }

    /// Files that have been moved or copied elsewhere are the same input, if their content is.
    fn recognize(&self, saved: &SavedSource, is_finished: bool) -> Result<()> {
        let records = FileRecord::all_in(saved)?;
        let former_place = saved.other_place(&self.provenance());
        let is_watched = self.table.monitor_interval.is_some() || !saved.memory.is_empty();
        if !is_watched && !is_finished && self.table.root.as_local().is_some_and(Path::is_dir) {
            self.refuse_renamed(&records)?;
        }
        // While a job goes on, each file is checked as it is taken up. A finished one needs no input.
        if former_place.is_none() && (!is_finished || !self.table.exists()?) {
            return Ok(());
        }
        let files = self.table.list()?;
        let by_key: HashMap<_, _> = records.iter().map(|record| (&record.key, record)).collect();
        let refusal = |cause: String| match former_place {
            Some(place) => Error::outside(format!("it was read from {place}, and {cause}")),
            None => Error::outside(cause),
        };
        let must_be_all = is_finished && former_place.is_some();
        let mut has_match = false;
        for file in files.iter().filter(|file| !file.is_stream) {
            let name = file.path.display();
            match by_key.get(&file.key) {
                Some(record) if record.checksum.is_none() => {}
                Some(record) if self.holds(file, record, must_be_all && record.is_whole)? => {
                    has_match |= record.offset > 0;
                }
                Some(_) => return Err(refusal(format!("{name} is not the file that was read"))),
                None if must_be_all => {
                    return Err(refusal(format!("{name} was not among its files")));
                }
                None => {}
            }
        }
        let has_read = records.iter().any(|record| record.offset > 0 && !record.is_gone);
        if former_place.is_some() && has_read && !has_match {
            let path = &self.table.root;
            return Err(refusal(format!("{path} has none of the files that were read")));
        }
        Ok(())
    }

    /// The name was the file's path, with the table's `path` as it was spelt then.
    fn key_in_format_1(&self, name: &str) -> Result<String> {
        let (name, root) = (Path::new(name), &self.table.root);
        let is_root = |path: &&Path| {
            let path = Location::Local(path.to_path_buf());
            path == *root || path.resolved() == root.resolved()
        };
        let then = name.ancestors().find(is_root);
        match then.and_then(|then| name.strip_prefix(then).ok()) {
            Some(below_root) => Ok(key_of(below_root)),
            None => Err(Error::outside(format!(
                "it has read {}, which is not under {root}",
                name.display()
            ))),
        }
    }

    fn read_so_far(&self, saved: SavedSource) -> Result<Vec<SavedPartition>> {
        if saved.memory.is_empty() {
            return Ok(saved.partitions);
        }
        let of_record = |record: FileRecord| SavedPartition {
            fingerprint: (record.checksum).map_or_else(Vec::new, |checksum| {
                Fingerprint { checksum, stamp: record.stamp }.encode()
            }),
            key: record.key,
            offset: Some(record.offset),
            has_ended: record.is_whole,
        };
        Ok(FileRecord::all_in(&saved)?
            .into_iter()
            .filter(|it| !it.is_gone)
            .map(of_record)
            .collect())
    }

    fn open(&self, request: &Request) -> Result<Opened> {
        let is_watched = self.table.monitor_interval.is_some();
        let was_watched = request.saved.is_some_and(|saved| !saved.memory.is_empty());
        if !is_watched && !was_watched || request.rereads {
            return Ok(Opened { partitions: self.open_once(request)?, discovery: None });
        }
        match (&self.table.root, request.script.creates(&self.table.identity())) {
            (Location::Local(root), true) => {
                fs::create_dir_all(root).map_err(|cause| cannot("make", root, &cause))?;
            }
            (Location::Remote(root), false) if !self.table.exists()? => {
                (request.console)(Remark::Note(format!("there is no object under {root} yet")));
            }
            _ => {}
        }
        let no_watcher = Box::new(NoDiscovery { is_endless: is_watched });
        let (partitions, discovery): (_, Box<dyn Discovery>) = if !request.is_first_process {
            (Vec::new(), no_watcher)
        } else if self.is_stream() {
            (self.open_once(request)?, no_watcher)
        } else {
            let records = request.saved.map(FileRecord::all_in).transpose()?.unwrap_or_default();
            let mut watcher =
                Watcher::new(self.opener(request), Arc::clone(request.console), records);
            (watcher.list()?, Box::new(watcher))
        };
        Ok(Opened { partitions, discovery: Some(discovery) })
    }
}
