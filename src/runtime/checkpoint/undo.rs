//! Brings a keyed sink back to the last checkpoint after a crash.
//!
//! A sink without transactions keeps what it was sent after that checkpoint. The replay need not touch
//! the same keys: two changes that came in two epochs may come in one, and cancel. So before a key is
//! first changed after a checkpoint, what it held is synced to an undo log. A resumed job writes those
//! rows back, or deletes the keys that had none, before anything else.
//!
//! A checkpoint becomes current some time after it was taken, and the job goes on meanwhile. So there are two logs,
//! which successive checkpoints use in turn. A job that resumes from one undoes that of the next checkpoint too.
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
use crate::connectors::{ChangeKind, Changelog, Writer, sync_folder};
use crate::error::{Error, Result};
use crate::plan::{Domain, Node, Operator, Output, post_order};
use crate::types::{Batch, Blob, DataType, NO_WATERMARK, Row};

/// The checkpoint that a log leads back to. A log of any other is left over, and means nothing.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Header {
    job: u64,
    query: String,
    checkpoint: u64,
}

/// The first change of a key after the checkpoint.
#[derive(Serialize, Deserialize)]
struct Entry {
    /// A retraction shows the row that the key had. An insertion shows that it had none.
    is_retraction: bool,
    packed_row: Blob,
}

pub(in crate::runtime) struct UndoingWriter {
    writer: Box<dyn Writer>,
    types: Vec<DataType>,
    key: Vec<usize>,
    /// False for a sink with transactions. It may still have to undo a run that had none.
    logs_changes: bool,
    /// Without the digit that tells the two logs apart.
    path: PathBuf,
    header: Header,
    /// The log, and how many of its bytes are whole frames of this checkpoint.
    file: Option<File>,
    length: u64,
    /// The keys that the log has.
    touched: HashSet<Row, foldhash::fast::RandomState>,
    /// What undoes the last run, until it has been written.
    undoing: Option<Changelog>,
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

impl UndoingWriter {
    /// Gives `writer` as it is if its output needs no log.
    pub fn wrap(
        writer: Box<dyn Writer>,
        output: &Output,
        path: PathBuf,
        manifest: &Manifest,
    ) -> Result<Box<dyn Writer>> {
        let Some(key) = key_at_risk(output) else { return Ok(writer) };
        let (job, query, checkpoint) = (manifest.job, manifest.query.clone(), manifest.number);
        let mut undoing = UndoingWriter {
            writer,
            types: output.plan.types(),
            key: key.to_vec(),
            logs_changes: output.table.as_ref().is_some_and(|table| !table.sink.is_transactional()),
            path,
            header: Header { job, query, checkpoint },
            file: None,
            length: 0,
            touched: HashSet::default(),
            undoing: None,
        };
        undoing.load()?;
        Ok(Box::new(undoing))
    }

    fn path_of(&self, checkpoint: u64) -> PathBuf {
        self.path.with_extension((checkpoint % 2).to_string())
    }

    /// The entries of a checkpoint's log, and how many bytes they take.
    fn read(&self, checkpoint: u64) -> Result<(Vec<Entry>, u64)> {
        let (path, mut entries) = (self.path_of(checkpoint), Vec::new());
        let bytes = match fs::read(&path) {
            Ok(bytes) => bytes,
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Vec::new(),
            Err(cause) => {
                return Err(Error::io(format_args!("cannot read {}", path.display()), &cause));
            }
        };
        let mut rest = &bytes[..];
        if take_frame(&mut rest) != Some(Header { checkpoint, ..self.header.clone() }) {
            return Ok((entries, 0));
        }
        while let Some(more) = take_frame::<Vec<Entry>>(&mut rest) {
            entries.extend(more);
        }
        Ok((entries, (bytes.len() - rest.len()) as u64))
    }

    /// The log stays, since this run may crash before its first checkpoint too.
    fn load(&mut self) -> Result<()> {
        let (mut entries, next);
        (entries, self.length) = self.read(self.header.checkpoint)?;
        (next, _) = self.read(self.header.checkpoint + 1)?;
        let own = entries.len();
        entries.extend(next);
        let unpack = |entries: &[Entry]| {
            Batch::unpack(&self.types, entries.iter().map(|it| &it.packed_row.0[..]))
        };
        let keys = unpack(&entries).pack_columns(&self.key);
        // A key that only the next log has was the same at both checkpoints.
        let mut is_first = keys.iter().map(|key| self.touched.insert(Row::from_slice(key)));
        entries.retain(|_| is_first.next() == Some(true));
        let rows = unpack(&entries);
        self.append(&entries[own.min(entries.len())..])?;
        // This run will take another checkpoint with that number.
        let next = self.path_of(self.header.checkpoint + 1);
        if next.exists() {
            let removed =
                fs::remove_file(&next).and_then(|()| next.parent().map_or(Ok(()), sync_folder));
            removed.map_err(|cause| {
                Error::io(format_args!("cannot remove {}", next.display()), &cause)
            })?;
        }
        let opposite = |entry: &Entry| {
            if entry.is_retraction { ChangeKind::Insert } else { ChangeKind::Delete }
        };
        let kinds = Some(entries.iter().map(opposite).collect());
        self.undoing = (!entries.is_empty()).then_some(Changelog { rows, kinds });
        Ok(())
    }

    fn undo(&mut self) -> Result<()> {
        self.undoing.take().map_or(Ok(()), |changes| self.writer.write(&changes))
    }

    fn log(&mut self, changes: &Changelog) -> Result<()> {
        let mut entries = Vec::new();
        let (keys, rows) = (changes.rows.pack_columns(&self.key), changes.rows.pack());
        for (row, key) in keys.iter().enumerate() {
            if !self.touched.contains(key) {
                self.touched.insert(Row::from_slice(key));
                let (is_retraction, packed_row) =
                    (!changes.kind(row).adds(), Blob(rows.get(row).to_vec()));
                entries.push(Entry { is_retraction, packed_row });
            }
        }
        self.append(&entries)
    }

    fn append(&mut self, entries: &[Entry]) -> Result<()> {
        if entries.is_empty() {
            return Ok(());
        }
        let mut bytes = if self.length == 0 { frame(&self.header)? } else { Vec::new() };
        bytes.extend(frame(&entries)?);
        let path = self.path_of(self.header.checkpoint);
        self.append_bytes(&path, &bytes)
            .map_err(|cause| Error::io(format_args!("cannot write {}", path.display()), &cause))
    }

    fn append_bytes(&mut self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            None => {
                let file = File::options().append(true).create(true).open(path)?;
                file.set_len(self.length)?;
                self.path.parent().map_or(Ok(()), sync_folder)?;
                self.file.insert(file)
            }
        };
        file.write_all(bytes)?;
        self.length += bytes.len() as u64;
        file.sync_data()
    }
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

    fn prepare(&mut self) -> Result<Vec<u8>> {
        if self.undoing.is_some() {
            self.flush(NO_WATERMARK, 0)?;
        }
        self.header.checkpoint += 1;
        (self.file, self.length, self.touched) = (None, 0, HashSet::default());
        self.writer.prepare()
    }

    fn commit(&mut self) -> Result<()> {
        // The other log is that of the checkpoint before. If it cannot be removed, its header shows it to be left over.
        let _ = fs::remove_file(self.path_of(self.header.checkpoint + 1));
        self.writer.commit()
    }

    fn wants_checkpoint(&self) -> bool {
        self.writer.wants_checkpoint()
    }
}
