//! The connector `datagen`, which makes up rows.
//!
//! Each value is seeded by its row's number and its column, so the rows are the same on every run,
//! however they are chunked and whichever columns are read.

mod generator;

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::generator::Generator;
use super::{Chunk, Connector, Decoded, Partition, Readiness, Source, TableSpec, Waker};
use crate::error::Result;
use crate::formats::Options;
use crate::types::{Batch, Column, DataType, calendar};

/// Chunks have at most this many rows, and fewer if that keeps them near [`CHUNK_BYTES`].
const CHUNK_ROWS: u64 = 8192;
const CHUNK_BYTES: u64 = 1 << 20;

/// A rate limit hands out rows no more often than this, so that a fast one still makes batches.
const TICK: Duration = Duration::from_millis(10);

#[derive(Clone)]
struct Datagen {
    name: String,
    columns: Arc<[(DataType, Generator)]>,
    /// Absent if there is no end.
    rows: Option<u64>,
    rows_per_second: u64,
}

pub(super) fn configure(spec: &TableSpec, options: &mut Options) -> Result<Box<dyn Connector>> {
    let mut columns = Vec::new();
    for field in spec.physical {
        let key = format!("fields.{}", field.name);
        columns.push((
            field.ty.clone(),
            Generator::configure(options, &key, &field.ty, field.nullable, spec.zone)?,
        ));
    }
    let sequences = columns.iter().filter_map(|(_, generator)| generator.rows());
    let rows = sequences.chain(options.number("number-of-rows", 0, u64::MAX)?).min();
    let rows_per_second = options.number("rows-per-second", 1, u64::MAX)?.unwrap_or(10_000);
    let name = format!("table `{}`", spec.name);
    Ok(Box::new(Datagen { name, columns: columns.into(), rows, rows_per_second }))
}

impl Connector for Datagen {
    fn source(self: Box<Self>, spec: &TableSpec) -> Result<Option<Arc<dyn Source>>> {
        match spec.metadata.first() {
            Some((key, _)) => Err(super::unknown_metadata(key, &[])),
            None => Ok(Some(Arc::new(*self))),
        }
    }
}

impl Source for Datagen {
    fn is_bounded(&self) -> bool {
        self.rows.is_some()
    }

    fn is_updating(&self) -> bool {
        false
    }

    fn open(&self, columns: &[usize], _: &Waker) -> Result<Vec<Box<dyn Partition>>> {
        let row_bytes: u64 = columns.iter().map(|&column| self.columns[column].1.bytes()).sum();
        Ok(vec![Box::new(Run {
            table: self.clone(),
            wanted: columns.into(),
            chunk_rows: (CHUNK_BYTES / row_bytes.max(1)).clamp(1, CHUNK_ROWS),
            started: None,
            next_row: 0,
        })])
    }
}

struct Run {
    table: Datagen,
    wanted: Arc<[usize]>,
    chunk_rows: u64,
    started: Option<Instant>,
    next_row: u64,
}

impl Run {
    fn elapsed(&mut self) -> Duration {
        self.started.get_or_insert_with(Instant::now).elapsed()
    }

    /// How many rows the rate allows by the last tick. The first is due at once.
    fn due(&mut self) -> u64 {
        let nanos = self.elapsed().as_nanos() / TICK.as_nanos() * TICK.as_nanos();
        let due = (nanos + TICK.as_nanos()).saturating_mul(self.table.rows_per_second.into());
        let due = u64::try_from(due.div_ceil(1_000_000_000)).unwrap_or(u64::MAX);
        due.min(self.table.rows.unwrap_or(u64::MAX))
    }
}

impl Partition for Run {
    fn name(&self) -> String {
        self.table.name.clone()
    }

    fn readiness(&mut self) -> Readiness {
        if Some(self.next_row) == self.table.rows {
            return Readiness::Ended;
        } else if self.next_row < self.due() {
            return Readiness::Ready;
        }
        let nanos =
            u128::from(self.next_row) * 1_000_000_000 / u128::from(self.table.rows_per_second);
        let tick = Duration::from_nanos((nanos / TICK.as_nanos() * TICK.as_nanos()) as u64);
        Readiness::After(tick.saturating_sub(self.elapsed()))
    }

    fn next_chunk(&mut self, most_records: Option<usize>) -> Result<Option<Box<dyn Chunk>>> {
        let most = most_records.map_or(self.chunk_rows, |most| self.chunk_rows.min(most as u64));
        let rows = self.next_row..self.due().min(self.next_row.saturating_add(most));
        if rows.is_empty() {
            return Ok(None);
        }
        self.next_row = rows.end;
        let (columns, wanted) = (Arc::clone(&self.table.columns), Arc::clone(&self.wanted));
        Ok(Some(Box::new(Numbered { columns, wanted, rows, now: calendar::now() })))
    }

    fn progress(&self) -> Option<(u64, u64)> {
        self.table.rows.map(|rows| (self.next_row, rows))
    }
}

/// The rows with these numbers.
struct Numbered {
    columns: Arc<[(DataType, Generator)]>,
    wanted: Arc<[usize]>,
    rows: Range<u64>,
    /// Taken as the chunk is cut, so that time never runs backwards between chunks.
    now: i64,
}

impl Chunk for Numbered {
    fn decode(self: Box<Self>) -> Decoded {
        let column = |&index: &usize| {
            let (ty, generator) = &self.columns[index];
            let salt = fastrand::Rng::with_seed(index as u64).u64(..);
            let value = |row: u64| {
                // Neighbouring seeds give related streams, so the seed is itself drawn.
                let seed = fastrand::Rng::with_seed(salt.wrapping_add(row)).u64(..);
                generator.value(row, self.now, &mut fastrand::Rng::with_seed(seed))
            };
            Column::from_values(ty, self.rows.clone().map(value))
        };
        let lines = self.rows.end - self.rows.start;
        let batch = Batch::new(self.wanted.iter().map(column).collect(), lines as usize);
        Decoded { batch, lines, ..Decoded::default() }
    }
}
