//! The proleptic Gregorian calendar on plain numbers.
//!
//! Every day number has a date here, so arithmetic that leaves the years 0 to 9999 cannot fail.

pub(crate) const NANOS_PER_MILLI: i128 = 1_000_000;
pub(crate) const NANOS_PER_SECOND: i128 = 1_000_000_000;
pub(crate) const MILLIS_PER_DAY: i64 = 86_400_000;
const NANOS_PER_DAY: i128 = MILLIS_PER_DAY as i128 * NANOS_PER_MILLI;

/// The calendar repeats after 400 years.
const DAYS_PER_CYCLE: i64 = 146_097;
/// Years are counted from March, which puts the leap day last.
const MARCH_OF_YEAR_ZERO: i64 = -719_468;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Date {
    pub year: i64,
    pub month: u32,
    pub day: u32,
}

impl Date {
    /// None if there is no such day.
    pub fn new(year: i64, month: u32, day: u32) -> Option<Date> {
        let exists = (1..=12).contains(&month) && (1..=days_in_month(year, month)).contains(&day);
        exists.then_some(Date { year, month, day })
    }

    pub fn from_days(days: i64) -> Date {
        let days = days.saturating_sub(MARCH_OF_YEAR_ZERO);
        let (cycle, day) = (days.div_euclid(DAYS_PER_CYCLE), days.rem_euclid(DAYS_PER_CYCLE));
        let year = (day - day / 1460 + day / 36_524 - day / 146_096) / 365;
        let day = day - (365 * year + year / 4 - year / 100);
        let month = (5 * day + 2) / 153;
        Date {
            year: cycle * 400 + year + i64::from(month >= 10),
            month: ((month + 2) % 12 + 1) as u32,
            day: (day - (153 * month + 2) / 5 + 1) as u32,
        }
    }

    /// Days since 1970.
    pub fn days(self) -> i64 {
        let year = self.year - i64::from(self.month <= 2);
        let (cycle, year) = (year.div_euclid(400), year.rem_euclid(400));
        let day = i64::from((153 * ((self.month + 9) % 12) + 2) / 5 + self.day) - 1;
        let in_cycle = 365 * year + year / 4 - year / 100 + day;
        cycle.saturating_mul(DAYS_PER_CYCLE).saturating_add(in_cycle + MARCH_OF_YEAR_ZERO)
    }

    /// Months since January 1970.
    pub fn months(self) -> i64 {
        (self.year - 1970) * 12 + i64::from(self.month) - 1
    }

    /// The same day `months` later, or the last day of a month that is too short.
    pub fn add_months(self, months: i64) -> Date {
        let months = self.months().saturating_add(months);
        let (year, month) = (1970 + months.div_euclid(12), months.rem_euclid(12) as u32 + 1);
        Date { year, month, day: self.day.min(days_in_month(year, month)) }
    }
}

pub(crate) fn days_in_month(year: i64, month: u32) -> u32 {
    match month {
        2 if year % 4 == 0 && (year % 100 != 0 || year % 400 == 0) => 29,
        2 => 28,
        4 | 6 | 9 | 11 => 30,
        _ => 31,
    }
}

/// A timestamp as days since 1970 and nanoseconds since midnight.
pub(crate) fn split(nanos: i128) -> (i64, i64) {
    const DAY: i64 = NANOS_PER_DAY as i64;
    // Dividing 128 bits is several times slower, and only distant centuries need it.
    match i64::try_from(nanos) {
        Ok(nanos) => (nanos.div_euclid(DAY), nanos.rem_euclid(DAY)),
        Err(_) => (nanos.div_euclid(NANOS_PER_DAY) as i64, nanos.rem_euclid(NANOS_PER_DAY) as i64),
    }
}

/// The inverse of [`split`].
pub(crate) fn join(days: i64, nanos_of_day: i64) -> i128 {
    i128::from(days) * NANOS_PER_DAY + i128::from(nanos_of_day)
}

pub(crate) fn to_millis(nanos: i128) -> i64 {
    let (days, nanos) = split(nanos);
    days.saturating_mul(MILLIS_PER_DAY).saturating_add(nanos / NANOS_PER_MILLI as i64)
}

pub(crate) fn from_millis(millis: i64) -> i128 {
    i128::from(millis) * NANOS_PER_MILLI
}

/// Cuts a timestamp down to `digits` fraction digits.
pub(crate) fn truncate(nanos: i128, digits: u8) -> i128 {
    nanos - i128::from(split(nanos).1 % 10_i64.pow(9 - u32::from(digits.min(9))))
}

pub(crate) fn add_months(nanos: i128, months: i64) -> i128 {
    let (days, time) = split(nanos);
    join(Date::from_days(days).add_months(months).days(), time)
}

/// The system's clock, in milliseconds since 1970.
pub(crate) fn now() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn days_agree_with_jiff() {
        let mut date = jiff::civil::date(1599, 1, 1);
        let first = Date::new(1599, 1, 1).unwrap().days();
        for days in first..first + 200_000 {
            let ours = Date::from_days(days);
            let theirs = Date::new(date.year().into(), date.month() as u32, date.day() as u32);
            assert_eq!((Some(ours), ours.days()), (theirs, days));
            date = date.tomorrow().unwrap();
        }
        assert_eq!(Date::from_days(0), Date { year: 1970, month: 1, day: 1 });
    }
}
