//! The types of Iceberg, as its metadata has them, and their counterparts in SQL.

use std::collections::HashMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::formats::FieldIds;
use crate::types::{DataType, Field};

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", tag = "type", rename = "struct")]
pub(super) struct Schema {
    #[serde(default)]
    pub schema_id: i32,
    #[serde(default)]
    pub identifier_field_ids: Vec<i32>,
    pub fields: Vec<StoredField>,
}

/// Files know it by its id, which outlasts a change of its name.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct StoredField {
    pub id: i32,
    pub name: String,
    pub required: bool,
    #[serde(rename = "type")]
    pub ty: Type,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum Type {
    Primitive(Primitive),
    Nested(Box<Nested>),
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase", rename_all_fields = "kebab-case")]
pub(super) enum Nested {
    Struct { fields: Vec<StoredField> },
    List { element_id: i32, element_required: bool, element: Type },
    Map { key_id: i32, key: Type, value_id: i32, value_required: bool, value: Type },
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(super) enum Primitive {
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Date,
    /// This and the timestamps count microseconds.
    Time,
    Timestamp,
    TimestampTz,
    String,
    Uuid,
    Fixed(u32),
    Binary,
}

const NAMES: [(&str, Primitive); 12] = [
    ("boolean", Primitive::Boolean),
    ("int", Primitive::Int),
    ("long", Primitive::Long),
    ("float", Primitive::Float),
    ("double", Primitive::Double),
    ("date", Primitive::Date),
    ("time", Primitive::Time),
    ("timestamp", Primitive::Timestamp),
    ("timestamptz", Primitive::TimestampTz),
    ("string", Primitive::String),
    ("uuid", Primitive::Uuid),
    ("binary", Primitive::Binary),
];

impl TryFrom<String> for Primitive {
    type Error = String;

    fn try_from(text: String) -> Result<Primitive, String> {
        let parse = || {
            if let Some(length) = text.strip_prefix("fixed[") {
                return length.strip_suffix(']')?.trim().parse().ok().map(Primitive::Fixed);
            }
            if let Some(numbers) = text.strip_prefix("decimal(") {
                let (precision, scale) = numbers.strip_suffix(')')?.split_once(',')?;
                let (precision, scale) =
                    (precision.trim().parse().ok()?, scale.trim().parse().ok()?);
                let is_valid = (1..=38).contains(&precision) && scale <= precision;
                return is_valid.then_some(Primitive::Decimal { precision, scale });
            }
            NAMES.iter().find(|(name, _)| *name == text).map(|(_, primitive)| *primitive)
        };
        parse().ok_or_else(|| format!("the type {text} is not supported"))
    }
}

impl From<Primitive> for String {
    fn from(primitive: Primitive) -> String {
        match primitive {
            Primitive::Decimal { precision, scale } => format!("decimal({precision}, {scale})"),
            Primitive::Fixed(length) => format!("fixed[{length}]"),
            _ => NAMES.iter().filter(|(_, it)| *it == primitive).map(|(name, _)| *name).collect(),
        }
    }
}

impl Primitive {
    /// As Flink has it.
    pub fn in_sql(self) -> DataType {
        match self {
            Primitive::Boolean => DataType::Boolean,
            Primitive::Int => DataType::Int,
            Primitive::Long => DataType::BigInt,
            Primitive::Float => DataType::Float,
            Primitive::Double => DataType::Double,
            Primitive::Decimal { precision, scale } => DataType::Decimal(precision, scale),
            Primitive::Date => DataType::Date,
            Primitive::Time => DataType::Time(3),
            Primitive::Timestamp => DataType::Timestamp(6),
            Primitive::TimestampTz => DataType::TimestampLtz(6),
            Primitive::String => DataType::STRING,
            Primitive::Uuid => DataType::Binary(16),
            Primitive::Fixed(length) => DataType::Binary(length),
            Primitive::Binary => DataType::BYTES,
        }
    }
}

impl Type {
    pub fn as_primitive(&self) -> Option<Primitive> {
        match self {
            Type::Primitive(primitive) => Some(*primitive),
            Type::Nested(_) => None,
        }
    }

    pub fn in_sql(&self) -> DataType {
        match self {
            Type::Primitive(primitive) => primitive.in_sql(),
            Type::Nested(nested) => match &**nested {
                Nested::Struct { fields } => DataType::Row(
                    fields.iter().map(|it| Field::new(&it.name, it.ty.in_sql())).collect(),
                ),
                Nested::List { element, .. } => DataType::array(element.in_sql()),
                Nested::Map { key, value, .. } => DataType::map(key.in_sql(), value.in_sql()),
            },
        }
    }

    /// The ids within it follow `last_id`.
    fn of(ty: &DataType, last_id: &mut i32) -> Result<Type> {
        let nested = |nested| Ok(Type::Nested(Box::new(nested)));
        let mut next_id = || {
            *last_id += 1;
            *last_id
        };
        if let Some((key, value)) = ty.as_map() {
            let (key_id, value_id) = (next_id(), next_id());
            let (key, value) = (Type::of(key, last_id)?, Type::of(value, last_id)?);
            return nested(Nested::Map { key_id, key, value_id, value_required: false, value });
        }
        Ok(Type::Primitive(match *ty {
            DataType::Row(ref fields) => {
                return nested(Nested::Struct { fields: stored_fields(fields, last_id)? });
            }
            DataType::Array(ref element) => {
                let (element_id, element) = (next_id(), Type::of(element, last_id)?);
                return nested(Nested::List { element_id, element_required: false, element });
            }
            DataType::Boolean => Primitive::Boolean,
            DataType::TinyInt | DataType::SmallInt | DataType::Int => Primitive::Int,
            DataType::BigInt => Primitive::Long,
            DataType::Float => Primitive::Float,
            DataType::Double => Primitive::Double,
            DataType::Decimal(precision, scale) => Primitive::Decimal { precision, scale },
            DataType::Char(_) | DataType::Varchar(_) => Primitive::String,
            DataType::Binary(length) => Primitive::Fixed(length),
            DataType::Varbinary(_) => Primitive::Binary,
            DataType::Date => Primitive::Date,
            DataType::Time(_) => Primitive::Time,
            DataType::Timestamp(_) => Primitive::Timestamp,
            DataType::TimestampLtz(_) => Primitive::TimestampTz,
            _ => return Err(Error::sql(format!("Iceberg has no type for {ty}"))),
        }))
    }

    fn name_ids(&self, names: &mut HashMap<i32, String>) {
        let Type::Nested(nested) = self else { return };
        let mut add = |id: i32, name: &str, ty: &Type| {
            names.insert(id, name.to_owned());
            ty.name_ids(names);
        };
        match &**nested {
            Nested::Struct { fields } => fields.iter().for_each(|it| add(it.id, &it.name, &it.ty)),
            Nested::List { element_id, element, .. } => add(*element_id, "element", element),
            Nested::Map { key_id, key, value_id, value, .. } => {
                add(*key_id, "key", key);
                add(*value_id, "value", value);
            }
        }
    }
}

pub(super) fn quote(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// As SQL declares it.
impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Type::Nested(nested) = self else { return self.in_sql().fmt(f) };
        match &**nested {
            Nested::Struct { fields } => {
                let fields = fields.iter().map(|it| format!("{} {}", quote(&it.name), it.ty));
                write!(f, "ROW<{}>", Vec::from_iter(fields).join(", "))
            }
            Nested::List { element, .. } => write!(f, "ARRAY<{element}>"),
            Nested::Map { key, value, .. } => write!(f, "MAP<{key}, {value}>"),
        }
    }
}

/// The fields of one level get their ids before those within them, as catalogs number them.
fn stored_fields(fields: &[Field], last_id: &mut i32) -> Result<Vec<StoredField>> {
    let (first, mut stored) = (*last_id + 1, Vec::new());
    *last_id += fields.len() as i32;
    for (field, id) in fields.iter().zip(first..) {
        let ty = Type::of(&field.ty, last_id);
        let ty = ty.map_err(|error| error.context(format!("column `{}`", field.name)))?;
        stored.push(StoredField { id, name: field.name.clone(), required: !field.nullable, ty });
    }
    Ok(stored)
}

impl Schema {
    pub fn new(fields: &[Field], key: &[usize]) -> Result<Schema> {
        let fields = stored_fields(fields, &mut 0)?;
        let mut identifier_field_ids = Vec::new();
        for field in key.iter().map(|&column| &fields[column]) {
            if matches!(field.ty.as_primitive(), None | Some(Primitive::Float | Primitive::Double))
            {
                let StoredField { name, ty, .. } = field;
                return Err(Error::sql(format!("Iceberg takes no {ty} for a key, as `{name}` is")));
            }
            identifier_field_ids.push(field.id);
        }
        Ok(Schema { schema_id: 0, identifier_field_ids, fields })
    }

    pub fn field(&self, id: i32) -> Option<&StoredField> {
        self.fields.iter().find(|field| field.id == id)
    }

    /// The column of exactly that name, or else of that name in another letter case.
    pub fn find(&self, name: &str) -> Result<&StoredField> {
        let exact = self.fields.iter().find(|field| field.name == name);
        let found =
            exact.or_else(|| self.fields.iter().find(|it| it.name.eq_ignore_ascii_case(name)));
        found.ok_or_else(|| {
            Error::sql(format!("it has no column `{name}`"))
                .suggest(name, self.fields.iter().map(|field| &field.name))
        })
    }

    pub fn field_ids(&self) -> FieldIds {
        let mut names = HashMap::new();
        Type::Nested(Box::new(Nested::Struct { fields: self.fields.clone() })).name_ids(&mut names);
        FieldIds { names, by_name: Vec::new() }
    }
}
