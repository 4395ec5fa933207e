//! The inner join of insert-only inputs. It holds each side's rows for as long as the other side
//! may bring partners, and emits a pair as soon as its second row arrives. A side that has a
//! [`Horizon`] keeps its rows in a few stores one after another, and forgets a whole store at a time.

use super::{JoinKeys, Joiner};
use crate::dataflow::END;
use crate::dataflow::driver::{Operator, PIECE, Tick};
use crate::dataflow::saved::{Durable, Restoring, Saving};
use crate::dataflow::state::Keys;
use crate::error::Result;
use crate::plan::Horizon;
use crate::types::{Batch, Rows};

pub(in crate::dataflow) struct HashJoin {
    joiner: Joiner,
    sides: [Vec<Store>; 2],
    horizons: [Option<Horizon>; 2],
    /// The batch in hand, which may have more partners than one piece can hold.
    probing: Option<Probe>,
}

/// Each key is looked up in every store, so there are few, and none is small.
const MOST_STORES: usize = 6;
const LEAST_ROWS: usize = 8 * PIECE;

/// A block, and a row in it.
type Address = (u32, u32);
const NOWHERE: Address = (u32::MAX, 0);

/// Packed rows, chained by key from the newest.
#[derive(Default)]
struct Store {
    keys: Keys,
    newest: Vec<Address>,
    len: usize,
    /// The latest time in the column of the horizon.
    latest: Option<i64>,
    /// One for each batch: its rows, and for each the next older one with the same key.
    blocks: Vec<(Rows, Vec<Address>)>,
}

struct Probe {
    side: usize,
    batch: Batch,
    /// The rows that still have partners to meet, from the last, each with a store and its next partner there.
    pending: Vec<(u32, u32, Address)>,
}

impl Store {
    fn insert(&mut self, batch: &Batch, keys: &JoinKeys) {
        // Small batches share a block, whose own size would otherwise be most of the state.
        if self.blocks.last().is_none_or(|(rows, _)| rows.len() + batch.len > 256) {
            self.blocks.push(Default::default());
        }
        self.len += batch.len;
        let block = self.blocks.len() - 1;
        let (rows, older) = &mut self.blocks[block];
        rows.extend(&batch.columns.iter().collect::<Vec<_>>(), batch.len);
        older.reserve(batch.len);
        for row in 0..batch.len {
            let address = (block as u32, older.len() as u32);
            older.push(keys.get(row).map_or(NOWHERE, |key| {
                let id = self.keys.intern(key) as usize;
                self.newest.resize(self.keys.slots(), NOWHERE);
                std::mem::replace(&mut self.newest[id], address)
            }));
        }
    }
}

impl HashJoin {
    pub fn new(joiner: Joiner, horizons: [Option<Horizon>; 2]) -> Self {
        HashJoin { joiner, sides: Default::default(), horizons, probing: None }
    }

    fn insert(&mut self, side: usize, batch: &Batch, keys: &JoinKeys) {
        let (stores, horizon) = (&mut self.sides[side], self.horizons[side].as_ref());
        let may_begin = horizon.is_some() && stores.len() < MOST_STORES;
        if stores.last().is_none_or(|last| may_begin && last.len >= LEAST_ROWS) {
            stores.push(Store::default());
        }
        let Some(store) = stores.last_mut() else { return };
        let latest = horizon.and_then(|it| batch.columns[it.column].ints().iter().copied().max());
        store.latest = store.latest.max(latest);
        store.insert(batch, keys);
    }
}

impl Operator for HashJoin {
    fn held(&self) -> usize {
        self.sides.iter().flatten().map(|store| store.len).sum()
    }

    fn push(&mut self, side: usize, batch: Batch, tick: &Tick, _: &mut Vec<Batch>) -> Result<()> {
        let (batch, mut pending) = (Batch { marks: None, ..batch }, Vec::new());
        let keys = self.joiner.keys_of(side, &batch);
        for (store, number) in self.sides[1 - side].iter().zip(0..) {
            let first = |row| {
                Some((row as u32, number, store.newest[keys.find(row, &store.keys)? as usize]))
            };
            pending.extend((0..batch.len).rev().filter_map(first));
        }
        // The right input comes first in an epoch, so it must be kept for the left's last rows.
        if side == 1 || tick.watermarks[1] != END {
            self.insert(side, &batch, &keys);
        }
        self.probing = Some(Probe { side, batch, pending });
        Ok(())
    }

    fn resume(&mut self, tick: &Tick, out: &mut Vec<Batch>) -> Result<bool> {
        self.probing.take_if(|probe| probe.pending.is_empty());
        let Some(Probe { side, batch, pending }) = &mut self.probing else { return Ok(false) };
        let mut candidates = Vec::new();
        while candidates.len() < PIECE
            && let Some((row, store, (block, at))) = pending.pop()
        {
            let (rows, older) = &self.sides[1 - *side][store as usize].blocks[block as usize];
            candidates.push((row, rows.get(at as usize)));
            pending.extend(
                Some((row, store, older[at as usize])).filter(|(.., next)| *next != NOWHERE),
            );
        }
        self.joiner.probe(*side, batch, &candidates, tick.now, &mut |_| {}, out)?;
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
        Ok(tick.timeless())
    }
}

impl Durable for HashJoin {
    fn save(&self, out: &mut Saving) {
        for (stores, side) in self.sides.iter().zip(0..) {
            let blocks = stores.iter().flat_map(|store| &store.blocks);
            blocks.flat_map(|(rows, _)| rows.iter()).for_each(|row| out.row(side, row, 1));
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
