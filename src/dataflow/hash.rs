//! The hash of a row's key, which decides the worker that owns the row and its place in an arrangement.
//!
//! It is the same in every process and on every machine. Rows with equal [packed](Rows) keys have equal hashes.

use twox_hash::XxHash3_64;

use crate::types::{Batch, Column, Data, Rows, Value, is_inline};

/// 2⁶⁴ divided by the golden ratio. Its products spread consecutive numbers evenly over the high bits.
pub(super) const GOLDEN: u64 = 0x9E37_79B9_7F4A_7C15;

/// A NULL is hashed as this integer, which is unlikely to be a key as well.
pub(super) const NULL_AS_INTEGER: i64 = 0x5851_F42D_4C95_7F2D;

/// Folds the two halves of a product together, so that every bit of it counts.
#[inline(always)]
pub(super) fn fold(a: u64, b: u64) -> u64 {
    let product = u128::from(a) * u128::from(b);
    product as u64 ^ (product >> 64) as u64
}

#[inline(always)]
fn mix(hash: u64, word: u64) -> u64 {
    fold(hash ^ word, GOLDEN).wrapping_mul(GOLDEN)
}

#[inline(always)]
fn word_of_pair(pair: u128) -> u64 {
    mix(GOLDEN, (pair >> 64) as u64) ^ pair as u64
}

/// A hash of these columns for each row.
pub(super) fn hash_rows(batch: &Batch, columns: impl IntoIterator<Item = usize>) -> Vec<u64> {
    let mut hashes = vec![0; batch.len];
    for column in columns {
        add_column(&mut hashes, &batch.columns[column]);
    }
    hashes
}

fn add_column(hashes: &mut [u64], column: &Column) {
    let nulls = column.nulls();
    if let (Data::Int(array), None) = (&column.data, nulls) {
        for (hash, &number) in hashes.iter_mut().zip(array.values()) {
            *hash = mix(*hash, number as u64);
        }
        return;
    }
    let mut packed = Vec::new();
    let mut word_of_value = |value: &Value| {
        packed.clear();
        Rows::pack_value(value, &mut packed);
        XxHash3_64::oneshot(&packed)
    };
    let mut words_of_truth = [0; 2];
    if let Data::Bool(_) = column.data {
        words_of_truth = [false, true].map(|truth| word_of_value(&Value::Bool(truth)));
    }
    for (row, hash) in hashes.iter_mut().enumerate() {
        let word = match &column.data {
            _ if nulls.is_some_and(|nulls| nulls.is_null(row)) => NULL_AS_INTEGER as u64,
            Data::Bool(array) => words_of_truth[usize::from(array.values().value(row))],
            Data::Int(array) => array.values()[row] as u64,
            Data::Wide(array) => word_of_pair(array.values()[row] as u128),
            Data::Text(array) if is_inline(array.views()[row]) => word_of_pair(array.views()[row]),
            Data::Text(array) => XxHash3_64::oneshot(array.value(row).as_bytes()),
            _ => word_of_value(&column.value(row)),
        };
        *hash = mix(*hash, word);
    }
}

/// Each worker owns one range of the hashes.
#[inline]
pub(super) fn owner(hash: u64, workers: usize) -> usize {
    (((hash >> 32) * workers as u64) >> 32) as usize
}

/// The high halves of the hashes that a worker owns.
pub(super) fn owned_hashes(worker: usize, workers: usize) -> std::ops::Range<u64> {
    let first_of = |worker: usize| ((worker as u64) << 32).div_ceil(workers as u64);
    first_of(worker)..first_of(worker + 1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::DataType;

    #[test]
    fn hashes_never_change() {
        let types = [DataType::BigInt, DataType::STRING, DataType::Decimal(9, 2), DataType::Double];
        let row = |text: &str| [7.into(), text.into(), Value::Decimal(-5), 0.5.into()];
        let rows = [row("tea"), row("a text too long for its view"), [const { Value::Null }; 4]];
        assert_eq!(
            hash_rows(&Batch::from_rows(&types, &rows), 0..4),
            [6373728628806822408, 3791531512117836118, 8477858809865191490]
        );
    }

    #[test]
    fn a_truth_value_is_hashed_by_its_packed_form() {
        let batch = Batch::from_rows(&[DataType::Boolean], &[[false.into()], [true.into()]]);
        let packed = batch.pack();
        let wanted: Vec<_> = packed.iter().map(|row| mix(0, XxHash3_64::oneshot(row))).collect();
        assert_eq!(hash_rows(&batch, [0]), wanted);
    }

    #[test]
    fn a_worker_owns_its_range_of_hashes() {
        for (worker, workers) in [(0, 1), (0, 3), (1, 3), (2, 3), (5, 7)] {
            let range = owned_hashes(worker, workers);
            assert_eq!(owner(range.start << 32, workers), worker);
            assert_eq!(owner((range.end << 32).wrapping_sub(1), workers), worker);
        }
    }

    #[test]
    fn similar_keys_are_spread_over_the_workers() {
        let rows: Vec<_> = (0..4000).map(|n| [Value::Int(n), format!("key {n}").into()]).collect();
        let batch = Batch::from_rows(&[DataType::BigInt, DataType::STRING], &rows);
        for column in 0..2 {
            let mut owned = [0; 4];
            for hash in hash_rows(&batch, [column]) {
                owned[owner(hash, 4)] += 1;
            }
            assert!(owned.iter().all(|rows| (850..1150).contains(rows)), "{owned:?}");
        }
    }
}
