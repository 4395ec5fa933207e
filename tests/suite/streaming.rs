//! Results appear while the input is still open.

use crate::harness::{EVENTS, Folder, SCORES, count_in_windows, stdin_table};

const WORKERS: [&str; 2] = ["--workers 1", "--workers 3"];

#[test]
fn group_by_answers_each_line() {
    let folder = Folder::new();
    let sql = stdin_table(SCORES) + "SELECT name, SUM(score) FROM t GROUP BY name";
    for flags in WORKERS {
        let mut process = folder.start(flags, &sql);
        process.send("alice,10");
        process.expect(&["+I[alice, 10]"]);
        process.send("bob,20");
        process.expect(&["+I[bob, 20]"]);
        process.send("alice,30");
        process.expect(&["-U[alice, 10]", "+U[alice, 40]"]);
        assert_eq!(process.finish().says(0, &["note: ", "has no bound"]).stdout, "");
    }
}

#[test]
fn an_aggregate_of_an_aggregate_answers_each_line() {
    let folder = Folder::new();
    let totals = "SELECT name, SUM(score) AS total FROM t GROUP BY name";
    let sql = format!("{} SELECT MAX(total) FROM ({totals})", stdin_table(SCORES));
    for flags in WORKERS {
        let mut process = folder.start(flags, &sql);
        process.send("alice,10");
        process.expect(&["+I[10]"]);
        process.send("alice,-3");
        process.expect(&["-U[10]", "+U[7]"]);
        assert_eq!(process.finish().says(0, &["note: ", "has no bound"]).stdout, "");
    }
}

#[test]
fn a_window_fires_when_the_watermark_reaches_its_last_millisecond() {
    let folder = Folder::new();
    let sql = stdin_table(EVENTS) + &count_in_windows("name <> 'filtered'");
    for flags in WORKERS {
        for (last_row, next_count) in [("kept", 2), ("filtered", 1)] {
            let mut process = folder.start(&format!("{flags} --format csv"), &sql);
            process.expect(&["op,window_start,EXPR$1"]);
            process.send("kept,2025-01-01 00:00:01");
            process.send("kept,2025-01-01 00:00:14.998");
            process.expect_silence();
            // A window that had fired early would miss this row.
            process.send("kept,2025-01-01 00:00:09.999");
            process.send(&format!("{last_row},2025-01-01 00:00:14.999"));
            process.expect(&["+I,2025-01-01 00:00:00.000,2"]);
            process.expect_silence();
            let rest = process.finish().output();
            assert_eq!(rest, format!("+I,2025-01-01 00:00:10.000,{next_count}\n"));
        }
    }
}

#[test]
fn a_satisfied_limit_ends_its_query() {
    let folder = Folder::new();
    let mut process = folder.start("", &(stdin_table(SCORES) + "SELECT name FROM t LIMIT 2"));
    process.send("alice,10\nbob,20\ncarol,30");
    assert_eq!(process.wait().output(), "+I[alice]\n+I[bob]\n");
}

#[test]
fn queries_side_by_side_say_whose_each_line_is() {
    let folder = Folder::new();
    let sql = stdin_table(SCORES) + "SELECT 0 AS n; SELECT score AS n FROM t; SELECT 7 AS n";
    let json = [
        r#"{"op":"+I","row":{"n":0}}"#,
        r#"{"query":2,"op":"+I","row":{"n":10}}"#,
        r#"{"query":3,"op":"+I","row":{"n":7}}"#,
    ];
    let cases = [
        ("changelog", &["+I[0]", "query 2> +I[10]", "query 3> +I[7]"][..]),
        ("csv", &["+I,0", "2,+I,10", "2,op,n", "3,+I,7", "3,op,n", "op,n"]),
        ("json", &json),
    ];
    for (format, expected) in cases {
        let mut process = folder.start(&format!("--format {format}"), &sql);
        process.send("alice,10");
        let mut lines: Vec<_> = expected.iter().map(|_| process.line()).collect();
        lines.sort();
        assert_eq!(lines, expected);
        assert_eq!(process.finish().output(), "");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_quiet_job_uses_no_cpu() {
    use std::{fs, thread, time::Duration};

    let folder = Folder::new();
    let windows = count_in_windows("TRUE");
    let sql = stdin_table(EVENTS) + &format!("SELECT COUNT(*) FROM ({})", windows.replace(';', ""));
    let mut process = folder.start("--workers 3", &sql);
    process.send("a,2025-01-01 00:00:01\na,2025-01-01 00:00:20");
    process.expect(&["+I[1]"]);

    // Spinning shows in the CPU time of a thread, and polling in the count of its naps.
    let activity = || -> Vec<String> {
        let threads = fs::read_dir(format!("/proc/{}/task", process.id())).unwrap();
        let of_thread = |thread: fs::DirEntry| {
            let read = |name| fs::read_to_string(thread.path().join(name)).unwrap_or_default();
            let (stat, status) = (read("stat"), read("status"));
            let ticks = stat.rsplit(')').next().unwrap().split_whitespace().skip(11).take(2);
            ticks.chain(status.lines().filter(|line| line.starts_with("voluntary_"))).collect()
        };
        threads.flatten().map(of_thread).collect()
    };
    let is_still = || {
        let before = activity();
        thread::sleep(Duration::from_secs(1));
        activity() == before
    };
    assert!((0..20).any(|_| is_still()), "the job never rests for a second");
    assert_eq!(process.finish().output(), "-U[1]\n+U[2]\n");
}
