//! Where a job's results go: to the sinks of its tables, or to its caller.

use std::sync::Arc;
use std::sync::mpsc::SyncSender;

use super::checkpoint::{StartingPoint, UndoingWriter};
use super::{Job, Message};
use crate::connectors::{Changelog, Console, SinkContext, Writer};
use crate::error::Result;
use crate::plan::{Output, SinkTable};

/// Opening a sink has it publish what the last checkpoint holds, and discard what came after.
pub(super) fn open_writers(
    job: &Arc<Job>,
    start: Option<&StartingPoint>,
    caller: &SyncSender<Message>,
) -> Result<Vec<Option<Box<dyn Writer>>>> {
    let (plan, feed) = (&job.shared.plan, Arc::clone(&job.feed));
    let context = SinkContext {
        console: console(caller),
        is_stopping: Arc::new(move || feed.is_halted()),
        recovery: None,
        is_resumable: job.feed.options.state.is_some(),
        is_bounded: plan.is_bounded(),
    };
    let mut writers = Vec::new();
    for (number, output) in plan.outputs.iter().enumerate() {
        writers.push(match &output.table {
            _ if plan.is_analysis => None,
            Some(table) => open_table(number, output, table, start, &context)
                .map_err(|error| error.at(&table.span))?,
            None => Some(Box::new(ToCaller { caller: caller.clone(), parts: Vec::new() }) as _),
        });
    }
    Ok(writers)
}

pub(super) fn console(caller: &SyncSender<Message>) -> Console {
    let caller = caller.clone();
    Arc::new(move |remark| _ = caller.send(Message::Remark(remark)))
}

/// None if the table does not want the rows.
fn open_table(
    number: usize,
    output: &Output,
    table: &SinkTable,
    start: Option<&StartingPoint>,
    context: &SinkContext,
) -> Result<Option<Box<dyn Writer>>> {
    let recovery = start.map(|start| start.recovery(number, table)).transpose()?;
    let writer = table.sink.open(&SinkContext { recovery, ..context.clone() })?;
    match (writer, start) {
        (Some(writer), Some(StartingPoint { store: Some(store), manifest })) => {
            UndoingWriter::wrap(writer, output, store.undo_path(number), manifest).map(Some)
        }
        (writer, _) => Ok(writer),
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
