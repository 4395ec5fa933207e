//! The type and value of a literal.

use super::*;
use crate::sql::ast::Literal;
use crate::types::{Zone, cast, decimal};

pub(super) fn bind(literal: &Literal, zone: &Zone) -> Result<Expr> {
    let digits = |text: &str| {
        let fraction = text.split_once('.').map_or("", |(_, fraction)| fraction);
        fraction.bytes().take_while(u8::is_ascii_digit).take(9).count() as u8
    };
    let (text, ty) = match literal {
        Literal::Null => return Ok(Expr::null(DataType::Null)),
        Literal::Boolean(truth) => return Ok(Expr::boolean(*truth)),
        Literal::Number(text) => return number(text),
        Literal::Text(text) => {
            return Ok(Expr::literal(
                Value::text(text),
                DataType::Char(text.chars().count() as u32),
            ));
        }
        Literal::Bytes(bytes) => {
            return Ok(Expr::literal(
                Value::Bytes(bytes[..].into()),
                DataType::Binary(bytes.len() as u32),
            ));
        }
        Literal::IntervalMonths(months) => {
            return Ok(Expr::literal(Value::Int(*months), DataType::IntervalMonths));
        }
        Literal::IntervalMillis(millis) => {
            return Ok(Expr::literal(Value::Int(*millis), DataType::IntervalMillis));
        }
        Literal::Date(text) => (text, DataType::Date),
        Literal::Time(text) => (text, DataType::Time(digits(text).min(3))),
        Literal::Timestamp(text) => (text, DataType::Timestamp(digits(text))),
        Literal::TimestampLtz(text) => (text, DataType::TimestampLtz(digits(text))),
    };
    match cast::cast(&Value::text(text), &DataType::STRING, &ty, zone) {
        Ok(value) => Ok(Expr::literal(value, ty)),
        Err(_) => Err(Error::sql(format!("'{text}' is not a valid {ty}"))
            .help("dates are written '2025-03-04', times '10:00:00.5', and timestamps as both")),
    }
}

fn number(text: &str) -> Result<Expr> {
    let out_of_range = || Error::sql(format!("the number {text} is out of range"));
    if text.contains(['e', 'E']) {
        let x = text.parse().ok().filter(|x: &f64| x.is_finite()).ok_or_else(out_of_range)?;
        // A literal is an exact number before it is a double, and so has no negative zero.
        return Ok(Expr::literal(Value::Float(x + 0.0), DataType::Double));
    }
    if let Ok(n) = text.parse::<i64>() {
        let ty = if i32::try_from(n).is_ok() { DataType::Int } else { DataType::BigInt };
        return Ok(Expr::literal(Value::Int(n), ty));
    }
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let whole = whole.trim_start_matches('-');
    let precision = whole.trim_start_matches('0').len().max(whole.len().min(1)) + fraction.len();
    let limit = usize::from(decimal::MAX_PRECISION);
    let (precision, scale) = (precision.min(limit) as u8, fraction.len());
    let digits =
        (scale <= limit).then(|| decimal::parse(text, precision, scale as u8)).flatten().flatten();
    let digits = digits.ok_or_else(|| {
        out_of_range().help("a DECIMAL has up to 38 digits; add `e0` for a DOUBLE")
    })?;
    Ok(Expr::literal(Value::Decimal(digits), DataType::Decimal(precision, scale as u8)))
}
