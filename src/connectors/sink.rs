//! What the engine hands to anything that it writes.

use crate::error::Result;
use crate::types::Batch;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
/// What a change does to a table.
pub enum ChangeKind {
    /// `+I`: a new row.
    Insert,
    /// `-U`: a row that the next change replaces.
    UpdateBefore,
    /// `+U`: the row that replaces it.
    UpdateAfter,
    /// `-D`: a row that is gone.
    Delete,
}

impl ChangeKind {
    /// `+I`, `-U`, `+U` or `-D`.
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Insert => "+I",
            Self::UpdateBefore => "-U",
            Self::UpdateAfter => "+U",
            Self::Delete => "-D",
        }
    }

    /// Whether the row enters the table, as opposed to leaving it.
    pub fn adds(self) -> bool {
        matches!(self, Self::Insert | Self::UpdateAfter)
    }
}

/// Changes in their final order, one for each row of `rows`, which has no weights.
#[derive(Clone, Debug)]
pub(crate) struct Changelog {
    pub rows: Batch,
    /// Absent when all are inserts.
    pub kinds: Option<Vec<ChangeKind>>,
}

impl Changelog {
    pub fn kind(&self, row: usize) -> ChangeKind {
        self.kinds.as_ref().map_or(ChangeKind::Insert, |kinds| kinds[row])
    }
}

/// Receives the whole changelog of one query, in order, on one thread.
pub(crate) trait Writer: Send {
    fn write(&mut self, changes: &Changelog) -> Result<()>;

    /// Ends an epoch: what has been written should not linger in a buffer.
    fn flush(&mut self) -> Result<()>;

    /// Publishes what has been written, when the result is complete or the user stops the job.
    /// After an error the writer is dropped without this.
    fn finish(&mut self, is_complete: bool) -> Result<()>;
}
