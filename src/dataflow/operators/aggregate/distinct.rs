//! COUNT(DISTINCT) of what is stored as an integer, on insert-only input.
//!
//! Calls that count the same value under different FILTERs share one set for each group, in which a
//! value has a bit for each call that has seen it. The sets are not hashbrown's, since here the slots
//! of a whole batch are fetched from memory together, before any is needed.

use std::borrow::Cow;
use std::hash::BuildHasher;

use foldhash::fast::RandomState;

use crate::dataflow::hash::{GOLDEN, fold};
use crate::types::Column;

pub(super) const MOST_CALLS: usize = u32::BITS as usize;

pub(super) struct DistinctSets {
    /// The numbers of its calls among those of the aggregation.
    pub calls: Vec<usize>,
    sets: Vec<Set>,
    /// For each group and call.
    counts: Vec<u32>,
    seed: u64,
}

/// Open addressing, over a power of two of slots.
#[derive(Default)]
struct Set {
    slots: Box<[Slot]>,
    len: usize,
}

/// It is free if no call has seen it.
#[derive(Clone, Copy, Default)]
#[repr(C, packed(4))]
struct Slot {
    value: i64,
    seen_by: u32,
}

#[inline(always)]
fn hash(value: i64, seed: u64) -> usize {
    (fold(value as u64 ^ seed, GOLDEN).wrapping_mul(0xD6E8_FEB8_6659_FD93) >> 32) as usize
}

impl Set {
    /// The slot of a value, which is free if it is new. That is its first, to which it has been moved:
    /// a value that has just come is likely to come again.
    #[inline(always)]
    fn slot(&mut self, value: i64, seed: u64) -> &mut Slot {
        let mask = self.slots.len() - 1;
        let first = hash(value, seed) & mask;
        let mut at = first;
        while (self.slots[at].seen_by != 0) & ({ self.slots[at].value } != value) {
            at = (at + 1) & mask;
        }
        self.slots.swap(first, at);
        &mut self.slots[first]
    }

    #[cold]
    fn grow(&mut self, seed: u64) {
        let larger = vec![Slot::default(); (2 * self.slots.len()).max(4)].into();
        for old in std::mem::replace(&mut self.slots, larger).iter().filter(|it| it.seen_by != 0) {
            *self.slot(old.value, seed) = *old;
        }
    }
}

impl DistinctSets {
    pub fn new(calls: Vec<usize>) -> Self {
        let seed = RandomState::default().hash_one(0);
        DistinctSets { calls, sets: Vec::new(), counts: Vec::new(), seed }
    }

    pub fn grow(&mut self, groups: usize) {
        self.sets.resize_with(groups, Set::default);
        self.counts.resize(groups * self.calls.len(), 0);
    }

    pub fn reset(&mut self, group: usize) {
        self.sets[group] = Set::default();
        self.counts[group * self.calls.len()..][..self.calls.len()].fill(0);
    }

    /// `member` is a place in `calls`.
    pub fn count(&self, group: usize, member: usize) -> i64 {
        self.counts[group * self.calls.len() + member].into()
    }

    pub fn values(&self, group: usize, member: usize) -> Vec<i64> {
        let seen = self.sets[group].slots.iter().filter(|slot| slot.seen_by >> member & 1 == 1);
        seen.map(|slot| slot.value).collect()
    }

    #[inline(always)]
    pub fn insert(&mut self, group: usize, value: i64, seen_by: u32) {
        let set = &mut self.sets[group];
        if 8 * set.len >= 5 * set.slots.len() {
            set.grow(self.seed);
        }
        let slot = set.slot(value, self.seed);
        let (before, mut new) = (slot.seen_by, seen_by & !slot.seen_by);
        *slot = Slot { value, seen_by: before | seen_by };
        set.len += usize::from(before == 0);
        while new != 0 {
            self.counts[group * self.calls.len() + new.trailing_zeros() as usize] += 1;
            new &= new - 1;
        }
    }

    /// Adds each row of the aggregation's `inputs` to its group.
    pub fn add(&mut self, inputs: &[Column], groups: &[u32]) {
        let (values, seen_by) = self.seen(inputs, groups.len());
        let mut left = [0; 256];
        for start in (0..groups.len()).step_by(left.len()) {
            // Without a branch, so that the loads overlap: which rows does their first slot not cover?
            let mut count = 0;
            for row in start..groups.len().min(start + left.len()) {
                let slots = &self.sets[groups[row] as usize].slots;
                let at = hash(values[row], self.seed) & slots.len().wrapping_sub(1);
                let slot = slots.get(at).copied().unwrap_or_default();
                let covered = if { slot.value } == values[row] { slot.seen_by } else { 0 };
                left[count % 256] = row;
                count += usize::from(seen_by[row] & !covered != 0);
            }
            for &row in &left[..count] {
                self.insert(groups[row] as usize, values[row], seen_by[row]);
            }
        }
    }

    /// Each row's value, and the calls that see it.
    fn seen<'a>(&self, inputs: &'a [Column], len: usize) -> (Cow<'a, [i64]>, Vec<u32>) {
        let mut values = Cow::Borrowed(inputs[self.calls[0]].ints());
        let mut seen_by = vec![0; len];
        for (member, input) in self.calls.iter().map(|&call| &inputs[call]).enumerate() {
            // A FILTER mostly leaves the values where they are, and only hides some.
            let moved = Some(input.ints()).filter(|own| !std::ptr::eq(*own, &*values));
            for (row, &value) in moved.unwrap_or_default().iter().enumerate() {
                if !input.is_null(row) {
                    values.to_mut()[row] = value;
                }
            }
            match input.nulls() {
                Some(nulls) => nulls.valid_indices().for_each(|row| seen_by[row] |= 1 << member),
                None => seen_by.iter_mut().for_each(|seen_by| *seen_by |= 1 << member),
            }
        }
        (values, seen_by)
    }

    /// Adds each group of `other` to the group that `into` gives for it.
    pub fn merge(&mut self, other: &DistinctSets, into: &[u32]) {
        for (set, &group) in other.sets.iter().zip(into) {
            for slot in set.slots.iter().filter(|slot| slot.seen_by != 0) {
                self.insert(group as usize, slot.value, slot.seen_by);
            }
        }
    }
}
