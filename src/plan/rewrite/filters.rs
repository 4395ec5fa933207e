//! Moves each condition as near to the scans as it can go. On the way, conditions turn cross joins
//! into keyed ones, outer joins into inner ones, and a ranking into a Top-N.

use std::collections::{HashMap, HashSet};

use super::MAX_INLINED;
use crate::expr::{Comparison, Expr, Op};
use crate::plan::*;

pub(in crate::plan) fn push_filters(roots: &[Plan], settings: &Settings) -> Vec<Plan> {
    let keeps_all_keys = settings.keeps_all_keys;
    let mut pusher = Pusher { shared: shared_nodes(roots), done: HashMap::new(), keeps_all_keys };
    roots.iter().map(|root| pusher.push(root, Vec::new())).collect()
}

struct Pusher {
    shared: HashSet<NodeId>,
    done: HashMap<NodeId, Plan>,
    /// See [`Settings::keeps_all_keys`].
    keeps_all_keys: bool,
}

impl Pusher {
    /// The rows of `node` for which all `conditions` hold.
    fn push(&mut self, node: &Plan, conditions: Vec<Expr>) -> Plan {
        // Inside a shared node, one consumer's conditions would make it two. Only a Top-N is worth that.
        let ranks = |condition: &Expr| {
            rank_bound(condition).is_some_and(|(column, _)| is_rank(node, column))
        };
        if !self.shared.contains(&node.id()) || conditions.iter().any(ranks) {
            return self.push_into(node, conditions);
        }
        if !self.done.contains_key(&node.id()) {
            let pushed = self.push_into(node, Vec::new());
            self.done.insert(node.id(), pushed);
        }
        self.done[&node.id()].filter(conditions)
    }

    fn push_into(&mut self, node: &Plan, mut conditions: Vec<Expr>) -> Plan {
        let passed = node.inputs.first().map_or(0, |input| input.width());
        let mut take = |movable: &dyn Fn(usize) -> bool| -> Vec<Expr> {
            conditions.extract_if(.., |it| !it.is_volatile() && it.reads_only(movable)).collect()
        };
        let mut op = node.op.clone();
        let below = match &node.op {
            Operator::Filter(own) => {
                return self
                    .push(&node.inputs[0], [own.clone().into_conjuncts(), conditions].concat());
            }
            Operator::Join(join) => return self.push_into_join(node, join.clone(), conditions),
            Operator::Project(items) => {
                let exprs: Vec<_> = items.iter().map(|(expr, _)| expr.clone()).collect();
                let is_small =
                    |it: &Expr| it.substitute(&exprs).size() <= it.size().max(MAX_INLINED);
                let movable =
                    |it: &mut Expr| it.reads_only(|i| !exprs[i].is_volatile()) && is_small(it);
                let moved = conditions.extract_if(.., movable);
                moved.flat_map(|it| it.substitute(&exprs).into_conjuncts()).collect()
            }
            Operator::Aggregate(_) | Operator::TopN(_) if self.keeps_all_keys => Vec::new(),
            Operator::Union => take(&|_| true),
            Operator::Remember(remember) => take(&|column| !remember.made.contains(&column)),
            Operator::Unnest { .. } => take(&|column| column < passed),
            Operator::Window {
                windows: Windows { shape: Shape::Session { .. }, .. },
                partition,
                ..
            }
            | Operator::TopN(TopN { partition, .. }) => take(&|column| partition.contains(&column)),
            Operator::Window { .. } => take(&|column| column < passed),
            Operator::Over(over) => {
                let below =
                    take(&|column| !self.keeps_all_keys && over.partition.contains(&column));
                op = as_top_n(over, passed, &mut conditions).map_or(op, Operator::TopN);
                below
            }
            Operator::Aggregate(Aggregation { keys, .. }) if !keys.is_empty() => {
                // Below the aggregate, a condition on the window would keep it from using slices.
                let roles = &node.inputs[0].roles;
                let moved =
                    take(&|column| keys.get(column).is_some_and(|&key| !roles[key].is_window()));
                moved.iter().map(|it| it.renumber(|column| keys[column])).collect()
            }
            _ => Vec::new(),
        };
        let inputs = node.inputs.iter().map(|input| self.push(input, below.clone())).collect();
        Node::new(op, inputs, &node.span).filter(conditions)
    }

    fn push_into_join(&mut self, node: &Plan, mut join: Join, mut above: Vec<Expr>) -> Plan {
        let split = node.inputs[0].width();
        let on_side = |side: Side| move |column: usize| Side::of_column(column, split) == side;
        if join.kind.pairs() {
            // A side's unmatched rows are of no use if their padding fails a condition.
            let rejects = |side| above.iter().any(|it| it.rejects_nulls(&on_side(side)));
            join.kind = match Side::BOTH
                .map(|side| join.kind.keeps_unmatched(side) && !rejects(side.other()))
            {
                [false, false] => JoinKind::Inner,
                [true, false] => JoinKind::Left,
                [false, true] => JoinKind::Right,
                [true, true] => JoinKind::Full,
            };
        }
        let mut on = join.condition.into_conjuncts();
        if join.kind == JoinKind::Inner {
            on.extend(above.extract_if(.., |it| !it.is_volatile()));
        }
        on.extend(on.iter().flat_map(common_conjuncts).collect::<Vec<_>>());
        let inputs = Side::BOTH.map(|side| {
            let local = |it: &mut Expr| !it.is_volatile() && it.reads_only(on_side(side));
            let mut below = Vec::new();
            // A version that fails a condition still replaces the one before it.
            if side == Side::Left || !matches!(join.strategy, JoinStrategy::AsOf(_)) {
                if !join.kind.keeps_unmatched(side) {
                    below.extend(on.extract_if(.., local));
                }
                if !join.kind.keeps_unmatched(side.other())
                    && (side == Side::Left || join.kind.pairs())
                {
                    below.extend(above.extract_if(.., local));
                }
            }
            let below = below
                .iter()
                .map(|it| it.renumber(|column| column - side.first_column(split)))
                .collect();
            self.push(&node.inputs[side], below)
        });
        join.condition = Expr::and(on);
        Node::new(Operator::Join(join), inputs.into(), &node.span).filter(above)
    }
}

/// What every branch of an OR requires, among which a join may find its keys.
fn common_conjuncts(condition: &Expr) -> Vec<Expr> {
    if condition.op != Op::Or {
        return Vec::new();
    }
    let branches = condition.args.iter();
    let common = branches.map(|it| it.clone().into_conjuncts()).reduce(|mut common, branch| {
        common.retain(|it| !it.is_volatile() && branch.contains(it));
        common
    });
    common.unwrap_or_default()
}

/// For a condition such as `rank <= 3`, the column and the least and greatest ranks that pass.
fn rank_bound(condition: &Expr) -> Option<(usize, [i64; 2])> {
    let (symbol, [a, b]) = condition.as_call()? else { return None };
    let comparison = Comparison::from_symbol(symbol)?;
    let (column, comparison, bound) = match (&a.op, &b.op) {
        (Op::Column(column), Op::Literal(bound)) => (*column, comparison, bound),
        (Op::Literal(bound), Op::Column(column)) => (*column, comparison.flipped(), bound),
        _ => return None,
    };
    if !a.ty.is_integer() || bound.is_null() {
        return None;
    }
    let bound = bound.int();
    match comparison {
        Comparison::Equal => Some((column, [bound, bound])),
        Comparison::Less => Some((column, [1, bound.saturating_sub(1)])),
        Comparison::LessOrEqual => Some((column, [1, bound])),
        _ => None,
    }
}

fn is_rank(node: &Node, column: usize) -> bool {
    match &node.op {
        Operator::Project(items) => {
            items[column].0.as_column().is_some_and(|it| is_rank(&node.inputs[0], it))
        }
        Operator::Filter(_) => is_rank(&node.inputs[0], column),
        Operator::Over(over) => {
            matches!(over.calls[..], [OverCall::Rank(_)]) && column + 1 == node.width()
        }
        _ => false,
    }
}

/// A ranking is a Top-N if a condition bounds column `rank`. That condition is used up.
fn as_top_n(over: &Over, rank: usize, conditions: &mut Vec<Expr>) -> Option<TopN> {
    let [OverCall::Rank(ranking)] = over.calls[..] else { return None };
    let bounds = conditions.iter().map(rank_bound).enumerate();
    let bounds =
        bounds.filter_map(|(at, bound)| bound.filter(|it| it.0 == rank).map(|it| (at, it.1)));
    let (at, [first, last]) = bounds.min_by_key(|(_, [_, last])| *last)?;
    conditions.remove(at);
    Some(TopN {
        partition: over.partition.clone(),
        order: over.order.clone(),
        ranking,
        offset: first.max(1) as u64 - 1,
        limit: last.max(0) as u64,
        numbered: true,
        strategy: TopNStrategy::Running(TopNVariant::Updating),
        ttl: None,
    })
}
