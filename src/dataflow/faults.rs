//! Finds the rows on which an expression or a sink fails, and either names the first or sets them all aside.
//!
//! Work is done on whole batches, and its errors do not say which row is at fault. So a batch that has failed is
//! halved until single rows are left. A batch without a fault costs nothing more.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use arrow_buffer::BooleanBuffer;

use super::relation::Step;
use crate::error::{Error, Result};
use crate::formats::{CHANGE_DETAIL, write_harmless, write_json};
use crate::sync::lock;
use crate::types::{Batch, Field, Origin, Zone};

/// An error shows no more bytes of its row.
const MOST_SHOWN: usize = 1000;

/// Says where a row came from, such as "bids.csv, line 7".
pub(crate) type Locate = Box<dyn Fn(Origin) -> Option<String> + Send + Sync>;

/// What the guards of a job share.
pub(crate) struct RowFaults {
    /// If not, the first such row ends the job.
    pub sets_aside: bool,
    zone: Zone,
    locate: Locate,
    account: Mutex<FaultAccount>,
}

#[derive(Default)]
pub(crate) struct FaultAccount {
    /// The rows on which an expression has failed, and those that a sink has refused.
    pub failed: FaultTally,
    pub refused: FaultTally,
    /// Those that nobody has taken from here yet.
    pub listed: Vec<FailedRow>,
}

#[derive(Clone, Default)]
pub(crate) struct FaultTally {
    pub count: u64,
    /// The least by origin and cause, so that it does not depend on which worker was faster.
    pub first: Option<FailedRow>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FailedRow {
    pub origin: Option<Origin>,
    pub cause: String,
    /// Its columns, as JSON.
    pub row: String,
    pub culprit: Culprit,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Culprit {
    Expression,
    Sink,
}

impl RowFaults {
    pub fn new(sets_aside: bool, zone: Zone, locate: Locate) -> Arc<RowFaults> {
        Arc::new(RowFaults { sets_aside, zone, locate, account: Mutex::default() })
    }

    pub fn account(&self) -> MutexGuard<'_, FaultAccount> {
        lock(&self.account)
    }

    pub fn place(&self, origin: Option<Origin>) -> Option<String> {
        (self.locate)(origin?)
    }
}

/// Stands before one operator or sink.
#[derive(Clone)]
pub(crate) struct RowGuard {
    faults: Arc<RowFaults>,
    /// Such as "the Project on line 3".
    title: Arc<str>,
    culprit: Culprit,
    /// Those of the rows' first columns, which are all that is shown.
    names: Arc<[String]>,
    /// Whether the origin in a row's marks is that of the record which has made it.
    trusts_origins: bool,
    /// Whether it drops the rows that fail without a word.
    pub(super) is_silent: bool,
}

/// A row of a batch, and why it cannot be dealt with.
pub(crate) struct Failure {
    pub row: usize,
    pub error: Error,
}

/// The first `most` of `len` rows that fail by themselves. `attempt` must have no effect.
pub(crate) fn failing_rows(
    len: usize,
    most: usize,
    attempt: &mut dyn FnMut(Range<usize>) -> Result<()>,
) -> Result<Vec<Failure>> {
    let (mut failures, mut suspects) = (Vec::new(), Vec::new());
    suspects.push(0..len);
    while failures.len() < most
        && let Some(rows) = suspects.pop()
    {
        match attempt(rows.clone()) {
            Ok(()) => {}
            Err(error) if !error.may_be_of_a_row() || rows.is_empty() => return Err(error),
            Err(error) if rows.len() == 1 => failures.push(Failure { row: rows.start, error }),
            Err(_) => {
                let middle = rows.start + rows.len() / 2;
                suspects.extend([middle..rows.end, rows.start..middle]);
            }
        }
    }
    Ok(failures)
}

/// Which of `len` rows are not among the `failures`.
pub(crate) fn sound_rows(len: usize, failures: &[Failure]) -> BooleanBuffer {
    let mut is_sound = vec![true; len];
    for failure in failures {
        is_sound[failure.row] = false;
    }
    is_sound.into()
}

impl RowGuard {
    pub fn new(
        faults: &Arc<RowFaults>,
        title: String,
        culprit: Culprit,
        fields: &[Field],
        trusts_origins: bool,
    ) -> RowGuard {
        // A reader of JSON would keep only one of two columns with one name, as the sides of a join may have.
        let mut names: Vec<String> = Vec::new();
        for field in fields {
            let numbered = (0..).map(|number| format!("{}{number}", field.name));
            names.extend(
                [field.name.clone()].into_iter().chain(numbered).find(|name| !names.contains(name)),
            );
        }
        let names = names.into();
        RowGuard {
            faults: Arc::clone(faults),
            title: title.into(),
            culprit,
            names,
            trusts_origins,
            is_silent: false,
        }
    }

    pub fn sets_aside(&self) -> bool {
        self.faults.sets_aside
    }

    /// For rows that have only these of its columns.
    pub(super) fn narrowed(&self, columns: &[usize]) -> RowGuard {
        let names = columns.iter().map(|&column| self.names[column].clone()).collect();
        RowGuard { names, ..self.clone() }
    }

    /// Does `work` on the batch, or on those of its rows that it does not fail on. It must have no effect if it fails.
    pub(super) fn run<T>(
        &self,
        mut batch: Batch,
        work: &mut dyn FnMut(Batch) -> Result<T>,
    ) -> Result<T> {
        loop {
            let error = match work(batch.clone()) {
                Ok(result) => return Ok(result),
                Err(error) => error,
            };
            let mut attempt =
                |rows: Range<usize>| work(batch.slice(rows.start, rows.len())).map(drop);
            batch = batch.filter(&self.sift(&batch, error, &mut attempt)?);
        }
    }

    pub(super) fn around(self, mut step: Step) -> Step {
        Box::new(move |batch, now, out| {
            let mut work = |batch| {
                let mut results = Vec::new();
                step(batch, now, &mut results).map(|()| results)
            };
            out.append(&mut self.run(batch, &mut work)?);
            Ok(())
        })
    }

    /// For a batch that has failed with `error`: sets its bad rows aside, and gives which are left. That is never all.
    pub fn sift(
        &self,
        batch: &Batch,
        error: Error,
        attempt: &mut dyn FnMut(Range<usize>) -> Result<()>,
    ) -> Result<BooleanBuffer> {
        if !error.may_be_of_a_row() {
            return Err(error);
        }
        let goes_on = self.faults.sets_aside || self.is_silent || batch.weights.is_some();
        let most = if goes_on { batch.len } else { 1 };
        let failures = failing_rows(batch.len, most, attempt)?;
        if failures.is_empty() {
            return Err(error);
        }
        let sound = sound_rows(batch.len, &failures);
        for Failure { row, error } in failures {
            self.set_aside(batch, row, error)?;
        }
        Ok(sound)
    }

    /// Fails with an error that names the row, unless the job sets such rows aside.
    #[cold]
    pub(super) fn set_aside(&self, batch: &Batch, row: usize, error: Error) -> Result<()> {
        if !error.may_be_of_a_row() {
            return Err(error);
        }
        // An expression fails on a retraction as it has on the insertion, which this run or an earlier has set aside.
        if self.is_silent || self.culprit == Culprit::Expression && batch.weight(row) <= 0 {
            return Ok(());
        }
        let origin = match &batch.marks {
            Some(marks) if self.trusts_origins => Some(Origin(marks.origins.get(row))),
            _ => None,
        };
        let shown: Vec<_> =
            (0..self.names.len()).filter(|&column| self.names[column] != CHANGE_DETAIL).collect();
        let (names, mut values) = (self.narrowed(&shown).names, String::new());
        write_json(&names, &batch.slice(row, 1).select(&shown), 0, &self.faults.zone, &mut values);
        if !self.faults.sets_aside {
            return Err(self.explain(error, origin, &values));
        }
        let cause = format!("{}: {}", self.title, error.message());
        let failed = FailedRow { origin, cause, row: values, culprit: self.culprit };
        let mut account = self.faults.account();
        let tally = match self.culprit {
            Culprit::Expression => &mut account.failed,
            Culprit::Sink => &mut account.refused,
        };
        tally.count += 1;
        if tally.first.as_ref().is_none_or(|first| failed < *first) {
            tally.first = Some(failed.clone());
        }
        account.listed.push(failed);
        Ok(())
    }

    fn explain(&self, mut error: Error, origin: Option<Origin>, values: &str) -> Error {
        if let Some(place) = self.faults.place(origin) {
            error = error.context(place);
        }
        if !self.names.is_empty() {
            let mut note = "the row has ".to_owned();
            write_harmless(&values[..values.floor_char_boundary(MOST_SHOWN)], &mut note);
            if values.len() > MOST_SHOWN {
                note += "...";
            }
            error = error.note(note);
        }
        error.help("'plimsoll.rejects.table', or `--rejects FILE` for `plimsoll run`, sets such rows aside, and lets the job go on")
    }
}
