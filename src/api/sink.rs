//! Tables whose rows go to the program.

use std::sync::{Arc, Mutex};

use super::changes::Shape;
use super::declare::{Backing, declare};
use super::{Changes, Session};
use crate::connectors::{self, Changelog, SinkContext, Writer};
use crate::error::{BoxError, Error, Result};
use crate::sync::lock;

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

    fn open(&self, _: &SinkContext) -> Result<Vec<Box<dyn Writer>>> {
        Ok(vec![Box::new(self.clone())])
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

impl Session {
    /// Creates a table whose `INSERT`s go to `sink`. `columns` is what stands between the
    /// parentheses of `CREATE TABLE`.
    pub fn create_sink(&mut self, name: &str, columns: &str, sink: impl Sink) -> Result<()> {
        declare(self.catalog_to_change(), name, columns, |rows| {
            Ok(Backing::Sink(Arc::new(UserSink {
                sink: Arc::new(Mutex::new(sink)),
                name: format!("the sink of table `{name}`"),
                shape: Shape::new(&rows.fields, &rows.zone, &[]),
                parts: Vec::new(),
            })))
        })
    }
}
