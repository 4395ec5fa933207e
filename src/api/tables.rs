//! Tables whose rows come from the program, or go to it.

use std::sync::{Arc, Mutex};

use serde::Serialize;

use super::changes::Shape;
use super::table::quote;
use super::{Changes, Session, Statement};
use crate::catalog::{Catalog, Supplied};
use crate::connectors::handed::{Channel, Entry, Handed};
use crate::connectors::{self, Changelog, Opened, Request, SinkContext, Values, Writer, lock};
use crate::error::{BoxError, Error, Result};
use crate::sql::ast::ObjectName;
use crate::types::{Batch, DataType, Field, Value, Zone, bridge};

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
    end: Result<()>,
}

/// How a program's rows become those of one table.
#[derive(Clone)]
pub(super) struct RowType {
    table: String,
    ty: DataType,
    zone: Zone,
}

impl RowType {
    fn value(&self, row: &impl Serialize) -> Result<Value> {
        let context =
            |misfit| Error::from(misfit).context(format!("a row for table `{}`", self.table));
        bridge::to_row(row, &self.ty, &self.zone).map_err(context)
    }

    pub fn types(&self) -> Vec<DataType> {
        let fields = if let DataType::Row(fields) = &self.ty { &fields[..] } else { &[] };
        fields.iter().map(|field| field.ty.clone()).collect()
    }

    pub fn batch(&self, rows: impl IntoIterator<Item: Serialize>) -> Result<Batch> {
        let rows = rows.into_iter().map(|row| self.value(&row)).collect::<Result<Vec<_>>>()?;
        Ok(Batch::from_rows(&self.types(), &rows.iter().map(Value::list).collect::<Vec<_>>()))
    }
}

impl Input {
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

struct UserSource(Arc<dyn Source>, RowType);

impl connectors::Source for UserSource {
    fn is_bounded(&self) -> bool {
        self.0.is_bounded()
    }

    fn is_updating(&self) -> bool {
        self.0.is_updating()
    }

    fn open(&self, request: &Request) -> Result<Opened> {
        let open = |partition| {
            let channel = Channel::new(
                format!("partition {partition} of table {}", self.1.table),
                self.1.types(),
                true,
            );
            let (reader, source) =
                (channel.reader(request, self.is_bounded()), Arc::clone(&self.0));
            let mut input = Input {
                channel,
                rows: self.1.clone(),
                is_updating: self.is_updating(),
                end: Ok(()),
            };
            let read = move || {
                let end = Error::from_user(&"the source", || source.read(partition, &mut input));
                input.end = end;
            };
            let thread = std::thread::Builder::new().name("plimsoll-source".to_owned()).spawn(read);
            thread.map(|_| reader).map_err(|cause| Error::io("cannot start a thread", &cause))
        };
        Ok(Opened {
            partitions: (0..self.0.partitions()).map(open).collect::<Result<_>>()?,
            discovery: None,
        })
    }
}

/// Where the rows of an `INSERT` go. A closure that takes [`Changes`] is one.
pub trait Sink: Send + 'static {
    /// Takes all the changes of one round of input. The job waits for it.
    fn write(&mut self, changes: &Changes) -> Result<(), BoxError>;

    /// A job that wrote to it has ended or been stopped, without an error.
    fn finish(&mut self) -> Result<(), BoxError> {
        Ok(())
    }
}

impl<F: FnMut(&Changes) -> Result<(), BoxError> + Send + 'static> Sink for F {
    fn write(&mut self, changes: &Changes) -> Result<(), BoxError> {
        self(changes)
    }
}

#[derive(Clone)]
struct UserSink {
    sink: Arc<Mutex<dyn Sink>>,
    name: String,
    shape: Arc<Shape>,
    /// Those of the epoch in hand.
    parts: Vec<Changelog>,
}

impl connectors::Sink for UserSink {
    fn accepts_updates(&self) -> bool {
        true
    }

    fn open(&self, _: &SinkContext) -> Result<Option<Box<dyn Writer>>> {
        Ok(Some(Box::new(self.clone())))
    }
}

impl Writer for UserSink {
    fn write(&mut self, changes: &Changelog) -> Result<()> {
        self.parts.push(changes.clone());
        Ok(())
    }

    fn flush(&mut self, _: i64, _: i64) -> Result<()> {
        if self.parts.is_empty() {
            return Ok(());
        }
        let changes = Changes::new(std::mem::take(&mut self.parts), &self.shape);
        Error::from_user(&self.name, || lock(&self.sink).write(&changes))
    }

    fn finish(&mut self, _: bool) -> Result<()> {
        Error::from_user(&self.name, || lock(&self.sink).finish())
    }
}

/// The source and the sink of a table.
type Ends = (Option<Arc<dyn connectors::Source>>, Option<Arc<dyn connectors::Sink>>);

/// Creates a table whose source or sink `make` gives, unless either fails.
pub(super) fn declare(
    catalog: &mut Catalog,
    name: &str,
    columns: &str,
    make: impl FnOnce(RowType, &[Field]) -> Result<Ends>,
) -> Result<()> {
    let (mut changed, zone) = (catalog.clone(), catalog.settings.zone.clone());
    let statement = Statement::parse(&format!("CREATE TABLE {} ({columns})", quote(name)))?;
    super::session::define(&mut changed, &statement)?;
    changed.supply(
        &ObjectName { parts: vec![name.to_owned()], span: Default::default() },
        |fields| {
            let (source, sink) = make(
                RowType { table: name.to_owned(), ty: DataType::Row(fields.clone().into()), zone },
                &fields,
            )?;
            Ok(Supplied { fields, source, sink })
        },
    )?;
    *catalog = changed;
    Ok(())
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
        declare(&mut self.catalog, name, columns, |ty, _| {
            Ok((Some(Arc::new(Values(ty.batch(rows)?))), None))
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
        declare(&mut self.catalog, name, columns, |rows, _| {
            let channel = Channel::new(format!("table `{name}`"), rows.types(), false);
            input = Some(Input { channel: Arc::clone(&channel), rows, is_updating, end: Ok(()) });
            Ok((Some(Arc::new(Handed { channel, is_updating })), None))
        })?;
        input.ok_or_else(|| Error::internal("a table was declared without its input"))
    }

    /// Creates a table that queries read from `source`.
    pub fn create_source(&mut self, name: &str, columns: &str, source: impl Source) -> Result<()> {
        declare(&mut self.catalog, name, columns, |rows, _| {
            Ok((Some(Arc::new(UserSource(Arc::new(source), rows))), None))
        })
    }

    /// Creates a table whose `INSERT`s go to `sink`.
    pub fn create_sink(&mut self, name: &str, columns: &str, sink: impl Sink) -> Result<()> {
        declare(&mut self.catalog, name, columns, |rows, fields| {
            let (name, shape) =
                (format!("the sink of table `{name}`"), Shape::new(fields, &rows.zone, &[]));
            Ok((
                None,
                Some(Arc::new(UserSink {
                    sink: Arc::new(Mutex::new(sink)),
                    name,
                    shape,
                    parts: Vec::new(),
                })),
            ))
        })
    }
}
