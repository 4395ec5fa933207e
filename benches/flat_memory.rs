//! Time bounds state: with keys that never repeat, ten times the rows take no more memory.
//!
//! It runs the binary on CSV files of 1 and of 10 million rows, into a blackhole, and compares the
//! peaks of resident memory. `cargo bench --bench flat_memory -- 0.1` takes a tenth of the rows.

use std::error::Error;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::{Command, ExitCode};
use std::thread;
use std::time::Duration;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const ROWS: [f64; 2] = [1e6, 1e7];
const BOUND: f64 = 1.3;

const GROUPS: &str = "GROUP BY id, window_start, window_end";

/// Each gives two BIGINT columns.
fn queries() -> [(&'static str, String); 7] {
    let second = "INTERVAL '1' SECOND";
    let tumble = |table: &str| format!("TUMBLE(TABLE {table}, DESCRIPTOR(ts), {second})");
    let sums = |windows: String| format!("SELECT id, SUM(amount) FROM {windows} {GROUPS}");
    [
        ("TUMBLE", sums(tumble("a"))),
        ("HOP", sums(format!("HOP(TABLE a, DESCRIPTOR(ts), {second}, INTERVAL '3' SECOND)"))),
        ("SESSION", sums(format!("SESSION(TABLE a PARTITION BY id, DESCRIPTOR(ts), {second})"))),
        (
            "interval join",
            format!(
                "SELECT a.id, b.amount FROM a LEFT JOIN b
                 ON a.id = b.id AND b.ts BETWEEN a.ts - {second} AND a.ts + {second}"
            ),
        ),
        (
            "window join",
            format!(
                "SELECT x.id, y.amount FROM (SELECT * FROM {}) x JOIN (SELECT * FROM {}) y
                 ON x.id = y.id AND x.window_start = y.window_start AND x.window_end = y.window_end",
                tumble("a"),
                tumble("b")
            ),
        ),
        (
            "RANGE frame",
            format!(
                "SELECT id, SUM(amount) OVER (PARTITION BY id ORDER BY ts RANGE {second} PRECEDING) FROM a"
            ),
        ),
        (
            "MATCH_RECOGNIZE",
            format!(
                "SELECT id, rise FROM a MATCH_RECOGNIZE (
                   PARTITION BY id ORDER BY ts MEASURES Y.amount - X.amount AS rise
                   PATTERN (X Y) WITHIN {second} DEFINE Y AS Y.amount > X.amount)"
            ),
        ),
    ]
}

/// A row for each millisecond, up to half a second out of order, each with a key of its own.
fn generate(path: &Path, rows: u64) -> Result<()> {
    let (mut file, mut rng) = (BufWriter::new(File::create(path)?), fastrand::Rng::with_seed(1));
    for id in 0..rows {
        writeln!(file, "{id},{},{}", rng.u32(..1000), 1_700_000_000_000 + id + rng.u64(..500))?;
    }
    Ok(file.flush()?)
}

/// The peak in megabytes. The kernel keeps the high-water mark, but only while the process lives.
fn peak(folder: &Path, file: &str, query: &str) -> Result<f64> {
    let table = |name| {
        format!(
            "CREATE TABLE {name} (id BIGINT, amount BIGINT, millis BIGINT,
               ts AS TO_TIMESTAMP_LTZ(millis, 3), WATERMARK FOR ts AS ts - INTERVAL '1' SECOND)
             WITH ('connector' = 'filesystem', 'path' = '{file}', 'format' = 'csv');"
        )
    };
    let sink = "CREATE TABLE sink (id BIGINT, n BIGINT) WITH ('connector' = 'blackhole');";
    let sql = format!("{} {} {sink} INSERT INTO sink {query}", table("a"), table("b"));
    let mut child = Command::new(env!("CARGO_BIN_EXE_plimsoll"))
        .args(["run", "--quiet", "--workers", "2", "-e", &sql])
        .current_dir(folder)
        .env("TZ", "UTC")
        .spawn()?;
    let mut kilobytes = None;
    let status = loop {
        kilobytes = high_water_mark(child.id()).or(kilobytes);
        match child.try_wait()? {
            Some(status) => break status,
            None => thread::sleep(Duration::from_millis(1)),
        }
    };
    if !status.success() {
        return Err(format!("{status} from {query}").into());
    }
    Ok(kilobytes.ok_or("this benchmark needs the /proc of Linux")? / 1024.0)
}

fn high_water_mark(process: u32) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse().ok()
}

fn main() -> Result<ExitCode> {
    let scale: f64 = std::env::args().skip(1).find_map(|arg| arg.parse().ok()).unwrap_or(1.0);
    let (folder, [few, many]) = (tempfile::tempdir()?, ROWS.map(|rows| (rows * scale) as u64));
    generate(&folder.path().join("few.csv"), few)?;
    generate(&folder.path().join("many.csv"), many)?;

    println!(
        "{:<16} {:>16} {:>16} {:>6}",
        "peak MB",
        format!("{few} rows"),
        format!("{many} rows"),
        "ratio"
    );
    let mut is_flat = true;
    for (name, query) in queries() {
        let small = peak(folder.path(), "few.csv", &query)?;
        let large = peak(folder.path(), "many.csv", &query)?;
        println!("{name:<16} {small:>16.1} {large:>16.1} {:>6.2}", large / small);
        is_flat &= large / small <= BOUND;
    }
    println!("the bound of {BOUND} is {}", if is_flat { "met" } else { "missed" });
    Ok(if is_flat { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
