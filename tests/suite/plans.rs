//! What EXPLAIN says of pushdown, sharing, changelog modes, keys and state.

use crate::harness::Folder;

const TABLES: &str = "
    CREATE TABLE orders (id INT, customer INT, total INT, note STRING)
    WITH ('connector' = 'filesystem', 'path' = 'orders', 'format' = 'csv');
    CREATE TABLE customers (id INT PRIMARY KEY NOT ENFORCED, region STRING, name STRING)
    WITH ('connector' = 'filesystem', 'path' = 'customers', 'format' = 'debezium-json');
    CREATE TABLE clicks (page STRING, ts TIMESTAMP(3), WATERMARK FOR ts AS ts)
    WITH ('connector' = 'stdin', 'format' = 'csv');
    CREATE TABLE shown (a INT, b INT) WITH ('connector' = 'print');";

#[track_caller]
fn check(sql: &str, plan: &str) {
    assert_eq!(Folder::new().run("", &format!("{TABLES} {sql}")).output().trim(), plan.trim());
}

#[test]
fn filters_and_projections_go_below_a_join() {
    check(
        "EXPLAIN SELECT o.id, region FROM orders o, customers c
         WHERE o.customer = c.id AND total > 10 AND region <> 'north'",
        "
Project id, region (updating)
  Join Inner keys=[customer = id] on arrangements (updating; state for every row)
    Project id, customer (insert-only)
      Filter total > 10 (insert-only)
        Scan orders columns=[id, customer, total] (insert-only)
    Filter region <> 'north' (updating; key [id])
      Project id, region (updating; key [id])
        Normalize keys=[id] (updating; key [id]; state for every key)
          Scan customers columns=[id, region, CHANGE_DETAIL()] (updating)",
    );
}

#[test]
fn a_query_that_is_read_twice_runs_once() {
    check(
        "EXPLAIN WITH spent AS (SELECT customer, SUM(total) AS total FROM orders GROUP BY customer)
         SELECT customer FROM spent WHERE total = (SELECT MAX(total) FROM spent)",
        "
Project customer (updating; key [customer])
  Join Inner keys=[total = EXPR$0] on arrangements (updating; key [customer]; state for every row)
    #1 Project customer, $1 AS total (updating; key [customer])
      GroupAggregate keys=[customer] calls=[SUM(total)] running, in two phases (updating; key [customer]; state for every key)
        Scan orders columns=[customer, total] (insert-only)
    Project $0 AS EXPR$0 (updating; key [])
      GroupAggregate calls=[MAX(total)] running (updating; key []; state for every row)
        Project total (updating)
          Reuse #1",
    );
}

#[test]
fn a_statement_set_scans_a_table_once() {
    check(
        "EXPLAIN STATEMENT SET BEGIN
           INSERT INTO shown SELECT id, total FROM orders;
           INSERT INTO shown SELECT customer, MAX(total) FROM orders GROUP BY customer;
         END",
        "
Insert into shown
  Project id AS a, total AS b (insert-only)
    #1 Scan orders columns=[id, customer, total] (insert-only)
Insert into shown
  Project customer AS a, $1 AS b (updating; key [a])
    GroupAggregate keys=[customer] calls=[MAX(total)] running, in two phases (updating; key [customer]; state for every key)
      Project customer, total (insert-only)
        Reuse #1",
    );
}

#[test]
fn a_ttl_or_a_window_bounds_state() {
    check(
        "SET 'table.exec.state.ttl' = '1 h';
         EXPLAIN SELECT page, COUNT(*) AS n FROM clicks GROUP BY page",
        "
Project page, $1 AS n (updating; key [page])
  GroupAggregate keys=[page] calls=[COUNT(*)] running, in two phases (updating; key [page]; state until idle for 1 h)
    Scan clicks columns=[page] (insert-only)",
    );
    check(
        "EXPLAIN SELECT page, window_end, COUNT(*) AS n
         FROM TUMBLE(TABLE clicks, DESCRIPTOR(ts), INTERVAL '1' MINUTE)
         GROUP BY page, window_start, window_end",
        "
Project page, window_end, $1 AS n (insert-only)
  WindowAggregate keys=[page] calls=[COUNT(*)] TUMBLE(1 min) by ts, in two phases (insert-only; key [page, window_start, window_end]; time [window_time]; state until the watermark passes)
    Scan clicks columns=[page, ts] watermark=[ts] (insert-only; time [ts])",
    );
}
