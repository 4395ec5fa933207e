//! Signs and rounding, which keep the kind of number that they are given.

use super::kernels::null_only_from_arguments;
use super::signature::Param::*;
use super::time::fields;
use crate::error::Result;
use crate::expr::{Expr, Function, Site};
use crate::types::cast::wrap;
use crate::types::decimal::{self, MAX_PRECISION};
use crate::types::{DataType, Value, parse};

pub(crate) const FUNCTIONS: &[Function] = &[
    Function {
        names: &["ABS"],
        syntax: "ABS(x)",
        about: "The absolute value of a number or an interval.",
        examples: &[("ABS(-7.50)", "7.50")],
        bind: |site| {
            let (site, ty) = signed(site)?;
            let bits = ty.integer_bits().unwrap_or(64);
            match ty {
                DataType::Decimal(..) => site.computes(ty, |a| a.digits(0).abs()),
                _ if ty.is_float() => site.computes(ty, |a| a.float(0).abs()),
                _ => site.computes(ty, move |a| wrap(a.int(0).wrapping_abs(), bits)),
            }
        },
    },
    Function {
        names: &["SIGN"],
        syntax: "SIGN(x)",
        about: "-1, 0 or 1, in the type of `x`.",
        examples: &[("SIGN(-7.50)", "-1.00")],
        bind: |site| match signed(site)? {
            (site, DataType::Decimal(precision, scale)) => {
                let scale = scale.min(MAX_PRECISION - 1);
                let ty = DataType::Decimal(precision.max(scale + 1), scale);
                site.computes(ty, move |a| a.digits(0).signum() * decimal::pow10(scale))
            }
            (site, ty) if ty.is_float() => site
                .computes(ty, |a| if a.float(0) == 0.0 { a.float(0) } else { a.float(0).signum() }),
            (site, ty) => site.computes(ty, |a| a.int(0).signum()),
        },
    },
    Function {
        names: &["FLOOR"],
        syntax: "FLOOR(x), FLOOR(time TO unit)",
        about: "The greatest whole number that is not above `x`, or the start of the unit that \
                holds the time. The units are MILLISECOND to MILLENNIUM; here a WEEK starts on \
                Sunday.",
        examples: &[
            ("FLOOR(-7.5)", "-8"),
            ("FLOOR(TIMESTAMP '2024-02-29 13:45:30' TO HOUR)", "2024-02-29 13:00:00"),
        ],
        bind: |site| to_whole(site, false),
    },
    Function {
        names: &["CEIL", "CEILING"],
        syntax: "CEIL(x), CEIL(time TO unit)",
        about: "The least whole number that is not below `x`, or the first start of a unit that \
                is not before the time.",
        examples: &[("CEIL(7.1)", "8"), ("CEIL(DATE '2024-02-10' TO MONTH)", "2024-03-01")],
        bind: |site| to_whole(site, true),
    },
    Function {
        names: &["ROUND"],
        syntax: "ROUND(x [, places])",
        about: "`x` rounded to `places` after the point, or before it if negative. Halves round \
                away from zero.",
        examples: &[
            ("ROUND(12.345, 2)", "12.35"),
            ("ROUND(1255, -1)", "1260"),
            ("ROUND(2.675e0, 2)", "2.68"),
        ],
        bind: |site| to_places(site, true),
    },
    Function {
        names: &["TRUNCATE"],
        syntax: "TRUNCATE(x [, places])",
        about: "`x` with the digits beyond `places` cut off.",
        examples: &[("TRUNCATE(-12.349, 2)", "-12.34")],
        bind: |site| to_places(site, false),
    },
];

fn signed(site: Site) -> Result<(Site, DataType)> {
    let param = if site.ty(0).is_interval() { Any } else { Number };
    let site = site.takes(&[param])?;
    let ty = site.ty(0);
    Ok((site, ty))
}

fn to_whole(site: Site, upward: bool) -> Result<Expr> {
    if site.args.len() == 2 {
        return fields::round(site, upward);
    }
    let site = site.takes(&[Number])?;
    match site.ty(0) {
        DataType::Decimal(precision, scale) => {
            let (unit, sign) = (decimal::pow10(scale), if upward { -1 } else { 1 });
            let ty = DataType::Decimal(precision, 0);
            site.computes(ty, move |a| sign * (sign * a.digits(0)).div_euclid(unit))
        }
        ty if ty.is_integer() => site.into_args().map(|[whole]| whole),
        ty if upward => site.computes(ty, |a| a.float(0).ceil()),
        ty => site.computes(ty, |a| a.float(0).floor()),
    }
}

/// ROUND if `nearest`, and otherwise TRUNCATE.
fn to_places(site: Site, nearest: bool) -> Result<Expr> {
    let site = site.takes_optional(&[Number], &[Integer])?;
    let ty = site.ty(0);
    let Some((precision, scale)) = ty.as_decimal() else {
        let single = ty == DataType::Float;
        return site
            .computes(ty, move |a| round_float(a.float(0), single, a.int_or(1, 0), nearest));
    };
    if let Some(bits) = ty.integer_bits() {
        return site.computes(ty, move |a| {
            let rounded = clear_digits(a.digits(0), a.int_or(1, 0).saturating_neg(), nearest);
            wrap(rounded as i64, bits)
        });
    }
    let places = if site.args.len() == 1 { Some(0) } else { site.constant(1).map(Value::int) };
    let (precision, kept) = match places.filter(|&places| places < scale.into()) {
        Some(places) => {
            let kept = places.max(0) as u8;
            ((precision - scale + kept + 1).min(MAX_PRECISION), kept)
        }
        None => (precision, scale),
    };
    let call = site.computes(DataType::Decimal(precision, kept), move |a| {
        let count = i64::from(scale).saturating_sub(a.int_or(1, 0));
        let rounded = clear_digits(a.digits(0), count, nearest) / decimal::pow10(scale - kept);
        decimal::fit(rounded, precision)
    })?;
    // Unless the type has gained a digit, 9.9 has no room to become 10.0.
    let may_overflow = places.is_none() || precision == MAX_PRECISION;
    Ok(if may_overflow { call } else { null_only_from_arguments(call) })
}

/// Makes the last `count` of up to 38 digits zero.
fn clear_digits(digits: i128, count: i64, nearest: bool) -> i128 {
    match count {
        ..=0 => digits,
        1..=38 => {
            let unit = decimal::pow10(count as u8);
            let rest = digits % unit;
            let away = nearest && rest.abs() >= unit / 2;
            digits - rest + if away { unit * digits.signum() } else { 0 }
        }
        _ => 0,
    }
}

/// Rounds the digits that the number prints as, so 2.675 counts as a half although the nearest
/// double is below it.
fn round_float(x: f64, single: bool, places: i64, nearest: bool) -> f64 {
    let printed = if single { format!("{:e}", x as f32) } else { format!("{x:e}") };
    let rounded = || {
        let (mantissa, exponent) = printed.split_once('e')?;
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let scale = fraction.len() as i64 - exponent.parse::<i64>().ok()?;
        let digits = format!("{whole}{fraction}").parse().ok()?;
        let digits = clear_digits(digits, scale.saturating_sub(places), nearest);
        parse::float(&format!("{digits}e{}", -scale), single)
    };
    // NaN and the infinities have no digits.
    rounded().unwrap_or(x)
}
