//! Types, columns and values for a program that does not know its queries when it is compiled.

use std::fmt;

use crate::types::{DataType, Field, Value};

/// A SQL type. It is shown as SQL writes it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum SqlType {
    /// That of a bare `NULL`.
    Null,
    /// `BOOLEAN`.
    Boolean,
    /// `TINYINT`.
    TinyInt,
    /// `SMALLINT`.
    SmallInt,
    /// `INT`.
    Int,
    /// `BIGINT`.
    BigInt,
    /// `FLOAT`.
    Float,
    /// `DOUBLE`.
    Double,
    /// `DECIMAL`, with its precision and its scale.
    Decimal(u8, u8),
    /// `CHAR`, with its length.
    Char(u32),
    /// `VARCHAR`, with its length. That of `STRING` is `i32::MAX`.
    Varchar(u32),
    /// `BINARY`, with its length.
    Binary(u32),
    /// `VARBINARY`, with its length. That of `BYTES` is `i32::MAX`.
    Varbinary(u32),
    /// `DATE`.
    Date,
    /// `TIME`, with the digits of its fraction.
    Time(u8),
    /// `TIMESTAMP`, likewise.
    Timestamp(u8),
    /// `TIMESTAMP_LTZ`, likewise.
    TimestampLtz(u8),
    /// `INTERVAL YEAR TO MONTH`.
    IntervalMonths,
    /// `INTERVAL DAY TO SECOND`.
    IntervalMillis,
    /// `ARRAY`.
    Array(Box<SqlType>),
    /// `MAP`, with the types of its keys and its values.
    Map(Box<SqlType>, Box<SqlType>),
    /// `MULTISET`.
    Multiset(Box<SqlType>),
    /// `ROW`.
    Row(Vec<Column>),
    /// `VARIANT`.
    Variant,
}

/// A column of a table or of a result, or a field of a `ROW`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Column {
    /// Its name.
    pub name: String,
    /// Its type.
    pub ty: SqlType,
    /// Whether it may hold NULL.
    pub nullable: bool,
}

/// One value. The [`SqlType`] of its column says what it means.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Cell {
    /// NULL.
    Null,
    /// A `BOOLEAN`.
    Bool(bool),
    /// Any integer; a `DATE` in days since 1970; a `TIME` in milliseconds; an interval in months or milliseconds.
    Int(i64),
    /// A `DOUBLE` or a `FLOAT`.
    Float(f64),
    /// The digits of a `DECIMAL`, without their point.
    Decimal(i128),
    /// Nanoseconds since 1970: on the wall clock for a `TIMESTAMP`, and in UTC for a `TIMESTAMP_LTZ`.
    Timestamp(i128),
    /// Text, or the JSON of a `VARIANT`.
    Text(String),
    /// Bytes.
    Bytes(Vec<u8>),
    /// The elements of an `ARRAY`, or the fields of a `ROW`.
    List(Vec<Cell>),
    /// A `MAP`, or a `MULTISET` with its counts.
    Map(Vec<(Cell, Cell)>),
}

/// The value of a `$1` in a statement: see [`Statement::with_parameters`](crate::Statement::with_parameters).
#[derive(Clone, Debug, PartialEq)]
pub struct Parameter {
    /// The text that `CAST` makes the value of, or [`Cell::Bytes`], or [`Cell::Null`].
    pub value: Cell,
    /// Without a type, it takes that of what it is compared with, computed with or stored in, and else `STRING`.
    pub ty: Option<SqlType>,
}

/// What a statement would take and give: see [`Session::signature`](crate::Session::signature).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Signature {
    /// The type of `$1`, of `$2`, and so on.
    pub parameters: Vec<SqlType>,
    /// The columns of its result. None unless it [returns rows](crate::Statement::returns_rows).
    pub columns: Option<Vec<Column>>,
}

/// A table or a view: see [`Session::tables`](crate::Session::tables).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TableInfo {
    /// Its catalog.
    pub catalog: String,
    /// Its database.
    pub database: String,
    /// Its own name.
    pub name: String,
    /// What it is.
    pub kind: TableKind,
    /// Its columns. A view has none while a table that it reads is missing.
    pub columns: Vec<Column>,
    /// The names of the columns of its key.
    pub primary_key: Vec<String>,
    /// What `SHOW CREATE` gives for it, which has no secrets.
    pub definition: String,
}

/// What a [`TableInfo`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TableKind {
    /// A table, with or without a connector.
    Table,
    /// A view.
    View,
    /// A materialized table.
    Materialized,
}

impl Column {
    pub(super) fn all(fields: &[Field]) -> Vec<Column> {
        let column = |field: &Field| Column {
            name: field.name.clone(),
            ty: SqlType::of(&field.ty),
            nullable: field.nullable,
        };
        fields.iter().map(column).collect()
    }
}

/// Converts between two enums that have the same variants for the types without parts.
macro_rules! convert_simple {
    ($ty:expr, $from:ident => $to:ident, $($rest:tt)*) => {
        match $ty {
            $from::Null => $to::Null,
            $from::Boolean => $to::Boolean,
            $from::TinyInt => $to::TinyInt,
            $from::SmallInt => $to::SmallInt,
            $from::Int => $to::Int,
            $from::BigInt => $to::BigInt,
            $from::Float => $to::Float,
            $from::Double => $to::Double,
            $from::Decimal(precision, scale) => $to::Decimal(*precision, *scale),
            $from::Char(length) => $to::Char(*length),
            $from::Varchar(length) => $to::Varchar(*length),
            $from::Binary(length) => $to::Binary(*length),
            $from::Varbinary(length) => $to::Varbinary(*length),
            $from::Date => $to::Date,
            $from::Time(digits) => $to::Time(*digits),
            $from::Timestamp(digits) => $to::Timestamp(*digits),
            $from::TimestampLtz(digits) => $to::TimestampLtz(*digits),
            $from::IntervalMonths => $to::IntervalMonths,
            $from::IntervalMillis => $to::IntervalMillis,
            $from::Variant => $to::Variant,
            $($rest)*
        }
    };
}

impl SqlType {
    pub(super) fn of(ty: &DataType) -> SqlType {
        let inner = |ty: &DataType| Box::new(SqlType::of(ty));
        convert_simple!(ty, DataType => SqlType,
            DataType::Array(element) => SqlType::Array(inner(element)),
            DataType::Map(key, value) => SqlType::Map(inner(key), inner(value)),
            DataType::Multiset(element) => SqlType::Multiset(inner(element)),
            DataType::Row(fields) => SqlType::Row(Column::all(fields)),
        )
    }

    pub(super) fn data_type(&self) -> DataType {
        let field = |column: &Column| Field {
            nullable: column.nullable,
            ..Field::new(&column.name, column.ty.data_type())
        };
        convert_simple!(self, SqlType => DataType,
            SqlType::Array(element) => DataType::array(element.data_type()),
            SqlType::Map(key, value) => DataType::map(key.data_type(), value.data_type()),
            SqlType::Multiset(element) => DataType::Multiset(element.data_type().into()),
            SqlType::Row(columns) => DataType::Row(columns.iter().map(field).collect()),
        )
    }
}

impl fmt::Display for SqlType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.data_type().fmt(f)
    }
}

impl Cell {
    pub(super) fn of(value: &Value) -> Cell {
        match value {
            Value::Null => Cell::Null,
            Value::Bool(truth) => Cell::Bool(*truth),
            Value::Int(number) => Cell::Int(*number),
            Value::Float(number) => Cell::Float(*number),
            Value::Decimal(digits) => Cell::Decimal(*digits),
            Value::Timestamp(nanos) => Cell::Timestamp(*nanos),
            Value::Text(text) => Cell::Text(text.to_string()),
            Value::Bytes(bytes) => Cell::Bytes(bytes.to_vec()),
            Value::List(items) => Cell::List(items.iter().map(Cell::of).collect()),
            Value::Map(entries) => Cell::Map(
                entries.iter().map(|(key, value)| (Cell::of(key), Cell::of(value))).collect(),
            ),
        }
    }
}
