//! When a regular join can forget a row: once the other side's windows have passed it.
//!
//! A window aggregate gives no row for a window that its watermark has closed. So with a condition such
//! as `w.window_end <= t.ts + INTERVAL '10' SECOND`, a row of `t` has met all its partners when the
//! window that ends at that time has closed. No result changes, and no row is late for this.

use super::*;
use crate::expr::{Comparison, Expr};
use crate::types::DataType;

#[derive(Clone, PartialEq)]
pub(crate) struct Horizon {
    /// A row's partners are in windows that end at most `reach` after its time in this column.
    pub column: usize,
    reach: i64,
    windows: Windows,
}

impl Horizon {
    /// Of one side of a join on insert-only input.
    pub fn of(node: &Node, join: &Join, side: Side) -> Option<Horizon> {
        let split = node.inputs[0].width();
        let on = |side: Side, expr: &Expr| {
            let (column, shift) = expr.as_shifted_column()?;
            if Side::of_column(column, split) != side {
                return None;
            }
            let column = column - side.first_column(split);
            let is_wall_millis =
                matches!(node.inputs[side].fields[column].ty, DataType::Timestamp(0..=3));
            (is_wall_millis && matches!(expr.ty, DataType::Timestamp(3))).then_some((column, shift))
        };
        join.condition.clone().into_conjuncts().iter().find_map(|condition| {
            let (symbol, [a, b]) = condition.as_call()? else { return None };
            let (lesser, greater) = match Comparison::from_symbol(symbol)? {
                Comparison::Less | Comparison::LessOrEqual => (a, b),
                Comparison::Greater | Comparison::GreaterOrEqual => (b, a),
                _ => return None,
            };
            let (end, time) = (on(side.other(), lesser)?, on(side, greater)?);
            let windows = closing_windows(&node.inputs[side.other()], end.0)?;
            Some(Horizon { column: time.0, reach: time.1.checked_sub(end.1)?, windows })
        })
    }

    /// Whether rows up to `time` can meet no more partners, at the other side's `watermark`.
    pub fn has_passed(&self, time: i64, watermark: i64) -> bool {
        let end = time.saturating_add(self.reach).max(-Windows::MAX_MILLIS);
        end < Windows::MAX_MILLIS && self.windows.closes_at(end) <= watermark
    }
}

/// The windows of which a column is the end, if each row comes as its window closes.
fn closing_windows(node: &Node, column: usize) -> Option<Windows> {
    match (&node.op, &node.roles[column]) {
        (Operator::Filter(_), _) => closing_windows(&node.inputs[0], column),
        (Operator::Project(items), _) => {
            closing_windows(&node.inputs[0], items[column].0.as_column()?)
        }
        (
            Operator::Aggregate(Aggregation { strategy: AggregateStrategy::Windowed(it), .. }),
            Role::WindowEnd(windows, Domain::Event),
        ) => {
            let is_session = matches!(windows.shape, Shape::Session { .. });
            (!is_session && !it.revises() && it.windows == *windows).then(|| windows.clone())
        }
        _ => None,
    }
}
