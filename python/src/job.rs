//! Running queries.

use std::time::Duration;

use arrow_pyarrow::PyArrowType;
use plimsoll::arrow_array::RecordBatch;
use plimsoll::arrow_schema::Schema;
use plimsoll::{Change, Event, Row};
use pyo3::prelude::*;
use serde_json::json;

use crate::guarded::{Guarded, Interruption};

/// The kind of each change, and their rows unless there are none.
type Changes = (Vec<&'static str>, Option<PyArrowType<RecordBatch>>);

#[pyclass(frozen, weakref)]
pub struct Job(Guarded<Running>);

struct Running {
    job: plimsoll::Job,
    /// Those that came while it was asked for its next changes.
    warnings: Vec<String>,
}

fn to_changes(changes: impl Iterator<Item = Change>) -> plimsoll::Result<Changes> {
    let (kinds, rows): (Vec<_>, Vec<_>) =
        changes.map(|change| (change.kind.symbol(), change.row)).unzip();
    Ok((kinds, if rows.is_empty() { None } else { Some(PyArrowType(Row::to_arrow(&rows)?)) }))
}

impl Job {
    pub fn new(mut job: plimsoll::Job) -> Job {
        let interruption = Interruption::default();
        job.stop_waiting_when(interruption.check());
        Job(Guarded::new(Running { job, warnings: Vec::new() }, interruption))
    }
}

#[pymethods]
impl Job {
    /// None for an INSERT.
    fn schema(&self, py: Python<'_>) -> PyResult<Option<PyArrowType<Schema>>> {
        self.0.with(py, |it| {
            Ok(it.job.arrow_schema().map(|schema| PyArrowType(Schema::clone(&schema))))
        })
    }

    fn final_batches(&self, py: Python<'_>) -> PyResult<Vec<PyArrowType<RecordBatch>>> {
        self.0.with(py, |it| Ok(it.job.final_arrow()?.into_iter().map(PyArrowType).collect()))
    }

    fn step(&self, py: Python<'_>) -> PyResult<Changes> {
        self.0.with(py, |it| to_changes(it.job.step()?.into_iter()))
    }

    /// There are none if nothing has changed within `seconds`, and None is the end.
    fn next_changes(&self, py: Python<'_>, seconds: f64) -> PyResult<Option<Changes>> {
        self.0.with(py, |it| {
            match it.job.next_event(Some(Duration::from_secs_f64(seconds)))? {
                Event::Finished => return Ok(None),
                Event::Changes(changes) => return to_changes(changes.iter()).map(Some),
                Event::Note(text) | Event::Warning(text) | Event::Printed { text, .. } => {
                    it.warnings.push(text)
                }
                _ => {}
            }
            Ok(Some((Vec::new(), None)))
        })
    }

    fn take_warnings(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        self.0
            .with(py, |it| Ok([std::mem::take(&mut it.warnings), it.job.take_warnings()].concat()))
    }

    /// Its status and the metrics of its operators, as JSON.
    fn figures(&self, py: Python<'_>) -> PyResult<String> {
        self.0.with(py, |it| {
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
        self.0.with(py, |it| {
            it.job.stopper().stop();
            Ok(())
        })
    }

    fn close(&self, py: Python<'_>) {
        self.0.close(py);
    }
}
