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
//! A log is a run of [frames](super::frames). The first is a [`Header`], and each other is a list of [`Entry`]. One that a
//! crash has cut short ends the log, since its changes were never sent.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::frames::{frame, read_frame};
use super::store::UNDO;
use super::{Manifest, SavedSink, Store, corrections};
use crate::connectors::{ChangeKind, Changelog, SinkContext, Spread, Writer};
use crate::dataflow::owners;
use crate::error::{Error, Result};
use crate::plan::{Domain, Node, Operator, Output, post_order};
use crate::storage::{Location, in_parallel, sync_folder};
use crate::types::{Batch, Blob, Column, DataType, NO_WATERMARK, Row, Value};

/// The checkpoint that a log leads back to. A log of any other is left over, and means nothing.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Header {
    job: u64,
    /// Those of the rows, and the places of their key. A later script may have other columns.
    types: Vec<DataType>,
    key: Vec<usize>,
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
    /// False for a sink with transactions. It may still have to undo a run that had none.
    logs_changes: bool,
    /// Where the output's logs are, and how their names begin.
    folder: Location,
    stem: String,
    header: Header,
    /// None until a key has been changed after the checkpoint.
    log: Option<Log>,
    /// The keys that the log has.
    touched: HashSet<Row, foldhash::fast::RandomState>,
    /// Present until it has been written.
    arrears: Option<Arrears>,
}

/// What a writer must write before anything else.
struct Arrears {
    /// What undoes the earlier runs.
    undoing: Vec<Changelog>,
    /// Then the rows in these files. A crash has them written again, so they need no log.
    corrections: Vec<PathBuf>,
    share: Share,
}

/// Which rows are one writer's.
struct Share {
    spread: Spread,
    worker: usize,
    all_workers: usize,
}

impl Share {
    fn of(&self, changes: &Changelog) -> Changelog {
        let owners = match &self.spread {
            Spread::ByKey(columns) => owners(&changes.rows, columns, self.all_workers),
            _ => vec![0; changes.rows.len],
        };
        changes.take(&Vec::from_iter(
            (0..owners.len() as u32).filter(|&row| owners[row as usize] == self.worker),
        ))
    }
}

struct Log {
    path: PathBuf,
    file: File,
}

/// The number of the checkpoint in the name of a log, which is `undo-SLOT.CHECKPOINT.ID`.
pub(super) fn checkpoint_of(name: &str) -> Option<u64> {
    name.split('.').nth(1)?.parse().ok()
}

/// Whether a replay could leave the sink of an output with a row that is not in the result.
fn is_at_risk(output: &Output) -> bool {
    let sink_key = output.sink_key();
    if sink_key.iter().any(|&column| is_uuid(&output.plan, column)) {
        return true;
    }
    // A replay of inserts writes every key again, unless the clock or the order of arrival chooses them.
    let may_differ = post_order([&output.plan]).iter().any(|node| {
        node.op.domain() == Some(Domain::Processing) || matches!(node.op, Operator::Limit { .. })
    });
    let is_implied = |key: &Vec<usize>| key.iter().all(|column| sink_key.contains(column));
    let has_one_row_a_key = !sink_key.is_empty() && output.plan.keys.iter().any(is_implied);
    has_one_row_a_key && (output.plan.updates.is_some() || may_differ)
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

/// Gives the `writers` of an output as they are, if it needs no log and has no corrections.
pub(in crate::runtime) fn undoing_writers(
    writers: Vec<Box<dyn Writer>>,
    context: &SinkContext,
    output: &Output,
    saved: &SavedSink,
    store: &Store,
    manifest: &Manifest,
) -> Result<Vec<Box<dyn Writer>>> {
    let is_at_risk = is_at_risk(output);
    if writers.is_empty() || !is_at_risk && saved.corrections.is_empty() {
        return Ok(writers);
    }
    let header = Header {
        job: manifest.job,
        types: output.plan.types(),
        key: output.sink_key().to_vec(),
        checkpoint: Identity { number: manifest.number, token: manifest.token },
        previous: None,
    };
    let stem = format!("{UNDO}{}", saved.slot);
    let undoing = undoing(read_logs(&store.folder, &stem, &header)?, &header);
    let corrections: Vec<_> =
        saved.corrections.iter().map(|name| store.local_folder().join(name)).collect();
    let has_arrears = !undoing.is_empty() || !corrections.is_empty();
    let is_transactional = output.table.as_ref().is_some_and(|table| table.sink.is_transactional());
    let mut wrapped: Vec<Box<dyn Writer>> = Vec::new();
    for (writer, worker) in writers.into_iter().zip(context.workers.clone()) {
        let share = Share { spread: output.spread(), worker, all_workers: context.all_workers };
        let undoing = undoing.iter().map(|changes| share.of(changes)).collect();
        wrapped.push(Box::new(UndoingWriter {
            writer,
            logs_changes: is_at_risk && !is_transactional,
            folder: store.folder.clone(),
            stem: stem.clone(),
            header: header.clone(),
            log: None,
            touched: HashSet::default(),
            arrears: has_arrears.then(|| Arrears {
                undoing,
                corrections: corrections.clone(),
                share,
            }),
        }));
    }
    Ok(wrapped)
}

/// A log that has been read.
struct Logged {
    header: Header,
    entries: Vec<Entry>,
}

/// The logs that lead back to the checkpoint of `current`: its own, and then those of the next.
/// They stay, since this run may crash before its first checkpoint too.
fn read_logs(folder: &Location, stem: &str, current: &Header) -> Result<Vec<Logged>> {
    let (start, mut files) = (format!("{stem}."), Vec::new());
    for name in folder.names()? {
        if name.starts_with(&start) {
            files.push(folder.join(&name));
        }
    }
    let (mut own, mut of_next) = (Vec::new(), Vec::new());
    for bytes in in_parallel(files, |file| file.read())?.into_iter().flatten() {
        let mut rest = &bytes[..];
        let Ok(Some(header)) = read_frame::<Header>(&mut rest) else { continue };
        let logs = match header {
            _ if header.job != current.job => continue,
            _ if header.checkpoint == current.checkpoint => &mut own,
            _ if header.previous == Some(current.checkpoint) => &mut of_next,
            _ => continue,
        };
        let mut entries = Vec::new();
        while let Ok(Some(more)) = read_frame::<Vec<Entry>>(&mut rest) {
            entries.extend(more);
        }
        logs.push(Logged { header, entries });
    }
    own.extend(of_next);
    Ok(own)
}

impl Header {
    fn key_types(&self) -> Vec<&DataType> {
        self.key.iter().map(|&column| &self.types[column]).collect()
    }
}

/// The opposite of the first entry of each key, in the columns of `current`.
fn undoing(logs: Vec<Logged>, current: &Header) -> Vec<Changelog> {
    let (mut all, mut seen) = (Vec::new(), HashSet::new());
    for Logged { header, entries } in logs {
        if header.key_types() != current.key_types() {
            continue;
        }
        let mut rows =
            Batch::unpack(&header.types, entries.iter().map(|entry| &entry.packed_row.0[..]));
        let has_same_columns = header.types == current.types && header.key == current.key;
        if !has_same_columns {
            // Such a row cannot be written again. Its key is deleted, and comes back with the corrections or the replay.
            let mut columns: Vec<_> =
                current.types.iter().map(|ty| Column::repeat(ty, &Value::Null, rows.len)).collect();
            for (&now, &then) in current.key.iter().zip(&header.key) {
                columns[now] = rows.columns[then].clone();
            }
            rows.columns = columns;
        }
        let opposite = |entry: &Entry| {
            if entry.is_retraction && has_same_columns {
                ChangeKind::Insert
            } else {
                ChangeKind::Delete
            }
        };
        let keys = rows.pack_columns(&current.key);
        let firsts: Vec<_> = (0..rows.len as u32)
            .filter(|&row| seen.insert(Row::from_slice(keys.get(row as usize))))
            .collect();
        if !firsts.is_empty() {
            all.push(
                Changelog { rows, kinds: Some(entries.iter().map(opposite).collect()) }
                    .take(&firsts),
            );
        }
    }
    all
}

impl UndoingWriter {
    fn undo(&mut self) -> Result<()> {
        let Some(Arrears { undoing, corrections, share }) = self.arrears.take() else {
            return Ok(());
        };
        let mut write = |changes: Changelog| {
            if changes.rows.len > 0 { self.writer.write(&changes) } else { Ok(()) }
        };
        undoing.into_iter().try_for_each(&mut write)?;
        for path in corrections {
            corrections::read(&path, &self.header.types, &mut |changes| write(share.of(&changes)))?;
        }
        Ok(())
    }

    fn log(&mut self, changes: &Changelog) -> Result<()> {
        let mut firsts = Vec::new();
        for (key, row) in changes.rows.pack_columns(&self.header.key).iter().zip(0..) {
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
        let name = || {
            format!("{}.{}.{:016x}", self.stem, self.header.checkpoint.number, fastrand::u64(..))
        };
        let Log { path, file } = match (&mut self.log, &self.folder) {
            (Some(log), _) => log,
            (log, Location::Local(folder)) => {
                log.insert(Log::create(folder.join(name()), &self.header)?)
            }
            // An object cannot grow, so each list of entries is a log of its own.
            (_, Location::Remote(folder)) => {
                let bytes = [frame(&self.header)?, frame(&entries)?].concat();
                return folder.bucket.put(&folder.join(&name()).key, bytes.into());
            }
        };
        let written = file.write_all(&frame(&entries)?).and_then(|()| file.sync_data());
        written.map_err(|cause| cannot_write(path, &cause))
    }
}

impl Log {
    fn create(path: PathBuf, header: &Header) -> Result<Log> {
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
    fn end_epoch(&mut self) -> Result<()> {
        self.writer.end_epoch()
    }

    fn timer(&self) -> Option<i64> {
        if self.arrears.is_some() { Some(0) } else { self.writer.timer() }
    }

    fn finish(&mut self, is_complete: bool) -> Result<()> {
        // The last checkpoint makes the log a leftover, so it cannot be left to a later run.
        if self.arrears.is_some() {
            self.flush(NO_WATERMARK, 0)?;
        }
        self.writer.finish(is_complete)
    }

    fn prepare(&mut self, token: u64) -> Result<Vec<u8>> {
        if self.arrears.is_some() {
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
