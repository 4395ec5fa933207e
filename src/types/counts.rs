//! A multiset in order, in which a retraction may come before its insertion.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

/// Adds to the count of `value`, which is absent while that is zero. Gives the new count.
#[inline]
pub(crate) fn add_count<T: Ord>(counts: &mut BTreeMap<T, i64>, value: T, weight: i64) -> i64 {
    match counts.entry(value) {
        Entry::Occupied(count) if *count.get() == -weight => count.remove() + weight,
        Entry::Vacant(_) if weight == 0 => 0,
        count => *count.and_modify(|count| *count += weight).or_insert(weight),
    }
}
