//! SQL in a program's own dataflow.

use std::sync::Mutex;

use plimsoll::differential_dataflow::consolidation::consolidate_updates;
use plimsoll::differential_dataflow::input::Input as _;

use super::*;

type Updates = Vec<((i64, i64), u64, isize)>;

/// Gives `updates` to `e`, of `(n, ts)`, on three workers, stepping only now and then.
fn run(sql: &'static str, updates: &Updates) -> (Updates, Vec<Result<u64>>) {
    let (results, updates) = (Arc::new(Mutex::new(Vec::new())), updates.clone());
    let seen = Arc::clone(&results);
    let workers = timely::execute(timely::Config::process(3), move |worker| {
        let seen = Arc::clone(&seen);
        let (mut input, health) = worker.dataflow(|scope| {
            let (input, rows) = scope.new_collection();
            let mut embedding = session(1).embed(scope);
            embedding.add_table("e", TIMED, rows).unwrap();
            let (result, health) = embedding.query(sql).unwrap();
            result.inspect(move |update| seen.lock().unwrap().push(*update));
            (input, health)
        });
        for (number, &(row, time, diff)) in
            updates.iter().enumerate().skip(worker.index()).step_by(3)
        {
            input.advance_to(time);
            input.update(row, diff);
            if number % 7 == 0 {
                input.flush();
                worker.step();
            }
        }
        drop(input);
        while worker.step() {}
        health.check().map(|()| health.late_rows())
    });
    let healths = workers.unwrap().join().into_iter().map(Result::unwrap).collect();
    let mut results = std::mem::take(&mut *results.lock().unwrap());
    consolidate_updates(&mut results);
    (results, healths)
}

fn at(updates: &Updates, time: u64) -> Vec<(i64, i64)> {
    let mut rows: Updates =
        updates.iter().filter(|it| it.1 <= time).map(|it| (it.0, 0, it.2)).collect();
    consolidate_updates(&mut rows);
    rows.into_iter()
        .flat_map(|(row, _, count)| std::iter::repeat_n(row, count.try_into().unwrap()))
        .collect()
}

/// A row each 10 ms, of which every third is taken back 25 ms later.
fn changes() -> Updates {
    let rows = (0..300).map(|n| ((n % 4 * 10, n * 10), n as u64 * 10, 1));
    let mut all: Updates =
        rows.clone().chain(rows.step_by(3).map(|(row, time, _)| (row, time + 25, -1))).collect();
    all.sort_by_key(|update| update.1);
    all
}

#[test]
fn the_result_is_right_at_every_timestamp() {
    let updates = changes();
    let (results, _) = run("SELECT n, COUNT(*) FROM e JOIN t ON n = score GROUP BY n", &updates);
    for time in (0..3100).step_by(5) {
        let rows = at(&updates, time);
        let counts = [10, 20, 30].map(|n| (n, rows.iter().filter(|row| row.0 == n).count() as i64));
        assert_eq!(
            at(&results, time),
            Vec::from_iter(counts.into_iter().filter(|it| it.1 > 0)),
            "at {time}"
        );
    }
}

#[test]
fn windows_close_by_the_frontier_and_late_changes_are_counted() {
    let sql = "SELECT window_end, COUNT(*) FROM TUMBLE(TABLE e, DESCRIPTOR(ts), INTERVAL '1' SECOND) GROUP BY window_start, window_end";
    let (results, healths) = run(sql, &changes());
    // The retractions of the rows of 990 and 1980 ms come after their windows have closed.
    assert_eq!(at(&results, u64::MAX), [(1000, 67), (2000, 68), (3000, 67)]);
    assert!(
        results.iter().all(|((end, _), time, _)| *time as i64 >= end - 1 || *end == 3000),
        "{results:?}"
    );
    assert_eq!(healths.into_iter().map(Result::unwrap).sum::<u64>(), 2);
}

#[test]
fn an_error_is_kept_and_the_dataflow_still_ends() {
    let (_, healths) = run("SELECT n, 1 / (COUNT(*) - 5) FROM e GROUP BY n", &changes());
    assert!(
        healths
            .iter()
            .any(|health| health.as_ref().is_err_and(|error| error.message().contains("zero")))
    );
}

/// Gives a row each 250 ms to `first`, and its results to a count for each 2 seconds, as a table of `columns`.
fn two_in_a_row(first: &'static str, columns: &'static str, rows_per_step: u64) -> Updates {
    const SECOND: &str =
        "SELECT window_end, COUNT(*) FROM TUMBLE(TABLE r, DESCRIPTOR(ts), INTERVAL '2' SECOND)
        GROUP BY window_start, window_end";
    let results = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&results);
    let workers = timely::execute(timely::Config::process(2), move |worker| {
        let seen = Arc::clone(&seen);
        let (mut input, health) = worker.dataflow(|scope| {
            let (input, rows) = scope.new_collection::<(i64, i64), isize>();
            let mut embedding = session(1).embed(scope);
            embedding.add_insert_only("e", TIMED, rows).unwrap();
            let (between, _) = embedding.query::<(i64, i64)>(first).unwrap();
            embedding.add_insert_only("r", columns, between).unwrap();
            let (result, health) = embedding.query(SECOND).unwrap();
            result.inspect(move |update| seen.lock().unwrap().push(*update));
            (input, health)
        });
        for number in (0..32).filter(|_| worker.index() == 0).collect::<Vec<u64>>() {
            input.advance_to(number * 250);
            input.insert((1, number as i64 * 250));
            if (number + 1) % rows_per_step == 0 {
                input.flush();
                (0..20).for_each(|_| _ = worker.step());
            }
        }
        drop(input);
        while worker.step() {}
        assert_eq!(
            (health.check().is_ok(), health.late_rows()),
            (true, 0),
            "{first}, {rows_per_step}"
        );
    });
    workers.unwrap().join().into_iter().for_each(Result::unwrap);
    let mut results = std::mem::take(&mut *results.lock().unwrap());
    consolidate_updates(&mut results);
    results
}

#[test]
fn queries_in_a_row_do_not_depend_on_the_steps() {
    let windows =
        "SELECT COUNT(*), window_time FROM TUMBLE(TABLE e, DESCRIPTOR(ts), INTERVAL '1' SECOND)
        GROUP BY window_start, window_end, window_time";
    let nested = "SELECT COUNT(*), window_time FROM TUMBLE(TABLE (
            SELECT window_time AS t FROM SESSION(TABLE e PARTITION BY n, DESCRIPTOR(ts), INTERVAL '0.1' SECOND)
            GROUP BY n, window_start, window_end, window_time
        ), DESCRIPTOR(t), INTERVAL '1' SECOND) GROUP BY window_start, window_end, window_time";
    let mixed = "SELECT COUNT(*), window_time FROM TUMBLE(TABLE (
            (SELECT ts FROM e LIMIT 1000) UNION ALL SELECT ts FROM e, UNNEST(ARRAY[1, 2])
        ), DESCRIPTOR(ts), INTERVAL '1' SECOND) GROUP BY window_start, window_end, window_time";
    let running = "SELECT COUNT(*) OVER (ORDER BY ts), ts FROM e";
    // A session holds its watermark back by a millisecond.
    let lenient = "n INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '0.001' SECOND";
    for (first, columns, lag, count) in [
        (windows, TIMED, 0, 2),
        (nested, lenient, 1, 2),
        (mixed, TIMED, 0, 2),
        (running, TIMED, 0, 8),
    ] {
        let expected = [2000, 4000, 6000, 8000].map(|end| ((end, count), end as u64 - 1 + lag, 1));
        for rows_per_step in [1, 3, 7, 100] {
            assert_eq!(
                two_in_a_row(first, columns, rows_per_step),
                expected,
                "{first}, {rows_per_step}"
            );
        }
    }
}

#[test]
fn a_row_type_that_cannot_fit_is_refused() {
    timely::example(|scope| {
        let embedding = session(1).embed(scope);
        let refusal = |outcome: Result<()>| outcome.unwrap_err().message().to_owned();
        assert!(refusal(embedding.query::<(i64, i64)>("TABLE t").map(drop)).contains("`name`"));
        assert!(
            refusal(embedding.query::<(String, i64, i64)>("TABLE t").map(drop))
                .contains("length 2")
        );
        assert!(embedding.query::<(char, Option<u8>)>("TABLE t").is_ok());
    });
}

/// Each item's price is the sum of its rises so far, which one dataflow arranges and another looks up.
#[test]
fn an_arrangement_is_shared_between_queries_and_looked_up_without_a_copy() {
    const LOOKUP: &str = "SELECT o.item, p.price FROM orders o
        LEFT JOIN prices FOR SYSTEM_TIME AS OF o.at_time p ON o.item = p.item";
    for (workers, steps_often) in [(1, true), (3, true), (3, false)] {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let all_seen = Arc::clone(&seen);
        let work = move |worker: &mut timely::worker::Worker| {
            let (mut rises, mut prices) = worker.dataflow(|scope| {
                let (input, rows) = scope.new_collection::<(u32, i64), isize>();
                let mut embedding = session(1).embed(scope);
                embedding.add_table("rises", "item INT, rise BIGINT", rows).unwrap();
                let sums = "SELECT item, SUM(rise) FROM rises GROUP BY item";
                (input, embedding.arrange::<u32, i64>(sums, 1).unwrap().0.trace)
            });
            let seen = Arc::clone(&seen);
            let (mut orders, probe, health) = worker.dataflow(|scope| {
                let (input, rows) = scope.new_collection::<Option<i64>, isize>();
                let mut embedding = session(1).embed(scope);
                embedding
                    .add_insert_only("orders", "item BIGINT, at_time AS PROCTIME()", rows)
                    .unwrap();
                embedding
                    .add_arrangement("prices", "item INT, price BIGINT", 1, prices.import(scope))
                    .unwrap();
                let (joined, health) =
                    embedding.query::<(Option<i64>, Option<i64>)>(LOOKUP).unwrap();
                let shown = joined.inspect(move |update| seen.lock().unwrap().push(*update));
                (input, shown.probe().0, health)
            });
            for time in 0..20 {
                if worker.index() == 0 {
                    for item in 0..8 {
                        rises.insert((item, i64::from(item)));
                        orders.insert(Some(i64::from(item)));
                    }
                    orders.insert(None);
                    orders.insert(Some(-1));
                }
                orders.advance_to(time + 1);
                orders.flush();
                // The orders must wait for the prices of their time.
                worker.step();
                rises.advance_to(time + 1);
                rises.flush();
                if steps_often || time == 19 {
                    worker.step_while(|| probe.less_than(&(time + 1)));
                }
            }
            health.check().unwrap();
            assert!(health.metrics().iter().all(|operator| operator.state_size == 0));
        };
        timely::execute(timely::Config::process(workers), work).unwrap();

        let mut expected = Vec::new();
        for time in 0..20 {
            expected
                .extend((0..8).map(|item| ((Some(item), Some(item * (time + 1))), time as u64, 1)));
            expected.extend([None, Some(-1)].map(|item| ((item, None), time as u64, 1)));
        }
        let mut seen = all_seen.lock().unwrap().clone();
        seen.sort();
        expected.sort();
        assert_eq!(seen, expected, "on {workers} workers");
    }
}

#[test]
fn an_arrangement_is_also_its_collection_and_a_lookup_needs_its_whole_key() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let all_seen = Arc::clone(&seen);
    timely::example(move |scope| {
        let pairs = vec![((1, 2), ()), ((1, 3), ())];
        let arranged = scope.new_collection_from::<_>(pairs).1.arrange_by_key();
        let mut embedding = session(1).embed(scope);
        let columns = "a INT, b INT, at_time AS PROCTIME()";
        let error = embedding.add_arrangement("pairs", columns, 3, arranged.clone()).unwrap_err();
        assert_eq!(error.message(), "a key has 1 to 2 columns here, not 3");
        embedding.add_arrangement::<(i32, i32), ()>("pairs", columns, 2, arranged).unwrap();

        let lookup =
            "SELECT r.b FROM pairs l JOIN pairs FOR SYSTEM_TIME AS OF l.at_time r ON l.a = r.a";
        let error = embedding.query::<i32>(lookup).map(drop).unwrap_err();
        assert!(error.message().contains("needs an equality with `b`"), "{error}");
        let (sums, _) = embedding.query::<i32>("SELECT SUM(b) FROM pairs").unwrap();
        sums.consolidate().inspect(move |update| seen.lock().unwrap().push(*update));
    });
    assert_eq!(*all_seen.lock().unwrap(), [(5, 0, 1)]);
}
