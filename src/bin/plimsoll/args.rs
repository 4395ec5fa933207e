//! The flags. Their doc comments are the text of `--help`.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum};
use jiff::{Span, SpanRelativeTo};
use plimsoll::Session;

use crate::failure::Failure;
use crate::log::LogFormat;
use crate::nexmark::{self, NexmarkArgs};
use crate::run::RunArgs;
use crate::serve::ServeArgs;
use crate::state::{self, StateCommand};

/// Every pair of workers has channels, so their cost grows with the square of this.
const MOST_WORKERS: usize = 256;

const EXAMPLES: &str = "\
Examples:
  plimsoll run report.sql
  plimsoll run -e \"SELECT UPPER('hello'), 6 * 7\"
  plimsoll explain report.sql
  plimsoll shell -i tables.sql
  plimsoll serve --state state
  plimsoll state show state
  plimsoll nexmark q5 q8 --workers 1,2

Exit status: 0; 1 for a fault in SQL, data or the outside world; 2 for a wrong call.";

const RUN_EXAMPLES: &str = "\
Examples:
  plimsoll run report.sql
  plimsoll run tables.sql -e 'SELECT name, SUM(score) FROM scores GROUP BY name' --format table
  plimsoll run daily.sql --var DAY=2025-01-31 --set table.local-time-zone=UTC --format csv
  tail -f access.log | plimsoll run errors.sql --for 10min --rejects dropped.json
  plimsoll run job.sql --state state --rejects-table bad --listen 127.0.0.1:9249
  plimsoll run job.sql --state state --hosts a:7000,b:7000 --process 0 --secret-file secret";

const EXPLAIN_EXAMPLES: &str = "\
Examples:
  plimsoll explain report.sql
  plimsoll explain tables.sql -e 'SELECT name, SUM(score) FROM scores GROUP BY name'
  plimsoll explain job.sql --state state
  plimsoll explain report.sql --dot | dot -Tsvg > plan.svg";

const SHELL_EXAMPLES: &str = "\
Examples:
  plimsoll shell
  plimsoll shell -i tables.sql --format changelog
  plimsoll shell --connect http://127.0.0.1:8083
  echo 'SHOW TABLES;' | plimsoll shell -i tables.sql";

const SERVE_EXAMPLES: &str = "\
Examples:
  plimsoll serve --state state
  plimsoll serve --state state -i tables.sql --files data
  plimsoll serve --state state --listen 0.0.0.0:8083 --postgres 0.0.0.0:5433 --tls-certificate cert.pem --tls-key key.pem";

const COMPLETIONS_EXAMPLES: &str = "\
Examples:
  plimsoll completions bash > ~/.local/share/bash-completion/completions/plimsoll
  plimsoll completions fish > ~/.config/fish/completions/plimsoll.fish";

/// Runs Apache Flink's SQL on files and streams
#[derive(Parser)]
#[command(name = "plimsoll", version, after_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run statements in order, and print the results of queries
    #[command(after_help = RUN_EXAMPLES)]
    #[command(override_usage = "plimsoll run [FILE.sql]... [-e SQL]... [OPTIONS]")]
    Run(RunArgs),
    /// Print the plan of each query and INSERT, without running it
    #[command(after_help = EXPLAIN_EXAMPLES)]
    #[command(override_usage = "plimsoll explain [FILE.sql]... [-e SQL]... [OPTIONS]")]
    Explain {
        #[command(flatten)]
        script: ScriptArgs,

        /// Draw the plan for Graphviz, with the source columns of each result column
        #[arg(long, conflicts_with = "folder")]
        dot: bool,

        /// Print each plan as one line of JSON
        #[arg(long, conflicts_with_all = ["folder", "dot"])]
        json: bool,

        #[command(flatten)]
        state: StateArgs,
    },
    /// Show, save or mend the checkpoints in a state folder
    #[command(subcommand, after_help = state::EXAMPLES)]
    State(StateCommand),
    /// Type statements, and watch their results
    #[command(after_help = SHELL_EXAMPLES)]
    Shell(ShellArgs),
    /// Keep tables and jobs, and serve them to Postgres clients, Flink's clients and browsers
    #[command(after_help = SERVE_EXAMPLES)]
    Serve(ServeArgs),
    /// Measure speed, memory and latency on the Nexmark benchmark
    #[command(after_help = nexmark::EXAMPLES)]
    Nexmark(NexmarkArgs),
    /// Print a script that completes these commands and flags in a shell
    #[command(after_help = COMPLETIONS_EXAMPLES)]
    Completions {
        /// The shell that the script is for
        shell: clap_complete::Shell,
    },
}

#[derive(Args)]
#[command(group(ArgGroup::new("sql").args(["files", "texts"]).required(true).multiple(true)))]
pub struct ScriptArgs {
    /// Files of statements, taken in order
    #[arg(value_name = "FILE.sql")]
    pub files: Vec<PathBuf>,

    /// Statements, taken after the files; may be repeated
    #[arg(short = 'e', long = "execute", value_name = "SQL", allow_hyphen_values = true)]
    pub texts: Vec<String>,

    #[command(flatten)]
    pub common: CommonArgs,
}

#[derive(Args)]
pub struct CommonArgs {
    /// Start with a setting, as SET would; may be repeated
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = pair)]
    pub settings: Vec<(String, String)>,

    /// Put VALUE in place of each ${NAME} in the SQL; may be repeated
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = pair)]
    pub variables: Vec<(String, String)>,

    /// Show no progress and no notes; warnings and errors stay
    #[arg(short, long)]
    pub quiet: bool,

    /// How to write notes, warnings and errors
    #[arg(long, value_enum, value_name = "FORMAT")]
    pub log_format: Option<LogFormat>,
}

#[derive(Args)]
pub struct EngineArgs {
    /// Worker threads for each query [default: the number of cores; for serve, half of them and at most 8]
    #[arg(long, value_name = "N", value_parser = workers)]
    pub workers: Option<NonZeroUsize>,

    /// The most rows to read at a time; 1 shows the effect of each row
    #[arg(long, value_name = "ROWS", value_parser = count)]
    pub batch_size: Option<NonZeroUsize>,
}

impl EngineArgs {
    pub fn configure(&self, session: &mut Session) {
        self.workers.inspect(|&workers| session.set_workers(workers));
        self.batch_size.inspect(|&rows| session.set_batch_size(rows));
    }
}

#[derive(Args)]
pub struct StateArgs {
    /// The folder in which jobs keep their checkpoints, and from which they resume
    #[arg(long = "state", value_name = "DIR")]
    pub folder: Option<PathBuf>,

    /// What to do if the script has changed so that it needs rows which the job has already read
    #[arg(long, value_enum, value_name = "CHOICE")]
    on_change: Option<OnChange>,
}

#[derive(Clone, Copy, ValueEnum)]
enum OnChange {
    /// Stop, and say what the choices are; this is the default
    Refuse,
    /// Read the tables again for the changed part, and bring keyed sinks to the new result
    Rebuild,
    /// Start the changed part empty, so that its results lack the earlier rows
    Continue,
}

impl StateArgs {
    pub fn configure(&self, session: &mut Session) -> Result<(), Failure> {
        if let Some(folder) = &self.folder {
            session.set_state_folder(folder);
        }
        if let Some(choice) = self.on_change.and_then(|choice| choice.to_possible_value()) {
            session.set("plimsoll.on-change", choice.get_name())?;
        }
        Ok(())
    }
}

#[derive(Args)]
pub struct ShellArgs {
    /// Run this file first; may be repeated
    #[arg(short, long, value_name = "INIT.sql")]
    pub init: Vec<PathBuf>,

    /// Run the statements on the `plimsoll serve` at URL, with the password in PLIMSOLL_PASSWORD
    #[arg(long, value_name = "URL", conflicts_with_all = ["workers", "batch_size"])]
    pub connect: Option<String>,

    /// Send that password without TLS even to another machine
    #[arg(long, requires = "connect")]
    pub no_tls: bool,

    /// How to print results [default: table on a terminal, else changelog]
    #[arg(long, value_enum)]
    pub format: Option<Format>,

    #[command(flatten)]
    pub engine: EngineArgs,

    #[command(flatten)]
    pub common: CommonArgs,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    /// Each change, as +I[alice, 10]
    Changelog,
    /// The final table; a terminal shows it while the query runs
    Table,
    /// A header, then each change, as +I,alice,10
    Csv,
    /// CSV with `--escape-formulas`
    #[value(skip)]
    SpreadsheetCsv,
    /// Each change, as {"op":"+I","row":{"name":"alice","age":10}}
    Json,
}

pub fn pair(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((name, value)) if !name.trim().is_empty() => Ok((name.trim().into(), value.into())),
        _ => Err("expected a name, `=` and a value"),
    }
}

pub fn count(text: &str) -> Result<NonZeroUsize, &'static str> {
    text.parse().map_err(|_| "expected a whole number, 1 or more")
}

pub fn workers(text: &str) -> Result<NonZeroUsize, String> {
    let workers = count(text).ok().filter(|workers| workers.get() <= MOST_WORKERS);
    workers.ok_or_else(|| format!("expected a whole number from 1 to {MOST_WORKERS}"))
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let span = text.trim().parse::<Span>();
    let signed = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    signed.and_then(Duration::try_from).map_err(|_| "expected a number and a unit, such as 30s")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_need_a_unit() {
        let cases = [("500ms", 500), ("30 s", 30_000), ("1m 1s", 61_000), ("1d", 86_400_000)];
        for (text, millis) in cases {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)));
        }
        for text in ["30", "-1s", "soon", "1 month", "99999999999999999999h"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }
}
