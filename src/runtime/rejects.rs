//! A line of JSON for each row that a job drops.

use std::sync::Mutex;

use serde_json::{Value as Json, json};

use super::Job;
use super::report::{describe, show_time, source_of, when};
use crate::connectors::RecordText;
use crate::dataflow::LateRow;
use crate::error::Error;
use crate::formats::write_json;
use crate::plan::{Operator, Plan};
use crate::sync::lock;
use crate::types::{Batch, Origin};

#[derive(Default)]
pub(super) struct Rejects(Mutex<State>);

#[derive(Default)]
struct State {
    /// The chunks of the open epochs. An operator that drops a row has only some columns of it.
    recent: Vec<Kept>,
    /// Each with its reason, its cause and its text.
    unread: Vec<(Origin, &'static str, Error, Option<String>)>,
}

pub(super) struct Kept {
    pub epoch: u64,
    pub partition: usize,
    pub first_line: u64,
    pub batch: Batch,
    pub text: Option<RecordText>,
}

impl Kept {
    fn text(&self, line: u64) -> Option<String> {
        self.text.as_ref()?(line.checked_sub(self.first_line)? as u32)
    }
}

impl Rejects {
    pub fn keep(&self, chunk: Kept, passed_over: Vec<(u32, &'static str, Error)>) {
        let mut state = lock(&self.0);
        state.unread.extend(passed_over.into_iter().map(|(line, reason, error)| {
            let line = chunk.first_line + u64::from(line);
            (Origin::new(chunk.partition, line), reason, error, chunk.text(line))
        }));
        state.recent.extend(chunk.batch.marks.is_some().then_some(chunk));
    }

    /// The lines for the rows dropped since the last call. The epochs before `open` have closed.
    pub fn take(&self, job: &Job, open: u64) -> String {
        let mut state = lock(&self.0);
        let mut lines: Vec<(Origin, Json)> = Vec::new();
        for (origin, reason, error, text) in state.unread.drain(..) {
            lines.push((origin, entry(job, origin, reason, error.message(), text)));
        }
        for node in job.shared.plan.nodes() {
            let Some(late) = job.shared.late.get(&node.id()) else { continue };
            let listed = late.account().listed.as_mut().map(std::mem::take);
            for late in listed.unwrap_or_default() {
                lines.extend(state.late_entry(job, &node, &late).map(|json| (late.origin, json)));
            }
        }
        state.recent.retain(|chunk| chunk.epoch >= open);
        lines.sort_by_key(|(origin, _)| *origin);
        lines.iter().map(|(_, line)| format!("{line}\n")).collect()
    }
}

impl State {
    /// The chunk that a row came in, and its place there.
    fn find(&self, origin: Origin) -> Option<(&Kept, usize)> {
        self.recent.iter().find_map(|chunk| {
            let origins = &chunk.batch.marks.as_ref()?.origins;
            Some((chunk, origins.binary_search(&origin.0).ok()?))
        })
    }

    /// For a row that `node` has dropped.
    fn late_entry(&self, job: &Job, node: &Plan, late: &LateRow) -> Option<Json> {
        let source = source_of(job, node, late.origin)?;
        let cause = format!(
            "{} dropped it, {}, since the watermark was {}",
            describe(node),
            when(job, node, &source, late),
            show_time(job, &source, late.watermark)
        );
        let found = self.find(late.origin);
        let record = found.and_then(|(chunk, _)| chunk.text(late.origin.line()));
        let mut json = entry(job, late.origin, "late", &cause, record);
        if let Some((chunk, row)) = found {
            let names: Vec<_> = source.fields.iter().map(|field| field.name.clone()).collect();
            let mut text = String::new();
            write_json(&names, &chunk.batch, row, &job.shared.plan.settings.zone, &mut text);
            json["row"] = serde_json::from_str(&text).unwrap_or_default();
        }
        Some(json)
    }
}

fn entry(job: &Job, origin: Origin, reason: &str, cause: &str, record: Option<String>) -> Json {
    let ledger = job.feed.ledger();
    let account = ledger.partitions.get(origin.partition());
    let table = account.and_then(|account| match &job.feed.scans[account.table].op {
        Operator::Scan(scan) => Some(&scan.table),
        _ => None,
    });
    let place = account.map(|account| account.place(origin.line()));
    json!({"reason": reason, "table": table, "origin": place, "cause": cause, "record": record})
}
