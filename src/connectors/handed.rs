//! Rows and watermarks that the program hands over: from its own thread, or from one that we start.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use super::{Chunk, Decoded, Opened, Partition, Readiness, Request, Source, Waker, values};
use crate::error::{Error, Result};
use crate::sync::lock;
use crate::types::{Batch, DataType, Value};

const CHUNK_ROWS: usize = 4096;

/// How far a source's thread may be ahead of its job.
const BACKLOG: usize = 4 * CHUNK_ROWS;

/// Numbers everything that is handed over, so that a step has one border across all inputs.
static TICKETS: AtomicU64 = AtomicU64::new(0);

/// One job's border: it sees what has a lower ticket.
#[derive(Default)]
pub(crate) struct Gate(AtomicU64);

impl Gate {
    /// Moves it to now, or with `for_good` away. True if it has moved.
    pub fn release(&self, for_good: bool) -> bool {
        let border = if for_good { u64::MAX } else { TICKETS.load(SeqCst) };
        self.0.swap(border, SeqCst) != border
    }
}

pub(crate) enum Entry {
    /// A ROW, and its weight.
    Change(Value, i64),
    Watermark(i64),
    End(Result<()>),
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
    /// The number of each reader's next entry, and its waker. None once it has gone.
    readers: Vec<Option<(usize, Waker)>>,
    /// Whether a reader has found nothing more, since they were last woken.
    is_awaited: bool,
}

impl Channel {
    pub fn new(name: String, types: Vec<DataType>, is_private: bool) -> Arc<Channel> {
        Arc::new(Channel {
            name,
            types,
            is_private,
            state: Mutex::default(),
            has_room: Condvar::new(),
        })
    }

    pub fn give(&self, entry: Entry) -> Result<()> {
        let is_read = |state: &State| state.readers.iter().any(Option::is_some);
        let is_full =
            |state: &mut State| self.is_private && state.entries.len() >= BACKLOG && is_read(state);
        let mut state = self
            .has_room
            .wait_while(lock(&self.state), is_full)
            .unwrap_or_else(PoisonError::into_inner);
        if self.is_private && !is_read(&state) {
            return Err(Error::outside(format!("the job that read {} has ended", self.name)));
        }
        state.entries.push_back((TICKETS.fetch_add(1, SeqCst), entry));
        if std::mem::take(&mut state.is_awaited) {
            state.readers.iter().flatten().for_each(|(_, wake)| wake());
        }
        Ok(())
    }

    /// With `is_bounded`, the giver's silence never means that it has been caught up with.
    pub fn reader(self: &Arc<Self>, request: &Request, is_bounded: bool) -> Box<dyn Partition> {
        let mut state = lock(&self.state);
        let slot = state.readers.iter().position(Option::is_none).unwrap_or(state.readers.len());
        let reader = Some((state.dropped, Arc::clone(request.waker)));
        match state.readers.get_mut(slot) {
            Some(free) => *free = reader,
            None => state.readers.push(reader),
        }
        Box::new(Reader {
            channel: Arc::clone(self),
            slot,
            gate: (!self.is_private).then(|| Arc::clone(request.gate)),
            columns: request.columns.into(),
            silence: if is_bounded { Readiness::Fetching } else { Readiness::Waiting },
        })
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

    fn open(&self, request: &Request) -> Result<Opened> {
        Ok(Opened { partitions: vec![self.channel.reader(request, false)], discovery: None })
    }
}

struct Reader {
    channel: Arc<Channel>,
    slot: usize,
    gate: Option<Arc<Gate>>,
    columns: Arc<[usize]>,
    silence: Readiness,
}

impl Reader {
    /// The entries that it may take.
    fn visible<'s>(&self, state: &'s State) -> impl Iterator<Item = &'s Entry> + use<'s> {
        let border = self.gate.as_ref().map_or(u64::MAX, |gate| gate.0.load(SeqCst));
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

    fn readiness(&mut self) -> Readiness {
        let mut state = lock(&self.channel.state);
        let readiness = self.visible(&state).next().map(|entry| match entry {
            Entry::End(Ok(())) => Readiness::Ended,
            _ => Readiness::Ready,
        });
        state.is_awaited |= readiness.is_none();
        readiness.unwrap_or(self.silence)
    }

    fn next_chunk(&mut self, most_records: Option<usize>) -> Result<Option<Box<dyn Chunk>>> {
        let mut state = lock(&self.channel.state);
        let (mut rows, mut weights, mut watermark, mut taken) = (Vec::new(), Vec::new(), None, 0);
        for entry in self.visible(&state) {
            match entry {
                // A row after a watermark is judged by it, so it starts another chunk.
                Entry::Change(row, weight)
                    if watermark.is_none() && rows.len() < most_records.unwrap_or(CHUNK_ROWS) =>
                {
                    rows.push(row.clone());
                    weights.push(*weight);
                }
                Entry::Watermark(time) => watermark = watermark.max(Some(*time)),
                Entry::End(Err(error)) if taken == 0 => return Err(error.clone()),
                _ => break,
            }
            taken += 1;
        }
        state.readers[self.slot].iter_mut().for_each(|(next, _)| *next += taken);
        let read_by_all =
            state.readers.iter().flatten().map(|(next, _)| next - state.dropped).min().unwrap_or(0);
        state.entries.drain(..read_by_all);
        state.dropped += read_by_all;
        self.channel.has_room.notify_one();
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
