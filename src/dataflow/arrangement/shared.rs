//! A trace that operators of our own write and read, a turn at a time.

use std::cell::RefCell;
use std::rc::Rc;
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
use super::{Run, Runs, Updates, sort_into_run};
use crate::dataflow::saved::Saving;

/// The trace's time counts the writes. Readers tell old rows from new ones by their run, so the updates
/// themselves all have this time, and a retraction cancels its row in the first merge that meets both.
pub(in crate::dataflow) const NO_TIME: u64 = 0;

/// The write that holds the rows of a checkpoint.
const RESTORED: u64 = 0;

pub(in crate::dataflow) type Changes = Updates<u64, i64>;
pub(in crate::dataflow) type CountedRuns = Runs<u64, i64>;

type Spine = ChunkSpine<Chunk<u64, i64>>;

/// One reader's handle on a trace. A clone is another reader, which must be given the same changes in the same
/// turns. Whichever reader is first to get a turn's changes sorts them in, and the others find them there.
///
/// The trace merges no runs that a reader has still to tell apart, and is freed with its last reader.
#[derive(Clone)]
pub(in crate::dataflow) struct Arrangement {
    trace: TraceAgent<Spine>,
    writer: Rc<RefCell<Writer>>,
    /// The number of this reader's next write.
    next_write: u64,
}

struct Writer {
    trace: TraceWriter<Spine>,
    next_write: u64,
    /// What the weights add up to.
    rows: i64,
    /// How many updates beyond `rows` the last compaction left.
    uncancelled: usize,
    /// While this is set, the spine merges all its runs when it is asked to exert itself.
    is_compacting: Arc<AtomicBool>,
}

impl Writer {
    fn write(&mut self, number: u64, run: Option<Run<u64, i64>>) {
        for chunk in run.iter().flat_map(|run| &run.chunks) {
            self.rows += match &chunk.updates().weights {
                PerRow::Same(weight) => weight * chunk.updates().len() as i64,
                PerRow::Each(weights) => weights.iter().sum(),
            };
        }
        let [lower, upper, since] = [number, number + 1, number + 1].map(Antichain::from_elem);
        self.trace.seal(lower.clone());
        let span = Span::new(Description::new(lower, upper, since), run);
        self.trace.insert(span, Stamp::from_elem(number));
        self.next_write = number + 1;
    }
}

impl Arrangement {
    pub fn new() -> Arrangement {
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
        let writer =
            Writer { trace: writer, next_write: RESTORED, rows: 0, uncancelled: 0, is_compacting };
        Arrangement { trace, writer: Rc::new(RefCell::new(writer)), next_write: RESTORED + 1 }
    }

    /// How many rows it holds, each counted as often as it is there.
    pub fn rows(&self) -> usize {
        self.writer.borrow().rows.max(0) as usize
    }

    /// The runs of the writes that this reader has made.
    pub fn runs(&self) -> CountedRuns {
        let mut runs = Vec::new();
        self.trace.map_spans(|span| {
            if span.lower().less_than(&self.next_write) {
                runs.extend(span.inner.clone());
            }
        });
        Runs(runs)
    }

    /// Adds a turn's changes, and gives their run. `changes` is not called if another reader has added them.
    pub fn write(&mut self, changes: impl FnOnce() -> Vec<Changes>) -> Option<Run<u64, i64>> {
        let mut writer = self.writer.borrow_mut();
        if writer.next_write <= self.next_write {
            writer.write(self.next_write, sort_into_run(&changes(), Storage::Kept));
        }
        drop(writer);
        let mut written = None;
        self.trace.map_spans(|span| {
            if span.lower().elements() == [self.next_write] {
                written = span.inner.clone();
            }
        });
        self.next_write += 1;
        self.trace.set_logical_compaction(AntichainRef::new(&[self.next_write]));
        self.trace.set_physical_compaction(AntichainRef::new(&[self.next_write]));
        self.compact_if_wasteful();
        written
    }

    /// A spine merges as rows are added, so on its own it would keep a table that has shrunk for ever.
    fn compact_if_wasteful(&mut self) {
        /// Each exertion begins or ends one merge, and the first takes in all but the largest runs.
        const MOST_EXERTIONS: usize = 8;
        let updates = |own: &Self| own.runs().0.iter().map(run_length).sum::<usize>();
        let needed = self.rows() + self.writer.borrow().uncancelled;
        if updates(self) <= 3 * needed + CHUNK_ROWS {
            return;
        }
        self.writer.borrow().is_compacting.store(true, Relaxed);
        for _ in 0..MOST_EXERTIONS {
            if self.runs().0.len() > 1 {
                self.writer.borrow_mut().trace.exert();
            }
        }
        let uncancelled = updates(self).saturating_sub(self.rows());
        let mut writer = self.writer.borrow_mut();
        writer.is_compacting.store(false, Relaxed);
        writer.uncancelled = uncancelled;
    }

    /// Saves the updates as they are. Those that cancel do so when they are restored.
    pub fn save(&self, out: &mut Saving, table: u8) {
        for chunk in self.runs().chunks() {
            let updates = chunk.updates();
            for (row, packed) in updates.rows.pack().iter().enumerate() {
                out.row(table, packed, *updates.weights.get(row));
            }
        }
    }

    /// Adds the rows of a checkpoint. Each reader has saved all of them or, if it needed them no more, none.
    pub fn restore(&mut self, saved: &[Changes]) {
        assert!(self.next_write == RESTORED + 1, "a trace is restored before it is written");
        let mut writer = self.writer.borrow_mut();
        if writer.next_write == RESTORED && !saved.is_empty() {
            writer.write(RESTORED, sort_into_run(saved, Storage::Kept));
        }
    }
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
        let mut ahead = Arrangement::new();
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
        let mut arrangement = Arrangement::new();
        arrangement.write(|| changes(0..200_000, 1));
        for start in (0..199_000).step_by(1000) {
            arrangement.write(|| changes(start..start + 1000, -1));
        }
        assert_eq!(arrangement.rows(), 1000);
        assert!(updates(&arrangement) < 10_000, "{}", updates(&arrangement));
    }
}
