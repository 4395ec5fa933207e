//! Changes in the form in which they leave the engine, for a sink or for the caller.

use crate::types::Batch;

/// What a change does to a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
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
    /// In the order of their numbers.
    pub(crate) const ALL: [ChangeKind; 4] =
        [Self::Insert, Self::UpdateBefore, Self::UpdateAfter, Self::Delete];

    /// What SQL calls it.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Insert => "INSERT",
            Self::UpdateBefore => "UPDATE_BEFORE",
            Self::UpdateAfter => "UPDATE_AFTER",
            Self::Delete => "DELETE",
        }
    }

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
    /// The rows, of which those that leave the table have negative weight.
    pub fn signed(&self) -> Batch {
        let sign = |kind: &ChangeKind| if kind.adds() { 1 } else { -1 };
        self.rows.clone().weighted(self.kinds.iter().flatten().map(sign).collect())
    }

    pub fn take(&self, rows: &[u32]) -> Changelog {
        let kinds =
            self.kinds.as_ref().map(|kinds| rows.iter().map(|&row| kinds[row as usize]).collect());
        Changelog { rows: self.rows.take(rows), kinds }
    }

    /// The numbers of the rows that no later one with the same key follows.
    #[cfg(any(feature = "database", feature = "iceberg"))]
    pub fn last_of_each_key(&self, key: &[usize]) -> Vec<u32> {
        let keys = self.rows.pack_columns(key);
        let last: foldhash::HashMap<&[u8], u32> = keys.iter().zip(0..).collect();
        (0..self.rows.len as u32).filter(|&row| last[keys.get(row as usize)] == row).collect()
    }

    pub fn slice(&self, rows: std::ops::Range<usize>) -> Changelog {
        let kinds = self.kinds.as_ref().map(|kinds| kinds[rows.clone()].to_vec());
        Changelog { rows: self.rows.slice(rows.start, rows.len()), kinds }
    }

    pub fn kind(&self, row: usize) -> ChangeKind {
        self.kinds.as_ref().map_or(ChangeKind::Insert, |kinds| kinds[row])
    }
}
