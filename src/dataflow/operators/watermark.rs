//! APPLY_WATERMARK. It runs on one worker, and makes its input one partition with a watermark of
//! its own, as a source does.

use super::stateless::times;
use crate::dataflow::END;
use crate::dataflow::driver::{Operator, Tick};
use crate::dataflow::saved::{Durable, Restoring, Saving};
use crate::error::Result;
use crate::expr::Expr;
use crate::types::{Batch, Marks, NO_WATERMARK, Origin};

pub(in crate::dataflow) struct ApplyWatermark {
    time: usize,
    expr: Expr,
    /// Its number among the job's partitions.
    partition: usize,
    watermark: i64,
    rows: u64,
}

impl ApplyWatermark {
    pub fn new(time: usize, expr: Expr, partition: usize) -> Self {
        ApplyWatermark { time, expr, partition, watermark: NO_WATERMARK, rows: 0 }
    }
}

impl Operator for ApplyWatermark {
    fn push(&mut self, _: usize, batch: Batch, tick: &Tick, out: &mut Vec<Batch>) -> Result<()> {
        times(&batch.columns[self.time])?;
        let watermarks =
            Marks::advance(&mut self.watermark, &self.expr.evaluate(&batch, tick.now)?).into();
        let origins =
            (self.rows..).take(batch.len).map(|row| Origin::new(self.partition, row).0).collect();
        self.rows += batch.len as u64;
        out.push(Batch { marks: Some(Marks { watermarks, origins }), ..batch });
        Ok(())
    }

    fn close(&mut self, _: &Tick, _: &mut Vec<Batch>) -> Result<i64> {
        Ok(self.watermark.min(END - 1))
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
