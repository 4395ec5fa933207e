//! Checkpoints, taken between two epochs.
//!
//! The first worker gives an [`Order`], after which no epoch starts. Each worker saves its operators
//! once they have closed the last. Then the sinks make their output safe, the manifest becomes
//! current, the sinks publish, and the job goes on.

mod store;

use std::path::PathBuf;
use std::sync::mpsc::{self, SyncSender};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

pub(super) use self::store::{Manifest, Store};
use super::{Job, Message};
use crate::connectors::Recovery;
use crate::dataflow::SharedWriter;
use crate::error::{Error, Result};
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
pub(super) struct Past {
    pub store: Store,
    pub manifest: Manifest,
}

impl Past {
    /// `query` is the digest of the job's SQL. Only the first process writes.
    pub fn open(folder: PathBuf, query: &str, is_first: bool) -> Result<Past> {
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
                let manifest = Manifest { job, query: query.to_owned(), ..Manifest::default() };
                if is_first {
                    store.publish(&manifest)?;
                }
                manifest
            }
        };
        Ok(Past { store, manifest })
    }

    pub fn is_committed(&self) -> bool {
        self.manifest.number == 0 || self.store.is_committed(self.manifest.number)
    }

    pub fn recovery(&self, output: usize) -> Recovery {
        let Manifest { job, number, writers, .. } = &self.manifest;
        Recovery {
            id: format!("{:016x}", job.wrapping_add(output as u64)),
            checkpoint: *number,
            saved: writers.get(output).map(|saved| saved.0.clone()).filter(|it| !it.is_empty()),
            is_committed: self.is_committed(),
        }
    }
}

/// The first worker's part.
pub(super) struct Checkpointer<'a> {
    job: &'a Job,
    store: &'a Store,
    last: Manifest,
    /// When the next is due, and how many epochs the last holds.
    due: Option<Instant>,
    epochs: u64,
    writers: &'a [Option<SharedWriter>],
    caller: &'a SyncSender<Message>,
}

impl<'a> Checkpointer<'a> {
    pub fn new(
        job: &'a Job,
        past: &'a Past,
        writers: &'a [Option<SharedWriter>],
        caller: &'a SyncSender<Message>,
    ) -> Self {
        let mut new = Checkpointer {
            job,
            store: &past.store,
            last: past.manifest.clone(),
            due: None,
            epochs: 0,
            writers,
            caller,
        };
        // The first is taken at once, since it fixes where a table that starts at "now" has started.
        new.due = if past.manifest.number == 0 { Some(Instant::now()) } else { new.next_due() };
        new
    }

    fn next_due(&self) -> Option<Instant> {
        let interval =
            self.job.shared.plan.settings.checkpoint_interval.unwrap_or(DEFAULT_INTERVAL);
        Instant::now().checked_add(Duration::from_millis(interval as u64))
    }

    /// How soon [`step`](Self::step) has something to do, unless another worker makes it so.
    pub fn wait(&self) -> Option<Duration> {
        let ledger = self.job.feed.ledger();
        let is_urgent = self.writers.iter().flatten().any(|it| it.borrow().wants_checkpoint());
        if ledger.order.is_some() || ledger.started <= self.epochs {
            None
        } else if is_urgent {
            Some(Duration::ZERO)
        } else {
            self.due.map(|due| due.saturating_duration_since(Instant::now()))
        }
    }

    /// Gives true once it has taken the last of a job that `is_halted`.
    pub fn step(&mut self, is_halted: bool) -> Result<bool> {
        let feed = &self.job.feed;
        let ledger = feed.ledger();
        let (order, saved) = (ledger.order, ledger.saved);
        drop(ledger);
        match order {
            None if is_halted || self.wait() == Some(Duration::ZERO) => feed.order_checkpoint(),
            Some(order) if saved == feed.all_workers() => {
                self.take(Some(order), is_halted)?;
                (self.due, self.epochs) = (self.next_due(), order.epoch);
                return Ok(is_halted);
            }
            _ => {}
        }
        Ok(false)
    }

    /// Without an `order` the job has finished, and has no state left to save.
    pub fn take(&mut self, order: Option<Order>, is_last: bool) -> Result<()> {
        // The positions are past a record that could not be read.
        self.job.feed.fault().map_or(Ok(()), Err)?;
        let prepare = |writer: &Option<SharedWriter>| {
            let Some(mut writer) = writer.as_deref().map(|it| it.borrow_mut()) else {
                return Ok(Blob::default());
            };
            if is_last {
                writer.finish(order.is_none())?;
            }
            writer.prepare().map(Blob)
        };
        self.last = Manifest {
            number: self.last.number + 1,
            is_finished: order.is_none(),
            token: order.map_or(0, |order| order.token),
            files: order.map_or(0, |_| self.job.feed.all_workers()),
            writers: self.writers.iter().map(prepare).collect::<Result<_>>()?,
            tables: self.job.feed.saved_tables(),
            ..std::mem::take(&mut self.last)
        };
        // Results that still wait for the caller would be lost with the process.
        let (answer, answered) = mpsc::channel();
        drop(self.caller.send(Message::Receipt(answer)));
        answered.recv().map_err(|_| Error::outside("the job was dropped"))?;
        self.store.publish(&self.last)?;
        self.writers.iter().flatten().try_for_each(|writer| writer.borrow_mut().commit())?;
        self.store.note_committed(self.last.number)?;
        self.job.feed.end_checkpoint(is_last);
        Ok(())
    }
}
