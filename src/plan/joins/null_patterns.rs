//! `(a, b) NOT IN (..)` must find the left rows whose comparison with some right row is unknown: they are equal
//! wherever neither has a NULL, and one has a NULL somewhere.
//!
//! A row's *pattern* says which of its values are NULL. Once the patterns of both rows are known, the other values
//! are keys. So each row is paired with each pattern that occurs on the other side. Those are few, and where
//! nothing is NULL, no row is left to join.

use super::keys::KeyPair;
use super::*;

pub(super) fn match_by_pattern(join: &RegularJoin) -> Option<Plan> {
    let (narrowed, read) = join.narrowed();
    let ([test], false) = (&narrowed.conditions[..], join.kind.pairs()) else { return None };
    let ("IS NULL", [Expr { op: Op::And, args: equalities, .. }]) = test.as_call()? else {
        return None;
    };
    let mut values = [Vec::new(), Vec::new()];
    for equality in equalities {
        let pair = KeyPair::of(equality, narrowed.split())
            .filter(|it| it.is_exact() && !it.nulls_match)?;
        let [own, other] = pair.sides;
        values[Side::Left].push(own);
        values[Side::Right].push(other);
    }
    let left = Operand { rows: &narrowed.left, values: &values[Side::Left] };
    let right = Operand { rows: &narrowed.right, values: &values[Side::Right] };
    let (left, right) = (left.masked_by(&right, join), right.masked_by(&left, join));

    let shift = |column: usize| {
        if column < narrowed.split() {
            column
        } else {
            column - narrowed.split() + left.rows.width()
        }
    };
    let mut keys: Vec<_> = narrowed.keys.iter().map(|key| key.renumber(shift)).collect();
    // The right row's pattern need not be a key. A right row that is masked by a left row's own pattern has NULLs just
    // where one of the two has. If the masked values are the same too, the rows are equal everywhere else.
    let left_keys = [left.values, left.own_pattern].concat();
    let right_keys = [right.values, right.other_pattern].concat();
    for (own, other) in left_keys.into_iter().zip(right_keys) {
        keys.push(own.same_as(other.renumber(|column| column + left.rows.width())));
    }
    let matched = RegularJoin {
        kind: JoinKind::Semi,
        left: left.rows,
        right: right.rows,
        keys,
        conditions: Vec::new(),
        ..join.clone()
    };
    Some(join.by_matched_values(&read, &matched.build().select(0..read.len())))
}

/// One side of the comparison.
struct Operand<'a> {
    rows: &'a Plan,
    values: &'a [Expr],
}

/// The rows of an operand, each with each pattern of the other. The expressions are over `rows`.
struct Masked {
    rows: Plan,
    /// NULL wherever either pattern has a NULL.
    values: Vec<Expr>,
    own_pattern: Vec<Expr>,
    other_pattern: Vec<Expr>,
}

impl Operand<'_> {
    fn pattern(&self) -> Vec<Expr> {
        self.values.iter().map(|value| value.clone().null_test()).collect()
    }

    fn masked_by(&self, other: &Operand, join: &RegularJoin) -> Masked {
        let items = other.pattern().into_iter().enumerate();
        let items = items.map(|(place, is_null)| (is_null, format!("$null{place}")));
        let patterns = other.rows.project(items.collect()).distinct(&join.span);
        let other_pattern: Vec<_> =
            (0..patterns.width()).map(|place| patterns.column_after(self.rows, place)).collect();
        let own_pattern = self.pattern();
        let has_null = Expr::or([&own_pattern[..], &other_pattern[..]].concat());
        let mut values = Vec::new();
        for (value, is_masked) in self.values.iter().zip(&other_pattern) {
            values.push(value.clone().only_if(is_masked.clone().negated()));
        }
        let rows = self.rows.join(&patterns, JoinKind::Inner, has_null, &join.span);
        Masked { rows, values, own_pattern, other_pattern }
    }
}
