//! For this crate's own tests and benchmarks. It promises nothing.
//!
//! A [`Rig`] runs one query whose tables are fed by hand and whose clock is set by hand, so that a
//! test sees exactly what each step causes, and never sleeps.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard};

use crate::catalog::Supplied;
use crate::connectors::lines::{LineDecoder, Lines};
use crate::connectors::{Chunk, Opened, Partition, Readiness, Request, Source, Waker};
use crate::expr::aggregate::AGGREGATES;
use crate::expr::functions::FAMILIES;
use crate::sql::ast::ObjectName;
use crate::sync::lock;
use crate::types::{Batch, Column, DataType, Field, Value, calendar};
use crate::{Changes, Error, Event, Job, Outcome, Result, Session, Statement};

/// A value of a row that is fed by hand. A number also stands for a timestamp, in milliseconds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cell {
    Null,
    Int(i64),
    Text(String),
}

/// Runs statements, and at most one job.
pub struct Rig {
    pub session: Session,
    clock: Arc<AtomicI64>,
    job: Option<Job>,
    /// All that the job has given so far.
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
    pub is_finished: bool,
}

impl Default for Rig {
    /// In UTC, with the clock at zero.
    fn default() -> Self {
        let (mut session, clock) = (Session::new(), Arc::new(AtomicI64::new(0)));
        let time = Arc::clone(&clock);
        session.set_clock(move || time.load(SeqCst));
        session.catalog.settings.zone = crate::types::Zone::utc();
        Rig {
            session,
            clock,
            job: None,
            notes: Vec::new(),
            warnings: Vec::new(),
            is_finished: false,
        }
    }
}

impl Rig {
    /// Has all state spilled after every epoch.
    pub fn spill_always(&mut self, spills: bool) {
        self.session.options.spills_always = spills;
    }

    /// Has each job stop after this many epochs, as if it were told to.
    pub fn stop_after(&mut self, epochs: Option<u64>) {
        self.session.options.most_epochs = epochs;
    }

    /// Creates a table that is fed by hand, and gives its partitions. `columns` is all that stands
    /// between the parentheses of CREATE TABLE. Only an `updating` one may have rows retracted.
    pub fn table(
        &mut self,
        name: &str,
        columns: &str,
        updating: bool,
        partitions: usize,
    ) -> Result<Vec<Input>> {
        self.run(&format!("CREATE TABLE {name} ({columns})"))?;
        let inputs: Vec<_> = (0..partitions).map(|_| Input::default()).collect();
        let path = ObjectName { parts: vec![name.to_owned()], span: Default::default() };
        self.session.catalog.supply(&path, |fields| {
            let types = fields.iter().map(|field| field.ty.clone()).collect();
            let source = ByHand {
                name: name.to_owned(),
                types,
                inputs: inputs.clone(),
                updating,
                lines: None,
            };
            Ok(Supplied { fields, source: Some(Arc::new(source)), sink: None })
        })?;
        Ok(inputs)
    }

    /// Creates a table of one partition that is fed [lines](Input::send_line) in `format`. Its last columns are
    /// METADATA, and hold the format's timestamps of the keys `times`.
    pub fn table_of_lines(
        &mut self,
        name: &str,
        columns: &str,
        format: &str,
        times: &[&str],
    ) -> Result<Input> {
        self.run(&format!("CREATE TABLE {name} ({columns})"))?;
        let input = Input::default();
        let path = ObjectName { parts: vec![name.to_owned()], span: Default::default() };
        self.session.catalog.supply(&path, |mut fields| {
            let metadata: Vec<_> =
                times.iter().map(|key| Field::new(*key, DataType::TimestampLtz(3))).collect();
            let lines = Lines::new(format, &fields, &metadata)?;
            fields.extend(metadata);
            let source = ByHand {
                name: name.to_owned(),
                types: Vec::new(),
                inputs: vec![input.clone()],
                updating: lines.fields_of_changes().is_some(),
                lines: Some(lines),
            };
            Ok(Supplied { fields, source: Some(Arc::new(source)), sink: None })
        })?;
        Ok(input)
    }

    /// Runs statements. A query among them becomes the job.
    pub fn run(&mut self, sql: &str) -> Result<()> {
        for statement in Statement::parse_all("rig", sql)? {
            if let Outcome::Job(job) = self.session.execute(&statement)? {
                (self.job, self.is_finished) = (Some(job), false);
            }
        }
        Ok(())
    }

    /// Of the job's operators.
    pub fn metrics(&self) -> Vec<crate::Metrics> {
        self.job.iter().flat_map(Job::metrics).collect()
    }

    /// Sets the processing time, in milliseconds.
    pub fn set_clock(&self, now: i64) {
        self.clock.store(now, SeqCst);
    }

    /// Waits for all that the input so far and the clock cause, and gives the changes of each epoch.
    pub fn settle(&mut self) -> Result<Vec<Changes>> {
        let job = self.job.as_mut().ok_or_else(|| Error::sql("no query is running"))?;
        let mut epochs = Vec::new();
        loop {
            match job.next_caused_event()? {
                Event::Changes(changes) => epochs.push(changes),
                Event::Note(note) => self.notes.push(note),
                Event::Warning(warning) => self.warnings.push(warning),
                Event::Printed { .. } | Event::Rejected(_) | Event::Checkpoint => {}
                event @ (Event::TimedOut | Event::Finished) => {
                    self.is_finished = matches!(event, Event::Finished);
                    return Ok(epochs);
                }
            }
        }
    }
}

/// One partition of a table that is fed by hand.
#[derive(Clone, Default)]
pub struct Input(Arc<Mutex<Queue>>);

#[derive(Default)]
struct Queue {
    changes: VecDeque<(Vec<Cell>, i64)>,
    has_ended: bool,
    waker: Option<Waker>,
}

impl Input {
    fn queue(&self) -> MutexGuard<'_, Queue> {
        lock(&self.0)
    }

    fn change(&self, change: impl FnOnce(&mut Queue)) {
        let mut queue = self.queue();
        change(&mut queue);
        queue.waker.iter().for_each(|wake| wake());
    }

    /// Adds rows of the physical columns, each with 1 to insert it or -1 to retract it.
    pub fn send(&self, changes: impl IntoIterator<Item = (Vec<Cell>, i64)>) {
        self.change(|queue| queue.changes.extend(changes));
    }

    pub fn send_line(&self, line: String) {
        self.send([(vec![Cell::Text(line + "\n")], 1)]);
    }

    pub fn end(&self) {
        self.change(|queue| queue.has_ended = true);
    }
}

struct ByHand {
    name: String,
    types: Vec<DataType>,
    inputs: Vec<Input>,
    updating: bool,
    lines: Option<Lines>,
}

impl Source for ByHand {
    fn is_bounded(&self) -> bool {
        self.inputs.iter().all(|input| input.queue().has_ended)
    }

    fn is_fed_by_program(&self) -> bool {
        true
    }

    fn is_updating(&self) -> bool {
        self.updating
    }

    fn fields_of_changes(&self) -> Option<Vec<String>> {
        self.lines.as_ref()?.fields_of_changes()
    }

    fn open(&self, request: &Request) -> Result<Opened> {
        let mut partitions: Vec<Box<dyn Partition>> = Vec::new();
        for (number, input) in self.inputs.iter().enumerate() {
            input.queue().waker = Some(Arc::clone(request.waker));
            let typed = |&column: &usize| Some((column, self.types.get(column)?.clone()));
            partitions.push(Box::new(Reading {
                name: format!("{}[{number}]", self.name),
                input: input.clone(),
                columns: request.columns.iter().filter_map(typed).collect(),
                decoder: self.lines.as_ref().map(|lines| lines.decoder(request)).transpose()?,
            }));
        }
        Ok(Opened { partitions, discovery: None })
    }
}

struct Reading {
    name: String,
    input: Input,
    columns: Vec<(usize, DataType)>,
    decoder: Option<LineDecoder>,
}

impl Partition for Reading {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn readiness(&mut self) -> Readiness {
        match &*self.input.queue() {
            Queue { changes, .. } if !changes.is_empty() => Readiness::Ready,
            Queue { has_ended: true, .. } => Readiness::Ended,
            _ => Readiness::Waiting,
        }
    }

    fn next_chunk(&mut self, most_records: Option<usize>) -> Result<Option<Box<dyn Chunk>>> {
        let mut queue = self.input.queue();
        let count = queue.changes.len().min(most_records.unwrap_or(4096));
        let (rows, weights): (Vec<_>, Vec<_>) = queue.changes.drain(..count).unzip();
        if let Some(decode) = &self.decoder {
            let lines = rows
                .iter()
                .flatten()
                .map(|cell| if let Cell::Text(line) = cell { &line[..] } else { "" });
            return Ok(decode(&String::from_iter(lines)));
        }
        let column = |(column, ty): &(usize, DataType)| {
            Column::from_values(
                ty,
                rows.iter().map(|row| match &row[*column] {
                    Cell::Null => Value::Null,
                    Cell::Int(millis) if ty.is_timestamp() => {
                        Value::Timestamp(calendar::from_millis(*millis))
                    }
                    Cell::Int(n) if ty.is_float() => Value::Float(*n as f64),
                    Cell::Int(n) => Value::Int(*n),
                    Cell::Text(text) => Value::text(text),
                }),
            )
        };
        Ok(Some(Box::new(
            Batch::new(self.columns.iter().map(column).collect(), count).weighted(weights),
        )))
    }
}

/// What the manual says of one function.
pub struct FunctionDoc {
    pub family: &'static str,
    pub names: &'static [&'static str],
    pub syntax: &'static str,
    pub about: &'static str,
    /// Each an expression and the text of its value.
    pub examples: &'static [(&'static str, &'static str)],
}

/// The scalar functions by family, and then the family "Aggregates".
pub fn functions() -> Vec<FunctionDoc> {
    let scalars = FAMILIES.iter().flat_map(|(family, functions)| {
        functions.iter().map(|it| FunctionDoc {
            family,
            names: it.names,
            syntax: it.syntax,
            about: it.about,
            examples: it.examples,
        })
    });
    let aggregates = AGGREGATES.iter().map(|it| {
        let examples = std::slice::from_ref(&it.example);
        FunctionDoc {
            family: "Aggregates",
            names: it.names,
            syntax: it.syntax,
            about: it.about,
            examples,
        }
    });
    scalars.chain(aggregates).collect()
}
