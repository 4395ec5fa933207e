//! Parquet files as rows.

use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::Fields;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader,
    ParquetRecordBatchReaderBuilder,
};

use super::{BATCH_ROWS, footer, import};
use crate::error::{Error, Result};
use crate::formats::{Block, Blocks, Projection, Rows};
use crate::types::{Batch, Column, Field, Value, Zone};

fn not_parquet(cause: impl std::fmt::Display) -> Error {
    Error::data(format!("cannot read the file as Parquet: {cause}"))
}

/// The reader trusts some lengths in a file, and panics where they are damaged.
fn reading<T, E: ToString>(read: impl FnOnce() -> Result<T, E>) -> Result<T> {
    let outcome = catch_unwind(AssertUnwindSafe(|| read().map_err(|cause| cause.to_string())));
    outcome.unwrap_or_else(|_| Err("it is damaged".to_owned())).map_err(not_parquet)
}

/// None for a file that cannot be read, which is reported once its rows are wanted.
pub(super) fn count_rows(path: &Path) -> Option<u64> {
    let file = File::open(path).ok()?;
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let footer = reading(|| ArrowReaderMetadata::load(&file, options)).ok()?;
    footer.metadata().file_metadata().num_rows().try_into().ok()
}

/// With a `zone`, each timestamp is read as the wall time that its instant has there.
pub(super) fn open(
    path: &Path,
    projection: &Arc<Projection>,
    zone: Option<Zone>,
) -> Result<Box<dyn Blocks>> {
    let file = File::open(path).map_err(|cause| Error::io("cannot read the file", &cause))?;
    // Without the writer's own Arrow types, each Parquet type has one layout.
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let as_written = reading(|| ArrowReaderMetadata::load(&file, options.clone()))?;
    // Types are checked before the footer is mended, while an INT96 still is a timestamp.
    let roots = wanted_roots(as_written.schema().fields(), projection)?;
    let batches = reading(|| {
        let mended = Arc::new(footer::mended(as_written.metadata())?);
        let metadata = ArrowReaderMetadata::try_new(mended, options)?;
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file, metadata);
        let mask = ProjectionMask::roots(builder.parquet_schema(), roots);
        builder.with_projection(mask).with_batch_size(BATCH_ROWS).build()
    })?;
    Ok(Box::new(Reader {
        batches,
        rest: None,
        expected_rows: footer::row_count(as_written.metadata()),
        rows_read: 0,
        projection: Arc::clone(projection),
        zone,
    }))
}

/// The places among the `stored` columns of those that the query reads.
fn wanted_roots(stored: &Fields, projection: &Projection) -> Result<Vec<usize>> {
    if projection.fields.iter().all(|field| import::find(stored, &field.name).is_none()) {
        let names: Vec<_> = stored.iter().map(|field| field.name().as_str()).collect();
        return Err(Error::data("the file has none of the table's columns")
            .help(format!("its columns are: {}", names.join(", "))));
    }
    let mut roots = Vec::new();
    for Field { name, ty, .. } in projection.wanted() {
        let Some(at) = import::find(stored, name) else { continue };
        if !import::fits(stored[at].data_type(), ty) {
            let found = stored[at].data_type();
            return Err(Error::data(format!("column `{name}` is {ty}, but the file has {found}")));
        }
        roots.push(at);
    }
    Ok(roots)
}

struct Reader {
    batches: ParquetRecordBatchReader,
    /// What has not been handed out of the last batch.
    rest: Option<RecordBatch>,
    /// How many rows the row groups say that they have.
    expected_rows: i64,
    rows_read: i64,
    projection: Arc<Projection>,
    zone: Option<Zone>,
}

impl Reader {
    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        if let Some(rest) = self.rest.take() {
            return Ok(Some(rest));
        }
        let batch = reading(|| self.batches.next().transpose())?;
        match &batch {
            Some(batch) => self.rows_read += batch.num_rows() as i64,
            None if self.rows_read != self.expected_rows => {
                return Err(not_parquet(format_args!(
                    "its row groups count {} rows, but their pages hold {}",
                    self.expected_rows, self.rows_read
                )));
            }
            None => {}
        }
        Ok(batch)
    }
}

impl Blocks for Reader {
    fn next(&mut self, most: usize) -> Result<Option<Block>> {
        let Some(all) = self.next_batch()? else { return Ok(None) };
        let len = all.num_rows().min(most);
        self.rest = Some(all.slice(len, all.num_rows() - len)).filter(|rest| rest.num_rows() > 0);
        let (projection, zone) = (Arc::clone(&self.projection), self.zone.clone());
        Ok(Some((len, Box::new(move || convert(&all.slice(0, len), &projection, zone.as_ref())))))
    }
}

fn convert(stored: &RecordBatch, projection: &Projection, zone: Option<&Zone>) -> Rows {
    let (len, mut faults) = (stored.num_rows(), projection.faults(false));
    let column = |Field { name, ty, .. }: &Field| {
        let Some(at) = import::find(stored.schema_ref().fields(), name) else {
            return Column::repeat(ty, &Value::Null, len);
        };
        let misfit = || Error::data(format!("the value in column `{name}` does not fit {ty}"));
        let mut report = |row| faults.report(row, row as u32, misfit);
        import::column(stored.column(at), ty, zone, &mut report)
    };
    let batch = Batch::new(projection.wanted().map(column).collect(), len);
    Rows { batch, row_lines: None, lines: len as u64, faults }.without_rejects()
}
