//! Streams that stop, wrong clocks, and the rows that are set aside.

use plimsoll::internals::{Cell, Input, Rig};

use crate::harness::{EVENTS, Folder, SCORES, count_in_windows, file_table, stdin_table};

fn with_option(table: String, option: &str) -> String {
    table.replace("'csv')", &format!("'csv', {option})"))
}

/// Tables `t0`, `t1`, .. with these partitions, whose rows are counted together in windows of 10 s.
fn windows(options: &str, partitions: &[usize]) -> (Rig, Vec<Input>) {
    let (mut rig, mut inputs, mut all) = (Rig::default(), Vec::new(), Vec::new());
    for (number, &count) in partitions.iter().enumerate() {
        inputs.extend(
            rig.table(
                &format!("t{number}"),
                "ts TIMESTAMP(3), WATERMARK FOR ts AS ts",
                false,
                count,
            )
            .unwrap(),
        );
        all.push(format!("SELECT * FROM t{number} /*+ OPTIONS({options}) */"));
    }
    rig.run(&format!("CREATE VIEW t AS {}; {}", all.join(" UNION ALL "), count_in_windows("TRUE")))
        .unwrap();
    (rig, inputs)
}

fn send(input: &Input, seconds: &[i64]) {
    input.send(seconds.iter().map(|second| (vec![Cell::Int(second * 1000)], 1)));
}

/// The counts that have come once the clock shows `now`.
fn counts_at(rig: &mut Rig, now: i64) -> Vec<String> {
    rig.set_clock(now);
    let epochs = rig.settle().unwrap();
    epochs
        .iter()
        .flat_map(|it| it.iter())
        .map(|change| change.row.texts().nth(1).flatten().unwrap().into())
        .collect()
}

const NONE: [&str; 0] = [];

#[test]
fn the_clock_closes_a_window_when_it_has_covered_the_rest_and_not_before() {
    let (mut rig, inputs) = windows("'scan.watermark.advance-after' = '30 s'", &[2]);
    send(&inputs[0], &[1, 4]);
    assert_eq!(counts_at(&mut rig, 0), NONE);
    assert_eq!(counts_at(&mut rig, 29_000), NONE);
    // A row starts the silence anew.
    send(&inputs[0], &[6]);
    assert_eq!(counts_at(&mut rig, 29_000), NONE);
    assert_eq!(counts_at(&mut rig, 59_000 + 3_998), NONE);
    assert_eq!(counts_at(&mut rig, 59_000 + 4_098), ["3"]);
    send(&inputs[1], &[8]);
    counts_at(&mut rig, 70_000);
    assert!(rig.warnings.concat().contains("1 late row"), "{:?}", rig.warnings);
}

#[test]
fn idle_partitions_and_tables_leave_the_minimum_but_never_end_time() {
    for partitions in [&[2][..], &[1, 1]] {
        let (mut rig, inputs) = windows("'scan.watermark.idle-timeout' = '5 s'", partitions);
        send(&inputs[0], &[1, 2, 11]);
        assert_eq!(counts_at(&mut rig, 0), NONE);
        assert_eq!(counts_at(&mut rig, 4_999), NONE);
        assert_eq!(counts_at(&mut rig, 5_000), ["2"]);
        assert_eq!(counts_at(&mut rig, 1_000_000), NONE);
        // One that wakes is judged by how far time has come, and counts again.
        send(&inputs[1], &[3, 12]);
        send(&inputs[0], &[25]);
        assert_eq!(counts_at(&mut rig, 1_000_000), NONE);
        assert!(rig.warnings.concat().contains("1 late row"), "{:?}", rig.warnings);
        inputs[1].end();
        assert_eq!(counts_at(&mut rig, 1_000_000), ["2"]);
    }
}

#[test]
fn a_table_that_is_idle_is_not_blamed_for_the_silence() {
    let folder = Folder::new().with("in/1.csv", "a,2025-01-01 00:00:01\n");
    let options = "'source.monitor-interval' = '50 ms', 'scan.watermark.idle-timeout' = '200 ms'";
    let idle = with_option(file_table(EVENTS, "in"), options).replace("TABLE t", "TABLE a");
    let awaited = stdin_table(EVENTS).replace("TABLE t", "TABLE b");
    let query = count_in_windows("TRUE");
    let mut job = folder.start(
        "",
        &format!("{idle} {awaited} CREATE VIEW t AS TABLE a UNION ALL TABLE b; {query}"),
    );
    job.send("a,2025-01-01 00:00:03");
    job.hear("standard input has had no rows for");
}

#[test]
fn one_wrong_clock_makes_nothing_late_under_max_jump() {
    let times = [
        "2099-01-01 00:00:00",
        "2025-01-01 09:00:01",
        "2025-01-01 09:00:02",
        "2098-01-01 00:00:00",
        "2025-01-01 09:00:03",
    ];
    let after_a_pause = [
        "2025-01-01 12:00:00",
        "2097-01-01 00:00:00",
        "2025-01-01 12:00:01",
        "2025-01-01 09:00:04",
    ];
    let rows: String =
        times.iter().chain(&after_a_pause).map(|time| format!("a,{time}\n")).collect();
    let folder = Folder::new()
        .with("all.csv", &rows)
        .with("sane_start.csv", rows.split_once('\n').unwrap().1);
    let sql = with_option(file_table(EVENTS, "all.csv"), "'scan.watermark.max-jump' = '1 h'")
        + &count_in_windows("TRUE");
    for flags in ["--workers 1", "--workers 3 --batch-size 2", "--batch-size 1"] {
        let ended = folder.run(flags, &sql).says(0, &["dropped 1 late row\n", "all.csv, line 9"]);
        assert!(
            ended.stdout.contains("09:00:00.000, 3]") && ended.stdout.contains("12:00:00.000, 2]"),
            "{}",
            ended.stdout
        );
        assert_eq!(ended.stdout.lines().count(), 5);
        let unguarded = "'scan.watermark.max-ahead' = '0'";
        let without = with_option(file_table(EVENTS, "sane_start.csv"), unguarded)
            + &count_in_windows("TRUE");
        folder
            .run(flags, &without)
            .says(0, &["sane_start.csv, line 3 made the watermark jump", "max-jump"]);
    }
}

#[test]
fn a_stream_that_stops_says_why_once_and_the_option_that_it_names_helps() {
    let folder = Folder::new();
    let helped = with_option(stdin_table(EVENTS), "'scan.watermark.advance-after' = '200 ms'");
    let [mut stuck, mut helped] =
        [stdin_table(EVENTS), helped].map(|it| folder.start("", &(it + &count_in_windows("TRUE"))));
    for process in [&mut stuck, &mut helped] {
        process.send("a,2025-01-01 00:00:01\na,2025-01-01 00:00:14.5");
    }
    helped.expect(&["+I[2025-01-01 00:00:00.000, 1]"]);
    stuck.hear("the watermark stands at 2025-01-01 00:00:09.500");
    stuck.hear("needs a watermark of 2025-01-01 00:00:09.999");
    stuck.hear("standard input has had no rows for");
    stuck.hear("scan.watermark.advance-after");
    stuck.expect_silence();
    assert_eq!(stuck.finish().output().lines().count(), 2);
}

#[test]
fn a_result_that_is_not_due_yet_is_foretold() {
    let table = "CREATE TABLE t (n INT, seen AS PROCTIME(), ts AS NOW(), WATERMARK FOR ts AS ts)
        WITH ('connector' = 'datagen', 'rows-per-second' = '100');";
    let query = |time| {
        format!(
            "{table} SELECT COUNT(*) FROM TUMBLE(TABLE t, DESCRIPTOR({time}), INTERVAL '1' YEAR) GROUP BY window_start, window_end"
        )
    };
    let folder = Folder::new();
    let [by_event, by_clock] = ["ts", "seen"].map(|time| folder.start("", &query(time)));
    assert!(by_event.hear("is not due yet").contains("-12-31 23:59:59.999, in about"));
    assert!(by_clock.hear("is not due yet").contains("by the clock"));
}

#[test]
fn a_table_in_memory_is_followed_and_a_fake_sale_pushes_out_the_real_one() {
    let mut rig = Rig::default();
    let statements = |sql: &str| plimsoll::Statement::parse_all("test", sql).unwrap();
    rig.run("CREATE TABLE sales (amount DECIMAL(5, 2), ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '1' SECOND);
             SELECT amount FROM sales WHERE amount > 0 ORDER BY ts").unwrap();
    let mut insert = |row: &str| {
        let outcome =
            rig.session.execute(&statements(&format!("INSERT INTO sales VALUES {row}"))[0]);
        let Ok(plimsoll::Outcome::Job(mut job)) = outcome else { panic!() };
        while !matches!(job.next_event(None).unwrap(), plimsoll::Event::Finished) {}
        format!("{:?}", rig.settle().unwrap())
    };
    assert_eq!(insert("(19.99, TIMESTAMP '2025-01-01 18:00:00')"), "[]");
    assert_eq!(insert("(0, TIMESTAMP '2025-01-01 18:00:01')"), "[[+I[19.99]]]");
}

#[test]
fn rejects_has_each_late_and_unreadable_row() {
    let rows = "a,2025-01-01 00:00:20\nb,noon\nc,2025-01-01 00:00:01\nd,\ne,2025-01-01 00:00:21,extra\nf,2025-01-01 00:00:22\n";
    let sql = file_table(EVENTS, "in.csv") + &count_in_windows("TRUE");
    for flags in ["--workers 1", "--workers 3 --batch-size 2"] {
        let folder = Folder::new().with("in.csv", rows);
        let flags = format!(
            "{flags} --rejects bad.json --set table.exec.source.rowtime-null-handling=DROP"
        );
        let ended =
            folder.run(&flags, &sql).says(0, &["2 records", "1 late row", "1 row without a time"]);
        assert_eq!(ended.stdout, "+I[2025-01-01 00:00:20.000, 2]\n");
        let text = std::fs::read_to_string(folder.path().join("bad.json")).unwrap();
        let lines =
            text.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
        let found: Vec<_> = lines
            .map(|it| {
                format!("{} {} {}", it["origin"], it["reason"], it["record"]).replace('"', "")
            })
            .collect();
        let expected = [
            "2 unreadable b,noon",
            "3 late c,2025-01-01 00:00:01",
            "4 no time d,",
            "5 unreadable e,2025-01-01 00:00:21,extra",
        ];
        assert_eq!(found, expected.map(|it| format!("in.csv, line {it}")));
    }
}

#[test]
fn rejects_drops_a_json_record_whole_even_in_an_array() {
    let folder =
        Folder::new().with("in.json", r#"[{"name":"a","score":"x"},{"name":"b","score":2}]"#);
    let sql = file_table(SCORES, "in.json").replace("'csv'", "'json'") + "SELECT * FROM t";
    assert_eq!(folder.run("--rejects bad.json", &sql).says(0, &["1 record"]).stdout, "+I[b, 2]\n");
}

#[test]
fn a_null_time_fails_or_is_kept() {
    let folder = Folder::new().with("in.csv", "a,2025-01-01 00:00:20\nb,\n");
    let (table, keep) = (
        file_table(EVENTS, "in.csv"),
        "--set table.exec.source.rowtime-null-handling=SKIP_WATERMARK",
    );
    let sql = table.clone() + "SELECT name FROM t WHERE CURRENT_WATERMARK(ts) IS NOT NULL";
    folder.run("", &sql).says(1, &["in.csv, line 2", "rowtime-null-handling"]);
    assert_eq!(folder.run(keep, &sql).output(), "+I[b]\n");
    folder.run(keep, &(table + "SELECT * FROM t ORDER BY ts")).says(1, &["time is NULL"]);
}
