//! A table of the Arrow batches that the program has. Each worker takes over the arrays of its chunks as it reads them.

use std::sync::Arc;

use arrow_array::RecordBatch;

use super::{Chunk, Decoded, Opened, Partition, Readiness, Request, Source};
use crate::error::{Error, Result};
use crate::types::{Batch, Column, DataType, Field, Value, import};

const CHUNK_ROWS: usize = 65_536;

/// A call of Python takes about 0.1 ms, as does the cheapest function on the shorter chunk. Still longer ones would
/// outgrow the processor's cache.
const LONG_CHUNK_ROWS: usize = 262_144;

#[derive(Clone)]
pub(crate) struct Frames {
    pub name: String,
    pub batches: Arc<[RecordBatch]>,
    /// The table's physical columns, each of which the batches have under its name.
    pub fields: Arc<[Field]>,
}

impl Source for Frames {
    fn is_bounded(&self) -> bool {
        true
    }

    fn estimated_rows(&self) -> Option<u64> {
        Some(self.batches.iter().map(|batch| batch.num_rows() as u64).sum())
    }

    fn admit_checkpoints(&self) -> Result<()> {
        Err(Error::sql(format!(
            "a later run could not tell whether {} has the same rows",
            self.name
        ))
        .help("write them to a Parquet file, and read that"))
    }

    fn open(&self, request: &Request) -> Result<Opened> {
        let columns = request.columns.into();
        let chunk_rows = if request.wants_long_chunks { LONG_CHUNK_ROWS } else { CHUNK_ROWS };
        Ok(Opened::one(Reading {
            frames: self.clone(),
            columns,
            chunk_rows,
            batch: 0,
            row: 0,
            rows_read: 0,
        }))
    }
}

struct Reading {
    frames: Frames,
    columns: Arc<[usize]>,
    chunk_rows: usize,
    /// The next row, and the batch that it is in.
    batch: usize,
    row: usize,
    rows_read: u64,
}

impl Partition for Reading {
    fn name(&self) -> String {
        self.frames.name.clone()
    }

    fn unit(&self) -> &'static str {
        "row"
    }

    fn readiness(&mut self) -> Readiness {
        if self.batch < self.frames.batches.len() { Readiness::Ready } else { Readiness::Ended }
    }

    fn next_chunk(&mut self, most_records: Option<usize>) -> Result<Option<Box<dyn Chunk>>> {
        let Some(batch) = self.frames.batches.get(self.batch) else { return Ok(None) };
        let count = most_records.unwrap_or(self.chunk_rows).min(batch.num_rows() - self.row);
        let rows = batch.slice(self.row, count);
        self.row += count;
        self.rows_read += count as u64;
        if self.row == batch.num_rows() {
            (self.batch, self.row) = (self.batch + 1, 0);
        }
        let (fields, columns) = (Arc::clone(&self.frames.fields), Arc::clone(&self.columns));
        Ok(Some(Box::new(Piece { rows, fields, columns })))
    }

    fn progress(&self) -> Option<(u64, u64)> {
        Some((self.rows_read, self.frames.estimated_rows()?))
    }
}

struct Piece {
    rows: RecordBatch,
    fields: Arc<[Field]>,
    columns: Arc<[usize]>,
}

impl Chunk for Piece {
    fn decode(self: Box<Self>) -> Decoded {
        let (len, mut columns) = (self.rows.num_rows(), Vec::new());
        let mut first_fault: Option<(usize, Error)> = None;
        for &column in self.columns.iter() {
            let Some(field) = self.fields.get(column) else {
                // It is that of `SOURCE_WATERMARK()`, which no row moves.
                columns.push(Column::repeat(&DataType::Timestamp(3), &Value::Null, len));
                continue;
            };
            let array =
                self.rows.column_by_name(&field.name).expect("the batches have each column");
            let (column, fault) = import::checked(array, field);
            columns.push(column);
            first_fault = first_fault.into_iter().chain(fault).min_by_key(|(row, _)| *row);
        }
        let sound = first_fault.as_ref().map_or(len, |(row, _)| *row);
        Decoded {
            batch: Batch::new(columns, len).slice(0, sound),
            lines: len as u64,
            fault: first_fault.map(|(row, error)| (row as u32, error)),
            ..Decoded::default()
        }
    }
}
