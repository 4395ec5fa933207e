//! LIMIT on insert-only input. It runs on one worker, counts rows, and ends its output when it has
//! given the last, which ends a query that reads nothing else.

use crate::dataflow::END;
use crate::dataflow::driver::{Operator, Tick};
use crate::dataflow::saved::{Durable, Restoring, Saving};
use crate::error::Result;
use crate::types::Batch;

pub(in crate::dataflow) struct Limit {
    pub skip: u64,
    pub take: u64,
}

impl Operator for Limit {
    fn push(&mut self, _: usize, batch: Batch, _: &Tick, out: &mut Vec<Batch>) -> Result<()> {
        let skipped = self.skip.min(batch.len as u64);
        let taken = self.take.min(batch.len as u64 - skipped);
        (self.skip, self.take) = (self.skip - skipped, self.take - taken);
        out.push(batch.slice(skipped as usize, taken as usize));
        Ok(())
    }

    fn close(&mut self, tick: &Tick, _: &mut Vec<Batch>) -> Result<i64> {
        Ok(if self.take == 0 { END } else { tick.watermarks[0] })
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
