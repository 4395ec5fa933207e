//! How much one job sees of what the program has handed over.
//!
//! Everything that is handed over draws a ticket from one counter, so that a step or a stop has one
//! border across all inputs.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use super::handed::{Channel, Giving};
use crate::sync::lock;

static TICKETS: AtomicU64 = AtomicU64::new(0);

/// The number of something that is handed over now.
pub(super) fn ticket() -> u64 {
    TICKETS.fetch_add(1, SeqCst)
}

#[derive(Default)]
pub(crate) struct Gate {
    /// The first ticket that has not been released to the job.
    released: AtomicU64,
    /// The first ticket after the job was told to stop.
    closed: OnceLock<u64>,
    is_used: AtomicBool,
    channels: Mutex<Vec<Weak<Channel>>>,
}

impl Gate {
    /// Releases what has been handed over so far, or with `for_good` all. True if that is news.
    pub fn release(&self, for_good: bool) -> bool {
        let border = if for_good { u64::MAX } else { TICKETS.load(SeqCst) };
        self.released.swap(border, SeqCst) != border
    }

    /// The job is to stop. It is owed all that has been handed over so far, and no more.
    pub fn close(&self) {
        self.closed.get_or_init(|| TICKETS.load(SeqCst));
    }

    pub(super) fn note_use(&self) {
        self.is_used.store(true, SeqCst);
    }

    pub(super) fn note_channel(&self, channel: &Arc<Channel>) {
        self.note_use();
        lock(&self.channels).push(Arc::downgrade(channel));
    }

    /// The job's partitions that the program has not ended, and that have nothing left to read.
    pub fn silent(&self) -> Vec<Giving> {
        lock(&self.channels).iter().filter_map(|channel| channel.upgrade()?.silent()).collect()
    }

    /// Whether the job has any partition that is handed its rows.
    pub fn is_used(&self) -> bool {
        self.is_used.load(SeqCst)
    }

    pub(super) fn released(&self) -> u64 {
        self.released.load(SeqCst)
    }

    pub(super) fn closed(&self) -> Option<u64> {
        self.closed.get().copied()
    }
}
