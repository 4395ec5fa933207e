//! Shows what a job reports, until it ends.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use plimsoll::{Event, Job};

use crate::control::Control;
use crate::failure::Failure;
use crate::results::Results;
use crate::screen::Screen;
use crate::status::StatusLine;

/// The time between two drawings of a progress bar or a table. A shorter job draws neither.
const FRAME: Duration = Duration::from_millis(125);

#[derive(Clone)]
pub struct Follower {
    pub screen: Screen,
    /// Receives a failure, and stops the jobs that it has.
    pub control: Control,
    pub rejects: Option<Arc<File>>,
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
    /// followed, so that it publishes its files.
    fn relay(&self, job: &mut Job, mut results: Option<&mut Results>) -> Result<(), Failure> {
        let Follower { screen, control, .. } = self;
        if let Some(results) = &results {
            control.record(results.start(screen));
        }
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
                    if let Some((read, total)) = job.progress().filter(|_| has_bar) {
                        screen.show_progress(read, total);
                    }
                    status.iter_mut().for_each(|line| line.update(&job.status()));
                    next_frame = Instant::now() + FRAME;
                    continue;
                }
                timeout = Some(next_frame - now);
            }
            match (job.next_event(timeout)?, &mut results) {
                (Event::Changes(changes), Some(results)) => {
                    control.record(results.add(&changes, screen));
                }
                (Event::Printed { text, to_stderr: true, .. }, _) => screen.print_aside(&text),
                (Event::Printed { text, .. }, _) => control.record(screen.print(&text)),
                (Event::Note(note), _) => screen.note(&note),
                (Event::Warning(warning), _) => screen.warning(&warning),
                (Event::Rejected(lines), _) => {
                    let written = self
                        .rejects
                        .as_deref()
                        .map_or(Ok(()), |mut file| file.write_all(lines.as_bytes()));
                    control.record(written.map_err(Failure::io("cannot write the rejected rows")));
                }
                (Event::Finished, _) => return Ok(()),
                _ => {}
            }
        }
    }

    /// Says that the run is incomplete, unless an error is about to.
    pub fn note_stop(&self, before: &str) {
        if !self.control.has_failed() {
            self.screen.note(&format!("stopped before {before}"));
        }
    }
}
