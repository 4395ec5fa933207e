//! The command line, which uses the public library alone.
//!
//! [`args`] and [`script`] turn the call into statements, and [`run`], [`shell`] or [`serve`] executes them. [`results`]
//! gives each query's changes their format, and everything is printed through one [`screen`].

mod args;
mod control;
mod destination;
mod failure;
mod follow;
mod listen;
mod log;
mod nexmark;
mod rejects;
mod results;
mod run;
mod screen;
mod script;
mod serve;
mod shell;
#[cfg(unix)]
mod signals;
mod state;
mod status;
mod table;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use plimsoll::Session;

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
    #[cfg(unix)]
    allow_many_open_files();
    match Cli::parse().command {
        Command::Run(args) => in_session(&args.script.common, |session, screen| {
            run::run(session, &script::load(&args.script, screen)?, &args, screen)
        }),
        Command::Explain { script, dot, state } => {
            in_session(&script.common, |mut session, screen| {
                state.configure(&mut session)?;
                if state.folder.is_none() {
                    return explain(session, &script, dot, screen);
                }
                screen.print(&session.explain_resumption(&script::load(&script, screen)?)?)
            })
        }
        Command::State(command) => on_screen(false, None, |screen| state::run(command, screen)),
        Command::Shell(args) => match &args.connect {
            Some(url) => on_screen(args.common.quiet, args.common.log_format, |screen| {
                shell::connect(url, &args, screen)
            }),
            None => in_session(&args.common, |session, screen| shell::run(session, &args, screen)),
        },
        Command::Serve(args) => {
            in_session(&args.common, |session, screen| serve::run(session, &args, screen))
        }
        Command::Nexmark(args) => {
            in_session(&args.common(), |session, screen| nexmark::run(session, &args, screen))
        }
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
    args: &CommonArgs,
    work: impl FnOnce(Session, &Screen) -> Result<(), Failure>,
) -> ExitCode {
    on_screen(args.quiet, args.log_format, |screen| {
        let mut session = Session::new();
        session.after_spill(|| mimalloc::collect(true));
        nexmark::offer_function(&mut session)?;
        for (key, value) in &args.settings {
            session.set(key, value).map_err(Failure::WrongCall)?.inspect(|note| screen.note(note));
        }
        work(session, screen)
    })
}

fn explain(
    mut session: Session,
    args: &ScriptArgs,
    dot: bool,
    screen: &Screen,
) -> Result<(), Failure> {
    let (mut plans, explain) =
        (Vec::new(), if dot { Session::explain_as_dot } else { Session::explain });
    for statement in &script::load(args, screen)? {
        plans
            .extend(explain(&mut session, statement)?.map(|plan| format!("{}\n", plan.trim_end())));
    }
    if plans.is_empty() {
        screen.note("there is no query or INSERT to explain");
    }
    screen.print(&plans.join("\n"))
}
