//! Parameters in either format, as the text from which the library's CAST makes their values.

use bytes::Buf;
use plimsoll::{Cell, Parameter, SqlType};

use super::binary::NEGATIVE_NUMERIC;
use super::{
    BOOL, BPCHAR, BYTEA, DATE, DAYS_TO_2000, FLOAT4, FLOAT8, INT2, INT4, INT8, JSON,
    MICROS_TO_2000, NUMERIC, PgType, STRING, TEXT, TIME, TIMESTAMP, TIMESTAMPTZ, UNDECLARED, UUID,
    VARCHAR, text,
};
use crate::serve::postgres::fault::{Fault, Result, code};

/// The OID of `unknown`, which some clients give in place of none.
const UNKNOWN: u32 = 705;

/// The most digits of a DECIMAL.
const PRECISION: usize = 38;

/// The types that a parameter can have, each with the library's type for it.
static TYPES: [(PgType, SqlType); 17] = [
    (BOOL, SqlType::Boolean),
    (INT2, SqlType::SmallInt),
    (INT4, SqlType::Int),
    (INT8, SqlType::BigInt),
    (FLOAT4, SqlType::Float),
    (FLOAT8, SqlType::Double),
    (NUMERIC, SqlType::Decimal(38, 18)),
    (TEXT, STRING),
    (VARCHAR, STRING),
    (BPCHAR, STRING),
    (JSON, STRING),
    (UUID, STRING),
    (BYTEA, SqlType::Varbinary(i32::MAX as u32)),
    (DATE, SqlType::Date),
    (TIME, SqlType::Time(3)),
    (TIMESTAMP, SqlType::Timestamp(6)),
    (TIMESTAMPTZ, SqlType::TimestampLtz(6)),
];

fn find(oid: u32) -> Option<&'static (PgType, SqlType)> {
    TYPES.iter().find(|(ty, _)| ty.oid == oid)
}

/// Whether the client has left the type to the server.
pub fn is_open(oid: u32) -> bool {
    oid == UNDECLARED || oid == UNKNOWN
}

/// Whether it takes the type to read this value. Finding that costs a plan, which plain text is spared.
pub fn needs_type(bytes: Option<&[u8]>, is_binary: bool) -> bool {
    let Some(bytes) = bytes else { return false };
    let has_offset = str::from_utf8(bytes).is_ok_and(|text| split_offset(text).is_some());
    is_binary || has_offset || bytes.starts_with(b"\\x")
}

pub fn null(oid: u32) -> Parameter {
    Parameter { value: Cell::Null, ty: find(oid).map(|(_, ty)| ty.clone()) }
}

/// `index` counts from 0. No bytes are NULL.
pub fn read(index: usize, bytes: Option<&[u8]>, oid: u32, is_binary: bool) -> Result<Parameter> {
    let Some(bytes) = bytes else { return Ok(null(oid)) };
    let (pg_type, mut ty) = match find(oid) {
        Some((pg_type, ty)) => (*pg_type, Some(ty.clone())),
        None if is_open(oid) => (TEXT, None),
        None => {
            let message =
                format!("the parameter ${} cannot have the type with OID {oid}", index + 1);
            return Err(Fault::unsupported(message)
                .hint("give a boolean, a number, a text, bytes, a date, a time or a timestamp"));
        }
    };
    let invalid = || {
        let message = format!("the parameter ${} is no valid {}", index + 1, pg_type.name);
        Fault::new(code::INVALID_VALUE, message)
    };
    if pg_type == BYTEA {
        let bytes = if is_binary { bytes.to_vec() } else { unhex(bytes).ok_or_else(invalid)? };
        return Ok(Parameter { value: Cell::Bytes(bytes), ty });
    }
    let text = if is_binary { from_binary(bytes, pg_type) } else { from_text(bytes, pg_type) };
    let text = text.ok_or_else(invalid)?;
    if pg_type == NUMERIC {
        ty = Some(decimal_type(&text).ok_or_else(invalid)?);
    }
    Ok(Parameter { value: Cell::Text(text), ty })
}

fn from_text(bytes: &[u8], ty: PgType) -> Option<String> {
    let text = str::from_utf8(bytes).ok()?;
    Some(match (ty, split_offset(text)) {
        // pgjdbc adds its offset to every date and time, and Postgres drops it where the type has none.
        (DATE | TIME | TIMESTAMP, Some((local, _))) => local.to_owned(),
        (TIMESTAMPTZ, Some((local, hours))) if hours.len() == 3 => format!("{local}{hours}:00"),
        // Python writes `inf` and `nan`, which CAST does not read.
        (FLOAT4 | FLOAT8, _) => text::float(text.trim().parse::<f64>().ok()?),
        // psycopg leaves out the hyphens.
        (UUID, _) => {
            from_binary(&unhex(format!("\\x{}", text.replace('-', "")).as_bytes())?, UUID)?
        }
        _ => text.to_owned(),
    })
}

/// Parts a date or a time from the `+01` or `-03:30` after it.
fn split_offset(text: &str) -> Option<(&str, &str)> {
    let (local, offset) = text.split_at(text.rfind(['+', '-'])?);
    let is_offset =
        offset.len() >= 3 && offset[1..].bytes().all(|byte| matches!(byte, b'0'..=b'9' | b':'));
    // Otherwise the last `-` is that before the day of a date.
    let follows_whole_value = local.contains(':') || local.ends_with(' ');
    let is_temporal = local.starts_with(|c: char| c.is_ascii_digit());
    (is_offset && follows_whole_value && is_temporal).then_some((local.trim_end(), offset))
}

fn from_binary(mut bytes: &[u8], ty: PgType) -> Option<String> {
    if ty.size > 0 && bytes.len() != ty.size as usize {
        return None;
    }
    Some(match ty {
        BOOL => (bytes[0] != 0).to_string(),
        INT2 => bytes.get_i16().to_string(),
        INT4 => bytes.get_i32().to_string(),
        INT8 => bytes.get_i64().to_string(),
        FLOAT4 => text::float(bytes.get_f32()),
        FLOAT8 => text::float(bytes.get_f64()),
        NUMERIC => numeric(bytes)?,
        DATE => text::date(i64::from(bytes.get_i32()) + DAYS_TO_2000, "").ok()?,
        TIME => text::time(bytes.get_u64().into()),
        TIMESTAMP => text::timestamp(i128::from(bytes.get_i64()) + MICROS_TO_2000, "").ok()?,
        TIMESTAMPTZ => text::timestamp(i128::from(bytes.get_i64()) + MICROS_TO_2000, "Z").ok()?,
        UUID => [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| text::hex(&bytes[part])).join("-"),
        _ => str::from_utf8(bytes).ok()?.to_owned(),
    })
}

/// None also for NaN, the infinities, and more digits than a DECIMAL has.
fn numeric(mut bytes: &[u8]) -> Option<String> {
    let count = bytes.try_get_u16().ok()?;
    let weight = i32::from(bytes.try_get_i16().ok()?);
    let sign = match bytes.try_get_u16().ok()? {
        0 => 1,
        NEGATIVE_NUMERIC => -1,
        _ => return None,
    };
    let scale = u8::try_from(bytes.try_get_u16().ok()?).ok()?;
    let mut digits: i128 = 0;
    for place in 0..i32::from(count) {
        let group = i128::from(bytes.try_get_u16().ok()?);
        let power = 4 * (weight - place) + i32::from(scale);
        let factor = 10i128.checked_pow(power.unsigned_abs())?;
        digits = digits.checked_add(if power < 0 {
            group / factor
        } else {
            group.checked_mul(factor)?
        })?;
    }
    Some(text::decimal(sign * digits, scale))
}

/// The narrowest DECIMAL that holds a number such as `-12.50` or `1E+3`, as a literal would have.
fn decimal_type(text: &str) -> Option<SqlType> {
    let (number, exponent) = text.trim().split_once(['e', 'E']).unwrap_or((text.trim(), "0"));
    let exponent = isize::from(exponent.parse::<i16>().ok()?);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let whole = whole.trim_start_matches(['+', '-', '0']);
    if !whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let scale = fraction.len().saturating_add_signed(-exponent);
    let precision = (whole.len().saturating_add_signed(exponent) + scale).max(1);
    (precision <= PRECISION).then_some(SqlType::Decimal(precision as u8, scale as u8))
}

/// Reads `\x00ff`. Text without a backslash stands for its own bytes.
fn unhex(text: &[u8]) -> Option<Vec<u8>> {
    let Some(digits) = text.strip_prefix(b"\\x") else {
        return (!text.contains(&b'\\')).then(|| text.to_vec());
    };
    let mut bytes = Vec::with_capacity(digits.len() / 2);
    for pair in digits.chunks(2) {
        let [high, low] = *pair else { return None };
        bytes.push((char::from(high).to_digit(16)? * 16 + char::from(low).to_digit(16)?) as u8);
    }
    Some(bytes)
}
