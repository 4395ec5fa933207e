//! Remembers what a costly search found in each text, since URLs, agents and the like come again and again.

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use crate::error::Result;

/// It forgets all when it has this many bytes or texts.
const MOST_BYTES: usize = 2 << 20;
const MOST_TEXTS: usize = 1 << 15;

/// If few texts had come again by then, it lets so many go by before it tries once more.
const PAUSE: usize = 32 * MOST_TEXTS;

#[derive(Default)]
pub(super) struct Recall {
    /// Where each text lies in `bytes`, and what was found in it.
    known: HashTable<(Range<u32>, Option<Range<u32>>)>,
    bytes: Vec<u8>,
    hasher: RandomState,
    hits: usize,
    paused: usize,
}

fn widened(range: &Range<u32>) -> Range<usize> {
    range.start as usize..range.end as usize
}

fn narrowed(range: Range<usize>) -> Range<u32> {
    range.start as u32..range.end as u32
}

impl Recall {
    /// What `search` gives for the text, which must always be the same.
    #[inline]
    pub fn search(
        &mut self,
        text: &str,
        search: impl FnOnce() -> Result<Option<Range<usize>>>,
    ) -> Result<Option<Range<usize>>> {
        if self.paused > 0 || text.len() > MOST_BYTES / 1024 {
            self.paused = self.paused.saturating_sub(1);
            return search();
        }
        let (Recall { known, bytes, hasher, .. }, text) = (&mut *self, text.as_bytes());
        let hash = hasher.hash_one(text);
        if let Some((_, found)) = known.find(hash, |(place, _)| &bytes[widened(place)] == text) {
            let found = found.as_ref().map(widened);
            self.hits += 1;
            return Ok(found);
        }
        let (found, start) = (search()?, bytes.len());
        bytes.extend_from_slice(text);
        let entry = (narrowed(start..bytes.len()), found.clone().map(narrowed));
        known.insert_unique(hash, entry, |(place, _)| hasher.hash_one(&bytes[widened(place)]));
        if bytes.len() >= MOST_BYTES || known.len() >= MOST_TEXTS {
            let paused = if self.hits < self.known.len() { PAUSE } else { 0 };
            *self = Recall { paused, ..Recall::default() };
        }
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn searches_a_repeated_text_once_and_gives_up_on_texts_that_never_repeat() {
        let (mut recall, mut searches) = (Recall::default(), 0);
        for n in (0..1000).map(|n| n % 10).chain(10..2 * MOST_TEXTS) {
            let expected = (n % 3 > 0).then_some(0..n % 7);
            let found = recall.search(&n.to_string(), || {
                searches += 1;
                Ok(expected.clone())
            });
            assert_eq!(found.unwrap(), expected);
        }
        assert_eq!(searches, 2 * MOST_TEXTS);
        assert!(recall.paused > 0 && recall.known.is_empty());
    }
}
