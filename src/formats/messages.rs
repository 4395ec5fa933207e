//! Records that arrive one by one, as a broker delivers them.

use arrow_buffer::Buffer;

use super::rows::line_of;
use super::{Decoder, Faults, Projection, Rows};
use crate::error::{Error, Result};
use crate::types::{Batch, Value};

pub(crate) trait Messages: Send + Sync {
    /// Each message counts as one line, whatever it holds.
    fn decode(&self, messages: &[&[u8]]) -> Rows;
}

/// Messages in a format of lines.
pub(super) struct AsLines(pub Box<dyn Decoder>);

impl Messages for AsLines {
    fn decode(&self, messages: &[&[u8]]) -> Rows {
        let decode = |messages: &[&[u8]]| {
            let mut lines = Vec::with_capacity(messages.iter().map(|it| it.len() + 1).sum());
            for message in messages {
                lines.extend_from_slice(message);
                lines.push(b'\n');
            }
            self.0.decode(Buffer::from_vec(lines), false)
        };
        // Together they are read faster, but only alone can a broken one not swallow the next.
        let together = decode(messages);
        let mut lines: Vec<_> = (0..together.batch.len)
            .map(|row| line_of(together.row_lines.as_deref(), row))
            .collect();
        lines.dedup();
        let is_one_each =
            together.lines as usize == messages.len() && lines.len() == messages.len();
        if together.faults.first.is_none() && is_one_each || messages.is_empty() {
            return Rows { lines: messages.len() as u64, ..together };
        }
        Rows::one_line_each(messages.iter().map(|message| decode(&[message])))
    }
}

/// The rows of records that each give the wanted columns of one row, or fail.
pub(super) fn rows_of(
    projection: &Projection,
    records: impl Iterator<Item = Result<Vec<Value>, Error>>,
) -> Rows {
    rows_with_faults(projection, projection.faults(false), records)
}

/// Likewise, where `faults` says what becomes of a record that fails.
pub(super) fn rows_with_faults(
    projection: &Projection,
    mut faults: Faults,
    records: impl Iterator<Item = Result<Vec<Value>, Error>>,
) -> Rows {
    let (mut rows, mut row_lines) = (Vec::new(), Vec::new());
    let mut lines = 0;
    for (record, line) in records.zip(0..) {
        lines += 1;
        match record {
            Ok(row) => {
                rows.push(row);
                row_lines.push(line);
            }
            Err(error) => faults.report(rows.len(), line, || error),
        }
    }
    let types: Vec<_> = projection.wanted().map(|field| field.ty.clone()).collect();
    Rows { batch: Batch::from_rows(&types, &rows), row_lines: Some(row_lines), lines, faults }
}
