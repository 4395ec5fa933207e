//! SQL text to a syntax tree.

pub(crate) mod ast;
mod lexer;
mod parser;
#[cfg(test)]
mod tests;

use sha2::{Digest, Sha256};

use crate::error::{Result, Source};
use crate::types::DataType;

/// Parses a type, such as `ROW<a INT>`.
pub(crate) fn parse_type(text: &str) -> Result<DataType> {
    let source = Source::new("type", text);
    parser::Parser::new(&source, 0..text.len())?.lone_type()
}

/// Parses the name of a table, such as `` db.`order` ``.
pub(crate) fn parse_name(text: &str) -> Result<ast::ObjectName> {
    let source = Source::new("name", text);
    parser::Parser::new(&source, 0..text.len())?.lone_name()
}

/// The words, names and literals of SQL, whatever stands between them.
pub(crate) fn words(text: &str) -> Vec<String> {
    let source = Source::new("", text);
    let word = |token: &lexer::Token| {
        let hints = token.hints.iter().map(|hint| text[hint.clone()].to_owned());
        let is_text = token.kind == lexer::TokenKind::Text;
        let own = if is_text { format!("'{}", token.text) } else { token.text.clone() };
        [own].into_iter().chain(hints).collect::<Vec<_>>()
    };
    match lexer::tokenize(&source, 0..text.len()) {
        Ok(tokens) => tokens.iter().flat_map(word).collect(),
        Err(_) => vec![text.to_owned()],
    }
}

/// The `n` of `$n`, which counts from 1.
pub(crate) fn parameter_number(word: &str) -> Option<usize> {
    word.strip_prefix('$')?.parse::<u16>().ok().filter(|number| *number > 0).map(usize::from)
}

/// The greatest number of a parameter.
pub(crate) fn parameter_count(text: &str) -> usize {
    if !text.contains('$') {
        return 0;
    }
    let tokens = lexer::tokenize(&Source::new("", text), 0..text.len()).unwrap_or_default();
    let words = tokens.iter().filter(|token| token.kind == lexer::TokenKind::Word);
    words.filter_map(|word| parameter_number(&word.text)).max().unwrap_or(0)
}

/// Tells texts apart by their [`words`], and gives away no password among them. Checkpoints hold it.
pub(crate) fn digest(text: &str) -> String {
    let digest = Sha256::digest(words(text).join("\0"));
    digest[..12].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Parses a script, which messages call `name`.
pub(crate) fn parse(name: &str, text: &str) -> Result<Vec<ast::Statement>> {
    let start = text.len() - text.trim_start_matches('\u{feff}').len();
    let source = Source::new(name, text);
    parser::Parser::new(&source, start..text.len())?.script()
}
