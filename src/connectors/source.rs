//! What the engine asks of anything that it reads.
//!
//! A partition is cut into chunks one after another, which is cheap; the chunks are then decoded
//! by all workers at once.

use std::sync::Arc;
use std::time::Duration;

use crate::error::{Error, Result};
use crate::types::Batch;

/// Tells the engine, from any thread, that a waiting partition has become ready.
pub(crate) type Waker = Arc<dyn Fn() + Send + Sync>;

/// An ordered run of rows with a watermark of its own, such as one file.
pub(crate) trait Partition: Send {
    /// What messages call it, such as a path.
    fn name(&self) -> String;

    /// Never blocks.
    fn readiness(&mut self) -> Readiness;

    /// The next whole records: at most `most_records`, and few enough to stay in a core's cache.
    /// None when nothing is ready or the partition has ended. It never waits for input to arrive.
    fn next_chunk(&mut self, most_records: Option<usize>) -> Result<Option<Box<dyn Chunk>>>;

    /// The first record, without consuming it, if it can be had without waiting.
    fn peek(&mut self) -> Result<Option<Box<dyn Chunk>>> {
        Ok(None)
    }

    /// How much has been read, and how much there is, in bytes or in rows, if that is known.
    fn progress(&self) -> Option<(u64, u64)> {
        None
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Readiness {
    Ready,
    /// Nothing yet. The partition calls its [`Waker`] when that changes.
    Waiting,
    /// Nothing for this long, as with a rate limit.
    After(Duration),
    /// Every chunk has been handed out.
    Ended,
}

/// Whole records, not yet decoded.
pub(crate) trait Chunk: Send {
    fn decode(self: Box<Self>) -> Decoded;
}

/// Lines are counted from 0 at the start of the chunk, which does not know its place in the file.
#[derive(Default)]
pub(crate) struct Decoded {
    /// The columns that were asked for, with weights if the format has updates. An update is a
    /// retraction and then an insertion.
    pub batch: Batch,
    /// The line on which each row starts. Absent when row `n` is on line `n`.
    pub row_lines: Option<Vec<u32>>,
    /// How many lines the chunk covers.
    pub lines: u64,
    /// The record that could not be read, and its line. `batch` holds the rows before it. The
    /// message names the column and the value; the engine adds the partition and the line.
    pub fault: Option<(u32, Error)>,
    /// How many records were skipped, or had a field set to NULL, by `ignore-parse-errors`.
    pub ignored: u64,
    /// The first of those, in the form of `fault`.
    pub first_ignored: Option<(u32, Error)>,
}
