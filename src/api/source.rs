//! Tables whose rows come from the program: all at once, through a handle, or from a source.

use std::sync::Arc;

use serde::Serialize;

use super::Session;
use super::declare::{Backing, RowType, declare};
use super::input::{Input, UNKNOWN_POSITION};
use crate::connectors::handed::{Channel, Handed};
use crate::connectors::{self, Opened, Request, Start, Values};
use crate::error::{BoxError, Error, Result};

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
///
/// A job that takes checkpoints reads only a source that [is resumable](Self::is_resumable).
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

    /// Whether it can go on from a position, as checkpoints need. If so, [`read`](Self::read) begins at
    /// [`Input::start_position`], and calls [`Input::mark_position`] as it goes. It is not called for a
    /// partition that had ended at the checkpoint.
    ///
    /// ```
    /// use plimsoll::{BoxError, Input, Session, Source};
    ///
    /// struct Words(Vec<&'static str>);
    ///
    /// impl Source for Words {
    ///     fn is_resumable(&self) -> bool {
    ///         true
    ///     }
    ///
    ///     fn read(&self, _partition: usize, input: &mut Input) -> Result<(), BoxError> {
    ///         for index in input.start_position()?..self.0.len() as u64 {
    ///             input.insert(self.0[index as usize])?;
    ///             input.mark_position(index + 1)?;
    ///         }
    ///         Ok(())
    ///     }
    /// }
    ///
    /// # let folder = tempfile::tempdir().unwrap();
    /// let mut session = Session::new();
    /// session.set_state_folder(folder.path());
    /// session.create_source("words", "word STRING", Words(vec!["to", "be"]))?;
    /// assert_eq!(session.query("SELECT word FROM words")?.final_table()?.len(), 2);
    /// # Ok::<(), plimsoll::Error>(())
    /// ```
    fn is_resumable(&self) -> bool {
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

    fn admit_checkpoints(&self) -> Result<()> {
        if self.source.is_resumable() {
            return Ok(());
        }
        let table = &self.rows.table;
        Err(Error::sql(format!(
            "the source of table `{table}` has no position, so a resumed job would read its rows again"
        ))
        .help(
            "have its `is_resumable` say true, and have its `read` begin at `input.start_position()` \
             and call `input.mark_position(next)` after its rows",
        )
        .help("or run the job without a state folder"))
    }

    fn open(&self, request: &Request) -> Result<Opened> {
        let mut opened = Opened::default();
        for partition in 0..self.source.partitions() {
            let name = format!("partition {partition} of table {}", self.rows.table);
            let position = self.source.is_resumable().then(|| match (request.start)(&name) {
                Start::At(position) => position,
                // If it is read all the same, the checkpoint is from before it had positions.
                Start::Never => UNKNOWN_POSITION,
                _ => 0,
            });
            let channel = Channel::new(name, self.rows.types(), true);
            let reader = channel.reader(request, self.is_bounded());
            let (source, rows) = (Arc::clone(&self.source), self.rows.clone());
            let is_updating = self.is_updating();
            let read = move |position| {
                let mut input = Input::new(channel, rows, is_updating, position);
                let end = Error::from_user(&"the source", || source.read(partition, &mut input));
                input.end_with(end);
            };
            opened.partitions.push(Box::new(reader.with_giver(position, read)));
        }
        Ok(opened)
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
        declare(self.catalog_to_change(), name, columns, |row_type| {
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
        declare(self.catalog_to_change(), name, columns, |rows| {
            let channel = Channel::new(format!("table `{name}`"), rows.types(), false);
            input = Some(Input::new(Arc::clone(&channel), rows, is_updating, None));
            Ok(Backing::Source(Arc::new(Handed { channel, is_updating })))
        })?;
        input.ok_or_else(|| Error::internal("a table was declared without its input"))
    }

    /// Creates a table that queries read from `source`.
    pub fn create_source(&mut self, name: &str, columns: &str, source: impl Source) -> Result<()> {
        declare(self.catalog_to_change(), name, columns, |rows| {
            Ok(Backing::Source(Arc::new(UserSource { source: Arc::new(source), rows })))
        })
    }
}
