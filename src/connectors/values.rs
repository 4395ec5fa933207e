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
        Ok(Opened::one(Values(select(&self.0, request.columns))))
    }
}

impl Partition for Values {
    fn name(&self) -> String {
        "VALUES".to_owned()
    }

    fn readiness(&mut self) -> Readiness {
        if self.0.len > 0 { Readiness::Ready } else { Readiness::Ended }
    }

    fn next_chunk(&mut self, most_records: Option<usize>) -> Result<Option<Box<dyn Chunk>>> {
        let count = most_records.unwrap_or(usize::MAX).min(self.0.len);
        let chunk = self.0.slice(0, count);
        self.0 = self.0.slice(count, self.0.len - count);
        Ok((count > 0).then(|| Box::new(chunk) as Box<dyn Chunk>))
    }
}
