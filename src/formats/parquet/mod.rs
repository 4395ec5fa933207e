//! The format `parquet`. Columns are found by name, and only those that a query needs are read.

mod import;

use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;

use arrow_array::RecordBatch;
use parquet::arrow::arrow_reader::{
    ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

use super::{Block, Blocks, Container, Draft, Encoder, Format, Messages, OpenBlocks, Options};
use super::{Projection, Rows};
use crate::error::{Error, Result};
use crate::types::{Batch, Column, DataType, Field, Value, Zone, arrow};

/// How many rows are converted at a time.
const BATCH_ROWS: usize = 4096;

/// A row group is held in memory until it has this size, and a file can only roll after one.
const ROW_GROUP_BYTES: usize = 16 << 20;

#[derive(Clone)]
struct Parquet {
    compression: Compression,
    fields: Vec<Field>,
}

pub(super) fn configure(options: &mut Options, fields: &[Field]) -> Result<Arc<dyn Format>> {
    let codecs = [
        ("SNAPPY", Compression::SNAPPY),
        ("GZIP", Compression::GZIP(Default::default())),
        ("ZSTD", Compression::ZSTD(Default::default())),
        ("LZ4", Compression::LZ4_RAW),
        ("UNCOMPRESSED", Compression::UNCOMPRESSED),
    ];
    let compression = options.choice("parquet.compression", &codecs)?;
    // Flink hands every such option to Hadoop's writer.
    for (key, _) in options.all_under("parquet.") {
        if key != "compression" {
            options.tuning(&[&format!("parquet.{key}")]);
        }
    }
    let compression = compression.unwrap_or(Compression::SNAPPY);
    Ok(Arc::new(Parquet { compression, fields: fields.to_vec() }))
}

fn only_files() -> Error {
    Error::sql("the format 'parquet' is for files alone").help("'avro' and 'json' suit messages")
}

impl Format for Parquet {
    fn blocks(&self) -> Option<OpenBlocks> {
        Some(open)
    }

    fn messages(&self, _: &Arc<Projection>) -> Result<Box<dyn Messages>> {
        Err(only_files())
    }

    fn encoder(&self, _: &[Field], _: &Zone) -> Result<Arc<dyn Encoder>> {
        Ok(Arc::new(self.clone()))
    }
}

/// The reader trusts some lengths in a file, and panics where they are damaged.
fn reading<T, E: ToString>(read: impl FnOnce() -> Result<T, E>) -> Result<T> {
    let outcome = catch_unwind(AssertUnwindSafe(|| read().map_err(|cause| cause.to_string())));
    let outcome = outcome.unwrap_or_else(|_| Err("it is damaged".to_owned()));
    outcome.map_err(|cause| Error::data(format!("cannot read the file as Parquet: {cause}")))
}

fn open(path: &Path, projection: &Arc<Projection>) -> Result<Box<dyn Blocks>> {
    let file = File::open(path).map_err(|cause| Error::io("cannot read the file", &cause))?;
    // Without the writer's own Arrow types, each Parquet type has one layout.
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let builder = reading(|| ParquetRecordBatchReaderBuilder::try_new_with_options(file, options))?;
    let stored = builder.schema().fields().clone();
    if projection.fields.iter().all(|field| import::find(&stored, &field.name).is_none()) {
        let names: Vec<_> = stored.iter().map(|field| field.name().as_str()).collect();
        return Err(Error::data("the file has none of the table's columns")
            .help(format!("its columns are: {}", names.join(", "))));
    }
    let mut roots = Vec::new();
    for Field { name, ty, .. } in projection.wanted() {
        let Some(at) = import::find(&stored, name) else { continue };
        if !import::fits(stored[at].data_type(), ty) {
            let found = stored[at].data_type();
            return Err(Error::data(format!("column `{name}` is {ty}, but the file has {found}")));
        }
        roots.push(at);
    }
    let mask = ProjectionMask::roots(builder.parquet_schema(), roots);
    let batches = reading(|| builder.with_projection(mask).with_batch_size(BATCH_ROWS).build())?;
    Ok(Box::new(Reader { batches, rest: None, projection: Arc::clone(projection) }))
}

struct Reader {
    batches: ParquetRecordBatchReader,
    /// What has not been handed out of the last batch.
    rest: Option<RecordBatch>,
    projection: Arc<Projection>,
}

impl Blocks for Reader {
    fn next(&mut self, most: usize) -> Result<Option<Block>> {
        let all = match self.rest.take() {
            Some(rest) => Some(rest),
            None => reading(|| self.batches.next().transpose())?,
        };
        let Some(all) = all else { return Ok(None) };
        let len = all.num_rows().min(most);
        self.rest = Some(all.slice(len, all.num_rows() - len)).filter(|rest| rest.num_rows() > 0);
        let projection = Arc::clone(&self.projection);
        Ok(Some((len, Box::new(move || convert(&all.slice(0, len), &projection)))))
    }
}

fn convert(stored: &RecordBatch, projection: &Projection) -> Rows {
    let (len, mut faults) = (stored.num_rows(), projection.faults(false));
    let column = |Field { name, ty, .. }: &Field| {
        let Some(at) = import::find(stored.schema_ref().fields(), name) else {
            return Column::repeat(ty, &Value::Null, len);
        };
        let misfit = || Error::data(format!("the value in column `{name}` does not fit {ty}"));
        import::column(stored.column(at), ty, &mut |row| faults.report(row, row as u32, misfit))
    };
    let batch = Batch::new(projection.wanted().map(column).collect(), len);
    Rows { batch, row_lines: None, lines: len as u64, faults }.without_rejects()
}

impl Encoder for Parquet {
    #[cfg(feature = "kafka")]
    fn check_messages(&self) -> Result<()> {
        Err(only_files())
    }

    fn extension(&self) -> &'static str {
        "parquet"
    }

    fn encode<'d>(&self, _: &Batch, _: usize, _: &'d mut Draft) -> Result<&'d [u8]> {
        Err(only_files())
    }

    fn container(&self) -> Result<Option<Box<dyn Container>>> {
        let properties = WriterProperties::builder().set_compression(self.compression).build();
        let file = ArrowWriter::try_new(Vec::new(), arrow::schema(&self.fields), Some(properties));
        let (file, fields) = (file.map_err(cannot_write)?, self.fields.clone());
        Ok(Some(Box::new(Writer { file, fields, rows: Vec::new() })))
    }
}

fn cannot_write(cause: parquet::errors::ParquetError) -> Error {
    Error::data(format!("cannot write the rows as Parquet: {cause}"))
}

struct Writer {
    file: ArrowWriter<Vec<u8>>,
    fields: Vec<Field>,
    rows: Vec<Vec<Value>>,
}

impl Writer {
    fn write_rows(&mut self) -> Result<()> {
        let types: Vec<DataType> = self.fields.iter().map(|field| field.ty.clone()).collect();
        let batch = Batch::from_rows(&types, &std::mem::take(&mut self.rows));
        self.file.write(&arrow::export(&self.fields, &batch)?).map_err(cannot_write)
    }
}

impl Container for Writer {
    fn add(&mut self, rows: &Batch, row: usize, out: &mut Vec<u8>) -> Result<()> {
        self.rows.push(rows.row(row));
        if self.rows.len() == BATCH_ROWS {
            self.write_rows()?;
            if self.file.in_progress_size() >= ROW_GROUP_BYTES {
                self.file.flush().map_err(cannot_write)?;
            }
            // The writer counts its bytes itself, so they can be taken from under it.
            out.append(self.file.inner_mut());
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>, out: &mut Vec<u8>) -> Result<()> {
        self.write_rows()?;
        out.append(&mut self.file.into_inner().map_err(cannot_write)?);
        Ok(())
    }
}
