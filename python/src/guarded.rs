//! A value of the library that Python's threads share, and that is only ever used without the GIL.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use plimsoll::ErrorKind;
use pyo3::prelude::*;

use crate::exit::InterpreterUse;
use crate::{Error, to_exception};

thread_local! {
    /// Whether this thread may call Python for a job. The garbage collector may run meanwhile, and have it drop that job.
    pub static IS_WORKER: Cell<bool> = const { Cell::new(false) };
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The reasons for which a call stops waiting.
#[derive(Default)]
pub struct Interruption {
    /// What a signal's handler has raised, such as `KeyboardInterrupt`.
    raised: Mutex<Option<PyErr>>,
    /// How many other threads want the value.
    queued: AtomicUsize,
}

impl Interruption {
    pub fn is_signalled(&self) -> bool {
        let Err(exception) = Python::attach(|py| py.check_signals()) else { return false };
        *lock(&self.raised) = Some(exception);
        true
    }

    pub fn is_wanted(&self) -> bool {
        self.queued.load(SeqCst) > 0
    }
}

pub struct Guarded<T: Send + 'static> {
    /// None once it has been closed.
    value: Mutex<Option<T>>,
    interruption: Arc<Interruption>,
    /// The process that made it. A child of `fork` has the value, but none of its threads.
    process: u32,
}

impl<T: Send> Guarded<T> {
    pub fn new(value: T, interruption: Arc<Interruption>) -> Self {
        Guarded { value: Mutex::new(Some(value)), interruption, process: std::process::id() }
    }

    pub fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }

    fn lock(&self) -> MutexGuard<'_, Option<T>> {
        self.interruption.queued.fetch_add(1, SeqCst);
        let value = lock(&self.value);
        self.interruption.queued.fetch_sub(1, SeqCst);
        value
    }

    pub fn with<R: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut T) -> plimsoll::Result<R> + Send,
    ) -> PyResult<R> {
        let outcome = py.detach(|| self.lock().as_mut().map(work));
        let outcome = outcome.ok_or_else(|| Error::new_err("it has been closed"))?;
        outcome.map_err(|error| {
            lock(&self.interruption.raised).take().unwrap_or_else(|| to_exception(error))
        })
    }

    /// For `work` that stops waiting when another thread wants the value. It is taken up again once that has had its turn.
    pub fn in_turns<R: Send>(
        &self,
        py: Python<'_>,
        work: impl Fn(&mut T) -> plimsoll::Result<R> + Sync,
    ) -> PyResult<R> {
        let turn = |value: &mut T| match work(value) {
            Err(error)
                if error.kind() == ErrorKind::Stopped
                    && lock(&self.interruption.raised).is_none()
                    && self.interruption.is_wanted() =>
            {
                Ok(None)
            }
            outcome => outcome.map(Some),
        };
        loop {
            if let Some(result) = self.with(py, turn)? {
                return Ok(result);
            }
            // The lock is not fair, and would be ours again at once.
            py.detach(|| std::thread::sleep(Duration::from_millis(1)));
        }
    }

    /// Dropping a job waits for its workers, one of which may be amid a slow function. So Ctrl-C does not `wait`.
    pub fn close(&self, py: Python<'_>, waits: bool) {
        if self.is_inherited() {
            if let Ok(mut value) = self.value.try_lock() {
                std::mem::forget(value.take());
            }
            return;
        }
        // Freeing the buffers of a frame takes the GIL.
        let in_use = InterpreterUse::begin();
        let value = py.detach(|| self.lock().take());
        if in_use.has_stranded_threads() {
            std::mem::forget(value);
        } else if waits && !IS_WORKER.get() {
            py.detach(|| drop(value));
        } else if value.is_some() {
            std::thread::spawn(|| drop((value, in_use)));
        }
    }
}

impl<T: Send> Drop for Guarded<T> {
    fn drop(&mut self) {
        Python::attach(|py| self.close(py, true));
    }
}
