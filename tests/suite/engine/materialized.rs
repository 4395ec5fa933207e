//! Materialized tables.

use plimsoll::*;

use super::{Server, next_changes, numbers, open};
use crate::harness::{Folder, eventually};

const SALES: &str = "CREATE TABLE sales (id INT PRIMARY KEY NOT ENFORCED, item STRING, n INT);
    INSERT INTO sales VALUES (1, 'tea', 2), (2, 'tea', 3), (3, 'jam', 1);
    CREATE MATERIALIZED TABLE totals AS SELECT item, SUM(n) AS n FROM sales GROUP BY item;
    CREATE MATERIALIZED TABLE most AS SELECT MAX(n) AS n FROM totals;";

fn status(server: &Server, table: &str) -> JobStatus {
    let name = format!("materialized-table_{table}");
    server.engine.jobs().iter().find(|job| job.name() == name).unwrap().status()
}

#[test]
fn each_equals_its_query_after_every_change_and_restart() {
    let queries = [
        "SELECT item, SUM(n) AS n FROM sales GROUP BY item",
        "SELECT n % 2 AS odd FROM sales",
        "SELECT s.id, m.n FROM sales s LEFT JOIN m0 m ON s.item = m.item",
        "SELECT COUNT(*) AS n, COUNT(DISTINCT odd) AS kinds FROM m1",
        "SELECT item, n FROM m0 ORDER BY n DESC, item LIMIT 2",
        "SELECT n + 1 AS n FROM log WHERE n > 1",
        "SELECT n, COUNT(*) AS times FROM m5 GROUP BY n",
    ];
    let folder = Folder::new();
    let mut server = open(&folder);
    server.run("CREATE TABLE sales (id INT PRIMARY KEY NOT ENFORCED, item STRING, n INT); CREATE TABLE log (n INT)");
    let mut random = fastrand::Rng::with_seed(1);
    for step in 0..40 {
        let (id, item, n) = (random.u8(..8), random.u8(..4), random.u8(..5));
        server.run(&match random.u8(..4) {
            0 => format!("DELETE FROM sales WHERE id = {id}"),
            1 => format!("UPDATE sales SET n = n + 1 WHERE item = '{item}'"),
            _ => format!("INSERT INTO sales VALUES ({id}, NULLIF('{item}', '0'), {n}); INSERT INTO log VALUES {n}"),
        });
        if let Some(query) = queries.get(step) {
            server.run(&format!("CREATE MATERIALIZED TABLE m{step} AS {query}"));
        }
        if step % 12 == 11 {
            server = server.reopen(&folder);
        }
        for (number, query) in queries.iter().enumerate().take(step + 1) {
            assert_eq!(server.rows(&format!("TABLE m{number}")), server.rows(query), "{query}");
        }
    }
}

#[test]
fn a_stream_gets_the_rows_and_then_the_changes() {
    let folder = Folder::new();
    let mut server = open(&folder);
    server.run(SALES);
    assert_eq!(server.rows("TABLE most"), "[5]");
    let mut stream = server.session.query("SUBSCRIBE TABLE totals").unwrap();
    assert_eq!(next_changes(&mut stream), "[+I[jam, 1], +I[tea, 5]]");
    server.run("UPDATE sales SET item = 'tea' WHERE id = 3");
    assert_eq!(next_changes(&mut stream), "[-D[jam, 1], -U[tea, 5], +U[tea, 6]]");
    server.refuses("DROP MATERIALIZED TABLE totals", "`most` reads `totals`");
    server.refuses("DROP TABLE sales", "`totals` reads `sales`");
    server.refuses("DROP TABLE most", "DROP MATERIALIZED TABLE");
    server.refuses("INSERT INTO most VALUES 1", "only its query writes");
    assert_eq!(server.rows("SHOW MATERIALIZED TABLES"), "[most] [totals]");
    server.run("DROP MATERIALIZED TABLE most; DROP MATERIALIZED TABLE totals");
    assert!(stream.final_table().unwrap_err().message().contains("has been dropped"));
    assert_eq!(server.rows("SHOW JOBS"), "");
}

#[test]
fn a_suspended_table_misses_nothing_even_through_a_restart() {
    let folder = Folder::new();
    let mut server = open(&folder);
    server.run(SALES);
    assert_eq!(server.rows("TABLE most"), "[5]");
    server.run("ALTER MATERIALIZED TABLE most SUSPEND; INSERT INTO sales VALUES (4, 'jam', 9)");
    assert_eq!(server.rows("SELECT n FROM totals WHERE item = 'jam'"), "[10]");
    let mut server = server.reopen(&folder);
    server.run("DELETE FROM sales WHERE id = 3");
    let mut query = server.session.query("TABLE most").unwrap();
    assert_eq!(format!("{:?}", query.final_table().unwrap()), "[[5]]");
    assert!(query.take_warnings()[0].contains("is suspended"));
    assert_eq!(status(&server, "most"), JobStatus::Suspended);
    server.run("ALTER MATERIALIZED TABLE most RESUME");
    assert_eq!(server.rows("TABLE most"), "[9]");
}

#[test]
fn another_query_renews_the_table_and_those_that_read_it() {
    let folder = Folder::new();
    let mut server = open(&folder);
    server.run(SALES);
    let ids = |server: &Server| {
        std::collections::BTreeSet::from_iter(
            server.engine.jobs().iter().map(|job| job.id().to_owned()),
        )
    };
    let before = ids(&server);
    let mut server = server.reopen(&folder);
    server.run("CREATE OR ALTER MATERIALIZED TABLE totals FRESHNESS = INTERVAL '1' SECOND AS SELECT item, SUM(n) AS n FROM sales GROUP BY item");
    assert_eq!(ids(&server), before);
    server.refuses(
        "ALTER MATERIALIZED TABLE totals AS SELECT item FROM sales",
        "`most` reads `totals`",
    );
    server.refuses("ALTER MATERIALIZED TABLE totals AS SELECT n FROM most", "its own rows");
    assert_eq!(server.rows("TABLE most"), "[5]");
    server.run("ALTER MATERIALIZED TABLE totals AS SELECT item, COUNT(*) AS n, 1 AS one FROM sales GROUP BY item");
    assert_eq!(server.rows("TABLE most"), "[2]");
    server.run("ALTER MATERIALIZED TABLE totals REFRESH; INSERT INTO sales VALUES (4, 'tea', 0)");
    assert!(ids(&server).is_disjoint(&before));
    let mut server = server.reopen(&folder);
    assert_eq!(server.rows("TABLE most"), "[3]");
    assert!(
        server
            .rows("SHOW CREATE MATERIALIZED TABLE totals")
            .contains("FRESHNESS = INTERVAL '1' SECOND")
    );
    assert_eq!(std::fs::read_dir(folder.path().join("state/tables")).unwrap().count(), 3);
}

#[test]
fn a_full_refresh_replaces_the_rows_and_readers_get_the_difference() {
    let folder = Folder::new().with("files/n.csv", "1\n2\n2\n");
    let mut server = open(&folder);
    server.run(
        "CREATE TABLE f (n INT) WITH ('connector' = 'filesystem', 'path' = 'n.csv', 'format' = 'csv');
         CREATE MATERIALIZED TABLE m FRESHNESS = INTERVAL '1' DAY AS TABLE f;
         CREATE MATERIALIZED TABLE often FRESHNESS = INTERVAL '1' SECOND REFRESH_MODE = FULL AS SELECT SUM(n) AS n FROM f",
    );
    assert_eq!(server.rows("TABLE m"), "[1] [2] [2]");
    let mut stream = server.session.query("SUBSCRIBE TABLE m").unwrap();
    next_changes(&mut stream);
    let folder = folder.with("files/next.csv", "2\n3\n1\n");
    std::fs::rename(folder.path().join("files/next.csv"), folder.path().join("files/n.csv"))
        .unwrap();
    eventually(|| server.rows("TABLE often") == "[6]");
    assert_eq!(server.rows("TABLE m"), "[1] [2] [2]");
    server.run("ALTER MATERIALIZED TABLE m REFRESH");
    assert_eq!(server.rows("TABLE m"), "[1] [2] [3]");
    assert_eq!(next_changes(&mut stream), "[-D[2], +I[3]]");
}

#[test]
fn a_failure_touches_no_other_job() {
    let folder = Folder::new();
    let mut server = open(&folder);
    server.run(
        "CREATE TABLE t (text STRING); INSERT INTO t VALUES '1';
         CREATE MATERIALIZED TABLE parsed AS SELECT CAST(text AS INT) AS n FROM t;
         CREATE MATERIALIZED TABLE total AS SELECT SUM(n) AS n FROM parsed;
         CREATE MATERIALIZED TABLE other AS SELECT COUNT(*) AS n FROM t;
         INSERT INTO t VALUES '2'",
    );
    assert_eq!(server.rows("TABLE total"), "[3]");
    server.run("INSERT INTO t VALUES 'x'");
    server.refuses("TABLE parsed", "the job of table `parsed` has failed");
    assert_eq!(server.rows("TABLE other"), "[3]");
    eventually(|| {
        let mut query = server.session.query("TABLE total").unwrap();
        query.final_table().is_ok() && query.take_warnings().concat().contains("parsed has failed")
    });
    server.run("ALTER MATERIALIZED TABLE parsed SUSPEND");
    // The table is back at its checkpoint, and so is the one that had read beyond that.
    eventually(|| server.rows("TABLE total") == server.rows("SELECT SUM(n) FROM parsed"));
    eventually(|| status(&server, "total") == JobStatus::Running);
    server.run("ALTER MATERIALIZED TABLE parsed AS SELECT TRY_CAST(text AS INT) AS n FROM t");
    server.run("ALTER MATERIALIZED TABLE parsed RESUME");
    assert_eq!(server.rows("TABLE total"), "[3]");
}

#[test]
fn windows_close_over_a_table_that_only_grows() {
    let folder = Folder::new();
    let mut server = open(&folder);
    server.run(&numbers("numbers", 30_000, 10_000_000));
    server.run(
        "CREATE MATERIALIZED TABLE timed (WATERMARK FOR ts AS ts - INTERVAL '1' DAY) AS SELECT n, TO_TIMESTAMP_LTZ(n, 3) AS ts FROM numbers;
         CREATE MATERIALIZED TABLE counts AS SELECT window_start, window_end, COUNT(*) AS n
           FROM TUMBLE(TABLE timed, DESCRIPTOR(ts), INTERVAL '10' SECOND) GROUP BY window_start, window_end",
    );
    eventually(|| status(&server, "counts") == JobStatus::Finished);
    let mut server = server.reopen(&folder);
    assert_eq!(server.rows("SELECT n FROM counts"), "[10000] [10000] [1] [9999]");
    assert_eq!(
        server.rows("SELECT n FROM counts WHERE window_start = TIMESTAMP '1970-01-01 00:00:30'"),
        "[1]"
    );
}

#[test]
fn a_reader_that_stalls_holds_up_no_writer_and_is_told_when_it_is_too_far_behind() {
    let folder = Folder::new();
    let mut server = open(&folder);
    server.run("CREATE TABLE t (id INT PRIMARY KEY NOT ENFORCED, text STRING); INSERT INTO t VALUES (1, '')");
    let mut stalled = server.session.query("SUBSCRIBE TABLE t").unwrap();
    next_changes(&mut stalled);
    for step in 0..100 {
        server.run(&format!("UPDATE t SET text = CONCAT(REPEAT('x', 1000000), '{step}')"));
        // Each change is then an epoch, until the stream has sent as many as it may.
        if step < 10 {
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
    }
    assert!(stalled.final_table().unwrap_err().message().contains("so far behind"));
}

#[test]
fn a_script_reads_its_own_tables_and_finds_them_in_its_state_folder() {
    let script = "CREATE TABLE f (k STRING, n INT) WITH ('connector' = 'filesystem', 'path' = 'f.csv', 'format' = 'csv');
        CREATE TABLE more (k STRING, n INT);
        CREATE MATERIALIZED TABLE m AS SELECT k, SUM(n) AS n FROM (TABLE f UNION ALL TABLE more) GROUP BY k;
        INSERT INTO more VALUES ('b', 10);";
    let folder = Folder::new().with("f.csv", "a,1\nb,2\na,3\n");
    let batch =
        format!("{script} SET 'execution.runtime-mode' = 'batch'; SELECT * FROM m ORDER BY k");
    assert_eq!(folder.run("-q", &batch).output(), "+I[a, 4]\n+I[b, 12]\n");
    let stream = format!("{script} SELECT SUM(n) FROM m");
    assert!(folder.run("-q --format table", &stream).output().contains("16"));
    assert!(folder.run("-q --state state", &stream).output().ends_with("[16]\n"));
    assert_eq!(folder.run("-q --state state", &stream).output(), "");
    let failing = "CREATE MATERIALIZED TABLE m AS SELECT CAST(t AS INT) AS n FROM (VALUES '1', 'x') AS v (t); TABLE m";
    folder.run("", failing).says(1, &["'x'"]);
}

#[test]
fn a_keyed_table_with_a_watermark_serves_windows_and_temporal_joins() {
    let folder = Folder::new();
    let mut server = open(&folder);
    let at = |hour: u8| format!("TIMESTAMP '2025-01-01 {hour:02}:00:00'");
    server.run(&format!(
        "CREATE TABLE rates (id STRING PRIMARY KEY NOT ENFORCED, rate INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts);
         CREATE TABLE orders (id STRING, ts TIMESTAMP(3), WATERMARK FOR ts AS ts);
         INSERT INTO rates VALUES ('z', 1, {}), ('y', 1, {}), ('a', 100, {});
         CREATE MATERIALIZED TABLE hours AS SELECT window_start, window_end, COUNT(*) AS n
           FROM TUMBLE(TABLE rates, DESCRIPTOR(ts), INTERVAL '1' HOUR) GROUP BY window_start, window_end;
         CREATE MATERIALIZED TABLE priced AS SELECT r.rate FROM orders o LEFT JOIN rates FOR SYSTEM_TIME AS OF o.ts r ON o.id = r.id",
        at(7), at(8), at(9)
    ));
    assert_eq!(server.rows("SELECT HOUR(window_start) FROM hours"), "[7] [8]");
    assert_eq!(server.rows("TABLE priced"), "");
    for (hour, rate) in [(10, 200), (12, 300)] {
        server.run(&format!(
            "INSERT INTO orders VALUES ('a', {}); INSERT INTO rates VALUES ('a', {rate}, {})",
            at(hour),
            at(hour + 1)
        ));
    }
    server.run(&format!("INSERT INTO orders VALUES ('a', {})", at(14)));
    assert_eq!(server.rows("TABLE priced"), "[100] [200]");
}

#[test]
fn a_full_refresh_waits_for_the_tables_that_it_reads() {
    let folder = Folder::new();
    let mut server = open(&folder);
    server.run(&numbers("numbers", 1000, 1000));
    server.run(
        "CREATE MATERIALIZED TABLE counted AS SELECT COUNT(*) AS n FROM numbers;
         CREATE MATERIALIZED TABLE copy REFRESH_MODE = FULL AS TABLE counted",
    );
    eventually(|| server.rows("TABLE copy") == "[1000]");
    server.run("ALTER MATERIALIZED TABLE counted REFRESH");
    eventually(|| server.rows("TABLE copy") == "[1000]");
}

#[test]
fn a_key_that_a_ttl_lets_come_again_is_no_key() {
    let folder = Folder::new();
    let mut server = open(&folder);
    server.run(
        "CREATE TABLE t (id INT, n INT, now AS PROCTIME()); SET 'table.exec.state.ttl' = '1 ms';
         CREATE MATERIALIZED TABLE firsts AS SELECT id, n FROM
           (SELECT *, ROW_NUMBER() OVER (PARTITION BY id ORDER BY now) AS place FROM t) WHERE place = 1",
    );
    eventually(|| {
        server.run("INSERT INTO t VALUES (1, 1)");
        server.rows("SELECT COUNT(*) > 1 FROM firsts") == "[TRUE]"
    });
    assert_eq!(server.rows("SELECT * FROM firsts WHERE id = 1"), server.rows("TABLE firsts"));
}

#[test]
fn a_hint_at_the_very_end_of_a_definition_is_kept() {
    let folder = Folder::new().with("files/a.csv", "1\n").with("files/b.csv", "2\n");
    let table = "CREATE TABLE f (n INT) WITH ('connector' = 'filesystem', 'format' = 'csv', 'path' = 'a.csv');";
    let other_file = folder.path().join("files/b.csv");
    let query = format!("SELECT * FROM f /*+ OPTIONS('path' = '{}') */", other_file.display());
    let init = format!("{table} CREATE VIEW v AS {query}");
    let mut server = super::try_open(&folder, &init, false).unwrap();
    server.run(&format!("CREATE MATERIALIZED TABLE m REFRESH_MODE = FULL AS {query}"));

    let mut server = server.reopen(&folder);
    server.run("ALTER MATERIALIZED TABLE m REFRESH");
    assert_eq!(server.rows("TABLE v UNION ALL TABLE m"), "[2] [2]");
    assert!(server.rows("SHOW CREATE VIEW v").contains("OPTIONS"));
}
