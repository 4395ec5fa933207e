//! `--listen`, and the messages of a job that nobody sits in front of.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::Value;

use crate::harness::{
    EVENTS, Folder, Process, command, count_in_windows, eventually, stdin_table, without_time,
};

/// Of a process that was started with `--listen 127.0.0.1:0`.
pub fn address_of(process: &Process) -> String {
    process
        .hear("serving /metrics")
        .split("http://")
        .last()
        .unwrap()
        .lines()
        .next()
        .unwrap()
        .to_owned()
}

/// The status and the body.
pub fn get(address: &str, path: &str) -> (u16, String) {
    get_with(address, path, "")
}

/// Each of the `headers` has its line end.
fn get_with(address: &str, path: &str, headers: &str) -> (u16, String) {
    let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    write!(stream, "GET {path} HTTP/1.0\r\nHost: {address}\r\n{headers}\r\n").unwrap();
    stream.read_to_string(&mut answer).unwrap();
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    (head.split(' ').nth(1).unwrap().parse().unwrap(), body.to_owned())
}

/// The sum of the samples of a metric that have `label`. None if there are none.
pub fn figure(address: &str, name: &str, label: &str) -> Option<f64> {
    let (start, metrics) = (format!("plimsoll_{name}{{"), get(address, "/metrics").1);
    let samples = metrics.lines().filter(|line| line.starts_with(&start) && line.contains(label));
    samples
        .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
        .reduce(|a, b| a + b)
}

#[test]
fn the_metrics_follow_the_job_and_hold_no_value() {
    let folder = Folder::new();
    let flags = "--listen 127.0.0.1:0 --state state --rejects bad.json --set execution.checkpointing.interval=50ms";
    let mut process =
        folder.start(flags, &(stdin_table(EVENTS) + &count_in_windows("name <> 'private'")));
    let address = address_of(&process);
    for row in [
        "classified,2025-01-01 09:00:01",
        "a,2025-01-01 09:00:16",
        "classified,2025-01-01 09:00:02",
        "a,classified",
    ] {
        process.send(row);
    }
    process.expect(&["+I[2025-01-01 09:00:00.000, 1]"]);
    for (name, label, value) in [
        ("phase", "running", 1.0),
        ("rows_read_total", r#"table="t""#, 3.0),
        ("rows_written_total", r#"job_name="query""#, 1.0),
        ("late_rows_total", "WindowAggregate", 1.0),
        ("rejected_rows_total", "unreadable", 1.0),
        ("watermark_seconds", "", 1_735_722_011.0),
        ("watermark_held_by", "standard input", 1.0),
        ("state_entries", "WindowAggregate", 1.0),
        ("checkpoint_unsaved_seconds", "", 0.0),
    ] {
        eventually(|| figure(&address, name, label) == Some(value));
    }
    for name in [
        "state_memory_bytes",
        "checkpoints_total",
        "checkpoint_age_seconds",
        "checkpoint_size_bytes",
        "checkpoint_duration_seconds",
        "sink_wait_seconds_total",
    ] {
        eventually(|| figure(&address, name, "") > Some(0.0));
    }
    let metrics = get(&address, "/metrics").1;
    assert!(!metrics.contains("classified") && !metrics.contains("private"), "{metrics}");
    let health = r#"{"healthy":true,"jobs":[{"name":"query","phase":"running"}]}"#;
    assert_eq!(get(&address, "/health"), (200, format!("{health}\n")));
    assert_eq!(get(&address, "/nothing").0, 404);
    process.stop();
}

#[test]
fn state_on_disk_is_measured() {
    let folder = Folder::new();
    let sql = stdin_table("n INT") + "SELECT n, COUNT(*) FROM t GROUP BY n";
    let mut process = folder.start("--listen 127.0.0.1:0 spilled", &sql);
    let address = address_of(&process);
    process.send("1");
    eventually(|| figure(&address, "state_disk_bytes", "Aggregate") > Some(0.0));
}

#[test]
fn an_address_that_is_taken_is_an_error_before_anything_runs() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    let ended = Folder::new().run(&format!("--listen {address}"), "SELECT 1");
    assert_eq!(ended.says(1, &[&format!("cannot listen at {address}")]).stdout, "");
}

#[test]
fn late_rows_are_reported_again_as_they_go_on() {
    let (folder, sql) = (Folder::new(), stdin_table(EVENTS) + &count_in_windows("TRUE"));
    let mut process = folder.start("--set plimsoll.warnings.interval=300ms", &sql);
    process.send("a,2025-01-01 09:01:00");
    for count in ["1 late row so far", "2 late rows so far", "3 late rows so far"] {
        process.send("a,2025-01-01 09:00:00");
        process.hear(count);
    }
}

#[test]
fn off_a_terminal_messages_have_their_time_or_are_objects() {
    let (folder, sql) =
        (Folder::new(), "SET 'rest.port' = '1'; SELECT 1 / n FROM (VALUES 0) AS t (n)");
    let stderr = |flags: &[&str]| {
        let ended = command(folder.path()).args(["run", "-e", sql]).args(flags).output().unwrap();
        String::from_utf8(ended.stderr).unwrap()
    };
    let (timed, plain) = (stderr(&[]), stderr(&["--log-format", "plain"]));
    assert_eq!(timed.lines().filter(|line| without_time(line) != *line).count(), 2, "{timed}");
    assert_eq!(Vec::from_iter(timed.lines().map(without_time)), Vec::from_iter(plain.lines()));

    let mut rebuilt = String::new();
    for line in stderr(&["--log-format", "json"]).lines() {
        let object: Value = serde_json::from_str(line).unwrap();
        let text = |field: &str| object[field].as_str().unwrap();
        assert!(text("time").parse::<jiff::Timestamp>().is_ok());
        rebuilt += &format!("{}: {}\n", text("level"), text("message"));
    }
    assert_eq!(rebuilt, plain);
}

#[test]
#[cfg(unix)]
fn the_page_needs_a_password_that_is_its_owners_alone() {
    use std::os::unix::fs::PermissionsExt;

    let (home, sql) = (Folder::new(), stdin_table(EVENTS) + &count_in_windows("TRUE"));
    let start = |address: &str| {
        let mut run = command(home.path());
        run.env_remove("PLIMSOLL_PASSWORD").env("HOME", home.path());
        let process = Process::start(run.args(["run", "--listen", address, "-e", &sql]));
        let port = address_of(&process).rsplit(':').next().unwrap().to_owned();
        (process, format!("127.0.0.1:{port}"))
    };
    let (_process, address) = start("127.0.0.1:0");
    let file = home.path().join(".plimsoll_password");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let password = std::fs::read_to_string(&file).unwrap();
    let ask = |address: &str, password: &str| {
        get_with(address, "/jobs", &format!("Authorization: Bearer {}\r\n", password.trim()))
    };
    assert_eq!(get(&address, "/jobs").0, 401);
    for wrong in ["", &password[1..]] {
        assert_eq!(ask(&address, wrong).0, 401);
    }
    eventually(|| ask(&address, &password).1.contains("WindowAggregate"));
    let (_later, address) = start("127.0.0.1:0");
    assert_eq!(ask(&address, &password).0, 200);

    let is_off = |(_process, address): (Process, String)| {
        (get(&address, "/health").0, ask(&address, &password).0) == (200, 404)
    };
    assert!(is_off(start("0.0.0.0:0")));
    std::fs::set_permissions(&file, PermissionsExt::from_mode(0o644)).unwrap();
    assert!(is_off(start("127.0.0.1:0")));
}
