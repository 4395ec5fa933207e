//! MATCH_RECOGNIZE takes linear time: ten times the rows may take at most 12 times as long.
//!
//! `cargo bench --bench pattern_scaling [-- SCALE]`, where 1 is 200,000 against 2,000,000 rows.

use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::time::Instant;

use plimsoll::Result;
use plimsoll::internals::{Cell, Rig};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const BOUND: f64 = 12.0;
const RUNS: usize = 5;

struct Case {
    pattern: &'static str,
    define: &'static str,
    /// The value in a row, given its number and how many there are.
    value: fn(i64, i64) -> i64,
    matches: usize,
}

/// All rows have one key, so runs and matches grow with the input.
const CASES: [Case; 3] = [
    Case {
        pattern: "(A | B)* C",
        define: "A AS v <> 1, B AS v <> 2, C AS v < 0",
        value: |row, _| row % 3,
        matches: 0,
    },
    Case { pattern: "(A+)+ B", define: "A AS v > 0, B AS v < 0", value: |_, _| 1, matches: 0 },
    Case {
        pattern: "A+ B",
        define: "A AS v > 0, B AS v = 0",
        value: |row, rows| (row + 1) % (rows / 4),
        matches: 4,
    },
];

fn seconds(case: &Case, rows: i64) -> Result<f64> {
    let mut rig = Rig::default();
    rig.session.set_workers(NonZeroUsize::MIN);
    let input =
        rig.table("t", "v BIGINT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts", false, 1)?.remove(0);
    input.send((0..rows).map(|row| (vec![Cell::Int((case.value)(row, rows)), Cell::Int(row)], 1)));
    input.end();
    let start = Instant::now();
    rig.run(&format!(
        "SELECT * FROM t MATCH_RECOGNIZE (
           ORDER BY ts MEASURES SUM(A.v) AS total AFTER MATCH SKIP PAST LAST ROW
           PATTERN ({}) DEFINE {})",
        case.pattern, case.define
    ))?;
    let matches: usize = rig.settle()?.iter().map(|changes| changes.iter().count()).sum();
    assert!(rig.is_finished && matches == case.matches, "{matches} matches of {}", case.pattern);
    Ok(start.elapsed().as_secs_f64())
}

fn main() -> Result<ExitCode> {
    let scale = std::env::args().skip(1).find_map(|arg| arg.parse().ok()).unwrap_or(1.0);
    let few = ((50_000.0 * scale) as i64).max(2) * 4;
    println!("{:<12} {few:>9} rows {:>9} rows   ratio", "pattern", few * 10);
    let mut is_linear = true;
    for case in &CASES {
        // In turns, so that a busy spell on the machine slows both sizes.
        let (mut small, mut large) = (f64::MAX, f64::MAX);
        for _ in 0..RUNS {
            small = small.min(seconds(case, few)?);
            large = large.min(seconds(case, few * 10)?);
        }
        println!("{:<12} {small:>12.3} s {large:>12.3} s {:>7.1}", case.pattern, large / small);
        is_linear &= large <= small * BOUND;
    }
    if !is_linear {
        eprintln!("a ratio is above {BOUND}");
    }
    Ok(if is_linear { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
