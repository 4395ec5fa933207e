//! Keeps our threads away from an interpreter that is being taken down, which would abort the process.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use pyo3::prelude::*;

static USERS: AtomicUsize = AtomicUsize::new(0);
static IS_EXITING: AtomicBool = AtomicBool::new(false);

/// The interpreter's exit waits while one of these exists.
pub struct InterpreterUse(());

impl InterpreterUse {
    pub fn begin() -> InterpreterUse {
        USERS.fetch_add(1, SeqCst);
        InterpreterUse(())
    }

    /// If so, the exit may be past its wait.
    pub fn is_too_late(&self) -> bool {
        IS_EXITING.load(SeqCst)
    }
}

impl Drop for InterpreterUse {
    fn drop(&mut self) {
        USERS.fetch_sub(1, SeqCst);
    }
}

#[pyfunction]
pub fn prepare_exit(py: Python<'_>) -> PyResult<()> {
    IS_EXITING.store(true, SeqCst);
    while USERS.load(SeqCst) > 0 {
        py.detach(|| std::thread::sleep(Duration::from_millis(1)));
        py.check_signals()?;
    }
    Ok(())
}

/// For the child of a `fork`, which has none of its parent's threads.
#[pyfunction]
pub fn forget_threads() {
    USERS.store(0, SeqCst);
}
