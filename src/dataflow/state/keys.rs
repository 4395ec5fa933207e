//! A hash table from packed keys to dense numbers.
//!
//! It is not hashbrown's, since here the slots of later keys are on their way from memory while one is looked up.

use std::hash::{BuildHasher, Hasher};

use foldhash::fast::RandomState;
use prefetch_index::prefetch_index;

use super::AHEAD;
use crate::dataflow::hash::{GOLDEN, fold};
use crate::types::Rows;

/// Numbers keys in the order of their arrival, and uses the numbers of removed ones again. Nothing
/// reads the table in its own order, so its random seed never shows.
pub(in crate::dataflow) struct Keys {
    /// Open addressing, over a power of two of places, of which at most half are taken.
    table: Vec<Entry>,
    hasher: RandomState,
    seeds: [u64; 4],
    /// While all keys have this length, as those of numbers do, each lies at a multiple of it.
    width: Option<usize>,
    /// After that, where each lies in `bytes`.
    spans: Vec<(usize, u32)>,
    bytes: Vec<u8>,
    slots: usize,
    free: Vec<u32>,
    /// How many of the bytes belong to no key.
    garbage: usize,
}

/// With the key's hash, so that growing reads no key.
#[derive(Clone, Copy)]
struct Entry {
    hash: u32,
    id: u32,
}

const FREE: Entry = Entry { hash: 0, id: u32::MAX };

/// A table of up to this many places stays in the cache, so nothing is gained by fetching ahead.
const CACHED_PLACES: usize = 1 << 15;

/// Most keys are among so many places from their home on.
const LIKELY_PLACES: usize = 2;

/// Calls a method with the keys of `rows`, whose length it then knows if they are a few numbers.
macro_rules! with_keys {
    ($table:ident.$method:ident, $rows:ident) => {
        match $rows.uniform() {
            Some((9, bytes)) => $table.$method(bytes.as_chunks::<9>().0.iter().map(|it| &it[..])),
            Some((18, bytes)) => $table.$method(bytes.as_chunks::<18>().0.iter().map(|it| &it[..])),
            Some((27, bytes)) => $table.$method(bytes.as_chunks::<27>().0.iter().map(|it| &it[..])),
            _ => $table.$method($rows.iter()),
        }
    };
}

impl Default for Keys {
    fn default() -> Self {
        Keys::with_capacity(0)
    }
}

impl Keys {
    pub fn with_capacity(capacity: usize) -> Self {
        let (table, hasher) =
            (vec![FREE; (2 * capacity).next_power_of_two()], RandomState::default());
        let (seeds, (spans, bytes, free)) =
            ([1, 2, 3, 4].map(|n: u8| hasher.hash_one(n)), Default::default());
        Keys { table, hasher, seeds, width: Some(0), spans, bytes, slots: 0, free, garbage: 0 }
    }

    pub fn len(&self) -> usize {
        self.slots - self.free.len()
    }

    /// One more than the greatest number given so far.
    pub fn slots(&self) -> usize {
        self.slots
    }

    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        size_of_val(&self.table[..]) + size_of_val(&self.spans[..]) + self.bytes.len()
    }

    /// The numbers of removed keys, until they are given again.
    pub fn unused_ids(&self) -> &[u32] {
        &self.free
    }

    /// The numbers that are in use, in order.
    pub fn ids(&self) -> impl Iterator<Item = u32> {
        let mut is_used = vec![true; self.slots()];
        self.free.iter().for_each(|&id| is_used[id as usize] = false);
        (0..self.slots() as u32).filter(move |&id| is_used[id as usize])
    }

    #[inline(always)]
    pub fn key(&self, id: u32) -> &[u8] {
        let (start, len) = match self.width {
            Some(width) => (id as usize * width, width),
            None => (self.spans[id as usize].0, self.spans[id as usize].1 as usize),
        };
        &self.bytes[start..start + len]
    }

    /// A short key is covered by a few words, which may overlap. That spares a call.
    #[inline(always)]
    fn hash(&self, key: &[u8]) -> u32 {
        let word = |at: usize| key[at..].first_chunk().map_or(0, |it| u64::from_le_bytes(*it));
        let ([a, b, c, d], len) = (self.seeds, key.len());
        let mixed = match len {
            8..=16 => fold(word(0) ^ a, word(len - 8) ^ b),
            17..=32 => fold(word(0) ^ a, word(8) ^ b) ^ fold(word(len - 16) ^ c, word(len - 8) ^ d),
            _ => self.hash_any(key),
        };
        (mixed.wrapping_mul(GOLDEN) >> 32) as u32
    }

    #[inline(never)]
    fn hash_any(&self, key: &[u8]) -> u64 {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(key);
        hasher.finish()
    }

    #[inline(always)]
    fn hashes<'k>(&self, keys: impl ExactSizeIterator<Item = &'k [u8]>) -> Vec<u32> {
        let mut hashes = vec![0; keys.len()];
        for (hash, key) in hashes.iter_mut().zip(keys) {
            *hash = self.hash(key);
        }
        hashes
    }

    /// By the high bits, so that growing writes in order.
    #[inline(always)]
    fn home(&self, hash: u32) -> usize {
        ((u64::from(hash) * self.table.len() as u64) >> 32) as usize
    }

    #[inline(always)]
    fn after(&self, at: usize) -> usize {
        (at + 1) & (self.table.len() - 1)
    }

    #[inline(always)]
    fn find_hashed(&self, hash: u32, key: &[u8]) -> Option<u32> {
        let mut at = self.home(hash);
        loop {
            match self.table[at] {
                Entry { id, .. } if id == FREE.id => return None,
                entry if entry.hash == hash && same(key, self.key(entry.id)) => {
                    return Some(entry.id);
                }
                _ => at = self.after(at),
            }
        }
    }

    #[inline(always)]
    fn fetch_places(&self, hash: u32) {
        prefetch_index(&self.table, self.home(hash));
        prefetch_index(&self.table, self.home(hash) + LIKELY_PLACES - 1);
    }

    /// The number that a key with this hash probably has, or else 0. It takes no branch that could be mispredicted.
    #[inline(always)]
    fn likely_id(&self, hash: u32) -> usize {
        let first = self.home(hash).min(self.table.len() - LIKELY_PLACES);
        let mut id = 0;
        for entry in &self.table[first..first + LIKELY_PLACES] {
            id = std::hint::select_unpredictable(entry.hash == hash, entry.id, id);
        }
        id as usize
    }

    /// Asks memory for what the lookups after that of `hashes[now]` will read. A place says where the key is, so the
    /// places are asked for furthest ahead.
    #[inline(always)]
    fn fetch_ahead(&self, hashes: &[u32], now: usize) {
        if self.table.len() <= CACHED_PLACES {
            return;
        }
        if now == 0 {
            hashes.iter().take(2 * AHEAD).for_each(|&hash| self.fetch_places(hash));
        }
        if let Some(&hash) = hashes.get(now + 2 * AHEAD) {
            self.fetch_places(hash);
        }
        let Some(&hash) = hashes.get(now + AHEAD) else { return };
        let (start, len) = match self.width {
            Some(width) => (self.likely_id(hash) * width, width),
            None => {
                prefetch_index(&self.spans, self.likely_id(hash));
                let nearer = self.spans.get(self.likely_id(hashes[now + AHEAD / 2]));
                nearer.map_or((0, 0), |&(start, len)| (start, len as usize))
            }
        };
        prefetch_index(&self.bytes, start);
        prefetch_index(&self.bytes, start + len.saturating_sub(1));
    }

    #[inline]
    pub fn find(&self, key: &[u8]) -> Option<u32> {
        self.find_hashed(self.hash(key), key)
    }

    #[inline(always)]
    pub fn intern(&mut self, key: &[u8]) -> u32 {
        let hash = self.hash(key);
        self.find_hashed(hash, key).unwrap_or_else(|| self.insert(hash, key))
    }

    pub fn find_all(&self, keys: &Rows) -> Vec<Option<u32>> {
        with_keys!(self.find_each, keys)
    }

    #[inline(never)]
    fn find_each<'k>(
        &self,
        keys: impl ExactSizeIterator<Item = &'k [u8]> + Clone,
    ) -> Vec<Option<u32>> {
        let hashes = self.hashes(keys.clone());
        let mut ids = vec![None; hashes.len()];
        for (at, key) in keys.enumerate() {
            self.fetch_ahead(&hashes, at);
            ids[at] = self.find_hashed(hashes[at], key);
        }
        ids
    }

    pub fn intern_all(&mut self, keys: &Rows) -> Vec<u32> {
        with_keys!(self.intern_each, keys)
    }

    #[inline(never)]
    pub fn intern_each<'k>(
        &mut self,
        keys: impl ExactSizeIterator<Item = &'k [u8]> + Clone,
    ) -> Vec<u32> {
        // Each hash gives way to its key's number.
        let mut ids = self.hashes(keys.clone());
        for (at, key) in keys.enumerate() {
            self.fetch_ahead(&ids, at);
            ids[at] = match self.find_hashed(ids[at], key) {
                Some(known) => known,
                None => self.insert(ids[at], key),
            };
        }
        ids
    }

    /// The newcomer gets its home, since a stream's recent keys are the ones that are looked for.
    #[inline]
    fn place(&mut self, entry: Entry) {
        let home = self.home(entry.hash);
        let mut free = home;
        while self.table[free].id != FREE.id {
            free = self.after(free);
        }
        self.table[free] = self.table[home];
        self.table[home] = entry;
    }

    #[cold]
    fn grow(&mut self) {
        let larger = vec![FREE; (2 * self.table.len()).max(8)];
        let old = std::mem::replace(&mut self.table, larger);
        old.into_iter().filter(|entry| entry.id != FREE.id).for_each(|entry| self.place(entry));
    }

    #[inline(never)]
    fn insert(&mut self, hash: u32, key: &[u8]) -> u32 {
        match self.width {
            Some(_) if self.slots == 0 => self.width = Some(key.len()),
            Some(width) if width != key.len() => {
                self.width = None;
                self.spans = (0..self.slots).map(|id| (id * width, width as u32)).collect();
                self.free.iter().for_each(|&id| self.spans[id as usize] = (0, 0));
                self.garbage = self.free.len() * width;
            }
            _ => {}
        }
        let id = self.free.pop().map_or(self.slots, |id| id as usize);
        self.slots = self.slots.max(id + 1);
        if self.width.is_none() {
            self.spans.resize(self.slots, (0, 0));
            self.spans[id] = (self.bytes.len(), key.len() as u32);
        }
        match self.width.and_then(|width| self.bytes.get_mut(id * width..(id + 1) * width)) {
            Some(place) => place.copy_from_slice(key),
            None => self.bytes.extend_from_slice(key),
        }
        if 2 * self.len() > self.table.len() {
            self.grow();
        }
        self.place(Entry { hash, id: id as u32 });
        id as u32
    }

    pub fn remove(&mut self, id: u32) {
        let mut hole = self.home(self.hash(self.key(id)));
        while self.table[hole].id != id {
            if self.table[hole].id == FREE.id {
                return;
            }
            hole = self.after(hole);
        }
        // Each later entry of the run moves back into the hole, unless that is before its home.
        let (mut at, mask) = (self.after(hole), self.table.len() - 1);
        while self.table[at].id != FREE.id {
            if at.wrapping_sub(self.home(self.table[at].hash)) & mask
                >= at.wrapping_sub(hole) & mask
            {
                (self.table[hole], hole) = (self.table[at], at);
            }
            at = self.after(at);
        }
        self.table[hole] = FREE;
        self.free.push(id);
        let Some(span) = self.spans.get_mut(id as usize) else { return };
        self.garbage += std::mem::take(span).1 as usize;
        if self.garbage > self.bytes.len() / 2 + self.spans.len() {
            let old = std::mem::take(&mut self.bytes);
            for (start, len) in &mut self.spans {
                let key = &old[*start..*start + *len as usize];
                *start = self.bytes.len();
                self.bytes.extend_from_slice(key);
            }
            self.garbage = 0;
        }
    }
}

/// Equality without a call of `memcmp`, for keys of up to three numbers: two loads cover each.
#[inline(always)]
fn same(a: &[u8], b: &[u8]) -> bool {
    fn ends<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        a.first_chunk::<N>() == b.first_chunk() && a.last_chunk::<N>() == b.last_chunk()
    }
    match a.len() {
        len if len != b.len() => false,
        8..=16 => ends::<8>(a, b),
        17..=32 => ends::<16>(a, b),
        _ => a == b,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_of_one_length_and_then_of_many_come_and_go() {
        let (mut keys, mut held) = (Keys::default(), std::collections::BTreeMap::new());
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..50_000 {
            let key = vec![random.u8(..50); if round < 1000 { 9 } else { random.usize(..40) }];
            assert_eq!(keys.find(&key), held.get(&key).copied());
            match held.remove(&key) {
                Some(id) => keys.remove(id),
                None => _ = held.insert(key.clone(), keys.intern(&key)),
            }
        }
        assert!(held.iter().all(|(key, &id)| keys.key(id) == key));
        assert!(keys.slots() <= 2000 && keys.bytes.len() < 60_000);
    }

    #[test]
    fn a_table_beyond_the_cache_finds_keys_by_the_batch() {
        for padding in [|_| 9, |number| 9 + number % 7] {
            let batch = |numbers: std::ops::Range<usize>| {
                let mut rows = Rows::default();
                for number in numbers {
                    rows.push(format!("{number:0width$}", width = padding(number)).as_bytes());
                }
                rows
            };
            let (mut keys, count) = (Keys::default(), 2 * CACHED_PLACES);
            assert!(keys.intern_all(&batch(0..count)).into_iter().eq(0..count as u32));
            for numbers in [0..0, 5..6, count - 3000..count + 3000] {
                let wanted = numbers.clone().map(|it| (it < count).then_some(it as u32));
                assert!(keys.find_all(&batch(numbers)).into_iter().eq(wanted));
            }
        }
    }
}
