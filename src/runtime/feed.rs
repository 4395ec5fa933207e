//! Starts epochs, and hands out their chunks to whichever worker asks.
//!
//! An epoch starts when there is input or a timer is due, and takes what is ready up to a limit: it
//! is large under a backlog, and closes at once when the input has been caught up with. Cutting a
//! chunk is done under one lock, and is quick. Decoding it is not, and is done by all at once.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use super::ledger::{Ledger, Summary};
use super::readers::{Readers, groups_of};
use super::watermarks::Table;
use super::{RunOptions, source};
use crate::connectors::{
    Chunk, Console, Discovery, Gate, Partition, Readiness, Request, Waker, lock,
};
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
    /// For each scan: see [`groups_of`].
    groups: Vec<(usize, bool)>,
    /// The scans that began with one partition, once every source has been listed.
    ordered: OnceLock<HashSet<NodeId>>,
    pub options: RunOptions,
    control: Arc<Control>,
    gate: Arc<Gate>,
    cutting: Mutex<Cutting>,
    ledger: Mutex<Ledger>,
    /// Mirrors the ledger's, which workers ask for at every step.
    is_halted: AtomicBool,
}

#[derive(Default)]
struct Cutting {
    readers: Readers,
    /// The scan of each partition.
    scan_of: Vec<usize>,
    /// Each with its scan.
    discoveries: Vec<(usize, Box<dyn Discovery>)>,
    /// Whether a discovery has ended since the last epoch, which may end its table.
    has_listed_all: bool,
    /// The epoch being read, how many chunks it has, and how many more rows it may have.
    open: Option<(u64, usize, Option<usize>)>,
}

pub(super) struct Task {
    pub number: usize,
    pub scan: usize,
    pub partition: usize,
    pub chunk: Result<Option<Box<dyn Chunk>>>,
}

fn sooner(a: Option<Duration>, b: Option<Duration>) -> Option<Duration> {
    a.into_iter().chain(b).min()
}

impl Feed {
    pub fn open(
        plan: &JobPlan,
        options: &RunOptions,
        control: &Arc<Control>,
        console: &Console,
    ) -> Result<Feed> {
        let nodes = plan.nodes();
        let scans: Vec<_> =
            nodes.iter().filter(|node| matches!(node.op, Operator::Scan(_))).cloned().collect();
        let waker = Arc::clone(control);
        let waker: Waker = Arc::new(move || waker.wake());
        let feed = Feed {
            groups: groups_of(&scans, &nodes),
            scans,
            ordered: OnceLock::new(),
            options: options.clone(),
            control: Arc::clone(control),
            gate: Arc::default(),
            cutting: Mutex::default(),
            ledger: Mutex::new(Ledger { now: i64::MIN, ..Ledger::default() }),
            is_halted: AtomicBool::new(false),
        };
        let (mut cutting, mut ledger) = (lock(&feed.cutting), feed.ledger());
        for (number, node) in feed.scans.iter().enumerate() {
            let Operator::Scan(scan) = &node.op else { continue };
            let columns: Vec<_> = scan.columns.iter().map(|(column, _)| *column).collect();
            let (script, rejects) = (&options.script, options.rejects);
            let request = Request {
                columns: &columns,
                waker: &waker,
                console,
                script,
                gate: &feed.gate,
                rejects,
            };
            let opened = scan.source.open(&request).map_err(|error| error.at(&node.span))?;
            ledger.tables.push(Table::new(source::timing_of(node), feed.groups[number].0));
            ledger.tables[number].is_discovering = opened.discovery.is_some();
            cutting.discoveries.extend(opened.discovery.map(|discovery| (number, discovery)));
            feed.add(number, opened.partitions, &mut cutting, &mut ledger)?;
        }
        drop((cutting, ledger));
        Ok(feed)
    }

    fn add(
        &self,
        scan: usize,
        partitions: Vec<Box<dyn Partition>>,
        cutting: &mut Cutting,
        ledger: &mut Ledger,
    ) -> Result<()> {
        let (node, timing) = (&self.scans[scan], ledger.tables[scan].timing);
        // Under `max-jump` a first row is not believed alone.
        let peeks = partitions.len() > 1
            && source::watermark_of(node).is_some()
            && timing.max_jump.is_none();
        for mut partition in partitions {
            let first_row = if peeks { partition.peek()? } else { None };
            let hold = first_row
                .map_or(NO_WATERMARK, |chunk| source::hold(node, chunk, (self.options.clock)()));
            let position = ledger.add(scan, partition.name(), partition.unit(), hold).position();
            cutting.readers.add(partition, self.groups[scan], position, timing.max_drift);
            cutting.scan_of.push(scan);
        }
        Ok(())
    }

    /// Takes in new partitions. Gives whether every source has been listed, and when to ask again.
    fn discover(&self, cutting: &mut Cutting, ledger: &mut Ledger) -> (bool, Option<Duration>) {
        let (mut is_listed, mut wait) = (true, None);
        for (scan, mut discovery) in std::mem::take(&mut cutting.discoveries) {
            let mut found = Vec::new();
            let next = discovery
                .poll(&mut found)
                .and_then(|next| self.add(scan, found, cutting, ledger).map(|()| next));
            match self.control.or_fail(next.map_err(|error| error.at(&self.scans[scan].span))) {
                Some(Readiness::Ended) => {
                    (ledger.tables[scan].is_discovering, cutting.has_listed_all) = (false, true);
                    continue;
                }
                Some(Readiness::After(time)) => wait = sooner(wait, Some(time)),
                Some(Readiness::Fetching) | None => is_listed = false,
                Some(Readiness::Ready | Readiness::Waiting) => {}
            }
            cutting.discoveries.push((scan, discovery));
        }
        (is_listed, wait)
    }

    /// The scans whose rows are those of one partition. None until every source has been listed.
    pub fn ordered(&self) -> Option<&HashSet<NodeId>> {
        let (mut cutting, mut ledger) = (lock(&self.cutting), self.ledger());
        if self.ordered.get().is_none() && self.discover(&mut cutting, &mut ledger).0 {
            ledger.tables.iter_mut().for_each(|table| table.is_ordered = table.partitions == 1);
            let single =
                self.scans.iter().zip(&ledger.tables).filter(|(_, table)| table.is_ordered);
            self.ordered.get_or_init(|| single.map(|(scan, _)| scan.id()).collect());
            self.control.wake();
        }
        self.ordered.get()
    }

    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        lock(&self.ledger)
    }

    /// Notes since when each partition whose silence matters has been caught up with.
    fn survey(readers: &mut Readers, ledger: &mut Ledger, now: i64) {
        for table in ledger.tables.iter_mut().filter(|table| table.minds_silence()) {
            let mut is_silent = true;
            for &partition in &table.open {
                let (account, is_caught_up) =
                    (&mut ledger.partitions[partition], readers.is_caught_up(partition));
                account.silent_since = is_caught_up.then(|| account.silent_since.unwrap_or(now));
                is_silent &= is_caught_up;
            }
            table.silent_since = is_silent.then(|| table.silent_since.unwrap_or(now));
        }
    }

    /// Ok if there is a reason for another epoch at `now`. Otherwise, how long to wait at most.
    fn is_due(
        &self,
        cutting: &mut Cutting,
        ledger: &mut Ledger,
        now: i64,
    ) -> Result<(), Option<Duration>> {
        let (_, listing) = self.discover(cutting, ledger);
        Self::survey(&mut cutting.readers, ledger, now);
        let Err(wait) = cutting.readers.choose() else { return Ok(()) };
        let silences =
            ledger.tables.iter().filter_map(|table| table.timer(&ledger.partitions, ledger.now));
        let left = silences.chain(self.control.timer()).min().map(|time| time.saturating_sub(now));
        // The first epoch is always run, as it ends a scan that has no partitions.
        if ledger.started == 0
            || cutting.has_listed_all
            || cutting.readers.has_endings()
            || left.is_some_and(|left| left <= 0)
        {
            return Ok(());
        }
        Err(sooner(sooner(wait, listing), left.map(|left| Duration::from_millis(left as u64))))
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
        let now = ledger.now.max((self.options.clock)());
        self.is_due(&mut cutting, &mut ledger, now)?;
        (cutting.open, cutting.has_listed_all) = (Some((epoch, 0, self.options.batch_size)), false);
        self.control.start_epoch(epoch, now);
        ledger.start_epoch(now);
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
        let scan = cutting.scan_of[partition];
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
        let cutting = std::mem::take(&mut *lock(&self.cutting));
        // Without the lock, since a connector may wait for its thread.
        drop(cutting);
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

    pub fn is_idle_after(&self, epoch: Option<u64>) -> bool {
        let (mut cutting, mut ledger) = (lock(&self.cutting), self.ledger());
        let now = ledger.now.max((self.options.clock)());
        let is_idle = !ledger.is_halted
            && ledger.started == epoch.map_or(0, |epoch| epoch + 1)
            && self.is_due(&mut cutting, &mut ledger, now).is_err()
            && !cutting.readers.is_fetching();
        // The clock may have been set, which wakes nobody.
        self.control.wake();
        is_idle
    }

    pub fn progress(&self) -> Option<(u64, u64)> {
        lock(&self.cutting).readers.progress()
    }
}
