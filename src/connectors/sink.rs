//! What the engine hands to anything that it writes.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::{Changelog, Console};
use crate::error::{Error, Result};
use crate::types::DataType;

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

    /// None unless it [wants rows](Self::wants_rows). They have the physical columns, and then the metadata.
    fn open(&self, context: &SinkContext) -> Result<Option<Box<dyn Writer>>>;
}

/// What a job gives its sinks.
#[derive(Clone)]
pub(crate) struct SinkContext {
    pub console: Console,
    /// Whether the job has been told to stop, so that nothing should be waited for without end.
    #[cfg_attr(not(feature = "kafka"), expect(dead_code, reason = "only Kafka makes a job wait"))]
    pub is_stopping: Arc<dyn Fn() -> bool + Send + Sync>,
    /// Present if the job takes checkpoints.
    pub recovery: Option<Recovery>,
    /// Whether those are kept, so that a later run can take up what this one leaves.
    pub is_resumable: bool,
    /// Whether the job ends by itself.
    pub is_bounded: bool,
}

/// Where a sink stood at the last checkpoint.
#[derive(Clone)]
pub(crate) struct Recovery {
    /// The same in every run of this output of this job.
    pub id: String,
    #[cfg_attr(not(feature = "kafka"), expect(dead_code, reason = "only Kafka has transactions"))]
    pub checkpoint: u64,
    /// What [`Writer::prepare`] gave, and whether [`Writer::commit`] is known to have followed.
    pub saved: Option<Vec<u8>>,
    pub is_committed: bool,
}

impl Recovery {
    pub(super) fn saved<T: DeserializeOwned + Default>(&self) -> Result<T> {
        let saved = self.saved.as_deref().map(postcard::from_bytes).transpose();
        saved
            .map(Option::unwrap_or_default)
            .map_err(|_| Error::data("the checkpoint is of another kind of sink"))
    }
}

/// Makes the names in a folder last through a loss of power.
pub(crate) fn sync_folder(folder: &Path) -> io::Result<()> {
    // Elsewhere a folder cannot be opened.
    if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) }
}

/// Receives the whole changelog of one query, in order, on one thread.
pub(crate) trait Writer: Send {
    fn write(&mut self, changes: &Changelog) -> Result<()>;

    /// Ends an epoch, or a turn of one with many rows, at this watermark and processing time. What has been
    /// written should not linger in a buffer.
    fn flush(&mut self, _watermark: i64, _now: i64) -> Result<()> {
        Ok(())
    }

    /// The processing time at which it wants to be flushed, even if no rows come.
    fn timer(&self) -> Option<i64> {
        None
    }

    /// Publishes what has been written, when the result is complete or the user stops the job.
    /// After an error the writer is dropped without this. With checkpoints, a last one follows.
    fn finish(&mut self, _is_complete: bool) -> Result<()> {
        Ok(())
    }

    /// Before a checkpoint: makes what has been written safe, and gives what recovery needs to publish it.
    fn prepare(&mut self) -> Result<Vec<u8>> {
        Ok(Vec::new())
    }

    /// After a checkpoint: publishes what has been prepared, in this run or the last. Rows may have been written
    /// since, which belong to the next checkpoint.
    fn commit(&mut self) -> Result<()> {
        Ok(())
    }

    /// Whether it holds so much that a checkpoint should not wait for its time.
    fn wants_checkpoint(&self) -> bool {
        false
    }
}
