//! Times to and from text, and to and from numbers since 1970.

use std::ops::Range;

use super::clock::now;
use super::pattern::{Dialect, Pattern};
use super::pattern_reading::Reading;
use super::{Wall, WallReader, find_zone};
use crate::error::{Error, Result};
use crate::expr::functions::kernels::with_shortcut;
use crate::expr::functions::prepared::Prepared;
use crate::expr::functions::signature::Param::*;
use crate::expr::{Expr, Function, Site};
use crate::types::parse::{self, Written};
use crate::types::{DataType, Zone, calendar, decimal, text};

pub(crate) const FUNCTIONS: &[Function] = &[
    Function {
        names: &["DATE_FORMAT"],
        syntax: "DATE_FORMAT(time, pattern)",
        about: "A timestamp, a date, or a text such as `2024-02-29 13:45:30`, written by a \
                pattern of Java's. Among its letters are `y M d H m s S` for the parts of a time, \
                `E` for the weekday, `h` and `a` for the 12-hour clock, `D` for the day of the \
                year, and `X Z z` for the zone. Other letters go in single quotes.",
        examples: &[
            (
                "DATE_FORMAT(TIMESTAMP '2024-02-29 13:45:30.678', 'yyyyMMdd HH:mm:ss.SS')",
                "20240229 13:45:30.67",
            ),
            ("DATE_FORMAT('2024-02-29 13:45:30', 'EEE d MMMM, h a')", "Thu 29 February, 1 PM"),
        ],
        bind: date_format,
    },
    Function {
        names: &["FROM_UNIXTIME"],
        syntax: "FROM_UNIXTIME(seconds [, pattern])",
        about: "Seconds since 1970 as text, in the session's time zone. Here and below, the \
                pattern is `yyyy-MM-dd HH:mm:ss` by default.",
        examples: &[("FROM_UNIXTIME(86444)", "1970-01-02 00:00:44")],
        bind: |site| {
            let site = with_pattern(site.takes_optional(&[Integer], &[Text])?);
            let pattern = Prepared::new(&site, 1, |text| Pattern::compile(text, Dialect::Classic))?;
            let zone = site.context.zone.clone();
            site.writes(DataType::STRING, move |a, out| {
                let instant = a.int(0).saturating_mul(1000);
                let offset = zone.offset_at(instant);
                let wall = Wall::from_millis(instant.saturating_add(offset));
                pattern.with(a.str(1), |pattern| pattern.write(wall, offset, &zone, out)).map(Some)
            })
        },
    },
    Function {
        names: &["UNIX_TIMESTAMP"],
        syntax: "UNIX_TIMESTAMP([text [, pattern]])",
        about: "The seconds since 1970, now or at the time in the text, which is in the \
                session's time zone unless it has an offset. NULL if the text does not fit the \
                pattern.",
        examples: &[
            ("UNIX_TIMESTAMP('1970-01-02 00:00:44')", "86444"),
            ("UNIX_TIMESTAMP('1970-01-01 03:00 +0200', 'yyyy-MM-dd HH:mm Z')", "3600"),
            ("UNIX_TIMESTAMP('later')", "NULL"),
        ],
        bind: |mut site| {
            if site.args.is_empty() {
                site.args.push(now(false));
                return site.computes(DataType::BigInt, |a| a.int(0).div_euclid(1000));
            }
            let site = with_pattern(site.takes_optional(&[Text], &[Text])?);
            let (pattern, zone) = (reader(&site, Dialect::Classic)?, site.context.zone.clone());
            site.computes(DataType::BigInt, move |a| {
                let seconds = |time: Reading| {
                    calendar::to_millis(time.instant(&zone, Dialect::Classic)).div_euclid(1000)
                };
                pattern.with(a.str(1), |pattern| pattern.read(a.str(0)).map(seconds))
            })
        },
    },
    Function {
        names: &["TO_DATE"],
        syntax: "TO_DATE(text [, pattern])",
        about: "The date in a text, by default as `yyyy-MM-dd`. NULL if it does not fit, or \
                there is no such day.",
        examples: &[
            ("TO_DATE('04/07/2024', 'dd/MM/yyyy')", "2024-07-04"),
            ("TO_DATE('2023-02-29')", "NULL"),
            ("TO_DATE('20240704')", "NULL"),
        ],
        bind: |site| {
            let site = site.takes_optional(&[Text], &[Text])?;
            let days = |time: Reading| calendar::split(time.wall).0;
            if site.args.len() == 1 {
                let pattern = Pattern::compile("yyyy[-MM[-dd]]", Dialect::Modern)?;
                return site.computes(DataType::Date, move |a| {
                    pattern.read(a.str(0).trim().split(' ').next()?).map(days)
                });
            }
            let pattern = reader(&site, Dialect::Classic)?;
            site.computes(DataType::Date, move |a| {
                pattern.with(a.str(1), |pattern| pattern.read(a.str(0)).map(days))
            })
        },
    },
    Function {
        names: &["TO_TIMESTAMP"],
        syntax: "TO_TIMESTAMP(text [, pattern])",
        about: "The TIMESTAMP(3) in a text. NULL if it fits neither the pattern nor the form of \
                a timestamp literal.",
        examples: &[
            ("TO_TIMESTAMP('2024-07-04 18:05:09.25')", "2024-07-04 18:05:09.250"),
            ("TO_TIMESTAMP('4 Jul 24 6:05 PM', 'd MMM yy h:mm a')", "2024-07-04 18:05:00.000"),
        ],
        bind: |site| {
            let site = with_pattern(site.takes_optional(&[Text], &[Text])?);
            let pattern = reader(&site, Dialect::Modern)?;
            site.computes(DataType::Timestamp(3), move |a| {
                pattern.with(a.str(1), |pattern| {
                    read(pattern, a.str(0)).map(|time| calendar::to_millis(time.wall))
                })
            })
        },
    },
    Function {
        names: &["TO_TIMESTAMP_LTZ"],
        syntax: "TO_TIMESTAMP_LTZ(number [, precision]), TO_TIMESTAMP_LTZ(text [, pattern [, \
                zone]])",
        about: "The instant that a number since 1970 stands for: in seconds for precision 0, in \
                milliseconds for 3, the default, and so on up to 9. Or the instant in a text, \
                which is read in UTC unless a zone is given. NULL outside the years 0 to 9999.",
        examples: &[
            ("TO_TIMESTAMP_LTZ(86444, 0)", "1970-01-02 00:00:44.000"),
            ("TO_TIMESTAMP_LTZ(1500, 6)", "1970-01-01 00:00:00.001500"),
            (
                "TO_TIMESTAMP_LTZ('2024-07-04 18:05', 'yyyy-MM-dd HH:mm', 'Asia/Seoul')",
                "2024-07-04 09:05:00.000",
            ),
        ],
        bind: |site| {
            if site.ty(0).is_text() { instant_from_text(site) } else { instant_from_number(site) }
        },
    },
    Function {
        names: &["CONVERT_TZ"],
        syntax: "CONVERT_TZ(text, from_zone, to_zone)",
        about: "A time as `yyyy-MM-dd HH:mm:ss`, moved from the wall clock of one zone to that \
                of another. NULL if the text is no such time, or a zone that comes from the data \
                is unknown.",
        examples: &[(
            "CONVERT_TZ('2024-03-31 01:00:00', 'UTC', 'Europe/Berlin')",
            "2024-03-31 03:00:00",
        )],
        bind: |site| {
            let site = site.takes(&[Text, Text, Text])?;
            let (from, to) = (zone_at(&site, 1)?, zone_at(&site, 2)?);
            let pattern = Pattern::compile(DEFAULT_PATTERN, Dialect::Classic)?;
            site.writes(DataType::STRING, move |a, out| -> Result<_> {
                let instant = from.with(a.str(1), |zone| {
                    Some(pattern.read(a.str(0))?.instant(zone.as_ref()?, Dialect::Classic))
                })?;
                let wall = to.with(a.str(2), |zone| Some(zone.as_ref()?.to_wall(instant?)))?;
                Ok(wall.map(|wall| text::write_timestamp(wall, 0, out)))
            })
        },
    },
];

const DEFAULT_PATTERN: &str = "yyyy-MM-dd HH:mm:ss";

/// The milliseconds from the start of the year 0 to the end of the year 9999.
const YEARS: Range<i64> = -62_167_219_200_000..253_402_300_800_000;

/// Fills in the pattern, if it was left out.
fn with_pattern(mut site: Site) -> Site {
    if site.args.len() == 1 {
        site.args.push(Expr::literal(DEFAULT_PATTERN.into(), DataType::STRING));
    }
    site
}

fn reader(site: &Site, dialect: Dialect) -> Result<Prepared<Pattern>> {
    Prepared::new(site, 1, move |text| Pattern::compile_for_reading(text, dialect))
}

/// A zone that is unknown is an error if it is a constant, and otherwise None.
fn zone_at(site: &Site, index: usize) -> Result<Prepared<Option<Zone>>> {
    if let Some(unknown) = site.constant(index).filter(|name| find_zone(name.str()).is_none()) {
        Zone::parse(unknown.str())?;
    }
    Prepared::new(site, index, |name| Ok(find_zone(name)))
}

/// Reads by the pattern, or else as a literal: a date, with or without a time that has seconds.
fn read(pattern: &Pattern, text: &str) -> Option<Reading> {
    pattern.read(text).or_else(|| {
        let is_literal = !text.contains('T') && text.matches(':').count() != 1;
        match parse::timestamp(text.trim())? {
            Written::Wall(wall) if is_literal => Some(Reading { wall, zone: None }),
            _ => None,
        }
    })
}

fn date_format(site: Site) -> Result<Expr> {
    if site.ty(0).is_text() {
        let site = site.takes(&[Text, Text])?;
        let pattern = Prepared::new(&site, 1, |text| Pattern::compile(text, Dialect::Classic))?;
        let default = Pattern::compile(DEFAULT_PATTERN, Dialect::Modern)?;
        return site.writes(DataType::STRING, move |a, out| {
            pattern.with(a.str(1), |pattern| {
                let wall = read(&default, a.str(0))?.wall;
                pattern.write(Wall::from_nanos(wall), 0, &Zone::utc(), out);
                Some(())
            })
        });
    }
    let site = site.takes(&[Moment, Text])?;
    let pattern = Prepared::new(&site, 1, |text| Pattern::compile(text, Dialect::Modern))?;
    let reader = WallReader::new(&site, 0);
    let zone = if matches!(reader.ty, DataType::TimestampLtz(_)) {
        site.context.zone.clone()
    } else {
        Zone::utc()
    };
    let compiled = site.constant(1).map(|text| Pattern::compile(text.str(), Dialect::Modern));
    let by_seconds = compiled.transpose()?.is_some_and(|pattern| pattern.ignores_fractions())
        && matches!(reader.ty, DataType::Timestamp(0..=3) | DataType::TimestampLtz(0..=3));
    let call = site.writes(DataType::STRING, move |a, out| {
        let (wall, offset) = (reader.read(a, 0), zone.offset_at(a.int(0)));
        pattern.with(a.str(1), |pattern| pattern.write(wall, offset, &zone, out)).map(Some)
    })?;
    Ok(if by_seconds { once_a_second(call) } else { call })
}

/// Computes a call once for each run of rows whose first argument is in the same second.
fn once_a_second(call: Expr) -> Expr {
    with_shortcut(call, |columns, general| {
        if columns[0].nulls().is_some() {
            return general(columns);
        }
        let (mut firsts, mut second) = (Vec::new(), 0..0);
        let run = |(row, millis): (usize, &i64)| {
            if !second.contains(millis) {
                let into = millis.rem_euclid(1000);
                second = millis.saturating_sub(into)..millis.saturating_add(1000 - into);
                firsts.push(row as u32);
            }
            firsts.len() as u32 - 1
        };
        let runs: Vec<_> = columns[0].ints().iter().enumerate().map(run).collect();
        Ok(general(&Vec::from_iter(columns.iter().map(|it| it.take(&firsts))))?.take(&runs))
    })
}

fn instant_from_text(site: Site) -> Result<Expr> {
    let mut site = with_pattern(site.takes_optional(&[Text], &[Text, Text])?);
    if site.args.len() == 2 {
        site.args.push(Expr::literal("UTC".into(), DataType::STRING));
    }
    let (pattern, zone) = (reader(&site, Dialect::Modern)?, zone_at(&site, 2)?);
    let fraction = site.constant(1).map_or(0, |pattern| pattern.str().matches('S').count());
    let digits = fraction.clamp(3, 9) as u8;
    site.computes(DataType::TimestampLtz(digits), move |a| {
        let time = pattern.with(a.str(1), |pattern| read(pattern, a.str(0)))?;
        zone.with(a.str(2), |zone| {
            Some(calendar::truncate(time?.instant(zone.as_ref()?, Dialect::Modern), digits))
        })
    })
}

fn instant_from_number(site: Site) -> Result<Expr> {
    let site = site.takes_optional(&[Number], &[Integer])?;
    let checked = |precision: i64| match precision {
        0..=9 => Ok(precision as u8),
        _ => Err(Error::data(format!("the precision must be from 0 to 9, and is {precision}"))),
    };
    let constant = site.constant(1).map(|precision| checked(precision.int())).transpose()?;
    let digits = constant.unwrap_or(3).max(3);
    let (from, ty) = (site.ty(0), DataType::TimestampLtz(digits));
    if from.is_integer()
        && let Some(precision @ ..=3) = constant.or((site.args.len() == 1).then_some(3))
    {
        let unit = decimal::pow10(3 - precision) as i64;
        return site.computes(ty, move |a| {
            a.int(0).checked_mul(unit).filter(|millis| YEARS.contains(millis))
        });
    }
    site.computes(ty, move |a| -> Result<_> {
        let places = 9 - checked(a.int_or(1, 3))?;
        let nanos = match from.as_decimal() {
            Some((_, scale)) => decimal::rescale(a.digits(0), scale, places),
            None => decimal::from_float(a.float(0), decimal::MAX_PRECISION, places),
        };
        let years = calendar::from_millis(YEARS.start)..calendar::from_millis(YEARS.end);
        Ok(nanos
            .filter(|nanos| years.contains(nanos))
            .map(|nanos| calendar::truncate(nanos, digits)))
    })
}
