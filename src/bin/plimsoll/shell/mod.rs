//! `plimsoll shell`: takes statements from a [`prompt`] or a pipe, and runs each as it is complete.

mod jobs;
mod prompt;
mod splitting;

use std::io::{self, IsTerminal};
use std::sync::{Arc, Mutex, PoisonError};

use clap::ValueEnum;
use plimsoll::{Outcome, Session, Statement};

use self::jobs::Jobs;
use self::prompt::Prompt;
use crate::args::{Format, ShellArgs};
use crate::control::Control;
use crate::failure::Failure;
use crate::follow::Follower;
use crate::results::Results;
use crate::screen::Screen;
use crate::script;

const HELP: &str = "\
End each statement with `;`. Tab completes keywords, tables and columns. Ctrl-C ends a query.

  SHOW TABLES;  DESCRIBE t;  SHOW FUNCTIONS;  EXPLAIN [ANALYZE] query;
  SHOW JOBS;  STOP JOB '1';          An INSERT from a stream runs in the background.
  SET 'sql-client.execution.result-mode' = 'changelog';       Or table, csv, json.
  QUIT;                              Or Ctrl-D.
";

struct Shell<'a> {
    session: Session,
    args: &'a ShellArgs,
    screen: &'a Screen,
    format: Format,
    /// Whether a person is there to end a query that does not end by itself.
    is_interactive: bool,
    /// That of the job in the foreground, while there is one.
    foreground: Arc<Mutex<Option<Control>>>,
    jobs: Jobs,
    has_quit: bool,
}

pub fn run(mut session: Session, args: &ShellArgs, screen: &Screen) -> Result<(), Failure> {
    args.engine.configure(&mut session);
    let is_interactive = io::stdin().is_terminal();
    let format = args.format.unwrap_or(if screen.size().is_some() {
        Format::Table
    } else {
        Format::Changelog
    });
    let (foreground, jobs) = (Arc::default(), Jobs::default());
    let mut shell =
        Shell { session, args, screen, format, is_interactive, foreground, jobs, has_quit: false };
    #[cfg(unix)]
    shell.listen_for_signals()?;
    for path in &args.init {
        let (name, mut text) = script::read(path)?;
        shell.take_all(&name, &mut text)?;
        shell.take_last(&name, &text)?;
    }
    let outcome = if is_interactive { shell.converse() } else { shell.read_pipe() };
    let Shell { session, jobs, has_quit, .. } = shell;
    // That lets the tables in memory end, and the queries that follow them.
    drop(session);
    jobs.finish(is_interactive || has_quit || outcome.is_err());
    outcome
}

impl Shell<'_> {
    #[cfg(unix)]
    fn listen_for_signals(&self) -> Result<(), Failure> {
        let (foreground, all, is_interactive) =
            (Arc::clone(&self.foreground), self.jobs.all.clone(), self.is_interactive);
        let jobs = self.jobs.clone();
        crate::control::on_signal(move |is_termination| {
            let running = foreground.lock().unwrap_or_else(PoisonError::into_inner).clone();
            if is_interactive && !is_termination {
                running.inspect(|control| control.stop());
                return true;
            }
            // The shell may be waiting for a line, so the jobs are seen to their end from here.
            all.stop();
            jobs.await_idle(|| foreground.lock().is_ok_and(|running| running.is_none()));
            false
        })
    }

    fn converse(&mut self) -> Result<(), Failure> {
        let mut prompt = Prompt::new()?;
        self.screen.note("end statements with `;`. HELP lists the commands, and Ctrl-D leaves");
        let mut text = String::new();
        while !self.has_quit {
            if text.is_empty() {
                prompt.learn(self.names());
            }
            if !prompt.read(&mut text)? {
                break;
            }
            self.take_all("input", &mut text)?;
            if text.is_empty() {
                prompt.remember();
            }
        }
        Ok(())
    }

    fn read_pipe(&mut self) -> Result<(), Failure> {
        let (mut text, mut line) = (String::new(), Vec::new());
        let read =
            |line: &mut Vec<u8>| io::BufRead::read_until(&mut io::stdin().lock(), b'\n', line);
        while !self.has_quit && read(&mut line).map_err(Failure::io("cannot read the input"))? > 0 {
            let own = String::from_utf8(std::mem::take(&mut line));
            let own =
                own.map_err(|cause| Failure::io("cannot read the input")(io::Error::other(cause)))?;
            text += &own;
            if own.contains(';') || text.len() == own.len() {
                self.take_all("input", &mut text)?;
            }
        }
        self.take_last("input", &text)
    }

    /// The last statement needs no semicolon, and one that is cut short gets its error.
    fn take_last(&mut self, name: &str, text: &str) -> Result<(), Failure> {
        if self.has_quit { Ok(()) } else { self.take(name, text) }
    }

    /// Runs the complete statements at the start of `text`, and leaves the rest.
    fn take_all(&mut self, name: &str, text: &mut String) -> Result<(), Failure> {
        while let Some(length) = splitting::first_statement(text).filter(|_| !self.has_quit) {
            self.take(name, &text.drain(..length).collect::<String>())?;
        }
        if splitting::words(text).is_empty() && !text.contains("/*") {
            text.clear();
        }
        Ok(())
    }

    /// Only a closed pipe is a failure of the shell. Any other is shown, and the shell goes on.
    fn take(&mut self, name: &str, text: &str) -> Result<(), Failure> {
        match self.command(text).unwrap_or_else(|| {
            let statements =
                script::parse(name, text.trim_start(), &self.args.common.variables, self.screen)?;
            statements.iter().try_for_each(|statement| self.execute(statement, text))
        }) {
            Err(Failure::ClosedPipe) => Err(Failure::ClosedPipe),
            outcome => {
                outcome.unwrap_or_else(|failure| _ = failure.report(self.screen));
                Ok(())
            }
        }
    }

    /// None if the text is none of the shell's own commands.
    fn command(&mut self, text: &str) -> Option<Result<(), Failure>> {
        let words = splitting::words(text);
        let refuse = |message: String| Err(Failure::Refusal(message));
        Some(match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["HELP"] => self.screen.print(HELP),
            ["QUIT" | "EXIT"] => {
                self.has_quit = true;
                Ok(())
            }
            ["SHOW", "JOBS"] => {
                let rows = self.jobs.as_query();
                self.session.query(rows).map_err(Failure::from).and_then(|job| self.show(job))
            }
            ["STOP", "JOB", id] => match self.jobs.stop(id.trim_matches('\'')) {
                true => Ok(()),
                false => refuse(format!("there is no running job {id}; SHOW JOBS lists them")),
            },
            ["SET", "'sql-client.execution.result-mode'", "=", mode] => {
                match Format::from_str(
                    &mode.trim_matches('\'').to_lowercase().replace("tableau", "changelog"),
                    true,
                ) {
                    Ok(format) => {
                        self.format = format;
                        Ok(())
                    }
                    Err(_) => refuse(
                        "the result mode is 'table', 'changelog', 'csv' or 'json'".to_owned(),
                    ),
                }
            }
            _ => return None,
        })
    }

    fn execute(&mut self, statement: &Statement, text: &str) -> Result<(), Failure> {
        match self.session.execute(statement)? {
            Outcome::Note(note) => self.screen.note(&note),
            Outcome::Plan(plan) => self.screen.print(&format!("{}\n", plan.trim_end()))?,
            Outcome::Job(job) => {
                let is_watched = job.columns().is_some()
                    || splitting::words(text).first().is_some_and(|it| it == "EXPLAIN");
                if job.is_bounded() || is_watched && self.is_interactive {
                    return self.show(job);
                }
                let results = job.columns().map(|columns| Results::new(self.format, columns, None));
                let id = self.jobs.start(job, results, text, self.screen)?;
                self.screen
                    .note(&format!("job {id} runs in the background; STOP JOB '{id}' ends it"));
            }
            _ => {}
        }
        Ok(())
    }

    /// Follows a job in the foreground.
    fn show(&self, job: plimsoll::Job) -> Result<(), Failure> {
        let follower =
            Follower { screen: self.screen.clone(), control: Control::default(), rejects: None };
        let set =
            |control| *self.foreground.lock().unwrap_or_else(PoisonError::into_inner) = control;
        [&follower.control, &self.jobs.all].iter().for_each(|control| control.add(job.stopper()));
        set(Some(follower.control.clone()));
        let results = job.columns().map(|columns| Results::new(self.format, columns, None));
        follower.follow(job, results);
        set(None);
        follower.control.outcome()
    }

    /// Of the tables and views in sight, and of their columns.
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
}
