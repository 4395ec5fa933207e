//! Reads the entries of one segment, from front to back.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use super::segment::{CHECKSUM, Entry, Segment};
use crate::error::Result;

/// A cursor that goes from block to block reads twice as many each time, up to this many.
const MOST_BLOCKS_AHEAD: usize = 64;

pub(super) struct Cursor {
    segment: Arc<Segment>,
    file: Arc<File>,
    /// The blocks that have been read, and their bytes.
    loaded: Range<usize>,
    buffer: Vec<u8>,
    /// The block in hand, and where in the buffer its entries after the current one lie.
    block: usize,
    rest: Range<usize>,
    /// None before the first seek, and after the last entry.
    current: Option<Current>,
}

/// An entry, by where its key and value lie in the buffer.
struct Current {
    order: u64,
    key: Range<usize>,
    value_end: usize,
    expires: i64,
    is_removal: bool,
}

impl Cursor {
    pub fn new(segment: &Arc<Segment>) -> Result<Cursor> {
        Ok(Cursor {
            segment: Arc::clone(segment),
            file: segment.file.open()?,
            loaded: 0..0,
            buffer: Vec::new(),
            block: 0,
            rest: 0..0,
            current: None,
        })
    }

    #[inline]
    pub fn order(&self) -> Option<u64> {
        self.current.as_ref().map(|current| current.order)
    }

    #[inline]
    pub fn entry(&self) -> Option<Entry<'_>> {
        let Current { order, ref key, value_end, expires, is_removal } = *self.current.as_ref()?;
        let (key, value) = (&self.buffer[key.clone()], &self.buffer[key.end..value_end]);
        Some(Entry { order, key, value, expires, is_removal })
    }

    /// Ends it early.
    pub fn finish(&mut self) {
        self.current = None;
    }

    /// Goes on to the first entry whose order is at least `order`.
    pub fn seek(&mut self, order: u64) -> Result<()> {
        let lasts = &self.segment.index()?.lasts;
        if self.current.is_none() || lasts[self.block] < order {
            let block = self.block + first_reaching(&lasts[self.block..], order);
            self.enter(block)?;
        }
        while self.order().is_some_and(|current| current < order) {
            self.advance()?;
        }
        Ok(())
    }

    #[inline]
    pub fn advance(&mut self) -> Result<()> {
        if self.rest.is_empty() {
            return self.enter(self.block + 1);
        }
        let mut bytes = &self.buffer[self.rest.clone()];
        // The order is checked here so that no damage can make a merge write a segment that is not sorted.
        let entry = Entry::read(&mut bytes).filter(|entry| Some(entry.order) >= self.order());
        let Some(Entry { order, key, value, expires, is_removal }) = entry else {
            return Err(self.segment.damaged("cannot be decoded"));
        };
        let value_end = self.rest.end - bytes.len();
        let key_end = value_end - value.len();
        let key = key_end - key.len()..key_end;
        self.current = Some(Current { order, key, value_end, expires, is_removal });
        self.rest.start = value_end;
        Ok(())
    }

    /// Goes to the first entry of a block.
    fn enter(&mut self, block: usize) -> Result<()> {
        let index = self.segment.index()?;
        if block >= index.lasts.len() {
            self.current = None;
            return Ok(());
        }
        if !self.loaded.contains(&block) {
            let ahead = if block == self.loaded.end { 2 * self.loaded.len() } else { 1 };
            self.loaded = block..index.lasts.len().min(block + ahead.clamp(1, MOST_BLOCKS_AHEAD));
            let start = index.start_of(block);
            self.buffer.resize((index.start_of(self.loaded.end) - start) as usize, 0);
            self.segment.read(&self.file, start, &mut self.buffer)?;
        }
        let place = |block| (index.start_of(block) - index.start_of(self.loaded.start)) as usize;
        self.rest = place(block)..place(block + 1) - CHECKSUM;
        let sum = crc32fast::hash(&self.buffer[self.rest.clone()]);
        if sum.to_le_bytes() != self.buffer[self.rest.end..][..CHECKSUM] {
            return Err(self.segment.damaged("does not match its checksum"));
        }
        self.block = block;
        self.advance()
    }
}

/// The place of the first of some ascending `orders` that is at least `wanted`.
///
/// Hashes are spread evenly, so it begins where that would be and searches outwards. A binary search of a large index
/// would wait for memory at most of its steps.
fn first_reaching(orders: &[u64], wanted: u64) -> usize {
    let [first, .., last] = *orders else { return orders.partition_point(|&order| order < wanted) };
    let share = wanted.saturating_sub(first) as f64 / (last.saturating_sub(first) as f64 + 1.0);
    let guess = ((share * orders.len() as f64) as usize).min(orders.len() - 1);
    let mut reach = 8;
    loop {
        let (start, end) = (guess.saturating_sub(reach), orders.len().min(guess + reach));
        if (start == 0 || orders[start] < wanted)
            && orders.get(end).is_none_or(|&order| order >= wanted)
        {
            return start + orders[start..end].partition_point(|&order| order < wanted);
        }
        reach *= 4;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_from_a_guess_agrees_with_a_binary_one() {
        let mut random = fastrand::Rng::with_seed(1);
        for length in [0, 1, 2, 50, 3000] {
            let mut order = || random.u64(..) >> random.u8(..64);
            let mut orders: Vec<_> = (0..length).map(|_| order()).collect();
            orders.sort_unstable();
            for wanted in orders.iter().copied().chain([0, order(), order(), u64::MAX]) {
                assert_eq!(
                    first_reaching(&orders, wanted),
                    orders.partition_point(|&it| it < wanted)
                );
            }
        }
    }
}
