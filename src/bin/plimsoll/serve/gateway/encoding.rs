//! Rows in the JSON of Flink's gateway.

use std::fmt::Write;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::TimeZone;
use plimsoll::{Cell, Change, ChangeKind, Column, SqlType};
use serde_json::{Value as Json, json};

use super::fault::Fault;
use super::types::logical_type;

/// Flink's JDBC driver reads a JSON number as a double, which keeps a decimal whose digits are below this.
const EXACT_IN_A_DOUBLE: u128 = 10_u128.pow(15);

const NANOS_PER_SECOND: i128 = 1_000_000_000;
const SECONDS_PER_DAY: i128 = 86_400;

#[derive(Clone, Copy)]
pub enum RowFormat {
    /// Each value has its nearest type in JSON.
    Json,
    /// Each value is a string.
    PlainText,
    /// Not Flink's: the only field is a string with the row as `--format json` prints it.
    ObjectText,
}

impl RowFormat {
    pub fn named(name: &str) -> Result<RowFormat, Fault> {
        for format in [RowFormat::Json, RowFormat::PlainText, RowFormat::ObjectText] {
            if format.name().eq_ignore_ascii_case(name) {
                return Ok(format);
            }
        }
        Err(Fault::bad_request("`rowFormat` is JSON, PLAIN_TEXT or OBJECT_TEXT"))
    }

    pub fn name(self) -> &'static str {
        match self {
            RowFormat::Json => "JSON",
            RowFormat::PlainText => "PLAIN_TEXT",
            RowFormat::ObjectText => "OBJECT_TEXT",
        }
    }
}

/// A row of a result.
pub enum Record {
    Change(Change),
    /// The only field of a row that no query has made, such as a plan.
    Text(String),
}

impl Record {
    pub fn kind(&self) -> ChangeKind {
        match self {
            Record::Change(change) => change.kind,
            Record::Text(_) => ChangeKind::Insert,
        }
    }
}

pub struct Encoder {
    columns: Json,
    types: Vec<SqlType>,
    zone: TimeZone,
}

impl Encoder {
    /// Without columns, the job is an `EXPLAIN ANALYZE`. `zone` is the session's, as a name or as in `GMT+02:00`.
    pub fn new(columns: Option<Vec<Column>>, zone: &str) -> Encoder {
        let Some(columns) = columns else { return Encoder::of_text("result") };
        let described =
            columns.iter().map(|column| describe(&column.name, &column.ty, column.nullable));
        Encoder {
            columns: described.collect(),
            types: columns.into_iter().map(|column| column.ty).collect(),
            zone: DateTimeParser::new()
                .parse_time_zone(zone.trim_start_matches("GMT"))
                .unwrap_or_else(|_| TimeZone::system()),
        }
    }

    /// For rows of [`Record::Text`].
    pub fn of_text(name: &str) -> Encoder {
        let string = SqlType::Varchar(i32::MAX.unsigned_abs());
        let columns = json!([describe(name, &string, true)]);
        Encoder { columns, types: vec![string], zone: TimeZone::UTC }
    }

    pub fn columns(&self) -> &Json {
        &self.columns
    }

    /// Appends an element to the inside of a JSON array.
    pub fn append(&self, record: &Record, format: RowFormat, out: &mut String) {
        let kind = match record.kind() {
            ChangeKind::UpdateBefore => "UPDATE_BEFORE",
            ChangeKind::UpdateAfter => "UPDATE_AFTER",
            ChangeKind::Delete => "DELETE",
            _ => "INSERT",
        };
        if !out.is_empty() {
            out.push(',');
        }
        out.extend([r#"{"kind":""#, kind, r#"","fields":["#]);
        let row = match record {
            Record::Change(change) => &change.row,
            Record::Text(text) => {
                write_string(text, out);
                return out.push_str("]}");
            }
        };
        match format {
            RowFormat::Json => {
                for (cell, ty) in row.cells().iter().zip(&self.types) {
                    separate(out);
                    self.write_value(cell, ty, out);
                }
            }
            RowFormat::PlainText => {
                for text in row.texts() {
                    separate(out);
                    let _ = write!(out, "{}", json!(text));
                }
            }
            RowFormat::ObjectText => {
                let mut object = String::new();
                row.write_json(&mut object);
                write_string(&object, out);
            }
        }
        out.push(']');
        let sort_key = row.sort_key();
        if !sort_key.is_empty() {
            // In hex, the keys compare as text as they do as bytes.
            out.push_str(r#","sortKey":""#);
            for byte in sort_key {
                let _ = write!(out, "{byte:02x}");
            }
            out.push('"');
        }
        out.push('}');
    }

    fn write_value(&self, cell: &Cell, ty: &SqlType, out: &mut String) {
        match (cell, ty) {
            (Cell::Null, _) => out.push_str("null"),
            (Cell::List(elements), SqlType::Array(element_type)) => {
                out.push('[');
                for element in elements {
                    separate(out);
                    self.write_value(element, element_type, out);
                }
                out.push(']');
            }
            (Cell::List(values), SqlType::Row(fields)) => {
                out.push('{');
                for (value, field) in values.iter().zip(fields) {
                    write_key(&field.name, out);
                    self.write_value(value, &field.ty, out);
                }
                out.push('}');
            }
            (Cell::Map(entries), SqlType::Map(key_type, value_type)) => {
                self.write_map(entries, key_type, value_type, out);
            }
            (Cell::Map(counts), SqlType::Multiset(element_type)) => {
                self.write_map(counts, element_type, &SqlType::Int, out);
            }
            (Cell::Text(json), SqlType::Variant) => out.push_str(json),
            (Cell::Text(text), _) => write_string(text, out),
            (Cell::Bytes(bytes), _) => write_string(&BASE64_STANDARD.encode(bytes), out),
            (Cell::Bool(truth), _) => _ = write!(out, "{truth}"),
            (Cell::Int(days), SqlType::Date) => _ = write!(out, "\"{}\"", date(i128::from(*days))),
            (Cell::Int(millis), SqlType::Time(_)) => {
                let _ = write!(out, "\"{}\"", time_of_day(i128::from(*millis) * 1_000_000));
            }
            (Cell::Int(number), _) => _ = write!(out, "{number}"),
            (Cell::Float(number), _) => write_float(*number, ty, out),
            (Cell::Decimal(digits), SqlType::Decimal(_, scale)) => {
                write_decimal(*digits, *scale, out)
            }
            // Flink gives the session's wall clock and still writes a Z, and its JDBC driver counts on both.
            (Cell::Timestamp(nanos), SqlType::TimestampLtz(_)) => {
                let _ = write!(out, "\"{}Z\"", date_and_time(self.wall_clock(*nanos)));
            }
            (Cell::Timestamp(nanos), _) => _ = write!(out, "\"{}\"", date_and_time(*nanos)),
            _ => write_string(&format!("{cell:?}"), out),
        }
    }

    /// A key that is no string becomes one that holds its JSON.
    fn write_map(
        &self,
        entries: &[(Cell, Cell)],
        key_type: &SqlType,
        value_type: &SqlType,
        out: &mut String,
    ) {
        out.push('{');
        for (key, value) in entries {
            let mut json = String::new();
            self.write_value(key, key_type, &mut json);
            write_key(&serde_json::from_str::<String>(&json).unwrap_or(json), out);
            self.write_value(value, value_type, out);
        }
        out.push('}');
    }

    fn wall_clock(&self, nanos: i128) -> i128 {
        // Beyond the years that the rules of zones reach, the nearest offset holds.
        let edge = if nanos < 0 { Timestamp::MIN } else { Timestamp::MAX };
        let instant = Timestamp::from_nanosecond(nanos).unwrap_or(edge);
        nanos + i128::from(self.zone.to_offset(instant).seconds()) * NANOS_PER_SECOND
    }
}

/// Puts a comma before any element of an array or member of an object but the first.
fn separate(out: &mut String) {
    if !out.ends_with(['[', '{']) {
        out.push(',');
    }
}

fn write_key(name: &str, out: &mut String) {
    separate(out);
    write_string(name, out);
    out.push(':');
}

fn write_string(text: &str, out: &mut String) {
    let _ = write!(out, "{}", json!(text));
}

fn write_float(number: f64, ty: &SqlType, out: &mut String) {
    if number.is_nan() {
        write_string("NaN", out);
    } else if number.is_infinite() {
        write_string(if number > 0.0 { "Infinity" } else { "-Infinity" }, out);
    } else if *ty == SqlType::Float {
        let _ = write!(out, "{:?}", number as f32);
    } else {
        let _ = write!(out, "{number:?}");
    }
}

fn write_decimal(digits: i128, scale: u8, out: &mut String) {
    let (magnitude, scale) = (digits.unsigned_abs(), usize::from(scale));
    let mut text = format!("{magnitude:0width$}", width = scale + 1);
    if scale > 0 {
        text.insert(text.len() - scale, '.');
    }
    if digits < 0 {
        text.insert(0, '-');
    }
    if magnitude < EXACT_IN_A_DOUBLE { out.push_str(&text) } else { write_string(&text, out) }
}

fn date_and_time(nanos: i128) -> String {
    let day = SECONDS_PER_DAY * NANOS_PER_SECOND;
    format!("{}T{}", date(nanos.div_euclid(day)), time_of_day(nanos.rem_euclid(day)))
}

/// As Java writes it, with a sign before a year outside 0 to 9999.
fn date(days: i128) -> String {
    // jiff's years end with 9999, but the calendar repeats itself every 400 years.
    const DAYS_PER_CYCLE: i128 = 146_097;
    let seconds = days.rem_euclid(DAYS_PER_CYCLE) * SECONDS_PER_DAY;
    let instant = Timestamp::from_second(seconds as i64).expect("it is within 400 years of 1970");
    let date = TimeZone::UTC.to_datetime(instant);
    let year = i128::from(date.year()) + 400 * days.div_euclid(DAYS_PER_CYCLE);
    let year =
        if (0..=9999).contains(&year) { format!("{year:04}") } else { format!("{year:+05}") };
    format!("{year}-{:02}-{:02}", date.month(), date.day())
}

fn time_of_day(nanos: i128) -> String {
    let (seconds, fraction) = (nanos / NANOS_PER_SECOND, nanos % NANOS_PER_SECOND);
    let time = format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    match fraction {
        0 => time,
        _ => format!("{time}.{fraction:09}").trim_end_matches('0').to_owned(),
    }
}

fn describe(name: &str, ty: &SqlType, nullable: bool) -> Json {
    json!({ "name": name, "logicalType": logical_type(ty, nullable), "comment": null })
}
