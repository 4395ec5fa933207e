//! The public library, as a program uses it.

mod embedding;
mod frames;
pub mod functions;
mod mistakes;
mod plans;
mod stopping;
mod table_names;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use plimsoll::*;
use serde::{Deserialize, Serialize};

use crate::harness::{Folder, SCORES, file_table};

const TIMED: &str = "n INT, ts TIMESTAMP(3), WATERMARK FOR ts AS SOURCE_WATERMARK()";

fn session(workers: usize) -> Session {
    let mut session = Session::new();
    session.set_workers(workers.try_into().unwrap());
    session.set("table.local-time-zone", "UTC").unwrap();
    session.create_table("t", SCORES, [("alice", 10), ("bob", 20), ("alice", 30)]).unwrap();
    session
}

fn table(session: &mut Session, query: impl Into<Table>) -> String {
    format!("{:?}", session.query(query).unwrap().final_table().unwrap())
}

fn step(job: &mut Job) -> String {
    format!("{:?}", job.step().unwrap())
}

fn failure(session: &mut Session, query: &str) -> Error {
    session.query(query).and_then(|mut job| job.final_table()).unwrap_err()
}

#[test]
fn every_type_comes_back_as_it_went_in() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    enum Side {
        Buy,
    }
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct All {
        side: Side,
        big: u64,
        price: String,
        millis: i64,
        instant: String,
        day: String,
        blob: Vec<u8>,
        nested: Vec<(f64, Option<bool>)>,
        counts: BTreeMap<String, i16>,
    }
    let columns = "counts MAP<STRING, INT>, side STRING, big DECIMAL(20, 0), price DECIMAL(5, 2), millis TIMESTAMP(3),
        instant TIMESTAMP_LTZ(6), `day` DATE, blob BYTES, nested ARRAY<ROW<x DOUBLE, y BOOLEAN>>";
    let (price, instant, day) =
        ("1.50".into(), "2025-01-31T09:00:00.000001Z".into(), "1969-12-31".into());
    let (nested, counts) =
        (vec![(f64::INFINITY, None), (0.5, Some(true))], [("k".into(), -1)].into());
    let row = All {
        side: Side::Buy,
        big: u64::MAX,
        price,
        millis: -1,
        instant,
        day,
        blob: vec![0, 255],
        nested,
        counts,
    };
    let mut session = session(1);
    session.set("table.local-time-zone", "Asia/Tokyo").unwrap();
    session.create_table("every", columns, [&row]).unwrap();
    let Event::Changes(changes) =
        session.query("SELECT * FROM every").unwrap().next_event(None).unwrap()
    else {
        panic!()
    };
    assert_eq!(changes.iter().next().unwrap().row.to::<All>().unwrap(), row);
    let batch = changes.to_arrow().unwrap();
    assert_eq!((batch.num_rows(), batch.num_columns()), (1, 10));
    assert_eq!(batch.column_by_name("price").unwrap().data_type().to_string(), "Decimal128(5, 2)");
}

#[test]
fn a_value_that_does_not_fit_names_its_column() {
    let mut session = session(1);
    let mut input = session.create_input("i", "name STRING NOT NULL, small TINYINT").unwrap();
    let faults = [
        input.insert(("a", 300)),
        input.insert((None::<&str>, 1)),
        input.insert(("a",)),
        input.delete(("a", 1)),
    ];
    for (fault, part) in faults.into_iter().zip([
        "`small`: 300 does not fit TINYINT",
        "`name` is NOT NULL",
        "short",
        "insert-only",
    ]) {
        assert!(fault.unwrap_err().message().contains(part), "{part}");
    }
    let rows =
        session.query("SELECT CAST(NULL AS INT) AS n, 'x' AS s").unwrap().final_table().unwrap();
    assert!(rows[0].to::<(i32, String)>().unwrap_err().message().contains("`n`: it is NULL"));
    assert!(rows[0].get::<i32>("s").unwrap_err().message().contains("`s`"));
    let error = failure(&mut session, "SELECT nam FROM t");
    assert_eq!((error.kind(), error.span()), (ErrorKind::Sql, Some(7..10)));
}

#[test]
fn each_step_is_one_round_for_every_query_at_any_worker_count() {
    for workers in [1, 3] {
        let mut session = session(workers);
        let [mut left, mut right] =
            ["l", "r"].map(|name| session.create_updating_input(name, "k INT, v INT").unwrap());
        left.insert((1, 1)).unwrap();
        let mut jobs = [(); 2]
            .map(|()| session.query("SELECT SUM(l.v * r.v) FROM l JOIN r ON l.k = r.k").unwrap());
        right.insert((1, 1)).unwrap();
        jobs.iter_mut().for_each(|job| assert_eq!(step(job), "[+I[1]]"));
        for n in 1..30 {
            for input in [&mut left, &mut right] {
                input.delete((1, n)).unwrap();
                std::thread::yield_now();
                input.insert((1, n + 1)).unwrap();
            }
            jobs.iter_mut().for_each(|job| {
                assert_eq!(step(job), format!("[-U[{}], +U[{}]]", n * n, (n + 1) * (n + 1)))
            });
        }
    }
}

#[test]
fn the_clock_can_be_supplied() {
    let (mut session, now) = (session(2), Arc::new(AtomicI64::new(0)));
    let clock = Arc::clone(&now);
    session.set_clock(move || clock.load(SeqCst));
    let mut input = session.create_input("i", "n INT, p AS PROCTIME()").unwrap();
    let mut job = session.query("SELECT SUM(n) FROM TUMBLE(TABLE i, DESCRIPTOR(p), INTERVAL '1' DAY) GROUP BY window_start, window_end").unwrap();
    input.insert(4).unwrap();
    assert_eq!(step(&mut job), "[]");
    now.store(86_400_000, SeqCst);
    assert_eq!(step(&mut job), "[+I[4]]");
}

#[test]
fn the_table_api_builds_the_plans_of_sql() {
    let mut session = session(1);
    session.create_input("e", TIMED).unwrap();
    let (t, second) = (Table::named("t"), Duration::from_secs(1));
    let bounds = [col("window_start"), col("window_end")];
    let cases = [
        (
            t.clone()
                .filter(col("score").gt(5).and(!col("name").is_null()))
                .select([(col("score") + 1).alias("s")]),
            "SELECT score + 1 AS s FROM t WHERE score > 5 AND NOT name IS NULL",
        ),
        (
            t.clone()
                .group_by([col("name")])
                .select([col("score").max().alias("m")])
                .filter(col("m").lt(2.5)),
            "SELECT MAX(score) AS m FROM t GROUP BY name HAVING MAX(score) < 2.5e0",
        ),
        (
            t.clone().order_by([col("score").desc()]).select([col("name")]).limit(2),
            "SELECT name FROM t ORDER BY score DESC LIMIT 2",
        ),
        (
            t.clone()
                .left_join(t.clone().alias("u"), col("name").of("t").eq(col("name").of("u")))
                .select([col("score").of("u")]),
            "SELECT u.score FROM t LEFT JOIN t AS u ON t.name = u.name",
        ),
        (t.clone().union_all("SELECT 'x', 1;"), "SELECT * FROM t UNION ALL SELECT 'x', 1"),
        (
            Table::named("e")
                .window(Window::session("ts", second, &["n"]))
                .group_by(bounds.into_iter().chain([col("n")]))
                .select([col("n")]),
            "SELECT n FROM SESSION(TABLE e PARTITION BY n, DESCRIPTOR(ts), INTERVAL '1' SECOND) GROUP BY window_start, window_end, n",
        ),
    ];
    for (built, sql) in cases {
        let mut plan = |sql: &str| {
            session
                .explain(&Statement::parse_all("test", sql).unwrap()[0])
                .unwrap()
                .unwrap()
                .replace('`', "")
        };
        assert_eq!(plan(&built.to_string()), plan(sql));
    }
}

struct Counting(Option<i64>, mpsc::Sender<()>);

impl Source for Counting {
    fn read(&self, partition: usize, input: &mut Input) -> Result<(), BoxError> {
        // The partitions are a day apart.
        let mut times = (0..self.0.unwrap_or(i64::MAX)).map(|n| partition as i64 * 86_400_000 + n);
        let outcome = times.try_for_each(|time| {
            input.insert((1, time)).and_then(|()| input.advance_watermark(time))
        });
        assert!(self.0 != Some(13), "unlucky");
        let _ = self.1.send(());
        Ok(outcome?)
    }

    fn partitions(&self) -> usize {
        2
    }
}

#[test]
fn a_source_has_a_watermark_for_each_partition_and_stops_with_its_job() {
    let (mut session, (ended, endings)) = (session(2), mpsc::channel());
    for (name, rows) in [("endless", None), ("some", Some(2000)), ("failing", Some(13))] {
        session.create_source(name, TIMED, Counting(rows, ended.clone())).unwrap();
    }
    let sums = |name| {
        format!(
            "SELECT SUM(n) FROM TUMBLE(TABLE `{name}`, DESCRIPTOR(ts), INTERVAL '1' SECOND) GROUP BY window_start, window_end"
        )
    };
    assert_eq!(
        session.query(sums("endless")).unwrap().next().unwrap().unwrap().to_string(),
        "+I[1000]"
    );
    assert_eq!(endings.iter().take(2).count(), 2);
    assert_eq!(table(&mut session, sums("some")), "[[1000], [1000], [1000], [1000]]");
    let error = failure(&mut session, &sums("failing"));
    assert!(
        error.kind() == ErrorKind::User && error.message().contains("panicked: unlucky"),
        "{error}"
    );
}

#[test]
fn a_sink_gets_the_changes_and_its_failure_ends_the_job() {
    let (mut session, (sender, written)) = (session(2), mpsc::channel());
    session.set_batch_size(1.try_into().unwrap());
    session
        .create_sink("s", SCORES, move |changes: &Changes| Ok(sender.send(format!("{changes:?}"))?))
        .unwrap();
    let insert = "INSERT INTO s SELECT name, SUM(score) FROM t GROUP BY name";
    session.run(insert).unwrap();
    assert_eq!(written.try_iter().last().unwrap(), "[-U[alice, 10], +U[alice, 40]]");
    drop(written);
    assert!(session.run(insert).unwrap_err().message().starts_with("the sink of table `s` failed"));
    assert!(failure(&mut session, "SELECT * FROM s").message().contains("cannot be read"));
}

#[test]
fn metrics_tell_each_operators_rows_state_watermark_and_late_rows() {
    let mut session = session(2);
    let mut input = session.create_input("e", TIMED).unwrap();
    let windows = "SELECT n, COUNT(*) AS c FROM TUMBLE(TABLE e, DESCRIPTOR(ts), INTERVAL '1' SECOND) GROUP BY n, window_start, window_end";
    let mut job =
        session.query(format!("SELECT * FROM ({windows}) AS w LEFT JOIN t ON c = score")).unwrap();
    [(1, 0), (1, 5), (2, 1500), (3, 1500)].iter().for_each(|row| input.insert(row).unwrap());
    input.advance_watermark(1000).unwrap();
    input.insert((9, 0)).unwrap();
    job.step().unwrap();
    let metrics = job.metrics();
    let [window, join] = ["WindowAggregate", "Join"]
        .map(|name| metrics.iter().find(|it| it.operator.starts_with(name)).unwrap());
    assert_eq!(
        (window.rows_in, window.rows_out, window.state_size, window.watermark, window.late_rows),
        (5, 1, 2, Some(1000), 1)
    );
    // Table `t` has ended, so the join keeps none of the windows.
    assert_eq!((join.rows_in, join.rows_out, join.state_size), (4, 1, 3));
    assert!(!window.time.is_zero() && !join.time.is_zero());
    assert!(job.take_warnings().concat().contains("table `e`, row 5"));
}

#[test]
fn explain_analyze_and_dot_show_the_plan() {
    let (folder, table) = (Folder::with_scores(), file_table(SCORES, "scores.csv"));
    let query = "SELECT UPPER(name) AS loud, SUM(score) AS total, 1 AS `a \"b\"` FROM t WHERE score > 10 GROUP BY name";
    let plan = folder.run("", &format!("{table} EXPLAIN ANALYZE {query}")).output();
    assert!(
        plan.lines().any(|line| line.contains("Filter") && line.contains("[in 3, out 2, ")),
        "{plan}"
    );
    let dot = folder.call(&["explain", "--dot", "-e", &(table + query)]).output();
    assert!(
        dot.starts_with("digraph")
            && dot.contains(r#"\lloud <- t.name\ltotal <- t.score\la \"b\" <- no column"#),
        "{dot}"
    );
}

#[test]
fn a_join_forgets_the_rows_that_the_other_sides_windows_have_passed() {
    let run = |engine: &str| {
        let mut session = session(2);
        session.set("plimsoll.operators", engine).unwrap();
        session.set_batch_size(5000.try_into().unwrap());
        let rows = (0..300_000_i64).map(|n| (n * n % 9973, n - n % 7 * 100));
        session
            .create_table(
                "e",
                "n BIGINT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '1' SECOND",
                rows,
            )
            .unwrap();
        let mut job = session
            .query(
                "SELECT COUNT(*), MAX(e.ts) FROM e JOIN (
                   SELECT MAX(n) AS n, window_end FROM TUMBLE(TABLE e, DESCRIPTOR(ts), INTERVAL '10' SECOND)
                   GROUP BY window_start, window_end
                 ) AS w ON e.n = w.n AND e.ts >= w.window_end - INTERVAL '25' SECOND",
            )
            .unwrap();
        let table = format!("{:?}", job.final_table().unwrap());
        (table, job.metrics().iter().find(|it| it.operator.starts_with("Join")).unwrap().state_size)
    };
    let ((table, held), (all_kept, _)) = (run("auto"), run("differential"));
    assert!(table == all_kept && held < 150_000, "{table} {all_kept} {held}");
}

#[test]
fn a_script_refuses_a_stream_before_it_has_any_effect() {
    let mut session = session(1);
    let _input = session.create_input("e", TIMED).unwrap();
    let sql = "CREATE TABLE kept WITH ('connector' = 'blackhole') AS SELECT n FROM e";
    assert!(session.run(sql).unwrap_err().message().contains("would never end"));
    assert!(!session.query(sql).unwrap().is_bounded());
}

#[test]
fn the_table_api_takes_any_text_of_sql_as_one_part() {
    let mut session = session(1);
    let operands = [Expr::sql("NOT(TRUE)").is_null(), Expr::sql("(TRUE)OR(TRUE)").and(false)];
    assert_eq!(table(&mut session, Table::from("VALUES 1").select(operands)), "[[FALSE, FALSE]]");

    session.create_table("e", "ts TIMESTAMP(3), WATERMARK FOR ts AS ts", [1_000]).unwrap();
    let windows =
        Table::from("SELECT * FROM e;").window(Window::tumble("ts", Duration::from_secs(1)));
    assert_eq!(session.query(windows).unwrap().count(), 1);
}
