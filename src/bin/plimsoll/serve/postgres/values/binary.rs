//! Values in Postgres's binary format.

use bytes::{BufMut, BytesMut};
use jiff::tz::TimeZone;
use plimsoll::{Cell, SqlType};

use super::{DAYS_TO_2000, MICROS_TO_2000, PgType, array_element, out_of_range, text};
use crate::serve::postgres::fault::Result;

pub const NEGATIVE_NUMERIC: u16 = 0x4000;

/// Writes the length of the value, and then the value. NULL is a length of -1, in either format.
pub fn write(cell: &Cell, ty: &SqlType, zone: &TimeZone, out: &mut BytesMut) -> Result<()> {
    let start = out.len();
    out.put_i32(-1);
    match (cell, ty) {
        (Cell::Null, _) => return Ok(()),
        (Cell::Bool(truth), _) => out.put_u8((*truth).into()),
        (Cell::Int(number), SqlType::TinyInt | SqlType::SmallInt) => out.put_i16(*number as i16),
        (Cell::Int(number), SqlType::Int) => out.put_i32(*number as i32),
        (Cell::Int(days), SqlType::Date) => out.put_i32(narrow(i128::from(days - DAYS_TO_2000))?),
        (Cell::Int(millis), SqlType::Time(_)) => out.put_i64(millis * 1000),
        (Cell::Int(months), SqlType::IntervalMonths) => {
            out.put_i64(0);
            out.put_i32(0);
            out.put_i32(narrow(i128::from(*months))?);
        }
        (Cell::Int(millis), SqlType::IntervalMillis) => {
            out.put_i64(millis % 86_400_000 * 1000);
            out.put_i32(narrow(i128::from(millis / 86_400_000))?);
            out.put_i32(0);
        }
        (Cell::Int(number), _) => out.put_i64(*number),
        (Cell::Float(number), SqlType::Float) => out.put_f32(*number as f32),
        (Cell::Float(number), _) => out.put_f64(*number),
        (Cell::Decimal(digits), SqlType::Decimal(_, scale)) => write_numeric(*digits, *scale, out),
        (Cell::Timestamp(nanos), _) => {
            out.put_i64(narrow(nanos.div_euclid(1000) - MICROS_TO_2000)?)
        }
        (Cell::Bytes(bytes), _) => out.put_slice(bytes),
        _ => match (cell, array_element(ty)) {
            (Cell::List(items), Some(element)) => write_array(items, element, zone, out)?,
            // Text and JSON are the same in both formats.
            _ => out.put_slice(text::show(cell, ty, zone)?.as_bytes()),
        },
    }
    let length = (out.len() - start - 4) as i32;
    out[start..start + 4].copy_from_slice(&length.to_be_bytes());
    Ok(())
}

fn narrow<T: TryFrom<i128>>(number: i128) -> Result<T> {
    T::try_from(number).map_err(|_| out_of_range())
}

/// A `numeric` has digits in base 10,000, and a weight, which is the power of the first.
fn write_numeric(digits: i128, scale: u8, out: &mut BytesMut) {
    let mut rest = digits.unsigned_abs();
    // The groups are found from the last, which is filled up with zeros if the scale ends within it.
    let mut groups = Vec::new();
    let in_last_group = u32::from(scale % 4);
    if in_last_group > 0 {
        let base = 10u128.pow(in_last_group);
        groups.push((rest % base * (10_000 / base)) as u16);
        rest /= base;
    }
    while rest > 0 {
        groups.push((rest % 10_000) as u16);
        rest /= 10_000;
    }
    let weight = groups.len() as i16 - i16::from(scale.div_ceil(4)) - 1;
    groups.reverse();
    while groups.last() == Some(&0) {
        groups.pop();
    }
    out.put_u16(groups.len() as u16);
    out.put_i16(if groups.is_empty() { 0 } else { weight });
    out.put_u16(if digits < 0 { NEGATIVE_NUMERIC } else { 0 });
    out.put_u16(scale.into());
    for group in groups {
        out.put_u16(group);
    }
}

fn write_array(
    items: &[Cell],
    element: &SqlType,
    zone: &TimeZone,
    out: &mut BytesMut,
) -> Result<()> {
    let dimensions = i32::from(!items.is_empty());
    out.put_i32(dimensions);
    out.put_i32(items.contains(&Cell::Null).into());
    out.put_u32(PgType::of(element).oid);
    if dimensions > 0 {
        out.put_i32(items.len() as i32);
        // The index of the first element.
        out.put_i32(1);
    }
    for item in items {
        write(item, element, zone, out)?;
    }
    Ok(())
}
