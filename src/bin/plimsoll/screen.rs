//! Standard output and standard error, shared by all jobs.
//!
//! On a terminal, the last lines are transient: the tables of running queries, and under them
//! status lines and the progress bar. They are erased before anything else is printed, and drawn
//! again after it.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use console::Term;
use indicatif::{ProgressBar, ProgressStyle};

use crate::control::lock;
use crate::destination::{Destination, Kind, unfinished_line};
use crate::failure::Failure;
use crate::log::LogFormat;

#[derive(Clone, Copy)]
pub struct Size {
    pub lines: usize,
    pub columns: u16,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stream {
    Stdout,
    Stderr,
}

#[derive(Clone)]
pub struct Screen {
    quiet: bool,
    log_format: LogFormat,
    stdout_is_terminal: bool,
    stdout_is_pipe: bool,
    stderr_is_terminal: bool,
    stdout: Arc<Mutex<Destination>>,
    stderr: Arc<Mutex<Destination>>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// The text of each [`Panel`].
    panels: BTreeMap<PanelId, String>,
    /// Whether they are drawn through standard error, since standard output is no terminal.
    aside: bool,
    /// The lines that the panels take up now.
    drawn: usize,
    bar: Option<ProgressBar>,
    /// Whether results have gone into a pipe. Its reader may print them on this terminal at any
    /// time, so the bar has to give way for good.
    piped: bool,
    pipe_closed: bool,
}

impl Screen {
    pub fn new(quiet: bool, log_format: Option<LogFormat>) -> io::Result<Screen> {
        let usual_format =
            if io::stderr().is_terminal() { LogFormat::Plain } else { LogFormat::Timed };
        let stdout = Destination::standard(io::stdout())?;
        Ok(Screen {
            quiet,
            log_format: log_format.unwrap_or(usual_format),
            stdout_is_terminal: io::stdout().is_terminal(),
            stdout_is_pipe: stdout.kind() == Kind::Pipe,
            stderr_is_terminal: io::stderr().is_terminal(),
            stdout: Arc::new(Mutex::new(stdout)),
            stderr: Arc::new(Mutex::new(Destination::standard(io::stderr())?)),
            state: Arc::new(Mutex::new(State {
                aside: !io::stdout().is_terminal(),
                ..State::default()
            })),
        })
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// The size of standard output, if that is a terminal.
    pub fn size(&self) -> Option<Size> {
        let (lines, columns) = self.stdout_is_terminal.then(|| Term::stdout().size())?;
        Some(Size { lines: lines.into(), columns })
    }

    /// Prints whole lines on standard output, and flushes them.
    pub fn print(&self, text: &str) -> Result<(), Failure> {
        if text.is_empty() {
            return Ok(());
        }
        let written = if self.stdout_is_terminal {
            self.lock().above_transients(|| write(io::stdout().lock(), &harmless(text)))
        } else {
            if self.stdout_is_pipe {
                let mut state = self.lock();
                let _ = state.replace_panels(false);
                state.piped = true;
                state.remove_bar();
            }
            lock(&self.stdout).write(text)
        };
        written.map_err(|cause| self.cannot_write(cause))
    }

    fn cannot_write(&self, cause: io::Error) -> Failure {
        if cause.kind() != io::ErrorKind::BrokenPipe {
            return Failure::io("cannot write the results")(cause);
        }
        self.lock().pipe_closed = true;
        Failure::ClosedPipe
    }

    /// Prints whole lines of results on standard error.
    pub fn print_to_stderr(&self, text: &str) -> Result<(), Failure> {
        self.write_stderr(text).map_err(|cause| self.cannot_write(cause))
    }

    /// Prints whole lines on standard error. If that fails, there is nowhere left to say so.
    fn print_aside(&self, text: &str) {
        let _ = self.write_stderr(text);
    }

    fn write_stderr(&self, text: &str) -> io::Result<()> {
        let (text, mut stderr) = (harmless(text), lock(&self.stderr));
        if stderr.kind() == Kind::Other {
            self.lock().above_transients(|| write(io::stderr().lock(), &text))
        } else {
            stderr.write(&text)
        }
    }

    /// See [`Destination::deliver`]. Other jobs cannot print meanwhile, so that a pipe can run empty.
    pub fn deliver(&self, stream: Stream, patience: Duration) -> Result<bool, Failure> {
        let destination = match stream {
            Stream::Stdout => &self.stdout,
            Stream::Stderr => &self.stderr,
        };
        let delivered = lock(destination).deliver(patience);
        delivered.map_err(|cause| self.cannot_write(cause))
    }

    /// Where standard output is appended to a file, keeps the first row of this run apart from half a
    /// line that a killed run has left there. A file that cannot be read is left as it is.
    pub fn end_unfinished_line(&self) -> Result<(), Failure> {
        let mut stdout = lock(&self.stdout);
        let last_line = || unfinished_line(&File::open("/dev/stdout")?);
        if stdout.kind() == Kind::Regular && matches!(last_line(), Ok(Some(_))) {
            stdout.write("\n").map_err(Failure::io("cannot write the results"))?;
        }
        Ok(())
    }

    pub fn note(&self, text: &str) {
        if !self.quiet {
            self.remark("note", text);
        }
    }

    pub fn warning(&self, text: &str) {
        self.remark("warning", text);
    }

    pub fn error(&self, text: &str) {
        self.print_aside(&self.log_format.entry("error", text));
    }

    fn remark(&self, level: &str, text: &str) {
        if !self.lock().pipe_closed {
            self.print_aside(&self.log_format.entry(level, text));
        }
    }

    /// For a job behind a prompt, which must draw nothing.
    pub fn without_progress(&self) -> Screen {
        Screen { stderr_is_terminal: false, ..self.clone() }
    }

    pub fn shows_progress(&self) -> bool {
        self.stderr_is_terminal && !self.quiet && !console::is_dumb()
    }

    pub fn show_progress(&self, read: u64, total: u64) {
        let mut state = self.lock();
        if state.piped || total == 0 {
            return;
        }
        let bar = state.bar.get_or_insert_with(|| {
            let style = ProgressStyle::with_template("{wide_bar} {percent:>3}% read, {eta} left");
            ProgressBar::new(total).with_style(style.expect("the template is valid"))
        });
        bar.update(|progress| {
            progress.set_len(total);
            progress.set_pos(read);
        });
        park_cursor();
    }

    pub fn end_progress(&self) {
        self.lock().remove_bar();
    }

    pub fn panel(&self) -> Panel {
        self.add_panel(false)
    }

    /// A panel of one line, under the others.
    pub fn footer(&self) -> Panel {
        self.add_panel(true)
    }

    fn add_panel(&self, is_footer: bool) -> Panel {
        let panels = &mut self.lock().panels;
        let number = panels.keys().map(|id| id.number + 1).max().unwrap_or(0);
        let id = PanelId { is_footer, number };
        panels.insert(id, String::new());
        Panel { screen: self.clone(), id }
    }
}

/// Panels are drawn in the order of these.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct PanelId {
    is_footer: bool,
    number: usize,
}

impl State {
    fn remove_bar(&mut self) {
        self.bar.take().inspect(|bar| bar.finish_and_clear());
    }

    fn above_bar<T>(&mut self, print: impl FnOnce(&mut State) -> T) -> T {
        let Some(bar) = self.bar.clone() else { return print(self) };
        let printed = bar.suspend(|| print(self));
        park_cursor();
        printed
    }

    fn above_transients<T>(&mut self, print: impl FnOnce() -> T) -> T {
        self.above_bar(|state| {
            let _ = state.replace_panels(false);
            let printed = print();
            let _ = state.replace_panels(true);
            printed
        })
    }

    /// Erases the panels and, if `draw`, draws them anew, in one write so that nothing flickers.
    fn replace_panels(&mut self, draw: bool) -> io::Result<()> {
        let mut lines = Vec::new();
        if draw && !self.piped {
            lines.extend(self.panels.values().flat_map(|text| text.lines()));
        }
        if self.drawn == 0 && lines.is_empty() {
            return Ok(());
        }
        let terminal = if self.aside { Term::buffered_stderr() } else { Term::buffered_stdout() };
        terminal.move_cursor_up(std::mem::take(&mut self.drawn))?;
        terminal.clear_to_end_of_screen()?;
        // A line that wrapped or scrolled away could not be erased again.
        let (height, width) = terminal.size();
        for line in lines.into_iter().take(usize::from(height).saturating_sub(SPARE_LINES)) {
            terminal.write_line(&console::truncate_str(line, width.into(), ""))?;
            self.drawn += 1;
        }
        terminal.flush()
    }
}

/// Left under the panels, for the bar and the cursor.
const SPARE_LINES: usize = 2;

/// Lines that are redrawn in place, and erased when this is dropped.
pub struct Panel {
    screen: Screen,
    id: PanelId,
}

impl Panel {
    /// Calls `render` with this panel's share of the terminal, if there is one that can redraw.
    pub fn draw(&self, render: impl FnOnce(Size) -> String) {
        let is_footer = self.id.is_footer;
        let size = self.screen.size().or(is_footer.then_some(Size { lines: 0, columns: 0 }));
        let Some(size) = size else { return };
        if console::is_dumb() {
            return;
        }
        let mut state = self.screen.lock();
        let footers = state.panels.keys().filter(|id| id.is_footer).count();
        let lines = size.lines.saturating_sub(SPARE_LINES + footers)
            / (state.panels.len() - footers).max(1);
        let text = render(Size { lines, ..size });
        if state.panels.insert(self.id, text.clone()) == Some(text) {
            return;
        }
        let _ = state.above_bar(|state| state.replace_panels(true));
    }
}

impl Drop for Panel {
    fn drop(&mut self) {
        let mut state = self.screen.lock();
        state.panels.remove(&self.id);
        state.above_transients(|| ());
    }
}

/// Takes the cursor off the end of the bar, where the echo of Ctrl-C would start a new line.
fn park_cursor() {
    let _ = write(io::stderr(), "\r");
}

fn write(mut stream: impl Write, text: &str) -> io::Result<()> {
    stream.write_all(text.as_bytes())?;
    stream.flush()
}

/// Text that cannot send commands to a terminal.
fn harmless(text: &str) -> Cow<'_, str> {
    spell_out(text, |c| c.is_control() && c != '\n' && c != '\t')
}

/// Writes the characters that are `unwanted` as in `\u001b`.
pub fn spell_out(text: &str, unwanted: impl Fn(char) -> bool) -> Cow<'_, str> {
    if !text.contains(&unwanted) {
        return text.into();
    }
    let mut out = String::new();
    for c in text.chars() {
        let _ =
            if unwanted(c) { write!(out, "\\u{:04x}", u32::from(c)) } else { out.write_char(c) };
    }
    out.into()
}
