//! Queries whose results a rewrite or an inferred type could change.

use crate::harness::{Folder, file_table};

const COLUMNS: &str = "a INT NOT NULL, d DECIMAL(10, 2)";

fn run(query: &str) -> crate::harness::Ended {
    Folder::new().with("t.csv", "1,1.25\n2,0.25\n").run("", &(file_table(COLUMNS, "t.csv") + query))
}

#[track_caller]
fn check(query: &str, rows: &[&str]) {
    let output = run(&format!("SET 'execution.runtime-mode' = 'batch'; {query}")).output();
    let mut lines: Vec<_> = output.lines().collect();
    lines.sort_unstable();
    assert_eq!(lines, rows, "{query}");
}

#[test]
fn a_wide_decimal_is_compared_with_all_its_digits() {
    let having = "SELECT SUM(d) > 1.499, SUM(d) = 1.499, SUM(d) = 1.500, SUM(d) <> 1.501 FROM t";
    check(having, &["+I[TRUE, FALSE, TRUE, TRUE]"]);
}

#[test]
fn a_random_value_is_drawn_once_however_often_it_is_read() {
    check("SELECT u = u FROM (SELECT UUID() AS u FROM t)", &["+I[TRUE]", "+I[TRUE]"]);
}

#[test]
fn an_alias_hides_no_column_from_an_aggregate() {
    check("SELECT SUM(a) AS a FROM t ORDER BY SUM(a)", &["+I[3]"]);
    run("SELECT SUM(a) AS s FROM t HAVING MAX(s) > 1").says(1, &["`s`", "cannot stand in"]);
}

#[test]
fn an_expression_on_a_rolled_up_key_may_be_null() {
    check(
        "SELECT COALESCE(b, -1), b IS NULL FROM (SELECT a + 1 AS b FROM t GROUP BY ROLLUP (a))",
        &["+I[-1, TRUE]", "+I[2, FALSE]", "+I[3, FALSE]"],
    );
}

#[test]
fn a_recursive_decimal_outgrows_its_first_value() {
    check(
        "WITH RECURSIVE r(n) AS (SELECT 1.5 UNION ALL SELECT n * 10 FROM r WHERE n < 100)
         SELECT MAX(n) FROM r",
        &["+I[150.0]"],
    );
}

#[test]
fn joins_find_their_keys() {
    for query in [
        "SELECT x.d FROM t x, t y WHERE x.a = y.a UNION ALL SELECT x.d FROM t x, t y WHERE x.d = y.d",
        "SELECT x.d FROM t x, t y WHERE x.a = y.a AND x.d > 1 OR x.a = y.a AND y.d < 0",
    ] {
        let plan = run(&format!("EXPLAIN {query}")).output();
        let joins: Vec<_> = plan.lines().filter(|line| line.contains("Join")).collect();
        assert!(!joins.is_empty() && joins.iter().all(|it| it.contains(" = ")), "{plan}");
        assert!(joins.iter().all(|it| it.contains("keys=[") && !it.contains("keys=[]")), "{plan}");
    }
}

#[test]
fn rows_in_processing_time_are_no_peers() {
    let sql =
        file_table("a INT, p AS PROCTIME()", "t.csv") + "SELECT SUM(a) OVER (ORDER BY p) FROM t";
    assert_eq!(Folder::new().with("t.csv", "1\n2\n").run("", &sql).output(), "+I[1]\n+I[3]\n");
}

#[test]
fn a_filter_does_not_grow_on_its_way_through_many_projections() {
    let step = |n| format!(", t{} AS (SELECT n{} AS n FROM t{n})", n + 1, " + 1".repeat(150));
    let steps: String = (0..190).map(step).collect();
    let folder = crate::harness::Folder::new().with(
        "q.sql",
        format!("WITH t0 (n) AS (VALUES 0, -99999){steps} SELECT n FROM t190 WHERE n > 0"),
    );
    assert_eq!(folder.call(&["run", "q.sql"]).output(), "+I[28500]\n");
}

#[test]
fn what_has_no_meaning_where_it_stands_is_refused() {
    let pattern = |measure: &str, rest: &str| {
        format!(
            "SELECT * FROM t MATCH_RECOGNIZE (ORDER BY a MEASURES {measure} AS m PATTERN (u B) {rest})"
        )
    };
    let around = |inner: String| format!("SELECT * FROM (VALUES 1) AS o (n), LATERAL ({inner})");
    let times = "(VALUES TIMESTAMP '2025-01-01 00:00:00') AS v (ts)";
    let second = "ts, INTERVAL '1' SECOND";
    for (query, cause) in [
        (pattern("GROUPING(a)", ""), "GROUPING cannot stand in MATCH_RECOGNIZE"),
        (pattern("1", "SUBSET U = (u, B) DEFINE U AS a > 0"), "`U` is a subset"),
        (around(pattern("n", "")), "cannot mention the query around it"),
        (around(pattern("1", "DEFINE B AS a > n")), "cannot mention the query around it"),
        (
            format!("SELECT 1 FROM {times} GROUP BY TUMBLE({second}), SESSION({second})"),
            "only one window",
        ),
        ("SELECT JSON_ARRAYAGG('k', a) FROM t".to_owned(), "cannot apply JSON_ARRAYAGG"),
    ] {
        run(&format!("SET 'execution.runtime-mode' = 'batch'; {query}")).says(1, &[cause]);
    }
}

#[test]
fn the_largest_offset_skips_every_row() {
    for order in ["", "ORDER BY a"] {
        let query = format!("SELECT a FROM t {order} LIMIT 2 OFFSET {}", u64::MAX);
        check(&query, &[]);
        assert_eq!(run(&query).output(), "");
    }
}

#[test]
fn a_union_is_ordered_by_a_cast_that_changes_nothing() {
    let query = "SELECT a FROM t UNION ALL SELECT 0 ORDER BY TRY_CAST(a AS INT) DESC, -a LIMIT 1";
    check(query, &["+I[2]"]);
}

#[test]
fn the_greatest_offset_can_be_explained() {
    let query = format!("EXPLAIN SELECT a FROM t ORDER BY a LIMIT 1 OFFSET {}", u64::MAX);
    assert!(run(&query).output().contains("TopN"));
}

#[test]
fn the_default_of_lag_keeps_its_length() {
    check("SELECT LAG('ab', 1, 'longer') OVER (ORDER BY a) FROM t", &["+I[ab]", "+I[longer]"]);
    check("SELECT LEAD('abc', 1, 'x') OVER (ORDER BY a) FROM t", &["+I[abc]", "+I[x]"]);
}

#[test]
fn a_plus_sign_is_for_numbers() {
    check("SELECT +a, +2, - +d FROM t WHERE a = 1", &["+I[1, 2, -1.25]"]);
    run("SELECT +'a'").says(1, &["cannot apply +"]);
}

#[test]
fn only_the_operators_within_a_recursion_run_on_differential() {
    let plan = run(
        "EXPLAIN WITH RECURSIVE r (n) AS (VALUES (1) UNION SELECT a FROM r JOIN t ON a = n + 1)
                    SELECT MAX(n) FROM r",
    )
    .output();
    let is_marked =
        |name| plan.lines().find(|it| it.contains(name)).unwrap().contains("on differential");
    assert!(is_marked("Join") && !is_marked("Aggregate"), "{plan}");
}

#[test]
fn distinct_values_keep_their_order_where_slices_of_a_window_merge() {
    let columns = "s STRING, ms BIGINT, ts AS TO_TIMESTAMP_LTZ(ms, 3), WATERMARK FOR ts AS ts";
    let query = "SELECT FIRST_VALUE(DISTINCT s), LAST_VALUE(DISTINCT s)
                 FROM HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '1' SECOND, INTERVAL '2' SECOND)
                 GROUP BY window_start, window_end";
    let folder = Folder::new().with("t.csv", "b,100\na,200\nd,1100\nc,1200\nb,1300\n");
    let output = folder.run("", &(file_table(columns, "t.csv") + query)).output();
    assert_eq!(output, "+I[b, a]\n+I[b, c]\n+I[d, b]\n");
}
