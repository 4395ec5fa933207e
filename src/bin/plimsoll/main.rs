//! The command line, which uses the public library alone.
//!
//! [`args`] and [`script`] turn the call into statements, and [`run`], [`shell`] or [`serve`] executes them. [`results`]
//! gives each query's changes their format, and everything is printed through one [`screen`].

pub(crate) mod args;
pub(crate) mod control;
pub(crate) mod destination;
pub(crate) mod failure;
pub(crate) mod follow;
pub(crate) mod listen;
pub(crate) mod log;
pub(crate) mod nexmark;
pub(crate) mod rejects;
pub(crate) mod results;
pub(crate) mod run;
pub(crate) mod screen;
pub(crate) mod script;
pub(crate) mod serve;
pub(crate) mod shell;
#[cfg(unix)]
pub(crate) mod signals;
pub(crate) mod state;
pub(crate) mod status;
pub(crate) mod table;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use plimsoll::{Session, Statement};

use crate::args::{Cli, Command, CommonArgs, ScriptArgs};
use crate::failure::Failure;
use crate::log::LogFormat;
use crate::screen::Screen;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// State that is spilled without a state folder keeps its files open, and the usual soft limit is only 1,024.
#[cfg(unix)]
fn allow_many_open_files() {
    use nix::sys::resource::{Resource, getrlimit, setrlimit};
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard.min(1 << 16).max(soft), hard);
    }
}

fn main() -> ExitCode {
    call(std::env::args_os().collect(), |_| {})
}

/// The Python package has the same command, and `prepare`s each session to load its functions.
pub fn call(arguments: Vec<OsString>, prepare: fn(&mut Session)) -> ExitCode {
    #[cfg(unix)]
    allow_many_open_files();
    match Cli::parse_from(arguments).command {
        Command::Run(args) => in_session(prepare, &args.script.common, |session, screen| {
            run::run(session, &script::load(&args.script, screen)?, &args, screen)
        }),
        Command::Explain { script, dot, json, state } => {
            in_session(prepare, &script.common, |mut session, screen| {
                state.configure(&mut session)?;
                if state.folder.is_none() {
                    let form: Explain = match (dot, json) {
                        (true, _) => Session::explain_as_dot,
                        (_, true) => Session::explain_as_json,
                        _ => Session::explain,
                    };
                    return explain(session, &script, form, if json { "" } else { "\n" }, screen);
                }
                screen.print(&session.explain_resumption(&script::load(&script, screen)?)?)
            })
        }
        Command::State(command) => on_screen(false, None, |screen| state::run(command, screen)),
        Command::Shell(args) => match &args.connect {
            Some(url) => on_screen(args.common.quiet, args.common.log_format, |screen| {
                shell::connect(url, &args, screen)
            }),
            None => in_session(prepare, &args.common, |session, screen| {
                shell::run(session, &args, screen)
            }),
        },
        Command::Serve(args) => {
            in_session(prepare, &args.common, |session, screen| serve::run(session, &args, screen))
        }
        Command::Nexmark(args) => in_session(prepare, &args.common(), |session, screen| {
            nexmark::run(session, &args, screen)
        }),
        Command::Completions { shell } => on_screen(false, None, |screen| {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "plimsoll", &mut script);
            screen.print(&String::from_utf8_lossy(&script))
        }),
    }
}

fn on_screen(
    quiet: bool,
    log_format: Option<LogFormat>,
    work: impl FnOnce(&Screen) -> Result<(), Failure>,
) -> ExitCode {
    let screen = match Screen::new(quiet, log_format) {
        Ok(screen) => screen,
        Err(cause) => {
            eprintln!("error: cannot use standard output and standard error: {cause}");
            return ExitCode::FAILURE;
        }
    };
    work(&screen).map_or_else(|failure| failure.report(&screen), |()| ExitCode::SUCCESS)
}

fn in_session(
    prepare: fn(&mut Session),
    args: &CommonArgs,
    work: impl FnOnce(Session, &Screen) -> Result<(), Failure>,
) -> ExitCode {
    on_screen(args.quiet, args.log_format, |screen| {
        let mut session = Session::new();
        prepare(&mut session);
        session.after_spill(|| mimalloc::collect(true));
        nexmark::offer_function(&mut session)?;
        for (key, value) in &args.settings {
            session.set(key, value).map_err(Failure::WrongCall)?.inspect(|note| screen.note(note));
        }
        work(session, screen)
    })
}

type Explain = fn(&mut Session, &Statement) -> plimsoll::Result<Option<String>>;

/// `gap` stands between two plans.
fn explain(
    mut session: Session,
    args: &ScriptArgs,
    explain: Explain,
    gap: &str,
    screen: &Screen,
) -> Result<(), Failure> {
    let mut plans = Vec::new();
    for statement in &script::load(args, screen)? {
        plans
            .extend(explain(&mut session, statement)?.map(|plan| format!("{}\n", plan.trim_end())));
    }
    if plans.is_empty() {
        screen.note("there is no query or INSERT to explain");
    }
    screen.print(&plans.join(gap))
}
