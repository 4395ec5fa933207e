//! What the engine hands to anything that it writes.

use std::ops::Range;

use super::{Changelog, Console, StoredTable, Waker};
use crate::error::Result;
use crate::sync::StopCheck;
use crate::types::{Blob, DataType};

/// So many rows are encoded at a time. Their bytes should stay in the cache until they are written.
pub(crate) const PIECE_ROWS: usize = 2048;

pub(crate) trait Sink: Send + Sync {
    fn accepts_updates(&self) -> bool;

    /// Whether it holds one row for each primary key, which a deletion of any row removes.
    fn is_upsert(&self) -> bool {
        false
    }

    fn wants_rows(&self) -> bool {
        true
    }

    /// Whether what it is given ends with the process, and is read by later jobs.
    fn is_in_memory(&self) -> bool {
        false
    }

    fn stored_table(&self) -> Option<&std::sync::Arc<StoredTable>> {
        None
    }

    fn reads_watermark(&self) -> bool {
        false
    }

    /// The metadata columns that it writes, by their places among all those, each with its type.
    fn metadata(&self) -> Vec<(usize, DataType)> {
        Vec::new()
    }

    /// Whether, with checkpoints, nothing that it is given shows before the checkpoint that holds it.
    fn is_transactional(&self) -> bool {
        false
    }

    /// Names the sinks that understand what its writer [prepares](Writer::prepare). Checkpoints hold this word.
    fn kind_of_saved(&self) -> &'static str {
        ""
    }

    /// What a source that misses it may wait for: see [`Script`](super::Script).
    fn creates(&self) -> Vec<String> {
        Vec::new()
    }

    /// Which workers write which rows of a result that `is_updating`, or only grows.
    fn spread(&self, _is_updating: bool) -> Spread {
        Spread::Gathered
    }

    /// A writer for each of the context's workers, or none unless it [wants rows](Self::wants_rows). Those have the
    /// physical columns, and then the metadata.
    fn open(&self, context: &SinkContext) -> Result<Vec<Box<dyn Writer>>>;
}

/// How the rows of a result are dealt out to the writers of its sink.
#[derive(Clone, PartialEq)]
pub(crate) enum Spread {
    /// The first worker writes all, in their order.
    Gathered,
    /// Rows that agree in these columns are written by one worker, in their order.
    ByKey(Vec<usize>),
    /// The rows of one partition of a source, or of one worker's part of an operator, keep their order.
    #[cfg_attr(not(feature = "kafka"), expect(dead_code, reason = "only Kafka asks for it"))]
    ByOrigin,
    /// Likewise, but the chunks of a partition are dealt out in turn. Small batches go to one worker of each
    /// process, so that a small result is one file.
    Evenly,
}

/// What a job gives its sinks.
#[derive(Clone)]
pub(crate) struct SinkContext {
    /// The workers of this process that write, and how many write in all. The first of all also publishes.
    pub workers: Range<usize>,
    pub all_workers: usize,
    pub console: Console,
    /// Has the job ask again whether a writer [wants a checkpoint](Writer::wants_checkpoint).
    pub waker: Waker,
    /// Whether the job has been told to stop, so that nothing should be waited for without end.
    #[cfg_attr(not(feature = "kafka"), expect(dead_code, reason = "only Kafka makes a job wait"))]
    pub is_stopping: StopCheck,
    /// Present if the job takes checkpoints.
    pub recovery: Option<Recovery>,
    /// Whether those are kept, so that a later run can take up what this one leaves.
    pub is_resumable: bool,
    /// Whether the job ends by itself.
    pub is_bounded: bool,
    /// Whether it goes on after a row has been refused: see [`Writer::check`].
    pub sets_aside: bool,
}

/// Where a sink stood at the last checkpoint.
#[derive(Clone)]
pub(crate) struct Recovery {
    /// The same in every run of this output of this job.
    pub id: String,
    #[cfg_attr(not(feature = "kafka"), expect(dead_code, reason = "only Kafka has transactions"))]
    pub checkpoint: u64,
    /// What each [`Writer::prepare`] gave, and whether [`Writer::commit`] is known to have followed.
    pub prepared: Vec<Blob>,
    pub is_committed: bool,
    /// Whether that is the work of the job whose savepoint this one starts from. That job may still be running.
    pub is_inherited: bool,
    /// Fails if another process has taken the job over, as one can whose state is in an object store.
    pub check_owner: std::sync::Arc<dyn Fn() -> Result<()> + Send + Sync>,
}

/// Receives one worker's share of the changelog of a query, in order.
///
/// For each checkpoint, and at the end of a job, every writer [prepares](Self::prepare) what it has written. The writer
/// of the first worker then [commits](Self::commit) for all.
pub(crate) trait Writer: Send {
    fn write(&mut self, changes: &Changelog) -> Result<()>;

    /// Fails if there is a row that it cannot take, and writes nothing. In a job that sets such rows aside, a
    /// [`write`](Self::write) of at most [`PIECE_ROWS`] that fails for one of them must write nothing either.
    fn check(&mut self, _changes: &Changelog) -> Result<()> {
        Ok(())
    }

    /// Ends an epoch, or a turn of one with many rows, at this watermark and processing time. What has been
    /// written should not linger in a buffer.
    fn flush(&mut self, _watermark: i64, _now: i64) -> Result<()> {
        Ok(())
    }

    /// Follows the last [`flush`](Self::flush) of an epoch.
    fn end_epoch(&mut self) -> Result<()> {
        Ok(())
    }

    /// The processing time at which it wants to be flushed, even if no rows come.
    fn timer(&self) -> Option<i64> {
        None
    }

    /// Comes before the last [`prepare`](Self::prepare), when the result is complete or the user stops the job.
    /// After an error the writer is dropped without this.
    fn finish(&mut self, _is_complete: bool) -> Result<()> {
        Ok(())
    }

    /// Makes what has been written safe, and gives what it takes to publish that, in this run or the next.
    /// The token tells the checkpoint from others that get its number and never become current.
    fn prepare(&mut self, _token: u64) -> Result<Vec<u8>> {
        Ok(Vec::new())
    }

    /// Publishes what all writers have `prepared`, once the checkpoint that holds it is current. Rows may have been
    /// written since, which belong to the next. Given nothing, it sees to what is left of the last run's checkpoint.
    fn commit(&mut self, _prepared: &[Blob]) -> Result<()> {
        Ok(())
    }

    /// Whether it holds so much that a checkpoint should not wait for its time.
    fn wants_checkpoint(&self) -> bool {
        false
    }
}
