//! Runs the shell's statements in this process.

use std::sync::{Arc, Mutex};

use plimsoll::{Outcome, Session, Statement};

use super::jobs::Jobs;
use super::{Backend, Mode, splitting};
use crate::control::{Control, lock};
use crate::failure::Failure;
use crate::follow::log_jobs;
use crate::results::Results;
use crate::screen::Screen;

pub struct Local {
    session: Session,
    screen: Screen,
    /// That of the job in the foreground, while there is one.
    foreground: Arc<Mutex<Option<Control>>>,
    jobs: Jobs,
}

impl Backend for Local {
    fn take(&mut self, name: &str, text: &str, mode: Mode) -> Result<(), Failure> {
        let words = splitting::first_words(text, 4);
        match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["SHOW", "JOBS"] => {
                let rows = self.jobs.as_query();
                self.session.query(rows).map_err(Failure::from).and_then(|job| self.show(job, mode))
            }
            ["STOP", "JOB", id] => match self.jobs.stop(id.trim_matches('\'')) {
                true => Ok(()),
                false => Err(Failure::Refusal(format!(
                    "there is no running job {id}; SHOW JOBS lists them"
                ))),
            },
            _ => {
                let statements = Statement::parse_all(name, text)?;
                statements.iter().try_for_each(|statement| self.execute(statement, text, mode))
            }
        }
    }

    fn names(&mut self) -> Vec<String> {
        let mut firsts = |sql: String| -> Vec<String> {
            let rows =
                self.session.query(sql).and_then(|mut job| job.final_table()).unwrap_or_default();
            rows.iter().filter_map(|row| Some(row.texts().next()??.into_owned())).collect()
        };
        let tables = firsts("SHOW TABLES".to_owned());
        let columns = tables
            .iter()
            .flat_map(|table| firsts(format!("DESCRIBE `{}`", table.replace('`', "``"))));
        [columns.collect(), tables.clone()].concat()
    }

    fn interrupter(&self) -> impl Fn() + Send + 'static {
        let foreground = Arc::clone(&self.foreground);
        move || {
            let running = lock(&foreground).clone();
            running.inspect(|control| control.stop());
        }
    }

    fn terminator(&self) -> impl Fn() + Send + 'static {
        let (foreground, jobs) = (Arc::clone(&self.foreground), self.jobs.clone());
        move || {
            jobs.all.stop();
            jobs.await_idle(|| lock(&foreground).is_none());
        }
    }

    fn finish(self, stops: bool) {
        let engine = self.session.engine();
        // That lets the tables in memory end, and the queries that follow them.
        drop(self.session);
        self.jobs.finish(stops);
        engine.shut_down();
    }
}

impl Local {
    pub fn new(session: Session, screen: &Screen) -> Local {
        log_jobs(&session.engine(), screen, None);
        Local { session, screen: screen.clone(), foreground: Arc::default(), jobs: Jobs::default() }
    }

    fn execute(&mut self, statement: &Statement, text: &str, mode: Mode) -> Result<(), Failure> {
        // A statement may wait for a materialized table, and Ctrl-C ends that too.
        let (control, all) = (Control::default(), self.jobs.all.clone());
        *lock(&self.foreground) = Some(control.clone());
        self.session.stop_waiting_when(move || control.is_stopped() || all.is_stopped());
        let outcome = self.session.execute(statement);
        *lock(&self.foreground) = None;
        match outcome? {
            Outcome::Note(note) => self.screen.note(&note),
            Outcome::Plan(plan) => self.screen.print(&format!("{}\n", plan.trim_end()))?,
            Outcome::Job(job) => {
                let is_watched = job.columns().is_some()
                    || splitting::words(text).first().is_some_and(|it| it == "EXPLAIN");
                if job.is_awaited() || is_watched && mode.is_interactive {
                    return self.show(job, mode);
                }
                let results = job.columns().map(|columns| Results::new(mode.format, columns, None));
                let id = self.jobs.start(job, results, text, &self.screen)?;
                self.screen
                    .note(&format!("job {id} runs in the background; STOP JOB '{id}' ends it"));
            }
            _ => {}
        }
        Ok(())
    }

    /// Follows a job in the foreground.
    fn show(&self, job: plimsoll::Job, mode: Mode) -> Result<(), Failure> {
        let follower = self.jobs.follower(&job, self.screen.clone());
        *lock(&self.foreground) = Some(follower.control.clone());
        let results = job.columns().map(|columns| Results::new(mode.format, columns, None));
        follower.follow(job, results);
        *lock(&self.foreground) = None;
        follower.control.outcome()
    }
}
