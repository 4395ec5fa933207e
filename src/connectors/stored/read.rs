//! Reads a stored table: in batch mode its present rows, and as a stream those and then its changes.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, PoisonError};

use super::disk::Version;
use super::scan::Scan;
use super::{Cursor, Delta, Entry, Filling, PIECE_ROWS, RowChange, State, StoredTable};
use crate::connectors::{Chunk, Connector, Decoded, Opened, Partition, Prerequisite, Provenance};
use crate::connectors::{Readiness, Request, Script, Sink, Source, TableSpec, no_overwrite};
use crate::error::{Error, Result};
use crate::formats::Bounds;
use crate::sync::lock;
use crate::types::{Batch, DataType, Rows};

/// The most rows that are read without a job.
const MOST_AT_ONCE: usize = 2048;

#[derive(Clone)]
pub(super) struct Stored {
    pub name: String,
    pub table: Arc<StoredTable>,
    /// Otherwise any key that it has is one that its query guarantees.
    pub has_primary_key: bool,
    has_watermark: bool,
    types: Arc<[DataType]>,
    is_snapshot: bool,
}

pub(in crate::connectors) fn configure(
    spec: &TableSpec,
    table: &Arc<StoredTable>,
) -> Box<dyn Connector> {
    Box::new(Stored {
        name: format!("table `{}`", spec.name),
        table: Arc::clone(table),
        types: spec.physical.iter().map(|field| field.ty.clone()).collect(),
        has_primary_key: !spec.primary_key.is_empty(),
        has_watermark: spec.has_watermark,
        is_snapshot: spec.batch_mode,
    })
}

impl Connector for Stored {
    fn source(self: Box<Self>, _: &TableSpec) -> Result<Option<Arc<dyn Source>>> {
        Ok(Some(Arc::new(*self)))
    }

    fn sink(self: Box<Self>, _: &TableSpec, overwrite: bool) -> Result<Option<Arc<dyn Sink>>> {
        no_overwrite(overwrite, "a table without a connector")?;
        Ok(Some(Arc::new(*self)))
    }
}

impl Stored {
    /// The start of the keys of all rows within `bounds`.
    fn prefix(&self, bounds: &[Bounds]) -> Vec<u8> {
        let mut prefix = Vec::new();
        for &column in self.table.layout.key.iter().flatten() {
            let is_fixed = |it: &&Bounds| {
                it.column == column && !it.least.is_null() && it.least == it.greatest
            };
            let Some(fixed) = bounds.iter().find(is_fixed) else { break };
            Rows::pack_as_cell(&fixed.least, &self.types[column], &mut prefix);
        }
        prefix
    }

    /// Fails if the rows are no longer to be believed.
    fn check(&self, state: &State) -> Result<()> {
        match &state.filling {
            Filling::Failed(error) => Err(error
                .clone()
                .lasting()
                .context(format!("the job of {} has failed", self.name))
                .help("ALTER MATERIALIZED TABLE .. RESUME starts it again, and SUSPEND lets its last rows be read")),
            Filling::Dropped => {
                Err(Error::outside(format!("{} has been dropped or replaced", self.name)).lasting())
            }
            Filling::Running | Filling::Resting | Filling::Finished => Ok(()),
        }
    }

    /// Has the file keep the log from here on, unless it does so for that job. The caller holds `writing`.
    fn hold_log(&self, job: &str) -> Result<()> {
        let mut state = self.table.state();
        let start = state.file.header.end;
        if state.holds.contains_key(job) {
            return Ok(());
        }
        state.holds.insert(job.to_owned(), start);
        drop(state);
        let file = self.table.save(&Delta { start, end: start, ..Delta::default() }, None)?;
        self.table.state().file = file;
        Ok(())
    }
}

impl Source for Stored {
    fn is_bounded(&self) -> bool {
        self.is_snapshot
    }

    fn is_updating(&self) -> bool {
        self.table.layout.is_updating && !self.is_snapshot
    }

    fn is_fed_by_program(&self) -> bool {
        !self.is_snapshot
    }

    fn has_history(&self) -> bool {
        !self.table.layout.is_updating
    }

    fn estimated_rows(&self) -> Option<u64> {
        if !self.is_snapshot || self.table.layout.key.is_none() || !self.table.is_open() {
            return None;
        }
        let state = self.table.state();
        Some(state.file.keys()? + state.unsaved.len() as u64)
    }

    fn provenance(&self) -> Provenance {
        Provenance::new("a stored table", &self.table.id)
    }

    fn stored_table(&self) -> Option<&Arc<StoredTable>> {
        Some(&self.table)
    }

    fn rows_at_once(&self, columns: &[usize], bounds: &[Bounds]) -> Result<Option<Batch>> {
        let prefix = self.prefix(bounds);
        if !self.is_snapshot || prefix.is_empty() && !self.table.layout.is_updating {
            return Ok(None);
        }
        let state = self.table.state();
        self.check(&state)?;
        if prefix.is_empty() && state.unsaved.len() > MOST_AT_ONCE {
            return Ok(None);
        }
        let (rows, has_more) = self.table.scan_in(state, prefix)?.take(MOST_AT_ONCE)?;
        if has_more {
            return Ok(None);
        }
        let rows = Batch::unpack(&self.types, rows.iter().map(|row| &row[..]));
        let is_whole = columns.iter().copied().eq(0..rows.columns.len());
        Ok(Some(if is_whole { rows } else { rows.select(columns) }))
    }

    fn open(&self, request: &Request) -> Result<Opened> {
        let table = &self.table;
        let _writing = (!self.is_snapshot).then(|| lock(&table.opened().writing));
        let holder = if self.is_updating() { request.holder } else { None };
        if let Some(job) = holder {
            self.hold_log(job)?;
        }
        request.script.wake_at_end(request.waker);
        let mut state = table.state();
        if request.holder.is_none() {
            self.check(&state)?;
        }
        let prefix = if self.is_snapshot { self.prefix(request.bounds) } else { Vec::new() };
        let has_scan = table.layout.is_updating || !prefix.is_empty();
        let (end, birth) = (state.end, state.file.header.birth);
        let cursor = Arc::new(Cursor {
            next: if has_scan { end } else { 0 }.into(),
            is_lost: false.into(),
            waker: Arc::clone(request.waker),
        });
        if !self.is_snapshot || !has_scan {
            state.followers.push(Arc::downgrade(&cursor));
        }
        Ok(Opened::one(Follower {
            scan: if has_scan { Some(table.scan_in(state, prefix)?) } else { None },
            stored: self.clone(),
            columns: request.columns.into(),
            script: Arc::clone(request.script),
            cursor,
            holder: request.holder.map(str::to_owned),
            first_live: end,
            has_scan,
            has_transactions: !self.is_snapshot || request.has_checkpoints,
            is_mid_transaction: false,
            birth,
        }))
    }
}

struct Follower {
    stored: Stored,
    columns: Arc<[usize]>,
    script: Arc<Script>,
    /// The rows that the table had at the cursor, until they have been handed out. They are one transaction, since no
    /// later run could go on in their middle.
    scan: Option<Scan>,
    /// Whether it began with that. Its offset is then 0 until the scan is over, and one more than its cursor after.
    has_scan: bool,
    cursor: Arc<Cursor>,
    /// See [`Request::holder`].
    holder: Option<String>,
    /// The first entry that came while its job ran.
    first_live: u64,
    has_transactions: bool,
    is_mid_transaction: bool,
    birth: u64,
}

fn taken_back(name: &str) -> Error {
    Error::outside(format!("{name} has gone back to its last checkpoint, after a fault of its job"))
        .help("run the query again")
}

impl Follower {
    fn next(&self) -> u64 {
        self.cursor.next.load(SeqCst)
    }

    fn end(&self, state: &State) -> u64 {
        if self.stored.is_snapshot { self.first_live } else { state.end }
    }

    /// A job with checkpoints waits for a failed table to be resumed. Any other reader is told.
    fn check(&self, state: &State) -> Result<()> {
        if self.holder.is_none() && !self.stored.is_snapshot {
            self.stored.check(state)?;
        }
        if self.cursor.is_lost.load(SeqCst) {
            return Err(taken_back(&self.stored.name));
        }
        Ok(())
    }

    /// None at the end of the log.
    fn next_entry(&mut self) -> Result<Option<Arc<Entry>>> {
        let (state, number) = (self.stored.table.state(), self.next());
        self.check(&state)?;
        if number >= self.end(&state) {
            return Ok(None);
        }
        let first_recent = state.end - state.recent.len() as u64;
        let recent = number.checked_sub(first_recent).and_then(|at| state.recent.get(at as usize));
        let (recent, file): (_, Arc<Version>) = (recent.cloned(), Arc::clone(&state.file));
        // Under the lock, so that a rewind sees it.
        self.cursor.next.store(number + 1, SeqCst);
        drop(state);
        let found = if recent.is_some() { recent } else { file.entry(number)? };
        let Some(entry) = found else {
            let name = &self.stored.name;
            let message = format!("this reader is so far behind {name} that the changes are gone");
            return Err(Error::outside(message).lasting().help("run the query again"));
        };
        self.is_mid_transaction = !entry.ends_transaction;
        Ok(Some(entry))
    }

    fn chunk(&self, changes: Vec<RowChange>, is_scan: bool) -> Option<Box<dyn Chunk>> {
        if changes.is_empty() {
            return None;
        }
        let (types, columns) = (Arc::clone(&self.stored.types), Arc::clone(&self.columns));
        Some(Box::new(Piece { changes, types, columns, is_scan }))
    }
}

impl Partition for Follower {
    fn name(&self) -> String {
        self.stored.name.clone()
    }

    fn key(&self) -> String {
        "rows".to_owned()
    }

    fn unit(&self) -> &'static str {
        "row"
    }

    fn readiness(&mut self) -> Readiness {
        let state = self.stored.table.state();
        if self.scan.is_some() || self.next() < self.end(&state) || self.check(&state).is_err() {
            Readiness::Ready
        } else if self.stored.is_snapshot || matches!(state.filling, Filling::Finished) {
            Readiness::Ended
        } else {
            Readiness::Waiting
        }
    }

    fn next_chunk(&mut self, most_records: Option<usize>) -> Result<Option<Box<dyn Chunk>>> {
        let most = most_records.unwrap_or(PIECE_ROWS).max(1);
        let mut changes = Vec::new();
        if let Some(scan) = &mut self.scan {
            // Rows in the order of their keys would make each other late. As one chunk, they are put in the order of time.
            let is_timed = self.stored.has_watermark && !self.stored.is_snapshot;
            let (rows, has_more) = scan.take(if is_timed { usize::MAX } else { most })?;
            changes.extend(rows.into_iter().map(|row| RowChange { row, adds: true }));
            self.is_mid_transaction = has_more;
            if !has_more {
                self.scan = None;
            }
            return Ok(self.chunk(changes, true));
        }
        // An entry is not cut, since offsets count entries.
        while changes.len() < most {
            let entry = self.next_entry().inspect_err(|_| self.is_mid_transaction = false)?;
            let Some(entry) = entry else { break };
            changes.extend_from_slice(&entry.changes);
        }
        Ok(self.chunk(changes, false))
    }

    fn next_chunk_before(&mut self, _: u64, _: Option<usize>) -> Result<Option<Box<dyn Chunk>>> {
        self.next_chunk(Some(1))
    }

    fn has_transactions(&self) -> bool {
        self.has_transactions
    }

    fn is_mid_transaction(&self) -> bool {
        self.is_mid_transaction
    }

    fn abandon(&mut self) {
        (self.scan, self.is_mid_transaction) = (None, false);
        let mut state = self.stored.table.state();
        state.followers.retain(|other| other.as_ptr() != Arc::as_ptr(&self.cursor));
    }

    fn has_backlog(&mut self) -> bool {
        self.scan.is_some() || self.next() < self.first_live
    }

    fn is_cut_short(&self) -> bool {
        let is_over = self.script.has_ended();
        let state = self.stored.table.state();
        let is_at_rest = matches!(state.filling, Filling::Resting | Filling::Failed(_));
        is_over && is_at_rest && self.scan.is_none() && self.next() >= state.end
    }

    fn offset(&self) -> Option<u64> {
        Some(if self.scan.is_some() { 0 } else { self.next() + u64::from(self.has_scan) })
    }

    fn fingerprint(&self) -> Vec<u8> {
        let end = if self.stored.is_snapshot { self.first_live } else { 0 };
        [self.birth.to_le_bytes(), end.to_le_bytes()].concat()
    }

    fn check_fingerprint(&mut self, saved: &[u8]) -> Result<()> {
        let ([birth, end], []) = saved.as_chunks() else {
            return Err(crate::connectors::altered());
        };
        if u64::from_le_bytes(*birth) != self.birth {
            return Err(crate::connectors::altered());
        }
        // A snapshot ends where it did in its first run, however the table has grown since.
        if self.stored.is_snapshot {
            self.first_live = self.first_live.min(u64::from_le_bytes(*end));
        }
        Ok(())
    }

    fn resume(&mut self, offset: u64) -> Result<()> {
        let Some(next) = offset.checked_sub(u64::from(self.has_scan)) else { return Ok(()) };
        let state = self.stored.table.state();
        let is_in_file = next < state.end - state.recent.len() as u64;
        if next > state.end {
            return Err(crate::connectors::shrunk());
        } else if is_in_file && !self.stored.is_snapshot && state.file.entry(next)?.is_none() {
            return Err(Error::outside("it has changed since, and has not kept those changes"));
        }
        drop(state);
        self.scan = None;
        if !(self.stored.is_snapshot && self.has_scan) {
            self.cursor.next.store(next, SeqCst);
        }
        Ok(())
    }

    fn prerequisite(&self) -> Option<Prerequisite> {
        // A snapshot that has been read whole is never read again.
        if self.scan.is_some() || self.stored.is_snapshot && self.has_scan {
            return None;
        }
        let (stored, cursor, next) = (self.stored.clone(), Arc::clone(&self.cursor), self.next());
        Some(Box::new(move || {
            let mut state = stored.table.state();
            state.awaited = state.awaited.max(next);
            let writer =
                if state.file.header.end < next { state.checkpointed_writer.clone() } else { None };
            drop(state);
            writer.inspect(|wake| wake());
            let must_wait = |state: &mut State| {
                state.checkpointed_writer.is_some()
                    && state.file.header.end < next
                    && !cursor.is_lost.load(SeqCst)
            };
            let waited = stored.table.opened().saved.wait_while(stored.table.state(), must_wait);
            drop(waited.unwrap_or_else(PoisonError::into_inner));
            if cursor.is_lost.load(SeqCst) { Err(taken_back(&stored.name)) } else { Ok(()) }
        }))
    }

    fn commit(&mut self, offset: u64, _: bool) {
        let mut state = self.stored.table.state();
        if let Some(hold) = self.holder.as_ref().and_then(|job| state.holds.get_mut(job)) {
            *hold = offset.saturating_sub(1).max(*hold);
        }
    }
}

struct Piece {
    changes: Vec<RowChange>,
    is_scan: bool,
    types: Arc<[DataType]>,
    columns: Arc<[usize]>,
}

impl Chunk for Piece {
    fn decode(self: Box<Self>) -> Decoded {
        let rows = Batch::unpack(&self.types, self.changes.iter().map(|change| &change.row[..]));
        let weights = self.changes.iter().map(|change| if change.adds { 1 } else { -1 });
        let batch = crate::connectors::select(&rows, &self.columns).weighted(weights.collect());
        // The halves of an update are one record, by which a temporal join tells them from a deletion and an insertion.
        let (mut row_lines, mut lines, mut follows_retraction) = (Vec::new(), 0, false);
        for RowChange { adds, .. } in &self.changes {
            lines += u32::from(!(follows_retraction && *adds));
            row_lines.push(lines - 1);
            follows_retraction = !adds;
        }
        let (row_lines, is_unordered) = (Some(row_lines), self.is_scan);
        Decoded { batch, row_lines, lines: lines.into(), is_unordered, ..Decoded::default() }
    }
}
