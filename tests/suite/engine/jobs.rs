//! The INSERTs that an engine runs.

use std::time::Duration;

use plimsoll::*;

use super::{numbers, open, try_open};
use crate::harness::{Folder, eventually};

const TOTALS: &str = "CREATE TABLE events (k STRING, n INT);
    CREATE TABLE totals (k STRING PRIMARY KEY NOT ENFORCED, n INT);
    SET 'execution.runtime-mode' = 'streaming'; SET 'execution.checkpointing.interval' = '20 ms'; SET 'pipeline.name' = 'adding';";
const INSERT: &str = "INSERT INTO totals SELECT k, SUM(n) FROM events GROUP BY k";

#[test]
fn a_job_outlives_its_session_and_goes_on_from_its_savepoint() {
    let folder = Folder::new();
    let mut server = open(&folder);
    server.run(TOTALS);
    server.run("CREATE TEMPORARY VIEW mine AS TABLE events; INSERT INTO events VALUES ('a', 1)");
    let id = server.start(&INSERT.replace("events", "mine")).id().to_owned();
    eventually(|| server.rows("TABLE totals") == "[a, 1]");
    server.refuses("DROP TABLE events", &format!("STOP JOB '{id}' first"));

    let mut server = server.reopen(&folder);
    server.run("INSERT INTO events VALUES ('a', 2)");
    eventually(|| server.rows("TABLE totals") == "[a, 3]");
    assert!(
        server
            .rows(&format!("DESCRIBE JOB '{id}'"))
            .starts_with(&format!("[{id}, adding, RUNNING, 20"))
    );
    let savepoint = server.rows(&format!("STOP JOB '{id}' WITH SAVEPOINT"));
    assert!(server.rows("SHOW JOBS").contains("CANCELED"));
    server.refuses(&format!("STOP JOB '{id}'"), "already ended");
    server.refuses("DESCRIBE JOB 'x'", "there is no job");

    let mut server = server.reopen(&folder);
    assert_eq!(server.rows("SHOW JOBS"), "");
    server.run("SET 'execution.runtime-mode' = 'streaming'");
    // A job that started anew would write `a` again.
    server.run("DELETE FROM totals; INSERT INTO events VALUES ('b', 5)");
    server.run(&format!(
        "SET 'execution.state-recovery.path' = '{}'; {INSERT}",
        savepoint.trim_matches(['[', ']'])
    ));
    eventually(|| server.rows("TABLE totals") == "[b, 5]");
}

#[test]
fn a_failed_job_keeps_its_checkpoint_until_it_is_stopped() {
    let folder = Folder::new();
    let mut server = open(&folder);
    server.run("CREATE TABLE texts (t STRING); CREATE TABLE a (n INT); CREATE TABLE b (t STRING)");
    server.run("SET 'execution.runtime-mode' = 'streaming'");
    let failing = server.start("INSERT INTO a SELECT CAST(t AS INT) FROM texts");
    let other = server.start("INSERT INTO b TABLE texts");
    server.run("INSERT INTO texts VALUES 'x'");
    assert!(failing.wait(Duration::MAX).unwrap().unwrap_err().message().contains("'x'"));
    eventually(|| server.rows("TABLE b") == "[x]");
    assert_eq!(other.status(), JobStatus::Running);
    let id = failing.id().to_owned();
    drop((failing, other));
    let mut server = server.reopen(&folder);
    eventually(|| server.rows("SHOW JOBS").contains("FAILED"));
    server.run(&format!("STOP JOB '{id}'; DROP TABLE a"));
    assert_eq!(std::fs::read_dir(folder.path().join("state/jobs")).unwrap().count(), 1);
}

#[test]
fn a_bounded_insert_is_finished_after_a_restart_with_each_row_once() {
    let folder = Folder::new();
    let mut server = open(&folder);
    server.run(&numbers("numbers", 3000, 1000));
    server.run("CREATE TABLE t (n BIGINT); SET 'execution.checkpointing.interval' = '20 ms'");
    server.start("INSERT INTO t TABLE numbers");
    eventually(|| server.rows("SELECT COUNT(*) FROM t") != "[0]");
    let mut server = server.reopen(&folder);
    eventually(|| !server.rows("SHOW JOBS").contains("RUNNING"));
    assert_eq!(server.rows("SELECT COUNT(*), COUNT(DISTINCT n) FROM t"), "[3000, 3000]");
    let mut server = server.reopen(&folder);
    assert_eq!(server.rows("SHOW JOBS"), "");
}

#[test]
fn a_job_that_cannot_start_leaves_nothing() {
    let folder = Folder::new();
    let mut server = open(&folder);
    server.run("CREATE TABLE f (n INT) WITH ('connector' = 'filesystem', 'path' = 'missing', 'format' = 'csv'); CREATE TABLE t (n INT)");
    server.refuses("INSERT INTO t TABLE f", "missing");
    server.refuses("CREATE MATERIALIZED TABLE m AS TABLE f", "missing");
    server.run("CREATE TEMPORARY TABLE mine (n INT); SET 'execution.runtime-mode' = 'streaming'");
    server.refuses("INSERT INTO t TABLE mine", "outlives its session");
    server.refuses("CREATE MATERIALIZED TABLE m AS TABLE mine", "TEMPORARY");
    assert_eq!(
        (server.rows("SHOW JOBS"), server.rows("SHOW TABLES")),
        (String::new(), "[f] [mine] [t]".to_owned())
    );
    assert_eq!(std::fs::read_dir(folder.path().join("state/tables")).unwrap().count(), 1);
}

#[test]
fn a_secret_by_reference_is_not_in_the_folder() {
    let folder =
        Folder::new().with("secret", "hunter2-hunter2").with("files/n.csv", "hunter2-hunter2\n1\n");
    let init = format!(
        "CREATE TABLE f (n INT) WITH ('connector' = 'filesystem', 'path' = '{0}/files/n.csv', 'format' = 'csv',
           'csv.null-literal' = '${{file:{0}/secret}}');
         CREATE MATERIALIZED TABLE m AS SELECT COUNT(n) AS n FROM f",
        folder.path().display()
    );
    assert_eq!(try_open(&folder, &init, false).unwrap().rows("TABLE m"), "[1]");
    let catalog = std::fs::read_to_string(folder.path().join("state/catalog.json")).unwrap();
    assert!(catalog.contains("${file:") && !catalog.contains("hunter2"));
}

#[test]
fn a_resumed_copy_ends_where_the_table_ended_at_its_start() {
    let folder = Folder::new();
    let mut server = open(&folder);
    server.run(&numbers("numbers", 200_000, 10_000_000));
    server.run("CREATE TABLE t (n BIGINT); INSERT INTO t TABLE numbers; SET 'execution.checkpointing.interval' = '1 ms'");
    server.session.set_batch_size(4000.try_into().unwrap());
    server.start("INSERT INTO t TABLE t");
    eventually(|| server.rows("SELECT COUNT(*) FROM t") != "[200000]");
    let mut server = server.reopen(&folder);
    eventually(|| !server.rows("SHOW JOBS").contains("RUNNING"));
    assert_eq!(server.rows("SELECT COUNT(*) FROM t"), "[400000]");
}
