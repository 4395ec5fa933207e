//! Hash tables from packed keys to dense numbers, and to state.

use std::hash::BuildHasher;
use std::ops::{Index, IndexMut};

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Timers;
use crate::dataflow::saved::{Restoring, Saving};
use crate::error::Result;
use crate::plan::Ttl;

/// Numbers keys in the order of their arrival, and uses the numbers of removed ones again. Nothing
/// reads the table in its own order, so its random seed never shows.
#[derive(Default)]
pub(in crate::dataflow) struct Keys {
    /// Each with 32 bits of its hash, so that growing reads no key.
    table: HashTable<(u32, u32)>,
    hasher: RandomState,
    /// Where each key lies in `bytes`.
    spans: Vec<(usize, u32)>,
    bytes: Vec<u8>,
    free: Vec<u32>,
    /// How many of the bytes belong to removed keys.
    garbage: usize,
}

/// The table takes its bucket from the low bits of a hash, and its tag from the high ones.
#[inline]
fn spread(hash: u32) -> u64 {
    u64::from(hash).wrapping_mul(0x9E37_79B9_7F4A_7C15)
}

impl Keys {
    pub fn with_capacity(capacity: usize) -> Self {
        Keys {
            table: HashTable::with_capacity(capacity),
            spans: Vec::with_capacity(capacity),
            ..Keys::default()
        }
    }

    pub fn len(&self) -> usize {
        self.table.len()
    }

    /// One more than the greatest number given so far.
    pub fn slots(&self) -> usize {
        self.spans.len()
    }

    /// The numbers that are in use, in order.
    pub fn ids(&self) -> impl Iterator<Item = u32> {
        let mut is_used = vec![true; self.slots()];
        self.free.iter().for_each(|&id| is_used[id as usize] = false);
        (0..self.slots() as u32).filter(move |&id| is_used[id as usize])
    }

    #[inline]
    pub fn key(&self, id: u32) -> &[u8] {
        let (start, len) = self.spans[id as usize];
        &self.bytes[start..start + len as usize]
    }

    #[inline]
    pub fn find(&self, key: &[u8]) -> Option<u32> {
        let hash = self.hasher.hash_one(key) as u32;
        self.table
            .find(spread(hash), |&(other, id)| other == hash && same(self.key(id), key))
            .map(|entry| entry.1)
    }

    #[inline]
    pub fn intern(&mut self, key: &[u8]) -> u32 {
        let Keys { table, hasher, spans, bytes, free, .. } = self;
        let hash = hasher.hash_one(key) as u32;
        let is_key = |&(other, id): &(u32, u32)| {
            other == hash && {
                let (start, len) = spans[id as usize];
                same(&bytes[start..start + len as usize], key)
            }
        };
        match table.entry(spread(hash), is_key, |entry| spread(entry.0)) {
            Entry::Occupied(entry) => entry.get().1,
            Entry::Vacant(entry) => {
                let span = (bytes.len(), key.len() as u32);
                bytes.extend_from_slice(key);
                let id = free.pop().unwrap_or(spans.len() as u32);
                match spans.get_mut(id as usize) {
                    Some(slot) => *slot = span,
                    None => spans.push(span),
                }
                entry.insert((hash, id));
                id
            }
        }
    }

    pub fn remove(&mut self, id: u32) {
        let hash = self.hasher.hash_one(self.key(id)) as u32;
        let Ok(entry) = self.table.find_entry(spread(hash), |entry| entry.1 == id) else { return };
        entry.remove();
        self.free.push(id);
        self.garbage += std::mem::take(&mut self.spans[id as usize]).1 as usize;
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

/// A state for each key, indexed by the key's number, which a TTL may take away again.
pub(in crate::dataflow) struct Keyed<S> {
    pub keys: Keys,
    states: Vec<S>,
    ttl: Ttl,
    expiry: Timers,
}

impl<S: Default> Keyed<S> {
    pub fn new(ttl: Ttl) -> Self {
        Keyed { keys: Keys::default(), states: Vec::new(), ttl, expiry: Timers::default() }
    }

    /// The number of a key whose state is about to change at processing time `now`.
    #[inline]
    pub fn touch(&mut self, key: &[u8], now: i64) -> u32 {
        let id = self.keys.intern(key);
        if id as usize == self.states.len() {
            self.states.push(S::default());
        }
        self.renew(id, now);
        id
    }

    #[inline]
    fn renew(&mut self, id: u32, now: i64) {
        if let Some(ttl) = self.ttl {
            self.expiry.set(id, now.saturating_add(ttl));
        }
    }

    pub fn remove(&mut self, id: u32) -> S {
        self.keys.remove(id);
        self.expiry.cancel(id);
        std::mem::take(&mut self.states[id as usize])
    }

    /// Removes the keys that have been idle for the TTL, unless `is_busy`, and gives their numbers.
    pub fn expire(&mut self, now: i64, is_busy: impl Fn(&S) -> bool) -> Vec<u32> {
        let mut expired = Vec::new();
        while let Some(id) = self.expiry.pop(now) {
            if is_busy(&self[id]) {
                self.renew(id, now);
            } else {
                self.remove(id);
                expired.push(id);
            }
        }
        expired
    }

    pub fn next_expiry(&self) -> Option<i64> {
        self.expiry.next()
    }

    /// Saves what `value` makes of each key's state.
    pub fn save<'a, T: Serialize>(
        &'a self,
        out: &mut Saving,
        table: u8,
        mut value: impl FnMut(u32, &'a S) -> T,
    ) {
        for id in self.keys.ids() {
            out.entry(table, self.keys.key(id), &(self.expiry.due(id), value(id, &self[id])));
        }
    }

    /// `state` makes a key's state of that again.
    pub fn restore<T: DeserializeOwned>(
        &mut self,
        from: &Restoring,
        table: u8,
        mut state: impl FnMut(u32, T) -> S,
    ) -> Result<()> {
        from.entries(table, |key, (expiry, value)| {
            let id = self.touch(key, 0);
            self.expiry.set_or_cancel(id, expiry);
            self[id] = state(id, value);
            Ok(())
        })
    }
}

impl<S> Index<u32> for Keyed<S> {
    type Output = S;

    #[inline]
    fn index(&self, id: u32) -> &S {
        &self.states[id as usize]
    }
}

impl<S> IndexMut<u32> for Keyed<S> {
    #[inline]
    fn index_mut(&mut self, id: u32) -> &mut S {
        &mut self.states[id as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expired_keys_leave_nothing_behind() {
        let mut keyed = Keyed::<u8>::new(Some(10));
        for now in 0..100_000_i64 {
            keyed.expire(now, |_| false);
            let id = keyed.touch(&now.to_le_bytes(), now);
            assert_eq!(keyed.keys.key(id), now.to_le_bytes());
            assert_eq!(keyed.keys.find(&(now - 9).to_le_bytes()).is_some(), now >= 9);
            assert_eq!(keyed.keys.find(&(now - 10).to_le_bytes()), None);
        }
        assert!(keyed.keys.slots() <= 10 && keyed.keys.bytes.len() < 300);
    }
}
