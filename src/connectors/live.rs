//! A stream whose reads can block, such as a pipe.
//!
//! A thread of its own reads it into a bounded queue and wakes the engine. The partition takes the
//! whole queue at a time: one line when the stream is slow, a large chunk when it is ahead.

use std::io::{self, Read};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use super::records::{Assembler, CHUNK_BYTES};
use super::{Chunk, Partition, Readiness, Waker};
use crate::error::{Error, Result};
use crate::formats::{Splitter, Unread};
use crate::sync::lock;

/// What a pipe holds.
const READ_BYTES: usize = 64 << 10;

/// The queue between a stream's thread and the one partition that reads it at a time.
pub(super) struct Feed {
    name: String,
    /// Whether the stream stays open for a later partition when one is dropped.
    lasting: bool,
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
    abandoned: bool,
}

impl Feed {
    /// Starts the thread. It also does the opening, which for a FIFO waits for a writer.
    pub fn start<R: Read>(
        name: String,
        lasting: bool,
        open: impl FnOnce() -> io::Result<R> + Send + 'static,
    ) -> Result<Arc<Feed>> {
        let feed =
            Arc::new(Feed { name, lasting, state: Mutex::default(), has_room: Condvar::new() });
        let own = Arc::clone(&feed);
        let run = move || {
            let end = open().and_then(|stream| own.pump(stream));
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
        state.abandoned = !self.feed.lasting;
        let waker = state.waker.take();
        drop(state);
        drop(waker);
        self.feed.has_room.notify_one();
    }
}
