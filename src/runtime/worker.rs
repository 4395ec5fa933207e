//! One worker thread: builds its dataflow, and steps it until the job is over.

use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::SyncSender;
use std::time::Duration;

use timely::WorkerConfig;
use timely::communication::Allocator;
use timely::worker::Worker;

use super::checkpoint::{Checkpointer, StartingPoint, await_receipt};
use super::memory::{MemoryGuard, Spiller};
use super::outputs::{Writers, console};
use super::pacing::Pacer;
use super::preparing::{Occasion, Preparer};
use super::silence::Silence;
use super::source::Source;
use super::surveying::Surveyor;
use super::{Job, Message, report};
use crate::connectors::Remark;
use crate::dataflow::{
    Moment, Progress, Registry, Renderer, Scopes, Section, SharedWriter, Stopwatch, Time,
};
use crate::error::Result;
use crate::plan::Correction;
use crate::storage::{JobState, Listener};

/// What a worker starts with.
#[derive(Default)]
pub(super) struct WorkerSetup {
    pub writers: Writers,
    /// Present if the job takes checkpoints.
    pub start: Option<Arc<StartingPoint>>,
    /// The job's own in the state folder, and the state that it resumes from.
    pub folder: Option<PathBuf>,
    pub saved: Arc<Vec<Section>>,
}

pub(super) fn run(
    job: &Arc<Job>,
    allocator: Allocator,
    setup: WorkerSetup,
    caller: &SyncSender<Message>,
) {
    let (control, is_first) = (&job.shared.control, allocator.index() == 0);
    control.register();
    let listener = listener(job, caller);
    Listener::enter(Arc::downgrade(&listener));
    job.live_workers.fetch_add(1, SeqCst);
    // The others would wait for this worker for ever, if it went without a word.
    control.or_fail(super::guarded(|| work(job, allocator, setup, caller)));
    job.live_workers.fetch_sub(1, SeqCst);
    control.stop();
    job.feed.close();
    if is_first {
        job.close_rejects_table();
    }
}

/// Lets this worker's requests to object stores tell of an outage, and wait it out for as long as the job runs.
fn listener(job: &Arc<Job>, caller: &SyncSender<Message>) -> Arc<Listener> {
    let (job, console) = (Arc::clone(job), console(caller));
    let state = move || {
        if job.shared.control.is_stopped() {
            JobState::Ended
        } else if job.feed.is_halted() || job.feed.is_stopped.load(SeqCst) {
            JobState::Stopping
        } else {
            JobState::Running
        }
    };
    let warn = move |warning| console(Remark::Warning(warning));
    Arc::new(Listener { warn: Box::new(warn), state: Box::new(state) })
}

fn work(
    job: &Arc<Job>,
    allocator: Allocator,
    WorkerSetup { writers, start, folder, saved }: WorkerSetup,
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
    let store = start.as_ref().and_then(|start| start.store.as_ref());
    let mut spiller = Spiller::new(job, worker.index() % job.feed.options.workers);
    let mut surveyor = Surveyor::new();
    let stopwatch = Stopwatch::start(&worker);
    let progress = Progress::new(&job.shared.plan);
    let writers: Vec<Option<SharedWriter>> =
        writers.into_iter().map(|writer| writer.map(|it| Rc::new(RefCell::new(it)))).collect();
    let (source, registry) = worker.dataflow::<Moment, _, _>(|outer| {
        outer.scoped::<Time, _, _>("EventTime", |inner| {
            let (source, scans) = Source::build(inner, job, &progress);
            let mut renderer = Renderer::new(
                &job.shared,
                Scopes { outer, inner },
                Rc::clone(&progress),
                scans,
                ordered,
            );
            renderer.stopwatch = stopwatch;
            let now = (job.feed.options.clock)();
            renderer.registry = Some(Registry::new(folder, spiller.bytes_to_load(), now));
            renderer.console = console(caller);
            let watched = Arc::downgrade(job);
            renderer.is_stopping = Arc::new(move || {
                watched
                    .upgrade()
                    .is_none_or(|job| job.shared.control.is_stopped() || job.feed.is_halted())
            });
            renderer.saved = &saved;
            for (number, output) in job.shared.plan.outputs.iter().enumerate() {
                let is_wanted = !job.shared.plan.is_analysis
                    && !matches!(output.correction, Some(Correction::None))
                    && output.table.as_ref().is_none_or(|it| it.sink.wants_rows());
                renderer.output(number, is_wanted, writers.get(number).cloned().flatten());
            }
            (source, renderer.registry.expect("it was given one"))
        })
    });
    drop(saved);
    let mut pacers = Pacer::all(job);

    let (index, feed) = (worker.index(), &job.feed);
    let mut reporter = (index % feed.options.workers == 0).then(|| Reporter::new(job, caller));
    let mut checkpointer = match &start {
        Some(start) if index == 0 => Some(Checkpointer::new(job, start, caller)),
        _ => None,
    };
    let mut preparer = Preparer::new(job, index, &writers);
    // The other processes of a cluster have rejected rows for callers of their own.
    let speaks_for_peer = index != 0 && reporter.is_some();
    let (mut open, mut obeyed, mut has_delivered_all) = (0, None, false);
    // Present in a catch-up, until this worker has saved its part.
    let mut gathering = job.gathering.as_ref();
    worker.step();
    while !control.is_stopped() {
        let open_before = open;
        open = progress.open_epoch().unwrap_or(open);
        let is_complete = progress.is_complete();
        let next_look = match &mut reporter {
            Some(reporter) if !is_complete => reporter.report(open)?,
            _ => None,
        };
        // The last step has closed an epoch. No operator can have begun the next, since this worker's source
        // closes that only once it has seen as much.
        if open > open_before && !is_complete {
            spiller.look(&registry, open)?;
        }
        if start.is_some() {
            let order =
                feed.ledger().order.filter(|order| order.epoch <= open && Some(*order) != obeyed);
            if let Some(order) = order
                && !control.is_stopped()
            {
                if let Some(store) = store {
                    let sections = registry.save(order.token)?;
                    store.write_state(order.token, index, &sections, Some(control))?;
                    job.saved_bytes[index % feed.options.workers]
                        .store(sections.iter().map(Section::bytes).sum(), SeqCst);
                    surveyor.seen = None;
                }
                if speaks_for_peer {
                    await_receipt(job, caller)?;
                }
                obeyed = Some(order);
                feed.note_saved();
            }
            if speaks_for_peer && is_complete && !has_delivered_all {
                await_receipt(job, caller)?;
                has_delivered_all = true;
                feed.note_delivered();
            }
        }
        if !control.is_stopped() {
            preparer.answer()?;
        }
        if !control.is_stopped()
            && let Some(gathering) =
                gathering.take_if(|_| is_complete || feed.is_halted_before(open))
        {
            gathering.add(job, is_complete, &registry, &writers)?;
        }
        // Waiting to send may have used up the wake-up that came with a stop.
        if control.is_stopped()
            || index == 0
                && job.gathering.is_none()
                && lead(job, open, is_complete, checkpointer.as_mut(), &mut preparer)?
        {
            break;
        }
        if index == 0 {
            pacers.iter_mut().for_each(|pacer| pacer.renew(job, &progress));
        }
        let next_survey = surveyor.look(job, &registry, index, open)?;
        let wait = source.borrow_mut().poll().into_iter().chain(next_look).chain(next_survey);
        if worker.has_dataflows() {
            let next_checkpoint = checkpointer.as_ref().and_then(|it| it.wait(&preparer));
            worker.step_or_park(wait.chain(next_checkpoint).min());
        } else if index != 0 || is_complete {
            std::thread::park();
        }
    }
    Ok(())
}

/// The first worker takes the checkpoints, and ends the job. Gives whether it has.
fn lead(
    job: &Job,
    open: u64,
    is_complete: bool,
    checkpointer: Option<&mut Checkpointer>,
    preparer: &mut Preparer,
) -> Result<bool> {
    let is_over = is_complete || job.feed.is_halted_before(open);
    if let Some(fault) = is_over.then(|| job.feed.fault()).flatten() {
        return Err(fault);
    }
    let has_ended = match checkpointer {
        Some(checkpointer) if is_complete => checkpointer.finish(preparer)?,
        Some(checkpointer) => checkpointer.step(is_over, preparer)?,
        None if is_over && is_complete => preparer.publish_at_end(Occasion::EndOfInput)?,
        None if is_over => preparer.publish_at_end(Occasion::Stop)?,
        None => false,
    };
    if has_ended {
        job.has_completed.store(is_complete, SeqCst);
        job.feed.conclude();
    }
    Ok(has_ended)
}

/// Tells the caller what there is to tell between epochs.
struct Reporter<'a> {
    job: &'a Job,
    caller: &'a SyncSender<Message>,
    closed: u64,
    notices: report::Notices,
    silence: Silence,
    memory: MemoryGuard,
}

impl<'a> Reporter<'a> {
    fn new(job: &'a Job, caller: &'a SyncSender<Message>) -> Self {
        Reporter {
            job,
            caller,
            closed: 0,
            notices: report::Notices::new(job),
            silence: Silence::new(job),
            memory: MemoryGuard::new(job),
        }
    }

    /// Gives how soon it wants to be called again.
    fn report(&mut self, open: u64) -> Result<Option<Duration>> {
        self.memory.check(self.job)?;
        let (job, send) = (self.job, |message| _ = self.caller.send(message));
        let (remarks, next_look) = self.silence.look(job);
        let notes = std::mem::take(&mut job.feed.ledger().notes).into_iter().map(Remark::Note);
        notes.chain(remarks).map(Message::Remark).for_each(send);
        let has_closed_epoch = open > self.closed;
        if has_closed_epoch
            && let Some(lines) = job.rejects.as_ref().and_then(|it| it.take_lines(job, open))
        {
            send(Message::Rejected(lines));
        }
        let (warnings, next_notice) = self.notices.look(job, has_closed_epoch);
        warnings.into_iter().map(Remark::Warning).map(Message::Remark).for_each(send);
        if has_closed_epoch {
            self.closed = open;
            job.closed_epochs.store(open, SeqCst);
            send(Message::Closed(open - 1));
        }
        let of_rejects =
            job.rejects.as_ref().map(|it| it.write_waiting(job)).transpose()?.flatten();
        Ok(next_look.into_iter().chain(next_notice).chain(of_rejects).min())
    }
}
