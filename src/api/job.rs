//! A running query, and what it tells its caller.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use super::Changes;
use crate::connectors::Remark;
use crate::error::Result;
use crate::plan::JobPlan;
use crate::runtime::{self, Handle, Message, RunOptions, Running};
use crate::types::{SortKey, Zone};

/// A query or an `INSERT` that runs on threads of its own. It gets only a little ahead of
/// [`next_event`](Self::next_event), and dropping it stops it at once.
pub struct Job {
    running: Running,
    columns: Option<Arc<[String]>>,
    zone: Zone,
    order: Arc<[SortKey]>,
    is_bounded: bool,
    /// What comes before anything else that the workers say.
    queued: VecDeque<Result<Event>>,
    has_ended: bool,
    /// The last epoch whose results have all been given.
    closed: Option<u64>,
}

/// Something that a [`Job`] has to tell.
#[non_exhaustive]
pub enum Event {
    /// How the query's result has changed, all of one epoch.
    Changes(Changes),
    /// Whole lines from a table with the `print` connector.
    Printed {
        /// The lines.
        text: String,
        /// Whether the table asks for standard error.
        to_stderr: bool,
    },
    /// Something that is good to know.
    Note(String),
    /// Rows have been dropped, results are held up, or a broker is away.
    Warning(String),
    /// A line of JSON for each dropped row: see [`Session::set_rejects`](crate::Session::set_rejects).
    Rejected(String),
    /// Nothing happened in the time given.
    TimedOut,
    /// The input has ended or the job was stopped, and all has been told.
    Finished,
}

/// How far a [`Job`] has come.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// How many rows its tables have given.
    pub rows_read: u64,
    /// The least watermark of the tables that have not ended, as text.
    pub watermark: Option<String>,
    /// How many rows have been dropped for being late.
    pub late_rows: u64,
}

/// Stops a [`Job`] from any thread.
#[derive(Clone)]
pub struct Stopper(Handle);

impl Stopper {
    /// Ends the job once the rows that it has read are through. Open windows do not fire, files are
    /// published, and warnings and [`Event::Finished`] still follow.
    pub fn stop(&self) {
        self.0.stop();
    }
}

impl Job {
    pub(super) fn start(mut plan: JobPlan, options: &RunOptions) -> Result<Job> {
        let result = plan.outputs.iter().find(|output| output.table.is_none());
        Ok(Job {
            columns: result
                .map(|output| output.plan.fields.iter().map(|field| field.name.clone()).collect()),
            zone: plan.settings.zone.clone(),
            order: result.map_or(&[][..], |output| &output.order).into(),
            is_bounded: plan.is_bounded(),
            queued: plan.notes.drain(..).map(|note| Ok(Event::Note(note))).collect(),
            has_ended: false,
            closed: None,
            running: runtime::start(plan, options)?,
        })
    }

    /// The names of the result's columns. None for an `INSERT`.
    pub fn columns(&self) -> Option<&[String]> {
        self.columns.as_deref()
    }

    /// Whether it ends by itself.
    pub fn is_bounded(&self) -> bool {
        self.is_bounded
    }

    /// How much of its input has been read, and how much there is, where that is known.
    pub fn progress(&self) -> Option<(u64, u64)> {
        self.running.handle.progress().filter(|_| self.is_bounded)
    }

    /// How far it has come.
    pub fn status(&self) -> Status {
        let (rows_read, watermark, late_rows) = self.running.handle.status();
        Status { rows_read, watermark, late_rows }
    }

    /// A way to stop it while another thread waits for its events.
    pub fn stopper(&self) -> Stopper {
        Stopper(self.running.handle.clone())
    }

    /// Waits for the next event, for at most `timeout` if one is given. An error ends the job.
    pub fn next_event(&mut self, timeout: Option<Duration>) -> Result<Event> {
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        loop {
            if let Some(event) = self.receive(deadline) {
                return event;
            }
        }
    }

    /// The next event that the input so far and the clock as it stands will cause, and then
    /// [`Event::TimedOut`]. With it, a test needs no sleeps.
    #[cfg(feature = "internals")]
    pub(crate) fn next_caused_event(&mut self) -> Result<Event> {
        loop {
            if self.queued.is_empty()
                && !self.has_ended
                && self.running.handle.is_idle_after(self.closed)
            {
                return Ok(Event::TimedOut);
            }
            if let Some(event) = self.receive(None) {
                return event;
            }
        }
    }

    /// None if what came is nothing for the caller.
    fn receive(&mut self, deadline: Option<Instant>) -> Option<Result<Event>> {
        if let Some(event) =
            self.queued.pop_front().or(self.has_ended.then_some(Ok(Event::Finished)))
        {
            return Some(event);
        }
        let message = match deadline {
            Some(deadline) => self
                .running
                .messages
                .recv_timeout(deadline.saturating_duration_since(Instant::now())),
            None => self.running.messages.recv().map_err(RecvTimeoutError::from),
        };
        match message {
            Ok(message) => {
                let is_late = || deadline.is_some_and(|deadline| deadline <= Instant::now());
                self.event(message).or_else(|| is_late().then_some(Event::TimedOut)).map(Ok)
            }
            Err(RecvTimeoutError::Timeout) => Some(Ok(Event::TimedOut)),
            Err(RecvTimeoutError::Disconnected) => {
                let (messages, error) = self.running.handle.outcome();
                let events: Vec<_> = messages.into_iter().filter_map(|it| self.event(it)).collect();
                self.queued.extend(events.into_iter().map(Ok).chain(error.map(Err)));
                self.has_ended = true;
                None
            }
        }
    }

    fn event(&mut self, message: Message) -> Option<Event> {
        Some(match message {
            Message::Changes(parts) => Event::Changes(Changes {
                parts,
                names: self.columns.clone()?,
                zone: self.zone.clone(),
                order: Arc::clone(&self.order),
            }),
            Message::Remark(Remark::Printed { text, to_stderr }) => {
                Event::Printed { text, to_stderr }
            }
            Message::Remark(Remark::Note(note)) => Event::Note(note),
            Message::Remark(Remark::Warning(warning)) => Event::Warning(warning),
            Message::Rejected(lines) => Event::Rejected(lines),
            Message::Closed(epoch) => {
                self.closed = Some(epoch);
                return None;
            }
        })
    }
}
