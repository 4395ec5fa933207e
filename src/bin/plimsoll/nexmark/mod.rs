//! `plimsoll nexmark`: runs the Nexmark queries on made-up events, and reports what they took.
//!
//! Each query runs in a process of its own for each worker count, so that its peak memory is its
//! own. That process is this program again: it does the [`measure`]ment, and tells of it in lines of
//! JSON, from which the [`report`] is made.

mod machine;
mod measure;
mod queries;
mod report;

use std::ffi::OsString;
use std::io::{BufRead, BufReader};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use clap::{Args, value_parser};
use plimsoll::Session;

use self::measure::{Measured, News};
use self::queries::Query;
pub use self::queries::offer_function;
use self::report::{Case, ReportFormat};
use crate::args::{CommonArgs, count, pair, workers};
use crate::failure::Failure;
use crate::screen::Screen;

pub const EXAMPLES: &str = "\
Examples:
  plimsoll nexmark
  plimsoll nexmark q5 q8 --workers 1,2,4 --warm-up 1 --repeats 5 --format csv
  plimsoll nexmark q2 q17 --rate 10000
  plimsoll nexmark --upstream --format json
  plimsoll nexmark q4 --set plimsoll.operators=differential";

const RATES: std::ops::RangeInclusive<u64> = 1..=i32::MAX as u64;

#[derive(Args)]
pub struct NexmarkArgs {
    /// Any of q0 to q23 and cep0 to cep3 [default: q0 to q23]
    #[arg(value_name = "QUERY", value_parser = Query::named)]
    queries: Vec<&'static Query>,

    /// Events for each run [default: 5000000, or ten seconds' worth with --rate]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=i64::MAX as u64))]
    events: Option<u64>,

    /// Worker threads; a list such as 1,2,4 measures each [default: the number of cores]
    #[arg(long, value_name = "N", value_parser = workers, value_delimiter = ',')]
    workers: Vec<NonZeroUsize>,

    /// Hand out this many events a second, and measure latency [default: no limit]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(RATES))]
    rate: Option<u64>,

    /// Events in a second of event time [default: 10000, or the --rate]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(RATES))]
    #[arg(conflicts_with = "rate")]
    event_rate: Option<u64>,

    /// The upstream project's profile: --events 100000000 --event-rate 10000000
    #[arg(long, conflicts_with_all = ["events", "rate", "event_rate"])]
    upstream: bool,

    /// The same seed gives the same events
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,

    /// Runs of each query that come first, and do not count
    #[arg(long, value_name = "N", default_value_t = 0)]
    warm_up: u16,

    /// Runs of each query that count; the report has their median and range
    #[arg(long, value_name = "N", value_parser = count, default_value = "1")]
    repeats: NonZeroUsize,

    /// Leave out the untimed run that adds up each result
    #[arg(long)]
    no_checksum: bool,

    /// Keep checkpoints, for each query in a new folder inside this one, which is removed afterwards
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,

    /// How to print the report
    #[arg(long, value_enum, default_value_t = ReportFormat::Table)]
    format: ReportFormat,

    /// Start with a setting, as SET would; may be repeated
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = pair)]
    settings: Vec<(String, String)>,

    /// Show no progress and no notes; warnings and errors stay
    #[arg(short, long)]
    quiet: bool,

    /// Which of the call's cases this process measures
    #[arg(long, hide = true)]
    case: Option<usize>,
}

impl NexmarkArgs {
    pub fn common(&self) -> CommonArgs {
        let quiet = self.quiet || self.case.is_some();
        CommonArgs {
            settings: self.settings.clone(),
            variables: Vec::new(),
            quiet,
            log_format: None,
        }
    }

    fn events(&self) -> u64 {
        let default = if self.upstream { 100_000_000 } else { 5_000_000 };
        self.events.or(self.rate.map(|rate| 10 * rate)).unwrap_or(default)
    }

    fn event_rate(&self) -> u64 {
        self.rate.or(self.event_rate).unwrap_or(if self.upstream { 10_000_000 } else { 10_000 })
    }

    fn cases(&self) -> Vec<(&'static Query, NonZeroUsize)> {
        let (standard, cores) = (Vec::from_iter(queries::STANDARD), vec![machine::cores()]);
        let queries = if self.queries.is_empty() { &standard } else { &self.queries };
        let workers = if self.workers.is_empty() { &cores } else { &self.workers };
        queries.iter().flat_map(|&query| workers.iter().map(move |&it| (query, it))).collect()
    }
}

pub fn run(mut session: Session, args: &NexmarkArgs, screen: &Screen) -> Result<(), Failure> {
    let cases = args.cases();
    if let Some(&(query, workers)) = args.case.and_then(|case| cases.get(case)) {
        session.set_workers(workers);
        return measure::run(session, query, args, screen);
    }
    if cfg!(debug_assertions) {
        screen.note("this is a debug build, which is many times slower than a release build");
    }
    // One query that runs out of memory should not cost the figures of all the others.
    let (mut done, mut failed) = (Vec::new(), Vec::new());
    for (index, &(query, workers)) in cases.iter().enumerate() {
        let show = |share: f64| {
            if screen.shows_progress() {
                let read = (index as f64 + share) * 1000.0;
                screen.show_progress(read as u64, cases.len() as u64 * 1000);
            }
        };
        match in_child_process(index, show) {
            Ok(measured) => done.push(Case { query: query.name, workers, measured }),
            Err(cause) => failed.push(format!("{} with --workers {workers}: {cause}", query.name)),
        }
    }
    screen.end_progress();
    screen.print(&report::write(&done, args))?;
    match failed.is_empty() {
        true => Ok(()),
        false => Err(Failure::Refusal(format!("could not measure {}", failed.join("; ")))),
    }
}

/// How to start the command again, where the process is that of an interpreter.
pub struct Interpreted {
    pub interpreter: OsString,
    /// What has the interpreter run the command.
    pub launch: Vec<OsString>,
    /// Those of the command, from its name on.
    pub arguments: Vec<OsString>,
}

pub static INTERPRETED: OnceLock<Interpreted> = OnceLock::new();

/// Repeats this call in another process, for one of its cases.
fn in_child_process(case: usize, show: impl Fn(f64)) -> std::io::Result<Measured> {
    let (program, launch, arguments) = match INTERPRETED.get() {
        Some(call) => (call.interpreter.clone(), &call.launch[..], call.arguments.clone()),
        None => (std::env::current_exe()?.into(), &[][..], std::env::args_os().collect()),
    };
    let mut child = Command::new(program)
        .args(launch)
        .args(["nexmark", "--case", &case.to_string()])
        .args(&arguments[2..])
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .spawn()?;
    let mut measured = None;
    let lines = child.stdout.take().into_iter().flat_map(|pipe| BufReader::new(pipe).lines());
    for news in lines.map_while(|line| serde_json::from_str(&line.ok()?).ok()) {
        match news {
            News::Progress(share) => show(share),
            News::Done(figures) => measured = Some(figures),
        }
    }
    let status = child.wait()?;
    measured.ok_or_else(|| std::io::Error::other(format!("it ended with {status}")))
}
