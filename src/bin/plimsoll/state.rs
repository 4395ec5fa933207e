//! `plimsoll state`: shows, copies and mends the checkpoints in a state folder.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use clap::{Args, Subcommand, ValueEnum};
use comfy_table::Table;
use indicatif::HumanBytes;
use plimsoll::{Position, SavedJob, StateFolder};

use crate::failure::Failure;
use crate::screen::Screen;

pub const EXAMPLES: &str = "\
Examples:
  plimsoll state show state
  plimsoll state save state savepoints/monday
  plimsoll state move state job-1 orders --partition 3 --to 1200
  plimsoll state reset-watermark state job-1 orders --to '2025-01-31 12:00:00'
  plimsoll state drop state job-2

The commands that change a job refuse one that is running, and keep its checkpoint as it was in DIR/earlier.";

#[derive(Subcommand)]
pub enum StateCommand {
    /// List the jobs, with their positions, their watermarks and the size of each operator
    Show {
        /// The state folder, or a savepoint
        #[arg(value_name = "DIR")]
        folder: PathBuf,

        /// How to print them
        #[arg(long, value_enum, default_value_t = Layout::Table)]
        format: Layout,
    },
    /// Make a savepoint: a copy of each job's last checkpoint, also while it runs
    Save {
        /// The state folder
        #[arg(value_name = "DIR")]
        folder: PathBuf,

        /// A new or empty folder
        target: PathBuf,
    },
    /// Have a job go on elsewhere in a table. Rows that it passes over are lost to it
    Move {
        #[command(flatten)]
        job: JobArgs,

        /// A table that it reads
        table: String,

        /// A partition as `state show` names it, or its number [default: all]
        #[arg(long)]
        partition: Option<String>,

        /// The offset of the next record to read, `earliest` or `latest`
        #[arg(long, value_name = "POSITION", value_parser = position)]
        to: Position,
    },
    /// Set a table's watermark. A window that has fired and gets more rows fires again, with those alone
    ResetWatermark {
        #[command(flatten)]
        job: JobArgs,

        /// A table that it reads
        table: String,

        /// A time as `state show` prints it [default: none, until the next rows make one]
        #[arg(long, value_name = "TIME", value_parser = time)]
        to: Option<i64>,
    },
    /// Take a job out of the folder. If it runs again, it begins without its open windows and other state
    Drop {
        #[command(flatten)]
        job: JobArgs,
    },
    /// Put an earlier checkpoint in a job's place. The rows since then are written again
    Restore {
        #[command(flatten)]
        job: JobArgs,

        /// A folder in DIR/earlier, or that of a job in a savepoint
        from: PathBuf,
    },
}

#[derive(Args)]
pub struct JobArgs {
    /// The state folder
    #[arg(value_name = "DIR")]
    folder: PathBuf,

    /// As `state show` names it, such as job-1
    job: String,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Layout {
    /// For people
    Table,
    /// One object, for programs
    Json,
}

fn position(text: &str) -> Result<Position, &'static str> {
    match text {
        "earliest" => Ok(Position::Earliest),
        "latest" => Ok(Position::Latest),
        _ => match text.parse::<i64>().map(u64::try_from) {
            Ok(Ok(offset)) => Ok(Position::At(offset)),
            _ => Err("expected an offset, `earliest` or `latest`"),
        },
    }
}

/// In milliseconds since 1970.
fn time(text: &str) -> Result<i64, &'static str> {
    let instant = match text.contains(['Z', '+']) {
        true => text.to_owned(),
        false => format!("{text}Z"),
    };
    let instant = instant.parse::<jiff::Timestamp>();
    instant
        .map(|it| it.as_millisecond())
        .map_err(|_| "expected a time such as '2025-01-31 12:00:00'")
}

pub fn run(command: StateCommand, screen: &Screen) -> Result<(), Failure> {
    let (done, earlier) = match command {
        StateCommand::Show { folder, format } => return show(&folder, format, screen),
        StateCommand::Save { folder, target } => {
            StateFolder::new(folder).save(&target)?;
            let mut text = String::new();
            for job in StateFolder::new(&target).jobs()? {
                let _ = writeln!(
                    text,
                    "Saved checkpoint {} of {} in {}",
                    job.checkpoint,
                    job.name,
                    target.display()
                );
            }
            return screen.print(&text);
        }
        StateCommand::Move { job: JobArgs { folder, job }, table, partition, to } => {
            let earlier =
                StateFolder::new(folder).move_position(&job, &table, partition.as_deref(), to)?;
            let done = format!(
                "Moved `{table}` to {}. The job never gets the rows that this passes over, and counts twice those that it gets again. Only a captured table is read anew without harm",
                show_position(Some(to))
            );
            (done, Some(earlier))
        }
        StateCommand::ResetWatermark { job: JobArgs { folder, job }, table, to } => {
            let earlier = StateFolder::new(folder).reset_watermark(&job, &table, to)?;
            let done = format!(
                "Reset the watermark of `{table}`. Rows that were dropped as late stay lost, and a window that has fired fires again with any rows that it now gets"
            );
            (done, Some(earlier))
        }
        StateCommand::Drop { job: JobArgs { folder, job } } => {
            let earlier = StateFolder::new(folder).drop_job(&job)?;
            let done = format!(
                "Dropped {job}. If its statement runs again, it lacks the rows of its open windows and other state, unless its tables give them again"
            );
            (done, Some(earlier))
        }
        StateCommand::Restore { job: JobArgs { folder, job }, from } => {
            let earlier = StateFolder::new(folder).restore(&job, &from)?;
            (
                format!(
                    "Restored {job} from {}. Any rows that were written since are written again",
                    from.display()
                ),
                earlier,
            )
        }
    };
    screen.print(&format!("{done}\n"))?;
    match earlier {
        Some(earlier) => screen.print(&format!(
            "The checkpoint as it was stays in {}, until you remove that\n",
            earlier.display()
        )),
        None => Ok(()),
    }
}

fn show(folder: &Path, layout: Layout, screen: &Screen) -> Result<(), Failure> {
    let state = StateFolder::new(folder);
    let earlier: Vec<_> = state.earlier().iter().map(|path| path.display().to_string()).collect();
    let jobs = state.jobs()?;
    if let Layout::Json = layout {
        return screen
            .print(&format!("{}\n", serde_json::json!({ "jobs": jobs, "earlier": earlier })));
    }
    let mut parts: Vec<_> = jobs.iter().map(describe).collect();
    if jobs.is_empty() {
        parts.push(format!("{} has no jobs\n", folder.display()));
    }
    if !earlier.is_empty() {
        parts.push(format!("Earlier checkpoints:\n  {}\n", earlier.join("\n  ")));
    }
    screen.print(&parts.join("\n"))
}

fn show_position(position: Option<Position>) -> String {
    match position {
        Some(Position::At(offset)) => offset.to_string(),
        Some(Position::Earliest) => "earliest".to_owned(),
        Some(_) => "latest".to_owned(),
        None => "none".to_owned(),
    }
}

fn grid(header: &[&str], rows: Vec<Vec<String>>) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let mut table = Table::new();
    table.load_style(comfy_table::presets::ASCII_FULL_CONDENSED).set_header(header).add_rows(rows);
    format!("{table}\n")
}

fn describe(job: &SavedJob) -> String {
    let mut text = job.name.clone();
    if !job.sinks.is_empty() {
        let _ = write!(text, " into {}", job.sinks.join(", "));
    }
    let _ = write!(text, ": checkpoint {}", job.checkpoint);
    if let Some(time) =
        job.taken_at.and_then(|millis| jiff::Timestamp::from_millisecond(millis).ok())
    {
        let _ = write!(text, " of {time:.0}");
    }
    text += match (job.is_running, job.is_finished) {
        (true, _) => ", running\n",
        (false, true) => ", finished\n",
        (false, false) => ", stopped\n",
    };
    let watermark = |watermark: &Option<String>, has_ended| match has_ended {
        true => "ended".to_owned(),
        false => watermark.clone().unwrap_or_else(|| "none".to_owned()),
    };
    let mut positions = Vec::new();
    for table in &job.tables {
        positions.push(vec![
            table.name.clone(),
            String::new(),
            String::new(),
            watermark(&table.watermark, table.has_ended),
        ]);
        for partition in &table.partitions {
            let (position, watermark) = (
                show_position(partition.position),
                watermark(&partition.watermark, partition.has_ended),
            );
            positions.push(vec![String::new(), partition.key.clone(), position, watermark]);
        }
    }
    text += &grid(&["table", "partition", "position", "watermark"], positions);
    let operators = job.operators.iter().map(|it| {
        vec![it.operator.clone(), it.entries.to_string(), HumanBytes(it.bytes).to_string()]
    });
    text + &grid(&["operator", "keys and rows", "size"], operators.collect())
}
