//! Works out what a transaction does to a stored table, and applies it.
//!
//! Whatever a writer says, the log gets an exact changelog: a retraction is of the very row that the table had.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{
    Delta, Entry, Filling, Key, PIECE_ROWS, Packed, Receipt, RowChange, Slot, StoredTable,
};
use crate::error::{Error, Result};
use crate::sync::lock;
use crate::types::Batch;

/// What a writer wants to change, in its order.
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub(super) struct Transaction {
    changes: Vec<(Key, RowChange)>,
    pub bytes: usize,
}

impl Transaction {
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    /// Rows with a negative weight leave the table.
    pub fn add(&mut self, table: &StoredTable, rows: &Batch) {
        let packed = rows.pack();
        let keys = table.layout.key.as_ref().map(|key| rows.pack_columns(key));
        for (number, row) in packed.iter().enumerate() {
            let key = match &keys {
                Some(keys) => keys.get(number),
                None if table.layout.is_updating => row,
                None => &[],
            };
            self.bytes += key.len() + row.len() + 64;
            let change = RowChange { row: row.into(), adds: rows.weight(number) > 0 };
            self.changes.push((key.into(), change));
        }
    }
}

impl StoredTable {
    /// Makes a client's change durable, and then lets it show. With a receipt, it does nothing if it has been done.
    pub fn commit(&self, rows: &[Batch], receipt: Option<&Receipt>) -> Result<()> {
        let mut transaction = Transaction::default();
        for batch in rows {
            transaction.add(self, batch);
        }
        self.commit_transaction(transaction, receipt)
    }

    pub(super) fn commit_transaction(
        &self,
        transaction: Transaction,
        receipt: Option<&Receipt>,
    ) -> Result<()> {
        let _writing = lock(&self.opened().writing);
        if let Filling::Dropped = self.state().filling {
            return Err(Error::outside(
                "the table has just been dropped or altered, and nothing was written",
            )
            .lasting());
        }
        let file = Arc::clone(&self.state().file);
        if transaction.is_empty() || receipt.map(|it| file.has(it)).transpose()? == Some(true) {
            return Ok(());
        }
        self.save_and_announce(&self.delta_of(transaction)?, receipt)
    }

    fn save_and_announce(&self, delta: &Delta, receipt: Option<&Receipt>) -> Result<()> {
        let file = self.save(delta, receipt)?;
        let mut state = self.state();
        state.file = file;
        self.announce(state, &delta.entries, delta.end);
        Ok(())
    }

    /// Replaces all rows by those that `transaction` adds. Readers get only the difference.
    pub(super) fn replace(&self, transaction: Transaction) -> Result<()> {
        let _writing = lock(&self.opened().writing);
        let mut slots = BTreeMap::new();
        for (key, change) in transaction.changes {
            self.apply(slots.entry(key).or_default(), change);
        }
        let mut present = self.scan(Vec::new())?;
        while let Some((key, old)) = present.next_slot()? {
            if *slots.entry(key.clone()).or_default() == old {
                slots.remove(&key);
            }
        }
        let changes = self.difference(&slots)?;
        self.save_and_announce(&self.delta(slots, Some(changes)), None)
    }

    /// Lets an epoch of a materialized table show, though the file does not have it.
    pub(super) fn publish(&self, transaction: Transaction) -> Result<()> {
        let _writing = lock(&self.opened().writing);
        let Delta { end, slots, entries, .. } = self.delta_of(transaction)?;
        let mut state = self.state();
        for (key, slot) in slots {
            let bytes = key.len() + slot.row.len() + 80;
            if state.unsaved.insert(key, slot).is_none() {
                state.unsaved_bytes += bytes;
            }
        }
        if self.first_kept(&state) < end {
            state.unsaved_bytes += entries.iter().map(|entry| entry.bytes()).sum::<usize>();
        }
        self.announce(state, &entries, end);
        Ok(())
    }

    /// The caller holds `writing`.
    fn delta_of(&self, transaction: Transaction) -> Result<Delta> {
        let layout = &self.layout;
        let mut slots = BTreeMap::new();
        let mut appended = Vec::new();
        for (key, change) in transaction.changes {
            if !layout.is_updating {
                appended.push(change.clone());
            }
            if layout.key.is_some() {
                self.apply(slots.entry(key).or_default(), change);
            } else if layout.is_updating {
                if !slots.contains_key(&key) {
                    slots.insert(key.clone(), self.slot(&key)?);
                }
                self.apply(slots.entry(key).or_default(), change);
            }
        }
        let state = self.state();
        let is_followed = !state.followers.is_empty() || !state.holds.is_empty();
        drop(state);
        let changes = if !layout.is_updating {
            Some(appended)
        } else if is_followed {
            Some(self.difference(&slots)?)
        } else {
            // Nobody wants the old rows, which may be on disk.
            None
        };
        Ok(self.delta(slots, changes))
    }

    fn apply(&self, slot: &mut Slot, RowChange { row, adds }: RowChange) {
        match (&self.layout.key, adds) {
            (None, true) => slot.count += 1,
            (None, false) => slot.count = slot.count.saturating_sub(1),
            (Some(_), true) => *slot = Slot { count: 1, row },
            // A row that has just replaced the retracted one stays.
            (Some(_), false) if slot.count > 0 && slot.row != row => {}
            (Some(_), false) => *slot = Slot::default(),
        }
    }

    fn slot(&self, key: &Key) -> Result<Slot> {
        let state = self.state();
        let prepared = state.prepared.as_ref().and_then(|delta| delta.slots.get(key));
        if let Some(slot) = state.unsaved.get(key).or(prepared) {
            return Ok(slot.clone());
        }
        let file = Arc::clone(&state.file);
        drop(state);
        Ok(file.slot(key)?.unwrap_or_default())
    }

    /// The changes from the present rows to those in `slots`.
    fn difference(&self, slots: &BTreeMap<Key, Slot>) -> Result<Vec<RowChange>> {
        let mut changes = Vec::new();
        let mut add = |row: Packed, adds, times: u64| {
            changes.extend(std::iter::repeat_n(RowChange { row, adds }, times as usize));
        };
        for (key, new) in slots {
            let old = self.slot(key)?;
            if self.layout.key.is_none() {
                add(key[..].into(), new.count > old.count, new.count.abs_diff(old.count));
            } else if old != *new {
                add(old.row, false, old.count);
                add(Arc::clone(&new.row), true, new.count);
            }
        }
        Ok(changes)
    }

    /// Without `changes`, one number is passed over.
    fn delta(&self, slots: BTreeMap<Key, Slot>, changes: Option<Vec<RowChange>>) -> Delta {
        let start = self.state().end;
        let Some(changes) = changes else {
            return Delta { start, end: start + 1, slots, entries: Vec::new() };
        };
        let (mut rest, mut entries) = (&changes[..], Vec::new());
        while !rest.is_empty() {
            let mut count = rest.len().min(PIECE_ROWS);
            // The halves of an update stay together.
            count += usize::from(count < rest.len() && !rest[count - 1].adds && rest[count].adds);
            let number = start + entries.len() as u64;
            let (changes, ends_transaction) = (rest[..count].to_vec(), count == rest.len());
            entries.push(Arc::new(Entry { number, changes, ends_transaction }));
            rest = &rest[count..];
        }
        Delta { start, end: start + entries.len() as u64, slots, entries }
    }
}
