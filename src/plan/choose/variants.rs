//! The last choice: which variant of each operator runs.
//!
//! It comes after pruning, which can make an input insert-only or leave an aggregate only calls that combine.
//! Until then each operator has the variant that serves any input.

use std::convert::Infallible;

use crate::catalog::Settings;
use crate::plan::node::rebuild;
use crate::plan::*;

/// A window function that gives more rows than this for each of its input's does so a piece at a time.
const MOST_WINDOWS_AT_ONCE: i64 = 16;

pub(in crate::plan) fn variants(roots: &[Plan], settings: &Settings) -> Vec<Plan> {
    let Ok(roots) = rebuild::<Infallible>(roots, |node, inputs| {
        let mut op = node.op.clone();
        let is_insert_only = inputs.iter().all(|input| input.updates.is_none());
        match &mut op {
            Operator::Join(join) if matches!(join.strategy, JoinStrategy::Regular(_)) => {
                join.strategy = JoinStrategy::Regular(join_variant(node, join, settings));
            }
            Operator::Aggregate(aggregation) => {
                if let AggregateStrategy::Running(Engine::Differential(weights)) =
                    &mut aggregation.strategy
                    && is_insert_only
                    && !node.iterates
                {
                    *weights = Weights::Monoid;
                }
                aggregation.preparation = preparation(aggregation, &inputs[0]);
            }
            Operator::TopN(TopN { strategy: TopNStrategy::Running(variant), .. })
                if is_insert_only =>
            {
                *variant = match *variant {
                    TopNVariant::InsertOnly | TopNVariant::Updating => TopNVariant::InsertOnly,
                    TopNVariant::Expiring => TopNVariant::Expiring,
                    TopNVariant::Differential(_) => TopNVariant::Differential(Weights::Monoid),
                };
            }
            Operator::Window { windows, in_pieces, .. } => {
                *in_pieces = windows.most_of_a_row() > MOST_WINDOWS_AT_ONCE && !node.iterates;
            }
            _ => return Ok(node.with_inputs(inputs)),
        }
        Ok(Node::new(op, inputs, &node.span))
    });
    roots
}

fn join_variant(node: &Node, join: &Join, settings: &Settings) -> JoinVariant {
    let is_plain = join.kind == JoinKind::Inner && join.ttl == [None; 2] && node.updates.is_none();
    if node.iterates {
        JoinVariant::InRecursion
    } else if is_plain && !settings.force_differential {
        JoinVariant::Hash {
            horizons: Box::new(Side::BOTH.map(|side| Horizon::of(node, join, side))),
        }
    } else {
        JoinVariant::Arranged
    }
}

fn preparation(aggregation: &Aggregation, input: &Node) -> Preparation {
    let is_on_differential =
        matches!(aggregation.strategy, AggregateStrategy::Running(Engine::Differential(_)));
    if is_on_differential || aggregation.windowing().is_some_and(Windowing::finds_sessions) {
        return Preparation::Arguments;
    }
    if input.updates.is_none() && aggregation.calls.iter().all(|call| call.combiner(0).is_some()) {
        return Preparation::Partial;
    }
    // Many calls on few columns are computed after the exchange, which then moves less.
    let is_wider = aggregation.keys.len() + aggregation.calls.len() > input.width();
    if is_wider && aggregation.windowing().is_none() && !aggregation.keys.is_empty() {
        Preparation::None
    } else {
        Preparation::Arguments
    }
}
