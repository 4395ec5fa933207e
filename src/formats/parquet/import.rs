//! Takes arrays for the types that a table declares.

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, Decimal128Array};
use arrow_schema::{DataType as Arrow, Fields, TimeUnit};

use super::footer::int96_nanos;
use crate::types::arrow::nanos_per;
use crate::types::{Column, Data, DataType, Field, Value, Zone, cast};

/// The type of a single value of an array.
fn scalar_type(ty: &Arrow) -> Option<DataType> {
    Some(match ty {
        Arrow::Null => DataType::Null,
        Arrow::Boolean => DataType::Boolean,
        Arrow::UInt64 => DataType::Decimal(20, 0),
        _ if ty.is_integer() => DataType::BigInt,
        Arrow::Float16 | Arrow::Float32 => DataType::Float,
        Arrow::Float64 => DataType::Double,
        Arrow::Decimal128(precision, scale) => {
            DataType::Decimal(*precision, u8::try_from(*scale).ok()?)
        }
        Arrow::Utf8 => DataType::STRING,
        Arrow::Binary | Arrow::FixedSizeBinary(_) => DataType::BYTES,
        Arrow::Date32 => DataType::Date,
        Arrow::Time32(TimeUnit::Millisecond) | Arrow::Time64(_) => DataType::Time(3),
        Arrow::Timestamp(..) => DataType::Timestamp(9),
        _ => return None,
    })
}

/// A field by its name, or else by that in another letter case, unless one of the `declared` ones is spelt so.
pub(super) fn find(fields: &Fields, name: &str, declared: &[Field]) -> Option<usize> {
    let exact = fields.iter().position(|field| field.name() == name);
    let is_alike = |stored: &String| {
        stored.eq_ignore_ascii_case(name) && declared.iter().all(|it| it.name != *stored)
    };
    exact.or_else(|| fields.iter().position(|field| is_alike(field.name())))
}

/// Whether arrays of one type can be read as the other.
pub(super) fn fits(from: &Arrow, to: &DataType) -> bool {
    match (from, to, to.as_map()) {
        (Arrow::List(from), DataType::Array(to), _) => fits(from.data_type(), to),
        (Arrow::Struct(from), DataType::Row(to), _) => to.iter().all(|field| {
            find(from, &field.name, to).is_none_or(|at| fits(from[at].data_type(), &field.ty))
        }),
        (Arrow::Map(entry, _), _, Some((key, value))) => matches!(
            entry.data_type(),
            Arrow::Struct(parts) if parts.len() == 2
                && fits(parts[0].data_type(), key) && fits(parts[1].data_type(), value)
        ),
        _ => scalar_type(from).is_some_and(|from| cast::is_adoptable(&from, to)),
    }
}

/// For an array that [`fits`]. `misfit` is told of each row whose value does not, which is NULL.
/// With a `zone`, each timestamp is read as the wall time that its instant has there.
pub(super) fn column(
    array: &dyn Array,
    ty: &DataType,
    zone: Option<&Zone>,
    misfit: &mut dyn FnMut(usize),
) -> Column {
    let data = match (array.data_type(), ty) {
        (Arrow::Int64, DataType::BigInt) => Data::Int(array.as_primitive().clone()),
        (Arrow::Int32, DataType::Int | DataType::BigInt) => {
            Data::Int(array.as_primitive::<Int32Type>().unary(i64::from))
        }
        (Arrow::Float64, DataType::Double) => Data::Float(array.as_primitive().clone()),
        (Arrow::Utf8View, _) => Data::Text(array.as_string_view().clone()),
        (Arrow::Date32, DataType::Date) => {
            Data::Int(array.as_primitive::<Date32Type>().unary(i64::from))
        }
        (Arrow::Decimal128(digits, scale), DataType::Decimal(own_digits, own_scale))
            if digits == own_digits && i16::from(*scale) == i16::from(*own_scale) =>
        {
            let digits = array.as_primitive::<Decimal128Type>();
            Data::Wide(Decimal128Array::new(digits.values().clone(), digits.nulls().cloned()))
        }
        (
            Arrow::Timestamp(TimeUnit::Millisecond, _),
            DataType::Timestamp(3) | DataType::TimestampLtz(3),
        ) if zone.is_none() => {
            Data::Int(array.as_primitive::<TimestampMillisecondType>().reinterpret_cast())
        }
        (
            Arrow::Timestamp(TimeUnit::Microsecond, _),
            DataType::Timestamp(3) | DataType::TimestampLtz(3),
        ) if zone.is_none() => {
            let micros = array.as_primitive::<TimestampMicrosecondType>();
            Data::Int(micros.unary(|micros| micros.div_euclid(1000)))
        }
        (
            Arrow::Timestamp(TimeUnit::Microsecond, _),
            DataType::Timestamp(6) | DataType::TimestampLtz(6),
        ) if zone.is_none() => {
            let micros = array.as_primitive::<TimestampMicrosecondType>();
            Data::Wide(micros.unary(|micros| i128::from(micros) * 1000))
        }
        _ => {
            let or_null = |row| {
                value(array, row, ty, zone).or_else(|| {
                    misfit(row);
                    None
                })
            };
            return Column::from_values(ty, (0..array.len()).map(or_null).map(Value::from));
        }
    };
    Column { ty: ty.clone(), data }
}

fn value(array: &dyn Array, row: usize, ty: &DataType, zone: Option<&Zone>) -> Option<Value> {
    macro_rules! number {
        ($of:ty) => {
            array.as_primitive::<$of>().value(row)
        };
    }
    let timestamp = |nanos: i128| {
        let nanos = zone.map_or(nanos, |zone| zone.to_wall(nanos));
        cast::adopt(Value::Timestamp(nanos), &DataType::Timestamp(9), ty)
    };
    let natural = match (array.data_type(), ty) {
        (Arrow::Null, _) => Value::Null,
        _ if array.is_null(row) => return Some(Value::Null),
        (Arrow::List(_), DataType::Array(ty)) => {
            let list = array.as_list::<i32>().value(row);
            return (0..list.len())
                .map(|at| value(&list, at, ty, zone))
                .collect::<Option<_>>()
                .map(Value::List);
        }
        (Arrow::Struct(names), DataType::Row(fields)) => {
            let field = |field: &Field| match find(names, &field.name, fields) {
                Some(at) => value(array.as_struct().column(at), row, &field.ty, zone),
                None => Some(Value::Null),
            };
            return fields.iter().map(field).collect::<Option<_>>().map(Value::List);
        }
        (Arrow::Map(..), _) => {
            let (entries, (key, item)) = (array.as_map().value(row), ty.as_map()?);
            let entry = |at| {
                value(entries.column(0), at, key, zone).zip(value(
                    entries.column(1),
                    at,
                    item,
                    zone,
                ))
            };
            return (0..entries.len()).map(entry).collect::<Option<_>>().map(Value::Map);
        }
        (Arrow::Boolean, _) => Value::Bool(array.as_boolean().value(row)),
        (Arrow::Int8, _) => Value::Int(number!(Int8Type).into()),
        (Arrow::Int16, _) => Value::Int(number!(Int16Type).into()),
        (Arrow::Int32, _) => Value::Int(number!(Int32Type).into()),
        (Arrow::Int64, _) => Value::Int(number!(Int64Type)),
        (Arrow::UInt8, _) => Value::Int(number!(UInt8Type).into()),
        (Arrow::UInt16, _) => Value::Int(number!(UInt16Type).into()),
        (Arrow::UInt32, _) => Value::Int(number!(UInt32Type).into()),
        (Arrow::UInt64, _) => Value::Decimal(number!(UInt64Type).into()),
        (Arrow::Float16, _) => Value::Float(number!(Float16Type).into()),
        (Arrow::Float32, _) => Value::Float(number!(Float32Type).into()),
        (Arrow::Float64, _) => Value::Float(number!(Float64Type)),
        (Arrow::Decimal128(..), _) => Value::Decimal(number!(Decimal128Type)),
        (Arrow::Utf8, _) => Value::text(array.as_string::<i32>().value(row)),
        (Arrow::Binary, _) => Value::Bytes(array.as_binary::<i32>().value(row).into()),
        // Real bytes do not fit a timestamp, so this is an INT96 in a mended footer.
        (Arrow::FixedSizeBinary(_), _) if ty.is_timestamp() => {
            return timestamp(int96_nanos(array.as_fixed_size_binary().value(row))?);
        }
        (Arrow::FixedSizeBinary(_), _) => {
            Value::Bytes(array.as_fixed_size_binary().value(row).into())
        }
        (Arrow::Date32, _) => Value::Int(number!(Date32Type).into()),
        (Arrow::Time32(_), _) => Value::Int(number!(Time32MillisecondType).into()),
        (Arrow::Time64(TimeUnit::Microsecond), _) => {
            Value::Int(number!(Time64MicrosecondType) / 1000)
        }
        (Arrow::Time64(_), _) => Value::Int(number!(Time64NanosecondType) / 1_000_000),
        (Arrow::Timestamp(unit, _), _) => {
            let count = match unit {
                TimeUnit::Second => number!(TimestampSecondType),
                TimeUnit::Millisecond => number!(TimestampMillisecondType),
                TimeUnit::Microsecond => number!(TimestampMicrosecondType),
                TimeUnit::Nanosecond => number!(TimestampNanosecondType),
            };
            return timestamp(i128::from(count) * nanos_per(*unit));
        }
        _ => return None,
    };
    cast::adopt(natural, &scalar_type(array.data_type())?, ty)
}
