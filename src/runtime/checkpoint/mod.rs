//! Checkpoints, taken between two epochs.
//!
//! The first worker gives an [`Order`], after which no epoch starts. Each worker writes what has changed in its
//! operators, once they have closed the last. Then the caller confirms that it has dealt with all results, all writers
//! make their output safe, and the job goes on. Meanwhile a thread syncs the files and makes the manifest current.
//! After that the sinks publish.

mod cache;
mod corrections;
mod format_1;
mod frames;
mod manifest;
mod mirror;
mod objects;
mod publishing;
mod repair;
mod resumption;
mod roster;
mod savepoint;
mod store;
mod undo;
mod verdict;

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, SyncSender};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

pub(super) use self::corrections::{Spool, read as read_corrections};
pub(super) use self::manifest::{Manifest, SavedSink};
use self::publishing::Publishing;
pub use self::repair::{
    Position, SavedJob, SavedOperator, SavedPartition, SavedTable, StateFolder,
};
pub(super) use self::resumption::{CaughtUp, Resumption, Revision, StartingPoint};
pub(crate) use self::roster::{Claim, Roster};
use self::store::Segments;
pub(super) use self::store::Store;
pub(super) use self::undo::undoing_writers;
pub(super) use self::verdict::announcement;
pub(crate) use self::verdict::explain;
use super::preparing::{Call, Occasion, Preparer};
use super::{Job, Message};
use crate::error::{Error, Result};
use crate::plan::{Meanings, Outline};
use crate::sync::lock;

const DEFAULT_INTERVAL: i64 = 10_000;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Order {
    /// The first epoch that the checkpoint does not hold.
    pub epoch: u64,
    /// Drawn anew each time, so that a process left over from an earlier run can overwrite nothing.
    pub token: u64,
}

/// How the checkpoints of an attempt have gone.
#[derive(Clone, Copy, Default)]
pub(super) struct Record {
    pub completed: u64,
    /// When the current one was taken, and how long that took.
    pub taken_at: Option<i64>,
    pub duration: Option<Duration>,
    /// While the next becomes current: when the first of the epochs started that it adds.
    pub unsaved_since: Option<Instant>,
}

/// Sends the caller the rejected rows that it has not had, and waits until it has dealt with all that
/// it was sent. Results that are still on their way would be lost with the process.
pub(super) fn await_receipt(job: &Job, caller: &SyncSender<Message>) -> Result<()> {
    let dropped = || Error::outside("the job was dropped");
    if let Some(lines) = job.rejects.as_ref().and_then(|it| it.take_lines(job, u64::MAX)) {
        caller.send(Message::Rejected(lines)).map_err(|_| dropped())?;
    }
    let (answer, answered) = mpsc::channel();
    caller.send(Message::Receipt(answer)).map_err(|_| dropped())?;
    answered.recv().map_err(|_| dropped())
}

/// The first worker's part.
pub(super) struct Checkpointer<'a> {
    job: &'a Job,
    store: Option<&'a Arc<Store>>,
    last: Manifest,
    /// Present until the last has become current.
    publishing: Option<Publishing>,
    /// The segments of the current one.
    synced: Segments,
    /// When the next is due, and how many epochs the last holds.
    due: Option<Instant>,
    epochs: u64,
    /// Present while the writers prepare the next.
    call: Option<Call>,
    /// When the last was ordered.
    begun_at: Instant,
    caller: &'a SyncSender<Message>,
}

impl<'a> Checkpointer<'a> {
    pub fn new(job: &'a Job, start: &'a StartingPoint, caller: &'a SyncSender<Message>) -> Self {
        let plan = &job.shared.plan;
        let outline = if start.store.is_some() {
            Outline::of(plan, &Meanings::of(plan))
        } else {
            Outline::default()
        };
        let mut new = Checkpointer {
            job,
            store: start.store.as_ref(),
            last: Manifest { outline, ..start.manifest.clone() },
            publishing: None,
            synced: Segments::new(),
            due: None,
            epochs: 0,
            call: None,
            begun_at: Instant::now(),
            caller,
        };
        // The first is taken at once, since it fixes where a table that starts at "now" has started.
        // Corrections are written again until there is one.
        let is_urgent = start.manifest.number == 0 || start.has_corrections();
        new.due = if is_urgent { Some(Instant::now()) } else { new.next_due() };
        new
    }

    fn next_due(&self) -> Option<Instant> {
        let interval =
            self.job.shared.plan.settings.checkpoint_interval.unwrap_or(DEFAULT_INTERVAL);
        Instant::now().checked_add(Duration::from_millis(interval as u64))
    }

    fn is_postponed(&self) -> bool {
        self.job.postpones_checkpoints.load(SeqCst)
    }

    /// How soon [`step`](Self::step) has something to do, unless another worker makes it so.
    pub fn wait(&self, preparer: &Preparer) -> Option<Duration> {
        let ledger = self.job.feed.ledger();
        let is_under_way = ledger.order.is_some() || self.publishing.is_some();
        if is_under_way || ledger.started <= self.epochs || self.is_postponed() {
            None
        } else if preparer.wants_checkpoint() {
            Some(Duration::ZERO)
        } else {
            self.due.map(|due| due.saturating_duration_since(Instant::now()))
        }
    }

    /// Gives true once it has taken the last of a job that `is_halted`.
    pub fn step(&mut self, is_halted: bool, preparer: &mut Preparer) -> Result<bool> {
        if self.publishing.as_ref().is_some_and(|it| is_halted || it.is_done()) {
            self.commit(false, preparer)?;
        }
        let feed = &self.job.feed;
        let ledger = feed.ledger();
        let (order, saved) = (ledger.order, ledger.saved);
        drop(ledger);
        let Some(order) = order else {
            if is_halted || self.wait(preparer) == Some(Duration::ZERO) {
                self.begun_at = Instant::now();
                feed.order_checkpoint();
            }
            return Ok(false);
        };
        if saved < feed.all_workers() {
            return Ok(false);
        }
        if self.call.is_none() {
            await_receipt(self.job, self.caller)?;
            if self.is_postponed() && !is_halted {
                feed.cancel_checkpoint();
                return Ok(false);
            }
            let occasion = if is_halted { Occasion::Stop } else { Occasion::Checkpoint };
            self.call = Some(self.next_call(order.token, occasion)?);
        }
        let Some(occasion) = self.take(Some(order), preparer)? else { return Ok(false) };
        (self.due, self.epochs) = (self.next_due(), order.epoch);
        if is_halted && occasion == Occasion::Checkpoint {
            // The job was halted while the writers were preparing, so its last checkpoint is still to be taken.
            return self.step(true, preparer);
        }
        Ok(occasion == Occasion::Stop)
    }

    /// Marks the job as finished, once each process has delivered its results. Gives whether it has.
    pub fn finish(&mut self, preparer: &mut Preparer) -> Result<bool> {
        // The end may have shown while the writers were preparing for another checkpoint.
        let is_for_another =
            |call: Option<Call>| call.is_some_and(|it| it.occasion != Occasion::EndOfInput);
        if is_for_another(self.call) && self.step(false, preparer)? {
            return Ok(true);
        }
        if is_for_another(self.call) || !self.job.feed.have_peers_delivered() {
            return Ok(false);
        }
        if self.call.is_none() {
            if self.publishing.is_some() {
                self.commit(false, preparer)?;
            }
            await_receipt(self.job, self.caller)?;
            self.begun_at = Instant::now();
            self.call = Some(self.next_call(0, Occasion::EndOfInput)?);
        }
        Ok(self.take(None, preparer)?.is_some())
    }

    fn next_call(&self, token: u64, occasion: Occasion) -> Result<Call> {
        match self.job.feed.fault() {
            // The positions are past a record that could not be read.
            Some(fault) => Err(fault),
            None => Ok(Call { token, occasion }),
        }
    }

    /// Takes the checkpoint once all writers have answered the call in hand, and gives its occasion. Without an
    /// `order` the job has finished, and has no state left to save.
    fn take(&mut self, order: Option<Order>, preparer: &mut Preparer) -> Result<Option<Occasion>> {
        let call = self.call.expect("the writers have been called");
        let Some(prepared) = preparer.gather(call)? else { return Ok(None) };
        self.call = None;
        let outputs = &self.job.shared.plan.outputs;
        let mut writers = Vec::new();
        for ((prepared, output), last) in
            prepared.by_output.into_iter().zip(outputs).zip(&self.last.writers)
        {
            let kind = output.table.as_ref().map(|table| table.sink.kind_of_saved().to_owned());
            writers.push(SavedSink {
                slot: last.slot,
                is_mixed: last.is_mixed,
                kind,
                prepared,
                corrections: Vec::new(),
            });
        }
        let mut rejects = SavedSink { prepared: prepared.rejects, ..SavedSink::of_rejects() };
        rejects.kind = self
            .job
            .shared
            .plan
            .rejects
            .as_ref()
            .map(|it| it.table.sink.kind_of_saved().to_owned());
        self.last = Manifest {
            number: self.last.number + 1,
            token: call.token,
            taken_at: Some((self.job.feed.options.clock)()),
            is_finished: order.is_none(),
            is_last_of_run: call.occasion != Occasion::Checkpoint,
            state_token: call.token,
            files: order.map_or(0, |_| self.job.feed.all_workers()),
            tables: self.job.feed.saved_tables()?,
            writers,
            rejects,
            ..std::mem::take(&mut self.last)
        };
        let unsaved_since = self.job.feed.ledger().unsaved_since.take();
        lock(&self.job.checkpoints).get_or_insert_default().unsaved_since = unsaved_since;
        let prerequisites = self.job.feed.prerequisites();
        self.job.feed.leave_checkpoint();
        if let Some(store) = self.store {
            let (synced, control) =
                (std::mem::take(&mut self.synced), Arc::clone(&self.job.shared.control));
            let (store, manifest) = (Arc::clone(store), self.last.clone());
            self.publishing =
                Some(Publishing::start(store, manifest, synced, control, prerequisites)?);
        }
        let is_last = call.occasion != Occasion::Checkpoint;
        if is_last || self.publishing.is_none() {
            self.commit(is_last, preparer)?;
        }
        Ok(Some(call.occasion))
    }

    /// Waits until the last checkpoint is current, and has the sinks publish it and the sources commit it.
    fn commit(&mut self, is_last: bool, preparer: &Preparer) -> Result<()> {
        if let Some(publishing) = self.publishing.take() {
            self.synced = publishing.wait()?;
        }
        preparer.commit(
            self.last.writers.iter().map(|sink| &sink.prepared[..]),
            &self.last.rejects.prepared,
        )?;
        if let Some(store) = self.store {
            store.note_committed(self.last.number)?;
        }
        self.job.feed.commit_checkpoint(is_last);
        let mut record = lock(&self.job.checkpoints);
        *record = Some(Record {
            completed: record.map_or(0, |record| record.completed) + 1,
            taken_at: self.last.taken_at,
            duration: Some(self.begun_at.elapsed()),
            unsaved_since: None,
        });
        Ok(())
    }
}
