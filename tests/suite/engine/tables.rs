//! The catalog, and the tables that clients write.

use plimsoll::*;

use super::{next_changes, numbers, open, try_open};
use crate::harness::Folder;

const ITEMS: &str =
    "CREATE TABLE items (id INT PRIMARY KEY NOT ENFORCED, name STRING, price DECIMAL(5, 2));
    INSERT INTO items VALUES (1, 'tea', 1.5), (2, 'jam', 3), (3, 'oil', NULL);";

#[test]
fn rows_are_inserted_updated_and_deleted_by_key() {
    let folder = Folder::new();
    let mut server = open(&folder);
    server.run(ITEMS);
    let mut stream = server.session.query("SUBSCRIBE SELECT id, price FROM items").unwrap();
    assert_eq!(next_changes(&mut stream), "[+I[1, 1.50], +I[2, 3.00], +I[3, NULL]]");
    let steps = [
        ("UPDATE items SET price = price * 2 WHERE price < 2", 1, "[-U[1, 1.50], +U[1, 3.00]]"),
        ("INSERT INTO items VALUES (3, 'oil', 9)", 1, "[-U[3, NULL], +U[3, 9.00]]"),
        (
            "DELETE FROM items WHERE id IN (SELECT id FROM items WHERE price = 3)",
            2,
            "[-D[1, 3.00], -D[2, 3.00]]",
        ),
    ];
    for (sql, count, changes) in steps {
        assert!(
            matches!(server.execute(sql).unwrap(), Outcome::Written(rows) if rows == count),
            "{sql}"
        );
        assert_eq!(next_changes(&mut stream), changes);
    }
    server.refuses("UPDATE items SET id = 4", "cannot be updated");
    server.refuses("UPDATE items SET prize = 4", "price");
    server.refuses("INSERT INTO items VALUES (5, 'a', 1), (CAST(NULL AS INT), 'b', 2)", "NOT NULL");
    server.run("CREATE TABLE log (line STRING); INSERT INTO log VALUES 'b', 'a'; INSERT INTO log VALUES 'b'");
    server.run(
        "CREATE TABLE copy AS TABLE items; INSERT INTO copy SELECT id + 1, name, price FROM copy",
    );
    assert_eq!(server.rows("SELECT id FROM copy"), "[3] [4]");
    server.run("CREATE TABLE endless (n INT) WITH ('connector' = 'datagen')");
    server.refuses("TABLE endless", "put SUBSCRIBE before");
    server.refuses("DELETE FROM log", "no PRIMARY KEY");
    drop(stream);
    let mut server = server.reopen(&folder);
    assert_eq!(server.rows("TABLE items"), "[3, oil, 9.00]");
    assert_eq!(server.rows("TABLE log"), "[a] [b] [b]");
}

#[test]
fn updates_of_many_sessions_lose_nothing() {
    let folder = Folder::new();
    let mut server = open(&folder);
    server.run(
        "CREATE TABLE c (id INT PRIMARY KEY NOT ENFORCED, n INT); INSERT INTO c VALUES (1, 0)",
    );
    std::thread::scope(|scope| {
        for _ in 0..4 {
            let mut session = server.engine.session();
            scope.spawn(move || {
                session.run(&"UPDATE c SET n = n + 1 WHERE id = 1;".repeat(25)).unwrap()
            });
        }
    });
    assert_eq!(server.rows("SELECT n FROM c"), "[100]");
}

#[test]
fn a_lookup_by_key_needs_no_job_and_finds_what_a_scan_finds() {
    let folder = Folder::new();
    let mut server = open(&folder);
    server.run(&numbers("numbers", 6000, 1_000_000));
    server.run(
        "CREATE TABLE t (a INT, b STRING, c TIMESTAMP(3), PRIMARY KEY (a, b, c) NOT ENFORCED);
         INSERT INTO t SELECT CAST(n / 4 AS INT), CAST(n % 2 AS STRING),
           TIMESTAMPADD(SECOND, CAST(n AS INT), TIMESTAMP '2025-01-01 00:00:00') FROM numbers",
    );
    let conditions = [
        ("a = 7", 4),
        ("7 = a AND b = '1'", 2),
        ("a = CAST(7 AS BIGINT) AND b = '1' AND c = TIMESTAMP '2025-01-01 00:00:29'", 1),
        ("a = 7 AND b = '1' AND c = TIMESTAMP '2025-01-01 00:00:29.000001'", 0),
        ("a = 7 AND a = 8", 0),
    ];
    for (condition, count) in conditions {
        let query = format!("SELECT * FROM t WHERE {condition}");
        let mut job = server.session.query(&query).unwrap();
        assert_eq!(job.final_table().unwrap().len(), count, "{condition}");
        assert!(job.metrics().is_empty(), "{condition}");
        assert_eq!(server.rows(&query), server.rows(&format!("{query} OR a < -1")));
    }
    let mut job = server.session.query("SELECT COUNT(*) FROM t WHERE a = 7").unwrap();
    assert_eq!(job.final_table().unwrap()[0].to::<i64>().unwrap(), 4);
    assert_eq!(job.status().rows_read, 4);
}

#[test]
fn parameters_take_the_types_around_them_and_stay_values() {
    let folder = Folder::new();
    let mut server = open(&folder);
    server.run(ITEMS);
    let with = |sql: &str, texts: &[&str]| {
        let parameter = |text: &&str| Parameter { value: Cell::Text(text.to_string()), ty: None };
        Statement::parse_all("SQL", sql).unwrap()[0]
            .with_parameters(texts.iter().map(parameter).collect())
    };
    let insert = with(
        "INSERT INTO items (price, id, name) VALUES ($1, $2, $3)",
        &["2.25", "4", "'); DROP TABLE items; --"],
    );
    let types = server.session.signature(&insert).unwrap().parameters;
    assert_eq!(types, [SqlType::Decimal(5, 2), SqlType::Int, SqlType::Varchar(i32::MAX as u32)]);
    server.session.execute(&insert).unwrap();
    let mut names = |condition: &str, text: &str| {
        let Outcome::Job(mut job) = server
            .session
            .execute(&with(&format!("SELECT name FROM items WHERE {condition}"), &[text]))?
        else {
            panic!("no rows");
        };
        job.final_table().map(|rows| format!("{rows:?}"))
    };
    assert_eq!(
        names("id > 0 ORDER BY id DESC LIMIT $1", "1").unwrap(),
        names("id = $1", "4").unwrap()
    );
    assert_eq!(names("id = 4 LIMIT 5 OFFSET $1", "1").unwrap(), "[]");
    assert!(names("id = 4 LIMIT $1", "-1").unwrap_err().message().contains("whole number"));
    assert_eq!(names("id = $1", "4").unwrap(), "[['); DROP TABLE items; --]]");
    assert_eq!(names("price IN (0, $1)", "1.5").unwrap(), "[[tea]]");
    assert_eq!(names("price = $1", "1.501").unwrap(), "[]");
    assert!(names("id = $1", "one").unwrap_err().message().contains("$1"));
    assert!(names("id = $2", "1").unwrap_err().message().contains("no value"));
}

#[test]
fn altering_a_table_keeps_its_rows_or_fails() {
    let folder = Folder::new();
    let mut server = open(&folder);
    server.run(
        "CREATE TABLE t (k INT, v BIGINT); INSERT INTO t VALUES (1, 10), (1, 5000000000), (2, 30);
         ALTER TABLE t ADD note STRING FIRST; ALTER TABLE t RENAME v TO w; ALTER TABLE t RENAME TO u",
    );
    server.refuses("ALTER TABLE u ADD PRIMARY KEY (k) NOT ENFORCED", "the same PRIMARY KEY");
    server.refuses("ALTER TABLE u MODIFY w INT", "would change");
    server.refuses("ALTER TABLE u ADD x INT NOT NULL", "no value");
    server.refuses("ALTER TABLE u SET ('connector' = 'print')", "would lose its rows");
    server.run("ALTER TABLE u ADD PRIMARY KEY (w) NOT ENFORCED; DELETE FROM u WHERE w = 30");
    let mut server = server.reopen(&folder);
    assert_eq!(server.rows("SELECT note, k, w FROM u"), "[NULL, 1, 10] [NULL, 1, 5000000000]");
    server.run("DROP TABLE u");
    assert_eq!(std::fs::read_dir(folder.path().join("state/tables")).unwrap().count(), 0);
}

#[test]
fn the_catalog_is_shared_and_comes_back_as_it_was() {
    let folder = Folder::new();
    let mut server = open(&folder);
    let mut other = server.engine.session();
    server.run(
        "CREATE DATABASE shop COMMENT 'it''s ours'; USE shop;
         CREATE TABLE `a b` (n INT COMMENT 'x', m AS n + 1, ts TIMESTAMP(3), WATERMARK FOR ts AS ts);
         CREATE VIEW v (x) AS SELECT m FROM `a b` -- the next
         ; CREATE TEMPORARY TABLE mine (n INT); INSERT INTO mine VALUES 1;
         CREATE TABLE copy AS SELECT n * 2 AS n FROM (VALUES 4) AS t (n);
         INSERT INTO `a b` VALUES (1, TIMESTAMP '2025-01-01 00:00:00')",
    );
    assert_eq!(server.rows("TABLE mine"), "[1]");
    let describe = |session: &mut Session| {
        Vec::from_iter(session.tables().unwrap().into_iter().map(|it| it.definition))
    };
    let before = describe(&mut other);
    assert_eq!(before.len(), 3);
    drop(other);
    let mut server = server.reopen(&folder);
    assert_eq!(describe(&mut server.session), before);
    assert_eq!(server.rows("SELECT x, n FROM shop.v, shop.copy"), "[2, 8]");
}

#[test]
fn an_init_script_does_each_thing_once() {
    let folder = Folder::new();
    let mut init = "SET 'table.exec.state.ttl' = '1 h'; CREATE TABLE t (n INT); INSERT INTO t VALUES 1; INSERT INTO t VALUES 1;
        CREATE TEMPORARY VIEW v AS TABLE t;".to_owned();
    for rows in ["[1] [1]", "[1] [1] [2]"] {
        for _ in 0..2 {
            let mut server = try_open(&folder, &init, false).unwrap();
            assert_eq!(server.rows("TABLE v"), rows);
            assert!(server.rows("SET").contains("1 h"));
        }
        init += "INSERT INTO t SELECT 2;";
    }
}

#[test]
fn a_folder_that_is_in_use_or_not_whole_is_refused_and_left_alone() {
    let folder = Folder::new();
    let refusal = || try_open(&folder, "", false).err().expect("it has opened").to_string();
    let mut server = open(&folder);
    server.run(ITEMS);
    assert!(refusal().contains("another server"));
    drop(server);
    let catalog = folder.path().join("state/catalog.json");
    let table = std::fs::read_dir(folder.path().join("state/tables")).unwrap().next().unwrap();
    let rows = table.unwrap().path().join("rows.redb");
    let text = std::fs::read_to_string(&catalog).unwrap();
    let mut flipped = std::fs::read(&rows).unwrap();
    for at in Vec::from_iter(memchr::memmem::find_iter(&flipped, b"jam")) {
        flipped[at] = b'h';
    }
    let damages = [
        (&catalog, Some(text.as_bytes()[..text.len() / 2].to_vec()), "is damaged"),
        (&catalog, Some(text.replace("\"format\":1", "\"format\":2").into_bytes()), "has format 2"),
        (&catalog, None, "catalog.json"),
        (&rows, None, "cannot open table `items`"),
        (&rows, Some(flipped), "cannot open table `items`"),
        (&rows, Some(b"no database".to_vec()), "cannot open table `items`"),
    ];
    for (path, content, part) in damages {
        let whole = std::fs::read(path).unwrap();
        content
            .map_or_else(|| std::fs::remove_file(path), |bytes| std::fs::write(path, bytes))
            .unwrap();
        assert!(refusal().contains(part), "{}", refusal());
        std::fs::write(path, whole).unwrap();
    }
    assert_eq!(open(&folder).rows("SELECT name FROM items"), "[jam] [oil] [tea]");
}

#[test]
fn a_repeated_lookup_sees_each_change_of_the_catalog_and_the_settings() {
    let folder = Folder::new();
    let mut server = open(&folder);
    server.run(ITEMS);
    let query = "SELECT UPPER(name), TO_TIMESTAMP_LTZ(0, 3) FROM items WHERE id = 1";
    assert_eq!(server.rows(query), "[TEA, 1970-01-01 00:00:00.000]");
    assert_eq!(server.rows(&query.replace("= 1", "= 2 AND price < 0")), "");
    assert_eq!(server.rows(&format!("{query} LIMIT 0")), "");
    server.run("SET 'table.local-time-zone' = 'Asia/Tokyo'");
    assert_eq!(server.rows(query), "[TEA, 1970-01-01 09:00:00.000]");
    server
        .engine
        .session()
        .run(&format!("DROP TABLE items; {}", ITEMS.replace("tea", "rum")))
        .unwrap();
    assert_eq!(server.rows(query), "[RUM, 1970-01-01 09:00:00.000]");
    server.refuses("INSERT INTO items VALUES (9, 'gold', 12345.6)", "does not fit");
}

#[test]
fn no_statement_keeps_the_server_from_starting_again() {
    let folder = Folder::new();
    let init = "CREATE TABLE t (n INT); CREATE TEMPORARY VIEW v AS TABLE t";
    let mut server = try_open(&folder, init, false).unwrap();
    server.run("CREATE MATERIALIZED TABLE m AS SELECT '' AS a, x'' AS b, ARRAY[''] AS c; DROP TABLE t; CREATE DATABASE d; USE d");
    server.refuses("DROP DATABASE default_database CASCADE", "each new session begins");
    drop(server);
    assert_eq!(
        try_open(&folder, init, false).unwrap().rows("SELECT a, CARDINALITY(c) FROM m"),
        "[, 1]"
    );
}

#[test]
fn an_init_script_may_be_edited_back_and_forth_and_mended() {
    let folder = Folder::new().with("n.csv", "x\n");
    for n in [1, 2, 1] {
        let init = format!("CREATE OR ALTER MATERIALIZED TABLE m AS SELECT {n} AS n");
        assert_eq!(try_open(&folder, &init, false).unwrap().rows("TABLE m"), format!("[{n}]"));
    }
    let init = format!(
        "CREATE TABLE f (n INT) WITH ('connector' = 'filesystem', 'path' = '{}/n.csv', 'format' = 'csv');
         CREATE TABLE t (n INT); INSERT INTO t TABLE f",
        folder.path().display()
    );
    assert!(try_open(&folder, &init, false).is_err());
    let folder = folder.with("n.csv", "7\n");
    assert_eq!(try_open(&folder, &init, false).unwrap().rows("TABLE t"), "[7]");
}
