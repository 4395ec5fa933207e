//! A multiset of byte strings, in order.
//!
//! The rows lie one after another in small blocks. Most multisets are a single block, so a change costs one wait
//! for memory and seldom an allocation, where a tree of boxed rows costs several of each.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::ops::Bound::{Included, Unbounded};

/// A block that grows past this many bytes is split, since it is searched from its start.
const BLOCK_BYTES: usize = 1024;

/// Before each row stand its length and its count.
const LENGTH: usize = size_of::<u32>();
const HEADER: usize = LENGTH + size_of::<i64>();

#[derive(Default)]
pub(in crate::dataflow) struct SortedRows {
    /// The rows that are less than every key of `later`.
    first: Block,
    /// Each by the row that it began with when it was split off.
    later: BTreeMap<Box<[u8]>, Block>,
    len: usize,
}

#[derive(Default)]
struct Block(Vec<u8>);

impl SortedRows {
    /// The number of different rows.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Each row with its count, which is never 0.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], i64)> {
        self.first.rows().chain(self.later.values().flat_map(Block::rows))
    }

    /// A byte of each cache line of the first block, for [`fetch_all`](super::fetch_all).
    pub fn first_lines(&self) -> impl Iterator<Item = i64> {
        self.first.0.iter().step_by(64).map(|&byte| byte.into())
    }

    pub fn count(&self, row: &[u8]) -> i64 {
        let later = self.later.range::<[u8], _>((Unbounded, Included(row))).next_back();
        let block = later.map_or(&self.first, |(_, block)| block);
        block.find(row).map_or(0, |start| block.row_at(start).1)
    }

    /// Adds to the count of a row, and gives the new count.
    pub fn add(&mut self, row: &[u8], weight: i64) -> i64 {
        let (key, block) =
            match self.later.range_mut::<[u8], _>((Unbounded, Included(row))).next_back() {
                Some((key, block)) => (Some(key), block),
                None => (None, &mut self.first),
            };
        let count = block.add(row, weight);
        self.len = self.len + usize::from(count != 0) - usize::from(count != weight);
        if block.0.is_empty() {
            if let Some(key) = key.cloned() {
                self.later.remove(&key);
            }
        } else if let Some(second_half) = block.split() {
            self.later.insert(second_half.row_at(0).0.into(), second_half);
        }
        count
    }
}

impl Block {
    #[inline]
    fn row_at(&self, start: usize) -> (&[u8], i64) {
        let (length, rest) = self.0[start..].split_first_chunk().expect("a row has a length");
        let (count, rest) = rest.split_first_chunk().expect("a row has a count");
        (&rest[..u32::from_le_bytes(*length) as usize], i64::from_le_bytes(*count))
    }

    fn rows(&self) -> impl Iterator<Item = (&[u8], i64)> {
        let mut start = 0;
        std::iter::from_fn(move || {
            let (row, count) = (start < self.0.len()).then(|| self.row_at(start))?;
            start += HEADER + row.len();
            Some((row, count))
        })
    }

    /// Where a row starts, or else where it would.
    fn find(&self, wanted: &[u8]) -> Result<usize, usize> {
        let mut start = 0;
        for (row, _) in self.rows() {
            match compare(row, wanted) {
                Ordering::Less => start += HEADER + row.len(),
                Ordering::Equal => return Ok(start),
                Ordering::Greater => break,
            }
        }
        Err(start)
    }

    fn add(&mut self, row: &[u8], weight: i64) -> i64 {
        let size = HEADER + row.len();
        let (start, count) = match self.find(row) {
            Ok(start) => (start, self.row_at(start).1 + weight),
            Err(start) => {
                let end = self.0.len();
                // Doubling would leave a third of all memory unused.
                if self.0.capacity() < end + size {
                    self.0.reserve_exact(size + end / 2);
                }
                self.0.resize(end + size, 0);
                self.0.copy_within(start..end, start + size);
                self.0[start..start + LENGTH].copy_from_slice(&(row.len() as u32).to_le_bytes());
                self.0[start + HEADER..start + size].copy_from_slice(row);
                (start, weight)
            }
        };
        if count == 0 {
            self.0.drain(start..start + size);
        } else {
            self.0[start + LENGTH..start + HEADER].copy_from_slice(&count.to_le_bytes());
        }
        count
    }

    /// Gives up its later rows, if it is too large and has several.
    fn split(&mut self) -> Option<Block> {
        if self.0.len() <= BLOCK_BYTES {
            return None;
        }
        let (mut middle, mut end) = (0, 0);
        for (row, _) in self.rows() {
            end += HEADER + row.len();
            if end < self.0.len() && (middle == 0 || end <= self.0.len() / 2) {
                middle = end;
            }
        }
        (middle > 0).then(|| Block(self.0.split_off(middle)))
    }
}

/// The order of two rows. Their first 16 bytes mostly decide it, without a call of `memcmp`.
#[inline]
pub(in crate::dataflow) fn compare(a: &[u8], b: &[u8]) -> Ordering {
    match (a.first_chunk(), b.first_chunk()) {
        (Some(x), Some(y)) => {
            u128::from_be_bytes(*x).cmp(&u128::from_be_bytes(*y)).then_with(|| a.cmp(b))
        }
        _ => a.cmp(b),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::add_count;

    #[test]
    fn rows_of_any_length_come_and_go() {
        let (mut rows, mut wanted) = (SortedRows::default(), BTreeMap::new());
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let row = vec![random.u8(..100); random.choice([0, 3, 16, 40, 3000]).unwrap()];
            let weight = random.i64(-1..=1);
            assert_eq!(rows.add(&row, weight), add_count(&mut wanted, row.clone(), weight));
            assert_eq!(rows.count(&row), wanted.get(&row).copied().unwrap_or(0));
            assert_eq!(rows.len(), wanted.len());
        }
        assert!(rows.iter().eq(wanted.iter().map(|(row, count)| (&row[..], *count))));
        for (row, count) in wanted {
            rows.add(&row, -count);
        }
        assert!(rows.len() == 0 && rows.later.is_empty());
    }
}
