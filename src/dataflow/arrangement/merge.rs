//! Merges several runs of insert-only rows in one pass, where a spine would copy each row once for each doubling.

use std::collections::VecDeque;

use differential_dataflow::trace::chunk::ChunkBatch;

use super::Run;
use super::chunk::{CHUNK_ROWS, Chunk, Storage};
use super::sort::by_key_hash;
use super::updates::Selection;

/// The rows of one run that have not been merged yet.
struct Input {
    chunks: VecDeque<Chunk<u64, i64>>,
    /// In the first chunk.
    next_row: usize,
}

/// Some consecutive rows of a chunk.
struct Stretch {
    chunk: Chunk<u64, i64>,
    start: usize,
    end: usize,
}

impl Input {
    /// Moves its rows with hashes up to `last_hash` to `stretches`.
    fn take_until(&mut self, last_hash: u64, stretches: &mut Vec<Stretch>) {
        while let Some(chunk) = self.chunks.front() {
            let end = chunk.updates().key_hashes.partition_point(|&hash| hash <= last_hash);
            stretches.push(Stretch { chunk: chunk.clone(), start: self.next_row, end });
            if end < chunk.updates().len() {
                self.next_row = end;
                return;
            }
            self.chunks.pop_front();
            self.next_row = 0;
        }
    }
}

/// The runs come oldest first, and the rows of a key stay in that order. It goes through about a chunk of each run at a
/// time, which fits the cache, and lets go of those chunks before it takes the next.
pub(super) fn merge_runs(runs: Vec<Run<u64, i64>>) -> Run<u64, i64> {
    let mut inputs = Vec::new();
    for run in runs {
        inputs.push(Input { chunks: run.chunks.iter().cloned().collect(), next_row: 0 });
    }
    let mut merged: Vec<Chunk<u64, i64>> = Vec::new();
    while let Some(longest) = inputs.iter().max_by_key(|input| input.chunks.len())
        && let Some(last_hash) = longest.chunks.front().map(Chunk::last_hash)
    {
        let mut stretches = Vec::new();
        // Only the last chunk of a run may be short, so a short one is filled up.
        if let Some(chunk) = merged.pop_if(|chunk| chunk.updates().len() < CHUNK_ROWS) {
            stretches.push(Stretch { start: 0, end: chunk.updates().len(), chunk });
        }
        for input in &mut inputs {
            input.take_until(last_hash, &mut stretches);
        }
        merge_stretches(&stretches, &mut merged);
    }
    Run::new(ChunkBatch::new(merged))
}

fn merge_stretches(stretches: &[Stretch], merged: &mut Vec<Chunk<u64, i64>>) {
    let sources: Vec<_> = stretches.iter().map(|stretch| stretch.chunk.updates()).collect();
    debug_assert!(sources.iter().all(|source| source.row_hashes.is_none()));
    let hashes: Vec<_> =
        stretches.iter().map(|it| &it.chunk.updates().key_hashes[it.start..it.end]).collect();
    for entries in by_key_hash(&hashes).chunks(CHUNK_ROWS) {
        let mut selection = Selection::with_capacity(entries.len());
        for entry in entries {
            let (source, row) = entry.pick();
            selection.push((source, stretches[source].start + row));
        }
        merged.push(Chunk::new(selection.gather(&sources), Storage::Kept));
    }
}

#[cfg(test)]
mod tests {
    use differential_dataflow::trace::chunk::is_graded;

    use super::*;
    use crate::dataflow::arrangement::{Changes, NO_TIME, sort_into_run};
    use crate::types::{Batch, Column, DataType};

    #[test]
    fn the_rows_of_a_key_stay_in_the_order_of_their_arrival() {
        let mut random = fastrand::Rng::with_seed(1);
        for keys in [1, 3, 5000, u64::MAX] {
            let (mut runs, mut expected) = (Vec::new(), Vec::new());
            for rows in [9000, 1, 20_000, CHUNK_ROWS, 300] {
                let numbers: Vec<_> = (expected.len() as i64..).take(rows).collect();
                let hashes: Vec<_> = (0..rows).map(|_| random.u64(..keys)).collect();
                expected.extend(hashes.iter().copied().zip(numbers.iter().copied()));
                let batch =
                    Batch::new(vec![Column::from_ints(DataType::BigInt, numbers, None)], rows);
                let changes =
                    Changes { row_hashes: None, ..Changes::of_changes(batch, hashes, NO_TIME) };
                runs.extend(sort_into_run(&[changes], Storage::Kept));
            }
            expected.sort();

            let (merged, mut found) = (merge_runs(runs), Vec::new());
            for updates in merged.chunks.iter().map(Chunk::updates) {
                let numbers = updates.rows.columns[0].ints().iter().copied();
                found.extend(updates.key_hashes.iter().copied().zip(numbers));
            }
            assert!(found == expected, "{keys} keys");
            assert!(is_graded(&merged.chunks));
        }
    }
}
