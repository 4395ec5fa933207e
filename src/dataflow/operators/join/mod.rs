//! Joins on hash tables, and what they share: keys, the condition, and unmatched rows.

mod hash;
mod interval;
mod lookup;
mod temporal;
mod updating;
mod window;

use arrow_buffer::{BooleanBuffer, NullBuffer};

pub(in crate::dataflow) use hash::HashJoin;
pub(in crate::dataflow) use interval::IntervalJoin;
pub(in crate::dataflow) use lookup::LookupJoin;
pub(in crate::dataflow) use temporal::TemporalJoin;
pub(in crate::dataflow) use updating::UpdatingJoin;
pub(in crate::dataflow) use window::WindowJoin;

use crate::dataflow::driver::PIECE;
use crate::dataflow::mixing::GOLDEN;
use crate::dataflow::state::Keys;
use crate::error::Result;
use crate::expr::Expr;
use crate::plan::{Join, JoinKind, Node};
use crate::types::{Batch, Column, DataType, Rows, Value};

/// A join, with each side's columns numbered from zero.
#[derive(Clone)]
pub(in crate::dataflow) struct Joiner {
    pub kind: JoinKind,
    /// Over both sides. None if equal keys are enough.
    pub condition: Option<Expr>,
    pub types: [Vec<DataType>; 2],
    pub keys: [Vec<usize>; 2],
    /// The key columns in which a NULL matches nothing.
    pub strict: [Vec<usize>; 2],
}

/// The packed keys of a batch.
pub(in crate::dataflow) struct JoinKeys {
    pub rows: Rows,
    usable: Option<NullBuffer>,
}

impl JoinKeys {
    #[inline]
    fn can_match(&self, row: usize) -> bool {
        self.usable.as_ref().is_none_or(|usable| usable.is_valid(row))
    }

    /// None for a key that can match nothing.
    #[inline]
    pub fn get(&self, row: usize) -> Option<&[u8]> {
        self.can_match(row).then(|| self.rows.get(row))
    }

    #[inline]
    fn find(&self, row: usize, among: &Keys) -> Option<u32> {
        among.find(self.get(row)?)
    }
}

impl Joiner {
    pub fn new(join: &Join, node: &Node) -> Joiner {
        let split = node.inputs[0].width();
        let columns = |side: usize, all: bool| {
            join.keys
                .iter()
                .filter(|key| all || !key.nulls_match)
                .map(|key| key.columns[side] - side * split)
                .collect()
        };
        Joiner {
            kind: join.kind,
            condition: Some(join.condition.clone())
                .filter(|it| !it.as_literal().is_some_and(Value::is_true)),
            types: [0, 1].map(|side| node.inputs[side].types()),
            keys: [0, 1].map(|side| columns(side, true)),
            strict: [0, 1].map(|side| columns(side, false)),
        }
    }

    /// A pair of columns of the plan, one on each side.
    pub fn on_sides(&self, [left, right]: [usize; 2]) -> [usize; 2] {
        [left, right - self.types[0].len()]
    }

    /// Which rows have a key that can match, unless all do.
    fn usable(&self, side: usize, batch: &Batch) -> Option<NullBuffer> {
        let union = |usable: Option<NullBuffer>, &key: &usize| {
            NullBuffer::union(usable.as_ref(), batch.columns[key].nulls())
        };
        self.strict[side].iter().fold(None, union)
    }

    pub fn keys_of(&self, side: usize, batch: &Batch) -> JoinKeys {
        JoinKeys { rows: batch.pack_columns(&self.keys[side]), usable: self.usable(side, batch) }
    }

    /// Lays rows of input `side` beside their partners, and says which pairs pass the condition.
    fn pair(
        &self,
        side: usize,
        rows: Batch,
        partners: Vec<Column>,
        now: i64,
    ) -> Result<(Batch, BooleanBuffer)> {
        let rows = paired(side, rows, partners);
        let passes = match &self.condition {
            Some(condition) => condition.evaluate(&rows, now)?.is(true),
            None => BooleanBuffer::new_set(rows.len),
        };
        Ok((rows, passes))
    }

    /// Joins rows of `batch` with packed rows of the other side, in pieces. `matched` is called with
    /// the place in `candidates` of each pair that passes.
    fn probe(
        &self,
        side: usize,
        batch: &Batch,
        candidates: &[(u32, &[u8])],
        now: i64,
        matched: &mut dyn FnMut(usize),
        out: &mut Vec<Batch>,
    ) -> Result<()> {
        for (piece, start) in candidates.chunks(PIECE).zip((0..).step_by(PIECE)) {
            let rows: Vec<_> = piece.iter().map(|(row, _)| *row).collect();
            let partners =
                unpack_once(&self.types[1 - side], piece.iter().map(|(_, partner)| *partner));
            let (pairs, passes) = self.pair(side, batch.take(&rows), partners, now)?;
            passes.set_indices().for_each(|at| matched(start + at));
            out.push(pairs.filter(&passes));
        }
        Ok(())
    }

    /// What the rows of input `side` give besides their pairs, once it is known which have any.
    fn settle(&self, side: usize, rows: &Batch, matched: &BooleanBuffer) -> Option<Batch> {
        match self.kind {
            JoinKind::Semi if side == 0 => Some(rows.filter(matched)),
            JoinKind::Anti if side == 0 => Some(rows.filter(&!matched)),
            JoinKind::Mark if side == 0 => {
                Some(rows.clone().beside([Column::from_bools(matched.clone(), None)]))
            }
            kind if kind.keeps_unmatched(side) => {
                let unmatched = rows.filter(&!matched);
                let null = |ty| Column::repeat(ty, &Value::Null, unmatched.len);
                let nulls = self.types[1 - side].iter().map(null).collect();
                Some(paired(side, unmatched, nulls))
            }
            _ => None,
        }
    }

    /// For the joins in which each left row is settled as soon as it has met its candidates.
    fn look_up(
        &self,
        batch: &Batch,
        candidates: &[(u32, &[u8])],
        now: i64,
        out: &mut Vec<Batch>,
    ) -> Result<()> {
        let (mut matched, mut pairs) = (vec![false; batch.len], Vec::new());
        // The left row's number goes along, so that padded rows can be put back among the others.
        let mut order = Vec::new();
        let mut note = |at: usize| {
            matched[candidates[at].0 as usize] = true;
            order.push(candidates[at].0);
        };
        self.probe(0, batch, candidates, now, &mut note, &mut pairs)?;
        match self
            .settle(0, batch, &matched.iter().copied().collect())
            .filter(|padded| padded.len > 0)
        {
            None => out.append(&mut pairs),
            Some(padded) => {
                pairs.push(padded);
                order.extend((0..batch.len as u32).filter(|&row| !matched[row as usize]));
                let mut places: Vec<_> = (0..order.len() as u32).collect();
                places.sort_by_key(|&place| order[place as usize]);
                out.push(Batch::concat(&pairs).take(&places));
            }
        }
        Ok(())
    }
}

/// Rows of input `side` beside their partners.
fn paired(side: usize, mut rows: Batch, partners: Vec<Column>) -> Batch {
    let at = if side == 0 { rows.columns.len() } else { 0 };
    rows.columns.splice(at..at, partners);
    rows
}

/// Unpacks rows among which the same stored one may come many times, as a hot key's does.
fn unpack_once<'r>(
    types: &[DataType],
    rows: impl ExactSizeIterator<Item = &'r [u8]>,
) -> Vec<Column> {
    const RECENT: usize = 256;
    let (mut recent, mut distinct) = ([u32::MAX; RECENT], Vec::<&[u8]>::new());
    let mut places = Vec::with_capacity(rows.len());
    for row in rows {
        let slot = &mut recent
            [(row.as_ptr().addr() as u64).wrapping_mul(GOLDEN) as usize >> (usize::BITS - 8)];
        if !distinct.get(*slot as usize).is_some_and(|seen| std::ptr::eq(*seen, row)) {
            *slot = distinct.len() as u32;
            distinct.push(row);
        }
        places.push(*slot);
    }
    let all = Batch::unpack(types, distinct.into_iter());
    if all.len == places.len() { all } else { all.take(&places) }.columns
}
