//! APPLY_WATERMARK. It runs on one worker, and makes its input one partition with a watermark of
//! its own, as a source does.

use std::sync::{Arc, Mutex};

use crate::connectors::Timing;
use crate::dataflow::operator::{Operator, Tick};
use crate::dataflow::saved::{Durable, Restoring, Saving};
use crate::dataflow::watermark::Watermark;
use crate::dataflow::{Arrival, Disbelieved, END, EndOfProbation, FutureGuard, Horizon};
use crate::error::Result;
use crate::expr::Expr;
use crate::plan::Side;
use crate::sync::lock;
use crate::types::{Batch, Marks, NO_WATERMARK, Origin, Origins};

pub(in crate::dataflow) struct ApplyWatermark {
    expr: Expr,
    /// Its number among the job's partitions.
    partition: usize,
    watermark: i64,
    rows: u64,
    guard: FutureGuard,
    disbelieved: Arc<Mutex<Disbelieved>>,
}

impl ApplyWatermark {
    pub fn new(expr: Expr, partition: usize, disbelieved: Arc<Mutex<Disbelieved>>) -> Self {
        let guard = FutureGuard::default();
        ApplyWatermark { expr, partition, watermark: NO_WATERMARK, rows: 0, guard, disbelieved }
    }

    fn end_of_probation(&self) -> Option<EndOfProbation> {
        if self.watermark == NO_WATERMARK { self.guard.end_of_probation() } else { None }
    }
}

impl Operator for ApplyWatermark {
    fn push(&mut self, _: Side, batch: Batch, tick: &Tick, out: &mut Vec<Batch>) -> Result<()> {
        let made = self.expr.evaluate(&batch, tick.now)?;
        let horizon = Horizon::now(Some(Timing::DEFAULT_MAX_AHEAD));
        let arrival = Arrival { now: tick.now, is_from_log: false };
        let mut watermarks = Vec::with_capacity(batch.len);
        for (row, &proposed) in made.ints().iter().enumerate() {
            watermarks.push(self.watermark);
            if made.is_null(row) {
                continue;
            }
            if self.guard.believes(self.watermark, proposed, horizon, arrival) {
                self.watermark = self.watermark.max(proposed);
            } else {
                lock(&self.disbelieved).add(self.rows + row as u64, proposed);
            }
        }
        let origins = Origins::From(Origin::new(self.partition, self.rows));
        self.rows += batch.len as u64;
        out.push(Batch { marks: Some(Marks { watermarks: watermarks.into(), origins }), ..batch });
        Ok(())
    }

    fn close(&mut self, tick: &Tick, _: &mut Vec<Batch>) -> Result<Watermark> {
        if let Some(end) = self.end_of_probation().filter(|end| end.time <= tick.now) {
            self.watermark = end.watermark;
        }
        Ok(Watermark::from_millis(self.watermark.min(END - 1)))
    }

    fn timer(&self) -> Option<i64> {
        self.end_of_probation().map(|end| end.time)
    }
}

impl Durable for ApplyWatermark {
    fn save(&self, out: &mut Saving) {
        out.common(0, &(self.watermark, self.rows));
    }

    fn restore(&mut self, from: &Restoring) -> Result<()> {
        (self.watermark, self.rows) = from.common(0)?.pop().unwrap_or((NO_WATERMARK, 0));
        Ok(())
    }
}
