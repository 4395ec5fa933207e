//! Checkpoints, taken between two epochs.
//!
//! The first worker gives an [`Order`], after which no epoch starts. Each worker writes what has changed in its
//! operators, once they have closed the last. Then the caller confirms that it has dealt with all results, the sinks
//! make their output safe, and the job goes on. Meanwhile a thread syncs the files and makes the manifest current.
//! After that the sinks publish.

mod format_1;
mod publishing;
mod store;
mod undo;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, SyncSender};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use self::publishing::Publishing;
pub(crate) use self::store::Planning;
pub(super) use self::store::{Manifest, Store, saved_planning};
use self::store::{SavedWriter, Segments};
pub(super) use self::undo::UndoingWriter;
use super::{Job, Message};
use crate::connectors::Recovery;
use crate::dataflow::SharedWriter;
use crate::error::{Error, Result};
use crate::plan::SinkTable;
use crate::types::Blob;

const DEFAULT_INTERVAL: i64 = 10_000;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Order {
    /// The first epoch that the checkpoint does not hold.
    pub epoch: u64,
    /// Drawn anew each time, so that a process left over from an earlier run can overwrite nothing.
    pub token: u64,
}

/// A job's folder, and the checkpoint that it resumes from.
pub(super) struct StartingPoint {
    /// None if the checkpoints are not kept. They still have the sinks publish and the sources commit.
    pub store: Option<Arc<Store>>,
    pub manifest: Manifest,
}

impl StartingPoint {
    /// `query` is the digest of the job's SQL. Only the first process writes.
    pub fn open(folder: PathBuf, query: &str, is_first: bool) -> Result<StartingPoint> {
        let store = Store::open(folder, is_first)?;
        let manifest = match store.manifest()? {
            Some(manifest) if manifest.query == query => manifest,
            Some(manifest) if manifest.number > 0 => {
                let folder = store.folder.display();
                return Err(Error::sql(format!("the checkpoint in {folder} is of another query"))
                    .help(
                        "the statement, the columns of its tables, its views and the settings \
                         that shape results must stay as they were",
                    )
                    .help("to start anew, remove that folder or name another"));
            }
            before => {
                let job = before.map_or_else(|| fastrand::u64(..), |before| before.job);
                let manifest = Manifest::new(job, query.to_owned());
                if is_first {
                    store.publish(&manifest, &Segments::new())?;
                }
                manifest
            }
        };
        Ok(StartingPoint { store: Some(Arc::new(store)), manifest })
    }

    pub fn without_folder() -> StartingPoint {
        StartingPoint { store: None, manifest: Manifest::new(fastrand::u64(..), String::new()) }
    }

    pub fn is_committed(&self) -> bool {
        let number = self.manifest.number;
        number == 0 || self.store.as_ref().is_some_and(|store| store.is_committed(number))
    }

    /// Fails if the checkpoint holds rows that are still to be published, and `table` cannot do that.
    pub fn recovery(&self, output: usize, table: &SinkTable) -> Result<Recovery> {
        let Manifest { job, number, writers, .. } = &self.manifest;
        let mut saved = writers.get(output).filter(|saved| !saved.prepared.0.is_empty());
        let kind = table.sink.kind_of_saved();
        let is_foreign = |saved: &SavedWriter| match &saved.kind {
            Some(saved) => saved != kind,
            None => kind.is_empty(),
        };
        if saved.is_some_and(is_foreign) {
            if !self.is_committed() {
                let message = format!(
                    "the checkpoint holds rows for table `{}` that its earlier connector has yet to publish",
                    table.name
                );
                let help = "run the job once with that connector, and change it after a stop";
                return Err(Error::sql(message).at(&table.span).help(help));
            }
            saved = None;
        }
        Ok(Recovery {
            id: format!("{:016x}", job.wrapping_add(output as u64)),
            checkpoint: *number,
            saved: saved.map(|saved| saved.prepared.0.clone()),
            is_committed: self.is_committed(),
        })
    }
}

/// Sends the caller the rejected rows that it has not had, and waits until it has dealt with all that
/// it was sent. Results that are still on their way would be lost with the process.
pub(super) fn await_receipt(job: &Job, caller: &SyncSender<Message>) -> Result<()> {
    let dropped = || Error::outside("the job was dropped");
    if let Some(rejects) = &job.rejects {
        let lines = rejects.take(job, u64::MAX);
        if !lines.is_empty() {
            caller.send(Message::Rejected(lines)).map_err(|_| dropped())?;
        }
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
    writers: &'a [Option<SharedWriter>],
    caller: &'a SyncSender<Message>,
}

impl<'a> Checkpointer<'a> {
    pub fn new(
        job: &'a Job,
        start: &'a StartingPoint,
        writers: &'a [Option<SharedWriter>],
        caller: &'a SyncSender<Message>,
    ) -> Self {
        let mut new = Checkpointer {
            job,
            store: start.store.as_ref(),
            last: start.manifest.clone(),
            publishing: None,
            synced: Segments::new(),
            due: None,
            epochs: 0,
            writers,
            caller,
        };
        // The first is taken at once, since it fixes where a table that starts at "now" has started.
        new.due = if start.manifest.number == 0 { Some(Instant::now()) } else { new.next_due() };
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
    pub fn wait(&self) -> Option<Duration> {
        let ledger = self.job.feed.ledger();
        let is_urgent = self.writers.iter().flatten().any(|it| it.borrow().wants_checkpoint());
        let is_under_way = ledger.order.is_some() || self.publishing.is_some();
        if is_under_way || ledger.started <= self.epochs || self.is_postponed() {
            None
        } else if is_urgent {
            Some(Duration::ZERO)
        } else {
            self.due.map(|due| due.saturating_duration_since(Instant::now()))
        }
    }

    /// Gives true once it has taken the last of a job that `is_halted`.
    pub fn step(&mut self, is_halted: bool) -> Result<bool> {
        if self.publishing.as_ref().is_some_and(|it| is_halted || it.is_done()) {
            self.commit(false)?;
        }
        let feed = &self.job.feed;
        let ledger = feed.ledger();
        let (order, saved) = (ledger.order, ledger.saved);
        drop(ledger);
        match order {
            None if is_halted || self.wait() == Some(Duration::ZERO) => feed.order_checkpoint(),
            Some(order) if saved == feed.all_workers() => {
                await_receipt(self.job, self.caller)?;
                if self.is_postponed() && !is_halted {
                    feed.cancel_checkpoint();
                    return Ok(false);
                }
                self.take(Some(order), is_halted)?;
                (self.due, self.epochs) = (self.next_due(), order.epoch);
                return Ok(is_halted);
            }
            _ => {}
        }
        Ok(false)
    }

    /// Marks the job as finished, once each process has delivered its results. Gives whether it has.
    pub fn finish(&mut self) -> Result<bool> {
        if !self.job.feed.have_peers_delivered() {
            return Ok(false);
        }
        if self.publishing.is_some() {
            self.commit(false)?;
        }
        await_receipt(self.job, self.caller)?;
        self.take(None, true)?;
        Ok(true)
    }

    /// Without an `order` the job has finished, and has no state left to save.
    fn take(&mut self, order: Option<Order>, is_last: bool) -> Result<()> {
        // The positions are past a record that could not be read.
        self.job.feed.fault().map_or(Ok(()), Err)?;
        let mut writers = Vec::new();
        for (writer, output) in self.writers.iter().zip(&self.job.shared.plan.outputs) {
            let mut saved = SavedWriter::default();
            if let Some(mut writer) = writer.as_deref().map(|it| it.borrow_mut()) {
                if is_last {
                    writer.finish(order.is_none())?;
                }
                saved.kind = output.table.as_ref().map(|it| it.sink.kind_of_saved().to_owned());
                saved.prepared = Blob(writer.prepare()?);
            }
            writers.push(saved);
        }
        self.last = Manifest {
            number: self.last.number + 1,
            is_finished: order.is_none(),
            token: order.map_or(0, |order| order.token),
            files: order.map_or(0, |_| self.job.feed.all_workers()),
            writers,
            tables: self.job.feed.saved_tables()?,
            job: self.last.job,
            planning: Planning {
                is_of_format_1: self.last.planning.is_of_format_1,
                table_sizes: self.job.shared.plan.settings.table_sizes.clone(),
            },
            query: self.last.query.clone(),
        };
        self.job.feed.leave_checkpoint();
        if let Some(store) = self.store {
            let (synced, control) =
                (std::mem::take(&mut self.synced), Arc::clone(&self.job.shared.control));
            self.publishing =
                Some(Publishing::start(Arc::clone(store), self.last.clone(), synced, control)?);
        }
        if is_last || self.publishing.is_none() { self.commit(is_last) } else { Ok(()) }
    }

    /// Waits until the last checkpoint is current, and has the sinks publish it and the sources commit it.
    fn commit(&mut self, is_last: bool) -> Result<()> {
        if let Some(publishing) = self.publishing.take() {
            self.synced = publishing.wait()?;
        }
        self.writers.iter().flatten().try_for_each(|writer| writer.borrow_mut().commit())?;
        if let Some(store) = self.store {
            store.note_committed(self.last.number)?;
        }
        self.job.feed.commit_checkpoint(is_last);
        Ok(())
    }
}
