//! Tables whose rows come from the program: all at once, through a handle, or from a source.

use std::sync::Arc;

use serde::Serialize;

use super::Session;
use super::declare::{Backing, RowType, declare};
use crate::connectors::handed::{Channel, Entry, Handed};
use crate::connectors::{self, Opened, Request, Values, spawn};
use crate::error::{BoxError, Error, Result};

/// Hands rows and watermarks to a table. Dropping it ends the table.
///
/// What it is given is kept until every running query on the table has read it, or while there is none
/// until one has. So start the queries before the first step.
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
    /// How the table ends when this is dropped.
    end: Result<()>,
}

impl Input {
    fn new(channel: Arc<Channel>, rows: RowType, is_updating: bool) -> Input {
        Input { channel, rows, is_updating, end: Ok(()) }
    }

    /// Adds a row: a struct, a tuple, or for a table of one column a bare value.
    pub fn insert(&mut self, row: impl Serialize) -> Result<()> {
        self.channel.give(Entry::Change(self.rows.value(&row)?, 1))
    }

    /// Takes back a row that was added.
    pub fn delete(&mut self, row: impl Serialize) -> Result<()> {
        if !self.is_updating {
            return Err(Error::data(format!("table `{}` is insert-only", self.rows.table)).help(
                "make it with `create_updating_input`, or have its source say `is_updating`",
            ));
        }
        self.channel.give(Entry::Change(self.rows.value(&row)?, -1))
    }

    /// Says that no more rows will come with a time up to this one, in milliseconds since 1970.
    ///
    /// With `WATERMARK FOR ts AS SOURCE_WATERMARK()`, nothing else moves the table's watermark.
    pub fn advance_watermark(&mut self, millis: i64) -> Result<()> {
        self.channel.give(Entry::Watermark(millis))
    }
}

impl Drop for Input {
    fn drop(&mut self) {
        // If its job has gone, there is nobody to tell.
        let _ = self.channel.give(Entry::End(self.end.clone()));
    }
}

/// Where a table's rows come from. Each query on the table reads it anew.
///
/// ```
/// use plimsoll::{BoxError, Input, Session, Source};
///
/// struct Ticks;
///
/// impl Source for Ticks {
///     fn read(&self, _partition: usize, input: &mut Input) -> Result<(), BoxError> {
///         for millis in (0..5000).step_by(100) {
///             input.insert(millis)?;
///             input.advance_watermark(millis)?;
///         }
///         Ok(())
///     }
/// }
///
/// let mut session = Session::new();
/// session.create_source("ticks", "ts TIMESTAMP(3), WATERMARK FOR ts AS SOURCE_WATERMARK()", Ticks)?;
/// assert_eq!(session.query("SELECT ts FROM ticks ORDER BY ts")?.count(), 50);
/// # Ok::<(), plimsoll::Error>(())
/// ```
pub trait Source: Send + Sync + 'static {
    /// Gives all of one partition to `input`, on a thread of its own, and may block. The methods of
    /// `input` wait while the job is behind, and fail once it has been stopped.
    fn read(&self, partition: usize, input: &mut Input) -> Result<(), BoxError>;

    /// How many partitions it has, each with a watermark of its own.
    fn partitions(&self) -> usize {
        1
    }

    /// Whether reading ends by itself.
    fn is_bounded(&self) -> bool {
        true
    }

    /// Whether it deletes rows.
    fn is_updating(&self) -> bool {
        false
    }
}

struct UserSource {
    source: Arc<dyn Source>,
    rows: RowType,
}

impl connectors::Source for UserSource {
    fn is_bounded(&self) -> bool {
        self.source.is_bounded()
    }

    fn is_updating(&self) -> bool {
        self.source.is_updating()
    }

    fn open(&self, request: &Request) -> Result<Opened> {
        let open = |partition| {
            let name = format!("partition {partition} of table {}", self.rows.table);
            let channel = Channel::new(name, self.rows.types(), true);
            let reader = channel.reader(request, self.is_bounded());
            let mut input = Input::new(channel, self.rows.clone(), self.is_updating());
            let source = Arc::clone(&self.source);
            spawn("source", move || {
                input.end = Error::from_user(&"the source", || source.read(partition, &mut input));
                // That tells the reader how it has ended.
                drop(input);
            })?;
            Ok(reader)
        };
        let partitions = (0..self.source.partitions()).map(open).collect::<Result<_>>()?;
        Ok(Opened { partitions, discovery: None })
    }
}

/// In each of these, `columns` is what stands between the parentheses of `CREATE TABLE`.
impl Session {
    /// Creates a table of these rows.
    pub fn create_table(
        &mut self,
        name: &str,
        columns: &str,
        rows: impl IntoIterator<Item: Serialize>,
    ) -> Result<()> {
        declare(&mut self.catalog, name, columns, |row_type| {
            Ok(Backing::Source(Arc::new(Values(row_type.batch(rows)?))))
        })
    }

    /// Creates a table to which the handle adds rows.
    pub fn create_input(&mut self, name: &str, columns: &str) -> Result<Input> {
        self.input(name, columns, false)
    }

    /// Likewise one from which rows can be deleted too. Pattern matching and interval joins cannot
    /// read such a table, and other operators take more time and memory on it.
    pub fn create_updating_input(&mut self, name: &str, columns: &str) -> Result<Input> {
        self.input(name, columns, true)
    }

    fn input(&mut self, name: &str, columns: &str, is_updating: bool) -> Result<Input> {
        let mut input = None;
        declare(&mut self.catalog, name, columns, |rows| {
            let channel = Channel::new(format!("table `{name}`"), rows.types(), false);
            input = Some(Input::new(Arc::clone(&channel), rows, is_updating));
            Ok(Backing::Source(Arc::new(Handed { channel, is_updating })))
        })?;
        input.ok_or_else(|| Error::internal("a table was declared without its input"))
    }

    /// Creates a table that queries read from `source`.
    pub fn create_source(&mut self, name: &str, columns: &str, source: impl Source) -> Result<()> {
        declare(&mut self.catalog, name, columns, |rows| {
            Ok(Backing::Source(Arc::new(UserSource { source: Arc::new(source), rows })))
        })
    }
}
