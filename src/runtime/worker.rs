//! One worker thread: builds its dataflow, and steps it until the job is over.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::SyncSender;
use std::time::Duration;

use timely::WorkerConfig;
use timely::communication::Allocator;
use timely::dataflow::ProbeHandle;
use timely::dataflow::operators::Probe;
use timely::worker::Worker;

use super::silence::Silence;
use super::source::Source;
use super::{Job, Message, report};
use crate::connectors::{Changelog, Remark, SinkContext, Writer};
use crate::dataflow::{Renderer, SharedWriter, Stopwatch, Time, open_epoch};
use crate::error::Result;
use crate::plan::Output;

/// Where the rows of an output go. None if they are not wanted.
pub(super) fn open_writer(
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

/// `writers` are given to the first worker alone. `wanted` says of each output whether it has one.
pub(super) fn run(
    job: &Arc<Job>,
    allocator: Allocator,
    wanted: &[bool],
    writers: Vec<Option<Box<dyn Writer>>>,
    caller: &SyncSender<Message>,
) {
    let control = &job.shared.control;
    control.register();
    // The others would wait for this worker for ever, if it went without a word.
    control.or_fail(super::guarded(|| work(job, allocator, wanted, writers, caller)));
    control.stop();
    job.feed.close();
}

fn work(
    job: &Arc<Job>,
    allocator: Allocator,
    wanted: &[bool],
    writers: Vec<Option<Box<dyn Writer>>>,
    caller: &SyncSender<Message>,
) -> Result<()> {
    let control = &job.shared.control;
    let ordered = loop {
        match job.feed.ordered() {
            Some(ordered) => break ordered,
            None if control.is_stopped() || job.feed.is_halted() => return Ok(()),
            None => std::thread::park(),
        }
    };
    let mut worker =
        Worker::new(WorkerConfig::default(), allocator, Some(std::time::Instant::now()));
    let stopwatch = Stopwatch::start(&worker);
    let (operators, outputs) = (ProbeHandle::new(), ProbeHandle::new());
    let writers: Vec<Option<SharedWriter>> =
        writers.into_iter().map(|writer| writer.map(|it| Rc::new(RefCell::new(it)))).collect();
    let source = worker.dataflow::<u64, _, _>(|outer| {
        outer.scoped::<Time, _, _>("EventTime", |inner| {
            let (source, scans) = Source::build(inner, job, operators.clone());
            let mut renderer =
                Renderer::new(&job.shared, outer, inner, operators.clone(), scans, ordered);
            renderer.stopwatch = stopwatch;
            for (number, output) in job.shared.plan.outputs.iter().enumerate() {
                let writer = writers.get(number).cloned().flatten();
                renderer.output(output, wanted[number], writer).probe_with(&outputs);
            }
            source
        })
    });

    let mut reporter = (worker.index() == 0).then(|| Reporter::new(job, caller));
    let mut open = 0;
    worker.step();
    while !control.is_stopped() && !outputs.done() {
        open = operators.with_frontier(|frontier| open_epoch(&frontier)).unwrap_or(open);
        let next_look = reporter.as_mut().and_then(|reporter| reporter.report(open));
        // Waiting to send may have used up the wake-up that came with a stop.
        if control.is_stopped() || job.feed.is_halted_before(open) {
            break;
        }
        let wait = source.borrow_mut().poll();
        worker.step_or_park(wait.into_iter().chain(next_look).min());
    }
    control.or_fail(job.feed.fault().map_or(Ok(()), Err));
    if outputs.done() {
        job.is_complete.store(true, SeqCst);
    }
    control.stop();
    if control.error().is_none() {
        let is_complete = job.is_complete.load(SeqCst);
        writers.iter().flatten().try_for_each(|writer| writer.borrow_mut().finish(is_complete))?;
    }
    Ok(())
}

/// Tells the caller what there is to tell between epochs.
struct Reporter<'a> {
    job: &'a Job,
    caller: &'a SyncSender<Message>,
    closed: u64,
    notices: report::FirstNotices,
    silence: Silence,
}

impl<'a> Reporter<'a> {
    fn new(job: &'a Job, caller: &'a SyncSender<Message>) -> Self {
        Reporter { job, caller, closed: 0, notices: Default::default(), silence: Silence::new(job) }
    }

    /// Gives how soon it wants to be called again.
    fn report(&mut self, open: u64) -> Option<Duration> {
        let (job, send) = (self.job, |message| _ = self.caller.send(message));
        let (remarks, next_look) = self.silence.look(job);
        remarks.into_iter().map(Message::Remark).for_each(send);
        if open > self.closed {
            self.closed = open;
            let rejected = job.rejects.iter().map(|rejects| rejects.take(job, open));
            rejected.filter(|lines| !lines.is_empty()).map(Message::Rejected).for_each(send);
            self.notices
                .take(job)
                .into_iter()
                .map(Remark::Warning)
                .map(Message::Remark)
                .for_each(send);
            send(Message::Closed(open - 1));
        }
        next_look
    }
}
