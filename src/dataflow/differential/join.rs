//! Every kind of join, from `join_core`.
//!
//! The rows that have a partner are found by joining a side with its distinct *witnesses*: the keys
//! of the other side, or where there is a condition, its own rows among the pairs that pass. The
//! rows without a partner are the rest.

use std::sync::Arc;

use differential_dataflow::operators::arrange::{Arranged, TraceAgent};
use differential_dataflow::trace::implementations::ValSpine;

use super::{Mapper, Moment, Packer, Pairs, distinct_keys, joined, map, transform};
use crate::dataflow::Control;
use crate::dataflow::operators::join::Joiner;
use crate::plan::JoinKind;
use crate::types::{Row, Rows, Value};

type Index<'s, T> = Arranged<'s, TraceAgent<ValSpine<Row, Row, T, i64>>>;

/// One side's rows by key, and their arrangement, which several joins may share.
#[derive(Clone)]
pub(in crate::dataflow) struct JoinInput<'s, T: Moment> {
    rows: Pairs<'s, T>,
    index: Index<'s, T>,
}

impl<'s, T: Moment> JoinInput<'s, T> {
    pub fn new(rows: Pairs<'s, T>) -> Self {
        JoinInput { index: rows.clone().arrange_by_key(), rows }
    }
}

/// Packs the rows of one side. A key that can match nothing is replaced by one that the other side
/// never has, or its row dropped if it has no other use.
pub(in crate::dataflow) fn join_keyed(joiner: &Joiner, side: usize) -> Packer {
    let joiner = joiner.clone();
    Box::new(move |batch, give, _| {
        let (keys, unmatchable) = (joiner.keys_of(side, &batch), [u8::MAX - side as u8]);
        for (row, packed) in batch.pack().iter().enumerate() {
            if let Some(key) =
                keys.get(row).or(joiner.kind.keeps_unmatched(side).then_some(&unmatchable))
            {
                give(key, packed, batch.weight(row));
            }
        }
        Ok(())
    })
}

fn meet<'s, T: Moment>(
    left: &Index<'s, T>,
    right: &Index<'s, T>,
    pair: fn(&Row, &Row, &Row) -> (Row, Row),
) -> Pairs<'s, T> {
    left.clone().join_core(right.clone(), move |key, left, right| Some(pair(key, left, right)))
}

/// The result's rows, each a key followed by its value, and not consolidated.
pub(in crate::dataflow) fn join<'s, T: Moment>(
    joiner: &Joiner,
    sides: [JoinInput<'s, T>; 2],
    control: &Arc<Control>,
) -> Pairs<'s, T> {
    // Here the key is the left row, and the value the right.
    let pairs = (joiner.kind.pairs() || joiner.condition.is_some()).then(|| {
        let candidates =
            meet(&sides[0].index, &sides[1].index, |_, left, right| (left.clone(), right.clone()));
        let Some(condition) = joiner.condition.clone() else { return candidates };
        let columns =
            [0..joiner.types[0].len(), joiner.types[0].len()..joiner.types.concat().len()];
        let passing: Packer = Box::new(move |batch, give, now| {
            let batch = batch.filter(&condition.evaluate(&batch, now)?.is(true));
            let [left, right] =
                columns.clone().map(|columns| Rows::pack(&batch.columns[columns], batch.len));
            (0..batch.len).for_each(|row| give(left.get(row), right.get(row), batch.weight(row)));
            Ok(())
        });
        transform(candidates, joiner.types.concat(), control, passing)
    });
    let as_key = || -> Mapper { Box::new(|_, row| (row, Row::new())) };
    // These two have the row as the key.
    let matched = |side: usize| match pairs.clone().filter(|_| joiner.condition.is_some()) {
        None => {
            let witnesses = distinct_keys(sides[1 - side].rows.clone()).arrange_by_key();
            meet(&sides[side].index, &witnesses, |_, row, _| (row.clone(), Row::new()))
        }
        Some(pairs) => {
            let witnesses = distinct_keys(if side == 0 { pairs } else { map(pairs, as_key()) })
                .arrange_by_key();
            meet(
                &map(sides[side].rows.clone(), as_key()).arrange_by_key(),
                &witnesses,
                |row, _, _| (row.clone(), Row::new()),
            )
        }
    };
    let unmatched = |side: usize, matched: Pairs<'s, T>| {
        map(sides[side].rows.clone(), as_key()).concat(matched.negate())
    };
    let packed = |value: Value, count: usize| {
        let mut bytes = Vec::new();
        (0..count).for_each(|_| Rows::pack_value(&value, &mut bytes));
        Row::from_vec(bytes)
    };
    let followed_by =
        |rows: Pairs<'s, T>, tail: Row| map(rows, Box::new(move |row, _| (row, tail.clone())));
    match (joiner.kind, pairs.clone()) {
        (JoinKind::Semi, _) => matched(0),
        (JoinKind::Anti, _) => unmatched(0, matched(0)),
        (JoinKind::Mark, _) | (_, None) => {
            let matched = matched(0);
            followed_by(unmatched(0, matched.clone()), packed(false.into(), 1))
                .concat(followed_by(matched, packed(true.into(), 1)))
        }
        (kind, Some(pairs)) => {
            (0..2).filter(|&side| kind.keeps_unmatched(side)).fold(pairs, |all, side| {
                let nulls = packed(Value::Null, joiner.types[1 - side].len());
                let pad: Mapper =
                    Box::new(
                        move |row, _| {
                            if side == 0 { (row, nulls.clone()) } else { (nulls.clone(), row) }
                        },
                    );
                all.concat(map(unmatched(side, matched(side)), pad))
            })
        }
    }
}

/// A row in one piece, as its value.
pub(super) fn as_value<'s, T: Moment>(rows: Pairs<'s, T>) -> Pairs<'s, T> {
    map(rows, Box::new(|key, value| (Row::new(), joined(&key, &value))))
}
