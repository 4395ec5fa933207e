//! Finds the plans that can have no rows, whatever their tables hold.

use std::collections::HashSet;

use super::*;

/// Whether `plan` is empty for certain, as it is with `WHERE 1 = 0` or `LIMIT 0`.
pub(super) fn is_empty(plan: &Plan) -> bool {
    let mut empty = HashSet::new();
    for node in post_order([plan]) {
        let lacks = |side: Side| empty.contains(&node.inputs[side].id());
        let has_no_rows = match &node.op {
            Operator::Filter(condition) => lacks(Side::Left) || condition.is_never_true(),
            Operator::Limit { count, .. } => lacks(Side::Left) || *count == Some(0),
            Operator::TopN(top) => lacks(Side::Left) || top.limit <= top.offset,
            Operator::Aggregate(aggregation) => lacks(Side::Left) && !aggregation.keys.is_empty(),
            Operator::Project(_)
            | Operator::Unnest { .. }
            | Operator::Window { .. }
            | Operator::Over(_) => lacks(Side::Left),
            Operator::Union => node.inputs.iter().all(|input| empty.contains(&input.id())),
            Operator::Join(join) => {
                let has_no_pairs =
                    lacks(Side::Left) || lacks(Side::Right) || join.condition.is_never_true();
                has_no_pairs
                    && Side::BOTH
                        .into_iter()
                        .all(|side| lacks(side) || !join.kind.keeps_unmatched(side))
            }
            _ => false,
        };
        if has_no_rows {
            empty.insert(node.id());
        }
    }
    empty.contains(&plan.id())
}
