//! SQL types, and the rule by which two of them meet.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// The length of `STRING` and `BYTES`.
pub(crate) const UNLIMITED: u32 = i32::MAX as u32;

/// A SQL type. Whether a value may be NULL is a property of columns and expressions instead.
/// Checkpoints hold the number of a variant, so a new one goes last.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum DataType {
    /// The type of a bare `NULL`, which converts to every other.
    Null,
    Boolean,
    TinyInt,
    SmallInt,
    Int,
    BigInt,
    Float,
    Double,
    /// Precision and scale.
    Decimal(u8, u8),
    Char(u32),
    Varchar(u32),
    Binary(u32),
    Varbinary(u32),
    Date,
    /// The number is that of fraction digits, here and in the timestamps.
    Time(u8),
    Timestamp(u8),
    TimestampLtz(u8),
    IntervalMonths,
    IntervalMillis,
    Array(Arc<DataType>),
    Map(Arc<DataType>, Arc<DataType>),
    Multiset(Arc<DataType>),
    Row(Arc<[Field]>),
    /// JSON of any shape. A value is the text that `PARSE_JSON` makes of it.
    Variant,
}

/// A column of a table, or a field of a ROW.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Field {
    pub name: String,
    pub ty: DataType,
    pub nullable: bool,
    /// Only a format's schema depends on this. It changes no value, so it is neither compared nor saved.
    #[serde(skip)]
    pub not_null_elements: NotNullElements,
}

impl PartialEq for Field {
    fn eq(&self, other: &Field) -> bool {
        self.name == other.name && self.ty == other.ty && self.nullable == other.nullable
    }
}

impl Eq for Field {}

impl Hash for Field {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.name, &self.ty, self.nullable).hash(state);
    }
}

/// Which elements of a collection, and of the collections within it, are declared NOT NULL.
///
/// The elements of a MAP are its values. The levels end at a ROW, whose fields have their own.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct NotNullElements {
    /// Level 0 is that of the outermost collection's elements.
    levels: Vec<usize>,
}

impl NotNullElements {
    /// Those of a collection whose elements have `self`, and are `nullable` or not.
    pub fn in_collection(&self, nullable: bool) -> NotNullElements {
        let mut levels: Vec<_> = self.levels.iter().map(|level| level + 1).collect();
        if !nullable {
            levels.push(0);
        }
        NotNullElements { levels }
    }

    pub fn elements_are_nullable(&self) -> bool {
        !self.levels.contains(&0)
    }

    /// Those that the collection's elements have in their turn.
    pub fn of_elements(&self) -> NotNullElements {
        let levels = self.levels.iter().filter_map(|level| level.checked_sub(1)).collect();
        NotNullElements { levels }
    }
}

/// How values of different types come together. Flink has a rule for each way. They differ on
/// DECIMAL with FLOAT, and on TIMESTAMP with TIMESTAMP_LTZ.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Meeting {
    /// Of a comparison or of arithmetic, which give DOUBLE and TIMESTAMP_LTZ.
    Operands,
    /// Of a function such as COALESCE, in which a DECIMAL before a FLOAT gives FLOAT.
    Arguments,
    /// Of CASE, UNION, VALUES or a collection. The earlier timestamp decides the kind if both have
    /// the same precision, and otherwise the later.
    Branches,
}

impl Field {
    /// A field that may be NULL.
    pub fn new(name: impl Into<String>, ty: DataType) -> Self {
        Field {
            name: name.into(),
            ty,
            nullable: true,
            not_null_elements: NotNullElements::default(),
        }
    }

    pub fn not_null(self) -> Self {
        Field { nullable: false, ..self }
    }
}

impl DataType {
    pub const STRING: DataType = DataType::Varchar(UNLIMITED);
    pub const BYTES: DataType = DataType::Varbinary(UNLIMITED);

    pub fn array(element: DataType) -> Self {
        DataType::Array(Arc::new(element))
    }

    pub fn map(key: DataType, value: DataType) -> Self {
        DataType::Map(Arc::new(key), Arc::new(value))
    }

    /// The width of an integer type.
    pub fn integer_bits(&self) -> Option<u32> {
        match self {
            Self::TinyInt => Some(8),
            Self::SmallInt => Some(16),
            Self::Int => Some(32),
            Self::BigInt => Some(64),
            _ => None,
        }
    }

    pub fn is_integer(&self) -> bool {
        self.integer_bits().is_some()
    }

    pub fn is_float(&self) -> bool {
        matches!(self, Self::Float | Self::Double)
    }

    pub fn is_numeric(&self) -> bool {
        self.is_float() || self.as_decimal().is_some()
    }

    pub fn is_text(&self) -> bool {
        matches!(self, Self::Char(_) | Self::Varchar(_))
    }

    pub fn is_binary(&self) -> bool {
        matches!(self, Self::Binary(_) | Self::Varbinary(_))
    }

    pub fn is_timestamp(&self) -> bool {
        matches!(self, Self::Timestamp(_) | Self::TimestampLtz(_))
    }

    /// Whether it is DATE, TIME or a timestamp.
    pub fn is_moment(&self) -> bool {
        self.is_timestamp() || matches!(self, Self::Date | Self::Time(_))
    }

    /// Whether its values hold other values.
    pub fn is_nested(&self) -> bool {
        matches!(self, Self::Array(_) | Self::Map(..) | Self::Multiset(_) | Self::Row(_))
    }

    pub fn is_interval(&self) -> bool {
        matches!(self, Self::IntervalMonths | Self::IntervalMillis)
    }

    /// The precision and scale with which an exact number enters decimal arithmetic.
    pub fn as_decimal(&self) -> Option<(u8, u8)> {
        match *self {
            Self::TinyInt => Some((3, 0)),
            Self::SmallInt => Some((5, 0)),
            Self::Int => Some((10, 0)),
            Self::BigInt => Some((19, 0)),
            Self::Decimal(precision, scale) => Some((precision, scale)),
            _ => None,
        }
    }

    /// The same type without the [`NotNullElements`] of any ROW's field within it.
    pub fn with_nullable_elements(&self) -> DataType {
        match self {
            DataType::Array(element) => DataType::array(element.with_nullable_elements()),
            DataType::Multiset(element) => {
                DataType::Multiset(Arc::new(element.with_nullable_elements()))
            }
            DataType::Map(key, value) => {
                DataType::map(key.with_nullable_elements(), value.with_nullable_elements())
            }
            DataType::Row(fields) => {
                let plain = |field: &Field| Field {
                    nullable: field.nullable,
                    ..Field::new(&field.name, field.ty.with_nullable_elements())
                };
                DataType::Row(fields.iter().map(plain).collect())
            }
            _ => self.clone(),
        }
    }

    /// The same type with STRING and BYTES in the place of those of empty literals, which SQL cannot write.
    pub fn declarable(&self) -> DataType {
        match self {
            DataType::Char(0) | DataType::Varchar(0) => DataType::STRING,
            DataType::Binary(0) | DataType::Varbinary(0) => DataType::BYTES,
            DataType::Array(element) => DataType::array(element.declarable()),
            DataType::Multiset(element) => DataType::Multiset(Arc::new(element.declarable())),
            DataType::Map(key, value) => DataType::map(key.declarable(), value.declarable()),
            DataType::Row(fields) => DataType::Row(
                fields.iter().map(|it| Field { ty: it.ty.declarable(), ..it.clone() }).collect(),
            ),
            _ => self.clone(),
        }
    }

    /// The key and value types of a MAP, or of a MULTISET, which maps elements to their counts.
    pub fn as_map(&self) -> Option<(&DataType, &DataType)> {
        match self {
            Self::Map(key, value) => Some((key, value)),
            Self::Multiset(element) => Some((element, &DataType::Int)),
            _ => None,
        }
    }

    /// The narrowest type to which both convert implicitly, as the operands of `=` do.
    pub fn common(&self, other: &DataType) -> Option<DataType> {
        self.common_as(other, Meeting::Operands)
    }

    /// The common type of two values that meet in the given way, `self` being the earlier.
    pub fn common_as(&self, other: &DataType, meeting: Meeting) -> Option<DataType> {
        use DataType::*;
        Some(match (self, other) {
            (a, b) if a == b => a.clone(),
            (Null, ty) | (ty, Null) => ty.clone(),
            (Decimal(..), Float) if meeting == Meeting::Arguments => Float,
            (a, b) if a.is_numeric() && b.is_numeric() => return common_number(a, b),
            (Char(a) | Varchar(a), Char(b) | Varchar(b)) => Varchar(*a.max(b)),
            (Binary(a) | Varbinary(a), Binary(b) | Varbinary(b)) => Varbinary(*a.max(b)),
            (Time(a), Time(b)) => Time(*a.max(b)),
            (Timestamp(a), Timestamp(b)) => Timestamp(*a.max(b)),
            (Timestamp(a) | TimestampLtz(a), Timestamp(b) | TimestampLtz(b)) => {
                let leader = if a == b { self } else { other };
                match (meeting, leader) {
                    (Meeting::Branches, Timestamp(_)) => Timestamp(*a.max(b)),
                    _ => TimestampLtz(*a.max(b)),
                }
            }
            (Date, ty) | (ty, Date) if ty.is_timestamp() => ty.clone(),
            (Array(a), Array(b)) => Self::array(a.common_as(b, meeting)?),
            (Multiset(a), Multiset(b)) => Multiset(Arc::new(a.common_as(b, meeting)?)),
            (Map(a, x), Map(b, y)) => Self::map(a.common_as(b, meeting)?, x.common_as(y, meeting)?),
            (Row(a), Row(b)) if a.len() == b.len() => {
                let meet = |(a, b): (&Field, &Field)| {
                    Some(Field::new(&a.name, a.ty.common_as(&b.ty, meeting)?))
                };
                Row(a.iter().zip(b.iter()).map(meet).collect::<Option<_>>()?)
            }
            _ => return None,
        })
    }
}

fn common_number(a: &DataType, b: &DataType) -> Option<DataType> {
    if let (Some(x), Some(y)) = (a.integer_bits(), b.integer_bits()) {
        return Some(if x > y { a } else { b }.clone());
    }
    if a.is_float() || b.is_float() {
        let fits_float = |ty: &DataType| *ty == DataType::Float || ty.is_integer();
        return Some(if fits_float(a) && fits_float(b) {
            DataType::Float
        } else {
            DataType::Double
        });
    }
    let ((p1, s1), (p2, s2)) = (a.as_decimal()?, b.as_decimal()?);
    let whole = (p1 - s1).max(p2 - s2);
    let scale = s1.max(s2).min(38 - whole);
    Some(DataType::Decimal(whole + scale, scale))
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("NULL"),
            Self::Boolean => f.write_str("BOOLEAN"),
            Self::TinyInt => f.write_str("TINYINT"),
            Self::SmallInt => f.write_str("SMALLINT"),
            Self::Int => f.write_str("INT"),
            Self::BigInt => f.write_str("BIGINT"),
            Self::Float => f.write_str("FLOAT"),
            Self::Double => f.write_str("DOUBLE"),
            Self::Decimal(precision, scale) => write!(f, "DECIMAL({precision}, {scale})"),
            Self::Char(length) => write!(f, "CHAR({length})"),
            Self::Varchar(UNLIMITED) => f.write_str("STRING"),
            Self::Varchar(length) => write!(f, "VARCHAR({length})"),
            Self::Binary(length) => write!(f, "BINARY({length})"),
            Self::Varbinary(UNLIMITED) => f.write_str("BYTES"),
            Self::Varbinary(length) => write!(f, "VARBINARY({length})"),
            Self::Variant => f.write_str("VARIANT"),
            Self::Date => f.write_str("DATE"),
            Self::Time(digits) => write!(f, "TIME({digits})"),
            Self::Timestamp(digits) => write!(f, "TIMESTAMP({digits})"),
            Self::TimestampLtz(digits) => write!(f, "TIMESTAMP_LTZ({digits})"),
            Self::IntervalMonths => f.write_str("INTERVAL MONTH"),
            Self::IntervalMillis => f.write_str("INTERVAL SECOND(3)"),
            Self::Array(element) => write!(f, "ARRAY<{element}>"),
            Self::Map(key, value) => write!(f, "MAP<{key}, {value}>"),
            Self::Multiset(element) => write!(f, "MULTISET<{element}>"),
            Self::Row(fields) => {
                let fields: Vec<_> =
                    fields.iter().map(|x| format!("`{}` {}", x.name, x.ty)).collect();
                write!(f, "ROW<{}>", fields.join(", "))
            }
        }
    }
}
