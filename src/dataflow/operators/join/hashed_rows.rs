//! The rows of one input of the [hash join](super::hash), in memory and on disk.
//!
//! An input that has a [`Horizon`] keeps its rows in a few stores one after another, and forgets a whole store at a time.

use prefetch_index::prefetch_index;

use super::{JoinKeys, Joiner};
use crate::dataflow::hash::hash_rows;
use crate::dataflow::operator::PIECE;
use crate::dataflow::saved::Restoring;
use crate::dataflow::state::{AHEAD, ColdRows, Container, Keys, TableVisitor};
use crate::dataflow::watermark::Watermark;
use crate::error::Result;
use crate::plan::{Horizon, Side};
use crate::types::{Batch, DataType, RowStore};

/// Each key is looked up in every store, so there are few, and none is small.
const MOST_STORES: usize = 6;
const LEAST_ROWS: usize = 8 * PIECE;

const NOWHERE: u32 = u32::MAX;

pub(super) struct HashedRows {
    joiner: Joiner,
    side: Side,
    horizon: Option<Horizon>,
    pub stores: Vec<Store>,
    disk: ColdRows,
}

/// Rows, chained by key from the newest.
pub(super) struct Store {
    keys: Keys,
    newest: Vec<u32>,
    pub rows: RowStore,
    /// For each row, the next older one with the same key.
    older: Vec<u32>,
    /// The latest time in the column of the horizon.
    latest: Option<i64>,
    /// How many of the rows are on disk too.
    written: usize,
}

/// A row that has partners left to meet.
pub(super) struct Pending {
    row: u32,
    next_partner: u32,
}

/// Rows of a batch, and beside each the number of a partner.
pub(super) struct Pairs {
    pub rows: Vec<u32>,
    pub partners: Vec<u32>,
}

impl Store {
    fn new(types: &[DataType]) -> Self {
        let (keys, newest, older) = Default::default();
        Store { keys, newest, rows: RowStore::new(types), older, latest: None, written: 0 }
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
    pub fn first_partners(&self, keys: &JoinKeys) -> Vec<Pending> {
        let ids = self.keys.find_all(&keys.rows);
        let mut found = Vec::with_capacity(ids.len());
        for (row, id) in ids.iter().enumerate().rev() {
            if let Some(ahead) = row.checked_sub(2 * AHEAD) {
                prefetch_index(&self.newest, ids[ahead].unwrap_or(0) as usize);
            }
            if let Some(id) = *id {
                found.push(Pending { row: row as u32, next_partner: self.newest[id as usize] });
            }
        }
        // The key of a row that can match nothing has no partners.
        found.retain(|pending| pending.next_partner != NOWHERE);
        found
    }

    /// Takes a piece of pairs from the end of `pending`.
    pub fn next_pairs(&self, pending: &mut Vec<Pending>) -> Pairs {
        let (mut rows, mut partners) = (Vec::with_capacity(PIECE), Vec::with_capacity(PIECE));
        while rows.len() < PIECE
            && let Some(Pending { row, next_partner }) = pending.last_mut()
        {
            rows.push(*row);
            partners.push(*next_partner);
            *next_partner = self.older[*next_partner as usize];
            if *next_partner == NOWHERE {
                pending.pop();
                self.fetch_ahead(pending);
            }
        }
        Pairs { rows, partners }
    }

    /// Asks memory for the first partner of a row that comes later, and for the second of one that comes sooner.
    #[inline]
    fn fetch_ahead(&self, pending: &[Pending]) {
        let Some(later) = pending.len().checked_sub(2 * AHEAD) else { return };
        let sooner = pending[later + AHEAD].next_partner;
        let second = self.older[sooner as usize];
        let second = std::hint::select_unpredictable(second == NOWHERE, sooner, second);
        for partner in [pending[later].next_partner, second] {
            prefetch_index(&self.older, partner as usize);
            self.rows.prefetch(partner);
        }
    }
}

impl HashedRows {
    pub fn new(joiner: Joiner, side: Side, horizon: Option<Horizon>) -> Self {
        let disk =
            ColdRows::new(joiner.types[side].clone(), false, horizon.as_ref().map(|it| it.column));
        HashedRows { joiner, side, horizon, stores: Vec::new(), disk }
    }

    pub fn len(&self) -> usize {
        self.stores.iter().map(|store| store.rows.len()).sum::<usize>()
            + self.disk.table.cold_entries()
    }

    pub fn insert(&mut self, batch: &Batch, keys: &JoinKeys) {
        let may_begin = self.horizon.is_some() && self.stores.len() < MOST_STORES;
        if self.stores.last().is_none_or(|last| may_begin && last.rows.len() >= LEAST_ROWS) {
            self.stores.push(Store::new(&self.joiner.types[self.side]));
        }
        let Some(store) = self.stores.last_mut() else { return };
        let latest = self
            .horizon
            .as_ref()
            .and_then(|it| batch.columns[it.column].ints().iter().copied().max());
        store.latest = store.latest.max(latest);
        store.insert(batch, keys);
    }

    /// The rows on disk that may be partners of a batch of the other input.
    pub fn fetch(&self, others: &Batch) -> Result<Option<Store>> {
        if !self.disk.table.has_cold() {
            return Ok(None);
        }
        let hashes = hash_rows(others, self.joiner.keys[self.side.other()].iter().copied());
        let Some(rows) = self.disk.fetch(hashes)? else { return Ok(None) };
        let mut store = Store::new(&self.joiner.types[self.side]);
        store.insert(&rows, &self.joiner.keys_of(self.side, &rows));
        Ok(Some(store))
    }

    /// Forgets rows that can meet no more partners, now that the other input has reached a watermark.
    pub fn forget(&mut self, of_other: Watermark) -> Result<()> {
        if of_other.is_end() {
            self.stores.clear();
            self.disk.table.clear();
        } else if let Some(horizon) = &self.horizon {
            let has_passed = |time: &i64| horizon.has_passed(*time, of_other.millis());
            self.stores.retain(|store| !store.latest.as_ref().is_some_and(has_passed));
            if let Some(time) = self.disk.table.latest_expiries().filter(has_passed).max() {
                self.disk.table.expire(time);
            }
            let expired_until = self.disk.table.horizon();
            if expired_until != i64::MIN && !has_passed(&expired_until) {
                self.disk.table.rewind()?;
            }
        }
        Ok(())
    }
}

impl Container for HashedRows {
    fn tables(&mut self, visit: TableVisitor) -> Result<()> {
        visit(&mut self.disk.table)
    }

    fn bytes(&self) -> usize {
        self.stores
            .iter()
            .map(|it| it.rows.bytes() + it.keys.bytes() + size_of_val(&it.older[..]))
            .sum()
    }

    fn write_changes(&mut self) -> Result<()> {
        let keys = &self.joiner.keys[self.side];
        for Store { rows, written, .. } in
            self.stores.iter_mut().filter(|it| it.written < it.rows.len())
        {
            let mut pending = Vec::with_capacity(rows.len() - *written);
            for start in (*written..rows.len()).step_by(PIECE) {
                let ids = Vec::from_iter(start as u32..rows.len().min(start + PIECE) as u32);
                let hashes = hash_rows(&rows.gather_columns(&ids, keys), 0..keys.len());
                pending.extend(hashes.into_iter().zip(ids));
            }
            pending.sort_unstable();
            let mut writer = self.disk.table.writer(pending.chunk_by(|a, b| a.0 == b.0).count())?;
            for piece in pending.chunks(PIECE / 4) {
                let (hashes, ids): (Vec<_>, Vec<_>) = piece.iter().copied().unzip();
                self.disk.write(&mut writer, &rows.gather(&ids), &hashes)?;
            }
            self.disk.table.append(writer)?;
            *written = rows.len();
        }
        Ok(())
    }

    fn spill(&mut self) -> Result<()> {
        self.write_changes()?;
        self.disk.table.mark_cold();
        self.stores.clear();
        Ok(())
    }

    fn resume(&mut self, from: &Restoring, number: u8) -> Result<()> {
        let loads = from.loads(&self.disk.table);
        for batch in if loads { self.disk.read_all()? } else { from.rows(number, self.side, 0)? } {
            self.insert(&batch, &self.joiner.keys_of(self.side, &batch));
        }
        if loads {
            self.stores.iter_mut().for_each(|store| store.written = store.rows.len());
            self.disk.table.mark_warm();
        }
        Ok(())
    }
}
