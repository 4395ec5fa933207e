//! Runs a command, for either protocol.

use plimsoll::{NamedJob, Outcome, Parameter};

use super::command::{Command, Sql};
use super::connection::Connection;
use super::deliver::POLL;
use super::fault::{self, Fault, Result, code};
use super::portal::Portal;
use super::rows::Rows;
use super::settings::{SETTINGS, SettingCommand};
use super::transaction::{Transaction, TransactionCommand};

/// What is left to send once a command has run. The two protocols send rows differently.
pub enum Reply {
    /// With the tag that says what was done, such as `INSERT 0 3`.
    Done(String),
    Rows(Rows),
    Fetch {
        cursor: String,
        count: Option<u64>,
    },
}

/// How the statements of the library begin after which a ROLLBACK has nothing to undo.
const READING_VERBS: &[&str] =
    &["SELECT", "SUBSCRIBE", "SHOW", "DESC", "EXPLAIN", "SET", "RESET", "USE"];

impl Connection<'_> {
    pub fn execute(&mut self, command: &Command, parameters: &[Parameter]) -> Result<Reply> {
        let tag = match command {
            Command::Sql(sql) => return self.execute_sql(sql, parameters),
            Command::Catalog(query) => return Ok(Reply::Rows(query.answer(self, parameters)?)),
            Command::Setting(command) => return self.execute_setting(command),
            Command::Fetch { cursor, count } => {
                return Ok(Reply::Fetch { cursor: cursor.clone(), count: *count });
            }
            Command::Copy { query, format } => {
                let mut rows = self.start_query(query, parameters)?;
                return Ok(Reply::Done(format!("COPY {}", self.send_copy(&mut rows, *format)?)));
            }
            Command::Declare { cursor, query, is_held } => {
                self.check_room_for_portal(cursor)?;
                let rows = self.start_query(query, parameters)?;
                // Postgres has no such cursor outside a transaction. Here it lasts until it is closed.
                let is_held = *is_held || !self.transaction.is_open;
                self.portals.insert(cursor.clone(), Portal::cursor(rows, is_held));
                "DECLARE CURSOR"
            }
            Command::Close(Some(cursor)) => {
                self.take_portal(cursor)?;
                "CLOSE CURSOR"
            }
            Command::Close(None) => {
                self.portals.clear();
                "CLOSE CURSOR ALL"
            }
            Command::Deallocate(Some(name)) => {
                self.statement(name)?;
                self.statements.remove(name);
                "DEALLOCATE"
            }
            Command::Deallocate(None) => {
                self.statements.clear();
                "DEALLOCATE ALL"
            }
            Command::DiscardAll => {
                self.discard_all()?;
                "DISCARD ALL"
            }
            Command::Transaction(command) => {
                if matches!(command, TransactionCommand::Commit | TransactionCommand::Rollback) {
                    self.portals.retain(|_, portal| portal.is_held);
                }
                self.transaction.apply(*command)?
            }
        };
        Ok(Reply::Done(tag.to_owned()))
    }

    fn start_query(&mut self, query: &Command, parameters: &[Parameter]) -> Result<Rows> {
        match self.execute(query, parameters)? {
            Reply::Rows(rows) => Ok(rows),
            _ => Err(Fault::new(code::INVALID_STATEMENT, "the statement gives no rows")),
        }
    }

    fn discard_all(&mut self) -> Result<()> {
        if self.transaction.is_open {
            return Err(Fault::unsupported("DISCARD ALL cannot run inside a transaction"));
        }
        self.portals.clear();
        self.statements.clear();
        self.transaction = Transaction::default();
        self.session = self.shared.server.engine.session();
        self.set_up_session()
    }

    fn execute_setting(&mut self, command: &SettingCommand) -> Result<Reply> {
        let tag = match command {
            SettingCommand::Show(setting) => {
                return Ok(Reply::Rows(Rows::of_setting(setting.name, self.show(setting))));
            }
            SettingCommand::Set(setting, value) => {
                self.set(setting, value)?;
                "SET"
            }
            SettingCommand::Reset(setting) => {
                self.reset(setting)?;
                "RESET"
            }
            SettingCommand::ResetAll => {
                for setting in SETTINGS {
                    self.reset(setting)?;
                }
                "RESET"
            }
        };
        self.report_settings()?;
        Ok(Reply::Done(tag.to_owned()))
    }

    fn execute_sql(&mut self, sql: &Sql, parameters: &[Parameter]) -> Result<Reply> {
        let verb = sql.verb.as_str();
        let writes = !READING_VERBS.iter().any(|reading| verb.starts_with(reading));
        if writes {
            self.transaction.check_writable(verb)?;
        }
        let outcome = if parameters.is_empty() {
            self.session.execute(&sql.statement)
        } else {
            self.session.execute(&sql.statement.with_parameters(parameters.to_vec()))
        };
        let outcome = outcome.map_err(|error| sql.origin.fault(error))?;
        if writes && !matches!(outcome, Outcome::Written(0)) {
            self.transaction.record_write();
        }
        let written = match outcome {
            Outcome::Job(job) => return Ok(Reply::Rows(Rows::of_job(job, sql))),
            Outcome::Plan(plan) => return Ok(Reply::Rows(Rows::of_plan(&plan))),
            Outcome::Written(count) => count,
            Outcome::Started(job) => self.follow(&job)?,
            Outcome::Note(note) => {
                self.wire.send(&fault::note(&note))?;
                0
            }
            _ => 0,
        };
        if verb == "SET" || verb == "RESET" {
            self.report_settings()?;
        }
        Ok(Reply::Done(match verb {
            // The 0 is where Postgres once gave the OID of the row.
            "INSERT" => format!("INSERT 0 {written}"),
            "UPDATE" | "DELETE" => format!("{verb} {written}"),
            _ => verb.to_owned(),
        }))
    }

    /// Waits for a job that ends, and gives the rows that it wrote. It runs on if the client goes.
    fn follow(&mut self, job: &NamedJob) -> Result<u64> {
        if !job.is_bounded() && !job.is_awaited() {
            let id = job.id();
            self.wire.send(&fault::note(&format!("the job {id} runs until STOP JOB '{id}'")))?;
            return Ok(0);
        }
        loop {
            if let Some(result) = job.wait(POLL) {
                for remark in job.remarks() {
                    self.wire.send(&fault::note(&remark))?;
                }
                return Ok(result?);
            }
            if let Err(fault) = self.check_cancellation() {
                job.cancel();
                return Err(fault.hint("the rows that the job has already committed stay"));
            }
            self.wire.check_client()?;
        }
    }
}
