//! GROUP BY, with the aggregates as the weight of each group's key.
//!
//! Differential adds up those [weights](Summary), and one `reduce` reads the result off them. Two kinds of input
//! are thinned out first, so that a weight stays small: that of a DISTINCT call by `distinct`, and that of MIN or
//! MAX, if it may be retracted, by a Top-1.

use std::rc::Rc;
use std::sync::Arc;

use timely::dataflow::operators::Concatenate;

use super::arrange::{Routed, arrange, route};
use super::reduce::{Reducer, Reduction, distinct, reduce};
use super::summary::{Call, Summaries, Summary};
use super::top_n::tournament;
use crate::dataflow::Control;
use crate::dataflow::arrangement::{PerRow, Updates, Weight};
use crate::dataflow::exchange::Inlet;
use crate::dataflow::hash::hash_rows;
use crate::dataflow::operators::aggregate::Layout;
use crate::dataflow::relation::{Relation, Step, stateless};
use crate::dataflow::state::Keys;
use crate::dataflow::time::Moment;
use crate::error::Result;
use crate::expr::aggregate::{Aggregate, Algebra, State};
use crate::plan::{TopN, Weights};
use crate::types::{Batch, DataType, Rows, SortKey};

/// `rows` are in the form of `layout`. Gives each group's key and values.
pub(in crate::dataflow) fn aggregate<'s>(
    rows: Relation<'s, Moment>,
    layout: &Layout,
    weights: Weights,
    control: &Arc<Control>,
) -> Relation<'s, Moment> {
    if layout.calls.is_empty() {
        return distinct(rows, layout.key_types.clone(), control);
    }
    let call = |call: &Aggregate| {
        let aggregate = Aggregate { distinct: false, ..call.clone() };
        // A sum that can be retracted is exact, and so does not depend on the order in which it is added up.
        let retracts = weights == Weights::Counts || call.algebra() == Algebra::Linear;
        Call { blank: State::new(&aggregate, retracts), aggregate }
    };
    let calls: Rc<[Call]> = layout.calls.iter().map(call).collect();
    let keys = layout.key_types.len();

    let mut parts = Vec::new();
    let mut whole = Source { inputs: Vec::new(), counts_rows: true };
    for (number, call) in layout.calls.iter().enumerate() {
        let types = [&layout.key_types[..], std::slice::from_ref(&call.input.ty)].concat();
        let inputs = || stateless(rows.clone(), control, keys_with_input(keys, keys + number));
        let thinned = match (call.algebra(), weights) {
            (Algebra::Extreme { greatest }, Weights::Counts) => {
                let order = vec![SortKey::new(keys, greatest)];
                let first = TopN { partition: layout.keys(), ..TopN::of_all(order, 0, Some(1)) };
                tournament(inputs(), &types, &first, control)
            }
            (Algebra::Linear | Algebra::Holistic, _) if call.distinct => {
                distinct(inputs(), types.clone(), control)
            }
            _ => {
                whole.inputs.push(CallInput { call: number, column: keys + number });
                continue;
            }
        };
        let source =
            Source { inputs: vec![CallInput { call: number, column: keys }], counts_rows: false };
        parts.push(source.summarize(thinned, Inlet::new(types, layout.keys()), &calls, control));
    }
    let scope = rows.scope();
    parts.push(whole.summarize(rows, layout.inlet([]), &calls, control));

    let value_types: Vec<_> = layout.calls.iter().map(|call| call.ty.clone()).collect();
    let reduction = Reduction {
        keys: layout.keys(),
        result_types: [&layout.key_types[..], &value_types].concat(),
        reducer: Box::new(GroupRow { value_types }),
    };
    reduce(arrange(scope.concatenate(parts)), reduction, control)
}

/// Keeps the first `keys` columns and one more, of the rows in which that is not NULL.
fn keys_with_input(keys: usize, input: usize) -> Step {
    let columns: Vec<_> = (0..keys).chain([input]).collect();
    Box::new(move |batch, _, out| {
        let narrow = Batch { marks: None, ..batch.select(&columns) };
        out.push(match narrow.without_nulls_in(&[keys]) {
            Some(present) => narrow.filter(present.inner()),
            None => narrow,
        });
        Ok(())
    })
}

/// What a relation adds to the summaries. Its first columns are the keys.
struct Source {
    /// In the order of the calls.
    inputs: Vec<CallInput>,
    /// Whether its rows are those of the groups.
    counts_rows: bool,
}

struct CallInput {
    call: usize,
    column: usize,
}

impl Source {
    fn summarize<'s>(
        self,
        rows: Relation<'s, Moment>,
        inlet: Inlet,
        calls: &Rc<[Call]>,
        control: &Arc<Control>,
    ) -> Routed<'s, Moment, Summary> {
        let (keys, calls) = (inlet.keys.clone(), Rc::clone(calls));
        let weigh = move |batch: Batch, time| {
            let groups = Groups::of(&batch, &keys);
            let mut summaries = Summaries::new(&calls, groups.keys.len);
            if self.counts_rows {
                for (row, &group) in groups.of_rows.iter().enumerate() {
                    summaries.rows[group as usize] += batch.weight(row);
                }
            }
            for CallInput { call, column } in &self.inputs {
                summaries
                    .add(*call, &batch.columns[*column], &groups.of_rows, |row| batch.weight(row));
            }
            groups.with_weights(summaries.finish(), time)
        };
        route(rows, inlet, control, Box::new(weigh))
    }
}

/// The different keys of a batch.
pub(super) struct Groups {
    pub keys: Batch,
    /// The number of each row's key among them.
    pub of_rows: Vec<u32>,
}

impl Groups {
    pub fn of(batch: &Batch, keys: &[usize]) -> Groups {
        let of_rows = Keys::with_capacity(batch.len / 4).intern_all(&batch.pack_columns(keys));
        let mut first_rows = Vec::new();
        for (&group, row) in of_rows.iter().zip(0..) {
            if group as usize == first_rows.len() {
                first_rows.push(row);
            }
        }
        Groups { keys: batch.select(keys).take(&first_rows), of_rows }
    }

    /// An update for each key.
    pub fn with_weights<W: Weight>(self, weights: Vec<W>, time: Moment) -> Updates<Moment, W> {
        let key_hashes = hash_rows(&self.keys, 0..self.keys.columns.len());
        Updates::new(self.keys, key_hashes, PerRow::Same(time), PerRow::Each(weights))
    }
}

/// Reads a group's row off its summary.
struct GroupRow {
    value_types: Vec<DataType>,
}

impl Reducer<Summary> for GroupRow {
    fn reduce(
        &self,
        inputs: &mut [(&[u8], &Summary)],
        emit: &mut dyn FnMut(&[u8], i64),
    ) -> Result<()> {
        for &(key, summary) in &*inputs {
            if summary.rows > 0 {
                let mut row = key.to_vec();
                for (call, ty) in self.value_types.iter().enumerate() {
                    Rows::pack_as_cell(&summary.value(call)?, ty, &mut row);
                }
                emit(&row, 1);
            }
        }
        Ok(())
    }
}
