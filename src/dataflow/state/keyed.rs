//! A state for each key, with its timers and its time to live.

use std::ops::{Index, IndexMut};

use prefetch_index::prefetch_index;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::cached::{Cached, Memory};
use super::{Keys, Timers, fetch_all};
use crate::dataflow::saved::{decode, encode, take_decoded};
use crate::error::Result;
use crate::plan::Ttl;
use crate::types::Rows;

/// A state for each key, indexed by the key's number. A number holds for one epoch. Before an operator asks for
/// keys, it must [load](Cached::load) them.
pub(in crate::dataflow) type Keyed<S, C = Plain> = Cached<Slots<S, C>>;

/// How a key's state becomes bytes and back. It owns whatever the states refer to.
pub(in crate::dataflow) trait Codec<S> {
    fn encode(&self, state: &S, out: &mut Vec<u8>) -> Result<()>;

    fn decode(&mut self, bytes: &[u8]) -> Result<S>;

    /// Called when all states have left memory.
    fn clear(&mut self) {}

    /// Reads a word of what a state refers to, for [`fetch_all`].
    fn peek(&self, _state: &S) -> i64 {
        0
    }

    /// The time of each of the key's timers.
    fn timers(&self, _state: &S) -> [Option<i64>; 2] {
        [None; 2]
    }

    /// Whether a TTL must spare the key for now.
    fn is_busy(&self, _state: &S) -> bool {
        false
    }
}

/// For states that are whole by themselves, and have no timers.
#[derive(Default)]
pub(in crate::dataflow) struct Plain;

impl<S: Serialize + DeserializeOwned> Codec<S> for Plain {
    fn encode(&self, state: &S, out: &mut Vec<u8>) -> Result<()> {
        encode(state, out)
    }

    fn decode(&mut self, bytes: &[u8]) -> Result<S> {
        decode(bytes)
    }
}

/// The part of a [`Keyed`] that is in memory.
pub(in crate::dataflow) struct Slots<S, C> {
    pub keys: Keys,
    states: Vec<S>,
    pub codec: C,
    /// They must agree with [`Codec::timers`] whenever an epoch has closed.
    pub timers: [Timers; 2],
    ttl: Ttl,
    expiry: Timers,
}

impl<S: Default, C: Codec<S>> Slots<S, C> {
    #[inline]
    fn intern(&mut self, key: &[u8]) -> u32 {
        let id = self.keys.intern(key);
        if id as usize == self.states.len() {
            self.states.push(S::default());
        }
        id
    }

    #[inline]
    fn renew(&mut self, id: u32, now: i64) {
        if let Some(ttl) = self.ttl {
            self.expiry.set(id, now.saturating_add(ttl));
        }
    }

    /// Sets a key's timers as its state has them.
    #[inline]
    pub fn set_timers(&mut self, id: u32) {
        for (timers, time) in
            self.timers.iter_mut().zip(self.codec.timers(&self.states[id as usize]))
        {
            timers.set_or_cancel(id, time);
        }
    }
}

impl<S: Default, C: Codec<S>> Memory for Slots<S, C> {
    fn keys(&self) -> &Keys {
        &self.keys
    }

    fn ttl(&self) -> Ttl {
        self.ttl
    }

    fn prefetch(&self, ids: &[u32]) {
        fetch_all(ids.iter().map(|&id| self.codec.peek(&self.states[id as usize])));
    }

    fn encode(&self, id: u32, out: &mut Vec<u8>) -> Result<Option<i64>> {
        let (state, expiry) = (&self.states[id as usize], self.expiry.due(id));
        encode(&expiry, out)?;
        self.codec.encode(state, out)?;
        Ok(if self.codec.is_busy(state) { None } else { expiry })
    }

    fn decode(&mut self, key: &[u8], mut value: &[u8]) -> Result<u32> {
        let expiry = take_decoded(&mut value)?;
        let state = self.codec.decode(value)?;
        let id = self.intern(key);
        self.states[id as usize] = state;
        self.expiry.set_or_cancel(id, expiry);
        self.set_timers(id);
        Ok(id)
    }

    fn clear(&mut self) {
        (self.keys, self.states, self.timers, self.expiry) = Default::default();
        self.codec.clear();
    }

    fn timers(&self, id: u32) -> [Option<i64>; 2] {
        self.codec.timers(&self.states[id as usize])
    }

    fn with_timer_until(&self, kind: usize, time: i64) -> Vec<u32> {
        self.timers[kind].until(time).collect()
    }
}

impl<S: Default + Serialize + DeserializeOwned> Keyed<S> {
    pub fn new(ttl: Ttl) -> Self {
        Keyed::with_codec(Plain, ttl)
    }
}

impl<S: Default, C: Codec<S>> Keyed<S, C> {
    pub fn with_codec(codec: C, ttl: Ttl) -> Self {
        let (keys, states, timers, expiry) = Default::default();
        Cached::around(Slots { keys, states, codec, timers, ttl, expiry })
    }

    /// The number of a key whose state is about to change at processing time `now`.
    #[inline]
    pub fn touch(&mut self, key: &[u8], now: i64) -> u32 {
        let id = self.memory.intern(key);
        self.memory.renew(id, now);
        self.disk.note_change(id);
        id
    }

    /// Loads and [touches](Self::touch) many keys, of which none may be removed while the numbers are in use.
    pub fn touch_all(&mut self, keys: &Rows, now: i64) -> Result<Vec<u32>> {
        self.load(keys)?;
        let memory = &mut self.memory;
        let ids = memory.keys.intern_all(keys);
        memory.states.resize_with(memory.keys.slots(), S::default);
        if memory.ttl.is_some() {
            ids.iter().for_each(|&id| memory.renew(id, now));
        }
        self.disk.note_changes(&ids);
        Ok(ids)
    }

    /// Asks memory for a state that will soon be read.
    #[inline]
    pub fn prefetch_state(&self, id: u32) {
        prefetch_index(&self.memory.states, id as usize);
    }

    pub fn remove(&mut self, id: u32) -> S {
        std::mem::take(self.release(id))
    }

    /// Removes a key, and leaves its state for the next with that number. The caller must reset it.
    pub fn release(&mut self, id: u32) -> &mut S {
        let memory = &mut self.memory;
        self.disk.note_removal(id, memory.keys.key(id));
        memory.keys.remove(id);
        memory.expiry.cancel(id);
        memory.timers.iter_mut().for_each(|timers| timers.cancel(id));
        &mut memory.states[id as usize]
    }

    /// Forgets the keys that have been idle for the TTL, and gives the states of those that were in memory.
    pub fn expire(&mut self, now: i64) -> Vec<S> {
        let mut expired = Vec::new();
        while let Some(id) = self.memory.expiry.pop(now) {
            if self.codec.is_busy(&self[id]) {
                self.memory.renew(id, now);
                self.disk.note_change(id);
            } else {
                expired.push(self.remove(id));
            }
        }
        if self.ttl.is_some() {
            self.disk.values.expire(now);
        }
        expired
    }

    /// Whether a key on disk may have expired.
    pub fn has_expired_on_disk(&self, now: i64) -> bool {
        self.disk.values.earliest_cold_expiry().is_some_and(|expiry| expiry <= now)
    }

    pub fn next_expiry(&self) -> Option<i64> {
        self.expiry.next().into_iter().chain(self.disk.next_expiry()).min()
    }

    /// No timer of this kind is earlier, in memory or on disk.
    pub fn next_timer(&self, kind: usize) -> Option<i64> {
        self.timers[kind].next().into_iter().chain(self.next_cold_timer(kind)).min()
    }

    pub fn next_cold_timer(&self, kind: usize) -> Option<i64> {
        self.disk.timers[kind].table.first_cold_time()
    }

    /// The earliest timer of a kind, if it is not after `limit`. It loads few keys besides that timer's.
    pub fn earliest(&mut self, kind: usize, limit: i64) -> Result<Option<i64>> {
        loop {
            let in_memory = self.timers[kind].first(limit).map(|(time, _)| time);
            let until = in_memory.unwrap_or(limit);
            if self.wake(kind, until)? == until {
                return Ok(self.timers[kind].first(limit).map(|(time, _)| time));
            }
        }
    }

    /// Takes the earliest timer of a kind that `time` has reached, and gives its key, which is then in memory.
    #[inline]
    pub fn pop_timer(&mut self, kind: usize, time: i64) -> Result<Option<u32>> {
        while let Some(on_disk) = self.next_cold_timer(kind).filter(|&on_disk| on_disk <= time) {
            if self.timers[kind].first(on_disk.saturating_sub(1)).is_some() {
                break;
            }
            self.wake(kind, time)?;
        }
        let id = self.timers[kind].pop(time);
        if id.is_none() {
            // What checkpoints have written of the timers that have fired can go.
            self.wake(kind, time)?;
        }
        Ok(id)
    }
}

impl<S, C> Index<u32> for Keyed<S, C> {
    type Output = S;

    #[inline]
    fn index(&self, id: u32) -> &S {
        &self.memory.states[id as usize]
    }
}

impl<S, C> IndexMut<u32> for Keyed<S, C> {
    #[inline]
    fn index_mut(&mut self, id: u32) -> &mut S {
        self.disk.note_change(id);
        &mut self.memory.states[id as usize]
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::dataflow::disk::Disk;
    use crate::dataflow::hash::owned_hashes;
    use crate::dataflow::state::Container;

    #[test]
    fn expired_keys_leave_nothing_behind() {
        let mut keyed = Keyed::<u8>::new(Some(10));
        for now in 0..100_000_i64 {
            keyed.expire(now);
            let id = keyed.touch(&now.to_le_bytes(), now);
            assert_eq!(keyed.keys.key(id), now.to_le_bytes());
            assert_eq!(keyed.keys.find(&(now - 9).to_le_bytes()).is_some(), now >= 9);
            assert_eq!(keyed.keys.find(&(now - 10).to_le_bytes()), None);
        }
        assert!(keyed.keys.slots() <= 10);
    }

    /// A state is the time of its timer.
    struct Alarm;

    impl Codec<i64> for Alarm {
        fn encode(&self, state: &i64, out: &mut Vec<u8>) -> Result<()> {
            encode(state, out)
        }

        fn decode(&mut self, bytes: &[u8]) -> Result<i64> {
            decode(bytes)
        }

        fn timers(&self, state: &i64) -> [Option<i64>; 2] {
            [Some(*state), None]
        }
    }

    fn on_disk(ttl: Ttl) -> Keyed<i64, Alarm> {
        let mut keyed = Keyed::with_codec(Alarm, ttl);
        keyed.disk.tables().for_each(|table| table.attach(&Disk::new(None), owned_hashes(0, 1)));
        keyed
    }

    #[test]
    fn a_timer_that_moves_or_stays_has_one_entry_and_only_the_earliest_are_loaded() {
        let mut keyed = on_disk(None);
        for round in 0..6 {
            for key in 0..20_000_i64 {
                let id = keyed.touch(&key.to_le_bytes(), 0);
                keyed[id] = key + round / 3;
                keyed.set_timers(id);
            }
            keyed.write_changes().unwrap();
        }
        keyed.spill().unwrap();
        assert_eq!(keyed.disk.timers[0].table.cold_entries(), 20_000);
        assert_eq!(keyed.earliest(0, i64::MAX).unwrap(), Some(1));
        assert!(keyed.keys.len() <= 5000);
    }

    #[test]
    fn keys_change_expire_and_wake_alike_in_memory_and_on_disk() {
        const TTL: i64 = 30;
        let (mut keyed, mut random) = (on_disk(Some(TTL)), fastrand::Rng::with_seed(1));
        // Each key's timer and expiry.
        let mut model = BTreeMap::<u8, (i64, i64)>::new();
        for now in 0..3000 {
            keyed.expire(now);
            model.retain(|_, (_, expiry)| *expiry > now);
            for _ in 0..random.usize(..6) {
                let (key, mut keys) = (random.u8(..100), Rows::default());
                keys.push(&[key]);
                let id = keyed.touch_all(&keys, now).unwrap()[0];
                assert_eq!(keyed[id], model.remove(&key).map_or(0, |(timer, _)| timer));
                if random.u8(..4) == 0 {
                    keyed.remove(id);
                } else {
                    keyed[id] = now + random.i64(1..50);
                    keyed.set_timers(id);
                    model.insert(key, (keyed[id], now + TTL));
                }
            }
            let earliest = model.values().map(|(timer, _)| *timer).min();
            if now % 7 == 0 {
                assert_eq!(
                    keyed.earliest(0, now + 5).unwrap(),
                    earliest.filter(|&it| it <= now + 5)
                );
            }
            while let Some(id) = keyed.pop_timer(0, now).unwrap() {
                assert_eq!(model.remove(&keyed.keys.key(id)[0]).map(|(timer, _)| timer), Some(now));
                keyed.remove(id);
            }
            assert!(model.values().all(|(timer, _)| *timer > now));
            match random.u8(..10) {
                0 => keyed.spill().unwrap(),
                1 | 2 => keyed.write_changes().unwrap(),
                _ => keyed.tables(&mut |table| table.tidy()).unwrap(),
            }
        }
        let mut left = BTreeMap::new();
        while let Some(ids) = keyed.next_portion().unwrap() {
            left.extend(ids.into_iter().map(|id| (keyed.keys.key(id)[0], keyed[id])));
        }
        assert!(left.into_iter().eq(model.into_iter().map(|(key, (timer, _))| (key, timer))));
        assert_eq!(keyed.held(), 0);
    }
}
