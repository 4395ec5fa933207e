//! Groups with their aggregates, which can be read whole or as the changes since the last reading.

use serde::{Deserialize, Serialize};
use std::rc::Rc;

use super::Layout;
use super::states::{Saved, States};
use crate::dataflow::driver::PIECE;
use crate::dataflow::state::Keys;
use crate::error::Result;
use crate::types::{Batch, Column, Row, Rows};

pub(super) struct Table {
    layout: Rc<Layout>,
    keys: Keys,
    states: Vec<States>,
    groups: Vec<Group>,
    /// In the order in which they changed.
    changed: Vec<u32>,
    /// The packed values last given for each group. It stays empty unless changes are read.
    emitted: Vec<Option<Row>>,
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
    emitted: Option<Row>,
    states: Vec<Saved<'a>>,
}

impl Table {
    pub fn new(layout: Rc<Layout>, capacity: usize) -> Self {
        let states = layout.calls.iter().map(|call| States::new(call, layout.retracts)).collect();
        let keys = Keys::with_capacity(capacity);
        Table { layout, keys, states, groups: Vec::new(), changed: Vec::new(), emitted: Vec::new() }
    }

    pub fn len(&self) -> usize {
        self.keys.len()
    }

    pub fn has_group(&self, key: &[u8]) -> bool {
        self.keys.find(key).is_some()
    }

    pub fn changed(&self) -> &[u32] {
        &self.changed
    }

    /// Numbers the groups of `keys`, and adds the row counts that `rows` gives.
    fn enter<'k>(
        &mut self,
        keys: impl Iterator<Item = &'k [u8]>,
        rows: impl Fn(usize) -> i64,
    ) -> Vec<u32> {
        let ids: Vec<_> = keys.map(|key| self.keys.intern(key)).collect();
        self.groups.resize(self.keys.slots(), Group::default());
        for (states, call) in self.states.iter_mut().zip(&self.layout.calls) {
            states.grow(call, self.layout.retracts, self.groups.len());
        }
        for (at, &id) in ids.iter().enumerate() {
            let group = &mut self.groups[id as usize];
            group.rows += rows(at);
            if !std::mem::replace(&mut group.is_changed, true) {
                self.changed.push(id);
            }
        }
        ids
    }

    pub fn add(&mut self, batch: &Batch) {
        self.add_by(batch, &self.layout.keys());
    }

    /// Adds a batch by these key columns, and gives the first row of each group that is new.
    pub fn add_by(&mut self, batch: &Batch, keys: &[usize]) -> Vec<u32> {
        let mut next = self.keys.slots() as u32;
        let ids = self.enter(batch.pack_columns(keys).iter(), |row| batch.weight(row));
        let inputs = &batch.columns[self.layout.key_types.len()..];
        for ((states, call), input) in self.states.iter_mut().zip(&self.layout.calls).zip(inputs) {
            states.add(call, batch, input, &ids);
        }
        let is_new = |row: &u32| {
            let is_new = ids[*row as usize] == next;
            next += u32::from(is_new);
            is_new
        };
        (0..batch.len as u32).filter(is_new).collect()
    }

    /// Adds a table from which no group has been removed.
    pub fn merge(&mut self, other: &Table) {
        let ids = self.enter((0..other.keys.slots() as u32).map(|id| other.keys.key(id)), |id| {
            other.groups[id].rows
        });
        for ((states, call), more) in
            self.states.iter_mut().zip(&self.layout.calls).zip(&other.states)
        {
            states.merge(call, more, &ids);
        }
    }

    /// Each group, with its number and its key.
    pub fn save(&self) -> impl Iterator<Item = (u32, &[u8], SavedGroup<'_>)> {
        self.keys.ids().map(|id| {
            let (group, emitted) =
                (self.groups[id as usize], self.emitted.get(id as usize).cloned().flatten());
            let states = self.states.iter().map(|states| states.save(id as usize)).collect();
            (id, self.keys.key(id), SavedGroup { group, emitted, states })
        })
    }

    /// Gives the group's number.
    pub fn restore(
        &mut self,
        key: &[u8],
        SavedGroup { group, emitted, states }: SavedGroup,
    ) -> Result<u32> {
        let id = self.enter([key].into_iter(), |_| 0)[0];
        self.groups[id as usize] = group;
        self.changed.pop_if(|_| !group.is_changed);
        if emitted.is_some() {
            self.emitted.resize(self.groups.len(), None);
            self.emitted[id as usize] = emitted;
        }
        self.states
            .iter_mut()
            .zip(states)
            .try_for_each(|(own, saved)| own.restore(id as usize, saved))?;
        Ok(id)
    }

    pub fn remove(&mut self, id: u32) {
        self.keys.remove(id);
        self.groups[id as usize] = Group::default();
        self.emitted.get_mut(id as usize).map(Option::take);
        for (states, call) in self.states.iter_mut().zip(&self.layout.calls) {
            states.reset(call, self.layout.retracts, id as usize);
        }
    }

    pub fn values(&self, ids: &[u32]) -> Result<Vec<Column>> {
        self.states
            .iter()
            .zip(&self.layout.calls)
            .map(|(states, call)| states.values(call, ids))
            .collect()
    }

    fn key_columns(&self, ids: &[u32]) -> Batch {
        Batch::unpack(&self.layout.key_types, ids.iter().map(|&id| self.keys.key(id)))
    }

    fn exists(&self, id: u32) -> bool {
        self.groups[id as usize].rows > 0
    }

    /// A row for each group.
    pub fn rows(&self) -> Result<Vec<Batch>> {
        let ids: Vec<_> = (0..self.groups.len() as u32).filter(|&id| self.exists(id)).collect();
        ids.chunks(PIECE).map(|ids| Ok(self.key_columns(ids).beside(self.values(ids)?))).collect()
    }

    /// Retracts the old row and inserts the new one of each group whose values have changed.
    pub fn changes(&mut self) -> Result<Vec<Batch>> {
        let changed = std::mem::take(&mut self.changed);
        self.emitted.resize(self.groups.len(), None);
        let types: Vec<_> = self.layout.calls.iter().map(|call| call.ty.clone()).collect();
        let mut out = Vec::new();
        for ids in changed.chunks(PIECE) {
            let values = self.values(ids)?;
            let (mut gone, mut old_values, mut come) = (Vec::new(), Vec::new(), Vec::new());
            for ((&id, new), at) in
                ids.iter().zip(Rows::pack(&values, ids.len()).iter()).zip(0_u32..)
            {
                self.groups[id as usize].is_changed = false;
                let new = self.exists(id).then_some(new);
                let emitted = &mut self.emitted[id as usize];
                if emitted.as_deref() != new {
                    come.extend(new.map(|_| at));
                    if let Some(old) = std::mem::replace(emitted, new.map(Row::from_slice)) {
                        gone.push(id);
                        old_values.push(old);
                    }
                }
            }
            let old_values = Rows::unpack(&types, old_values.iter().map(|row| &row[..]));
            out.push(self.key_columns(&gone).beside(old_values).weighted(vec![-1; gone.len()]));
            let new_keys =
                self.key_columns(&come.iter().map(|&at| ids[at as usize]).collect::<Vec<_>>());
            out.push(new_keys.beside(values.iter().map(|column| column.take(&come))));
            for &id in ids {
                if !self.exists(id) {
                    self.remove(id);
                }
            }
        }
        Ok(out)
    }
}
