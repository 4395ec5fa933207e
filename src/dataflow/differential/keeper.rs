//! Checkpoints for differential's operators, whose traces cannot be filled from outside.
//!
//! A keeper stands beside such an operator if the job takes checkpoints, and holds the rows of one input. After a
//! restore those are given to the operator again, at a [moment](crate::dataflow::time::Moment::RESTORE) whose
//! results are dropped.

use crate::dataflow::arrangement::{Arrangement, Changes, NO_TIME, Updates};
use crate::dataflow::hash::hash_rows;
use crate::dataflow::operator::{Operator, Tick};
use crate::dataflow::saved::{Durable, Restoring, Saving};
use crate::dataflow::watermark::Watermark;
use crate::error::Result;
use crate::plan::Side;
use crate::types::Batch;

pub(in crate::dataflow) struct Keeper {
    rows: Arrangement,
    /// The batches of the turn in hand.
    arrived: Vec<Changes>,
    /// The rows of the checkpoint, until they are taken.
    pub restored: Vec<Batch>,
}

impl Keeper {
    pub fn new() -> Keeper {
        Keeper { rows: Arrangement::new(), arrived: Vec::new(), restored: Vec::new() }
    }
}

fn by_whole_row(batch: Batch) -> Changes {
    let key_hashes = hash_rows(&batch, 0..batch.columns.len());
    Updates::of_changes(batch, key_hashes, NO_TIME)
}

impl Operator for Keeper {
    fn push(&mut self, _: Side, batch: Batch, _: &Tick, _: &mut Vec<Batch>) -> Result<()> {
        self.arrived.push(by_whole_row(batch));
        Ok(())
    }

    fn end_turn(&mut self, _: &Tick) -> Result<()> {
        if !self.arrived.is_empty() {
            self.rows.write(|| std::mem::take(&mut self.arrived));
        }
        Ok(())
    }

    fn close(&mut self, tick: &Tick, _: &mut Vec<Batch>) -> Result<Watermark> {
        Ok(tick.timeless())
    }

    /// Another input of a recursion may go on.
    fn outlives_input(&self) -> bool {
        true
    }
}

impl Durable for Keeper {
    fn save(&self, out: &mut Saving) {
        self.rows.save(out, 0);
    }

    fn restore(&mut self, from: &Restoring) -> Result<()> {
        self.restored = from.rows(0, Side::Left, 0)?;
        self.rows.restore(&Vec::from_iter(self.restored.iter().cloned().map(by_whole_row)));
        Ok(())
    }
}
