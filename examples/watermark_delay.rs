//! An experiment: the longer a watermark waits, the fewer rows are late, and the later each result comes.
//!
//! Rows arrive after a random delay. Time is simulated in steps, so the run needs no sleep and is the same every time.
//! `watermark_delay.ipynb` does the same in Python, with a plot.

use plimsoll::{Result, Session};

/// All times are in milliseconds.
const DURATION: i64 = 60_000;
const ROWS_APART: i64 = 10;
const MEAN_DELAY: f64 = 500.0;
const STEP: i64 = 100;

struct Reading {
    time: i64,
    arrival: i64,
}

struct Outcome {
    late_rows: u64,
    /// From the end of a window to the step that gives its result.
    mean_latency: i64,
}

/// In the order of their arrival, with delays that are exponentially distributed.
fn readings() -> Vec<Reading> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut readings = Vec::new();
    for time in (0..DURATION).step_by(ROWS_APART as usize) {
        let delay = -MEAN_DELAY * (1.0 - random.f64()).ln();
        readings.push(Reading { time, arrival: time + delay as i64 });
    }
    readings.sort_by_key(|reading| reading.arrival);
    readings
}

fn run(readings: &[Reading], watermark_delay: i64) -> Result<Outcome> {
    let mut session = Session::new();
    let seconds = watermark_delay as f64 / 1000.0;
    let columns = format!("ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '{seconds}' SECOND");
    let mut input = session.create_input("readings", &columns)?;
    let mut job = session.query(
        "SELECT window_end, COUNT(*) FROM TUMBLE(TABLE readings, DESCRIPTOR(ts), INTERVAL '1' SECOND)
         GROUP BY window_start, window_end",
    )?;

    let (mut waiting, mut latencies) = (readings.iter().peekable(), Vec::new());
    for now in (0..DURATION).step_by(STEP as usize) {
        while let Some(reading) = waiting.next_if(|reading| reading.arrival <= now) {
            input.insert(reading.time)?;
        }
        for change in job.step()? {
            latencies.push(now - change.row.get::<i64>("window_end")?);
        }
    }
    let mean_latency = latencies.iter().sum::<i64>() / latencies.len() as i64;
    Ok(Outcome { late_rows: job.status().late_rows, mean_latency })
}

fn main() -> Result<()> {
    let readings = readings();
    println!("watermark delay, ms   late rows   mean latency, ms");
    for delay in [0, 250, 500, 1000, 2000, 4000] {
        let Outcome { late_rows, mean_latency } = run(&readings, delay)?;
        println!("{delay:>19}   {late_rows:>9}   {mean_latency:>16}");
    }
    Ok(())
}
