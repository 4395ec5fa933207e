//! Reads the pages of one row group, on several threads at once.
//!
//! A column's pages can only be decoded from front to back, but the columns are independent. So each has a reader
//! behind a lock of its own, and threads that want successive batches take turns at them.

use std::collections::HashMap;
use std::io::BufReader;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use arrow_array::ArrayRef;
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};

use super::BATCH_ROWS;
use super::read::{not_parquet, reading};
use crate::error::{Error, Result};
use crate::storage::{File, FileReader};
use crate::sync::lock;

/// Enough for the header of most pages.
const HEADER_BYTES: usize = 1024;

/// A file as the crate reads it.
#[derive(Clone)]
pub(super) struct Pages(pub File);

impl Length for Pages {
    fn len(&self) -> u64 {
        self.0.length()
    }
}

impl ChunkReader for Pages {
    type T = BufReader<FileReader>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(BufReader::with_capacity(HEADER_BYTES, self.0.reader_at(start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let bytes = self.0.read(start..start.saturating_add(length as u64));
        bytes.map_err(|error| ParquetError::General(error.message().to_owned()))
    }
}

pub(super) struct RowGroup {
    file: File,
    metadata: ArrowReaderMetadata,
    number: usize,
    /// Those that are read, up to the last that the footer counts.
    rows: Range<usize>,
    columns: Vec<Mutex<ColumnReader>>,
}

struct ColumnReader {
    /// Its place among the file's columns.
    root: usize,
    /// None until the first batch is wanted.
    batches: Option<ParquetRecordBatchReader>,
    /// The first row of the next batch.
    next_row: usize,
    /// The batches that one thread had to decode on the way to its own, by their first rows.
    passed: HashMap<usize, ArrayRef>,
    failure: Option<Error>,
}

impl RowGroup {
    pub fn new(
        file: File,
        metadata: &ArrowReaderMetadata,
        number: usize,
        rows: Range<usize>,
        roots: Vec<usize>,
    ) -> RowGroup {
        let column = |root| {
            let (next_row, passed) = (rows.start, HashMap::new());
            Mutex::new(ColumnReader { root, batches: None, next_row, passed, failure: None })
        };
        let columns = roots.into_iter().map(column).collect();
        RowGroup { file, metadata: metadata.clone(), number, rows, columns }
    }

    /// The columns of the batch that begins at `first_row`. Each batch can be had once.
    pub fn batch(&self, first_row: usize) -> Result<Vec<ArrayRef>> {
        self.file.wait()?;
        let mut arrays = Vec::new();
        // The columns that another thread is at are left for last.
        for column in &self.columns {
            arrays.push(column.try_lock().ok().map(|mut column| self.take(&mut column, first_row)));
        }
        let wait_for = |(array, column): (Option<_>, _)| {
            array.unwrap_or_else(|| self.take(&mut lock(column), first_row))
        };
        arrays.into_iter().zip(&self.columns).map(wait_for).collect()
    }

    fn take(&self, column: &mut ColumnReader, first_row: usize) -> Result<ArrayRef> {
        loop {
            if let Some(array) = column.passed.remove(&first_row) {
                return Ok(array);
            }
            if let Some(failure) = &column.failure {
                return Err(failure.clone());
            }
            assert!(column.next_row <= first_row, "a batch is taken once");
            match self.decode_next(column) {
                Ok(array) => _ = column.passed.insert(column.next_row, array),
                Err(error) => column.failure = Some(error),
            }
            column.next_row += BATCH_ROWS;
        }
    }

    fn open(&self, root: usize) -> Result<ParquetRecordBatchReader> {
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(
            Pages(self.file.clone()),
            self.metadata.clone(),
        );
        let mask = ProjectionMask::roots(builder.parquet_schema(), [root]);
        let mut builder = builder
            .with_projection(mask)
            .with_row_groups(vec![self.number])
            .with_batch_size(BATCH_ROWS);
        if self.rows.start > 0 {
            builder = builder.with_offset(self.rows.start);
        }
        reading(|| builder.build())
    }

    fn decode_next(&self, column: &mut ColumnReader) -> Result<ArrayRef> {
        let batches = match &mut column.batches {
            Some(batches) => batches,
            None => column.batches.insert(self.open(column.root)?),
        };
        let array = match reading(|| batches.next().transpose())? {
            Some(batch) => Arc::clone(batch.column(0)),
            None => {
                arrow_array::new_empty_array(self.metadata.schema().field(column.root).data_type())
            }
        };
        let expected_end = self.rows.end.min(column.next_row + BATCH_ROWS);
        let mut end = column.next_row + array.len();
        if end >= self.rows.end {
            while let Some(batch) = reading(|| batches.next().transpose())? {
                end += batch.num_rows();
            }
        }
        if end != expected_end {
            let counted = self.rows.end;
            return Err(not_parquet(format_args!(
                "a row group counts {counted} rows, but its pages hold {end}"
            )));
        }
        Ok(array)
    }
}
