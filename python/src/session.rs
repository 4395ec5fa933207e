//! Sessions and their inputs.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use arrow_pyarrow::PyArrowType;
use plimsoll::Outcome;
use plimsoll::arrow_array::ffi_stream::RecordBatchStreamReader;
use plimsoll::arrow_array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use plimsoll::arrow_schema::Schema;
use pyo3::prelude::*;

use crate::functions;
use crate::guarded::{Guarded, Interruption};
use crate::job::Job;

#[pyclass(frozen, weakref)]
pub struct Session {
    session: Guarded<plimsoll::Session>,
    /// The processing time, once the program has set it.
    clock: Arc<AtomicI64>,
}

#[pymethods]
impl Session {
    #[new]
    fn new() -> Session {
        let (mut session, interruption) =
            (plimsoll::Session::new(), Arc::<Interruption>::default());
        let reasons = Arc::clone(&interruption);
        session.after_spill(|| mimalloc::collect(true));
        session.stop_waiting_when(move || reasons.is_signalled());
        functions::prepare(&mut session);
        Session { session: Guarded::new(session, interruption), clock: Arc::default() }
    }

    fn set(&self, py: Python<'_>, key: &str, value: &str) -> PyResult<Option<String>> {
        self.session.with(py, |session| session.set(key, value))
    }

    fn set_workers(&self, py: Python<'_>, workers: NonZeroUsize) -> PyResult<()> {
        self.session.with(py, |session| {
            session.set_workers(workers);
            Ok(())
        })
    }

    fn set_batch_size(&self, py: Python<'_>, rows: NonZeroUsize) -> PyResult<()> {
        self.session.with(py, |session| {
            session.set_batch_size(rows);
            Ok(())
        })
    }

    fn set_clock(&self, py: Python<'_>, millis: i64) -> PyResult<()> {
        let clock = Arc::clone(&self.clock);
        clock.store(millis, SeqCst);
        self.session.with(py, |session| {
            session.set_clock(move || clock.load(SeqCst));
            Ok(())
        })
    }

    /// The statements of a script, once all have been checked.
    fn check(&self, py: Python<'_>, script: &str) -> PyResult<Vec<Statement>> {
        self.session.with(py, |session| {
            let statements = plimsoll::Statement::parse_all("SQL", script)?;
            session.check(&statements)?;
            Ok(statements.into_iter().map(Statement).collect())
        })
    }

    /// Gives the statement's job or its note, if it has either.
    fn execute(
        &self,
        py: Python<'_>,
        statement: &Statement,
    ) -> PyResult<(Option<Job>, Option<String>)> {
        self.session.with(py, |session| {
            Ok(match session.execute(&statement.0)? {
                Outcome::Job(job) => (Some(Job::new(job)), None),
                Outcome::Note(text) | Outcome::Plan(text) => (None, Some(text)),
                _ => (None, None),
            })
        })
    }

    fn query(&self, py: Python<'_>, sql: &str) -> PyResult<Job> {
        self.session.with(py, |session| session.query(sql).map(Job::new))
    }

    /// The plan of each query of the script, as text and as JSON.
    fn explain(&self, py: Python<'_>, sql: &str) -> PyResult<Vec<(String, String)>> {
        self.session.with(py, |session| {
            let mut plans = Vec::new();
            for statement in plimsoll::Statement::parse_all("SQL", sql)? {
                if let Some(text) = session.explain(&statement)? {
                    plans.extend(session.explain_as_json(&statement)?.map(|json| (text, json)));
                }
            }
            Ok(plans)
        })
    }

    fn create_table(
        &self,
        py: Python<'_>,
        name: &str,
        declarations: &str,
        frame: PyArrowType<RecordBatchStreamReader>,
    ) -> PyResult<()> {
        // A stream may be made by Python code, so it is read under the GIL.
        let (schema, batches) = (frame.0.schema(), Vec::from_iter(frame.0));
        let reader = RecordBatchIterator::new(batches, schema);
        self.session.with(py, |session| session.create_arrow_table(name, declarations, reader))
    }

    fn create_input(
        &self,
        py: Python<'_>,
        name: &str,
        columns: &str,
        is_updating: bool,
    ) -> PyResult<Input> {
        let input = self.session.with(py, |session| match is_updating {
            true => session.create_updating_input(name, columns),
            false => session.create_input(name, columns),
        })?;
        Ok(Input(Guarded::new(input, Arc::default())))
    }

    fn register_function(
        &self,
        py: Python<'_>,
        name: &str,
        function: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        let function = functions::convert(function)?;
        self.session.with(py, |session| session.register_function(name, function))
    }

    /// The Arrow type of a SQL type, as the one field of a schema.
    fn arrow_type(&self, py: Python<'_>, sql_type: &str) -> PyResult<PyArrowType<Schema>> {
        let input = self
            .session
            .with(py, |_| plimsoll::Session::new().create_input("t", &format!("v {sql_type}")))?;
        Ok(PyArrowType(Schema::clone(&input.arrow_schema())))
    }

    fn close(&self, py: Python<'_>) {
        self.session.close(py, true);
    }
}

#[pyclass(frozen)]
pub struct Statement(plimsoll::Statement);

#[pyclass(frozen)]
pub struct Input(Guarded<plimsoll::Input>);

#[pymethods]
impl Input {
    fn schema(&self, py: Python<'_>) -> PyResult<PyArrowType<Schema>> {
        self.0.with(py, |input| Ok(PyArrowType(Schema::clone(&input.arrow_schema()))))
    }

    fn insert(&self, py: Python<'_>, batch: PyArrowType<RecordBatch>) -> PyResult<()> {
        self.0.with(py, |input| input.insert_arrow(&batch.0))
    }

    fn delete(&self, py: Python<'_>, batch: PyArrowType<RecordBatch>) -> PyResult<()> {
        self.0.with(py, |input| input.delete_arrow(&batch.0))
    }

    fn advance_watermark(&self, py: Python<'_>, millis: i64) -> PyResult<()> {
        self.0.with(py, |input| input.advance_watermark(millis))
    }

    fn close(&self, py: Python<'_>) {
        self.0.close(py, true);
    }
}
