//! Just enough of SQL's tokens to part statements, to tell Postgres's from Flink's, and to requote names.
//!
//! Every statement passes through here before the library parses it, so tokens borrow their text.
//! Nothing is an error: the library reports a string or a comment that does not end.

use std::borrow::Cow;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// A keyword, a name without quotes, or digits.
    Word,
    /// In double quotes or backticks.
    QuotedName,
    /// In single quotes.
    Text,
    Symbol,
    /// `/*+ .. */`, which unlike other comments is part of its statement.
    Hint,
    /// A quote or the start of a comment that is never closed, with all that follows it.
    Unfinished,
}

#[derive(Clone, Copy)]
pub struct Token<'a> {
    pub kind: Kind,
    /// As it is written, with its quotes.
    pub text: &'a str,
    /// In bytes.
    pub start: usize,
}

impl Token<'_> {
    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }

    /// Whether this is the given keyword or symbol.
    pub fn is(&self, word: &str) -> bool {
        self.text.eq_ignore_ascii_case(word)
    }

    pub fn is_any(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.is(word))
    }

    /// Without its quotes.
    pub fn value(&self) -> String {
        if !matches!(self.kind, Kind::QuotedName | Kind::Text) {
            return self.text.to_owned();
        }
        let inside = self.text.trim_start_matches(['E', 'e']);
        let (quote, inside) = (&inside[..1], &inside[1..inside.len() - 1]);
        inside.replace(&quote.repeat(2), quote)
    }

    /// As Flink's dialect writes it.
    pub fn for_flink(&self) -> Cow<'_, str> {
        if self.kind == Kind::QuotedName && self.text.starts_with('"') {
            backticked(&self.value()).into()
        } else {
            self.text.into()
        }
    }
}

pub fn backticked(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// Leaves out spaces and comments.
pub fn tokenize(sql: &str) -> Vec<Token<'_>> {
    let (mut tokens, mut start) = (Vec::new(), 0);
    while start < sql.len() {
        let rest = &sql.as_bytes()[start..];
        // The slashes of `SET key = file:///folder` start no comment.
        let is_in_url = || sql[..start].ends_with(':') || sql[..start].ends_with(":/");
        let (kind, length) = match rest {
            [b'-', b'-', ..] => (None, Some(line_length(rest))),
            [b'/', b'/', ..] if !is_in_url() => (None, Some(line_length(rest))),
            [b'/', b'*', b'+', ..] => (Some(Kind::Hint), comment_length(rest)),
            [b'/', b'*', ..] => (None, comment_length(rest)),
            [b'\'', ..] => (Some(Kind::Text), quoted_length(rest, 0)),
            [b'E' | b'e', b'\'', ..] => (Some(Kind::Text), quoted_length(rest, 1)),
            [b'"' | b'`', ..] => (Some(Kind::QuotedName), quoted_length(rest, 0)),
            [first, ..] if first.is_ascii_whitespace() => (None, Some(1)),
            [first, ..] if is_in_word(*first) => {
                (Some(Kind::Word), Some(rest.iter().take_while(|byte| is_in_word(**byte)).count()))
            }
            _ => (Some(Kind::Symbol), Some(1)),
        };
        let Some(length) = length else {
            tokens.push(Token { kind: Kind::Unfinished, text: &sql[start..], start });
            break;
        };
        if let Some(kind) = kind {
            tokens.push(Token { kind, text: &sql[start..start + length], start });
        }
        start += length;
    }
    tokens
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$' || !byte.is_ascii()
}

fn line_length(rest: &[u8]) -> usize {
    memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len())
}

fn comment_length(rest: &[u8]) -> Option<usize> {
    Some(memchr::memmem::find(&rest[2..], b"*/")? + 4)
}

/// The opening quote is at `opening`. An `E` before it lets a backslash escape the next character.
fn quoted_length(rest: &[u8], opening: usize) -> Option<usize> {
    let (quote, mut at) = (rest[opening], opening + 1);
    loop {
        let byte = *rest.get(at)?;
        let is_doubled = byte == quote && rest.get(at + 1) == Some(&quote);
        if is_doubled || (byte == b'\\' && opening > 0) {
            at += 2;
        } else if byte == quote {
            return Some(at + 1);
        } else {
            at += 1;
        }
    }
}

/// The statements of a script, without their semicolons. A statement set keeps those within it.
pub fn statements<'t, 'a>(mut tokens: &'t [Token<'a>]) -> Vec<&'t [Token<'a>]> {
    let mut statements = Vec::new();
    while !tokens.is_empty() {
        let (mut length, mut is_in_set) = (0, false);
        while let Some(token) = tokens.get(length) {
            if length > 0 && token.is("SET") && tokens[length - 1].is("STATEMENT") {
                is_in_set = tokens[0].is_any(&["EXECUTE", "BEGIN", "EXPLAIN", "STATEMENT"]);
            } else if is_in_set && token.is("END") && tokens[length - 1].is(";") {
                is_in_set = false;
            } else if token.is(";") && !is_in_set {
                break;
            }
            length += 1;
        }
        if length > 0 {
            statements.push(&tokens[..length]);
        }
        tokens = tokens.get(length + 1..).unwrap_or_default();
    }
    statements
}

/// The tokens of a statement that have not been read yet.
#[derive(Clone, Copy)]
pub struct Reader<'t, 'a>(pub &'t [Token<'a>]);

impl<'a> Reader<'_, 'a> {
    /// Passes over `words`, which spaces separate, if they all come next.
    pub fn eat(&mut self, words: &str) -> bool {
        let mut rest = self.0;
        for word in words.split(' ') {
            match rest {
                [first, others @ ..] if first.is(word) => rest = others,
                _ => return false,
            }
        }
        self.0 = rest;
        true
    }

    pub fn eat_any(&mut self, choices: &[&str]) -> bool {
        choices.iter().any(|words| self.eat(words))
    }

    pub fn take(&mut self) -> Option<Token<'a>> {
        let (first, rest) = self.0.split_first()?;
        self.0 = rest;
        Some(*first)
    }

    /// The name of a cursor or a setting, which Postgres puts in lower case unless it is quoted.
    pub fn name(&mut self) -> Option<String> {
        let token = self.take()?;
        match token.kind {
            Kind::Word => Some(token.text.to_lowercase()),
            Kind::QuotedName => Some(token.value()),
            _ => None,
        }
    }

    pub fn is_at_end(&self) -> bool {
        self.0.is_empty()
    }
}
