//! How a job stops by the user's wish.
//!
//! A file or a topic can be read on from wherever the job stops. What the program has handed over is
//! nowhere else, so the job takes that in first, and only then halts.

use std::sync::atomic::Ordering::SeqCst;

use super::{Feed, Signal};
use crate::sync::lock;

impl Feed {
    /// Halts every process, once this one has read what it is owed.
    pub fn stop(&self) {
        self.gate.close();
        self.is_stopped.store(true, SeqCst);
        self.halt_if_stopped();
        self.control.wake();
    }

    /// Called at the stop, and again before each epoch.
    pub(super) fn halt_if_stopped(&self) {
        if !self.is_stopped.load(SeqCst) || self.is_halted() {
            return;
        }
        // The gate is asked first, so that the thread that stops a job on files never waits for a disk.
        if self.gate.is_used() && lock(&self.reading).readers.turn_to_owed() {
            return;
        }
        self.tell_all(&Signal::Stop);
        self.halt();
    }
}
