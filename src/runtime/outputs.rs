//! Where a job's results go: to the sinks of its tables, or to its caller.

use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::SyncSender;

use super::checkpoint::{Spool, StartingPoint, undoing_writers};
use super::outlet::Outlet;
use super::rejects::open_rejects_table;
use super::{Job, Message};
use crate::connectors::{Changelog, Console, SinkContext, Spread, Writer};
use crate::dataflow::{Culprit, RowGuard};
use crate::error::Result;
use crate::plan::{Correction, Output};

/// One worker's writer for each output, if it has one.
pub(super) type Writers = Vec<Option<Box<dyn Writer>>>;

/// Those of each worker of this process. In the first process, opening a sink has it publish what the last
/// checkpoint holds, and discard what came after.
pub(super) fn open_writers(
    job: &Arc<Job>,
    start: Option<&StartingPoint>,
    caller: &SyncSender<Message>,
) -> Result<Vec<Writers>> {
    let (plan, feed) = (&job.shared.plan, Arc::clone(&job.feed));
    let (workers, process) = (job.feed.options.workers, job.feed.process());
    let control = Arc::clone(&job.shared.control);
    let everywhere = SinkContext {
        workers: process * workers..(process + 1) * workers,
        all_workers: job.feed.all_workers(),
        console: console(caller),
        waker: Arc::new(move || control.wake()),
        is_stopping: Arc::new(move || feed.is_halted()),
        recovery: None,
        is_resumable: job.feed.options.state.is_some(),
        is_bounded: plan.is_bounded(),
        sets_aside: job.rejects.is_some(),
    };
    let gathered = SinkContext { workers: 0..1, all_workers: 1, ..everywhere.clone() };
    let mut all: Vec<Writers> = (0..workers).map(|_| Vec::new()).collect();
    for (number, output) in plan.outputs.iter().enumerate() {
        let is_gathered = output.spread() == Spread::Gathered;
        let context = if is_gathered { &gathered } else { &everywhere };
        let mut opened = match &output.table {
            _ if plan.is_analysis || is_gathered && process > 0 => Vec::new(),
            Some(table) => {
                let recovery =
                    start.map(|it| it.recovery(&it.manifest.writers[number], table)).transpose()?;
                table
                    .sink
                    .open(&SinkContext { recovery, ..context.clone() })
                    .map_err(|it| it.at(&table.span))?
            }
            None => vec![Box::new(ToCaller { caller: caller.clone(), parts: Vec::new() }) as _],
        };
        let outlet =
            |(writer, usage)| Box::new(Outlet::new(writer, guard(job, output), usage)) as _;
        opened = opened.into_iter().zip(&job.usage[number]).map(outlet).collect();
        if let Some(StartingPoint { store: Some(store), manifest }) = start {
            opened = undoing_writers(
                opened,
                context,
                output,
                &manifest.writers[number],
                store,
                manifest,
            )?;
        }
        let mut opened = opened.into_iter();
        for writers in &mut all {
            writers.push(opened.next());
        }
    }
    if let (Some(rejects), Some(table), 0) = (&job.rejects, &plan.rejects, process) {
        rejects.set_writer(open_rejects_table(table, &gathered, start)?);
    }
    Ok(all)
}

fn guard(job: &Job, output: &Output) -> RowGuard {
    let title =
        output.table.as_ref().map_or_else(String::new, |table| format!("table `{}`", table.name));
    let trusts_origins = output.plan.traceable_scans().is_some();
    RowGuard::new(&job.shared.faults, title, Culprit::Sink, &output.plan.fields, trusts_origins)
}

pub(super) fn console(caller: &SyncSender<Message>) -> Console {
    let caller = caller.clone();
    Arc::new(move |remark| _ = caller.send(Message::Remark(remark)))
}

/// The writers of each worker of a catch-up.
pub(super) fn open_spools(job: &Job, folder: &Path) -> Vec<Writers> {
    let mut all: Vec<Writers> = (0..job.feed.options.workers).map(|_| Vec::new()).collect();
    for output in &job.shared.plan.outputs {
        for (worker, writers) in all.iter_mut().enumerate() {
            let writes = match output.correction {
                Some(Correction::Difference(_)) => true,
                Some(Correction::Append { .. }) => worker == 0,
                Some(Correction::None) | None => false,
            };
            writers.push(writes.then(|| Box::new(Spool::new(folder)) as _));
        }
    }
    if let (Some(rejects), Some(_)) = (&job.rejects, &job.shared.plan.rejects) {
        rejects.set_writer(Some(Box::new(Spool::new(folder))));
    }
    all
}

struct ToCaller {
    caller: SyncSender<Message>,
    /// Those of the epoch in hand.
    parts: Vec<Changelog>,
}

impl Writer for ToCaller {
    fn write(&mut self, changes: &Changelog) -> Result<()> {
        self.parts.push(changes.clone());
        Ok(())
    }

    fn flush(&mut self, _: i64, _: i64) -> Result<()> {
        if !self.parts.is_empty() {
            // If the caller has gone, the job is about to be stopped.
            let _ = self.caller.send(Message::Changes(std::mem::take(&mut self.parts)));
        }
        Ok(())
    }
}
