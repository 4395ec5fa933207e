//! Ending a run before its input ends: signals, `--for`, and output that cannot be written.

use std::io::{BufRead, BufReader};

use crate::harness::{
    EVENTS, Folder, Process, SCORES, command, count_in_windows, file_sink, stdin_table,
};

const ENDLESS: &str = "CREATE TABLE t (n INT) WITH ('connector' = 'datagen'); SELECT n FROM t";

/// Starts `insert`, beside one that prints the names in `t` to show how far the job has got.
#[cfg(unix)]
fn start_echoing(folder: &Folder, tables: &str, insert: &str) -> Process {
    let sql = format!(
        "{tables} CREATE TABLE echo (name STRING) WITH ('connector' = 'print');
         EXECUTE STATEMENT SET BEGIN INSERT INTO echo SELECT name FROM t; {insert} END"
    );
    folder.start("--workers 2", &sql)
}

#[test]
#[cfg(unix)]
fn a_signal_publishes_files_and_reports_late_rows_but_fires_no_window() {
    let tables = stdin_table(EVENTS) + &file_sink("w TIMESTAMP(3), n BIGINT");
    for signal in ["INT", "TERM"] {
        let folder = Folder::new();
        let insert = format!("INSERT INTO `out` {}", count_in_windows("TRUE"));
        let mut process = start_echoing(&folder, &tables, &insert);
        for second in ["01", "20", "02", "21"] {
            process.send(&format!("{second},2025-01-01 00:00:{second}"));
            process.expect(&[&format!("+I[{second}]")]);
        }
        process.signal(signal);
        process.wait().says(0, &["warning: ", "1 late row"]);
        assert_eq!(folder.published(), ["2025-01-01 00:00:00,1"]);
    }
}

#[test]
#[cfg(unix)]
fn a_stopped_overwrite_keeps_the_old_files() {
    let (folder, sink) = (Folder::new(), file_sink("name STRING"));
    folder.run("", &format!("{sink} INSERT INTO `out` VALUES ('old')")).output();
    let tables = stdin_table(SCORES) + &sink;
    let mut process = start_echoing(&folder, &tables, "INSERT OVERWRITE `out` SELECT name FROM t;");
    process.send("new,1");
    process.expect(&["+I[new]"]);
    process.signal("INT");
    process.wait().says(1, &["the old files are kept"]);
    assert_eq!(folder.published(), ["old"]);
}

#[test]
fn the_time_limit_ends_a_run_and_prints_its_table() {
    let folder = Folder::new();
    let sql = stdin_table(SCORES) + "SELECT name FROM t";
    let table = folder.start("--for 200ms --format table", &sql).wait().output();
    assert!(table.contains("│ name │") && table.ends_with("\n0 rows\n"), "{table}");
}

#[test]
fn no_statement_starts_after_the_time_limit() {
    let sql = "CREATE TABLE t (n INT)
               WITH ('connector' = 'datagen', 'number-of-rows' = '100000', 'rows-per-second' = '1');
               SELECT n FROM t WHERE n IS NULL; SELECT 1";
    assert_eq!(Folder::new().run("--for 200ms", sql).says(0, &["note: stopped before"]).stdout, "");
}

#[test]
fn a_closed_pipe_ends_the_run_quietly() {
    let folder = Folder::new();
    let (reader, writer) = std::io::pipe().unwrap();
    let process =
        Process::start(command(folder.path()).args(["run", "-e", ENDLESS]).stdout(writer));
    let first = BufReader::new(reader).lines().next().unwrap().unwrap();
    assert!(first.starts_with("+I["), "{first}");
    assert_eq!(process.wait().output(), "");
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_is_an_error() {
    let folder = Folder::new();
    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    let process = Process::start(command(folder.path()).args(["run", "-e", ENDLESS]).stdout(full));
    process.wait().says(1, &["error: cannot write the results"]);
}

#[test]
#[cfg(unix)]
fn a_second_signal_ends_a_run_that_is_stuck() {
    let folder = Folder::new();
    let (mut reader, writer) = std::io::pipe().unwrap();
    // The one line is more than a pipe holds, and only its start is ever read.
    let args = ["run", "-e", "SELECT REPEAT('x', 2000000)"];
    let process = Process::start(command(folder.path()).args(args).stdout(writer));
    std::io::Read::read_exact(&mut reader, &mut [0]).unwrap();
    process.signal("INT");
    process.signal("TERM");
    let status = process.wait().status;
    assert!(matches!(status, Some(130 | 143)), "{status:?}");
}
