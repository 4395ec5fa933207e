//! Functions written in Python. `plimsoll/functions.py` has made each into one on Arrow batches.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use arrow_pyarrow::PyArrowType;
use plimsoll::arrow_array::{ArrayRef, RecordBatch, make_array};
use plimsoll::{BatchAggregate, BoxError, Function, Session};
use pyo3::call::PyCallArgs;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::exit::{InterpreterUse, as_python_thread};
use crate::guarded::IS_WORKER;

/// Until the process has a function in Python, no worker needs the interpreter, or has to wait for the GIL.
static HAS_FUNCTIONS: AtomicBool = AtomicBool::new(false);

/// Readies the workers for functions in Python, and lets `CREATE FUNCTION .. LANGUAGE PYTHON` import one.
pub fn prepare(session: &mut Session) {
    session.around_workers(run_worker);
    session.load_python_with(|identifier, settings| {
        with_gil(|py| {
            convert(&py.import("plimsoll.loading")?.call_method1("load", (identifier, settings))?)
        })
    });
}

/// Gives a worker one thread state of Python for its whole life. Otherwise each call would make one, which takes time, and
/// starts `threading.local` afresh.
fn run_worker(work: &mut (dyn FnMut() + Send)) {
    if HAS_FUNCTIONS.load(SeqCst) {
        IS_WORKER.set(true);
        as_python_thread(work);
    } else {
        work();
    }
}

/// Of a `plimsoll.Function`.
pub fn convert(function: &Bound<'_, PyAny>) -> PyResult<Function> {
    HAS_FUNCTIONS.store(true, SeqCst);
    let text = |name: &str| function.getattr(name)?.extract::<String>();
    let (parameters, result, body) =
        (text("parameters")?, text("result")?, function.clone().unbind());
    if text("kind")? == "aggregate" {
        let merges = function.getattr("merges")?.extract()?;
        return Ok(Function::aggregate_on_batches(
            &parameters,
            &result,
            Aggregate { body, merges },
        ));
    }
    let compute = move |rows: &RecordBatch| {
        // A whole batch would cross as a stream, which takes more calls of pyarrow.
        let columns = Vec::from_iter(rows.columns().iter().map(|it| PyArrowType(it.to_data())));
        with_gil(|py| array_of(body.bind(py), "compute", (columns, rows.num_rows())))
    };
    let converted = match &*text("kind")? {
        "table" => Function::table_on_batches(&parameters, &result, compute),
        _ => Function::scalar_on_batches(&parameters, &result, compute),
    };
    Ok(if function.getattr("deterministic")?.extract()? {
        converted
    } else {
        converted.non_deterministic()
    })
}

/// An exception becomes an error with its traceback.
fn with_gil<T>(work: impl FnOnce(Python<'_>) -> PyResult<T>) -> Result<T, BoxError> {
    let in_use = InterpreterUse::begin();
    if in_use.is_too_late() {
        return Err("the interpreter is exiting".into());
    }
    let was_worker = IS_WORKER.replace(true);
    let outcome = Python::attach(|py| {
        work(py).map_err(|exception| {
            let traceback = exception.traceback(py).and_then(|traceback| traceback.format().ok());
            format!("{exception}\n{}", traceback.unwrap_or_default()).trim_end().into()
        })
    });
    IS_WORKER.set(was_worker);
    outcome
}

/// Calls a method that gives an array.
fn array_of<'py>(
    body: &Bound<'py, PyAny>,
    method: &str,
    arguments: impl PyCallArgs<'py>,
) -> PyResult<ArrayRef> {
    let PyArrowType(data) = body.call_method1(method, arguments)?.extract()?;
    Ok(make_array(data))
}

struct Aggregate {
    body: Py<PyAny>,
    merges: bool,
}

impl BatchAggregate for Aggregate {
    fn fold(&self, states: &[&[u8]], rows: &RecordBatch) -> Result<Vec<u8>, BoxError> {
        with_gil(|py| {
            let states = Vec::from_iter(states.iter().map(|state| PyBytes::new(py, state)));
            self.body.bind(py).call_method1("fold", (states, PyArrowType(rows.clone())))?.extract()
        })
    }

    fn result(&self, state: &[u8]) -> Result<ArrayRef, BoxError> {
        with_gil(|py| array_of(self.body.bind(py), "value", (PyBytes::new(py, state),)))
    }

    fn merges(&self) -> bool {
        self.merges
    }
}
