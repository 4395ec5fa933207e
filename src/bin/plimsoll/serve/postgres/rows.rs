//! The rows of a result, whether a job gives them or they are at hand.

use std::collections::HashMap;
use std::iter;
use std::time::Duration;

use pgwire::messages::response::NoticeResponse;
use plimsoll::{Cell, Change, Changes, Column, Event, Job, Row};

use super::command::{Origin, Sql};
use super::fault::{self, Result};
use super::values::Field;

pub struct Rows {
    pub fields: Vec<Field>,
    /// What has come and has not been taken.
    ready: Box<dyn Iterator<Item = Vec<Cell>>>,
    /// None once it has ended.
    source: Option<Box<Source>>,
    /// Whether these are the changes of a SUBSCRIBE, which the client wants as soon as they come.
    pub is_changelog: bool,
}

struct Source {
    job: Job,
    origin: Origin,
    mode: Mode,
}

/// How the events of a job become rows.
enum Mode {
    Inserts,
    Changelog,
    AddedUp(FinalRows),
    /// Those of an EXPLAIN ANALYZE.
    PrintedLines,
}

pub enum Next {
    Row(Vec<Cell>),
    Notice(NoticeResponse),
    /// The job has said something that is not yet a row. More may be ready.
    Progress,
    /// The job has said nothing in the time given.
    Silence,
    End,
}

/// The columns that the client sees for those that the library gives.
pub fn fields_of(sql: &Sql, columns: Option<Vec<Column>>) -> Option<Vec<Field>> {
    if sql.verb.starts_with("EXPLAIN") {
        return Some(plan_fields());
    }
    let mut fields: Vec<Field> = columns?.into_iter().map(Field::from).collect();
    if sql.verb == "SUBSCRIBE" {
        let mut name = "op".to_owned();
        while fields.iter().any(|field| field.name == name) {
            name.insert(0, '_');
        }
        fields.insert(0, Field::text(&name));
    }
    Some(fields)
}

fn plan_fields() -> Vec<Field> {
    vec![Field::text("QUERY PLAN")]
}

fn lines(text: &str) -> Vec<Vec<Cell>> {
    text.lines().map(|line| vec![Cell::Text(line.to_owned())]).collect()
}

impl Rows {
    pub fn at_hand(fields: Vec<Field>, rows: Vec<Vec<Cell>>) -> Rows {
        Rows { fields, ready: Box::new(rows.into_iter()), source: None, is_changelog: false }
    }

    pub fn of_plan(plan: &str) -> Rows {
        Rows::at_hand(plan_fields(), lines(plan))
    }

    pub fn of_setting(name: &str, value: String) -> Rows {
        Rows::at_hand(vec![Field::text(name)], vec![vec![Cell::Text(value)]])
    }

    pub fn of_job(job: Job, sql: &Sql) -> Rows {
        let mode = if sql.verb == "SUBSCRIBE" {
            Mode::Changelog
        } else if sql.verb.starts_with("EXPLAIN") {
            Mode::PrintedLines
        } else if job.is_updating() {
            Mode::AddedUp(FinalRows::default())
        } else {
            Mode::Inserts
        };
        Rows {
            fields: fields_of(sql, job.schema()).unwrap_or_default(),
            ready: Box::new(iter::empty()),
            is_changelog: matches!(mode, Mode::Changelog),
            source: Some(Box::new(Source { job, origin: sql.origin.clone(), mode })),
        }
    }

    /// Waits for at most `patience`.
    pub fn next(&mut self, patience: Duration) -> Result<Next> {
        if let Some(row) = self.ready.next() {
            return Ok(Next::Row(row));
        }
        let Some(source) = &mut self.source else { return Ok(Next::End) };
        let event = source.job.next_event(Some(patience));
        match (event.map_err(|error| source.origin.fault(error))?, &mut source.mode) {
            (Event::Changes(changes), Mode::Changelog) => {
                self.ready = Box::new(changes.iter().map(with_kind));
            }
            (Event::Changes(changes), Mode::AddedUp(rows)) => rows.apply(&changes),
            (Event::Changes(changes), _) => {
                self.ready = Box::new(changes.iter().map(|change| change.row.cells()));
            }
            (Event::Printed { text, .. }, Mode::PrintedLines) => {
                self.ready = Box::new(lines(&text).into_iter());
            }
            (Event::Note(text) | Event::Printed { text, .. }, _) => {
                return Ok(Next::Notice(fault::note(text.trim_end())));
            }
            (Event::Warning(text), _) => return Ok(Next::Notice(fault::warning(&text))),
            (Event::TimedOut, _) => return Ok(Next::Silence),
            (Event::Finished, mode) => {
                if let Mode::AddedUp(rows) = mode {
                    self.ready = Box::new(rows.take().into_iter().map(|row| row.cells()));
                }
                self.source = None;
            }
            _ => {}
        }
        Ok(Next::Progress)
    }
}

fn with_kind(change: Change) -> Vec<Cell> {
    let mut cells = change.row.cells();
    cells.insert(0, Cell::Text(change.kind.symbol().to_owned()));
    cells
}

/// A changelog added up. [`Job::final_table`] does the same, but cannot be cancelled and passes on no notices.
#[derive(Default)]
struct FinalRows {
    /// The copies of each row, by the text of its cells, each with the number of its arrival.
    copies: HashMap<String, Vec<(u64, Row)>>,
    arrivals: u64,
}

impl FinalRows {
    fn apply(&mut self, changes: &Changes) {
        for change in changes.iter() {
            let key = format!("{:?}", change.row.cells());
            if change.kind.adds() {
                self.arrivals += 1;
                self.copies.entry(key).or_default().push((self.arrivals, change.row));
            } else if let Some(copies) = self.copies.get_mut(&key) {
                copies.pop();
                if copies.is_empty() {
                    self.copies.remove(&key);
                }
            }
        }
    }

    /// In the order of the query's ORDER BY, and else in that of their arrival.
    fn take(&mut self) -> Vec<Row> {
        let mut rows: Vec<_> = self.copies.drain().flat_map(|(_, copies)| copies).collect();
        rows.sort_by_cached_key(|(arrival, row)| (row.sort_key(), *arrival));
        rows.into_iter().map(|(_, row)| row).collect()
    }
}
