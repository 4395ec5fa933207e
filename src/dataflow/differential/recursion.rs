//! WITH RECURSIVE: the least fixed point of `rows = first ∪ step(rows)`, in a scope of its own.

use std::collections::HashMap;
use std::sync::Arc;

use differential_dataflow::operators::iterate::Variable;
use timely::order::Product;

use super::join::as_value;
use super::{
    JoinInput, Packer, Pairs, distinct_keys, join, join_keyed, joined, keyed_by, map, transform,
};
use crate::dataflow::Control;
use crate::dataflow::operators::join::Joiner;
use crate::dataflow::operators::stateless;
use crate::error::Error;
use crate::plan::{Node, NodeId, Operator, Plan, post_order, recursive_nodes};
use crate::types::Row;

type Round = Product<u64, u64>;

/// Past this many copies of a row, the next join could overflow its count.
const MAX_COPIES: i64 = 1 << 31;

/// `outside` gives the rows, as values, of each node that does not depend on the recursion.
pub(in crate::dataflow) fn recursion<'o>(
    node: &Node,
    (id, distinct): (usize, bool),
    max_rounds: u64,
    control: &Arc<Control>,
    outside: &mut dyn FnMut(&Plan) -> Pairs<'o, u64>,
) -> Pairs<'o, u64> {
    let (first, inside) = (outside(&node.inputs[0]), recursive_nodes(&node.inputs[1], id));
    let nodes: Vec<_> =
        post_order([&node.inputs[1]]).into_iter().filter(|it| inside.contains(&it.id())).collect();
    let inputs =
        nodes.iter().filter(|it| it.op != Operator::Previous { id }).flat_map(|it| &it.inputs);
    let entering: Vec<_> =
        inputs.filter(|it| !inside.contains(&it.id())).map(|it| (it.id(), outside(it))).collect();
    let outer = first.scope();
    outer.iterative::<u64, _, _>(|scope| {
        let (variable, so_far) = Variable::new(scope, Product::new(0, 1));
        let mut built: HashMap<NodeId, _> =
            entering.into_iter().map(|(id, rows)| (id, rows.enter(scope))).collect();
        for part in &nodes {
            let rows = match part.op {
                Operator::Previous { .. } => so_far.clone(),
                _ => build(
                    part,
                    part.inputs.iter().map(|input| built[&input.id()].clone()).collect(),
                    control,
                ),
            };
            built.insert(part.id(), rows);
        }
        let all = first.enter(scope).concat(built[&node.inputs[1].id()].clone());
        let all = if distinct { distinct_rows(all) } else { all.consolidate() };
        let (control, span) = (Arc::clone(control), node.span.clone());
        let all = all.inspect(move |(_, time, count)| {
            let runaway = |problem: String| {
                let cure = "if the data has cycles, use UNION and not UNION ALL, and bound any count in WHERE";
                Error::data(format!("the recursive query {problem}")).at(&span).help(cure)
            };
            if time.inner > max_rounds {
                let error = runaway(format!("is still finding rows after {max_rounds} rounds"));
                control.fail(error.help("if it just goes that deep, raise 'plimsoll.recursion.max-rounds'"));
            } else if count.abs() > MAX_COPIES {
                let rounds = time.inner;
                control.fail(runaway(format!("has made over {MAX_COPIES} copies of a row in {rounds} rounds")));
            }
        });
        variable.set(all.clone());
        all.leave(outer)
    })
}

fn distinct_rows(rows: Pairs<'_, Round>) -> Pairs<'_, Round> {
    as_value(distinct_keys(map(rows, Box::new(|key, value| (joined(&key, &value), Row::new())))))
}

/// One of the operators that the planner allows in a recursion.
fn build<'s>(
    node: &Node,
    mut inputs: Vec<Pairs<'s, Round>>,
    control: &Arc<Control>,
) -> Pairs<'s, Round> {
    let repacked = |side: usize, packer| {
        transform(inputs[side].clone(), node.inputs[side].types(), control, packer)
    };
    match &node.op {
        Operator::Union => inputs.remove(0).concatenate(inputs),
        Operator::Aggregate(aggregation) => {
            as_value(distinct_keys(repacked(0, keyed_by(aggregation.keys.clone()))))
        }
        Operator::Join(plan) => {
            let joiner = Joiner::new(plan, node);
            as_value(join(
                &joiner,
                [0, 1].map(|side| JoinInput::new(repacked(side, join_keyed(&joiner, side)))),
                control,
            ))
        }
        _ => {
            let (mut step, mut whole) = (stateless::step(node), keyed_by(Vec::new()));
            let packer: Packer = Box::new(move |batch, give, now| {
                let mut batches = Vec::new();
                step(batch, now, &mut batches)?;
                batches.into_iter().try_for_each(|batch| whole(batch, give, now))
            });
            repacked(0, packer)
        }
    }
}
