//! On disordered input, every operator gives the results and the late rows of [`super::naive`],
//! whatever the workers, the batch size and the way in which partitions interleave.

use std::collections::{BTreeSet, VecDeque};

use fastrand::Rng;
use plimsoll::internals::Cell;
use regex::Regex;

use super::naive::*;
use super::{is_ordered, net, rig, seeds, settle, word};

/// The rows of the tables `t` and `u`, partition after partition.
struct World {
    t: Vec<Row>,
    u: Vec<Row>,
    in_order: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Input {
    InsertOnly,
    Updating,
    /// Insert-only, for a query whose result depends on the order of arrival.
    OnePartition,
}
use Input::*;

/// Times are dense, so that rows often fall on a bound, on a watermark, or on each other. Only rows
/// of one partition share a time, since ties between partitions go by arrival.
fn generate(rng: &mut Rng, table: char, partitions: usize, delay: i64, input: Input) -> Vec<Row> {
    let mut rows = Vec::new();
    for partition in 0..partitions {
        let (mut now, mut watermark, mut live) = (-15, i64::MIN, Vec::<Row>::new());
        for line in 1..rng.usize(20..70) / partitions {
            now += if rng.u8(..12) == 0 { 12 } else { rng.i64(0..3) } * partitions as i64;
            let ts = now - if rng.u8(..3) == 0 { rng.i64(0..20) } else { 0 };
            let mut row = Row {
                origin: (table, partition, line),
                k: Some(rng.i64(0..4)).filter(|&k| k > 0),
                v: rng.i64(0..100) * 100 + rows.len() as i64,
                ts: ts - ts.rem_euclid(partitions as i64) + partition as i64,
                weight: 1,
                watermark,
            };
            if input == Updating && !live.is_empty() && rng.u8(..4) == 0 {
                let old = live.remove(rng.usize(live.len().saturating_sub(4)..live.len()));
                row = Row { k: old.k, v: old.v, ts: old.ts, weight: -1, ..row };
            } else {
                live.push(row);
            }
            watermark = watermark.max(row.ts - delay);
            rows.push(row);
        }
    }
    rows
}

/// Writes `5ms` as an interval.
fn with_intervals(sql: &str) -> String {
    let interval = |found: &regex::Captures<'_>| format!("INTERVAL '0.{:0>3}' SECOND", &found[1]);
    Regex::new("([0-9]+)ms").unwrap().replace_all(sql, interval).into_owned()
}

/// From the final warnings: the rows dropped, those partly left out, the first, and its watermark.
fn reported(warnings: &[String]) -> Vec<String> {
    let form = r"(?s)dropped ([0-9]+) late rows?(?:, and left ([0-9]+) .*)?\n  the first: (.*, line [0-9]+),.* was (.*?)\n";
    let form = Regex::new(form).unwrap();
    let summary = |warning: &String| {
        let found = form.captures(warning).unwrap_or_else(|| panic!("{warning}"));
        let partly = found.get(2).map_or("0", |it| it.as_str());
        format!("{} {partly} {} {}", &found[1], &found[3], word(&found[4]))
    };
    warnings.iter().filter(|it| !it.contains("so far")).map(summary).collect()
}

fn summary(Verdict { dropped, partly, .. }: &Verdict) -> Option<String> {
    let Row { origin: (table, partition, line), watermark, .. } =
        dropped.iter().chain(partly).min()?;
    Some(format!(
        "{} {} {table}[{partition}], line {line} {watermark}",
        dropped.len(),
        partly.len()
    ))
}

fn check(sql: &str, input: Input, evaluate: impl Fn(&World, &mut Verdict)) {
    let (sql, mut results) = (with_intervals(sql), 0);
    for seed in seeds(4) {
        let mut rng = Rng::with_seed(sql.bytes().map(u64::from).sum::<u64>() << 32 | seed);
        let partitions = if input == OnePartition || seed % 2 == 0 { 1 } else { rng.usize(2..4) };
        let (delay, workers) = (rng.i64(0..7), rng.usize(1..4));
        let batch_size = rng.choice([1, 3, 1000]).unwrap();
        let [t, u] = ['t', 'u'].map(|table| generate(&mut rng, table, partitions, delay, input));
        let (mut rig, mut feeds) = (rig(workers, batch_size), Vec::new());
        rig.spill_always(seed % 4 >= 2);
        for (name, rows) in [("t", &t), ("u", &u)] {
            let columns =
                format!("k INT, v INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts - {delay}ms");
            let inputs = rig.table(name, &with_intervals(&columns), input == Updating, partitions);
            let rows = rows.chunk_by(|a, b| a.origin.1 == b.origin.1).map(VecDeque::from_iter);
            feeds.extend(inputs.unwrap().into_iter().zip(rows));
        }
        rig.run(&sql).unwrap_or_else(|error| panic!("{error}"));

        let mut changes = Vec::new();
        while !feeds.is_empty() {
            let at = rng.usize(..feeds.len());
            let (input, rows) = &mut feeds[at];
            let cells = |row: &Row| {
                vec![row.k.map_or(Cell::Null, Cell::Int), Cell::Int(row.v), Cell::Int(row.ts)]
            };
            input.send(
                rows.drain(..rng.usize(1..12).min(rows.len())).map(|row| (cells(row), row.weight)),
            );
            if rows.is_empty() {
                feeds.remove(at).0.end();
            }
            if !rig.is_finished && (feeds.is_empty() || rng.bool()) {
                changes.extend(settle(&mut rig));
            }
        }

        let (world, mut verdict) = (World { t, u, in_order: partitions == 1 }, Verdict::default());
        evaluate(&world, &mut verdict);
        let case = || {
            let rows: String =
                world.t.iter().chain(&world.u).map(|row| format!("\n{row:?}")).collect();
            format!("seed {seed}, {workers} workers, batches of {batch_size}\n{sql}{rows}")
        };
        let expected = verdict.rows.iter().map(|row| (row.clone(), 1)).collect();
        let [actual, expected] =
            [changes, expected].map(|it| if is_ordered(&sql) { it } else { net(it) });
        assert_eq!(actual, expected, "{}", case());
        assert_eq!(reported(&rig.warnings), Vec::from_iter(summary(&verdict)), "{}", case());
        results += expected.len();
    }
    assert!(results > 0, "no seed gave a result for {sql}");
}

const TUMBLE: Shape = Shape::Hop { slide: 10, size: 10, offset: 0 };

fn tumble(table: &str) -> String {
    format!("TUMBLE(TABLE {table}, DESCRIPTOR(ts), 10ms)")
}

fn aggregate(windows: &str) -> String {
    format!(
        "SELECT k, COUNT(*), SUM(v), window_start, window_end FROM {windows}
         GROUP BY k, window_start, window_end"
    )
}

fn group_window(function: &str, lengths: &str) -> String {
    format!(
        "SELECT k, COUNT(*), SUM(v), {function}_START(ts, {lengths}), {function}_END(ts, {lengths})
         FROM t GROUP BY k, {function}(ts, {lengths})"
    )
}

const ALLOWANCE: &str = "SET 'table.exec.emit.allow-lateness' = '4 ms';";
const EARLY: &str = "SET 'table.exec.emit.early-fire.enabled' = 'true';
                     SET 'table.exec.emit.early-fire.delay' = '0 ms';";

#[test]
fn window_aggregates() {
    let hop = |slide, size, offset| Shape::Hop { slide, size, offset };
    for (sql, shape, allowance) in [
        (aggregate(&tumble("t")), TUMBLE, 0),
        (aggregate("HOP(TABLE t, DESCRIPTOR(ts), 4ms, 12ms, 1ms)"), hop(4, 12, 1), 0),
        (group_window("HOP", "4ms, 10ms"), hop(4, 10, 0), 0),
        (group_window("HOP", "7ms, 5ms"), hop(7, 5, 0), 0),
        (
            aggregate("CUMULATE(TABLE t, DESCRIPTOR(ts), 4ms, 12ms)"),
            Shape::Cumulate { step: 4, size: 12 },
            0,
        ),
        (format!("{ALLOWANCE} {}", aggregate(&tumble("t"))), TUMBLE, 4),
        (format!("{ALLOWANCE} {EARLY} {}", group_window("TUMBLE", "10ms")), TUMBLE, 4),
    ] {
        for input in [InsertOnly, Updating] {
            check(&sql, input, |world, verdict| {
                let windows = verdict.windows(&world.t, shape, allowance);
                verdict.aggregate(windows);
            });
        }
    }
}

#[test]
fn overlapping_windows_that_are_revised() {
    let shape = Shape::Hop { slide: 4, size: 12, offset: 0 };
    let sql = format!("{ALLOWANCE} {}", aggregate("HOP(TABLE t, DESCRIPTOR(ts), 4ms, 12ms)"));
    check(&sql, Updating, |world, verdict| {
        let windows = verdict.windows(&world.t, shape, 4);
        verdict.aggregate(windows);
        // Here each window gets a copy of the row, and each copy counts.
        let missed = |row: &Row| {
            let windows = shape.windows(row.ts).into_iter();
            vec![*row; windows.filter(|(_, end)| end - 1 + 4 <= row.watermark).count()]
        };
        (verdict.dropped, verdict.partly) = (world.t.iter().flat_map(missed).collect(), Vec::new());
    });
}

#[test]
fn sessions() {
    let function = "SESSION(TABLE t PARTITION BY k, DESCRIPTOR(ts), 6ms)";
    for (sql, allowance) in [
        (aggregate(function), 0),
        (format!("{EARLY} {}", group_window("SESSION", "6ms")), 0),
        (format!("{ALLOWANCE} {}", aggregate(function)), 4),
    ] {
        for input in [InsertOnly, Updating] {
            check(&sql, input, |world, verdict| {
                let sessions = verdict.sessions(&world.t, 6, allowance, world.in_order);
                verdict.aggregate(sessions);
            });
        }
    }
    check(
        &format!("SELECT v, window_start, window_end FROM {function}"),
        InsertOnly,
        |world, verdict| {
            for ((start, end), rows) in verdict.sessions(&world.t, 6, 0, world.in_order) {
                verdict.rows.extend(rows.iter().map(|row| format!("{} {start} {end}", row.v)));
            }
        },
    );
    check(&aggregate(&format!("{function} WHERE MOD(v, 3) > 0")), InsertOnly, |world, verdict| {
        let rows: Vec<_> = world.t.iter().filter(|row| row.v % 3 > 0).copied().collect();
        let sessions = verdict.sessions(&rows, 6, 0, world.in_order);
        verdict.aggregate(sessions);
    });
}

#[test]
fn windows_on_windows() {
    let sql = format!(
        "CREATE VIEW s AS SELECT k, SUM(v) AS v, window_time AS ts FROM {}
         GROUP BY k, window_start, window_end, window_time; {}",
        tumble("t"),
        aggregate("HOP(TABLE s, DESCRIPTOR(ts), 10ms, 30ms)")
    );
    check(&sql, InsertOnly, |world, verdict| {
        let mut sums = Vec::new();
        for ((_, end), rows) in verdict.windows(&world.t, TUMBLE, 0) {
            sums.extend(by_key(&rows).values().map(|rows| {
                let v = rows.iter().map(|row| row.v).sum();
                Row { v, ts: end - 1, watermark: i64::MIN, ..rows[0] }
            }));
        }
        let windows = verdict.windows(&sums, Shape::Hop { slide: 10, size: 30, offset: 0 }, 0);
        verdict.aggregate(windows);
    });
}

fn top(count: usize, from: &str, window: &str) -> String {
    format!(
        "SELECT k, v, ts FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY {window}) AS place FROM {from})
         WHERE place <= {count}"
    )
}

fn whole(row: &Row) -> String {
    format!("{} {} {}", show(row.k), row.v, row.ts)
}

#[test]
fn window_top_n_and_deduplication() {
    type Order = fn(&Row) -> (i64, i64);
    let cases: [(_, _, Order, _); 4] = [
        (2, "v DESC", |row| (-row.v, 0), InsertOnly),
        (2, "v", |row| (row.v, 0), Updating),
        (1, "ts", |row| (row.ts, 0), InsertOnly),
        (1, "ts DESC", |row| (-row.ts, -(row.origin.2 as i64)), InsertOnly),
    ];
    for (count, order, key, input) in cases {
        let sql =
            top(count, &tumble("t"), &format!("k, window_start, window_end ORDER BY {order}"));
        check(&sql, input, |world, verdict| {
            for rows in verdict.windows(&world.t, TUMBLE, 0).values() {
                for mut rows in by_key(&remaining(rows)).into_values() {
                    rows.sort_by_key(key);
                    verdict.rows.extend(rows.iter().take(count).map(whole));
                }
            }
        });
    }
}

#[test]
fn deduplication() {
    check(&top(1, "t", "k ORDER BY ts"), InsertOnly, |world, verdict| {
        let rows = by_time(verdict.admit(&world.t, |row| row.ts < row.watermark));
        verdict.rows.extend(by_key(&rows).values().map(|rows| whole(&rows[0])));
    });
    let last = top(1, "t", "k ORDER BY ts DESC");
    check(&last, InsertOnly, |world, verdict| {
        let keys = by_key(&by_time(world.t.clone()));
        verdict.rows.extend(keys.values().filter_map(|rows| rows.last()).map(whole));
    });
    // A retraction is judged by the watermark of the row that caused it.
    check(
        &format!("CREATE VIEW s AS {last}; {}", aggregate(&tumble("s"))),
        OnePartition,
        |world, verdict| {
            let mut changes = Vec::<Row>::new();
            for row in &world.t {
                match changes.iter().rfind(|old| old.k == row.k) {
                    Some(old) if old.ts > row.ts => {}
                    Some(&old) => {
                        changes.extend([Row { v: old.v, ts: old.ts, weight: -1, ..*row }, *row])
                    }
                    None => changes.push(*row),
                }
            }
            let windows = verdict.windows(&changes, TUMBLE, 0);
            verdict.aggregate(windows);
        },
    );
}

#[test]
fn order_by() {
    check("SELECT k, v, ts FROM t ORDER BY ts", InsertOnly, |world, verdict| {
        verdict.rows =
            verdict.emitted(&world.t, None, world.in_order)[0].iter().map(whole).collect();
    });
}

/// Works out a call for the row at a place among the rows of its key.
type Call = fn(&[Row], usize) -> Option<i64>;

fn sum<'a>(rows: impl IntoIterator<Item = &'a Row>) -> Option<i64> {
    Some(rows.into_iter().map(|row| row.v).sum())
}

fn within(rows: &[Row], at: usize, range: i64) -> impl Iterator<Item = &Row> {
    rows.iter().filter(move |row| (0..=range).contains(&(rows[at].ts - row.ts)))
}

fn answers(rows: &[Row], call: Call) -> impl Iterator<Item = String> {
    (0..rows.len()).map(move |at| format!("{} {}", rows[at].v, show(call(rows, at))))
}

#[test]
fn unbounded_over() {
    let cases: [(_, _, Call); 7] = [
        ("SUM(v)", "ROWS UNBOUNDED PRECEDING", |rows, at| sum(&rows[..=at])),
        ("SUM(v)", "RANGE UNBOUNDED PRECEDING", |rows, at| sum(within(rows, at, i64::MAX))),
        ("LAG(v, 2)", "", |rows, at| Some(rows[at.checked_sub(2)?].v)),
        ("LEAD(v, 2)", "", |rows, at| Some(rows.get(at + 2)?.v)),
        ("ROW_NUMBER()", "", |_, at| Some(at as i64 + 1)),
        ("RANK()", "", |rows, at| {
            Some(rows.partition_point(|row| row.ts < rows[at].ts) as i64 + 1)
        }),
        ("DENSE_RANK()", "", |rows, at| {
            Some(rows[..=at].chunk_by(|a, b| a.ts == b.ts).count() as i64)
        }),
    ];
    for (name, frame, call) in cases {
        let sql = format!("SELECT v, {name} OVER (PARTITION BY k ORDER BY ts {frame}) FROM t");
        check(&sql, InsertOnly, |world, verdict| {
            let rows = by_time(verdict.admit(&world.t, |row| row.ts <= row.watermark));
            verdict.rows.extend(by_key(&rows).values().flat_map(|rows| answers(rows, call)));
        });
    }
}

#[test]
fn bounded_over() {
    let cases: [(_, _, Call); 4] = [
        ("SUM(v)", None, |rows, at| sum(&rows[at.saturating_sub(2)..=at])),
        ("MAX(v)", None, |rows, at| rows[at.saturating_sub(2)..=at].iter().map(|row| row.v).max()),
        ("SUM(v)", Some(5), |rows, at| sum(within(rows, at, 5))),
        ("MIN(v)", Some(8), |rows, at| within(rows, at, 8).map(|row| row.v).min()),
    ];
    for (name, range, call) in cases {
        let frame = range.map_or("ROWS 2".to_owned(), |range| format!("RANGE {range}ms"));
        let sql =
            format!("SELECT v, {name} OVER (PARTITION BY k ORDER BY ts {frame} PRECEDING) FROM t");
        check(&sql, InsertOnly, |world, verdict| {
            for rows in by_key(&world.t).values() {
                let lives = verdict.emitted(rows, range, world.in_order);
                verdict.rows.extend(lives.iter().flat_map(|rows| answers(rows, call)));
            }
        });
    }
}

#[test]
fn over_on_an_updating_table() {
    let sql = "SELECT v, SUM(v) OVER (PARTITION BY k ORDER BY ts RANGE 8ms PRECEDING) FROM t";
    check(sql, Updating, |world, verdict| {
        for rows in by_key(&remaining(&world.t)).values() {
            verdict.rows.extend(answers(rows, |rows, at| sum(within(rows, at, 8))));
        }
    });
}

#[test]
fn a_window_after_lead_loses_no_row() {
    let view = "CREATE VIEW s AS SELECT k, ts, LEAD(v, 1, 0) OVER (PARTITION BY k ORDER BY ts) AS v FROM t;";
    check(&format!("{view} {}", aggregate(&tumble("s"))), InsertOnly, |world, verdict| {
        let mut led = Vec::new();
        for rows in
            by_key(&by_time(verdict.admit(&world.t, |row| row.ts <= row.watermark))).values()
        {
            let next = rows.iter().skip(1).map(|row| row.v).chain([0]);
            led.extend(rows.iter().zip(next).map(|(row, v)| Row { v, ..*row }));
        }
        let windows = verdict.windows(&led, TUMBLE, 0);
        verdict.aggregate(windows);
    });
}

const KINDS: [(&str, [bool; 2]); 4] = [
    ("", [false, false]),
    ("LEFT", [true, false]),
    ("RIGHT", [false, true]),
    ("FULL", [true, true]),
];

fn not_behind(world: &World, verdict: &mut Verdict) -> [Vec<Row>; 2] {
    [&world.t, &world.u].map(|rows| verdict.admit(rows, |row| row.ts < row.watermark))
}

#[test]
fn interval_joins() {
    let bounds =
        [("- 3ms", "+ 5ms", -3..=5), ("+ 2ms", "+ 9ms", 2..=9), ("- 9ms", "- 2ms", -9..=-2)];
    for ((kind, padded), (low, high, distances)) in KINDS.into_iter().zip(bounds.iter().cycle()) {
        let sql = format!(
            "SELECT t.v, u.v FROM t {kind} JOIN u
             ON t.k = u.k AND u.ts BETWEEN t.ts {low} AND t.ts {high} AND MOD(t.v + u.v, 4) > 0"
        );
        check(&sql, InsertOnly, |world, verdict| {
            let [t, u] = not_behind(world, verdict);
            verdict.join([&t, &u], padded, |a, b| {
                distances.contains(&(b.ts - a.ts)) && (a.v + b.v) % 4 > 0
            });
        });
    }
}

#[test]
fn a_window_after_an_interval_join_loses_no_pair() {
    for side in ["t", "u"] {
        let sql = format!(
            "CREATE VIEW s AS SELECT t.k, u.v, {side}.ts FROM t, u
             WHERE t.k = u.k AND u.ts BETWEEN t.ts - 3ms AND t.ts + 7ms; {}",
            aggregate(&tumble("s"))
        );
        check(&sql, InsertOnly, |world, verdict| {
            let ([t, u], mut pairs) = (not_behind(world, verdict), Vec::new());
            for (a, b) in t.iter().flat_map(|a| u.iter().map(move |b| (a, b))) {
                if a.k.is_some() && a.k == b.k && (-3..=7).contains(&(b.ts - a.ts)) {
                    pairs.push(Row {
                        ts: if side == "t" { a.ts } else { b.ts },
                        watermark: i64::MIN,
                        ..*b
                    });
                }
            }
            let windows = verdict.windows(&pairs, TUMBLE, 0);
            verdict.aggregate(windows);
        });
    }
}

#[test]
fn window_joins() {
    let [a, b] = ["t", "u"].map(|table| format!("(SELECT * FROM {})", tumble(table)));
    let on = "a.k = b.k AND a.window_start = b.window_start AND a.window_end = b.window_end";
    let join = |world: &World, verdict: &mut Verdict, padded| {
        let sides = [&world.t, &world.u].map(|rows| verdict.windows(rows, TUMBLE, 0));
        let [t, u] =
            sides.map(|windows| windows.values().flat_map(|it| remaining(it)).collect::<Vec<_>>());
        verdict.join([&t, &u], padded, |a, b| a.ts.div_euclid(10) == b.ts.div_euclid(10));
    };
    for ((kind, padded), input) in
        KINDS.into_iter().zip([Updating, InsertOnly, InsertOnly, Updating])
    {
        let sql = format!("SELECT a.v, b.v FROM {a} a {kind} JOIN {b} b ON {on}");
        check(&sql, input, |world, verdict| join(world, verdict, padded));
    }
    for not in ["", "NOT"] {
        let sql =
            format!("SELECT v FROM {a} a WHERE {not} EXISTS (SELECT * FROM {b} b WHERE {on})");
        check(&sql, InsertOnly, |world, verdict| {
            join(world, verdict, [true, false]);
            let pairs = verdict.rows.iter().filter_map(|row| row.split_once(' '));
            let lefts =
                pairs.filter(|(_, b)| (*b == "NULL") == (not == "NOT")).map(|(a, _)| a.to_owned());
            verdict.rows = lefts.collect::<BTreeSet<_>>().into_iter().collect();
        });
    }
}

#[test]
fn temporal_joins() {
    for (kind, padded) in &KINDS[..2] {
        let sql = format!(
            "CREATE VIEW r AS {}; SELECT t.v, r.v FROM t {kind} JOIN r FOR SYSTEM_TIME AS OF t.ts ON t.k = r.k",
            top(1, "u", "k ORDER BY ts DESC")
        );
        check(&sql, InsertOnly, |world, verdict| {
            let t = verdict.admit(&world.t, |row| row.ts < row.watermark);
            verdict.join([&t, &world.u], *padded, |row, version| {
                let known =
                    world.u.iter().filter(|it| it.k == row.k && it.ts.max(it.watermark) <= row.ts);
                known.max_by_key(|it| it.ts) == Some(version)
            });
        });
    }
}
