//! Runs a job: worker threads, the epochs that they go through together, and what they report.

mod accounts;
mod bookmarks;
mod catch_up;
mod checkpoint;
mod cluster;
mod direct;
mod event_time;
mod feed;
mod generator;
mod handle;
mod launch;
mod ledger;
mod memory;
mod metrics;
mod neighbours;
mod outlet;
mod outputs;
mod overview;
mod pacing;
mod placement;
mod preparing;
mod readers;
mod rejects;
mod report;
mod restarts;
mod running;
mod samples;
mod silence;
mod source;
mod surveying;
mod threads;
mod watermarks;
mod worker;

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex};

pub use checkpoint::{Position, SavedJob, SavedOperator, SavedPartition, SavedTable, StateFolder};
pub(crate) use checkpoint::{Roster, explain};
pub(crate) use cluster::{Cluster, Secret};
pub(crate) use direct::{rows_at_once, selected_rows};
pub(crate) use feed::WallClock;
pub(crate) use handle::Handle;
pub use handle::Phase;
pub(crate) use launch::{Durable, savepoint_folder, state_folder};
pub use metrics::Metrics;
pub(crate) use metrics::of_operator as metrics_of_operator;
pub(crate) use neighbours::Neighbours;
pub use overview::{EventTime, OperatorOverview, Overview, PartitionOverview, TableOverview, Wait};
pub(crate) use running::{Received, Running};
pub use samples::Sample;
pub(crate) use threads::AroundWorker;

use self::catch_up::Gathering;
use self::checkpoint::Record;
use self::feed::Feed;
use self::outlet::Usage;
use self::rejects::Rejects;
use crate::connectors::{Changelog, Remark, Script};
use crate::dataflow::Shared;
use crate::error::{Error, Result, catching_panics};
use crate::sync::StopCheck;

#[derive(Clone)]
pub(crate) struct RunOptions {
    pub workers: usize,
    /// The most source rows in an epoch. By default, as many as keep the workers busy.
    pub batch_size: Option<usize>,
    pub clock: WallClock,
    pub script: Arc<Script>,
    /// Whether the caller is sent the rows that a job drops.
    pub rejects: bool,
    /// Where checkpoints go, whatever the settings say.
    pub state: Option<PathBuf>,
    /// What stored tables call a job with a state folder, which the job itself sets.
    pub holder: Option<String>,
    pub cluster: Option<Cluster>,
    pub should_stop_waiting: StopCheck,
    /// How many of the session's jobs have had peers, which know each by its number.
    pub jobs: Arc<AtomicUsize>,
    pub neighbours: Arc<Neighbours>,
    /// After how many epochs a job stops. Tests take a checkpoint at a known place with it.
    pub most_epochs: Option<u64>,
    /// See [`Session::after_spill`](crate::Session::after_spill).
    pub after_spill: Arc<dyn Fn() + Send + Sync>,
    pub around_worker: AroundWorker,
    /// For tests: whether all state is spilled after every epoch.
    pub spills_always: bool,
    /// Each job has one of its own, which is set once it has a [`Monitor`](crate::Monitor).
    pub is_watched: Arc<AtomicBool>,
}

impl RunOptions {
    /// For jobs that know nothing of those that have had these options, and that no client's cancelling stops.
    pub fn for_another_script(&self) -> RunOptions {
        let script = Arc::<Script>::default();
        script.reserve_stdin();
        RunOptions { script, should_stop_waiting: Arc::new(|| false), ..self.clone() }
    }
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
    /// Present if it sets rows aside, for the caller or for a table.
    rejects: Option<Rejects>,
    /// For each output, that of each worker.
    usage: Vec<Vec<Arc<Mutex<Usage>>>>,
    /// Present if it takes checkpoints.
    checkpoints: Mutex<Option<Record>>,
    /// For each worker, the size of its state in the last.
    saved_bytes: Vec<AtomicU64>,
    /// Present in a catch-up.
    gathering: Option<Gathering>,
    /// See [`Handle::postpone_checkpoints`].
    postpones_checkpoints: AtomicBool,
    /// How many epochs have had all their results written.
    closed_epochs: AtomicU64,
    /// Whether it has come to the end of its input, in this run or an earlier one.
    has_completed: AtomicBool,
    /// For each worker of the process, the last, which is taken only while memory is short.
    measures: Mutex<Vec<neighbours::Measure>>,
    /// How many of the process's workers have begun, and still hold their state.
    live_workers: AtomicU64,
    /// Before this epoch, all the workers of the process spill.
    spill_epoch: AtomicU64,
    /// The operators that hold results while their watermark stands still.
    stuck: Mutex<std::collections::HashSet<crate::plan::NodeId>>,
}

impl Job {
    /// Its writer holds the channel to the caller open.
    fn close_rejects_table(&self) {
        if let Some(rejects) = &self.rejects {
            rejects.set_writer(None);
        }
    }
}

/// Runs `work` on a stack that is large enough for the deepest statement, and turns a panic into
/// an error. No error leaves it with a secret.
pub(crate) fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    /// Pages that are not touched cost nothing.
    const STACK_SIZE: usize = 64 << 20;
    stacker::maybe_grow(STACK_SIZE, STACK_SIZE, || catching_panics(work)).map_err(Error::concealed)
}
