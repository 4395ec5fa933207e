//! A filter of a chunk's keys, which also says where each is.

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

    /// The first row with this hash, among the `hashes` that the index was made of.
    #[inline]
    pub fn find(&self, hashes: &[u64], hash: u64) -> Option<usize> {
        let slot = (hash.checked_sub(self.first_hash)? >> self.shift) as usize;
        if self.words.get(slot / 64)? >> (slot % 64) & 1 == 0 {
            return None;
        }
        let (start, end) = (self.starts[slot / 64] as usize, self.starts[slot / 64 + 1] as usize);
        // Spares the search among the many rows of a hot key.
        if hashes[start] == hash {
            return Some(start);
        }
        let row = start + hashes[start..end].partition_point(|&other| other < hash);
        if hashes.get(row) == Some(&hash) { Some(row) } else { None }
    }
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
                assert_eq!(index.find(&hashes, hash), hashes.iter().position(|&it| it == hash));
            }
        }
    }
}
