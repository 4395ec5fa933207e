//! Checkpoints for differential's operators, whose arrangements are not saved.
//!
//! This stands before them and remembers the rows that have passed. After a restore it gives them
//! again at the time of expiries, which rebuilds the arrangements and gives no results.

use super::Expiry;
use crate::dataflow::Batches;
use crate::dataflow::driver::{Operator, Tick};
use crate::dataflow::saved::{Durable, Restoring, Saving};
use crate::dataflow::state::Keyed;
use crate::error::Result;
use crate::types::Batch;

/// Its output is tagged like that of [`Expiry`].
pub(in crate::dataflow) struct Retained {
    counts: Keyed<i64>,
    restored: Vec<Batch>,
}

impl Default for Retained {
    fn default() -> Self {
        Retained { counts: Keyed::new(None), restored: Vec::new() }
    }
}

impl Retained {
    pub fn untagged(tagged: Batches<'_>) -> Batches<'_> {
        Expiry::untagged(tagged, 0)
    }

    fn count(&mut self, batch: &Batch) {
        for (row, packed) in batch.pack().iter().enumerate() {
            let id = self.counts.touch(packed, 0);
            self.counts[id] += batch.weight(row);
            if self.counts[id] == 0 {
                self.counts.remove(id);
            }
        }
    }
}

impl Operator for Retained {
    fn open(&mut self, _: &Tick, out: &mut Vec<Batch>) {
        out.extend(self.restored.drain(..).map(|batch| Expiry::tagged(batch, 0, true)));
    }

    fn push(&mut self, _: usize, batch: Batch, _: &Tick, out: &mut Vec<Batch>) -> Result<()> {
        self.count(&batch);
        out.push(Expiry::tagged(batch, 0, false));
        Ok(())
    }

    fn close(&mut self, tick: &Tick, _: &mut Vec<Batch>) -> Result<i64> {
        Ok(tick.timeless())
    }

    /// The other side of a join may go on.
    fn outlives_input(&self) -> bool {
        true
    }
}

impl Durable for Retained {
    fn save(&self, out: &mut Saving) {
        let keys = &self.counts.keys;
        keys.ids().for_each(|id| out.row(0, keys.key(id), self.counts[id]));
    }

    fn restore(&mut self, from: &Restoring) -> Result<()> {
        let batches = from.rows(0, 0, 0)?;
        batches.iter().for_each(|batch| self.count(batch));
        self.restored = batches;
        Ok(())
    }
}
