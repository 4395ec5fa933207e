//! A serde type as a value of a given SQL type.

use serde::Serialize;
use serde::ser::{self, Impossible};

use super::Misfit;
use crate::types::{DataType, Field, Value, Zone, calendar, cast, decimal, text};

type Result<T> = std::result::Result<T, Misfit>;

pub(crate) fn to_value<T: Serialize + ?Sized>(
    value: &T,
    ty: &DataType,
    zone: &Zone,
) -> Result<Value> {
    value.serialize(Target { ty, zone })
}

/// `row_type` is a ROW. If it has one field, a bare value stands for that.
pub(crate) fn to_row<T: Serialize + ?Sized>(
    row: &T,
    row_type: &DataType,
    zone: &Zone,
) -> Result<Value> {
    let DataType::Row(fields) = row_type else { return to_value(row, row_type, zone) };
    let whole = match (to_value(row, row_type, zone), &fields[..]) {
        (Ok(Value::List(values)), _) => values,
        (outcome, [only]) => [to_value(row, &only.ty, zone).map_err(|misfit| match outcome {
            Err(Misfit::Other(why)) if why.starts_with('`') => Misfit::Other(why),
            _ => misfit.within(&only.name),
        })?]
        .into(),
        (outcome, _) => {
            return outcome.and(Err(Misfit::Other("a whole row cannot be NULL".to_owned())));
        }
    };
    match fields.iter().zip(whole.iter()).find(|(field, value)| !field.nullable && value.is_null())
    {
        Some((field, _)) => {
            Err(Misfit::Other(format!("`{}` is NOT NULL, but has no value", field.name)))
        }
        None => Ok(Value::List(whole)),
    }
}

#[derive(Clone, Copy)]
struct Target<'a> {
    ty: &'a DataType,
    zone: &'a Zone,
}

impl<'a> Target<'a> {
    fn misfit(self, what: impl std::fmt::Display) -> Misfit {
        Misfit::Other(format!("{what} does not fit {}", self.ty))
    }

    fn adopt(self, value: Value, from: DataType) -> Result<Value> {
        let shown = || self.misfit(text::show(&value, &from, self.zone));
        cast::adopt(value.clone(), &from, self.ty).ok_or_else(shown)
    }

    fn parts(self, what: &str) -> Result<Parts<'a>> {
        let values = match self.ty {
            DataType::Row(fields) => Vec::with_capacity(fields.len()),
            DataType::Array(_) | DataType::Map(..) | DataType::Multiset(_) => Vec::new(),
            ty if ty.is_binary() => Vec::new(),
            _ => return Err(self.misfit(what)),
        };
        Ok(Parts { target: self, values, key: None })
    }
}

macro_rules! widened {
    ($($method:ident($ty:ty) as $wider:ident),*) => {
        $(fn $method(self, value: $ty) -> Result<Value> {
            self.$wider(value.into())
        })*
    };
}

impl<'a> ser::Serializer for Target<'a> {
    type Ok = Value;
    type Error = Misfit;
    type SerializeSeq = Parts<'a>;
    type SerializeTuple = Parts<'a>;
    type SerializeTupleStruct = Parts<'a>;
    type SerializeMap = Parts<'a>;
    type SerializeStruct = Parts<'a>;
    type SerializeTupleVariant = Impossible<Value, Misfit>;
    type SerializeStructVariant = Impossible<Value, Misfit>;

    widened! {
        serialize_i8(i8) as serialize_i64, serialize_i16(i16) as serialize_i64, serialize_i32(i32) as serialize_i64,
        serialize_u8(u8) as serialize_i64, serialize_u16(u16) as serialize_i64, serialize_u32(u32) as serialize_i64,
        serialize_u64(u64) as serialize_i128, serialize_f32(f32) as serialize_f64
    }

    fn serialize_bool(self, truth: bool) -> Result<Value> {
        self.adopt(Value::Bool(truth), DataType::Boolean)
    }

    fn serialize_i64(self, n: i64) -> Result<Value> {
        match self.ty {
            DataType::BigInt | DataType::IntervalMillis => Ok(Value::Int(n)),
            DataType::Date | DataType::IntervalMonths if i32::try_from(n).is_ok() => {
                Ok(Value::Int(n))
            }
            DataType::Time(_) if (0..calendar::MILLIS_PER_DAY).contains(&n) => Ok(Value::Int(n)),
            DataType::Timestamp(digits) | DataType::TimestampLtz(digits) => {
                let unit = 10_i128.pow(9 - u32::from(*digits));
                Ok(Value::Timestamp(calendar::from_millis(n).div_euclid(unit) * unit))
            }
            _ => self.adopt(Value::Int(n), DataType::BigInt),
        }
    }

    fn serialize_i128(self, n: i128) -> Result<Value> {
        if let Ok(n) = i64::try_from(n) {
            return self.serialize_i64(n);
        }
        let digits = decimal::fit(n, decimal::MAX_PRECISION).ok_or_else(|| self.misfit(n))?;
        self.adopt(Value::Decimal(digits), DataType::Decimal(decimal::MAX_PRECISION, 0))
    }

    fn serialize_u128(self, n: u128) -> Result<Value> {
        self.serialize_i128(n.try_into().map_err(|_| self.misfit(n))?)
    }

    fn serialize_f64(self, x: f64) -> Result<Value> {
        match *self.ty {
            DataType::Decimal(precision, scale) => decimal::from_float(x, precision, scale)
                .map(Value::Decimal)
                .ok_or_else(|| self.misfit(x)),
            _ => self.adopt(Value::Float(x), DataType::Double),
        }
    }

    fn serialize_char(self, c: char) -> Result<Value> {
        self.serialize_str(c.encode_utf8(&mut [0; 4]))
    }

    fn serialize_str(self, text: &str) -> Result<Value> {
        let (value, misfit) = (Value::text(text), || self.misfit(format!("{text:?}")));
        match self.ty {
            ty if ty.is_text() => Ok(value),
            ty if !ty.is_integer() && !ty.is_float() && cast::exists(&DataType::STRING, ty) => {
                cast::cast(&value, &DataType::STRING, ty, self.zone)
                    .ok()
                    .filter(|it| !it.is_null())
                    .ok_or_else(misfit)
            }
            _ => Err(misfit()),
        }
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Result<Value> {
        self.adopt(Value::Bytes(bytes.into()), DataType::BYTES)
    }

    fn serialize_none(self) -> Result<Value> {
        Ok(Value::Null)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<Value> {
        value.serialize(self)
    }

    fn serialize_unit(self) -> Result<Value> {
        Ok(Value::Null)
    }

    fn serialize_unit_struct(self, _: &str) -> Result<Value> {
        Ok(Value::Null)
    }

    fn serialize_unit_variant(self, _: &str, _: u32, variant: &str) -> Result<Value> {
        self.serialize_str(variant)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Result<Value> {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        name: &str,
        _: u32,
        variant: &str,
        value: &T,
    ) -> Result<Value> {
        match (name, variant) {
            ("Result", "Ok") => value.serialize(self),
            ("Result", _) => {
                Err(Misfit::Other(to_value(value, &DataType::STRING, self.zone)?.str().to_owned()))
            }
            _ => Err(self.misfit("an enum with data")),
        }
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Parts<'a>> {
        self.parts("a sequence")
    }

    fn serialize_tuple(self, _: usize) -> Result<Parts<'a>> {
        self.parts("a tuple")
    }

    fn serialize_tuple_struct(self, name: &str, _: usize) -> Result<Parts<'a>> {
        self.parts(name)
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Parts<'a>> {
        self.serialize_struct("a map", 0)
    }

    fn serialize_struct(self, name: &str, _: usize) -> Result<Parts<'a>> {
        let mut parts = self.parts(name)?;
        match self.ty {
            DataType::Row(fields) => parts.values.resize(fields.len(), Value::Null),
            ty if ty.as_map().is_none() => return Err(self.misfit(name)),
            _ => {}
        }
        Ok(parts)
    }

    fn serialize_tuple_variant(
        self,
        _: &str,
        _: u32,
        _: &str,
        _: usize,
    ) -> Result<Self::SerializeTupleVariant> {
        Err(self.misfit("an enum with data"))
    }

    fn serialize_struct_variant(
        self,
        _: &str,
        _: u32,
        _: &str,
        _: usize,
    ) -> Result<Self::SerializeStructVariant> {
        Err(self.misfit("an enum with data"))
    }
}

/// The fields of a row, the elements of an array, or the keys and values of a map in turn.
struct Parts<'a> {
    target: Target<'a>,
    values: Vec<Value>,
    key: Option<Value>,
}

impl Parts<'_> {
    fn field<T: Serialize + ?Sized>(&self, field: &Field, value: &T) -> Result<Value> {
        to_value(value, &field.ty, self.target.zone).map_err(|misfit| misfit.within(&field.name))
    }

    fn next<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        let Target { ty, zone } = self.target;
        let value = match ty {
            DataType::Row(fields) => self.field(
                fields
                    .get(self.values.len())
                    .ok_or_else(|| self.target.misfit("so long a tuple"))?,
                value,
            )?,
            DataType::Array(element) => to_value(value, element, zone)?,
            _ if ty.is_binary() => match to_value(value, &DataType::BigInt, zone)? {
                // Bytes may be signed, as Java's are.
                byte @ Value::Int(-128..=255) => byte,
                other => {
                    return Err(self.target.misfit(text::show(&other, &DataType::BigInt, zone)));
                }
            },
            _ => return Err(self.target.misfit("a sequence")),
        };
        self.values.push(value);
        Ok(())
    }

    fn named<T: Serialize + ?Sized>(&mut self, name: &str, value: &T) -> Result<()> {
        let DataType::Row(fields) = self.target.ty else {
            return ser::SerializeMap::serialize_entry(self, name, value);
        };
        let unknown =
            || Misfit::Other(format!("`{name}` is none of the columns of {}", self.target.ty));
        let at = fields.iter().position(|field| field.name == name).ok_or_else(unknown)?;
        self.values[at] = self.field(&fields[at], value)?;
        Ok(())
    }

    fn finish(self) -> Result<Value> {
        Ok(match self.target.ty {
            DataType::Row(fields) if fields.len() != self.values.len() => {
                return Err(self.target.misfit("so short a tuple"));
            }
            ty if ty.is_binary() => {
                Value::Bytes(self.values.iter().map(|byte| byte.int() as u8).collect())
            }
            ty if ty.as_map().is_some() => {
                let mut entries: Vec<_> =
                    self.values.as_chunks().0.iter().map(|[k, v]| (k.clone(), v.clone())).collect();
                // The order of a hash map differs from run to run.
                entries.sort();
                Value::Map(entries.into())
            }
            _ => Value::List(self.values.into()),
        })
    }
}

macro_rules! in_order {
    ($($kind:ident::$method:ident),*) => {
        $(impl ser::$kind for Parts<'_> {
            type Ok = Value;
            type Error = Misfit;

            fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
                self.next(value)
            }

            fn end(self) -> Result<Value> {
                self.finish()
            }
        })*
    };
}

in_order!(
    SerializeSeq::serialize_element,
    SerializeTuple::serialize_element,
    SerializeTupleStruct::serialize_field
);

impl ser::SerializeStruct for Parts<'_> {
    type Ok = Value;
    type Error = Misfit;

    fn serialize_field<T: Serialize + ?Sized>(
        &mut self,
        name: &'static str,
        value: &T,
    ) -> Result<()> {
        self.named(name, value)
    }

    fn end(self) -> Result<Value> {
        self.finish()
    }
}

impl ser::SerializeMap for Parts<'_> {
    type Ok = Value;
    type Error = Misfit;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<()> {
        let ty = self.target.ty.as_map().map_or(&DataType::STRING, |(key, _)| key);
        self.key = Some(to_value(key, ty, self.target.zone)?);
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        let key = self.key.take().unwrap_or_default();
        let Some((_, ty)) = self.target.ty.as_map() else { return self.named(key.str(), value) };
        self.values.extend([key, to_value(value, ty, self.target.zone)?]);
        Ok(())
    }

    fn end(self) -> Result<Value> {
        self.finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fitted(value: impl Serialize, ty: DataType) -> Option<Value> {
        to_value(&value, &ty, &Zone::utc()).ok()
    }

    #[test]
    fn a_binary_takes_only_bytes() {
        assert_eq!(fitted([255, -1], DataType::BYTES), Some(Value::Bytes([255, 255].into())));
        assert_eq!(fitted([256], DataType::BYTES), None);
        assert_eq!(fitted([None::<u8>], DataType::BYTES), None);
    }

    #[test]
    fn milliseconds_are_cut_to_the_digits_of_a_timestamp() {
        let at = |millis| Some(Value::Timestamp(calendar::from_millis(millis)));
        assert_eq!(fitted(1_999, DataType::Timestamp(3)), at(1_999));
        assert_eq!(fitted(1_999, DataType::TimestampLtz(1)), at(1_900));
        assert_eq!(fitted(-1, DataType::Timestamp(0)), at(-1_000));
    }

    #[test]
    fn the_widest_integers_fit_by_their_value() {
        let (widest, limit) = (DataType::Decimal(38, 0), decimal::pow10(38));
        assert_eq!(fitted(7_u128, DataType::Int), Some(Value::Int(7)));
        assert_eq!(fitted(limit - 1, widest.clone()), Some(Value::Decimal(limit - 1)));
        assert_eq!(fitted(limit, widest.clone()), None);
        assert_eq!(fitted(u128::MAX, widest), None);
    }
}
