//! Brings Arrow arrays to the types that a table stores, with the id of each field.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::*;
use arrow_schema::{DataType as Arrow, Field, Fields, TimeUnit};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

use super::schema::{Nested, Primitive, StoredField, Type};
use crate::error::{Error, Result};

fn field(id: i32, name: &str, ty: &Type, required: bool) -> Field {
    let id = HashMap::from([(PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string())]);
    Field::new(name, arrow_type(ty), !required).with_metadata(id)
}

pub(super) fn arrow_fields(fields: &[StoredField]) -> Fields {
    fields.iter().map(|it| field(it.id, &it.name, &it.ty, it.required)).collect()
}

fn arrow_type(ty: &Type) -> Arrow {
    match ty {
        Type::Primitive(primitive) => match *primitive {
            Primitive::Boolean => Arrow::Boolean,
            Primitive::Int => Arrow::Int32,
            Primitive::Long => Arrow::Int64,
            Primitive::Float => Arrow::Float32,
            Primitive::Double => Arrow::Float64,
            Primitive::Decimal { precision, scale } => Arrow::Decimal128(precision, scale as i8),
            Primitive::Date => Arrow::Date32,
            Primitive::Time => Arrow::Time64(TimeUnit::Microsecond),
            Primitive::Timestamp => Arrow::Timestamp(TimeUnit::Microsecond, None),
            Primitive::TimestampTz => Arrow::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            Primitive::String => Arrow::Utf8,
            Primitive::Uuid => Arrow::FixedSizeBinary(16),
            Primitive::Fixed(length) => Arrow::FixedSizeBinary(length as i32),
            Primitive::Binary => Arrow::Binary,
        },
        Type::Nested(nested) => match &**nested {
            Nested::Struct { fields } => Arrow::Struct(arrow_fields(fields)),
            Nested::List { element_id, element_required, element } => {
                Arrow::List(field(*element_id, "element", element, *element_required).into())
            }
            Nested::Map { key_id, key, value_id, value_required, value } => {
                let parts = vec![
                    field(*key_id, "key", key, true),
                    field(*value_id, "value", value, *value_required),
                ];
                Arrow::Map(
                    Field::new("key_value", Arrow::Struct(parts.into()), false).into(),
                    false,
                )
            }
        },
    }
}

/// Fields are matched by name, and one that the rows lack is NULL. On no rows, this checks the types.
pub(super) fn conform_fields(rows: &StructArray, to: &Fields) -> Result<StructArray> {
    let mut sources = vec![None; to.len()];
    for (given, array) in rows.fields().iter().zip(rows.columns()) {
        let exact = to.iter().position(|it| it.name() == given.name());
        let place =
            exact.or_else(|| to.iter().position(|it| it.name().eq_ignore_ascii_case(given.name())));
        let lacking = || Error::sql(format!("it has no column `{}`", given.name()));
        sources[place.ok_or_else(lacking)?] = Some(array);
    }
    let mut columns = Vec::new();
    for (field, source) in to.iter().zip(sources) {
        let name = field.name();
        let array = match source {
            Some(array) => conform(array, field.data_type())
                .map_err(|it| it.context(format!("column `{name}`")))?,
            None if field.is_nullable() => new_null_array(field.data_type(), rows.len()),
            None => {
                return Err(Error::sql(format!(
                    "its column `{name}` is required, and is not declared"
                )));
            }
        };
        // The fields of a NULL row are NULL too.
        if !field.is_nullable() && array.null_count() > rows.null_count() {
            return Err(Error::data(format!("column `{name}` is required, but has no value")));
        }
        columns.push(array);
    }
    StructArray::try_new_with_length(to.clone(), columns, rows.nulls().cloned(), rows.len())
        .map_err(misfit)
}

fn misfit(cause: arrow_schema::ArrowError) -> Error {
    Error::data(format!("a value does not fit the table: {cause}"))
}

fn widened<To: ArrowPrimitiveType>(array: &ArrayRef) -> Option<ArrayRef>
where
    To::Native: From<i8> + From<i16> + From<i32>,
{
    Some(Arc::new(match array.data_type() {
        Arrow::Int8 => array.as_primitive::<Int8Type>().unary::<_, To>(From::from),
        Arrow::Int16 => array.as_primitive::<Int16Type>().unary::<_, To>(From::from),
        Arrow::Int32 => array.as_primitive::<Int32Type>().unary::<_, To>(From::from),
        _ => return None,
    }))
}

fn conform(array: &ArrayRef, to: &Arrow) -> Result<ArrayRef> {
    let conformed: Option<ArrayRef> = match (array.data_type(), to) {
        (Arrow::Struct(_), Arrow::Struct(fields)) => {
            Some(Arc::new(conform_fields(array.as_struct(), fields)?))
        }
        (Arrow::List(_), Arrow::List(element)) => {
            let (_, offsets, values, nulls) = array.as_list::<i32>().clone().into_parts();
            let values = conform(&values, element.data_type())?;
            Some(Arc::new(
                ListArray::try_new(Arc::clone(element), offsets, values, nulls).map_err(misfit)?,
            ))
        }
        (Arrow::Map(..), Arrow::Map(entry, _)) => {
            let (_, offsets, entries, nulls, _) = array.as_map().clone().into_parts();
            let entries =
                conform(&(Arc::new(entries) as ArrayRef), entry.data_type())?.as_struct().clone();
            Some(Arc::new(
                MapArray::try_new(Arc::clone(entry), offsets, entries, nulls, false)
                    .map_err(misfit)?,
            ))
        }
        (from, to) if from == to => Some(Arc::clone(array)),
        (_, Arrow::Int32) => widened::<Int32Type>(array),
        (_, Arrow::Int64) => widened::<Int64Type>(array),
        (Arrow::Float32, Arrow::Float64) => {
            Some(Arc::new(array.as_primitive::<Float32Type>().unary::<_, Float64Type>(f64::from)))
        }
        (Arrow::Decimal128(digits, scale), Arrow::Decimal128(room, kept))
            if digits <= room && scale == kept =>
        {
            Some(Arc::new(
                array.as_primitive::<Decimal128Type>().clone().with_data_type(to.clone()),
            ))
        }
        (Arrow::Time32(_), Arrow::Time64(_)) => {
            let millis = array.as_primitive::<Time32MillisecondType>();
            Some(Arc::new(
                millis.unary::<_, Time64MicrosecondType>(|millis| i64::from(millis) * 1000),
            ))
        }
        (Arrow::Timestamp(unit, zone), Arrow::Timestamp(_, stored_zone)) if zone == stored_zone => {
            let micros: TimestampMicrosecondArray = match unit {
                TimeUnit::Millisecond => array
                    .as_primitive::<TimestampMillisecondType>()
                    .unary(|it| it.saturating_mul(1000)),
                _ => {
                    array.as_primitive::<TimestampNanosecondType>().unary(|it| it.div_euclid(1000))
                }
            };
            Some(Arc::new(micros.with_timezone_opt(zone.clone())))
        }
        (Arrow::Binary, Arrow::FixedSizeBinary(length)) => {
            let values = array.as_binary::<i32>().iter();
            Some(Arc::new(
                FixedSizeBinaryArray::try_from_sparse_iter_with_size(values, *length)
                    .map_err(misfit)?,
            ))
        }
        _ => None,
    };
    conformed.ok_or_else(|| Error::sql("its declared type cannot be stored there without loss"))
}
