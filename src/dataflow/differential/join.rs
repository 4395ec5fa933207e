//! The regular join inside a recursion, where times are only partly ordered.
//!
//! It has the same arrangements, search and condition as outside, under differential's driver, which gives each
//! pair the least time at which both rows are there. "Before" and "after" mean nothing among such times, so the
//! rows with a partner are found by joining an input with its distinct *witnesses*, and those without are the rest.

use std::rc::Rc;
use std::sync::Arc;

use arrow_buffer::BooleanBuffer;
use differential_dataflow::AsCollection;
use differential_dataflow::lattice::Lattice;
use differential_dataflow::operators::join::{Fresh, JoinTactic, join_with_tactic};

use super::arrange::{Arranged, arrange, by_time, route};
use super::reduce::distinct;
use crate::dataflow::Control;
use crate::dataflow::arrangement::{PerRow, Position, Run, Runs, Updates};
use crate::dataflow::exchange::Inlet;
use crate::dataflow::operator::PIECE;
use crate::dataflow::operators::join::{InputLayout, Joiner, Key, paired};
use crate::dataflow::operators::stateless::selecting;
use crate::dataflow::relation::{Change, Parcel, Relation, Step, stateless};
use crate::dataflow::time::Round;
use crate::error::Result;
use crate::plan::{JoinKind, Side};

pub(super) fn join<'s>(
    joiner: &Joiner,
    inputs: [Relation<'s, Round>; 2],
    control: &Arc<Control>,
) -> Relation<'s, Round> {
    let inner = Joiner { kind: JoinKind::Inner, ..joiner.clone() };
    let all_pairs = (joiner.kind.pairs() || joiner.condition.is_some())
        .then(|| pairs(&inner, inputs.clone(), control));
    let mut parts = Vec::new();
    if joiner.kind.pairs() {
        parts.extend(all_pairs.clone());
    }
    for side in Side::BOTH {
        if !joiner.kind.has_lone_rows(side) {
            continue;
        }
        let witnesses = match &all_pairs {
            Some(all_pairs) if joiner.condition.is_some() => {
                Witnesses::among(all_pairs, joiner, side)
            }
            _ => Witnesses::keys_of(&inputs[side.other()], joiner, side),
        };
        let matched = witnesses.vouch_for(inputs[side].clone(), control);
        let unmatched = inputs[side].clone().concat(matched.clone().negate());
        parts.push(stateless(matched, control, lone_rows(joiner, side, true)));
        parts.push(stateless(unmatched, control, lone_rows(joiner, side, false)));
    }
    parts.remove(0).concatenate(parts)
}

fn lone_rows(joiner: &Joiner, side: Side, have_partner: bool) -> Step {
    let joiner = joiner.clone();
    Box::new(move |batch, _, out| {
        let matched = BooleanBuffer::collect_bool(batch.len, |_| have_partner);
        out.extend(joiner.lone_rows(side, &batch, &matched));
        Ok(())
    })
}

/// Rows that prove that a row of one input has a partner, and the join that finds the proof.
struct Witnesses<'s> {
    rows: Relation<'s, Round>,
    columns: Vec<usize>,
    /// Its left input is that input, and its right the witnesses.
    joiner: Joiner,
}

impl<'s> Witnesses<'s> {
    /// Without a condition: the keys of the `other` input.
    fn keys_of(other: &Relation<'s, Round>, joiner: &Joiner, side: Side) -> Self {
        let columns = joiner.keys[side.other()].clone();
        let types = columns.iter().map(|&key| joiner.types[side.other()][key].clone()).collect();
        let joiner = Joiner {
            kind: JoinKind::Inner,
            condition: None,
            types: [joiner.types[side].clone(), types],
            keys: [joiner.keys[side].clone(), (0..columns.len()).collect()],
            strict: [joiner.strict[side].clone(), Vec::new()],
        };
        Witnesses { rows: other.clone(), columns, joiner }
    }

    /// With a condition: the input's own rows among the pairs that pass.
    fn among(pairs: &Relation<'s, Round>, joiner: &Joiner, side: Side) -> Self {
        let types = &joiner.types[side];
        let first = side.first_column(joiner.types[Side::Left].len());
        let all: Vec<_> = (0..types.len()).collect();
        let joiner = Joiner {
            kind: JoinKind::Inner,
            condition: None,
            types: [types.clone(), types.clone()],
            keys: [all.clone(), all],
            strict: Default::default(),
        };
        Witnesses { rows: pairs.clone(), columns: (first..first + types.len()).collect(), joiner }
    }

    /// Those `rows` that have a witness.
    fn vouch_for(self, rows: Relation<'s, Round>, control: &Arc<Control>) -> Relation<'s, Round> {
        let witnesses = stateless(self.rows, control, selecting(self.columns));
        let witnesses = distinct(witnesses, self.joiner.types[Side::Right].clone(), control);
        let own_columns = (0..self.joiner.types[Side::Left].len()).collect();
        stateless(pairs(&self.joiner, [rows, witnesses], control), control, selecting(own_columns))
    }
}

/// The inner join.
fn pairs<'s>(
    joiner: &Joiner,
    inputs: [Relation<'s, Round>; 2],
    control: &Arc<Control>,
) -> Relation<'s, Round> {
    let [left, right]: [Arranged<Round, i64>; 2] = Side::BOTH.map(|side| {
        let layout = InputLayout::new(joiner, side, true);
        let weigh = Box::new(move |batch, time| layout.updates(batch, time));
        let inlet = Inlet::new(joiner.types[side].clone(), joiner.keys[side].clone());
        arrange(route(inputs[side].clone(), inlet, control, weigh))
    });
    let tactic = Pairing { joiner: Rc::new(joiner.clone()), control: Arc::clone(control) };
    join_with_tactic(left, right, "Join", tactic).as_collection()
}

#[derive(Clone)]
struct Pairing {
    joiner: Rc<Joiner>,
    control: Arc<Control>,
}

impl JoinTactic<Round, Run<Round, i64>, Run<Round, i64>, Vec<Change<Round>>> for Pairing {
    fn prep(
        &mut self,
        left: Vec<Run<Round, i64>>,
        right: Vec<Run<Round, i64>>,
        fresh: Fresh,
        earliest: Round,
    ) -> Box<dyn Iterator<Item = Vec<Change<Round>>>> {
        let (side, changes, other) = match fresh {
            Fresh::Input0 => (Side::Left, Runs(left), Runs(right)),
            Fresh::Input1 => (Side::Right, Runs(right), Runs(left)),
        };
        let pairing = self.clone();
        let now = self.control.now(earliest.outer.epoch);
        let chunks: Vec<_> = changes.chunks().cloned().collect();
        Box::new(chunks.into_iter().filter_map(move |chunk| {
            let probe = Probe {
                joiner: &pairing.joiner,
                side,
                changes: chunk.updates(),
                other: &other,
                now,
            };
            pairing.control.or_fail(probe.pairs())
        }))
    }
}

/// A chunk of one input's changes, and all the updates of the other.
struct Probe<'a> {
    joiner: &'a Joiner,
    side: Side,
    changes: &'a Updates<Round, i64>,
    other: &'a Runs<Round, i64>,
    now: i64,
}

impl Probe<'_> {
    fn pairs(&self) -> Result<Vec<Change<Round>>> {
        let Probe { joiner, side, changes, other, .. } = *self;
        let located = other.locate(&changes.key_hashes);
        let (mut rows, mut partners, mut out) = (Vec::new(), Vec::new(), Vec::new());
        for row in 0..changes.len() {
            let key = Key { batch: &changes.rows, columns: &joiner.keys[side], row };
            for partner in located.of(row).iter().flat_map(|&first| other.all_of_hash(first)) {
                let (batch, columns) = (&other.at(partner).rows, &joiner.keys[side.other()]);
                if key.equals(Key { batch, columns, row: partner.row as usize }) {
                    rows.push(row as u32);
                    partners.push(partner);
                }
                if rows.len() == PIECE {
                    self.emit(std::mem::take(&mut rows), std::mem::take(&mut partners), &mut out)?;
                }
            }
        }
        self.emit(rows, partners, &mut out)?;
        Ok(out)
    }

    /// Gives those pairs of equal keys that pass the condition.
    fn emit(
        &self,
        mut rows: Vec<u32>,
        mut partners: Vec<Position>,
        out: &mut Vec<Change<Round>>,
    ) -> Result<()> {
        let Probe { joiner, side, changes, other, now } = *self;
        if let Some(condition) = &joiner.condition
            && !rows.is_empty()
        {
            let read = other.gather(&partners, condition.columns[side.other()].iter().copied());
            let passes = condition.test(side, &changes.rows, &rows, read, now)?;
            (rows, partners) = passes.set_indices().map(|at| (rows[at], partners[at])).unzip();
        }
        if rows.is_empty() {
            return Ok(());
        }
        let (mut times, mut weights) = (Vec::new(), Vec::new());
        for (&row, &partner) in rows.iter().zip(&partners) {
            times.push(changes.times.get(row as usize).join(&other.time(partner)));
            weights.push(changes.weights.get(row as usize).saturating_mul(*other.weight(partner)));
        }
        let partners = other.gather(&partners, 0..joiner.types[side.other()].len());
        let pairs = paired(side, changes.rows.take(&rows), partners.columns).weighted(weights);
        for (time, pairs) in by_time(pairs, &PerRow::new(times, Round::eq)) {
            // The order of a recursion's batches does not matter, since all its results are consolidated.
            out.push((Parcel::new(pairs, 0, 0), time, 1));
        }
        Ok(())
    }
}
