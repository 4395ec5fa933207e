//! The connectors `faker` and `nexmark`, and the command that runs the latter's benchmark.

use crate::harness::Folder;

const PEOPLE: &str = "CREATE TABLE people (id INT, code STRING, who STRING, hero STRING, seen TIMESTAMP(3), price DOUBLE,
        tags ARRAY<STRING>, home ROW<city STRING>, gone STRING, p AS PROCTIME())
    WITH ('connector' = 'faker', 'number-of-rows' = '200',
        'fields.id.expression' = '#{number.numberBetween ''5'',''8''}',
        'fields.code.expression' = '#{regexify ''(GET|PUT){1}\\d{2}''}',
        'fields.who.expression' = 'Dr #{NAME.first_name} <#{Internet.emailAddress}>',
        'fields.hero.expression' = '#{superhero.name}',
        'fields.seen.expression' = '#{date.past ''15'',''5'',''SECONDS''}',
        'fields.price.expression' = '#{Number.randomDouble ''2'',''1'',''150''}',
        'fields.tags.expression' = '#{Options.option ''a'',''b''}', 'fields.tags.length' = '3',
        'fields.home.city.expression' = '#{Address.city}',
        'fields.gone.expression' = '#{Currency.code}', 'fields.gone.null-rate' = '1',
        'fields.p.expression' = '#{date.past ''1'',''SECONDS''}');";

#[test]
fn each_value_follows_its_expression() {
    let sql = format!(
        "{PEOPLE} SET 'execution.runtime-mode' = 'batch'; SELECT COUNT(*), MIN(id), MAX(id) FROM people
         WHERE REGEXP(code, '^(GET|PUT)[0-9][0-9]$') AND who LIKE 'Dr _% <%@%>' AND hero <> '' AND home.city <> ''
           AND seen < LOCALTIMESTAMP - INTERVAL '4' SECOND AND price BETWEEN 1 AND 150
           AND CARDINALITY(tags) = 3 AND tags[2] IN ('a', 'b') AND gone IS NULL"
    );
    let ended = Folder::new()
        .run("", &sql)
        .says(0, &["no provider `superhero.name`", "'fields.p.expression' is ignored"]);
    assert_eq!(ended.stdout, "+I[200, 5, 7]\n");
    let wrong = PEOPLE.replace("number.numberBetween ''5'',''8''", "Name.lastName")
        + "SELECT * FROM people";
    Folder::new().run("", &wrong).says(1, &["'fields.id.expression' gives", "no INT"]);
}

#[test]
fn empty_arrays_count_towards_the_size_of_a_value() {
    let sql =
        "CREATE TABLE t (a ARRAY<ROW<b ARRAY<ROW<c ARRAY<INT>>>>>) WITH ('connector' = 'faker',
        'fields.a.length' = '10000', 'fields.a.b.length' = '10000', 'fields.a.b.c.length' = '0',
        'fields.a.b.c.expression' = '1'); SELECT * FROM t LIMIT 1";
    Folder::new().run("", sql).says(1, &["'fields.a' would exceed the limit"]);
}

#[test]
fn rows_are_the_same_on_every_run() {
    let sql = format!("{PEOPLE} SELECT id, code, who, home FROM people");
    let [first, second] = ["--workers 1", "--workers 3 --batch-size 7"]
        .map(|it| Folder::new().run(&format!("-q {it}"), &sql).output());
    assert_eq!(first, second);
}

#[test]
fn a_lookup_finds_one_row_for_any_key() {
    let sql = format!(
        "{PEOPLE} SELECT o.id, people.id, code FROM (SELECT id, PROCTIME() AS p FROM (VALUES 1000, 1000, CAST(NULL AS INT)) AS v (id)) AS o
         LEFT JOIN people FOR SYSTEM_TIME AS OF o.p ON o.id = people.id"
    );
    let output = Folder::new().run("--quiet", &sql).output();
    let [first, second, third] = output.lines().collect::<Vec<_>>()[..] else { panic!("{output}") };
    assert!(
        first.starts_with("+I[1000, 1000, ") && first == second && third == "+I[NULL, NULL, NULL]",
        "{output}"
    );
}

/// In the upstream project's shape, with fewer fields.
const EVENTS: &str = "CREATE TABLE events (event_type INT,
        person ROW<id BIGINT, emailAddress VARCHAR, creditCard VARCHAR, dateTime TIMESTAMP(3), extra VARCHAR>,
        auction ROW<id BIGINT, description VARCHAR, dateTime TIMESTAMP(3), expires TIMESTAMP(3), seller BIGINT>,
        bid ROW<auction BIGINT, price BIGINT, url VARCHAR, dateTime TIMESTAMP(3), extra VARCHAR>,
        dateTime AS CASE WHEN event_type = 0 THEN person.dateTime
            WHEN event_type = 1 THEN auction.dateTime ELSE bid.dateTime END,
        WATERMARK FOR dateTime AS dateTime - INTERVAL '4' SECOND)
    WITH ('connector' = 'nexmark', 'first-event.rate' = '1000', 'next-event.rate' = '1000', 'events.num' = '5000');
    CREATE VIEW bid AS SELECT bid.auction, bid.price, dateTime, bid.extra FROM events WHERE event_type = 2;";

const BATCH: &str = "SET 'execution.runtime-mode' = 'batch';";

#[test]
fn nexmark_has_its_proportions_and_its_skew() {
    let sql = format!(
        "{EVENTS} {BATCH} SELECT COUNT(person.id), MAX(person.id), COUNT(auction.id), MAX(auction.id),
           COUNT(bid.price), MAX(dateTime) FROM events;
         SELECT COUNT(*) FILTER (WHERE MOD(auction, 100) = 0) BETWEEN 2200 AND 2500,
           MIN(price) >= 100 AND MAX(price) <= 100000000, AVG(CHAR_LENGTH(extra)) BETWEEN 66 AND 69 FROM bid"
    );
    assert_eq!(
        Folder::new().run("", &sql).output(),
        "+I[100, 1099, 300, 1299, 4600, 2025-01-01 07:59:34.999]\n+I[TRUE, TRUE, TRUE]\n"
    );
}

#[test]
fn the_seed_alone_decides_the_events() {
    let sql = format!("{EVENTS} SELECT * FROM events");
    let events = |flags, sql: &str| Folder::new().run(flags, sql).output();
    let first = events("--workers 1", &sql);
    assert!(first == events("--workers 3 --batch-size 37", &sql));
    assert!(first != events("", &format!("{sql} /*+ OPTIONS('seed' = '2') */")));
}

#[test]
fn event_time_follows_a_varying_rate() {
    let sql =
        "CREATE TABLE e (dateTime TIMESTAMP(3)) WITH ('connector' = 'nexmark', 'events.num' = '7',
          'first-event.rate' = '1', 'next-event.rate' = '4', 'rate.period' = '2 s');
        SELECT DATE_FORMAT(dateTime, 'ss.SSS') FROM e";
    let times = ["30.000", "31.000", "31.250", "31.500", "31.750", "32.000", "33.000"];
    assert_eq!(Folder::new().run("", sql).output(), times.map(|it| format!("+I[{it}]\n")).concat());
}

#[test]
fn the_upstream_side_input_and_function_work() {
    let sql = format!(
        "{EVENTS} CREATE FUNCTION count_char AS 'com.github.nexmark.flink.udf.CountChar';
         CREATE TABLE side_input (key BIGINT, `value` VARCHAR)
         WITH ('connector.type' = 'filesystem', 'connector.path' = 'side.txt', 'format.type' = 'csv');
         SELECT DISTINCT count_char(S.`value`, 'c') FROM (SELECT *, PROCTIME() AS p FROM bid) B
         JOIN side_input FOR SYSTEM_TIME AS OF B.p AS S ON MOD(B.auction, 10000) = S.key"
    );
    assert_eq!(Folder::new().with("side.txt", "1000,cactic\n").run("", &sql).output(), "+I[3]\n");
}

#[test]
fn nexmark_refuses_what_it_cannot_make() {
    for (column, option, part) in [
        ("bid ROW<prize BIGINT>", "", "did you mean `bid.price`"),
        ("bid ROW<price INT>", "", "must be BIGINT, not INT"),
        ("bid STRING", "", "must be a ROW"),
        ("`bid.url` STRING NOT NULL", "", "leave out NOT NULL"),
        ("event_type INT", ", 'person.proportion' = '0'", "from 1 to"),
        ("event_type INT", ", 'bid.avg-size' = '1 mb'", "at most"),
        ("event_type INT", ", 'rate.limited' = 'true', 'next-event.rate' = '5'", "cannot vary"),
    ] {
        let sql = format!(
            "CREATE TABLE e ({column}) WITH ('connector' = 'nexmark'{option}); SELECT * FROM e LIMIT 1"
        );
        Folder::new().run("", &sql).says(1, &[part]);
    }
}

fn benchmark(flags: &str) -> Vec<serde_json::Value> {
    let call = format!("nexmark --quiet --format json {flags}");
    let output = Folder::new().call(&Vec::from_iter(call.split(' '))).output();
    let report: serde_json::Value = serde_json::from_str(&output).unwrap();
    assert_eq!(report["setup"]["version"], env!("CARGO_PKG_VERSION"));
    report["results"].as_array().unwrap().clone()
}

#[test]
fn checksums_are_the_same_at_any_worker_count() {
    let results = benchmark("--events 2000 --event-rate 100 --workers 1,3");
    assert_eq!(results.len(), 48);
    assert_eq!(results[0]["rows"], 1840);
    for pair in results.chunks(2) {
        assert_eq!(pair[0]["checksum"], pair[1]["checksum"], "{pair:?}");
        assert_eq!(pair[0]["checksum"].is_null(), pair[0]["query"] == "q12");
    }
}

#[test]
fn a_fixed_rate_gives_latencies_and_the_same_result() {
    let paced = benchmark("q5 q17 cep0 --events 500 --rate 5000 --warm-up 1 --repeats 2");
    let free = benchmark("q5 q17 cep0 --events 500 --event-rate 5000");
    assert_eq!(paced.len(), 3);
    for (paced, free) in paced.iter().zip(&free) {
        assert!(paced["p99_ms"].is_number() && paced["most_seconds"].is_number(), "{paced}");
        assert!(free["p99_ms"].is_null() && free["checksum"] == paced["checksum"], "{free}");
    }
}

#[test]
fn each_query_of_the_benchmark_has_a_state_folder_of_its_own() {
    let folder = Folder::new();
    let call = "nexmark q3 q17 --events 500 --repeats 2 --state state --format json";
    let report = folder.call(&Vec::from_iter(call.split(' '))).says(0, &[]).stdout;
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    let plain = benchmark("q3 q17 --events 500");
    for (number, plain) in plain.iter().enumerate() {
        assert_eq!(report["results"][number]["checksum"], plain["checksum"]);
    }
    assert_eq!(std::fs::read_dir(folder.path().join("state")).unwrap().count(), 0);
}

#[test]
fn a_wrong_call_of_the_benchmark_is_refused() {
    Folder::new().call(&["nexmark", "q24"]).says(2, &["q0 to q23"]);
    Folder::new().call(&["nexmark", "--upstream", "--rate", "5"]).says(2, &["cannot be used"]);
}
