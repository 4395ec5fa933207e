//! Finds the row groups that a query need not read, from the least and the greatest value of each column.

use std::cmp::Ordering;

use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::basic::Type as Physical;
use parquet::file::metadata::RowGroupMetaData;

use super::read::reading;
use crate::formats::{Bounds, Projection};
use crate::types::import;
use crate::types::{Column, Field, Value};

/// For each row group, whether none of its rows can be within the projection's bounds. With `shifts_times`,
/// timestamps go through a time zone, which does not keep their order.
pub(super) fn excluded_groups(
    file: &ArrowReaderMetadata,
    projection: &Projection,
    shifts_times: bool,
) -> Vec<bool> {
    let mut is_excluded = vec![false; file.metadata().num_row_groups()];
    for Bounds { column, least, greatest } in &projection.bounds {
        let field = &projection.fields[*column];
        if shifts_times && field.ty.is_timestamp() {
            continue;
        }
        let Some([minima, maxima]) = extremes(file, field, &projection.fields) else { continue };
        for (group, is_excluded) in is_excluded.iter_mut().enumerate() {
            *is_excluded |= compare(&maxima.value(group), least) == Some(Ordering::Less)
                || compare(&minima.value(group), greatest) == Some(Ordering::Greater);
        }
    }
    is_excluded
}

/// The least and the greatest value in each row group, or NULL where that is not known.
fn extremes(file: &ArrowReaderMetadata, field: &Field, declared: &[Field]) -> Option<[Column; 2]> {
    let (schema, groups) = (file.schema(), file.metadata().row_groups());
    let stored = schema.field(import::find(schema.fields(), &field.name, declared)?);
    let converter =
        StatisticsConverter::try_new(stored.name(), schema, file.parquet_schema()).ok()?;
    let leaf = converter.parquet_column_index()?;
    if !groups.iter().all(|group| is_in_the_order_of_its_type(group, leaf)) {
        return None;
    }
    let minima = reading(|| converter.row_group_mins(groups)).ok()?;
    let maxima = reading(|| converter.row_group_maxes(groups)).ok()?;
    Some([minima, maxima].map(|array| import::column(&array, &field.ty, None, &mut |_| {})))
}

/// Early writers compared all numbers and bytes as signed, and INT96 has no order.
fn is_in_the_order_of_its_type(group: &RowGroupMetaData, leaf: usize) -> bool {
    let Some(column) = group.columns().get(leaf) else { return false };
    let is_early = column.statistics().is_some_and(|statistics| statistics.is_min_max_deprecated());
    !is_early && column.column_type() != Physical::INT96
}

/// None if either is NULL.
fn compare(a: &Value, b: &Value) -> Option<Ordering> {
    match (a, b) {
        (Value::Int(a), Value::Int(b)) => Some(a.cmp(b)),
        (Value::Decimal(a), Value::Decimal(b)) | (Value::Timestamp(a), Value::Timestamp(b)) => {
            Some(a.cmp(b))
        }
        (Value::Text(a), Value::Text(b)) => Some(a.as_bytes().cmp(b.as_bytes())),
        _ => None,
    }
}
