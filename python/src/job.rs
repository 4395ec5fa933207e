//! Running queries.

use std::sync::Arc;
use std::time::Duration;

use arrow_pyarrow::PyArrowType;
use plimsoll::arrow_array::RecordBatch;
use plimsoll::arrow_schema::Schema;
use plimsoll::{Change, Event, Row};
use pyo3::prelude::*;
use serde_json::json;

use crate::Error;
use crate::guarded::{Guarded, Interruption};

/// The kind of each change, and their rows unless there are none.
type Changes = (Vec<&'static str>, Option<PyArrowType<RecordBatch>>);

/// Each value as text, or None for NULL.
type Texts = Vec<Option<String>>;

#[pyclass(frozen, weakref)]
pub struct Job {
    running: Guarded<Running>,
    #[pyo3(get)]
    is_bounded: bool,
}

struct Running {
    job: plimsoll::Job,
    /// Those that came while it was asked for its next changes.
    warnings: Vec<String>,
}

impl Running {
    /// There are none if nothing has changed within `seconds`, and None is the end.
    fn next_changes(&mut self, seconds: f64) -> plimsoll::Result<Option<Vec<Change>>> {
        match self.job.next_event(Some(Duration::from_secs_f64(seconds)))? {
            // A step repeats the error of a job that has failed.
            Event::Finished => return self.job.step().map(|_| None),
            Event::Changes(changes) => return Ok(Some(changes.iter().collect())),
            Event::Note(text) | Event::Warning(text) | Event::Printed { text, .. } => {
                self.warnings.push(text)
            }
            _ => {}
        }
        Ok(Some(Vec::new()))
    }
}

fn to_arrow(changes: &[Change]) -> plimsoll::Result<Changes> {
    let (kinds, rows): (Vec<_>, Vec<_>) =
        changes.iter().map(|change| (change.kind.symbol(), change.row.clone())).unzip();
    Ok((kinds, if rows.is_empty() { None } else { Some(PyArrowType(Row::to_arrow(&rows)?)) }))
}

impl Job {
    pub fn new(mut job: plimsoll::Job) -> Job {
        let interruption = Arc::<Interruption>::default();
        let reasons = Arc::clone(&interruption);
        job.stop_waiting_when(move || reasons.is_signalled() || reasons.is_wanted());
        Job {
            is_bounded: job.is_bounded(),
            running: Guarded::new(Running { job, warnings: Vec::new() }, interruption),
        }
    }

    fn with<R: Send>(
        &self,
        py: Python<'_>,
        work: impl Fn(&mut Running) -> plimsoll::Result<R> + Sync,
    ) -> PyResult<R> {
        if self.running.is_inherited() {
            return Err(Error::new_err("the job runs in the parent of this process"));
        }
        self.running.in_turns(py, work)
    }
}

#[pymethods]
impl Job {
    /// None for an INSERT.
    fn schema(&self, py: Python<'_>) -> PyResult<Option<PyArrowType<Schema>>> {
        self.with(py, |it| {
            Ok(it.job.arrow_schema().map(|schema| PyArrowType(Schema::clone(&schema))))
        })
    }

    fn final_batches(&self, py: Python<'_>) -> PyResult<Vec<PyArrowType<RecordBatch>>> {
        self.with(py, |it| Ok(it.job.final_arrow()?.into_iter().map(PyArrowType).collect()))
    }

    fn step(&self, py: Python<'_>, adds_to_table: bool) -> PyResult<Changes> {
        self.with(py, |it| {
            let changes = it.job.step()?;
            if adds_to_table {
                it.job.add_to_table(changes.iter().cloned());
            }
            to_arrow(&changes)
        })
    }

    fn next_changes(&self, py: Python<'_>, seconds: f64) -> PyResult<Option<Changes>> {
        self.with(py, |it| it.next_changes(seconds)?.as_deref().map(to_arrow).transpose())
    }

    /// Drops the next changes. False at its end.
    fn skip(&self, py: Python<'_>, seconds: f64) -> PyResult<bool> {
        self.with(py, |it| Ok(it.next_changes(seconds)?.is_some()))
    }

    /// Adds the next changes to its table. False at its end.
    fn follow(&self, py: Python<'_>, seconds: f64) -> PyResult<bool> {
        self.with(py, |it| {
            let Some(changes) = it.next_changes(seconds)? else { return Ok(false) };
            it.job.add_to_table(changes);
            Ok(true)
        })
    }

    /// The first rows of that table and its last ones, up to so many of each, and the number of all.
    fn table_so_far(&self, py: Python<'_>, at_each_end: usize) -> PyResult<(Vec<Texts>, usize)> {
        self.with(py, |it| {
            let mut rows = it.job.table_so_far();
            let count = rows.len();
            if count > 2 * at_each_end {
                rows.drain(at_each_end..count - at_each_end);
            }
            let texts = |row: &Row| row.texts().map(|text| text.map(String::from)).collect();
            Ok((rows.iter().map(texts).collect(), count))
        })
    }

    fn take_warnings(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        self.with(py, |it| Ok([std::mem::take(&mut it.warnings), it.job.take_warnings()].concat()))
    }

    /// Its status and the metrics of its operators, as JSON.
    fn figures(&self, py: Python<'_>) -> PyResult<String> {
        self.with(py, |it| {
            let operator = |it: plimsoll::Metrics| {
                json!({
                    "operator": it.operator, "rows_in": it.rows_in, "rows_out": it.rows_out, "seconds": it.time.as_secs_f64(),
                    "state_size": it.state_size, "watermark": it.watermark, "late_rows": it.late_rows,
                })
            };
            let (status, operators) = (it.job.status(), Vec::from_iter(it.job.metrics().into_iter().map(operator)));
            let status = json!({ "rows_read": status.rows_read, "watermark": status.watermark, "late_rows": status.late_rows });
            Ok(json!({ "status": status, "operators": operators }).to_string())
        })
    }

    /// Ends it in good order. What it has read still comes out.
    fn stop(&self, py: Python<'_>) -> PyResult<()> {
        self.with(py, |it| {
            it.job.stopper().stop();
            Ok(())
        })
    }

    fn close(&self, py: Python<'_>, waits: bool) {
        self.running.close(py, waits);
    }
}
