//! Between the thread that follows one database's log and the scans of its tables.
//!
//! A unit is given to all scans at once, and the epoch that has had a part of it takes the rest too. So all their tables
//! always stand at the same place in the log.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::changes::Changes;
use super::collector::Unit;
use super::follower::Follower;
use super::position::{LogPosition, Progress, Saved, Snapshot, TableProgress};
use super::{Captured, KEY};
use crate::connectors::database::cells::CHUNK_BYTES;
use crate::connectors::database::link::{Voice, VoiceOwner, abandoned};
use crate::connectors::{Chunk, Discovery, Partition, Readiness, Request, Waker, spawn};
use crate::error::{Error, Result};
use crate::sync::lock;

/// So many bytes may wait for the job, before the log is read no further.
const MOST_QUEUED: usize = 4 << 20;

const PULSE: Duration = Duration::from_millis(100);

pub(super) struct Exchange {
    state: Mutex<State>,
    changed: Condvar,
    waker: Waker,
    pub voice: Voice,
    /// Whether the job's checkpoints are kept. If not, a position counts as acknowledged once it has been given.
    pub is_resumable: bool,
}

#[derive(Default)]
struct State {
    tables: Vec<Arc<Captured>>,
    is_started: bool,
    /// Whether the thread has found all in order, and whether it has given all that it is to give.
    is_listed: bool,
    has_ended: bool,
    failure: Option<Error>,
    queue: VecDeque<Unit>,
    queued_size: usize,
    /// For each scan, what it has left of the units that have been given. None once nothing reads it.
    left: Vec<Option<VecDeque<Changes>>>,
    /// How many units those are, counted over all runs, and how far they go.
    given: u64,
    progress: Progress,
    /// The positions that a checkpoint may yet be taken at, by those counts.
    unacknowledged: VecDeque<(u64, Option<LogPosition>)>,
    acknowledged: Option<LogPosition>,
    has_checkpoint: bool,
}

/// The job's end of an [`Exchange`]. The thread ends when it is dropped.
pub(super) struct Hub {
    exchange: Arc<Exchange>,
    _owner: VoiceOwner,
}

impl Hub {
    pub fn new(request: &Request) -> Hub {
        let voice = Voice::new(request.console);
        let exchange = Exchange {
            state: Mutex::default(),
            changed: Condvar::new(),
            waker: Arc::clone(request.waker),
            voice: voice.clone(),
            is_resumable: request.is_resumable && !request.rereads,
        };
        Hub { exchange: Arc::new(exchange), _owner: VoiceOwner(voice) }
    }

    /// All scans join before the first is asked for its partition.
    pub fn join(self: &Arc<Self>, table: Captured, request: &Request) -> Result<Listing> {
        let state = &mut *self.exchange.state();
        let mut progress = TableProgress::default();
        if let Some(partition) = request.saved.and_then(|saved| saved.partitions.first())
            && !request.rereads
        {
            state.given = state.given.max(partition.offset.unwrap_or(0));
            if partition.fingerprint.is_empty() {
                // The user has moved it to its start.
                progress.snapshot = Snapshot::Again;
            } else {
                let saved: Saved = postcard::from_bytes(&partition.fingerprint)
                    .map_err(|_| Error::data("the checkpoint is not that of a database's log"))?;
                (state.progress.log, progress) = (saved.log, saved.table);
                state.acknowledged = state.progress.log.position.clone();
            }
            state.has_checkpoint = true;
        }
        let name = format!("table {}", table.source.own_name);
        state.tables.push(Arc::new(table));
        state.progress.tables.push(progress);
        state.left.push(Some(VecDeque::new()));
        Ok(Listing(Some(Reader { hub: Arc::clone(self), scan: state.tables.len() - 1, name })))
    }
}

impl Exchange {
    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    fn tell(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state());
        (self.waker)();
    }

    /// Has the scans begin at `progress`, unless they have begun.
    pub fn list(&self, progress: &Progress) {
        self.tell(|state| {
            if !std::mem::replace(&mut state.is_listed, true) {
                state.progress = progress.clone();
            }
        });
    }

    pub fn end(&self, outcome: Result<()>) {
        self.tell(|state| (state.has_ended, state.failure) = (true, outcome.err()));
    }

    /// Waits until `is_done`, and calls `meanwhile` every so often.
    fn wait(
        &self,
        is_done: impl Fn(&State) -> bool,
        meanwhile: &mut dyn FnMut() -> Result<()>,
    ) -> Result<()> {
        loop {
            let waited =
                self.changed.wait_timeout_while(self.state(), PULSE, |state| !is_done(state));
            let has_timed_out = waited.unwrap_or_else(PoisonError::into_inner).1.timed_out();
            if self.voice.is_closed() {
                return Err(abandoned());
            } else if !has_timed_out {
                return Ok(());
            }
            meanwhile()?;
        }
    }

    /// Until a checkpoint holds what the scans have begun with.
    pub fn await_checkpoint(&self) -> Result<()> {
        self.wait(|state| state.has_checkpoint, &mut || Ok(()))
    }

    pub fn await_room(&self, meanwhile: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        self.wait(|state| state.queued_size < MOST_QUEUED, meanwhile)
    }

    pub fn push(&self, unit: Unit) {
        let mut state = self.state();
        state.queued_size += unit.size;
        match state.queue.back_mut() {
            // An epoch costs about as much for many transactions as for one.
            Some(last) if last.size + unit.size < CHUNK_BYTES => last.append(unit),
            Some(_) => state.queue.push_back(unit),
            None => {
                state.queue.push_back(unit);
                drop(state);
                (self.waker)();
            }
        }
    }

    /// Up to where the server may forget its log.
    pub fn acknowledged(&self) -> Option<LogPosition> {
        let state = self.state();
        if self.is_resumable {
            state.acknowledged.clone()
        } else {
            state.progress.log.position.clone()
        }
    }
}

impl Unit {
    fn append(&mut self, later: Unit) {
        for (own, later) in self.changes.iter_mut().zip(later.changes) {
            for changes in later {
                match own.last_mut().filter(|last| Arc::ptr_eq(&last.shape, &changes.shape)) {
                    Some(last) => last.append(changes),
                    None => own.push(changes),
                }
            }
        }
        (self.progress, self.size) = (later.progress, self.size + later.size);
    }
}

/// Gives a scan its one partition, once the database has been found in order.
pub(super) struct Listing(Option<Reader>);

impl Discovery for Listing {
    fn poll(&mut self, found: &mut Vec<Box<dyn Partition>>) -> Result<Readiness> {
        let Some(exchange) = self.0.as_ref().map(|reader| Arc::clone(&reader.hub.exchange)) else {
            return Ok(Readiness::Ended);
        };
        let mut state = exchange.state();
        if !std::mem::replace(&mut state.is_started, true) {
            let follower =
                Follower::new(Arc::clone(&exchange), state.tables.clone(), state.progress.clone());
            spawn("capture", move || follower.run())?;
        }
        if !state.is_listed {
            return state.failure.clone().map_or(Ok(Readiness::Fetching), Err);
        }
        found.extend(self.0.take().map(|reader| Box::new(reader) as _));
        Ok(Readiness::Ended)
    }
}

struct Reader {
    hub: Arc<Hub>,
    scan: usize,
    name: String,
}

impl Partition for Reader {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn key(&self) -> String {
        KEY.to_owned()
    }

    fn unit(&self) -> &'static str {
        "change"
    }

    fn readiness(&mut self) -> Readiness {
        let is_mid_transaction = self.is_mid_transaction();
        let state = self.hub.exchange.state();
        if is_mid_transaction || !state.queue.is_empty() || state.failure.is_some() {
            Readiness::Ready
        } else if state.has_ended {
            Readiness::Ended
        } else if state.progress.tables.iter().all(|table| table.snapshot == Snapshot::Done) {
            Readiness::Waiting
        } else {
            Readiness::Fetching
        }
    }

    fn has_transactions(&self) -> bool {
        true
    }

    fn is_mid_transaction(&self) -> bool {
        self.hub.exchange.state().left[self.scan].as_ref().is_some_and(|left| !left.is_empty())
    }

    fn next_chunk(&mut self, _: Option<usize>) -> Result<Option<Box<dyn Chunk>>> {
        let (exchange, has_some_left) = (&self.hub.exchange, self.is_mid_transaction());
        let state = &mut *exchange.state();
        if !has_some_left {
            let Some(Unit { changes, progress, size }) = state.queue.pop_front() else {
                return state.failure.clone().map_or(Ok(None), Err);
            };
            for (left, changes) in state.left.iter_mut().zip(changes) {
                if let Some(left) = left {
                    left.extend(changes);
                }
            }
            (state.given, state.queued_size) = (state.given + 1, state.queued_size - size);
            if exchange.is_resumable {
                state.unacknowledged.push_back((state.given, progress.log.position.clone()));
            }
            state.progress = progress;
            exchange.changed.notify_all();
        }
        let chunk = state.left[self.scan].as_mut().and_then(VecDeque::pop_front);
        Ok(chunk.map(|chunk| Box::new(chunk) as _))
    }

    fn abandon(&mut self) {
        self.hub.exchange.state().left[self.scan] = None;
    }

    fn has_backlog(&mut self) -> bool {
        let is_mid_transaction = self.is_mid_transaction();
        let state = self.hub.exchange.state();
        is_mid_transaction || state.progress.tables[self.scan].snapshot != Snapshot::Done
    }

    fn offset(&self) -> Option<u64> {
        Some(self.hub.exchange.state().given)
    }

    fn fingerprint(&self) -> Vec<u8> {
        let progress = &self.hub.exchange.state().progress;
        let saved = Saved { log: progress.log.clone(), table: progress.tables[self.scan].clone() };
        postcard::to_stdvec(&saved).expect("a position can be encoded")
    }

    /// It has been opened there.
    fn resume(&mut self, _: u64) -> Result<()> {
        Ok(())
    }

    fn check_fingerprint(&mut self, _: &[u8]) -> Result<()> {
        Ok(())
    }

    fn commit(&mut self, offset: u64, _: bool) {
        let exchange = &self.hub.exchange;
        let mut state = exchange.state();
        while let Some((_, position)) =
            state.unacknowledged.pop_front_if(|(given, _)| *given <= offset)
        {
            state.acknowledged = position;
        }
        state.has_checkpoint = true;
        exchange.changed.notify_all();
    }
}
