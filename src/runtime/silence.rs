//! Says why nothing comes out, when results wait for a time that is slow to come.

use std::collections::HashSet;
use std::time::Duration;

use super::Job;
use super::ledger::{Account, Ledger};
use super::report::{describe, show_millis, show_time};
use super::source::watermark_of;
use super::watermarks::Table;
use crate::connectors::Remark;
use crate::dataflow::END;
use crate::plan::{Domain, Plan, post_order};
use crate::types::{NO_WATERMARK, text};

/// For how many milliseconds results are held before that is explained.
const PATIENCE: i64 = 5000;

pub(super) struct Silence {
    /// The operators that wait for a time, each after its inputs.
    watches: Vec<Watch>,
    /// The partitions that have been named, each with whether it had had rows.
    blamed: HashSet<(usize, Option<usize>, bool)>,
    has_foretold: bool,
}

struct Watch {
    node: Plan,
    /// Whether it reads a stream. A backfill of files is not waiting for anything.
    is_live: bool,
    /// Since when it has held results, and the first watermark that it had in that time, with when.
    held: Option<(i64, Option<(i64, i64)>)>,
    /// Its watermark, and since when that has stood while results were held.
    standing: (Option<i64>, i64),
}

impl Silence {
    pub fn new(job: &Job) -> Silence {
        let nodes = job.shared.plan.nodes().into_iter().filter(|node| node.op.domain().is_some());
        let watches = nodes
            .map(|node| Watch {
                is_live: post_order([&node]).iter().any(|it| !it.bounded),
                node,
                held: None,
                standing: (None, 0),
            })
            .collect();
        Silence { watches, blamed: HashSet::new(), has_foretold: false }
    }

    /// What there is to say now, and how soon to look again.
    pub fn look(&mut self, job: &Job) -> (Vec<Remark>, Option<Duration>) {
        let (now, mut remarks, mut next) = ((job.feed.options.clock)(), Vec::new(), None);
        let mut is_past = |since: i64| {
            let left = Some(since + PATIENCE - now).filter(|&left| left > 0);
            next = next.into_iter().chain(left).min();
            left.is_none()
        };
        for Watch { node, is_live, held, standing } in &mut self.watches {
            let reading = job.shared.meters[&node.id()].read();
            let Some(awaited) = reading.awaited else {
                *held = None;
                continue;
            };
            if held.is_none() || standing.0 != reading.watermark {
                *standing = (reading.watermark, now);
            }
            let (since, first) = held.get_or_insert((now, None));
            *first = first.or(reading.watermark.map(|watermark| (watermark, now)));
            let by_clock = node.op.domain() == Some(Domain::Processing);
            let ledger = job.feed.ledger();
            let slowest = slowest_table(job, &ledger, node);
            let show = |millis| match slowest.filter(|_| !by_clock) {
                Some(table) => show_time(job, &job.feed.scans[table], millis),
                None => show_millis(job, millis, by_clock),
            };
            let is_stuck = !by_clock && *is_live && is_past(standing.1);
            if let Some(table) = slowest.filter(|_| is_stuck) {
                let laggard = laggard(&ledger.tables[table], &ledger.partitions);
                let has_read = laggard.is_some_and(|it| ledger.partitions[it].last_read.is_some());
                if self.blamed.insert((table, laggard, has_read)) {
                    let stands =
                        reading.watermark.map_or("there is no watermark yet".to_owned(), |it| {
                            format!("the watermark stands at {}", show(it))
                        });
                    remarks.push(Remark::Warning(format!(
                        "{} holds results, and {stands}\n  the next result needs a watermark of {}\n  {}",
                        describe(node),
                        show(awaited),
                        cause(&ledger, table, laggard, now),
                    )));
                }
            }
            // A watermark that has not moved since the wait began will be explained as stuck.
            let is_moving =
                by_clock || !is_stuck && first.is_some_and(|it| Some(it.0) < reading.watermark);
            if is_moving
                && (by_clock || *is_live)
                && !self.has_foretold
                && reading.rows_out == 0
                && is_past(*since)
            {
                let (left, by) = match reading.watermark.zip(*first).filter(|_| !by_clock) {
                    Some((watermark, (first, then))) => {
                        let pace = (watermark as f64 - first as f64) / (now - then).max(1) as f64;
                        let by = format!("when the watermark, now at {}, reaches", show(watermark));
                        (((awaited as f64 - watermark as f64) / pace) as i64, by)
                    }
                    None => (awaited - now, "by the clock, at".to_owned()),
                };
                self.has_foretold = true;
                remarks.push(Remark::Note(format!(
                    "the first result of {} is not due yet: it comes {by} {}, in about {}",
                    describe(node),
                    show(awaited),
                    roughly(left)
                )));
            }
        }
        (remarks, next.map(|millis| Duration::from_millis(millis as u64)))
    }
}

fn roughly(millis: i64) -> String {
    let unit = [3_600_000, 60_000].into_iter().find(|unit| millis >= 3 * unit).unwrap_or(1000);
    text::show_duration((millis / unit).max(1) * unit)
}

/// The table under `node` whose watermark is the least.
fn slowest_table(job: &Job, ledger: &Ledger, node: &Plan) -> Option<usize> {
    let below = post_order([node]);
    let feeds = |table: &usize| {
        let scan = &job.feed.scans[*table];
        watermark_of(scan).is_some() && below.iter().any(|it| it.id() == scan.id())
    };
    let tables =
        (0..ledger.tables.len()).filter(feeds).filter(|&it| ledger.tables[it].watermark != END);
    tables.min_by_key(|&table| ledger.tables[table].watermark)
}

fn laggard(table: &Table, accounts: &[Account]) -> Option<usize> {
    table.open.iter().copied().min_by_key(|&it| (accounts[it].is_idle, accounts[it].position()))
}

/// What holds a table's watermark back, and the option that would help.
fn cause(ledger: &Ledger, table: usize, laggard: Option<usize>, now: i64) -> String {
    let (own, account) = (&ledger.tables[table], laggard.map(|it| &ledger.partitions[it]));
    let quiet = account.and_then(|it| it.last_read).map(|last| now - last);
    let what = match (account, quiet) {
        (None, _) => "no new file or partition has come".to_owned(),
        (Some(account), None) => format!("{} has had no rows", account.name),
        (Some(account), Some(..1000)) => {
            let why = if account.position() == NO_WATERMARK {
                "make no watermark"
            } else {
                "are no later than those before"
            };
            return format!(
                "the rows of {} {why}\n  check the column and the expression of its WATERMARK",
                account.name
            );
        }
        (Some(account), Some(quiet)) => {
            format!("{} has had no rows for {}", account.name, roughly(quiet))
        }
    };
    let is_behind = |other: &Table| other.group == own.group && other.greatest > own.watermark;
    let cure = match (own.timing.idle_timeout, own.timing.advance_after) {
        (None, _) if ledger.tables.iter().any(is_behind) => {
            "to go on without a silent partition, give its table 'scan.watermark.idle-timeout' = '30 s'".to_owned()
        }
        (Some(timeout), _) if ledger.tables.iter().any(is_behind) => format!(
            "it is left out once it has been caught up with and silent for {}",
            text::show_duration(timeout)
        ),
        (_, Some(after)) => format!(
            "by 'scan.watermark.advance-after', time moves on once the table has been silent for {}",
            text::show_duration(after)
        ),
        _ => "to let time move on with the clock, give the table 'scan.watermark.advance-after' = '30 s'".to_owned(),
    };
    format!("{what}\n  {cure}")
}
