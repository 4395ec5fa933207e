//! Rewrites that make a plan cheaper and leave its results as they are.

mod filters;
mod prune;

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

pub(super) use filters::push_filters;
pub(super) use prune::prune;

use super::node::rebuild;
use super::{NodeId, Operator, Plan};

/// Makes one node of equal operators on the same inputs, so that what was written twice runs once.
pub(super) fn share(roots: &[Plan]) -> Vec<Plan> {
    share_where(roots, |_| true)
}

/// For before conditions are pushed down, when a join may not have its keys yet. Shared, it would
/// never get them.
pub(super) fn share_but_joins(roots: &[Plan]) -> Vec<Plan> {
    share_where(roots, |op| !matches!(op, Operator::Join(_)))
}

fn share_where(roots: &[Plan], is_sharable: fn(&Operator) -> bool) -> Vec<Plan> {
    let mut consumers: HashMap<Vec<NodeId>, Vec<Plan>> = HashMap::new();
    let Ok(roots) = rebuild::<Infallible>(roots, |node, inputs| {
        let siblings =
            consumers.entry(inputs.iter().map(|input| input.id()).collect()).or_default();
        if let Some(twin) = siblings.iter().find(|it| is_sharable(&it.op) && it.op == node.op) {
            return Ok(Arc::clone(twin));
        }
        let node = node.with_inputs(inputs);
        siblings.push(Arc::clone(&node));
        Ok(node)
    });
    roots
}

/// The size past which an expression is not copied into another, since chains of such copies
/// grow exponentially.
const MAX_INLINED: usize = 500;
