//! The rows of each open window, for the operators that work on a window once it has closed.
//!
//! A window that has been spilled is given a few keys at a time. A checkpoint saves the rows in memory whole.

use std::collections::{BTreeMap, BTreeSet};

use super::window_rows::{Found, WindowRows};
use crate::dataflow::LateRows;
use crate::dataflow::disk::{Scan, order_of_time};
use crate::dataflow::operator::PIECE;
use crate::dataflow::saved::{Restoring, Saving};
use crate::dataflow::state::{Container, TableVisitor, split_by};
use crate::error::Result;
use crate::plan::{Domain, Side, Windows};
use crate::types::Batch;

/// The table of a checkpoint that says which windows are on disk. Those before it have the rows of each input.
const COLD_WINDOWS: u8 = 2;

/// The changes of a window on each input.
pub(super) type Changes = [Vec<Batch>; 2];

pub(super) struct WindowBuffer {
    windows: Windows,
    pub domain: Domain,
    late: LateRows,
    inputs: Vec<WindowRows>,
    /// By the window's end.
    pub open: BTreeMap<i64, Changes>,
    len: usize,
    /// The ends of the windows that have rows on disk.
    cold: BTreeSet<i64>,
    closing: Option<Closing>,
}

/// A window on disk that is being given.
struct Closing {
    end: i64,
    /// One for each input.
    scans: Vec<Scan>,
}

impl WindowBuffer {
    pub fn new(windows: Windows, domain: Domain, late: LateRows, inputs: Vec<WindowRows>) -> Self {
        let (open, cold) = Default::default();
        WindowBuffer { windows, domain, late, inputs, open, len: 0, cold, closing: None }
    }

    /// Files each row under its `window_end`, and gives the windows touched.
    pub fn push(&mut self, input: Side, mut batch: Batch) -> Vec<i64> {
        let end = self.inputs[input as usize].end;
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

    fn first_end(&self) -> Option<i64> {
        self.open.keys().next().into_iter().chain(self.cold.first()).min().copied()
    }

    /// Takes the first window if it closes by `time`, or all the rows of some of its keys.
    pub fn pop(&mut self, time: i64) -> Result<Option<Changes>> {
        loop {
            if let Some(changes) = self.next_keys()? {
                return Ok(Some(changes));
            }
            let Some(end) = self.first_end().filter(|&end| self.windows.closes_at(end) <= time)
            else {
                return Ok(None);
            };
            let changes = self.open.remove(&end).unwrap_or_default();
            self.len -= count(&changes);
            if !self.cold.remove(&end) {
                return Ok(Some(changes));
            }
            let mut scans = Vec::new();
            for (input, batches) in self.inputs.iter_mut().zip(changes) {
                input.add(batches)?;
                scans.extend(input.table.scans(&[order_of_time(end)], None)?);
            }
            self.closing = Some(Closing { end, scans });
        }
    }

    /// The next keys of the window that is being given from disk.
    fn next_keys(&mut self) -> Result<Option<Changes>> {
        let Some(Closing { end, scans }) = &mut self.closing else { return Ok(None) };
        let (mut found, order) = ([Found::default(), Found::default()], order_of_time(*end));
        while found.iter().map(|found| found.rows.len()).sum::<usize>() < PIECE
            && let Some(hash) = scans.iter().filter_map(|scan| scan.peek_hash(order)).min()
        {
            for (scan, found) in scans.iter_mut().zip(&mut found) {
                while scan.peek_hash(order) == Some(hash) {
                    scan.step(&mut |entry| found.add(entry))?;
                }
            }
        }
        let mut changes = Changes::default();
        for ((input, found), batches) in self.inputs.iter().zip(found).zip(&mut changes) {
            *batches = input.unpack(found)?;
        }
        if count(&changes) > 0 {
            return Ok(Some(changes));
        }
        self.inputs.iter_mut().for_each(|input| input.table.expire(*end));
        self.closing = None;
        Ok(None)
    }

    /// Puts fewer rows in the place of those of a window's first input that are in memory.
    pub fn replace(&mut self, end: i64, rows: Batch) {
        self.len += rows.len;
        self.len -= self.open.insert(end, [vec![rows], Vec::new()]).as_ref().map_or(0, count);
    }

    pub fn save(&self, out: &mut Saving) {
        for input in Side::BOTH {
            out.rows(input as u8, self.open.values().flat_map(|window| &window[input]));
        }
        out.common(COLD_WINDOWS, &self.cold);
    }

    pub fn len(&self) -> usize {
        self.len + self.inputs.iter().map(|input| input.table.cold_entries()).sum::<usize>()
    }

    pub fn awaited(&self) -> Option<i64> {
        self.first_end().map(|end| self.windows.closes_at(end))
    }

    pub fn timer(&self) -> Option<i64> {
        match self.domain {
            Domain::Processing => Some(self.awaited()? + 1),
            Domain::Event => None,
        }
    }
}

impl Container for WindowBuffer {
    fn tables(&mut self, visit: TableVisitor) -> Result<()> {
        self.inputs.iter_mut().try_for_each(|input| visit(&mut input.table))
    }

    fn bytes(&self) -> usize {
        let bytes = |batches: &Vec<Batch>| match batches.iter().find(|batch| batch.len > 0) {
            Some(first) => {
                first.bytes() / first.len * batches.iter().map(|batch| batch.len).sum::<usize>()
            }
            None => 0,
        };
        self.open.values().flatten().map(bytes).sum()
    }

    fn write_changes(&mut self) -> Result<()> {
        Ok(())
    }

    fn spill(&mut self) -> Result<()> {
        let mut all = Changes::default();
        for (end, changes) in std::mem::take(&mut self.open) {
            self.cold.insert(end);
            all.iter_mut().zip(changes).for_each(|(all, batches)| all.extend(batches));
        }
        self.len = 0;
        self.inputs.iter_mut().zip(all).try_for_each(|(input, batches)| input.add(batches))
    }

    fn resume(&mut self, from: &Restoring, _: u8) -> Result<()> {
        for input in Side::BOTH.into_iter().take(self.inputs.len()) {
            for rows in from.rows(input as u8, input, 0)? {
                self.push(input, rows);
            }
        }
        self.cold.extend(from.common::<Vec<i64>>(COLD_WINDOWS)?.concat());
        Ok(())
    }
}

fn count(changes: &Changes) -> usize {
    changes.iter().flatten().map(|batch| batch.len).sum()
}
