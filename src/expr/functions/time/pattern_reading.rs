//! Reading a time by a date pattern.
//!
//! A number may have fewer digits than its letters, unless another follows it directly. A field
//! that the pattern lacks is that of 1970-01-01 00:00:00, and one that is out of range fails.

use std::ops::RangeInclusive;

use super::pattern::{Dialect, Item, MONTHS, Pattern, WEEKDAYS};
use super::{DAY, HOUR, MINUTE, SECOND, find_zone};
use crate::error::{Error, Result};
use crate::types::calendar::{self, Date};
use crate::types::{Zone, parse};

/// A time on the wall clock, in nanoseconds, and the zone or offset that was written with it.
pub(super) struct Reading {
    pub wall: i128,
    pub zone: Option<WrittenZone>,
}

#[derive(Clone)]
pub(super) enum WrittenZone {
    Seconds(i32),
    Named(Zone),
}

impl Reading {
    /// In an hour that the clocks repeat, Java's two dialects choose different instants.
    pub fn instant(&self, default: &Zone, dialect: Dialect) -> i128 {
        let zone = match &self.zone {
            Some(WrittenZone::Seconds(offset)) => {
                return self.wall - i128::from(i64::from(*offset) * SECOND);
            }
            Some(WrittenZone::Named(zone)) => zone,
            None => default,
        };
        match dialect {
            Dialect::Classic => zone.to_later_instant(self.wall),
            Dialect::Modern => zone.to_instant(self.wall),
        }
    }
}

/// What has been read, and the text that is left.
#[derive(Clone, Default)]
struct Reader<'a> {
    rest: &'a str,
    year: Option<i64>,
    month: Option<i64>,
    day: Option<i64>,
    day_of_year: Option<i64>,
    hour: i64,
    half_day_hour: bool,
    afternoon: bool,
    /// The part of the time of day that is less than an hour.
    nanos: i64,
    zone: Option<WrittenZone>,
}

impl Pattern {
    /// Like [`compile`](Self::compile), for a pattern that will be read by.
    pub fn compile_for_reading(pattern: &str, dialect: Dialect) -> Result<Pattern> {
        let compiled = Pattern::compile(pattern, dialect)?;
        for item in &compiled.items {
            if let Item::Field(letter @ ('w' | 'W' | 'F' | 'Q' | 'q' | 'A' | 'N'), _) = item {
                let message = format!("reading `{letter}`, as in `{pattern}`, is not supported");
                return Err(Error::sql(message));
            }
        }
        Ok(compiled)
    }

    pub fn read(&self, text: &str) -> Option<Reading> {
        let mut reader = Reader { rest: text, ..Reader::default() };
        // How things stood before each optional section that is open.
        let mut saved = Vec::new();
        let mut items = self.items.iter();
        while let Some(item) = items.next() {
            let fits = match *item {
                Item::Open => {
                    saved.push(reader.clone());
                    true
                }
                Item::Close => saved.pop().is_some(),
                Item::Literal(c) => {
                    reader.rest.strip_prefix(c).map(|rest| reader.rest = rest).is_some()
                }
                Item::Field(letter, count) => {
                    let packed = items.as_slice().first().is_some_and(is_number);
                    reader.field(letter, count, packed, self.dialect).is_some()
                }
            };
            if !fits {
                reader = saved.pop()?;
                let mut depth = 1;
                items.find(|item| {
                    depth += i32::from(**item == Item::Open) - i32::from(**item == Item::Close);
                    depth == 0
                });
            }
        }
        let cuts_a_number = reader.rest.starts_with(|c: char| c.is_ascii_digit());
        let ended = reader.rest.is_empty() || self.dialect == Dialect::Classic && !cuts_a_number;
        ended.then(|| reader.finish())?
    }
}

fn is_number(item: &Item) -> bool {
    match *item {
        Item::Field('M' | 'L', count) => count < 3,
        Item::Field(letter, _) => "yuYdDHkKhmsSn".contains(letter),
        _ => false,
    }
}

impl<'a> Reader<'a> {
    /// With `packed`, a number follows directly, so this one has just `count` digits.
    fn field(&mut self, letter: char, count: usize, packed: bool, dialect: Dialect) -> Option<()> {
        let mut number = |most: usize, range: RangeInclusive<i64>| {
            let digits = self.take(if packed { count.min(9) } else { most }, u8::is_ascii_digit);
            let value = digits.parse().ok().filter(|value| range.contains(value))?;
            Some((value, digits.len()))
        };
        match letter {
            'u' if dialect == Dialect::Classic => _ = number(1, 1..=7)?,
            'y' | 'u' | 'Y' => {
                let (year, digits) = number(4, 0..=9999)?;
                self.year = Some(match (count, digits, dialect) {
                    // Java's century moves with the clock; this is fixed, so results repeat.
                    (..=2, 2, Dialect::Classic) if year >= 50 => 1900 + year,
                    (2, 2, _) | (1, 2, Dialect::Classic) => 2000 + year,
                    (4, ..4, Dialect::Modern) => return None,
                    _ => year,
                });
            }
            'M' | 'L' if count < 3 => self.month = Some(number(2, 1..=12)?.0),
            'M' | 'L' => self.month = Some(self.name(&MONTHS)? + 1),
            'd' => self.day = Some(number(2, 1..=31)?.0),
            'D' => self.day_of_year = Some(number(3, 1..=366)?.0),
            'H' => self.hour = number(2, 0..=24)?.0,
            'k' => self.hour = number(2, 1..=24)?.0 % 24,
            'h' | 'K' => (self.hour, self.half_day_hour) = (number(2, 0..=12)?.0 % 12, true),
            'm' => self.nanos = number(2, 0..=59)?.0 * MINUTE + self.nanos % MINUTE,
            's' => {
                let seconds = number(2, 0..=59)?.0;
                self.nanos += (seconds - self.nanos / SECOND % 60) * SECOND;
            }
            'S' | 'n' => {
                let (value, digits) = number(9, 0..=SECOND)?;
                let unit = match (letter, dialect, digits) {
                    ('n', ..) => 1,
                    (_, Dialect::Classic, ..=3) => 1_000_000,
                    _ => 10_i64.pow(9 - digits as u32),
                };
                self.nanos += value * unit - self.nanos % SECOND;
            }
            'e' | 'c' if count < 3 => _ = number(2, 1..=7)?,
            'E' | 'e' | 'c' => _ = self.name(&WEEKDAYS)?,
            'a' => self.afternoon = self.name(&["AM", "PM"])? == 1,
            'G' => _ = self.name(&["AD"])?,
            _ => self.zone = Some(self.zone()?),
        }
        Some(())
    }

    /// Up to `most` ASCII characters that pass the test.
    fn take(&mut self, most: usize, test: fn(&u8) -> bool) -> &'a str {
        let taken;
        (taken, self.rest) =
            self.rest.split_at(self.rest.bytes().take(most).take_while(test).count());
        taken
    }

    /// The index of a name, which may be cut to three letters.
    fn name(&mut self, names: &[&str]) -> Option<i64> {
        names.iter().zip(0..).find_map(|(name, index)| {
            let mut forms = [name, name.get(..3).unwrap_or(name)].into_iter();
            let begins = |form: &&str| {
                self.rest.get(..form.len()).is_some_and(|text| text.eq_ignore_ascii_case(form))
            };
            self.rest = &self.rest[forms.find(begins)?.len()..];
            Some(index)
        })
    }

    fn zone(&mut self) -> Option<WrittenZone> {
        let name = self.take(64, |byte| byte.is_ascii_alphanumeric() || b"+-:/_".contains(byte));
        match parse::offset(name) {
            Some(seconds) => Some(WrittenZone::Seconds(seconds)),
            None => find_zone(name).map(WrittenZone::Named),
        }
    }

    fn finish(self) -> Option<Reading> {
        let year = self.year.unwrap_or(1970);
        let date = Date::new(year, self.month.unwrap_or(1) as u32, self.day.unwrap_or(1) as u32)?;
        let days = match self.day_of_year {
            Some(day) if self.day.is_none() => Some(Date { month: 1, ..date }.days() + day - 1)
                .filter(|&days| Date::from_days(days).year == year)?,
            _ => date.days(),
        };
        let hour = self.hour + if self.half_day_hour && self.afternoon { 12 } else { 0 };
        // 24:00:00 is the end of the day.
        let nanos = Some(hour * HOUR + self.nanos).filter(|nanos| *nanos <= DAY)?;
        Some(Reading { wall: calendar::join(days, nanos), zone: self.zone })
    }
}

#[cfg(test)]
mod tests {
    use super::Dialect::*;
    use super::*;
    use crate::types::text;

    #[test]
    fn texts_are_read_as_instants() {
        for (dialect, pattern, text, expected) in [
            (Modern, "yyyyMMddHHmmssSSS", "20240704100000123", "2024-07-04 10:00:00.123"),
            (Modern, "yyyy-MM-dd HH:mm", "2024-7-4 24:00", "2024-07-05 00:00:00.000"),
            (Modern, "yyyy-MM-dd HH:mm", "2024-07-04 24:01", ""),
            (Modern, "yyyy-MM-dd[ HH[:mm]]", "2024-07-04 10", "2024-07-04 10:00:00.000"),
            (Modern, "yyyy DDD", "2024 060", "2024-02-29 00:00:00.000"),
            (Modern, "yyyy DDD", "2023 366", ""),
            (Modern, "yyyy-MM-dd", "2024-07-04 10:00", ""),
            (Modern, "h:mm a XXX", "12:30 am -02:00", "1970-01-01 02:30:00.000"),
            (Classic, "yyyy-MM-dd", "2024-07-04 10:00", "2024-07-04 00:00:00.000"),
            (Classic, "yyyy-MM-dd", "2024-07-041", ""),
            (Classic, "dd/MMM/yy s.S z", "04/Jul/99 1.5 PST", "1999-07-04 07:00:01.005"),
        ] {
            let mut shown = String::new();
            if let Some(time) = Pattern::compile(pattern, dialect).unwrap().read(text) {
                text::write_timestamp(time.instant(&Zone::utc(), Dialect::Modern), 3, &mut shown);
            }
            assert_eq!(shown, expected, "{text} as {pattern}");
        }
    }
}
