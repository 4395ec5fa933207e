//! The syntax tree. It holds only what plimsoll can run, and every part knows its place.

mod expr;
mod pattern;
mod query;
mod statement;

pub(crate) use expr::*;
pub(crate) use pattern::*;
pub(crate) use query::*;
pub(crate) use statement::*;

use crate::error::Span;

/// An identifier, without its quotes.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Name {
    pub text: String,
    pub span: Span,
}

/// `[[catalog.]database.]object`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ObjectName {
    /// One to three parts.
    pub parts: Vec<String>,
    pub span: Span,
}

/// `'key' = 'value'`, in a WITH clause, a hint or a SET.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Property {
    pub key: String,
    pub value: String,
    pub span: Span,
}
