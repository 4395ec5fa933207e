//! The lines of `--rejects` hold whole records, so that they can be replayed.

use std::fs;

use serde_json::Value as Json;

use crate::harness::{EVENTS, Folder, SCORES, count_in_windows, file_table};

const FLAGS: [&str; 2] = ["--workers 1", "--workers 3 --batch-size 2"];

/// The lines that a query on the table `t` rejects, if its file holds `input`.
fn rejected(flags: &str, columns: &str, format: &str, input: &[u8], query: &str) -> Vec<String> {
    let folder = Folder::new().with("in", input);
    let sql = file_table(columns, "in").replace("'csv'", format) + query;
    folder.run(&format!("{flags} --rejects bad.json"), &sql).says(0, &[]);
    let text = fs::read_to_string(folder.path().join("bad.json")).unwrap();
    text.lines().map(str::to_owned).collect()
}

fn sorted_records(lines: &[String]) -> Vec<String> {
    let record = |line: &String| {
        let line: Json = serde_json::from_str(line).unwrap();
        format!("{}: {}", line["reason"].as_str().unwrap(), line["record"].as_str().unwrap())
    };
    let mut records: Vec<_> = lines.iter().map(record).collect();
    records.sort();
    records
}

#[test]
fn the_fields_keep_their_order_and_bytes_that_are_no_text_are_base64() {
    let input = b"a,2025-01-01 00:00:20\n\xff\x00,2025-01-01 00:00:21\nc,2025-01-01 00:00:01\n";
    let lines = rejected("", EVENTS, "'csv'", input, &count_in_windows("name <> ''"));
    let [binary, late] = &lines[..] else { panic!("{lines:?}") };
    let start = r#"{"reason":"unreadable","table":"t","origin":"in, line 2","cause":""#;
    let end = r#"","record":null,"record_base64":"/wAsMjAyNS0wMS0wMSAwMDowMDoyMQ=="}"#;
    assert!(binary.starts_with(start) && binary.ends_with(end), "{binary}");
    let end = r#"","record":"c,2025-01-01 00:00:01","row":{"name":"c","ts":"2025-01-01 00:00:01"#;
    assert!(late.starts_with(r#"{"reason":"late","#) && late.contains(end), "{late}");
}

#[test]
fn a_record_is_kept_with_all_its_lines_and_at_any_length() {
    let long = format!("{},long", "x".repeat(200_000));
    let csv = format!("a,1\r\n\r\n\"two\r\nlines\",x\r\nb,2\r\n{long}");
    let pretty = "{\n  \"name\": \"a\",\n  \"score\": \"x\"\n}";
    let json = format!("[{{\n  \"score\": 1\n}}, {pretty}]\n[INFO] no JSON\n{{\"name\":\n{{}}\n");
    for flags in FLAGS {
        let lines = rejected(flags, SCORES, "'csv'", csv.as_bytes(), "SELECT * FROM t");
        let expected = ["\"two\r\nlines\",x", &long];
        assert_eq!(sorted_records(&lines), expected.map(|text| format!("unreadable: {text}")));
    }
    let lines = rejected("", SCORES, "'json'", json.as_bytes(), "SELECT * FROM t");
    let expected = ["[INFO] no JSON", pretty, "{\"name\":"];
    assert_eq!(sorted_records(&lines), expected.map(|text| format!("unreadable: {text}")));
}

#[test]
fn of_an_array_on_one_line_only_the_dropped_records_are_kept() {
    let record = |name: &str, ts: &str| format!(r#"{{"name":"{name}","ts":{ts}}}"#);
    let at = |second: u32| format!("\"2025-01-01 00:00:{second:02}\"");
    let records = [
        ("", record("a", &at(20))),
        ("unreadable", record("b", "\"noon\"")),
        ("no time", record("c", "null")),
        ("", record("d", &at(19))),
        ("late", record("e", &at(1))),
        ("unreadable", record("f", "\"dusk\"")),
        ("no time", record("g", "null")),
        ("late", record("h", &at(1))),
        ("", record("i", &at(21))),
    ];
    let input = format!("[{}]", records.each_ref().map(|(_, text)| text.as_str()).join(","));
    let dropped = records.iter().filter(|(reason, _)| !reason.is_empty());
    let mut expected: Vec<_> = dropped.map(|(reason, text)| format!("{reason}: {text}")).collect();
    expected.sort();
    for flags in FLAGS {
        let flags = format!("{flags} --set table.exec.source.rowtime-null-handling=DROP");
        let lines = rejected(&flags, EVENTS, "'json'", input.as_bytes(), &count_in_windows("TRUE"));
        assert_eq!(sorted_records(&lines), expected, "{flags}");
    }
}

#[test]
fn half_a_line_from_a_crash_is_removed_and_other_text_is_kept() {
    let sql = file_table(SCORES, "in") + "SELECT * FROM t";
    let whole = r#"{"reason":"late"}"#;
    for (before, kept) in [
        (format!("{whole}\n{{\"reason\":\"unrea"), format!("{whole}\n")),
        ("{\"re".to_owned(), String::new()),
        (whole.to_owned(), format!("{whole}\n")),
        ("my notes".to_owned(), "my notes\n".to_owned()),
    ] {
        let folder = Folder::new().with("in", "a,x\n").with("bad.json", before);
        folder.run("--rejects bad.json", &sql).says(0, &[]);
        let text = fs::read_to_string(folder.path().join("bad.json")).unwrap();
        let added: Json = serde_json::from_str(text.strip_prefix(&kept).unwrap()).unwrap();
        assert_eq!(added["record"], "a,x");
    }
}

#[test]
fn a_file_that_the_job_reads_gets_no_rejected_rows() {
    let folder = Folder::new().with("data/in.csv", "a,x");
    let query = |path: &str| file_table(SCORES, path) + "SELECT * FROM t";
    for (table, rejects) in [
        ("data/in.csv", "data/in.csv"),
        ("data", "./data/../data/in.csv"),
        ("./data", "data/bad.json"),
    ] {
        let ended = folder.run(&format!("--rejects {rejects}"), &query(table));
        ended.says(1, &["would read", "rejected rows"]);
        assert_eq!(fs::read_to_string(folder.path().join("data/in.csv")).unwrap(), "a,x");
        assert_eq!(fs::read_dir(folder.path().join("data")).unwrap().count(), 1);
    }
    #[cfg(unix)]
    {
        fs::create_dir(folder.path().join("links")).unwrap();
        std::os::unix::fs::symlink("../data", folder.path().join("links/today")).unwrap();
        folder.run("--rejects data/in.csv", &query("links")).says(1, &["would read"]);
    }
    folder.run("--rejects data/_bad.json", &query("data")).says(0, &[]);
    let only_csv =
        query("data").replace("'csv'", r"'csv', 'source.path.regex-pattern' = '.*\.csv'");
    folder.run("--rejects data/bad.json", &only_csv).says(0, &[]);
}
