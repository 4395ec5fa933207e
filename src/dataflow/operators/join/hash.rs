//! The inner join of insert-only inputs, which is faster on hash tables than on arrangements. It holds each side's rows for as long as the other side
//! may bring partners, and emits a pair as soon as its second row arrives. A side that has a
//! [`Horizon`] keeps its rows in a few stores one after another, and forgets a whole store at a time.

use super::{JoinKeys, Joiner, paired};
use crate::dataflow::operator::{Operator, PIECE, Tick};
use crate::dataflow::saved::{Durable, Restoring, Saving};
use crate::dataflow::state::Keys;
use crate::dataflow::watermark::Watermark;
use crate::error::Result;
use crate::plan::{Horizon, Side};
use crate::types::{Batch, DataType, RowStore};

pub(in crate::dataflow) struct HashJoin {
    joiner: Joiner,
    sides: [Vec<Store>; 2],
    horizons: [Option<Horizon>; 2],
    /// Whether the left input ended in an earlier epoch.
    left_has_ended: bool,
    /// The batch in hand, which may have more partners than one piece can hold.
    probing: Option<Probe>,
}

/// Each key is looked up in every store, so there are few, and none is small.
const MOST_STORES: usize = 6;
const LEAST_ROWS: usize = 8 * PIECE;

const NOWHERE: u32 = u32::MAX;

/// Rows, chained by key from the newest.
struct Store {
    keys: Keys,
    newest: Vec<u32>,
    rows: RowStore,
    /// For each row, the next older one with the same key.
    older: Vec<u32>,
    /// The latest time in the column of the horizon.
    latest: Option<i64>,
}

struct Probe {
    side: Side,
    batch: Batch,
    /// For each store, the rows that still have partners to meet, from the last.
    pending: Vec<Vec<Pending>>,
}

struct Pending {
    row: u32,
    next_partner: u32,
}

impl Store {
    fn new(types: &[DataType]) -> Self {
        let (keys, newest, older) = Default::default();
        Store { keys, newest, rows: RowStore::new(types), older, latest: None }
    }

    fn insert(&mut self, batch: &Batch, keys: &JoinKeys) {
        let rows: Vec<_> =
            (0..batch.len as u32).filter(|&row| keys.can_match(row as usize)).collect();
        let (numbers, ids) =
            (self.rows.append(&batch.columns, &rows), self.keys.intern_all(&keys.rows));
        self.newest.resize(self.keys.slots(), NOWHERE);
        self.older.extend(rows.iter().zip(numbers).map(|(&row, number)| {
            std::mem::replace(&mut self.newest[ids[row as usize] as usize], number)
        }));
    }

    /// The rows that have partners here, from the last, each with its first.
    fn first_partners(&self, keys: &JoinKeys) -> Vec<Pending> {
        let mut found = Vec::with_capacity(keys.rows.len());
        for (row, id) in self.keys.find_all(&keys.rows).into_iter().enumerate().rev() {
            if let Some(id) = id {
                found.push(Pending { row: row as u32, next_partner: self.newest[id as usize] });
            }
        }
        // The key of a row that can match nothing has no partners.
        found.retain(|pending| pending.next_partner != NOWHERE);
        found
    }
}

impl HashJoin {
    pub fn new(joiner: Joiner, horizons: [Option<Horizon>; 2]) -> Self {
        HashJoin {
            joiner,
            sides: Default::default(),
            horizons,
            left_has_ended: false,
            probing: None,
        }
    }

    fn insert(&mut self, side: Side, batch: &Batch, keys: &JoinKeys) {
        let (stores, horizon) = (&mut self.sides[side], self.horizons[side].as_ref());
        let may_begin = horizon.is_some() && stores.len() < MOST_STORES;
        if stores.last().is_none_or(|last| may_begin && last.rows.len() >= LEAST_ROWS) {
            stores.push(Store::new(&self.joiner.types[side]));
        }
        let Some(store) = stores.last_mut() else { return };
        let latest = horizon.and_then(|it| batch.columns[it.column].ints().iter().copied().max());
        store.latest = store.latest.max(latest);
        store.insert(batch, keys);
    }
}

impl Operator for HashJoin {
    fn held(&self) -> usize {
        self.sides.iter().flatten().map(|store| store.rows.len()).sum()
    }

    fn push(&mut self, side: Side, batch: Batch, tick: &Tick, _: &mut Vec<Batch>) -> Result<()> {
        let batch = Batch { marks: None, ..batch };
        let keys = self.joiner.keys_of(side, &batch);
        let pending =
            self.sides[side.other()].iter().map(|store| store.first_partners(&keys)).collect();
        let partners_may_follow = match side {
            Side::Left => !tick.watermarks[Side::Right].is_end(),
            // The right input comes first in a turn, so the left's last rows are still to come.
            Side::Right => !self.left_has_ended,
        };
        if partners_may_follow {
            self.insert(side, &batch, &keys);
        }
        self.probing = Some(Probe { side, batch, pending });
        Ok(())
    }

    fn resume(&mut self, tick: &Tick, out: &mut Vec<Batch>) -> Result<bool> {
        let Some(Probe { side, batch, pending }) = &mut self.probing else { return Ok(false) };
        let mut stores = self.sides[side.other()].iter_mut().zip(pending);
        let Some((store, pending)) = stores.rfind(|(_, pending)| !pending.is_empty()) else {
            self.probing = None;
            return Ok(false);
        };
        let (mut rows, mut partners) = (Vec::with_capacity(PIECE), Vec::with_capacity(PIECE));
        while rows.len() < PIECE
            && let Some(Pending { row, next_partner }) = pending.last_mut()
        {
            rows.push(*row);
            partners.push(*next_partner);
            *next_partner = store.older[*next_partner as usize];
            pending.pop_if(|last| last.next_partner == NOWHERE);
        }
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
            let watermark = tick.watermarks[side.other()];
            if watermark.is_end() {
                self.sides[side].clear();
            } else if let Some(horizon) = &self.horizons[side] {
                let has_passed = |time| horizon.has_passed(time, watermark.millis());
                self.sides[side].retain(|store| !store.latest.is_some_and(has_passed));
            }
        }
        self.left_has_ended = tick.watermarks[Side::Left].is_end();
        Ok(tick.timeless())
    }
}

impl Durable for HashJoin {
    fn save(&self, out: &mut Saving) {
        for (stores, side) in self.sides.iter().zip(0..) {
            for Store { rows, .. } in stores {
                (0..rows.len() as u32).for_each(|row| out.row(side, &rows.pack(row), 1));
            }
        }
    }

    fn restore(&mut self, from: &Restoring) -> Result<()> {
        for side in Side::BOTH {
            for batch in from.rows(side as u8, side, 0)? {
                self.insert(side, &batch, &self.joiner.keys_of(side, &batch));
            }
        }
        Ok(())
    }
}
