//! Answers a small query on the caller's thread. Starting a job costs a hundred times as much as a lookup by key.

use crate::error::Result;
use crate::expr::{Expr, Op};
use crate::formats::Bounds;
use crate::plan::{Node, Operator, Plan, Scan, bounds_of};
use crate::types::Batch;

/// The rows of a plan that only filters, projects and unites tables which have few rows within its conditions. None for any
/// other. `now` is the processing time.
pub(crate) fn rows_at_once(plan: &Node, now: i64) -> Result<Option<Batch>> {
    if is_simple(plan) { rows(plan, Vec::new(), now) } else { Ok(None) }
}

/// Likewise the rows of `table` for which `condition` holds, put through the `projections`.
pub(crate) fn selected_rows(
    table: &Node,
    condition: &Expr,
    projections: &[Plan],
    now: i64,
) -> Result<Option<Batch>> {
    let filtered =
        if is_simple(table) { filtered(table, condition, Vec::new(), now)? } else { None };
    let Some(mut rows) = filtered else { return Ok(None) };
    for projection in projections {
        if let Operator::Project(items) = &projection.op {
            rows = projected(&rows, items, now)?;
        }
    }
    Ok(Some(rows))
}

fn filtered(
    input: &Node,
    condition: &Expr,
    mut bounds: Vec<Bounds>,
    now: i64,
) -> Result<Option<Batch>> {
    let conjuncts =
        if condition.op == Op::And { &condition.args[..] } else { std::slice::from_ref(condition) };
    bounds.extend(conjuncts.iter().filter_map(bounds_of));
    let Some(rows) = rows(input, bounds, now)? else { return Ok(None) };
    // A lookup has one row, for which a kernel on columns is not worth its buffers.
    if rows.len == 1 {
        let holds = condition.evaluate_row(&|column| rows.columns[column].value(0), now)?.is_true();
        return Ok(Some(if holds { rows } else { rows.slice(0, 0) }));
    }
    Ok(Some(rows.filter(&condition.evaluate(&rows, now)?.is(true))))
}

fn projected(rows: &Batch, items: &[(Expr, String)], now: i64) -> Result<Batch> {
    let columns = items.iter().map(|(expr, _)| expr.evaluate(rows, now));
    Ok(rows.with_columns(columns.collect::<Result<_>>()?))
}

fn is_simple(node: &Node) -> bool {
    use Operator::{Filter, Project, Scan, Union};
    node.bounded
        && matches!(node.op, Scan(_) | Filter(_) | Project(_) | Union)
        && node.inputs.iter().all(|input| is_simple(input))
}

/// The rows outside `bounds` may be missing.
fn rows(node: &Node, bounds: Vec<Bounds>, now: i64) -> Result<Option<Batch>> {
    match &node.op {
        Operator::Scan(scan) => read(scan, &bounds, now),
        Operator::Filter(condition) => filtered(&node.inputs[0], condition, bounds, now),
        Operator::Project(items) => {
            let below = bounds.into_iter().filter_map(|bounds| {
                Some(Bounds { column: items[bounds.column].0.as_column()?, ..bounds })
            });
            let Some(input) = rows(&node.inputs[0], below.collect(), now)? else { return Ok(None) };
            projected(&input, items, now).map(Some)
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
