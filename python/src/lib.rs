//! The native part of the Python package. All rows cross as Arrow, and `plimsoll/` makes Python values of them.
//!
//! A worker takes the GIL to call a function. So whatever waits for a worker, dropping a job included, lets go of the GIL first.

mod exit;
mod functions;
mod guarded;
mod job;
mod session;

#[path = "../../src/bin/plimsoll/main.rs"]
#[expect(dead_code, reason = "its `main` is that of the plain binary")]
mod command;

use std::ffi::OsString;
use std::process::ExitCode;

use pyo3::exceptions::PyException;
use pyo3::prelude::*;

// The command's modules name each other from the root of their crate.
use self::command::*;

pyo3::create_exception!(plimsoll, Error, PyException, "A fault in SQL, in data or in a function.");

fn to_exception(error: plimsoll::Error) -> PyErr {
    Error::new_err(error.to_string().replacen("error: ", "", 1))
}

/// Runs the `plimsoll` command, and gives its exit status.
#[pyfunction]
fn run_command(py: Python<'_>, interpreter: OsString, arguments: Vec<OsString>) -> u8 {
    let launch = vec!["-m".into(), "plimsoll".into()];
    nexmark::INTERPRETED.get_or_init(|| nexmark::Interpreted {
        interpreter,
        launch,
        arguments: arguments.clone(),
    });
    let status = py.detach(|| command::call(arguments, functions::prepare));
    (0..=2).find(|&code| ExitCode::from(code) == status).unwrap_or(1)
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("Error", module.py().get_type::<Error>())?;
    module.add_class::<session::Session>()?;
    module.add_class::<session::Statement>()?;
    module.add_class::<session::Input>()?;
    module.add_class::<job::Job>()?;
    module.add_function(wrap_pyfunction!(exit::prepare_exit, module)?)?;
    module.add_function(wrap_pyfunction!(exit::forget_threads, module)?)?;
    module.add_function(wrap_pyfunction!(run_command, module)?)
}
