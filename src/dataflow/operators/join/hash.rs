//! The inner join of insert-only inputs. It holds each side's rows for as long as the other side
//! may bring partners, and emits a pair as soon as its second row arrives.

use super::{JoinKeys, Joiner};
use crate::dataflow::END;
use crate::dataflow::driver::{Operator, PIECE, Tick};
use crate::dataflow::saved::{Durable, Restoring, Saving};
use crate::dataflow::state::Keys;
use crate::error::Result;
use crate::types::{Batch, Rows};

pub(in crate::dataflow) struct HashJoin {
    joiner: Joiner,
    sides: [Store; 2],
    /// The batch in hand, which may have more partners than one piece can hold.
    probing: Option<Probe>,
}

/// A block, and a row in it.
type Address = (u32, u32);
const NOWHERE: Address = (u32::MAX, 0);

/// Packed rows, chained by key from the newest.
#[derive(Default)]
struct Store {
    keys: Keys,
    newest: Vec<Address>,
    len: usize,
    /// One for each batch: its rows, and for each the next older one with the same key.
    blocks: Vec<(Rows, Vec<Address>)>,
}

struct Probe {
    side: usize,
    batch: Batch,
    /// The rows that still have partners to meet, from the last, each with its next partner.
    pending: Vec<(u32, Address)>,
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
    pub fn new(joiner: Joiner) -> Self {
        HashJoin { joiner, sides: Default::default(), probing: None }
    }
}

impl Operator for HashJoin {
    fn held(&self) -> usize {
        self.sides.iter().map(|store| store.len).sum()
    }

    fn push(&mut self, side: usize, batch: Batch, tick: &Tick, _: &mut Vec<Batch>) -> Result<()> {
        let (batch, other) = (Batch { marks: None, ..batch }, &self.sides[1 - side]);
        let keys = self.joiner.keys_of(side, &batch);
        let first =
            |row: usize| Some((row as u32, other.newest[keys.find(row, &other.keys)? as usize]));
        let pending = (0..batch.len).rev().filter_map(first).collect();
        // The right input comes first in an epoch, so it must be kept for the left's last rows.
        if side == 1 || tick.watermarks[1] != END {
            self.sides[side].insert(&batch, &keys);
        }
        self.probing = Some(Probe { side, batch, pending });
        Ok(())
    }

    fn resume(&mut self, tick: &Tick, out: &mut Vec<Batch>) -> Result<bool> {
        self.probing.take_if(|probe| probe.pending.is_empty());
        let Some(Probe { side, batch, pending }) = &mut self.probing else { return Ok(false) };
        let mut candidates = Vec::new();
        while candidates.len() < PIECE
            && let Some((row, (block, at))) = pending.pop()
        {
            let (rows, older) = &self.sides[1 - *side].blocks[block as usize];
            candidates.push((row, rows.get(at as usize)));
            pending.extend(Some((row, older[at as usize])).filter(|(_, next)| *next != NOWHERE));
        }
        self.joiner.probe(*side, batch, &candidates, tick.now, &mut |_| {}, out)?;
        Ok(true)
    }

    fn close(&mut self, tick: &Tick, _: &mut Vec<Batch>) -> Result<i64> {
        for side in (0..2).filter(|side| tick.watermarks[1 - side] == END) {
            self.sides[side] = Store::default();
        }
        Ok(tick.timeless())
    }
}

impl Durable for HashJoin {
    fn save(&self, out: &mut Saving) {
        for (store, side) in self.sides.iter().zip(0..) {
            store
                .blocks
                .iter()
                .flat_map(|(rows, _)| rows.iter())
                .for_each(|row| out.row(side, row, 1));
        }
    }

    fn restore(&mut self, from: &Restoring) -> Result<()> {
        for (side, store) in self.sides.iter_mut().enumerate() {
            for batch in from.rows(side as u8, side, 0)? {
                store.insert(&batch, &self.joiner.keys_of(side, &batch));
            }
        }
        Ok(())
    }
}
