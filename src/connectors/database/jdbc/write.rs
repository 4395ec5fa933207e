//! Writes each epoch's changes in one transaction, so that a reader of the table sees only whole results.

use std::sync::Arc;

use super::Jdbc;
use super::appending::ExactAppender;
use super::statements::{Statements, begin};
use crate::connectors::database::Connection;
use crate::connectors::database::link::{Link, Retries, Voice};
use crate::connectors::{Changelog, Remark, Sink, SinkContext, Writer};
use crate::error::{Error, Result};
use crate::types::DataType;

pub(super) struct Target(Arc<Jdbc>);

impl Target {
    pub fn new(table: Jdbc) -> Result<Target> {
        let is_nested = |ty: &DataType| {
            matches!(ty, DataType::Map(..) | DataType::Multiset(_) | DataType::Row(_))
        };
        match table.fields.iter().find(|field| is_nested(&field.ty)) {
            Some(field) => Err(Error::sql(format!(
                "column `{}` is {}, which no database's column can take",
                field.name, field.ty
            ))
            .help("write JSON_STRING of it to a STRING column")),
            None => Ok(Target(Arc::new(table))),
        }
    }
}

impl Sink for Target {
    fn accepts_updates(&self) -> bool {
        !self.0.primary_key.is_empty()
    }

    fn is_upsert(&self) -> bool {
        self.accepts_updates()
    }

    fn is_transactional(&self) -> bool {
        self.0.primary_key.is_empty() && self.0.progress_table.is_some()
    }

    fn kind_of_saved(&self) -> &'static str {
        if self.is_transactional() { "a database's table" } else { "" }
    }

    fn creates(&self) -> Vec<String> {
        vec![self.0.place()]
    }

    fn open(&self, context: &SinkContext) -> Result<Vec<Box<dyn Writer>>> {
        let table = &self.0;
        let mut retries = Retries::new(Voice::new(&context.console));
        (retries.is_stopping, retries.most) =
            (Arc::clone(&context.is_stopping), table.sink_retries);
        let session = Session {
            table: Arc::clone(table),
            link: Link::new(&table.address, retries),
            statements: None,
        };
        let recovery = if context.is_resumable { context.recovery.as_ref() } else { None };
        if let (true, Some(recovery)) = (self.is_transactional(), recovery) {
            return Ok(vec![Box::new(ExactAppender::new(session, recovery, context.sets_aside)?)]);
        }
        if table.primary_key.is_empty() && (recovery.is_some() || self.is_transactional()) {
            let cure = if recovery.is_some() { "'sink.progress-table'" } else { "a state folder" };
            let note = format!(
                "table `{}` gets each row at least once; for exactly once it needs {cure}",
                table.own_name
            );
            (context.console)(Remark::Note(note));
        }
        Ok(vec![Box::new(EpochWriter {
            session,
            uncommitted: Vec::new(),
            is_open: false,
            sets_aside: context.sets_aside,
        })])
    }
}

/// A writer's connection to its table.
pub(super) struct Session {
    pub table: Arc<Jdbc>,
    link: Link,
    statements: Option<Statements>,
}

/// What one try of a [`Session`] works with.
pub(super) struct Attempt<'a> {
    pub connection: &'a mut dyn Connection,
    /// If so, no transaction is open.
    pub is_new: bool,
    table: &'a Jdbc,
    statements: &'a mut Statements,
}

impl Session {
    /// See [`Link::persist`].
    pub fn persist<T>(&mut self, mut work: impl FnMut(&mut Attempt) -> Result<T>) -> Result<T> {
        let Session { table, link, statements } = self;
        let outcome = link.persist(|connection, is_new| {
            let statements = match statements.take() {
                Some(known) if !is_new => statements.insert(known),
                _ => statements.insert(Statements::new(table, connection)?),
            };
            work(&mut Attempt { connection, is_new, table, statements })
        });
        outcome.map_err(|error| error.context(format!("cannot write table `{}`", table.own_name)))
    }

    /// Fails unless the table is there, and fits.
    pub fn get_ready(&mut self) -> Result<()> {
        if self.statements.is_none() { self.persist(|_| Ok(())) } else { Ok(()) }
    }
}

impl Attempt<'_> {
    pub fn begin(&mut self) -> Result<()> {
        self.connection.command(begin(self.table.address.dialect))
    }

    pub fn apply(&mut self, changes: &Changelog) -> Result<()> {
        self.statements.apply(self.connection, self.table, changes)
    }

    /// Applies the changes, and takes them back again if they are refused or are not to be kept.
    pub fn try_out(&mut self, changes: &Changelog, keeps: bool) -> Result<()> {
        self.connection.command("SAVEPOINT trial")?;
        let outcome = self.apply(changes);
        if outcome.as_ref().is_err_and(|error| !error.may_be_of_a_row()) {
            return outcome;
        }
        if outcome.is_err() || !keeps {
            self.connection.command("ROLLBACK TO SAVEPOINT trial")?;
        }
        self.connection.command("RELEASE SAVEPOINT trial").and(outcome)
    }
}

struct EpochWriter {
    session: Session,
    /// What the open transaction has been given, for when the connection is lost.
    uncommitted: Vec<Changelog>,
    is_open: bool,
    sets_aside: bool,
}

impl EpochWriter {
    fn in_transaction(&mut self, work: &dyn Fn(&mut Attempt) -> Result<()>) -> Result<()> {
        let EpochWriter { session, uncommitted, is_open, .. } = self;
        session.persist(|attempt| {
            if attempt.is_new || !*is_open {
                attempt.begin()?;
                *is_open = true;
                uncommitted
                    .iter()
                    .try_for_each(|changes| attempt.apply(changes))
                    .map_err(Error::lasting_if_of_a_row)?;
            }
            work(attempt)
        })
    }
}

impl Writer for EpochWriter {
    fn write(&mut self, changes: &Changelog) -> Result<()> {
        let sets_aside = self.sets_aside;
        let outcome = self.in_transaction(&|attempt| {
            if sets_aside { attempt.try_out(changes, true) } else { attempt.apply(changes) }
        });
        match outcome {
            Ok(()) => self.uncommitted.push(changes.clone()),
            // The job is about to look for the row at fault.
            Err(ref error) if error.may_be_of_a_row() && !sets_aside => {
                self.is_open = false;
                self.session.persist(|attempt| {
                    if attempt.is_new { Ok(()) } else { attempt.connection.command("ROLLBACK") }
                })?;
            }
            Err(_) => {}
        }
        outcome
    }

    fn check(&mut self, changes: &Changelog) -> Result<()> {
        self.in_transaction(&|attempt| attempt.try_out(changes, false))
    }

    fn flush(&mut self, _: i64, _: i64) -> Result<()> {
        self.session.get_ready()?;
        if self.is_open {
            self.in_transaction(&|attempt| attempt.connection.command("COMMIT"))?;
            (self.is_open, self.uncommitted) = (false, Vec::new());
        }
        Ok(())
    }
}
