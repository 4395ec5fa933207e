//! The connectors `postgres-cdc` and `mysql-cdc`.

use super::{Database, Kind, OFTEN, SERVERS};
use crate::harness::eventually;

const NOTES: &str = "id INT, n INT, body STRING, PRIMARY KEY (id) NOT ENFORCED";
const COPIES: &str = "SELECT * FROM copies ORDER BY id";

/// With a script that keeps the table `copies` from the table `notes`, which it declares with `columns`.
fn with_notes(kind: Kind, columns: &str, options: &str) -> (Database, String) {
    let database = Database::new(kind);
    database.sql(
        "CREATE TABLE notes (id INT PRIMARY KEY, n INT, body TEXT, unread INT);
         CREATE TABLE copies (id INT PRIMARY KEY, n INT, size INT);
         INSERT INTO notes VALUES (1, 10, 'a', 0), (2, 20, 'bb', 0);",
    );
    let script = OFTEN.to_owned()
        + &database.captured("notes", columns, options)
        + &database.jdbc("copies", "id INT, n INT, size INT, PRIMARY KEY (id) NOT ENFORCED", "")
        + "INSERT INTO copies SELECT id, n, CHAR_LENGTH(body) FROM notes";
    (database, script)
}

#[test]
#[ignore = "it needs the servers"]
fn every_kind_of_change_gives_the_right_table() {
    // Text that does not compress is stored apart, and Postgres leaves it out of an update that keeps it.
    let large = String::from_iter((0..20_000).map(|_| fastrand::alphanumeric()));
    for kind in SERVERS {
        for columns in [NOTES, "id INT, n INT, body STRING"] {
            let (database, script) = with_notes(kind, columns, "");
            let job = database.folder.start("--workers 2", &script);
            database.await_rows(COPIES, &["1,10,1", "2,20,2"]);
            for (change, rows) in [
                (
                    &format!("INSERT INTO notes VALUES (3, 30, '{large}', 0)")[..],
                    &["1,10,1", "2,20,2", "3,30,20000"][..],
                ),
                ("DELETE FROM notes WHERE id = 1", &["2,20,2", "3,30,20000"]),
                ("UPDATE notes SET n = n + 1", &["2,21,2", "3,31,20000"]),
                ("UPDATE notes SET id = id + 5", &["7,21,2", "8,31,20000"]),
                (
                    "ALTER TABLE notes ADD COLUMN added INT; UPDATE notes SET n = 0",
                    &["7,0,2", "8,0,20000"],
                ),
                (
                    "ALTER TABLE notes DROP COLUMN unread; UPDATE notes SET n = NULL",
                    &["7,NULL,2", "8,NULL,20000"],
                ),
                ("TRUNCATE TABLE notes; INSERT INTO notes VALUES (9, 9, '', 0)", &["9,9,0"]),
            ] {
                database.sql(change);
                database.await_rows(COPIES, rows);
            }
            job.stop();
            if kind == Kind::Postgres {
                database.await_rows("SELECT slot_name FROM pg_replication_slots WHERE database = current_database()", &[]);
            }
        }
    }
}

#[test]
#[ignore = "it needs the servers"]
fn a_dropped_column_stops_the_job_until_it_is_back() {
    for kind in SERVERS {
        let (database, script) = with_notes(kind, NOTES, "");
        let job = database.folder.start("--state state", &script);
        database.await_rows(COPIES, &["1,10,1", "2,20,2"]);
        database.sql("ALTER TABLE notes DROP COLUMN body; UPDATE notes SET n = 11 WHERE id = 1");
        job.wait().says(1, &["`body`"]);
        database.folder.run("--state state", &script).says(1, &["`body`"]);
        assert_eq!(database.sql(COPIES), ["1,10,1", "2,20,2"]);

        let mended = script.replace("CHAR_LENGTH(body)", "0");
        database
            .folder
            .run("--state state --on-change rebuild", &mended)
            .says(1, &["cannot be read again"]);
        database.sql(
            "ALTER TABLE notes ADD COLUMN body TEXT; UPDATE notes SET body = 'ccc' WHERE id = 2",
        );
        let job = database.folder.start("--state state", &script);
        database.await_rows(COPIES, &["1,11,NULL", "2,20,3"]);
        job.stop();
    }
}

#[test]
#[ignore = "it needs the servers"]
fn startup_modes_and_metadata() {
    for kind in SERVERS {
        let columns = "id INT, origin STRING METADATA FROM 'table_name' VIRTUAL, op_ts TIMESTAMP_LTZ(3) METADATA VIRTUAL";
        let (database, _) = with_notes(kind, NOTES, "");
        let script = |mode: &str| {
            database.captured("notes", columns, &format!(", 'scan.startup.mode' = '{mode}'"))
                + "SELECT id, origin, YEAR(op_ts) > 1970 FROM notes"
        };
        let output = database.folder.run("--workers 1", &script("snapshot")).output();
        assert_eq!(output, "+I[1, notes, FALSE]\n+I[2, notes, FALSE]\n");

        // Nothing tells when the job has found the end of the log, so rows are added until one comes.
        let (job, is_heard) = (
            database.folder.start("", &script("latest-offset")),
            std::sync::atomic::AtomicBool::new(false),
        );
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let mut ids = 3..;
                eventually(|| {
                    database
                        .sql(&format!("INSERT INTO notes (id) VALUES ({})", ids.next().unwrap()));
                    is_heard.load(std::sync::atomic::Ordering::SeqCst)
                });
            });
            let first = job.line();
            is_heard.store(true, std::sync::atomic::Ordering::SeqCst);
            assert!(first.ends_with("notes, TRUE]"), "{first}");
        });
    }
}

#[test]
#[ignore = "it needs the servers"]
fn the_slot_follows_the_log_while_its_tables_are_quiet_and_a_lost_one_has_a_cure() {
    let (database, script) = with_notes(Kind::Postgres, NOTES, "");
    let job = database.folder.start("--state state", &script);
    database.await_rows(COPIES, &["1,10,1", "2,20,2"]);
    let end = database
        .sql("CREATE TABLE others AS SELECT generate_series(1, 1000); SELECT pg_current_wal_lsn()")
        .concat();
    let slot = format!("FROM pg_replication_slots WHERE slot_name = '{}'", database.name);
    database.await_rows(&format!("SELECT confirmed_flush_lsn >= '{end}' {slot}"), &["t"]);
    job.stop();

    database
        .folder
        .run("--state other", &script)
        .says(1, &["exists, and this job has not made it", "pg_drop_replication_slot"]);
    database.await_rows(&format!("SELECT active {slot}"), &["f"]);
    database.sql(&format!(
        "SELECT pg_drop_replication_slot(slot_name) {slot}; DELETE FROM notes WHERE id = 1"
    ));
    database.folder.run("--state state", &script).says(1, &["is gone", "--to earliest"]);
    database
        .folder
        .call(&["state", "move", "state", "job-1", "notes", "--to", "earliest"])
        .says(0, &[]);
    let job = database.folder.start("--state state", &script);
    database.await_rows(COPIES, &["2,20,2"]);
    job.stop();
}

#[test]
#[ignore = "it needs the servers"]
fn a_missing_right_gets_the_command_that_grants_it() {
    for (kind, cure) in [(Kind::Postgres, "REPLICATION"), (Kind::MySql, "GRANT REPLICATION")] {
        let (database, _) = with_notes(kind, NOTES, "");
        let user = &database.name;
        let login = if kind == Kind::Postgres { "PASSWORD" } else { "IDENTIFIED BY" };
        database.sql(&format!(
            "CREATE USER {user} {login} 'admin-secret'; GRANT SELECT ON notes TO {user}"
        ));
        let table = database.captured("notes", NOTES, "").replace("'admin'", &format!("'{user}'"));
        database.folder.run("", &(table + "SELECT * FROM notes")).says(1, &[cure]);
    }
}

#[test]
#[ignore = "it needs the servers"]
fn rows_that_a_foreign_key_deletes_are_deleted() {
    for kind in SERVERS {
        let (database, script) = with_notes(kind, NOTES, "");
        database.sql(
            "CREATE TABLE parents (n INT PRIMARY KEY); INSERT INTO parents VALUES (10), (20);
             ALTER TABLE notes ADD FOREIGN KEY (n) REFERENCES parents (n) ON DELETE CASCADE",
        );
        let job = database.folder.start("", &script);
        database.await_rows(COPIES, &["1,10,1", "2,20,2"]);
        database.sql("DELETE FROM parents WHERE n = 10");
        database.await_rows(COPIES, &["2,20,2"]);
        job.stop();
    }
}

#[test]
#[ignore = "it needs the servers"]
fn what_the_log_has_no_rows_for_still_gives_the_right_table() {
    const MADE_ANEW: &str =
        "DROP TABLE notes; CREATE TABLE notes (id INT PRIMARY KEY, n INT, body TEXT);
        INSERT INTO notes VALUES (5, 50, 'e')";
    const COLUMN_ANEW: &str = "ALTER TABLE notes DROP COLUMN n, ADD COLUMN n INT DEFAULT 7";
    const MOVED_AND_BACK: &str =
        "ALTER TABLE notes ADD c INT AFTER id; INSERT INTO notes VALUES (3, 0, 30, '', 0);
        ALTER TABLE notes DROP c; ALTER TABLE notes ADD d INT";
    const UNPUBLISHED: &str = "DROP PUBLICATION plimsoll_NAME; DELETE FROM notes WHERE id = 1";
    for (kind, change, rows) in [
        (Kind::Postgres, MADE_ANEW, &["5,50,1"][..]),
        (Kind::Postgres, COLUMN_ANEW, &["1,7,1", "2,7,2"]),
        (Kind::Postgres, UNPUBLISHED, &["2,20,2"]),
        (Kind::MySql, MADE_ANEW, &["5,50,1"]),
        (Kind::MySql, COLUMN_ANEW, &["1,7,1", "2,7,2"]),
        (Kind::MySql, MOVED_AND_BACK, &["1,10,1", "2,20,2", "3,30,0"]),
    ] {
        let (database, script) = with_notes(kind, NOTES, "");
        let job = database.folder.start("--state state", &script);
        database.await_rows(COPIES, &["1,10,1", "2,20,2"]);
        job.stop();
        database.sql(&change.replace("NAME", &database.name));
        let job = database.folder.start("--state state", &script);
        database.await_rows(COPIES, rows);
        job.stop();
    }
}

#[test]
#[ignore = "it needs the servers"]
fn partitions_that_come_and_go_while_the_job_runs() {
    let (database, script) = with_notes(Kind::Postgres, NOTES, "");
    database.sql(
        "ALTER TABLE notes RENAME TO low;
         CREATE TABLE notes (LIKE low, PRIMARY KEY (id)) PARTITION BY RANGE (id);
         CREATE TABLE high PARTITION OF notes FOR VALUES FROM (10) TO (20);
         INSERT INTO notes VALUES (11, 0, '', 0)",
    );
    let job = database.folder.start("", &script);
    database.await_rows(COPIES, &["11,0,0"]);
    database.sql("ALTER TABLE notes ATTACH PARTITION low FOR VALUES FROM (0) TO (10)");
    database.await_rows(COPIES, &["1,10,1", "2,20,2", "11,0,0"]);
    database.sql("TRUNCATE high");
    database.await_rows(COPIES, &["1,10,1", "2,20,2"]);
    job.stop();
}

#[test]
#[ignore = "it needs the servers"]
fn tables_and_starts_that_the_log_cannot_serve_are_refused() {
    const DEFERRABLE: &str =
        "ALTER TABLE notes DROP CONSTRAINT notes_pkey, ADD PRIMARY KEY (id) DEFERRABLE,
        REPLICA IDENTITY FULL";
    const NO_FILE: &str = ", 'scan.startup.mode' = 'specific-offset', 'scan.startup.specific-offset.file' = 'x.000001'";
    for (kind, change, options, cause) in [
        (Kind::Postgres, DEFERRABLE, "", "DEFERRABLE"),
        (Kind::Postgres, "CREATE TABLE heir () INHERITS (notes)", "", "inherit"),
        (
            Kind::Postgres,
            "CREATE PUBLICATION p FOR TABLE notes (id)",
            ", 'debezium.publication.name' = 'p'",
            "columns",
        ),
        (Kind::Postgres, "", ", 'scan.startup.mode' = 'committed-offset'", "none of its changes"),
        (Kind::MySql, "", NO_FILE, "no file `x.000001`"),
    ] {
        let (database, script) = with_notes(kind, NOTES, options);
        database.sql(change);
        database.folder.run("", &script).says(1, &[cause]);
    }
}

#[test]
#[ignore = "it needs the servers"]
fn mysql_values_are_the_same_in_the_snapshot_and_the_binlog() {
    const ROW: &str =
        "JSON_OBJECT('d', 1.50, 'day', DATE '2020-01-01', 'at', TIMESTAMP '2020-01-01 10:00:00',
        'x', JSON_ARRAY(1e20, 1e-7, 2e0, 1e15, 1e-16)), 1.5, '-01:02:03.5'";
    let database = Database::new(Kind::MySql);
    database.sql(&format!(
        "CREATE TABLE t (id INT PRIMARY KEY, j JSON, z DECIMAL(6, 2) ZEROFILL, unread TIME(1));
         INSERT INTO t VALUES (1, {ROW})"
    ));
    let script = database.captured("t", "id INT, j STRING, z STRING", "") + "SELECT j, z FROM t";
    let job = database.folder.start("", &script);
    let of_snapshot = job.line();
    database.sql(&format!("INSERT INTO t VALUES (2, {ROW})"));
    assert_eq!(job.line(), of_snapshot);
}
