//! Flink's types as Postgres's, and values in Postgres's two formats.

pub mod binary;
pub mod parameter;
pub mod text;

use plimsoll::{Column, SqlType};

use super::fault::{Fault, Result, code};

pub const STRING: SqlType = SqlType::Varchar(i32::MAX as u32);

/// In place of the OID of a parameter's type, when the client leaves that to the server.
pub const UNDECLARED: u32 = 0;

/// The binary format counts from 2000, and the library from 1970.
const DAYS_TO_2000: i64 = 10_957;
const MICROS_TO_2000: i128 = DAYS_TO_2000 as i128 * 86_400_000_000;

/// The longest CHAR or VARCHAR that Postgres has. A longer one is `text`.
const LONGEST_VARCHAR: u32 = 10 << 20;

/// A column as the client sees it.
#[derive(Clone)]
pub struct Field {
    pub name: String,
    pub ty: SqlType,
}

impl Field {
    pub fn text(name: &str) -> Field {
        Field { name: name.to_owned(), ty: STRING }
    }
}

impl From<Column> for Field {
    fn from(column: Column) -> Field {
        Field { name: column.name, ty: column.ty }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct PgType {
    /// As `pg_type` has it. For an array, that of its elements.
    pub short_name: &'static str,
    pub oid: u32,
    /// The OID of an array of it.
    array_oid: u32,
    /// In bytes, or -1 if that varies.
    pub size: i16,
    /// Likewise as SQL writes it.
    name: &'static str,
}

const fn pg_type(
    short_name: &'static str,
    oid: u32,
    array_oid: u32,
    size: i16,
    name: &'static str,
) -> PgType {
    PgType { short_name, oid, array_oid, size, name }
}

const BOOL: PgType = pg_type("bool", 16, 1000, 1, "boolean");
const BYTEA: PgType = pg_type("bytea", 17, 1001, -1, "bytea");
const INT8: PgType = pg_type("int8", 20, 1016, 8, "bigint");
const INT2: PgType = pg_type("int2", 21, 1005, 2, "smallint");
const INT4: PgType = pg_type("int4", 23, 1007, 4, "integer");
const TEXT: PgType = pg_type("text", 25, 1009, -1, "text");
const JSON: PgType = pg_type("json", 114, 199, -1, "json");
const FLOAT4: PgType = pg_type("float4", 700, 1021, 4, "real");
const FLOAT8: PgType = pg_type("float8", 701, 1022, 8, "double precision");
const BPCHAR: PgType = pg_type("bpchar", 1042, 1014, -1, "character");
const VARCHAR: PgType = pg_type("varchar", 1043, 1015, -1, "character varying");
const DATE: PgType = pg_type("date", 1082, 1182, 4, "date");
const TIME: PgType = pg_type("time", 1083, 1183, 8, "time without time zone");
const TIMESTAMP: PgType = pg_type("timestamp", 1114, 1115, 8, "timestamp without time zone");
const TIMESTAMPTZ: PgType = pg_type("timestamptz", 1184, 1185, 8, "timestamp with time zone");
const INTERVAL: PgType = pg_type("interval", 1186, 1187, 16, "interval");
const NUMERIC: PgType = pg_type("numeric", 1700, 1231, -1, "numeric");
const UUID: PgType = pg_type("uuid", 2950, 2951, 16, "uuid");

/// All that a result may have, but for arrays.
pub const RESULT_TYPES: &[PgType] = &[
    BOOL,
    BYTEA,
    INT8,
    INT2,
    INT4,
    TEXT,
    JSON,
    FLOAT4,
    FLOAT8,
    BPCHAR,
    VARCHAR,
    DATE,
    TIME,
    TIMESTAMP,
    TIMESTAMPTZ,
    INTERVAL,
    NUMERIC,
];

impl PgType {
    pub fn of(ty: &SqlType) -> PgType {
        match ty {
            SqlType::Boolean => BOOL,
            SqlType::TinyInt | SqlType::SmallInt => INT2,
            SqlType::Int => INT4,
            SqlType::BigInt => INT8,
            SqlType::Float => FLOAT4,
            SqlType::Double => FLOAT8,
            SqlType::Decimal(..) => NUMERIC,
            SqlType::Char(1..=LONGEST_VARCHAR) => BPCHAR,
            SqlType::Varchar(1..=LONGEST_VARCHAR) => VARCHAR,
            SqlType::Null | SqlType::Char(_) | SqlType::Varchar(_) => TEXT,
            SqlType::Binary(_) | SqlType::Varbinary(_) => BYTEA,
            SqlType::Date => DATE,
            SqlType::Time(_) => TIME,
            SqlType::Timestamp(_) => TIMESTAMP,
            SqlType::TimestampLtz(_) => TIMESTAMPTZ,
            SqlType::IntervalMonths | SqlType::IntervalMillis => INTERVAL,
            _ => match array_element(ty).map(PgType::of) {
                Some(element) => PgType { oid: element.array_oid, size: -1, ..element },
                None => JSON,
            },
        }
    }
}

/// The type of its elements, if Postgres has such an array. Its arrays of arrays must be rectangular, so those are JSON.
fn array_element(ty: &SqlType) -> Option<&SqlType> {
    let SqlType::Array(element) = ty else { return None };
    let is_nested = matches!(**element, SqlType::Array(_)) || PgType::of(element) == JSON;
    if is_nested { None } else { Some(element) }
}

/// The length or the precision of a type, packed as Postgres does. It is -1 if there is none.
pub fn modifier(ty: &SqlType) -> i32 {
    // Postgres counts the four bytes of a value's header.
    const HEADER: i32 = 4;
    match *ty {
        SqlType::Char(length @ 1..=LONGEST_VARCHAR)
        | SqlType::Varchar(length @ 1..=LONGEST_VARCHAR) => length as i32 + HEADER,
        SqlType::Decimal(precision, scale) => {
            (i32::from(precision) << 16) + i32::from(scale) + HEADER
        }
        SqlType::Time(digits) | SqlType::Timestamp(digits) | SqlType::TimestampLtz(digits) => {
            i32::from(digits.min(6))
        }
        _ => -1,
    }
}

/// Such as `numeric`, as the information schema has it.
pub fn bare_name(ty: &SqlType) -> &'static str {
    if array_element(ty).is_some() { "ARRAY" } else { PgType::of(ty).name }
}

/// Such as `numeric(5,2)` or `timestamp(3) with time zone`.
pub fn full_name(ty: &SqlType) -> String {
    if let Some(element) = array_element(ty) {
        return format!("{}[]", full_name(element));
    }
    let name = PgType::of(ty).name;
    match ty {
        _ if modifier(ty) < 0 => name.to_owned(),
        SqlType::Char(length) | SqlType::Varchar(length) => format!("{name}({length})"),
        SqlType::Decimal(precision, scale) => format!("{name}({precision},{scale})"),
        _ => name.replacen(' ', &format!("({}) ", modifier(ty)), 1),
    }
}

/// Which values are binary and which are text: no code means all text, and one code is for all.
#[derive(Default)]
pub struct Formats(Vec<i16>);

impl Formats {
    pub fn new(codes: Vec<i16>) -> Result<Formats> {
        if codes.iter().any(|code| !matches!(code, 0 | 1)) {
            return Err(Fault::new(
                code::PROTOCOL_VIOLATION,
                "a format is 0 for text or 1 for binary",
            ));
        }
        Ok(Formats(codes))
    }

    pub fn check(&self, values: usize) -> Result<()> {
        if self.0.len() > 1 && self.0.len() != values {
            let message = format!("there are {} formats for {values} values", self.0.len());
            return Err(Fault::new(code::PROTOCOL_VIOLATION, message));
        }
        Ok(())
    }

    pub fn is_binary(&self, index: usize) -> bool {
        self.0.get(index).or(self.0.first()) == Some(&1)
    }
}

fn out_of_range() -> Fault {
    Fault::new(code::DATETIME_OVERFLOW, "a date or a time is out of range")
}
