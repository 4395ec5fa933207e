//! Scripts, and the places in them that errors point at.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::secrets::without_secrets;

/// A script, under the name that messages give it.
pub(crate) struct Source {
    pub name: String,
    pub text: String,
    /// The place of each line feed, since plans ask for the lines of their clauses.
    line_ends: Vec<usize>,
}

impl Source {
    pub fn new(name: &str, text: &str) -> Arc<Source> {
        let line_ends = memchr::memchr_iter(b'\n', text.as_bytes()).collect();
        Arc::new(Source { name: name.to_owned(), text: text.to_owned(), line_ends })
    }
}

/// A range of bytes in a script. It holds the script, since a view outlives the text it came from.
///
/// All spans are equal, so that two trees compare by what they say and not by where they stand.
#[derive(Clone, Default)]
pub(crate) struct Span {
    pub(super) source: Option<Arc<Source>>,
    pub(super) range: Range<usize>,
}

impl Span {
    pub fn new(source: &Arc<Source>, range: Range<usize>) -> Self {
        Span { source: Some(Arc::clone(source)), range }
    }

    /// The smallest span that covers both, which must lie in one script.
    pub fn to(&self, other: &Span) -> Span {
        let range = self.range.start.min(other.range.start)..self.range.end.max(other.range.end);
        Span { source: self.source.clone(), range }
    }

    /// Its text up to `end`. None unless that is its last part.
    pub fn text_before(&self, end: &Span) -> Option<&str> {
        let length = end.range.start.checked_sub(self.range.start)?;
        if end.range.end == self.range.end { self.text().get(..length) } else { None }
    }

    /// The SQL as it was written.
    pub fn text(&self) -> &str {
        self.source.as_ref().map_or("", |source| &source.text[self.range.clone()])
    }

    /// `what`, followed by its line if it has one: "the JOIN on line 4".
    pub fn describe(&self, what: &str) -> String {
        let Some(source) = &self.source else { return what.to_owned() };
        let line = source.line_ends.partition_point(|&end| end < self.range.start) + 1;
        format!("{what} on line {line}")
    }
}

impl PartialEq for Span {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl fmt::Debug for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", without_secrets(self.text()))
    }
}
