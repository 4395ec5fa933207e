//! Takes Arrow arrays for the types that a table declares.

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, Decimal128Array, StringViewArray};
use arrow_schema::{DataType as Arrow, FieldRef, Fields, Schema, TimeUnit};

use super::arrow::nanos_per;
use super::{Column, Data, DataType, Field, Value, Zone, calendar, cast};
use crate::error::{Error, Result};

/// The type that a column gets when none is declared.
pub(crate) fn natural_type(ty: &Arrow) -> Option<DataType> {
    Some(match ty {
        // A column of nothing but NULLs has no type of its own.
        Arrow::Null => DataType::STRING,
        Arrow::Int8 => DataType::TinyInt,
        Arrow::Int16 | Arrow::UInt8 => DataType::SmallInt,
        Arrow::Int32 | Arrow::UInt16 => DataType::Int,
        Arrow::Timestamp(unit, zone) => {
            let digits = (9 - nanos_per(*unit).ilog10() as u8).max(3);
            if zone.is_some() {
                DataType::TimestampLtz(digits)
            } else {
                DataType::Timestamp(digits)
            }
        }
        Arrow::Dictionary(_, values) => natural_type(values)?,
        Arrow::List(element) | Arrow::LargeList(element) | Arrow::FixedSizeList(element, _) => {
            DataType::array(natural_type(element.data_type())?)
        }
        Arrow::Struct(fields) => {
            let field = |it: &FieldRef| Some(Field::new(it.name(), natural_type(it.data_type())?));
            DataType::Row(fields.iter().map(field).collect::<Option<_>>()?)
        }
        Arrow::Map(entry, _) => match natural_type(entry.data_type())? {
            DataType::Row(parts) if parts.len() == 2 => {
                DataType::map(parts[0].ty.clone(), parts[1].ty.clone())
            }
            _ => return None,
        },
        _ => scalar_type(ty)?,
    })
}

/// For each field, the place of the array with its name. It fails unless that is there, and [`fits`].
pub(crate) fn arrays_for(schema: &Schema, fields: &[Field]) -> Result<Vec<usize>> {
    let mut places = Vec::new();
    for Field { name, ty, .. } in fields {
        let Some((place, found)) = schema.column_with_name(name) else {
            let names = schema.fields().iter().map(|field| field.name());
            return Err(
                Error::data(format!("the batch has no column `{name}`")).suggest(name, names)
            );
        };
        if !fits(found.data_type(), ty) {
            return Err(Error::data(format!(
                "column `{name}` is {ty}, but its array is of {}",
                found.data_type()
            )));
        }
        places.push(place);
    }
    Ok(places)
}

/// For an array that [`fits`]. Also gives the first row whose value the field cannot hold, with the cause.
pub(crate) fn checked(array: &dyn Array, field: &Field) -> (Column, Option<(usize, Error)>) {
    let (mut first_misfit, Field { name, ty, .. }) = (None, field);
    let column = column(array, ty, None, &mut |row| _ = first_misfit.get_or_insert(row));
    let nulls = if field.nullable { None } else { column.nulls() };
    let first_null = nulls.and_then(|nulls| nulls.iter().position(|is_valid| !is_valid));
    let fault = first_misfit.into_iter().chain(first_null).min().map(|row| {
        let cause = if Some(row) == first_misfit {
            format!("has a value that is no {ty}")
        } else {
            "is NOT NULL, but has a NULL".to_owned()
        };
        (row, Error::data(format!("column `{name}` {cause}")))
    });
    (column, fault)
}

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
        Arrow::Utf8 | Arrow::LargeUtf8 | Arrow::Utf8View => DataType::STRING,
        Arrow::Binary | Arrow::LargeBinary | Arrow::BinaryView | Arrow::FixedSizeBinary(_) => {
            DataType::BYTES
        }
        Arrow::Date32 | Arrow::Date64 => DataType::Date,
        Arrow::Time32(_) | Arrow::Time64(_) => DataType::Time(3),
        Arrow::Duration(_) => DataType::IntervalMillis,
        Arrow::Timestamp(..) => DataType::Timestamp(9),
        _ => return None,
    })
}

/// A field by its name, or else by that in another letter case, unless one of the `declared` ones is spelt so.
pub(crate) fn find(fields: &Fields, name: &str, declared: &[Field]) -> Option<usize> {
    let exact = fields.iter().position(|field| field.name() == name);
    let is_alike = |stored: &String| {
        stored.eq_ignore_ascii_case(name) && declared.iter().all(|it| it.name != *stored)
    };
    exact.or_else(|| fields.iter().position(|field| is_alike(field.name())))
}

/// Whether arrays of one type can be read as the other.
pub(crate) fn fits(from: &Arrow, to: &DataType) -> bool {
    match (from, to, to.as_map()) {
        (
            Arrow::List(from) | Arrow::LargeList(from) | Arrow::FixedSizeList(from, _),
            DataType::Array(to),
            _,
        ) => fits(from.data_type(), to),
        (Arrow::Dictionary(_, values), ..) => fits(values, to),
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
pub(crate) fn column(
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
        (Arrow::Float32, DataType::Float) => {
            Data::Float(array.as_primitive::<Float32Type>().unary(f64::from))
        }
        (Arrow::Boolean, DataType::Boolean) => Data::Bool(array.as_boolean().clone()),
        (Arrow::Utf8View, _) if !ty.is_binary() => Data::Text(array.as_string_view().clone()),
        (Arrow::Utf8, _) if ty.is_text() => {
            Data::Text(StringViewArray::from(array.as_string::<i32>()))
        }
        (Arrow::LargeUtf8, _) if ty.is_text() => {
            Data::Text(StringViewArray::from(array.as_string::<i64>()))
        }
        (Arrow::Dictionary(..), _) => {
            let dictionary = array.as_any_dictionary();
            let values = arrow_select::take::take(dictionary.values(), dictionary.keys(), None);
            return column(
                &values.expect("a dictionary has a value for each key"),
                ty,
                zone,
                misfit,
            );
        }
        (
            Arrow::Timestamp(TimeUnit::Nanosecond, _),
            DataType::Timestamp(3) | DataType::TimestampLtz(3),
        ) if zone.is_none() => Data::Int(
            array
                .as_primitive::<TimestampNanosecondType>()
                .unary(|nanos| nanos.div_euclid(1_000_000)),
        ),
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
        (Arrow::Dictionary(..), _) => {
            let mut is_misfit = false;
            let value = column(&array.slice(row, 1), ty, zone, &mut |_| is_misfit = true).value(0);
            return if is_misfit { None } else { Some(value) };
        }
        (layout, DataType::Array(ty)) => {
            let list = match layout {
                Arrow::LargeList(_) => array.as_list::<i64>().value(row),
                Arrow::FixedSizeList(..) => array.as_fixed_size_list().value(row),
                _ => array.as_list_opt::<i32>()?.value(row),
            };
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
        (Arrow::LargeUtf8, _) => Value::text(array.as_string::<i64>().value(row)),
        (Arrow::Utf8View, _) => Value::text(array.as_string_view().value(row)),
        (Arrow::LargeBinary, _) => Value::Bytes(array.as_binary::<i64>().value(row).into()),
        (Arrow::BinaryView, _) => Value::Bytes(array.as_binary_view().value(row).into()),
        // Real bytes do not fit a timestamp, so this is an INT96 of a Parquet file.
        (Arrow::FixedSizeBinary(_), _) if ty.is_timestamp() => {
            return timestamp(int96_nanos(array.as_fixed_size_binary().value(row))?);
        }
        (Arrow::FixedSizeBinary(_), _) => {
            Value::Bytes(array.as_fixed_size_binary().value(row).into())
        }
        (Arrow::Date32, _) => Value::Int(number!(Date32Type).into()),
        (Arrow::Date64, _) => Value::Int(number!(Date64Type).div_euclid(86_400_000)),
        (Arrow::Duration(unit), _) => Value::Int(match unit {
            TimeUnit::Second => number!(DurationSecondType).checked_mul(1000)?,
            TimeUnit::Millisecond => number!(DurationMillisecondType),
            TimeUnit::Microsecond => number!(DurationMicrosecondType) / 1000,
            TimeUnit::Nanosecond => number!(DurationNanosecondType) / 1_000_000,
        }),
        (Arrow::Time32(TimeUnit::Second), _) => {
            Value::Int(i64::from(number!(Time32SecondType)) * 1000)
        }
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

/// The nanoseconds since 1970 of an INT96, which is those of its day and then its Julian day number.
fn int96_nanos(bytes: &[u8]) -> Option<i128> {
    const JULIAN_DAY_OF_1970: i64 = 2_440_588;
    let (nanos_of_day, day) = bytes.split_first_chunk()?;
    let day = i64::from(i32::from_le_bytes(day.try_into().ok()?));
    Some(calendar::join(day - JULIAN_DAY_OF_1970, i64::from_le_bytes(*nanos_of_day)))
}
