//! Rough numbers of rows. They come from the sizes of tables and from rules of thumb, and only ever choose between
//! plans with the same result.

use std::collections::HashMap;

use super::*;
use crate::sql;

/// What stands in for the size of a stream, or of a table that cannot tell it.
const UNKNOWN_ROWS: f64 = 1e8;

#[derive(Clone, Copy)]
pub(super) struct Estimate {
    pub rows: f64,
    /// The rows before any filter. No column has more distinct values.
    pub unfiltered: f64,
    /// Whether every table below has told its size.
    pub is_known: bool,
}

pub(super) struct Estimator<'a> {
    sizes: &'a mut TableSizes,
    /// Each holds its node, which keeps the id from being used again.
    done: HashMap<NodeId, (Plan, Estimate)>,
}

impl<'a> Estimator<'a> {
    pub fn new(sizes: &'a mut TableSizes) -> Self {
        Estimator { sizes, done: HashMap::new() }
    }

    pub fn estimate(&mut self, node: &Plan) -> Estimate {
        if let Some((_, estimate)) = self.done.get(&node.id()) {
            return *estimate;
        }
        let mut estimate = match &node.op {
            Operator::Scan(scan) => self.of_scan(scan, &node.span),
            op => {
                let inputs: Vec<_> = node.inputs.iter().map(|it| self.estimate(it)).collect();
                of_operator(op, &inputs)
            }
        };
        if node.keys.iter().any(Vec::is_empty) {
            estimate.rows = 1.0;
        }
        estimate.rows = estimate.rows.clamp(1.0, 1e30);
        estimate.unfiltered = estimate.unfiltered.max(estimate.rows);
        self.done.insert(node.id(), (Arc::clone(node), estimate));
        estimate
    }

    fn of_scan(&mut self, scan: &Scan, span: &Span) -> Estimate {
        // Every VALUES has the same name, so a table is also known by where it is read.
        let name = format!("{} {}", scan.table, sql::digest(span.text()));
        let size = *self.sizes.entry(name).or_insert_with(|| scan.source.estimated_rows());
        let rows = size.map_or(UNKNOWN_ROWS, |rows| rows as f64);
        Estimate { rows, unfiltered: rows, is_known: size.is_some() }
    }
}

fn of_operator(op: &Operator, inputs: &[Estimate]) -> Estimate {
    let mut estimate = Estimate { is_known: inputs.iter().all(|it| it.is_known), ..inputs[0] };
    match op {
        Operator::Filter(condition) => estimate.rows *= selectivity(condition),
        Operator::Union => {
            estimate.rows = inputs.iter().map(|input| input.rows).sum();
            estimate.unfiltered = inputs.iter().map(|input| input.unfiltered).sum();
        }
        Operator::Aggregate(_) => estimate.rows /= 4.0,
        Operator::Join(join) if join.kind.pairs() => {
            let [left, right] = [inputs[0], inputs[1]];
            // Keys are taken to be those of the smaller table.
            let keys =
                if join.keys.is_empty() { 1.0 } else { left.unfiltered.min(right.unfiltered) };
            estimate.rows = left.rows * right.rows / keys * selectivity(&join.condition);
            estimate.unfiltered = left.unfiltered.max(right.unfiltered);
            for side in Side::BOTH.into_iter().filter(|&side| join.kind.keeps_unmatched(side)) {
                estimate.rows = estimate.rows.max(inputs[side as usize].rows);
            }
        }
        Operator::Join(join) if join.kind != JoinKind::Mark => estimate.rows /= 2.0,
        Operator::Limit { count: Some(count), .. } => {
            estimate.rows = estimate.rows.min(*count as f64)
        }
        Operator::TopN(top) if top.partition.is_empty() => {
            estimate.rows = estimate.rows.min(top.limit as f64);
        }
        _ => {}
    }
    estimate
}

/// The share of rows that pass a condition.
pub(super) fn selectivity(condition: &Expr) -> f64 {
    let parts = condition.args.iter().map(selectivity);
    match (&condition.op, condition.as_call()) {
        (Op::And, _) => parts.product(),
        (Op::Or, _) => 1.0 - parts.map(|share| 1.0 - share).product::<f64>(),
        (Op::Literal(_), _) => 1.0,
        (_, Some(("NOT", [inner]))) => (1.0 - selectivity(inner)).max(0.1),
        (_, Some(("=" | "IS NULL" | "LIKE", _))) => 0.1,
        (_, Some(("<>", _))) => 0.9,
        _ => 0.4,
    }
}
