//! One input of the regular join, as it was before the turn in hand and as it is after it.

use smallvec::SmallVec;

use crate::dataflow::arrangement::{Chunk, CountedRuns, PerRow, Position, Run};
use crate::dataflow::operators::join::Key;

pub(super) struct Table {
    /// The runs from before the turn, and then that of its changes if it has any.
    pub runs: CountedRuns,
    /// How many of the runs are from before the turn.
    old_runs: u32,
    pub keys: Vec<usize>,
    /// Present if each row has its time of expiry as a last column: the time at which they are read.
    expires_after: Option<i64>,
}

/// A row of a table, and how many copies of it there are.
#[derive(Clone, Copy)]
pub(super) struct Row {
    pub position: Position,
    pub before: i64,
    pub after: i64,
}

impl Row {
    /// The copies that are there both before the turn and after it.
    pub fn lasting(self) -> i64 {
        self.before.min(self.after)
    }
}

/// Which rows of a table are asked for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Version {
    Before,
    After,
    /// Those that the turn has changed.
    Changed,
}

impl Version {
    /// The version that a change of the other input meets. A retraction finds the partners that its row had,
    /// and an insertion those that it will have, so no two rows are paired that were never there together.
    pub fn met_by(weight: i64) -> Version {
        if weight < 0 { Version::Before } else { Version::After }
    }

    /// How many copies of a row it has.
    pub fn count(self, row: Row) -> i64 {
        match self {
            Version::Before => row.before,
            Version::After => row.after,
            Version::Changed => (row.after - row.before).abs(),
        }
    }
}

/// Goes through the rows whose keys have one hash. It has the next of those in each run that has any left.
#[derive(Default)]
pub(super) struct Cursor(SmallVec<[Position; 4]>);

impl Table {
    pub fn new(
        mut old: CountedRuns,
        changes: Option<Run<u64, i64>>,
        keys: Vec<usize>,
        expires_after: Option<i64>,
    ) -> Table {
        let old_runs = old.0.len() as u32;
        old.0.extend(changes);
        Table { runs: old, old_runs, keys, expires_after }
    }

    /// The chunks of the turn's changes.
    pub fn changes(&self) -> &[Chunk<u64, i64>] {
        self.runs.0.get(self.old_runs as usize).map_or(&[], |run| &run.chunks)
    }

    pub fn is_old(&self, position: Position) -> bool {
        position.run < self.old_runs
    }

    /// Whether the turn has retracted anything.
    pub fn has_retractions(&self) -> bool {
        self.changes().iter().any(|chunk| match &chunk.updates().weights {
            PerRow::Same(weight) => *weight < 0,
            PerRow::Each(weights) => weights.iter().any(|&weight| weight < 0),
        })
    }

    #[inline]
    pub fn key(&self, position: Position) -> Key<'_> {
        Key { batch: &self.runs.at(position).rows, columns: &self.keys, row: position.row as usize }
    }

    /// One of the turn's changes for each key that it has changed, in the order of their hashes.
    pub fn changed_keys(&self) -> Vec<Position> {
        let mut keys: Vec<Position> = Vec::new();
        let mut last_hash = None;
        let mut first_of_hash = 0;
        for (changes, chunk) in self.changes().iter().zip(0..) {
            for (&hash, row) in changes.updates().key_hashes.iter().zip(0..) {
                if last_hash.replace(hash) != Some(hash) {
                    first_of_hash = keys.len();
                }
                let position = Position { run: self.old_runs, chunk, row };
                let is_same = |&other: &Position| self.key(other).equals(self.key(position));
                if !keys[first_of_hash..].iter().any(is_same) {
                    keys.push(position);
                }
            }
        }
        keys
    }

    /// A cursor from the first update of a hash in each run. Only the counts of `version` will be right.
    #[inline]
    pub fn cursor(&self, firsts: &[Position], version: Version) -> Cursor {
        let old = firsts.partition_point(|&first| self.is_old(first));
        Cursor(SmallVec::from_slice(match version {
            Version::Before => &firsts[..old],
            Version::After => firsts,
            Version::Changed => &firsts[old..],
        }))
    }

    /// The cursor's next row that has this key. Its counts may both be 0.
    #[inline]
    pub fn next_row(&self, cursor: &mut Cursor, key: Key) -> Option<Row> {
        loop {
            let row = self.next_of_hash(cursor)?;
            if self.key(row.position).equals(key) && !self.has_expired(row.position) {
                return Some(row);
            }
        }
    }

    #[inline]
    fn has_expired(&self, position: Position) -> bool {
        self.expires_after.is_some_and(|now| super::expiry::expiry_at(&self.runs, position) <= now)
    }

    /// Adds up the updates of the next row over all runs. The rows come in the order in which a merge of the
    /// runs would have them, so nothing depends on which merges have been done.
    #[inline]
    fn next_of_hash(&self, cursor: &mut Cursor) -> Option<Row> {
        let positions = &mut cursor.0;
        let order = |a: Position, b: Position| {
            self.runs.at(a).compare_rows(a.row as usize, self.runs.at(b), b.row as usize)
        };
        let mut least = 0;
        let adds_up = self.runs.at(*positions.first()?).row_hashes.is_some();
        if adds_up {
            for other in 1..positions.len() {
                if order(positions[other], positions[least]).is_lt() {
                    least = other;
                }
            }
        }
        let mut row = Row { position: positions[least], before: 0, after: 0 };
        let last = if adds_up { positions.len() - 1 } else { least };
        for number in (least..=last).rev() {
            let position = positions[number];
            if number != least && order(position, row.position).is_ne() {
                continue;
            }
            let weight = *self.runs.weight(position);
            row.after += weight;
            if self.is_old(position) {
                row.before += weight;
            }
            match self.runs.next_of_hash(position) {
                Some(next) => positions[number] = next,
                None => _ = positions.remove(number),
            }
        }
        Some(row)
    }
}
