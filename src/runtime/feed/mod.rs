//! The input of a job, as the workers of one process share it.
//!
//! [`listing`] takes in the partitions, [`epochs`] starts epochs and hands out as many chunks as they have [`room`] for, and
//! [`timers`] lets the clock act on silent partitions. [`saving`] holds the epochs back for a checkpoint, [`stopping`] ends them, and
//! [`peers`] keeps the processes of a cluster in step. In a catch-up, [`rereading`] ends each partition where the
//! checkpoint has it.

mod epochs;
mod listing;
mod peers;
mod rereading;
mod room;
mod saving;
mod stopping;
mod timers;

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Instant;

pub(super) use self::epochs::Task;
pub(super) use self::listing::recognize;
pub(super) use self::peers::Signal;

use self::epochs::OpenEpoch;
use self::listing::Lister;
use self::peers::Peers;
use self::rereading::Rereading;
use super::bookmarks::{Bookmark, Label};
use super::cluster::Mesh;
use super::ledger::Ledger;
use super::pacing::Permits;
use super::placement::{Placement, placements};
use super::readers::Readers;
use super::watermarks::Table;
use super::{RunOptions, event_time, memory};
use crate::connectors::handed::Giving;
use crate::connectors::{Gate, Lag};
use crate::dataflow::Control;
use crate::error::Error;
use crate::expr::Expr;
use crate::formats::Bounds;
use crate::plan::{JobPlan, Meanings, NodeId, Operator, Plan};
use crate::sync::lock;

/// The processing time, in milliseconds since 1970.
pub(crate) type WallClock = Arc<dyn Fn() -> i64 + Send + Sync>;

/// Where both are held, `reading` is locked before `ledger`.
pub(super) struct Feed {
    pub scans: Vec<Plan>,
    /// For each scan: see [`JobPlan::bounds_of_scan`] and [`placements`].
    bounds: Vec<Vec<Bounds>>,
    placements: Vec<Placement>,
    /// The scans of the lookup tables that never end.
    endless_lookups: HashSet<usize>,
    /// The scans that began with one partition, once every source has been listed.
    ordered: OnceLock<HashSet<NodeId>>,
    pub options: RunOptions,
    /// In bytes.
    memory_limit: usize,
    pub permits: Permits,
    control: Arc<Control>,
    gate: Arc<Gate>,
    reading: Mutex<ReadState>,
    ledger: Mutex<Ledger>,
    /// A copy of the ledger's flag, so that workers can read it at every step without the lock.
    is_halted: AtomicBool,
    has_checkpoints: bool,
    /// See [`Request`](crate::connectors::Request).
    wants_long_chunks: bool,
    /// Whether dropped rows are listed, and an unreadable one is passed over.
    pub sets_aside: bool,
    /// Whether input comes only once the result of the input before is out, so that none can be gathered.
    is_in_lockstep: bool,
    /// The other processes of a cluster.
    mesh: Option<Mesh>,
    /// Whether the job has ended in good order.
    has_concluded: AtomicBool,
    /// Whether the user has stopped it, in any process.
    pub is_stopped: AtomicBool,
}

/// What a worker needs to cut the next chunk off a partition.
#[derive(Default)]
struct ReadState {
    readers: Readers,
    listers: Vec<Lister>,
    /// Whether a discovery has ended since the last epoch, which may end its table.
    has_listed_all: bool,
    /// Whether the clock has moved a partition's watermark since the last epoch.
    has_moved_watermark: bool,
    open: Option<OpenEpoch>,
    /// If the last epoch has caught up with the input: until when the next one gathers more.
    gathers_until: Option<Instant>,
    /// Whether the first epoch is to have no rows, so that all writers give their corrections before any new row.
    begins_empty: bool,
    /// In a catch-up, for each scan.
    rereadings: Vec<Rereading>,
    /// The partitions of the checkpoint that have not been found again.
    bookmarks: HashMap<(usize, String), Bookmark>,
    peers: Peers,
}

impl Feed {
    pub fn new(
        plan: &JobPlan,
        options: &RunOptions,
        control: &Arc<Control>,
        has_checkpoints: bool,
        mesh: Option<Mesh>,
    ) -> Feed {
        let nodes = plan.nodes();
        let scans: Vec<_> =
            nodes.iter().filter(|node| matches!(node.op, Operator::Scan(_))).cloned().collect();
        let placements = placements(&scans, &nodes);
        let meanings = (options.state.is_some() && !plan.is_catch_up()).then(|| Meanings::of(plan));
        let mut tables = Vec::new();
        for (scan, placement) in scans.iter().zip(&placements) {
            let mut table = Table::new(event_time::timing_of(scan), placement.group);
            table.label = meanings.as_ref().map(|meanings| Label::of(scan, meanings));
            tables.push(table);
        }
        let numbers_of = |nodes: HashSet<NodeId>| -> HashSet<usize> {
            (0..scans.len()).filter(|&scan| nodes.contains(&scans[scan].id())).collect()
        };
        let endless_lookups = numbers_of(plan.endless_lookup_scans());
        let mut reading = ReadState::default();
        reading.readers.catching_up =
            (!endless_lookups.is_empty()).then(|| endless_lookups.clone());
        let permits = Permits::new(plan);
        let is_in_lockstep = scans.iter().any(|node| {
            matches!(&node.op, Operator::Scan(scan) if scan.source.is_fed_by_program())
                || permits.is_paced(node)
        });
        Feed {
            endless_lookups,
            bounds: scans.iter().map(|scan| plan.bounds_of_scan(scan)).collect(),
            placements,
            scans,
            ordered: OnceLock::new(),
            options: options.clone(),
            memory_limit: memory::limit(&plan.settings),
            permits,
            control: Arc::clone(control),
            gate: Arc::default(),
            reading: Mutex::new(reading),
            ledger: Mutex::new(Ledger {
                now: i64::MIN,
                tables,
                is_shared: mesh.is_some(),
                ..Ledger::default()
            }),
            is_halted: AtomicBool::new(false),
            has_checkpoints,
            wants_long_chunks: nodes.iter().any(|node| node.op.any_expr(Expr::wants_long_batches)),
            sets_aside: options.rejects || plan.rejects.is_some(),
            is_in_lockstep,
            mesh,
            has_concluded: AtomicBool::new(false),
            is_stopped: AtomicBool::new(false),
        }
    }

    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        lock(&self.ledger)
    }

    pub fn begin_empty(&self) {
        lock(&self.reading).begins_empty = true;
    }

    /// Ends the job in good order.
    pub fn conclude(&self) {
        self.has_concluded.store(true, SeqCst);
        self.control.stop();
    }

    /// Starts no more epochs.
    pub fn halt(&self) {
        self.ledger().is_halted = true;
        self.is_halted.store(true, SeqCst);
        self.control.wake();
    }

    /// Lets go of the input, which a later job may want, however long a handle on this one lives.
    pub fn close(&self) {
        self.take_leave();
        self.halt();
        let reading = std::mem::take(&mut *lock(&self.reading));
        // Without the lock, since a connector may wait for its thread.
        drop(reading);
    }

    pub fn is_halted(&self) -> bool {
        self.is_halted.load(SeqCst)
    }

    /// Whether `epoch` and all after it will never start.
    pub fn is_halted_before(&self, epoch: u64) -> bool {
        self.is_halted.load(SeqCst) && self.ledger().started <= epoch
    }

    pub fn fault(&self) -> Option<Error> {
        self.ledger().fault.clone()
    }

    pub fn release_input(&self, for_good: bool) {
        if self.gate.release(for_good) {
            self.control.wake();
        }
    }

    pub fn silent_givers(&self) -> Vec<Giving> {
        self.gate.silent()
    }

    /// Those of the open partitions, by their numbers.
    pub fn lags(&self) -> Vec<(usize, Lag)> {
        lock(&self.reading).readers.lags()
    }

    pub fn progress(&self) -> Option<(u64, u64)> {
        lock(&self.reading).readers.progress()
    }
}
