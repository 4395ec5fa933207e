//! A stream whose reads can block, such as a pipe.
//!
//! A thread of its own reads it into a bounded queue and wakes the engine. The partition takes the
//! whole queue at a time: one line when the stream is slow, a large chunk when it is ahead.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use super::records::{Assembler, CHUNK_BYTES};
use super::{Chunk, Partition, Readiness, Waker};
use crate::error::{Error, Result};
use crate::formats::{Splitter, Unread};
use crate::sync::{StopCheck, lock};

/// What a pipe holds.
const READ_BYTES: usize = 64 << 10;

/// There is one for the process, as a signal and standard input belong to no session.
static INTERRUPTION_CHECK: Mutex<Option<StopCheck>> = Mutex::new(None);

/// For a program that stops its jobs on a signal: `check` tells whether that signal has come.
///
/// Ctrl-C on a pipeline also kills the process that feeds it, and the job may see the end of its input
/// before it is stopped. So when standard input or a FIFO is closed, `check` is called on the thread that
/// reads it, and may block. If it gives true, the table does not end: open windows do not fire, and an
/// unfinished last line is no record. The program must then [stop](crate::Stopper) the job.
///
/// It holds for every session of the process, and replaces an earlier check.
pub fn set_interruption_check(check: impl Fn() -> bool + Send + Sync + 'static) {
    *lock(&INTERRUPTION_CHECK) = Some(Arc::new(check));
}

fn is_interrupted() -> bool {
    let check = lock(&INTERRUPTION_CHECK).clone();
    check.is_some_and(|check| check())
}

/// The queue between a stream's thread and the one partition that reads it at a time.
pub(super) struct Feed {
    name: String,
    state: Mutex<State>,
    has_room: Condvar,
}

#[derive(Default)]
struct State {
    bytes: Vec<u8>,
    /// What the last partition left, which comes before `bytes`.
    unread: Option<Unread>,
    end: Option<Result<()>>,
    /// Present while a partition is reading.
    waker: Option<Waker>,
    /// Whether a partition has read it to its end.
    is_used_up: bool,
    abandoned: bool,
}

impl Feed {
    /// Starts the thread. It also does the opening, which for a FIFO waits for a writer.
    pub fn start<R: Read>(
        name: String,
        open: impl FnOnce() -> io::Result<R> + Send + 'static,
    ) -> Result<Arc<Feed>> {
        let feed = Arc::new(Feed { name, state: Mutex::default(), has_room: Condvar::new() });
        let own = Arc::clone(&feed);
        let run = move || {
            let end = open().and_then(|stream| own.pump(stream));
            if end.is_ok() && is_interrupted() {
                return;
            }
            let mut state = own.lock();
            state.end = Some(end.map_err(|cause| own.cannot_read(&cause)));
            wake(state);
        };
        super::spawn("reader", run)?;
        Ok(feed)
    }

    fn cannot_read(&self, cause: &io::Error) -> Error {
        Error::io(format_args!("cannot read {}", self.name), cause)
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    fn pump(&self, mut stream: impl Read) -> io::Result<()> {
        let mut buffer = vec![0; READ_BYTES];
        loop {
            let count = match stream.read(&mut buffer) {
                Ok(0) => return Ok(()),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                other => other?,
            };
            let is_full = |state: &mut State| state.bytes.len() >= CHUNK_BYTES && !state.abandoned;
            let waited = self.has_room.wait_while(self.lock(), is_full);
            let mut state = waited.unwrap_or_else(PoisonError::into_inner);
            if state.abandoned {
                return Ok(());
            }
            state.bytes.extend_from_slice(&buffer[..count]);
            // A partition waits only after it has found the queue empty.
            if state.bytes.len() == count {
                wake(state);
            }
        }
    }

    pub fn partition(
        self: &Arc<Self>,
        assembler: Arc<Assembler>,
        waker: &Waker,
    ) -> Result<Box<dyn Partition>> {
        let mut state = self.lock();
        if state.waker.is_some() {
            return Err(Error::sql(format!("{} is already being read", self.name)).help(
                "it can be read only once at a time: use one table for it, and put the queries \
                 that need it into one EXECUTE STATEMENT SET",
            ));
        }
        state.waker = Some(Arc::clone(waker));
        let mut splitter = assembler.splitter();
        if let Some(unread) = state.unread.take() {
            splitter.take_over(unread);
        }
        Ok(Box::new(Live { feed: Arc::clone(self), splitter, assembler }))
    }
}

/// The FIFOs that a session has opened. Each stays open between two queries, since what its thread has
/// read ahead belongs to the next.
#[derive(Default)]
pub(super) struct Fifos(Mutex<HashMap<PathBuf, Arc<Feed>>>);

impl Fifos {
    /// One that has been read to its end is opened again, and waits for its next writer.
    pub fn open(&self, path: &Path) -> Result<Arc<Feed>> {
        let mut feeds = lock(&self.0);
        let identity = std::fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        if let Some(feed) = feeds.get(&identity) {
            let state = feed.lock();
            if !state.is_used_up && !matches!(state.end, Some(Err(_))) {
                return Ok(Arc::clone(feed));
            }
        }
        let own_path = path.to_owned();
        let feed = Feed::start(path.display().to_string(), || File::open(own_path))?;
        feeds.insert(identity, Arc::clone(&feed));
        Ok(feed)
    }
}

impl Drop for Fifos {
    fn drop(&mut self) {
        for feed in lock(&self.0).values() {
            feed.lock().abandoned = true;
            feed.has_room.notify_one();
        }
    }
}

/// The waker is called without the lock, since it may take locks of the engine's.
fn wake(state: MutexGuard<State>) {
    let waker = state.waker.clone();
    drop(state);
    waker.inspect(|waker| waker());
}

struct Live {
    feed: Arc<Feed>,
    splitter: Splitter,
    assembler: Arc<Assembler>,
}

impl Live {
    fn take_queue(&mut self) {
        if !self.splitter.wants_input() {
            return;
        }
        let mut state = self.feed.lock();
        // What was read before a failure is handed out before it.
        let end = state.end.clone().filter(|end| end.is_ok() || state.bytes.is_empty());
        let bytes = std::mem::take(&mut state.bytes);
        drop(state);
        if bytes.is_empty() && end.is_none() {
            return;
        }
        self.feed.has_room.notify_one();
        self.splitter.fill(|input| {
            input.extend_from_slice(&bytes);
            Ok(end.transpose()?.is_some())
        });
    }
}

impl Partition for Live {
    fn name(&self) -> String {
        self.feed.name.clone()
    }

    fn readiness(&mut self) -> Readiness {
        self.take_queue();
        if self.splitter.is_ready() {
            Readiness::Ready
        } else if !self.splitter.wants_input() {
            self.feed.lock().is_used_up = true;
            Readiness::Ended
        } else if self.feed.lock().end.is_some() {
            // The end, which is taken next, will wake nobody again.
            self.readiness()
        } else {
            Readiness::Waiting
        }
    }

    fn next_chunk(&mut self, most_records: Option<usize>) -> Result<Option<Box<dyn Chunk>>> {
        self.take_queue();
        Ok(self.splitter.take(most_records).map(|records| self.assembler.chunk(records)))
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        let mut state = self.feed.lock();
        state.unread = Some(self.splitter.unread());
        let waker = state.waker.take();
        drop(state);
        drop(waker);
        self.feed.has_room.notify_one();
    }
}
