//! SQL text to a syntax tree.

pub(crate) mod ast;
mod lexer;
mod parser;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use crate::error::{Result, Source};
use crate::types::DataType;

/// Parses a type, such as `ROW<a INT>`.
pub(crate) fn parse_type(text: &str) -> Result<DataType> {
    let source = Arc::new(Source { name: "type".to_owned(), text: text.to_owned() });
    parser::Parser::new(&source, 0..text.len())?.lone_type()
}

/// Parses a script, which messages call `name`.
pub(crate) fn parse(name: &str, text: &str) -> Result<Vec<ast::Statement>> {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let source = Arc::new(Source { name: name.to_owned(), text: text.to_owned() });
    parser::Parser::new(&source, 0..text.len())?.script()
}
