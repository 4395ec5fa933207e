//! Works out how one turn's changes of the inputs change the result, a piece at a time.
//!
//! The result has two parts. Its *pairs* are a product of the two inputs. Its *lone rows* are what a row gives by
//! having a partner or none: the padded rows of an outer join, and all of a semi, anti or mark join. Both change by
//!
//! ```text
//! (changed rows) × (the other side before, for a retraction, or after, for an insertion)
//!   + (lasting rows) × (the change of the other side)
//! ```
//!
//! For pairs, the second line is the right input's changes with the left rows that last. For lone rows, it is the
//! lasting rows that have gained their first partner or lost their last. No count of partners is stored for that:
//! a search for one partner costs at most about as much as finding the rows that the change concerns.

use std::collections::VecDeque;

use arrow_buffer::BooleanBuffer;

use super::search::{Candidates, Probes, Search, Walk};
use super::table::{Row, Table, Version};
use crate::dataflow::arrangement::{Chunk, Position};
use crate::dataflow::operator::PIECE;
use crate::dataflow::operators::join::{Joiner, paired};
use crate::error::Result;
use crate::plan::Side;
use crate::types::Batch;

pub(super) struct Delta {
    tables: [Table; 2],
    tasks: VecDeque<Task>,
    now: i64,
}

enum Task {
    /// Gives the results of some changed rows of one input. Rows that are only `renewed` give those with the
    /// weight 0.
    Rows { side: Side, chunk: Chunk<u64, i64>, renewed: bool },
    /// Goes on with that, while the rows have pairs left.
    Pairs(Pairing),
    /// Gives the lone rows that have changed by the changes of some keys of the other input, which is `side`.
    Keys { side: Side, keys: Vec<Position> },
    /// Goes on with that, while the keys have rows left.
    LoneRows(Revisiting),
}

struct Pairing {
    probes: Probes,
    walk: Walk,
    /// Which of the probes have met a partner so far.
    matched: Vec<bool>,
}

struct Revisiting {
    /// A changed row for each key.
    keys: Probes,
    walk: Walk,
    /// Without a condition, all the rows of a key fare alike: whether each key has a row after the turn.
    /// It then had none before, and the other way round.
    is_present: Vec<bool>,
}

impl Delta {
    pub fn new(joiner: &Joiner, tables: [Table; 2], now: i64) -> Delta {
        let mut tasks = VecDeque::new();
        for side in Side::BOTH {
            if joiner.kind.has_lone_rows(side.other()) {
                for keys in tables[side].changed_keys().chunks(PIECE) {
                    tasks.push_back(Task::Keys { side, keys: keys.to_vec() });
                }
            }
        }
        let mut delta = Delta { tables, tasks, now };
        for side in Side::BOTH {
            delta.add_rows(joiner, side, delta.tables[side].changes().to_vec(), false);
        }
        delta
    }

    /// Also gives a [renewal](crate::plan::renewing_nodes) of each result that has one of these rows.
    pub fn renew(&mut self, joiner: &Joiner, side: Side, rows: Vec<Chunk<u64, i64>>) {
        self.add_rows(joiner, side, rows, true);
    }

    fn add_rows(&mut self, joiner: &Joiner, side: Side, rows: Vec<Chunk<u64, i64>>, renewed: bool) {
        if joiner.kind.pairs() || side == Side::Left {
            self.tasks.extend(rows.into_iter().map(|chunk| Task::Rows { side, chunk, renewed }));
        }
    }

    /// Gives another piece. False if there was none.
    pub fn advance(&mut self, joiner: &Joiner, out: &mut Vec<Batch>) -> Result<bool> {
        let rest = match self.tasks.pop_front() {
            None => return Ok(false),
            Some(Task::Rows { side, chunk, renewed }) => {
                self.begin_rows(joiner, side, &chunk, renewed, out)?
            }
            Some(Task::Pairs(pairing)) => self.pair(joiner, pairing, out)?,
            Some(Task::Keys { side, keys }) => self.begin_keys(joiner, side, &keys),
            Some(Task::LoneRows(revisiting)) => self.revisit(joiner, revisiting, out)?,
        };
        if let Some(task) = rest {
            self.tasks.push_front(task);
        }
        Ok(true)
    }

    fn begin_rows(
        &self,
        joiner: &Joiner,
        side: Side,
        chunk: &Chunk<u64, i64>,
        renewed: bool,
        out: &mut Vec<Batch>,
    ) -> Result<Option<Task>> {
        let updates = chunk.updates();
        let weight = |row| if renewed { 0 } else { *updates.weights.get(row) };
        let columns = updates.rows.columns[..joiner.types[side].len()].to_vec();
        let probes = Probes {
            side,
            rows: Batch::new(columns, updates.len())
                .weighted((0..updates.len()).map(weight).collect()),
            keys: joiner.keys[side].clone(),
            hashes: updates.key_hashes.clone(),
        };
        let other = &self.tables[side.other()];
        if joiner.kind.pairs() {
            let (walk, matched) = (Walk::new(&probes, other), vec![false; probes.rows.len]);
            return self.pair(joiner, Pairing { probes, walk, matched }, out);
        }
        let search = Search::new(&probes, other);
        let version = |probe| Version::met_by(probes.rows.weight(probe));
        let matched = match &joiner.condition {
            Some(condition) => search.with_condition(condition, version, self.now)?,
            None => search.by_key(version),
        };
        out.extend(joiner.lone_rows(side, &probes.rows, &matched.into()));
        Ok(None)
    }

    fn pair(
        &self,
        joiner: &Joiner,
        mut task: Pairing,
        out: &mut Vec<Batch>,
    ) -> Result<Option<Task>> {
        let Pairing { probes, walk, matched } = &mut task;
        let (side, other) = (probes.side, &self.tables[probes.side.other()]);
        let has_lone_rows = joiner.kind.has_lone_rows(side);
        let met = |probe: usize, row: Row| Version::met_by(probes.rows.weight(probe)).count(row);
        // The pairs of a right change with a changed left row are given as that row's.
        let copies = |probe: usize, row: Row| match side {
            Side::Left => met(probe, row),
            Side::Right => row.lasting(),
        };
        let wanted = |probe, row| copies(probe, row) != 0 || has_lone_rows && met(probe, row) > 0;
        let Some(candidates) = walk.next_piece(probes, other, wanted) else {
            if has_lone_rows {
                out.extend(joiner.lone_rows(side, &probes.rows, &matched[..].into()));
            }
            return Ok(None);
        };
        let partners = candidates.passing(joiner.condition.as_ref(), probes, other, self.now)?;
        let (mut rows, mut positions, mut weights) = (Vec::new(), Vec::new(), Vec::new());
        for (&probe, &row) in partners.probes.iter().zip(&partners.rows) {
            matched[probe as usize] |= met(probe as usize, row) > 0;
            let copies = copies(probe as usize, row);
            if copies != 0 {
                rows.push(probe);
                positions.push(row.position);
                weights.push(probes.rows.weight(probe as usize).saturating_mul(copies));
            }
        }
        if !rows.is_empty() {
            let partners = other.runs.gather(&positions, 0..joiner.types[side.other()].len());
            out.push(paired(side, probes.rows.take(&rows), partners.columns).weighted(weights));
        }
        Ok(Some(Task::Pairs(task)))
    }

    fn begin_keys(&self, joiner: &Joiner, side: Side, keys: &[Position]) -> Option<Task> {
        let (own, other) = (&self.tables[side], &self.tables[side.other()]);
        let hash = |&key: &Position| own.runs.at(key).key_hashes[key.row as usize];
        let located = other.runs.locate(&Vec::from_iter(keys.iter().map(hash)));
        // Only an old row can last, or the debt that is left by retracting a row that has not come.
        let may_have_debts = other.has_retractions();
        let mut concerned = Vec::new();
        for (number, &key) in keys.iter().enumerate() {
            if located.of(number).first().is_some_and(|&it| other.is_old(it) || may_have_debts) {
                concerned.push(key);
            }
        }
        if concerned.is_empty() {
            return None;
        }
        let width = joiner.types[side].len();
        let mut keys = Probes::gather(side, own, &concerned, width);
        let mut is_present = Vec::new();
        if joiner.condition.is_none() {
            let search = Search::new(&keys, own);
            let before = search.by_key(|_| Version::Before);
            let after = search.by_key(|_| Version::After);
            let flipped: Vec<_> = (0..concerned.len() as u32)
                .filter(|&it| before[it as usize] != after[it as usize])
                .collect();
            is_present = flipped.iter().map(|&key| after[key as usize]).collect();
            keys.hashes = flipped.iter().map(|&key| keys.hashes[key as usize]).collect();
            keys.rows = keys.rows.take(&flipped);
        }
        Some(Task::LoneRows(Revisiting { walk: Walk::new(&keys, other), keys, is_present }))
    }

    fn revisit(
        &self,
        joiner: &Joiner,
        mut task: Revisiting,
        out: &mut Vec<Batch>,
    ) -> Result<Option<Task>> {
        let Revisiting { keys, walk, is_present } = &mut task;
        let side = keys.side.other();
        let table = &self.tables[side];
        let Some(mut rows) = walk.next_piece(keys, table, |_, row| row.lasting() != 0) else {
            return Ok(None);
        };
        let has_partner = if joiner.condition.is_some() {
            self.keep_flipped(joiner, side, &mut rows)?
        } else {
            rows.probes.iter().map(|&key| is_present[key as usize]).collect()
        };
        if rows.len() > 0 {
            let flipped = table.runs.gather(&rows.positions(), 0..joiner.types[side].len());
            let flipped = flipped.weighted(rows.rows.iter().map(|row| row.lasting()).collect());
            out.extend(joiner.lone_rows(side, &flipped.clone().times(-1), &!&has_partner));
            out.extend(joiner.lone_rows(side, &flipped, &has_partner));
        }
        Ok(Some(Task::LoneRows(task)))
    }

    /// Keeps those `rows` of input `side` that have gained their first partner or lost their last, under the
    /// join's condition. Gives for each whether it has one now.
    fn keep_flipped(
        &self,
        joiner: &Joiner,
        side: Side,
        rows: &mut Candidates,
    ) -> Result<BooleanBuffer> {
        let (table, other) = (&self.tables[side], &self.tables[side.other()]);
        let has_partner = |rows: &Candidates, version: Version| -> Result<BooleanBuffer> {
            let (Some(condition), 1..) = (&joiner.condition, rows.len()) else {
                return Ok(BooleanBuffer::new_unset(0));
            };
            let probes = Probes::gather(side, table, &rows.positions(), joiner.types[side].len());
            Ok(Search::new(&probes, other).with_condition(condition, |_| version, self.now)?.into())
        };
        // The search through the turn's changes is short, and rules out the rows whose search would be long.
        *rows = rows.filter(&has_partner(rows, Version::Changed)?);
        let after = has_partner(rows, Version::After)?;
        let flipped = &has_partner(rows, Version::Before)? ^ &after;
        *rows = rows.filter(&flipped);
        Ok(flipped.set_indices().map(|row| after.value(row)).collect())
    }
}
