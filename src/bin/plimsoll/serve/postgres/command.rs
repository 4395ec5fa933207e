//! A client's text as commands: Postgres's own, which are read here, and Flink's SQL for the library.

use std::ops::Range;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use plimsoll::Statement;

use super::catalog::{self, CatalogQuery};
use super::fault::{Fault, Result, code};
use super::settings::{self, SettingCommand};
use super::tokens::{self, Reader, Token};
use super::transaction::TransactionCommand;

pub enum Command {
    Sql(Sql),
    Catalog(CatalogQuery),
    Copy {
        query: Box<Command>,
        format: CopyFormat,
    },
    Declare {
        cursor: String,
        query: Box<Command>,
        is_held: bool,
    },
    /// No count is `ALL`.
    Fetch {
        cursor: String,
        count: Option<u64>,
    },
    /// No name is `ALL`.
    Close(Option<String>),
    /// No name is `ALL`.
    Deallocate(Option<String>),
    DiscardAll,
    Setting(SettingCommand),
    Transaction(TransactionCommand),
}

#[derive(Clone, Copy, Default)]
pub struct CopyFormat {
    pub is_csv: bool,
    pub has_header: bool,
}

/// A statement of the library, and where the client wrote it.
#[derive(Clone)]
pub struct Sql {
    pub statement: Statement,
    /// Such as `SELECT` or `CREATE TABLE`.
    pub verb: String,
    pub origin: Origin,
}

/// A part of the text that the client sent.
#[derive(Clone)]
pub struct Origin {
    script: Rc<str>,
    range: Range<usize>,
    /// What the library calls it. No other text has the same, so an error within a view is told from one in this.
    name: Rc<str>,
}

impl Origin {
    fn new(script: &Rc<str>, range: Range<usize>) -> Origin {
        static COUNT: AtomicU64 = AtomicU64::new(1);
        let name = format!("statement {}", COUNT.fetch_add(1, Relaxed)).into();
        Origin { script: Rc::clone(script), range, name }
    }

    /// The error, with its place in the text that the client sent and not in that which the library got.
    pub fn fault(&self, error: plimsoll::Error) -> Fault {
        let span = if error.script_name() == Some(&self.name) { error.span() } else { None };
        let mut fault = Fault::from(error);
        let Some(Range { start: mut offset, .. }) = span else { return fault };
        let written = &self.script[self.range.clone()];
        // A name with a quote in it changes its length when it is put in backticks.
        for token in tokens::tokenize(written) {
            if token.start < offset {
                offset = (offset + token.text.len()).saturating_sub(token.for_flink().len());
            }
        }
        if written.is_char_boundary(offset) {
            fault.position = Some(self.script[..self.range.start + offset].chars().count() + 1);
        }
        fault
    }
}

impl Command {
    pub fn parse_all(text: &str) -> Result<Vec<Command>> {
        let script = Rc::from(text);
        let tokens = tokens::tokenize(text);
        tokens::statements(&tokens).into_iter().map(|tokens| parse(&script, tokens)).collect()
    }

    pub fn parameter_count(&self) -> usize {
        match self {
            Command::Sql(sql) => sql.statement.parameter_count(),
            Command::Catalog(query) => query.parameter_count,
            Command::Copy { query, .. } | Command::Declare { query, .. } => query.parameter_count(),
            _ => 0,
        }
    }

    /// Whether it gives rows and changes nothing, so that it may be started to learn its columns.
    pub fn is_query(&self) -> bool {
        match self {
            Command::Sql(sql) => sql.statement.returns_rows() && sql.verb != "STOP JOB",
            Command::Catalog(_) | Command::Setting(SettingCommand::Show(_)) => true,
            _ => false,
        }
    }
}

/// There is at least one token.
fn parse(script: &Rc<str>, tokens: &[Token]) -> Result<Command> {
    let mut reader = Reader(tokens);
    let (command, syntax) = if reader.eat("COPY") {
        let syntax = "COPY (query) TO STDOUT [WITH (FORMAT text | csv, HEADER)]";
        (copy(script, &mut reader)?, syntax)
    } else if reader.eat("DECLARE") {
        (declare(script, &mut reader)?, "DECLARE name CURSOR [WITH HOLD] FOR query")
    } else if reader.eat("FETCH") {
        (fetch(&mut reader), "FETCH [count | ALL] [FROM] name")
    } else if reader.eat("CLOSE") {
        (name_or_all(&mut reader).map(Command::Close), "CLOSE name | ALL")
    } else if reader.eat_any(&["DEALLOCATE PREPARE", "DEALLOCATE"]) {
        (name_or_all(&mut reader).map(Command::Deallocate), "DEALLOCATE name | ALL")
    } else if reader.eat("DISCARD") {
        (reader.eat("ALL").then_some(Command::DiscardAll), "DISCARD ALL")
    } else if let Some(command) = TransactionCommand::parse(reader)? {
        return Ok(Command::Transaction(command));
    } else if let Some(command) = settings::parse(reader)? {
        return Ok(Command::Setting(command));
    } else {
        return sql(script, tokens);
    };
    match command {
        Some(command) if reader.is_at_end() => Ok(command),
        _ => Err(Fault::unsupported(format!("this statement has only the form {syntax}"))),
    }
}

fn sql(script: &Rc<str>, tokens: &[Token]) -> Result<Command> {
    let range = tokens[0].start..tokens[tokens.len() - 1].end();
    if catalog::is_asked_by(tokens) {
        return Ok(Command::Catalog(CatalogQuery::parse(&script[range], tokens)?));
    }
    let (mut text, mut copied) = (String::with_capacity(range.len()), range.start);
    for token in tokens {
        text.push_str(&script[copied..token.start]);
        text.push_str(&token.for_flink());
        copied = token.end();
    }
    let origin = Origin::new(script, range);
    let mut statements =
        Statement::parse_all(&origin.name, &text).map_err(|error| origin.fault(error))?;
    match statements.pop() {
        Some(statement) if statements.is_empty() => {
            Ok(Command::Sql(Sql { verb: statement.command(), statement, origin }))
        }
        _ => Err(Fault::new(code::SYNTAX_ERROR, "expected one statement")),
    }
}

/// The query within a `COPY` or a `DECLARE`.
fn query(script: &Rc<str>, tokens: &[Token]) -> Result<Box<Command>> {
    if !tokens.is_empty() {
        let command = sql(script, tokens)?;
        if command.is_query() {
            return Ok(Box::new(command));
        }
    }
    Err(Fault::new(code::SYNTAX_ERROR, "expected a SELECT or a SUBSCRIBE"))
}

fn copy(script: &Rc<str>, reader: &mut Reader) -> Result<Option<Command>> {
    if !reader.eat("(") {
        return Ok(None);
    }
    let Some(end) = reader.0.windows(3).rposition(|three| Reader(three).eat(") TO STDOUT")) else {
        return Ok(None);
    };
    let query = query(script, &reader.0[..end])?;
    reader.0 = &reader.0[end + 3..];
    let mut format = CopyFormat::default();
    loop {
        if reader.eat_any(&["FORMAT CSV", "FORMAT 'csv'", "CSV"]) {
            format.is_csv = true;
        } else if reader.eat("HEADER") {
            format.has_header = !reader.eat_any(&["FALSE", "OFF"]);
            reader.eat_any(&["TRUE", "ON"]);
        } else if !reader.eat_any(&["WITH", "(", ",", ")", "FORMAT TEXT", "FORMAT 'text'"]) {
            return Ok(Some(Command::Copy { query, format }));
        }
    }
}

fn declare(script: &Rc<str>, reader: &mut Reader) -> Result<Option<Command>> {
    let Some(cursor) = reader.name() else { return Ok(None) };
    if !reader.eat_any(&["CURSOR", "NO SCROLL CURSOR"]) {
        return Ok(None);
    }
    let is_held = reader.eat("WITH HOLD");
    if !reader.eat_any(&["FOR", "WITHOUT HOLD FOR"]) {
        return Ok(None);
    }
    let query = query(script, std::mem::take(&mut reader.0))?;
    Ok(Some(Command::Declare { cursor, query, is_held }))
}

fn fetch(reader: &mut Reader) -> Option<Command> {
    reader.eat_any(&["FORWARD", "NEXT"]);
    let mut count = Some(1);
    if reader.eat("ALL") {
        count = None;
    } else if let Ok(number) = reader.0.first()?.text.parse() {
        count = Some(number);
        reader.take();
    }
    reader.eat_any(&["FROM", "IN"]);
    Some(Command::Fetch { cursor: reader.name()?, count })
}

fn name_or_all(reader: &mut Reader) -> Option<Option<String>> {
    if reader.eat("ALL") { Some(None) } else { reader.name().map(Some) }
}
