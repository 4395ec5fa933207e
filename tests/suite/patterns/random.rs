//! Random clauses on random rows, against the [`backtrack`] matcher.
//!
//! `PLIMSOLL_SEEDS` multiplies the number of seeds.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use fastrand::Rng;

use super::backtrack::{self, ResultRow, Stop};
use super::clause::{Clause, Output};
use super::{Row, Table, interval};

/// How far the watermark is behind. No row is as far behind, so none is late.
const DELAY: i64 = 4;
/// Epochs are what a case costs, so many keys share them.
const KEYS: i64 = 24;
const WINDOW: i64 = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    EventTime,
    ProcessingTime,
    Batch,
    /// Counts the matches in windows of their MATCH_ROWTIME().
    Tumble,
}

#[test]
fn matches_in_event_time() {
    check_seeds(Mode::EventTime, 120);
}

#[test]
fn matches_in_processing_time() {
    check_seeds(Mode::ProcessingTime, 20);
}

#[test]
fn matches_in_batch_mode() {
    check_seeds(Mode::Batch, 60);
}

#[test]
fn no_match_is_late_for_a_window_after_the_pattern() {
    check_seeds(Mode::Tumble, 60);
}

fn check_seeds(mode: Mode, count: u64) {
    let count = count * std::env::var("PLIMSOLL_SEEDS").map_or(1, |factor| factor.parse().unwrap());
    let judged = (0..count).filter(|&seed| check(mode, seed)).count() as u64;
    assert!(judged > count * 2 / 3, "only {judged} of {count} cases could be judged");
}

/// By key and time. Each key has its own liking for repeated values.
fn random_rows(rng: &mut Rng) -> Vec<Row> {
    let mut rows = Vec::new();
    for key in 0..[2, KEYS, KEYS][rng.usize(..3)] {
        let (mut time, mut value, change) = (rng.i64(1..10), Some(0), rng.u8(1..4));
        for _ in 0..rng.usize(1..25) {
            time += [0, 1, 1, 1, 1, 1, 2, 2, 3, 7][rng.usize(..10)];
            if rng.u8(..change) == 0 {
                value = (rng.u8(..15) > 0).then(|| rng.i64(0..4));
            }
            rows.push(Row { id: rows.len() as i64, key, value, time });
        }
    }
    rows
}

fn query(mode: Mode, clause: &Clause) -> String {
    let time = if mode == Mode::ProcessingTime { "pt" } else { "ts" };
    let id = if matches!(clause.output, Output::OneRow | Output::Timeouts) { "" } else { "id, " };
    let measures: String = (0..clause.measures.len()).map(|n| format!(", m{n}")).collect();
    let matches =
        format!("SELECT k, {id}t{measures} FROM t MATCH_RECOGNIZE (\n{})", clause.sql(time));
    match mode {
        Mode::Batch => format!("SET 'execution.runtime-mode' = 'batch'; {matches}"),
        Mode::Tumble => format!(
            "CREATE VIEW m AS {matches};
             SELECT k, window_start, COUNT(*) FROM TUMBLE(TABLE m, DESCRIPTOR(t), {})
             GROUP BY k, window_start, window_end",
            interval(WINDOW)
        ),
        _ => matches,
    }
}

fn expected_texts(mode: Mode, results: Vec<ResultRow>) -> Vec<String> {
    if mode != Mode::Tumble {
        return results.into_iter().map(|row| row.text).collect();
    }
    let mut counts = BTreeMap::new();
    for row in results {
        *counts.entry((row.key, row.time.unwrap() / WINDOW * WINDOW)).or_insert(0) += 1;
    }
    counts.iter().map(|((key, start), count)| format!("{key} {start} {count}")).collect()
}

/// False if the case is of no use.
fn check(mode: Mode, seed: u64) -> bool {
    let rng = &mut Rng::with_seed(seed * 4 + mode as u64);
    let (clause, drawn) = (Clause::random(rng), random_rows(rng));
    // An unmatched row has no MATCH_ROWTIME(), which is then no time attribute.
    if mode == Mode::Tumble && clause.output == Output::Unmatched {
        return false;
    }
    // One bad skip would hide the results of all keys, so most cases leave such keys out.
    let (mut rows, mut results, mut fails, may_fail) =
        (Vec::<Row>::new(), Vec::new(), false, rng.u8(..4) == 0);
    for of_key in drawn.chunk_by(|a, b| a.key == b.key) {
        match backtrack::results(&clause, of_key) {
            Ok(more) => results.extend(more),
            Err(Stop::BadSkip) if may_fail => fails = true,
            Err(_) => continue,
        }
        rows.extend(of_key);
    }
    if rows.is_empty() {
        return false;
    }
    let expected = (!fails).then(|| sorted(expected_texts(mode, results)));
    let sql = query(mode, &clause);
    let (workers, batch_size) = (rng.usize(1..=3), part_of(&rows, rng));
    let shown = rows.iter().map(|it| format!("\n{} {} {:?} {}", it.id, it.key, it.value, it.time));
    let case = format!(
        "{mode:?}, seed {seed}, {workers} workers, batches of {batch_size}\n{sql}\nid k v ts{}",
        String::from_iter(shown)
    );

    let mut table = Table::new(DELAY);
    table.rig.session.set_workers(NonZeroUsize::new(workers).unwrap());
    table.rig.session.set_batch_size(NonZeroUsize::new(batch_size).unwrap());
    table.rig.session.set("plimsoll.pattern.max-open-runs", "1000000").unwrap();
    table.rig.spill_always(seed.is_multiple_of(3));
    let disorder = if mode == Mode::ProcessingTime { 1 } else { DELAY };
    rows.sort_by_cached_key(|row| row.time + rng.i64(0..disorder));
    // Only NEXT and `$` can keep a match waiting once its WITHIN has run out.
    let is_prompt = clause.within.is_some() && !sql.contains("NEXT(") && !sql.contains('$');
    match (run(&mut table, mode, &sql, &rows, is_prompt, rng), expected) {
        (Ok(actual), Some(expected)) => {
            let actual = sorted(actual);
            let only = |these: &[String], those: &[String]| -> Vec<String> {
                these.iter().filter(|row| !those.contains(row)).cloned().collect()
            };
            let (missing, extra) = (only(&expected, &actual), only(&actual, &expected));
            assert!(actual == expected, "{case}\nmissing: {missing:?}\nextra: {extra:?}");
            assert!(table.rig.warnings.is_empty(), "{case}\n{:?}", table.rig.warnings);
        }
        (Err(error), None) if error.message().starts_with("AFTER MATCH SKIP TO") => {}
        (Err(error), _) => panic!("{case}\n{error}"),
        (Ok(_), None) => panic!("{case}\nAFTER MATCH SKIP should have failed"),
    }
    true
}

/// With `is_prompt` the input of a stream never ends: time alone has to bring out every result.
fn run(
    table: &mut Table,
    mode: Mode,
    sql: &str,
    rows: &[Row],
    is_prompt: bool,
    rng: &mut Rng,
) -> plimsoll::Result<Vec<String>> {
    const MUCH_LATER: i64 = 900;
    if mode == Mode::Batch {
        table.send(rows);
        table.end().rig.run(sql)?;
        return table.results();
    }
    table.rig.run(sql)?;
    let mut results = Vec::new();
    let steps: Vec<_> = match mode {
        Mode::ProcessingTime => rows.chunk_by(|a, b| a.time == b.time).collect(),
        _ => rows.chunks(part_of(rows, rng)).collect(),
    };
    for step in steps {
        table.rig.set_clock(step[0].time);
        table.send(step);
        results.extend(table.results()?);
    }
    match mode {
        _ if !is_prompt || rng.u8(..3) == 0 => _ = table.end(),
        Mode::ProcessingTime => table.rig.set_clock(MUCH_LATER),
        // This row itself stays behind the watermark.
        _ => _ = table.add(KEYS, [(0, MUCH_LATER)]),
    }
    results.extend(table.results()?);
    Ok(results)
}

/// How many of the rows to take at a time.
fn part_of(rows: &[Row], rng: &mut Rng) -> usize {
    rows.len().div_ceil([1, 3, 8, 25][rng.usize(..4)])
}

fn sorted(mut rows: Vec<String>) -> Vec<String> {
    rows.sort();
    rows
}
