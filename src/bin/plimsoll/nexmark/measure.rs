//! Runs one query at one worker count: the warm-up, the runs that count, and one for the checksum.

use std::fmt::Write;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use md5::{Digest, Md5};
use plimsoll::{Changes, Event, Job, Session};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::queries::{self, Query};
use super::{NexmarkArgs, machine};
use crate::failure::Failure;
use crate::screen::Screen;

/// The time between two reports of progress.
const FRAME: Duration = Duration::from_millis(125);

/// Latency is taken of about this many events a second, so that taking it costs next to nothing.
const PROBES_PER_SECOND: u64 = 1000;

/// A line from the process that measures.
#[derive(Serialize, Deserialize)]
pub enum News {
    /// From 0 to 1.
    Progress(f64),
    Done(Measured),
}

#[derive(Default, Serialize, Deserialize)]
pub struct Measured {
    /// These two have a figure for each run that counts, where the system gives one.
    pub seconds: Vec<f64>,
    pub cpu_seconds: Vec<f64>,
    pub peak_bytes: Option<u64>,
    /// Of all the runs that count.
    pub latency_millis: Vec<f64>,
    pub result: Option<Checksum>,
}

/// Of a final table. It is a sum, so neither the order of rows nor their history changes it.
#[derive(Default, Serialize, Deserialize)]
pub struct Checksum {
    pub rows: i64,
    pub sum: u64,
}

impl Checksum {
    fn add(&mut self, changes: &Changes) {
        let mut text = String::new();
        for change in changes.iter() {
            text.clear();
            _ = write!(text, "{}", change.row);
            let hash = (u128::from_be_bytes(Md5::digest(&text).into()) >> 64) as u64;
            let sign = if change.kind.adds() { 1 } else { -1 };
            self.rows += sign;
            self.sum = self.sum.wrapping_add(hash.wrapping_mul(sign as u64));
        }
    }
}

pub fn run(
    mut session: Session,
    query: &Query,
    args: &NexmarkArgs,
    screen: &Screen,
) -> Result<(), Failure> {
    let (events, rate, seed) = (args.events(), args.event_rate(), args.seed);
    // In a folder that was used before, a run would resume, or be refused as another query.
    let state = args.state.as_deref().map(new_folder_in).transpose()?;
    if let Some(folder) = &state {
        session.set_state_folder(folder.path());
    }
    queries::create_tables(&mut session)?;
    session.run(&format!(
        "ALTER TABLE events SET ('events.num' = '{events}', 'seed' = '{seed}',
           'first-event.rate' = '{rate}', 'next-event.rate' = '{rate}', 'rate.limited' = '{}')",
        args.rate.is_some()
    ))?;
    let sql = match args.rate {
        Some(rate) => with_probes(&mut session, query, rate)?,
        None => format!(
            "CREATE TABLE discarded WITH ('connector' = 'blackhole') AS\n{}",
            query.select()
        ),
    };

    let has_checksum = query.is_repeatable() && !args.no_checksum;
    let timed = args.repeats.get().saturating_add(args.warm_up.into());
    let mut runs = Runs { screen, done: 0, total: timed.saturating_add(has_checksum.into()) };
    let mut measured = Measured::default();
    for run in 0..timed {
        if run == usize::from(args.warm_up) {
            measured = Measured::default();
        }
        let (start, before) = (Instant::now(), machine::usage());
        let job = session.query(sql.as_str())?;
        runs.follow(job, |changes| read_probes(changes, &mut measured.latency_millis))?;
        measured.seconds.push(start.elapsed().as_secs_f64());
        if let Some((before, after)) = before.zip(machine::usage()) {
            measured.cpu_seconds.push(after.cpu_seconds - before.cpu_seconds);
            measured.peak_bytes = Some(after.peak_bytes);
        }
        session.run("DROP TABLE IF EXISTS discarded")?;
    }
    if has_checksum {
        session.run("ALTER TABLE events SET ('rate.limited' = 'false')")?;
        let checksum = measured.result.insert(Checksum::default());
        runs.follow(session.query(query.select())?, |changes| {
            checksum.add(changes);
            Ok(())
        })?;
    }
    tell(screen, &News::Done(measured))
}

fn new_folder_in(parent: &Path) -> Result<TempDir, Failure> {
    let folder =
        std::fs::create_dir_all(parent).and_then(|()| TempDir::with_prefix_in("nexmark-", parent));
    folder.map_err(Failure::io(format!("cannot make a folder in {}", parent.display())))
}

/// Adds to the result a row for a sample of the events, which says when each was due. Changes come
/// a whole round at a time, so that row arrives together with all the results that its event causes.
fn with_probes(session: &mut Session, query: &Query, rate: u64) -> Result<String, Failure> {
    let width = session.query(query.select())?.columns().map_or(0, <[_]>::len);
    Ok(format!(
        "SELECT CAST(NULL AS BIGINT) AS probe, * FROM (\n{}\n)
         UNION ALL SELECT event_due{} FROM events WHERE MOD(event_number, {}) = 0",
        query.select(),
        ", NULL".repeat(width),
        rate.div_ceil(PROBES_PER_SECOND),
    ))
}

fn read_probes(changes: &Changes, millis: &mut Vec<f64>) -> plimsoll::Result<()> {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as i64;
    for change in changes.iter() {
        let due: Option<i64> = change.row.get("probe")?;
        millis.extend(due.map(|due| (now - due) as f64 / 1e6));
    }
    Ok(())
}

struct Runs<'a> {
    screen: &'a Screen,
    done: usize,
    total: usize,
}

impl Runs<'_> {
    /// Returns once the job has ended and its state is freed.
    fn follow(
        &mut self,
        mut job: Job,
        mut take: impl FnMut(&Changes) -> plimsoll::Result<()>,
    ) -> Result<(), Failure> {
        let mut next_frame = Instant::now() + FRAME;
        loop {
            match job.next_event(Some(FRAME))? {
                Event::Changes(changes) => take(&changes)?,
                Event::Warning(warning) => self.screen.warning(&warning),
                Event::Finished => break,
                _ => {}
            }
            if Instant::now() >= next_frame {
                next_frame = Instant::now() + FRAME;
                let share =
                    job.progress().map_or(0.0, |(read, all)| read as f64 / all.max(1) as f64);
                tell(self.screen, &News::Progress((self.done as f64 + share) / self.total as f64))?;
            }
        }
        self.done += 1;
        Ok(())
    }
}

fn tell(screen: &Screen, news: &News) -> Result<(), Failure> {
    screen.print(&format!("{}\n", serde_json::json!(news)))
}
