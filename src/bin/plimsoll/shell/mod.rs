//! `plimsoll shell`: takes statements from a [`prompt`] or a pipe, and runs each as it is complete, in this process
//! ([`local`]) or on a server ([`remote`]).

mod client;
pub mod completion;
mod jobs;
mod local;
mod prompt;
mod remote;
pub mod splitting;

use std::io::{self, IsTerminal};

use clap::ValueEnum;
use plimsoll::Session;

use self::local::Local;
use self::prompt::Prompt;
use self::remote::Remote;
use crate::args::{Format, ShellArgs};
use crate::failure::Failure;
use crate::screen::Screen;
use crate::script;

const HELP: &str = "\
End each statement with `;`. Tab completes keywords, tables and columns. Ctrl-C ends a query.

  SHOW TABLES;  DESCRIBE t;  SHOW FUNCTIONS;  EXPLAIN [ANALYZE] query;
  SHOW JOBS;  STOP JOB '1';          An INSERT from a stream runs in the background.
  SET 'sql-client.execution.result-mode' = 'changelog';       Or table, csv, json.
  QUIT;                              Or Ctrl-D.
";

/// Where the statements run.
trait Backend {
    /// Runs a statement, and shows what it gives. `name` is what an error calls its text.
    fn take(&mut self, name: &str, text: &str, mode: Mode) -> Result<(), Failure>;

    /// Of the tables and views in sight, and of their columns.
    fn names(&mut self) -> Vec<String>;

    /// Lets another thread stop the statement in the foreground.
    fn interrupter(&self) -> impl Fn() + Send + 'static;

    /// Lets another thread stop all that the shell follows, and wait for its end.
    fn terminator(&self) -> impl Fn() + Send + 'static;

    /// Waits for the end of what runs behind the prompt, which it brings about if it `stops` it.
    fn finish(self, stops: bool);
}

#[derive(Clone, Copy)]
struct Mode {
    format: Format,
    /// Whether a person is there to end a query that does not end by itself.
    is_interactive: bool,
}

struct Shell<'a, B> {
    backend: B,
    args: &'a ShellArgs,
    screen: &'a Screen,
    mode: Mode,
    has_quit: bool,
}

pub fn run(mut session: Session, args: &ShellArgs, screen: &Screen) -> Result<(), Failure> {
    args.engine.configure(&mut session);
    session.reserve_stdin();
    run_on(|| Ok(Local::new(session, screen)), args, screen)
}

pub fn connect(url: &str, args: &ShellArgs, screen: &Screen) -> Result<(), Failure> {
    run_on(|| Remote::connect(url, args, screen), args, screen)
}

/// The backend is opened only once the signals have been arranged for, since it may start threads.
fn run_on<B: Backend>(
    open: impl FnOnce() -> Result<B, Failure>,
    args: &ShellArgs,
    screen: &Screen,
) -> Result<(), Failure> {
    let is_interactive = io::stdin().is_terminal();
    let format = args.format.unwrap_or(if screen.size().is_some() {
        Format::Table
    } else {
        Format::Changelog
    });
    #[cfg(unix)]
    let interruption = (!is_interactive).then(crate::signals::Interruption::watch).transpose()?;
    let mode = Mode { format, is_interactive };
    let mut shell = Shell { backend: open()?, args, screen, mode, has_quit: false };
    #[cfg(unix)]
    shell.listen_for_signals()?;
    #[cfg(unix)]
    let is_interrupted = || interruption.as_ref().is_some_and(|signal| signal.has_come());
    #[cfg(not(unix))]
    let is_interrupted = || false;
    let mut outcome = shell.read_init_files();
    if outcome.is_ok() {
        outcome = if is_interactive { shell.converse() } else { shell.read_pipe(is_interrupted) };
    }
    shell.backend.finish(is_interactive || shell.has_quit || outcome.is_err());
    outcome
}

impl<B: Backend> Shell<'_, B> {
    #[cfg(unix)]
    fn listen_for_signals(&self) -> Result<(), Failure> {
        let (interrupt, terminate) = (self.backend.interrupter(), self.backend.terminator());
        let is_interactive = self.mode.is_interactive;
        crate::signals::on_signal(move |is_termination| {
            if is_interactive && !is_termination {
                interrupt();
                return true;
            }
            // The shell may be waiting for a line, so the jobs are seen to their end from here.
            terminate();
            false
        })
    }

    fn read_init_files(&mut self) -> Result<(), Failure> {
        for path in &self.args.init {
            let (name, mut text) = script::read(path)?;
            self.take_all(&name, &mut text)?;
            self.take_last(&name, &text)?;
        }
        Ok(())
    }

    fn converse(&mut self) -> Result<(), Failure> {
        let mut prompt = Prompt::new()?;
        self.screen.note("end statements with `;`. HELP lists the commands, and Ctrl-D leaves");
        let mut text = String::new();
        while !self.has_quit {
            if text.is_empty() {
                prompt.learn(self.backend.names());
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

    fn read_pipe(&mut self, is_interrupted: impl Fn() -> bool) -> Result<(), Failure> {
        let (mut text, mut line) = (String::new(), String::new());
        let read = |line: &mut String| {
            line.clear();
            io::stdin().read_line(line).map_err(Failure::io("cannot read the input"))
        };
        while !self.has_quit && read(&mut line)? > 0 {
            // HELP and QUIT need no semicolon, so a first line may be whole without one.
            let may_be_whole = text.is_empty() || line.contains(';');
            text += &line;
            if may_be_whole {
                self.take_all("input", &mut text)?;
            }
        }
        if is_interrupted() {
            // The last statement may have been cut short. The signal's thread ends the process.
            loop {
                std::thread::park();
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
        while let Some(length) = splitting::first_statement(text)
            && !self.has_quit
        {
            self.take(name, &text.drain(..length).collect::<String>())?;
        }
        if splitting::words(text).is_empty() && !text.contains("/*") {
            text.clear();
        }
        Ok(())
    }

    /// Only a closed pipe is a failure of the shell. Any other is shown, and the shell goes on.
    fn take(&mut self, name: &str, text: &str) -> Result<(), Failure> {
        match self.command(text).unwrap_or_else(|| self.sql(name, text)) {
            Err(Failure::ClosedPipe) => return Err(Failure::ClosedPipe),
            Err(failure) => _ = failure.report(self.screen),
            Ok(()) => {}
        }
        Ok(())
    }

    fn sql(&mut self, name: &str, text: &str) -> Result<(), Failure> {
        let variables = &self.args.common.variables;
        let text = script::with_variables(name, text.trim_start(), variables, self.screen);
        self.backend.take(name, &text, self.mode)
    }

    /// None if the text is none of the shell's own commands.
    fn command(&mut self, text: &str) -> Option<Result<(), Failure>> {
        let words = splitting::words(text);
        Some(match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["HELP"] => self.screen.print(HELP),
            ["QUIT" | "EXIT"] => {
                self.has_quit = true;
                Ok(())
            }
            ["SET", "'sql-client.execution.result-mode'", "=", mode] => {
                result_mode(mode).map(|format| self.mode.format = format)
            }
            _ => return None,
        })
    }
}

/// The format that a quoted value of `sql-client.execution.result-mode` names.
fn result_mode(quoted: &str) -> Result<Format, Failure> {
    match quoted.trim_matches('\'') {
        // Flink's name for a changelog that is printed as it comes.
        mode if mode.eq_ignore_ascii_case("tableau") => Ok(Format::Changelog),
        mode => Format::from_str(mode, true).map_err(|_| {
            Failure::Refusal("the result mode is 'table', 'changelog', 'csv' or 'json'".to_owned())
        }),
    }
}
