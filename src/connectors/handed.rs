//! Rows and watermarks that the program hands over: from its own thread, or from one that we start.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::ThreadId;

use super::gate::{Gate, ticket};
use super::{
    Chunk, Decoded, Opened, Partition, Readiness, Remark, Request, Source, Waker, spawn, values,
};
use crate::error::{Error, Result};
use crate::sync::lock;
use crate::types::{Batch, DataType, Value};

const CHUNK_ROWS: usize = 4096;

/// How far a source's thread may be ahead of its job.
const BACKLOG: usize = 4 * CHUNK_ROWS;

pub(crate) enum Entry {
    /// A ROW, and its weight.
    Change(Value, i64),
    /// Inserts, which are only given to a partition without positions.
    Rows(Batch),
    Watermark(i64),
    /// Where a source that can resume goes on after the entries before this one.
    Position(u64),
    End(Result<()>),
}

impl Entry {
    /// In rows.
    fn size(&self) -> usize {
        if let Entry::Rows(rows) = self { rows.len } else { 1 }
    }
}

/// The entries of one partition, which are kept until every job that reads it has taken them.
pub(crate) struct Channel {
    name: String,
    types: Vec<DataType>,
    /// Whether one job reads it, for which the giver waits.
    is_private: bool,
    state: Mutex<State>,
    has_room: Condvar,
}

#[derive(Default)]
struct State {
    /// Each with its ticket. The first has the number `dropped`.
    entries: VecDeque<(u64, Entry)>,
    dropped: usize,
    /// Whether there were rows among those.
    has_dropped_rows: bool,
    /// The sum of their sizes.
    backlog: usize,
    /// The number of each reader's next entry, and its waker. None once it has gone.
    readers: Vec<Option<(usize, Waker)>>,
    /// Whether a reader has found nothing more, since they were last woken.
    is_awaited: bool,
    /// The thread that has last given entries, or else made the channel.
    giver: Option<ThreadId>,
    /// Whether a job is never at rest before its end.
    is_bounded: bool,
}

/// Who is to give a partition its next entries.
pub(crate) enum Giving {
    /// Through an input handle, which `thread` has used last.
    Handle {
        name: String,
        thread: Option<ThreadId>,
    },
    BoundedSource {
        name: String,
    },
}

thread_local! {
    static THIS_THREAD: ThreadId = std::thread::current().id();
}

impl State {
    fn is_read(&self) -> bool {
        self.readers.iter().any(Option::is_some)
    }
}

impl Channel {
    pub fn new(name: String, types: Vec<DataType>, is_private: bool) -> Arc<Channel> {
        Arc::new(Channel {
            name,
            types,
            is_private,
            state: Mutex::new(State {
                giver: Some(THIS_THREAD.with(Clone::clone)),
                ..State::default()
            }),
            has_room: Condvar::new(),
        })
    }

    /// A reader sees all of `entries` or none.
    pub fn give(&self, entries: impl IntoIterator<Item = Entry>) -> Result<()> {
        let is_full =
            |state: &mut State| self.is_private && state.backlog >= BACKLOG && state.is_read();
        let mut state = self
            .has_room
            .wait_while(lock(&self.state), is_full)
            .unwrap_or_else(PoisonError::into_inner);
        self.check_read_in(&state)?;
        let ticket = ticket();
        state.giver = Some(THIS_THREAD.with(Clone::clone));
        for entry in entries {
            state.backlog += entry.size();
            state.entries.push_back((ticket, entry));
        }
        if std::mem::take(&mut state.is_awaited) {
            state.readers.iter().flatten().for_each(|(_, wake)| wake());
        }
        Ok(())
    }

    pub(super) fn silent(&self) -> Option<Giving> {
        let (state, name) = (lock(&self.state), self.name.clone());
        let count = state.dropped + state.entries.len();
        let has_ended = matches!(state.entries.back(), Some((_, Entry::End(_))));
        if has_ended || !state.readers.iter().flatten().any(|(next, _)| *next == count) {
            None
        } else if self.is_private {
            state.is_bounded.then_some(Giving::BoundedSource { name })
        } else {
            Some(Giving::Handle { name, thread: state.giver })
        }
    }

    /// Fails once the one job that it was made for has gone.
    pub fn check_read(&self) -> Result<()> {
        self.check_read_in(&lock(&self.state))
    }

    fn check_read_in(&self, state: &State) -> Result<()> {
        if self.is_private && !state.is_read() {
            return Err(Error::outside(format!("the job that read {} has ended", self.name)));
        }
        Ok(())
    }

    /// With `is_bounded`, the giver's silence never means that it has been caught up with.
    pub fn reader(self: &Arc<Self>, request: &Request, is_bounded: bool) -> Reader {
        request.gate.note_channel(self);
        let mut state = lock(&self.state);
        state.is_bounded = is_bounded;
        let slot = state.readers.iter().position(Option::is_none).unwrap_or(state.readers.len());
        let reader = Some((state.dropped, Arc::clone(request.waker)));
        match state.readers.get_mut(slot) {
            Some(free) => *free = reader,
            None => state.readers.push(reader),
        }
        Reader {
            channel: Arc::clone(self),
            slot,
            gate: Arc::clone(request.gate),
            columns: request.columns.into(),
            silence: if is_bounded { Readiness::Fetching } else { Readiness::Waiting },
            position: None,
            rows_taken: 0,
            end: None,
            giver: None,
        }
    }
}

/// A table with one input handle.
pub(crate) struct Handed {
    pub channel: Arc<Channel>,
    pub is_updating: bool,
}

impl Source for Handed {
    fn is_bounded(&self) -> bool {
        matches!(lock(&self.channel.state).entries.back(), Some((_, Entry::End(_))))
    }

    fn is_updating(&self) -> bool {
        self.is_updating
    }

    fn is_fed_by_program(&self) -> bool {
        true
    }

    fn open(&self, request: &Request) -> Result<Opened> {
        let reader = self.channel.reader(request, false);
        if lock(&self.channel.state).has_dropped_rows {
            let name = &self.channel.name;
            (request.console)(Remark::Warning(format!(
                "this query does not get the rows of {name} that earlier queries have read; start all before the first step"
            )));
        }
        Ok(Opened::one(reader))
    }
}

/// Fills a channel, on a thread of its own. It is told the reader's position.
type Giver = Box<dyn FnOnce(Option<u64>) + Send>;

pub(crate) struct Reader {
    channel: Arc<Channel>,
    slot: usize,
    /// How many it has had of the [`Entry::Rows`] that comes next.
    rows_taken: usize,
    gate: Arc<Gate>,
    columns: Arc<[usize]>,
    silence: Readiness,
    /// The last position that it has passed. None if the giver marks none.
    position: Option<u64>,
    /// The position after which it is to give no more.
    end: Option<u64>,
    /// Present until it has been started.
    giver: Option<Giver>,
}

impl Reader {
    /// Has `giver` started when rows are first wanted. So it never is for a partition that had ended
    /// at the checkpoint, or that another process reads.
    pub fn with_giver(
        mut self,
        position: Option<u64>,
        giver: impl FnOnce(Option<u64>) + Send + 'static,
    ) -> Reader {
        self.position = position;
        self.giver = Some(Box::new(giver));
        self
    }

    fn start_giver(&mut self) {
        let Some(giver) = self.giver.take() else { return };
        let position = self.position;
        if let Err(error) = spawn("source", move || giver(position)) {
            // This reader is there to take it.
            let _ = self.channel.give([Entry::End(Err(error))]);
        }
    }

    /// Passes so many entries, and drops those that every reader has passed.
    fn advance(&self, state: &mut State, taken: usize) {
        state.readers[self.slot].iter_mut().for_each(|(next, _)| *next += taken);
        let read_by_all =
            state.readers.iter().flatten().map(|(next, _)| next - state.dropped).min().unwrap_or(0);
        for (_, entry) in state.entries.drain(..read_by_all) {
            state.backlog -= entry.size();
            state.has_dropped_rows |= matches!(entry, Entry::Change(..) | Entry::Rows(_));
        }
        state.dropped += read_by_all;
        self.channel.has_room.notify_one();
    }

    /// The entries that it may take.
    fn visible<'s>(&self, state: &'s State) -> impl Iterator<Item = &'s Entry> + use<'s> {
        let border = match self.gate.closed() {
            Some(border) => border,
            // Steps hold back only what the program's own thread gives.
            None if self.channel.is_private => u64::MAX,
            None => self.gate.released(),
        };
        let next = state.readers[self.slot].as_ref().map_or(0, |(next, _)| next - state.dropped);
        state
            .entries
            .range(next..)
            .take_while(move |(ticket, _)| *ticket < border)
            .map(|(_, entry)| entry)
    }
}

impl Partition for Reader {
    fn name(&self) -> String {
        self.channel.name.clone()
    }

    fn unit(&self) -> &'static str {
        "row"
    }

    fn offset(&self) -> Option<u64> {
        self.position
    }

    fn resume(&mut self, offset: u64) -> Result<()> {
        self.position = Some(offset);
        Ok(())
    }

    fn is_owed(&self) -> bool {
        self.gate.closed().is_some() && self.visible(&lock(&self.channel.state)).next().is_some()
    }

    fn readiness(&mut self) -> Readiness {
        self.start_giver();
        let mut state = lock(&self.channel.state);
        let readiness = self.visible(&state).next().map(|entry| match entry {
            Entry::End(Ok(())) => Readiness::Ended,
            _ => Readiness::Ready,
        });
        state.is_awaited |= readiness.is_none();
        // What is given after a stop is not seen, so that silence must not make the partition idle.
        let silence = if self.gate.closed().is_some() { Readiness::Fetching } else { self.silence };
        readiness.unwrap_or(silence)
    }

    fn next_chunk_before(
        &mut self,
        end: u64,
        most_records: Option<usize>,
    ) -> Result<Option<Box<dyn Chunk>>> {
        self.end = Some(end);
        self.next_chunk(most_records)
    }

    fn next_chunk(&mut self, most_records: Option<usize>) -> Result<Option<Box<dyn Chunk>>> {
        let mut state = lock(&self.channel.state);
        let (mut rows, mut weights, mut watermark, mut taken) = (Vec::new(), Vec::new(), None, 0);
        // A checkpoint may follow any chunk. So where there are positions, a chunk ends only at one.
        let mut may_end = true;
        let next_rows = self.visible(&state).next().and_then(|entry| match entry {
            Entry::Rows(rows) => Some(rows.clone()),
            _ => None,
        });
        if let Some(rows) = next_rows {
            let count = most_records.unwrap_or(4 * CHUNK_ROWS).min(rows.len - self.rows_taken);
            let piece = values::select(&rows.slice(self.rows_taken, count), &self.columns);
            self.rows_taken += count;
            if self.rows_taken == rows.len {
                self.rows_taken = 0;
                self.advance(&mut state, 1);
            }
            return Ok(Some(Box::new(piece)));
        }
        for entry in self.visible(&state) {
            // A row after a watermark is judged by it, so it starts another chunk.
            let is_full = watermark.is_some() || rows.len() >= most_records.unwrap_or(CHUNK_ROWS);
            match entry {
                _ if self.end.is_some() && self.position >= self.end => break,
                Entry::Change(..) if is_full && may_end => break,
                Entry::Change(row, weight) => {
                    rows.push(row.clone());
                    weights.push(*weight);
                    may_end = self.position.is_none();
                }
                Entry::Watermark(time) => watermark = watermark.max(Some(*time)),
                Entry::Position(position) => (self.position, may_end) = (Some(*position), true),
                Entry::End(Err(error)) if taken == 0 => return Err(error.clone()),
                Entry::Rows(_) | Entry::End(_) => break,
            }
            taken += 1;
        }
        self.advance(&mut state, taken);
        let (channel, columns) = (Arc::clone(&self.channel), Arc::clone(&self.columns));
        Ok(Some(Box::new(Given { channel, columns, rows, weights, watermark })))
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        lock(&self.channel.state).readers[self.slot] = None;
        self.channel.has_room.notify_one();
    }
}

struct Given {
    channel: Arc<Channel>,
    columns: Arc<[usize]>,
    rows: Vec<Value>,
    weights: Vec<i64>,
    watermark: Option<i64>,
}

impl Chunk for Given {
    fn decode(self: Box<Self>) -> Decoded {
        let rows = Batch::from_rows(
            &self.channel.types,
            &self.rows.iter().map(Value::list).collect::<Vec<_>>(),
        );
        let batch = values::select(&rows, &self.columns).weighted(self.weights);
        Decoded { watermark: self.watermark, ..Box::new(batch).decode() }
    }
}
