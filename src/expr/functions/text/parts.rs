//! Measuring a text, searching it, and cutting it up.

use std::iter::successors;

use memchr::memchr_iter;
use wide::u8x16;

use super::alphabet::Alphabet;
use super::java_regex::JavaRegex;
use super::{capacity, length, split_after};
use crate::error::{Error, Result};
use crate::expr::functions::collections::{list, map};
use crate::expr::functions::kernels::{Args, null_only_from_arguments, with_shortcut};
use crate::expr::functions::prepared::Prepared;
use crate::expr::functions::signature::Param::*;
use crate::expr::{Expr, Function, Site};
use crate::types::{Data, DataType, TextBuilder, UNLIMITED, Value};

pub(crate) const FUNCTIONS: &[Function] = &[
    Function {
        names: &["CHAR_LENGTH", "CHARACTER_LENGTH"],
        syntax: "CHAR_LENGTH(text)",
        about: "The number of characters.",
        examples: &[("CHAR_LENGTH('fjörd')", "5")],
        bind: |site| site.takes(&[Text])?.computes(DataType::Int, |a| length(a.str(0))),
    },
    Function {
        names: &["OCTET_LENGTH"],
        syntax: "OCTET_LENGTH(value)",
        about: "The number of bytes of a binary, or of a text in UTF-8. Not in Flink.",
        examples: &[("OCTET_LENGTH('fjörd')", "6")],
        bind: |site| {
            site.takes(&[Bytes])?.on_values(DataType::Int, |args| args[0].bytes().len() as i64)
        },
    },
    Function {
        names: &["ASCII"],
        syntax: "ASCII(text)",
        about: "The code point of the first character, or 0 for an empty text.",
        examples: &[("ASCII('abc')", "97"), ("ASCII('é')", "233")],
        bind: |site| {
            site.takes(&[Text])?
                .computes(DataType::Int, |a| a.str(0).chars().next().map_or(0, |c| c as i64))
        },
    },
    Function {
        names: &["SUBSTRING", "SUBSTR"],
        syntax: "SUBSTRING(text FROM start [FOR count]), SUBSTRING(text, start [, count])",
        about: "The characters from `start` on, or `count` of them. A start of 0 is like 1, and \
                a negative one counts from the end. NULL if the count is negative.",
        examples: &[("SUBSTRING('harbour' FROM 2 FOR 3)", "arb"), ("SUBSTR('harbour', -3)", "our")],
        bind: |site| {
            part(site.takes_optional(&[Text, Integer], &[Integer])?, 0, |a| {
                let (text, start, count) = (a.str(0), a.int(1), a.int_or(2, i64::MAX));
                let skipped = if start < 0 { length(text) + start } else { (start - 1).max(0) };
                let rest = if skipped < 0 { "" } else { split_after(text, skipped).1 };
                (count >= 0).then(|| split_after(rest, count).0)
            })
        },
    },
    Function {
        names: &["LEFT"],
        syntax: "LEFT(text, count)",
        about: "The first `count` characters.",
        examples: &[("LEFT('harbour', 3)", "har")],
        bind: |site| {
            part(site.takes(&[Text, Integer])?, 0, |a| Some(split_after(a.str(0), a.int(1)).0))
        },
    },
    Function {
        names: &["RIGHT"],
        syntax: "RIGHT(text, count)",
        about: "The last `count` characters.",
        examples: &[("RIGHT('harbour', 3)", "our")],
        bind: |site| {
            part(site.takes(&[Text, Integer])?, 0, |a| {
                Some(split_after(a.str(0), length(a.str(0)).saturating_sub(a.int(1))).1)
            })
        },
    },
    Function {
        names: &["TRIM"],
        syntax: "TRIM([[BOTH | LEADING | TRAILING] [characters] FROM] text)",
        about: "The text without any of the characters, by default the space, at its ends.",
        examples: &[("TRIM('  ox ') || '|'", "ox|"), ("TRIM(LEADING '0' FROM '0070')", "70")],
        bind: |site| {
            let site = site.takes(&[Text, Text, Text])?;
            let ends = site.keyword(0, &[("BOTH", BOTH), ("LEADING", START), ("TRAILING", END)])?;
            part(site, 2, move |a| Some(trim(a.str(2), a.str(1), ends)))
                .map(null_only_from_arguments)
        },
    },
    Function {
        names: &["LTRIM"],
        syntax: "LTRIM(text [, characters])",
        about: "The text without any of the characters, by default the space, at its start.",
        examples: &[("LTRIM('xyhix', 'yx')", "hix")],
        bind: |site| trim_call(site, START),
    },
    Function {
        names: &["RTRIM"],
        syntax: "RTRIM(text [, characters])",
        about: "The same, at its end.",
        examples: &[("RTRIM('xyhix', 'yx')", "xyhi")],
        bind: |site| trim_call(site, END),
    },
    Function {
        names: &["BTRIM"],
        syntax: "BTRIM(text [, characters])",
        about: "The same, at both ends.",
        examples: &[("BTRIM('xyhix', 'yx')", "hi")],
        bind: |site| trim_call(site, BOTH),
    },
    Function {
        names: &["STARTSWITH", "STARTS_WITH"],
        syntax: "STARTSWITH(value, prefix)",
        about: "Whether a text or a binary starts with the prefix.",
        examples: &[("STARTSWITH('harbour', 'har')", "TRUE")],
        bind: |site| test_bytes(site, <[u8]>::starts_with),
    },
    Function {
        names: &["ENDSWITH", "ENDS_WITH"],
        syntax: "ENDSWITH(value, suffix)",
        about: "Whether a text or a binary ends with the suffix.",
        examples: &[("ENDSWITH(x'0102', x'02')", "TRUE")],
        bind: |site| test_bytes(site, <[u8]>::ends_with),
    },
    Function {
        names: &["POSITION", "LOCATE"],
        syntax: "POSITION(part IN text [FROM start]), LOCATE(part, text [, start])",
        about: "The position at which `part` first stands in the text, from `start` on, or 0.",
        examples: &[("POSITION('r' IN 'harbour')", "3"), ("LOCATE('r', 'harbour', 4)", "7")],
        bind: |site| {
            site.takes_optional(&[Text, Text], &[Integer])?.computes(DataType::Int, |a| {
                if a.str(0).is_empty() {
                    1
                } else {
                    position(a.str(1), a.str(0), a.int_or(2, 1).max(1), 1)
                }
            })
        },
    },
    Function {
        names: &["INSTR"],
        syntax: "INSTR(text, part [, start [, n]])",
        about: "The position at which `part` stands for the `n`th time, from `start` on, or 0. A \
                negative start counts from the end, and searches backward.",
        examples: &[("INSTR('harbour', 'r')", "3"), ("INSTR('harbour', 'r', -1, 1)", "7")],
        bind: |site| {
            site.takes_optional(&[Text, Text], &[Integer, Integer])?.computes(DataType::Int, |a| {
                match a.int_or(3, 1) {
                    n @ ..=0 => {
                        Err(Error::data(format!("occurrences count from 1, so there is no {n}")))
                    }
                    n => Ok(position(a.str(0), a.str(1), a.int_or(2, 1), n)),
                }
            })
        },
    },
    Function {
        names: &["SPLIT"],
        syntax: "SPLIT(text, separator)",
        about: "An array of the pieces between the separators. An empty separator gives the \
                characters, and an empty text no pieces.",
        examples: &[("SPLIT('a,,b', ',')", "[a, , b]")],
        bind: |site| {
            site.takes(&[Text, Text])?.computes(DataType::array(DataType::STRING), |a| {
                match (a.str(0), a.str(1)) {
                    ("", _) => list([]),
                    (text, "") => list(text.split_inclusive(|_| true).map(Value::text)),
                    (text, separator) => list(text.split(separator).map(Value::text)),
                }
            })
        },
    },
    Function {
        names: &["SPLIT_INDEX"],
        syntax: "SPLIT_INDEX(text, separator, index)",
        about: "The piece at `index`, which counts from 0, or NULL. The separator may be the \
                code of a character; an empty one means white space.",
        examples: &[("SPLIT_INDEX('a/b/c', '/', 1)", "b")],
        bind: |site| match site.ty(1).is_integer() {
            true => site.takes(&[Text, Integer, Integer])?.slices(DataType::STRING, |a| {
                let separator = u32::try_from(a.int(1)).ok().and_then(char::from_u32);
                Ok(separator.and_then(|c| piece(a.str(0), c.encode_utf8(&mut [0; 4]), a.int(2))))
            }),
            false => split_index(site.takes(&[Text, Text, Integer])?),
        },
    },
    Function {
        names: &["STR_TO_MAP"],
        syntax: "STR_TO_MAP(text [, between_pairs, within_pair])",
        about: "A map from a text of pairs. The separators are regular expressions, by default \
                `,` and `=`. A key that stands alone has the value NULL.",
        examples: &[("STR_TO_MAP('a:1;b', ';', ':')", "{a=1, b=NULL}")],
        bind: to_map,
    },
];

/// A call that gives a part of the argument at `source`.
fn part(
    site: Site,
    source: usize,
    cut: impl for<'a> Fn(Args<'a>) -> Option<&'a str> + Send + Sync + 'static,
) -> Result<Expr> {
    let ty = DataType::Varchar(capacity(&site.ty(source)));
    site.slices(ty, move |a| Ok(cut(a)))
}

/// Whether to trim the start, and the end.
type Ends = (bool, bool);
const START: Ends = (true, false);
const END: Ends = (false, true);
const BOTH: Ends = (true, true);

fn trim<'a>(text: &'a str, characters: &str, (start, end): Ends) -> &'a str {
    let characters = Alphabet::new(characters);
    let unwanted = |c| characters.position(c).is_some();
    let text = if start { text.trim_start_matches(unwanted) } else { text };
    if end { text.trim_end_matches(unwanted) } else { text }
}

fn trim_call(site: Site, ends: Ends) -> Result<Expr> {
    let site = site.takes_optional(&[Text], &[Text])?;
    let size = if ends == BOTH { UNLIMITED } else { capacity(&site.ty(0)) };
    site.slices(DataType::Varchar(size), move |a| Ok(Some(trim(a.str(0), a.str_or(1, " "), ends))))
        .map(null_only_from_arguments)
}

fn test_bytes(site: Site, test: fn(&[u8], &[u8]) -> bool) -> Result<Expr> {
    let site = site.takes(&[Bytes, Bytes])?;
    match site.ty(0).is_text() && site.ty(1).is_text() {
        true => site
            .computes(DataType::Boolean, move |a| test(a.str(0).as_bytes(), a.str(1).as_bytes())),
        false => {
            site.on_values(DataType::Boolean, move |args| test(args[0].bytes(), args[1].bytes()))
        }
    }
}

/// Where `part` stands for the `n`th time, as INSTR has it. Occurrences may overlap.
fn position(text: &str, part: &str, start: i64, n: i64) -> i64 {
    let width = |c: Option<char>| c.map_or(1, char::len_utf8);
    let offset_after = |count| split_after(text, count).0.len();
    let found = match start {
        0 => None,
        1.. => {
            let find = |from: usize| Some(from + text.get(from..)?.find(part)?);
            let next = |at: &usize| find(at + width(text[*at..].chars().next()));
            successors(find(offset_after(start - 1)), next).nth(n as usize - 1)
        }
        _ => {
            let last = text[..offset_after(length(text) + start + 1)].rfind(part);
            let shortened = |at: &usize| (at + part.len()).checked_sub(width(part.chars().last()));
            successors(last, |at| text.get(..shortened(at)?)?.rfind(part)).nth(n as usize - 1)
        }
    };
    found.map_or(0, |at| length(&text[..at]) + 1)
}

fn split_index(site: Site) -> Result<Expr> {
    let constants = site.constant(1).cloned().zip(site.constant(2).map(Value::int));
    let call = site.slices(DataType::STRING, |a| Ok(piece(a.str(0), a.str(1), a.int(2))))?;
    let Some((separator, index)) = constants else { return Ok(call) };
    Ok(with_shortcut(call, move |columns, general| {
        let Data::Text(texts) = &columns[0].data else { return general(columns) };
        let (mut pieces, separator) = (TextBuilder::new(columns[0].len()), separator.str());
        for text in texts {
            match text.and_then(|text| Some((piece(text, separator, index)?, text))) {
                Some((piece, text)) => pieces.push_part(piece, text),
                None => pieces.push_null(),
            }
        }
        Ok(pieces.finish(DataType::STRING))
    }))
}

/// A bit for each place of `byte` among the first 64, or none if the text has under 16. For a text
/// so short, that is quicker than a search for each.
#[inline(always)]
fn early_places(text: &[u8], byte: u8) -> u64 {
    let Some(last) = text.len().checked_sub(16) else { return 0 };
    let places = |start: usize| {
        let lanes = u8x16::new(text[start..].first_chunk().copied().unwrap_or_default());
        u64::from(lanes.cmp_eq(u8x16::splat(byte)).move_mask() as u16) << start
    };
    places(0) | places(last.min(16)) | places(last.min(32)) | places(last.min(48))
}

#[inline(always)]
fn piece<'a>(text: &'a str, separator: &str, index: i64) -> Option<&'a str> {
    if text.is_empty() {
        return None;
    }
    let index = usize::try_from(index).ok()?;
    match separator.as_bytes() {
        [] => text.split(char::is_whitespace).nth(index),
        [byte] => {
            let mut early = early_places(text.as_bytes(), *byte) << 1 | 1;
            (0..index.min(64)).for_each(|_| early &= early.wrapping_sub(1));
            if let later @ 1.. = early & early.wrapping_sub(1) {
                return text
                    .get(early.trailing_zeros() as usize..later.trailing_zeros() as usize - 1);
            }
            let mut separators = memchr_iter(*byte, text.as_bytes());
            let start = if index == 0 { 0 } else { separators.nth(index - 1)? + 1 };
            Some(&text[start..separators.next().unwrap_or(text.len())])
        }
        _ => text.split(separator).nth(index),
    }
}

fn to_map(mut site: Site) -> Result<Expr> {
    if site.args.len() == 1 {
        site.args.extend([",", "="].map(|text| Expr::literal(text.into(), DataType::STRING)));
    }
    let site = site.takes(&[Text, Text, Text])?;
    let compile = |pattern: &str| {
        JavaRegex::compile(pattern)?.ok_or_else(|| {
            Error::sql(format!("the separator '{pattern}' is not a regular expression"))
                .help("put a backslash before a character that has a meaning in one")
        })
    };
    let (between, within) = (Prepared::new(&site, 1, compile)?, Prepared::new(&site, 2, compile)?);
    site.computes(DataType::map(DataType::STRING, DataType::STRING), move |a| -> Result<_> {
        let mut pairs = between.with(a.str(1), |regex| regex.split(a.str(0), usize::MAX))??;
        while pairs.pop_if(|pair| pair.is_empty()).is_some() {}
        let entries = pairs.into_iter().map(|pair| {
            let parts = within.with(a.str(2), |regex| regex.split(pair, 2))??;
            Ok((parts[0].into(), parts.get(1).copied().into()))
        });
        Ok(Some(map(entries.collect::<Result<Vec<_>>>()?)))
    })
}
