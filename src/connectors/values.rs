//! Rows that are known when the query is planned: VALUES, and the answers to SHOW.

use super::{Chunk, Opened, Partition, Readiness, Request, Source};
use crate::error::Result;
use crate::types::Batch;

pub(crate) struct Values(pub Batch);

impl Source for Values {
    fn is_bounded(&self) -> bool {
        true
    }

    fn open(&self, request: &Request) -> Result<Opened> {
        let columns = request.columns.iter().map(|&column| self.0.columns[column].clone());
        Ok(Opened::one(Values(self.0.with_columns(columns.collect()))))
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
