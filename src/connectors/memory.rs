//! A table without a connector: a log in memory, to which INSERT appends and which queries follow.

use std::sync::{Arc, Mutex, Weak};

use super::gate::{Gate, ticket};
use super::values::RowChecksum;
use super::{Changelog, Chunk, Connector, Opened, Partition, Readiness, Request, Script, Sink};
use super::{SinkContext, Source, TableSpec, Waker, Writer};
use crate::error::{Error, Result};
use crate::formats::Options;
use crate::sync::lock;
use crate::types::{Batch, Column, Field, Value, Zone, cast};

const CHUNK_ROWS: usize = 8192;

#[derive(Default)]
pub(crate) struct Log(Mutex<State>);

#[derive(Default)]
struct State {
    batches: Vec<Appended>,
    writers: usize,
    /// Whether an INSERT from a stream was stopped or has failed, so that the table has no real end.
    is_cut_short: bool,
    readers: Vec<Weak<dyn Fn() + Send + Sync>>,
}

struct Appended {
    /// The columns that the table had at the time.
    fields: Arc<[Field]>,
    rows: Batch,
    ticket: u64,
}

impl Log {
    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = lock(&self.0);
        change(&mut state);
        state.readers.retain(|reader| reader.strong_count() > 0);
        let readers: Vec<_> = state.readers.iter().filter_map(Weak::upgrade).collect();
        drop(state);
        readers.iter().for_each(|wake| wake());
    }
}

impl std::fmt::Debug for Log {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Log")
    }
}

#[derive(Clone)]
struct Memory {
    name: String,
    log: Arc<Log>,
    fields: Arc<[Field]>,
    zone: Zone,
    /// In batch mode a query reads the rows that are there when it starts.
    is_snapshot: bool,
}

pub(super) fn configure(spec: &TableSpec, _: &mut Options) -> Result<Box<dyn Connector>> {
    super::no_metadata(spec)?;
    if let Some(table) = spec.stored {
        return Ok(super::stored::configure(spec, table));
    }
    Ok(Box::new(Memory {
        name: format!("table `{}`", spec.name),
        log: Arc::clone(spec.log),
        fields: spec.physical.into(),
        zone: spec.zone.clone(),
        is_snapshot: spec.batch_mode,
    }))
}

impl Connector for Memory {
    fn source(self: Box<Self>, _: &TableSpec) -> Result<Option<Arc<dyn Source>>> {
        Ok(Some(Arc::new(*self)))
    }

    fn sink(self: Box<Self>, _: &TableSpec, overwrite: bool) -> Result<Option<Arc<dyn Sink>>> {
        super::no_overwrite(overwrite, "a table without a connector")?;
        Ok(Some(Arc::new(*self)))
    }
}

impl Source for Memory {
    fn is_bounded(&self) -> bool {
        self.is_snapshot
    }

    fn is_fed_by_program(&self) -> bool {
        true
    }

    fn estimated_rows(&self) -> Option<u64> {
        let rows = || lock(&self.log.0).batches.iter().map(|it| it.rows.len as u64).sum();
        self.is_snapshot.then(rows)
    }

    fn open(&self, request: &Request) -> Result<Opened> {
        request.script.wake_at_end(request.waker);
        request.gate.note_use();
        let mut state = lock(&self.log.0);
        state.readers.push(Waker::downgrade(request.waker));
        Ok(Opened::one(Follower {
            table: self.clone(),
            wanted: request.columns.iter().map(|&column| self.fields[column].clone()).collect(),
            script: Arc::clone(request.script),
            gate: Arc::clone(request.gate),
            _waker: Arc::clone(request.waker),
            first_live: state.batches.len(),
            end: self.is_snapshot.then_some(state.batches.len()),
            next: (0, 0),
            rows: 0,
            checksum: RowChecksum::new(request.has_checkpoints),
        }))
    }
}

struct Follower {
    table: Memory,
    wanted: Vec<Field>,
    script: Arc<Script>,
    gate: Arc<Gate>,
    /// The log and the script wake it for as long as it holds this.
    _waker: Waker,
    /// The first batch that was appended while its job ran.
    first_live: usize,
    /// How many batches it reads, if it does not follow the log.
    end: Option<usize>,
    /// A batch, and a row of it.
    next: (usize, usize),
    rows: u64,
    checksum: RowChecksum,
}

impl Follower {
    /// Columns are found by name, since ALTER TABLE may have changed them.
    fn select(&self, stored: &[Field], rows: &Batch) -> Result<Batch> {
        let column = |Field { name, ty, .. }: &Field| {
            let Some(at) = stored.iter().position(|field| field.name == *name) else {
                return Ok(Column::repeat(ty, &Value::Null, rows.len));
            };
            let (column, from) = (&rows.columns[at], &stored[at].ty);
            if from == ty {
                return Ok(Column { ty: ty.clone(), data: column.data.clone() });
            } else if !cast::exists(from, ty) {
                return Err(cast::no_cast(from, ty).context(format!("column `{name}`")));
            }
            let values =
                column.values().map(|value| cast::cast(&value, from, ty, &self.table.zone));
            Ok(Column::from_values(ty, values.collect::<Result<Vec<_>, Error>>()?))
        };
        let checked = |field: &Field| match column(field)? {
            column if column.nulls().is_some() && !field.nullable => {
                let name = &field.name;
                Err(Error::data(format!(
                    "column `{name}` is NOT NULL, but earlier rows have no value for it"
                ))
                .help("leave out NOT NULL in ALTER TABLE"))
            }
            column => Ok(column),
        };
        Ok(Batch::new(self.wanted.iter().map(checked).collect::<Result<_>>()?, rows.len))
    }
}

impl Partition for Follower {
    fn name(&self) -> String {
        self.table.name.clone()
    }

    fn unit(&self) -> &'static str {
        "row"
    }

    fn offset(&self) -> Option<u64> {
        Some(self.rows)
    }

    fn fingerprint(&self) -> Vec<u8> {
        self.checksum.fingerprint()
    }

    fn readiness(&mut self) -> Readiness {
        // Asked first: once the script has ended, no further writer can come.
        let is_over = self.script.has_ended();
        let state = lock(&self.table.log.0);
        if self.next.0 < self.end.unwrap_or(state.batches.len()) {
            Readiness::Ready
        } else if self.end.is_some() {
            Readiness::Ended
        } else if self.gate.closed().is_some() {
            // Its writers may have been stopped with this job, and that must fire no window.
            Readiness::Fetching
        } else if is_over && state.writers == 0 && !state.is_cut_short {
            Readiness::Ended
        } else {
            Readiness::Waiting
        }
    }

    /// Rows that were there when the job started are like those of a file, which a stop does not wait for.
    fn is_owed(&self) -> bool {
        if self.end.is_some() {
            return false;
        }
        let Some(border) = self.gate.closed() else { return false };
        let state = lock(&self.table.log.0);
        let unread = state.batches.get(self.next.0.max(self.first_live));
        unread.is_some_and(|batch| batch.ticket < border)
    }

    fn has_backlog(&mut self) -> bool {
        self.next.0 < self.first_live
    }

    fn is_cut_short(&self) -> bool {
        let is_over = self.script.has_ended();
        let state = lock(&self.table.log.0);
        is_over && state.writers == 0 && state.is_cut_short && self.next.0 == state.batches.len()
    }

    fn next_chunk(&mut self, most_records: Option<usize>) -> Result<Option<Box<dyn Chunk>>> {
        let (mut room, mut parts) = (most_records.unwrap_or(CHUNK_ROWS), Vec::new());
        let state = lock(&self.table.log.0);
        let batches = &state.batches[..self.end.unwrap_or(state.batches.len())];
        while let Some(Appended { fields, rows: batch, .. }) = batches.get(self.next.0)
            && room > 0
        {
            let (number, row) = self.next;
            let count = room.min(batch.len - row);
            let rows = batch.slice(row, count);
            self.checksum.add(&rows);
            parts.push(self.select(fields, &rows)?);
            self.next =
                if row + count == batch.len { (number + 1, 0) } else { (number, row + count) };
            room -= count;
            self.rows += count as u64;
        }
        Ok((!parts.is_empty()).then(|| Box::new(Batch::concat(&parts)) as Box<dyn Chunk>))
    }
}

impl Sink for Memory {
    fn is_in_memory(&self) -> bool {
        true
    }

    fn accepts_updates(&self) -> bool {
        false
    }

    fn open(&self, context: &SinkContext) -> Result<Vec<Box<dyn Writer>>> {
        self.log.change(|state| state.writers += 1);
        Ok(vec![Box::new(Appender { table: self.clone(), is_open_stream: !context.is_bounded })])
    }
}

struct Appender {
    table: Memory,
    /// Whether its input is a stream that has not reached its end.
    is_open_stream: bool,
}

impl Writer for Appender {
    fn write(&mut self, changes: &Changelog) -> Result<()> {
        let rows = Batch { marks: None, ..changes.rows.clone() }.compacted();
        let fields = Arc::clone(&self.table.fields);
        self.table
            .log
            .change(|state| state.batches.push(Appended { fields, rows, ticket: ticket() }));
        Ok(())
    }

    fn finish(&mut self, is_complete: bool) -> Result<()> {
        self.is_open_stream &= !is_complete;
        Ok(())
    }
}

impl Drop for Appender {
    fn drop(&mut self) {
        self.table.log.change(|state| {
            state.writers -= 1;
            state.is_cut_short |= self.is_open_stream;
        });
    }
}
