//! The writers of jobs that fill a stored table, one for each kind of [`WrittenBy`].

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::changes::Transaction;
use super::read::Stored;
use super::{Delta, Receipt, StoredTable, WrittenBy, wake_followers};
use crate::connectors::{Changelog, Recovery, Sink, SinkContext, Writer};
use crate::error::{Error, Result};
use crate::sync::lock;
use crate::types::Blob;

/// With this much in memory that the file lacks, a writer does not wait for the time of its next checkpoint.
const MOST_UNSAVED_BYTES: usize = 24 << 20;

impl Sink for Stored {
    fn accepts_updates(&self) -> bool {
        self.table.layout.is_updating
    }

    fn is_upsert(&self) -> bool {
        self.table.layout.is_updating && self.has_primary_key
    }

    fn is_transactional(&self) -> bool {
        true
    }

    fn kind_of_saved(&self) -> &'static str {
        "stored table"
    }

    fn stored_table(&self) -> Option<&Arc<StoredTable>> {
        Some(&self.table)
    }

    fn open(&self, context: &SinkContext) -> Result<Vec<Box<dyn Writer>>> {
        let (table, pending) = (Arc::clone(&self.table), Transaction::default());
        Ok(vec![match table.layout.writer {
            WrittenBy::Clients => Box::new(Inserter::open(table, context)?),
            WrittenBy::Stream => Box::new(Maintainer::open(table, context)?),
            WrittenBy::Batches => Box::new(Replacer { table, pending }),
        }])
    }
}

/// None if the job's checkpoints are not kept.
fn resumable(context: &SinkContext) -> Option<&Recovery> {
    if context.is_resumable { context.recovery.as_ref() } else { None }
}

fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    postcard::to_stdvec(value).map_err(Error::internal)
}

fn decode<T: DeserializeOwned>(Blob(bytes): &Blob) -> Result<T> {
    postcard::from_bytes(bytes)
        .map_err(|cause| Error::data(format!("the checkpoint's rows cannot be read: {cause}")))
}

/// Writes to a table that others write too. Nobody could take its rows back, so they show with each checkpoint.
struct Inserter {
    table: Arc<StoredTable>,
    pending: Transaction,
    /// Its name on its receipts, if the job may resume.
    id: Option<String>,
    /// For a stream without checkpoints, whose rows would otherwise never show.
    commits_each_epoch: bool,
}

impl Inserter {
    fn open(table: Arc<StoredTable>, context: &SinkContext) -> Result<Inserter> {
        let mut inserter = Inserter {
            table,
            pending: Transaction::default(),
            id: resumable(context).map(|it| it.id.clone()),
            commits_each_epoch: context.recovery.is_none() && !context.is_bounded,
        };
        if let Some(Recovery { prepared, is_committed: false, is_inherited: false, .. }) =
            &context.recovery
        {
            inserter.commit(prepared)?;
        }
        Ok(inserter)
    }
}

impl Writer for Inserter {
    fn write(&mut self, changes: &Changelog) -> Result<()> {
        self.pending.add(&self.table, &changes.signed());
        Ok(())
    }

    fn end_epoch(&mut self) -> Result<()> {
        if !self.commits_each_epoch {
            return Ok(());
        }
        let _statements = lock(&self.table.statements);
        self.table.commit_transaction(std::mem::take(&mut self.pending), None)
    }

    fn prepare(&mut self, token: u64) -> Result<Vec<u8>> {
        if self.pending.is_empty() {
            return Ok(Vec::new());
        }
        encode(&(token, std::mem::take(&mut self.pending)))
    }

    fn commit(&mut self, prepared: &[Blob]) -> Result<()> {
        for blob in prepared {
            let (token, transaction) = decode(blob)?;
            let receipt = self.id.clone().map(|writer| Receipt { writer, token });
            let _statements = lock(&self.table.statements);
            self.table.commit_transaction(transaction, receipt.as_ref())?;
        }
        Ok(())
    }

    fn wants_checkpoint(&self) -> bool {
        self.pending.bytes > MOST_UNSAVED_BYTES
    }
}

/// Keeps a materialized table current. Each epoch shows at once, and each checkpoint holds what the file lacks.
struct Maintainer {
    table: Arc<StoredTable>,
    pending: Transaction,
    is_resumable: bool,
}

impl Maintainer {
    fn open(table: Arc<StoredTable>, context: &SinkContext) -> Result<Maintainer> {
        let recovery = resumable(context);
        if let Some(recovery) = recovery {
            let delta: Option<Delta> = recovery.prepared.first().map(decode).transpose()?;
            table.catch_up_with(&delta.unwrap_or_default())?;
            table.state().checkpointed_writer = Some(Arc::clone(&context.waker));
        }
        Ok(Maintainer { table, pending: Transaction::default(), is_resumable: recovery.is_some() })
    }
}

impl Writer for Maintainer {
    fn write(&mut self, changes: &Changelog) -> Result<()> {
        self.pending.add(&self.table, &changes.signed());
        Ok(())
    }

    fn end_epoch(&mut self) -> Result<()> {
        if !self.pending.is_empty() {
            self.table.publish(std::mem::take(&mut self.pending))?;
        }
        if !self.is_resumable && self.table.state().unsaved_bytes > MOST_UNSAVED_BYTES {
            self.table.prepare();
            self.table.save_prepared()?;
        }
        Ok(())
    }

    fn prepare(&mut self, _: u64) -> Result<Vec<u8>> {
        if !self.is_resumable {
            return Ok(Vec::new());
        }
        self.end_epoch()?;
        encode(&self.table.prepare())
    }

    fn commit(&mut self, _: &[Blob]) -> Result<()> {
        self.table.save_prepared()
    }

    fn wants_checkpoint(&self) -> bool {
        let state = self.table.state();
        let covered = state.prepared.as_ref().map_or(state.file.header.end, |delta| delta.end);
        self.is_resumable && (state.unsaved_bytes > MOST_UNSAVED_BYTES || state.awaited > covered)
    }
}

impl Drop for Maintainer {
    /// After a fault, the job's next run begins at its checkpoint, and so must the table.
    fn drop(&mut self) {
        if self.is_resumable {
            self.table.rewind();
        }
    }
}

impl StoredTable {
    /// Sets apart all that the file lacks.
    fn prepare(&self) -> Arc<Delta> {
        let mut state = self.state();
        assert!(state.prepared.is_none(), "a checkpoint is committed before the next is taken");
        let (start, end) = (state.file.header.end, state.end);
        let first_wanted = start.max(self.first_kept(&state));
        let entries = state.recent.iter().filter(|it| it.number >= first_wanted).cloned().collect();
        let slots = std::mem::take(&mut state.unsaved);
        state.unsaved_bytes = 0;
        Arc::clone(state.prepared.insert(Arc::new(Delta { start, end, slots, entries })))
    }

    fn save_prepared(&self) -> Result<()> {
        let _writing = lock(&self.opened().writing);
        let Some(delta) = self.state().prepared.clone() else { return Ok(()) };
        let file = if delta.end > delta.start { Some(self.save(&delta, None)?) } else { None };
        let mut state = self.state();
        state.prepared = None;
        if let Some(file) = file {
            state.file = file;
        }
        let end = state.end;
        self.announce(state, &[], end);
        self.opened().saved.notify_all();
        Ok(())
    }

    /// Brings the file to the checkpoint that holds `delta`, which a crash may have kept from it.
    fn catch_up_with(&self, delta: &Delta) -> Result<()> {
        let _writing = lock(&self.opened().writing);
        let end = self.state().file.header.end;
        if end == delta.end {
            return Ok(());
        } else if end != delta.start {
            return Err(Error::data("the table's rows are not those of its job's checkpoint")
                .help("ALTER MATERIALIZED TABLE .. REFRESH computes it anew"));
        }
        let file = self.save(delta, None)?;
        let mut state = self.state();
        state.file = file;
        self.announce(state, &delta.entries, delta.end);
        Ok(())
    }

    /// Takes back all that the file lacks.
    fn rewind(&self) {
        let _writing = lock(&self.opened().writing);
        let mut state = self.state();
        let end = state.file.header.end;
        (state.prepared, state.checkpointed_writer, state.awaited) = (None, None, 0);
        (state.unsaved, state.unsaved_bytes) = Default::default();
        while let Some(entry) = state.recent.pop_back_if(|entry| entry.number >= end) {
            state.recent_bytes -= entry.bytes();
        }
        if state.end > end {
            state.rewinds += 1;
        }
        state.end = end;
        for cursor in state.followers.iter().filter_map(std::sync::Weak::upgrade) {
            cursor.is_lost.fetch_or(cursor.next.load(SeqCst) > end, SeqCst);
        }
        self.opened().saved.notify_all();
        wake_followers(state);
    }
}

/// Replaces all rows of a table when its batch job has ended.
struct Replacer {
    table: Arc<StoredTable>,
    pending: Transaction,
}

impl Writer for Replacer {
    fn write(&mut self, changes: &Changelog) -> Result<()> {
        self.pending.add(&self.table, &changes.signed());
        Ok(())
    }

    fn finish(&mut self, is_complete: bool) -> Result<()> {
        if is_complete { self.table.replace(std::mem::take(&mut self.pending)) } else { Ok(()) }
    }
}
