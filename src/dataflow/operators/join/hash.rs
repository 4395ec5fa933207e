//! The inner join of insert-only inputs, which is faster on hash tables than on arrangements. It holds each side's rows
//! for as long as the other side may bring partners, and emits a pair as soon as its second row arrives.

use super::hashed_rows::{HashedRows, Pairs, Pending, Store};
use super::{Joiner, paired};
use crate::dataflow::operator::{Operator, Tick};
use crate::dataflow::saved::Durable;
use crate::dataflow::state::Containers;
use crate::dataflow::watermark::Watermark;
use crate::error::Result;
use crate::plan::{Horizon, Side};
use crate::types::Batch;

pub(in crate::dataflow) struct HashJoin {
    joiner: Joiner,
    sides: [HashedRows; 2],
    /// Whether the left input ended in an earlier epoch.
    left_has_ended: bool,
    /// The batch in hand, which may have more partners than one piece can hold.
    probing: Option<Probe>,
}

struct Probe {
    side: Side,
    batch: Batch,
    /// Its partners from disk. They come before the stores in memory.
    fetched: Option<Store>,
    /// For each store, the rows that still have partners to meet, from the last.
    pending: Vec<Vec<Pending>>,
}

impl HashJoin {
    pub fn new(joiner: Joiner, horizons: [Option<Horizon>; 2]) -> Self {
        let sides =
            Side::BOTH.map(|side| HashedRows::new(joiner.clone(), side, horizons[side].clone()));
        HashJoin { joiner, sides, left_has_ended: false, probing: None }
    }
}

impl Operator for HashJoin {
    fn held(&self) -> usize {
        self.sides.iter().map(HashedRows::len).sum()
    }

    fn push(&mut self, side: Side, batch: Batch, tick: &Tick, _: &mut Vec<Batch>) -> Result<()> {
        let batch = Batch { marks: None, ..batch };
        let keys = self.joiner.keys_of(side, &batch);
        let fetched = self.sides[side.other()].fetch(&batch)?;
        let stores = fetched.iter().chain(&self.sides[side.other()].stores);
        let pending = stores.map(|store| store.first_partners(&keys)).collect();
        let partners_may_follow = match side {
            Side::Left => !tick.watermarks[Side::Right].is_end(),
            // The right input comes first in a turn, so the left's last rows are still to come.
            Side::Right => !self.left_has_ended,
        };
        if partners_may_follow {
            self.sides[side].insert(&batch, &keys);
        }
        self.probing = Some(Probe { side, batch, fetched, pending });
        Ok(())
    }

    fn resume(&mut self, tick: &Tick, out: &mut Vec<Batch>) -> Result<bool> {
        let Some(Probe { side, batch, fetched, pending }) = &mut self.probing else {
            return Ok(false);
        };
        let stores = fetched.iter_mut().chain(&mut self.sides[side.other()].stores);
        let mut newest_first = stores.rev().zip(pending.iter_mut().rev());
        let Some((store, pending)) = newest_first.find(|(_, pending)| !pending.is_empty()) else {
            self.probing = None;
            return Ok(false);
        };
        let Pairs { mut rows, mut partners } = store.next_pairs(pending);
        if let Some(condition) = &self.joiner.condition {
            let others = store.rows.gather_columns(&partners, &condition.columns[side.other()]);
            let passes = condition.test(*side, batch, &rows, others, tick.now)?;
            (rows, partners) = passes.set_indices().map(|at| (rows[at], partners[at])).unzip();
        }
        out.push(paired(*side, batch.take(&rows), store.rows.gather(&partners).columns));
        Ok(true)
    }

    fn close(&mut self, tick: &Tick, _: &mut Vec<Batch>) -> Result<Watermark> {
        for side in Side::BOTH {
            self.sides[side].forget(tick.watermarks[side.other()])?;
        }
        self.left_has_ended = tick.watermarks[Side::Left].is_end();
        Ok(tick.timeless())
    }
}

impl Durable for HashJoin {
    fn containers(&mut self) -> Containers<'_> {
        let [left, right] = &mut self.sides;
        vec![(Side::Left as u8, left), (Side::Right as u8, right)]
    }
}
