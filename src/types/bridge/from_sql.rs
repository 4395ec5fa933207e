//! A SQL value as a serde type.

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeOwned, Deserializer, IntoDeserializer, Visitor};
use serde::forward_to_deserialize_any;

use super::Misfit;
use crate::types::{DataType, Field, Value, Zone, calendar, decimal, text};

type Result<T> = std::result::Result<T, Misfit>;

pub(crate) fn from_value<T: DeserializeOwned>(
    value: &Value,
    field: &Field,
    zone: &Zone,
) -> Result<T> {
    T::deserialize(Typed { value, ty: &field.ty, zone, name: Some(&field.name) })
}

/// `row_type` is a ROW. If it has one field, that is also given as a bare value.
pub(crate) fn from_row<T: DeserializeOwned>(
    row: &Value,
    row_type: &DataType,
    zone: &Zone,
) -> Result<T> {
    let whole = || T::deserialize(Typed { value: row, ty: row_type, zone, name: None });
    match (row.list(), row_type) {
        ([value], DataType::Row(fields)) => from_value(value, &fields[0], zone).or_else(|bare| {
            whole().map_err(|whole| if matches!(whole, Misfit::Null(_)) { whole } else { bare })
        }),
        _ => whole(),
    }
}

/// Fails if no row of this type can be a `T`, as far as one row that is made up shows.
pub(crate) fn check_shape<T: DeserializeOwned>(row_type: &DataType, zone: &Zone) -> Result<()> {
    let row = example(row_type);
    let whole = T::deserialize(Typed { value: &row, ty: row_type, zone, name: None });
    match (whole, from_row::<T>(&row, row_type, zone)) {
        (Err(Misfit::Shape(_)), Err(misfit @ Misfit::Shape(_))) => Err(misfit),
        _ => Ok(()),
    }
}

/// NULL where a Rust type may want a certain length.
fn example(ty: &DataType) -> Value {
    match ty {
        DataType::Row(fields) => Value::List(fields.iter().map(|it| example(&it.ty)).collect()),
        DataType::Boolean => Value::Bool(true),
        DataType::Float | DataType::Double => Value::Float(1.0),
        DataType::Decimal(..) => Value::Decimal(1),
        _ if ty.is_integer() => Value::Int(1),
        _ if ty.is_text() => Value::text("1"),
        _ if ty.is_timestamp() => Value::Timestamp(0),
        _ => Value::Null,
    }
}

#[derive(Clone, Copy)]
struct Typed<'a> {
    value: &'a Value,
    ty: &'a DataType,
    zone: &'a Zone,
    /// That of its column or field.
    name: Option<&'a str>,
}

impl<'a> Typed<'a> {
    fn part(self, value: &'a Value, ty: &'a DataType) -> Typed<'a> {
        Typed { value, ty, name: None, ..self }
    }

    fn fields(self, fields: &'a [Field]) -> impl Iterator<Item = (&'a str, Typed<'a>)> {
        let field = move |(field, value): (&'a Field, _)| {
            (field.name.as_str(), Typed { name: Some(&field.name), ..self.part(value, &field.ty) })
        };
        fields.iter().zip(self.value.list()).map(field)
    }

    /// Runs `visit` unless the value is NULL, and says where a misfit lies.
    fn present<T>(self, visit: impl FnOnce() -> Result<T>) -> Result<T> {
        let outcome = match self.value {
            Value::Null => {
                Err(Misfit::Null("it is NULL, and its Rust type is no Option".to_owned()))
            }
            _ => visit(),
        };
        outcome.map_err(|misfit| self.name.into_iter().fold(misfit, Misfit::within))
    }

    /// A time is in the form of ISO 8601, which the crates for times read.
    fn text(self) -> String {
        match (self.value, self.ty) {
            (Value::Timestamp(_), DataType::TimestampLtz(_)) => {
                text::show(self.value, self.ty, &Zone::utc()).replace(' ', "T") + "Z"
            }
            (Value::Timestamp(_), _) => {
                text::show(self.value, self.ty, self.zone).replace(' ', "T")
            }
            _ => text::show(self.value, self.ty, self.zone),
        }
    }
}

impl<'de> IntoDeserializer<'de, Misfit> for Typed<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

macro_rules! like {
    ($target:ident: $($method:ident)*) => {
        $(fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            self.$target(visitor)
        })*
    };
}

impl<'de> Deserializer<'de> for Typed<'_> {
    type Error = Misfit;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.value.is_null() {
            return visitor
                .visit_unit::<Misfit>()
                .or_else(|_| self.present(|| Err(Misfit::Other(String::new()))));
        }
        self.present(|| match (self.value, self.ty) {
            (Value::Bool(truth), _) => visitor.visit_bool(*truth),
            (Value::Int(n), ty) if ty.is_integer() || ty.is_interval() => visitor.visit_i64(*n),
            (Value::Float(x), _) => visitor.visit_f64(*x),
            (Value::Text(text), _) => visitor.visit_str(text),
            (Value::Bytes(bytes), _) => visitor.visit_bytes(bytes),
            (_, DataType::Row(fields)) => {
                MapDeserializer::new(self.fields(fields)).deserialize_any(visitor)
            }
            (Value::List(values), DataType::Array(ty)) => {
                SeqDeserializer::new(values.iter().map(|value| self.part(value, ty)))
                    .deserialize_any(visitor)
            }
            (Value::Map(entries), ty) => {
                let (key, item) = ty.as_map().unwrap_or((ty, ty));
                let entries = entries.iter().map(|(k, v)| (self.part(k, key), self.part(v, item)));
                MapDeserializer::new(entries).deserialize_any(visitor)
            }
            _ => visitor.visit_string(self.text()),
        })
    }

    fn deserialize_i64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match (self.value, self.ty) {
            (Value::Int(n), _) => self.present(|| visitor.visit_i64(*n)),
            (Value::Timestamp(nanos), _) => {
                self.present(|| visitor.visit_i64(calendar::to_millis(*nanos)))
            }
            (Value::Decimal(n), DataType::Decimal(_, 0)) => self.present(|| {
                if let Ok(n) = i64::try_from(*n) {
                    visitor.visit_i64(n)
                } else if let Ok(n) = u64::try_from(*n) {
                    visitor.visit_u64(n)
                } else {
                    visitor.visit_i128(*n)
                }
            }),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match (self.value, self.ty) {
            (Value::Decimal(digits), DataType::Decimal(_, scale)) => {
                visitor.visit_f64(decimal::to_float(*digits, *scale))
            }
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match (self.value, self.ty) {
            (Value::Bytes(bytes), _) => {
                SeqDeserializer::new(bytes.iter().copied()).deserialize_any(visitor)
            }
            (_, DataType::Row(fields)) => self.present(|| {
                SeqDeserializer::new(self.fields(fields).map(|it| it.1)).deserialize_any(visitor)
            }),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.value.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_unit()
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        _: usize,
        visitor: V,
    ) -> Result<V::Value> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value> {
        self.present(|| visitor.visit_enum(self.text().into_deserializer()))
    }

    like!(deserialize_i64: deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i128);
    like!(deserialize_i64: deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128);
    like!(deserialize_f64: deserialize_f32);
    like!(deserialize_unit: deserialize_ignored_any);

    forward_to_deserialize_any!(bool char str string bytes byte_buf unit_struct map struct identifier);
}
