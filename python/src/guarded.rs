//! A value of the library that Python's threads share, and that is only ever used without the GIL.

use std::sync::{Arc, Mutex, PoisonError};

use pyo3::prelude::*;

use crate::{Error, to_exception};

/// What a signal's handler has raised while a call was waiting, such as `KeyboardInterrupt`.
#[derive(Clone, Default)]
pub struct Interruption(Arc<Mutex<Option<PyErr>>>);

impl Interruption {
    /// For `stop_waiting_when`.
    pub fn check(&self) -> impl Fn() -> bool + Send + Sync + 'static {
        let raised = Arc::clone(&self.0);
        move || {
            let Err(exception) = Python::attach(|py| py.check_signals()) else { return false };
            *raised.lock().unwrap_or_else(PoisonError::into_inner) = Some(exception);
            true
        }
    }

    fn take(&self) -> Option<PyErr> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

pub struct Guarded<T: Send> {
    /// None once it has been closed.
    value: Mutex<Option<T>>,
    pub interruption: Interruption,
}

impl<T: Send> Guarded<T> {
    pub fn new(value: T, interruption: Interruption) -> Self {
        Guarded { value: Mutex::new(Some(value)), interruption }
    }

    pub fn with<R: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut T) -> plimsoll::Result<R> + Send,
    ) -> PyResult<R> {
        let outcome = py.detach(|| {
            self.value.lock().unwrap_or_else(PoisonError::into_inner).as_mut().map(work)
        });
        let outcome = outcome.ok_or_else(|| Error::new_err("it has been closed"))?;
        outcome.map_err(|error| self.interruption.take().unwrap_or_else(|| to_exception(error)))
    }

    pub fn close(&self, py: Python<'_>) {
        py.detach(|| drop(self.value.lock().unwrap_or_else(PoisonError::into_inner).take()));
    }
}

impl<T: Send> Drop for Guarded<T> {
    fn drop(&mut self) {
        Python::attach(|py| self.close(py));
    }
}
