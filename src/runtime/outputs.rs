//! Where a job's results go: to the sinks of its tables, or to its caller.

use std::sync::Arc;
use std::sync::mpsc::SyncSender;

use super::checkpoint::{StartingPoint, undoing_writers};
use super::{Job, Message};
use crate::connectors::{Changelog, Console, SinkContext, Spread, Writer};
use crate::error::Result;
use crate::plan::{Output, SinkTable};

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
    let everywhere = SinkContext {
        workers: process * workers..(process + 1) * workers,
        all_workers: job.feed.all_workers(),
        console: console(caller),
        is_stopping: Arc::new(move || feed.is_halted()),
        recovery: None,
        is_resumable: job.feed.options.state.is_some(),
        is_bounded: plan.is_bounded(),
    };
    let gathered = SinkContext { workers: 0..1, all_workers: 1, ..everywhere.clone() };
    let mut all: Vec<Writers> = (0..workers).map(|_| Vec::new()).collect();
    for (number, output) in plan.outputs.iter().enumerate() {
        let is_gathered = output.spread() == Spread::Gathered;
        let context = if is_gathered { &gathered } else { &everywhere };
        let opened = match &output.table {
            _ if plan.is_analysis || is_gathered && process > 0 => Vec::new(),
            Some(table) => open_table(number, output, table, start, context)
                .map_err(|error| error.at(&table.span))?,
            None => vec![Box::new(ToCaller { caller: caller.clone(), parts: Vec::new() }) as _],
        };
        let mut opened = opened.into_iter();
        for writers in &mut all {
            writers.push(opened.next());
        }
    }
    Ok(all)
}

pub(super) fn console(caller: &SyncSender<Message>) -> Console {
    let caller = caller.clone();
    Arc::new(move |remark| _ = caller.send(Message::Remark(remark)))
}

fn open_table(
    number: usize,
    output: &Output,
    table: &SinkTable,
    start: Option<&StartingPoint>,
    context: &SinkContext,
) -> Result<Vec<Box<dyn Writer>>> {
    let recovery = start.map(|start| start.recovery(number, table)).transpose()?;
    let writers = table.sink.open(&SinkContext { recovery, ..context.clone() })?;
    match start {
        Some(StartingPoint { store: Some(store), manifest }) => {
            undoing_writers(writers, context, output, store.undo_path(number), manifest)
        }
        _ => Ok(writers),
    }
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
