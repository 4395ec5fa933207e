//! Single values as Iceberg's metadata has them: those of partitions, and the bounds of columns.

use std::cmp::Ordering;

use apache_avro::types::Value as Avro;
use serde::{Deserialize, Serialize};

use super::schema::Primitive;
use crate::types::{DataType, Value};

/// A value is the same one after its column has been widened.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Scalar {
    Null,
    /// Also a truth, a date in days, and a time or a timestamp in microseconds.
    Int(i64),
    /// The bits of a double.
    Float(u64),
    /// The digits of a decimal.
    Digits(i128),
    /// Also text.
    Bytes(Vec<u8>),
}

fn digits_of(big_endian: &[u8]) -> Option<i128> {
    let sign = if *big_endian.first()? >= 0x80 { 0xff } else { 0 };
    let mut all = [sign; 16];
    all.get_mut(16_usize.checked_sub(big_endian.len())?..)?.copy_from_slice(big_endian);
    Some(i128::from_be_bytes(all))
}

impl Scalar {
    pub fn float(number: f64) -> Scalar {
        Scalar::Float(number.to_bits())
    }

    pub fn of(value: &Value, ty: &DataType) -> Scalar {
        match value {
            Value::Bool(truth) => Scalar::Int((*truth).into()),
            Value::Int(millis) if matches!(ty, DataType::Time(_)) => Scalar::Int(millis * 1000),
            Value::Int(number) => Scalar::Int(*number),
            Value::Float(number) => Scalar::float(*number),
            Value::Decimal(digits) => Scalar::Digits(*digits),
            Value::Timestamp(nanos) => Scalar::Int(nanos.div_euclid(1000) as i64),
            Value::Text(text) => Scalar::Bytes(text.as_bytes().to_vec()),
            Value::Bytes(bytes) => Scalar::Bytes(bytes.to_vec()),
            Value::Null | Value::List(_) | Value::Map(_) => Scalar::Null,
        }
    }

    /// In the type that `ty` has in SQL.
    pub fn to_value(&self, ty: Primitive) -> Value {
        match (self, ty) {
            (Scalar::Null, _) => Value::Null,
            (Scalar::Int(truth), Primitive::Boolean) => Value::Bool(*truth != 0),
            (Scalar::Int(micros), Primitive::Time) => Value::Int(micros / 1000),
            (Scalar::Int(micros), Primitive::Timestamp | Primitive::TimestampTz) => {
                Value::Timestamp(i128::from(*micros) * 1000)
            }
            (Scalar::Int(number), _) => Value::Int(*number),
            (Scalar::Float(bits), _) => Value::Float(f64::from_bits(*bits)),
            (Scalar::Digits(digits), _) => Value::Decimal(*digits),
            (Scalar::Bytes(bytes), Primitive::String) => {
                Value::text(String::from_utf8_lossy(bytes))
            }
            (Scalar::Bytes(bytes), _) => Value::Bytes(bytes[..].into()),
        }
    }

    pub fn of_avro(value: &Avro) -> Option<Scalar> {
        Some(match value {
            Avro::Null => Scalar::Null,
            Avro::Union(_, value) => return Scalar::of_avro(value),
            Avro::Boolean(truth) => Scalar::Int((*truth).into()),
            Avro::Int(number) | Avro::Date(number) => Scalar::Int((*number).into()),
            Avro::Long(number)
            | Avro::TimeMicros(number)
            | Avro::TimestampMicros(number)
            | Avro::LocalTimestampMicros(number) => Scalar::Int(*number),
            Avro::Float(number) => Scalar::float((*number).into()),
            Avro::Double(number) => Scalar::float(*number),
            Avro::Decimal(decimal) => Scalar::Digits(digits_of(&Vec::try_from(decimal).ok()?)?),
            Avro::String(text) => Scalar::Bytes(text.clone().into_bytes()),
            Avro::Bytes(bytes) | Avro::Fixed(_, bytes) => Scalar::Bytes(bytes.clone()),
            Avro::Uuid(uuid) => Scalar::Bytes(uuid.as_bytes().to_vec()),
            _ => return None,
        })
    }

    /// Reads a bound, which may be from before its column was widened.
    pub fn of_bound(bytes: &[u8], ty: Primitive) -> Option<Scalar> {
        use Primitive::{Binary, Decimal, Double, Fixed, Float, String, Uuid};
        Some(match (ty, bytes.len()) {
            (String | Uuid | Fixed(_) | Binary, _) => Scalar::Bytes(bytes.to_vec()),
            (Decimal { .. }, _) => Scalar::Digits(digits_of(bytes)?),
            (Float | Double, 4) => Scalar::float(f32::from_le_bytes(bytes.try_into().ok()?).into()),
            (Float | Double, _) => Scalar::float(f64::from_le_bytes(bytes.try_into().ok()?)),
            (_, 1) => Scalar::Int(bytes[0].into()),
            (_, 4) => Scalar::Int(i32::from_le_bytes(bytes.try_into().ok()?).into()),
            _ => Scalar::Int(i64::from_le_bytes(bytes.try_into().ok()?)),
        })
    }

    pub fn to_bound(&self, ty: Primitive) -> Vec<u8> {
        match (self, ty) {
            (Scalar::Null, _) => Vec::new(),
            (Scalar::Int(truth), Primitive::Boolean) => vec![*truth as u8],
            (Scalar::Int(number), Primitive::Int | Primitive::Date) => {
                (*number as i32).to_le_bytes().into()
            }
            (Scalar::Int(number), _) => number.to_le_bytes().into(),
            (Scalar::Float(bits), Primitive::Float) => {
                (f64::from_bits(*bits) as f32).to_le_bytes().into()
            }
            (Scalar::Float(bits), _) => bits.to_le_bytes().into(),
            (Scalar::Digits(digits), _) => {
                // The fewest bytes that still show the sign.
                let signs =
                    if *digits < 0 { digits.leading_ones() } else { digits.leading_zeros() };
                digits.to_be_bytes()[(signs as usize - 1) / 8..].into()
            }
            (Scalar::Bytes(bytes), _) => bytes.clone(),
        }
    }

    pub fn is_nan(&self) -> bool {
        matches!(self, Scalar::Float(bits) if f64::from_bits(*bits).is_nan())
    }
}

/// NULL and NaN are neither less nor greater than anything.
impl PartialOrd for Scalar {
    fn partial_cmp(&self, other: &Scalar) -> Option<Ordering> {
        match (self, other) {
            _ if self == other => Some(Ordering::Equal),
            _ if self.is_nan() || other.is_nan() => None,
            (Scalar::Int(a), Scalar::Int(b)) => Some(a.cmp(b)),
            (Scalar::Float(a), Scalar::Float(b)) => {
                Some(f64::from_bits(*a).total_cmp(&f64::from_bits(*b)))
            }
            (Scalar::Digits(a), Scalar::Digits(b)) => Some(a.cmp(b)),
            (Scalar::Bytes(a), Scalar::Bytes(b)) => Some(a.cmp(b)),
            _ => None,
        }
    }
}
