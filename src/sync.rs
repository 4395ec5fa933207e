//! What threads share: locks that outlast a panic, and the question whether to stop.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Tells one who waits whether to give up.
pub(crate) type StopCheck = Arc<dyn Fn() -> bool + Send + Sync>;

/// A panic ends the job that it happens in, so nothing half changed is read for long.
pub(crate) fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
