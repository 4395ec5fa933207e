//! Writes rejected rows to the table of `plimsoll.rejects.table`.

use std::path::PathBuf;

use super::row::Rejected;
use crate::connectors::{Changelog, Console, PIECE_ROWS, Remark, SinkContext, Writer};
use crate::dataflow::failing_rows;
use crate::error::Result;
use crate::plan::RejectsTable;
use crate::runtime::checkpoint::{StartingPoint, read_corrections};
use crate::types::{Batch, Blob, DataType, Value};

/// How many bytes are left of each field of a row that the table cannot take whole.
const SHORTENED: usize = 1000;

/// It is given rows with all the fields.
struct RejectsWriter {
    writer: Box<dyn Writer>,
    table: RejectsTable,
    /// The files with the rows that a catch-up has rejected, until those have been written.
    arrears: Vec<PathBuf>,
    /// Present until it has been said that a row was shortened.
    console: Option<Console>,
}

/// None if the table wants no rows.
pub(in crate::runtime) fn open_rejects_table(
    rejects: &RejectsTable,
    context: &SinkContext,
    start: Option<&StartingPoint>,
) -> Result<Option<Box<dyn Writer>>> {
    let table = &rejects.table;
    let recovery = start.map(|it| it.recovery(&it.manifest.rejects, table)).transpose()?;
    let opened = table.sink.open(&SinkContext { recovery, ..context.clone() });
    let Some(writer) = opened.map_err(|error| error.at(&table.span))?.pop() else {
        return Ok(None);
    };
    let mut arrears = Vec::new();
    if let Some(StartingPoint { store: Some(store), manifest }) = start {
        arrears.extend(
            manifest.rejects.corrections.iter().map(|name| store.local_folder().join(name)),
        );
    }
    Ok(Some(Box::new(RejectsWriter {
        writer,
        table: rejects.clone(),
        arrears,
        console: Some(context.console.clone()),
    })))
}

fn inserts(rows: Batch) -> Changelog {
    Changelog { rows, kinds: None }
}

fn shortened(value: Value) -> Value {
    match &value {
        Value::Text(text) if text.len() > SHORTENED => {
            Value::text(format!("{}...", &text[..text.floor_char_boundary(SHORTENED)]))
        }
        _ => value,
    }
}

impl RejectsWriter {
    fn write_arrears(&mut self) -> Result<()> {
        for path in std::mem::take(&mut self.arrears) {
            read_corrections(&path, &Rejected::types(), &mut |changes| self.write(&changes))?;
        }
        Ok(())
    }

    /// The row with its fields shortened, and without those that the table cannot take even so.
    fn fitted(&mut self, row: Vec<Value>) -> Batch {
        let (types, mut kept) = (vec![DataType::STRING; row.len()], vec![Value::Null; row.len()]);
        for (column, value) in row.into_iter().enumerate() {
            kept[column] = shortened(value);
            if self.writer.check(&inserts(Batch::from_rows(&types, &[&kept]))).is_err() {
                kept[column] = Value::Null;
            }
        }
        Batch::from_rows(&types, &[kept])
    }

    /// A row that was too much for its sink is often too much for this table too, and must not stop the job.
    fn write_piece(&mut self, rows: Batch) -> Result<()> {
        let mut check = |part: std::ops::Range<usize>| {
            self.writer.check(&inserts(rows.slice(part.start, part.len())))
        };
        let (mut parts, mut next) = (Vec::new(), 0);
        for failure in failing_rows(rows.len, rows.len, &mut check)? {
            parts
                .extend([rows.slice(next, failure.row - next), self.fitted(rows.row(failure.row))]);
            next = failure.row + 1;
            if let Some(console) = self.console.take() {
                let (name, cause) = (&self.table.table.name, failure.error.message());
                console(Remark::Warning(format!(
                    "rejected rows that table `{name}` cannot take whole keep {SHORTENED} bytes of each field that it can take\n  the first: {cause}"
                )));
            }
        }
        parts.push(rows.slice(next, rows.len - next));
        self.writer.write(&inserts(Batch::concat(&parts)))
    }
}

impl Writer for RejectsWriter {
    fn write(&mut self, changes: &Changelog) -> Result<()> {
        self.write_arrears()?;
        for piece in changes.rows.select(&self.table.columns).pieces(PIECE_ROWS) {
            self.write_piece(piece)
                .map_err(|error| error.context("cannot write a rejected row"))?;
        }
        Ok(())
    }

    fn flush(&mut self, watermark: i64, now: i64) -> Result<()> {
        self.write_arrears()?;
        self.writer.flush(watermark, now)
    }

    fn timer(&self) -> Option<i64> {
        if self.arrears.is_empty() { self.writer.timer() } else { Some(0) }
    }

    fn finish(&mut self, is_complete: bool) -> Result<()> {
        self.writer.finish(is_complete)
    }

    fn prepare(&mut self, token: u64) -> Result<Vec<u8>> {
        self.writer.prepare(token)
    }

    fn commit(&mut self, prepared: &[Blob]) -> Result<()> {
        self.writer.commit(prepared)
    }

    fn wants_checkpoint(&self) -> bool {
        self.writer.wants_checkpoint()
    }
}
