//! Gives a value the same text, whether it comes from a query or from the binlog.

use encoding_rs::Encoding;
use mysql::Value;
use mysql::binlog::jsonb::{JsonContainer, JsonDom, JsonNumber, JsonScalar};
use mysql::binlog::value::BinlogValue;
use mysql::consts::ColumnType;
use serde_json::Value as Json;

use super::{name_of, numbers_of};
use crate::connectors::database::cells::{Cell, Cells};
use crate::connectors::database::schema::{DbColumn, Kind};
use crate::error::{Error, Result};
use crate::types::{calendar, text};

/// A date of zeros, which MySQL has for a missing one, is NULL.
pub(super) fn push(value: &Value, ty: ColumnType, cells: &mut Cells) {
    match *value {
        Value::NULL | Value::Date(0, 0, 0, ..) => cells.push(Cell::Null),
        Value::Bytes(ref bytes) if ty == ColumnType::MYSQL_TYPE_BIT => {
            cells.push_text(bytes.iter().fold(0, |bits: u64, &byte| bits << 8 | u64::from(byte)));
        }
        // A query pads a ZEROFILL decimal, and the binlog does not.
        Value::Bytes(ref bytes) if ty == ColumnType::MYSQL_TYPE_NEWDECIMAL => {
            let zeros = bytes.windows(2).take_while(|it| it[0] == b'0' && it[1] != b'.').count();
            cells.push(Cell::Bytes(&bytes[zeros..]));
        }
        Value::Bytes(ref bytes) => cells.push(Cell::Bytes(bytes)),
        Value::Int(number) => {
            cells.push(Cell::Bytes(itoa::Buffer::new().format(number).as_bytes()))
        }
        Value::UInt(number) => cells.push_text(number),
        Value::Float(number) => cells.push_text(number),
        Value::Double(number) => cells.push_text(number),
        Value::Date(year, month, day, ..) if ty == ColumnType::MYSQL_TYPE_DATE => {
            cells.push_text(format_args!("{year:04}-{month:02}-{day:02}"));
        }
        Value::Date(year, month, day, hour, minute, second, micros) => {
            let fraction = fraction(micros);
            cells.push_text(format_args!(
                "{year:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}{fraction}"
            ));
        }
        Value::Time(is_negative, days, hours, minute, second, micros) => {
            let (sign, hours) = (if is_negative { "-" } else { "" }, days * 24 + u32::from(hours));
            cells.push_text(format_args!(
                "{sign}{hours:02}:{minute:02}:{second:02}{}",
                fraction(micros)
            ));
        }
    }
}

fn fraction(micros: u32) -> String {
    if micros == 0 { String::new() } else { format!(".{micros:06}") }
}

/// How the binlog has the values of a column. It leaves out what the table's definition says.
pub(super) enum Logged {
    Plain(ColumnType),
    Unsigned {
        bits: u8,
    },
    /// A signed number of three bytes, which the driver gives without its sign.
    Medium,
    Year,
    /// In seconds since 1970.
    Timestamp,
    Text(&'static Encoding),
    /// Without the zeros at its end.
    Binary {
        length: usize,
    },
    /// The number of a label from 1, or a bit for each.
    Enum(Vec<String>),
    Set(Vec<String>),
}

impl Logged {
    pub fn of(column: &DbColumn) -> Result<Logged> {
        let DbColumn { name, type_name, representation: charset, kind, .. } = column;
        let refused = |what: &str| {
            Error::sql(format!(
                "the changes of column `{name}` cannot be captured, since it has {what}"
            ))
        };
        Ok(match (name_of(type_name), kind) {
            ("bit", _) => Logged::Plain(ColumnType::MYSQL_TYPE_BIT),
            ("date", _) => Logged::Plain(ColumnType::MYSQL_TYPE_DATE),
            ("year", _) => Logged::Year,
            ("timestamp", _) => Logged::Timestamp,
            ("binary", _) => Logged::Binary {
                length: numbers_of(type_name).first().copied().unwrap_or(1).into(),
            },
            // The server's catalog has `?` for any character of four bytes.
            ("enum" | "set", _) if charset == "utf8mb4" && type_name.contains('?') => {
                return Err(refused("a label with an emoji or a `?`").help("make it a VARCHAR"));
            }
            // The driver misreads the negative values of these two.
            _ if matches!(&type_name[..], "time(1)" | "time(2)") => {
                return Err(refused(&format!("the type {type_name}")).help("make it a TIME(3)"));
            }
            ("enum", _) => Logged::Enum(labels(type_name)),
            ("set", _) => Logged::Set(labels(type_name)),
            ("uuid" | "inet4" | "inet6", _) => {
                return Err(refused(&format!("the type {type_name}")));
            }
            (_, Kind::Integer { bits, is_unsigned: true }) => Logged::Unsigned { bits: *bits },
            ("mediumint", _) => Logged::Medium,
            (_, Kind::Text) if !charset.starts_with("utf8") && charset != "ascii" => {
                let label = match &charset[..] {
                    "ucs2" | "utf16" => "utf-16be",
                    "utf16le" => "utf-16le",
                    // The server maps some of its characters in a way of its own.
                    "sjis" => "",
                    "euckr" => "euc-kr",
                    "koi8r" => "koi8-r",
                    other => other,
                };
                Logged::Text(
                    Encoding::for_label(label.as_bytes())
                        .ok_or_else(|| refused(&format!("the charset {charset}")))?,
                )
            }
            _ => Logged::Plain(ColumnType::MYSQL_TYPE_NULL),
        })
    }

    pub fn push(&self, value: &BinlogValue, cells: &mut Cells) -> Result<()> {
        let value = match value {
            BinlogValue::Value(value) => value,
            BinlogValue::Jsonb(json) => {
                let json = json.clone().parse().map_err(|cause| {
                    Error::outside(format!("a JSON value cannot be read: {cause}")).lasting()
                })?;
                cells.push_text(json_text(&json));
                return Ok(());
            }
            BinlogValue::JsonDiff(_) => {
                return Err(Error::outside("the binlog has only a part of a JSON value")
                    .help("SET PERSIST binlog_row_value_options = ''")
                    .lasting());
            }
        };
        match (self, value) {
            (Logged::Unsigned { bits }, &Value::Int(number)) => {
                cells.push_text(number as u64 & u64::MAX >> (64 - bits))
            }
            (Logged::Medium, &Value::Int(number)) => cells.push_text(number << 40 >> 40),
            (Logged::Year, Value::Bytes(year)) if year == b"1900" => cells.push_text(0),
            (Logged::Timestamp, Value::Bytes(seconds)) => {
                push_timestamp(&String::from_utf8_lossy(seconds), cells)
            }
            (Logged::Timestamp, Value::Int(seconds)) => push_timestamp(&seconds.to_string(), cells),
            (Logged::Text(encoding), Value::Bytes(bytes)) => {
                cells.push_text(encoding.decode_without_bom_handling(bytes).0)
            }
            (Logged::Binary { length }, Value::Bytes(bytes)) => {
                let mut padded = bytes.clone();
                padded.resize(bytes.len().max(*length), 0);
                cells.push(Cell::Bytes(&padded));
            }
            (Logged::Enum(labels), &Value::Int(number)) => cells.push_text(
                labels.get((number as usize).wrapping_sub(1)).map_or("", String::as_str),
            ),
            (Logged::Set(labels), Value::Bytes(bits)) => {
                let is_set = |place: &usize| {
                    bits.get(place / 8).is_some_and(|byte| byte >> (place % 8) & 1 == 1)
                };
                cells.push_text(
                    Vec::from_iter(
                        (0..labels.len()).filter(is_set).map(|place| &labels[place][..]),
                    )
                    .join(","),
                );
            }
            (Logged::Plain(ty), _) => push(value, *ty, cells),
            _ => push(value, ColumnType::MYSQL_TYPE_NULL, cells),
        }
        Ok(())
    }
}

fn push_timestamp(seconds: &str, cells: &mut Cells) {
    let (whole, fraction) = seconds.split_at(seconds.find('.').unwrap_or(seconds.len()));
    // MariaDB counts on to the year 2106 in the same four bytes.
    match whole.parse::<i64>().unwrap_or(0) as u32 {
        0 => cells.push(Cell::Null),
        whole => {
            let mut time = String::new();
            text::write_timestamp(calendar::from_millis(i64::from(whole) * 1000), 0, &mut time);
            cells.push_text(time + fraction);
        }
    }
}

/// Of a type such as `enum('a','it''s')`.
fn labels(type_name: &str) -> Vec<String> {
    let (mut labels, mut chars) = (Vec::new(), type_name.chars().peekable());
    while chars.any(|next| next == '\'') {
        let mut label = String::new();
        while let Some(next) = chars.next() {
            match next {
                '\'' if chars.next_if_eq(&'\'').is_none() => break,
                '\\' => label.extend(chars.next().map(|escaped| match escaped {
                    'n' => '\n',
                    'r' => '\r',
                    '0' => '\0',
                    other => other,
                })),
                other => label.push(other),
            }
        }
        labels.push(label);
    }
    labels
}

/// As MySQL prints it: with spaces, and with the shorter keys first.
fn json_text(json: &JsonDom) -> String {
    let quoted = |text: &str| Json::from(text).to_string();
    match json {
        JsonDom::Container(JsonContainer::Array(elements)) => {
            format!("[{}]", Vec::from_iter(elements.iter().map(json_text)).join(", "))
        }
        JsonDom::Container(JsonContainer::Object(members)) => {
            let mut members: Vec<_> = members.iter().collect();
            members.sort_by_key(|(key, _)| (key.len(), *key));
            let member =
                |(key, value): (&String, _)| format!("{}: {}", quoted(key), json_text(value));
            format!("{{{}}}", Vec::from_iter(members.into_iter().map(member)).join(", "))
        }
        JsonDom::Scalar(JsonScalar::Number(JsonNumber::Decimal(number))) => number.to_string(),
        JsonDom::Scalar(JsonScalar::Number(JsonNumber::Double(number))) => {
            let has_fraction = number.fract() != 0.0;
            if *number != 0.0 && number.abs() < 1e-15 || number.abs() >= 1e15 && !has_fraction {
                format!("{number:e}")
            } else {
                format!("{number}{}", if has_fraction { "" } else { ".0" })
            }
        }
        JsonDom::Scalar(scalar) => Json::from(scalar.clone()).to_string(),
    }
}
