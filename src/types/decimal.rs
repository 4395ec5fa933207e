//! Decimal numbers as scaled integers. Rounding is half away from zero, and overflow gives None.

use arrow_buffer::i256;

pub(crate) const MAX_PRECISION: u8 = 38;

/// Ten to the power of `exponent`, which is at most 38.
pub(crate) fn pow10(exponent: u8) -> i128 {
    const POWERS: [i128; 39] = {
        let mut powers = [1; 39];
        let mut n = 1;
        while n < 39 {
            powers[n] = powers[n - 1] * 10;
            n += 1;
        }
        powers
    };
    POWERS[usize::from(exponent)]
}

pub(crate) fn fit(digits: i128, precision: u8) -> Option<i128> {
    (digits.unsigned_abs() < pow10(precision) as u128).then_some(digits)
}

/// The same number at another scale.
pub(crate) fn rescale(digits: i128, from: u8, to: u8) -> Option<i128> {
    if to >= from {
        return digits.checked_mul(pow10(to - from));
    }
    let unit = pow10(from - to);
    let rounds_away = (digits % unit).abs() >= unit / 2;
    Some(digits / unit + i128::from(rounds_away) * digits.signum())
}

/// Multiplies by ten to the power of `exponent`, in the 256 bits that products and quotients need.
pub(crate) fn widen(digits: i128, exponent: u8) -> Option<i256> {
    i256::from_i128(10).checked_pow(exponent.into())?.checked_mul(i256::from_i128(digits))
}

/// A rounded quotient. The divisor is not zero.
pub(crate) fn divide(dividend: i256, divisor: i256) -> Option<i128> {
    let (quotient, rest) = (dividend.checked_div(divisor)?, dividend.checked_rem(divisor)?);
    let (rest, size) = (rest.wrapping_abs(), divisor.wrapping_abs());
    let away = if rest >= size - rest { dividend.signum() * divisor.signum() } else { i256::ZERO };
    (quotient + away).to_i128()
}

/// A type for a computed result. Past 38 digits the scale gives way, but not below 6.
pub(crate) fn bounded(precision: u8, scale: u8) -> (u8, u8) {
    if precision <= MAX_PRECISION {
        return (precision, scale);
    }
    (MAX_PRECISION, MAX_PRECISION.saturating_sub(precision - scale).max(scale.min(6)))
}

pub(crate) fn to_float(digits: i128, scale: u8) -> f64 {
    // Two exact doubles divide with one rounding; beyond them, only the text rounds right.
    if digits.unsigned_abs() < 1 << 53 && scale <= 22 {
        return digits as i64 as f64 / pow10(scale) as f64;
    }
    format!("{digits}e-{scale}").parse().unwrap_or(f64::NAN)
}

/// Rounds the digits that `x` prints as, like Java's `BigDecimal.valueOf`.
pub(crate) fn from_float(x: f64, precision: u8, scale: u8) -> Option<i128> {
    parse(&format!("{x:e}"), precision, scale).flatten()
}

/// Reads `[+-]digits[.digits][e[+-]digits]`. The outer None is a malformed text, the inner overflow.
pub(crate) fn parse(text: &str, precision: u8, scale: u8) -> Option<Option<i128>> {
    let (negative, text) = super::parse::sign(text);
    let (number, exponent) = match text.split_once(['e', 'E']) {
        Some((number, exponent)) => (number, exponent.parse::<i32>().ok()?),
        None => (text, 0),
    };
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let all = || whole.bytes().chain(fraction.bytes());
    if all().next().is_none() || !all().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let count = (whole.len() + fraction.len()) as i64;
    let kept = whole.len() as i64 + i64::from(exponent) + i64::from(scale);
    let append = |sum: i128, byte: u8| sum.checked_mul(10)?.checked_add((byte - b'0').into());
    let digits = all().take(kept.max(0) as usize).try_fold(0, append).and_then(|digits| {
        let rounds_away = kept >= 0 && all().nth(kept as usize).is_some_and(|next| next >= b'5');
        let zeros = (kept - count).clamp(0, MAX_PRECISION.into()) as u8;
        fit(digits.checked_mul(pow10(zeros))?.checked_add(rounds_away.into())?, precision)
    });
    Some(digits.map(|digits| if negative { -digits } else { digits }))
}

pub(crate) fn write(digits: i128, scale: u8, out: &mut String) {
    let mut buffer = itoa::Buffer::new();
    let text = buffer.format(digits.unsigned_abs());
    let (whole, fraction) = text.split_at(text.len().saturating_sub(scale.into()));
    out.push_str(if digits < 0 { "-" } else { "" });
    out.push_str(if whole.is_empty() { "0" } else { whole });
    if scale > 0 {
        out.push('.');
        out.extend(std::iter::repeat_n('0', usize::from(scale) - fraction.len()));
        out.push_str(fraction);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parsing_rounds_half_away_from_zero() {
        for (text, digits) in [
            ("2.345", Some(Some(235))),
            ("-.005", Some(Some(-1))),
            ("0.0049", Some(Some(0))),
            ("1e2", Some(Some(10_000))),
            ("5e-99", Some(Some(0))),
            ("999.995", Some(None)),
            ("1e99", Some(None)),
            ("1,5", None),
            (".", None),
        ] {
            assert_eq!(parse(text, 5, 2), digits, "{text}");
        }
    }
}
