//! Integers and timestamps in their usual forms, read without a branch for each digit.
//!
//! None only means that the general parser has to decide.

use std::ops::Range;

use bytemuck::cast;
use wide::{i16x8, u16x8, u64x2};

use crate::types::calendar::{Date, MILLIS_PER_DAY};

const ZEROS: u64 = u64::from_le_bytes([b'0'; 8]);

/// Stands for a field that was not read. It is no number that is read here.
pub(super) const UNREAD: i64 = i64::MIN;

/// Reads the fields that are one to eight digits, and tells whether all were. The first loop is short,
/// so that its loads overlap, and the second works on several numbers at a time.
#[inline(always)]
pub(super) fn short_integers(
    text: &[u8],
    fields: impl ExactSizeIterator<Item = Range<usize>>,
) -> (Vec<i64>, bool) {
    let count = fields.len();
    let mut values = vec![0; count.next_multiple_of(2)];
    for (value, field) in values.iter_mut().zip(fields) {
        let spare = 8_usize.wrapping_sub(field.end.wrapping_sub(field.start));
        *value = match text.get(field.end.wrapping_sub(8)..field.end).and_then(<[u8]>::first_chunk)
        {
            Some(word) if spare < 8 => ((u64::from_le_bytes(*word) ^ ZEROS) & KEPT[spare]) as i64,
            None if spare < 8 => digits_near_start(&text[field]),
            _ => -1,
        };
    }
    let is_whole = values.iter().fold(0, |all, &digits| all | non_digits(digits as u64)) == 0;
    let (twos, _) = values.as_chunks_mut::<2>();
    if is_whole {
        twos.iter_mut().for_each(|two| *two = two_numbers(*two));
    } else {
        for two in twos {
            let numbers = two_numbers(*two);
            for (value, number) in two.iter_mut().zip(numbers) {
                *value = if non_digits(*value as u64) == 0 { number } else { UNREAD };
            }
        }
    }
    values.truncate(count);
    (values, is_whole)
}

/// For a field that ends within the text's first eight bytes. Were it left unread, a table's first column would never be whole.
#[cold]
fn digits_near_start(field: &[u8]) -> i64 {
    let mut word = [b'0'; 8];
    word[8 - field.len()..].copy_from_slice(field);
    (u64::from_le_bytes(word) ^ ZEROS) as i64
}

/// The numbers of two words, each of which has a digit in each byte. Each step joins neighbours.
#[inline(always)]
fn two_numbers(digits: [i64; 2]) -> [i64; 2] {
    let pairs: u16x8 = (cast::<_, u16x8>(digits) * u16x8::splat(10 << 8 | 1)) >> 8;
    let fours: u64x2 =
        cast(cast::<_, i16x8>(pairs).dot(i16x8::new([100, 1, 100, 1, 100, 1, 100, 1])));
    let side_by_side: u64x2 = fours | fours >> 16;
    cast(cast::<_, i16x8>(side_by_side).dot(i16x8::new([10_000, 1, 0, 0, 10_000, 1, 0, 0])))
}

/// Masks that drop so many of the first bytes of a word.
const KEPT: [u64; 8] = [!0, !0 << 8, !0 << 16, !0 << 24, !0 << 32, !0 << 40, !0 << 48, !0 << 56];

/// Not zero if a byte is over 9. Adding 0x76 sets the top bit of such a byte.
#[inline(always)]
fn non_digits(digits: u64) -> u64 {
    (digits | digits.wrapping_add(0x7676_7676_7676_7676)) & 0x8080_8080_8080_8080
}

/// An optional minus and up to 16 digits.
#[inline(always)]
pub(super) fn integer(text: &[u8], field: Range<usize>) -> Option<i64> {
    let negative = *text.get(field.start)? == b'-';
    let length = field.len().wrapping_sub(usize::from(negative));
    let magnitude = match length {
        1..=8 => digits_before(text, field.end, length)?,
        9..=16 => {
            let high = digits_before(text, field.end - 8, length - 8)?;
            high * 100_000_000 + digits_before(text, field.end, 8)?
        }
        _ => return None,
    };
    Some(if negative { -magnitude } else { magnitude })
}

/// The number that the last `count` of the eight bytes before `end` spell.
#[inline(always)]
fn digits_before(text: &[u8], end: usize, count: usize) -> Option<i64> {
    let word = u64::from_le_bytes(*text.get(end.wrapping_sub(8)..end)?.first_chunk()?);
    let digits = (word ^ ZEROS) & u64::MAX << (8 * (8 - count));
    if non_digits(digits) != 0 {
        return None;
    }
    let pairs = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00FF_00FF_00FF_00FF;
    let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_FFFF_0000_FFFF;
    Some((fours.wrapping_mul(10_000 << 32 | 1) >> 32) as i64)
}

/// Reads `yyyy-MM-dd HH:mm:ss[.SSS]` as milliseconds. It remembers the last minute, which
/// neighbouring rows tend to share.
pub(super) struct Timestamps {
    minute: [u8; 16],
    millis: i64,
}

impl Timestamps {
    pub fn new() -> Self {
        Timestamps { minute: *b"1970-01-01 00:00", millis: 0 }
    }

    #[inline(always)]
    pub fn read(&mut self, text: &[u8]) -> Option<i64> {
        if let Ok(whole) = <&[u8; 23]>::try_from(text)
            && whole[..16] == self.minute
        {
            // Each byte becomes its digit, or zero for a mark, and must be within its own limit.
            let rest =
                (u64::from_le_bytes(*whole.last_chunk()?) >> 8) ^ u64::from_le_bytes(*b":00.000\0");
            let room = u64::from_le_bytes([0, 5, 9, 0, 9, 9, 9, 0].map(|limit| 0x7F - limit));
            if (rest | rest.wrapping_add(room)) & 0x8080_8080_8080_8080 == 0 {
                let digit = |at: u32| i64::from((rest >> (8 * at)) as u8);
                let seconds = digit(1) * 10 + digit(2);
                return Some(
                    self.millis + seconds * 1000 + digit(4) * 100 + digit(5) * 10 + digit(6),
                );
            }
        }
        self.read_any(text)
    }

    #[inline(never)]
    fn read_any(&mut self, text: &[u8]) -> Option<i64> {
        let (minute, rest) = text.split_first_chunk()?;
        let millis = match *rest {
            [b':', a, b, b'.', c, d, e] => number([a, b, c, d, e])?,
            [b':', a, b, b'.', c, d] => number([a, b, c, d])? * 10,
            [b':', a, b, b'.', c] => number([a, b, c])? * 100,
            [b':', a, b] => number([a, b])? * 1000,
            _ => return None,
        };
        if *minute != self.minute {
            *self = Timestamps { minute: *minute, millis: start_of(minute)? };
        }
        (millis < 60_000).then(|| self.millis + i64::from(millis))
    }
}

fn start_of(minute: &[u8; 16]) -> Option<i64> {
    let [a, b, c, d, b'-', e, f, b'-', g, h, b' ' | b'T', i, j, b':', k, l] = *minute else {
        return None;
    };
    let date = Date::new(number([a, b, c, d])?.into(), number([e, f])?, number([g, h])?)?;
    let (hour, minute) = (number([i, j])?, number([k, l])?);
    (hour < 24 && minute < 60)
        .then(|| date.days() * MILLIS_PER_DAY + i64::from(hour * 60 + minute) * 60_000)
}

#[inline(always)]
fn number<const N: usize>(text: [u8; N]) -> Option<u32> {
    let digits = text.map(|byte| u32::from(byte.wrapping_sub(b'0')));
    let valid = digits.iter().fold(true, |valid, &digit| valid & (digit < 10));
    valid.then(|| digits.iter().fold(0, |sum, digit| sum * 10 + digit))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::calendar::from_millis;
    use crate::types::parse::{self, Written};

    #[test]
    fn agree_with_the_general_parsers() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut timestamps, mut accepted) = (Timestamps::new(), [0, 0]);
        for _ in 0..50_000 {
            let mut mutated = |text: &str| {
                let mut bytes = text.as_bytes()[..random.usize(1..=text.len())].to_vec();
                let at = random.usize(..bytes.len());
                bytes[at] = random.choice(*b"0123456789-/:. T").unwrap();
                String::from_utf8(bytes).unwrap()
            };
            let text = mutated("-9876543210123456789");
            if let Some(n) = integer(format!("1234567,{text}").as_bytes(), 8..8 + text.len()) {
                assert_eq!(parse::integer(&text, 64), Some(n), "{text}");
                accepted[0] += 1;
            }
            let text = mutated("987654321");
            let (line, second) = (format!("{text},1234567,{text}"), text.len() + 1);
            let fields = [0..text.len(), second..second + 7, second + 8..line.len()];
            let is_short = text.len() <= 8 && text.bytes().all(|byte| byte.is_ascii_digit());
            let number = if is_short { text.parse().unwrap() } else { UNREAD };
            let expected = (vec![number, 1_234_567, number], is_short);
            assert_eq!(short_integers(line.as_bytes(), fields.into_iter()), expected, "{text}");
            let text = mutated("2024-02-29 23:59:58.765");
            if let Some(millis) = timestamps.read(text.as_bytes()) {
                assert_eq!(parse::timestamp(&text), Some(Written::Wall(from_millis(millis))));
                accepted[1] += 1;
            }
        }
        assert!(accepted.iter().all(|&count| count > 1000), "{accepted:?}");
    }
}
