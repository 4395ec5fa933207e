//! Starts epochs, and hands out their chunks to whichever worker asks.
//!
//! An epoch starts when there is input or a timer is due, and takes what is ready up to a limit: it
//! is large under a backlog, and closes at once when the input has been caught up with. Cutting a
//! chunk is done under one lock, and is quick. Decoding it is not, and is done by all at once.

mod listing;
mod peers;
mod stopping;

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::{Duration, Instant};

pub(super) use self::peers::Signal;

use self::listing::Lister;
use self::peers::Peers;
use super::accounts::Account;
use super::bookmarks::{Bookmark, SavedTable};
use super::checkpoint::Order;
use super::cluster::Mesh;
use super::ledger::{Ledger, Summary};
use super::pacing::Permits;
use super::readers::{Readers, Turn, groups_of};
use super::watermarks::Table;
use super::{RunOptions, event_time};
use crate::connectors::{Chunk, Gate};
use crate::dataflow::Control;
use crate::error::{Error, Result};
use crate::plan::{JobPlan, NodeId, Operator, Plan};
use crate::sync::lock;

/// The processing time, in milliseconds since 1970.
pub(crate) type WallClock = Arc<dyn Fn() -> i64 + Send + Sync>;

/// Enough for waiting at the end of an epoch to cost little, and few enough to stay in the cache.
const CHUNKS_PER_WORKER: usize = 5;

/// How long to spin for a worker that reads. A read that takes longer is waiting for a disk or the like.
const LONGEST_READ: Duration = Duration::from_micros(500);

/// Where both are held, `reading` is locked before `ledger`.
pub(super) struct Feed {
    pub scans: Vec<Plan>,
    /// For each scan: see [`groups_of`].
    groups: Vec<(usize, Turn)>,
    /// The scans of the lookup tables that never end, and of those that each run reads anew.
    endless_lookups: HashSet<usize>,
    read_anew: HashSet<usize>,
    /// The scans that began with one partition, once every source has been listed.
    ordered: OnceLock<HashSet<NodeId>>,
    pub options: RunOptions,
    pub permits: Permits,
    control: Arc<Control>,
    gate: Arc<Gate>,
    reading: Mutex<ReadState>,
    ledger: Mutex<Ledger>,
    /// A copy of the ledger's flag, so that workers can read it at every step without the lock.
    is_halted: AtomicBool,
    has_checkpoints: bool,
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
    /// The epoch being read, how many chunks it has, and how many more rows it may have.
    open: Option<(u64, usize, Option<usize>)>,
    /// Whether the job resumes, and the partitions of its checkpoint that have not been found again.
    resumes: bool,
    bookmarks: HashMap<(usize, String), Bookmark>,
    peers: Peers,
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
        let groups = groups_of(&scans, &nodes);
        let tables = scans
            .iter()
            .zip(&groups)
            .map(|(scan, group)| Table::new(event_time::timing_of(scan), group.0))
            .collect();
        let numbers_of = |nodes: HashSet<NodeId>| -> HashSet<usize> {
            (0..scans.len()).filter(|&scan| nodes.contains(&scans[scan].id())).collect()
        };
        let endless_lookups = numbers_of(plan.endless_lookup_scans());
        let mut reading = ReadState::default();
        reading.readers.catching_up =
            (!endless_lookups.is_empty()).then(|| endless_lookups.clone());
        Feed {
            read_anew: numbers_of(plan.nodes_read_anew()),
            endless_lookups,
            groups,
            scans,
            ordered: OnceLock::new(),
            options: options.clone(),
            permits: Permits::new(plan),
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
            mesh,
            has_concluded: AtomicBool::new(false),
            is_stopped: AtomicBool::new(false),
        }
    }

    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        lock(&self.ledger)
    }

    /// Locks `reading`. Another worker holds it for one read, which is over sooner than a thread that
    /// went to sleep would be running again.
    fn turn_to_cut(&self) -> MutexGuard<'_, ReadState> {
        let mut first_try = None;
        loop {
            if let Ok(reading) = self.reading.try_lock() {
                return reading;
            }
            if first_try.get_or_insert_with(Instant::now).elapsed() > LONGEST_READ {
                return lock(&self.reading);
            }
            // There may be more workers than cores, and the one that reads should have this one.
            std::thread::yield_now();
        }
    }

    /// Notes since when each partition whose silence matters has been caught up with.
    fn survey(reading: &mut ReadState, ledger: &mut Ledger, now: i64) {
        for table in ledger.tables.iter_mut().filter(|table| table.minds_silence()) {
            let mut is_silent = true;
            for &partition in &table.open {
                let account = &mut ledger.partitions[partition];
                if account.is_own {
                    let is_caught_up = reading.readers.is_caught_up(partition);
                    reading.peers.has_news |=
                        ledger.is_shared && is_caught_up && account.silent_since.is_none();
                    account.silent_since =
                        is_caught_up.then(|| account.silent_since.unwrap_or(now));
                }
                is_silent &= account.silent_since.is_some();
            }
            table.silent_since = is_silent.then(|| table.silent_since.unwrap_or(now));
        }
    }

    /// Moves the watermarks that have waited for the clock, in partitions that are caught up with. Gives
    /// the processing time at which the next is due.
    fn release_watermarks(reading: &mut ReadState, ledger: &mut Ledger, now: i64) -> Option<i64> {
        let mut timers = Vec::new();
        for table in &mut ledger.tables {
            for index in 0..table.open.len() {
                let partition = table.open[index];
                let Account { generator, is_own: true, .. } = &mut ledger.partitions[partition]
                else {
                    continue;
                };
                let Some(timer) = generator.timer(&table.timing, table.reached) else { continue };
                if timer > now {
                    timers.push(timer);
                } else if reading.readers.is_caught_up(partition) {
                    generator.on_timer(&table.timing, table.reached, now);
                    table.note_reached(generator);
                    reading.has_moved_watermark = true;
                }
            }
        }
        timers.into_iter().min()
    }

    /// Ok if there is a reason for another epoch at `now`. Otherwise, how long to wait at most.
    fn is_due(
        &self,
        reading: &mut ReadState,
        ledger: &mut Ledger,
        now: i64,
    ) -> Result<(), Option<Duration>> {
        let (_, listing) = self.discover(reading, ledger);
        if self.process() == 0
            && reading.readers.catching_up.is_some()
            && !reading.readers.has_lookup_backlog()
        {
            // The other processes hear of it with the next epoch.
            (reading.readers.catching_up, reading.peers.has_news) = (None, true);
        }
        Self::survey(reading, ledger, now);
        let held = Self::release_watermarks(reading, ledger, now);
        let Err(wait) = reading.readers.choose() else { return Ok(()) };
        let silences =
            ledger.tables.iter().filter_map(|table| table.timer(&ledger.partitions, ledger.now));
        let timers = silences.chain(held).chain(self.control.timer());
        let left = timers.min().map(|time| time.saturating_sub(now));
        // The first epoch is always run, as it ends a scan that has no partitions.
        if ledger.started == 0
            || reading.has_listed_all
            || reading.has_moved_watermark
            || reading.peers.has_news
            || reading.readers.has_endings()
            || left.is_some_and(|left| left <= 0)
        {
            return Ok(());
        }
        Err(sooner(sooner(wait, listing), left.map(|left| Duration::from_millis(left as u64))))
    }

    /// Whether all the input that has not ended was cut short, so that the job would wait for ever.
    fn is_cut_short(reading: &mut ReadState, ledger: &Ledger) -> bool {
        let mut open = ledger.tables.iter().flat_map(|table| &table.open).peekable();
        ledger.tables.iter().all(|table| !table.is_discovering)
            && open.peek().is_some()
            && open.all(|&partition| {
                ledger.partitions[partition].is_own
                    && (reading.readers.is_abandoned(partition)
                        || reading.readers.partition(partition).is_cut_short())
            })
    }

    /// Starts `epoch` if no worker has and it is due. The one before has been settled.
    pub fn start(&self, epoch: u64) -> Result<(), Option<Duration>> {
        if self.ledger().started > epoch {
            return Ok(());
        }
        self.halt_if_stopped();
        let (mut reading, mut ledger) = (self.turn_to_cut(), self.ledger());
        if ledger.started > epoch {
            return Ok(());
        }
        if self.options.most_epochs.is_some_and(|most| epoch >= most) && !ledger.is_halted {
            drop((reading, ledger));
            self.halt();
            return Err(None);
        }
        let granted =
            reading.peers.granted.take_if(|granted| granted.0 == epoch).map(|granted| granted.1);
        if granted.is_none() && (ledger.is_halted || ledger.order.is_some()) {
            return Err(None);
        }
        for &partition in ledger.epochs.back().map_or(&[][..], |last| &last.read) {
            reading.readers.place(
                partition,
                ledger.partitions[partition].reached(),
                ledger.partitions[partition].stride,
            );
        }
        let not_before = |time: i64| granted.unwrap_or_else(|| time.max((self.options.clock)()));
        let now = not_before(ledger.now);
        let is_due = self.is_due(&mut reading, &mut ledger, now);
        if is_due.is_err() && Self::is_cut_short(&mut reading, &ledger) {
            drop((reading, ledger));
            self.halt();
            return Err(None);
        }
        // The input that was just found may have come after the clock was read.
        let now = if is_due.is_ok() { not_before(now) } else { now };
        if granted.is_none() {
            self.agree(&mut reading, is_due, epoch, now)?;
        }
        (reading.peers.has_news, reading.has_moved_watermark) = (false, false);
        while let Some(partition) = ledger.forget_one() {
            reading.readers.remove(partition);
        }
        (reading.open, reading.has_listed_all) = (Some((epoch, 0, self.options.batch_size)), false);
        self.control.start_epoch(epoch, now);
        ledger.start_epoch(now);
        drop((reading, ledger));
        self.control.wake();
        Ok(())
    }

    /// Reads no more of a scan, from the next epoch on.
    pub fn abandon(&self, scan: usize) {
        lock(&self.reading).readers.abandon(scan);
    }

    /// The next chunk of `epoch`. None once it has all been handed out.
    pub fn take(&self, epoch: u64) -> Option<Task> {
        let mut reading = self.turn_to_cut();
        let (_, number, rows_left) = reading.open.filter(|open| open.0 == epoch)?;
        let RunOptions { workers, batch_size, .. } = self.options;
        let has_room = rows_left.map_or(number < CHUNKS_PER_WORKER * workers, |rows| rows > 0);
        let Some(partition) = has_room.then(|| reading.readers.choose().ok()).flatten() else {
            reading.open = None;
            let mut ledger = self.ledger();
            let ended = reading.readers.take_endings();
            if self.has_checkpoints {
                Self::note_positions(&mut reading.readers, &mut ledger, &ended);
            }
            ledger.seal(number, ended);
            self.compare_reports(&mut reading, &mut ledger);
            self.control.wake();
            return None;
        };
        let most = batch_size.zip(rows_left).map(|(size, left)| size.div_ceil(workers).min(left));
        reading.open =
            Some((epoch, number + 1, rows_left.zip(most).map(|(left, most)| left - most)));
        let scan = reading.readers.scan_of(partition);
        let chunk = reading.readers.read(
            partition,
            most,
            event_time::watermark_of(&self.scans[scan]).is_some(),
        );
        Some(Task { number, scan, partition, chunk })
    }

    /// Notes how far each partition has been read, when all chunks of an epoch have been handed out.
    fn note_positions(readers: &mut Readers, ledger: &mut Ledger, ended: &[usize]) {
        let ended: HashSet<_> = ended.iter().collect();
        for number in ledger.tables.iter().flat_map(|table| &table.open) {
            let account = &mut ledger.partitions[*number];
            if !account.is_own {
                continue;
            }
            let partition = readers.partition(*number);
            if partition.offset() != account.offset || ended.contains(number) {
                (account.offset, account.fingerprint.0) =
                    (partition.offset(), partition.fingerprint());
            }
        }
    }

    pub fn enter(&self, number: usize, summary: Summary) {
        let mut ledger = self.ledger();
        ledger.enter(number, summary);
        self.is_halted.fetch_or(ledger.is_halted, SeqCst);
        drop(ledger);
        if self.mesh.is_some() {
            let mut reading = lock(&self.reading);
            self.compare_reports(&mut reading, &mut self.ledger());
        }
        self.control.wake();
    }

    /// Starts no more epochs until [`leave_checkpoint`](Self::leave_checkpoint), and has all workers save.
    pub fn order_checkpoint(&self) {
        let mut ledger = self.ledger();
        let order = Order { epoch: ledger.started, token: fastrand::u64(1..) };
        (ledger.order, ledger.saved) = (Some(order), 0);
        self.tell_all(&Signal::Save(order));
        self.control.wake();
    }

    /// One worker has done as it was ordered.
    pub fn note_saved(&self) {
        self.ledger().saved += 1;
        self.tell_first(&Signal::Saved);
        self.control.wake();
    }

    pub fn saved_tables(&self) -> Result<Vec<SavedTable>> {
        let (mut reading, mut ledger) = (lock(&self.reading), self.ledger());
        for Lister { scan, discovery } in &mut reading.listers {
            ledger.tables[*scan].memory.0 = discovery.memory()?;
        }
        Ok(ledger.save(&self.scans))
    }

    /// Lets epochs start again, and remembers how far the checkpoint has the sources.
    pub fn leave_checkpoint(&self) {
        let mut ledger = self.ledger();
        if self.process() == 0 {
            self.tell_all(&Signal::Left);
        }
        let offsets =
            ledger.partitions.numbered().filter_map(|(number, it)| Some((number, it.offset?)));
        ledger.uncommitted = offsets.collect();
        ledger.order = None;
        self.control.wake();
    }

    /// Tells the sources that the checkpoint is current.
    pub fn commit_checkpoint(&self, is_last: bool) {
        let (mut reading, mut ledger) = (lock(&self.reading), self.ledger());
        if self.process() == 0 {
            self.tell_all(&Signal::Committed { is_last });
        }
        for (number, offset) in std::mem::take(&mut ledger.uncommitted) {
            reading.readers.commit(number, offset, is_last);
        }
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

    pub fn is_idle_after(&self, epoch: Option<u64>) -> bool {
        let (mut reading, mut ledger) = (lock(&self.reading), self.ledger());
        let now = ledger.now.max((self.options.clock)());
        let is_idle = !ledger.is_halted
            && ledger.started == epoch.map_or(0, |epoch| epoch + 1)
            && self.is_due(&mut reading, &mut ledger, now).is_err()
            && !reading.readers.is_fetching();
        // The clock may have been set, which wakes nobody.
        self.control.wake();
        is_idle
    }

    pub fn progress(&self) -> Option<(u64, u64)> {
        lock(&self.reading).readers.progress()
    }
}
