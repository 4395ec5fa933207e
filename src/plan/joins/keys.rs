//! Finds a join's keys among its conditions.

use crate::error::Span;
use crate::expr::Expr;
use crate::plan::*;

/// An equality between the two inputs of a join.
pub(in crate::plan) struct KeyPair {
    /// Each over its own input.
    pub sides: [Expr; 2],
    pub nulls_match: bool,
}

impl KeyPair {
    /// The right input's columns begin at `split`.
    pub fn of(condition: &Expr, split: usize) -> Option<KeyPair> {
        let (name @ ("=" | "IS NOT DISTINCT FROM"), [a, b]) = condition.as_call()? else {
            return None;
        };
        let (left, right) = match (side_of(a, split)?, side_of(b, split)?) {
            (Side::Left, Side::Right) => (a, b),
            (Side::Right, Side::Left) => (b, a),
            _ => return None,
        };
        Some(KeyPair {
            sides: [left.clone(), right.renumber(|column| column - split)],
            nulls_match: name != "=",
        })
    }

    /// Whether it means the same as a key and as a condition. Keys are equal by their bits, as in Flink, so there
    /// 0.0 is not -0.0, and NaN is NaN.
    pub(super) fn is_exact(&self) -> bool {
        let ty = &self.sides[0].ty;
        !ty.is_float() && !ty.is_nested()
    }
}

/// The input whose row alone decides the value. None for a constant, too.
pub(super) fn side_of(expr: &Expr, split: usize) -> Option<Side> {
    if expr.is_volatile() || expr.reads_only(|_| false) {
        return None;
    }
    let reads = |side: &Side| expr.reads_only(|column| Side::of_column(column, split) == *side);
    Side::BOTH.into_iter().find(reads)
}

/// The join of `inputs` on `conditions`, with each equality between them as a key.
pub(super) fn keyed_join(
    join: Join,
    conditions: Vec<Expr>,
    inputs: [&Plan; 2],
    span: &Span,
) -> Plan {
    let pairs = conditions.iter().map(|it| KeyPair::of(it, inputs[0].width())).collect();
    join_on_pairs(join, conditions, pairs, inputs, span)
}

/// Likewise, where `pairs` says of each condition whether it is a key.
pub(in crate::plan) fn join_on_pairs(
    mut join: Join,
    conditions: Vec<Expr>,
    pairs: Vec<Option<KeyPair>>,
    [left, right]: [&Plan; 2],
    span: &Span,
) -> Plan {
    let (mut keys, mut others) = (Vec::new(), Vec::new());
    for (condition, pair) in conditions.into_iter().zip(pairs) {
        match pair {
            Some(pair) => keys.push(pair),
            None => others.push(condition),
        }
    }
    join.condition = Expr::and(others);

    // Computed keys become columns at the end of their sides, and are dropped again afterwards.
    let (wide_left, left_keys) = left.extend(keys.iter().map(|key| key.sides[0].clone()));
    let (wide_right, right_keys) = right.extend(keys.iter().map(|key| key.sides[1].clone()));
    let (kind, split) = (join.kind, wide_left.width());
    let mut op = Operator::Join(join);
    op.renumber(
        |column| if column < left.width() { column } else { column - left.width() + split },
    );
    if let Operator::Join(join) = &mut op {
        for (at, key) in keys.iter().enumerate() {
            let columns = [left_keys[at], split + right_keys[at]];
            join.keys.push(JoinKey { columns, nulls_match: key.nulls_match });
        }
    }
    let added = if kind.pairs() { right.width() } else { usize::from(kind == JoinKind::Mark) };
    let joined = Node::new(op, vec![wide_left, wide_right], span);
    joined.select((0..left.width()).chain(split..split + added))
}
