//! A trace that operators of our own write and read, a turn at a time.

use std::cell::{Cell, Ref, RefCell};
use std::ops::RangeInclusive;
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
use super::merge::merge_runs;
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

/// Runs of insert-only rows wait to be [merged at once](merge_runs) before they go into the trace. A merge pays only by making
/// searches faster. So the first number are merged if many keys are looked for in them, and otherwise only the second.
const LEAST_MERGED: usize = 8;
const MOST_RECENT: usize = 32;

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
    /// The runs of insert-only rows that are newer than all in the trace.
    recent: Vec<Recent>,
    /// What the weights add up to.
    rows: i64,
    /// How many updates beyond `rows` the last compaction left.
    uncancelled: usize,
    /// While this is set, the spine merges all its runs when it is asked to exert itself.
    is_compacting: Arc<AtomicBool>,
    /// The runs that have been added since the disk last had all. None if it has none of the trace.
    unwritten: Option<Unwritten>,
}

struct Recent {
    write: u64,
    run: Run<u64, i64>,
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
        InMemory {
            trace,
            writer,
            recent: Vec::new(),
            rows: 0,
            uncancelled: 0,
            is_compacting,
            unwritten: None,
        }
    }

    fn write(&mut self, number: u64, run: Option<Run<u64, i64>>) {
        let Some(run) = run else { return };
        for chunk in &run.chunks {
            self.rows += match &chunk.updates().weights {
                PerRow::Same(weight) => weight * chunk.updates().len() as i64,
                PerRow::Each(weights) => weights.iter().sum(),
            };
        }
        if let Some(unwritten) = &mut self.unwritten {
            unwritten.bytes += run_bytes(&run);
            unwritten.runs.push(Rc::clone(&run));
        }
        // Where rows are retracted, each row that is read is looked for in all runs, so those had better be few.
        if run.chunks[0].updates().row_hashes.is_some() {
            self.add_to_trace(number..=number, run);
        } else {
            self.recent.push(Recent { write: number, run });
        }
    }

    fn add_to_trace(&mut self, writes: RangeInclusive<u64>, run: Run<u64, i64>) {
        let (first, last) = writes.into_inner();
        let [lower, upper, since] = [first, last + 1, last + 1].map(Antichain::from_elem);
        self.writer.seal(lower.clone());
        let span = Span::new(Description::new(lower, upper, since), Some(run));
        self.writer.insert(span, Stamp::from_elem(first));
    }

    /// Merges the recent runs of the writes before this one into the trace, if that is due before so many keys are looked for.
    fn merge_recent(&mut self, write: u64, keys: usize) {
        let count = self.recent.partition_point(|recent| recent.write < write);
        let rows: usize = self.recent[..count].iter().map(|recent| run_length(&recent.run)).sum();
        // As many keys as half a run has rows take about an eighth of the time of the merge.
        let is_much_searched = 2 * keys * count >= rows;
        let is_due = count >= MOST_RECENT || count >= LEAST_MERGED && is_much_searched;
        if !is_due {
            return;
        }
        let writes = self.recent[0].write..=self.recent[count - 1].write;
        let runs = self.recent.drain(..count).map(|recent| recent.run).collect();
        self.add_to_trace(writes, merge_runs(runs));
    }

    /// The runs of the writes before this one.
    fn runs_before(&self, write: u64) -> Vec<Run<u64, i64>> {
        let mut runs = Vec::new();
        self.trace.map_spans(|span| {
            if span.lower().less_than(&write) {
                runs.extend(span.inner.clone());
            }
        });
        for recent in self.recent.iter().take_while(|recent| recent.write < write) {
            runs.push(Rc::clone(&recent.run));
        }
        runs
    }

    /// The run of a write that has not been merged.
    fn run_of(&self, write: u64) -> Option<Run<u64, i64>> {
        let mut found = None;
        self.trace.map_spans(|span| {
            if span.lower().elements() == [write] {
                found = span.inner.clone();
            }
        });
        let recent = self.recent.iter().find(|recent| recent.write == write);
        found.or(recent.map(|recent| Rc::clone(&recent.run)))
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

impl Shared {
    fn next_write_of_slowest(&self) -> u64 {
        let readers = self.readers.iter().filter_map(Weak::upgrade);
        readers.map(|next_write| next_write.get()).min().expect("the caller is a reader")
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
        let written = shared.memory.run_of(number);
        self.next_write.set(number + 1);
        let slowest = [shared.next_write_of_slowest()];
        shared.memory.trace.set_logical_compaction(AntichainRef::new(&slowest));
        shared.memory.trace.set_physical_compaction(AntichainRef::new(&slowest));
        shared.memory.compact_if_wasteful();
        written
    }

    /// Does the merges that are due before so many keys are looked for. It is best called while nobody holds
    /// [runs](Self::runs), which it then frees as it goes.
    pub fn prepare_search(&mut self, keys: usize) {
        let shared = &mut *self.shared.borrow_mut();
        let slowest = shared.next_write_of_slowest();
        shared.memory.merge_recent(slowest, keys);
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
        for retracts in [true, false] {
            let mut ahead = Arrangement::new(ColdRows::new(vec![DataType::BigInt], retracts, None));
            let mut behind = ahead.clone();
            for write in 0..20 {
                let mut changes = changes(10 * write..10 * (write + 1), 1);
                if !retracts {
                    changes[0].row_hashes = None;
                }
                ahead.prepare_search(100);
                ahead.write(|| changes);
            }
            for write in 0..20 {
                behind.prepare_search(100);
                assert_eq!(updates(&behind), 10 * write);
                let run = behind.write(|| panic!("the rows are sorted a second time")).unwrap();
                assert_eq!(run.chunks[0].updates().len(), 10);
            }
            assert!(behind.runs().0.len() < 10);
        }
    }

    #[test]
    fn runs_that_nobody_searches_are_merged_late() {
        let mut arrangement = Arrangement::new(ColdRows::new(vec![DataType::BigInt], false, None));
        let mut most_runs = 0;
        for write in 0..100 {
            let mut changes = changes(10 * write..10 * (write + 1), 1);
            changes[0].row_hashes = None;
            arrangement.prepare_search(0);
            arrangement.write(|| changes);
            most_runs = most_runs.max(arrangement.runs().0.len());
        }
        assert!((MOST_RECENT..MOST_RECENT + 4).contains(&most_runs), "{most_runs}");
        assert_eq!(updates(&arrangement), 1000);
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
