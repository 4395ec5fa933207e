//! The handle through which the program, or one of its sources, gives rows to a table.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use serde::Serialize;

use super::declare::RowType;
use crate::connectors::handed::{Channel, Entry};
use crate::error::{Error, Result};
use crate::types::{Batch, Value, arrow};

/// Stands for the position of a partition whose checkpoint has none, until its source marks one.
pub(super) const UNKNOWN_POSITION: u64 = u64::MAX;

/// A batch of no more rows is given row by row.
const FEW_ROWS: usize = 256;

/// Hands rows and watermarks to a table. Dropping it ends the table, or during a panic fails its jobs.
///
/// What it is given is kept until every running query on the table has read it, or while there is none
/// until one has. So start the queries before the first step.
///
/// A table that had ended at a checkpoint is not read again by the resumed job. To go on later,
/// [stop](crate::Stopper::stop) the job first, and drop this after that.
///
/// ```
/// # let mut session = plimsoll::Session::new();
/// let mut scores = session.create_updating_input("scores", "name STRING, score INT")?;
/// let mut best = session.query("SELECT MAX(score) FROM scores")?;
/// scores.insert(("alice", 10))?;
/// scores.insert(("bob", 20))?;
/// assert_eq!(format!("{:?}", best.step()?), "[+I[20]]");
/// scores.delete(("bob", 20))?;
/// assert_eq!(format!("{:?}", best.step()?), "[-U[20], +U[10]]");
/// # Ok::<(), plimsoll::Error>(())
/// ```
pub struct Input {
    channel: Arc<Channel>,
    rows: RowType,
    is_updating: bool,
    /// Where a resumable source is to begin. None for any other giver.
    start: Option<u64>,
    /// What a resumable source has given since its last position. A checkpoint must not hold that, as
    /// the source would give it again.
    unmarked: Vec<Entry>,
    /// How the table ends when this is dropped.
    end: Result<()>,
}

impl Input {
    pub(super) fn new(
        channel: Arc<Channel>,
        rows: RowType,
        is_updating: bool,
        start: Option<u64>,
    ) -> Input {
        Input { channel, rows, is_updating, start, unmarked: Vec::new(), end: Ok(()) }
    }

    /// Adds a row: a struct, a tuple, or for a table of one column a bare value.
    pub fn insert(&mut self, row: impl Serialize) -> Result<()> {
        self.give(Entry::Change(self.rows.value(&row)?, 1))
    }

    /// Adds the rows of a batch, which has each of the table's columns under its name. It shares the batch's buffers, as
    /// [`create_arrow_table`](crate::Session::create_arrow_table) does. If a value does not fit, it adds none.
    pub fn insert_arrow(&mut self, batch: &RecordBatch) -> Result<()> {
        let rows = self.rows.import(batch)?;
        // Each batch is a chunk of its own, and a round has only a few of those.
        if self.start.is_none() && rows.len > FEW_ROWS {
            return self.give(Entry::Rows(rows));
        }
        self.give_each(&rows, 1)
    }

    /// Takes back the rows of a batch.
    pub fn delete_arrow(&mut self, batch: &RecordBatch) -> Result<()> {
        self.check_updating()?;
        self.give_each(&self.rows.import(batch)?, -1)
    }

    /// The table's columns.
    pub fn arrow_schema(&self) -> SchemaRef {
        arrow::schema(&self.rows.fields)
    }

    fn give_each(&mut self, rows: &Batch, weight: i64) -> Result<()> {
        (0..rows.len)
            .try_for_each(|row| self.give(Entry::Change(Value::List(rows.row(row).into()), weight)))
    }

    /// Takes back a row that was added.
    pub fn delete(&mut self, row: impl Serialize) -> Result<()> {
        self.check_updating()?;
        self.give(Entry::Change(self.rows.value(&row)?, -1))
    }

    fn check_updating(&self) -> Result<()> {
        if !self.is_updating {
            return Err(Error::data(format!("table `{}` is insert-only", self.rows.table)).help(
                "make it with `create_updating_input`, or have its source say `is_updating`",
            ));
        }
        Ok(())
    }

    /// Says that no more rows will come with a time up to this one, in milliseconds since 1970.
    ///
    /// With `WATERMARK FOR ts AS SOURCE_WATERMARK()`, nothing else moves the table's watermark.
    pub fn advance_watermark(&mut self, millis: i64) -> Result<()> {
        let watermark = Entry::Watermark(millis);
        // Right after a position there is no row to wait for, and a watermark that comes twice does no harm.
        if self.unmarked.is_empty() { self.channel.give([watermark]) } else { self.give(watermark) }
    }

    /// Where a [resumable](crate::Source::is_resumable) source is to begin: at the position that the
    /// checkpoint holds, or at 0 in the first run.
    ///
    /// It fails if the checkpoint was taken before the source had positions. A source that knows where
    /// to go on may pass over that error.
    pub fn start_position(&self) -> Result<u64> {
        match self.start {
            None => Err(self.not_resumable()),
            Some(UNKNOWN_POSITION) => Err(Error::data(format!(
                "the checkpoint has no position for table `{}`: have its source choose one where \
                 `start_position` fails",
                self.rows.table
            ))
            .or_start_anew()),
            Some(position) => Ok(position),
        }
    }

    /// Says that a [resumable](crate::Source::is_resumable) source which began at `position` would give
    /// just the rows that are still to come. Any number below `u64::MAX` will do, such as an offset.
    ///
    /// The job gets the source's rows only here and at its end, all since the last position at once, and
    /// any watermark among them after them. So no checkpoint falls between two positions. Mark one after
    /// each row or batch and its watermark, and before waiting for more.
    pub fn mark_position(&mut self, position: u64) -> Result<()> {
        if self.start.is_none() {
            return Err(self.not_resumable());
        }
        if position == UNKNOWN_POSITION {
            return Err(Error::data("a position must be less than `u64::MAX`"));
        }
        self.unmarked.push(Entry::Position(position));
        self.channel.give(self.unmarked.drain(..))
    }

    fn not_resumable(&self) -> Error {
        let table = &self.rows.table;
        Error::data(format!(
            "table `{table}` has no positions, as no source of it says `is_resumable`"
        ))
    }

    fn give(&mut self, entry: Entry) -> Result<()> {
        if self.start.is_none() {
            return self.channel.give([entry]);
        }
        self.channel.check_read()?;
        self.unmarked.push(entry);
        Ok(())
    }

    pub(super) fn end_with(mut self, end: Result<()>) {
        self.end = end;
    }
}

impl Drop for Input {
    fn drop(&mut self) {
        let mut end = self.end.clone();
        // Otherwise half of the rows would pass for all, in the windows and in the last checkpoint.
        if std::thread::panicking() {
            let table = &self.rows.table;
            end = Err(Error::user(format!("the thread that fed table `{table}` panicked")));
        }
        if end.is_err() {
            self.unmarked.clear();
        }
        self.unmarked.push(Entry::End(end));
        // If its job has gone, there is nobody to tell.
        let _ = self.channel.give(self.unmarked.drain(..));
    }
}
