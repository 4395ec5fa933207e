//! SIGKILL at random moments.

use std::fs;
use std::time::Duration;

use crate::harness::{Folder, SPILLED, eventually, file_sink};

pub const RESULT: &str = "query STRING, a BIGINT, b BIGINT";
pub const DURABLE: &str = "--quiet --state state --set execution.checkpointing.interval=30ms";

/// The table `t`, of 40,000 rows that come at `RATE`.
pub const SOURCE: &str =
    "CREATE TABLE t (n BIGINT, k AS n * n % 97, ts AS TO_TIMESTAMP_LTZ(n * 10, 3), WATERMARK FOR ts AS ts)
     WITH ('connector' = 'datagen', 'rows-per-second' = 'RATE',
           'fields.n.kind' = 'sequence', 'fields.n.start' = '1', 'fields.n.end' = '40000');";

/// Fills `out`, which has the columns [`RESULT`], from rows that come at `rate`.
pub fn job(rate: u32, out: &str) -> String {
    let source = SOURCE.replace("RATE", &rate.to_string());
    format!(
        "{source} {out}
         INSERT INTO `out`
         SELECT 'copy', n, k FROM t WHERE n % 3 = 0
         UNION ALL SELECT 'window', k, SUM(n) FROM TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '30' SECOND) GROUP BY k, window_start, window_end
         UNION ALL SELECT 'join', a.n, b.n FROM t AS a JOIN t AS b ON a.n * 20 = b.n
         UNION ALL SELECT 'first', n % 9000, n FROM (
           SELECT n, ROW_NUMBER() OVER (PARTITION BY n % 9000 ORDER BY ts) AS place FROM t) WHERE place = 1
         UNION ALL SELECT 'session', n % 50, COUNT(*) FROM t WHERE n % 700 < 300 GROUP BY n % 50, SESSION(ts, INTERVAL '2' SECOND)"
    )
}

pub const FAST: u32 = 10_000_000;

pub fn undisturbed() -> Vec<String> {
    let folder = Folder::new();
    folder.run("--quiet", &job(FAST, &file_sink(RESULT))).output();
    assert!(folder.published().len() > 15_000);
    folder.published()
}

/// Waits until a checkpoint has been committed, or the job has no more to take.
pub fn next_checkpoint(folder: &Folder) {
    let number = || {
        fs::read_to_string(folder.path().join("state/job-1/committed"))
            .ok()
            .filter(|it| !it.is_empty())
    };
    let before = number();
    eventually(|| number().is_some_and(|number| Some(number) != before));
}

/// Kills a job 30 times, some while it starts and recovers and some after it has got further, and then
/// lets it finish. `job` gives its SQL for a rate. `disturb` is called in each round, while the job runs.
pub fn kill_while(folder: &Folder, job: &dyn Fn(u32) -> String, disturb: &dyn Fn(usize)) {
    let mut random = fastrand::Rng::new();
    for round in 0..30 {
        // The slow rounds leave the job rows to write for as long as a disturbance lasts.
        let rate = if round % 6 == 1 { 100 } else { 1500 };
        let spills = if round % 5 < 2 { SPILLED } else { "" };
        let process =
            folder.start(&format!("{DURABLE} {spills} --workers {}", 1 + round % 4), &job(rate));
        if round % 3 != 2 {
            next_checkpoint(folder);
            disturb(round);
            next_checkpoint(folder);
        }
        std::thread::sleep(Duration::from_millis(random.u64(..120)));
        drop(process);
    }
    folder.run("--state state --workers 3", &job(FAST)).says(0, &["resuming"]);
}

/// `PLIMSOLL_SEEDS` repeats it.
#[test]
fn the_published_files_are_those_of_an_undisturbed_run() {
    let wanted = undisturbed();
    for _ in 0..std::env::var("PLIMSOLL_SEEDS").map_or(1, |seeds| seeds.parse().unwrap()) {
        let folder = Folder::new();
        kill_while(&folder, &|rate| job(rate, &file_sink(RESULT)), &|_| ());
        assert!(folder.published() == wanted);
    }
}
