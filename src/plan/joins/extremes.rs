//! `x > ALL (..)`, `x < ANY (..)` and `EXISTS (.. AND a.v <> b.v)` ask whether a comparison holds for some right
//! row. If it does for any, it does for the least or the greatest, so each key needs only those.

use super::keys::{KeyPair, side_of};
use super::*;
use crate::connectors::ChangeKind;
use crate::expr::aggregate::{Aggregate, Kind};
use crate::types::{Field, Value};

pub(super) fn reduce_right(join: &RegularJoin) -> Option<Plan> {
    let ([test], false) = (&join.conditions[..], join.kind.pairs()) else { return None };
    let (symbol, [a, b]) = test.as_call()? else { return None };
    let (comparison, split) = (Comparison::from_symbol(symbol)?, join.split());
    // From here on it reads `left <comparison> right`.
    let (comparison, right_operand) = match (side_of(a, split), side_of(b, split)) {
        (Some(Side::Left), Some(Side::Right)) => (comparison, 1),
        (Some(Side::Right), Some(Side::Left)) => (comparison.flipped(), 0),
        _ => return None,
    };
    let value = test.args[right_operand].renumber(|column| column - split);
    // The aggregate computes the value also for rows that have no partner by their keys, so it must not fail.
    let is_safe = join.keys.is_empty() || value.as_column().is_some() || is_widened_column(&value);
    let pairs = join.keys.iter().map(|key| KeyPair::of(key, split)).collect::<Option<Vec<_>>>()?;
    let keys = pairs.iter().map(|it| it.sides[1].as_column()).collect::<Option<Vec<_>>>()?;
    let is_unique = join.right.keys.iter().any(|key| key.iter().all(|it| keys.contains(it)));
    if is_unique || !is_safe || value.ty.is_nested() {
        return None;
    }

    let calls = witnesses(value, comparison, join);
    let mut equalities = Vec::new();
    let right = aggregated(join, keys, calls.clone());
    for (place, KeyPair { sides: [own, _], nulls_match }) in pairs.into_iter().enumerate() {
        let other = right.column_after(&join.left, place);
        equalities.push(if nulls_match {
            own.same_as(other)
        } else {
            equal(own, other, join.settings)
        });
    }
    let mut tests = Vec::new();
    for place in equalities.len()..equalities.len() + calls.len() {
        let mut test = Expr { nullable: true, ..test.clone() };
        test.args[right_operand] = right.column_after(&join.left, place);
        tests.push(test);
    }
    let conditions = vec![Expr::or(tests)];
    Some(RegularJoin { right, keys: equalities, conditions, ..join.clone() }.build())
}

fn is_widened_column(value: &Expr) -> bool {
    let Some(("CAST", [operand])) = value.as_call() else { return false };
    operand.as_column().is_some() && operand.ty.common(&value.ty).as_ref() == Some(&value.ty)
}

/// The aggregates of the right values of which one passes `left <comparison> right`, if any value does.
fn witnesses(value: Expr, comparison: Comparison, join: &RegularJoin) -> Vec<Aggregate> {
    let extreme = |input: &Expr, greatest: bool| {
        let kind = Kind::Extreme { greatest, by: false };
        Aggregate::new(kind, input.clone(), value.ty.clone(), &join.span)
    };
    // NaN is in no order with anything, and differs from everything.
    let is_ordered = equal(value.clone(), value.clone(), join.settings);
    let is_float = value.ty.is_float();
    let ordered = if is_float { value.clone().only_if(is_ordered.clone()) } else { value.clone() };
    let (least, greatest) = (extreme(&ordered, false), extreme(&ordered, true));
    match comparison {
        Comparison::Less | Comparison::LessOrEqual => vec![greatest],
        Comparison::Greater | Comparison::GreaterOrEqual => vec![least],
        Comparison::NotEqual if is_float => {
            vec![least, greatest, extreme(&value.clone().only_if(is_ordered.negated()), true)]
        }
        Comparison::NotEqual => vec![least, greatest],
        Comparison::Equal => unreachable!("an equality between the inputs is a key"),
    }
}

fn aggregated(join: &RegularJoin, keys: Vec<usize>, calls: Vec<Aggregate>) -> Plan {
    let strategy = if join.settings.batch_mode {
        AggregateStrategy::Final
    } else if join.settings.force_differential {
        AggregateStrategy::Running(Engine::Differential(Weights::Counts))
    } else {
        AggregateStrategy::Running(Engine::Own)
    };
    let aggregation = Aggregation { keys, calls, strategy, ..Aggregation::default() };
    let extremes = join.right.then(Operator::Aggregate(aggregation), &join.span);
    if join.kind != JoinKind::Semi || join.right.updates.is_some() || extremes.updates.is_none() {
        return extremes;
    }
    // A semi join of insert-only inputs must stay insert-only. An extreme that has been surpassed is still one of
    // the right values, so it need not be retracted.
    let changes = extremes.then(Operator::ToChangelog, &join.span);
    let is_of_kind = |kind: ChangeKind| {
        let change = Expr::column(extremes.width(), &Field::new("", DataType::Int).not_null());
        equal(change, Expr::literal(Value::Int(kind as i64), DataType::Int), join.settings)
    };
    changes.filter(vec![Expr::or(
        [ChangeKind::Insert, ChangeKind::UpdateAfter].map(is_of_kind).into(),
    )])
}
