//! Iceberg in a local warehouse. `tests/storage` has the tests with other engines and with servers.

use std::fs;

use crate::harness::{Ended, Folder, sorted};

const LAKE: &str = "CREATE CATALOG lake WITH ('type' = 'iceberg', 'catalog-type' = 'hadoop', 'warehouse' = 'lake');
    USE CATALOG lake; SET 'table.dml-sync' = 'true';";

fn run(folder: &Folder, sql: &str) -> Ended {
    folder.run("", &format!("{LAKE}\n{sql}"))
}

#[track_caller]
fn check(folder: &Folder, sql: &str, rows: &[&str]) {
    assert_eq!(sorted(&run(folder, sql).output()), rows);
}

fn metadata(folder: &Folder) -> serde_json::Value {
    let read =
        |name: &str| fs::read_to_string(folder.path().join("lake/default/t/metadata").join(name));
    let version = read("version-hint.text").unwrap();
    serde_json::from_str(&read(&format!("v{version}.metadata.json")).unwrap()).unwrap()
}

fn snapshot_ids(folder: &Folder) -> Vec<i64> {
    let snapshots = metadata(folder)["snapshots"].as_array().unwrap().clone();
    snapshots.iter().map(|snapshot| snapshot["snapshot-id"].as_i64().unwrap()).collect()
}

#[test]
fn the_catalog_changes_only_when_a_statement_really_runs() {
    let folder = Folder::new();
    let script = "CREATE DATABASE shop; CREATE TABLE shop.t (id INT, name STRING); INSERT INTO shop.t VALUES (1, 'a');";
    run(&folder, &format!("{script} SELECT nothing FROM shop.t")).says(1, &["`nothing`"]);
    folder.call(&["explain", "-e", &format!("{LAKE} {script}")]).says(0, &[]);
    assert!(!folder.path().join("lake").exists());

    check(
        &folder,
        &format!("{script} CREATE TABLE shop.u AS SELECT id + 1 AS id FROM shop.t"),
        &[],
    );
    check(&folder, "SHOW TABLES FROM shop; TABLE shop.u", &["+I[2]", "+I[t]", "+I[u]"]);
    run(&folder, "CREATE TABLE shop.t (id INT)").says(1, &["already exists"]);
    run(&folder, "DROP DATABASE shop").says(1, &["not empty"]);
    check(&folder, "DROP TABLE shop.t; CREATE TABLE shop.t LIKE shop.u; TABLE shop.t", &[]);
    check(&folder, "DROP DATABASE shop CASCADE", &[]);
    assert!(!folder.path().join("lake/shop").exists());
}

#[test]
fn partitions_and_files_that_a_query_rules_out_are_not_opened() {
    let folder = Folder::new();
    check(
        &folder,
        "CREATE TABLE t (id BIGINT, region STRING, ts TIMESTAMP(3)) PARTITIONED BY (region)
         WITH ('partitioning' = 'day(ts), bucket(4, id)');
         INSERT INTO t VALUES (1, '../a b', TIMESTAMP '2025-01-31 23:59:59.999'), (2, NULL, NULL),
           (3, 'c', TIMESTAMP '2025-02-01 00:00:00')",
        &[],
    );
    check(&folder, "SELECT id, region FROM t", &["+I[1, ../a b]", "+I[2, NULL]", "+I[3, c]"]);
    fs::remove_dir_all(folder.path().join("lake/default/t/data/region=c/ts_day=2025-02-01"))
        .unwrap();
    run(&folder, "TABLE t").says(1, &["region=c"]);
    for condition in ["id = 1", "region = '../a b'", "ts <= TIMESTAMP '2025-01-31 23:59:59.999'"] {
        check(&folder, &format!("SELECT id FROM t WHERE {condition}"), &["+I[1]"]);
    }
}

#[test]
fn a_table_with_a_key_ends_as_the_result_of_an_updating_query() {
    let rows = String::from_iter((0..2000).map(|n| format!("{},{}\n", n * 7 % 50, n % 3 - 1)));
    let folder = Folder::new().with("in.csv", rows);
    let script = "CREATE TEMPORARY TABLE moves (id INT, step INT) WITH ('connector' = 'filesystem', 'path' = 'in.csv', 'format' = 'csv');
        CREATE TEMPORARY VIEW sums AS SELECT id, SUM(step) AS total FROM moves GROUP BY id HAVING SUM(step) <> 0;
        CREATE TABLE IF NOT EXISTS t (id INT PRIMARY KEY NOT ENFORCED, total INT)
        WITH ('partitioning' = 'bucket(2, id)', 'commit.manifest.min-count-to-merge' = '3');";
    for workers in [1, 2, 3].into_iter().cycle().take(9) {
        let mut command = crate::harness::command(folder.path());
        command.args([
            "run",
            "--state",
            "state",
            "--batch-size",
            "50",
            "--workers",
            &workers.to_string(),
        ]);
        command
            .env("PLIMSOLL_MOST_EPOCHS", "6")
            .args(["-e", &format!("{LAKE} {script} INSERT INTO t TABLE sums")]);
        crate::harness::Process::start(&mut command).finish().says(0, &[]);
    }
    folder.run("--state state", &format!("{LAKE} {script} INSERT INTO t TABLE sums")).says(0, &[]);
    assert!(snapshot_ids(&folder).len() > 4);
    let expected =
        run(&folder, &format!("{script} SET 'execution.runtime-mode' = 'batch'; TABLE sums"))
            .output();
    check(&folder, "TABLE t", &sorted(&expected));
    let stream = "SELECT * FROM t /*+ OPTIONS('streaming' = 'true', 'starting-strategy' = 'INCREMENTAL_FROM_EARLIEST_SNAPSHOT') */";
    run(&folder, stream).says(1, &["overwrites rows", "streaming-skip-overwrite-snapshots"]);
}

#[test]
fn snapshots_are_chosen_by_flinks_options() {
    let folder = Folder::new();
    check(
        &folder,
        "CREATE TABLE t (n INT); INSERT INTO t VALUES 1; INSERT INTO t VALUES 2; INSERT INTO t VALUES 3",
        &[],
    );
    let [first, second, _] = snapshot_ids(&folder)[..] else { panic!("there are three inserts") };
    let query = |options: &str| format!("SELECT * FROM t /*+ OPTIONS({options}) */");
    check(&folder, &query(&format!("'snapshot-id' = '{second}'")), &["+I[1]", "+I[2]"]);
    check(
        &folder,
        &query(&format!("'start-snapshot-id' = '{first}', 'end-snapshot-id' = '{second}'")),
        &["+I[2]"],
    );
    run(&folder, &query("'as-of-timestamp' = '5'")).says(1, &["`default.t`", "no snapshot"]);
    let latest =
        query("'streaming' = 'true', 'starting-strategy' = 'INCREMENTAL_FROM_LATEST_SNAPSHOT'");
    check(&folder, &format!("{latest} LIMIT 1"), &["+I[3]"]);

    let stream = LAKE.to_owned() + &query("'streaming' = 'true', 'monitor-interval' = '20 ms'");
    let job = folder.start("--state state --workers 1", &stream);
    job.expect(&["+I[1]", "+I[2]", "+I[3]"]);
    check(&folder, "INSERT INTO t VALUES 4", &[]);
    job.expect(&["+I[4]"]);
    assert_eq!(job.stop(), "");
    check(&folder, "INSERT INTO t VALUES 5", &[]);
    let job = folder.start("--state state", &stream);
    job.expect(&["+I[5]"]);
    check(&folder, "DROP TABLE t; CREATE TABLE t (n INT)", &[]);
    job.wait().says(1, &["`default.t`"]);
}

#[test]
fn a_backfill_is_read_in_the_order_of_time_and_has_no_late_rows() {
    let folder = Folder::new();
    check(&folder, "CREATE TABLE t (ts TIMESTAMP(3))", &[]);
    // The later hours are committed first, and each file runs backwards.
    for hour in [3, 1, 2, 0] {
        let row = |minute: u32| format!("(TIMESTAMP '2025-01-01 0{hour}:{minute:02}:00')");
        check(&folder, &format!("INSERT INTO t VALUES {}", [50, 20, 0].map(row).join(", ")), &[]);
    }
    let script = format!(
        "{LAKE} CREATE TEMPORARY TABLE timed (at3 AS CAST(ts AS TIMESTAMP(3)), WATERMARK FOR at3 AS SOURCE_WATERMARK())
         WITH ('watermark-column' = 'ts', 'streaming' = 'true') LIKE t;
         SELECT HOUR(window_start), COUNT(*) FROM TUMBLE(TABLE timed, DESCRIPTOR(at3), INTERVAL '1' HOUR)
         GROUP BY window_start, window_end"
    );
    let job = folder.start("--batch-size 1 --workers 1", &script);
    job.expect(&["+I[0, 3]", "+I[1, 3]"]);
    job.signal("TERM");
    assert!(!job.wait().says(0, &[]).stderr.contains("late"));
    let own = script.replace("SOURCE_WATERMARK()", "at3");
    folder.run("", &own).says(1, &["SOURCE_WATERMARK()"]);
}

#[test]
fn writers_that_commit_at_once_lose_nothing() {
    let folder = Folder::new();
    let table = "CREATE TABLE t (n INT) WITH ('connector' = 'iceberg', 'catalog-name' = 'lake',
        'catalog-type' = 'hadoop', 'warehouse' = 'lake', 'catalog-database' = 'default');";
    let start = |n: i32| {
        folder.start("", &format!("{table}{}", format!("INSERT INTO t VALUES {n};").repeat(5)))
    };
    for job in [1, 10, 100, 1000].map(start) {
        job.finish().output();
    }
    check(&folder, "SET 'execution.runtime-mode' = 'batch'; SELECT SUM(n) FROM t", &["+I[5555]"]);
}

#[test]
fn what_cannot_be_done_is_refused_with_its_cause() {
    let folder = Folder::new();
    check(&folder, "CREATE TABLE t (id INT NOT NULL, n BIGINT); INSERT INTO t VALUES (1, 1)", &[]);
    let as_declared = |columns: &str| {
        format!(
            "CREATE TEMPORARY TABLE u ({columns}) WITH ('connector' = 'iceberg', 'catalog-type' = 'hadoop',
             'warehouse' = 'lake', 'catalog-database' = 'default', 'catalog-table' = 't');"
        )
    };
    for (sql, cause) in [
        (as_declared("id DATE") + "TABLE u", "`id` is INT, and cannot be read as DATE"),
        (as_declared("idd INT") + "TABLE u", "did you mean `id`"),
        (as_declared("id BIGINT") + "INSERT INTO u VALUES 1", "without loss"),
        (as_declared("n INT") + "INSERT INTO u VALUES 1", "`id` is required"),
        (as_declared("id INT") + "INSERT INTO u VALUES CAST(NULL AS INT)", "has no value"),
        ("INSERT OVERWRITE t VALUES (1, 1)".to_owned(), "cannot be overwritten"),
        ("ALTER TABLE t ADD m INT".to_owned(), "only makes and drops"),
        ("CREATE TABLE `../x` (n INT)".to_owned(), "cannot be the name"),
        ("CREATE TABLE v (n INT) WITH ('connector' = 'datagen')".to_owned(), "TEMPORARY"),
        ("CREATE TABLE v (n INT) WITH ('partitioning' = 'day(n)')".to_owned(), "`n` is INT"),
        (
            "CREATE CATALOG c WITH ('type' = 'iceberg', 'catalog-type' = 'hive')".to_owned(),
            "'rest'",
        ),
    ] {
        run(&folder, &sql).says(1, &[cause]);
    }
    check(&folder, "TABLE t", &["+I[1, 1]"]);

    let list = metadata(&folder)["snapshots"][0]["manifest-list"].as_str().unwrap().to_owned();
    let whole = fs::read(&list).unwrap();
    for length in [0, whole.len() / 2, whole.len() - 20] {
        fs::write(&list, &whole[..length]).unwrap();
        run(&folder, "TABLE t").says(1, &[&list, "damaged"]);
    }
}

#[test]
fn a_job_that_resumes_keeps_its_table_or_is_refused() {
    let folder = Folder::new();
    let with_state = |sql: &str| folder.run("--state state --for 300ms", &format!("{LAKE}\n{sql}"));
    let script = "CREATE TEMPORARY TABLE s (n INT) WITH ('connector' = 'datagen', 'rows-per-second' = '100');
        CREATE TABLE IF NOT EXISTS t (n INT); INSERT INTO t TABLE s";
    with_state(script).says(0, &[]);
    with_state(script).says(0, &["resuming"]);
    let rows = run(&folder, "TABLE t").output();
    with_state(&format!("DROP TABLE t; {script}")).says(1, &["would then drop the job's rows"]);
    with_state("CREATE TABLE u AS TABLE t").says(1, &["and then INSERT"]);
    check(&folder, "TABLE t", &sorted(&rows));

    check(&folder, "DROP TABLE t", &[]);
    with_state(script).says(1, &["dropped and made anew"]);
}

#[test]
fn the_properties_of_a_table_take_effect() {
    let folder = Folder::new();
    let script =
        "CREATE TABLE u (k INT PRIMARY KEY NOT ENFORCED, v INT) WITH ('upsert-enabled' = 'false',
        'write.metadata.compression-codec' = 'gzip', 'partitioning' = 'truncate(10, k)');
        INSERT INTO u VALUES (1, 1); INSERT INTO u VALUES (1, 2)";
    check(&folder, script, &[]);
    check(&folder, "SELECT v FROM u", &["+I[1]", "+I[2]"]);
    assert!(folder.path().join("lake/default/u/metadata/v3.gz.metadata.json").exists());
    run(&folder, "INSERT INTO u VALUES (-2147483648, 3)").says(1, &["out of the range"]);

    check(&folder, "CREATE TABLE t LIKE u; INSERT INTO t TABLE u", &[]);
    assert_eq!(metadata(&folder)["partition-specs"][0]["fields"][0]["transform"], "truncate[10]");
    run(
        &folder,
        "CREATE TABLE v (n INT); INSERT INTO v /*+ OPTIONS('upsert-enabled' = 'true') */ VALUES 1",
    )
    .says(1, &["needs a PRIMARY KEY"]);
}

#[test]
fn the_changes_of_other_engines_are_understood() {
    let folder = Folder::new();
    check(&folder, "CREATE TABLE t (n INT); INSERT INTO t VALUES 1; INSERT INTO t VALUES 2", &[]);
    let (mut json, first) = (metadata(&folder), snapshot_ids(&folder)[0]);
    let time = json["last-updated-ms"].as_i64().unwrap();

    // A rollback, and a column whose name differs only in its case.
    (json["current-snapshot-id"], json["refs"]["main"]["snapshot-id"]) =
        (first.into(), first.into());
    let entry = serde_json::json!({ "timestamp-ms": time + 1, "snapshot-id": first });
    json["snapshot-log"].as_array_mut().unwrap().push(entry);
    let column = serde_json::json!({ "id": 2, "name": "N", "required": false, "type": "int" });
    json["schemas"][0]["fields"].as_array_mut().unwrap().push(column);
    fs::write(folder.path().join("lake/default/t/metadata/v4.metadata.json"), json.to_string())
        .unwrap();

    check(&folder, "SELECT `N` FROM t", &["+I[NULL]"]);
    let then = format!("SELECT n FROM t /*+ OPTIONS('as-of-timestamp' = '{time}') */");
    check(&folder, &then, &["+I[1]", "+I[2]"]);
}

#[test]
fn a_manifest_may_name_a_partition_in_any_letters() {
    let folder = Folder::new();
    check(
        &folder,
        "CREATE TABLE t (n INT, zzz INT) PARTITIONED BY (zzz); INSERT INTO t VALUES (1, 2)",
        &[],
    );
    let (name, mut count) = (regex::bytes::Regex::new("\"zzz\"").unwrap(), 0);
    for entry in fs::read_dir(folder.path().join("lake/default/t/metadata")).unwrap() {
        let path = entry.unwrap().path();
        if path.extension().is_some_and(|ending| ending == "avro") {
            let bytes = fs::read(&path).unwrap();
            count += name.find_iter(&bytes).count();
            fs::write(&path, name.replace_all(&bytes, "\"区\"".as_bytes())).unwrap();
        }
    }
    assert!(count > 0);
    check(&folder, "SELECT * FROM t WHERE zzz = 2", &["+I[1, 2]"]);
}
