//! Keeps our threads away from an interpreter that is being taken down, which would abort the process.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use pyo3::prelude::*;

/// How many [`InterpreterUse`]s there are. It has the bit [`GONE`] once the exit waits for none any more.
static USERS: AtomicUsize = AtomicUsize::new(0);
const GONE: usize = 1 << (usize::BITS - 1);

static IS_EXITING: AtomicBool = AtomicBool::new(false);

/// How many threads are within [`as_python_thread`].
static PYTHON_THREADS: AtomicUsize = AtomicUsize::new(0);

/// The interpreter's exit waits while one of these exists.
pub struct InterpreterUse {
    /// Whether the exit was past its wait when this began.
    is_in_vain: bool,
}

impl InterpreterUse {
    pub fn begin() -> InterpreterUse {
        InterpreterUse { is_in_vain: USERS.fetch_add(1, SeqCst) & GONE != 0 }
    }

    /// If so, no more calls are to begin.
    pub fn is_too_late(&self) -> bool {
        IS_EXITING.load(SeqCst)
    }

    /// Whether the exit has left a thread behind that can never end.
    pub fn has_stranded_threads(&self) -> bool {
        self.is_in_vain && PYTHON_THREADS.load(SeqCst) > 0
    }
}

impl Drop for InterpreterUse {
    fn drop(&mut self) {
        USERS.fetch_sub(1, SeqCst);
    }
}

/// Does `work` without the GIL, but with one thread state of Python, which all its calls of Python then share. The exit
/// does not wait for `work`. If that outlasts the interpreter, this never returns, since the way out takes the GIL.
pub fn as_python_thread(work: impl FnOnce() + Send) {
    let beginning = InterpreterUse::begin();
    if beginning.is_too_late() {
        drop(beginning);
        return work();
    }
    PYTHON_THREADS.fetch_add(1, SeqCst);
    let ending = Python::attach(|py| {
        py.detach(|| {
            drop(beginning);
            work();
            let ending = InterpreterUse::begin();
            if ending.is_in_vain {
                loop {
                    std::thread::park();
                }
            }
            ending
        })
    });
    PYTHON_THREADS.fetch_sub(1, SeqCst);
    drop(ending);
}

#[pyfunction]
pub fn prepare_exit(py: Python<'_>) -> PyResult<()> {
    IS_EXITING.store(true, SeqCst);
    while USERS.compare_exchange(0, GONE, SeqCst, SeqCst).is_err_and(|users| users & GONE == 0) {
        py.detach(|| std::thread::sleep(Duration::from_millis(1)));
        if let Err(interruption) = py.check_signals() {
            USERS.fetch_or(GONE, SeqCst);
            return Err(interruption);
        }
    }
    Ok(())
}

/// For the child of a `fork`, which has none of its parent's threads.
#[pyfunction]
pub fn forget_threads() {
    USERS.store(0, SeqCst);
    PYTHON_THREADS.store(0, SeqCst);
}
