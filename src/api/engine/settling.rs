//! Has a batch query wait until the materialized tables that it reads have taken in what has been written before it.
//!
//! So a client reads its own writes, and a script gives the same result on every run. Streams from outside are not
//! waited for, since they have no "before".

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::named_job::{JobStatus, NamedJob, Purpose};
use crate::api::Session;
use crate::connectors::{StoredTable, WrittenBy};
use crate::error::{Error, Result};

/// How long a server's client waits. A script waits for as long as it takes.
const PATIENCE: Duration = Duration::from_secs(5);

const FIRST_PAUSE: Duration = Duration::from_micros(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(10);

impl Session {
    /// Gives a warning for each table that has not caught up.
    pub(in crate::api) fn settle(&self, tables: &[Arc<StoredTable>]) -> Result<Vec<String>> {
        let (mut warnings, began) = (Vec::new(), Instant::now());
        for table in tables {
            self.settle_table(table, began, &mut warnings)?;
        }
        Ok(warnings)
    }

    fn job_of(&self, table: &StoredTable) -> Option<NamedJob> {
        if table.layout.writer == WrittenBy::Clients {
            None
        } else {
            self.engine.core().job(&table.id)
        }
    }

    /// A number that grows with each statement whose effect `table` is to show.
    fn due_version(&self, table: &StoredTable) -> u64 {
        let Some(job) = self.job_of(table) else { return table.transactions() };
        let Purpose::Refresh { starts, .. } = job.0.spec.purpose else { return 0 };
        let inputs = job.state().inputs.clone();
        1 + starts + inputs.iter().map(|input| self.due_version(input)).sum::<u64>()
    }

    fn settle_table(
        &self,
        table: &StoredTable,
        began: Instant,
        warnings: &mut Vec<String>,
    ) -> Result<()> {
        let Some(job) = self.job_of(table) else { return Ok(()) };
        match job.status() {
            JobStatus::Suspended if self.catalog.is_shared => {
                warnings.push(format!("{} is suspended, so its rows may be old", job.name()));
            }
            JobStatus::Restarting => {
                warnings.push(format!("{} is restarting, so its rows may be old", job.name()))
            }
            _ => {}
        }
        // A script's tables in memory have no version.
        let version = self.due_version(table);
        if self.catalog.is_shared && table.settled.load(SeqCst) >= version {
            return Ok(());
        }
        let (mut pause, mut has_caught_up, mut has_inputs_settled) = (FIRST_PAUSE, None, false);
        let warnings_before = warnings.len();
        while job.status() == JobStatus::Running {
            let state = job.state();
            if !state.is_working {
                break;
            }
            let (handle, inputs, is_bounded) =
                (state.handle.clone(), state.inputs.clone(), state.is_run_bounded);
            drop(state);
            if let Some(handle) = handle.filter(|_| !is_bounded) {
                if !std::mem::replace(&mut has_inputs_settled, true) {
                    inputs
                        .iter()
                        .try_for_each(|input| self.settle_table(input, began, warnings))?;
                }
                if has_caught_up.get_or_insert_with(|| handle.catching_up())() {
                    break;
                }
            }
            if (self.options.should_stop_waiting)() {
                return Err(Error::stopped(format!(
                    "stopped while {} was catching up",
                    job.name()
                )));
            } else if self.catalog.is_shared && began.elapsed() > PATIENCE {
                warnings
                    .push(format!("{} is still catching up, so rows may be missing", job.name()));
                return Ok(());
            }
            std::thread::sleep(pause);
            pause = LONGEST_PAUSE.min(pause + pause / 4);
        }
        if warnings.len() == warnings_before && job.status() != JobStatus::Restarting {
            table.settled.fetch_max(version, SeqCst);
        }
        Ok(())
    }
}
