//! `plimsoll run`: executes statements in order, and follows each job to its end.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::thread::{self, Scope};
use std::time::Duration;

use clap::Args;
use plimsoll::{ErrorKind, Outcome, Session, Statement};

use crate::args::{EngineArgs, Format, ScriptArgs, StateArgs, duration};
use crate::control::Control;
use crate::failure::Failure;
use crate::follow::{Follower, log_jobs};
use crate::listen::Watched;
use crate::rejects::RejectsFile;
use crate::results::Results;
use crate::screen::Screen;

#[derive(Args)]
pub struct RunArgs {
    #[command(flatten)]
    pub script: ScriptArgs,

    /// How to print results
    #[arg(long, value_enum, default_value_t = Format::Changelog)]
    format: Format,

    /// With --format csv: write ' before text that a spreadsheet would take for a formula
    #[arg(long)]
    escape_formulas: bool,

    #[command(flatten)]
    pub engine: EngineArgs,

    /// Write each row that is late, is unreadable or fails to FILE as a line of JSON, and go on
    #[arg(long, value_name = "FILE")]
    pub rejects: Option<PathBuf>,

    /// Write those rows to this table of the script, and go on
    #[arg(long, value_name = "TABLE")]
    rejects_table: Option<String>,

    /// Serve a page for browsers, /metrics for Prometheus and /health at this address
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,

    /// Stop after this long, as Ctrl-C does: 500ms, 30s, 10min, 2h
    #[arg(long = "for", value_name = "DURATION", value_parser = duration)]
    pub time_limit: Option<Duration>,

    #[command(flatten)]
    pub state: StateArgs,

    /// Run as one of several processes, which listen at these addresses
    #[arg(long, value_name = "HOST:PORT,..", value_delimiter = ',', requires = "process")]
    pub hosts: Vec<String>,

    /// Which of the hosts this process is, from 0; the first writes the results
    #[arg(long, value_name = "N", requires = "hosts")]
    pub process: Option<usize>,

    /// Read the secret that the processes share from FILE, not from PLIMSOLL_CLUSTER_SECRET
    #[arg(long, value_name = "FILE", requires = "hosts")]
    pub secret_file: Option<PathBuf>,
}

impl RunArgs {
    fn format(&self) -> Result<Format, Failure> {
        match (self.format, self.escape_formulas) {
            (format, false) => Ok(format),
            (Format::Csv, true) => Ok(Format::SpreadsheetCsv),
            (_, true) => Err(Failure::WrongFlags("--escape-formulas needs --format csv")),
        }
    }
}

pub fn run(
    mut session: Session,
    statements: &[Statement],
    args: &RunArgs,
    screen: &Screen,
) -> Result<(), Failure> {
    let format = args.format()?;
    args.engine.configure(&mut session);
    args.state.configure(&mut session)?;
    let rejects_uri =
        args.rejects.as_ref().and_then(|it| it.to_str()).filter(|it| it.contains("://"));
    let rejects_file = if rejects_uri.is_some() { None } else { args.rejects.as_ref() };
    if let Some(uri) = rejects_uri {
        crate::rejects::write_as_table(&mut session, uri, args.rejects_table.is_some())?;
    }
    if let Some(table) = &args.rejects_table {
        session.set("plimsoll.rejects.table", table).map_err(Failure::WrongCall)?;
    }
    if let Some(path) = rejects_file {
        session.reserve_rejects_file(path);
    }
    session.check(statements)?;
    if let Some(path) = &args.secret_file {
        session.set_cluster_secret_file(path).map_err(Failure::WrongCall)?;
    }
    if let Some(process) = args.process {
        session.set_cluster(&args.hosts, process).map_err(Failure::WrongCall)?;
    }
    session.set_rejects(rejects_file.is_some());
    let rejects = rejects_file.map(|path| {
        let file = RejectsFile::open(path).map(Mutex::new);
        file.map(Arc::new).map_err(Failure::io(format!("cannot write {}", path.display())))
    });

    let mut watched = None;
    if let Some(address) = &args.listen {
        let served = watched.insert(Watched::default()).serve(address, session.engine());
        screen.note(&served.map_err(Failure::io(format!("cannot listen at {address}")))?);
    }

    let control = Control::default();
    #[cfg(unix)]
    {
        crate::signals::Interruption::watch()?;
        control.stop_on_signal()?;
    }
    if let Some(limit) = args.time_limit {
        control.stop_after(limit)?;
    }
    let (engine, of_waits) = (session.engine(), control.clone());
    log_jobs(&engine, screen, Some(control.clone()));
    session.stop_waiting_when(move || of_waits.is_stopped());
    if let Some(process) = args.process {
        screen.note(&format!("process {process} of {} waits for the others", args.hosts.len()));
    }
    let follower = Follower { screen: screen.clone(), control, rejects: rejects.transpose()? };
    thread::scope(|scope| {
        follower.control.record(execute(
            session,
            statements,
            format,
            &follower,
            watched.as_ref(),
            scope,
        ))
    });
    // Nobody is left to read the materialized tables.
    engine.shut_down();
    match args.state.folder {
        Some(_) => follower.control.outcome().map_err(Failure::minding_closed_pipe),
        None => follower.control.outcome(),
    }
}

/// Waits for each job that the next statement must wait for, and leaves the others to threads of `scope`.
/// The session ends with the last statement, which lets the tables in memory end, and a LIMIT read ahead.
fn execute<'scope>(
    mut session: Session,
    statements: &[Statement],
    format: Format,
    follower: &'scope Follower,
    watched: Option<&Watched>,
    scope: &'scope Scope<'scope, '_>,
) -> Result<(), Failure> {
    let last_query = statements.iter().rposition(Statement::returns_rows);
    let (mut queries, mut side_by_side) = (0, false);
    for (index, statement) in statements.iter().enumerate() {
        if follower.control.is_stopped() {
            follower.note_stop(&format!("statement {} of {}", index + 1, statements.len()));
            break;
        }
        let outcome = match session.execute(statement) {
            Err(error) if error.kind() == ErrorKind::Stopped => {
                follower.note_stop(match error.message().contains("catching up") {
                    true => "a materialized table had caught up",
                    false => "the other processes had come",
                });
                break;
            }
            outcome => outcome?,
        };
        match outcome {
            Outcome::Note(note) => follower.screen.note(&note),
            Outcome::Plan(plan) => follower.screen.print(&format!("{}\n", plan.trim_end()))?,
            Outcome::Job(job) => {
                follower.control.add(job.stopper());
                if let Some(watched) = watched {
                    watched.add(job.monitor());
                }
                let results = job.columns().map(|columns| {
                    queries += 1;
                    side_by_side |= !job.is_bounded() && Some(index) < last_query;
                    Results::new(format, columns, side_by_side.then_some(queries))
                });
                let is_last = index + 1 == statements.len();
                if job.is_awaited() && !is_last {
                    follower.follow(job, results);
                } else {
                    thread::Builder::new()
                        .spawn_scoped(scope, move || follower.follow(job, results))
                        .map_err(Failure::io("cannot start a thread"))?;
                }
            }
            _ => {}
        }
    }
    Ok(())
}
