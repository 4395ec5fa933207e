//! Warnings about the rows that a job has dropped: late ones, and unreadable ones.

use std::collections::HashSet;

use super::Job;
use super::source::watermark_of;
use crate::plan::{self, NodeId, Operator, Plan, post_order};
use crate::types::{DataType, Value, calendar, text};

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
    given: HashSet<NodeId>,
}

impl FirstNotices {
    pub fn take(&mut self, job: &Job) -> Vec<String> {
        let plan = &job.shared.plan;
        let watched = self.watched.get_or_insert_with(|| {
            // A LIMIT makes a result bounded, and may still wait for ever.
            let may_wait = job.feed.scans.iter().any(|scan| !scan.bounded);
            plan.nodes().into_iter().filter(|_| may_wait).collect()
        });
        let notice = |node: &Plan| {
            let notice = late_rows(job, node, true).or_else(|| unreadable_rows(job, node, true))?;
            self.given.insert(node.id());
            Some(notice)
        };
        let notices = watched.iter().filter_map(notice).collect();
        watched.retain(|node| !self.given.contains(&node.id()));
        notices
    }
}

fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

fn unreadable_rows(job: &Job, node: &Plan, so_far: bool) -> Option<String> {
    let Operator::Scan(scan) = &node.op else { return None };
    let ledger = job.feed.ledger();
    let accounts = &ledger.partitions[job.shared.partitions[&node.id()].clone()];
    let first = accounts.iter().find_map(|account| account.ignored.1.as_ref())?.message();
    let records = count(accounts.iter().map(|account| account.ignored.0).sum(), "record");
    let so_far = if so_far { " so far" } else { "" };
    Some(format!(
        "table `{}` could not read {records}{so_far}, and skipped them or set fields to NULL\n  the first: {first}",
        scan.table
    ))
}

fn late_rows(job: &Job, node: &Plan, so_far: bool) -> Option<String> {
    let account = *job.shared.late.get(&node.id())?.account();
    let first = account.first?;
    let operator = node.span.describe(&format!("the {}", plan::name(node)));
    let mut warning = format!(
        "{operator} dropped {}{}",
        count(account.dropped, "late row"),
        if so_far { " so far" } else { "" }
    );
    if account.partly > 0 {
        warning += &format!(
            ", and left {} out of the windows that had closed",
            count(account.partly, "other")
        );
    }

    let partition = first.origin.partition();
    let owns = |node: &Plan| {
        job.shared.partitions.get(&node.id()).is_some_and(|own| own.contains(&partition))
    };
    let source = post_order([node]).into_iter().find(owns)?;
    let (place, watermark) = match &source.op {
        Operator::Watermark { watermark, .. } => {
            (format!("row {} of APPLY_WATERMARK", first.origin.line() + 1), watermark)
        }
        _ => (
            format!(
                "{}, line {}",
                job.feed.ledger().partitions[partition].name,
                first.origin.line()
            ),
            watermark_of(&source)?,
        ),
    };
    let ty = if let DataType::TimestampLtz(_) = watermark.ty {
        DataType::TimestampLtz(3)
    } else {
        DataType::Timestamp(3)
    };
    let show = |millis, ty| {
        text::show(
            &Value::Timestamp(calendar::from_millis(millis)),
            ty,
            &job.shared.plan.settings.zone,
        )
    };
    let when = match node.op.takes_whole_windows() {
        true => format!("in the window that ends at {}", show(first.time, &DataType::Timestamp(3))),
        false => format!("with time {}", show(first.time, &ty)),
    };
    let delay = match watermark.as_shifted_column() {
        Some((_, shift)) => format!(
            "a watermark delay of {}",
            text::show_duration(account.shortfall.saturating_sub(shift))
        ),
        None => format!("a watermark {} further back", text::show_duration(account.shortfall)),
    };
    Some(format!(
        "{warning}\n  the first: {place}, {when}, came when the watermark was {}\n  {delay} would have kept them all",
        show(first.watermark, &ty)
    ))
}
