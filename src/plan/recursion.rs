//! The parts of a recursive query.

use std::collections::HashSet;
use std::sync::Arc;

use super::{Node, NodeId, Operator, Plan, post_order};

pub(crate) struct Recursion {
    /// Whether it is a UNION, and not a UNION ALL.
    pub is_distinct: bool,
    /// The nodes that depend on the rows so far, and so are computed in each round. Each is after its inputs.
    pub parts: Vec<Plan>,
    /// The nodes that are computed outside and enter it, each once. The first has its first rows.
    pub inputs: Vec<Plan>,
}

impl Recursion {
    /// Of an [`Operator::Recursive`].
    pub fn of(node: &Node) -> Recursion {
        let Operator::Recursive { id, distinct } = node.op else {
            unreachable!("only a recursive node has a recursion")
        };
        let mut recursion = Recursion {
            is_distinct: distinct,
            parts: Vec::new(),
            inputs: vec![Arc::clone(&node.inputs[0])],
        };
        let mut inside: HashSet<NodeId> = HashSet::new();
        let mut entered = HashSet::from([node.inputs[0].id()]);
        for part in post_order([&node.inputs[1]]) {
            let is_rows_so_far = part.op == Operator::Previous { id };
            if !is_rows_so_far && !part.inputs.iter().any(|input| inside.contains(&input.id())) {
                continue;
            }
            for input in &part.inputs {
                if !is_rows_so_far && !inside.contains(&input.id()) && entered.insert(input.id()) {
                    recursion.inputs.push(Arc::clone(input));
                }
            }
            inside.insert(part.id());
            recursion.parts.push(part);
        }
        recursion
    }
}
