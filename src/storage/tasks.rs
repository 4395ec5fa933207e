//! Work that mostly waits for a server, on a pool of threads that the process shares.
//!
//! Whoever needs the outcome of a task that no thread has taken up runs it at once. So tasks may wait for other tasks,
//! and a full pool only costs the overlap.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, LazyLock, Mutex, PoisonError, Weak};

use super::Listener;
use crate::error::Result;
use crate::sync::lock;

const MOST_THREADS: usize = 32;

/// How many items of [`in_parallel`] are worked on at a time.
const AT_ONCE: usize = 16;

type Lazy<T> = LazyLock<Mutex<Option<T>>, Box<dyn FnOnce() -> Mutex<Option<T>> + Send>>;

/// Dropping it cancels the work, unless that has begun.
pub(crate) struct Task<T>(Arc<Lazy<T>>);

impl<T: Send + 'static> Task<T> {
    /// It runs when it is started or waited for.
    pub fn lazy(work: impl FnOnce() -> T + Send + 'static) -> Task<T> {
        Task(Arc::new(LazyLock::new(Box::new(|| Mutex::new(Some(work()))))))
    }

    pub fn start(work: impl FnOnce() -> T + Send + 'static) -> Task<T> {
        let task = Task::lazy(work);
        task.starter().start();
        task
    }

    pub fn starter(&self) -> Starter {
        Starter(Arc::downgrade(&self.0) as _)
    }

    pub fn wait(self) -> T {
        lock(&self.0).take().expect("an outcome is taken once")
    }

    pub fn wait_for_copy(&self) -> T
    where
        T: Clone,
    {
        lock(&self.0).clone().expect("the outcome has not been taken")
    }
}

trait Work: Send + Sync {
    fn run(&self);
}

impl<T: Send> Work for Lazy<T> {
    fn run(&self) {
        LazyLock::force(self);
    }
}

/// Starts a task that somebody else owns. That does nothing if the task has run or is gone.
#[derive(Clone)]
pub(crate) struct Starter(Weak<dyn Work>);

struct Queued {
    work: Weak<dyn Work>,
    listener: Weak<Listener>,
}

struct Pool {
    queue: VecDeque<Queued>,
    threads: usize,
    idle: usize,
}

static POOL: Mutex<Pool> = Mutex::new(Pool { queue: VecDeque::new(), threads: 0, idle: 0 });
static HAS_WORK: Condvar = Condvar::new();

impl Starter {
    pub fn start(&self) {
        let mut pool = lock(&POOL);
        pool.queue.push_back(Queued { work: self.0.clone(), listener: Listener::current() });
        if pool.queue.len() > pool.idle && pool.threads < MOST_THREADS {
            let thread = std::thread::Builder::new().name("plimsoll-storage".to_owned());
            if thread.spawn(serve).is_ok() {
                pool.threads += 1;
            }
        }
        HAS_WORK.notify_one();
    }
}

fn serve() {
    let mut pool = lock(&POOL);
    loop {
        let Some(Queued { work, listener }) = pool.queue.pop_front() else {
            pool.idle += 1;
            pool = HAS_WORK.wait(pool).unwrap_or_else(PoisonError::into_inner);
            pool.idle -= 1;
            continue;
        };
        drop(pool);
        if let Some(work) = work.upgrade() {
            Listener::enter(listener);
            // A panic poisons the task, and so reaches whoever waits for it.
            let _ = catch_unwind(AssertUnwindSafe(|| work.run()));
        }
        pool = lock(&POOL);
    }
}

/// The outcomes in the order of the items. After a failure, the work that has begun is waited for.
pub(crate) fn in_parallel<I: Send + 'static, T: Send + 'static>(
    items: impl IntoIterator<Item = I>,
    work: impl Fn(I) -> Result<T> + Send + Sync + 'static,
) -> Result<Vec<T>> {
    let (work, mut items) = (Arc::new(work), items.into_iter());
    let (mut running, mut outcomes) = (VecDeque::<Task<Result<T>>>::new(), Vec::new());
    loop {
        for item in items.by_ref().take(AT_ONCE - running.len()) {
            let work = Arc::clone(&work);
            running.push_back(Task::start(move || work(item)));
        }
        match running.pop_front().map(Task::wait) {
            Some(Ok(outcome)) => outcomes.push(outcome),
            Some(Err(error)) => {
                running.into_iter().for_each(|task| _ = task.wait());
                return Err(error);
            }
            None => return Ok(outcomes),
        }
    }
}
