//! Where rows came from, so that a message can name their records.

use arrow_buffer::ScalarBuffer;

/// Where a row came from: a partition, numbered across the job, and a line of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Origin(pub i64);

impl Origin {
    const LINE_BITS: u32 = 40;
    pub const MAX_PARTITION: usize = (1 << (63 - Self::LINE_BITS)) - 1;

    pub fn new(partition: usize, line: u64) -> Self {
        Origin((partition as i64) << Self::LINE_BITS | (line % (1 << Self::LINE_BITS)) as i64)
    }

    pub fn partition(self) -> usize {
        (self.0 >> Self::LINE_BITS) as usize
    }

    pub fn line(self) -> u64 {
        self.0 as u64 % (1 << Self::LINE_BITS)
    }
}

/// The [`Origin`] of each row of a batch, as its number.
#[derive(Clone, Debug)]
pub(crate) enum Origins {
    /// The rows are of one line after another, as they mostly are at a source. That takes no memory.
    From(Origin),
    Each(ScalarBuffer<i64>),
}

impl Origins {
    #[inline]
    pub fn get(&self, row: usize) -> i64 {
        match self {
            Origins::From(first) => Origin::new(first.partition(), first.line() + row as u64).0,
            Origins::Each(origins) => origins[row],
        }
    }

    /// Those of a batch of `len` rows.
    pub fn listed(&self, len: usize) -> ScalarBuffer<i64> {
        match self {
            Origins::From(_) => (0..len).map(|row| self.get(row)).collect(),
            Origins::Each(origins) => origins.clone(),
        }
    }

    pub fn slice(&self, start: usize, len: usize) -> Origins {
        match self {
            Origins::From(_) => Origins::From(Origin(self.get(start))),
            Origins::Each(origins) => Origins::Each(origins.slice(start, len)),
        }
    }

    pub fn take(&self, rows: &[u32]) -> Origins {
        rows.iter().map(|&row| self.get(row as usize)).collect()
    }
}

impl FromIterator<i64> for Origins {
    fn from_iter<I: IntoIterator<Item = i64>>(origins: I) -> Origins {
        Origins::Each(origins.into_iter().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn consecutive_lines_are_sliced_and_taken_like_listed_ones() {
        let consecutive = Origins::From(Origin::new(3, 10));
        let listed: Origins = (10..20).map(|line| Origin::new(3, line).0).collect();
        assert_eq!(consecutive.listed(10), listed.listed(10));
        assert_eq!(consecutive.slice(4, 3).listed(3), listed.slice(4, 3).listed(3));
        assert_eq!(consecutive.take(&[7, 0]).listed(2), listed.take(&[7, 0]).listed(2));
    }
}
