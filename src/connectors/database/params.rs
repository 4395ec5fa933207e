//! Values on their way to a database. They are never part of a statement's text.

use std::fmt::Write;

use serde::{Deserialize, Serialize};

use super::schema::{DbColumn, Kind};
use crate::types::{Batch, DataType, Value, Zone, text};

/// The most rows in one statement, and the most parameters, which all three databases take.
const MOST_ROWS: usize = 1024;
const MOST_PARAMS: usize = 32_000;

/// About the most bytes in one statement. MySQL bounds a packet, by default at 16 MB or more.
const MOST_BYTES: usize = 1 << 20;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) enum Param {
    Null,
    Int(i64),
    Float(f64),
    Text(String),
    Bytes(Vec<u8>),
}

impl From<&str> for Param {
    fn from(text: &str) -> Param {
        Param::Text(text.to_owned())
    }
}

impl Param {
    /// For a column of this `kind`. Every connection has its times in UTC.
    pub fn of(value: &Value, ty: &DataType, kind: &Kind, zone: &Zone) -> Param {
        match (value, ty, kind) {
            (Value::Null, ..) => Param::Null,
            (Value::Bool(truth), _, Kind::Text | Kind::Other) => Param::Text(truth.to_string()),
            (Value::Bool(truth), ..) => Param::Int((*truth).into()),
            (Value::Int(number), ..) if ty.is_integer() => Param::Int(*number),
            (Value::Float(number), DataType::Double, _)
            | (Value::Float(number), _, Kind::Float | Kind::Double) => Param::Float(*number),
            (Value::Bytes(bytes), ..) => Param::Bytes(bytes.to_vec()),
            (Value::Timestamp(wall), DataType::Timestamp(digits), Kind::Instant(_)) => {
                Param::Text(text::show(
                    &Value::Timestamp(zone.to_instant(*wall)),
                    &DataType::Timestamp(*digits),
                    zone,
                ))
            }
            (_, DataType::TimestampLtz(digits), Kind::Instant(_) | Kind::Any(_)) => {
                Param::Text(text::show(value, &DataType::Timestamp(*digits), zone))
            }
            (Value::List(values), DataType::Array(ty), Kind::Array(kind)) => {
                let element = |value| match Param::of(value, ty, kind, zone).postgres_text() {
                    Some(text) => {
                        format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
                    }
                    None => "NULL".to_owned(),
                };
                Param::Text(format!("{{{}}}", Vec::from_iter(values.iter().map(element)).join(",")))
            }
            _ => Param::Text(text::show(value, ty, zone)),
        }
    }

    /// None for NULL.
    pub fn postgres_text(&self) -> Option<String> {
        Some(match self {
            Param::Null => return None,
            Param::Int(number) => number.to_string(),
            Param::Float(number) => number.to_string(),
            Param::Text(text) => text.clone(),
            Param::Bytes(bytes) => {
                let mut text = "\\x".to_owned();
                bytes.iter().for_each(|byte| _ = write!(text, "{byte:02x}"));
                text
            }
        })
    }

    /// Whether a value of the column could be equal to it. A server refuses to compare the two otherwise.
    pub fn is_possible_in(&self, column: &DbColumn) -> bool {
        let kind = &column.kind;
        match (self, kind) {
            (Param::Null, _) => false,
            (Param::Int(number), Kind::Integer { bits, is_unsigned: false }) => {
                matches!(number >> (bits - 1), 0 | -1)
            }
            (Param::Text(text), Kind::Uuid) => {
                let is_right = |(place, byte): (usize, u8)| {
                    if [8, 13, 18, 23].contains(&place) {
                        byte == b'-'
                    } else {
                        byte.is_ascii_hexdigit()
                    }
                };
                text.len() == 36 && text.bytes().enumerate().all(is_right)
            }
            (Param::Text(_), Kind::Any(_)) => true,
            (Param::Text(text), _) => match &column.representation[..] {
                "utf8mb4" => true,
                "utf8mb3" | "utf8" | "ucs2" => text.chars().all(|c| c.len_utf8() < 4),
                "ascii" => text.is_ascii(),
                other => match encoding_rs::Encoding::for_label(other.as_bytes()) {
                    Some(charset) => !charset.encode(text).2,
                    None => !text.contains('\0'),
                },
            },
            _ => true,
        }
    }

    fn size(&self) -> usize {
        match self {
            Param::Text(text) => text.len(),
            Param::Bytes(bytes) => bytes.len(),
            _ => size_of::<i64>(),
        }
    }
}

/// The values of `rows`, row after row. `kinds` has one for each column.
pub(super) fn of_rows(rows: &Batch, kinds: &[Kind], zone: &Zone) -> Vec<Param> {
    let mut params = Vec::with_capacity(rows.len * kinds.len());
    for row in 0..rows.len {
        for (column, kind) in rows.columns.iter().zip(kinds) {
            params.push(Param::of(&column.value(row), &column.ty, kind, zone));
        }
    }
    params
}

/// Cuts rows of `width` parameters into those of single statements. Each has a power of two of rows, so that few
/// statements need to be prepared.
pub(super) fn statements(mut params: &[Param], width: usize) -> Vec<&[Param]> {
    let mut statements = Vec::new();
    while !params.is_empty() {
        let mut rows =
            1 << (params.len() / width).min(MOST_ROWS).min(MOST_PARAMS / width).max(1).ilog2();
        while rows > 1 && params[..rows * width].iter().map(Param::size).sum::<usize>() > MOST_BYTES
        {
            rows /= 2;
        }
        let (first, rest) = params.split_at(rows * width);
        statements.push(first);
        params = rest;
    }
    statements
}
