//! The connector `jdbc`, and the catalog.

use super::{Database, Kind, LOGIN, OFTEN, SERVERS};
use crate::harness::{eventually, file_table, sorted, stdin_table};

const USERS: &str = "id INT, name STRING, PRIMARY KEY (id) NOT ENFORCED";

fn with_users(kind: Kind) -> Database {
    let database = Database::new(kind);
    database.sql(
        "CREATE TABLE users (id INT PRIMARY KEY, name VARCHAR(40));
         INSERT INTO users VALUES (1, 'ann'), (2, 'o''hara'), (3, NULL), (40, 'Ann');",
    );
    database
}

fn scans(kind: Kind) {
    let database = with_users(kind);
    let ranges = ", 'scan.partition.column' = 'id', 'scan.partition.num' = '3', \
                  'scan.partition.lower-bound' = '1', 'scan.partition.upper-bound' = '40'";
    for options in ["", ranges] {
        let run = |query| {
            database.folder.run("", &(database.jdbc("users", USERS, options) + query)).output()
        };
        assert_eq!(
            sorted(&run("SELECT * FROM users")),
            ["+I[1, ann]", "+I[2, o'hara]", "+I[3, NULL]", "+I[40, Ann]"]
        );
        assert_eq!(run("SELECT id FROM users WHERE name = 'o''hara'"), "+I[2]\n");
        // The database's collation must not decide.
        assert_eq!(run("SELECT id FROM users WHERE name = 'ann'"), "+I[1]\n");
        assert_eq!(run("SELECT id FROM users WHERE name < 'a'"), "+I[40]\n");
        assert_eq!(run("SELECT name FROM users WHERE id > 3 AND id <= 40"), "+I[Ann]\n");
    }
    let fails = |table, columns| {
        database.folder.run("", &(database.jdbc(table, columns, "") + "SELECT * FROM " + table))
    };
    fails("userz", USERS).says(1, &["has no table `userz`", "did you mean `users`?"]);
    let error = fails("users", "id INT, nmae STRING").says(1, &["`nmae`"]).stderr;
    assert!(!error.contains("admin-secret"), "{error}");
}

fn lookups(kind: Kind) {
    let database = with_users(kind);
    let query = "SELECT t.id, u.name FROM t LEFT JOIN users FOR SYSTEM_TIME AS OF t.now AS u ON u.id = t.id";
    let cache = ", 'lookup.cache' = 'PARTIAL', 'lookup.partial-cache.max-rows' = '2'";
    for (options, second_answer) in [("", "+I[1, new]"), (cache, "+I[1, old]")] {
        database.sql("UPDATE users SET name = 'old' WHERE id = 1");
        let sql = stdin_table("id BIGINT, now AS PROCTIME()")
            + &database.jdbc("users", USERS, options)
            + query;
        let mut job = database.folder.start("", &sql);
        let mut ask = |id: &str| {
            job.send(id);
            job.line()
        };
        assert_eq!(ask("1"), "+I[1, old]");
        database.sql("UPDATE users SET name = 'new' WHERE id = 1");
        assert_eq!(ask("1"), second_answer);
        assert_eq!(
            [ask("2"), ask("9000000000"), ask("1")],
            ["+I[2, o'hara]", "+I[9000000000, NULL]", "+I[1, new]"]
        );
        job.finish().says(0, &[]);
    }

    let ids = Vec::from_iter((0..20_000).map(|row| row * 7 % 3001));
    std::fs::write(
        database.folder.path().join("ids.csv"),
        String::from_iter(ids.iter().map(|id| format!("{id}\n"))),
    )
    .unwrap();
    let tables =
        file_table("id INT, now AS PROCTIME()", "ids.csv") + &database.jdbc("users", USERS, "");
    let output = database
        .folder
        .run("--workers 2", &(tables.clone() + query + " AND u.name <> 'new'"))
        .output();
    let name = |id| {
        if id == 2 {
            "o'hara"
        } else if id == 40 {
            "Ann"
        } else {
            "NULL"
        }
    };
    assert!(output.lines().eq(ids.iter().map(|&id| format!("+I[{id}, {}]", name(id)))));
    database
        .folder
        .run("", &(tables + &query.replace("u.id = t.id", "u.id > t.id")))
        .says(1, &["needs an equality"]);
}

fn upserts(kind: Kind) {
    let database = Database::new(kind);
    database.sql("CREATE TABLE counts (word VARCHAR(60) PRIMARY KEY, n BIGINT)");
    let sql = stdin_table("word STRING")
        + &database.jdbc("counts", "word STRING, n BIGINT, PRIMARY KEY (word) NOT ENFORCED", "")
        + "INSERT INTO counts SELECT word, COUNT(*) FROM t GROUP BY word HAVING COUNT(*) < 3";
    let mut job = database.folder.start("", &sql);
    job.send("a\nx'); DROP TABLE counts; --\na");
    database
        .await_rows("SELECT * FROM counts ORDER BY 1", &["a,2", "x'); DROP TABLE counts; --,1"]);
    job.send("a\nb");
    job.finish().says(0, &[]);
    assert_eq!(
        database.sql("SELECT * FROM counts ORDER BY 1"),
        ["b,1", "x'); DROP TABLE counts; --,1"]
    );
}

fn refused_rows(kind: Kind) {
    let database = Database::new(kind);
    database.sql("CREATE TABLE small (n INT UNIQUE CHECK (n < 100))");
    std::fs::write(database.folder.path().join("in.csv"), "1\n200\n3\n4\n4\n").unwrap();
    let sql = file_table("n INT", "in.csv")
        + &database.jdbc("small", "n INT", "")
        + "INSERT INTO small SELECT * FROM t";
    database.folder.run("", &sql).says(1, &["table `small`", r#"{"n":200}"#, "--rejects"]);
    assert_eq!(database.sql("SELECT COUNT(*) FROM small"), ["0"]);
    database.folder.run("--rejects bad.json", &sql).says(0, &[]);
    assert_eq!(database.sql("SELECT n FROM small ORDER BY n"), ["1", "3", "4"]);
}

fn exact_appends(kind: Kind) {
    let database = Database::new(kind);
    database.sql("CREATE TABLE numbers (n BIGINT)");
    let sql = OFTEN.to_owned()
        + "CREATE TABLE t (n BIGINT) WITH ('connector' = 'datagen', 'rows-per-second' = '1000',
             'fields.n.kind' = 'sequence', 'fields.n.start' = '1', 'fields.n.end' = '4000');"
        + &database.jdbc("numbers", "n BIGINT", ", 'sink.progress-table' = 'progress'")
        + "INSERT INTO numbers SELECT * FROM t";
    let count = || database.sql("SELECT COUNT(*) FROM numbers").concat();
    for _ in 0..6 {
        let (before, _job) = (count(), database.folder.start("--state state", &sql));
        eventually(|| count() != before || before == "4000");
    }
    database.folder.run("--state state", &sql).says(0, &[]);
    assert_eq!(database.sql("SELECT COUNT(*), COUNT(DISTINCT n) FROM numbers"), ["4000,4000"]);
}

fn catalog(kind: Kind) {
    let database = with_users(kind);
    database.sql("CREATE TABLE copies (id INT PRIMARY KEY, name TEXT)");
    let name = if kind == Kind::Sqlite { "main" } else { &database.name };
    let create = format!(
        "CREATE CATALOG db WITH ('type' = 'jdbc', 'base-url' = '{}', 'default-database' = '{name}', {LOGIN});",
        database.base_url()
    );
    let run = |sql: &str| database.folder.run("", &(create.clone() + sql));
    assert_eq!(
        run(&format!("SELECT name FROM db.{name}.users WHERE id = 1")).output(),
        "+I[ann]\n"
    );
    run("USE CATALOG db; INSERT INTO copies SELECT id, UPPER(name) FROM users WHERE id < 3")
        .says(0, &[]);
    assert_eq!(database.sql("SELECT * FROM copies ORDER BY id"), ["1,ANN", "2,O'HARA"]);
    run("USE CATALOG db; DROP TABLE users").says(1, &["only shows what its server has"]);
    let shown = run("USE CATALOG db; SHOW CREATE TABLE users").output();
    assert!(shown.contains("PRIMARY KEY") && !shown.contains("admin-secret"), "{shown}");
}

/// Makes a test on SQLite of each function, and one on the servers.
macro_rules! on_every_database {
    ($($name:ident),*) => {$(
        mod $name {
            #[test]
            fn on_sqlite() {
                super::$name(super::Kind::Sqlite);
            }

            #[test]
            #[ignore = "it needs the servers"]
            fn on_servers() {
                super::SERVERS.into_iter().for_each(super::$name);
            }
        }
    )*};
}

on_every_database!(scans, lookups, upserts, refused_rows, exact_appends, catalog);

#[test]
#[ignore = "it needs the servers"]
fn tls_is_verified_as_the_url_says_and_no_password_shows() {
    for kind in SERVERS {
        let database = with_users(kind);
        let authority = database.server.call("home", "", "").trim().to_owned() + "/server.pem";
        let run = |parameters: &str| {
            let url = format!("{}?user=admin&{parameters}", database.url());
            let table = format!(
                "CREATE TABLE users ({USERS}) WITH ('connector' = 'jdbc', 'url' = '{url}', 'table-name' = 'users');"
            );
            database.folder.run("", &(table + "SELECT name FROM users WHERE id = 1"))
        };
        for mode in ["disable", "require", &format!("verify-full&sslrootcert={authority}")] {
            assert_eq!(run(&format!("password=admin-secret&sslmode={mode}")).output(), "+I[ann]\n");
        }
        for (parameters, cause) in [
            ("password=admin-secret&sslmode=verify-full", "certificate"),
            ("password=wrong-secret", "admin"),
        ] {
            let error = run(parameters).says(1, &[cause]).stderr;
            assert!(!error.contains("-secret"), "{error}");
        }
    }
}

/// A text that few charsets have is looked up too.
fn check_lookup_finds_what_a_scan_gives(kind: Kind, stored: &str, value: &str, declared: &str) {
    let database = Database::new(kind);
    database.sql(&format!("CREATE TABLE t (k {stored}, v INT); INSERT INTO t VALUES ({value}, 1)"));
    let also = if declared == "STRING" { "UNION ALL SELECT '😀'" } else { "" };
    let script = database.jdbc("t", &format!("k {declared}, v INT"), "")
        + &format!(
            "SELECT v FROM (SELECT k, PROCTIME() AS now FROM (SELECT k FROM t {also})) AS s
             JOIN t FOR SYSTEM_TIME AS OF s.now ON t.k = s.k"
        );
    assert_eq!(database.folder.run("", &script).output(), "+I[1]\n", "{kind:?} {stored}");
}

#[test]
fn sqlite_finds_keys_however_it_holds_them_and_rounds_no_decimal() {
    check_lookup_finds_what_a_scan_gives(
        Kind::Sqlite,
        "DATETIME",
        "'2024-01-01 10:00:00'",
        "TIMESTAMP(3)",
    );
    check_lookup_finds_what_a_scan_gives(Kind::Sqlite, "", "'1'", "INT");

    let database = Database::new(Kind::Sqlite);
    database.sql("CREATE TABLE t (n DECIMAL(38, 2))");
    let script =
        database.jdbc("t", "n DECIMAL(38, 2)", "") + "INSERT INTO t VALUES (12345678901234567.89)";
    database.folder.run("", &script).says(1, &["would round", "`n`"]);
}

#[test]
#[ignore = "it needs the servers"]
fn servers_find_keys_however_they_hold_them() {
    for (kind, stored, value, declared) in [
        (Kind::Postgres, "TIMESTAMP", "'2024-01-01 10:00:00.123456'", "TIMESTAMP(3)"),
        (Kind::Postgres, "TIME", "'10:00:00.123456'", "TIME(3)"),
        (Kind::Postgres, "INET", "'10.0.0.1'", "STRING"),
        (Kind::MySql, "DATETIME(6)", "'2024-01-01 10:00:00.923456'", "TIMESTAMP(3)"),
        (Kind::MySql, "VARCHAR(9) CHARSET latin1", "'é'", "STRING"),
    ] {
        check_lookup_finds_what_a_scan_gives(kind, stored, value, declared);
    }
}

#[test]
#[ignore = "it needs the servers"]
fn an_upsert_never_overwrites_the_row_of_another_key() {
    for kind in super::SERVERS {
        let database = Database::new(kind);
        database.sql("CREATE TABLE t (id INT PRIMARY KEY, a VARCHAR(9) UNIQUE); INSERT INTO t VALUES (1, 'x')");
        let table = database.jdbc("t", "id INT PRIMARY KEY NOT ENFORCED, a STRING", "");
        database
            .folder
            .run("", &format!("{table} INSERT INTO t VALUES (2, 'x')"))
            .says(1, &["unique"]);
        database.folder.run("", &format!("{table} INSERT INTO t VALUES (1, 'y')")).says(0, &[]);
        assert_eq!(database.sql("SELECT * FROM t"), ["1,y"]);
    }
}

#[test]
#[ignore = "it needs the servers"]
fn many_new_rows_are_upserted_though_the_table_has_one_of_their_keys() {
    let database = Database::new(Kind::Postgres);
    database.sql("CREATE TABLE t (id INT PRIMARY KEY, a TEXT)");
    let script =
        "CREATE TABLE ids (id INT) WITH ('connector' = 'datagen', 'fields.id.kind' = 'sequence',
        'fields.id.start' = '1', 'fields.id.end' = '5000', 'rows-per-second' = '10000000');"
            .to_owned()
            + &database.jdbc("t", "id INT PRIMARY KEY NOT ENFORCED, a STRING", "")
            + "INSERT INTO t SELECT id, '\\N' || CHR(9) || CHR(10) || '\\.' FROM ids";
    for before in ["", "DELETE FROM t WHERE id <> 700; UPDATE t SET a = 'old'"] {
        database.sql(before);
        database.folder.run("", &script).says(0, &[]);
        assert_eq!(database.sql(r"SELECT COUNT(*) FROM t WHERE a = E'\\N\t\n\\.'"), ["5000"]);
    }
}
