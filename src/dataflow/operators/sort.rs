//! ORDER BY, on one worker.

use crate::dataflow::LateRows;
use crate::dataflow::operator::{Operator, PIECE, Tick};
use crate::dataflow::saved::{Durable, Restoring, Saving};
use crate::dataflow::state::{Emitted, TimeOrder, consolidate, table_of};
use crate::dataflow::watermark::Watermark;
use crate::error::Result;
use crate::plan::{Domain, Side};
use crate::types::{Batch, Column, DataType, SortKey};

/// Holds a row until the watermark reaches its time.
pub(in crate::dataflow) struct TimeSort {
    time: usize,
    domain: Domain,
    /// Set where the rows come in the order of one partition. Elsewhere any row behind the
    /// watermark is late.
    emitted: Option<Emitted>,
    late: LateRows,
    /// The rows, with a last column that says when each is due.
    waiting: TimeOrder,
}

impl TimeSort {
    pub fn new(
        keys: &[SortKey],
        width: usize,
        domain: Domain,
        in_source_order: bool,
        late: LateRows,
    ) -> Self {
        let emitted = (in_source_order && domain == Domain::Event).then(Emitted::default);
        TimeSort {
            time: keys[0].column,
            domain,
            emitted,
            late,
            waiting: TimeOrder::new(width, keys),
        }
    }
}

impl Operator for TimeSort {
    fn held(&self) -> usize {
        self.waiting.len()
    }

    fn awaited(&mut self) -> Option<i64> {
        self.waiting.first()
    }

    fn push(&mut self, _: Side, batch: Batch, _: &Tick, _: &mut Vec<Batch>) -> Result<()> {
        let (mut rows, mut dues) = (Vec::new(), Vec::new());
        for (row, &time) in batch.columns[self.time].ints().iter().enumerate() {
            let due = match &mut self.emitted {
                Some(emitted) => emitted.admit(time, batch.watermark(row)),
                None => Some(time).filter(|&time| {
                    self.domain == Domain::Processing || time > batch.watermark(row)
                }),
            };
            match due {
                Some(due) => {
                    rows.push(row as u32);
                    dues.push(due);
                }
                None => self.late.record(&batch, row, time, time, true),
            }
        }
        self.waiting.push(batch.take(&rows).beside([Column::from_ints(
            DataType::BigInt,
            dues,
            None,
        )]));
        Ok(())
    }

    fn close(&mut self, tick: &Tick, out: &mut Vec<Batch>) -> Result<Watermark> {
        if let Some(mut due) = self.waiting.release(tick.ordered(self.domain)) {
            due.columns.pop();
            out.push(due);
        }
        Ok(tick.watermark())
    }
}

/// Holds every row, and emits the final table when the input ends.
#[derive(Default)]
pub(in crate::dataflow) struct FinalSort {
    keys: Vec<SortKey>,
    changes: Vec<Batch>,
    rows: usize,
    /// How many rows were left when it last let changes cancel.
    net_rows: usize,
}

impl FinalSort {
    pub fn new(keys: Vec<SortKey>) -> Self {
        FinalSort { keys, ..FinalSort::default() }
    }
}

impl Operator for FinalSort {
    fn held(&self) -> usize {
        self.rows
    }

    fn push(&mut self, _: Side, batch: Batch, _: &Tick, _: &mut Vec<Batch>) -> Result<()> {
        self.rows += batch.len;
        let retracts = batch.weights.is_some();
        self.changes.push(batch.compacted());
        if retracts && self.rows > 2 * self.net_rows + 16 * PIECE {
            self.changes = vec![consolidate(&self.changes).compacted()];
            (self.rows, self.net_rows) = (self.changes[0].len, self.changes[0].len);
        }
        Ok(())
    }

    fn close(&mut self, tick: &Tick, out: &mut Vec<Batch>) -> Result<Watermark> {
        if tick.ended() && !self.changes.is_empty() {
            let table = table_of(&std::mem::take(&mut self.changes));
            out.extend(
                SortKey::sort(&self.keys, &Batch { marks: None, ..table }).pieces(4 * PIECE),
            );
        }
        Ok(tick.timeless())
    }
}

impl Durable for TimeSort {
    fn save(&self, out: &mut Saving) {
        out.rows(0, self.waiting.batches());
        out.common(1, &self.emitted);
    }

    fn restore(&mut self, from: &Restoring) -> Result<()> {
        self.waiting.extend(from.rows(0, Side::Left, 1)?);
        self.emitted = from.common(1)?.pop().flatten();
        Ok(())
    }
}

impl Durable for FinalSort {
    fn save(&self, out: &mut Saving) {
        out.rows(0, &self.changes);
    }

    fn restore(&mut self, from: &Restoring) -> Result<()> {
        self.changes = from.rows(0, Side::Left, 0)?;
        self.rows = self.changes.iter().map(|batch| batch.len).sum();
        Ok(())
    }
}
