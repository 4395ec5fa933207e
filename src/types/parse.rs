//! Values from text, as CAST and the formats read them. None means that the text is malformed.

use super::calendar::{self, Date, NANOS_PER_SECOND};

/// Whether the text starts with a minus, and the text after any sign.
pub(crate) fn sign(text: &str) -> (bool, &str) {
    match text.strip_prefix('-') {
        Some(rest) => (true, rest),
        None => (false, text.strip_prefix('+').unwrap_or(text)),
    }
}

pub(crate) fn boolean(text: &str) -> Option<bool> {
    let is = |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    let truth = is(["true", "t", "yes", "y", "1"]);
    (truth || is(["false", "f", "no", "n", "0"])).then_some(truth)
}

/// An integer that fits `bits`.
pub(crate) fn integer(text: &str, bits: u32) -> Option<i64> {
    text.parse().ok().filter(|&n| super::cast::wrap(n, bits) == n)
}

/// A DOUBLE as Java reads it, or a FLOAT if `single`.
pub(crate) fn float(text: &str, single: bool) -> Option<f64> {
    let text = match sign(text).1 {
        "NaN" | "Infinity" => text,
        digits if digits.starts_with(char::is_alphabetic) => return None,
        _ => text.strip_suffix(['d', 'D', 'f', 'F']).unwrap_or(text),
    };
    if single { text.parse::<f32>().ok().map(f64::from) } else { text.parse().ok() }
}

fn digits(text: &str, most: usize) -> Option<u32> {
    let plain = text.len() <= most && text.bytes().all(|byte| byte.is_ascii_digit());
    plain.then(|| text.parse().ok())?
}

/// `yyyy-m-d`, as days since 1970.
pub(crate) fn date(text: &str) -> Option<i64> {
    let (year, rest) = text.split_once('-')?;
    let (month, day) = rest.split_once('-')?;
    if year.len() != 4 {
        return None;
    }
    let year = digits(year, 4)?;
    Date::new(year.into(), digits(month, 2)?, digits(day, 2)?).map(Date::days)
}

/// A time of day as it was written.
struct Clock {
    /// Nanoseconds since midnight. A leap second counts as the second before it.
    nanos: i64,
    is_leap_second: bool,
}

/// `h:m[:s[.fraction]]`. Digits beyond the nanosecond are dropped.
fn clock(text: &str) -> Option<Clock> {
    let (clock, fraction) = text.split_once('.').unwrap_or((text, ""));
    let (hour, rest) = clock.split_once(':')?;
    let no_seconds = fraction.is_empty().then_some((rest, "0"));
    let (minute, second) = rest.split_once(':').or(no_seconds)?;
    let (hour, minute, second) = (digits(hour, 2)?, digits(minute, 2)?, digits(second, 2)?);
    if hour > 23 || minute > 59 || second > 60 || !fraction.bytes().all(|b| b.is_ascii_digit()) {
        return None;
    }
    let padded = fraction.bytes().chain(std::iter::repeat(b'0')).take(9);
    let nanos = padded.fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0'));
    let seconds = i64::from(hour * 3600 + minute * 60 + second.min(59));
    Some(Clock { nanos: seconds * NANOS_PER_SECOND as i64 + nanos, is_leap_second: second == 60 })
}

/// `h:m[:s[.fraction]]`, as nanoseconds since midnight.
pub(crate) fn time(text: &str) -> Option<i64> {
    clock(text).filter(|clock| !clock.is_leap_second).map(|clock| clock.nanos)
}

/// The offset of a time zone, as seconds: `Z`, `+hh`, `+hhmm` or `+hh:mm`. As in Java, it has at
/// most 18 hours.
pub(crate) fn offset(text: &str) -> Option<i32> {
    if text == "Z" { Some(0) } else { numeric_offset(text, 18) }
}

fn numeric_offset(text: &str, most_hours: u32) -> Option<i32> {
    let (negative, rest) = text.starts_with(['+', '-']).then(|| sign(text))?;
    let (hours, minutes) = match rest.split_once(':') {
        Some(parts) => parts,
        None if rest.len() == 4 => rest.split_at_checked(2)?,
        None => (rest, "0"),
    };
    let (hours, minutes) = (digits(hours, 2)?, digits(minutes, 2)?);
    if hours > most_hours || minutes > 59 {
        return None;
    }
    let seconds = (hours * 3600 + minutes * 60) as i32;
    Some(if negative { -seconds } else { seconds })
}

/// A timestamp as it was written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Written {
    /// Nanoseconds on the wall clock.
    Wall(i128),
    /// Nanoseconds in UTC, since the text had an offset.
    Instant(i128),
}

/// A date, then optionally a space or `T`, a time and an offset. That takes in all of RFC 3339.
pub(crate) fn timestamp(text: &str) -> Option<Written> {
    const LAST_SECOND_OF_A_DAY: i64 = 86_399;
    let (day, rest) = text.split_once([' ', 'T', 't']).unwrap_or((text, "0:0"));
    let (time, zone) = rest.split_at(rest.find(['Z', 'z', '+', '-']).unwrap_or(rest.len()));
    let clock = clock(time.trim_end())?;
    let offset = match zone {
        "" | "Z" | "z" => 0,
        _ => numeric_offset(zone, 23)?,
    };
    let nanos = calendar::join(date(day)?, clock.nanos) - i128::from(offset) * NANOS_PER_SECOND;
    // A leap second ends a day of UTC. At any other time, second 60 is a mistake.
    if clock.is_leap_second
        && calendar::split(nanos).1 / NANOS_PER_SECOND as i64 != LAST_SECOND_OF_A_DAY
    {
        return None;
    }
    Some(if zone.is_empty() { Written::Wall(nanos) } else { Written::Instant(nanos) })
}
