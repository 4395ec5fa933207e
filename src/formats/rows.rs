//! Decoded records, with the lines that they stand on and what was wrong with them.

use std::collections::HashSet;

use arrow_buffer::BooleanBuffer;

use super::CHANGE_DETAIL;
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
#[derive(Clone)]
pub(crate) struct Fault {
    row: usize,
    pub line: u32,
    pub error: Error,
}

#[cfg(feature = "database")]
impl Fault {
    /// For input that has one row on each line.
    pub fn of_row(row: usize, error: Error) -> Fault {
        Fault { row, line: row as u32, error }
    }
}

#[derive(Default)]
pub(crate) struct Faults {
    /// Whether a field that cannot be read is NULL, as `ignore-parse-errors` has it.
    ignores: bool,
    /// Whether every fault is put into words. Unless faults are ignored, their rows are left out.
    lists: bool,
    pub first: Option<Fault>,
    /// Each fault, if reading goes on.
    places: Vec<Place>,
}

/// A line can hold several records, so it alone does not tell which is at fault.
struct Place {
    row: usize,
    line: u32,
    /// Whether it is the one entry of a record that has no row, so that `row` is another's.
    is_left_out: bool,
    /// Present if faults are listed.
    error: Option<Error>,
}

impl Faults {
    pub fn new(ignores: bool, lists: bool) -> Self {
        Faults { ignores, lists, ..Faults::default() }
    }

    /// Whether reading goes on after a fault.
    pub fn is_lenient(&self) -> bool {
        self.ignores || self.lists
    }

    /// Whether reading goes on without the row that is at fault.
    pub(super) fn drops_rows(&self) -> bool {
        self.lists && !self.ignores
    }

    /// Faults can be reported in any order. Those of one row and line count once.
    #[cold]
    pub fn report(&mut self, row: usize, line: u32, error: impl FnOnce() -> Error) {
        self.add(row, line, false, error);
    }

    /// For a record that gives no row, and would have become `row`. Each such report counts.
    #[cold]
    pub(super) fn report_left_out(&mut self, row: usize, line: u32, error: impl FnOnce() -> Error) {
        self.add(row, line, true, error);
    }

    fn add(&mut self, row: usize, line: u32, is_left_out: bool, error: impl FnOnce() -> Error) {
        let is_first =
            self.first.as_ref().is_none_or(|first| (row, line) < (first.row, first.line));
        let error = (is_first || self.lists).then(error);
        if is_first && let Some(error) = error.clone() {
            self.first = Some(Fault { row, line, error });
        }
        if self.is_lenient() {
            let error = if self.lists { error } else { None };
            self.places.push(Place { row, line, is_left_out, error });
        }
    }

    /// Moves each to the row and line that `place` gives for its own.
    pub fn relocate(&mut self, place: impl Fn(usize, u32) -> (usize, u32)) {
        let first = self.first.iter_mut().map(|fault| (&mut fault.row, &mut fault.line));
        let places = self.places.iter_mut().map(|place| (&mut place.row, &mut place.line));
        first.chain(places).for_each(|(row, line)| (*row, *line) = place(*row, *line));
    }

    /// Adds other faults among the same rows. One that stops the reading outranks those that do not.
    pub fn absorb(&mut self, mut other: Faults) {
        let rank = |it: &Faults| {
            it.first.as_ref().map_or((true, u32::MAX), |first| (it.is_lenient(), first.line))
        };
        if rank(&other) < rank(self) {
            std::mem::swap(self, &mut other);
        }
        self.places.append(&mut other.places);
    }

    /// Whether nothing after the faults so far will be used.
    pub(super) fn is_fatal(&self) -> bool {
        !self.is_lenient() && self.first.is_some()
    }

    /// How many records were at fault if reading went on, and each of them if they are listed.
    pub fn passed_over(mut self) -> (u64, Vec<Fault>) {
        self.keep_one_for_each_record();
        let listed = |Place { row, line, error, .. }| Some(Fault { row, line, error: error? });
        (self.places.len() as u64, self.places.into_iter().filter_map(listed).collect())
    }

    fn keep_one_for_each_record(&mut self) {
        let key = |place: &Place| (place.line, place.row, !place.is_left_out);
        self.places.sort_by_key(key);
        self.places.dedup_by(|later, earlier| !later.is_left_out && key(later) == key(earlier));
    }
}

pub(crate) fn line_of(row_lines: Option<&[u32]>, row: usize) -> u32 {
    row_lines.map_or(row as u32, |lines| lines[row])
}

pub(super) fn lacks_value(field: &Field) -> Error {
    Error::data(format!("column `{}` is NOT NULL, but has no value", field.name))
}

impl Rows {
    /// No rows and no columns, since the input cannot be read any further.
    pub fn failure(error: Error) -> Rows {
        let mut rows = Rows::default();
        rows.faults.report(0, 0, || error);
        rows
    }

    pub fn take_row_lines(&mut self) -> Vec<u32> {
        self.row_lines.take().unwrap_or_else(|| (0..self.batch.len as u32).collect())
    }

    /// The same rows with `count` lines before them.
    pub(super) fn after_lines(mut self, count: u32) -> Rows {
        if count > 0 {
            let mut row_lines = self.take_row_lines();
            self.faults.relocate(|row, line| (row, line + count));
            row_lines.iter_mut().for_each(|line| *line += count);
            self.row_lines = Some(row_lines);
            self.lines += u64::from(count);
        }
        self
    }

    /// Holds the columns to the NOT NULL of their `fields`, and then removes the rows that must
    /// not be used: those that break it if faults are ignored, else all from the first fault on.
    ///
    /// Where a field is named after [`CHANGE_DETAIL`], NOT NULL does not hold for a retraction, which
    /// may have only its key, or for a row with a detail, which its decoder has checked.
    pub fn enforce(&mut self, fields: &[Field]) {
        self.enforce_unless(fields, &|_, _| false);
    }

    /// Likewise, where `may_be_null` excuses the value at a row and a column.
    pub fn enforce_unless(&mut self, fields: &[Field], may_be_null: &dyn Fn(usize, usize) -> bool) {
        let detail = fields.iter().position(|field| field.name == CHANGE_DETAIL);
        let detail = detail.and_then(|at| self.batch.columns.get(at));
        let is_partial =
            |row| detail.is_some_and(|detail| self.batch.weight(row) < 0 || !detail.is_null(row));
        let mut keep: Option<BooleanBuffer> = None;
        for (index, (column, field)) in self.batch.columns.iter().zip(fields).enumerate() {
            if field.nullable {
                continue;
            }
            let Some(nulls) = column.nulls() else { continue };
            let sound = BooleanBuffer::collect_bool(nulls.len(), |row| {
                nulls.is_valid(row) || is_partial(row) || may_be_null(row, index)
            });
            for row in (!&sound).set_indices() {
                self.faults
                    .report(row, line_of(self.row_lines.as_deref(), row), || lacks_value(field));
            }
            keep = Some(keep.map_or(sound.clone(), |keep| &keep & &sound));
        }
        if let Some(fault) = self.faults.first.as_ref()
            && !self.faults.is_lenient()
        {
            self.batch = self.batch.slice(0, fault.row);
            self.row_lines.iter_mut().for_each(|lines| lines.truncate(fault.row));
        } else if let Some(keep) = keep {
            self.keep(&keep);
        }
    }

    pub fn keep(&mut self, keep: &BooleanBuffer) {
        let lines = self.take_row_lines();
        self.row_lines = Some(keep.set_indices().map(|row| lines[row]).collect());
        self.batch = self.batch.filter(keep);
    }

    /// Removes the rows that are at fault, if that is asked for.
    pub(super) fn without_rejects(mut self) -> Rows {
        if self.faults.drops_rows() && self.faults.first.is_some() {
            self.faults.keep_one_for_each_record();
            let mut faulty = HashSet::new();
            for place in self.faults.places.iter_mut().filter(|place| !place.is_left_out) {
                faulty.insert(place.row);
                place.is_left_out = true;
            }
            self.keep(&BooleanBuffer::collect_bool(self.batch.len, |row| !faulty.contains(&row)));
        }
        self
    }

    /// Joins the rows of one or more records, each of which then counts as one line.
    pub(super) fn one_line_each(records: impl Iterator<Item = Rows>) -> Rows {
        let (mut all, mut batches, mut row_lines) = (Rows::default(), Vec::new(), Vec::new());
        for (mut rows, line) in records.zip(0..) {
            if line == 0 {
                all.faults = Faults::new(rows.faults.ignores, rows.faults.lists);
            }
            rows.faults.relocate(|row, _| (row_lines.len() + row, line));
            // However much is wrong with a message or its key, that is to count once.
            rows.faults.places.iter_mut().for_each(|place| place.is_left_out = false);
            all.faults.absorb(rows.faults);
            row_lines.resize(row_lines.len() + rows.batch.len, line);
            batches.push(rows.batch);
            all.lines += 1;
        }
        Rows { batch: Batch::concat(&batches), row_lines: Some(row_lines), ..all }
    }
}
