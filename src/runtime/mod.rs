//! Runs a job: worker threads, the epochs that they go through together, and what they report.

mod accounts;
mod bookmarks;
mod checkpoint;
mod cluster;
mod event_time;
mod feed;
mod generator;
mod launch;
mod ledger;
mod memory;
mod metrics;
mod outputs;
mod pacing;
mod preparing;
mod readers;
mod rejects;
mod report;
mod silence;
mod source;
mod watermarks;
mod worker;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{Receiver, Sender};

use timely::communication::WorkerGuards;

pub(crate) use checkpoint::Planning;
pub(crate) use cluster::{Cluster, Secret, StopCheck};
pub(crate) use feed::WallClock;
pub(crate) use launch::{saved_planning, start};
pub use metrics::Metrics;

use self::feed::Feed;
use self::rejects::Rejects;
use crate::connectors::{Changelog, Remark, Script};
use crate::dataflow::{END, Shared};
use crate::error::{Error, Result, panic_text};
use crate::types::NO_WATERMARK;

#[derive(Clone)]
pub(crate) struct RunOptions {
    pub workers: usize,
    /// The most source rows in an epoch. By default, as many as keep the workers busy.
    pub batch_size: Option<usize>,
    pub clock: WallClock,
    pub script: Arc<Script>,
    /// Whether dropped rows are listed, and an unreadable one is passed over.
    pub rejects: bool,
    /// Where checkpoints go, whatever the settings say.
    pub state: Option<PathBuf>,
    pub cluster: Option<Cluster>,
    pub should_stop_waiting: StopCheck,
    /// How many of the session's jobs have had checkpoints or peers. Each is known by its number.
    pub jobs: Arc<AtomicUsize>,
    /// After how many epochs a job stops. Tests take a checkpoint at a known place with it.
    pub most_epochs: Option<u64>,
    /// See [`Session::after_spill`](crate::Session::after_spill).
    pub after_spill: Arc<dyn Fn() + Send + Sync>,
    /// For tests: whether all state is spilled after every epoch.
    pub spills_always: bool,
}

/// What the workers tell the caller. The channel closes when all of them have ended.
pub(crate) enum Message {
    Changes(Vec<Changelog>),
    Remark(Remark),
    /// Lines of JSON.
    Rejected(String),
    /// Everything that this epoch caused has been sent.
    Closed(u64),
    /// To be answered once all that came before has been dealt with. A checkpoint waits for that.
    Receipt(Sender<()>),
}

/// What the workers share.
struct Job {
    shared: Shared,
    feed: Arc<Feed>,
    rejects: Option<Rejects>,
    /// See [`Handle::postpone_checkpoints`].
    postpones_checkpoints: AtomicBool,
    /// Before this epoch, all the workers of the process spill.
    spill_epoch: AtomicU64,
}

/// A handle on a running job, which any thread may hold.
#[derive(Clone)]
pub(crate) struct Handle(Arc<Job>);

impl Handle {
    /// Ends the job when what has been read or handed over is through. No window fires for it.
    pub fn stop(&self) {
        self.0.feed.stop();
    }

    pub fn is_stopped(&self) -> bool {
        self.0.feed.is_stopped.load(SeqCst)
    }

    /// For a caller that has taken results which it cannot pass on yet. While this is set, no
    /// checkpoint is published, unless it is the job's last.
    pub fn postpone_checkpoints(&self, postpones: bool) {
        if self.0.postpones_checkpoints.swap(postpones, SeqCst) != postpones {
            self.0.shared.control.wake();
        }
    }

    pub fn progress(&self) -> Option<(u64, u64)> {
        self.0.feed.progress()
    }

    /// The rows read, the least watermark of the tables that have not ended, and the late rows.
    pub fn status(&self) -> (u64, Option<String>, u64) {
        let (job, late) = (&self.0, self.0.shared.late_rows());
        let ledger = job.feed.ledger();
        let timed = job
            .feed
            .scans
            .iter()
            .zip(&ledger.tables)
            .filter(|it| event_time::watermark_of(it.0).is_some());
        let least = timed.min_by_key(|(_, table)| table.watermark);
        let least = least.filter(|(_, table)| ![NO_WATERMARK, END].contains(&table.watermark));
        let rows = (0..ledger.tables.len()).map(|table| ledger.counts(table).rows).sum();
        (rows, least.map(|(scan, table)| report::show_time(job, scan, table.watermark)), late)
    }

    pub fn metrics(&self) -> Vec<Metrics> {
        self.0.shared.plan.nodes().iter().map(|node| metrics::of(&self.0, node)).collect()
    }

    /// Lets the job see what has been given to input handles so far, or with `for_good` all of it.
    pub fn release_input(&self, for_good: bool) {
        self.0.feed.release_input(for_good);
    }

    /// Whether `epoch` is the last, until more input comes or the clock moves.
    pub fn is_idle_after(&self, epoch: Option<u64>) -> bool {
        !self.is_stopped() && self.0.feed.is_idle_after(epoch)
    }

    /// What is left to tell once the workers have ended, and the error that ended them if one did.
    pub fn outcome(&self) -> (Vec<Message>, Option<Error>) {
        let job = &self.0;
        let notes = std::mem::take(&mut job.feed.ledger().notes)
            .into_iter()
            .map(Remark::Note)
            .map(Message::Remark);
        let rejected = job.rejects.iter().map(|rejects| rejects.take(job, u64::MAX));
        let warnings = report::warnings(job).into_iter().map(Remark::Warning).map(Message::Remark);
        let rejected = rejected.filter(|lines| !lines.is_empty()).map(Message::Rejected);
        let analysis = job
            .shared
            .plan
            .is_analysis
            .then(|| Remark::Printed { text: metrics::analysis(job), to_stderr: false });
        (
            notes.chain(rejected).chain(warnings).chain(analysis.map(Message::Remark)).collect(),
            job.shared.control.error().cloned(),
        )
    }
}

pub(crate) struct Running {
    pub handle: Handle,
    pub messages: Receiver<Message>,
    /// Whether it keeps checkpoints in a folder.
    pub is_resumable: bool,
    /// What the user must know before it gives anything.
    pub warning: Option<String>,
    /// After `messages`, so that no worker is left waiting to send when it is joined.
    _workers: Option<Workers>,
}

struct Workers {
    job: Arc<Job>,
    /// Dropping these joins the threads.
    _threads: WorkerGuards<()>,
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.job.shared.control.stop();
        self.job.feed.halt();
    }
}

/// Runs `work` on a stack that is large enough for the deepest statement, and turns a panic into
/// an error.
pub(crate) fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    /// Pages that are not touched cost nothing.
    const STACK_SIZE: usize = 64 << 20;
    let outcome = stacker::grow(STACK_SIZE, || catch_unwind(AssertUnwindSafe(work)));
    outcome.unwrap_or_else(|payload| Err(Error::internal(panic_text(&*payload))))
}
