//! How joins are planned, and that no join holds all that an epoch gives.

use crate::harness::{Folder, Process, command, sorted};

fn table(name: &str, columns: &str) -> String {
    format!(
        "CREATE TABLE {name} ({columns}) WITH (
           'connector' = 'filesystem', 'path' = '{name}.csv', 'format' = 'csv', 'csv.null-literal' = '');"
    )
}

fn numbers(rows: usize, line: impl Fn(usize) -> String) -> String {
    (0..rows).map(|row| line(row) + "\n").collect()
}

/// The plan's joins from the top down, each without its properties.
fn joins(folder: &Folder, tables: &str, query: &str) -> Vec<String> {
    let plan = folder.run("", &format!("{tables} EXPLAIN {query}")).output();
    let joins = plan.lines().filter_map(|line| line.split_once("Join "));
    joins.map(|(_, join)| join.split(" on ").next().unwrap().to_owned()).collect()
}

fn harbour() -> (Folder, String) {
    let folder = Folder::new()
        .with("calls.csv", numbers(20_000, |n| format!("{},{}", n % 50, n % 40)))
        .with("sightings.csv", numbers(20_000, |n| format!("{}", n % 50)))
        .with("boats.csv", numbers(50, |n| format!("{n},boat {n}")))
        .with("ports.csv", numbers(40, |n| format!("{n}")));
    let tables = table("calls", "caller INT, called INT")
        + &table("sightings", "seen INT")
        + &table("boats", "boat INT, name STRING")
        + &table("ports", "port INT");
    (folder, tables)
}

#[test]
fn an_equality_avoids_a_cross_product_on_streams_too() {
    let (folder, tables) = harbour();
    let query = "SELECT name FROM boats, ports, calls WHERE caller = boat AND called = port";
    let watched = tables.replace("'format'", "'source.monitor-interval' = '1 s', 'format'");
    for tables in [tables, watched] {
        let joins = joins(&folder, &tables, query);
        assert!(joins.len() == 2 && joins.iter().all(|join| join.contains("keys=")), "{joins:?}");
    }
}

const SEEN_AND_CALLING: &str = "SELECT COUNT(*) FROM calls JOIN sightings ON caller = seen
    JOIN boats ON boat = caller WHERE name = 'boat 7'";

#[test]
fn the_sizes_of_tables_decide_the_order_and_streams_keep_theirs() {
    let (folder, tables) = harbour();
    let written = ["Inner keys=[caller = boat]", "Inner keys=[caller = seen]"];
    assert_eq!(joins(&folder, &tables, SEEN_AND_CALLING), [written[1], written[0]]);
    let watched = tables.replace("'format'", "'source.monitor-interval' = '1 s', 'format'");
    assert_eq!(joins(&folder, &watched, SEEN_AND_CALLING), written);
}

#[test]
fn a_semi_join_thins_out_the_small_table_that_it_reads() {
    let (folder, tables) = harbour();
    let query = "SELECT COUNT(*), SUM(called) FROM calls JOIN boats ON caller = boat
        WHERE boat IN (SELECT port FROM ports WHERE port > 36)";
    let written = ["Semi keys=[boat = port]", "Inner keys=[caller = boat]"];
    assert_eq!(joins(&folder, &tables, query), [written[1], written[0]]);
    let watched = tables.replace("'format'", "'source.monitor-interval' = '1 s', 'format'");
    assert_eq!(joins(&folder, &watched, query), written);

    let called: usize = (0..20_000).filter(|n| (37..40).contains(&(n % 50))).map(|n| n % 40).sum();
    for mode in ["batch", "streaming"] {
        let sql = format!("SET 'execution.runtime-mode' = '{mode}'; {tables} {query}");
        assert_eq!(final_rows(&folder.run("-q", &sql).output()), [format!("[1200, {called}]")]);
    }
}

#[test]
fn a_job_resumes_in_the_order_that_it_began_with() {
    let (folder, tables) = harbour();
    let sql = format!("{tables} {SEEN_AND_CALLING}");
    let mut first = command(folder.path());
    first.args(["run", "-q", "--state", "state", "--batch-size", "10", "-e", &sql]);
    Process::start(first.env("PLIMSOLL_MOST_EPOCHS", "2")).finish().output();
    // With so many boats, a new job would join them last.
    let folder = folder.with("boats.csv", numbers(1_000_000, |n| format!("{n},boat {n}")));
    assert_eq!(joins(&folder, &tables, SEEN_AND_CALLING)[0], "Inner keys=[caller = boat]");
    let resumed = folder.run("-q --state state", &sql).output();
    assert!(resumed.ends_with("[160000]\n"), "{resumed}");
}

/// Each query with keys, beside one that means the same and compares every pair of rows.
const REWRITTEN: [(&str, &str); 9] = [
    (
        "a JOIN b ON a.x = b.x OR a.y = b.y AND a.f < b.f",
        "a JOIN b ON (a.x = b.x OR a.y = b.y AND a.f < b.f) IS TRUE",
    ),
    ("a FULL JOIN b ON a.x IN (b.x, b.y)", "a FULL JOIN b ON (a.x IN (b.x, b.y)) IS TRUE"),
    (
        "a WHERE EXISTS (SELECT * FROM b WHERE a.x = b.y OR a.y = b.x + 9)",
        "a WHERE EXISTS (SELECT * FROM b WHERE (a.x = b.y OR a.y = b.x + 9) IS TRUE)",
    ),
    (
        "a WHERE (x, y) NOT IN (SELECT x, y FROM b WHERE x > 3)",
        "a WHERE NOT EXISTS (SELECT * FROM b WHERE x > 3 AND (a.x = b.x AND a.y = b.y) IS NOT FALSE)",
    ),
    (
        "a WHERE ((x, y, f > 1) IN (SELECT x, y, f > 1 FROM b)) IS NOT FALSE",
        "a WHERE EXISTS (SELECT * FROM b WHERE (a.x = b.x AND a.y = b.y AND (a.f > 1) = (b.f > 1)) IS NOT FALSE)",
    ),
    (
        "a WHERE x >= ALL (SELECT y FROM b WHERE y < 9)",
        "a WHERE NOT EXISTS (SELECT * FROM b WHERE y < 9 AND (a.x >= b.y) IS NOT TRUE)",
    ),
    (
        "a WHERE f < ANY (SELECT f FROM b)",
        "a WHERE EXISTS (SELECT * FROM b WHERE (a.f < b.f) IS TRUE)",
    ),
    (
        "a WHERE EXISTS (SELECT * FROM b WHERE a.x = b.x AND a.f <> b.f)",
        "a WHERE EXISTS (SELECT * FROM b WHERE (a.x = b.x AND a.f <> b.f) IS TRUE)",
    ),
    (
        "a, b, LATERAL (SELECT COUNT(*) FROM b AS c WHERE c.x = a.x AND c.y > b.y) WHERE a.y = b.x",
        "a, b, LATERAL (SELECT COUNT(*) FROM b AS c WHERE c.x = a.x AND c.y > b.y)
         WHERE (a.y = b.x) IS TRUE",
    ),
];

fn random_tables() -> (Folder, String) {
    let mut rng = fastrand::Rng::with_seed(3);
    let mut rows = || {
        let mut csv = String::new();
        for _ in 0..40 {
            let mut number = || Some(rng.u8(..13)).filter(|n| *n < 12).map(|n| n.to_string());
            let (x, y) = (number().unwrap_or_default(), number().unwrap_or_default());
            csv += &format!("{x},{y},{}\n", rng.choice(["", "NaN", "0.0", "-0.0", "1.5"]).unwrap());
        }
        csv
    };
    let folder = Folder::new().with("a.csv", rows()).with("b.csv", rows());
    (folder, table("a", "x INT, y BIGINT, f DOUBLE") + &table("b", "x INT, y BIGINT, f DOUBLE"))
}

#[test]
fn a_correlated_aggregate_is_joined_once_and_gives_what_a_group_by_does() {
    let (folder, tables) = random_tables();
    let numbered = "(SELECT x, y, COUNT(*) AS copies FROM a GROUP BY x, y) AS a";
    let partners = "b.x = a.x AND b.y < a.y";
    let items = "COUNT(b.y) + a.x, SUM(b.y * a.y)";
    let lateral =
        format!("SELECT * FROM {numbered}, LATERAL (SELECT {items} FROM b WHERE {partners})");
    let grouped = format!(
        "SELECT a.x, a.y, copies, {items} FROM {numbered} LEFT JOIN b ON {partners}
         GROUP BY a.x, a.y, copies"
    );
    let kinds = joins(&folder, &tables, &lateral);
    assert!(kinds.len() == 2 && kinds[0].starts_with("Left"), "{kinds:?}");
    let wanted = folder.run("-q", &format!("{tables} {grouped}")).output();
    for flags in ["-q", "-q --workers 3 --batch-size 2"] {
        let given = folder.run(flags, &format!("{tables} {lateral}")).output();
        assert_eq!(final_rows(&given), final_rows(&wanted));
    }
}

#[test]
fn not_in_on_two_columns_finds_its_nulls_without_retractions() {
    let (folder, tables) = random_tables();
    let query = "EXPLAIN SELECT * FROM a WHERE (x, y) NOT IN (SELECT x, y FROM b)";
    let plan = folder.run("", &format!("{tables} {query}")).output();
    let semi = plan.lines().find(|line| line.contains("Join Semi"));
    assert!(semi.is_some_and(|line| line.contains("insert-only")), "{plan}");
}

/// The rows that a changelog adds up to.
fn final_rows(changelog: &str) -> Vec<&str> {
    let mut rows = Vec::new();
    for (kind, row) in changelog.lines().map(|line| line.split_at(2)) {
        if kind.starts_with('+') {
            rows.push(row);
        } else {
            rows.swap_remove(rows.iter().position(|sent| *sent == row).expect(row));
        }
    }
    rows.sort_unstable();
    rows
}

#[test]
fn rewritten_joins_give_the_rows_of_the_plain_ones() {
    let (folder, tables) = random_tables();
    for (rewritten, plain) in REWRITTEN {
        let run = |flags: &str, from: &str| {
            folder.run(&format!("-q {flags}"), &format!("{tables} SELECT * FROM {from}")).output()
        };
        let wanted = run("", plain);
        assert!(!final_rows(&wanted).is_empty(), "{plain}");
        for flags in ["--workers 3 --batch-size 4", "--set execution.runtime-mode=batch"] {
            assert_eq!(final_rows(&run(flags, rewritten)), final_rows(&wanted), "{rewritten}");
        }
    }
}

#[test]
fn a_rewritten_join_has_keys_or_meets_few_rows() {
    let (folder, tables) = random_tables();
    for (from, _) in REWRITTEN {
        let plan = folder.run("", &format!("{tables} EXPLAIN SELECT * FROM {from}")).output();
        for join in plan.lines().filter(|it| it.contains("Join ") && !it.contains("keys=")) {
            // The other input is the patterns of NULLs, or a row of extremes.
            assert!(join.contains("$null") || plan.contains("GroupAggregate calls="), "{plan}");
        }
    }
}

#[test]
fn an_equality_of_floats_under_an_or_is_no_key() {
    let folder = Folder::new().with("a.csv", "1,0.0\n2,NaN\n").with("b.csv", "3,-0.0\n4,NaN\n");
    let tables = table("a", "x INT, f DOUBLE") + &table("b", "x INT, f DOUBLE");
    let query = "SELECT a.x, b.x FROM a JOIN b ON a.x = b.x OR a.f = b.f";
    assert_eq!(folder.run("-q", &format!("{tables} {query}")).output(), "+I[1, 3]\n");
}

#[test]
fn a_comparison_with_any_row_stays_insert_only() {
    let folder = Folder::new().with("a.csv", "5\n2\n8\n").with("b.csv", "1\n3\n6\n");
    let tables = table("a", "x INT") + &table("b", "x INT") + &table("c", "x INT");
    let query = "SELECT x FROM a WHERE x < ANY (SELECT x FROM b)";
    let changelog = folder.run("--batch-size 1", &format!("{tables} {query}")).output();
    assert_eq!(sorted(&changelog), ["+I[2]", "+I[5]"]);
    folder.run("", &format!("{tables} INSERT INTO c {query}")).output();
}

/// Without its LIMIT, each query has over a billion rows in its first epoch.
#[test]
fn a_limit_stops_the_work_under_it() {
    let folder = Folder::new().with("t.csv", numbers(40_000, |n| format!("1,{n}")));
    let tables = table("t", "k INT, n INT, ts AS TO_TIMESTAMP_LTZ(n, 3), WATERMARK FOR ts AS ts");
    let hop = "HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '1' SECOND, INTERVAL '1' DAY)";
    for rows in [
        "SELECT a.n, b.n FROM t a JOIN t b ON a.k = b.k",
        "SELECT a.n, b.n FROM t a JOIN t b ON a.k = b.k
           AND a.ts BETWEEN b.ts - INTERVAL '1' DAY AND b.ts + INTERVAL '1' DAY",
        &format!("SELECT n, window_end FROM {hop}"),
        &format!("SELECT n, COUNT(*) FROM {hop} GROUP BY n, window_start, window_end"),
    ] {
        for operators in ["auto", "differential"] {
            let flags = format!(
                "-q --workers 2 --set plimsoll.memory.limit=400mb --set plimsoll.operators={operators}"
            );
            let run = || folder.run(&flags, &format!("{tables} {rows} LIMIT 5")).output();
            let printed = run();
            assert_eq!(printed.lines().count(), 5, "{rows}");
            assert_eq!(run(), printed, "{rows}");
        }
    }
}

#[test]
fn an_epoch_of_many_turns_gives_every_row_once() {
    let folder = Folder::new().with("t.csv", numbers(900, |n| format!("{},{n}", n % 2)));
    let pairs = "SELECT a.n AS x, b.n AS y FROM t a LEFT JOIN t b ON a.k = b.k";
    let query = format!(
        "SELECT COUNT(*), SUM(CAST(x AS BIGINT) * y) FROM ({pairs})
         WHERE NOT EXISTS (SELECT * FROM t WHERE n = x + y + 1)"
    );
    let kept = (0..900_i64).flat_map(|x| (0..900).map(move |y| (x, y)));
    let kept: Vec<_> = kept.filter(|(x, y)| x % 2 == y % 2 && x + y + 1 >= 900).collect();
    let sum: i64 = kept.iter().map(|(x, y)| x * y).sum();
    let printed = folder.run("-q --workers 2", &(table("t", "k INT, n INT") + &query)).output();
    assert_eq!(final_rows(&printed), [format!("[{}, {sum}]", kept.len())]);
}

#[test]
fn joins_on_one_key_share_an_arrangement() {
    let (folder, tables) = harbour();
    let query = "SELECT name FROM boats WHERE EXISTS (SELECT * FROM sightings WHERE seen = boat)
        UNION ALL SELECT 'no ' || name FROM boats
        WHERE NOT EXISTS (SELECT * FROM sightings WHERE seen = boat)";
    let folder = folder.with("boats.csv", "7,Puffin\n99,Tern\n");
    for flags in ["--workers 1", "--workers 3 --batch-size 5000"] {
        let printed = folder.run(&format!("-q {flags}"), &format!("{tables} {query}")).output();
        assert_eq!(final_rows(&printed), ["[Puffin]", "[no Tern]"]);
    }
}

#[test]
fn of_two_large_tables_a_left_join_reads_the_right_first_and_retracts_nothing() {
    const ROWS: usize = 3000;
    let padding = "x".repeat(400);
    let folder = Folder::new()
        .with("a.csv", numbers(ROWS, |n| format!("{n},{padding}")))
        .with("b.csv", numbers(ROWS + 1, |n| format!("{},{padding}", ROWS - n)));
    let tables = table("a", "n INT, text STRING") + &table("b", "n INT, text STRING");
    let retractions = |settings: &str| {
        let sql = format!("{settings}{tables} SELECT a.n, b.n FROM a LEFT JOIN b ON a.n = b.n");
        let printed = folder.run("--batch-size 500", &sql).output();
        let retractions = printed.lines().filter(|line| line.starts_with('-')).count();
        assert_eq!(printed.lines().count(), ROWS + 2 * retractions);
        retractions
    };
    assert_eq!(retractions(""), 0);
    assert!(retractions("SET 'table.exec.state.ttl' = '1 h';") > 0);
}

#[test]
fn a_large_table_that_two_joins_wait_for_is_read_first() {
    const ROWS: usize = 3000;
    let padding = "x".repeat(400);
    let folder = Folder::new()
        .with("a.csv", numbers(ROWS + 1, |n| format!("{n},{},{padding}", n % 1000)))
        .with("b.csv", numbers(ROWS, |n| format!("{n},{},{padding}", n % 1000)));
    let columns = "n INT, k INT, text STRING";
    let query = "SELECT a.n, total FROM a JOIN b ON a.n = b.n,
        LATERAL (SELECT SUM(c.n) AS total FROM a AS c WHERE c.k = b.k AND c.n <> a.n)";
    let sql = table("a", columns) + &table("b", columns) + query;
    // Each sum is then whole at once, and is never revised.
    let printed = folder.run("--batch-size 500", &sql).output();
    assert_eq!(printed.lines().count(), ROWS);
}
