//! GROUP BY, with each aggregate kept as its algebra allows.
//!
//! Sums go into the weight, where `count_total` adds them up, after `reduce` has made the inputs of
//! a DISTINCT unique. MIN and MAX are a Top-1. Only holistic aggregates read all their inputs again.
//! Where there are any of the last two kinds, a final `reduce` puts a group's parts together: each
//! is a value that begins with its lane.

use std::rc::Rc;
use std::sync::Arc;

use differential_dataflow::difference::{IsZero, Semigroup};
use differential_dataflow::operators::CountTotal;
use differential_dataflow::{AsCollection, VecCollection};
use timely::dataflow::Scope;
use timely::dataflow::operators::vec::Map;

use super::top_n::heats;
use super::{Packer, Pairs, distinct_keys, joined, keyed_by, leave_with, map, pack, reduce};
use crate::dataflow::operators::aggregate::Layout;
use crate::dataflow::state::Keys;
use crate::dataflow::state::ranked::{entry, parts};
use crate::dataflow::{Batches, Control};
use crate::error::Result;
use crate::expr::aggregate::{Aggregate, Algebra, State, Total};
use crate::plan::Ranking;
use crate::types::{Row, Rows, SortKey, Value};

impl IsZero for Total {
    fn is_zero(&self) -> bool {
        Total::is_zero(self)
    }
}

impl Semigroup for Total {
    fn plus_equals(&mut self, other: &Self) {
        self.add_total(other);
    }
}

/// Lane 0 counts the group's rows, and each call has the lane after its number.
fn lanes(calls: &[Aggregate]) -> impl Iterator<Item = (u32, &Aggregate)> {
    (1..).zip(calls)
}

/// The result's rows: a group's key, and its values. `batches` are in the layout's form.
pub(in crate::dataflow) fn aggregate<'o>(
    batches: Batches<'_>,
    outer: Scope<'o, u64>,
    layout: &Rc<Layout>,
    control: &Arc<Control>,
) -> Pairs<'o, u64> {
    if layout.calls.is_empty() {
        return distinct_keys(pack(batches, outer, control, keyed_by(layout.keys())));
    }
    let (mut totals, mut others) = (totals(batches.clone(), outer, layout), Vec::new());
    for (lane, call) in
        lanes(&layout.calls).filter(|(_, call)| call.distinct || call.algebra() != Algebra::Linear)
    {
        let inputs = pack(batches.clone(), outer, control, inputs_of(layout, lane));
        let in_lane = |pairs| {
            map(pairs, Box::new(move |key, value| (key, joined(&lane.to_be_bytes(), &value))))
        };
        match call.algebra() {
            Algebra::Linear => totals = totals.concat(distinct_totals(inputs, lane, call.clone())),
            Algebra::Extreme { .. } => others.push(in_lane(heats(inputs, Ranking::RowNumber, 1))),
            Algebra::Holistic | Algebra::Ordered => others.push(in_lane(inputs)),
        }
    }
    let (calls, is_whole) = (layout.calls.clone(), others.is_empty());
    let sums = totals.count_total_core::<i64>().map(move |(key, total)| {
        let mut values = if is_whole { Vec::new() } else { 0_u32.to_be_bytes().to_vec() };
        let linear = lanes(&calls).filter(|(_, call)| call.algebra() == Algebra::Linear);
        linear.for_each(|(lane, call)| Rows::pack_value(&total.value(lane, call), &mut values));
        (key, Row::from_slice(&values))
    });
    if is_whole {
        // A total may change while its values do not.
        return sums.consolidate();
    }
    let (calls, control) = (layout.calls.clone(), Arc::clone(control));
    let last = move |parts: &[(&Row, i64)], output: &mut Vec<(Row, i64)>| {
        output.extend(control.or_fail(assemble(&calls, parts)).map(|values| (values, 1)));
    };
    reduce(sums.concatenate(others), Box::new(last))
}

/// The totals of each batch's groups, for the linear calls without DISTINCT.
fn totals<'o>(
    batches: Batches<'_>,
    outer: Scope<'o, u64>,
    layout: &Rc<Layout>,
) -> VecCollection<'o, u64, Row, Total> {
    let layout = Rc::clone(layout);
    leave_with(batches, outer, move |batch, time, updates: &mut Vec<(Row, u64, Total)>| {
        let (mut keys, inputs) = (Keys::default(), &batch.columns[layout.key_types.len()..]);
        for (row, key) in batch.pack_columns(&layout.keys()).iter().enumerate() {
            let id = keys.intern(key) as usize;
            if id == updates.len() {
                updates.push((Row::from_slice(key), time, Total::default()));
            }
            let (total, weight) = (&mut updates[id].2, batch.weight(row));
            total.add_count(0, weight);
            for ((lane, call), input) in lanes(&layout.calls).zip(inputs) {
                if !call.distinct && call.algebra() == Algebra::Linear && !input.is_null(row) {
                    total.add(lane, call, &input.value(row), weight);
                }
            }
        }
    })
}

/// The inputs of one call that are not NULL, each as an [`entry`] under its group.
fn inputs_of(layout: &Rc<Layout>, lane: u32) -> Packer {
    let (layout, index) = (Rc::clone(layout), lane as usize - 1);
    Box::new(move |batch, give, _| {
        let column = layout.key_types.len() + index;
        let order = match layout.calls[index].algebra() {
            Algebra::Extreme { greatest } => vec![SortKey::new(column, greatest)],
            _ => Vec::new(),
        };
        let (keys, order) = (batch.pack_columns(&layout.keys()), SortKey::encode(&order, &batch));
        let (mut packed, mut value) = (Vec::new(), Vec::new());
        for (row, input) in
            batch.columns[column].values().enumerate().filter(|(_, input)| !input.is_null())
        {
            packed.clear();
            Rows::pack_value(&input, &mut packed);
            entry(order.get(row), &packed, &mut value);
            give(keys.get(row), &value, batch.weight(row));
        }
        Ok(())
    })
}

fn input_of(entry: &[u8]) -> Value {
    Rows::unpack_value(&mut parts(entry).1)
}

fn distinct_totals<'s>(
    inputs: Pairs<'s, u64>,
    lane: u32,
    call: Aggregate,
) -> VecCollection<'s, u64, Row, Total> {
    let as_key = |key: Row, input: Row| {
        let mut both = Vec::new();
        entry(&key, &input, &mut both);
        (Row::from_slice(&both), Row::new())
    };
    let total = move |((both, _), time, weight): ((Row, Row), u64, i64)| {
        let ((key, input), mut total) = (parts(&both), Total::default());
        total.add(lane, &call, &input_of(input), weight);
        (Row::from_slice(key), time, total)
    };
    distinct_keys(map(inputs, Box::new(as_key))).inner.map(total).as_collection()
}

/// A group's values from its parts, which are in the order of their lanes.
fn assemble(calls: &[Aggregate], all: &[(&Row, i64)]) -> Result<Row> {
    let in_lane = |lane: u32| {
        let from = all.partition_point(|(part, _)| part[..4] < lane.to_be_bytes()[..]);
        let own = all[from..].iter().map_while(move |(part, count)| {
            Some((part.strip_prefix(&lane.to_be_bytes())?, *count))
        });
        own.filter(|(_, count)| *count > 0)
    };
    let (mut sums, mut values) = (in_lane(0).next().map_or(&[][..], |(sums, _)| sums), Vec::new());
    for (lane, call) in lanes(calls) {
        let value = match call.algebra() {
            Algebra::Linear => Rows::unpack_value(&mut sums),
            Algebra::Extreme { .. } => {
                in_lane(lane).next().map(|(first, _)| call.unwrap(&input_of(first))).into()
            }
            Algebra::Holistic | Algebra::Ordered => {
                let mut state = State::new(call, true);
                in_lane(lane).for_each(|(input, count)| state.add(call, &input_of(input), count));
                state.value(call)?
            }
        };
        Rows::pack_value(&value, &mut values);
    }
    Ok(Row::from_vec(values))
}
