//! Looks up a batch of rows in a [`Table`]: all their partners, or just whether they have any.

use arrow_buffer::BooleanBuffer;

use super::table::{Cursor, Row, Table, Version};
use crate::dataflow::arrangement::{Located, Position};
use crate::dataflow::operator::PIECE;
use crate::dataflow::operators::join::{Condition, Key};
use crate::error::Result;
use crate::plan::Side;
use crate::types::Batch;

/// Rows whose partners are looked for, in the order of their keys' hashes.
pub(super) struct Probes {
    /// The input that they are of.
    pub side: Side,
    pub rows: Batch,
    pub keys: Vec<usize>,
    pub hashes: Vec<u64>,
}

impl Probes {
    /// The rows of a table at these positions, with their first `width` columns.
    pub fn gather(side: Side, table: &Table, positions: &[Position], width: usize) -> Probes {
        let hash = |&position: &Position| table.runs.at(position).key_hashes[position.row as usize];
        Probes {
            side,
            rows: table.runs.gather(positions, 0..width),
            keys: table.keys.clone(),
            hashes: positions.iter().map(hash).collect(),
        }
    }

    #[inline]
    fn key(&self, row: usize) -> Key<'_> {
        Key { batch: &self.rows, columns: &self.keys, row }
    }
}

/// Pairs with equal keys: the numbers of probes, and beside each a row of the table.
#[derive(Default)]
pub(super) struct Candidates {
    pub probes: Vec<u32>,
    pub rows: Vec<Row>,
}

impl Candidates {
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    fn push(&mut self, probe: usize, row: Row) {
        self.probes.push(probe as u32);
        self.rows.push(row);
    }

    pub fn positions(&self) -> Vec<Position> {
        self.rows.iter().map(|row| row.position).collect()
    }

    pub fn filter(&self, keep: &BooleanBuffer) -> Candidates {
        let mut kept = Candidates::default();
        for at in keep.set_indices() {
            kept.push(self.probes[at] as usize, self.rows[at]);
        }
        kept
    }

    /// Those that pass a join's condition.
    pub fn passing(
        self,
        condition: Option<&Condition>,
        probes: &Probes,
        table: &Table,
        now: i64,
    ) -> Result<Candidates> {
        let Some(condition) = condition else { return Ok(self) };
        if self.len() == 0 {
            return Ok(self);
        }
        let read = condition.columns[probes.side.other()].iter().copied();
        let partners = table.runs.gather(&self.positions(), read);
        Ok(self.filter(&condition.test(probes.side, &probes.rows, &self.probes, partners, now)?))
    }
}

/// Goes through all the candidates of some probes, a piece at a time.
pub(super) struct Walk {
    located: Located,
    /// The first probe that has no cursor yet. `cursor` is that of the one before.
    next_probe: usize,
    cursor: Cursor,
}

impl Walk {
    pub fn new(probes: &Probes, table: &Table) -> Walk {
        Walk {
            located: table.runs.locate(&probes.hashes),
            next_probe: 0,
            cursor: Cursor::default(),
        }
    }

    /// The next candidates that are `wanted`. None when there are no more.
    pub fn next_piece(
        &mut self,
        probes: &Probes,
        table: &Table,
        wanted: impl Fn(usize, Row) -> bool,
    ) -> Option<Candidates> {
        let mut candidates = Candidates::default();
        while candidates.len() < PIECE && !self.located.is_empty() {
            let probe = self.next_probe.saturating_sub(1);
            if let Some(row) = table.next_row(&mut self.cursor, probes.key(probe)) {
                if wanted(probe, row) {
                    candidates.push(probe, row);
                }
                continue;
            }
            let mut later = self.next_probe..probes.rows.len;
            let Some(probe) = later.find(|&probe| !self.located.of(probe).is_empty()) else {
                self.next_probe = probes.rows.len;
                break;
            };
            table.runs.fetch_ahead(&self.located, probe);
            self.cursor = table.cursor(self.located.of(probe), Version::After);
            self.next_probe = probe + 1;
        }
        if candidates.len() > 0 { Some(candidates) } else { None }
    }
}

/// Asks whether probes have any partner. The search for each ends at its first.
pub(super) struct Search<'a> {
    probes: &'a Probes,
    table: &'a Table,
    located: Located,
}

/// A probe for which no partner has been found yet.
struct Unanswered {
    probe: usize,
    cursor: Cursor,
    is_exhausted: bool,
}

impl<'a> Search<'a> {
    pub fn new(probes: &'a Probes, table: &'a Table) -> Self {
        Search { probes, table, located: table.runs.locate(&probes.hashes) }
    }

    fn next_present(&self, cursor: &mut Cursor, probe: usize, version: Version) -> Option<Row> {
        loop {
            let row = self.table.next_row(cursor, self.probes.key(probe))?;
            if version.count(row) > 0 {
                return Some(row);
            }
        }
    }

    /// For each probe, whether its `version` of the table has a row with its key.
    pub fn by_key(&self, version: impl Fn(usize) -> Version) -> Vec<bool> {
        /// The answer for a key, which the probes after it with that key can use.
        #[derive(Clone, Copy)]
        struct Answer {
            probe: usize,
            has_row: bool,
        }
        let mut latest: [Option<Answer>; 3] = [None; 3];
        let mut found = vec![false; self.probes.rows.len];
        for (probe, found) in found.iter_mut().enumerate() {
            let firsts = self.located.of(probe);
            if firsts.is_empty() {
                continue;
            }
            self.table.runs.fetch_ahead(&self.located, probe);
            let version = version(probe);
            let answer = &mut latest[version as usize];
            if let Some(earlier) = answer
                && self.probes.hashes[earlier.probe] == self.probes.hashes[probe]
                && self.probes.key(earlier.probe).equals(self.probes.key(probe))
            {
                *found = earlier.has_row;
            } else {
                let mut cursor = self.table.cursor(firsts, version);
                *found = self.next_present(&mut cursor, probe, version).is_some();
                *answer = Some(Answer { probe, has_row: *found });
            }
        }
        found
    }

    /// For each probe, whether its `version` of the table has a row with its key that passes the condition.
    ///
    /// A condition is evaluated on many pairs at once, so each round tries a few candidates of every probe that is
    /// still unanswered. Doubling their number wastes at most as many tests as were needed.
    pub fn with_condition(
        &self,
        condition: &Condition,
        version: impl Fn(usize) -> Version,
        now: i64,
    ) -> Result<Vec<bool>> {
        let mut found = vec![false; self.probes.rows.len];
        let mut unanswered = Vec::new();
        for probe in 0..found.len() {
            if !self.located.of(probe).is_empty() {
                let cursor = self.table.cursor(self.located.of(probe), version(probe));
                unanswered.push(Unanswered { probe, cursor, is_exhausted: false });
            }
        }
        let mut tries = 1;
        while !unanswered.is_empty() {
            for together in unanswered.chunks_mut(PIECE / tries) {
                let mut candidates = Candidates::default();
                for Unanswered { probe, cursor, is_exhausted } in together {
                    for _ in 0..tries {
                        let Some(row) = self.next_present(cursor, *probe, version(*probe)) else {
                            *is_exhausted = true;
                            break;
                        };
                        candidates.push(*probe, row);
                    }
                }
                for probe in
                    candidates.passing(Some(condition), self.probes, self.table, now)?.probes
                {
                    found[probe as usize] = true;
                }
            }
            unanswered.retain(|open| !open.is_exhausted && !found[open.probe]);
            tries = PIECE.min(2 * tries);
        }
        Ok(found)
    }
}
