//! Writing JSON as Flink's functions do: without spaces, and with the keys of objects sorted.

use std::collections::BTreeMap;
use std::fmt::Write;

use base64::Engine;

use crate::types::{DataType, Value, Zone, calendar, parse, text};

/// Appends a SQL value as JSON. An instant is written in UTC, unless it is the key of a map.
pub(crate) fn write_json(value: &Value, ty: &DataType, zone: &Zone, out: &mut String) {
    let nested =
        |(value, ty): (&Value, &DataType), out: &mut String| write_json(value, ty, zone, out);
    match (value, ty) {
        (Value::Null, _) => out.push_str("null"),
        (Value::Bool(truth), _) => out.push_str(if *truth { "true" } else { "false" }),
        (Value::Text(json), DataType::Variant) => out.push_str(json),
        (Value::Text(text), _) => write_string(text, out),
        (Value::Bytes(bytes), _) => {
            write_string(&base64::prelude::BASE64_STANDARD.encode(bytes), out)
        }
        (Value::Timestamp(nanos), _) => {
            let (days, nanos) = calendar::split(*nanos);
            let mut time = String::new();
            text::write_time(nanos, 9, &mut time);
            out.push('"');
            text::write_date(days, out);
            out.extend(["T", time.trim_end_matches('0').trim_end_matches('.')]);
            out.push_str(if matches!(ty, DataType::TimestampLtz(_)) { "Z\"" } else { "\"" });
        }
        (Value::List(values), DataType::Row(fields)) => {
            let members =
                fields.iter().zip(values.iter()).map(|(x, value)| (&x.name, (value, &x.ty)));
            write_object(members, nested, out);
        }
        (Value::List(values), DataType::Array(element)) => {
            write_array(values.iter().map(|value| (value, &**element)), nested, out);
        }
        (Value::Map(entries), _) => {
            let (keys, values) = ty.as_map().unwrap_or((ty, ty));
            let members =
                entries.iter().map(|(key, value)| (text::show(key, keys, zone), (value, values)));
            write_object(members, nested, out);
        }
        _ if ty.is_numeric() && value.float().is_finite() => {
            write_number(&text::show(value, ty, zone), out)
        }
        _ => write_string(&text::show(value, ty, zone), out),
    }
}

pub(super) fn write_array<T>(
    elements: impl IntoIterator<Item = T>,
    write: impl Fn(T, &mut String),
    out: &mut String,
) {
    out.push('[');
    for (index, element) in elements.into_iter().enumerate() {
        out.extend((index > 0).then_some(','));
        write(element, out);
    }
    out.push(']');
}

/// Of two members with one key, the later counts.
pub(super) fn write_object<K: AsRef<str> + Ord, T>(
    members: impl IntoIterator<Item = (K, T)>,
    write: impl Fn(T, &mut String),
    out: &mut String,
) {
    let mut sorted = BTreeMap::new();
    sorted.extend(members);
    out.push('{');
    for (index, (key, value)) in sorted.into_iter().enumerate() {
        out.extend((index > 0).then_some(','));
        write_string(key.as_ref(), out);
        out.push(':');
        write(value, out);
    }
    out.push('}');
}

/// The letter that stands for a character after a backslash.
pub(super) fn short_escape(c: char) -> Option<char> {
    Some(match c {
        '"' | '\\' => c,
        '\u{8}' => 'b',
        '\u{c}' => 'f',
        '\n' => 'n',
        '\r' => 'r',
        '\t' => 't',
        _ => return None,
    })
}

pub(super) fn write_string(text: &str, out: &mut String) {
    out.push('"');
    for c in text.chars() {
        match short_escape(c) {
            Some(letter) => out.extend(['\\', letter]),
            None if c < ' ' => _ = write!(out, "\\u{:04X}", c as u32),
            None => out.push(c),
        }
    }
    out.push('"');
}

/// Writes a number as Java's `BigDecimal` does. Its digits stay; it has an exponent if its last
/// digit is left of the units, or its first is more than six places right of them.
pub(super) fn write_number(number: &str, out: &mut String) {
    let (negative, magnitude) = parse::sign(number);
    let (mantissa, exponent) = magnitude.split_once(['e', 'E']).unwrap_or((magnitude, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let plain = mantissa.len() == magnitude.len() && !magnitude.starts_with("0.000000");
    let exponent = match exponent.parse::<i32>() {
        Ok(exponent) if !plain => exponent,
        _ => return out.push_str(number),
    };
    let all = [whole, fraction].concat();
    let digits = Some(all.trim_start_matches('0')).filter(|x| !x.is_empty()).unwrap_or("0");
    let scale = fraction.len() as i64 - i64::from(exponent);
    let first_place = digits.len() as i64 - 1 - scale;
    let point = |rest: &str| if rest.is_empty() { "" } else { "." };
    out.extend(negative.then_some('-'));
    if scale < 0 || first_place < -6 {
        let (first, rest) = digits.split_at(1);
        let _ = write!(out, "{first}{}{rest}E{first_place:+}", point(rest));
    } else if first_place < 0 {
        out.extend(["0.", &"00000"[..(-first_place - 1) as usize], digits]);
    } else {
        let (whole, rest) = digits.split_at(first_place as usize + 1);
        out.extend([whole, point(rest), rest]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_written_as_big_decimals() {
        for (number, expected) in [
            ("1.50", "1.50"),
            ("1e2", "1E+2"),
            ("-2.5E10", "-2.5E+10"),
            ("1.0E-4", "0.00010"),
            ("0.000001", "0.000001"),
            ("0.00000012", "1.2E-7"),
            ("1.2345E2", "123.45"),
            ("1e99999999999", "1e99999999999"),
        ] {
            let mut out = String::new();
            write_number(number, &mut out);
            assert_eq!(out, expected);
        }
    }
}
