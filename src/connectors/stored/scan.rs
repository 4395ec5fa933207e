//! The rows of a stored table as they were at one moment, in the order of their packed keys.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::disk::SavedRows;
use super::{Key, Packed, Slot, State, StoredTable};
use crate::error::Result;

pub(super) struct Scan {
    prefix: Vec<u8>,
    saved: SavedRows,
    next_saved: Option<(Key, Slot)>,
    /// What was newer than the file.
    newer: BTreeMap<Key, Slot>,
    has_key: bool,
    /// The row that comes next, and how often.
    next: Option<Slot>,
}

impl StoredTable {
    /// Of the rows whose keys begin with `prefix`.
    pub(super) fn scan(&self, prefix: Vec<u8>) -> Result<Scan> {
        self.scan_in(self.state(), prefix)
    }

    pub(super) fn scan_in(
        &self,
        state: std::sync::MutexGuard<'_, State>,
        prefix: Vec<u8>,
    ) -> Result<Scan> {
        let mut newer = BTreeMap::new();
        for layer in state.prepared.iter().map(|delta| &delta.slots).chain([&state.unsaved]) {
            let from_prefix = layer.range(Key::from(&prefix[..])..);
            for (key, slot) in from_prefix.take_while(|(key, _)| key.starts_with(&prefix)) {
                newer.insert(key.clone(), slot.clone());
            }
        }
        let file = Arc::clone(&state.file);
        drop(state);
        let mut saved = file.rows_from(&prefix)?;
        let (next_saved, has_key) = (saved.next(&prefix)?, self.layout.key.is_some());
        Ok(Scan { prefix, saved, next_saved, newer, has_key, next: None })
    }
}

impl Scan {
    pub fn next_slot(&mut self) -> Result<Option<(Key, Slot)>> {
        loop {
            let order = match (&self.next_saved, self.newer.first_key_value()) {
                (None, None) => return Ok(None),
                (Some(_), None) => std::cmp::Ordering::Less,
                (None, Some(_)) => std::cmp::Ordering::Greater,
                (Some((saved, _)), Some((newer, _))) => saved.cmp(newer),
            };
            let mut found = None;
            if order.is_le() {
                found = std::mem::replace(&mut self.next_saved, self.saved.next(&self.prefix)?);
            }
            if order.is_ge() {
                found = self.newer.pop_first();
            }
            if found.as_ref().is_some_and(|(_, slot)| slot.count > 0) {
                return Ok(found);
            }
        }
    }

    /// Gives the next rows, and whether more follow.
    pub fn take(&mut self, most: usize) -> Result<(Vec<Packed>, bool)> {
        let mut rows = Vec::new();
        loop {
            if self.next.as_ref().is_none_or(|slot| slot.count == 0) {
                self.next = match self.next_slot()? {
                    Some((_, slot)) if self.has_key => Some(slot),
                    Some((key, slot)) => Some(Slot { row: key[..].into(), ..slot }),
                    None => None,
                };
            }
            let Some(slot) = &mut self.next else { return Ok((rows, false)) };
            if rows.len() == most {
                return Ok((rows, true));
            }
            slot.count -= 1;
            rows.push(Arc::clone(&slot.row));
        }
    }
}
