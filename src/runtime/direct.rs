//! Answers a small query on the caller's thread. Starting a job costs a hundred times as much as a lookup by key.

use crate::error::Result;
use crate::expr::Expr;
use crate::formats::Bounds;
use crate::plan::{Node, Operator, Scan, bounds_of};
use crate::types::Batch;

/// The rows of a plan that only filters, projects and unites tables which have few rows within its conditions. None for any
/// other. `now` is the processing time.
pub(crate) fn rows_at_once(plan: &Node, now: i64) -> Result<Option<Batch>> {
    if is_simple(plan) { rows(plan, Vec::new(), now) } else { Ok(None) }
}

fn is_simple(node: &Node) -> bool {
    use Operator::{Filter, Project, Scan, Union};
    node.bounded
        && matches!(node.op, Scan(_) | Filter(_) | Project(_) | Union)
        && node.inputs.iter().all(|input| is_simple(input))
}

/// The rows outside `bounds` may be missing.
fn rows(node: &Node, mut bounds: Vec<Bounds>, now: i64) -> Result<Option<Batch>> {
    match &node.op {
        Operator::Scan(scan) => read(scan, &bounds, now),
        Operator::Filter(condition) => {
            bounds.extend(condition.clone().into_conjuncts().iter().filter_map(bounds_of));
            let Some(input) = rows(&node.inputs[0], bounds, now)? else { return Ok(None) };
            Ok(Some(input.filter(&condition.evaluate(&input, now)?.is(true))))
        }
        Operator::Project(items) => {
            let below = bounds.into_iter().filter_map(|bounds| {
                Some(Bounds { column: items[bounds.column].0.as_column()?, ..bounds })
            });
            let Some(input) = rows(&node.inputs[0], below.collect(), now)? else { return Ok(None) };
            let columns = items.iter().map(|(expr, _)| expr.evaluate(&input, now));
            Ok(Some(input.with_columns(columns.collect::<Result<_>>()?)))
        }
        Operator::Union => {
            let mut parts = Vec::new();
            for input in &node.inputs {
                let Some(part) = rows(input, bounds.clone(), now)? else { return Ok(None) };
                parts.push(part);
            }
            Ok(Some(Batch::concat(&parts)))
        }
        _ => Ok(None),
    }
}

fn read(scan: &Scan, bounds: &[Bounds], now: i64) -> Result<Option<Batch>> {
    let columns: Vec<usize> = scan.columns.iter().map(|(column, _)| *column).collect();
    let of_source = bounds.iter().filter_map(|bounds| {
        Some(Bounds { column: *columns.get(bounds.column)?, ..bounds.clone() })
    });
    let Some(rows) = scan.source.rows_at_once(&columns, &Vec::from_iter(of_source))? else {
        return Ok(None);
    };
    match scan.event_time.as_ref().and_then(|time| time.computed.as_ref()) {
        Some((time, _)) => {
            let time = Expr::evaluate(time, &rows, now)?;
            Ok(Some(rows.beside([time])))
        }
        None => Ok(Some(rows)),
    }
}
