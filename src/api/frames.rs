//! Arrow batches as tables, and results as Arrow batches.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_schema::{Schema, SchemaRef};

use super::declare::{Backing, declare_adjusted};
use super::{Job, Row, Session};
use crate::connectors::Frames;
use crate::error::{Error, Result};
use crate::sql::ast::{ColumnDefinition, ColumnKind, Name, TableDefinition};
use crate::types::{DataType, NotNullElements, arrow, import};

/// The most rows of a batch that [`Job::final_arrow`] gives.
const BATCH_ROWS: usize = 1 << 16;

impl Session {
    /// Creates a table of the batches of `reader`, with its columns. It shares their buffers: 64-bit integers and floats,
    /// decimals, timestamps in milliseconds and text are never copied, and other types a chunk at a time as a query reads them.
    ///
    /// `declarations` may be empty, or have what else stands between the parentheses of `CREATE TABLE`: a watermark, a key,
    /// computed columns, and another type for a column. The column of a watermark is cut to milliseconds.
    ///
    /// ```
    /// use std::sync::Arc;
    /// use plimsoll::arrow_array::{Int64Array, RecordBatch, RecordBatchIterator};
    ///
    /// let batch = RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from(vec![1, 2, 3])) as _)]).unwrap();
    /// let mut session = plimsoll::Session::new();
    /// session.create_arrow_table("t", "square AS n * n", RecordBatchIterator::new([Ok(batch.clone())], batch.schema()))?;
    /// assert_eq!(session.query("SELECT square FROM t WHERE n > 1")?.final_arrow()?[0].num_rows(), 2);
    /// # Ok::<(), plimsoll::Error>(())
    /// ```
    pub fn create_arrow_table(
        &mut self,
        name: &str,
        declarations: &str,
        reader: impl RecordBatchReader,
    ) -> Result<()> {
        let (schema, table) = (reader.schema(), format!("table `{name}`"));
        let mut batches = Vec::new();
        for batch in reader {
            let batch = batch
                .map_err(|cause| Error::user(format!("the batches for {table} fail: {cause}")))?;
            if batch.schema_ref().fields() != schema.fields() {
                return Err(Error::data(format!("the batches for {table} have different columns")));
            }
            batches.push(batch);
        }
        batches.retain(|batch| batch.num_rows() > 0);
        let adjust = |definition: &mut TableDefinition| add_columns(definition, &schema);
        declare_adjusted(self.catalog_to_change(), name, declarations, adjust, |row_type| {
            import::arrays_for(&schema, &row_type.fields)?;
            let frames =
                Frames { name: table.clone(), batches: batches.into(), fields: row_type.fields };
            Ok(Backing::Source(Arc::new(frames)))
        })
    }
}

/// Puts the columns of `schema` first, each as it is declared if it is.
fn add_columns(definition: &mut TableDefinition, schema: &Schema) -> Result<()> {
    let (mut columns, mut names) = (Vec::new(), HashSet::new());
    for field in schema.fields() {
        let name = Name { text: field.name().clone(), span: definition.span.clone() };
        if !names.insert(field.name()) {
            return Err(Error::data(format!("the batches have the column `{}` twice", name.text)));
        }
        if let Some(at) = definition.columns.iter().position(|column| column.name.text == name.text)
        {
            columns.push(definition.columns.remove(at));
            continue;
        }
        let unknown = || {
            Error::data(format!(
                "column `{}` has the Arrow type {}, which SQL lacks",
                name.text,
                field.data_type()
            ))
        };
        let mut ty = import::natural_type(field.data_type()).ok_or_else(unknown)?;
        let is_time = definition.watermark.as_ref().is_some_and(|(time, _)| time.text == name.text);
        if let (DataType::Timestamp(digits) | DataType::TimestampLtz(digits), true) =
            (&mut ty, is_time)
        {
            *digits = 3;
        }
        let kind = ColumnKind::Physical {
            ty,
            nullable: true,
            not_null_elements: NotNullElements::default(),
        };
        columns.push(ColumnDefinition { name, kind, comment: None });
    }
    definition.columns.splice(..0, columns);
    Ok(())
}

impl Job {
    /// The schema of [`final_arrow`](Self::final_arrow), which is known before the result has a row. None for an `INSERT`.
    pub fn arrow_schema(&self) -> Option<SchemaRef> {
        self.shape().map(|shape| arrow::schema(&shape.fields))
    }

    /// [`final_table`](Self::final_table) as Arrow batches. An empty result has none.
    pub fn final_arrow(&mut self) -> Result<Vec<RecordBatch>> {
        self.final_table()?.chunks(BATCH_ROWS).map(Row::to_arrow).collect()
    }
}
