//! Appends exactly once.
//!
//! The rows of a checkpoint are held, sent in a transaction, saved in the checkpoint, and then committed. The same
//! transaction notes the checkpoint's number in the progress table, which tells a later run whether to send them again.

use super::write::{Attempt, Session};
use crate::connectors::database::address::Dialect;
use crate::connectors::database::params::Param;
use crate::connectors::{Changelog, Recovery, Writer};
use crate::error::{Error, Result};
use crate::types::{Batch, Blob, DataType};

/// With so many bytes of rows, a checkpoint is taken early.
const MOST_HELD: usize = 64 << 20;

pub(super) struct ExactAppender {
    session: Session,
    progress: Progress,
    held: Vec<Batch>,
    held_bytes: usize,
    /// The rows of the checkpoint with the number in `progress`, until they are known to be committed.
    prepared: Vec<Batch>,
    /// Whether they have been sent in a transaction that is open.
    is_open: bool,
    /// Whether they are from an earlier run, and so need not wait for their checkpoint.
    is_recovering: bool,
    sets_aside: bool,
}

struct Progress {
    dialect: Dialect,
    /// Quoted.
    table: String,
    writer: String,
    checkpoint: u64,
    is_table_known: bool,
}

impl Progress {
    fn make_table(&mut self, attempt: &mut Attempt, session_table: &super::Jdbc) -> Result<()> {
        let name = session_table.progress_table.as_ref().expect("it is what makes appends exact");
        if !self.is_table_known {
            if attempt.connection.describe(Some(name))?.is_empty() {
                let create = format!(
                    "CREATE TABLE IF NOT EXISTS {} (writer VARCHAR(16) PRIMARY KEY, last_checkpoint BIGINT NOT NULL)",
                    self.table
                );
                attempt
                    .connection
                    .command(&create)
                    .map_err(|error| error.help(format!("in the database: {create}")))?;
            }
            self.table =
                attempt.connection.find(name, &session_table.address)?.name.quoted(self.dialect);
            self.is_table_known = true;
        }
        Ok(())
    }

    /// Begins a transaction, and sends the rows in it unless they have been committed.
    fn send(&self, attempt: &mut Attempt, rows: &[Batch]) -> Result<()> {
        let (table, [first, second]) =
            (&self.table, [1, 2].map(|number| self.dialect.placeholder(number)));
        let (writer, number) = (Param::from(&self.writer[..]), Param::Int(self.checkpoint as i64));
        let (conflict, lock) = match self.dialect {
            Dialect::MySql => ("ON DUPLICATE KEY UPDATE writer = writer", " FOR UPDATE"),
            Dialect::Postgres => ("ON CONFLICT DO NOTHING", " FOR UPDATE"),
            Dialect::Sqlite => ("ON CONFLICT DO NOTHING", ""),
        };
        attempt.begin()?;
        // The row's lock waits for a transaction that a lost connection has left committing.
        let writers = std::slice::from_ref(&writer);
        attempt
            .connection
            .execute(&format!("INSERT INTO {table} VALUES ({first}, 0) {conflict}"), writers)?;
        let last = attempt.connection.texts(
            &format!("SELECT last_checkpoint FROM {table} WHERE writer = {first}{lock}"),
            writers,
        )?;
        if last.concat().concat().parse::<u64>().is_ok_and(|last| last >= self.checkpoint) {
            return Ok(());
        }
        attempt.connection.execute(
            &format!("UPDATE {table} SET last_checkpoint = {first} WHERE writer = {second}"),
            &[number, writer],
        )?;
        rows.iter()
            .try_for_each(|rows| attempt.apply(&Changelog { rows: rows.clone(), kinds: None }))
    }
}

impl ExactAppender {
    pub fn new(session: Session, recovery: &Recovery, sets_aside: bool) -> Result<ExactAppender> {
        let (table, mut prepared) = (&session.table, Vec::new());
        if let Some(Blob(saved)) = recovery.prepared.first()
            && !recovery.is_committed
            && !recovery.is_inherited
        {
            let (types, rows): (Vec<DataType>, Vec<Blob>) = postcard::from_bytes(saved)
                .map_err(|_| Error::data("the checkpoint is of another kind of sink"))?;
            if !types.iter().eq(table.fields.iter().map(|field| &field.ty)) {
                return Err(Error::sql(
                    "the checkpoint holds rows with other columns, which have yet to be written",
                )
                .help("run the earlier script once more, and stop it"));
            }
            prepared.push(Batch::unpack(&types, rows.iter().map(|row| &row.0[..])));
        }
        let dialect = table.address.dialect;
        let name =
            table.progress_table.as_ref().expect("it is what makes appends exact").quoted(dialect);
        let progress = Progress {
            dialect,
            table: name,
            writer: recovery.id.clone(),
            checkpoint: recovery.checkpoint,
            is_table_known: false,
        };
        Ok(ExactAppender {
            session,
            progress,
            held: Vec::new(),
            held_bytes: 0,
            prepared,
            is_open: false,
            is_recovering: true,
            sets_aside,
        })
    }

    /// Sends the prepared rows unless it has, and then ends their transaction with `ending`, if there is one.
    fn settle(&mut self, ending: Option<&str>) -> Result<()> {
        let ExactAppender { session, progress, prepared, is_open, .. } = self;
        let table = session.table.clone();
        session.persist(|attempt| {
            if attempt.is_new || !*is_open {
                progress.make_table(attempt, &table)?;
                progress.send(attempt, prepared)?;
                *is_open = true;
            }
            ending.map_or(Ok(()), |ending| attempt.connection.command(ending))
        })?;
        *is_open = ending.is_none();
        Ok(())
    }

    fn publish(&mut self) -> Result<()> {
        if !self.prepared.is_empty() {
            self.settle(Some("COMMIT"))?;
            self.prepared.clear();
        }
        Ok(())
    }

    fn recover(&mut self) -> Result<()> {
        if std::mem::take(&mut self.is_recovering) {
            self.session.get_ready()?;
            self.publish().map_err(Error::lasting_if_of_a_row)?;
        }
        Ok(())
    }
}

impl Writer for ExactAppender {
    fn write(&mut self, changes: &Changelog) -> Result<()> {
        self.recover()?;
        if self.sets_aside {
            self.check(changes)?;
        }
        self.held_bytes += changes.rows.bytes();
        self.held.push(changes.rows.clone().compacted());
        Ok(())
    }

    fn check(&mut self, changes: &Changelog) -> Result<()> {
        let is_open = &mut self.is_open;
        self.session.persist(|attempt| {
            *is_open &= !attempt.is_new;
            if *is_open {
                return attempt.try_out(changes, false);
            }
            attempt.begin()?;
            let outcome = attempt.try_out(changes, false);
            if outcome.as_ref().is_err_and(Error::may_pass) {
                outcome
            } else {
                attempt.connection.command("ROLLBACK").and(outcome)
            }
        })
    }

    fn flush(&mut self, _: i64, _: i64) -> Result<()> {
        self.recover()
    }

    /// A row that the database refuses ends the job here, before any checkpoint holds it.
    fn prepare(&mut self, _: u64) -> Result<Vec<u8>> {
        self.recover()?;
        self.progress.checkpoint += 1;
        if self.held.is_empty() {
            return Ok(Vec::new());
        }
        (self.prepared, self.held_bytes) =
            (vec![Batch::concat(&std::mem::take(&mut self.held))], 0);
        // SQLite has one lock for all writers, and another sink of this job may need it before this one commits.
        self.settle((self.progress.dialect == Dialect::Sqlite).then_some("ROLLBACK"))?;
        let types: Vec<_> = self.session.table.fields.iter().map(|field| &field.ty).collect();
        let rows: Vec<_> = self.prepared[0].pack().iter().map(|row| Blob(row.to_vec())).collect();
        postcard::to_stdvec(&(types, rows)).map_err(Error::internal)
    }

    fn commit(&mut self, _: &[Blob]) -> Result<()> {
        self.recover()?;
        self.publish()
    }

    fn wants_checkpoint(&self) -> bool {
        self.held_bytes > MOST_HELD
    }
}
