//! Shows what a job reports, until it ends.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use plimsoll::{Engine, Event, Job};

use crate::control::{Control, lock};
use crate::failure::Failure;
use crate::rejects::RejectsFile;
use crate::results::Results;
use crate::screen::{Screen, Stream};
use crate::status::StatusLine;

/// The time between two drawings of a progress bar or a table. A shorter job draws neither.
pub const FRAME: Duration = Duration::from_millis(125);

/// How long a checkpoint waits for the reader of a pipe before it says so.
const PATIENCE: Duration = Duration::from_secs(5);

const NO_TABLE: &str = "a query with checkpoints cannot be shown as a table, since a resumed run \
    gives only the changes after its checkpoint\n\
    help: choose the format changelog, csv or json, or run the query without checkpoints";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Outlet {
    Screen(Stream),
    Rejects,
}

/// What has become of a job's output since its last checkpoint.
#[derive(Default)]
struct Written {
    outlets: BTreeSet<Outlet>,
    has_failed: bool,
}

#[derive(Clone)]
pub struct Follower {
    pub screen: Screen,
    /// Receives a failure, and stops the jobs that it has.
    pub control: Control,
    pub rejects: Option<Arc<Mutex<RejectsFile>>>,
}

impl Follower {
    pub fn follow(&self, mut job: Job, mut results: Option<Results>) {
        let outcome = self.relay(&mut job, results.as_mut());
        if job.is_bounded() {
            self.screen.end_progress();
        }
        if let (Some(results), Ok(())) = (results, &outcome) {
            self.control.record(results.finish(&self.screen));
        }
        self.control.record(outcome);
        // Another process of the cluster may have had the signal.
        if job.status().is_stopped {
            self.control.stop();
        }
        if job.is_bounded() && self.control.is_stopped() {
            self.note_stop("the end of the input");
        }
    }

    /// Shows what a job reports until it ends. When printing fails, the job is stopped and still
    /// followed, so that it publishes its files. But it is given up at its next checkpoint, which would
    /// count the lost rows as delivered.
    fn relay(&self, job: &mut Job, mut results: Option<&mut Results>) -> Result<(), Failure> {
        let Follower { screen, control, .. } = self;
        if job.is_resumable() {
            if results.as_ref().is_some_and(|results| results.is_table()) {
                return Err(Failure::Refusal(NO_TABLE.to_owned()));
            }
            screen.end_unfinished_line()?;
        }
        if let Some(results) = &results {
            control.record(results.start(screen));
        }
        let mut written = Written::default();
        let has_bar = job.is_bounded() && screen.shows_progress();
        let mut status =
            (!job.is_bounded() && screen.shows_progress()).then(|| StatusLine::new(screen));
        let mut next_frame = Instant::now() + FRAME;
        loop {
            // With nothing to draw there is no timeout, so a quiet job uses no CPU.
            let mut timeout = None;
            if has_bar
                || status.is_some()
                || results.as_ref().is_some_and(|results| results.is_stale())
            {
                let now = Instant::now();
                if now >= next_frame {
                    results.iter_mut().for_each(|results| results.redraw(screen));
                    if let Some((read, total)) = job.progress()
                        && has_bar
                    {
                        screen.show_progress(read, total);
                    }
                    status.iter_mut().for_each(|line| line.update(&job.status()));
                    next_frame = Instant::now() + FRAME;
                    continue;
                }
                timeout = Some(next_frame - now);
            }
            let (outlet, outcome) = match (job.next_event(timeout)?, &mut results) {
                (Event::Changes(changes), Some(results)) => {
                    (Outlet::Screen(Stream::Stdout), results.add(changes.iter(), screen))
                }
                (Event::Printed { text, to_stderr: true, .. }, _) => {
                    (Outlet::Screen(Stream::Stderr), screen.print_to_stderr(&text))
                }
                (Event::Printed { text, .. }, _) => {
                    (Outlet::Screen(Stream::Stdout), screen.print(&text))
                }
                (Event::Rejected(lines), _) => {
                    (Outlet::Rejects, self.with_rejects(|file| file.append(&lines)).map(drop))
                }
                (Event::Finished, _) => return Ok(()),
                (event, _) => {
                    match event {
                        Event::Note(note) => screen.note(&note),
                        Event::Warning(warning) => screen.warning(&warning),
                        Event::Checkpoint => self
                            .deliver(std::mem::take(&mut written))
                            .map_err(Failure::minding_closed_pipe)?,
                        _ => {}
                    }
                    continue;
                }
            };
            written.outlets.insert(outlet);
            written.has_failed |= outcome.is_err();
            control.record(outcome);
        }
    }

    /// None if no file of rejected rows was asked for.
    fn with_rejects<T>(
        &self,
        work: impl FnOnce(&mut RejectsFile) -> std::io::Result<T>,
    ) -> Result<Option<T>, Failure> {
        let outcome = self.rejects.as_ref().map(|file| work(&mut lock(file)));
        outcome.transpose().map_err(Failure::io("cannot write the rejected rows"))
    }

    /// Makes sure of all that a job has written, before a checkpoint counts it as delivered.
    fn deliver(&self, written: Written) -> Result<(), Failure> {
        if written.has_failed {
            // Any other cause has been recorded, and is the one that is reported.
            return Err(Failure::ClosedPipe);
        }
        for outlet in written.outlets {
            let is_delivered = || match outlet {
                Outlet::Screen(stream) => self.screen.deliver(stream, PATIENCE),
                Outlet::Rejects => {
                    Ok(self.with_rejects(|file| file.deliver(PATIENCE))?.unwrap_or(true))
                }
            };
            if !is_delivered()? {
                self.screen.note("a checkpoint waits until the rows in the pipe have been read");
                while !is_delivered()? {}
            }
        }
        Ok(())
    }

    /// Says that the run is incomplete, unless an error is about to.
    pub fn note_stop(&self, before: &str) {
        if !self.control.has_failed() {
            self.screen.note(&format!("stopped before {before}"));
        }
    }
}

/// Shows what the jobs of an engine have to say, since nobody follows them. A job's failure ends the run of `control`.
pub fn log_jobs(engine: &Engine, screen: &Screen, control: Option<Control>) {
    let screen = screen.without_progress();
    engine.listen(move |job, event| match (event, &control) {
        (Ok(Event::Note(note)), _) => screen.note(&format!("{job}: {note}")),
        (Ok(Event::Warning(warning)), _) => screen.warning(&format!("{job}: {warning}")),
        (Ok(Event::Printed { text, .. }), _) => _ = screen.print(text),
        (Ok(_), _) => {}
        (Err(error), Some(control)) => control.record(Err(error.clone().into())),
        (Err(error), None) => screen.warning(&format!("{job} has failed\n{error}")),
    });
}
