//! PRINTF: the formats of Java's `Formatter`, but for those of times.

use std::ops::Range;

use crate::error::{Error, Result};
use crate::expr::functions::signature::Param::*;
use crate::expr::size::check_size;
use crate::expr::{Expr, Site};
use crate::types::{DataType, Value, Zone, parse, text};

use super::{length, split_after};

pub(super) fn bind(site: Site) -> Result<Expr> {
    let site = site.takes_many(&[Text], Any)?;
    let types: Vec<_> = site.args.iter().map(|arg| arg.ty.clone()).collect();
    let zone = site.context.zone.clone();
    site.on_first_value(DataType::STRING, move |args| printf(args, &types, &zone))
}

/// What stands between a `%` and its conversion, and the conversion.
struct Specifier<'a> {
    argument: Option<usize>,
    flags: &'a str,
    width: usize,
    precision: Option<usize>,
    conversion: char,
}

/// The format is the first of the `args`, so the numbers of the others are their indices.
fn printf(args: &[Value], types: &[DataType], zone: &Zone) -> Result<Option<Value>> {
    let (mut format, mut out) = (args[0].str(), String::new());
    let (mut taken, mut index) = (0, 0);
    while let Some((before, rest)) = format.split_once('%') {
        out.push_str(before);
        let Some((specifier, rest)) = Specifier::parse(rest) else { return Ok(None) };
        format = rest;
        check_size(
            out.len().saturating_add(specifier.width.max(specifier.precision.unwrap_or(0))),
        )?;
        let text = match specifier.conversion {
            '%' => Some("%".to_owned()),
            'n' => Some("\n".to_owned()),
            c @ ('t' | 'T' | 'a' | 'A' | 'h' | 'H') => {
                return Err(Error::data(format!("PRINTF does not support the conversion `%{c}`")));
            }
            _ => {
                if !specifier.flags.contains('<') {
                    taken += usize::from(specifier.argument.is_none());
                    index = specifier.argument.unwrap_or(taken);
                }
                let value = if index > 0 { args.get(index) } else { None };
                value.and_then(|value| specifier.convert(value, &types[index], zone))
            }
        };
        let Some(text) = text else { return Ok(None) };
        let padding = " ".repeat(specifier.width.saturating_sub(length(&text) as usize));
        out.extend(if specifier.flags.contains('-') { [text, padding] } else { [padding, text] });
    }
    out.push_str(format);
    check_size(out.len()).map(|()| Some(out.into()))
}

fn split_while(text: &str, test: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !test(c)).unwrap_or(text.len()))
}

impl<'a> Specifier<'a> {
    fn parse(text: &'a str) -> Option<(Self, &'a str)> {
        let number = |text: &'a str| {
            let (digits, rest) = split_while(text, |c| c.is_ascii_digit());
            (digits.parse::<usize>().ok(), rest)
        };
        let (argument, rest) = match number(text) {
            (argument, rest) if rest.starts_with('$') => (Some(argument?), &rest[1..]),
            _ => (None, text),
        };
        let (flags, rest) = split_while(rest, |c| "-#+ 0,(<".contains(c));
        let (width, rest) = number(rest);
        let (precision, rest) = rest.strip_prefix('.').map_or((None, rest), number);
        let mut rest = rest.chars();
        let (width, conversion) = (width.unwrap_or(0), rest.next()?);
        Some((Specifier { argument, flags, width, precision, conversion }, rest.as_str()))
    }

    fn convert(&self, value: &Value, ty: &DataType, zone: &Zone) -> Option<String> {
        let cut = |text: &str| {
            split_after(text, self.precision.map_or(i64::MAX, |count| count as i64)).0.to_owned()
        };
        let text = match (self.conversion.to_ascii_lowercase(), value) {
            ('b' | 's', Value::Bool(truth)) => cut(&truth.to_string()),
            ('b', _) => cut(&(!value.is_null()).to_string()),
            (_, Value::Null) => cut("null"),
            ('s', _) => cut(&text::show(value, ty, zone)),
            ('c', Value::Int(code)) => char::from_u32((*code).try_into().ok()?)?.into(),
            ('d', Value::Int(n)) => self.signed(*n < 0, &n.unsigned_abs().to_string()),
            (radix @ ('x' | 'o'), Value::Int(n)) => {
                let bits = *n as u64 & u64::MAX >> (64 - ty.integer_bits()?);
                let (prefix, digits) = if radix == 'x' {
                    ("0x", format!("{bits:x}"))
                } else {
                    ("0", format!("{bits:o}"))
                };
                self.filled(if self.flags.contains('#') { prefix } else { "" }, &digits, "")
            }
            ('e' | 'f' | 'g', Value::Float(x)) if !x.is_finite() => text::show(value, ty, zone),
            ('e' | 'f' | 'g', Value::Float(x)) => self.real(&format!("{x:e}"))?,
            ('e' | 'f' | 'g', Value::Decimal(digits)) => {
                self.real(&format!("{digits}e-{}", ty.as_decimal()?.1))?
            }
            _ => return None,
        };
        Some(if self.conversion.is_ascii_uppercase() { text.to_uppercase() } else { text })
    }

    /// Lays out a number that is given with an exponent.
    fn real(&self, number: &str) -> Option<String> {
        let (negative, number) = parse::sign(number);
        let (mut digits, precision) = (Digits::parse(number)?, self.precision.unwrap_or(6) as i64);
        let text = match self.conversion.to_ascii_lowercase() {
            'f' => digits.plain(precision),
            'e' => digits.scientific(precision),
            _ => {
                let precision = precision.max(1);
                digits.round(precision);
                match (-3..=precision).contains(&digits.point) {
                    true => digits.plain(precision - digits.point),
                    false => digits.scientific(precision - 1),
                }
            }
        };
        Some(self.signed(negative, &text))
    }

    fn signed(&self, negative: bool, magnitude: &str) -> String {
        let (whole, rest) = split_while(magnitude, |c| c.is_ascii_digit());
        let mut grouped = String::new();
        for (index, digit) in whole.char_indices() {
            let starts_group = index > 0 && (whole.len() - index).is_multiple_of(3);
            grouped.extend((starts_group && self.flags.contains(',')).then_some(','));
            grouped.push(digit);
        }
        let (prefix, suffix) = match negative {
            true if self.flags.contains('(') => ("(", ")"),
            true => ("-", ""),
            false => {
                (["+", " "].into_iter().find(|flag| self.flags.contains(flag)).unwrap_or(""), "")
            }
        };
        self.filled(prefix, &(grouped + rest), suffix)
    }

    fn filled(&self, prefix: &str, digits: &str, suffix: &str) -> String {
        let width = if self.flags.contains('0') { self.width } else { 0 };
        let zeros = "0".repeat(width.saturating_sub(prefix.len() + digits.len() + suffix.len()));
        [prefix, &zeros, digits, suffix].concat()
    }
}

/// Decimal digits without leading zeros, of which `point` stand before the point. Java rounds
/// these, halves upward, where Rust would round the binary value.
struct Digits {
    digits: Vec<u8>,
    point: i64,
}

impl Digits {
    fn parse(number: &str) -> Option<Digits> {
        let (mantissa, exponent) = number.split_once('e')?;
        let point =
            mantissa.find('.').unwrap_or(mantissa.len()) as i64 + exponent.parse::<i64>().ok()?;
        let digits =
            mantissa.bytes().filter(u8::is_ascii_digit).map(|digit| digit - b'0').collect();
        Some(Digits { digits, point: if mantissa == "0" { 1 } else { point } })
    }

    fn at(&self, index: i64) -> u8 {
        usize::try_from(index)
            .ok()
            .and_then(|index| self.digits.get(index))
            .map_or(0, |digit| *digit)
    }

    /// Keeps the first `count` digits.
    fn round(&mut self, count: i64) {
        let upward = self.at(count) >= 5;
        self.digits.truncate(count.max(0) as usize);
        if upward {
            while self.digits.pop_if(|digit| *digit == 9).is_some() {}
            match self.digits.last_mut() {
                Some(digit) => *digit += 1,
                None => (self.digits, self.point) = (vec![1], self.point + 1),
            }
        }
    }

    /// The digits up to `point`, and `places` after it.
    fn show(&self, point: i64, places: i64) -> String {
        let run = |range: Range<i64>| {
            range.map(|index| char::from(b'0' + self.at(index))).collect::<String>()
        };
        let whole = run(point.min(1) - 1..point);
        if places > 0 { format!("{whole}.{}", run(point..point + places)) } else { whole }
    }

    fn plain(&mut self, places: i64) -> String {
        self.round(self.point + places);
        self.show(self.point, places)
    }

    fn scientific(&mut self, places: i64) -> String {
        self.round(1 + places);
        format!("{}e{:+03}", self.show(1, places), self.point - 1)
    }
}
