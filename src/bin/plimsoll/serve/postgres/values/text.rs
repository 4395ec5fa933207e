//! Values in Postgres's text format, with `DateStyle` ISO and `IntervalStyle` postgres.

use std::borrow::Cow;
use std::fmt::{Display, LowerExp, Write};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use plimsoll::{Cell, SqlType};

use super::{STRING, array_element, out_of_range};
use crate::serve::postgres::fault::{Fault, Result};

const MICROS_A_DAY: i128 = 86_400_000_000;

/// `zone` is that in which a TIMESTAMP_LTZ is shown.
pub fn show<'a>(cell: &'a Cell, ty: &SqlType, zone: &TimeZone) -> Result<Cow<'a, str>> {
    let text = match (cell, ty) {
        (Cell::Text(text), _) => return Ok(text.into()),
        (Cell::Null, _) => return Ok("NULL".into()),
        (Cell::Bool(truth), _) => return Ok(if *truth { "t" } else { "f" }.into()),
        (Cell::Int(days), SqlType::Date) => date(*days, "")?,
        (Cell::Int(millis), SqlType::Time(_)) => time(i128::from(*millis) * 1000),
        (Cell::Int(months), SqlType::IntervalMonths) => {
            format!("{} years {} mons", months / 12, months % 12)
        }
        (Cell::Int(millis), SqlType::IntervalMillis) => day_interval(i128::from(*millis) * 1000),
        (Cell::Int(number), _) => number.to_string(),
        (Cell::Float(number), SqlType::Float) => float(*number as f32),
        (Cell::Float(number), _) => float(*number),
        (Cell::Decimal(digits), SqlType::Decimal(_, scale)) => decimal(*digits, *scale),
        (Cell::Timestamp(nanos), SqlType::TimestampLtz(_)) => {
            instant(nanos.div_euclid(1000), zone)?
        }
        (Cell::Timestamp(nanos), _) => timestamp(nanos.div_euclid(1000), "")?,
        (Cell::Bytes(bytes), _) => format!("\\x{}", hex(bytes)),
        _ => match (cell, array_element(ty)) {
            (Cell::List(items), Some(element)) => array(items, element, zone)?,
            _ => json(cell, ty, zone)?,
        },
    };
    Ok(text.into())
}

pub fn hex(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(2 * bytes.len());
    for byte in bytes {
        let _ = write!(text, "{byte:02x}");
    }
    text
}

/// The shortest text that reads back as the same number.
pub fn float<F: Copy + Display + LowerExp + Into<f64>>(number: F) -> String {
    let size = number.into().abs();
    if size.is_infinite() {
        number.to_string().replace("inf", "Infinity")
    } else if size >= 1e15 || (size < 1e-4 && size > 0.0) {
        format!("{number:e}")
    } else {
        number.to_string()
    }
}

pub fn decimal(digits: i128, scale: u8) -> String {
    let scale = usize::from(scale);
    let mut text = format!("{:0width$}", digits.unsigned_abs(), width = scale + 1);
    if scale > 0 {
        text.insert(text.len() - scale, '.');
    }
    if digits < 0 {
        text.insert(0, '-');
    }
    text
}

/// `rest` comes between the date and its era.
pub fn date(days: i64, rest: &str) -> Result<String> {
    let since_1970 = jiff::Span::new().try_days(days).map_err(|_| out_of_range())?;
    let date = jiff::civil::date(1970, 1, 1).checked_add(since_1970).map_err(|_| out_of_range())?;
    // There is no year 0: the year before 1 is 1 BC.
    let (year, era) = if date.year() > 0 { (date.year(), "") } else { (1 - date.year(), " BC") };
    Ok(format!("{year:04}-{:02}-{:02}{rest}{era}", date.month(), date.day()))
}

pub fn time(micros: i128) -> String {
    let (seconds, fraction) = (micros / 1_000_000, micros % 1_000_000);
    let mut text = format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    if fraction > 0 {
        text.push_str(format!(".{fraction:06}").trim_end_matches('0'));
    }
    text
}

pub fn timestamp(micros: i128, offset: &str) -> Result<String> {
    let days = i64::try_from(micros.div_euclid(MICROS_A_DAY)).map_err(|_| out_of_range())?;
    date(days, &format!(" {}{offset}", time(micros.rem_euclid(MICROS_A_DAY))))
}

fn instant(micros: i128, zone: &TimeZone) -> Result<String> {
    // jiff's instants end a day before its dates do, and the offset at that end serves for the rest.
    let (first, last) = (Timestamp::MIN.as_second(), Timestamp::MAX.as_second());
    let second = micros.div_euclid(1_000_000).clamp(first.into(), last.into()) as i64;
    let instant = Timestamp::from_second(second).map_err(|_| out_of_range())?;
    let offset_micros = i128::from(zone.to_offset(instant).seconds()) * 1_000_000;
    let sign = if offset_micros < 0 { '-' } else { '+' };
    let offset = format!("{sign}{}", time(offset_micros.abs()));
    timestamp(micros + offset_micros, offset.trim_end_matches(":00"))
}

fn day_interval(micros: i128) -> String {
    let sign = if micros < 0 { "-" } else { "" };
    let (days, rest) = (micros.abs() / MICROS_A_DAY, time(micros.abs() % MICROS_A_DAY));
    if days == 0 { format!("{sign}{rest}") } else { format!("{sign}{days} days {sign}{rest}") }
}

fn array(items: &[Cell], element: &SqlType, zone: &TimeZone) -> Result<String> {
    let is_special = |c: char| c.is_whitespace() || matches!(c, '{' | '}' | ',' | '"' | '\\');
    let mut texts = Vec::with_capacity(items.len());
    for item in items {
        let text = show(item, element, zone)?;
        let looks_null = *item != Cell::Null && text.eq_ignore_ascii_case("NULL");
        if looks_null || text.is_empty() || text.contains(is_special) {
            texts.push(format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")).into());
        } else {
            texts.push(text);
        }
    }
    Ok(format!("{{{}}}", texts.join(",")))
}

/// A value that JSON has no type for is a string.
fn json(cell: &Cell, ty: &SqlType, zone: &TimeZone) -> Result<String> {
    let string = |text: &str| serde_json::Value::from(text).to_string();
    let mut parts = Vec::new();
    match (cell, ty) {
        (Cell::Null, _) => Ok("null".to_owned()),
        (Cell::Bool(truth), _) => Ok(truth.to_string()),
        (Cell::Text(json), SqlType::Variant) => Ok(json.clone()),
        (Cell::Float(number), _) if number.is_finite() => Ok(show(cell, ty, zone)?.into_owned()),
        (_, SqlType::TinyInt | SqlType::SmallInt | SqlType::Int | SqlType::BigInt)
        | (Cell::Decimal(_), SqlType::Decimal(..)) => Ok(show(cell, ty, zone)?.into_owned()),
        (Cell::List(items), SqlType::Array(element)) => {
            for item in items {
                parts.push(json(item, element, zone)?);
            }
            Ok(format!("[{}]", parts.join(",")))
        }
        (Cell::List(items), SqlType::Row(columns)) => {
            for (item, column) in items.iter().zip(columns) {
                parts.push(format!("{}:{}", string(&column.name), json(item, &column.ty, zone)?));
            }
            Ok(format!("{{{}}}", parts.join(",")))
        }
        (Cell::Map(entries), _) => {
            let (key_type, value_type) = match ty {
                SqlType::Map(key, value) => (&**key, &**value),
                SqlType::Multiset(element) => (&**element, &SqlType::Int),
                _ => (&STRING, &STRING),
            };
            for (key, value) in entries {
                let key = string(&show(key, key_type, zone)?);
                parts.push(format!("{key}:{}", json(value, value_type, zone)?));
            }
            Ok(format!("{{{}}}", parts.join(",")))
        }
        (
            Cell::Text(_) | Cell::Int(_) | Cell::Float(_) | Cell::Timestamp(_) | Cell::Bytes(_),
            _,
        ) => Ok(string(&show(cell, ty, zone)?)),
        _ => Err(Fault::unsupported(format!("Postgres has no form for a value of the type {ty}"))),
    }
}
