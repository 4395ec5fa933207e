//! Where a job's results go: to the sinks of its tables, or to its caller.

use std::sync::Arc;
use std::sync::mpsc::SyncSender;

use super::checkpoint::Past;
use super::{Job, Message};
use crate::connectors::{Changelog, Console, SinkContext, Writer};
use crate::error::Result;
use crate::plan::Output;

/// Opening a sink has it publish what the last checkpoint holds, and discard what came after.
pub(super) fn open_writers(
    job: &Arc<Job>,
    past: Option<&Past>,
    caller: &SyncSender<Message>,
) -> Result<Vec<Option<Box<dyn Writer>>>> {
    let (plan, feed) = (&job.shared.plan, Arc::clone(&job.feed));
    let context = SinkContext {
        console: console(caller),
        is_stopping: Arc::new(move || feed.is_halted()),
        recovery: None,
    };
    let open = |(number, output)| match plan.is_analysis {
        true => Ok(None),
        false => {
            let recovery = past.map(|past| past.recovery(number));
            open_writer(output, &SinkContext { recovery, ..context.clone() }, caller)
        }
    };
    plan.outputs.iter().enumerate().map(open).collect()
}

pub(super) fn console(caller: &SyncSender<Message>) -> Console {
    let caller = caller.clone();
    Arc::new(move |remark| _ = caller.send(Message::Remark(remark)))
}

/// Where the rows of an output go. None if they are not wanted.
fn open_writer(
    output: &Output,
    context: &SinkContext,
    caller: &SyncSender<Message>,
) -> Result<Option<Box<dyn Writer>>> {
    match &output.table {
        Some(table) => table.sink.open(context).map_err(|error| error.at(&table.span)),
        None => Ok(Some(Box::new(ToCaller { caller: caller.clone(), parts: Vec::new() }))),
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
