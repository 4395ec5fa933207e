//! ORDER BY on input that ends. It runs on one worker, holds every row, and emits the final table at the end.

use crate::dataflow::operator::{Operator, Tick};
use crate::dataflow::saved::Durable;
use crate::dataflow::state::{Containers, Sorter};
use crate::dataflow::watermark::Watermark;
use crate::error::Result;
use crate::plan::{Node, Side};
use crate::types::{Batch, SortKey};

pub(in crate::dataflow) struct FinalSort(Sorter);

impl FinalSort {
    pub fn new(keys: Vec<SortKey>, input: &Node) -> Self {
        FinalSort(Sorter::new(keys, input.types(), input.updates.is_some()))
    }
}

impl Operator for FinalSort {
    fn held(&self) -> usize {
        self.0.len()
    }

    fn push(&mut self, _: Side, batch: Batch, _: &Tick, _: &mut Vec<Batch>) -> Result<()> {
        self.0.push(batch);
        Ok(())
    }

    fn emit_due(&mut self, tick: &Tick, out: &mut Vec<Batch>) -> Result<bool> {
        let piece = if tick.ended() { self.0.next_piece()? } else { None };
        Ok(piece.map(|piece| out.push(piece)).is_some())
    }

    fn close(&mut self, tick: &Tick, _: &mut Vec<Batch>) -> Result<Watermark> {
        Ok(tick.timeless())
    }
}

impl Durable for FinalSort {
    fn containers(&mut self) -> Containers<'_> {
        vec![(0, &mut self.0)]
    }
}
