//! Brings a keyed sink back to the last checkpoint after a crash.
//!
//! A sink without transactions keeps what it was sent after that checkpoint. The replay need not touch
//! the same keys: two changes that came in two epochs may come in one, and cancel. So before a key is
//! first changed after a checkpoint, what it held is synced to an undo log. A resumed job writes those
//! rows back, or deletes the keys that had none, before anything else.
//!
//! Each writer of each run has a log of its own for each checkpoint, to which no later run adds. A resumed writer
//! reads them all, and undoes the keys that are now its own.
//!
//! A checkpoint becomes current some time after it was taken, and the job goes on meanwhile. So a job that resumes
//! from one also undoes the logs of the next, which never became current, for the keys that its own logs lack. Those
//! keys were the same at both.
//!
//! A log is a run of frames: a length and a CRC-32, of four little-endian bytes each, and a value in
//! postcard's encoding. The first value is a [`Header`], and each other is a list of [`Entry`].

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Manifest;
use crate::connectors::{ChangeKind, Changelog, SinkContext, Spread, Writer, sync_folder};
use crate::dataflow::owners;
use crate::error::{Error, Result};
use crate::plan::{Domain, Node, Operator, Output, post_order};
use crate::types::{Batch, Blob, DataType, NO_WATERMARK, Row};

/// The checkpoint that a log leads back to. A log of any other is left over, and means nothing.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Header {
    job: u64,
    query: String,
    checkpoint: Identity,
    /// The one before, unless the log's run has resumed from `checkpoint`.
    previous: Option<Identity>,
}

/// Two runs may each take a checkpoint with one number, of which one becomes current.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Identity {
    number: u64,
    token: u64,
}

/// The first change of a key after the checkpoint.
#[derive(Serialize, Deserialize)]
struct Entry {
    /// A retraction shows the row that the key had. An insertion shows that it had none.
    is_retraction: bool,
    packed_row: Blob,
}

struct UndoingWriter {
    writer: Box<dyn Writer>,
    key: Vec<usize>,
    /// False for a sink with transactions. It may still have to undo a run that had none.
    logs_changes: bool,
    /// How the names of the output's logs begin.
    stem: PathBuf,
    header: Header,
    /// None until a key has been changed after the checkpoint.
    log: Option<Log>,
    /// The keys that the log has.
    touched: HashSet<Row, foldhash::fast::RandomState>,
    /// What undoes the earlier runs, until it has been written.
    undoing: Option<Changelog>,
}

struct Log {
    path: PathBuf,
    file: File,
}

/// The number of the checkpoint in the name of a log, which is `undo-OUTPUT.CHECKPOINT.ID`.
pub(super) fn checkpoint_of(name: &str) -> Option<u64> {
    name.split('.').nth(1)?.parse().ok()
}

/// The key of an output whose sink a replay could leave with a row that is not in the result.
fn key_at_risk(output: &Output) -> Option<&[usize]> {
    let table = output.table.as_ref().filter(|table| table.sink.accepts_updates())?;
    let is_implied = |key: &Vec<usize>| key.iter().all(|column| table.primary_key.contains(column));
    if table.primary_key.iter().any(|&column| is_uuid(&output.plan, column)) {
        return Some(&table.primary_key);
    }
    // A replay of inserts writes every key again, unless the clock or the order of arrival chooses them.
    let may_differ = post_order([&output.plan]).iter().any(|node| {
        node.op.domain() == Some(Domain::Processing) || matches!(node.op, Operator::Limit { .. })
    });
    let has_one_row_a_key =
        !table.primary_key.is_empty() && output.plan.keys.iter().any(is_implied);
    (has_one_row_a_key && (output.plan.updates.is_some() || may_differ))
        .then_some(&table.primary_key)
}

/// Whether a column of inserts is `UUID()`, so that no two rows share it and no replay repeats it.
fn is_uuid(node: &Node, column: usize) -> bool {
    match &node.op {
        _ if node.updates.is_some() => false,
        Operator::Filter(_) => is_uuid(&node.inputs[0], column),
        Operator::Project(columns) => {
            let mut expr = &columns[column].0;
            while let Some(("CAST" | "REQUIRED", [text])) = expr.as_call()
                && expr.ty == DataType::STRING
            {
                expr = text;
            }
            match expr.as_column() {
                Some(column) => is_uuid(&node.inputs[0], column),
                None => matches!(expr.as_call(), Some(("UUID", _))),
            }
        }
        _ => false,
    }
}

fn frame(value: &impl Serialize) -> Result<Vec<u8>> {
    let content = postcard::to_stdvec(value).map_err(Error::internal)?;
    let length = u32::try_from(content.len()).map_err(Error::internal)?;
    Ok([&length.to_le_bytes()[..], &crc32fast::hash(&content).to_le_bytes(), &content].concat())
}

/// None at a frame that a crash has cut short. Its changes were never sent.
fn take_frame<T: DeserializeOwned>(bytes: &mut &[u8]) -> Option<T> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (sum, rest) = rest.split_first_chunk()?;
    let (content, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    if crc32fast::hash(content) != u32::from_le_bytes(*sum) {
        return None;
    }
    let value = postcard::from_bytes(content).ok()?;
    *bytes = rest;
    Some(value)
}

/// Gives the `writers` of an output as they are if it needs no log. The names of its logs begin with `stem`.
pub(in crate::runtime) fn undoing_writers(
    writers: Vec<Box<dyn Writer>>,
    context: &SinkContext,
    output: &Output,
    stem: PathBuf,
    manifest: &Manifest,
) -> Result<Vec<Box<dyn Writer>>> {
    let Some(key) = key_at_risk(output).filter(|_| !writers.is_empty()) else { return Ok(writers) };
    let checkpoint = Identity { number: manifest.number, token: manifest.token };
    let header =
        Header { job: manifest.job, query: manifest.query.clone(), checkpoint, previous: None };
    let undoing = undoing(&read_logs(&stem, &header)?, &output.plan.types(), key);
    let owners = match output.spread() {
        Spread::ByKey(columns) => owners(&undoing.rows, &columns, context.all_workers),
        _ => vec![0; undoing.rows.len],
    };
    let mut wrapped: Vec<Box<dyn Writer>> = Vec::new();
    for (writer, worker) in writers.into_iter().zip(context.workers.clone()) {
        let own: Vec<_> =
            (0..owners.len() as u32).filter(|&row| owners[row as usize] == worker).collect();
        wrapped.push(Box::new(UndoingWriter {
            writer,
            key: key.to_vec(),
            logs_changes: output.table.as_ref().is_some_and(|table| !table.sink.is_transactional()),
            stem: stem.clone(),
            header: header.clone(),
            log: None,
            touched: HashSet::default(),
            undoing: (!own.is_empty()).then(|| undoing.take(&own)),
        }));
    }
    Ok(wrapped)
}

/// The entries that lead back to the checkpoint of `current`: those of its own logs, and then those of the next.
/// The logs stay, since this run may crash before its first checkpoint too.
fn read_logs(stem: &Path, current: &Header) -> Result<Vec<Entry>> {
    let cannot_read =
        |path: &Path, cause| Error::io(format_args!("cannot read {}", path.display()), &cause);
    let (folder, mut paths) = (stem.parent().unwrap_or(stem), Vec::new());
    let start = format!("{}.", stem.file_name().unwrap_or_default().display());
    for entry in fs::read_dir(folder).map_err(|cause| cannot_read(folder, cause))? {
        let entry = entry.map_err(|cause| cannot_read(folder, cause))?;
        if entry.file_name().to_string_lossy().starts_with(&start) {
            paths.push(entry.path());
        }
    }
    paths.sort();
    let (mut own, mut of_next) = (Vec::new(), Vec::new());
    for path in paths {
        let bytes = fs::read(&path).map_err(|cause| cannot_read(&path, cause))?;
        let mut rest = &bytes[..];
        let entries = match take_frame::<Header>(&mut rest) {
            Some(header) if header.job != current.job || header.query != current.query => continue,
            Some(header) if header.checkpoint == current.checkpoint => &mut own,
            Some(header) if header.previous == Some(current.checkpoint) => &mut of_next,
            _ => continue,
        };
        while let Some(more) = take_frame::<Vec<Entry>>(&mut rest) {
            entries.extend(more);
        }
    }
    own.extend(of_next);
    Ok(own)
}

/// The opposite of the first entry of each key.
fn undoing(entries: &[Entry], types: &[DataType], key: &[usize]) -> Changelog {
    let rows = Batch::unpack(types, entries.iter().map(|entry| &entry.packed_row.0[..]));
    let opposite =
        |entry: &Entry| if entry.is_retraction { ChangeKind::Insert } else { ChangeKind::Delete };
    let (keys, mut seen) = (rows.pack_columns(key), HashSet::new());
    let firsts: Vec<_> =
        (0..rows.len as u32).filter(|&row| seen.insert(keys.get(row as usize))).collect();
    Changelog { rows, kinds: Some(entries.iter().map(opposite).collect()) }.take(&firsts)
}

impl UndoingWriter {
    fn undo(&mut self) -> Result<()> {
        self.undoing.take().map_or(Ok(()), |changes| self.writer.write(&changes))
    }

    fn log(&mut self, changes: &Changelog) -> Result<()> {
        let mut firsts = Vec::new();
        for (key, row) in changes.rows.pack_columns(&self.key).iter().zip(0..) {
            if !self.touched.contains(key) {
                self.touched.insert(Row::from_slice(key));
                firsts.push(row);
            }
        }
        if firsts.is_empty() {
            return Ok(());
        }
        let (firsts, mut entries) = (changes.take(&firsts), Vec::new());
        for (row, packed) in firsts.rows.pack().iter().enumerate() {
            entries.push(Entry {
                is_retraction: !firsts.kind(row).adds(),
                packed_row: Blob(packed.to_vec()),
            });
        }
        let Log { path, file } = match &mut self.log {
            Some(log) => log,
            None => self.log.insert(Log::create(&self.stem, &self.header)?),
        };
        let written = file.write_all(&frame(&entries)?).and_then(|()| file.sync_data());
        written.map_err(|cause| cannot_write(path, &cause))
    }
}

impl Log {
    fn create(stem: &Path, header: &Header) -> Result<Log> {
        let path =
            stem.with_extension(format!("{}.{:016x}", header.checkpoint.number, fastrand::u64(..)));
        let header = frame(header)?;
        let create = || {
            let mut file = File::create_new(&path)?;
            file.write_all(&header)?;
            path.parent().map_or(Ok(()), sync_folder)?;
            Ok(file)
        };
        let file = create().map_err(|cause| cannot_write(&path, &cause))?;
        Ok(Log { path, file })
    }
}

fn cannot_write(path: &Path, cause: &io::Error) -> Error {
    Error::io(format_args!("cannot write {}", path.display()), cause)
}

impl Writer for UndoingWriter {
    fn write(&mut self, changes: &Changelog) -> Result<()> {
        self.undo()?;
        if self.logs_changes {
            self.log(changes)?;
        }
        self.writer.write(changes)
    }

    fn flush(&mut self, watermark: i64, now: i64) -> Result<()> {
        self.undo()?;
        self.writer.flush(watermark, now)
    }

    /// The undoing must not wait for input.
    fn timer(&self) -> Option<i64> {
        if self.undoing.is_some() { Some(0) } else { self.writer.timer() }
    }

    fn finish(&mut self, is_complete: bool) -> Result<()> {
        // The last checkpoint makes the log a leftover, so it cannot be left to a later run.
        if self.undoing.is_some() {
            self.flush(NO_WATERMARK, 0)?;
        }
        self.writer.finish(is_complete)
    }

    fn prepare(&mut self, token: u64) -> Result<Vec<u8>> {
        if self.undoing.is_some() {
            self.flush(NO_WATERMARK, 0)?;
        }
        let last = self.header.checkpoint;
        self.header.previous = Some(last);
        self.header.checkpoint = Identity { number: last.number + 1, token };
        (self.log, self.touched) = (None, HashSet::default());
        self.writer.prepare(token)
    }

    fn commit(&mut self, prepared: &[Blob]) -> Result<()> {
        self.writer.commit(prepared)
    }

    fn wants_checkpoint(&self) -> bool {
        self.writer.wants_checkpoint()
    }
}
