//! What any thread may hold of a job, through all its catch-ups and restarts.

use std::fmt;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use super::{Job, Metrics, Overview, Sample, event_time, metrics, overview, report, samples};
use crate::dataflow::END;
use crate::sync::lock;
use crate::types::NO_WATERMARK;

#[derive(Clone)]
pub(crate) struct Handle(Arc<Inner>);

struct Inner {
    name: String,
    standing: Mutex<Standing>,
    was_stopped: Condvar,
}

#[derive(Clone)]
pub(super) struct Standing {
    /// The attempt in hand, or else the last.
    pub job: Arc<Job>,
    pub phase: Phase,
    pub restarts: u64,
    is_stopped: bool,
}

/// What a [`Job`](crate::Job) is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Phase {
    /// The changed part of its script is being brought to where its checkpoint is.
    CatchingUp,
    /// It reads its tables, or waits for them.
    Running,
    /// It has met a fault, and waits to start again.
    Restarting,
    /// Its input has ended, or it was stopped.
    Finished,
    /// A fault has ended it.
    Failed,
}

impl Phase {
    pub(super) const ALL: [Phase; 5] =
        [Self::CatchingUp, Self::Running, Self::Restarting, Self::Finished, Self::Failed];
}

/// In lower case, as in `catching up`.
impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Phase::CatchingUp => "catching up",
            Phase::Running => "running",
            Phase::Restarting => "restarting",
            Phase::Finished => "finished",
            Phase::Failed => "failed",
        })
    }
}

fn phase_of(job: &Job) -> Phase {
    if job.gathering.is_some() { Phase::CatchingUp } else { Phase::Running }
}

impl Handle {
    pub(super) fn new(name: String, job: &Arc<Job>) -> Handle {
        let standing =
            Standing { job: Arc::clone(job), phase: phase_of(job), restarts: 0, is_stopped: false };
        Handle(Arc::new(Inner {
            name,
            standing: Mutex::new(standing),
            was_stopped: Condvar::new(),
        }))
    }

    pub(super) fn standing(&self) -> Standing {
        lock(&self.0.standing).clone()
    }

    fn job(&self) -> Arc<Job> {
        self.standing().job
    }

    /// Has it stand for another attempt, which a stop may have just missed.
    pub(super) fn turn_to(&self, job: &Arc<Job>) {
        let mut standing = lock(&self.0.standing);
        (standing.job, standing.phase) = (Arc::clone(job), phase_of(job));
        if standing.is_stopped {
            job.feed.stop();
        }
    }

    pub(super) fn enter(&self, phase: Phase) {
        let mut standing = lock(&self.0.standing);
        standing.phase = phase;
        standing.restarts += u64::from(phase == Phase::Restarting);
    }

    /// Returns early if the job is stopped.
    pub(super) fn wait(&self, time: Duration) {
        let waited = self
            .0
            .was_stopped
            .wait_timeout_while(lock(&self.0.standing), time, |it| !it.is_stopped);
        drop(waited.unwrap_or_else(PoisonError::into_inner));
    }

    /// Ends the job when what has been read or handed over is through. No window fires for it.
    pub fn stop(&self) {
        lock(&self.0.standing).is_stopped = true;
        self.0.was_stopped.notify_all();
        self.job().feed.stop();
    }

    /// Whether it has been told to stop, here or in another process.
    pub fn is_stopped(&self) -> bool {
        let Standing { job, is_stopped, .. } = self.standing();
        is_stopped || job.feed.is_stopped.load(SeqCst)
    }

    /// For a caller that has taken results which it cannot pass on yet. While this is set, no
    /// checkpoint is published, unless it is the job's last.
    pub fn postpone_checkpoints(&self, postpones: bool) {
        let job = self.job();
        if job.postpones_checkpoints.swap(postpones, SeqCst) != postpones {
            job.shared.control.wake();
        }
    }

    /// Gives a test for whether the job has written all that follows from its bounded tables, and from what the program
    /// has given the others before this call.
    pub fn catching_up(&self) -> impl FnMut() -> bool + use<> {
        let (handle, mut job, mut epochs) = (self.clone(), self.job(), None);
        move || {
            if !Arc::ptr_eq(&job, &handle.job()) {
                (job, epochs) = (handle.job(), None);
            }
            epochs = epochs.or_else(|| job.feed.epochs_for_present_input());
            epochs.is_some_and(|epochs| job.closed_epochs.load(SeqCst) >= epochs)
        }
    }

    pub fn has_completed(&self) -> bool {
        self.job().has_completed.load(SeqCst)
    }

    /// How many rows its sinks have taken in the attempt in hand.
    pub fn rows_written(&self) -> u64 {
        let (job, mut rows) = (self.job(), 0);
        for (output, usage) in job.shared.plan.outputs.iter().zip(&job.usage) {
            rows += match output.table.as_ref().is_some_and(|table| table.sink.wants_rows()) {
                true => usage.iter().map(|usage| lock(usage).rows).sum(),
                false => metrics::of(&job, &output.plan).rows_out,
            };
        }
        rows
    }

    pub fn watch(&self) {
        let job = self.job();
        job.feed.options.is_watched.store(true, SeqCst);
        job.shared.control.wake();
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub fn phase(&self) -> Phase {
        self.standing().phase
    }

    pub fn samples(&self) -> Vec<Sample> {
        samples::all(&self.standing())
    }

    pub fn overview(&self) -> Overview {
        overview::of(&self.job())
    }

    pub fn progress(&self) -> Option<(u64, u64)> {
        self.job().feed.progress()
    }

    /// The rows read, the least watermark of the tables that have not ended, and the late rows.
    pub fn status(&self) -> (u64, Option<String>, u64) {
        let job = self.job();
        let (late, ledger) = (job.shared.late_rows(), job.feed.ledger());
        let tables = job.feed.scans.iter().zip(&ledger.tables);
        let timed = tables.filter(|(scan, _)| event_time::watermark_of(scan).is_some());
        let least = timed.min_by_key(|(_, table)| table.watermark);
        let least = least.filter(|(_, table)| ![NO_WATERMARK, END].contains(&table.watermark));
        let rows = (0..ledger.tables.len()).map(|table| ledger.counts(table).rows).sum();
        (rows, least.map(|(scan, table)| report::show_time(&job, scan, table.watermark)), late)
    }

    pub fn metrics(&self) -> Vec<Metrics> {
        let job = self.job();
        job.shared.plan.nodes().iter().map(|node| metrics::of(&job, node)).collect()
    }
}
