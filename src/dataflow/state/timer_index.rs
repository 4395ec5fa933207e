//! The keys on disk in the order of one of their timers, so that each can be loaded when that is due.

use super::Keys;
use crate::dataflow::disk::{Combine, DiskTable, Entry, order_of_time, owner_prefix};
use crate::dataflow::operator::PIECE;
use crate::error::Result;
use crate::types::{Row, Rows};

pub(in crate::dataflow) struct TimerIndex {
    /// An entry that is out of date wakes its key for nothing, which does no harm.
    pub table: DiskTable,
    /// False for a timer that nothing will ask the disk for.
    pub is_needed: bool,
    /// For each key in memory, the time that the table has.
    entered: Vec<Option<i64>>,
    /// The entries of keys that have been removed since.
    pub(super) cancelled: Vec<(i64, Row)>,
    /// Up to this time the table has been emptied.
    pub(super) woken_until: i64,
    changes: Vec<Change>,
}

/// An entry that is to be written.
struct Change {
    time: i64,
    hash: u64,
    key: Key,
    is_removal: bool,
}

enum Key {
    InMemory(u32),
    /// Its place in `cancelled`.
    Removed(u32),
}

impl TimerIndex {
    pub(super) fn new() -> TimerIndex {
        TimerIndex {
            table: DiskTable::new(Combine::LatestQueue),
            is_needed: true,
            entered: Vec::new(),
            cancelled: Vec::new(),
            woken_until: i64::MIN,
            changes: Vec::new(),
        }
    }

    pub(super) fn forget_memory(&mut self) {
        (self.entered, self.cancelled) = Default::default();
    }

    /// Notes the time that the table has for a key from now on. Gives the one before, unless that has been taken.
    pub(super) fn enter(&mut self, id: u32, time: Option<i64>) -> Option<i64> {
        if time.is_some() && self.is_needed && id as usize >= self.entered.len() {
            self.entered.resize(id as usize + 1, None);
        }
        let before = std::mem::replace(self.entered.get_mut(id as usize)?, time);
        before.filter(|&before| before > self.woken_until)
    }

    pub(super) fn note_removal(&mut self, id: u32, key: &[u8]) {
        if let Some(time) = self.enter(id, None) {
            self.cancelled.push((time, Row::from_slice(key)));
        }
    }

    /// Notes the timer of a key that is being written.
    pub(super) fn note_written(&mut self, id: u32, hash: u64, time: Option<i64>) {
        let before = self.enter(id, time);
        if before == time || !self.is_needed {
            return;
        }
        for (time, is_removal) in [(before, true), (time, false)] {
            if let Some(time) = time {
                self.changes.push(Change { time, hash, key: Key::InMemory(id), is_removal });
            }
        }
    }

    /// Writes what has been noted. `hashes` are those of the keys in `cancelled`.
    pub(super) fn write(&mut self, keys: &Keys, hashes: Vec<u64>) -> Result<()> {
        let (mut changes, cancelled) =
            (std::mem::take(&mut self.changes), std::mem::take(&mut self.cancelled));
        for (((time, _), hash), place) in cancelled.iter().zip(hashes).zip(0..) {
            changes.push(Change { time: *time, hash, key: Key::Removed(place), is_removal: true });
        }
        if changes.is_empty() {
            return Ok(());
        }
        let key_of = |change: &Change| match change.key {
            Key::InMemory(id) => keys.key(id),
            Key::Removed(place) => &cancelled[place as usize].1[..],
        };
        let rest = |change: &Change| (key_of(change), change.is_removal);
        changes.sort_unstable_by(|a, b| a.time.cmp(&b.time).then_with(|| rest(a).cmp(&rest(b))));
        // A key that was removed may be back with the same timer, which then counts.
        changes.dedup_by(|later, first| later.time == first.time && key_of(later) == key_of(first));
        let mut writer = self.table.writer(0)?;
        for change in &changes {
            let owner = owner_prefix(change.hash);
            let entry = Entry::new(order_of_time(change.time), key_of(change), &owner);
            writer.add(Entry { is_removal: change.is_removal, ..entry })?;
        }
        self.table.append(writer)
    }

    /// Takes the next few keys whose timers are not after `limit`. Gives the time up to which it has taken all.
    pub(super) fn take(&mut self, limit: i64, keys: &mut Rows) -> Result<i64> {
        let reached = self.table.take_until(limit, PIECE, &mut |entry| {
            keys.push(entry.key);
            Ok(())
        })?;
        self.woken_until = self.woken_until.max(reached);
        Ok(reached)
    }
}
