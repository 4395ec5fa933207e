//! Columns as the Arrow arrays that other programs use, in which each type has its own
//! layout.

use std::sync::Arc;

use arrow_array::types::*;
use arrow_array::*;
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::{DataType as Arrow, Field as ArrowField, Fields, Schema, TimeUnit};

use super::{Batch, Column, Data, DataType, Field, Value, calendar};
use crate::error::{Error, Result};

pub(crate) fn schema(fields: &[Field]) -> Arc<Schema> {
    Arc::new(Schema::new(arrow_fields(fields)))
}

/// Every field may be NULL: those of a NULL row are, whatever they are declared as.
fn arrow_fields(fields: &[Field]) -> Fields {
    fields.iter().map(|field| ArrowField::new(&field.name, arrow_type(&field.ty), true)).collect()
}

fn element(ty: &DataType) -> Arc<ArrowField> {
    Arc::new(ArrowField::new("element", arrow_type(ty), true))
}

fn entry_fields(key: &DataType, value: &DataType) -> Fields {
    let key = ArrowField::new("key", arrow_type(key), false);
    vec![key, ArrowField::new("value", arrow_type(value), true)].into()
}

fn entry(key: &DataType, value: &DataType) -> Arc<ArrowField> {
    Arc::new(ArrowField::new("key_value", Arrow::Struct(entry_fields(key, value)), false))
}

fn arrow_type(ty: &DataType) -> Arrow {
    let unit = |digits: &u8| match digits {
        0..=3 => TimeUnit::Millisecond,
        4..=6 => TimeUnit::Microsecond,
        _ => TimeUnit::Nanosecond,
    };
    match ty {
        DataType::Null => Arrow::Null,
        DataType::Boolean => Arrow::Boolean,
        DataType::TinyInt => Arrow::Int8,
        DataType::SmallInt => Arrow::Int16,
        DataType::Int | DataType::IntervalMonths => Arrow::Int32,
        DataType::BigInt | DataType::IntervalMillis => Arrow::Int64,
        DataType::Float => Arrow::Float32,
        DataType::Double => Arrow::Float64,
        DataType::Decimal(precision, scale) => Arrow::Decimal128(*precision, *scale as i8),
        DataType::Char(_) | DataType::Varchar(_) | DataType::Variant => Arrow::Utf8,
        DataType::Binary(_) | DataType::Varbinary(_) => Arrow::Binary,
        DataType::Date => Arrow::Date32,
        DataType::Time(_) => Arrow::Time32(TimeUnit::Millisecond),
        DataType::Timestamp(digits) => Arrow::Timestamp(unit(digits), None),
        DataType::TimestampLtz(digits) => Arrow::Timestamp(unit(digits), Some("UTC".into())),
        DataType::Array(ty) => Arrow::List(element(ty)),
        DataType::Map(key, value) => Arrow::Map(entry(key, value), false),
        DataType::Multiset(key) => Arrow::Map(entry(key, &DataType::Int), false),
        DataType::Row(fields) => Arrow::Struct(arrow_fields(fields)),
    }
}

pub(crate) fn nanos_per(unit: TimeUnit) -> i128 {
    match unit {
        TimeUnit::Second => calendar::NANOS_PER_SECOND,
        TimeUnit::Millisecond => calendar::NANOS_PER_MILLI,
        TimeUnit::Microsecond => 1000,
        TimeUnit::Nanosecond => 1,
    }
}

pub(crate) fn export(fields: &[Field], batch: &Batch) -> Result<RecordBatch> {
    let array = |(field, column): (&Field, &Column)| {
        array_of(column).map_err(|error| error.context(format!("column `{}`", field.name)))
    };
    let arrays = fields.iter().zip(&batch.columns).map(array).collect::<Result<_>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(batch.len));
    let options = options.with_match_field_names(false);
    RecordBatch::try_new_with_options(schema(fields), arrays, &options).map_err(Error::internal)
}

fn array_of(column: &Column) -> Result<ArrayRef> {
    let values = || column.values().map(|value| Some(value).filter(|value| !value.is_null()));
    let nulls = column.nulls().cloned();
    Ok(match (&column.data, arrow_type(&column.ty)) {
        (_, Arrow::Null) => Arc::new(NullArray::new(column.len())),
        (Data::Int(millis), Arrow::Timestamp(_, zone)) => {
            Arc::new(millis.reinterpret_cast::<TimestampMillisecondType>().with_timezone_opt(zone))
        }
        (_, Arrow::Timestamp(unit, zone)) => {
            let count = |value: Value| i64::try_from(value.wide().div_euclid(nanos_per(unit)));
            let counts = column.values().map(count).collect::<Result<Vec<_>, _>>();
            let too_far = |_| Error::data("a timestamp with nanoseconds must lie in 1677 to 2262");
            let counts = Int64Array::new(counts.map_err(too_far)?.into(), nulls).into_data();
            let typed = counts.into_builder().data_type(Arrow::Timestamp(unit, zone)).build();
            make_array(typed.map_err(Error::internal)?)
        }
        (Data::Bool(array), _) => Arc::new(array.clone()),
        (Data::Int(array), Arrow::Int8) => Arc::new(array.unary::<_, Int8Type>(|n| n as i8)),
        (Data::Int(array), Arrow::Int16) => Arc::new(array.unary::<_, Int16Type>(|n| n as i16)),
        (Data::Int(array), Arrow::Int32) => Arc::new(array.unary::<_, Int32Type>(|n| n as i32)),
        (Data::Int(array), Arrow::Date32) => Arc::new(array.unary::<_, Date32Type>(|n| n as i32)),
        (Data::Int(array), Arrow::Time32(_)) => {
            Arc::new(array.unary::<_, Time32MillisecondType>(|n| n as i32))
        }
        (Data::Int(array), _) => Arc::new(array.clone()),
        (Data::Float(array), Arrow::Float32) => {
            Arc::new(array.unary::<_, Float32Type>(|x| x as f32))
        }
        (Data::Float(array), _) => Arc::new(array.clone()),
        (Data::Wide(array), ty) => Arc::new(array.clone().with_data_type(ty)),
        (Data::Text(array), _) => {
            let bytes = array.lengths().map(|length| length as usize).sum();
            let mut texts = builder::StringBuilder::with_capacity(array.len(), bytes);
            texts.extend(array);
            Arc::new(texts.finish())
        }
        (Data::Row(fields, _), Arrow::Struct(names)) => {
            let fields = fields.iter().map(array_of).collect::<Result<_>>()?;
            let rows = StructArray::try_new_with_length(names, fields, nulls, column.len());
            Arc::new(rows.map_err(Error::internal)?)
        }
        (_, Arrow::Binary) => {
            Arc::new(values().map(|it| it.map(|it| it.bytes().to_vec())).collect::<BinaryArray>())
        }
        _ => collections(&column.ty, &column.values().collect::<Vec<_>>(), nulls)?,
    })
}

fn collections(ty: &DataType, values: &[Value], nulls: Option<NullBuffer>) -> Result<ArrayRef> {
    let lengths = values.iter().map(|value| value.list().len() + value.entries().len());
    let offsets = OffsetBuffer::from_lengths(lengths);
    let Some((key, value)) = ty.as_map() else {
        let ty = if let DataType::Array(element) = ty { element } else { ty };
        let elements = Column::from_values(ty, values.iter().flat_map(Value::list).cloned());
        let lists = ListArray::try_new(element(ty), offsets, array_of(&elements)?, nulls);
        return Ok(Arc::new(lists.map_err(Error::internal)?));
    };
    let (keys, items): (Vec<_>, Vec<_>) = values.iter().flat_map(Value::entries).cloned().unzip();
    if keys.iter().any(Value::is_null) {
        return Err(Error::data("a map has a NULL key, which Arrow and Parquet cannot hold"));
    }
    let parts = [Column::from_values(key, keys), Column::from_values(value, items)];
    let parts = parts.iter().map(array_of).collect::<Result<_>>()?;
    let entries = StructArray::try_new(entry_fields(key, value), parts, None);
    let maps =
        entries.and_then(|it| MapArray::try_new(entry(key, value), offsets, it, nulls, false));
    Ok(Arc::new(maps.map_err(Error::internal)?))
}
