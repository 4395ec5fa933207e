//! One worker thread: builds its dataflow, and steps it until the job is over.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::SyncSender;

use timely::WorkerConfig;
use timely::communication::Allocator;
use timely::dataflow::ProbeHandle;
use timely::dataflow::operators::Probe;
use timely::worker::Worker;

use super::source::Source;
use super::{Job, Message, report};
use crate::connectors::{Console, Writer};
use crate::dataflow::{Deliver, Renderer, Time, open_epoch};
use crate::error::Result;
use crate::plan::Output;

/// Where the rows of one output go.
pub(super) enum Outlet {
    Caller,
    Table(Box<dyn Writer>),
    Nowhere,
}

impl Outlet {
    pub fn open(output: &Output, console: &Console) -> Result<Outlet> {
        let Some(table) = &output.table else { return Ok(Outlet::Caller) };
        Ok(table
            .sink
            .open(console)
            .map_err(|error| error.at(&table.span))?
            .map_or(Outlet::Nowhere, Outlet::Table))
    }

    pub fn is_wanted(&self) -> bool {
        !matches!(self, Outlet::Nowhere)
    }
}

/// `outlets` are given to the first worker alone. `wanted` says of each output whether it has one.
pub(super) fn run(
    job: &Arc<Job>,
    allocator: Allocator,
    wanted: &[bool],
    outlets: Vec<Outlet>,
    caller: &SyncSender<Message>,
) {
    let control = &job.shared.control;
    control.register();
    // The others would wait for this worker for ever, if it went without a word.
    control.or_fail(super::guarded(|| work(job, allocator, wanted, outlets, caller)));
    control.stop();
    job.feed.close();
}

fn work(
    job: &Arc<Job>,
    allocator: Allocator,
    wanted: &[bool],
    outlets: Vec<Outlet>,
    caller: &SyncSender<Message>,
) -> Result<()> {
    let control = &job.shared.control;
    let mut worker =
        Worker::new(WorkerConfig::default(), allocator, Some(std::time::Instant::now()));
    let (operators, outputs) = (ProbeHandle::new(), ProbeHandle::new());
    let mut writers = Vec::new();
    let mut deliveries = outlets.into_iter().map(|outlet| -> Option<Deliver> {
        match outlet {
            Outlet::Nowhere => None,
            Outlet::Caller => {
                let caller = caller.clone();
                // If the caller has gone, the job is about to be stopped.
                Some(Box::new(move |changes| caller.send(Message::Changes(changes)).or(Ok(()))))
            }
            Outlet::Table(writer) => {
                let writer = Rc::new(RefCell::new(writer));
                writers.push(Rc::clone(&writer));
                Some(Box::new(move |changes| {
                    let mut writer = writer.borrow_mut();
                    changes.iter().try_for_each(|part| writer.write(part))?;
                    writer.flush()
                }))
            }
        }
    });
    let source = worker.dataflow::<u64, _, _>(|outer| {
        outer.scoped::<Time, _, _>("EventTime", |inner| {
            let (source, scans) = Source::build(inner, job, operators.clone());
            let mut renderer = Renderer::new(&job.shared, outer, inner, operators.clone(), scans);
            for (output, &wanted) in job.shared.plan.outputs.iter().zip(wanted) {
                renderer.output(output, wanted, deliveries.next().flatten()).probe_with(&outputs);
            }
            source
        })
    });

    let (mut closed, mut reporter) = (0, report::FirstNotices::default());
    worker.step();
    while !control.is_stopped() && !outputs.done() {
        let open = operators.with_frontier(|frontier| open_epoch(&frontier)).unwrap_or(closed);
        if worker.index() == 0 && open > closed {
            closed = open;
            let messages = reporter
                .take(job)
                .into_iter()
                .map(Message::Warning)
                .chain([Message::Closed(open - 1)]);
            messages.for_each(|message| _ = caller.send(message));
        }
        // Waiting to send may have used up the wake-up that came with a stop.
        if control.is_stopped() || job.feed.is_halted_before(open) {
            break;
        }
        let wait = source.borrow_mut().poll();
        worker.step_or_park(wait);
    }
    control.or_fail(job.feed.fault().map_or(Ok(()), Err));
    if outputs.done() {
        job.is_complete.store(true, SeqCst);
    }
    control.stop();
    if control.error().is_none() {
        let is_complete = job.is_complete.load(SeqCst);
        writers.iter().try_for_each(|writer| writer.borrow_mut().finish(is_complete))?;
    }
    Ok(())
}
