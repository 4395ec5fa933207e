//! What is said about faults in SQL and in data, and about late rows.

mod fuzz;
mod limits;

use crate::harness::{
    EVENTS, Folder, SCORES, count_in_windows, file_sink, file_table, stdin_table,
};

#[test]
fn an_error_in_sql_quotes_the_line_and_underlines_the_place() {
    let script = stdin_table(SCORES) + "SELECT name,\n  scor + 1\nFROM t;\n";
    let ended = Folder::new().with("q.sql", script).call(&["run", "q.sql"]);
    let quote = "3 |   scor + 1\n  |   ^^^^\n";
    let ended = ended.says(1, &["q.sql:3:3", quote, "did you mean `score`?"]);
    assert!(ended.stderr.starts_with("error: "), "{}", ended.stderr);
}

#[test]
fn an_error_in_sql_comes_before_any_input_is_read() {
    let misspelt_option =
        file_table(SCORES, "x").replace("'path'", "'csv.nul-literal' = '', 'path'");
    let cases = [
        ("SELECT * FROM scorez".to_owned(), "`scores`"),
        ("SELECT Name FROM t".to_owned(), "`name`"),
        ("SELECT UPPR(name) FROM t".to_owned(), "`UPPER`"),
        ("SELECT name FROM t WHERE".to_owned(), "expected"),
        (
            format!("DROP VIEW scores; DROP TABLE t; {misspelt_option} SELECT * FROM t"),
            "csv.null-literal",
        ),
    ];
    for (mistake, advice) in cases {
        let sound = "CREATE VIEW scores AS SELECT * FROM t; SELECT 1; SELECT * FROM t;\n";
        // The input stays open, so a run that started to read it would never end.
        let ended = Folder::new().start("", &(stdin_table(SCORES) + sound + &mistake)).wait();
        assert_eq!(ended.says(1, &["^", advice]).stdout, "");
    }
}

#[test]
fn an_error_in_data_names_file_line_column_and_value() {
    let good = "someone with a long name,1\n".repeat(150_000);
    let folder = Folder::new().with("big.csv", format!("{good}bob,twenty\n{good}"));
    let sql = file_table(SCORES, "big.csv") + "SELECT name, SUM(score) FROM t GROUP BY name";
    for flags in ["--workers 1", "--workers 2", "--workers 5 --batch-size 1000"] {
        folder.run(flags, &sql).says(1, &["error: ", "big.csv", "150001", "`score`", "`twenty`"]);
    }
}

#[test]
fn an_error_in_data_ends_a_run_whose_input_is_open() {
    for flags in ["--workers 1", "--workers 3"] {
        let folder = Folder::new();
        let mut process = folder.start(flags, &(stdin_table(SCORES) + "SELECT 60 / score FROM t"));
        process.send("alice,10");
        process.expect(&["+I[6]"]);
        process.send("bob,0");
        process.wait().says(1, &["error: ", "zero"]);
    }
}

#[test]
fn a_failed_statement_stops_the_others_and_publishes_nothing() {
    let folder = Folder::new().with("bad.csv", "alice,10\nbob,twenty\n");
    let live = stdin_table(SCORES) + "SELECT * FROM t; DROP TABLE t;";
    let tables = file_table(SCORES, "bad.csv") + &file_sink(SCORES);
    let sql = format!("{live} {tables} INSERT INTO `out` SELECT * FROM t; SELECT 1");
    let ended = folder.start("--batch-size 1", &sql).wait();
    assert_eq!(ended.says(1, &["`twenty`"]).stdout, "");
    assert_eq!(folder.published(), [""; 0]);
}

#[test]
fn input_that_cannot_be_reached_is_named() {
    for (path, cause) in [("absent.csv", "absent.csv"), ("hdfs://node/scores.csv", "hdfs")] {
        let ended = Folder::new().run("", &(file_table(SCORES, path) + "SELECT * FROM t"));
        let ended = ended.says(1, &[]);
        assert!(ended.stderr.lines().next().unwrap().contains(cause), "{}", ended.stderr);
    }
}

#[test]
fn a_warning_tells_of_late_rows_and_the_delay_that_would_keep_them() {
    let rows = ["01", "27", "03.250", "28", "15"].map(|s| format!("a,2025-01-01 00:00:{s}\n"));
    let folder = Folder::new().with("events.csv", rows.concat());
    let sql = file_table(EVENTS, "events.csv") + &count_in_windows("TRUE");
    for flags in ["--workers 1", "--workers 3 --batch-size 1", "--quiet"] {
        let parts = [
            "warning: ",
            "2 late rows",
            "events.csv, line 3",
            "00:00:03.250",
            "00:00:22",
            "17002 ms",
        ];
        let ended = folder.run(flags, &sql).says(0, &parts);
        assert_eq!(ended.stderr.matches("warning: ").count(), 1, "{}", ended.stderr);
        assert_eq!(
            ended.stdout,
            "+I[2025-01-01 00:00:00.000, 1]\n+I[2025-01-01 00:00:20.000, 2]\n"
        );
    }
    // That delay is the least that does it.
    let with_delay = |seconds| folder.run("", &sql.replace("'5' SECOND", seconds));
    assert_eq!(with_delay("'17.002' SECOND").output().lines().count(), 3);
    with_delay("'17.001' SECOND").says(0, &["1 late row"]);
}
