//! Values as text: the forms of `CAST(value AS STRING)`, and durations as options have them.

use std::fmt::Write;

use super::calendar::{self, Date, MILLIS_PER_DAY, NANOS_PER_MILLI};
use super::{DataType, Value, Zone, decimal};

pub(crate) fn show(value: &Value, ty: &DataType, zone: &Zone) -> String {
    let mut out = String::new();
    write(value, ty, zone, &mut out);
    out
}

pub(crate) fn write(value: &Value, ty: &DataType, zone: &Zone, out: &mut String) {
    let mut list = |brackets: [char; 2], count: usize, item: &dyn Fn(usize, &mut String)| {
        out.push(brackets[0]);
        for index in 0..count {
            out.push_str(if index > 0 { ", " } else { "" });
            item(index, out);
        }
        out.push(brackets[1]);
    };
    match (value, ty) {
        (Value::Null, _) => out.push_str("NULL"),
        (Value::Bool(b), _) => out.push_str(if *b { "TRUE" } else { "FALSE" }),
        (Value::Int(days), DataType::Date) => write_date(*days, out),
        (Value::Int(millis), DataType::Time(digits)) => write_millis(*millis, *digits, out),
        (Value::Int(months), DataType::IntervalMonths) => {
            let (sign, months) = (if *months < 0 { '-' } else { '+' }, months.unsigned_abs());
            let _ = write!(out, "{sign}{}-{:02}", months / 12, months % 12);
        }
        (Value::Int(millis), DataType::IntervalMillis) => {
            let sign = if *millis < 0 { '-' } else { '+' };
            let _ = write!(out, "{sign}{} ", (millis / MILLIS_PER_DAY).abs());
            write_millis((millis % MILLIS_PER_DAY).abs(), 3, out);
        }
        (Value::Int(n), _) => out.push_str(itoa::Buffer::new().format(*n)),
        (Value::Float(x), _) => write_float(*x, *ty == DataType::Float, out),
        (Value::Decimal(digits), _) => {
            decimal::write(*digits, ty.as_decimal().map_or(0, |(_, scale)| scale), out);
        }
        (Value::Timestamp(nanos), DataType::TimestampLtz(digits)) => {
            write_timestamp(zone.to_wall(*nanos), *digits, out);
        }
        (Value::Timestamp(nanos), _) => {
            write_timestamp(*nanos, if let DataType::Timestamp(n) = ty { *n } else { 9 }, out);
        }
        (Value::Text(text), _) => out.push_str(text),
        (Value::Bytes(bytes), _) => {
            out.push_str("x'");
            bytes.iter().for_each(|byte| _ = write!(out, "{byte:02x}"));
            out.push('\'');
        }
        (Value::List(values), DataType::Row(fields)) => {
            list(['(', ')'], values.len(), &|i, out| write(&values[i], &fields[i].ty, zone, out));
        }
        (Value::List(values), _) => {
            let element = if let DataType::Array(element) = ty { element } else { ty };
            list(['[', ']'], values.len(), &|i, out| write(&values[i], element, zone, out));
        }
        (Value::Map(entries), _) => {
            let (key, value) = ty.as_map().unwrap_or((ty, ty));
            list(['{', '}'], entries.len(), &|i, out| {
                write(&entries[i].0, key, zone, out);
                out.push('=');
                write(&entries[i].1, value, zone, out);
            });
        }
    }
}

pub(crate) fn write_padded(n: u64, width: usize, out: &mut String) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(n);
    out.extend(std::iter::repeat_n('0', width.saturating_sub(digits.len())));
    out.push_str(digits);
}

pub(crate) fn write_date(days: i64, out: &mut String) {
    let Date { year, month, day } = Date::from_days(days);
    out.push_str(if year < 0 { "-" } else { "" });
    write_padded(year.unsigned_abs(), 4, out);
    for part in [month, day] {
        out.push('-');
        write_padded(part.into(), 2, out);
    }
}

fn write_millis(millis_of_day: i64, digits: u8, out: &mut String) {
    write_time(millis_of_day * NANOS_PER_MILLI as i64, digits, out);
}

pub(crate) fn write_time(nanos_of_day: i64, digits: u8, out: &mut String) {
    let (seconds, nanos) =
        (nanos_of_day as u64 / 1_000_000_000, nanos_of_day as u64 % 1_000_000_000);
    write_padded(seconds / 3600, 2, out);
    for part in [seconds / 60 % 60, seconds % 60] {
        out.push(':');
        write_padded(part, 2, out);
    }
    if digits > 0 {
        out.push('.');
        write_padded(nanos / 10_u64.pow(9 - u32::from(digits)), digits.into(), out);
    }
}

pub(crate) fn write_timestamp(wall: i128, digits: u8, out: &mut String) {
    let (days, nanos) = calendar::split(wall);
    write_date(days, out);
    out.push(' ');
    write_time(nanos, digits, out);
}

/// As Java prints: plainly from 0.001 up to ten million, else with an exponent.
fn write_float(x: f64, single: bool, out: &mut String) {
    if x.is_infinite() {
        return out.push_str(if x < 0.0 { "-Infinity" } else { "Infinity" });
    }
    if x == 0.0 || x.is_nan() || (1e-3..1e7).contains(&x.abs()) {
        let _ = if single { write!(out, "{:?}", x as f32) } else { write!(out, "{x:?}") };
        return;
    }
    let text = if single { format!("{:E}", x as f32) } else { format!("{x:E}") };
    out.push_str(&if text.contains('.') { text } else { text.replace('E', ".0E") });
}
