//! A Bloom filter of the hashes in a segment.
//!
//! All the bits of a hash are in one word, and the words are in the order of the hashes. So a lookup waits for memory
//! once, and a segment that is written in order fills its filter from front to back.

use std::ops::Range;

use crate::dataflow::hash::GOLDEN;

/// With this many, about one absent hash in fifty passes.
const BITS_PER_HASH: u64 = 10;

pub(super) struct Filter {
    /// Without any, every hash passes.
    pub words: Vec<u64>,
    /// The least of the hashes' high halves, and what spreads their range over all 64 bits.
    first: u64,
    scale: u64,
}

impl Filter {
    /// `range` has the high halves of the hashes.
    pub fn new(words: Vec<u64>, range: &Range<u64>) -> Filter {
        let scale = u64::MAX / range.end.saturating_sub(range.start).max(1);
        Filter { words, first: range.start, scale }
    }

    /// Its size is a small number times a power of two, so that it can [shrink](Self::shrink_to).
    pub fn with_room(hashes: u64, range: &Range<u64>) -> Filter {
        let words = words_for(hashes);
        Filter::new(vec![0; words.next_multiple_of((words / 16).next_power_of_two())], range)
    }

    /// Halves it for as long as it keeps room for this many hashes. A merge cannot know beforehand how many cancel.
    pub fn shrink_to(&mut self, hashes: u64) {
        while self.words.len().is_multiple_of(2) && self.words.len() / 2 >= words_for(hashes).max(1)
        {
            self.words = self.words.chunks(2).map(|pair| pair[0] | pair[1]).collect();
        }
    }

    #[inline]
    fn word_of(&self, hash: u64) -> usize {
        let fraction = (hash >> 32).wrapping_sub(self.first).wrapping_mul(self.scale) >> 32;
        (fraction.wrapping_mul(self.words.len() as u64) >> 32) as usize
    }

    #[inline]
    pub fn add(&mut self, hash: u64) {
        let word = self.word_of(hash);
        if let Some(word) = self.words.get_mut(word) {
            *word |= bits_of(hash);
        }
    }

    #[inline]
    pub fn may_have(&self, hash: u64) -> bool {
        let bits = bits_of(hash);
        self.words.get(self.word_of(hash)).is_none_or(|word| word & bits == bits)
    }
}

fn words_for(hashes: u64) -> usize {
    (hashes * BITS_PER_HASH).div_ceil(64) as usize
}

#[inline]
fn bits_of(hash: u64) -> u64 {
    let mixed = hash.wrapping_mul(GOLDEN);
    let bit = |shift: u32| 1_u64 << (mixed >> shift & 63);
    bit(58) | bit(52) | bit(46) | bit(40) | bit(34)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passes_what_was_added_and_little_else() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut hash = || random.u64(1 << 62..1 << 63);
        let mut filter = Filter::with_room(100_000, &(1 << 30..1 << 31));
        let added: Vec<_> = (0..10_000).map(|_| hash()).collect();
        added.iter().for_each(|&hash| filter.add(hash));
        filter.shrink_to(10_000);
        assert!(filter.words.len() < 2 * words_for(10_000));
        assert!(added.iter().all(|&hash| filter.may_have(hash)));
        assert!((0..10_000).filter(|_| filter.may_have(hash())).count() < 300);
    }
}
