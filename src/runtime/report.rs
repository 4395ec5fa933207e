//! Warnings about rows that were late, unreadable, set aside or unmatched, and about those whose time was not believed.

use std::time::{Duration, Instant};

use super::Job;
use super::accounts::{Counts, Tally};
use super::event_time::watermark_of;
use super::ledger::would_have_moved;
use crate::dataflow::{Culprit, LateRow};
use crate::expr::Expr;
use crate::plan::{self, Operator, Plan, post_order};
use crate::sync::lock;
use crate::types::{DataType, Origin, Value, Zone, calendar, duration, text};

/// What a node may have to warn of.
#[derive(Clone, Copy)]
enum Subject {
    Unreadable,
    Timeless,
    Ahead,
    Unmatched,
    Late,
}

enum Concern {
    Node(Subject, Plan),
    SetAside(Culprit),
}

/// In the order in which they are told.
fn concerns(job: &Job) -> Vec<Concern> {
    let mut concerns =
        vec![Concern::SetAside(Culprit::Expression), Concern::SetAside(Culprit::Sink)];
    if job.gathering.is_some() {
        // The job has told of all other rows when it first read them.
        return concerns;
    }
    for node in job.shared.plan.nodes() {
        let subjects = match node.op {
            Operator::Scan(_) => &[Subject::Unreadable, Subject::Timeless, Subject::Ahead][..],
            Operator::Watermark { .. } => &[Subject::Ahead],
            Operator::Normalize(_) | Operator::Remember(_) => &[Subject::Unmatched],
            _ => &[Subject::Late],
        };
        concerns.extend(subjects.iter().map(|&subject| Concern::Node(subject, node.clone())));
    }
    concerns.sort_by_key(|concern| matches!(concern, Concern::Node(Subject::Late, _)));
    concerns
}

/// All the warnings so far.
pub(super) fn warnings(job: &Job) -> Vec<String> {
    let counts = counts(job);
    concerns(job).iter().filter_map(|concern| warning(job, &counts, concern, "")).collect()
}

/// A job must not keep its warnings until its end. It gives each as soon as there is cause, and again at intervals for
/// as long as its numbers grow.
pub(super) struct Notices {
    notices: Vec<Notice>,
    interval: Duration,
}

struct Notice {
    concern: Concern,
    /// What it has last said, and until when it says no more. None is for ever.
    told: Option<String>,
    quiet_until: Option<Instant>,
    /// Whether an epoch has closed since it was last looked into.
    may_have_news: bool,
}

impl Notices {
    pub fn new(job: &Job) -> Notices {
        let interval = Duration::from_millis(job.shared.plan.settings.warning_interval as u64);
        // Most jobs on files end soon, and then say it all once. A LIMIT, however, may wait for ever.
        let ends = job.feed.scans.iter().all(|scan| scan.bounded);
        let quiet_until = Instant::now().checked_add(if ends { interval } else { Duration::ZERO });
        let notice = |concern| Notice { concern, told: None, quiet_until, may_have_news: false };
        Notices { notices: concerns(job).into_iter().map(notice).collect(), interval }
    }

    /// What there is to say now, and how soon to look again.
    pub fn look(&mut self, job: &Job, has_closed_epoch: bool) -> (Vec<String>, Option<Duration>) {
        let (now, mut all_counts) = (Instant::now(), None);
        let (mut warnings, mut next) = (Vec::new(), None);
        for notice in &mut self.notices {
            notice.may_have_news |= has_closed_epoch;
            if !notice.may_have_news {
                continue;
            }
            let Some(quiet_until) = notice.quiet_until else { continue };
            if now < quiet_until {
                next = next.into_iter().chain([quiet_until - now]).min();
                continue;
            }
            notice.may_have_news = false;
            let text = warning(
                job,
                all_counts.get_or_insert_with(|| counts(job)),
                &notice.concern,
                " so far",
            );
            if text != notice.told {
                warnings.extend(text.clone());
                (notice.told, notice.quiet_until) = (text, now.checked_add(self.interval));
            }
        }
        (warnings, next)
    }
}

pub(super) fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// For each scan.
fn counts(job: &Job) -> Vec<Counts> {
    let ledger = job.feed.ledger();
    (0..ledger.tables.len()).map(|table| ledger.counts(table)).collect()
}

fn warning(job: &Job, counts: &[Counts], concern: &Concern, so_far: &str) -> Option<String> {
    let (subject, node) = match concern {
        Concern::Node(subject, node) => (*subject, node),
        Concern::SetAside(culprit) => return rows_set_aside(job, *culprit, so_far),
    };
    let Operator::Scan(scan) = &node.op else {
        return match subject {
            Subject::Ahead => made_rows_ahead(job, node, so_far),
            Subject::Unmatched => unmatched_changes(job, node, so_far),
            _ => late_rows(job, node, so_far),
        };
    };
    let counts = &counts[job.feed.scans.iter().position(|it| it.id() == node.id())?];
    let Tally { count: number, first } = match subject {
        Subject::Unreadable => &counts.ignored,
        Subject::Timeless => &counts.timeless,
        _ => &counts.ahead,
    };
    let (first, table) = (first.as_ref()?.message(), format!("table `{}`", scan.table));
    Some(match subject {
        Subject::Unreadable => {
            let (records, them) =
                (count(*number, "record"), if *number == 1 { "it" } else { "them" });
            format!(
                "{table} could not read {records}{so_far}, and skipped {them} or set fields to NULL\n  the first: {first}"
            )
        }
        Subject::Timeless => {
            let rows = count(*number, "row");
            format!("{table} dropped {rows} without a time{so_far}\n  the first: {first}")
        }
        _ => {
            rows_ahead(&table, *number, so_far, first)
                + "\n  if such times are right, set 'scan.watermark.max-ahead' = '0'"
        }
    })
}

fn rows_set_aside(job: &Job, culprit: Culprit, so_far: &str) -> Option<String> {
    let faults = &job.shared.faults;
    let (tally, why) = match culprit {
        Culprit::Expression => (faults.account().failed.clone(), "on which an expression failed"),
        Culprit::Sink => (faults.account().refused.clone(), "that a sink could not take"),
    };
    let (first, rows) = (tally.first?, count(tally.count, "row"));
    let place = faults.place(first.origin).map_or_else(String::new, |place| place + ", in ");
    Some(format!("the job set aside {rows}{so_far} {why}\n  the first: {place}{}", first.cause))
}

fn unmatched_changes(job: &Job, node: &Plan, so_far: &str) -> Option<String> {
    let tally = job.shared.unmatched[&node.id()].tally();
    let (first, changes) = (tally.first?, node.updates.as_deref().unwrap_or_default());
    Some(match node.op {
        Operator::Normalize(_) => format!(
            "{changes} gave {}{so_far} that left values as they were, in rows that had not been read; those values are NULL\n  \
             the first: {first}\n  read the table from its snapshot on, or have the database log whole rows",
            count(tally.count, "update")
        ),
        _ => format!(
            "{changes} gave {}{so_far} that matched no row, and changed nothing\n  the first: {first}",
            count(tally.count, "retraction")
        ),
    })
}

fn rows_ahead(source: &str, number: u64, so_far: &str, first: &str) -> String {
    let rows = count(number, "row");
    format!(
        "{source} kept {rows}{so_far} from far in the future, without moving its watermark\n  the first: {first}"
    )
}

fn made_rows_ahead(job: &Job, node: &Plan, so_far: &str) -> Option<String> {
    let rows = *lock(&job.shared.disbelieved[&node.id()]);
    (rows.rows > 0).then(|| {
        let first = format!("its row {}: {}", rows.first + 1, would_have_moved(rows.proposed));
        rows_ahead(&describe(node), rows.rows, so_far, &first)
    })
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

pub(super) fn watermark_expr(source: &Plan) -> Option<&Expr> {
    if let Operator::Watermark { watermark, .. } = &source.op {
        Some(watermark)
    } else {
        watermark_of(source)
    }
}

pub(super) fn show_millis(job: &Job, millis: i64, is_instant: bool) -> String {
    show_in_zone(millis, is_instant, &job.shared.plan.settings.zone)
}

pub(super) fn show_in_zone(millis: i64, is_instant: bool, zone: &Zone) -> String {
    let ty = if is_instant { DataType::TimestampLtz(3) } else { DataType::Timestamp(3) };
    text::show(&Value::Timestamp(calendar::from_millis(millis)), &ty, zone)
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

fn late_rows(job: &Job, node: &Plan, so_far: &str) -> Option<String> {
    let account = job.shared.late.get(&node.id())?.account();
    let (first, dropped, partly, shortfall) =
        (account.first?, account.dropped, account.partly, account.shortfall);
    drop(account);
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
