//! ORDER BY a time attribute, on one worker.

use crate::dataflow::LateRows;
use crate::dataflow::operator::{Operator, Tick};
use crate::dataflow::saved::{Durable, Restoring, Saving};
use crate::dataflow::state::{Containers, Emitted, TimeOrder};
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
            waiting: TimeOrder::new(width, keys, 1),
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

    fn emit_due(&mut self, tick: &Tick, out: &mut Vec<Batch>) -> Result<bool> {
        let Some(mut due) = self.waiting.release_part(tick.ordered(self.domain))? else {
            return Ok(false);
        };
        due.columns.pop();
        out.push(due);
        Ok(true)
    }

    fn close(&mut self, tick: &Tick, out: &mut Vec<Batch>) -> Result<Watermark> {
        if let Some(mut due) = self.waiting.release(tick.ordered(self.domain)) {
            due.columns.pop();
            out.push(due);
        }
        Ok(tick.watermark())
    }

    fn fixed_lag(&self) -> Option<i64> {
        Some(0)
    }
}

impl Durable for TimeSort {
    fn containers(&mut self) -> Containers<'_> {
        vec![(0, &mut self.waiting)]
    }

    fn save(&self, out: &mut Saving) {
        out.common(1, &self.emitted);
    }

    fn restore(&mut self, from: &Restoring) -> Result<()> {
        self.emitted = from.common(1)?.pop().flatten();
        Ok(())
    }
}
