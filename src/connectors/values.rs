//! Rows that are known when the query is planned: VALUES, and the answers to SHOW.

use super::{Chunk, Opened, Partition, Readiness, Request, SavedPartition, SavedSource, Source};
use crate::error::{Error, Result};
use crate::formats::Bounds;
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

    fn estimated_rows(&self) -> Option<u64> {
        Some(self.0.len as u64)
    }

    fn rows_at_once(&self, columns: &[usize], _: &[Bounds]) -> Result<Option<Batch>> {
        Ok(Some(select(&self.0, columns)))
    }

    fn recognize(&self, saved: &SavedSource, _: bool) -> Result<()> {
        let mut checksum = RowChecksum::new(true);
        checksum.add(&self.0);
        let checksum = checksum.fingerprint();
        for SavedPartition { has_ended, fingerprint, .. } in &saved.partitions {
            if *has_ended && !fingerprint.is_empty() && *fingerprint != checksum {
                return Err(Error::outside("its rows are not those that were read"));
            }
        }
        Ok(())
    }

    fn open(&self, request: &Request) -> Result<Opened> {
        Ok(Opened::one(Reading {
            rows: self.0.clone(),
            columns: request.columns.into(),
            next: 0,
            checksum: RowChecksum::new(request.has_checkpoints),
        }))
    }
}

/// The fingerprint of a table that each run makes anew: a checksum of the rows handed out so far.
/// It covers all columns, so that it does not depend on which the planner prunes.
pub(super) struct RowChecksum(Option<crc32fast::Hasher>);

impl RowChecksum {
    pub fn new(is_wanted: bool) -> RowChecksum {
        RowChecksum(is_wanted.then(crc32fast::Hasher::new))
    }

    pub fn add(&mut self, rows: &Batch) {
        if let Some(hasher) = &mut self.0 {
            rows.pack().iter().for_each(|row| hasher.update(row));
        }
    }

    pub fn fingerprint(&self) -> Vec<u8> {
        self.0.clone().unwrap_or_default().finalize().to_le_bytes().into()
    }
}

struct Reading {
    rows: Batch,
    columns: Vec<usize>,
    next: usize,
    checksum: RowChecksum,
}

impl Partition for Reading {
    fn name(&self) -> String {
        "VALUES".to_owned()
    }

    fn unit(&self) -> &'static str {
        "row"
    }

    fn offset(&self) -> Option<u64> {
        Some(self.next as u64)
    }

    fn fingerprint(&self) -> Vec<u8> {
        self.checksum.fingerprint()
    }

    fn readiness(&mut self) -> Readiness {
        if self.next < self.rows.len { Readiness::Ready } else { Readiness::Ended }
    }

    fn next_chunk(&mut self, most_records: Option<usize>) -> Result<Option<Box<dyn Chunk>>> {
        let count = most_records.unwrap_or(usize::MAX).min(self.rows.len - self.next);
        let chunk = self.rows.slice(self.next, count);
        self.next += count;
        self.checksum.add(&chunk);
        Ok((count > 0).then(|| Box::new(select(&chunk, &self.columns)) as Box<dyn Chunk>))
    }
}
