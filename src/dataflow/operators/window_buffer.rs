//! The rows of each open window, for the operators that work on a window once it has closed.

use std::collections::BTreeMap;

use crate::dataflow::LateRows;
use crate::dataflow::saved::{Restoring, Saving};
use crate::dataflow::state::split_by;
use crate::error::Result;
use crate::plan::{Domain, Side, Windows};
use crate::types::Batch;

pub(super) struct WindowBuffer {
    windows: Windows,
    pub domain: Domain,
    late: LateRows,
    /// By the window's end: the changes on each input.
    pub open: BTreeMap<i64, [Vec<Batch>; 2]>,
    len: usize,
}

impl WindowBuffer {
    pub fn new(windows: Windows, domain: Domain, late: LateRows) -> Self {
        WindowBuffer { windows, domain, late, open: BTreeMap::new(), len: 0 }
    }

    /// Files each row under the `window_end` in its column `end`, and gives the windows touched.
    pub fn push(&mut self, input: Side, mut batch: Batch, end: usize) -> Vec<i64> {
        if self.domain == Domain::Event {
            batch = self.late.admit(batch, end, |end| self.windows.closes_at(end));
        }
        batch.marks = None;
        self.len += batch.len;
        let ends = batch.columns[end].ints();
        let file = |(end, rows): (i64, Batch)| {
            self.open.entry(end).or_default()[input].push(rows.compacted());
            end
        };
        split_by(&batch, |row| ends[row]).into_iter().map(file).collect()
    }

    /// Takes the first window, if it closes by `time`.
    pub fn pop(&mut self, time: i64) -> Option<[Vec<Batch>; 2]> {
        self.open
            .first_entry()
            .filter(|first| self.windows.closes_at(*first.key()) <= time)
            .map(|first| first.remove())
            .inspect(|sides| self.len -= count(sides))
    }

    /// Puts fewer rows in the place of those of a window's first input.
    pub fn replace(&mut self, end: i64, rows: Batch) {
        self.len += rows.len;
        self.len -= self.open.insert(end, [vec![rows], Vec::new()]).as_ref().map_or(0, count);
    }

    pub fn save(&self, out: &mut Saving) {
        for input in Side::BOTH {
            out.rows(input as u8, self.open.values().flat_map(|window| &window[input]));
        }
    }

    /// `ends` has the column of `window_end` for each input.
    pub fn restore(&mut self, from: &Restoring, ends: &[usize]) -> Result<()> {
        for (input, &end) in Side::BOTH.into_iter().zip(ends) {
            for rows in from.rows(input as u8, input, 0)? {
                self.push(input, rows, end);
            }
        }
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn awaited(&self) -> Option<i64> {
        self.open.keys().next().map(|end| self.windows.closes_at(*end))
    }

    pub fn timer(&self) -> Option<i64> {
        Some(self.awaited().filter(|_| self.domain == Domain::Processing)? + 1)
    }
}

fn count(sides: &[Vec<Batch>; 2]) -> usize {
    sides.iter().flatten().map(|batch| batch.len).sum()
}
