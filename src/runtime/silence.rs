//! Says why nothing comes out, when results wait for a time that is slow to come.

use std::collections::HashSet;
use std::time::Duration;

use super::Job;
use super::accounts::Accounts;
use super::event_time::watermark_of;
use super::ledger::Ledger;
use super::report::{describe, show_millis, show_time};
use super::watermarks::Table;
use crate::connectors::Remark;
use crate::dataflow::END;
use crate::plan::{Domain, Plan, post_order};
use crate::sync::lock;
use crate::types::{NO_WATERMARK, duration};

/// For how many milliseconds results are held before that is explained.
pub(super) const PATIENCE: i64 = 5000;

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
    /// Present while it holds results.
    wait: Option<Wait>,
}

/// Times are those of the clock.
struct Wait {
    since: i64,
    /// The first watermark that the operator had in this wait, and when.
    first: Option<(i64, i64)>,
    /// Its watermark now, and since when that has stood.
    watermark: Option<i64>,
    standing_since: i64,
}

impl Wait {
    fn new(now: i64) -> Wait {
        Wait { since: now, first: None, watermark: None, standing_since: now }
    }

    fn observe(&mut self, watermark: Option<i64>, now: i64) {
        if self.watermark != watermark {
            (self.watermark, self.standing_since) = (watermark, now);
        }
        self.first = self.first.or(watermark.map(|watermark| (watermark, now)));
    }

    fn has_moved(&self) -> bool {
        self.first.is_some_and(|(first, _)| Some(first) < self.watermark)
    }

    /// The watermark, and how long it takes to reach `awaited` at its pace so far.
    fn forecast(&self, awaited: i64, now: i64) -> Option<(i64, i64)> {
        let (watermark, (first, then)) = self.watermark.zip(self.first)?;
        let pace = (watermark as f64 - first as f64) / (now - then).max(1) as f64;
        Some((watermark, ((awaited as f64 - watermark as f64) / pace) as i64))
    }
}

impl Silence {
    pub fn new(job: &Job) -> Silence {
        let nodes = job
            .shared
            .plan
            .nodes()
            .into_iter()
            .filter(|node| node.op.domain().is_some() && job.gathering.is_none());
        let watch = |node: Plan| {
            let is_live = post_order([&node]).iter().any(|it| !it.bounded);
            Watch { node, is_live, wait: None }
        };
        Silence { watches: nodes.map(watch).collect(), blamed: HashSet::new(), has_foretold: false }
    }

    /// What there is to say now, and how soon to look again.
    pub fn look(&mut self, job: &Job) -> (Vec<Remark>, Option<Duration>) {
        let now = (job.feed.options.clock)();
        let (mut remarks, mut next, mut stuck) = (Vec::new(), None, HashSet::new());
        // Whether patience has run out. If not, the next look is when it does.
        let mut is_past = |since: i64| {
            let left = Some(since + PATIENCE - now).filter(|&left| left > 0);
            next = next.into_iter().chain(left).min();
            left.is_none()
        };
        for Watch { node, is_live, wait } in &mut self.watches {
            let reading = job.shared.meters[&node.id()].read();
            let Some(awaited) = reading.awaited else {
                *wait = None;
                continue;
            };
            let wait = wait.get_or_insert_with(|| Wait::new(now));
            wait.observe(reading.watermark, now);
            let by_clock = node.op.domain() == Some(Domain::Processing);
            let ledger = job.feed.ledger();
            let slowest = slowest_table(job, &ledger, node);
            let show = |millis| match slowest {
                Some(table) if !by_clock => show_time(job, &job.feed.scans[table], millis),
                _ => show_millis(job, millis, by_clock),
            };

            let is_stuck = !by_clock && *is_live && is_past(wait.standing_since);
            if let Some(table) = slowest
                && is_stuck
            {
                stuck.insert(node.id());
                let laggard = laggard(&ledger.tables[table], &ledger.partitions);
                let has_read = laggard.is_some_and(|it| ledger.partitions[it].last_read.is_some());
                if self.blamed.insert((table, laggard, has_read)) {
                    let stands = match wait.watermark {
                        Some(watermark) => format!("the watermark stands at {}", show(watermark)),
                        None => "there is no watermark yet".to_owned(),
                    };
                    let Diagnosis { cause, cure } = diagnose(&ledger, table, laggard, now, 1000);
                    remarks.push(Remark::Warning(format!(
                        "{} holds results, and {stands}\n  the next result needs a watermark of {}\n  {cause}\n  {cure}",
                        describe(node),
                        show(awaited),
                    )));
                }
            }

            // A watermark that has not moved since the wait began will be explained as stuck.
            let is_moving = by_clock || *is_live && !is_stuck && wait.has_moved();
            if is_moving && !self.has_foretold && reading.rows_out == 0 && is_past(wait.since) {
                let (left, by) = match wait.forecast(awaited, now) {
                    Some((watermark, left)) if !by_clock => {
                        (left, format!("when the watermark, now at {}, reaches", show(watermark)))
                    }
                    _ => (awaited - now, "by the clock, at".to_owned()),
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
        *lock(&job.stuck) = stuck;
        (remarks, next.map(|millis| Duration::from_millis(millis as u64)))
    }
}

fn roughly(millis: i64) -> String {
    let unit = [3_600_000, 60_000].into_iter().find(|unit| millis >= 3 * unit).unwrap_or(1000);
    duration::show((millis / unit).max(1) * unit)
}

/// The table under `node` whose watermark is the least.
pub(super) fn slowest_table(job: &Job, ledger: &Ledger, node: &Plan) -> Option<usize> {
    let below = post_order([node]);
    let feeds = |table: &usize| {
        let scan = &job.feed.scans[*table];
        watermark_of(scan).is_some() && below.iter().any(|it| it.id() == scan.id())
    };
    let tables =
        (0..ledger.tables.len()).filter(feeds).filter(|&it| ledger.tables[it].watermark != END);
    // An idle table has been taken along by the others, and holds nothing back.
    tables.min_by_key(|&table| (ledger.tables[table].watermark, ledger.tables[table].is_idle))
}

pub(super) fn laggard(table: &Table, accounts: &Accounts) -> Option<usize> {
    table.open.iter().copied().min_by_key(|&it| (accounts[it].is_idle, accounts[it].position()))
}

/// What holds a table's watermark back, and the option that would help.
pub(super) struct Diagnosis {
    pub cause: String,
    pub cure: String,
}

/// A partition counts as silent once it has had no rows for `silence` milliseconds.
pub(super) fn diagnose(
    ledger: &Ledger,
    table: usize,
    laggard: Option<usize>,
    now: i64,
    silence: i64,
) -> Diagnosis {
    let (own, account) = (&ledger.tables[table], laggard.map(|it| &ledger.partitions[it]));
    let quiet = account.and_then(|it| it.last_read).map(|last| now - last);
    let cause = match (account, quiet) {
        (None, _) => "no new file or partition has come".to_owned(),
        (Some(account), None) => format!("{} has had no rows", account.name),
        (Some(account), Some(quiet)) if quiet < silence => {
            let why = if account.position() == NO_WATERMARK {
                "make no watermark"
            } else {
                "are no later than those before"
            };
            return Diagnosis {
                cause: format!("the rows of {} {why}", account.name),
                cure: "check the column and the expression of its WATERMARK".to_owned(),
            };
        }
        (Some(account), Some(quiet)) => {
            format!("{} has had no rows for {}", account.name, roughly(quiet))
        }
    };
    let is_ahead = |other: &Table| other.group == own.group && other.greatest > own.watermark;
    let cure = match (own.timing.idle_timeout, own.timing.advance_after) {
        (None, _) if ledger.tables.iter().any(is_ahead) => {
            "to go on without a silent partition, give its table 'scan.watermark.idle-timeout' = '30 s'".to_owned()
        }
        (Some(timeout), _) if ledger.tables.iter().any(is_ahead) => format!(
            "it is left out once it has been caught up with and silent for {}",
            duration::show(timeout)
        ),
        (_, Some(after)) => format!(
            "by 'scan.watermark.advance-after', time moves on once the table has been silent for {}",
            duration::show(after)
        ),
        _ => "to let time move on with the clock, give the table 'scan.watermark.advance-after' = '30 s'".to_owned(),
    };
    Diagnosis { cause, cure }
}
