//! Makes regular joins cheap: it puts inner joins in a good order, and gives keys to joins that would otherwise
//! compare every pair of rows.
//!
//! This comes after [`choose`](super::choose), so it never makes or breaks a join that time bounds. Such a join drops
//! late rows, and would give another result.

mod disjunction;
mod estimate;
mod extremes;
mod graph;
pub(super) mod keys;
mod null_patterns;
mod order;
mod semi;

use std::convert::Infallible;
use std::sync::Arc;

use super::node::rebuild;
use super::*;
use crate::catalog::TableSizes;
use crate::expr::{Comparison, Expr, Op};
use crate::types::DataType;

/// Adds to `sizes` what it learns of the tables, and trusts what is there already.
pub(super) fn improve(roots: &[Plan], settings: &Settings, sizes: &mut TableSizes) -> Vec<Plan> {
    let roots = order::reorder(roots, settings, sizes);
    let roots = semi::lower(&roots, settings, sizes);
    let Ok(roots) = rebuild::<Infallible>(&roots, |node, inputs| {
        let node = node.with_inputs(inputs);
        let rewritten = RegularJoin::of(&node, settings).and_then(|join| join.rewritten());
        Ok(rewritten.unwrap_or(node))
    });
    roots
}

/// A regular join, taken apart for rewriting.
#[derive(Clone)]
struct RegularJoin<'a> {
    kind: JoinKind,
    left: Plan,
    right: Plan,
    /// The equalities of its keys, over both inputs.
    keys: Vec<Expr>,
    /// What must hold besides.
    conditions: Vec<Expr>,
    ttl: [Ttl; 2],
    span: Span,
    settings: &'a Settings,
}

impl<'a> RegularJoin<'a> {
    /// None for any other operator, and where it matters how often the condition is computed.
    fn of(node: &Node, settings: &'a Settings) -> Option<Self> {
        let Operator::Join(join @ Join { strategy: JoinStrategy::Regular(_), .. }) = &node.op
        else {
            return None;
        };
        if join.condition.is_volatile() {
            return None;
        }
        let (left, right) = (Arc::clone(&node.inputs[0]), Arc::clone(&node.inputs[1]));
        let mut keys = Vec::new();
        for JoinKey { columns: [own, other], nulls_match } in &join.keys {
            let (own, other) = (left.column(*own), right.column_after(&left, other - left.width()));
            keys.push(if *nulls_match { own.same_as(other) } else { equal(own, other, settings) });
        }
        Some(RegularJoin {
            kind: join.kind,
            left,
            right,
            keys,
            conditions: join.condition.clone().into_conjuncts(),
            ttl: join.ttl,
            span: node.span.clone(),
            settings,
        })
    }

    /// A plan with the same columns and rows whose cost follows its input and output, if one is known.
    fn rewritten(&self) -> Option<Plan> {
        if self.kind == JoinKind::Inner {
            return disjunction::split(self);
        }
        // The others add state that would expire by itself, or that a recursion could not revise.
        if self.ttl != [None; 2] || self.left.iterates || self.right.iterates {
            return None;
        }
        self.with_left_test_as_key()
            .or_else(|| self.with_one_right_row())
            .or_else(|| extremes::reduce_right(self))
            .or_else(|| null_patterns::match_by_pattern(self))
            .or_else(|| disjunction::split(self))
    }

    fn build(&self) -> Plan {
        let join = Join { ttl: self.ttl, ..Join::new(self.kind, Expr::boolean(true)) };
        let conditions = [&self.keys[..], &self.conditions[..]].concat();
        keys::keyed_join(join, conditions, [&self.left, &self.right], &self.span)
    }

    fn split(&self) -> usize {
        self.left.width()
    }

    /// A condition on the left row alone would be tried for each pair. As a key that is NULL where it fails, it
    /// also keeps those rows out of the state.
    fn with_left_test_as_key(&self) -> Option<Plan> {
        let is_on_left = |test: &Expr| test.reads_only(|column| column < self.split());
        let test = Expr::and(self.conditions.clone());
        // With other keys, rows without a partner never reach a test that might fail on them.
        let has_few_pairs =
            !self.keys.is_empty() && !matches!(test.as_call(), Some(("IS NULL", _)));
        if self.kind.pairs() || self.conditions.is_empty() || !is_on_left(&test) || has_few_pairs {
            return None;
        }
        let (right, places) = self.right.extend([Expr::boolean(true)]);
        let always = Expr::leaf(Op::Column(self.split() + places[0]), DataType::Boolean, false);
        let key = equal(Expr::boolean(true).only_if(test), always, self.settings);
        Some(RegularJoin { right, conditions: vec![key], ..self.clone() }.build())
    }

    /// A join that only asks whether the right input has any row needs no more than one.
    fn with_one_right_row(&self) -> Option<Plan> {
        let is_single = self.right.keys.iter().any(Vec::is_empty);
        if self.kind.pairs() || !self.keys.is_empty() || !self.conditions.is_empty() || is_single {
            return None;
        }
        Some(
            RegularJoin { right: self.right.select([]).distinct(&self.span), ..self.clone() }
                .build(),
        )
    }

    /// The same join with only those left columns that its conditions read, and the places that these had.
    fn narrowed(&self) -> (RegularJoin<'a>, Vec<usize>) {
        let all = Expr::and([&self.keys[..], &self.conditions[..]].concat());
        let (mut read, _) = all.narrowed();
        read.retain(|&column| column < self.split());
        let place = |column: usize| match read.binary_search(&column) {
            Ok(place) => place,
            Err(_) => column - self.split() + read.len(),
        };
        let renumbered = |exprs: &[Expr]| exprs.iter().map(|it| it.renumber(place)).collect();
        // A mark join keeps all its left rows. Those hold still while the marks change.
        let mut source = &self.left;
        while let Operator::Join(Join { kind: JoinKind::Mark, .. }) = &source.op
            && read.iter().all(|&column| column < source.inputs[0].width())
        {
            source = &source.inputs[0];
        }
        let narrowed = RegularJoin {
            left: source.select(read.clone()),
            keys: renumbered(&self.keys),
            conditions: renumbered(&self.conditions),
            ..self.clone()
        };
        (narrowed, read)
    }

    /// The result of a semi, anti or mark join, given the values of the left columns `read` that have a partner.
    fn by_matched_values(&self, read: &[usize], matched: &Plan) -> Plan {
        let mut keys = Vec::new();
        for (place, &column) in read.iter().enumerate() {
            keys.push(self.left.column(column).same_as(matched.column_after(&self.left, place)));
        }
        let right = Arc::clone(matched);
        RegularJoin { right, keys, conditions: Vec::new(), ..self.clone() }.build()
    }
}

/// `=` for operands that have been compared before, or that are of one type.
fn equal(a: Expr, b: Expr, settings: &Settings) -> Expr {
    let compared = a.compare(Comparison::Equal, b, &settings.zone, &Span::default());
    compared.expect("the operands are comparable")
}
