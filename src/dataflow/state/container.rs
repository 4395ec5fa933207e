//! What all containers of state have in common: they can be written to disk, and then let go of.

use crate::dataflow::disk::DiskTable;
use crate::dataflow::exchange::Inlet;
use crate::dataflow::saved::Restoring;
use crate::error::Result;

pub(in crate::dataflow) type TableVisitor<'a> = &'a mut dyn FnMut(&mut DiskTable) -> Result<()>;

/// Part of its state is in memory, and the rest in its tables. All of these are called between epochs.
pub(in crate::dataflow) trait Container {
    /// Visits as many tables each time, in one order.
    fn tables(&mut self, visit: TableVisitor) -> Result<()>;

    /// Tells it how the rows of its operator are dealt out to workers.
    fn route_by(&mut self, _inlet: &Inlet) {}

    /// About how much memory [`spill`](Self::spill) would free.
    fn bytes(&self) -> usize;

    /// Whether it holds so much for the sake of the next checkpoint that it should write that now.
    fn wants_to_write(&self) -> bool {
        false
    }

    /// For a checkpoint: writes what has changed since it last did, unless its operator saves what is in memory.
    fn write_changes(&mut self) -> Result<()>;

    /// Moves all of its state to disk.
    fn spill(&mut self) -> Result<()>;

    /// Called once its tables have been resumed. In a checkpoint of format 1 it has none, and its state is the
    /// entries with its `number`.
    fn resume(&mut self, from: &Restoring, number: u8) -> Result<()>;
}

/// The containers of an operator, each with a number that none of its other state has.
pub(in crate::dataflow) type Containers<'a> = Vec<(u8, &'a mut dyn Container)>;
