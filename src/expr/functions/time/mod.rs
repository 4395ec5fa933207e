//! Functions on dates, times, timestamps and intervals.

pub(super) mod clock;
pub(super) mod fields;
mod pattern;
mod pattern_reading;
pub(super) mod shift;
pub(super) mod texts;

use super::kernels::Args;
use crate::expr::Site;
use crate::types::calendar::{self, Date, MILLIS_PER_DAY, NANOS_PER_MILLI};
use crate::types::{DataType, Zone};

const SECOND: i64 = 1_000_000_000;
const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;

/// A length of time that can be added, counted or rounded to.
#[derive(Clone, Copy, PartialEq)]
enum Unit {
    Nanos(i64),
    Months(i64),
}

const WEEK: Unit = Unit::Nanos(7 * DAY);

const UNITS: &[(&str, Unit)] = &[
    ("NANOSECOND", Unit::Nanos(1)),
    ("MICROSECOND", Unit::Nanos(1000)),
    ("MILLISECOND", Unit::Nanos(1_000_000)),
    ("SECOND", Unit::Nanos(SECOND)),
    ("MINUTE", Unit::Nanos(MINUTE)),
    ("HOUR", Unit::Nanos(HOUR)),
    ("DAY", Unit::Nanos(DAY)),
    ("WEEK", WEEK),
    ("MONTH", Unit::Months(1)),
    ("QUARTER", Unit::Months(3)),
    ("YEAR", Unit::Months(12)),
    ("DECADE", Unit::Months(120)),
    ("CENTURY", Unit::Months(1200)),
    ("MILLENNIUM", Unit::Months(12_000)),
];

/// A zone by its name or offset, or by a common abbreviation.
fn find_zone(name: &str) -> Option<Zone> {
    Zone::find(match name {
        "PST" => "America/Los_Angeles",
        "CST" => "America/Chicago",
        "AST" => "America/Anchorage",
        "BET" => "America/Sao_Paulo",
        "ECT" => "Europe/Paris",
        "CAT" => "Africa/Harare",
        "EAT" => "Africa/Addis_Ababa",
        "IST" => "Asia/Kolkata",
        "CTT" => "Asia/Shanghai",
        "JST" => "Asia/Tokyo",
        "AET" => "Australia/Sydney",
        "PDT" => "-07",
        "MDT" => "-06",
        "CDT" => "-05",
        "EDT" => "-04",
        "CEST" => "+02",
        name => name,
    })
}

/// A reading of the wall clock.
#[derive(Clone, Copy)]
struct Wall {
    /// Since 1970.
    days: i64,
    /// Since midnight.
    nanos: i64,
}

impl Wall {
    #[inline]
    fn from_millis(millis: i64) -> Wall {
        let nanos = millis.rem_euclid(MILLIS_PER_DAY) * NANOS_PER_MILLI as i64;
        Wall { days: millis.div_euclid(MILLIS_PER_DAY), nanos }
    }

    fn from_nanos(nanos: i128) -> Wall {
        let (days, nanos) = calendar::split(nanos);
        Wall { days, nanos }
    }

    fn to_nanos(self) -> i128 {
        calendar::join(self.days, self.nanos)
    }

    fn date(self) -> Date {
        Date::from_days(self.days)
    }

    fn days_since_sunday(self) -> i64 {
        (self.days.rem_euclid(7) + 4) % 7
    }

    fn days_since_monday(self) -> i64 {
        (self.days_since_sunday() + 6) % 7
    }

    fn day_of_year(self) -> i64 {
        self.days.wrapping_sub(Date { month: 1, day: 1, ..self.date() }.days()).wrapping_add(1)
    }

    /// The year and number of a week, which belongs to the year of the day `ahead` of this one.
    fn week(self, ahead: i64) -> (i64, i64) {
        let decisive = Wall { days: self.days.saturating_add(ahead), ..self };
        (decisive.date().year, (decisive.day_of_year() - 1) / 7 + 1)
    }
}

/// Reads the wall clock from arguments of one type.
struct WallReader {
    ty: DataType,
    zone: Zone,
}

impl WallReader {
    fn new(site: &Site, index: usize) -> Self {
        WallReader { ty: site.ty(index), zone: site.context.zone.clone() }
    }

    #[inline]
    fn read(&self, a: Args, index: usize) -> Wall {
        match self.ty {
            DataType::Date => Wall { days: a.int(index), nanos: 0 },
            DataType::Timestamp(0..=3) => Wall::from_millis(a.int(index)),
            DataType::TimestampLtz(0..=3) => {
                Wall::from_millis(a.int(index).saturating_add(self.zone.offset_at(a.int(index))))
            }
            DataType::TimestampLtz(_) => Wall::from_nanos(self.zone.to_wall(a.nanos(index))),
            _ => Wall::from_nanos(a.nanos(index)),
        }
    }
}
