//! The results of a query, as changes to a table.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use crate::connectors::{ChangeKind, Changelog};
use crate::formats;
use crate::types::{Column, Data, SortKey, Zone, text};

/// What one round of input did to the result of a query.
///
/// Once all of them are applied, the result is right for the input read so far.
#[derive(Clone)]
pub struct Changes {
    pub(super) parts: Vec<Changelog>,
    pub(super) names: Arc<[String]>,
    pub(super) zone: Zone,
    pub(super) order: Arc<[SortKey]>,
}

impl Changes {
    /// The changes, in the order in which they apply.
    pub fn iter(&self) -> impl Iterator<Item = Change<'_>> {
        self.parts.iter().flat_map(move |part| {
            (0..part.rows.len).map(move |row| Change { all: self, part, row })
        })
    }
}

impl fmt::Debug for Changes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

/// A row that enters or leaves the result of a query.
#[derive(Clone, Copy)]
pub struct Change<'a> {
    all: &'a Changes,
    part: &'a Changelog,
    row: usize,
}

impl<'a> Change<'a> {
    /// What happens to the row.
    pub fn kind(self) -> ChangeKind {
        self.part.kind(self.row)
    }

    /// The value of each column, as `CAST(value AS STRING)` gives it. `None` is NULL.
    pub fn texts(self) -> impl Iterator<Item = Option<Cow<'a, str>>> {
        let Change { all, part, row } = self;
        part.rows.columns.iter().map(move |column: &'a Column| match &column.data {
            _ if column.is_null(row) => None,
            Data::Text(texts) => Some(texts.value(row).into()),
            _ => Some(text::show(&column.value(row), &column.ty, &all.zone).into()),
        })
    }

    /// Bytes that compare as the row does in the `ORDER BY` of a query with a `LIMIT`, whose changes
    /// cannot come in that order. They mean nothing else, and are empty for any other query.
    pub fn sort_key(self) -> Vec<u8> {
        SortKey::encode_row(&self.all.order, &self.part.rows, self.row)
    }

    /// Appends `+I[alice, 10]`. Control characters other than tab and line feed are spelt out.
    pub fn write_text(self, out: &mut String) {
        formats::write_change(self.kind().symbol(), &self.part.rows, self.row, &self.all.zone, out);
    }

    /// Appends the row as a JSON object: `{"name":"alice","age":10}`.
    ///
    /// A value that JSON has no type for is a string, as [`texts`](Self::texts) gives it.
    pub fn write_json(self, out: &mut String) {
        formats::write_json(&self.all.names, &self.part.rows, self.row, &self.all.zone, out);
    }
}

impl fmt::Debug for Change<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        self.write_text(&mut text);
        f.write_str(&text)
    }
}
