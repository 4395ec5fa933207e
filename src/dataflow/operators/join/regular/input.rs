//! One input of the regular join: its arrangement in memory and on disk, and the rows of the turn in hand.

use crate::dataflow::arrangement::{
    Arrangement, Changes, CountedRuns, NO_TIME, Run, Runs, Storage, sort_into_run,
};
use crate::dataflow::disk::{Combine, DiskTable};
use crate::dataflow::operators::join::InputLayout;
use crate::dataflow::saved::Restoring;
use crate::dataflow::state::{Container, TableVisitor};
use crate::error::Result;
use crate::plan::Side;
use crate::types::Batch;

pub(in crate::dataflow) struct ArrangedInput {
    pub(super) layout: InputLayout,
    has_ttl: bool,
    /// None once no change can come that would need the rows. A join with a TTL never lets go of it, since it tells
    /// which retractions count.
    pub(super) arrangement: Option<Arrangement>,
    /// The batches of the turn in hand.
    pub(super) arrived: Vec<Batch>,
}

impl ArrangedInput {
    pub fn new(layout: InputLayout, arrangement: Arrangement, has_ttl: bool) -> ArrangedInput {
        ArrangedInput { layout, has_ttl, arrangement: Some(arrangement), arrived: Vec::new() }
    }

    pub(super) fn rows(&self) -> usize {
        self.arrangement.as_ref().map_or(0, Arrangement::rows)
    }

    pub(super) fn holds_rows(&self) -> bool {
        self.arrangement.as_ref().is_some_and(|it| it.rows() > 0 || it.cold().is_some())
    }

    pub(super) fn updates(&self, batches: Vec<Batch>) -> Vec<Changes> {
        updates(&self.layout, batches)
    }

    pub(super) fn runs_in_memory(&self) -> CountedRuns {
        self.arrangement.as_ref().map_or(Runs(Vec::new()), Arrangement::runs)
    }

    /// Runs that have all its rows whose keys have these hashes. `hashes` is called only if any rows are on disk.
    pub(super) fn runs_for(&self, hashes: impl FnOnce() -> Vec<u64>) -> Result<CountedRuns> {
        let mut runs = self.runs_in_memory();
        if let Some(cold) = self.arrangement.as_ref().and_then(Arrangement::cold)
            && let Some(rows) = cold.fetch(hashes())?
        {
            runs.0.splice(..0, sort_into_run(&self.updates(vec![rows]), Storage::Passing));
        }
        Ok(runs)
    }

    pub(super) fn write(&mut self, batches: Vec<Batch>) -> Option<Run<u64, i64>> {
        match &mut self.arrangement {
            Some(arrangement) => arrangement.write(|| updates(&self.layout, batches)),
            None => sort_into_run(&self.updates(batches), Storage::Passing),
        }
    }

    /// Takes in the batches that have arrived, and gives their run. Unless they are to be `kept`, it lets go of the
    /// arrangement.
    pub(super) fn advance(&mut self, kept: bool) -> Option<Run<u64, i64>> {
        if !kept {
            self.arrangement = None;
        }
        let arrived = std::mem::take(&mut self.arrived);
        if arrived.is_empty() { None } else { self.write(arrived) }
    }
}

fn updates(layout: &InputLayout, batches: Vec<Batch>) -> Vec<Changes> {
    batches.into_iter().map(|batch| layout.updates(batch, NO_TIME)).collect()
}

impl Container for ArrangedInput {
    fn tables(&mut self, visit: TableVisitor) -> Result<()> {
        match &self.arrangement {
            Some(arrangement) => arrangement.visit_table(visit),
            None => visit(&mut DiskTable::new(Combine::Listed)),
        }
    }

    fn bytes(&self) -> usize {
        self.arrangement.as_ref().map_or(0, Arrangement::bytes)
    }

    fn wants_to_write(&self) -> bool {
        self.arrangement.as_ref().is_some_and(Arrangement::wants_to_write)
    }

    fn write_changes(&mut self) -> Result<()> {
        self.arrangement.as_ref().map_or(Ok(()), Arrangement::write_changes)
    }

    fn spill(&mut self) -> Result<()> {
        self.arrangement.as_ref().map_or(Ok(()), Arrangement::spill)
    }

    fn resume(&mut self, from: &Restoring, number: u8) -> Result<()> {
        let rows = from.rows(number, Side::BOTH[usize::from(number)], usize::from(self.has_ttl))?;
        let Some(arrangement) = &mut self.arrangement else { return Ok(()) };
        let loaded =
            arrangement.cold().filter(|cold| from.loads(&cold.table)).map(|cold| cold.read_all());
        match loaded {
            Some(loaded) => {
                arrangement.restore(&updates(&self.layout, loaded?));
                arrangement.mark_warm();
            }
            None => arrangement.restore(&updates(&self.layout, rows)),
        }
        Ok(())
    }
}
