//! A job as a whole, for a person to look at: its plan, its times, and what its results wait for.

use serde::Serialize;

use super::event_time::watermark_of;
use super::ledger::Ledger;
use super::report::{describe, show_millis, show_time, warnings, watermark_expr};
use super::silence::{Diagnosis, PATIENCE, diagnose, laggard, slowest_table};
use super::{Job, metrics};
use crate::dataflow::END;
use crate::error::conceal;
use crate::plan::{self, Domain, Operator, Plan};
use crate::sync::lock;
use crate::types::NO_WATERMARK;

/// A watched folder may have any number.
const MOST_PARTITIONS: usize = 200;

/// How a [`Job`](crate::Job) stands. Unlike a [`Sample`](crate::Sample), it quotes the query and its rows.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Overview {
    /// Each after its inputs.
    pub operators: Vec<OperatorOverview>,
    /// Those that it reads and that have a watermark.
    pub tables: Vec<TableOverview>,
    /// One for each operator that holds results until a time.
    pub waits: Vec<Wait>,
    /// What there is to say so far of rows that were late, unreadable or set aside.
    pub warnings: Vec<String>,
}

/// A point in time.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct EventTime {
    /// Since 1970.
    pub millis: i64,
    /// As a query would show it.
    pub text: String,
}

/// One operator, over all workers of this process.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct OperatorOverview {
    /// Such as `Filter`.
    pub name: String,
    /// Its line in `EXPLAIN`.
    pub title: String,
    /// Places among [`Overview::operators`].
    pub inputs: Vec<usize>,
    /// The tables that its rows are written to.
    pub writes: Vec<String>,
    /// How many changes it has made.
    pub rows_out: u64,
    /// How long the workers have spent in it.
    pub busy_seconds: f64,
    /// About how many keys and rows it holds.
    pub state_entries: u64,
    /// About how much of that is in memory.
    pub memory_bytes: u64,
    /// How much it has in files.
    pub disk_bytes: u64,
    /// How many rows it has dropped for being late.
    pub late_rows: u64,
    /// None if it goes by none, before the first, and after the end.
    pub watermark: Option<EventTime>,
}

/// How far a table has come in event time.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TableOverview {
    /// As the query names it.
    pub name: String,
    /// None before the first, and after the end.
    pub watermark: Option<EventTime>,
    /// Whether all of it has been read.
    pub has_ended: bool,
    /// Of those that have not ended, the 200 that are furthest behind, in the order in which they were found.
    pub partitions: Vec<PartitionOverview>,
    /// How many have not ended.
    pub partition_count: usize,
}

/// A partition of a topic, a file, or the like.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PartitionOverview {
    /// As messages call it.
    pub name: String,
    /// None until a row has made one.
    pub watermark: Option<EventTime>,
    /// How many it has given. None if another process reads it.
    pub rows: Option<u64>,
    /// Whether it is left out of its table's watermark for being silent.
    pub is_idle: bool,
    /// Whether results wait for it, and its watermark has stood still for some seconds.
    pub holds_back: bool,
}

/// Results that an operator holds.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Wait {
    /// Such as "the WindowAggregate on line 4".
    pub operator: String,
    /// When the next of them comes.
    pub until: EventTime,
    /// Whether that is a time of the clock, and no watermark.
    pub is_by_clock: bool,
    /// What holds the watermark back, once that has stood still for some seconds.
    pub cause: Option<String>,
    /// What would help then.
    pub cure: Option<String>,
}

fn hidden(text: &str) -> String {
    conceal(text).into_owned()
}

/// The last scan or APPLY_WATERMARK with a watermark, at or under `node`.
fn source_of_time(node: &Plan) -> Option<Plan> {
    plan::post_order([node]).into_iter().rfind(|below| watermark_expr(below).is_some())
}

/// In the form of the times of `scan`.
fn time_of(job: &Job, scan: Option<&Plan>, millis: i64) -> EventTime {
    let text =
        scan.map_or_else(|| show_millis(job, millis, false), |it| show_time(job, it, millis));
    EventTime { millis, text }
}

fn watermark(job: &Job, scan: Option<&Plan>, millis: i64) -> Option<EventTime> {
    (millis != NO_WATERMARK && millis != END).then(|| time_of(job, scan, millis))
}

pub(super) fn of(job: &Job) -> Overview {
    let (nodes, stuck) = (job.shared.plan.nodes(), lock(&job.stuck).clone());
    let operators = nodes.iter().map(|node| operator(job, node, &nodes)).collect();
    let warnings = warnings(job).iter().map(|warning| hidden(warning)).collect();
    let (ledger, now) = (job.feed.ledger(), (job.feed.options.clock)());
    let (mut waits, mut blamed) = (Vec::new(), Vec::new());
    for node in &nodes {
        let Some(domain) = node.op.domain() else { continue };
        let Some(awaited) = job.shared.meters[&node.id()].read().awaited else { continue };
        let (table, is_by_clock) =
            (slowest_table(job, &ledger, node), domain == Domain::Processing);
        let until = if is_by_clock {
            EventTime { millis: awaited, text: show_millis(job, awaited, true) }
        } else {
            time_of(job, source_of_time(node).as_ref(), awaited)
        };
        let mut wait =
            Wait { operator: describe(node), until, is_by_clock, cause: None, cure: None };
        if let Some(table) = table
            && stuck.contains(&node.id())
        {
            let partition = laggard(&ledger.tables[table], &ledger.partitions);
            let Diagnosis { cause, cure } = diagnose(&ledger, table, partition, now, PATIENCE);
            (wait.cause, wait.cure) = (Some(hidden(&cause)), Some(cure));
            blamed.extend(partition);
        }
        waits.push(wait);
    }
    let tables = (0..ledger.tables.len()).filter_map(|number| table(job, &ledger, number, &blamed));
    Overview { operators, tables: tables.collect(), waits, warnings }
}

fn operator(job: &Job, node: &Plan, all: &[Plan]) -> OperatorOverview {
    let (metrics, footprint) =
        (metrics::of(job, node), job.shared.meters[&node.id()].read().footprint);
    let place = |input: &Plan| all.iter().position(|other| other.id() == input.id());
    let outputs = job.shared.plan.outputs.iter().filter(|output| output.plan.id() == node.id());
    let source = source_of_time(node);
    OperatorOverview {
        name: plan::name(node).to_owned(),
        title: hidden(&metrics.operator),
        inputs: node.inputs.iter().filter_map(place).collect(),
        writes: outputs.filter_map(|output| Some(output.table.as_ref()?.name.clone())).collect(),
        rows_out: metrics.rows_out,
        busy_seconds: metrics.time.as_secs_f64(),
        state_entries: metrics.state_size,
        memory_bytes: footprint.memory,
        disk_bytes: footprint.disk,
        late_rows: metrics.late_rows,
        watermark: metrics.watermark.map(|millis| time_of(job, source.as_ref(), millis)),
    }
}

/// None for a table without a watermark.
fn table(job: &Job, ledger: &Ledger, number: usize, blamed: &[usize]) -> Option<TableOverview> {
    let (node, table) = (&job.feed.scans[number], &ledger.tables[number]);
    let (Operator::Scan(scan), Some(_)) = (&node.op, watermark_of(node)) else { return None };
    let mut shown = table.open.clone();
    shown.sort_by_key(|&it| (ledger.partitions[it].is_idle, ledger.partitions[it].position()));
    shown.truncate(MOST_PARTITIONS);
    shown.sort_unstable();
    let partition = |number: usize| {
        let account = &ledger.partitions[number];
        PartitionOverview {
            name: hidden(&account.name),
            watermark: watermark(job, Some(node), account.position()),
            rows: account.is_own.then_some(account.counts.rows),
            is_idle: account.is_idle,
            holds_back: blamed.contains(&number),
        }
    };
    Some(TableOverview {
        name: scan.table.clone(),
        watermark: watermark(job, Some(node), table.watermark),
        has_ended: table.watermark == END,
        partitions: shown.into_iter().map(partition).collect(),
        partition_count: table.open.len(),
    })
}
