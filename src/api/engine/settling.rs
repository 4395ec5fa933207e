//! Has a batch query wait until the materialized tables that it reads have taken in what has been written before it.
//!
//! So a client reads its own writes, and a script gives the same result on every run. Streams from outside are not
//! waited for, since they have no "before".

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::Core;
use super::named_job::{JobStatus, NamedJob, Purpose};
use crate::api::Session;
use crate::connectors::{StoredTable, WrittenBy};
use crate::error::{Error, Result};

/// How long a server's client waits. A script, and a job, wait for as long as it takes.
const PATIENCE: Duration = Duration::from_secs(5);

const FIRST_PAUSE: Duration = Duration::from_micros(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(10);

impl Session {
    pub(in crate::api) fn settle(&self, tables: &[Arc<StoredTable>]) -> Result<Vec<String>> {
        let deadline = if self.catalog.is_shared { Some(Instant::now() + PATIENCE) } else { None };
        self.engine.core().settle(tables, deadline, &*self.options.should_stop_waiting)
    }
}

impl Core {
    /// Gives a warning for each table, among these and those that they rest on, that has not caught up.
    pub(super) fn settle(
        &self,
        tables: &[Arc<StoredTable>],
        deadline: Option<Instant>,
        should_stop: &dyn Fn() -> bool,
    ) -> Result<Vec<String>> {
        let mut settling = Settling { core: self, deadline, should_stop, warnings: Vec::new() };
        for table in tables {
            settling.table(table)?;
        }
        Ok(settling.warnings)
    }
}

struct Settling<'a> {
    core: &'a Core,
    deadline: Option<Instant>,
    should_stop: &'a dyn Fn() -> bool,
    warnings: Vec<String>,
}

impl Settling<'_> {
    /// Gives a number that grows with each statement whose effect `table` shows.
    fn table(&mut self, table: &StoredTable) -> Result<u64> {
        if table.layout.writer == WrittenBy::Clients {
            return Ok(table.transactions());
        }
        let Some(job) = self.core.job(&table.id) else { return Ok(0) };
        let Purpose::Refresh { starts, period, .. } = job.0.spec.purpose else { return Ok(0) };
        // Its inputs are known once it has been launched. One that batch jobs refresh does not follow them.
        let is_launched = self.wait(&job, || period.is_some() || job.state().handle.is_some())?;
        let inputs = if period.is_some() { Vec::new() } else { job.state().inputs.clone() };
        let mut version = 1 + starts;
        for input in inputs {
            version += self.table(&input)?;
        }
        // A script's tables in memory have no version.
        let is_current = self.core.shared.get().is_some() && table.settled.load(SeqCst) >= version;
        if is_launched && !is_current {
            let (handle, is_bounded) = {
                let state = job.state();
                (state.handle.clone(), state.is_run_bounded || period.is_some())
            };
            let mut has_caught_up =
                if is_bounded { None } else { handle.map(|handle| handle.catching_up()) };
            if self.wait(&job, || has_caught_up.as_mut().is_some_and(|test| test()))?
                && job.status() != JobStatus::Restarting
            {
                table.settled.fetch_max(version, SeqCst);
            }
        }
        match job.status() {
            JobStatus::Suspended => self.warn(&job, "is suspended, so rows may be old"),
            JobStatus::Restarting => self.warn(&job, "is restarting, so rows may be old"),
            JobStatus::Failed => self.warn(&job, "has failed, so rows may be old"),
            _ => {}
        }
        Ok(version)
    }

    /// Waits until `holds`, or the job has no run under way. False if the time is up first.
    fn wait(&mut self, job: &NamedJob, mut holds: impl FnMut() -> bool) -> Result<bool> {
        let mut pause = FIRST_PAUSE;
        while !holds() && job.status() == JobStatus::Running && job.state().is_working {
            if (self.should_stop)() {
                return Err(Error::stopped(format!(
                    "stopped while {} was catching up",
                    job.name()
                )));
            } else if self.deadline.is_some_and(|deadline| deadline < Instant::now()) {
                self.warn(job, "is still catching up, so rows may be missing");
                return Ok(false);
            }
            std::thread::sleep(pause);
            pause = LONGEST_PAUSE.min(pause + pause / 4);
        }
        Ok(true)
    }

    fn warn(&mut self, job: &NamedJob, state: &str) {
        let warning = format!("{} {state}", job.name());
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }
}
