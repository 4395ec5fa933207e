//! SQL values in Avro's binary encoding.
//!
//! The crate's own writer takes a tree of values with a name for each field, which costs several times as much
//! to build as the bytes do.

use apache_avro::Schema;
use apache_avro::schema::{DecimalSchema, InnerDecimalSchema, RecordSchema};

use super::parsed::Parsed;
use crate::types::{DataType, Field, Value, calendar, decimal};

/// An `int` or a `long`: seven bits at a time, with the sign in the lowest.
#[inline(always)]
pub(crate) fn write_long(n: i64, out: &mut Vec<u8>) {
    let mut bits = (n << 1 ^ n >> 63) as u64;
    while bits >= 0x80 {
        out.push(bits as u8 | 0x80);
        bits >>= 7;
    }
    out.push(bits as u8);
}

#[inline(always)]
pub(crate) fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    write_long(bytes.len() as i64, out);
    out.extend_from_slice(bytes);
}

/// How many nanoseconds the unit of a timestamp has. None if the schema is no timestamp.
pub(super) fn timestamp_unit(schema: &Schema) -> Option<i128> {
    match schema {
        Schema::TimestampMillis | Schema::LocalTimestampMillis => Some(calendar::NANOS_PER_MILLI),
        Schema::TimestampMicros | Schema::LocalTimestampMicros => Some(1000),
        Schema::TimestampNanos | Schema::LocalTimestampNanos => Some(1),
        _ => None,
    }
}

impl Parsed {
    /// Appends a value of type `ty` as `schema` has it. None if it does not fit, which may leave a part of it in `out`.
    pub fn write(
        &self,
        value: &Value,
        ty: &DataType,
        schema: &Schema,
        out: &mut Vec<u8>,
    ) -> Option<()> {
        match (self.resolve(schema), value, ty) {
            (Schema::Union(union), ..) => {
                return self.write_union(value, ty, union.variants(), out);
            }
            (Schema::Null, Value::Null, _) => {}
            (_, Value::Null, _) => return None,
            (Schema::Record(record), _, DataType::Row(fields)) => {
                return self.write_record(value.list(), fields, record, out);
            }
            (Schema::Array(array), _, DataType::Array(element)) => {
                write_count(value.list().len(), out);
                for item in value.list() {
                    self.write(item, element, &array.items, out)?;
                }
                out.push(0);
            }
            (Schema::Map(map), Value::Map(entries), _) => {
                write_count(entries.len(), out);
                for (key, item) in entries.iter() {
                    let Value::Text(key) = key else { return None };
                    write_bytes(key.as_bytes(), out);
                    self.write(item, ty.as_map()?.1, &map.types, out)?;
                }
                out.push(0);
            }
            (Schema::Boolean, Value::Bool(truth), _) => out.push(u8::from(*truth)),
            (Schema::Float, Value::Float(x), _) => out.extend((*x as f32).to_le_bytes()),
            (Schema::Double, Value::Float(x), _) => out.extend(x.to_le_bytes()),
            (Schema::String, Value::Text(text), _) => write_bytes(text.as_bytes(), out),
            (Schema::Enum(schema), Value::Text(text), _) => {
                write_long(
                    schema.symbols.iter().position(|symbol| **symbol == **text)? as i64,
                    out,
                );
            }
            (Schema::Bytes, Value::Bytes(bytes), _) => write_bytes(bytes, out),
            (Schema::Fixed(fixed), Value::Bytes(bytes), _) if bytes.len() == fixed.size => {
                out.extend_from_slice(bytes);
            }
            (Schema::Decimal(schema), Value::Decimal(digits), DataType::Decimal(_, scale)) => {
                return write_decimal(*digits, *scale, schema, out);
            }
            (schema, ..) => write_long(count_of(value, ty, schema)?, out),
        }
        Some(())
    }

    /// Takes the first variant that the value fits.
    fn write_union(
        &self,
        value: &Value,
        ty: &DataType,
        variants: &[Schema],
        out: &mut Vec<u8>,
    ) -> Option<()> {
        let start = out.len();
        for (number, variant) in variants.iter().enumerate() {
            write_long(number as i64, out);
            if self.write(value, ty, variant, out).is_some() {
                return Some(());
            }
            out.truncate(start);
        }
        None
    }

    fn write_record(
        &self,
        values: &[Value],
        fields: &[Field],
        record: &RecordSchema,
        out: &mut Vec<u8>,
    ) -> Option<()> {
        let mut written = 0;
        for own in &record.fields {
            match fields.iter().position(|field| field.name == own.name) {
                Some(at) => {
                    self.write(&values[at], &fields[at].ty, &own.schema, out)?;
                    written += 1;
                }
                None => self.write(&Value::Null, &DataType::Null, &own.schema, out)?,
            }
        }
        // A field that has no place in the record would be lost.
        (written == fields.len()).then_some(())
    }
}

/// Begins the one block of an array or a map. One without items has only the zero that ends the blocks.
fn write_count(count: usize, out: &mut Vec<u8>) {
    if count > 0 {
        write_long(count as i64, out);
    }
}

fn write_decimal(digits: i128, scale: u8, schema: &DecimalSchema, out: &mut Vec<u8>) -> Option<()> {
    let own_scale = u8::try_from(schema.scale).ok().filter(|scale| *scale <= 38)?;
    let digits = decimal::rescale(digits, scale, own_scale)?;
    let least = 17 - ((digits ^ digits >> 127).leading_zeros() as usize).div_ceil(8);
    let bytes = digits.to_be_bytes();
    let bytes = &bytes[16_usize.checked_sub(least)?..];
    match &schema.inner {
        InnerDecimalSchema::Fixed(fixed) => {
            let sign = if digits < 0 { 0xFF } else { 0 };
            out.extend(std::iter::repeat_n(sign, fixed.size.checked_sub(least)?));
            out.extend_from_slice(bytes);
        }
        InnerDecimalSchema::Bytes => write_bytes(bytes, out),
    }
    Some(())
}

/// The number that stands for a value in a schema of integers, dates or times.
fn count_of(value: &Value, ty: &DataType, schema: &Schema) -> Option<i64> {
    let small = || i32::try_from(value.int()).ok().map(i64::from);
    match (schema, value, ty) {
        (Schema::Int, Value::Int(_), _)
        | (Schema::Date, _, DataType::Date)
        | (Schema::TimeMillis, _, DataType::Time(_)) => small(),
        (Schema::Long, Value::Int(n), _) => Some(*n),
        (Schema::TimeMicros, _, DataType::Time(_)) => Some(value.int() * 1000),
        // Debezium's `NanoTime` is parsed as a timestamp on the first day of 1970.
        (Schema::LocalTimestampNanos, _, DataType::Time(_)) => Some(value.int() * 1_000_000),
        // A column of integers holds the count as it is stored, whatever that counts.
        (Schema::Date | Schema::TimeMillis, ..) if ty.is_integer() => small(),
        (Schema::TimeMicros, Value::Int(n), _) if ty.is_integer() => Some(*n),
        (_, Value::Int(n), _) if ty.is_integer() => timestamp_unit(schema).map(|_| *n),
        (_, Value::Timestamp(nanos), _) => {
            nanos.div_euclid(timestamp_unit(schema)?).try_into().ok()
        }
        _ => None,
    }
}
