//! Gathers the rows that sources and operators drop, and finds the record of each.

use std::collections::{BTreeMap, HashSet};
use std::sync::Mutex;

use arrow_buffer::ScalarBuffer;

use super::row::Rejected;
use crate::connectors::{RawRecord, RecordText};
use crate::dataflow::{Culprit, FailedRow, LateRow};
use crate::error::{Error, conceal};
use crate::formats::{Nth, write_json};
use crate::plan::{Domain, NodeId, Operator, Plan, Role};
use crate::runtime::Job;
use crate::runtime::report::{describe, show_time, source_of, when};
use crate::sync::lock;
use crate::types::{Batch, Origin, Value, calendar};

#[derive(Default)]
pub(in crate::runtime) struct Listing(Mutex<State>);

#[derive(Default)]
struct State {
    /// The chunks of the open epochs. An operator that drops a row has only some columns of it.
    recent: Vec<Recent>,
    /// What the sources have dropped, by its epoch.
    unread: BTreeMap<u64, Vec<Entry>>,
}

/// Why a source has dropped a record.
#[derive(Clone, Copy)]
pub(in crate::runtime) enum Reason {
    Unreadable,
    /// `row` is its place among the rows that were decoded.
    NoTime {
        row: usize,
    },
}

pub(in crate::runtime) struct Kept {
    pub epoch: u64,
    pub partition: usize,
    pub first_line: u64,
    pub batch: Batch,
    pub text: Option<RecordText>,
}

struct Recent {
    chunk: Kept,
    /// Those of the rows of its batch.
    origins: ScalarBuffer<i64>,
    /// The decoded rows that the chunk's batch lacks, in order.
    timeless: Vec<Timeless>,
    /// The rows of the batch that have been listed as late, each with the operator that dropped it.
    listed: HashSet<(NodeId, usize)>,
}

struct Timeless {
    origin: Origin,
    /// How many rows of the batch come before it.
    kept_before: usize,
}

struct Entry {
    /// None for a row that is not of one record.
    origin: Option<Origin>,
    reason: &'static str,
    cause: String,
    record: RawRecord,
    /// The columns of a row that has been read, as JSON.
    row: Option<String>,
}

impl Recent {
    fn record(&self, origin: Origin, nth: Nth) -> RawRecord {
        let find = || {
            let line = origin.line().checked_sub(self.chunk.first_line)?;
            self.chunk.text.as_ref()?(line as u32, nth)
        };
        find().unwrap_or_default()
    }

    /// The record that gave the decoded row of this place.
    fn record_of_row(&self, origin: Origin, decoded: usize) -> RawRecord {
        let on_earlier_lines = self.origins.partition_point(|&other| other < origin.0)
            + self.timeless.partition_point(|other| other.origin < origin);
        self.record(origin, Nth::Row(decoded.saturating_sub(on_earlier_lines)))
    }

    fn record_of_kept_row(&self, origin: Origin, row: usize) -> RawRecord {
        self.record_of_row(
            origin,
            row + self.timeless.partition_point(|other| other.kept_before <= row),
        )
    }

    /// None unless it has rows of this origin, and one record has given them all.
    fn only_record(&self, origin: Origin) -> Option<RawRecord> {
        let start = self.origins.partition_point(|&other| other < origin.0);
        let end = self.origins.partition_point(|&other| other <= origin.0);
        if start == end {
            return None;
        }
        let (first, last) =
            (self.record_of_kept_row(origin, start), self.record_of_kept_row(origin, end - 1));
        (first.value == last.value).then_some(first)
    }

    /// The rows of the batch that `late` may be. There are several if a line holds several records.
    fn candidates(&self, late: &LateRow) -> std::ops::Range<usize> {
        let Some(marks) = &self.chunk.batch.marks else { return 0..0 };
        let start = self.origins.partition_point(|&origin| origin < late.origin.0);
        let end = self.origins.partition_point(|&origin| origin <= late.origin.0);
        let watermarks = &marks.watermarks[start..end];
        let first = watermarks.partition_point(|&mark| mark < late.watermark);
        let last = watermarks.partition_point(|&mark| mark <= late.watermark);
        // APPLY_WATERMARK gives rows other watermarks than their source did.
        if first < last { start + first..start + last } else { start..end }
    }
}

impl Listing {
    /// `passed_over` has the unreadable records in their order, and the rows without a time in theirs.
    pub fn keep(&self, chunk: Kept, passed_over: Vec<(u32, Reason, Error)>) {
        let (partition, first_line) = (chunk.partition, chunk.first_line);
        let origin_of = |line: u32| Origin::new(partition, first_line + u64::from(line));
        let mut timeless = Vec::new();
        for (line, reason, _) in &passed_over {
            if let Reason::NoTime { row } = reason {
                let kept_before = row - timeless.len();
                timeless.push(Timeless { origin: origin_of(*line), kept_before });
            }
        }
        let origins = chunk.batch.marks.as_ref().map(|marks| marks.origins.listed(chunk.batch.len));
        let origins = origins.unwrap_or_default();
        let recent = Recent { chunk, origins, timeless, listed: HashSet::new() };

        let mut entries = Vec::new();
        let mut last_fault: Option<(u32, usize)> = None;
        for (line, reason, error) in passed_over {
            let origin = origin_of(line);
            let (reason, record) = match reason {
                Reason::NoTime { row } => ("no time", recent.record_of_row(origin, row)),
                Reason::Unreadable => {
                    let nth = match last_fault {
                        Some((last_line, nth)) if last_line == line => nth + 1,
                        _ => 0,
                    };
                    last_fault = Some((line, nth));
                    ("unreadable", recent.record(origin, Nth::Fault(nth)))
                }
            };
            let cause = error.message().to_owned();
            entries.push(Entry { origin: Some(origin), reason, cause, record, row: None });
        }

        let mut state = lock(&self.0);
        state.unread.entry(recent.chunk.epoch).or_default().append(&mut entries);
        if recent.chunk.batch.marks.is_some() {
            state.recent.push(recent);
        }
    }

    /// The rows dropped since the last call. The epochs before `open` have closed.
    pub fn take(&self, job: &Job, open: u64) -> Vec<Rejected> {
        let mut state = lock(&self.0);
        // A source reads the open epoch early. Its entries wait, since late rows may come before them.
        let waiting = state.unread.split_off(&open);
        let closed = std::mem::replace(&mut state.unread, waiting);
        let mut entries: Vec<_> = closed.into_values().flatten().collect();
        if job.gathering.is_some() {
            // The job has listed these when it first read them.
            entries.clear();
        }
        let mut failed = std::mem::take(&mut job.shared.faults.account().listed);
        failed.sort();
        entries.extend(failed.into_iter().map(|failed| state.failed_entry(failed)));
        for node in job.shared.plan.nodes() {
            let Some(late) = job.shared.late.get(&node.id()) else { continue };
            let listed = late.account().listed.as_mut().map(std::mem::take);
            for late in listed.unwrap_or_default() {
                entries.extend(state.late_entry(job, &node, &late));
            }
        }
        state.recent.retain(|recent| recent.chunk.epoch >= open);
        entries.sort_by_key(|entry| entry.origin);
        entries.into_iter().map(|entry| entry.into_rejected(job)).collect()
    }
}

/// A row of one of the [`State::recent`] chunks.
#[derive(Clone, Copy)]
struct Place {
    chunk: usize,
    row: usize,
}

impl State {
    /// Where a row of the table `source` came in that `node` has dropped. Of the rows of one line, it is
    /// the one whose time is nearest, since a late row may have only the end of its window for a time.
    fn find(&self, node: &Plan, source: &Plan, late: &LateRow) -> Option<Place> {
        let time_column = source.roles.iter().position(|role| *role == Role::Time(Domain::Event));
        let mut best = None;
        for (chunk, recent) in self.recent.iter().enumerate() {
            for row in recent.candidates(late) {
                let place = Place { chunk, row };
                let times = time_column.and_then(|column| recent.chunk.batch.columns.get(column));
                let time = match times.map(|times| times.value(row)) {
                    Some(Value::Timestamp(time)) => calendar::to_millis(time),
                    _ => late.time,
                };
                let is_listed = recent.listed.contains(&(node.id(), row));
                let rank = (is_listed, time > late.time, time.abs_diff(late.time));
                if rank == (false, false, 0) {
                    return Some(place);
                }
                if best.is_none_or(|(least, _)| rank < least) {
                    best = Some((rank, place));
                }
            }
        }
        best.map(|(_, place)| place)
    }

    fn failed_entry(&self, FailedRow { origin, cause, row, culprit }: FailedRow) -> Entry {
        let record =
            origin.and_then(|origin| self.recent.iter().find_map(|it| it.only_record(origin)));
        let reason = match culprit {
            Culprit::Expression => "failed",
            Culprit::Sink => "refused",
        };
        Entry { origin, reason, cause, record: record.unwrap_or_default(), row: Some(row) }
    }

    /// For a row that `node` has dropped.
    fn late_entry(&mut self, job: &Job, node: &Plan, late: &LateRow) -> Option<Entry> {
        let source = source_of(job, node, late.origin)?;
        let cause = format!(
            "{} dropped it, {}, since the watermark was {}",
            describe(node),
            when(job, node, &source, late),
            show_time(job, &source, late.watermark)
        );
        let record = RawRecord::default();
        let mut entry =
            Entry { origin: Some(late.origin), reason: "late", cause, record, row: None };
        if let Some(Place { chunk, row }) = self.find(node, &source, late) {
            let recent = &mut self.recent[chunk];
            recent.listed.insert((node.id(), row));
            entry.record = recent.record_of_kept_row(late.origin, row);
            let names: Vec<_> = source.fields.iter().map(|field| field.name.clone()).collect();
            let zone = &job.shared.plan.settings.zone;
            write_json(&names, &recent.chunk.batch, row, zone, entry.row.insert(String::new()));
        }
        Some(entry)
    }
}

impl Entry {
    fn into_rejected(self, job: &Job) -> Rejected {
        let mut rejected = Rejected::of_record(self.record);
        (rejected.reason, rejected.cause, rejected.row) =
            (self.reason.to_owned(), conceal(&self.cause).into_owned(), self.row);
        let ledger = job.feed.ledger();
        if let Some(origin) = self.origin
            && let Some(account) = ledger.partitions.get(origin.partition())
        {
            rejected.origin = Some(conceal(&account.place(origin.line())).into_owned());
            if let Operator::Scan(scan) = &job.feed.scans[account.table].op {
                rejected.table = Some(scan.table.clone());
            }
        }
        rejected
    }
}
