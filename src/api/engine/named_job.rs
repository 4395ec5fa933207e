//! A job that its engine runs, as others see it.

use std::collections::VecDeque;
use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use super::folder::SavedJob;
use crate::api::{Monitor, Statement};
use crate::catalog::Catalog;
use crate::connectors::StoredTable;
use crate::error::{Error, Result};
use crate::runtime::{Handle, Phase, RunOptions};
use crate::sync::lock;

/// An `INSERT`, or the query of a materialized table, that an [`Engine`](crate::Engine) runs whether or not anyone watches.
#[derive(Clone)]
pub struct NamedJob(pub(super) Arc<Entry>);

/// How a [`NamedJob`] stands. It is shown as Flink's `SHOW JOBS` has it, as in `RUNNING`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum JobStatus {
    /// It reads its tables, or waits for them or for its next refresh.
    Running,
    /// It has met a fault, and waits to start again.
    Restarting,
    /// Its input has ended.
    Finished,
    /// It has been stopped for good.
    Canceled,
    /// A fault has ended it. Unless its input is bounded, it keeps its checkpoint until it is stopped.
    Failed,
    /// Its materialized table is suspended, or its engine has been shut down.
    Suspended,
}

impl fmt::Display for JobStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_uppercase())
    }
}

/// All that it takes to start a job, again and again.
pub(super) struct JobSpec {
    pub id: String,
    pub name: String,
    pub started_at: i64,
    pub statement: Statement,
    pub catalog: Catalog,
    /// With a state folder, unless the job ends with the process.
    pub options: RunOptions,
    pub purpose: Purpose,
    /// Not known of a materialized table's.
    pub is_bounded: bool,
}

pub(super) enum Purpose {
    /// With the ids of the stored tables that it reads or writes.
    Insert { tables: Vec<String> },
    Refresh {
        table: Arc<StoredTable>,
        /// That of the table's entry in the catalog.
        starts: u64,
        is_suspended: bool,
        /// Present if each run replaces all rows.
        period: Option<Duration>,
    },
}

#[derive(Clone)]
pub(super) enum Stop {
    /// It keeps its checkpoint and its place in the catalog.
    ForNow,
    ForGood {
        savepoint: Option<PathBuf>,
    },
}

pub(super) struct Entry {
    pub spec: JobSpec,
    state: Mutex<State>,
    changed: Condvar,
    pub thread: Mutex<Option<JoinHandle<()>>>,
}

pub(super) struct State {
    pub status: JobStatus,
    pub failure: Option<Error>,
    pub remarks: VecDeque<String>,
    /// That of the run in hand, or else of the last.
    pub handle: Option<Handle>,
    /// The stored tables that the run reads, and how often they had been rewound at its start.
    pub inputs: Vec<Arc<StoredTable>>,
    pub rewinds: u64,
    /// Whether a run is under way or about to be, and whether that ends by itself.
    pub is_working: bool,
    pub is_run_bounded: bool,
    pub stop: Option<Stop>,
    /// Whether it has ended for good, and no start of the engine brings it back.
    pub is_history: bool,
}

impl NamedJob {
    pub(super) fn new(spec: JobSpec) -> NamedJob {
        let state = Mutex::new(State {
            status: JobStatus::Running,
            failure: None,
            remarks: VecDeque::new(),
            handle: None,
            inputs: Vec::new(),
            rewinds: 0,
            is_working: true,
            is_run_bounded: false,
            stop: None,
            is_history: false,
        });
        NamedJob(Arc::new(Entry { spec, state, changed: Condvar::new(), thread: Mutex::default() }))
    }

    /// Hex digits that no other job has. A materialized table keeps them until it is computed anew.
    pub fn id(&self) -> &str {
        &self.0.spec.id
    }

    /// `pipeline.name`, or else made of the tables that it writes. Several jobs may have the same.
    pub fn name(&self) -> &str {
        &self.0.spec.name
    }

    /// How it stands.
    pub fn status(&self) -> JobStatus {
        let state = self.state();
        let is_restarting = state.handle.as_ref().is_some_and(|it| it.phase() == Phase::Restarting);
        if state.status == JobStatus::Running && is_restarting {
            JobStatus::Restarting
        } else {
            state.status
        }
    }

    /// A way to watch it, as [`Job::monitor`](crate::Job::monitor) gives. None unless it has run in this process.
    pub fn monitor(&self) -> Option<Monitor> {
        let handle = self.state().handle.clone()?;
        handle.watch();
        Some(Monitor(Some(handle)))
    }

    /// The fault that has ended it.
    pub fn failure(&self) -> Option<Error> {
        self.state().failure.clone()
    }

    /// Its last 20 notes and warnings, the oldest first.
    pub fn remarks(&self) -> Vec<String> {
        self.state().remarks.iter().cloned().collect()
    }

    /// Whether it is an `INSERT` that ends by itself.
    pub fn is_bounded(&self) -> bool {
        self.0.spec.is_bounded
    }

    /// Whether `table.dml-sync` has its client wait for it.
    pub fn is_awaited(&self) -> bool {
        self.0.spec.catalog.settings.awaits_inserts
    }

    /// Waits for its end, and gives how many rows its last run has written. None if that takes longer than `timeout`.
    pub fn wait(&self, timeout: Duration) -> Option<Result<u64>> {
        let is_on =
            |state: &mut State| matches!(state.status, JobStatus::Running | JobStatus::Restarting);
        let state = self.wait_while(timeout, is_on);
        match state.status {
            JobStatus::Running | JobStatus::Restarting => None,
            JobStatus::Finished => Some(Ok(state.handle.as_ref().map_or(0, Handle::rows_written))),
            _ => Some(Err(state
                .failure
                .clone()
                .unwrap_or_else(|| Error::stopped("the job has been stopped")))),
        }
    }

    /// Has an `INSERT` stop for good, with a last checkpoint. It does not wait for that.
    pub fn cancel(&self) {
        if let Purpose::Insert { .. } = self.0.spec.purpose {
            self.ask_to_stop(Stop::ForGood { savepoint: None });
        }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0.state)
    }

    pub(super) fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state());
        self.0.changed.notify_all();
    }

    pub(super) fn wait_while(
        &self,
        timeout: Duration,
        holds: impl FnMut(&mut State) -> bool,
    ) -> MutexGuard<'_, State> {
        let waited = self.0.changed.wait_timeout_while(self.state(), timeout, holds);
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    /// The first request counts.
    pub(super) fn ask_to_stop(&self, stop: Stop) {
        self.change(|state| _ = state.stop.get_or_insert(stop));
        let handle = self.state().handle.clone();
        handle.inspect(|handle| handle.stop());
    }

    pub(super) fn join(&self) {
        // Held throughout, so that a second caller waits too.
        let mut thread = lock(&self.0.thread);
        if let Some(thread) = thread.take() {
            let _ = thread.join();
        }
    }

    pub(super) fn is_history(&self) -> bool {
        self.state().is_history
    }

    /// None unless the engine's next start is to resume it from the list of jobs.
    pub(super) fn saved(&self) -> Option<SavedJob> {
        let spec = &self.0.spec;
        let Purpose::Insert { tables } = &spec.purpose else { return None };
        if spec.options.state.is_none() || self.is_history() {
            return None;
        }
        Some(SavedJob {
            id: spec.id.clone(),
            name: spec.name.clone(),
            started_at: spec.started_at,
            statement: spec.statement.text().to_owned(),
            context: spec.catalog.saved_context(),
            is_bounded: spec.is_bounded,
            tables: tables.clone(),
        })
    }
}
