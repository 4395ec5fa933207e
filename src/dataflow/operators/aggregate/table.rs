//! Groups with their aggregates, which can be read whole or as the changes since the last reading.

use serde::{Deserialize, Serialize};
use std::rc::Rc;

use super::Layout;
use super::states::{Saved, States, is_one_group};
use crate::dataflow::hash::hash_rows;
use crate::dataflow::operator::PIECE;
use crate::dataflow::saved::{encode, misfit};
use crate::dataflow::state::{Keys, estimate_bytes};
use crate::error::Result;
use crate::types::{Batch, Blob, Column, RowStore, Rows};

pub(super) struct Table {
    layout: Rc<Layout>,
    keys: Keys,
    states: States,
    groups: Vec<Group>,
    /// In the order in which they changed.
    changed: Vec<u32>,
    /// The values last given for each group, as a row of `results`. It stays empty unless changes
    /// are read.
    emitted: Vec<Option<u32>>,
    results: RowStore,
    /// Whether a group that has had rows and keeps its values is given as a [renewal](crate::plan::renewing_nodes).
    pub renews: bool,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Group {
    /// A group without rows does not exist.
    rows: i64,
    is_changed: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct SavedGroup<'a> {
    group: Group,
    emitted: Option<Blob>,
    states: Vec<Saved<'a>>,
}

impl Table {
    pub fn new(layout: Rc<Layout>, capacity: usize) -> Self {
        let states = States::new(&layout.calls, layout.retracts);
        let results = RowStore::new(&Vec::from_iter(layout.calls.iter().map(|it| it.ty.clone())));
        let (keys, (groups, changed, emitted)) =
            (Keys::with_capacity(capacity), Default::default());
        Table { layout, keys, states, groups, changed, emitted, results, renews: false }
    }

    pub fn len(&self) -> usize {
        self.keys.len()
    }

    pub fn keys(&self) -> &Keys {
        &self.keys
    }

    pub fn clear(&mut self) {
        *self = Table { renews: self.renews, ..Table::new(Rc::clone(&self.layout), 0) };
    }

    /// Reads a word of what a group has, for [`fetch_all`](crate::dataflow::state::fetch_all).
    pub fn peek(&self, id: u32) -> i64 {
        let emitted = self.emitted.get(id as usize).copied().flatten();
        self.groups[id as usize].rows
            ^ self.states.peek(id as usize)
            ^ emitted.map_or(0, |row| self.results.peek(row))
    }

    pub fn has_group(&self, key: &[u8]) -> bool {
        self.keys.find(key).is_some()
    }

    pub fn key(&self, id: u32) -> &[u8] {
        self.keys.key(id)
    }

    /// Counts the group of this key as changed, if there is one.
    pub fn renew(&mut self, key: &[u8]) {
        if let Some(id) = self.keys.find(key) {
            self.enter(&[id], |_| 0);
        }
    }

    pub fn changed(&self) -> &[u32] {
        &self.changed
    }

    /// Makes room for new groups, and adds the row counts that `rows` gives.
    fn enter(&mut self, ids: &[u32], rows: impl Fn(usize) -> i64) {
        self.groups.resize(self.keys.slots(), Group::default());
        self.states.grow(&self.layout.calls, self.groups.len());
        // Whether a group is new to the list cannot be predicted, so each is written, and may stay.
        let mut listed = self.changed.len();
        self.changed.resize(listed + ids.len(), 0);
        let (groups, changed) = (&mut self.groups[..], &mut self.changed[..]);
        for (at, &id) in ids.iter().enumerate() {
            let group = &mut groups[id as usize];
            group.rows += rows(at);
            changed[listed] = id;
            listed += usize::from(!std::mem::replace(&mut group.is_changed, true));
        }
        self.changed.truncate(listed);
    }

    /// Gives the group of each row.
    pub fn add(&mut self, batch: &Batch) -> Vec<u32> {
        self.add_by(batch, &self.layout.keys())
    }

    /// Adds a batch by these key columns, and gives the group of each row.
    pub fn add_by(&mut self, batch: &Batch, keys: &[usize]) -> Vec<u32> {
        // A key that is the same in the whole batch is looked up once.
        let ids = match keys.iter().all(|&key| batch.columns[key].is_plainly_constant()) {
            true if batch.len > 0 => {
                vec![self.keys.intern(batch.slice(0, 1).pack_columns(keys).get(0)); batch.len]
            }
            _ => self.keys.intern_all(&batch.pack_columns(keys)),
        };
        if is_one_group(&ids) && batch.weights.is_none() {
            self.enter(&ids[..1], |_| batch.len as i64);
        } else {
            self.enter(&ids, |row| batch.weight(row));
        }
        let inputs = &batch.columns[self.layout.key_types.len()..];
        self.states.add(&self.layout.calls, batch, inputs, &ids);
        ids
    }

    /// Adds a table from which no group has been removed.
    pub fn merge(&mut self, other: &Table) {
        let keys = (0..other.keys.slots() as u32).map(|id| other.keys.key(id));
        let ids = self.keys.intern_each(keys);
        self.enter(&ids, |id| other.groups[id].rows);
        self.states.merge(&self.layout.calls, &other.states, &ids);
    }

    /// Adds groups in their order. Several may have one key.
    pub fn merge_saved(&mut self, keys: &Rows, saved: Vec<SavedGroup>) -> Result<()> {
        let (layout, ids) = (Rc::clone(&self.layout), self.keys.intern_all(keys));
        self.enter(&ids, |number| saved[number].group.rows);
        let mut states = States::new(&layout.calls, layout.retracts);
        states.grow(&layout.calls, saved.len());
        for (number, group) in saved.into_iter().enumerate() {
            states.restore(&layout.calls, number, group.states)?;
        }
        self.states.merge(&layout.calls, &states, &ids);
        Ok(())
    }

    /// The hashes by which the rows of these groups are routed.
    pub fn hashes(&self, ids: &[u32]) -> Vec<u64> {
        hash_rows(&self.key_columns(ids), self.layout.keys())
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        estimate_bytes(&self.keys, &|id, out| encode(&self.save(id), out))
    }

    pub fn save(&self, id: u32) -> SavedGroup<'_> {
        let (group, states) = (self.groups[id as usize], self.states.save(id as usize));
        let emitted = self.emitted.get(id as usize).copied().flatten();
        SavedGroup { group, emitted: emitted.map(|row| Blob(self.results.pack(row))), states }
    }

    /// Gives the group's number.
    pub fn restore(
        &mut self,
        key: &[u8],
        SavedGroup { group, emitted, states }: SavedGroup,
    ) -> Result<u32> {
        let id = self.keys.intern(key);
        self.enter(&[id], |_| 0);
        self.groups[id as usize] = group;
        self.changed.pop_if(|_| !group.is_changed);
        if let Some(Blob(row)) = emitted {
            self.emitted.resize(self.groups.len(), None);
            self.emitted[id as usize] = Some(self.results.append_packed(&row).ok_or_else(misfit)?);
        }
        self.states.restore(&self.layout.calls, id as usize, states).map(|()| id)
    }

    pub fn remove(&mut self, id: u32) {
        self.keys.remove(id);
        self.groups[id as usize] = Group::default();
        self.results.release(self.emitted.get_mut(id as usize).and_then(Option::take).as_slice());
        self.states.reset(&self.layout.calls, id as usize);
    }

    pub fn values(&self, ids: &[u32]) -> Result<Vec<Column>> {
        self.states.values(&self.layout.calls, ids)
    }

    fn key_columns(&self, ids: &[u32]) -> Batch {
        Batch::unpack(&self.layout.key_types, ids.iter().map(|&id| self.keys.key(id)))
    }

    pub fn exists(&self, id: u32) -> bool {
        self.groups[id as usize].rows > 0
    }

    /// A row for each group.
    pub fn rows(&self) -> Result<Vec<Batch>> {
        let ids: Vec<_> = (0..self.groups.len() as u32).filter(|&id| self.exists(id)).collect();
        ids.chunks(PIECE).map(|ids| Ok(self.key_columns(ids).beside(self.values(ids)?))).collect()
    }

    /// Retracts the old row and inserts the new one of each group whose values have changed.
    ///
    /// With `keeps_debts`, a group remembers the retraction of a row that has not come yet, as one
    /// from another partition may not have. Then the ends of epochs do not matter.
    ///
    /// `on_removal` is called with each group that goes, and its key.
    pub fn changes(
        &mut self,
        keeps_debts: bool,
        on_removal: &mut dyn FnMut(u32, &[u8]),
    ) -> Result<Vec<Batch>> {
        let changed = std::mem::take(&mut self.changed);
        self.emitted.resize(self.groups.len(), None);
        let mut out = Vec::new();
        for ids in changed.chunks(PIECE) {
            let stored: Vec<_> = ids.iter().filter_map(|&id| self.emitted[id as usize]).collect();
            let (new, old) = (self.values(ids)?, self.results.gather(&stored));
            // Places in `ids`, and of the retracted ones also in `old`.
            let (mut come, mut gone, mut gone_old, mut seen) =
                (Vec::new(), Vec::new(), Vec::new(), 0);
            let mut renewed = Vec::new();
            for (at, &id) in ids.iter().enumerate() {
                self.groups[id as usize].is_changed = false;
                let exists = self.exists(id);
                if self.emitted[id as usize].is_some() {
                    seen += 1;
                    let agrees = |(new, old): (&Column, _)| new.agrees(at, old, seen - 1);
                    if exists && new.iter().zip(&old.columns).all(agrees) {
                        renewed.extend(self.renews.then_some(at as u32));
                        continue;
                    }
                    self.emitted[id as usize] = None;
                    gone.push(at as u32);
                    gone_old.push(seen as u32 - 1);
                }
                if exists {
                    come.push(at as u32);
                }
            }
            self.results.release(&Vec::from_iter(gone_old.iter().map(|&at| stored[at as usize])));
            for (&at, row) in come.iter().zip(self.results.append(&new, &come)) {
                self.emitted[ids[at as usize] as usize] = Some(row);
            }
            let keys = self.key_columns(ids);
            let retracted = keys.take(&gone).beside(old.take(&gone_old).columns);
            let rows = keys.beside(new);
            out.extend([retracted.weighted(vec![-1; gone.len()]), rows.take(&come)]);
            if !renewed.is_empty() {
                out.push(rows.take(&renewed).weighted(vec![0; renewed.len()]));
            }
            for &id in ids {
                let is_blank = || {
                    self.groups[id as usize].rows == 0
                        && self.states.is_blank(&self.layout.calls, id as usize)
                };
                if !self.exists(id) && (!keeps_debts || is_blank()) {
                    on_removal(id, self.keys.key(id));
                    self.remove(id);
                }
            }
        }
        Ok(out)
    }
}
