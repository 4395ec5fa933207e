//! Durations as options, settings and messages write them, such as `30 s`.

use super::calendar::MILLIS_PER_DAY;

/// The units of a duration, largest first, each under the name that messages use.
const UNITS: [(i64, &[&str]); 5] = [
    (MILLIS_PER_DAY, &["d", "day", "days"]),
    (3_600_000, &["h", "hour", "hours"]),
    (60_000, &["min", "m", "minute", "minutes"]),
    (1000, &["s", "sec", "secs", "second", "seconds"]),
    (1, &["ms", "", "milli", "millis", "millisecond", "milliseconds"]),
];

/// In milliseconds.
pub(crate) fn parse(text: &str) -> Option<i64> {
    let text = text.trim().to_lowercase();
    let (count, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let (millis, _) = UNITS.iter().find(|(_, names)| names.contains(&unit.trim()))?;
    count.parse::<i64>().ok()?.checked_mul(*millis)
}

/// The inverse of [`parse`], in the largest unit that is exact.
pub(crate) fn show(millis: i64) -> String {
    let exact = UNITS.iter().find(|(unit, _)| millis % unit == 0 && millis != 0);
    let (unit, names) = exact.unwrap_or(&UNITS[3]);
    format!("{} {}", millis / unit, names[0])
}
