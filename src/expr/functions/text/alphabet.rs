//! A text as a set of characters.

use foldhash::HashMap;

/// Finds a character's first position in a text, in a time that does not grow with that text.
pub(super) enum Alphabet<'a> {
    /// Searching these is faster than building a table for each row.
    Few(&'a str),
    Many(HashMap<char, usize>),
}

impl<'a> Alphabet<'a> {
    #[inline]
    pub fn new(characters: &'a str) -> Self {
        if characters.len() <= 64 {
            return Alphabet::Few(characters);
        }
        let mut positions = HashMap::default();
        for (position, c) in characters.chars().enumerate() {
            positions.entry(c).or_insert(position);
        }
        Alphabet::Many(positions)
    }

    #[inline]
    pub fn position(&self, c: char) -> Option<usize> {
        match self {
            Alphabet::Few(characters) => characters.chars().position(|other| other == c),
            Alphabet::Many(positions) => positions.get(&c).copied(),
        }
    }
}
