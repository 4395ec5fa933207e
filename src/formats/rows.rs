//! Decoded records, with the lines that they stand on and what was wrong with them.

use arrow_buffer::BooleanBuffer;

use crate::error::Error;
use crate::types::{Batch, Field};

/// Lines are counted from 0 at the start of the run of records.
#[derive(Default)]
pub(crate) struct Rows {
    pub batch: Batch,
    /// The line on which each row starts. Absent when row `n` is on line `n`.
    pub row_lines: Option<Vec<u32>>,
    pub lines: u64,
    pub faults: Faults,
}

/// A fault in a row, or in a record that would have become that row.
pub(crate) struct Fault {
    row: usize,
    pub line: u32,
    pub error: Error,
}

#[derive(Default)]
pub(crate) struct Faults {
    /// Whether reading goes on after a fault, as `ignore-parse-errors` has it.
    pub lenient: bool,
    pub first: Option<Fault>,
    /// The row and line of each.
    places: Vec<(usize, u32)>,
}

impl Faults {
    pub(super) fn new(lenient: bool) -> Self {
        Faults { lenient, ..Faults::default() }
    }

    /// Faults can be reported in any order. Only the earliest is put into words.
    #[cold]
    pub(super) fn report(&mut self, row: usize, line: u32, error: impl FnOnce() -> Error) {
        if self.first.as_ref().is_none_or(|first| (row, line) < (first.row, first.line)) {
            self.first = Some(Fault { row, line, error: error() });
        }
        if self.lenient {
            self.places.push((row, line));
        }
    }

    /// Whether nothing after the faults so far will be used.
    pub(super) fn is_fatal(&self) -> bool {
        !self.lenient && self.first.is_some()
    }

    /// How many records were at fault, if reading went on.
    pub fn ignored(&mut self) -> u64 {
        self.places.sort_unstable();
        self.places.dedup();
        self.places.len() as u64
    }
}

pub(super) fn line_of(row_lines: Option<&[u32]>, row: usize) -> u32 {
    row_lines.map_or(row as u32, |lines| lines[row])
}

impl Rows {
    /// No rows and no columns, since the input cannot be read any further.
    pub(super) fn failure(error: Error) -> Rows {
        let mut rows = Rows::default();
        rows.faults.report(0, 0, || error);
        rows
    }

    fn take_row_lines(&mut self) -> Vec<u32> {
        self.row_lines.take().unwrap_or_else(|| (0..self.batch.len as u32).collect())
    }

    /// The same rows with `count` lines before them.
    pub(super) fn after_lines(mut self, count: u32) -> Rows {
        if count > 0 {
            let mut row_lines = self.take_row_lines();
            let first = self.faults.first.iter_mut().map(|fault| &mut fault.line);
            let places = self.faults.places.iter_mut().map(|(_, line)| line);
            row_lines.iter_mut().chain(first).chain(places).for_each(|line| *line += count);
            self.row_lines = Some(row_lines);
            self.lines += u64::from(count);
        }
        self
    }

    /// Holds the columns to the NOT NULL of their `fields`, and then removes the rows that must
    /// not be used: those that break it if faults are ignored, else all from the first fault on.
    pub fn enforce(&mut self, fields: &[Field]) {
        let mut keep: Option<BooleanBuffer> = None;
        for (column, field) in self.batch.columns.iter().zip(fields) {
            let Some(nulls) = column.nulls().filter(|_| !field.nullable) else { continue };
            for row in (!nulls.inner()).set_indices() {
                self.faults.report(row, line_of(self.row_lines.as_deref(), row), || {
                    Error::data(format!("column `{}` is NOT NULL, but has no value", field.name))
                });
            }
            keep = Some(keep.map_or(nulls.inner().clone(), |keep| &keep & nulls.inner()));
        }
        if let Some(fault) = self.faults.first.as_ref().filter(|_| !self.faults.lenient) {
            self.batch = self.batch.slice(0, fault.row);
            self.row_lines.iter_mut().for_each(|lines| lines.truncate(fault.row));
        } else if let Some(keep) = keep {
            let lines = self.take_row_lines();
            self.row_lines = Some(keep.set_indices().map(|row| lines[row]).collect());
            self.batch = self.batch.filter(&keep);
        }
    }
}
