//! A state for each key.

use std::ops::{Index, IndexMut};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Keys, Timers};
use crate::dataflow::saved::{Restoring, Saving, misfit};
use crate::error::Result;
use crate::plan::Ttl;
use crate::types::Rows;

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

    /// [`touch`](Self::touch) for many keys, of which none may be removed while the numbers are in use.
    pub fn touch_all(&mut self, keys: &Rows, now: i64) -> Vec<u32> {
        let ids = self.keys.intern_all(keys);
        self.states.resize_with(self.keys.slots(), S::default);
        if self.ttl.is_some() {
            ids.iter().for_each(|&id| self.renew(id, now));
        }
        ids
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

    /// Removes the keys that have been idle for the TTL, unless `is_busy`, and gives their numbers
    /// and states.
    pub fn expire(&mut self, now: i64, is_busy: impl Fn(&S) -> bool) -> Vec<(u32, S)> {
        let mut expired = Vec::new();
        while let Some(id) = self.expiry.pop(now) {
            if is_busy(&self[id]) {
                self.renew(id, now);
            } else {
                expired.push((id, self.remove(id)));
            }
        }
        expired
    }

    pub fn expiry_of(&self, id: u32) -> Option<i64> {
        self.expiry.due(id)
    }

    /// The number of a key that a checkpoint holds with this expiry.
    pub fn insert(&mut self, key: &[u8], expiry: Option<i64>) -> u32 {
        let id = self.touch(key, 0);
        self.set_expiry(id, expiry);
        id
    }

    pub fn set_expiry(&mut self, id: u32, expiry: Option<i64>) {
        self.expiry.set_or_cancel(id, expiry);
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
        self.try_restore(from, table, |id, value| Some(state(id, value)))
    }

    /// Likewise, where None says that the value is not one that was saved.
    pub fn try_restore<T: DeserializeOwned>(
        &mut self,
        from: &Restoring,
        table: u8,
        mut state: impl FnMut(u32, T) -> Option<S>,
    ) -> Result<()> {
        from.entries(table, |key, (expiry, value)| {
            let id = self.insert(key, expiry);
            self[id] = state(id, value).ok_or_else(misfit)?;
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
        assert!(keyed.keys.slots() <= 10);
    }
}
