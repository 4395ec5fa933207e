//! What can be seen of a running operator from other threads.

use std::sync::{Arc, Mutex};

use crate::connectors::lock;
use crate::types::NO_WATERMARK;

/// The readings of one node of the plan, one for each worker.
#[derive(Clone)]
pub(crate) struct Meter(Arc<[Mutex<Reading>]>);

#[derive(Clone, Copy, Default)]
pub(crate) struct Reading {
    pub rows_out: u64,
    /// That of its input, as of the last epoch.
    pub watermark: Option<i64>,
    /// The time that its next result waits for.
    pub awaited: Option<i64>,
}

impl Meter {
    pub fn new(workers: usize) -> Meter {
        Meter((0..workers).map(|_| Mutex::default()).collect())
    }

    /// `worker` counts across processes, which all have the same number.
    pub(super) fn record(&self, worker: usize, change: impl FnOnce(&mut Reading)) {
        change(&mut lock(&self.0[worker % self.0.len()]));
    }

    /// Over all workers.
    pub fn read(&self) -> Reading {
        let least = |a: Option<i64>, b: Option<i64>| a.into_iter().chain(b).min();
        let all =
            self.0.iter().map(|reading| *lock(reading)).fold(Reading::default(), |sum, one| {
                Reading {
                    rows_out: sum.rows_out + one.rows_out,
                    watermark: least(sum.watermark, one.watermark),
                    awaited: least(sum.awaited, one.awaited),
                }
            });
        Reading { watermark: all.watermark.filter(|&time| time != NO_WATERMARK), ..all }
    }
}
