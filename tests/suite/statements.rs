//! Statement sets, CREATE TABLE AS, batch mode, sinks that take only inserts, and SQL beyond Flink's.

use crate::harness::{Folder, SCORES, file_sink, file_table, stdin_table};

const BATCH: &str = "SET 'execution.runtime-mode' = 'batch';\n";
const TO_OUT: &str = "WITH ('connector' = 'filesystem', 'path' = 'out', 'format' = 'csv')";

fn on_scores(sql: &str) -> String {
    file_table(SCORES, "scores.csv") + sql
}

/// Standard input can be read only once, so both inserts see every row only if they share it.
#[test]
fn the_inserts_of_a_statement_set_share_their_source() {
    let inserts = "INSERT INTO `out` SELECT * FROM t WHERE score > 10;
                   INSERT INTO names SELECT name FROM t;";
    for opening in ["EXECUTE STATEMENT SET BEGIN", "BEGIN STATEMENT SET;"] {
        let tables = stdin_table(SCORES)
            + &file_sink(SCORES)
            + "CREATE TABLE names (name STRING) WITH ('connector' = 'print');";
        let folder = Folder::new();
        let mut process = folder.start("", &format!("{tables} {opening} {inserts} END;"));
        process.send("alice,10\nbob,20");
        assert_eq!(process.finish().output(), "+I[alice]\n+I[bob]\n");
        assert_eq!(folder.published(), ["bob,20"]);
    }
}

#[test]
fn create_table_as_writes_a_table_that_can_be_read() {
    let sql = format!(
        "CREATE TABLE high {TO_OUT} AS SELECT name, score * 2 AS twice FROM t WHERE score > 10;
         {BATCH} SELECT SUM(twice) FROM high"
    );
    let folder = Folder::with_scores();
    assert_eq!(folder.run("", &on_scores(&sql)).output(), "+I[100]\n");
    assert_eq!(folder.published(), ["alice,60", "bob,40"]);
}

#[test]
fn only_replace_takes_the_name_of_another_table() {
    let run = |before: &str, verb: &str| {
        let sql = format!(
            "{before} {verb} copied {TO_OUT} AS SELECT score FROM t WHERE name = 'bob';
             SELECT score FROM copied"
        );
        Folder::with_scores().run("", &on_scores(&sql))
    };
    let old = "CREATE TABLE copied (other DATE) WITH ('connector' = 'blackhole');";
    for (before, verb) in
        [(old, "REPLACE TABLE"), (old, "CREATE OR REPLACE TABLE"), ("", "CREATE OR REPLACE TABLE")]
    {
        assert_eq!(run(before, verb).output(), "+I[20]\n");
    }
    run(old, "CREATE TABLE").says(1, &["`copied`", "exists"]);
    run("", "REPLACE TABLE").says(1, &["`copied`"]);
}

#[test]
fn a_sink_of_inserts_names_the_clause_that_updates() {
    for (query, clause) in [
        ("SELECT name, SUM(score) FROM t GROUP BY name", "the GROUP BY on line 5"),
        (
            "SELECT t.name, u.score FROM t LEFT JOIN t u ON t.score < u.score",
            "the outer JOIN on line 5",
        ),
        ("SELECT * FROM t ORDER BY score LIMIT 2", "the Top-N on line 5"),
        ("SELECT * FROM t WHERE score NOT IN (SELECT score + 10 FROM t)", "the subquery on line 5"),
    ] {
        let sql = on_scores(&format!("{}INSERT INTO `out` {query}", file_sink(SCORES)));
        let folder = Folder::with_scores();
        folder
            .run("", &sql)
            .says(1, &["`out` takes only inserts", clause, "'batch'", "TUMBLE", "'print'"]);
        assert_eq!(folder.published(), [""; 0]);
        folder.run("", &format!("{BATCH}{sql}")).output();
        assert_ne!(folder.published(), [""; 0], "{query}");
    }
}

#[test]
fn batch_mode_gives_final_rows_in_any_order() {
    for (query, rows) in [
        (
            "SELECT name, SUM(score) AS total FROM t GROUP BY name ORDER BY total",
            "+I[bob, 20]\n+I[alice, 40]\n",
        ),
        ("SELECT score FROM t ORDER BY name DESC, -score LIMIT 2 OFFSET 1", "+I[30]\n+I[10]\n"),
        ("SELECT COUNT(*), MAX(score) FROM t WHERE score > 99", "+I[0, NULL]\n"),
        ("SELECT name FROM t GROUP BY ALL name ORDER BY name", "+I[alice]\n+I[bob]\n"),
    ] {
        let ended = Folder::with_scores()
            .run("--workers 3 --batch-size 1", &on_scores(&format!("{BATCH}{query}")));
        assert_eq!(ended.output(), rows);
    }
}

#[test]
fn batch_mode_keeps_every_copy_that_a_set_operation_leaves() {
    for operation in ["EXCEPT ALL SELECT 1", "INTERSECT ALL SELECT * FROM (VALUES 1, 1)"] {
        let sql = format!(
            "SET 'execution.runtime-mode' = 'batch'; SELECT * FROM (VALUES 1, 1, 1) {operation}"
        );
        assert_eq!(Folder::new().run("", &sql).output(), "+I[1]\n+I[1]\n");
    }
}

#[test]
fn recursion_stops_at_its_limit_of_rounds() {
    let count = |limit: usize, condition: &str| {
        let sql = format!(
            "{BATCH} SET 'plimsoll.recursion.max-rounds' = '{limit}';
             WITH RECURSIVE up (n) AS (VALUES (0) UNION ALL SELECT n + 1 FROM up WHERE {condition})
             SELECT MAX(n) FROM up"
        );
        Folder::new().run("--workers 2", &sql)
    };
    assert_eq!(count(20, "n < 20").output(), "+I[20]\n");
    for condition in ["n < 21", "TRUE"] {
        let ended =
            count(20, condition).says(1, &["after 20 rounds", "plimsoll.recursion.max-rounds"]);
        assert_eq!(ended.stdout, "");
    }
}

#[test]
fn min_by_and_max_by_follow_deletes() {
    let log = r#"
        {"op": "c", "after": {"name": "ada", "score": 2}}
        {"op": "c", "after": {"name": "bo", "score": 9}}
        {"op": "c", "after": {"name": "cy", "score": null}}
        {"op": "c", "after": {"name": null, "score": 1}}
        {"op": "d", "before": {"name": "bo", "score": 9}}"#;
    let sql = file_table(SCORES, "log").replace("csv", "debezium-json")
        + "SELECT MIN_BY(name, score), MAX_BY(name, score) FROM t";
    let output = Folder::new().with("log", log).run("--workers 1 --batch-size 1", &sql).output();
    let arrivals: Vec<_> = output.lines().filter(|line| line.starts_with('+')).collect();
    assert_eq!(arrivals, ["+I[ada, ada]", "+U[ada, bo]", "+U[NULL, bo]", "+U[NULL, ada]"]);
}

#[test]
fn a_single_value_must_be_alone() {
    for query in [
        "SELECT (SELECT score FROM t WHERE $test)",
        "SELECT SINGLE_VALUE(score) FROM t WHERE $test",
    ] {
        let run = |test| {
            Folder::with_scores()
                .run("", &on_scores(&format!("{BATCH}{}", query.replace("$test", test))))
        };
        assert_eq!(run("name = 'bob'").output(), "+I[20]\n");
        run("name = 'alice'").says(1, &["more than one row"]);
    }
}

/// It would outlast the harness's patience if each statement paid for all those before it.
#[test]
fn a_script_may_define_many_views() {
    let view = |n| format!("CREATE VIEW v{n} AS SELECT MAX({n}) AS n;\n");
    let script = (0..20_000).map(view).collect::<String>() + "TABLE v19999";
    let ended = Folder::new().with("q.sql", script).call(&["run", "q.sql"]);
    assert_eq!(ended.output(), "+I[19999]\n");
}

#[test]
fn a_table_in_memory_keeps_its_rows_when_it_is_altered() {
    let sql = "CREATE TABLE m (n INT); INSERT INTO m VALUES (1);
               ALTER TABLE m ADD (s STRING, twice AS n * 2); TABLE m";
    assert_eq!(Folder::new().run("", &format!("{BATCH}{sql}")).output(), "+I[1, NULL, 2]\n");
    let strict = sql.replace("s STRING", "s STRING NOT NULL");
    Folder::new().run("", &format!("{BATCH}{strict}")).says(1, &["`s` is NOT NULL, but earlier"]);
}

#[test]
fn a_table_of_the_program_keeps_its_rows_when_it_is_altered() -> plimsoll::Result<()> {
    let mut session = plimsoll::Session::new();
    session.create_table("scores", SCORES, [("ada", 1)])?;
    session.run(&format!("{BATCH} ALTER TABLE scores ADD twice AS score * 2"))?;
    let rows = session.query("TABLE scores")?.final_table()?;
    assert_eq!(Vec::from_iter(rows.iter().map(|row| row.to_string())), ["[ada, 1, 2]"]);

    session.run("ALTER TABLE scores DROP name")?;
    let error = session.run("TABLE scores").unwrap_err();
    assert!(error.message().contains("not those that the program made it with"), "{error}");
    Ok(())
}

#[test]
fn the_statements_of_flink_that_have_a_meaning_here_run() {
    let sql = "ADD JAR '/lib/connector.jar';
        REMOVE JAR '/lib/connector.jar';
        SHOW JARS;
        CREATE CATALOG IF NOT EXISTS c COMMENT 'x' WITH ('type' = 'generic_in_memory');
        ALTER CATALOG c SET ('default-database' = 'e');
        ALTER CATALOG c RESET ('default-database');
        ALTER CATALOG c COMMENT 'y';
        DESCRIBE CATALOG EXTENDED c;
        SHOW CREATE CATALOG c;
        SHOW CATALOGS LIKE 'c';
        DROP CATALOG c;
        USE CATALOG default_catalog;
        SHOW CURRENT CATALOG;
        CREATE DATABASE d;
        ALTER DATABASE d SET ('a' = 'b');
        DESCRIBE DATABASE EXTENDED d;
        SHOW DATABASES IN default_catalog NOT ILIKE 'x';
        USE d;
        SHOW CURRENT DATABASE;
        CREATE TABLE t (a INT, b INT) WITH ('connector' = 'blackhole');
        CREATE TABLE u LIKE t;
        CREATE TABLE w WITH ('connector' = 'blackhole') AS SELECT 1 AS a;
        REPLACE TABLE w WITH ('connector' = 'blackhole') AS SELECT 2 AS a;
        ALTER TABLE u ADD c INT FIRST;
        ALTER TABLE u MODIFY (c BIGINT AFTER a);
        ALTER TABLE u RENAME c TO e;
        ALTER TABLE u DROP e;
        ALTER TABLE u SET ('k' = 'v');
        ALTER TABLE u RESET ('k');
        ALTER TABLE IF EXISTS u RENAME TO x;
        DROP TABLE x;
        DESCRIBE EXTENDED t;
        SHOW TABLES FROM d;
        SHOW COLUMNS IN t LIKE 'a';
        SHOW CREATE TABLE t;
        CREATE VIEW v AS SELECT 1 AS a;
        ALTER VIEW v AS SELECT 2 AS a;
        ALTER VIEW v RENAME TO y;
        SHOW VIEWS;
        SHOW CREATE VIEW y;
        DROP VIEW y;
        SHOW USER FUNCTIONS;
        DESCRIBE FUNCTION EXTENDED ABS;
        DROP TEMPORARY SYSTEM FUNCTION IF EXISTS f;
        EXECUTE INSERT INTO t VALUES (1, 2);
        EXECUTE STATEMENT SET BEGIN INSERT INTO t VALUES (1, 2); END;
        BEGIN STATEMENT SET; INSERT INTO t VALUES (1, 2); END;
        EXPLAIN PLAN FOR SELECT 1;
        EXPLAIN ESTIMATED_COST, CHANGELOG_MODE, PLAN_ADVICE, JSON_EXECUTION_PLAN SELECT 1;
        SET 'table.local-time-zone' = 'UTC';
        SET pipeline.jars = file:///lib/a.jar;
        SET;
        RESET 'table.local-time-zone';
        RESET;
        USE default_database;
        DROP DATABASE d CASCADE";
    Folder::new().run("", sql).says(0, &["jars have no effect"]);
}

#[test]
fn the_other_statements_of_flink_are_refused_by_name() {
    let refuses = |sql: &str, name: &str| {
        Folder::new().run("", sql).says(1, &[&format!("{name} is not supported")]);
    };
    for (sql, name) in [
        ("CREATE TABLE t (a INT); UPDATE t SET a = 1", "UPDATE"),
        ("CREATE TABLE t (a INT); DELETE FROM t", "DELETE"),
        ("MERGE INTO t USING u ON TRUE WHEN MATCHED THEN UPDATE SET a = 1", "MERGE"),
        ("UPSERT INTO t VALUES 1", "UPSERT"),
        ("TRUNCATE TABLE t", "TRUNCATE TABLE"),
        ("ANALYZE TABLE t COMPUTE STATISTICS", "ANALYZE TABLE"),
        ("CALL p()", "CALL"),
        ("SHOW PROCEDURES", "SHOW PROCEDURES"),
        ("LOAD MODULE m", "LOAD MODULE"),
        ("UNLOAD MODULE m", "UNLOAD MODULE"),
        ("USE MODULES core", "USE MODULES"),
        ("SHOW MODULES", "SHOW MODULES"),
        ("SHOW FULL MODULES", "SHOW FULL MODULES"),
        ("COMPILE PLAN 'p' FOR INSERT INTO t VALUES 1", "COMPILE PLAN"),
        ("COMPILE AND EXECUTE PLAN 'p' FOR INSERT INTO t VALUES 1", "COMPILE AND EXECUTE PLAN"),
        ("EXECUTE PLAN 'p'", "EXECUTE PLAN"),
        ("ALTER TEMPORARY SYSTEM FUNCTION f AS 'x'", "ALTER FUNCTION"),
        ("SHOW PARTITIONS t", "SHOW PARTITIONS"),
        ("ALTER TABLE t ADD PARTITION (p = 1)", "ADD PARTITION"),
        ("ALTER TABLE t DROP IF EXISTS PARTITION (p = 1)", "PARTITION"),
        ("ALTER TABLE t PARTITION (p = 1) SET ('a' = 'b')", "PARTITION"),
        ("CREATE TABLE t (a INT) DISTRIBUTED BY HASH(a) INTO 2 BUCKETS", "DISTRIBUTED BY"),
        ("CREATE TABLE t (a INT) DISTRIBUTED INTO 2 BUCKETS", "DISTRIBUTED INTO"),
        ("ALTER TABLE t ADD DISTRIBUTION BY (a)", "DISTRIBUTION"),
        ("ALTER TABLE t MODIFY DISTRIBUTION INTO 2 BUCKETS", "DISTRIBUTION"),
        ("ALTER TABLE t DROP DISTRIBUTION", "DISTRIBUTION"),
        ("SHOW MODELS", "MODELS"),
        ("SHOW CONNECTIONS", "CONNECTIONS"),
        ("CREATE TEMPORARY SYSTEM CONNECTION c WITH ('a' = 'b')", "CONNECTION"),
    ] {
        refuses(sql, name);
    }
    for kind in ["MODEL", "CONNECTION"] {
        for verb in ["CREATE", "ALTER", "DROP", "DESCRIBE", "SHOW CREATE"] {
            refuses(&format!("{verb} {kind} x"), kind);
        }
    }
    let function = "CREATE FUNCTION f AS 'x' LANGUAGE JAVA USING ARTIFACT 'a.jar' WITH ('k' = 'v')";
    Folder::new().run("", function).says(1, &["Java or Scala cannot be loaded"]);
}
