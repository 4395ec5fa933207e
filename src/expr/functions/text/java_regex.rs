//! Regular expressions in Java's syntax, on Rust's engines.
//!
//! Most run on `regex`, in linear time. Only one that needs backtracking goes to `fancy-regex`.

use std::fmt::Write;
use std::ops::Range;

use fancy_regex::{CompileError, ParseError};

use crate::error::{Error, Result};
use crate::expr::size::check_size;

const BACKTRACK_LIMIT: usize = 10_000_000;

#[derive(Clone)]
pub(crate) struct JavaRegex {
    usual: Engine,
    /// Java's `$` also matches before a line break that ends the text. That takes a look-ahead,
    /// which only the texts that end so should pay for.
    before_final_break: Option<Engine>,
}

#[derive(Clone)]
enum Engine {
    Linear(regex::Regex, regex::CaptureLocations),
    Backtracking(fancy_regex::Regex),
}

pub(crate) struct Match {
    pub whole: Range<usize>,
    /// The group that was asked for, if it took part.
    pub group: Option<Range<usize>>,
}

fn ends_in_break(text: &str) -> bool {
    text.ends_with(['\n', '\r'])
}

impl JavaRegex {
    /// None if the pattern is malformed; an error if it is only beyond the engines.
    pub fn compile(pattern: &str) -> Result<Option<JavaRegex>> {
        let compile = || {
            let (usual, exact) = (translate(pattern, false)?, translate(pattern, true)?);
            let before_final_break =
                if exact.out == usual.out { None } else { Engine::new(&exact)? };
            Ok(Engine::new(&usual)?.map(|usual| JavaRegex { usual, before_final_break }))
        };
        compile().map_err(|error: Error| {
            error.context(format!("cannot use the regular expression '{pattern}'"))
        })
    }

    /// How many groups there are, with the whole match as one.
    pub fn groups(&self) -> usize {
        match &self.usual {
            Engine::Linear(regex, _) => regex.captures_len(),
            Engine::Backtracking(regex) => regex.captures_len(),
        }
    }

    fn engine(&mut self, text: &str) -> &mut Engine {
        match &mut self.before_final_break {
            Some(exact) if ends_in_break(text) => exact,
            _ => &mut self.usual,
        }
    }

    pub fn is_match(&self, text: &str) -> Result<bool> {
        let engine = match &self.before_final_break {
            Some(exact) if ends_in_break(text) => exact,
            _ => &self.usual,
        };
        match engine {
            Engine::Linear(regex, _) => Ok(regex.is_match(text)),
            Engine::Backtracking(regex) => regex.is_match(text).map_err(gave_up),
        }
    }

    /// The first match that starts at `from` or later.
    pub fn find(&mut self, text: &str, from: usize, group: usize) -> Result<Option<Match>> {
        Ok(match self.engine(text) {
            Engine::Linear(regex, _) if group == 0 => regex
                .find_at(text, from)
                .map(|x| Match { whole: x.range(), group: Some(x.range()) }),
            Engine::Linear(regex, places) => regex.captures_read_at(places, text, from).map(|x| {
                Match { whole: x.range(), group: places.get(group).map(|(start, end)| start..end) }
            }),
            Engine::Backtracking(regex) => {
                regex.captures_from_pos(text, from).map_err(gave_up)?.and_then(|groups| {
                    Some(Match {
                        whole: groups.get(0)?.range(),
                        group: groups.get(group).map(|x| x.range()),
                    })
                })
            }
        })
    }

    /// Every match. As in Java, an empty one may follow another directly.
    pub fn find_all(&mut self, text: &str, group: usize) -> impl Iterator<Item = Result<Match>> {
        let mut next = Some(0);
        std::iter::from_fn(move || {
            let found = self.find(text, next.take()?, group).transpose()?;
            if let Ok(Match { whole, .. }) = &found {
                let following =
                    || text[whole.end..].chars().next().map(|c| whole.end + c.len_utf8());
                next = if whole.is_empty() { following() } else { Some(whole.end) };
            }
            Some(found)
        })
    }

    /// At least one piece, and at most `limit`.
    pub fn split<'a>(&mut self, text: &'a str, limit: usize) -> Result<Vec<&'a str>> {
        let (mut pieces, mut start) = (Vec::new(), 0);
        let separates = |found: &Result<Match>| !matches!(found, Ok(x) if x.whole.end == 0);
        for found in self.find_all(text, 0).filter(separates).take(limit - 1) {
            let whole = found?.whole;
            pieces.push(&text[start..whole.start]);
            start = whole.end;
            check_size(size_of_val(&pieces[..]))?;
        }
        pieces.push(&text[start..]);
        Ok(pieces)
    }
}

fn gave_up(_: fancy_regex::Error) -> Error {
    Error::data("the regular expression backtracks too much on this text").help(
        "one without look-around, back-references and possessive quantifiers never backtracks",
    )
}

fn too_large() -> Error {
    Error::sql("it is too large")
}

fn too_deep() -> Error {
    Error::sql("it is nested too deeply")
}

impl Engine {
    fn new(pattern: &Translation) -> Result<Option<Engine>> {
        if !pattern.possessive {
            match regex::Regex::new(&pattern.out) {
                Ok(regex) => {
                    return Ok(Some(Engine::Linear(regex.clone(), regex.capture_locations())));
                }
                Err(regex::Error::CompiledTooBig(_)) => return Err(too_large()),
                Err(error) if error.to_string().contains("maximum number of nested") => {
                    return Err(too_deep());
                }
                Err(_) => {}
            }
        }
        match fancy_regex::RegexBuilder::new(&pattern.out).backtrack_limit(BACKTRACK_LIMIT).build()
        {
            Ok(regex) => Ok(Some(Engine::Backtracking(regex))),
            Err(fancy_regex::Error::CompileError(error)) => match *error {
                CompileError::InnerError(inner) if inner.size_limit().is_some() => Err(too_large()),
                CompileError::InnerError(_) => Ok(None),
                error => Err(Error::sql(error.to_string())),
            },
            Err(fancy_regex::Error::ParseError(_, ParseError::RecursionExceeded)) => {
                Err(too_deep())
            }
            Err(_) => Ok(None),
        }
    }
}

/// A pattern on its way into Rust's syntax.
#[derive(Default)]
struct Translation<'a> {
    rest: &'a str,
    out: String,
    /// The `regex` crate would read `a*+` as `(a*)+`, without complaint.
    possessive: bool,
    /// The letters of the flags that are on, and of those that were as each open group began.
    flags: String,
    outer_flags: Vec<String>,
    open_sets: usize,
}

/// With `final_break`, the end of the text is also found before a last line break.
fn translate(pattern: &str, final_break: bool) -> Result<Translation<'_>> {
    let end = if final_break { r"(?=(?:\r\n|\n|\r)?\z)" } else { r"\z" };
    let mut t = Translation { rest: pattern, ..Translation::default() };
    while let Some(c) = t.next() {
        match c {
            '\\' if t.skip("Z") => t.out.push_str(end),
            '\\' => t.escape()?,
            '[' => {
                t.open_sets += 1;
                let opening = if t.skip("^") { "[^" } else { "[" };
                let bracket = if t.skip("]") { r"\]" } else { "" };
                t.out.extend([opening, bracket]);
            }
            // In a set, Rust alone gives these a meaning.
            ':' | '~' if t.open_sets > 0 => t.literal(c as u32),
            '-' if t.open_sets > 0 && t.out.ends_with('-') => t.literal(c as u32),
            _ if t.open_sets > 0 => {
                t.open_sets -= usize::from(c == ']');
                t.out.push(c);
            }
            '(' => t.group(),
            ')' => {
                t.flags = t.outer_flags.pop().unwrap_or_default();
                t.out.push(c);
            }
            '.' if !t.flags.contains(['s', 'd']) => {
                t.out.push_str(r"[^\n\r\x{85}\x{2028}\x{2029}]")
            }
            '$' if !t.flags.contains('m') => t.out.push_str(end),
            _ => {
                t.possessive |= "*+?}".contains(c) && t.rest.starts_with('+');
                t.out.push(c);
            }
        }
    }
    Ok(t)
}

impl<'a> Translation<'a> {
    fn next(&mut self) -> Option<char> {
        let c = self.rest.chars().next()?;
        self.rest = &self.rest[c.len_utf8()..];
        Some(c)
    }

    fn skip(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    /// The text before `end`, or all that is left.
    fn until(&mut self, end: &str) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_once(end).unwrap_or((self.rest, ""));
        taken
    }

    /// A number of up to `most` digits. Without any it is no character, so the pattern is malformed.
    fn number(&mut self, radix: u32, most: usize) -> u32 {
        let count = self.rest.chars().take(most).take_while(|c| c.is_digit(radix)).count();
        let digits;
        (digits, self.rest) = self.rest.split_at(count);
        u32::from_str_radix(digits, radix).unwrap_or(u32::MAX)
    }

    fn literal(&mut self, code: u32) {
        let _ = write!(self.out, r"\x{{{code:X}}}");
    }

    /// After a `(`, which may set flags.
    fn group(&mut self) {
        let flags = self.rest.strip_prefix('?').and_then(|rest| {
            let (letters, rest) = rest.split_at(rest.find(|c| !"idmsuxU-".contains(c))?);
            rest.starts_with([')', ':']).then_some((letters, rest))
        });
        let Some((letters, rest)) = flags else {
            self.outer_flags.push(self.flags.clone());
            return self.out.push('(');
        };
        let (closer, rest) = rest.split_at(1);
        self.rest = rest;
        if closer == ":" {
            self.outer_flags.push(self.flags.clone());
        }
        let (on, off) = letters.split_once('-').unwrap_or((letters, ""));
        self.flags = "idmsxU"
            .matches(|c| (self.flags.contains(c) || on.contains(c)) && !off.contains(c))
            .collect();
        let shared = letters.replace(['d', 'u', 'U'], "");
        let shared = shared.trim_end_matches('-');
        if closer == ":" || !shared.is_empty() {
            self.out.extend(["(?", shared, closer]);
        }
    }

    /// After a backslash.
    fn escape(&mut self) -> Result<()> {
        let Some(c) = self.next() else {
            self.out.push('\\');
            return Ok(());
        };
        let set = match c.to_ascii_lowercase() {
            'd' | 'w' | 's' if self.flags.contains('U') => None,
            'd' => Some("0-9"),
            'w' => Some("0-9A-Za-z_"),
            's' => Some(r"\t-\r\x20"),
            'h' => Some(r"\t\p{Zs}"),
            'v' => Some(r"\n-\r\x{85}\x{2028}\x{2029}"),
            _ => None,
        };
        match (c, set) {
            (_, Some(set)) => {
                self.out.extend([if c.is_uppercase() { "[^" } else { "[" }, set, "]"])
            }
            ('Q', _) => self.until(r"\E").chars().for_each(|c| self.literal(c as u32)),
            ('R', _) => self.out.push_str(r"(?:\r\n|[\n-\r\x{85}\x{2028}\x{2029}])"),
            ('p' | 'P', _) if self.skip("{") => self.property(c == 'P')?,
            ('x', _) if self.skip("{") => {
                let digits = self.until("}");
                self.out.extend([r"\x{", digits, "}"]);
            }
            ('u' | '0' | 'c' | 'e', _) => {
                let code = self.code(c);
                self.literal(code);
            }
            ('X' | 'N' | 'G', _) => return Err(Error::sql(format!(r"`\{c}` is not supported"))),
            _ if c.is_ascii_alphanumeric() => self.out.extend(['\\', c]),
            _ => self.literal(c as u32),
        }
        Ok(())
    }

    /// The character that an escape gives by its number.
    fn code(&mut self, letter: char) -> u32 {
        match letter {
            '0' => self.number(8, if self.rest.starts_with(['0', '1', '2', '3']) { 3 } else { 2 }),
            'c' => self.next().map_or(u32::MAX, |c| c as u32 ^ 64),
            'e' => 27,
            _ => match self.number(16, 4) {
                high @ 0xD800..0xDC00 if self.skip(r"\u") => {
                    0x10000 + ((high & 0x3FF) << 10) + (self.number(16, 4) & 0x3FF)
                }
                code => code,
            },
        }
    }

    /// After `\p{`.
    fn property(&mut self, negated: bool) -> Result<()> {
        const POSIX: [&str; 13] = [
            "Lower", "Upper", "ASCII", "Alpha", "Digit", "Alnum", "Punct", "Graph", "Print",
            "Blank", "Cntrl", "XDigit", "Space",
        ];
        let (name, not) = (self.until("}"), if negated { "^" } else { "" });
        if name.starts_with("In") || name.starts_with("java") {
            return Err(Error::sql(format!(r"`\p{{{name}}}` is not supported"))
                .help(r"use a script or a category, such as \p{IsGreek} or \p{Lu}"));
        }
        let _ = match POSIX.contains(&name) {
            true => write!(self.out, "[{not}[:{}:]]", name.to_lowercase()),
            false => write!(self.out, r"[{not}\p{{{}}}]", name.trim_start_matches("Is")),
        };
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_mean_what_they_do_in_java() {
        for (pattern, text, expected) in [
            (r"\w+", "größe", Some("gr")),
            (r"(?U)\w+", "größe", Some("größe")),
            (r"[^\d\s]+", "1 ٣x", Some("٣x")),
            (r"\Qa.b\E+", "axb a.bb", Some("a.bb")),
            (r"\<a\>", "<a>", Some("<a>")),
            (r"b$", "ab\n", Some("b")),
            (r"a$", "a\nb", None),
            (r"(?m)a$", "a\nb", Some("a")),
            (r"a.", "a\r", None),
            (r"(?s:a.).", "a\r\ra\nb", Some("a\nb")),
            (r"a*+a", "aaa", None),
            (r"(?<=x)(\d)\1", "11x22", Some("22")),
            (r"(?iu)É", "é", Some("é")),
            (r"\p{Alpha}+\p{IsGreek}", "éabλ", Some("abλ")),
            (r"[[:x:]~~]+", "a:x~", Some(":x~")),
            (r"[a-z&&[^b]]+", "bacb", Some("ac")),
            (r"\0101\u0042\cJ\uD83C\uDF0A", "AB\n🌊", Some("AB\n🌊")),
        ] {
            let found =
                JavaRegex::compile(pattern).unwrap().expect(pattern).find(text, 0, 0).unwrap();
            assert_eq!(found.map(|found| &text[found.whole]), expected, "{pattern}");
        }
    }

    #[test]
    fn malformed_is_not_unsupported() {
        for pattern in ["(", "[a", "*", "a\\", r"\p{Nothing}", "[z-a]"] {
            assert!(JavaRegex::compile(pattern).unwrap().is_none(), "{pattern}");
        }
        for pattern in [r"\X", r"\p{InGreek}", "(a{1000}){1000}"] {
            assert!(JavaRegex::compile(pattern).is_err(), "{pattern}");
        }
    }

    #[test]
    fn backtracking_ends() {
        let regex = JavaRegex::compile(r"^(a+)+\1b").unwrap().unwrap();
        assert!(regex.is_match(&"a".repeat(60)).unwrap_err().message().contains("backtracks"));
    }
}
