//! The inner join of insert-only inputs. It holds each side's rows for as long as the other side
//! may bring partners, and emits a pair as soon as its second row arrives. A side that has a
//! [`Horizon`] keeps its rows in a few stores one after another, and forgets a whole store at a time.

use super::{JoinKeys, Joiner, paired};
use crate::dataflow::END;
use crate::dataflow::driver::{Operator, PIECE, Tick};
use crate::dataflow::saved::{Durable, Restoring, Saving};
use crate::dataflow::state::Keys;
use crate::error::Result;
use crate::expr::Expr;
use crate::plan::Horizon;
use crate::types::{Batch, DataType, RowStore};

pub(in crate::dataflow) struct HashJoin {
    joiner: Joiner,
    test: Option<Test>,
    sides: [Vec<Store>; 2],
    horizons: [Option<Horizon>; 2],
    /// Whether each input ended in an earlier epoch.
    has_ended: [bool; 2],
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
    side: usize,
    batch: Batch,
    /// For each store, the rows that still have partners to meet, from the last, each with the next.
    pending: Vec<Vec<(u32, u32)>>,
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
    fn first_partners(&self, keys: &JoinKeys) -> Vec<(u32, u32)> {
        // The key of a row that can match nothing has no partners.
        let ids = self.keys.find_all(&keys.rows).into_iter().zip(0..keys.rows.len() as u32);
        let mut found = Vec::with_capacity(ids.len());
        found.extend(ids.rev().filter_map(|(id, row)| Some((row, self.newest[id? as usize]))));
        found.retain(|(_, partner)| *partner != NOWHERE);
        found
    }
}

/// A join's condition, over just the columns that it reads. The others are fetched only for the
/// pairs that pass.
struct Test {
    columns: [Vec<usize>; 2],
    condition: Expr,
}

impl Test {
    fn new(condition: &Expr, split: usize) -> Test {
        let (read, condition) = condition.narrowed();
        let (left, right): (Vec<_>, Vec<_>) = read.into_iter().partition(|&column| column < split);
        Test {
            columns: [left, right.into_iter().map(|column| column - split).collect()],
            condition,
        }
    }
}

impl HashJoin {
    pub fn new(joiner: Joiner, horizons: [Option<Horizon>; 2]) -> Self {
        HashJoin {
            test: joiner.condition.as_ref().map(|it| Test::new(it, joiner.types[0].len())),
            joiner,
            sides: Default::default(),
            horizons,
            has_ended: [false; 2],
            probing: None,
        }
    }

    fn insert(&mut self, side: usize, batch: &Batch, keys: &JoinKeys) {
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

    fn push(&mut self, side: usize, batch: Batch, tick: &Tick, _: &mut Vec<Batch>) -> Result<()> {
        let batch = Batch { marks: None, ..batch };
        let keys = self.joiner.keys_of(side, &batch);
        let pending =
            self.sides[1 - side].iter().map(|store| store.first_partners(&keys)).collect();
        // The right input comes first in an epoch, so it must be kept for the left's last rows.
        if [tick.watermarks[1] != END, !self.has_ended[0]][side] {
            self.insert(side, &batch, &keys);
        }
        self.probing = Some(Probe { side, batch, pending });
        Ok(())
    }

    fn resume(&mut self, tick: &Tick, out: &mut Vec<Batch>) -> Result<bool> {
        let Some(Probe { side, batch, pending }) = &mut self.probing else { return Ok(false) };
        let mut stores = self.sides[1 - *side].iter_mut().zip(pending);
        let Some((store, pending)) = stores.rfind(|(_, pending)| !pending.is_empty()) else {
            self.probing = None;
            return Ok(false);
        };
        let (mut rows, mut partners) = (Vec::with_capacity(PIECE), Vec::with_capacity(PIECE));
        while rows.len() < PIECE
            && let Some((row, partner)) = pending.last_mut()
        {
            rows.push(*row);
            partners.push(*partner);
            *partner = store.older[*partner as usize];
            pending.pop_if(|(_, next)| *next == NOWHERE);
        }
        if let Some(Test { columns, condition }) = &self.test {
            let others = store.rows.gather_columns(&partners, &columns[1 - *side]);
            let pairs = paired(*side, batch.select(&columns[*side]).take(&rows), others.columns);
            let passes = condition.evaluate(&pairs, tick.now)?.is(true);
            (rows, partners) = passes.set_indices().map(|at| (rows[at], partners[at])).unzip();
        }
        out.push(paired(*side, batch.take(&rows), store.rows.gather(&partners).columns));
        Ok(true)
    }

    fn close(&mut self, tick: &Tick, _: &mut Vec<Batch>) -> Result<i64> {
        for (side, (stores, horizon)) in self.sides.iter_mut().zip(&self.horizons).enumerate() {
            let watermark = tick.watermarks[1 - side];
            let has_passed = |store: &Store| {
                horizon
                    .as_ref()
                    .zip(store.latest)
                    .is_some_and(|(it, time)| it.has_passed(time, watermark))
            };
            stores.retain(|store| watermark != END && !has_passed(store));
        }
        self.has_ended = tick.watermarks.map(|watermark| watermark == END);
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
        for side in 0..2 {
            for batch in from.rows(side as u8, side, 0)? {
                self.insert(side, &batch, &self.joiner.keys_of(side, &batch));
            }
        }
        Ok(())
    }
}
