//! `plimsoll run`: executes statements in order, and follows each job to its end.

use std::fs::File;
use std::io::Write;
use std::thread::{self, Scope};
use std::time::{Duration, Instant};

use plimsoll::{Event, Job, Outcome, Session, Statement};

use crate::args::{Format, RunArgs};
use crate::control::Control;
use crate::failure::Failure;
use crate::results::Results;
use crate::screen::Screen;
use crate::status::StatusLine;

/// The time between two drawings of a progress bar or a table. A shorter job draws neither.
const FRAME: Duration = Duration::from_millis(125);

pub fn run(
    mut session: Session,
    statements: &[Statement],
    args: &RunArgs,
    screen: &Screen,
) -> Result<(), Failure> {
    if let Some(workers) = args.workers {
        session.set_workers(workers);
    }
    if let Some(rows) = args.batch_size {
        session.set_batch_size(rows);
    }
    session.check(statements)?;
    session.set_rejects(args.rejects.is_some());
    // Appended to, so that a mistaken name costs no file, and a second run no rows.
    let rejects = args.rejects.as_ref().map(|path| {
        let file = File::options().append(true).create(true).open(path);
        file.map_err(Failure::io(format!("cannot write {}", path.display())))
    });

    let control = Control::default();
    #[cfg(unix)]
    control.stop_on_signal()?;
    if let Some(limit) = args.time_limit {
        control.stop_after(limit)?;
    }
    let run = Run { format: args.format, screen, control, rejects: rejects.transpose()? };
    thread::scope(|scope| run.control.record(run.execute(session, statements, scope)));
    run.control.outcome()
}

struct Run<'a> {
    format: Format,
    screen: &'a Screen,
    control: Control,
    rejects: Option<File>,
}

impl Run<'_> {
    /// Waits for each bounded job, and leaves each unbounded one to a thread of `scope`. The
    /// session ends with the last statement, which lets the tables in memory end.
    fn execute<'scope>(
        &'scope self,
        mut session: Session,
        statements: &[Statement],
        scope: &'scope Scope<'scope, '_>,
    ) -> Result<(), Failure> {
        let last_query = statements.iter().rposition(Statement::returns_rows);
        let (mut queries, mut side_by_side) = (0, false);
        for (index, statement) in statements.iter().enumerate() {
            if self.control.is_stopped() {
                self.note_stop(&format!("statement {} of {}", index + 1, statements.len()));
                break;
            }
            match session.execute(statement)? {
                Outcome::Note(note) => self.screen.note(&note),
                Outcome::Plan(plan) => self.screen.print(&format!("{}\n", plan.trim_end()))?,
                Outcome::Job(job) => {
                    self.control.add(job.stopper());
                    let results = job.columns().map(|columns| {
                        queries += 1;
                        side_by_side |= !job.is_bounded() && Some(index) < last_query;
                        Results::new(self.format, columns, side_by_side.then_some(queries))
                    });
                    if job.is_bounded() {
                        self.follow(job, results);
                    } else {
                        thread::Builder::new()
                            .spawn_scoped(scope, move || self.follow(job, results))
                            .map_err(Failure::io("cannot start a thread"))?;
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn follow(&self, mut job: Job, mut results: Option<Results>) {
        let outcome = self.relay(&mut job, results.as_mut());
        if job.is_bounded() {
            self.screen.end_progress();
        }
        if let (Some(results), Ok(())) = (results, &outcome) {
            self.control.record(results.finish(self.screen));
        }
        self.control.record(outcome);
        if job.is_bounded() && self.control.is_stopped() {
            self.note_stop("the end of the input");
        }
    }

    /// Shows what a job reports until it ends. When printing fails, the job is stopped and still
    /// followed, so that it publishes its files.
    fn relay(&self, job: &mut Job, mut results: Option<&mut Results>) -> Result<(), Failure> {
        let Run { screen, control, .. } = self;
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
                (Event::Printed { text, to_stderr: true }, _) => screen.print_aside(&text),
                (Event::Printed { text, .. }, _) => control.record(screen.print(&text)),
                (Event::Note(note), _) => screen.note(&note),
                (Event::Warning(warning), _) => screen.warning(&warning),
                (Event::Rejected(lines), _) => {
                    let written = self
                        .rejects
                        .as_ref()
                        .map_or(Ok(()), |mut file| file.write_all(lines.as_bytes()));
                    control.record(written.map_err(Failure::io("cannot write the rejected rows")));
                }
                (Event::Finished, _) => return Ok(()),
                _ => {}
            }
        }
    }

    /// Says that the run is incomplete, unless an error is about to.
    fn note_stop(&self, before: &str) {
        if !self.control.has_failed() {
            self.screen.note(&format!("stopped before {before}"));
        }
    }
}
