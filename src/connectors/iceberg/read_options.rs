//! Which snapshots of a table are read.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::metadata::{MAIN, Metadata, Snapshot};
use crate::error::{Error, Result};
use crate::formats::Options;

pub(super) const WATERMARK_COLUMN: &str = "watermark-column";
pub(super) const SKIP_OVERWRITES: &str = "streaming-skip-overwrite-snapshots";

#[derive(Clone)]
pub(super) struct ReadOptions {
    /// How often the table is looked at. None unless it is read as a stream.
    pub interval: Option<Duration>,
    start: Start,
    end: Option<Point>,
    branch: String,
    pub skips_overwrites: bool,
    pub watermark_column: Option<String>,
    /// Of that column, if it holds numbers.
    pub nanos_per_unit: i128,
}

#[derive(Clone)]
enum Point {
    Id(i64),
    Tag(String),
    /// The last snapshot up to this time, or as a start the first from then on.
    Time(i64),
}

#[derive(Clone)]
enum Start {
    /// With all the rows that the table has.
    Table,
    /// With those that a snapshot has added.
    Earliest,
    Latest,
    At(Point),
    /// With those that the next one adds.
    AfterLatest,
    After(Point),
}

/// Some snapshots, whose files are found together. Checkpoints hold it.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Stage {
    /// All the rows of a snapshot. A table that has never been written has none.
    Table(Option<i64>),
    /// The rows that have been added after one snapshot, or ever, up to another.
    Appends { after: Option<i64>, until: Option<i64> },
}

impl Stage {
    pub fn last(self) -> Option<i64> {
        match self {
            Stage::Table(until) | Stage::Appends { until, .. } => until,
        }
    }
}

fn point(options: &mut Options, id: &str, tag: &str, time: Option<&str>) -> Result<Option<Point>> {
    let mut given = Vec::from_iter(options.number(id, i64::MIN, i64::MAX)?.map(Point::Id));
    given.extend(options.text(tag).map(|name| Point::Tag(name.to_owned())));
    if let Some(time) = time {
        given.extend(options.number(time, 0, i64::MAX)?.map(Point::Time));
    }
    if given.len() > 1 {
        return Err(options.error(id, format!("'{id}', '{tag}' and a time exclude each other")));
    }
    Ok(given.pop())
}

impl ReadOptions {
    pub fn configure(options: &mut Options) -> Result<ReadOptions> {
        const STRATEGY: &str = "starting-strategy";
        let is_stream = options.flag("streaming", false)?;
        let interval = options.millis("monitor-interval")?.unwrap_or(60_000);
        options.text("case-sensitive");
        let first =
            point(options, "start-snapshot-id", "start-tag", Some("start-snapshot-timestamp"))?;
        let last = point(options, "end-snapshot-id", "end-tag", None)?;
        let only = point(options, "snapshot-id", "tag", Some("as-of-timestamp"))?;
        let strategies = [
            "TABLE_SCAN_THEN_INCREMENTAL",
            "INCREMENTAL_FROM_EARLIEST_SNAPSHOT",
            "INCREMENTAL_FROM_LATEST_SNAPSHOT",
            "INCREMENTAL_FROM_LATEST_SNAPSHOT_EXCLUSIVE",
            "INCREMENTAL_FROM_SNAPSHOT_ID",
            "INCREMENTAL_FROM_SNAPSHOT_TIMESTAMP",
        ];
        let strategy = options.choice(STRATEGY, &strategies.map(|name| (name, name)))?;
        let strategy = if is_stream {
            strategy.map(|it| it.trim_start_matches("INCREMENTAL_FROM_"))
        } else {
            None
        };
        let start = match (strategy, first) {
            (None, None) if last.is_some() => Start::Earliest,
            (None | Some("TABLE_SCAN_THEN_INCREMENTAL"), None) => Start::Table,
            (Some("EARLIEST_SNAPSHOT"), None) => Start::Earliest,
            (Some("LATEST_SNAPSHOT"), None) => Start::Latest,
            (Some("LATEST_SNAPSHOT_EXCLUSIVE"), None) => Start::AfterLatest,
            (Some("SNAPSHOT_ID"), Some(point @ (Point::Id(_) | Point::Tag(_))))
            | (None | Some("SNAPSHOT_TIMESTAMP"), Some(point @ Point::Time(_))) => Start::At(point),
            (None, Some(point)) => Start::After(point),
            _ => {
                let message =
                    "this strategy does not go with the start that is given, or lacks one";
                return Err(options.error(STRATEGY, message));
            }
        };
        if is_stream && (last.is_some() || only.is_some()) {
            return Err(options.error("streaming", "a stream cannot have a last snapshot"));
        }
        if only.is_some() && !matches!(start, Start::Table) {
            return Err(options.error("snapshot-id", "name either one snapshot or a range of them"));
        }
        let units = [
            ("NANOSECONDS", 1),
            ("MICROSECONDS", 1000),
            ("MILLISECONDS", 1_000_000),
            ("SECONDS", 1_000_000_000),
        ];
        Ok(ReadOptions {
            interval: is_stream.then(|| Duration::from_millis(interval as u64)),
            start,
            end: last.or(only),
            branch: options.text("branch").unwrap_or(MAIN).to_owned(),
            skips_overwrites: options.flag(SKIP_OVERWRITES, false)?,
            watermark_column: options.text(WATERMARK_COLUMN).map(str::to_owned),
            nanos_per_unit: options.choice("watermark-column-time-unit", &units)?.unwrap_or(1000),
        })
    }

    pub fn is_of_main(&self) -> bool {
        self.branch == MAIN
    }

    pub fn head<'a>(&self, table: &'a Metadata) -> Result<Option<&'a Snapshot>> {
        table.head(&self.branch)
    }

    fn find<'a>(&self, point: &Point, table: &'a Metadata) -> Result<&'a Snapshot> {
        let (found, lacking) = match point {
            Point::Id(id) => (table.snapshot(*id), id.to_string()),
            Point::Tag(name) => (table.head(name)?, format!("on `{name}`")),
            // After a rollback, the snapshot of that time is no ancestor of today's.
            Point::Time(time) if self.is_of_main() && !table.snapshot_log.is_empty() => {
                let entry = table.snapshot_log.iter().rfind(|it| it.timestamp_ms <= *time);
                (entry.and_then(|it| table.snapshot(it.snapshot_id)), format!("as old as {time}"))
            }
            Point::Time(time) => {
                let found = table.ancestry(self.head(table)?).find(|it| it.timestamp_ms <= *time);
                (found, format!("as old as {time}"))
            }
        };
        found.ok_or_else(|| Error::sql(format!("it has no snapshot {lacking}")))
    }

    pub fn first_stage(&self, table: &Metadata) -> Result<Stage> {
        let last = match &self.end {
            Some(point) => Some(self.find(point, table)?),
            None => self.head(table)?,
        };
        let until = last.map(|snapshot| snapshot.snapshot_id);
        let before = |first: Option<&Snapshot>| first.map_or(until, |it| it.parent_snapshot_id);
        let after = match &self.start {
            Start::Table => return Ok(Stage::Table(until)),
            Start::Earliest => before(table.ancestry(last).last()),
            Start::Latest => before(last),
            Start::At(Point::Time(time)) => {
                before(table.ancestry(last).take_while(|it| it.timestamp_ms >= *time).last())
            }
            Start::At(point) => before(Some(self.find(point, table)?)),
            Start::AfterLatest => until,
            // It may have expired, as long as its child has not.
            Start::After(Point::Id(id)) => Some(*id),
            Start::After(point) => Some(self.find(point, table)?.snapshot_id),
        };
        Ok(Stage::Appends { after, until })
    }
}
