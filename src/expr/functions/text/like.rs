//! SQL's own patterns: LIKE and SIMILAR TO.

use memchr::memmem::Finder;
use regex::Regex;

use crate::error::{Error, Result};
use crate::expr::functions::prepared::Prepared;
use crate::expr::functions::signature::Param::*;
use crate::expr::{Expr, Function, Site};
use crate::types::{DataType, Value};

pub(crate) const FUNCTIONS: &[Function] = &[
    Function {
        names: &["LIKE"],
        syntax: "text [NOT] LIKE pattern [ESCAPE character]",
        about: "Whether the whole text fits the pattern, in which `%` is any text and `_` any \
                character. There is no escape character unless one is given.",
        examples: &[("'harbour' LIKE 'h_r%'", "TRUE"), ("'100%' LIKE '%!%' ESCAPE '!'", "TRUE")],
        bind: |site| bind(site, like),
    },
    Function {
        names: &["SIMILAR TO"],
        syntax: "text [NOT] SIMILAR TO pattern [ESCAPE character]",
        about: "Like LIKE, and the pattern may also use `| * + ? {m,n} ( )`, and sets such as \
                `[a-z]` and `[[:DIGIT:]]`.",
        examples: &[("'GET /7' SIMILAR TO '(GET|PUT) /[0-9]+'", "TRUE")],
        bind: |site| bind(site, similar),
    },
];

#[derive(Clone)]
enum Matcher {
    Exact(String),
    /// The texts before the first `%`, between each two, and after the last.
    Parts(String, Vec<Finder<'static>>, String),
    Regex(Regex),
}

impl Matcher {
    fn matches(&self, text: &str) -> bool {
        match self {
            Matcher::Exact(wanted) => text == wanted,
            Matcher::Parts(first, middle, last) => {
                // An empty text has no address, and `memcmp` is slow to find that it need not read there.
                let mut rest = text.as_bytes();
                if !first.is_empty() {
                    let Some(after) = rest.strip_prefix(first.as_bytes()) else { return false };
                    rest = after;
                }
                if !last.is_empty() {
                    let Some(before) = rest.strip_suffix(last.as_bytes()) else { return false };
                    rest = before;
                }
                for part in middle {
                    let Some(start) = part.find(rest) else { return false };
                    rest = &rest[start + part.needle().len()..];
                }
                true
            }
            Matcher::Regex(regex) => regex.is_match(text),
        }
    }
}

/// A character of a pattern, and whether the escape character stood before it.
type Token = (char, bool);

fn bind(site: Site, compile: fn(&[Token]) -> Result<Matcher>) -> Result<Expr> {
    let site = site.takes_optional(&[Text, Text], &[Text])?;
    let escape = match site.args.get(2).map(Expr::as_literal) {
        None | Some(Some(Value::Null)) => None,
        Some(value) => Some(
            value
                .and_then(|value| value.str().parse().ok())
                .ok_or_else(|| Error::sql("ESCAPE takes a constant of one character"))?,
        ),
    };
    let pattern = Prepared::new(&site, 1, move |pattern| {
        let matcher = tokens(pattern, escape).and_then(|tokens| compile(&tokens));
        matcher.map_err(|error| error.context(format!("cannot use the pattern '{pattern}'")))
    })?;
    site.computes(DataType::Boolean, move |a| pattern.with(a.str(1), |x| x.matches(a.str(0))))
}

fn tokens(pattern: &str, escape: Option<char>) -> Result<Vec<Token>> {
    let (mut chars, mut tokens) = (pattern.chars(), Vec::new());
    while let Some(c) = chars.next() {
        tokens.push(match Some(c) == escape {
            true => {
                (chars.next().ok_or_else(|| Error::sql("it ends in its escape character"))?, true)
            }
            false => (c, false),
        });
    }
    Ok(tokens)
}

fn like(tokens: &[Token]) -> Result<Matcher> {
    if tokens.contains(&('_', false)) {
        let plain = |&(c, escaped): &Token| (c, escaped || !matches!(c, '%' | '_'));
        return similar(&tokens.iter().map(plain).collect::<Vec<_>>());
    }
    let parts = tokens.split(|&token| token == ('%', false));
    let mut parts = parts.map(|part| part.iter().map(|(c, _)| c).collect::<String>());
    let first = parts.next().unwrap_or_default();
    let Some(last) = parts.next_back() else { return Ok(Matcher::Exact(first)) };
    Ok(Matcher::Parts(first, parts.map(|part| Finder::new(&part).into_owned()).collect(), last))
}

fn similar(tokens: &[Token]) -> Result<Matcher> {
    let (mut regex, mut open_sets) = (String::new(), 0_usize);
    for &(c, escaped) in tokens {
        match c {
            _ if escaped || matches!(c, '\\' | '$' | '&' | '~') => {
                regex.push_str(&regex::escape(c.encode_utf8(&mut [0; 4])));
            }
            '%' if open_sets == 0 => regex.push_str(".*"),
            '_' if open_sets == 0 => regex.push('.'),
            _ => {
                open_sets = (open_sets + usize::from(c == '[')).saturating_sub((c == ']').into());
                regex.push(c);
            }
        }
    }
    for class in ["ALPHA", "UPPER", "LOWER", "DIGIT", "ALNUM", "SPACE"] {
        regex = regex.replace(&format!("[:{class}:]"), &format!("[:{}:]", class.to_lowercase()));
    }
    let regex = regex.replace("[:WHITESPACE:]", "[:space:]");
    Regex::new(&format!("(?s)^(?:{regex})$")).map(Matcher::Regex).map_err(|error| {
        // The rest of the message quotes the translation, which the user never saw.
        let message = error.to_string();
        Error::sql(message.lines().last().unwrap_or_default().trim_start_matches("error: "))
    })
}
