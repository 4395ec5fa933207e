//! A table as a sink. Every worker writes files, and the first commits them all with each checkpoint.
//!
//! A table with a key gets the last change of each key since the commit before: an equality delete of the key, and the
//! new row if there is one. A delete applies only to earlier snapshots, so that row stays.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Table;
use super::catalog::NewTable;
use super::commit::{Commit, check_uuid};
use super::data_file::{Files, Layout, Written, paths};
use super::manifest::Content;
use super::metadata::Metadata;
use crate::connectors::{
    Changelog, PIECE_ROWS, Remark, Sink, SinkContext, Spread, TableDraft, TableSpec, Writer,
    has_one_writer,
};
use crate::error::{Error, Result};
use crate::storage::{Publication, Staging};
use crate::types::{Batch, Blob, DataType, calendar};

/// How many bytes of changes a writer holds before it looks how many of them are left of each key.
const MOST_HELD: usize = 64 << 20;

/// In milliseconds. A stream without checkpoints is committed this often.
const UNCHECKPOINTED_INTERVAL: i64 = 10_000;

pub(super) struct IcebergSink {
    table: Table,
    draft: TableDraft,
    /// Empty unless rows are upserted.
    key: Vec<usize>,
    spread: Spread,
}

impl IcebergSink {
    pub fn new(
        table: Table,
        draft: TableDraft,
        upserts: bool,
        spec: &TableSpec,
    ) -> Result<IcebergSink> {
        NewTable::of(&draft)?;
        let key = if upserts { draft.primary_key.clone() } else { Vec::new() };
        // Keys that differ only in what is cut would become one.
        let mut key_fields = key.iter().map(|&column| &draft.fields[column]);
        if let Some(field) = key_fields
            .find(|it| matches!(it.ty, DataType::Timestamp(7..) | DataType::TimestampLtz(7..)))
        {
            let message = format!(
                "the key's column `{}` is {}, and Iceberg has microseconds",
                field.name, field.ty
            );
            return Err(Error::sql(message).help("declare it with a precision of at most 6"));
        }
        let is_partition =
            |column: &usize| draft.partitioned_by.contains(&draft.fields[*column].name);
        let partition_columns: Vec<_> = (0..draft.fields.len()).filter(is_partition).collect();
        let spread = if has_one_writer(spec) {
            Spread::Gathered
        } else if !key.is_empty() {
            Spread::ByKey(key.clone())
        } else if !partition_columns.is_empty() {
            Spread::ByKey(partition_columns)
        } else {
            Spread::Evenly
        };
        Ok(IcebergSink { table, draft, key, spread })
    }

    /// A job that resumes must not make the table anew, where it would lack the earlier rows.
    fn load_or_create(&self, context: &SinkContext) -> Result<Metadata> {
        let Table { connection, id } = &self.table;
        let has_written =
            context.recovery.as_ref().is_some_and(|it| !it.is_inherited && !it.prepared.is_empty());
        if !has_written && connection.catalog.load(id)?.is_none() {
            connection.catalog.create_database(&id.database)?;
            connection.catalog.create(id, &NewTable::of(&self.draft)?)?;
        }
        let metadata = self.table.load()?;
        if metadata.format_version < 2 {
            return Err(Error::sql("it has format version 1, and only 2 can be written")
                .help("set its property 'format-version' to 2 with the engine that has made it"));
        }
        Ok(metadata)
    }

    fn writers(&self, context: &SinkContext) -> Result<Vec<Box<dyn Writer>>> {
        let (metadata, s3) = (self.load_or_create(context)?, &self.table.connection.s3);
        let layout = |content, fields| Layout::new(content, fields, &metadata, s3).map(Arc::new);
        let of_rows = layout(Content::Data, self.draft.fields.clone())?;
        let key_fields: Vec<_> =
            self.key.iter().map(|&column| self.draft.fields[column].clone()).collect();
        let of_keys = (!key_fields.is_empty())
            .then(|| layout(Content::EqualityDeletes, key_fields))
            .transpose()?;
        let recovery = context.recovery.as_ref();
        let id = recovery.map_or_else(|| format!("{:016x}", fastrand::u64(..)), |it| it.id.clone());
        let committer =
            Committer { table: self.table.clone(), staging: Arc::clone(&of_rows.staging) };
        if context.workers.contains(&0) {
            committer.staging.make_root()?;
            if let Some(recovery) = recovery {
                if !recovery.is_inherited {
                    for prepared in &recovery.prepared {
                        check_uuid(&metadata, &Prepared::read(prepared)?.table_uuid)?;
                    }
                }
                if !recovery.is_committed {
                    committer.commit(&recovery.prepared, true)?;
                }
                committer.staging.discard(&id, &[], &*recovery.check_owner)?;
            } else if !context.is_bounded {
                let note = format!(
                    "without checkpoints, `{}` is committed every 10 seconds",
                    self.table.id
                );
                (context.console)(Remark::Note(note));
            }
        }
        let mut writers: Vec<Box<dyn Writer>> = Vec::new();
        for worker in context.workers.clone() {
            let prefix = format!("{:013}-{id}-{:08x}-{worker}", calendar::now(), fastrand::u32(..));
            writers.push(Box::new(TableWriter {
                committer: committer.clone(),
                rows: Files::new(&of_rows, prefix.clone()),
                keys: of_keys
                    .as_ref()
                    .map(|layout| Files::new(layout, format!("{prefix}-deletes"))),
                key: self.key.clone(),
                held: Vec::new(),
                held_bytes: 0,
                prepared: Prepared {
                    sink_id: context.is_resumable.then(|| id.clone()),
                    table_uuid: metadata.table_uuid.clone(),
                    snapshots: Vec::new(),
                },
                last_prepared: Vec::new(),
                commits_by_clock: recovery.is_none() && !context.is_bounded,
                has_rows: false,
                due: None,
            }));
        }
        Ok(writers)
    }
}

impl Sink for IcebergSink {
    fn accepts_updates(&self) -> bool {
        !self.key.is_empty()
    }

    fn is_upsert(&self) -> bool {
        !self.key.is_empty()
    }

    fn is_transactional(&self) -> bool {
        true
    }

    fn kind_of_saved(&self) -> &'static str {
        "iceberg"
    }

    fn spread(&self, _: bool) -> Spread {
        self.spread.clone()
    }

    fn open(&self, context: &SinkContext) -> Result<Vec<Box<dyn Writer>>> {
        self.writers(context).map_err(|error| self.table.blame(error))
    }
}

/// What a checkpoint holds of one writer.
#[derive(Serialize, Deserialize)]
struct Prepared {
    /// Present if the job can be resumed. A job that starts from a savepoint has another.
    sink_id: Option<String>,
    table_uuid: String,
    /// There are several if the changes of its keys have not fitted in memory.
    snapshots: Vec<Vec<Written>>,
}

impl Prepared {
    fn read(Blob(bytes): &Blob) -> Result<Prepared> {
        postcard::from_bytes(bytes)
            .map_err(|_| Error::data("the checkpoint is of another kind of sink"))
    }
}

#[derive(Clone)]
struct Committer {
    table: Table,
    staging: Arc<dyn Staging>,
}

impl Committer {
    /// With `is_repeated`, an earlier run may have done some or all of it.
    fn commit(&self, prepared: &[Blob], is_repeated: bool) -> Result<()> {
        let (mut sink_id, mut snapshots) = (None, Vec::<Vec<Written>>::new());
        let mut table_uuid = String::new();
        for of_writer in prepared {
            let of_writer = Prepared::read(of_writer)?;
            (sink_id, table_uuid) = (of_writer.sink_id, of_writer.table_uuid);
            // No two writers have the same key, so their snapshots can be joined in any way that keeps each one's order.
            snapshots.resize_with(snapshots.len().max(of_writer.snapshots.len()), Vec::new);
            snapshots.iter_mut().zip(of_writer.snapshots).for_each(|(all, more)| all.extend(more));
        }
        if snapshots.is_empty() {
            return Ok(());
        }
        let publication =
            Publication { files: paths(snapshots.iter().flatten()), ..Publication::default() };
        let files_of = |written: Vec<Written>| written.into_iter().map(|it| it.file).collect();
        let snapshots = snapshots.into_iter().map(files_of).collect();
        let (commit, base) = (
            Commit { table: &self.table, snapshots, sink_id: sink_id.as_deref() },
            self.table.load()?,
        );
        check_uuid(&base, &table_uuid)?;
        if commit.is_in(&base) {
            return Ok(());
        }
        self.staging.publish(&publication, is_repeated)?;
        for file in &publication.files {
            if is_repeated && !self.staging.is_published(file)? {
                let message = format!(
                    "cannot resume: its file {} is missing, and has rows of the last checkpoint",
                    file.display()
                );
                return Err(Error::outside(message).or_put_back());
            }
        }
        commit.carry_out(base)
    }
}

struct TableWriter {
    committer: Committer,
    rows: Files,
    /// Present if rows are upserted.
    keys: Option<Files>,
    key: Vec<usize>,
    /// The changes of keys that are in no file yet.
    held: Vec<Changelog>,
    held_bytes: usize,
    prepared: Prepared,
    /// The files that it has last prepared, which may not have been published yet.
    last_prepared: Vec<std::path::PathBuf>,
    commits_by_clock: bool,
    /// Whether it has had any since it last prepared, and when it then commits by the clock.
    has_rows: bool,
    due: Option<i64>,
}

impl TableWriter {
    /// Leaves only the last change of each key.
    fn consolidate(&mut self) {
        let held = std::mem::take(&mut self.held);
        if held.is_empty() {
            return;
        }
        let kinds =
            held.iter().flat_map(|part| (0..part.rows.len).map(|row| part.kind(row))).collect();
        let rows = Batch::concat(&Vec::from_iter(held.into_iter().map(|part| part.rows)));
        let all = Changelog { rows, kinds: Some(kinds) };
        let Changelog { rows, kinds } = all.take(&all.last_of_each_key(&self.key));
        let rows = rows.compacted();
        (self.held_bytes, self.held) = (rows.bytes(), vec![Changelog { rows, kinds }]);
    }

    /// Writes all that it holds as the files of one snapshot.
    fn end_snapshot(&mut self) -> Result<()> {
        self.consolidate();
        let mut files = Vec::new();
        if let (Some(changes), Some(keys)) = (self.held.pop(), &mut self.keys) {
            let added: Vec<_> = (0..changes.rows.len as u32)
                .filter(|&row| changes.kind(row as usize).adds())
                .collect();
            added
                .chunks(PIECE_ROWS)
                .try_for_each(|rows| self.rows.write(&changes.rows.take(rows)))?;
            changes
                .rows
                .select(&self.key)
                .pieces(PIECE_ROWS)
                .try_for_each(|piece| keys.write(&piece))?;
            files = keys.finish()?;
        }
        files.extend(self.rows.finish()?);
        self.held_bytes = 0;
        if !files.is_empty() {
            self.prepared.snapshots.push(files);
        }
        Ok(())
    }
}

impl Writer for TableWriter {
    fn write(&mut self, changes: &Changelog) -> Result<()> {
        self.has_rows = true;
        if self.keys.is_none() {
            return self.rows.write(&changes.rows);
        }
        self.check(changes)?;
        // A slice may keep a much larger batch in memory.
        let rows = changes.rows.clone().compacted();
        self.held_bytes += rows.bytes() + size_of::<Changelog>();
        self.held.push(Changelog { rows, kinds: changes.kinds.clone() });
        if self.held_bytes > MOST_HELD {
            self.consolidate();
            if self.held_bytes > MOST_HELD / 2 {
                self.end_snapshot()?;
            }
        }
        Ok(())
    }

    fn check(&mut self, changes: &Changelog) -> Result<()> {
        let added: Vec<_> =
            (0..changes.rows.len as u32).filter(|&row| changes.kind(row as usize).adds()).collect();
        self.rows.layout.export(&changes.rows.take(&added)).map(drop)
    }

    fn flush(&mut self, _: i64, now: i64) -> Result<()> {
        if self.commits_by_clock
            && self.has_rows
            && *self.due.get_or_insert(now.saturating_add(UNCHECKPOINTED_INTERVAL)) <= now
        {
            let prepared = Blob(self.prepare(0)?);
            self.commit(&[prepared])?;
        }
        Ok(())
    }

    fn timer(&self) -> Option<i64> {
        self.due
    }

    fn prepare(&mut self, _: u64) -> Result<Vec<u8>> {
        self.end_snapshot().map_err(|error| self.committer.table.blame(error))?;
        (self.has_rows, self.due) = (false, None);
        let bytes = postcard::to_stdvec(&self.prepared).map_err(Error::internal)?;
        self.last_prepared = paths(std::mem::take(&mut self.prepared.snapshots).iter().flatten());
        Ok(bytes)
    }

    fn commit(&mut self, prepared: &[Blob]) -> Result<()> {
        self.committer
            .commit(prepared, false)
            .map_err(|error| self.committer.table.blame(error).lasting_if_of_a_row())
    }
}

impl Drop for TableWriter {
    /// If the job can be resumed, it is for recovery to say whether the last files that were prepared count.
    fn drop(&mut self) {
        let mut files = paths(self.prepared.snapshots.iter().flatten());
        if self.prepared.sink_id.is_none() {
            files.append(&mut self.last_prepared);
        }
        self.committer.staging.abandon(&files);
    }
}
