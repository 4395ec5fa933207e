//! Moves a semi join below the inner joins that multiply its rows.
//!
//! `WHERE o.id IN (..)` is written after all of `FROM`. If it reads one table alone, it can thin that table out
//! before the others are joined to it.

use std::collections::HashSet;

use super::estimate::Estimator;
use super::*;

/// Estimates are rough, so the new place must have less than this share of the rows.
const WORTHWHILE_SHARE: f64 = 0.5;

pub(super) fn lower(roots: &[Plan], settings: &Settings, sizes: &mut TableSizes) -> Vec<Plan> {
    let was_shared = shared_nodes(roots);
    let mut lowerer =
        Lowerer { shared: HashSet::new(), estimator: Estimator::new(sizes), settings };
    let Ok(roots) = rebuild::<Infallible>(roots, |old, inputs| {
        let node = old.with_inputs(inputs);
        let node = lowerer.lowered(&node).unwrap_or(node);
        if was_shared.contains(&old.id()) {
            lowerer.shared.insert(node.id());
        }
        Ok(node)
    });
    roots
}

struct Lowerer<'a> {
    shared: HashSet<NodeId>,
    estimator: Estimator<'a>,
    settings: &'a Settings,
}

/// A node under a semi join that has all the columns which the join's keys read.
struct Place {
    plan: Plan,
    key_columns: Vec<usize>,
    /// Which input it is of the node above.
    input: usize,
}

impl Lowerer<'_> {
    /// None unless `node` is a semi join that has a better place.
    fn lowered(&mut self, node: &Plan) -> Option<Plan> {
        let Operator::Join(join) = &node.op else { return None };
        // A condition might fail on a row that the inner joins would have removed.
        if !self.is_plain(node, JoinKind::Semi) || join.condition != Expr::boolean(true) {
            return None;
        }
        let left = &node.inputs[0];
        let key_columns = join.keys.iter().map(|key| key.columns[0]).collect();
        let mut path = vec![Place { plan: Arc::clone(left), key_columns, input: 0 }];
        while let Some(place) = self.below(&path[path.len() - 1]) {
            path.push(place);
        }
        path.truncate(self.smallest(&path)? + 1);

        let mut place = path.pop()?;
        let mut join = join.clone();
        for (key, &column) in join.keys.iter_mut().zip(&place.key_columns) {
            key.columns = [column, key.columns[1] - left.width() + place.plan.width()];
        }
        let inputs = vec![Arc::clone(&place.plan), Arc::clone(&node.inputs[1])];
        let mut plan = Node::new(Operator::Join(join), inputs, &node.span);
        while let Some(above) = path.pop() {
            let mut inputs = above.plan.inputs.clone();
            inputs[place.input] = plan;
            plan = above.plan.with_inputs(inputs);
            place = above;
        }
        // The operators above have been chosen by these properties.
        let is_alike = plan.updates.is_some() == node.updates.is_some()
            && plan.roles == node.roles
            && node.keys.iter().all(|key| plan.keys.contains(key));
        is_alike.then_some(plan)
    }

    /// Whether it is a regular join of that kind whose state neither expires nor is part of a recursion.
    fn is_plain(&self, node: &Plan, kind: JoinKind) -> bool {
        let Some(join) = RegularJoin::of(node, self.settings) else { return false };
        join.kind == kind && join.ttl == [None; 2] && !node.iterates
    }

    /// The input from which a place takes its key columns unchanged.
    fn below(&self, place: &Place) -> Option<Place> {
        let Place { plan, key_columns, .. } = place;
        if self.shared.contains(&plan.id()) {
            return None;
        }
        let (input, key_columns) = match &plan.op {
            Operator::Project(items) if !items.iter().any(|(item, _)| item.is_volatile()) => {
                let columns = key_columns.iter().map(|&column| items[column].0.as_column());
                (0, columns.collect::<Option<_>>()?)
            }
            _ if self.is_plain(plan, JoinKind::Inner) => {
                let split = plan.inputs[0].width();
                if key_columns.iter().all(|&column| column < split) {
                    (0, key_columns.clone())
                } else {
                    let columns = key_columns.iter().map(|column| column.checked_sub(split));
                    (1, columns.collect::<Option<_>>()?)
                }
            }
            _ => return None,
        };
        Some(Place { plan: Arc::clone(&plan.inputs[input]), key_columns, input })
    }

    /// The depth of the place with the fewest rows, if the move there is worthwhile.
    fn smallest(&mut self, path: &[Place]) -> Option<usize> {
        if path.len() == 1 {
            return None;
        }
        let written = self.estimator.estimate(&path[0].plan);
        if !written.is_known {
            return None;
        }
        let (mut fewest, mut best) = (written.rows * WORTHWHILE_SHARE, None);
        for (depth, place) in path.iter().enumerate() {
            let rows = self.estimator.estimate(&place.plan).rows;
            if rows <= fewest {
                (fewest, best) = (rows, Some(depth));
            }
        }
        best
    }
}
