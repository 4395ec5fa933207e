//! LIMIT on insert-only input. It runs on one worker, counts rows, and ends its output when it has
//! given the last. That stops whatever works for it alone.

use crate::dataflow::operator::{Operator, Tick};
use crate::dataflow::saved::{Durable, Restoring, Saving};
use crate::dataflow::watermark::Watermark;
use crate::error::Result;
use crate::plan::Side;
use crate::types::Batch;

pub(in crate::dataflow) struct Limit {
    pub skip: u64,
    pub take: u64,
}

impl Operator for Limit {
    fn push(&mut self, _: Side, batch: Batch, _: &Tick, out: &mut Vec<Batch>) -> Result<()> {
        let skipped = self.skip.min(batch.len as u64);
        let taken = self.take.min(batch.len as u64 - skipped);
        (self.skip, self.take) = (self.skip - skipped, self.take - taken);
        out.push(batch.slice(skipped as usize, taken as usize));
        Ok(())
    }

    fn close(&mut self, tick: &Tick, _: &mut Vec<Batch>) -> Result<Watermark> {
        Ok(tick.watermark())
    }

    fn is_complete(&self) -> bool {
        self.take == 0
    }

    fn fixed_lag(&self) -> Option<i64> {
        Some(0)
    }
}

impl Durable for Limit {
    fn save(&self, out: &mut Saving) {
        out.common(0, &(self.skip, self.take));
    }

    fn restore(&mut self, from: &Restoring) -> Result<()> {
        (self.skip, self.take) = from.common(0)?.pop().unwrap_or_default();
        Ok(())
    }
}
