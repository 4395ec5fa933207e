//! Holds rows until a watermark passes them, and gives them out in order.

use serde::{Deserialize, Serialize};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use crate::types::{Batch, NO_WATERMARK, SortKey};

/// Each batch is kept as a sorted run, so that a release costs only what it releases.
pub(in crate::dataflow) struct TimeOrder {
    /// The column that says at which watermark a row is due.
    due: usize,
    /// The order among rows that are due together; after it, that of arrival.
    ties: Vec<SortKey>,
    /// By the time of their first row, and their number.
    runs: BTreeMap<(i64, u64), Batch>,
    arrivals: u64,
    len: usize,
}

impl TimeOrder {
    pub fn new(due: usize, ties: &[SortKey]) -> Self {
        TimeOrder { due, ties: ties.to_vec(), runs: BTreeMap::new(), arrivals: 0, len: 0 }
    }

    fn by_time(&self, batch: Batch) -> Batch {
        let times = batch.columns[self.due].ints();
        if times.is_sorted() {
            return batch;
        }
        let mut order: Vec<_> = times.iter().copied().zip(0_u32..).collect();
        order.sort_by_key(|(time, _)| *time);
        batch.take(&order.into_iter().map(|(_, row)| row).collect::<Vec<_>>())
    }

    pub fn push(&mut self, batch: Batch) {
        if batch.len > 0 {
            self.len += batch.len;
            let run = self.by_time(batch).compacted();
            self.runs.insert((run.columns[self.due].ints()[0], self.arrivals), run);
            self.arrivals += 1;
        }
    }

    pub fn extend(&mut self, batches: Vec<Batch>) {
        batches.into_iter().for_each(|batch| self.push(batch));
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// In the order of their arrival.
    pub fn batches(&self) -> impl Iterator<Item = &Batch> {
        let mut runs: Vec<_> = self.runs.iter().collect();
        runs.sort_by_key(|((_, number), _)| *number);
        runs.into_iter().map(|(_, run)| run)
    }

    /// When the first row is due.
    pub fn first(&self) -> Option<i64> {
        self.runs.keys().next().map(|(time, _)| *time)
    }

    /// The rows that are due at `watermark`, if there are any.
    pub fn release(&mut self, watermark: i64) -> Option<Batch> {
        let mut parts = Vec::new();
        while let Some(entry) = self.runs.first_entry().filter(|entry| entry.key().0 <= watermark) {
            let ((_, number), run) = entry.remove_entry();
            let times = run.columns[self.due].ints();
            let count = times.partition_point(|&time| time <= watermark);
            if let Some(&next) = times.get(count) {
                // A copy once most of it is gone, so that a straggler does not keep its whole batch.
                let rest = match run.len - count < count {
                    true => {
                        run.take(&(count as u32..run.len as u32).collect::<Vec<_>>()).compacted()
                    }
                    false => run.slice(count, run.len - count),
                };
                self.runs.insert((next, number), rest);
            }
            self.len -= count;
            parts.push((number, run.slice(0, count)));
        }
        parts.sort_by_key(|(number, _)| *number);
        let parts: Vec<_> = parts.into_iter().map(|(_, part)| part).collect();
        let all = Some(Batch::concat(&parts)).filter(|all| all.len > 0)?;
        let keys = [&[SortKey::new(self.due, false)], &self.ties[..]].concat();
        Some(if self.ties.is_empty() { self.by_time(all) } else { SortKey::sort(&keys, &all) })
    }
}

/// Follows what Flink would have emitted of one key, with a watermark after every row, so that a
/// row behind the watermark is kept exactly if Flink would keep it. Rows come in source order.
#[derive(Serialize, Deserialize)]
pub(in crate::dataflow) struct Emitted {
    /// The time of the last row that has left.
    last: i64,
    /// When each of the others will leave, and its time.
    waiting: BinaryHeap<Reverse<(i64, i64)>>,
}

impl Default for Emitted {
    fn default() -> Self {
        Emitted { last: NO_WATERMARK, waiting: BinaryHeap::new() }
    }
}

impl Emitted {
    /// The watermark at which the row is due; None if it is late. One that is behind the watermark
    /// leaves when that next moves.
    pub fn admit(&mut self, time: i64, watermark: i64) -> Option<i64> {
        while let Some(&Reverse((_, time))) =
            self.waiting.peek().filter(|next| next.0.0 <= watermark)
        {
            self.last = time;
            self.waiting.pop();
        }
        let due = time.max(watermark.saturating_add(1));
        (time > self.last).then(|| {
            self.waiting.push(Reverse((due, time)));
            due
        })
    }
}
