//! Runs the statements of one session, and gives each outcome the shape that it has in Flink.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use plimsoll::{NamedJob, Outcome, Session, Statement};

use super::cursor::{Cursor, Remark};
use super::encoding::Encoder;
use super::fault::Fault;
use super::operation::Wishes;
use crate::serve::LARGEST_REQUEST;
use crate::shell::{completion, splitting};

/// How many texts the server has named.
static SOURCES: AtomicU64 = AtomicU64::new(0);

/// How often the wait for an INSERT asks whether the client still wants it.
const POLL: Duration = Duration::from_millis(100);

/// A statement as the client has sent it.
pub struct Order {
    pub text: String,
    /// In force for this statement alone.
    pub settings: BTreeMap<String, String>,
    /// Whether the result waits for the end of an INSERT that ends by itself, as a script's next statement does.
    pub awaits_bounded: bool,
}

pub struct Executor {
    session: Session,
    /// The INSERTs since `BEGIN STATEMENT SET`, which Flink's clients send one at a time.
    open_set: Option<String>,
}

impl Executor {
    pub fn new(session: Session) -> Executor {
        Executor { session, open_set: None }
    }

    pub fn settings(&self) -> BTreeMap<String, String> {
        self.session.settings().into_iter().collect()
    }

    /// The words that may stand where `before` ends.
    pub fn complete(&mut self, before: &str) -> Vec<String> {
        let tables = self.session.tables().unwrap_or_default();
        let mut names = Vec::new();
        for table in tables {
            if (table.catalog.as_str(), table.database.as_str()) == self.session.current_database()
            {
                names.push(table.name);
                names.extend(table.columns.into_iter().map(|column| column.name));
            }
        }
        completion::candidates(completion::last_word(before), &names)
    }

    /// Runs a statement that has no result, as those of the SQL client's file for initialization.
    pub fn configure(&mut self, text: &str) -> Result<Vec<Remark>, Fault> {
        let source = new_source();
        let statement = parse_one(&source, text)?;
        let command = statement.command();
        if statement.returns_rows()
            || ["INSERT", "UPDATE", "DELETE", "EXPLAIN"].contains(&command.as_str())
        {
            return Err(Fault::of_statement(format!("{command} cannot configure a session"))
                .advise("SET, RESET, USE, CREATE, ALTER and DROP can"));
        }
        self.session.stop_waiting_when(|| false);
        match self.session.execute(&statement).map_err(|error| Fault::at(&error, &source))? {
            Outcome::Note(note) => Ok(vec![Remark::Note(note)]),
            _ => Ok(Vec::new()),
        }
    }

    pub fn run(&mut self, order: &Order, wishes: &Arc<Wishes>) -> Result<Cursor, Fault> {
        let words = splitting::first_words(&order.text, 4);
        let source = new_source();
        let statement = match self.open_set.take() {
            None if words == ["BEGIN", "STATEMENT", "SET"] => {
                self.open_set = Some(String::new());
                return Ok(Cursor::done(None));
            }
            None => parse_one(&source, &order.text)?,
            Some(inserts) if words != ["END"] => {
                add_to_set(self.open_set.insert(inserts), &order.text)?;
                return Ok(Cursor::done(None));
            }
            Some(inserts) if inserts.is_empty() => return Ok(Cursor::done(None)),
            Some(inserts) => {
                // A place in the text of the set is none in the END that the client has sent.
                parse_one("statement set", &format!("EXECUTE STATEMENT SET BEGIN\n{inserts}END"))?
            }
        };

        let watched = Arc::clone(wishes);
        self.session.stop_waiting_when(move || watched.is_abandoned());
        let command = statement.command();
        let execute = |session: &mut Session| {
            let outcome =
                session.execute(&statement).map_err(|error| Fault::at(&error, &source))?;
            Ok(match outcome {
                Outcome::Note(note) => Cursor::done(Some(note)),
                Outcome::Plan(plan) => Cursor::of_text(plan),
                Outcome::Written(rows) => {
                    let verb = match command.as_str() {
                        "UPDATE" => "updated",
                        "DELETE" => "deleted",
                        _ => "inserted",
                    };
                    Cursor::done(Some(format!("{verb} {}", count_of(rows))))
                }
                Outcome::Started(job) => follow(&job, order, &source, wishes)?,
                Outcome::Job(job) => {
                    let is_query = command == "SELECT";
                    let encoder = Encoder::new(job.schema(), &session.time_zone());
                    Cursor::of_job(job, encoder, is_query, &source)
                }
                _ => Cursor::done(None),
            })
        };
        // To put the settings back after one of these could undo it.
        if order.settings.is_empty() || ["SET", "RESET"].contains(&command.as_str()) {
            execute(&mut self.session)
        } else {
            self.with_settings(&order.settings, execute)
        }
    }

    fn with_settings(
        &mut self,
        settings: &BTreeMap<String, String>,
        work: impl FnOnce(&mut Session) -> Result<Cursor, Fault>,
    ) -> Result<Cursor, Fault> {
        let before = self.settings();
        let applied =
            settings.iter().try_for_each(|(key, value)| self.session.set(key, value).map(drop));
        let outcome = match applied {
            Ok(()) => work(&mut self.session),
            Err(error) => Err(error.into()),
        };
        // The session knows a setting by its newest name, which may not be the one that the client has used.
        for (key, value) in self.settings() {
            match before.get(&key) {
                Some(earlier) if *earlier == value => {}
                Some(earlier) => _ = self.session.set(&key, earlier)?,
                None => {
                    let reset = parse_one(
                        "executionConfig",
                        &format!("RESET '{}'", key.replace('\'', "''")),
                    )?;
                    self.session.execute(&reset)?;
                }
            }
        }
        outcome
    }
}

/// A name for the text of a statement. A view outlives that text, so only the name tells which of them an error points at.
fn new_source() -> String {
    format!("statement {}", SOURCES.fetch_add(1, SeqCst) + 1)
}

fn parse_one(source: &str, text: &str) -> Result<Statement, Fault> {
    let statements =
        Statement::parse_all(source, text).map_err(|error| Fault::at(&error, source))?;
    match &statements[..] {
        [only] => Ok(only.clone()),
        [] => Err(Fault::of_statement("expected a statement")),
        _ => Err(Fault::of_statement("expected one statement, and found several")
            .advise("send each in a request of its own")),
    }
}

fn add_to_set(inserts: &mut String, text: &str) -> Result<(), Fault> {
    let statement = parse_one(&new_source(), text)?;
    if splitting::first_words(statement.text(), 1) != ["INSERT"] {
        return Err(Fault::of_statement("a statement set holds only INSERT statements")
            .advise("END runs the set"));
    }
    if inserts.len() + statement.text().len() > LARGEST_REQUEST {
        let message = format!("a statement set may have at most {} MiB", LARGEST_REQUEST >> 20);
        return Err(Fault::of_statement(message));
    }
    inserts.extend([statement.text(), ";\n"]);
    Ok(())
}

/// Waits for the end of a job, if the client has asked for that.
fn follow(job: &NamedJob, order: &Order, source: &str, wishes: &Wishes) -> Result<Cursor, Fault> {
    let id = job.id();
    let is_awaited = job.is_awaited() || (order.awaits_bounded && job.is_bounded());
    while is_awaited && !wishes.is_abandoned() {
        if let Some(outcome) = job.wait(POLL) {
            let rows = outcome.map_err(|error| Fault::at(&error, source))?;
            let mut notes = job.remarks();
            notes.push(format!("job {id} has finished, and has written {}", count_of(rows)));
            return Ok(Cursor::of_job_id(id, notes));
        }
    }
    if is_awaited && wishes.is_cancelled() {
        job.cancel();
    }
    let note = format!("job {id} runs on the server; STOP JOB '{id}' ends it");
    Ok(Cursor::of_job_id(id, vec![note]))
}

fn count_of(rows: u64) -> String {
    if rows == 1 { "1 row".to_owned() } else { format!("{rows} rows") }
}
