//! Checks one sqllogictest file, by the rules in `tests/conformance/README.md`.
//!
//! Each query is a run of the binary, since a file needs its own working directory and time zone.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::Path;

use regex::Regex;

use crate::harness::{Ended, Folder, Process, SPILLED, add_flags, command};

/// In place of flags: each query stops at a checkpoint on two workers, and resumes on three.
pub const RESUMED: &[&str] = &["resumed"];

struct Record<'a> {
    line: usize,
    /// Such as `["query", "TI", "rowsort", "updating"]`.
    header: Vec<&'a str>,
    sql: String,
    expected: Vec<String>,
}

/// Runs each record after the statements that stand before it, and describes those that fail.
pub fn failures(path: &Path, flags: &[&str]) -> Vec<String> {
    let text = fs::read_to_string(path).unwrap();
    let records = parse(&text);
    assert!(!records.is_empty(), "{} has no records", path.display());
    let (mut setup, mut failures) = (String::new(), Vec::new());
    for record in records {
        let script = format!("{setup}{}\n;\n", record.sql);
        if record.header == ["statement", "ok"] {
            setup = script;
        } else if let Err(why) = record.check(path.parent().unwrap(), &script, flags) {
            failures.push(format!("{}:{}: {why}", path.display(), record.line));
        }
    }
    failures
}

fn parse(text: &str) -> Vec<Record<'_>> {
    let mut lines = text.lines().zip(1..);
    let is_preamble = |line: &str| line.starts_with('#') || line.starts_with("skipif ");
    let mut records = Vec::new();
    while let Some((header, line)) = lines.find(|(s, _)| !s.trim().is_empty() && !is_preamble(s)) {
        let mut body = lines.by_ref().map(|(s, _)| s).take_while(|s| !s.trim().is_empty());
        let (mut sql, mut expected) = (Vec::new(), Vec::new());
        while let Some(text) = body.next() {
            if text == "----" {
                expected.extend(body.map(squeeze));
                break;
            }
            sql.push(text);
        }
        let header = header.split_whitespace().collect();
        records.push(Record { line, header, sql: sql.join("\n"), expected });
    }
    records
}

impl Record<'_> {
    fn is(&self, label: &str) -> bool {
        self.header.contains(&label)
    }

    fn check(&self, folder: &Path, script: &str, flags: &[&str]) -> Result<(), String> {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(script.as_bytes()).unwrap();
        let run = |flags: &[&str], epochs: Option<usize>| {
            let mut run = command(folder);
            add_flags(run.args(["run", "--format", "csv"]), flags.iter().copied()).arg(file.path());
            Process::start(run.envs(epochs.map(|it| ("PLIMSOLL_MOST_EPOCHS", it.to_string()))))
                .finish()
        };
        let ended = match flags {
            RESUMED => self.resumed(&run),
            [SPILLED, ..] if self.is("changelog") => {
                run(&[SPILLED, "--workers", "1", "--batch-size", "1"], None)
            }
            _ if self.is("changelog") => run(&["--workers", "1", "--batch-size", "1"], None),
            [] if self.is("nosort") => run(&["--workers", "1"], None),
            _ => run(flags, None),
        };

        if let [_, "error", cause @ ..] = &self.header[..] {
            return check_error(&cause.join(" "), &ended);
        }
        if ended.status != Some(0) {
            return Err(format!("exit status {:?}\n{}", ended.status, ended.stderr));
        }
        let (mut got, mut wanted) = (self.result(&ended.stdout)?, self.expected.clone());
        let in_order = self.is("changelog")
            || self.is("nosort") && (flags.is_empty() || self.ends_in_order_by());
        if !in_order {
            got.sort();
            wanted.sort();
        }
        let difference = (0..got.len().max(wanted.len())).find(|&at| got.get(at) != wanted.get(at));
        difference.map_or(Ok(()), |at| {
            let (got, wanted) = (got.get(at), wanted.get(at));
            Err(format!("row {} is {got:?}, and should be {wanted:?}", at + 1))
        })
    }

    /// Both runs as one. Where the first stops varies from record to record.
    fn resumed(&self, run: &dyn Fn(&[&str], Option<usize>) -> Ended) -> Ended {
        let state = Folder::new();
        let flags = |workers| {
            let [workers, rows] = if self.is("changelog") { ["1", "1"] } else { [workers, "2"] };
            ["--state", state.path().to_str().unwrap(), "--workers", workers, "--batch-size", rows]
        };
        let first = run(&flags("2"), Some(1 + self.line % 4));
        // What only shows the catalog has no checkpoint.
        if first.status != Some(0) || !state.path().join("job-1").exists() {
            return first;
        }
        let second = run(&flags("3"), None);
        let rest = second.stdout.split_once('\n').map_or("", |(_, rows)| rows);
        Ended { stdout: first.stdout + rest, ..second }
    }

    fn ends_in_order_by(&self) -> bool {
        let tail = self.sql.rsplit(['(', ')']).next().unwrap();
        squeeze(tail).to_uppercase().contains("ORDER BY")
    }

    /// The changelog itself under the label `changelog`, else the table that it adds up to.
    fn result(&self, csv: &str) -> Result<Vec<String>, String> {
        let (mut table, mut lines) = (BTreeMap::<_, usize>::new(), Vec::new());
        for mut row in parse_csv(csv).into_iter().skip(1) {
            let kind = row.remove(0);
            if self.is("insert-only") && kind != "+I" {
                return Err(format!("an insert-only result holds {kind} {row:?}"));
            }
            let line = row.join(" ");
            let count = table.entry(row).or_default();
            *count = (count.checked_add_signed(if kind.starts_with('+') { 1 } else { -1 }))
                .ok_or_else(|| format!("{kind} retracts a row that is not there: {line}"))?;
            lines.push(if self.is("changelog") { format!("{kind} {line}") } else { line });
        }
        if self.is("nosort") {
            return Ok(lines);
        }
        Ok(table.into_iter().flat_map(|(row, count)| vec![row.join(" "); count]).collect())
    }
}

/// A report quotes the SQL behind a gutter; the cause must be named outside that quote.
fn check_error(cause: &str, ended: &Ended) -> Result<(), String> {
    let quote = Regex::new(r"(?m)^ *[0-9]+ *[|│].*$").unwrap();
    let said = quote.replace_all(&ended.stderr, "");
    if ended.status == Some(1) && Regex::new(cause).unwrap().is_match(&said) {
        return Ok(());
    }
    Err(format!("wanted status 1 and /{cause}/, got {:?}\n{}", ended.status, ended.stderr))
}

/// Rows of values, each written as the files write it.
fn parse_csv(mut csv: &str) -> Vec<Vec<String>> {
    let (mut rows, mut row) = (Vec::new(), Vec::new());
    while !csv.is_empty() {
        let mut quoted = false;
        let ends_field = |c| {
            quoted ^= c == '"';
            !quoted && (c == ',' || c == '\n')
        };
        let (field, rest) = csv.split_at(csv.find(ends_field).expect("the last line is whole"));
        let inside = field.strip_prefix('"').and_then(|field| field.strip_suffix('"'));
        row.push(match squeeze(&inside.unwrap_or(field).replace("\"\"", "\"")) {
            _ if field.is_empty() => "NULL".to_owned(),
            text if text.is_empty() => "(empty)".to_owned(),
            text => text,
        });
        if rest.starts_with('\n') {
            rows.push(std::mem::take(&mut row));
        }
        csv = &rest[1..];
    }
    rows
}

fn squeeze(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The corpus proves nothing unless a wrong result fails.
#[test]
fn wrong_results_are_caught() {
    const ROWS: &str = "FROM (VALUES (2), (1)) AS t (n)";
    let cases = [
        (format!("query I rowsort insert-only\nSELECT n {ROWS}\n----\n1\n2"), true),
        (format!("query I rowsort insert-only\nSELECT n {ROWS}\n----\n1\n2\n2"), false),
        (format!("query I rowsort updating\nSELECT n {ROWS}\n----"), false),
        (format!("query I nosort insert-only\nSELECT n {ROWS}\n----\n1\n2"), false),
        (format!("query error missing\nSELECT missing {ROWS}"), true),
        (format!("query error VALUES\nSELECT missing {ROWS}"), false),
        (format!("query error .\nSELECT n {ROWS}"), false),
    ];
    for (record, passes) in cases {
        let folder = crate::harness::Folder::new().with("case.slt", &record);
        assert_eq!(failures(&folder.path().join("case.slt"), &[]).is_empty(), passes, "{record}");
    }
}
