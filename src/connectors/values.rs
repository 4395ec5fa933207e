//! Rows that are known when the query is planned: VALUES, and the answers to SHOW.

use super::{Chunk, Opened, Partition, Readiness, Request, Source};
use crate::error::Result;
use crate::types::{Batch, Column, DataType, Value};

pub(crate) struct Values(pub Batch);

/// A column past those of `rows` is that of `SOURCE_WATERMARK()`, which no row moves.
pub(crate) fn select(rows: &Batch, columns: &[usize]) -> Batch {
    let absent = || Column::repeat(&DataType::Timestamp(3), &Value::Null, rows.len);
    rows.with_columns(
        columns.iter().map(|&at| rows.columns.get(at).cloned().unwrap_or_else(absent)).collect(),
    )
}

impl Source for Values {
    fn is_bounded(&self) -> bool {
        true
    }

    fn open(&self, request: &Request) -> Result<Opened> {
        Ok(Opened::one(Reading { rows: select(&self.0, request.columns), next: 0 }))
    }
}

struct Reading {
    rows: Batch,
    next: usize,
}

impl Partition for Reading {
    fn name(&self) -> String {
        "VALUES".to_owned()
    }

    fn offset(&self) -> Option<u64> {
        Some(self.next as u64)
    }

    fn readiness(&mut self) -> Readiness {
        if self.next < self.rows.len { Readiness::Ready } else { Readiness::Ended }
    }

    fn next_chunk(&mut self, most_records: Option<usize>) -> Result<Option<Box<dyn Chunk>>> {
        let count = most_records.unwrap_or(usize::MAX).min(self.rows.len - self.next);
        let chunk = self.rows.slice(self.next, count);
        self.next += count;
        Ok((count > 0).then(|| Box::new(chunk) as Box<dyn Chunk>))
    }
}
