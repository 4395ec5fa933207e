//! The disk's side of a [`Cached`](super::Cached): which keys have changed, and how they are written and found.

use twox_hash::XxHash3_64;

use super::cached::Memory;
use super::timer_index::TimerIndex;
use super::{Keys, STRIDE, fetch_all};
use crate::dataflow::disk::{Combine, DiskTable, Entry, NEVER};
use crate::dataflow::hash::hash_rows;
use crate::dataflow::operator::PIECE;
use crate::dataflow::saved::unpack;
use crate::error::Result;
use crate::types::{Batch, DataType, Rows};

const LOW_HALF: u64 = u32::MAX as u64;

/// Marks the number of a removed key, among those of the keys in memory.
const REMOVED: u32 = 1 << 31;

pub(in crate::dataflow) struct WriteBack {
    pub values: DiskTable,
    /// One for each kind of timer.
    pub timers: [TimerIndex; 2],
    /// Of the columns with which each key begins. Without any, all keys are this worker's.
    pub(super) routing_types: Vec<DataType>,
    /// The numbers of the keys that differ from the disk, and of those that it has. While it has none, every key
    /// differs, and neither is kept up.
    changed: Bits,
    written: Bits,
    /// The keys that the disk has, and that have been removed since.
    removed: Keys,
}

#[derive(Default)]
struct Bits(Vec<u64>);

impl Bits {
    #[inline]
    fn set(&mut self, id: u32) {
        if id as usize / 64 >= self.0.len() {
            self.0.resize(id as usize / 64 + 1, 0);
        }
        self.0[id as usize / 64] |= 1 << (id % 64);
    }

    /// Clears a bit, and gives whether it was set.
    fn take(&mut self, id: u32) -> bool {
        let Some(word) = self.0.get_mut(id as usize / 64) else { return false };
        let was_set = *word >> (id % 64) & 1 == 1;
        *word &= !(1 << (id % 64));
        was_set
    }

    fn ids(&self) -> Vec<u32> {
        let mut ids = Vec::new();
        for (mut word, first) in self.0.iter().copied().zip((0..).step_by(64)) {
            while word != 0 {
                ids.push(first + word.trailing_zeros());
                word &= word - 1;
            }
        }
        ids
    }
}

/// A key that is to be written. It is small, since there may be one for every key in memory when that is short.
#[derive(Clone, Copy)]
struct Pending {
    /// The high half of its hash.
    route: u32,
    id: u32,
}

impl WriteBack {
    pub(super) fn new() -> WriteBack {
        WriteBack {
            values: DiskTable::new(Combine::Latest),
            timers: [TimerIndex::new(), TimerIndex::new()],
            routing_types: Vec::new(),
            changed: Bits::default(),
            written: Bits::default(),
            removed: Keys::default(),
        }
    }

    pub(super) fn tables(&mut self) -> impl Iterator<Item = &mut DiskTable> {
        std::iter::once(&mut self.values)
            .chain(self.timers.iter_mut().map(|index| &mut index.table))
    }

    /// Has checkpoints leave it out.
    pub fn never_save(&mut self) {
        self.tables().for_each(|table| table.is_saved = false);
    }

    #[inline]
    pub fn note_change(&mut self, id: u32) {
        if !self.values.is_empty() {
            self.changed.set(id);
        }
    }

    #[inline]
    pub fn note_changes(&mut self, ids: &[u32]) {
        if !self.values.is_empty() {
            ids.iter().for_each(|&id| self.changed.set(id));
        }
    }

    #[inline]
    pub fn note_removal(&mut self, id: u32, key: &[u8]) {
        if !self.values.is_empty() && self.written.take(id) {
            self.removed.intern(key);
            self.timers.iter_mut().for_each(|index| index.note_removal(id, key));
        }
    }

    pub(super) fn forget_changes(&mut self) {
        (self.changed, self.written, self.removed) = Default::default();
        self.timers.iter_mut().for_each(TimerIndex::forget_memory);
    }

    pub(super) fn bytes(&self) -> usize {
        self.removed.bytes()
    }

    /// The processing time at which the oldest segment can be dropped.
    pub fn next_expiry(&self) -> Option<i64> {
        let horizon = self.values.horizon();
        self.values
            .latest_expiries()
            .find(|&expiry| expiry > horizon)
            .filter(|&expiry| expiry != NEVER)
    }

    /// The high half of each key's hash, which decides its worker.
    fn routes<'k>(&self, keys: impl ExactSizeIterator<Item = &'k [u8]>) -> Vec<u32> {
        let hashes = if self.routing_types.is_empty() {
            keys.map(XxHash3_64::oneshot).collect()
        } else {
            hash_rows(&Batch::unpack(&self.routing_types, keys), 0..self.routing_types.len())
        };
        hashes.into_iter().map(|hash| (hash >> 32) as u32).collect()
    }

    pub(super) fn load(&mut self, keys: &Rows, memory: &mut dyn Memory) -> Result<()> {
        let mut missing = Keys::default();
        for (key, id) in keys.iter().zip(memory.keys().find_all(keys)) {
            if id.is_none() && self.removed.find(key).is_none() {
                missing.intern(key);
            }
        }
        let ids = 0..missing.len() as u32;
        let mut wanted = Vec::with_capacity(ids.len());
        for (route, id) in self.routes(ids.clone().map(|id| missing.key(id))).into_iter().zip(ids) {
            wanted.push((hash_of(route, missing.key(id)), id));
        }
        wanted.sort_unstable();
        let hashes: Vec<_> = wanted.iter().map(|(hash, _)| *hash).collect();
        let key_of = |number: usize| missing.key(wanted[number].1);
        let mut loaded = Vec::new();
        self.values.find(&hashes, key_of, |number, value| {
            memory.decode(key_of(number), value).map(|id| loaded.push(id))
        })?;
        loaded.into_iter().for_each(|id| self.note_loaded(id, memory));
        Ok(())
    }

    fn note_loaded(&mut self, id: u32, memory: &dyn Memory) {
        // The number may have been that of a key which was changed and then removed.
        self.changed.take(id);
        self.written.set(id);
        for (index, time) in self.timers.iter_mut().zip(memory.timers(id)) {
            index.enter(id, time);
        }
    }

    /// Fills an empty memory.
    pub(super) fn load_all(&mut self, memory: &mut dyn Memory) -> Result<()> {
        let mut scan = self.values.scan(0)?;
        while scan.step(&mut |entry| {
            memory.decode(entry.key, entry.value).map(|id| self.note_loaded(id, memory))
        })? {}
        self.tables().for_each(DiskTable::mark_warm);
        Ok(())
    }

    pub(super) fn wake(&mut self, kind: usize, limit: i64, memory: &mut dyn Memory) -> Result<i64> {
        let mut keys = Rows::default();
        let reached = self.timers[kind].take(limit, &mut keys)?;
        self.load_stored(&keys, memory)?;
        Ok(reached)
    }

    /// Loads keys that have been read from a file, and so must be checked.
    pub(super) fn load_stored(&mut self, keys: &Rows, memory: &mut dyn Memory) -> Result<()> {
        if keys.len() == 0 {
            return Ok(());
        }
        unpack(&self.routing_types, keys.iter())?;
        self.load(keys, memory)
    }

    /// The numbers of the keys that are to be written, and of the removed ones.
    fn take_changes(&mut self, memory: &dyn Memory) -> Vec<u32> {
        let (keys, mut changed) = (memory.keys(), std::mem::take(&mut self.changed));
        if self.values.is_empty() {
            self.forget_changes();
            self.tables().for_each(DiskTable::clear);
            return keys.ids().collect();
        }
        // A timer that has been reached and is still set, as one that holds the watermark back is, must be entered anew.
        for (kind, index) in self.timers.iter().enumerate() {
            memory
                .with_timer_until(kind, index.woken_until)
                .into_iter()
                .for_each(|id| changed.set(id));
        }
        for &id in keys.unused_ids() {
            changed.take(id);
        }
        let mut ids = changed.ids();
        for id in self.removed.ids() {
            if keys.find(self.removed.key(id)).is_none() {
                ids.push(id | REMOVED);
            }
        }
        ids
    }

    pub(super) fn write(&mut self, memory: &dyn Memory) -> Result<()> {
        let (ids, removed) = (self.take_changes(memory), std::mem::take(&mut self.removed));
        if ids.is_empty() {
            return Ok(());
        }
        let keys = memory.keys();
        let key_of =
            |id: u32| if id & REMOVED == 0 { keys.key(id) } else { removed.key(id & !REMOVED) };
        let mut pending = Vec::with_capacity(ids.len());
        for ids in ids.chunks(PIECE) {
            let routes = self.routes(ids.iter().map(|&id| key_of(id)));
            pending.extend(routes.into_iter().zip(ids).map(|(route, &id)| Pending { route, id }));
        }
        drop(ids);
        pending.sort_unstable_by_key(|key| key.route);
        for same_route in pending.chunk_by_mut(|a, b| a.route == b.route).filter(|it| it.len() > 1)
        {
            same_route
                .sort_by_cached_key(|key| (hash_of(key.route, key_of(key.id)), key_of(key.id)));
        }

        let (mut writer, mut value) = (self.values.writer(pending.len())?, Vec::new());
        for together in pending.chunks(STRIDE) {
            fetch_all(
                together.iter().map(|key| key_of(key.id).first().map_or(0, |&byte| byte.into())),
            );
            memory.prefetch(&Vec::from_iter(
                together.iter().map(|key| key.id).filter(|id| id & REMOVED == 0),
            ));
            for &Pending { route, id } in together {
                let (key, hash) = (key_of(id), hash_of(route, key_of(id)));
                if id & REMOVED != 0 {
                    writer.add(Entry::removal(hash, key))?;
                    continue;
                }
                value.clear();
                let expires = memory.encode(id, &mut value)?.unwrap_or(NEVER);
                writer.add(Entry { expires, ..Entry::new(hash, key, &value) })?;
                self.written.set(id);
                for (index, time) in self.timers.iter_mut().zip(memory.timers(id)) {
                    index.note_written(id, hash, time);
                }
            }
        }
        self.values.append(writer)?;
        for kind in 0..self.timers.len() {
            let routes = self.routes(self.timers[kind].cancelled.iter().map(|(_, key)| &key[..]));
            self.timers[kind]
                .write(keys, routes.into_iter().map(|route| u64::from(route) << 32).collect())?;
        }
        Ok(())
    }
}

/// The low half comes from the whole key, which may have more columns than those that route it.
fn hash_of(route: u32, key: &[u8]) -> u64 {
    u64::from(route) << 32 | XxHash3_64::oneshot(key) & LOW_HALF
}
