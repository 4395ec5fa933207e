//! A filter of a chunk's keys, which also says where each is.

use std::ops::Range;

/// The range of a chunk's hashes is cut into equal slots, of which about one in eight is taken. So the one bit
/// of its slot turns away most keys that are absent, and a key that is present is among the few rows of one word.
pub(super) struct KeyIndex {
    first_hash: u64,
    /// The number of a hash's slot is its distance from the first, shifted by this.
    shift: u32,
    /// A bit for each slot.
    words: Vec<u64>,
    /// For each word, and after the last, the first row that is not in an earlier one.
    starts: Vec<u32>,
}

impl KeyIndex {
    /// `hashes` ascend, and there is at least one.
    pub fn new(hashes: &[u64]) -> KeyIndex {
        let (first_hash, range) = (hashes[0], hashes[hashes.len() - 1] - hashes[0]);
        let slot_bits = (16 * hashes.len()).ilog2();
        let shift = (u64::BITS - range.leading_zeros()).saturating_sub(slot_bits);
        let mut words = vec![0; (range >> shift) as usize / 64 + 1];
        let mut starts = vec![0; words.len() + 1];
        for hash in hashes {
            let slot = ((hash - first_hash) >> shift) as usize;
            words[slot / 64] |= 1 << (slot % 64);
            starts[slot / 64 + 1] += 1;
        }
        for word in 0..words.len() {
            starts[word + 1] += starts[word];
        }
        KeyIndex { first_hash, shift, words, starts }
    }

    #[inline]
    fn slot(&self, hash: u64) -> usize {
        (hash.wrapping_sub(self.first_hash) >> self.shift) as usize
    }

    /// False for most hashes that are absent, and for none that is present.
    #[inline]
    pub fn may_have(&self, hash: u64) -> bool {
        let slot = self.slot(hash);
        self.words.get(slot / 64).is_some_and(|word| word >> (slot % 64) & 1 == 1)
    }

    /// The rows among which a hash would be that it [may have](Self::may_have).
    #[inline]
    pub fn rows_near(&self, hash: u64) -> Range<usize> {
        let word = self.slot(hash) / 64;
        self.starts[word] as usize..self.starts[word + 1] as usize
    }
}

/// The first of the `near` rows that has this hash.
#[inline]
pub(super) fn find_among(hashes: &[u64], near: Range<usize>, hash: u64) -> Option<usize> {
    // Spares the search among the many rows of a hot key.
    if hashes[near.start] == hash {
        return Some(near.start);
    }
    let row = near.start + hashes[near].partition_point(|&other| other < hash);
    if hashes.get(row) == Some(&hash) { Some(row) } else { None }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_first_row_of_each_hash_and_no_other() {
        let mut random = fastrand::Rng::with_seed(1);
        for (rows, greatest) in [(1, 9), (50, 20), (3000, 5000), (3000, u64::MAX)] {
            let mut hashes: Vec<_> = (0..rows).map(|_| random.u64(..=greatest)).collect();
            hashes.sort_unstable();
            let index = KeyIndex::new(&hashes);
            let near = hashes.iter().flat_map(|&it| [it.wrapping_sub(1), it, it.wrapping_add(1)]);
            for hash in near.chain([0, u64::MAX]) {
                let mut found = None;
                if index.may_have(hash) {
                    found = find_among(&hashes, index.rows_near(hash), hash);
                }
                assert_eq!(found, hashes.iter().position(|&it| it == hash));
            }
        }
    }
}
