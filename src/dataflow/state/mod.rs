//! The containers in which operators keep their state.

mod bag;
mod cached;
mod container;
mod keyed;
mod keys;
pub(super) mod ranked;
mod repeater;
pub(super) mod sorted_rows;
mod sorter;
mod time_order;
mod timer_index;
mod timers;
mod write_back;

pub(super) use bag::ColdRows;
pub(super) use cached::{Cached, Memory, estimate_bytes};
pub(super) use container::{Container, Containers, TableVisitor};
pub(super) use keyed::{Codec, Keyed};
pub(super) use keys::Keys;
pub(super) use repeater::Repeater;
pub(super) use sorter::Sorter;
pub(super) use time_order::{Emitted, TimeOrder};
pub(super) use timers::Timers;

use super::operator::PIECE;
use crate::types::Batch;

/// A loop that reads memory at random asks for what it will need this many steps later, which is about as long as
/// memory takes to answer.
pub(super) const AHEAD: usize = 16;

/// How many places in memory are fetched together.
pub(super) const STRIDE: usize = 256;

/// Brings into the cache what `reads` are read from. In a loop that does nothing else the waits for memory
/// overlap, where the work that needs them would wait for each in turn.
#[inline(always)]
pub(super) fn fetch_all(reads: impl Iterator<Item = i64>) {
    std::hint::black_box(reads.fold(0, |a, b| a ^ b));
}

/// Adds up the weights of equal rows, and drops those that cancel. Rows stay in the order in which
/// each first appeared.
pub(super) fn consolidate(batches: &[Batch]) -> Batch {
    let all = Batch { marks: None, ..Batch::concat(batches) };
    let (mut keys, mut sums) = (Keys::with_capacity(all.len), Vec::<(u32, i64)>::new());
    for (id, row) in keys.intern_all(&all.pack()).into_iter().zip(0..) {
        let id = id as usize;
        if id == sums.len() {
            sums.push((row, 0));
        }
        sums[id].1 += all.weight(row as usize);
    }
    let (rows, weights): (Vec<_>, Vec<_>) = sums.into_iter().filter(|(_, sum)| *sum != 0).unzip();
    all.take(&rows).weighted(weights)
}

/// The table that changes add up to, with a row for each copy. If nothing is retracted, that is
/// the rows as they came.
pub(super) fn table_of(batches: &[Batch]) -> Batch {
    if batches.iter().all(|batch| batch.weights.is_none()) {
        Batch::concat(batches)
    } else {
        repeated(&consolidate(batches))
    }
}

/// Each inserted row as often as its weight says.
pub(super) fn repeated(batch: &Batch) -> Batch {
    let Some(weights) = &batch.weights else { return batch.clone() };
    let rows = weights
        .iter()
        .zip(0..)
        .flat_map(|(&weight, row)| std::iter::repeat_n(row, weight.max(0) as usize));
    Batch { weights: None, ..batch.take(&rows.collect::<Vec<_>>()) }
}

/// Cuts rows into runs that can be sorted when memory is short, since sorting takes a few times that of its rows.
pub(super) fn in_runs(batches: Vec<Batch>) -> Vec<Vec<Batch>> {
    const RUN_BYTES: usize = 8 << 20;
    let (mut runs, mut bytes) = (Vec::<Vec<Batch>>::new(), 0);
    for piece in batches.iter().flat_map(|batch| batch.pieces(PIECE)) {
        bytes += piece.bytes();
        match runs.last_mut() {
            Some(run) if bytes <= RUN_BYTES => run.push(piece),
            _ => {
                bytes = piece.bytes();
                runs.push(vec![piece]);
            }
        }
    }
    runs
}

/// Groups the rows of a batch by a value that is mostly the same from one row to the next.
pub(super) fn split_by<K: Ord + Copy>(batch: &Batch, key: impl Fn(usize) -> K) -> Vec<(K, Batch)> {
    if batch.len > 0 && (1..batch.len).all(|row| key(row) == key(0)) {
        return vec![(key(0), batch.clone())];
    }
    let mut parts = std::collections::BTreeMap::<K, Vec<u32>>::new();
    let mut start = 0;
    while start < batch.len {
        let value = key(start);
        let end = (start..batch.len).find(|&row| key(row) != value).unwrap_or(batch.len);
        parts.entry(value).or_default().extend(start as u32..end as u32);
        start = end;
    }
    let part =
        |rows: Vec<u32>| if rows.len() == batch.len { batch.clone() } else { batch.take(&rows) };
    parts.into_iter().map(|(value, rows)| (value, part(rows))).collect()
}
