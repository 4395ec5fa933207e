//! A disk that fills up at random places, between and during SIGKILLs at random moments.
//!
//! A limit on the size of files stands in for the disk. With SIGXFSZ ignored, a write that crosses it is
//! cut short, and the next one fails.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use fastrand::Rng;

use super::crashes::{self, DURABLE, FAST, RESULT, next_checkpoint};
use crate::harness::{Folder, Process, file_sink};

const SLOW: u32 = 1500;
const WIDE: &str = "n BIGINT, padding STRING";

/// More than the state of [`wide_job`] takes, and less than one of its wide rows.
const SOME_ROOM: std::ops::Range<u64> = 20_000..60_000;

/// Fills `out`, which has the columns [`WIDE`]. It has little state, and every 500th row is wide.
fn wide_job(rate: u32, out: &str) -> String {
    format!(
        "CREATE TABLE t (n BIGINT, k AS n % 7, ts AS TO_TIMESTAMP_LTZ(n * 10, 3), WATERMARK FOR ts AS ts)
         WITH ('connector' = 'datagen', 'rows-per-second' = '{rate}',
               'fields.n.kind' = 'sequence', 'fields.n.start' = '1', 'fields.n.end' = '40000');
         {out}
         INSERT INTO `out`
         SELECT n, REPEAT('x', IF(n % 500 = 0, 70000, 1)) FROM t
         UNION ALL SELECT SUM(n), 'window' FROM TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '3' SECOND) GROUP BY k, window_start, window_end"
    )
}

/// Starts a job that appends its standard output to `printed`, and whose files cannot outgrow `bytes`.
fn start(folder: &Folder, workers: u64, bytes: Option<u64>, sql: &str) -> Process {
    let blocks = bytes.map_or("unlimited".to_owned(), |bytes| bytes.div_ceil(512).to_string());
    let script = format!("trap '' XFSZ; ulimit -f {blocks}; exec \"$0\" \"$@\"");
    let printed = File::options().create(true).append(true).open(folder.path().join("printed"));
    let mut shell = Command::new("sh");
    shell.current_dir(folder.path()).env("TZ", "UTC");
    shell.stdout(printed.unwrap()).stderr(Stdio::piped());
    shell.args(["-c", &script, env!("CARGO_BIN_EXE_plimsoll"), "run", "-e", sql]);
    Process::start(shell.args(DURABLE.split(' ')).args(["--workers", &workers.to_string()]))
}

/// Runs a job again and again, and then to its end. It is killed after it has got further, fails at the
/// limit that `choose_limit` gives for its number of workers, or is killed on its way there. Gives the
/// errors of the failed runs.
fn disturb(
    folder: &Folder,
    job: impl Fn(u32) -> String,
    choose_limit: impl Fn(&mut Rng, u64) -> u64,
) -> String {
    let (mut random, mut errors) = (Rng::with_seed(15), String::new());
    for round in 0..15 {
        let workers = random.u64(1..=4);
        let limit = (round % 3 != 0).then(|| choose_limit(&mut random, workers));
        let process = start(folder, workers, limit, &job(SLOW));
        match round % 3 {
            0 => next_checkpoint(folder),
            1 => {
                errors += &process.wait().says(1, &["File too large"]).stderr;
                continue;
            }
            _ => {}
        }
        std::thread::sleep(Duration::from_millis(random.u64(..200)));
    }
    start(folder, 3, None, &job(FAST)).wait().says(0, &[]);
    errors
}

fn size(path: &Path) -> u64 {
    fs::metadata(path).map_or(0, |file| file.len())
}

#[test]
fn under_the_file_sink() {
    let (folder, undisturbed) = (Folder::new(), Folder::new());
    let job = |rate| wide_job(rate, &file_sink(WIDE));
    let errors = disturb(&folder, job, |random, _| random.u64(SOME_ROOM));
    assert_eq!(errors.matches("cannot write out/.part-").count(), 5, "{errors}");
    undisturbed.run("--quiet", &job(FAST)).output();
    assert!(undisturbed.published().len() > 40_000);
    assert!(folder.published() == undisturbed.published());
}

#[test]
fn under_the_state_folder() {
    let folder = Folder::new();
    let job = |rate| crashes::job(rate, &file_sink(RESULT));
    // A checkpoint of the slow job writes files of a few kilobytes, and a merge larger ones.
    let errors = disturb(&folder, job, |random, _| random.u64(512..2048));
    assert!(errors.contains("state/job-1/unfinished-"), "{errors}");
    assert!(folder.published() == crashes::undisturbed());
}

/// Standard output gets each row at least once, so the rows are compared as sets.
#[test]
fn under_standard_output() {
    let folder = Folder::new();
    let printed = folder.path().join("printed");
    let out = format!("CREATE TABLE `out` ({WIDE}) WITH ('connector' = 'print');");
    let job = |rate| wide_job(rate, &out);
    let errors = disturb(&folder, job, |random, _| size(&printed) + random.u64(SOME_ROOM));
    assert_eq!(errors.matches("cannot write the results").count(), 5, "{errors}");

    let undisturbed = Folder::new().run("--quiet", &job(FAST)).output();
    let wanted: BTreeSet<_> = undisturbed.lines().collect();
    assert!(wanted.len() > 40_000);
    let printed = fs::read_to_string(printed).unwrap();
    // A SIGKILL in the middle of a write leaves the start of a line.
    let (whole, cut): (Vec<_>, Vec<_>) = printed.lines().partition(|line| line.ends_with(']'));
    assert!(cut.iter().all(|start| wanted.iter().any(|line| line.starts_with(start))));
    assert!(BTreeSet::from_iter(whole) == wanted);
}
