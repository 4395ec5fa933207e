//! The command line, which uses the public library alone.
//!
//! [`args`] and [`script`] turn the call into statements, and [`run`] executes them. [`results`]
//! gives each query's changes their format, and everything is printed through one [`screen`].

mod args;
mod control;
mod failure;
mod results;
mod run;
mod screen;
mod script;
mod status;
mod table;

use std::process::ExitCode;

use clap::Parser;
use plimsoll::{Session, Statement};

use crate::args::{Cli, Command, ScriptArgs};
use crate::failure::Failure;
use crate::screen::Screen;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let command = Cli::parse().command;
    let screen = Screen::new(command.script().quiet);
    let outcome =
        prepare(command.script(), &screen).and_then(|(session, statements)| match &command {
            Command::Run(args) => run::run(session, &statements, args, &screen),
            Command::Explain(_) => explain(session, &statements, &screen),
        });
    outcome.map_or_else(|failure| failure.report(&screen), |()| ExitCode::SUCCESS)
}

fn prepare(args: &ScriptArgs, screen: &Screen) -> Result<(Session, Vec<Statement>), Failure> {
    let mut session = Session::new();
    for (key, value) in &args.settings {
        if let Some(note) = session.set(key, value).map_err(Failure::WrongCall)? {
            screen.note(&note);
        }
    }
    Ok((session, script::load(args, screen)?))
}

fn explain(mut session: Session, statements: &[Statement], screen: &Screen) -> Result<(), Failure> {
    let mut plans = Vec::new();
    for statement in statements {
        plans.extend(session.explain(statement)?.map(|plan| format!("{}\n", plan.trim_end())));
    }
    if plans.is_empty() {
        screen.note("there is no query or INSERT to explain");
    }
    screen.print(&plans.join("\n"))
}
