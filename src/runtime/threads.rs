//! The threads of a job's workers.

use std::any::Any;
use std::sync::Arc;
use std::sync::mpsc::SyncSender;
use std::thread::JoinHandle;

use timely::communication::{Allocator, AllocatorBuilder};

use super::cluster::{self, Pipes};
use super::outputs::Writers;
use super::worker::{self, WorkerSetup};
use super::{Job, Message};
use crate::connectors::spawn;
use crate::error::{Error, Result};

/// See [`Session::around_workers`](crate::Session::around_workers).
pub(crate) type AroundWorker = Arc<dyn Fn(&mut (dyn FnMut() + Send)) + Send + Sync>;

/// Dropping it stops the job, and waits for the threads.
pub(super) struct Workers {
    job: Arc<Job>,
    threads: Vec<JoinHandle<()>>,
    /// timely's threads that talk to other processes. They are joined after the workers.
    _network: Box<dyn Any + Send>,
}

impl Workers {
    /// Each worker gets `common` with its own `writers`.
    pub fn start(
        job: &Arc<Job>,
        writers: Vec<Writers>,
        common: WorkerSetup,
        pipes: Option<Pipes>,
        caller: SyncSender<Message>,
    ) -> Result<Workers> {
        let options = &job.feed.options;
        let (allocators, network) = match options.cluster.as_ref().zip(pipes) {
            Some((cluster, pipes)) => {
                cluster::allocators(cluster, pipes, options.workers, &job.shared.control)?
            }
            None => timely::CommunicationConfig::Process(options.workers)
                .try_build()
                .map_err(Error::internal)?,
        };
        let mut threads = Vec::new();
        for (allocator, writers) in allocators.into_iter().zip(writers) {
            let setup = WorkerSetup {
                writers,
                start: common.start.clone(),
                folder: common.folder.clone(),
                saved: Arc::clone(&common.saved),
            };
            let (job, caller) = (Arc::clone(job), caller.clone());
            threads.push(spawn("worker", move || {
                run_wrapped(&job, || worker::run(&job, build(allocator), setup, &caller));
            })?);
        }
        Ok(Workers { job: Arc::clone(job), threads, _network: network })
    }
}

/// It must be called on the worker's own thread, and waits for the other workers to do so.
fn build(allocator: AllocatorBuilder) -> Allocator {
    match allocator {
        AllocatorBuilder::Thread(_) => Allocator::Thread(Default::default()),
        AllocatorBuilder::Process(builder) => Allocator::Process(builder.build()),
        AllocatorBuilder::Tcp(builder) => Allocator::Tcp(builder.build()),
    }
}

/// Runs a worker just once, whatever the program's wrapper does. The other workers would wait for it for ever.
fn run_wrapped(job: &Job, work: impl FnOnce() + Send) {
    let mut work = Some(work);
    let mut run = || {
        if let Some(work) = work.take() {
            work();
        }
    };
    job.shared.control.or_fail(Error::from_user(&"the function of `around_workers`", || {
        (job.feed.options.around_worker)(&mut run);
        Ok(())
    }));
    run();
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.job.shared.control.stop();
        self.job.feed.halt();
        for thread in self.threads.drain(..) {
            thread.join().expect("a worker turns its panics into the job's error");
        }
    }
}
