//! The greatest of some integers, which may be retracted.
//!
//! Changes go onto a heap as they come, since that touches little but its end. A retraction meets its value only
//! when both reach the top, or when the heap is tidied.

use std::collections::{BTreeMap, BinaryHeap};

use prefetch_index::prefetch_index;

use crate::types::add_count;

#[derive(Clone, Default)]
pub(super) struct Greatest {
    /// Its top is the greatest value whose count is positive.
    changes: BinaryHeap<Change>,
    /// That value, where it can be read without a look at the heap.
    value: Option<i64>,
    /// The negative counts of values that were retracted before they came, and that would have been on top.
    debts: BTreeMap<i64, i64>,
    /// How many there have been since the heap was tidied.
    retractions: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Change {
    value: i64,
    weight: i64,
}

impl Greatest {
    pub fn value(&self) -> Option<i64> {
        self.value
    }

    #[inline]
    pub fn add(&mut self, value: i64, weight: i64) {
        self.changes.push(Change { value, weight });
        if Some(value) >= self.value {
            self.find_value();
        }
        if weight <= 0 {
            self.retractions += 1;
        }
        // Equal values must be added up now and then too, so a heap that is about to grow is tidied as well.
        let is_full = self.changes.len() == self.changes.capacity() && self.changes.len() >= 64;
        if is_full || 3 * self.retractions > self.changes.len() + 16 {
            self.tidy();
        }
    }

    /// Adds up the changes at the top, until a value is left there.
    fn find_value(&mut self) {
        self.value = None;
        while let Some(mut top) = self.changes.pop() {
            top.weight += self.debts.remove(&top.value).unwrap_or(0);
            while self.changes.peek().is_some_and(|next| next.value == top.value) {
                top.weight += self.changes.pop().map_or(0, |next| next.weight);
            }
            if top.weight > 0 {
                self.value = Some(top.value);
                return self.changes.push(top);
            } else if top.weight < 0 {
                self.debts.insert(top.value, top.weight);
            }
        }
    }

    /// Leaves one change for each value, and room for half as many again.
    fn tidy(&mut self) {
        let mut changes = std::mem::take(&mut self.changes).into_vec();
        changes.sort_unstable_by_key(|change| std::cmp::Reverse(change.value));
        changes.dedup_by(|later, first| {
            let is_same = later.value == first.value;
            if is_same {
                first.weight += later.weight;
            }
            is_same
        });
        changes.retain_mut(|change| {
            change.weight += self.debts.remove(&change.value).unwrap_or(0);
            change.weight != 0
        });
        changes.shrink_to(2 * changes.len() + 8);
        changes.reserve_exact(changes.len() / 2);
        (self.changes, self.retractions) = (changes.into(), 0);
    }

    /// Each value whose count is not 0, with that count.
    pub fn counts(&self) -> BTreeMap<i64, i64> {
        let mut counts = self.debts.clone();
        for change in &self.changes {
            add_count(&mut counts, change.value, change.weight);
        }
        counts
    }

    /// Asks memory for what the next change will touch: the end of the heap, and its parent.
    #[inline]
    pub fn prefetch_end(&self) {
        prefetch_index(self.changes.as_slice(), self.changes.len());
        prefetch_index(self.changes.as_slice(), self.changes.len() / 2);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn follows_changes_in_any_order_and_stays_small() {
        let mut random = fastrand::Rng::with_seed(1);
        for values in [3, 200] {
            let (mut greatest, mut counts) = (Greatest::default(), BTreeMap::new());
            for _ in 0..20_000 {
                let (value, weight) = (random.i64(0..values), random.i64(-1..=1));
                greatest.add(value, weight);
                add_count(&mut counts, value, weight);
                let present = counts.iter().rfind(|(_, count)| **count > 0);
                assert_eq!(greatest.value(), present.map(|(value, _)| *value));
                assert!(greatest.changes.len() < 64 + 3 * values as usize);
            }
            assert_eq!(greatest.counts(), counts);
        }
    }
}
