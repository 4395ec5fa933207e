//! Runs a job: worker threads, the epochs that they go through together, and what they report.

mod feed;
mod ledger;
mod readers;
mod report;
mod source;
mod worker;

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};

use timely::communication::{Allocator, WorkerGuards};

pub(crate) use feed::WallClock;

use self::feed::Feed;
use crate::connectors::{Changelog, Console};
use crate::dataflow::{Control, LateRows, Shared};
use crate::error::{Error, Result};
use crate::plan::{Domain, JobPlan};

/// How many epochs' results may wait for the caller, before the job waits for it.
const BACKLOG: usize = 4;

#[derive(Clone)]
pub(crate) struct RunOptions {
    pub workers: usize,
    /// The most source rows in an epoch. By default, as many as keep the workers busy.
    pub batch_size: Option<usize>,
    pub clock: WallClock,
}

/// What the workers tell the caller. The channel closes when all of them have ended.
pub(crate) enum Message {
    Changes(Vec<Changelog>),
    Printed {
        text: String,
        to_stderr: bool,
    },
    Warning(String),
    /// Everything that this epoch caused has been sent.
    Closed(u64),
}

/// What the workers share.
struct Job {
    shared: Shared,
    feed: Feed,
    /// Whether every output has ended. Any worker may be the first to see that.
    is_complete: AtomicBool,
}

/// A handle on a running job, which any thread may hold.
#[derive(Clone)]
pub(crate) struct Handle(Arc<Job>);

impl Handle {
    /// Reads no more, and ends the job when what has been read is through. No window fires for it.
    pub fn stop(&self) {
        self.0.feed.halt();
    }

    pub fn progress(&self) -> Option<(u64, u64)> {
        self.0.feed.progress()
    }

    /// Whether `epoch` is the last, until more input comes or the clock moves.
    #[cfg(feature = "internals")]
    pub fn is_idle_after(&self, epoch: Option<u64>) -> bool {
        self.0.feed.is_idle_after(epoch)
    }

    /// The warnings so far, and the error that ended the job if one did.
    pub fn outcome(&self) -> (Vec<String>, Option<Error>) {
        (report::warnings(&self.0), self.0.shared.control.error().cloned())
    }
}

pub(crate) struct Running {
    pub handle: Handle,
    pub messages: Receiver<Message>,
    /// After `messages`, so that no worker is left waiting to send when it is joined.
    _workers: Workers,
}

struct Workers {
    control: Arc<Control>,
    /// Dropping these joins the threads.
    _threads: WorkerGuards<()>,
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.control.stop();
    }
}

/// Opens the sources and the sinks, and starts the workers.
pub(crate) fn start(plan: JobPlan, options: &RunOptions) -> Result<Running> {
    let control = Arc::new(Control::new());
    let feed = Feed::open(&plan, options, &control)?;
    let (sender, messages) = mpsc::sync_channel(BACKLOG);
    let printer = sender.clone();
    let console: Console =
        Arc::new(move |text, to_stderr| _ = printer.send(Message::Printed { text, to_stderr }));
    let outlets = plan
        .outputs
        .iter()
        .map(|output| worker::Outlet::open(output, &console))
        .collect::<Result<Vec<_>>>()?;

    let timed = plan.nodes().into_iter().filter(|node| node.op.domain() == Some(Domain::Event));
    let late: HashMap<_, _> = timed.map(|node| (node.id(), LateRows::default())).collect();
    let shared =
        Shared { plan, control: Arc::clone(&control), late, partitions: feed.partitions.clone() };
    let job = Arc::new(Job { shared, feed, is_complete: AtomicBool::new(false) });
    let (allocators, others) = timely::CommunicationConfig::Process(options.workers)
        .try_build()
        .map_err(Error::internal)?;
    let wanted: Vec<_> = outlets.iter().map(worker::Outlet::is_wanted).collect();
    let (own, outlets) = (Arc::clone(&job), Mutex::new(outlets));
    let work = move |allocator: Allocator| {
        let outlets = if allocator.index() == 0 {
            std::mem::take(&mut *feed::lock(&outlets))
        } else {
            Vec::new()
        };
        worker::run(&own, allocator, &wanted, outlets, &sender);
    };
    let threads = timely::communication::initialize_from(allocators, others, work)
        .map_err(Error::internal)?;
    Ok(Running { handle: Handle(job), messages, _workers: Workers { control, _threads: threads } })
}

/// Runs `work` on a stack that is large enough for the deepest statement, and turns a panic into
/// an error.
pub(crate) fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    /// Pages that are not touched cost nothing.
    const STACK_SIZE: usize = 64 << 20;
    stacker::grow(STACK_SIZE, || catch_unwind(AssertUnwindSafe(work))).unwrap_or_else(|payload| {
        let text = payload
            .downcast_ref::<String>()
            .map(String::as_str)
            .or(payload.downcast_ref::<&str>().copied());
        Err(Error::internal(text.unwrap_or("a panic")))
    })
}
