//! Starts epochs, and hands out their chunks to whichever worker asks.
//!
//! An epoch starts when there is input or a timer is due, and takes what is ready up to a limit: it
//! is large under a backlog, and closes at once when the input has been caught up with. Cutting a
//! chunk is done under one lock, and is quick. Decoding it is not, and is done by all at once.

use std::collections::HashSet;
use std::sync::MutexGuard;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::room::Room;
use super::{Feed, ReadState};
use crate::connectors::Chunk;
use crate::error::Result;
use crate::plan::{Operator, Plan};
use crate::runtime::event_time;
use crate::runtime::ledger::{Ledger, Summary};
use crate::runtime::readers::{Choice, Due};
use crate::runtime::watermarks::Table;
use crate::sync::lock;

/// The least time from the start of an epoch that catches up with the input to the start of the next. An epoch costs
/// about the same for one row as for a hundred, so a steady trickle would otherwise keep every core busy.
const GATHERING: Duration = Duration::from_micros(1100);

/// How long to spin for a worker that reads. A read that takes longer is waiting for a disk or the like.
const LONGEST_READ: Duration = Duration::from_micros(500);

/// The epoch whose chunks are being handed out.
pub(super) struct OpenEpoch {
    epoch: u64,
    started: Instant,
    /// How many it has had.
    chunks: usize,
    room: Room,
}

/// A chunk for a worker to decode.
pub(in crate::runtime) struct Task {
    /// Its place in the epoch.
    pub number: usize,
    pub scan: usize,
    pub partition: usize,
    pub chunk: Result<Option<Box<dyn Chunk>>>,
}

/// What comes of trying to start an epoch.
enum Attempt {
    Started,
    NotYet(Due),
    /// There is never to be another.
    MustHalt,
}

impl Feed {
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

    /// When this process has a reason for another epoch, as it stands at the processing time `now`.
    fn next_epoch(&self, reading: &mut ReadState, ledger: &mut Ledger, now: i64) -> Due {
        let next_listing = self.discover(reading, ledger).next;
        if self.process() == 0
            && reading.readers.catching_up.is_some()
            && !reading.readers.has_lookup_backlog()
        {
            // The other processes hear of it with the next epoch.
            (reading.readers.catching_up, reading.peers.has_news) = (None, true);
        }
        reading.note_silences(ledger, now);
        let next_release = reading.release_watermarks(ledger, now);
        let Choice::Nothing(next_input) = reading.readers.choose() else { return Due::Now };
        // The first epoch is always run, as it ends a scan that has no partitions.
        if ledger.started == 0
            || reading.has_listed_all
            || reading.has_moved_watermark
            || reading.peers.has_news
            || reading.readers.has_endings()
        {
            return Due::Now;
        }
        let silences =
            ledger.tables.iter().filter_map(|table| table.timer(&ledger.partitions, ledger.now));
        let next_timer = match silences.chain(next_release).chain(self.control.timer()).min() {
            Some(time) if time <= now => Due::Now,
            Some(time) => Due::After(Duration::from_millis(time.abs_diff(now))),
            None => Due::OnInput,
        };
        next_input.min(next_listing).min(next_timer)
    }

    /// Starts `epoch` if no worker has and it is due. The one before has been settled. Gives [`Due::Now`] once it
    /// has started, and otherwise when to ask again.
    pub fn start(&self, epoch: u64) -> Due {
        if self.ledger().started > epoch {
            return Due::Now;
        }
        self.halt_if_stopped();
        let attempt = self.try_to_start(epoch, &mut self.turn_to_cut());
        match attempt {
            Attempt::Started => {
                self.control.wake();
                Due::Now
            }
            Attempt::NotYet(due) => due,
            Attempt::MustHalt => {
                self.halt();
                Due::OnInput
            }
        }
    }

    fn try_to_start(&self, epoch: u64, reading: &mut ReadState) -> Attempt {
        let ledger = &mut *self.ledger();
        if ledger.started > epoch {
            return Attempt::Started;
        }
        if self.options.most_epochs.is_some_and(|most| epoch >= most) && !ledger.is_halted {
            return Attempt::MustHalt;
        }
        let grant = reading.peers.grant.take_if(|grant| grant.epoch == epoch);
        if grant.is_none() && (ledger.is_halted || ledger.order.is_some()) {
            return Attempt::NotYet(Due::OnInput);
        }
        if let Some(until) = reading.gathers_until.filter(|until| *until > Instant::now())
            && grant.is_none()
        {
            return Attempt::NotYet(Due::After(until.saturating_duration_since(Instant::now())));
        }
        for &partition in ledger.epochs.back().map_or(&[][..], |last| &last.read) {
            let account = &ledger.partitions[partition];
            reading.readers.place(partition, account.reached(), account.stride);
        }
        let not_before = |time: i64| match grant {
            Some(grant) => grant.now,
            None => time.max((self.options.clock)()),
        };
        if reading.has_reread_all(ledger) {
            ledger.has_caught_up = true;
            return Attempt::MustHalt;
        }
        let mut now = not_before(ledger.now);
        let mut due = self.next_epoch(reading, ledger, now);
        if due == Due::Now {
            // The input that was just found may have come after the clock was read.
            now = not_before(now);
        } else if reading.is_cut_short(ledger) {
            return Attempt::MustHalt;
        }
        if grant.is_none() {
            due = self.agree(reading, due, epoch, now);
            if due != Due::Now {
                return Attempt::NotYet(due);
            }
        }
        (reading.peers.has_news, reading.has_moved_watermark) = (false, false);
        reading.has_listed_all = false;
        while let Some(partition) = ledger.forget_one() {
            reading.readers.remove(partition);
        }
        let longest_chunks = ledger.tables.iter().map(|table| table.longest_chunk).collect();
        let mut room = Room::new(&self.options, self.memory_limit, longest_chunks);
        if epoch == 0 && reading.begins_empty {
            room.close();
        }
        reading.open = Some(OpenEpoch { epoch, started: Instant::now(), chunks: 0, room });
        self.control.start_epoch(epoch, now);
        ledger.start_epoch(now);
        Attempt::Started
    }

    /// Reads no more of a scan, from the next epoch on.
    pub fn abandon(&self, scan: usize) {
        lock(&self.reading).readers.abandon(scan);
    }

    /// The next chunk of `epoch`. None once it has all been handed out.
    pub fn take(&self, epoch: u64) -> Option<Task> {
        let mut reading = self.turn_to_cut();
        let mut open = reading.open.take_if(|open| open.epoch == epoch)?;
        let mut next = reading.readers.mid_transaction();
        if next.is_none()
            && open.room.is_left()
            && let Choice::Partition(partition) = reading.readers.choose()
        {
            next = Some(partition);
        }
        if let Some(partition) = next {
            let (number, scan) = (open.chunks, reading.readers.scan_of(partition));
            let most = open.room.take(scan);
            open.chunks += 1;
            reading.open = Some(open);
            let is_timed = event_time::watermark_of(&self.scans[scan]).is_some();
            let chunk = reading.readers.read(partition, most, is_timed);
            if !self.is_in_lockstep {
                reading.readers.rest_if_waiting(partition);
            }
            return Some(Task { number, scan, partition, chunk });
        }
        reading.readers.end_rests();
        let has_caught_up = open.chunks > 0 && open.room.is_left();
        reading.gathers_until =
            (has_caught_up && !self.is_in_lockstep).then(|| open.started + GATHERING);
        let (mut ledger, ended) = (self.ledger(), reading.readers.take_endings());
        if self.has_checkpoints {
            reading.note_positions(&mut ledger, &ended);
        }
        ledger.seal(open.chunks, ended);
        self.compare_reports(&mut reading, &mut ledger);
        self.control.wake();
        None
    }

    /// Enters a chunk that has been decoded in the ledger.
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

    /// How many epochs it takes to be through with the bounded tables, and with what the program has given the others so
    /// far. None while some of that has yet to be handed out.
    pub fn epochs_for_present_input(&self) -> Option<u64> {
        let (mut reading, ledger) = (lock(&self.reading), self.ledger());
        let is_listing = |(scan, table): (&Plan, &Table)| scan.bounded && table.is_discovering;
        let is_awaited = |number: usize, is_ready: bool| {
            let node = &self.scans[number];
            let is_fed =
                matches!(&node.op, Operator::Scan(scan) if scan.source.is_fed_by_program());
            node.bounded || is_fed && is_ready
        };
        let is_behind = ledger.started == 0
            || self.scans.iter().zip(&ledger.tables).any(is_listing)
            || reading.readers.has_endings()
            || reading.readers.any_open(is_awaited);
        if is_behind { None } else { Some(ledger.started) }
    }

    /// Whether `epoch` is the last, until more input comes or the clock moves.
    pub fn is_idle_after(&self, epoch: Option<u64>) -> bool {
        let (mut reading, mut ledger) = (lock(&self.reading), self.ledger());
        let now = ledger.now.max((self.options.clock)());
        let is_idle = !ledger.is_halted
            && ledger.started == epoch.map_or(0, |epoch| epoch + 1)
            && self.next_epoch(&mut reading, &mut ledger, now) != Due::Now
            && !reading.readers.is_fetching();
        // The clock may have been set, which wakes nobody.
        self.control.wake();
        is_idle
    }
}

impl ReadState {
    /// Whether all the input that has not ended was cut short, so that the job would wait for ever.
    fn is_cut_short(&mut self, ledger: &Ledger) -> bool {
        let mut open = ledger.tables.iter().flat_map(|table| &table.open).peekable();
        ledger.tables.iter().all(|table| !table.is_discovering)
            && open.peek().is_some()
            && open.all(|&partition| {
                ledger.partitions[partition].is_own
                    && (self.readers.is_abandoned(partition)
                        || self.readers.partition(partition).is_cut_short())
            })
    }

    /// Notes how far each partition has been read, when all chunks of an epoch have been handed out.
    fn note_positions(&mut self, ledger: &mut Ledger, ended: &[usize]) {
        let ended: HashSet<_> = ended.iter().collect();
        for number in ledger.tables.iter().flat_map(|table| &table.open) {
            let account = &mut ledger.partitions[*number];
            if !account.is_own {
                continue;
            }
            let partition = self.readers.partition(*number);
            if partition.offset() != account.offset || ended.contains(number) {
                account.offset = partition.offset();
                account.fingerprint.0 = partition.fingerprint();
            }
        }
    }
}
