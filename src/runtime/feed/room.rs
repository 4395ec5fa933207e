//! How much input one epoch takes.
//!
//! A source cuts its chunks by their bytes, but state grows by rows, and is spilled only between epochs. So under a
//! small memory limit, chunks of short records are cut by their rows too. That goes by the chunks of earlier epochs alone,
//! so it is the same on every run. The first epoch in which a scan's chunks are longer than ever can still be too large.

use crate::runtime::RunOptions;

/// Enough for waiting at the end of an epoch to cost little, and few enough to stay in the cache.
const CHUNKS_PER_WORKER: usize = 5;

/// An epoch has one row for so many bytes of the memory limit. A short record makes about 200 bytes of state and of results
/// on their way, so an epoch adds about a tenth of the limit.
const LIMIT_BYTES_PER_ROW: usize = 2048;

/// Shorter chunks would cost much time, and save no memory to speak of.
const LEAST_CHUNK_ROWS: usize = 1024;

/// What is assumed of a scan that has given no row yet.
const UNKNOWN_CHUNK_ROWS: usize = 65_536;

/// What an epoch may still take.
pub(super) enum Room {
    /// The program has set the batch size.
    Rows { left: usize, per_chunk: usize },
    Chunks {
        left: usize,
        /// The most rows that the memory limit allows a chunk.
        allowed_rows: usize,
        /// For each scan, the rows of its longest chunk so far.
        longest: Vec<usize>,
    },
}

impl Room {
    /// That of an epoch that has no chunk yet.
    pub fn new(options: &RunOptions, memory_limit: usize, longest: Vec<usize>) -> Room {
        if let Some(rows) = options.batch_size {
            return Room::Rows { left: rows, per_chunk: rows.div_ceil(options.workers) };
        }
        let chunks = CHUNKS_PER_WORKER * options.workers;
        let allowed_rows = LEAST_CHUNK_ROWS.max(memory_limit / LIMIT_BYTES_PER_ROW / chunks);
        Room::Chunks { left: chunks, allowed_rows, longest }
    }

    pub fn close(&mut self) {
        let (Room::Rows { left, .. } | Room::Chunks { left, .. }) = self;
        *left = 0;
    }

    pub fn is_left(&self) -> bool {
        let (Room::Rows { left, .. } | Room::Chunks { left, .. }) = self;
        *left > 0
    }

    /// Counts a chunk of a scan, and gives how many rows that may have. None leaves it to the source.
    pub fn take(&mut self, scan: usize) -> Option<usize> {
        match self {
            Room::Rows { left, per_chunk } => {
                let rows = (*per_chunk).min(*left);
                *left -= rows;
                Some(rows)
            }
            Room::Chunks { left, allowed_rows, longest } if longest[scan] == 0 => {
                // Given a number of rows, some sources would make a longer chunk than they do of themselves.
                *left = left.saturating_sub(UNKNOWN_CHUNK_ROWS.div_ceil(*allowed_rows));
                None
            }
            Room::Chunks { left, allowed_rows, longest } => {
                *left = left.saturating_sub(1);
                if longest[scan] >= *allowed_rows { Some(*allowed_rows) } else { None }
            }
        }
    }
}
