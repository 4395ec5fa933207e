//! The bounds that a filter sets on the columns of the scan below it, by which a source may skip rows.

use super::{JobPlan, Operator, Plan};
use crate::expr::{Comparison, Expr};
use crate::formats::Bounds;
use crate::types::{DataType, Value};

impl JobPlan {
    /// There are none unless all the rows of `node` go through one filter. Nor are there any if its watermark is
    /// in use, since a row that the filter drops still moves that.
    pub fn bounds_of_scan(&self, node: &Plan) -> Vec<Bounds> {
        let Operator::Scan(scan) = &node.op else { return Vec::new() };
        let has_watermark = scan.event_time.as_ref().is_some_and(|time| time.watermark.is_some());
        if has_watermark || self.outputs.iter().any(|output| output.plan.id() == node.id()) {
            return Vec::new();
        }
        let mut readers = self.nodes();
        readers.retain(|reader| reader.inputs.iter().any(|input| input.id() == node.id()));
        let [reader] = &readers[..] else { return Vec::new() };
        let Operator::Filter(condition) = &reader.op else { return Vec::new() };
        let mut all = Vec::new();
        for bounds in condition.clone().into_conjuncts().iter().filter_map(bounds_of) {
            // A column after the source's own is a computed time.
            if let Some((column, _)) = scan.columns.get(bounds.column) {
                all.push(Bounds { column: *column, ..bounds });
            }
        }
        all
    }
}

/// Those of a comparison of a column with a constant. They include the constant even if the comparison does not.
pub(crate) fn bounds_of(condition: &Expr) -> Option<Bounds> {
    let (symbol, [left, right]) = condition.as_call()? else { return None };
    let comparison = Comparison::from_symbol(symbol)?;
    let (column, comparison, constant) = match left.as_column() {
        Some(column) => (column, comparison, right.as_literal()?),
        None => (right.as_column()?, comparison.flipped(), left.as_literal()?),
    };
    if !share_a_unit(&left.ty, &right.ty) {
        return None;
    }
    let (least, greatest) = match comparison {
        Comparison::Equal => (constant.clone(), constant.clone()),
        Comparison::Less | Comparison::LessOrEqual => (Value::Null, constant.clone()),
        Comparison::Greater | Comparison::GreaterOrEqual => (constant.clone(), Value::Null),
        Comparison::NotEqual => return None,
    };
    Some(Bounds { column, least, greatest })
}

/// Whether values of the two types compare as their numbers or bytes do.
fn share_a_unit(a: &DataType, b: &DataType) -> bool {
    match (a, b) {
        (DataType::Decimal(_, scale), DataType::Decimal(_, other_scale)) => scale == other_scale,
        (DataType::Date, DataType::Date)
        | (DataType::Timestamp(_), DataType::Timestamp(_))
        | (DataType::TimestampLtz(_), DataType::TimestampLtz(_)) => true,
        _ => a.is_integer() && b.is_integer() || a.is_text() && b.is_text(),
    }
}
