//! Starts epochs, and hands out their chunks to whichever worker asks.
//!
//! An epoch starts when there is input or a timer is due, and takes what is ready up to a limit: it
//! is large under a backlog, and closes at once when the input has been caught up with. Cutting a
//! chunk is done under one lock, and is quick. Decoding it is not, and is done by all at once.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::ledger::{Account, Ledger, Summary};
use super::readers::{Readers, groups_of};
use super::{RunOptions, source};
use crate::connectors::{Chunk, Waker};
use crate::dataflow::Control;
use crate::error::{Error, Result};
use crate::plan::{JobPlan, NodeId, Operator, Plan};
use crate::types::NO_WATERMARK;

/// The processing time, in milliseconds since 1970.
pub(crate) type WallClock = Arc<dyn Fn() -> i64 + Send + Sync>;

/// Enough for waiting at the end of an epoch to cost little, and few enough to stay in the cache.
const CHUNKS_PER_WORKER: usize = 5;

/// Where both are held, `cutting` is locked before `ledger`.
pub(super) struct Feed {
    pub scans: Vec<Plan>,
    /// The scan of each partition.
    scan_of: Vec<usize>,
    pub partitions: HashMap<NodeId, Range<usize>>,
    options: RunOptions,
    control: Arc<Control>,
    cutting: Mutex<Cutting>,
    ledger: Mutex<Ledger>,
    /// Mirrors the ledger's, which workers ask for at every step.
    is_halted: AtomicBool,
}

struct Cutting {
    readers: Readers,
    /// The epoch being read, how many chunks it has, and how many more rows it may have.
    open: Option<(u64, usize, Option<usize>)>,
    now: i64,
}

pub(super) struct Task {
    pub number: usize,
    pub scan: usize,
    pub partition: usize,
    pub chunk: Result<Option<Box<dyn Chunk>>>,
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Feed {
    pub fn open(plan: &JobPlan, options: &RunOptions, control: &Arc<Control>) -> Result<Feed> {
        let nodes = plan.nodes();
        let scans: Vec<_> =
            nodes.iter().filter(|node| matches!(node.op, Operator::Scan(_))).cloned().collect();
        let waker = Arc::clone(control);
        let waker: Waker = Arc::new(move || waker.wake());
        let (mut readers, mut accounts, mut scan_of, mut ranges) =
            (Readers::default(), Vec::new(), Vec::new(), Vec::new());
        for ((number, node), group) in scans.iter().enumerate().zip(groups_of(&scans, &nodes)) {
            let Operator::Scan(scan) = &node.op else { continue };
            let columns: Vec<_> = scan.columns.iter().map(|(column, _)| *column).collect();
            let partitions =
                scan.source.open(&columns, &waker).map_err(|error| error.at(&node.span))?;
            let (first, peeks) =
                (accounts.len(), partitions.len() > 1 && source::watermark_of(node).is_some());
            for mut partition in partitions {
                let first_row = if peeks { partition.peek()? } else { None };
                let hold = first_row
                    .map_or(NO_WATERMARK, |chunk| source::hold(node, chunk, (options.clock)()));
                accounts.push(Account::new(partition.name(), hold));
                readers.add(partition, group, hold);
            }
            scan_of.resize(accounts.len(), number);
            ranges.push(first..accounts.len());
        }
        let made = nodes.iter().filter(|node| matches!(node.op, Operator::Watermark { .. }));
        let made = made.zip((accounts.len()..).map(|partition| partition..partition + 1));
        Ok(Feed {
            partitions: scans
                .iter()
                .zip(ranges.clone())
                .chain(made)
                .map(|(node, range)| (node.id(), range))
                .collect(),
            scans,
            scan_of,
            options: options.clone(),
            control: Arc::clone(control),
            cutting: Mutex::new(Cutting { readers, open: None, now: i64::MIN }),
            ledger: Mutex::new(Ledger::new(accounts, ranges)),
            is_halted: AtomicBool::new(false),
        })
    }

    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        lock(&self.ledger)
    }

    /// Ok if there is a reason for another epoch. Otherwise, how long to wait at most.
    fn is_due(&self, cutting: &mut Cutting, ledger: &Ledger) -> Result<(), Option<Duration>> {
        let Err(wait) = cutting.readers.choose() else { return Ok(()) };
        let until_timer =
            self.control.timer().map(|time| time.saturating_sub((self.options.clock)()));
        // The first epoch is always run, as it ends a scan that has no partitions.
        if ledger.started == 0
            || cutting.readers.has_endings()
            || until_timer.is_some_and(|left| left <= 0)
        {
            return Ok(());
        }
        Err(wait
            .into_iter()
            .chain(until_timer.map(|left| Duration::from_millis(left as u64)))
            .min())
    }

    /// Starts `epoch` if no worker has and it is due. The one before has been settled.
    pub fn start(&self, epoch: u64) -> Result<(), Option<Duration>> {
        if self.ledger().started > epoch {
            return Ok(());
        }
        let (mut cutting, mut ledger) = (lock(&self.cutting), self.ledger());
        if ledger.started > epoch {
            return Ok(());
        }
        if ledger.is_halted {
            return Err(None);
        }
        for &partition in ledger.epochs.back().map_or(&[][..], |last| &last.read) {
            cutting.readers.place(
                partition,
                ledger.partitions[partition].position(),
                ledger.partitions[partition].stride,
            );
        }
        self.is_due(&mut cutting, &ledger)?;
        cutting.now = cutting.now.max((self.options.clock)());
        cutting.open = Some((epoch, 0, self.options.batch_size));
        self.control.start_epoch(epoch, cutting.now);
        ledger.start_epoch();
        drop((cutting, ledger));
        self.control.wake();
        Ok(())
    }

    /// The next chunk of `epoch`. None once it has all been handed out.
    pub fn take(&self, epoch: u64) -> Option<Task> {
        let mut cutting = lock(&self.cutting);
        let (_, number, rows_left) = cutting.open.filter(|open| open.0 == epoch)?;
        let RunOptions { workers, batch_size, .. } = self.options;
        let has_room = rows_left.map_or(number < CHUNKS_PER_WORKER * workers, |rows| rows > 0);
        let Some(partition) = has_room.then(|| cutting.readers.choose().ok()).flatten() else {
            cutting.open = None;
            self.ledger().enter(None, Some((number, cutting.readers.take_endings())));
            self.control.wake();
            return None;
        };
        let most = batch_size.zip(rows_left).map(|(size, left)| size.div_ceil(workers).min(left));
        cutting.open =
            Some((epoch, number + 1, rows_left.zip(most).map(|(left, most)| left - most)));
        let scan = self.scan_of[partition];
        let chunk = cutting.readers.read(
            partition,
            most,
            source::watermark_of(&self.scans[scan]).is_some(),
        );
        Some(Task { number, scan, partition, chunk })
    }

    pub fn enter(&self, number: usize, summary: Summary) {
        let mut ledger = self.ledger();
        ledger.enter(Some((number, summary)), None);
        self.is_halted.fetch_or(ledger.is_halted, SeqCst);
        drop(ledger);
        self.control.wake();
    }

    /// Starts no more epochs.
    pub fn halt(&self) {
        self.ledger().is_halted = true;
        self.is_halted.store(true, SeqCst);
        self.control.wake();
    }

    /// Lets go of the input, which a later job may want, however long a handle on this one lives.
    pub fn close(&self) {
        self.halt();
        lock(&self.cutting).readers = Readers::default();
    }

    /// Whether `epoch` and all after it will never start.
    pub fn is_halted_before(&self, epoch: u64) -> bool {
        self.is_halted.load(SeqCst) && self.ledger().started <= epoch
    }

    pub fn fault(&self) -> Option<Error> {
        self.ledger().fault.clone()
    }

    #[cfg(feature = "internals")]
    pub fn is_idle_after(&self, epoch: Option<u64>) -> bool {
        let (mut cutting, ledger) = (lock(&self.cutting), self.ledger());
        let is_idle = ledger.started == epoch.map_or(0, |epoch| epoch + 1)
            && self.is_due(&mut cutting, &ledger).is_err();
        // The clock may have been set, which wakes nobody.
        self.control.wake();
        is_idle
    }

    pub fn progress(&self) -> Option<(u64, u64)> {
        lock(&self.cutting).readers.progress()
    }
}
