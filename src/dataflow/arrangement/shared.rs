//! A trace that operators of our own write and read, a turn at a time.

use std::cell::{Cell, Ref, RefCell};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use differential_dataflow::operators::arrange::{TraceAgent, TraceWriter};
use differential_dataflow::trace::chunk::ChunkSpine;
use differential_dataflow::trace::{Description, Span, Trace, TraceReader};
use timely::dataflow::operators::generic::OperatorInfo;
use timely::progress::frontier::AntichainRef;
use timely::progress::{Antichain, Stamp};

use super::chunk::{CHUNK_ROWS, Chunk, Storage};
use super::updates::PerRow;
use super::write::write_runs;
use super::{Run, Runs, Updates, sort_into_run};
use crate::dataflow::state::{ColdRows, TableVisitor};
use crate::error::Result;

/// The trace's time counts the writes. Readers tell old rows from new ones by their run, so the updates
/// themselves all have this time, and a retraction cancels its row in the first merge that meets both.
pub(in crate::dataflow) const NO_TIME: u64 = 0;

/// The write that holds the rows of a checkpoint.
const RESTORED: u64 = 0;

/// The runs that wait for a checkpoint outlive their merges, so they are written once they take this much memory.
const MOST_UNWRITTEN_BYTES: usize = 48 << 20;

pub(in crate::dataflow) type Changes = Updates<u64, i64>;
pub(in crate::dataflow) type CountedRuns = Runs<u64, i64>;

type Spine = ChunkSpine<Chunk<u64, i64>>;

/// One reader's handle on a trace. A clone is another reader, which must be given the same changes in the same
/// turns. Whichever reader is first to get a turn's changes sorts them in, and the others find them there.
///
/// The trace merges no runs that a reader has still to tell apart, and is freed with its last reader. It has the
/// changes since the last spill, and the rows from before that are [cold](Self::cold).
pub(in crate::dataflow) struct Arrangement {
    shared: Rc<RefCell<Shared>>,
    /// The number of this reader's next write.
    next_write: Rc<Cell<u64>>,
}

struct Shared {
    memory: InMemory,
    readers: Vec<Weak<Cell<u64>>>,
    next_write: u64,
    disk: ColdRows,
}

struct InMemory {
    trace: TraceAgent<Spine>,
    writer: TraceWriter<Spine>,
    /// What the weights add up to.
    rows: i64,
    /// How many updates beyond `rows` the last compaction left.
    uncancelled: usize,
    /// While this is set, the spine merges all its runs when it is asked to exert itself.
    is_compacting: Arc<AtomicBool>,
    /// The runs that have been added since the disk last had all. None if it has none of the trace.
    unwritten: Option<Unwritten>,
}

#[derive(Default)]
struct Unwritten {
    runs: Vec<Run<u64, i64>>,
    bytes: usize,
}

impl InMemory {
    fn new() -> InMemory {
        // No timely operator belongs to the trace, and nothing is logged of it.
        let operator = OperatorInfo::new(0, 0, Rc::new([]));
        let mut spine = Spine::new(operator.clone(), None, None);
        let is_compacting = Arc::new(AtomicBool::new(false));
        let wants_merges = Arc::clone(&is_compacting);
        spine.set_exert_logic(Arc::new(move |levels| {
            let updates = || levels.iter().map(|&(_, _, updates)| updates).sum();
            if wants_merges.load(Relaxed) { Some(updates()) } else { None }
        }));
        let (trace, writer) = TraceAgent::new(spine, operator, None);
        InMemory { trace, writer, rows: 0, uncancelled: 0, is_compacting, unwritten: None }
    }

    fn write(&mut self, number: u64, run: Option<Run<u64, i64>>) {
        for chunk in run.iter().flat_map(|run| &run.chunks) {
            self.rows += match &chunk.updates().weights {
                PerRow::Same(weight) => weight * chunk.updates().len() as i64,
                PerRow::Each(weights) => weights.iter().sum(),
            };
        }
        if let (Some(unwritten), Some(run)) = (&mut self.unwritten, &run) {
            unwritten.bytes += run_bytes(run);
            unwritten.runs.push(Rc::clone(run));
        }
        let [lower, upper, since] = [number, number + 1, number + 1].map(Antichain::from_elem);
        self.writer.seal(lower.clone());
        let span = Span::new(Description::new(lower, upper, since), run);
        self.writer.insert(span, Stamp::from_elem(number));
    }

    /// The runs of the writes before this one.
    fn runs_before(&self, write: u64) -> Vec<Run<u64, i64>> {
        let mut runs = Vec::new();
        self.trace.map_spans(|span| {
            if span.lower().less_than(&write) {
                runs.extend(span.inner.clone());
            }
        });
        runs
    }

    /// A spine merges as rows are added, so on its own it would keep a table that has shrunk for ever.
    fn compact_if_wasteful(&mut self) {
        /// Each exertion begins or ends one merge, and the first takes in all but the largest runs.
        const MOST_EXERTIONS: usize = 8;
        let updates = |own: &Self| own.runs_before(u64::MAX).iter().map(run_length).sum::<usize>();
        let rows = self.rows.max(0) as usize;
        if updates(self) <= 3 * (rows + self.uncancelled) + CHUNK_ROWS {
            return;
        }
        self.is_compacting.store(true, Relaxed);
        for _ in 0..MOST_EXERTIONS {
            if self.runs_before(u64::MAX).len() > 1 {
                self.writer.exert();
            }
        }
        self.is_compacting.store(false, Relaxed);
        self.uncancelled = updates(self).saturating_sub(rows);
    }
}

impl Clone for Arrangement {
    fn clone(&self) -> Arrangement {
        Arrangement::reading(Rc::clone(&self.shared), self.next_write.get())
    }
}

impl Arrangement {
    pub fn new(disk: ColdRows) -> Arrangement {
        let shared =
            Shared { memory: InMemory::new(), readers: Vec::new(), next_write: RESTORED, disk };
        Arrangement::reading(Rc::new(RefCell::new(shared)), RESTORED + 1)
    }

    fn reading(shared: Rc<RefCell<Shared>>, next_write: u64) -> Arrangement {
        let next_write = Rc::new(Cell::new(next_write));
        shared.borrow_mut().readers.push(Rc::downgrade(&next_write));
        Arrangement { shared, next_write }
    }

    /// How many rows it holds, each counted as often as it is there. Those on disk are estimated.
    pub fn rows(&self) -> usize {
        let shared = self.shared.borrow();
        shared.disk.table.cold_entries().saturating_add_signed(shared.memory.rows as isize)
    }

    /// The runs in memory, of the writes that this reader has made.
    pub fn runs(&self) -> CountedRuns {
        Runs(self.shared.borrow().memory.runs_before(self.next_write.get()))
    }

    /// The rows that are on disk alone, if there are any.
    pub fn cold(&self) -> Option<Ref<'_, ColdRows>> {
        Ref::filter_map(self.shared.borrow(), |it| it.disk.table.has_cold().then_some(&it.disk))
            .ok()
    }

    /// Adds a turn's changes, and gives their run. `changes` is not called if another reader has added them.
    pub fn write(&mut self, changes: impl FnOnce() -> Vec<Changes>) -> Option<Run<u64, i64>> {
        let (shared, number) = (&mut *self.shared.borrow_mut(), self.next_write.get());
        if shared.next_write <= number {
            shared.memory.write(number, sort_into_run(&changes(), Storage::Kept));
            shared.next_write = number + 1;
        }
        let mut written = None;
        shared.memory.trace.map_spans(|span| {
            if span.lower().elements() == [number] {
                written = span.inner.clone();
            }
        });
        self.next_write.set(number + 1);
        let readers = shared.readers.iter().filter_map(Weak::upgrade);
        let slowest = [readers.map(|next_write| next_write.get()).min().unwrap_or(number + 1)];
        shared.memory.trace.set_logical_compaction(AntichainRef::new(&slowest));
        shared.memory.trace.set_physical_compaction(AntichainRef::new(&slowest));
        shared.memory.compact_if_wasteful();
        written
    }

    /// Adds the rows of a checkpoint. Each reader has saved all of them or, if it needed them no
    /// more, none.
    pub fn restore(&mut self, saved: &[Changes]) {
        assert!(self.next_write.get() == RESTORED + 1, "a trace is restored before it is written");
        let shared = &mut *self.shared.borrow_mut();
        if shared.next_write == RESTORED && !saved.is_empty() {
            shared.memory.write(RESTORED, sort_into_run(saved, Storage::Kept));
            shared.next_write = RESTORED + 1;
        }
    }

    /// Makes void the rows on disk that expire by `now`.
    pub fn expire(&mut self, now: i64) {
        self.shared.borrow_mut().disk.table.expire(now);
    }

    /// This and the rest are those of a [`Container`](crate::dataflow::state::Container). Between epochs, all
    /// readers have made the same writes.
    pub fn visit_table(&self, visit: TableVisitor) -> Result<()> {
        visit(&mut self.shared.borrow_mut().disk.table)
    }

    pub fn bytes(&self) -> usize {
        self.runs().0.iter().map(run_bytes).sum()
    }

    pub fn wants_to_write(&self) -> bool {
        let unwritten = &self.shared.borrow().memory.unwritten;
        unwritten.as_ref().is_some_and(|unwritten| unwritten.bytes >= MOST_UNWRITTEN_BYTES)
    }

    pub fn write_changes(&self) -> Result<()> {
        let Shared { memory, disk, .. } = &mut *self.shared.borrow_mut();
        let runs = match memory.unwritten.replace(Unwritten::default()) {
            Some(unwritten) => unwritten.runs,
            None => memory.runs_before(u64::MAX),
        };
        write_runs(&Runs(runs), disk)
    }

    pub fn spill(&self) -> Result<()> {
        self.write_changes()?;
        let shared = &mut *self.shared.borrow_mut();
        shared.memory = InMemory::new();
        shared.disk.table.mark_cold();
        Ok(())
    }

    /// Says that the rows which have been [restored](Self::restore) are all those on disk.
    pub fn mark_warm(&self) {
        let shared = &mut *self.shared.borrow_mut();
        shared.memory.unwritten = Some(Unwritten::default());
        shared.disk.table.mark_warm();
    }
}

/// About how much memory a run takes.
fn run_bytes(run: &Run<u64, i64>) -> usize {
    let Some(first) = run.chunks.first().map(Chunk::updates) else { return 0 };
    (first.rows.bytes() / first.len() + size_of::<u64>()) * run_length(run)
}

fn run_length(run: &Run<u64, i64>) -> usize {
    // All chunks but the odd one are full, and this is only to tell whether a trace is several times too large.
    match &run.chunks[..] {
        [full @ .., last] => full.len() * CHUNK_ROWS + last.updates().len(),
        [] => 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dataflow::hash::hash_rows;
    use crate::types::{Batch, Column, DataType};

    fn changes(keys: std::ops::Range<i64>, weight: i64) -> Vec<Changes> {
        let keys = Column::from_ints(DataType::BigInt, keys.collect(), None);
        let rows = keys.len();
        let batch = Batch::new(vec![keys], rows).weighted(vec![weight; rows]);
        let hashes = hash_rows(&batch, [0]);
        vec![Updates::of_changes(batch, hashes, NO_TIME)]
    }

    fn updates(arrangement: &Arrangement) -> usize {
        arrangement.runs().chunks().map(|chunk| chunk.updates().len()).sum()
    }

    #[test]
    fn a_reader_that_lags_finds_each_write_of_the_other() {
        let mut ahead = Arrangement::new(ColdRows::new(vec![DataType::BigInt], true, None));
        let mut behind = ahead.clone();
        for write in 0..20 {
            ahead.write(|| changes(10 * write..10 * (write + 1), 1));
        }
        for write in 0..20 {
            assert_eq!(updates(&behind), 10 * write);
            let run = behind.write(|| panic!("the rows are sorted a second time")).unwrap();
            assert_eq!(run.chunks[0].updates().len(), 10);
        }
        assert!(behind.runs().0.len() < 10);
    }

    #[test]
    fn a_table_that_has_shrunk_is_freed() {
        let mut arrangement = Arrangement::new(ColdRows::new(vec![DataType::BigInt], true, None));
        arrangement.write(|| changes(0..200_000, 1));
        for start in (0..199_000).step_by(1000) {
            arrangement.write(|| changes(start..start + 1000, -1));
        }
        assert_eq!(arrangement.rows(), 1000);
        assert!(updates(&arrangement) < 10_000, "{}", updates(&arrangement));
    }
}
