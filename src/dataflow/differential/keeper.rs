//! Checkpoints for differential's operators, whose traces cannot be filled from outside.
//!
//! A keeper stands beside such an operator if the job takes checkpoints, and writes the rows of one input to disk.
//! After a restore those are given to the operator again, at a [moment](crate::dataflow::time::Moment::RESTORE) whose
//! results are dropped.

use crate::dataflow::operator::{Operator, Tick};
use crate::dataflow::saved::{Durable, Restoring};
use crate::dataflow::state::{ColdRows, Container, Containers, TableVisitor};
use crate::dataflow::watermark::Watermark;
use crate::error::Result;
use crate::plan::Side;
use crate::types::{Batch, DataType};

/// With this many rows in memory it does not wait for a checkpoint.
const MOST_UNWRITTEN: usize = 1 << 18;

pub(in crate::dataflow) struct Keeper {
    width: usize,
    disk: ColdRows,
    unwritten: Vec<Batch>,
    /// The rows of the checkpoint, until they are taken.
    pub restored: Vec<Batch>,
}

impl Keeper {
    pub fn new(types: Vec<DataType>) -> Keeper {
        Keeper {
            width: types.len(),
            disk: ColdRows::new(types, true, None),
            unwritten: Vec::new(),
            restored: Vec::new(),
        }
    }
}

impl Operator for Keeper {
    fn push(&mut self, _: Side, batch: Batch, _: &Tick, _: &mut Vec<Batch>) -> Result<()> {
        self.unwritten.push(Batch { marks: None, ..batch }.compacted());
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
    fn containers(&mut self) -> Containers<'_> {
        vec![(0, self)]
    }
}

impl Container for Keeper {
    fn tables(&mut self, visit: TableVisitor) -> Result<()> {
        visit(&mut self.disk.table)
    }

    fn bytes(&self) -> usize {
        self.unwritten.iter().map(Batch::bytes).sum()
    }

    fn wants_to_write(&self) -> bool {
        self.unwritten.iter().map(|batch| batch.len).sum::<usize>() >= MOST_UNWRITTEN
    }

    fn write_changes(&mut self) -> Result<()> {
        let columns = Vec::from_iter(0..self.width);
        self.disk.spill(std::mem::take(&mut self.unwritten), &columns)
    }

    fn spill(&mut self) -> Result<()> {
        self.write_changes()
    }

    fn resume(&mut self, from: &Restoring, number: u8) -> Result<()> {
        self.unwritten = from.rows(number, Side::Left, 0)?;
        self.restored = [self.unwritten.clone(), self.disk.read_all()?].concat();
        Ok(())
    }
}
