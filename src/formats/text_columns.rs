//! Writes the commonest kinds of column as text, straight from their arrays and without making a value of each cell.

use arrow_array::StringViewArray;
use arrow_buffer::NullBuffer;
use wide::u8x16;

use super::scalar::Style;
use crate::types::calendar::MILLIS_PER_DAY;
use crate::types::{Column, Data, DataType, text};

pub(super) struct TextColumn<'a> {
    nulls: Option<&'a NullBuffer>,
    pub cells: Cells<'a>,
}

pub(super) enum Cells<'a> {
    Integers(&'a [i64]),
    Timestamps(&'a [i64], TimestampWriter),
    Texts(&'a StringViewArray),
    /// They are written as values.
    Other,
}

impl<'a> TextColumn<'a> {
    pub fn new(column: &'a Column, style: Style) -> Self {
        let cells = match &column.data {
            Data::Int(values) if column.ty.is_integer() => Cells::Integers(values.values()),
            Data::Int(values) if column.ty.is_timestamp() && !style.as_cast => {
                Cells::Timestamps(values.values(), TimestampWriter::new(&column.ty, style))
            }
            Data::Text(texts) if column.ty.is_text() => Cells::Texts(texts),
            _ => Cells::Other,
        };
        TextColumn { nulls: column.nulls(), cells }
    }

    #[inline(always)]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.is_some_and(|nulls| nulls.is_null(row))
    }
}

#[inline(always)]
pub(super) fn write_integer(n: i64, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(n).as_bytes());
}

/// Whether `text` has a byte that `marks` picks out of the 16 that it is given. A space must not be one.
#[inline(always)]
pub(super) fn has_any(text: &[u8], marks: impl Fn(u8x16) -> u8x16) -> bool {
    let Some(last) = text.last_chunk() else {
        return marks(padded(text)).any();
    };
    let mut found = marks(u8x16::new(*last));
    for block in text.as_chunks().0 {
        found |= marks(u8x16::new(*block));
    }
    found.any()
}

/// Each byte of a short text, some of them twice, and spaces. Two reads that overlap spare a call of `memcpy`.
#[inline(always)]
fn padded(text: &[u8]) -> u8x16 {
    let mut lanes = [b' '; 16];
    if let (Some(first), Some(last)) = (text.first_chunk::<8>(), text.last_chunk::<8>()) {
        lanes[..8].copy_from_slice(first);
        lanes[8..].copy_from_slice(last);
    } else if let (Some(first), Some(last)) = (text.first_chunk::<4>(), text.last_chunk::<4>()) {
        lanes[..4].copy_from_slice(first);
        lanes[4..8].copy_from_slice(last);
    } else if let (Some(&first), Some(&last)) = (text.first(), text.last()) {
        lanes[..3].copy_from_slice(&[first, text[text.len() / 2], last]);
    }
    u8x16::new(lanes)
}

/// Writes milliseconds as [`scalar::write`](super::scalar::write) does. It remembers the text of the last day,
/// which neighbouring rows tend to share.
pub(super) struct TimestampWriter {
    day: Option<i64>,
    /// That day, and what separates it from the time.
    date: String,
    separator: char,
    is_instant: bool,
}

impl TimestampWriter {
    fn new(ty: &DataType, style: Style) -> TimestampWriter {
        let is_instant = matches!(ty, DataType::TimestampLtz(_));
        TimestampWriter {
            day: None,
            date: String::new(),
            separator: style.time_separator,
            is_instant,
        }
    }

    #[inline]
    pub fn write(&mut self, millis: i64, out: &mut Vec<u8>) {
        let (day, time) =
            (millis.div_euclid(MILLIS_PER_DAY), millis.rem_euclid(MILLIS_PER_DAY) as u32);
        if self.day != Some(day) {
            self.day = Some(day);
            self.date.clear();
            text::write_date(day, &mut self.date);
            self.date.push(self.separator);
        }
        out.extend_from_slice(self.date.as_bytes());
        let (seconds, fraction) = (time / 1000, time % 1000);
        let (hour, minute, second) = (seconds / 3600, seconds / 60 % 60, seconds % 60);
        let digit = |n: u32| b'0' + (n % 10) as u8;
        out.extend_from_slice(&[
            digit(hour / 10),
            digit(hour),
            b':',
            digit(minute / 10),
            digit(minute),
            b':',
        ]);
        out.extend_from_slice(&[digit(second / 10), digit(second), b'.']);
        out.extend_from_slice(&[digit(fraction / 100), digit(fraction / 10), digit(fraction)]);
        // The fraction loses its trailing zeros, and with the last of them its point.
        let zeros = usize::from(fraction % 10 == 0) + usize::from(fraction % 100 == 0);
        out.truncate(out.len() - zeros - 2 * usize::from(fraction == 0));
        if self.is_instant {
            out.push(b'Z');
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::formats::scalar;
    use crate::types::{Value, Zone, calendar};

    #[test]
    fn timestamps_are_written_as_their_values_are() {
        let mut random = fastrand::Rng::with_seed(1);
        let style = Style { plain_decimals: false, time_separator: 'T', as_cast: false };
        for ty in [DataType::Timestamp(3), DataType::TimestampLtz(0)] {
            let mut writer = TimestampWriter::new(&ty, style);
            for _ in 0..10_000 {
                let unit = 10_i64.pow(random.u32(..5));
                let millis = (random.i64(..) >> random.u8(15..50)) / unit * unit;
                let (mut quick, mut general) = (Vec::new(), String::new());
                writer.write(millis, &mut quick);
                let value = Value::Timestamp(calendar::from_millis(millis));
                scalar::write(&value, &ty, style, &Zone::utc(), &mut general);
                assert_eq!(String::from_utf8(quick).unwrap(), general);
            }
        }
    }

    #[test]
    fn a_byte_is_found_at_any_place_of_a_text_of_any_length() {
        let has_quote = |text: &[u8]| has_any(text, |lanes| lanes.cmp_eq(u8x16::splat(b'"')));
        for length in 0..50 {
            assert!(!has_quote(&vec![b'a'; length]));
            for at in 0..length {
                let mut text = vec![b'a'; length];
                text[at] = b'"';
                assert!(has_quote(&text), "{at} of {length}");
            }
        }
    }
}
