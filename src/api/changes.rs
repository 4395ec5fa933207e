//! The results of a query, as changes to a table.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use arrow_array::RecordBatch;
use serde::de::DeserializeOwned;

use super::Cell;
use crate::connectors::{ChangeKind, Changelog};
use crate::error::{Error, Result};
use crate::formats;
use crate::types::{
    Batch, Column, Data, DataType, Field, SortKey, Value, Zone, arrow, bridge, text,
};

/// What all rows of one result have in common.
pub(super) struct Shape {
    pub fields: Arc<[Field]>,
    pub names: Vec<String>,
    zone: Zone,
    order: Vec<SortKey>,
}

impl Shape {
    pub fn new(fields: &[Field], zone: &Zone, order: &[SortKey]) -> Arc<Shape> {
        let names = fields.iter().map(|field| field.name.clone()).collect();
        Arc::new(Shape { fields: fields.into(), names, zone: zone.clone(), order: order.to_vec() })
    }
}

struct Part {
    changes: Changelog,
    shape: Arc<Shape>,
}

/// What one round of input did to the result of a query.
///
/// Once all of them are applied, the result is right for the input read so far.
#[derive(Clone)]
pub struct Changes {
    parts: Vec<Arc<Part>>,
    shape: Arc<Shape>,
}

impl Changes {
    pub(super) fn new(parts: Vec<Changelog>, shape: &Arc<Shape>) -> Changes {
        let part = |changes| Arc::new(Part { changes, shape: Arc::clone(shape) });
        Changes { parts: parts.into_iter().map(part).collect(), shape: Arc::clone(shape) }
    }

    /// The changes, in the order in which they apply.
    pub fn iter(&self) -> impl Iterator<Item = Change> + use<> {
        self.parts.clone().into_iter().flat_map(|part| {
            (0..part.changes.rows.len).map(move |index| Change {
                kind: part.changes.kind(index),
                row: Row { part: Arc::clone(&part), index },
            })
        })
    }

    pub(super) fn batches(&self) -> impl Iterator<Item = Batch> {
        self.parts.iter().map(|part| part.changes.signed())
    }

    /// The changes as one Arrow batch. Its first column, `op`, has `+I`, `-U`, `+U` or `-D`. If the result
    /// has a column of that name, the first is `_op`, with as many underscores as it needs.
    ///
    /// It fails on a map with a NULL key, and on a timestamp with nanoseconds outside 1677 to 2262.
    pub fn to_arrow(&self) -> Result<RecordBatch> {
        let mut rows = Batch::concat(
            &self.parts.iter().map(|part| part.changes.rows.clone()).collect::<Vec<_>>(),
        );
        let kinds = self.iter().map(|change| Value::text(change.kind.symbol()));
        rows.columns.insert(0, Column::from_values(&DataType::STRING, kinds));
        let mut name = "op".to_owned();
        while self.shape.names.contains(&name) {
            name.insert(0, '_');
        }
        arrow::export(
            &[&[Field::new(name, DataType::STRING)], &self.shape.fields[..]].concat(),
            &rows,
        )
    }
}

impl fmt::Debug for Changes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

/// A row that enters or leaves the result of a query. It is shown as `+I[alice, 10]`.
#[derive(Clone)]
#[non_exhaustive]
pub struct Change {
    /// What happens to the row.
    pub kind: ChangeKind,
    /// The row.
    pub row: Row,
}

/// One row of a result. It is shown as `[alice, 10]`, with control characters spelt out.
///
/// It is cheap to clone, and keeps the batch that it came in alive.
///
/// ```
/// # let mut session = plimsoll::Session::new();
/// #[derive(serde::Deserialize)]
/// struct Person { name: String, age: Option<u8> }
///
/// let rows = session.query("SELECT 'alice' AS name, 10 AS age")?.final_table()?;
/// assert_eq!(rows[0].get::<i32>("age")?, 10);
/// assert_eq!(rows[0].to::<(String, i64)>()?, ("alice".to_owned(), 10));
/// assert_eq!(rows[0].to::<Person>()?.name, "alice");
/// # Ok::<(), plimsoll::Error>(())
/// ```
#[derive(Clone)]
pub struct Row {
    part: Arc<Part>,
    index: usize,
}

impl Row {
    /// The value of the column with this name.
    pub fn get<T: DeserializeOwned>(&self, column: &str) -> Result<T> {
        let Part { changes, shape } = &*self.part;
        let unknown = || {
            Error::sql(format!("the row has no column `{column}`")).suggest(column, &shape.names)
        };
        let at = shape.names.iter().position(|name| name == column).ok_or_else(unknown)?;
        Ok(bridge::from_value(
            &changes.rows.columns[at].value(self.index),
            &shape.fields[at],
            &shape.zone,
        )?)
    }

    /// The whole row: a struct takes the columns by name, and a tuple in order.
    pub fn to<T: DeserializeOwned>(&self) -> Result<T> {
        let Part { changes, shape } = &*self.part;
        let (row, ty) = (
            Value::List(changes.rows.row(self.index).into()),
            DataType::Row(Arc::clone(&shape.fields)),
        );
        Ok(bridge::from_row(&row, &ty, &shape.zone)?)
    }

    /// The value of each column. [`Job::schema`](crate::Job::schema) has their types.
    pub fn cells(&self) -> Vec<Cell> {
        self.part
            .changes
            .rows
            .columns
            .iter()
            .map(|column| Cell::of(&column.value(self.index)))
            .collect()
    }

    /// The value of each column, as `CAST(value AS STRING)` gives it. `None` is NULL.
    pub fn texts(&self) -> impl Iterator<Item = Option<Cow<'_, str>>> {
        self.part.changes.rows.columns.iter().map(|column| match &column.data {
            _ if column.is_null(self.index) => None,
            Data::Text(texts) => Some(texts.value(self.index).into()),
            _ => Some(
                text::show(&column.value(self.index), &column.ty, &self.part.shape.zone).into(),
            ),
        })
    }

    /// Likewise with [`escape_formula`] applied to every value that is no number.
    pub fn texts_for_spreadsheet(&self) -> impl Iterator<Item = Option<Cow<'_, str>>> {
        let fields = self.part.shape.fields.iter();
        self.texts().zip(fields).map(|(text, field)| Some(escape(text?, &field.ty)))
    }

    /// Bytes that compare as the row does in the `ORDER BY` of a query with a `LIMIT`, whose changes
    /// cannot come in that order. They mean nothing else, and are empty for any other query.
    pub fn sort_key(&self) -> Vec<u8> {
        SortKey::encode_row(&self.part.shape.order, &self.part.changes.rows, self.index)
    }

    /// Appends the row as a JSON object: `{"name":"alice","age":10}`.
    ///
    /// A value that JSON has no type for is a string, as [`texts`](Self::texts) gives it.
    pub fn write_json(&self, out: &mut String) {
        let Part { changes, shape } = &*self.part;
        formats::write_json(&shape.names, &changes.rows, self.index, &shape.zone, out);
    }

    /// One or more rows of one result as an Arrow batch.
    pub fn to_arrow(rows: &[Row]) -> Result<RecordBatch> {
        let is_of_first = |row: &Row| Arc::ptr_eq(&row.part.shape, &rows[0].part.shape);
        if rows.is_empty() || !rows.iter().all(is_of_first) {
            return Err(Error::user("a batch is made of one or more rows of one result"));
        }
        let (mut sources, mut picks) = (Vec::<&Batch>::new(), Vec::new());
        for Row { part, index } in rows {
            if !sources.last().is_some_and(|last| std::ptr::eq(*last, &part.changes.rows)) {
                sources.push(&part.changes.rows);
            }
            picks.push((sources.len() - 1, *index));
        }
        let fields = &rows[0].part.shape.fields;
        arrow::export(fields, &Batch::interleave(&sources, &picks, 0..fields.len()))
    }

    /// Equal exactly for equal rows of one result.
    pub(super) fn packed(&self) -> Vec<u8> {
        crate::types::Rows::pack_row(&self.part.changes.rows.columns, self.index)
    }

    fn show(&self, before: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::with_capacity(128);
        formats::write_change(
            before,
            &self.part.changes.rows,
            self.index,
            &self.part.shape.zone,
            &mut text,
        );
        f.pad(&text)
    }
}

/// Puts `'` before a text that a spreadsheet would run, as the option `csv.escape-formulas` does.
///
/// ```
/// assert_eq!(plimsoll::escape_formula("=1+1"), "'=1+1");
/// assert_eq!(plimsoll::escape_formula("1+1"), "1+1");
/// ```
pub fn escape_formula(text: &str) -> Cow<'_, str> {
    escape(text.into(), &DataType::STRING)
}

fn escape<'t>(text: Cow<'t, str>, ty: &DataType) -> Cow<'t, str> {
    if ty.reads_as_formula(&text) { format!("'{text}").into() } else { text }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.show("", f)
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.row.show(self.kind.symbol(), f)
    }
}

impl fmt::Debug for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Debug for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
