//! Which LIMITs can make the rows of a node useless.

use std::collections::HashMap;

use super::{JobPlan, NodeId, Operator};

impl JobPlan {
    /// For each node whose rows all go through some LIMIT, the first LIMIT on each of their ways to an output.
    /// Once all of those have their rows, the node can stop.
    pub fn limits_above(&self) -> HashMap<NodeId, Vec<NodeId>> {
        // None is for a node with a way that has no LIMIT.
        let mut above: HashMap<NodeId, Option<Vec<NodeId>>> = HashMap::new();
        for output in &self.outputs {
            above.insert(output.plan.id(), None);
        }
        for node in self.nodes().iter().rev() {
            let of_inputs = match node.op {
                Operator::Limit { count: Some(_), .. } => Some(vec![node.id()]),
                _ => above[&node.id()].clone(),
            };
            for input in &node.inputs {
                let known = above.entry(input.id()).or_insert(Some(Vec::new()));
                let (Some(known), Some(limits)) = (known.as_mut(), &of_inputs) else {
                    *known = None;
                    continue;
                };
                for limit in limits {
                    if !known.contains(limit) {
                        known.push(*limit);
                    }
                }
            }
        }
        above.into_iter().filter_map(|(node, limits)| Some((node, limits?))).collect()
    }
}
