//! Java's date patterns, such as `yyyy-MM-dd HH:mm`, and writing a time by one.
//!
//! Names are English, and weeks are those of the United States: they start on Sunday, and the
//! first of a year holds the first of January.

use std::fmt::Write;

use super::{HOUR, MINUTE, SECOND, Wall};
use crate::error::{Error, Result};
use crate::types::{Zone, calendar};

pub(super) const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub(super) const WEEKDAYS: [&str; 7] =
    ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

/// Java has two pattern languages, and each of Flink's functions uses one or the other.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Dialect {
    /// That of `DateTimeFormatter`: `S` is a fraction, `u` the year, and `[..]` is optional.
    Modern,
    /// That of `SimpleDateFormat`: `S` counts milliseconds, `u` is the day of the week, and text
    /// after the end of the pattern is ignored.
    Classic,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Item {
    Literal(char),
    /// A letter, and how many times it stands.
    Field(char, usize),
    Open,
    Close,
}

#[derive(Clone)]
pub(super) struct Pattern {
    pub items: Vec<Item>,
    pub dialect: Dialect,
    /// The nanoseconds within which its text cannot change.
    grain: i64,
    /// The last day, grain and offset that it wrote, and their text. Neighbouring rows tend to share them.
    last: (Option<[i64; 3]>, String),
}

impl Pattern {
    pub fn compile(pattern: &str, dialect: Dialect) -> Result<Pattern> {
        let fault = |what: String| Error::sql(format!("the date pattern `{pattern}` {what}"));
        let letters = match dialect {
            Dialect::Modern => "GuyYQqMLwWdDFEecaHkKhmsSAnNVzOXxZ",
            Dialect::Classic => "GuyYMLwWdDFEaHkKhmsSzXZ",
        };
        let (mut chars, mut items, mut quoted) = (pattern.chars().peekable(), Vec::new(), false);
        while let Some(c) = chars.next() {
            items.push(match c {
                '\'' if chars.next_if_eq(&'\'').is_some() => Item::Literal('\''),
                '\'' => {
                    quoted = !quoted;
                    continue;
                }
                _ if quoted => Item::Literal(c),
                '[' if dialect == Dialect::Modern => Item::Open,
                ']' if dialect == Dialect::Modern => Item::Close,
                _ if letters.contains(c) => {
                    Item::Field(c, 1 + std::iter::from_fn(|| chars.next_if_eq(&c)).count())
                }
                _ if c.is_ascii_alphabetic() => {
                    return Err(fault(format!("has the unknown letter `{c}`"))
                        .help(format!("to mean the letter itself, quote it: ''{c}'' in SQL")));
                }
                _ => Item::Literal(c),
            });
        }
        if quoted {
            return Err(fault("has a quote that is not closed".into()));
        }
        let has = |letters: &str| {
            items.iter().any(|it| matches!(it, Item::Field(c, _) if letters.contains(*c)))
        };
        let grain = [("SnAN", 1), ("sz", SECOND)]
            .into_iter()
            .find(|it| has(it.0))
            .map_or(MINUTE, |it| it.1);
        Ok(Pattern { items, dialect, grain, last: Default::default() })
    }

    pub fn ignores_fractions(&self) -> bool {
        self.grain >= SECOND
    }

    /// Writes a wall time, which is `offset` milliseconds ahead of UTC in `zone`.
    pub fn write(&mut self, wall: Wall, offset: i64, zone: &Zone, out: &mut String) {
        let (key, start) = (Some([wall.days, wall.nanos / self.grain, offset]), out.len());
        if self.last.0 == key {
            return out.push_str(&self.last.1);
        }
        self.write_items(wall, offset, zone, out);
        self.last.0 = key;
        out[start..].clone_into(&mut self.last.1);
    }

    fn write_items(&self, wall: Wall, offset: i64, zone: &Zone, out: &mut String) {
        let (date, modern) = (wall.date(), self.dialect == Dialect::Modern);
        let (hour, month, day) = (wall.nanos / HOUR, i64::from(date.month), i64::from(date.day));
        let week = || wall.week(6 - wall.days_since_sunday());
        for item in &self.items {
            let (letter, count) = match *item {
                Item::Field(letter, count) => (letter, count),
                Item::Literal(c) => {
                    out.push(c);
                    continue;
                }
                Item::Open | Item::Close => continue,
            };
            let year = |year: i64| if count == 2 { year.rem_euclid(100) } else { year };
            let number = match letter {
                'y' if date.year < 1 => year(1 - date.year),
                'u' if !modern => wall.days_since_monday() + 1,
                'y' | 'u' => year(date.year),
                'Y' => year(week().0),
                'Q' | 'q' if count < 3 => (month + 2) / 3,
                'M' | 'L' if count < 3 => month,
                'w' => week().1,
                'W' => (day - wall.days_since_sunday() + 12) / 7,
                'd' => day,
                'D' => wall.day_of_year(),
                'F' => (day + 6) / 7,
                'e' | 'c' if count < 3 => wall.days_since_sunday() + 1,
                'H' => hour,
                'k' => (hour + 23) % 24 + 1,
                'K' => hour % 12,
                'h' => (hour + 11) % 12 + 1,
                'm' => wall.nanos / MINUTE % 60,
                's' => wall.nanos / SECOND % 60,
                'S' if modern => wall.nanos % SECOND / 10_i64.pow(9 - count.min(9) as u32),
                'S' => wall.nanos % SECOND / 1_000_000,
                'n' => wall.nanos % SECOND,
                'A' => wall.nanos / 1_000_000,
                'N' => wall.nanos,
                'V' | 'z' => {
                    let instant = calendar::to_millis(wall.to_nanos()).saturating_sub(offset);
                    let name =
                        if letter == 'V' { zone.name() } else { zone.abbreviation_at(instant) };
                    match name {
                        Some(name) => out.push_str(&name),
                        None => write_offset('O', 4, offset, out),
                    }
                    continue;
                }
                'O' | 'X' | 'x' | 'Z' => {
                    write_offset(letter, if modern { count } else { count.min(3) }, offset, out);
                    continue;
                }
                _ => {
                    self.write_name(letter, count, wall, out);
                    continue;
                }
            };
            write_padded(number, count, out);
        }
    }

    fn write_name(&self, letter: char, count: usize, wall: Wall, out: &mut String) {
        let shortened = |name: &'static str| match count {
            ..=3 => &name[..3],
            5 if self.dialect == Dialect::Modern => &name[..1],
            _ => name,
        };
        let date = wall.date();
        let quarter = (date.month as usize - 1) / 3;
        out.push_str(match letter {
            'M' | 'L' => shortened(MONTHS[date.month as usize - 1]),
            'Q' | 'q' if count == 4 => {
                ["1st quarter", "2nd quarter", "3rd quarter", "4th quarter"][quarter]
            }
            'Q' | 'q' => ["Q1", "Q2", "Q3", "Q4"][quarter],
            'G' => ["BC", "AD"][usize::from(date.year > 0)],
            'a' => ["AM", "PM"][usize::from(wall.nanos >= 12 * HOUR)],
            _ => shortened(WEEKDAYS[wall.days_since_sunday() as usize]),
        });
    }
}

#[inline]
fn write_padded(number: i64, width: usize, out: &mut String) {
    let digit = |n: i64| char::from(b'0' + n as u8);
    if width == 2 && (0..100).contains(&number) {
        out.push(digit(number / 10));
        return out.push(digit(number % 10));
    }
    out.extend((number < 0).then_some('-'));
    crate::types::text::write_padded(number.unsigned_abs(), width, out);
}

fn write_offset(letter: char, count: usize, offset: i64, out: &mut String) {
    let sign = if offset < 0 { '-' } else { '+' };
    let (hours, minutes) = (offset.abs() / 3_600_000, offset.abs() / 60_000 % 60);
    let _ = match (letter, count) {
        ('X', _) | ('Z', 5) if offset == 0 => write!(out, "Z"),
        ('O', _) | ('Z', 4) if offset == 0 => write!(out, "GMT"),
        ('O' | 'Z', 4) => write!(out, "GMT{sign}{hours:02}:{minutes:02}"),
        ('O', _) if minutes == 0 => write!(out, "GMT{sign}{hours}"),
        ('O', _) => write!(out, "GMT{sign}{hours}:{minutes:02}"),
        ('X' | 'x', 1) if minutes == 0 => write!(out, "{sign}{hours:02}"),
        ('X' | 'x', 3) | (_, 5) => write!(out, "{sign}{hours:02}:{minutes:02}"),
        _ => write!(out, "{sign}{hours:02}{minutes:02}"),
    };
}
