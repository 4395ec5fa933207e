//! Warnings about the rows that a job has dropped: late ones, and unreadable ones.

use super::Job;
use super::event_time::watermark_of;
use super::ledger::{Account, Tally};
use crate::dataflow::LateRow;
use crate::expr::Expr;
use crate::plan::{self, Operator, Plan, post_order};
use crate::types::{DataType, Origin, Value, calendar, duration, text};

/// All the warnings so far.
pub(super) fn warnings(job: &Job) -> Vec<String> {
    let late = job
        .shared
        .plan
        .nodes()
        .iter()
        .filter_map(|node| late_rows(job, node, false))
        .collect::<Vec<_>>();
    job.feed.scans.iter().filter_map(|scan| unreadable_rows(job, scan, false)).chain(late).collect()
}

/// A job that never ends by itself must not keep its warnings until then. So it gives each once, as
/// soon as there is cause.
#[derive(Default)]
pub(super) struct FirstNotices {
    /// The nodes that may yet have something to say.
    watched: Option<Vec<Plan>>,
}

impl FirstNotices {
    pub fn take(&mut self, job: &Job) -> Vec<String> {
        let plan = &job.shared.plan;
        let watched = self.watched.get_or_insert_with(|| {
            // A LIMIT makes a result bounded, and may still wait for ever.
            let may_wait = job.feed.scans.iter().any(|scan| !scan.bounded);
            plan.nodes().into_iter().filter(|_| may_wait).collect()
        });
        let mut notices = Vec::new();
        watched.retain(|node| {
            let notice = late_rows(job, node, true).or_else(|| unreadable_rows(job, node, true));
            let is_quiet = notice.is_none();
            notices.extend(notice);
            is_quiet
        });
        notices
    }
}

fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

fn unreadable_rows(job: &Job, node: &Plan, so_far: bool) -> Option<String> {
    let Operator::Scan(scan) = &node.op else { return None };
    let (ledger, number) =
        (job.feed.ledger(), job.feed.scans.iter().position(|it| it.id() == node.id())?);
    let so_far = if so_far { " so far" } else { "" };
    let sum = |tally: fn(&Account) -> &Tally| {
        let tallies = ledger.partitions.iter().filter(|account| account.table == number).map(tally);
        let first = tallies.clone().find_map(|(_, first)| first.as_ref())?.message();
        Some((tallies.map(|(count, _)| count).sum::<u64>(), first))
    };
    let table = &scan.table;
    let ignored = sum(|account| &account.ignored).map(|(records, first)| {
        let records = count(records, "record");
        format!("table `{table}` could not read {records}{so_far}, and skipped them or set fields to NULL\n  the first: {first}")
    });
    let timeless = sum(|account| &account.timeless).map(|(rows, first)| {
        format!(
            "table `{table}` dropped {} without a time{so_far}\n  the first: {first}",
            count(rows, "row")
        )
    });
    ignored.into_iter().chain(timeless).reduce(|first, second| format!("{first}\n{second}"))
}

/// Such as "the WindowAggregate on line 4".
pub(super) fn describe(node: &Plan) -> String {
    node.span.describe(&format!("the {}", plan::name(node)))
}

/// The scan or the APPLY_WATERMARK under `node` that a row came from.
pub(super) fn source_of(job: &Job, node: &Plan, origin: Origin) -> Option<Plan> {
    let table = job.feed.ledger().partitions.get(origin.partition()).map(|account| account.table);
    let makes =
        |node: &Plan| job.shared.made_partitions.get(&node.id()) == Some(&origin.partition());
    table
        .map(|table| job.feed.scans[table].clone())
        .or_else(|| post_order([node]).into_iter().find(makes))
}

fn watermark_expr(source: &Plan) -> Option<&Expr> {
    if let Operator::Watermark { watermark, .. } = &source.op {
        Some(watermark)
    } else {
        watermark_of(source)
    }
}

pub(super) fn show_millis(job: &Job, millis: i64, is_instant: bool) -> String {
    let ty = if is_instant { DataType::TimestampLtz(3) } else { DataType::Timestamp(3) };
    text::show(
        &Value::Timestamp(calendar::from_millis(millis)),
        &ty,
        &job.shared.plan.settings.zone,
    )
}

/// An event time of a scan or an APPLY_WATERMARK.
pub(super) fn show_time(job: &Job, source: &Plan, millis: i64) -> String {
    show_millis(
        job,
        millis,
        watermark_expr(source).is_some_and(|it| matches!(it.ty, DataType::TimestampLtz(_))),
    )
}

pub(super) fn when(job: &Job, node: &Plan, source: &Plan, late: &LateRow) -> String {
    match node.op.takes_whole_windows() {
        true => format!("in the window that ends at {}", show_millis(job, late.time, false)),
        false => format!("with time {}", show_time(job, source, late.time)),
    }
}

fn late_rows(job: &Job, node: &Plan, so_far: bool) -> Option<String> {
    let account = job.shared.late.get(&node.id())?.account();
    let (first, dropped, partly, shortfall) =
        (account.first?, account.dropped, account.partly, account.shortfall);
    drop(account);
    let so_far = if so_far { " so far" } else { "" };
    let mut warning = format!("{} dropped {}{so_far}", describe(node), count(dropped, "late row"));
    if partly > 0 {
        warning +=
            &format!(", and left {} out of the windows that had closed", count(partly, "other"));
    }
    let Some(source) = source_of(job, node, first.origin) else { return Some(warning) };
    let ledger = job.feed.ledger();
    let partition = ledger.partitions.get(first.origin.partition());
    let line = first.origin.line();
    let place =
        partition.map_or(format!("row {} of APPLY_WATERMARK", line + 1), |it| it.place(line));
    let delay = match watermark_expr(&source).and_then(Expr::as_shifted_column) {
        Some((_, shift)) => {
            format!("a watermark delay of {}", duration::show(shortfall.saturating_sub(shift)))
        }
        None => format!("a watermark {} further back", duration::show(shortfall)),
    };
    let show = |millis| show_time(job, &source, millis);
    warning += &format!(
        "\n  the first: {place}, {}, came when the watermark was {}\n  {delay} would have kept them all",
        when(job, node, &source, &first),
        show(first.watermark)
    );
    // The stream went on from where it was before the jump, so the clock was wrong, not the rest.
    if let Some((partition, jump)) = partition.and_then(|it| Some((it, it.jump?)))
        && jump.line < line
        && first.time.abs_diff(jump.from) < first.time.abs_diff(jump.to) / 10
    {
        warning += &format!(
            "\n  {} made the watermark jump from {} to {}; if its clock is wrong, set 'scan.watermark.max-jump'",
            partition.place(jump.line),
            show(jump.from),
            show(jump.to)
        );
    }
    Some(warning)
}
