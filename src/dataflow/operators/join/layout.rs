//! How the rows of a join's input lie in its arrangement.

use super::Joiner;
use crate::dataflow::arrangement::{PerRow, UpdateTime, Updates};
use crate::dataflow::hash::hash_rows;
use crate::dataflow::state::ColdRows;
use crate::plan::Side;
use crate::types::{Batch, DataType};

/// Two joins share the arrangement of an input if they lay it out alike.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(in crate::dataflow) struct InputLayout {
    width: usize,
    keys: Vec<usize>,
    /// The key columns in which a NULL matches nothing.
    strict: Vec<usize>,
    /// Present if rows with such a NULL are kept, since they give a result too: the input that they are of.
    keeps_unmatchable: Option<Side>,
    /// Whether a row may ever be taken out again.
    retracts: bool,
}

impl InputLayout {
    pub fn new(joiner: &Joiner, side: Side, retracts: bool) -> InputLayout {
        let has_unmatchable = joiner.kind.keeps_unmatched(side) && !joiner.strict[side].is_empty();
        InputLayout {
            width: joiner.types[side].len(),
            keys: joiner.keys[side].clone(),
            strict: joiner.strict[side].clone(),
            keeps_unmatchable: has_unmatchable.then_some(side),
            retracts,
        }
    }

    /// The changes of a batch that the join has any use for. Columns after the input's own go along.
    pub fn updates<T: UpdateTime>(&self, mut batch: Batch, time: T) -> Updates<T, i64> {
        if self.keeps_unmatchable.is_none()
            && let Some(matchable) = batch.without_nulls_in(&self.strict)
        {
            batch = batch.filter(matchable.inner());
        }
        let inserts_once = || (0..batch.len).all(|row| batch.weight(row) == 1);
        debug_assert!(self.retracts || inserts_once(), "an insert-only input has no weights");
        Updates {
            key_hashes: self.key_hashes(&batch),
            row_hashes: self.retracts.then(|| self.row_hashes(&batch)),
            times: PerRow::Same(time),
            weights: PerRow::of_batch(&batch),
            rows: Batch::new(batch.columns, batch.len),
        }
    }

    /// The place on disk of an input with these types. Under a TTL each row also has its time of expiry.
    pub fn cold_rows(&self, types: &[DataType], has_ttl: bool) -> ColdRows {
        let types = types.iter().cloned().chain(has_ttl.then_some(DataType::BigInt));
        ColdRows::new(types.collect(), self.retracts, has_ttl.then_some(self.width))
    }

    /// The hashes of the keys that can match anything.
    pub fn matchable_hashes(&self, batches: &[Batch]) -> Vec<u64> {
        let mut hashes = Vec::new();
        for batch in batches {
            let all = hash_rows(batch, self.keys.iter().copied());
            match batch.without_nulls_in(&self.strict) {
                Some(matchable) => hashes.extend(matchable.valid_indices().map(|row| all[row])),
                None => hashes.extend(all),
            }
        }
        hashes
    }

    pub fn key_hashes(&self, batch: &Batch) -> Vec<u64> {
        let mut hashes = hash_rows(batch, self.keys.iter().copied());
        // A key that matches nothing gets another hash on the right than on the left, so the two never meet.
        if self.keeps_unmatchable == Some(Side::Right)
            && let Some(matchable) = batch.without_nulls_in(&self.strict)
        {
            for row in (!matchable.inner()).set_indices() {
                hashes[row] ^= 1;
            }
        }
        hashes
    }

    pub fn row_hashes(&self, batch: &Batch) -> Vec<u64> {
        hash_rows(batch, 0..self.width)
    }
}
