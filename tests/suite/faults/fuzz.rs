//! Damaged scripts and files give a result or a report, and never a panic.
//!
//! Each test runs a few cases from a fixed seed. `PLIMSOLL_FUZZ_SECONDS` makes it go on for that
//! long from a fresh one, and `PLIMSOLL_FUZZ_SEED` starts it at the case that a failure names.

use std::fs;
use std::num::NonZeroUsize;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::time::Instant;

use fastrand::Rng;
use plimsoll::{Error, ErrorKind, Session, Statement};
use regex::Regex;

use crate::harness::Folder;

fn fuzz(quick_cases: u64, case: impl Fn(&mut Rng)) {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let (seconds, start) = (number("PLIMSOLL_FUZZ_SECONDS"), Instant::now());
    let fresh = || seconds.map_or(0, |_| fastrand::u64(..1 << 60));
    let first = number("PLIMSOLL_FUZZ_SEED").unwrap_or_else(fresh);
    let goes_on = |&n: &u64| seconds.map_or(n < quick_cases, |it| start.elapsed().as_secs() < it);
    let run = |&n: &u64| {
        let outcome = catch_unwind(AssertUnwindSafe(|| case(&mut Rng::with_seed(first + n))));
        assert!(outcome.is_ok(), "PLIMSOLL_FUZZ_SEED={} fails", first + n);
    };
    println!("{} cases from seed {first}", (0..).take_while(goes_on).inspect(run).count());
}

fn pick<'a, T>(random: &mut Rng, items: &'a [T]) -> &'a T {
    &items[random.usize(..items.len())]
}

/// Drops, repeats, swaps, adds or replaces a few of the parts.
fn damage<T: Clone>(random: &mut Rng, parts: &mut Vec<T>, spare: impl Fn(&mut Rng) -> T) {
    for _ in 0..random.usize(1..=3) {
        if parts.is_empty() {
            return;
        }
        let (at, other) = (random.usize(..parts.len()), random.usize(..parts.len()));
        let run = at..parts.len().min(at + random.usize(1..6));
        match random.u8(..6) {
            0 => drop(parts.drain(run)),
            1 => drop(parts.splice(other..other, parts[run].to_vec())),
            2 => parts.swap(at, other),
            3 => parts.insert(at, spare(random)),
            _ => parts[at] = spare(random),
        }
    }
}

/// The report, which must be of a fault in the input.
#[track_caller]
fn report(error: &Error, input: &str) -> String {
    assert!(error.kind() != ErrorKind::Internal, "{error}\n{input}");
    error.to_string()
}

/// Adds the statements of each script and each recorded test under `path`.
fn add_scripts(path: &Path, scripts: &mut Vec<Vec<String>>) {
    let statements = |pattern: &str| {
        let (text, pattern) = (fs::read_to_string(path).unwrap(), Regex::new(pattern).unwrap());
        pattern.captures_iter(&text).map(|found| found[1].to_owned()).collect()
    };
    match path.extension().and_then(|it| it.to_str()) {
        Some("sql") => scripts.push(statements(r"(?s)(.+?);\n")),
        Some("slt") => {
            scripts.push(statements(r"(?ms)^(?:statement|query) .*?\n(.+?)\n(?:\n|----)"))
        }
        _ if path.is_dir() => {
            let mut paths: Vec<_> = path.read_dir().unwrap().map(|it| it.unwrap().path()).collect();
            paths.sort();
            paths.iter().for_each(|path| add_scripts(path, scripts));
        }
        _ => {}
    }
}

const ODD_LITERALS: &str = "0 -1 1.5 1e308 2147483647 -2147483648 9223372036854775807 \
    -9223372036854775808 99999999999999999999999999999999999999 0.00000000000000000000000000000000000001 \
    NULL TRUE '' '🌊' '%' '(' '0' '-1' '9999999999' '9999-12-31' '0000-01-01' x'ff' ARRAY[] ROW(1,NULL)";

const ODD_TOKENS: &str =
    "( ) , . * ; ' ` \" ‘ /* /*+ */ -- || [ ] < > { } ? \u{0} \u{feff} é U&'\\";

#[test]
fn sql() {
    let (root, mut scripts) = (Path::new(env!("CARGO_MANIFEST_DIR")), Vec::new());
    add_scripts(&root.join("queries"), &mut scripts);
    add_scripts(&root.join("tests/conformance"), &mut scripts);
    // Nothing is run, but a damaged address should not even be planned with.
    scripts.retain(|script| !script.is_empty() && !script.concat().contains("kafka"));
    let token = Regex::new(r"--.*\n|'[^']*'|`[^`]*`|\d+\.\d+|\w+|[<>=|]+|\S").unwrap();
    let tokens = |text| Vec::from_iter(token.find_iter(text).map(|found| found.as_str()));
    let [literals, odd] = [ODD_LITERALS, ODD_TOKENS].map(|all| Vec::from_iter(all.split(' ')));
    fuzz(1000, |random| {
        let script = pick(random, &scripts);
        let chosen = random.usize(..script.len());
        let mut parts = tokens(&script[chosen]);
        let is_literal = |part: &str| part.starts_with(|c: char| c == '\'' || c.is_ascii_digit());
        let places: Vec<_> = (0..parts.len()).filter(|&at| is_literal(parts[at])).collect();
        // Most other damage is a syntax error, which never reaches the planner.
        if !places.is_empty() && random.bool() {
            for _ in 0..random.usize(1..=2) {
                parts[*pick(random, &places)] = *pick(random, &literals);
            }
        } else {
            damage(random, &mut parts, |random| match random.u8(..4) {
                0 => *pick(random, &odd),
                1 => *pick(random, &literals),
                _ => {
                    let other = tokens(&script[random.usize(..script.len())]);
                    random.choice(other).unwrap_or("")
                }
            });
        }
        let (damaged, mut session) = (parts.join(" "), Session::new());
        let before = script[..chosen].iter().filter(|it| !it.starts_with("SELECT"));
        for text in before.chain([&damaged]).chain(script.get(chosen + 1)) {
            let explain = |it: &Statement| session.explain(it).map(drop);
            let parsed = Statement::parse_all("fuzz", text);
            if let Err(error) = parsed.and_then(|all| all.iter().try_for_each(explain)) {
                assert!(report(&error, &damaged).starts_with("error: "));
            }
        }
    });
}

/// The changes that a query gives, and the report of the fault that stops it.
fn read(table: &str, workers: usize, batch_size: usize) -> (Vec<String>, Option<String>) {
    let mut session = Session::new();
    session.set_workers(NonZeroUsize::new(workers).unwrap());
    session.set_batch_size(NonZeroUsize::new(batch_size).unwrap());
    session.run(table).unwrap();
    let mut rows = Vec::new();
    for change in session.query("SELECT * FROM t").unwrap() {
        match change {
            Ok(change) => rows.push(change.to_string()),
            Err(error) => return (rows, Some(report(&error, table))),
        }
    }
    (rows, None)
}

const ODD_BYTES: &[u8] = b"\0\t\n\n\r \"\"#+,,-.09:;TZ[\\]e{}\x1b\x80\xc3\xef\xff";

const ODD_VALUES: &str = "-0 1e999 1e-999999999999 99999999999999999999999999999999999999999 NaN \
    -9223372036854775808 9999-12-31T23:59:59.9999999999-18:00 0000-01-01 24:00 null [] {} \\ud800 🌊";

const COLUMNS: &str = "n INT, s STRING, d DECIMAL(8, 2), f DOUBLE, ts TIMESTAMP(3), \
    z TIMESTAMP_LTZ(9), c TIME, b BOOLEAN, x BYTES, a ARRAY<BIGINT>, r ROW<d DATE, s STRING>";

/// Reads damaged copies of `record` after `head`, whole and in pieces, with one of `options`.
fn fuzz_reader(format: &str, head: &str, record: &str, options: &[&str]) {
    let token = Regex::new(r"\w[\w.:+ -]*|(?s:.)").unwrap();
    let record: Vec<_> = token.find_iter(record).map(|it| it.as_str().as_bytes()).collect();
    let values: Vec<_> = ODD_VALUES.split(' ').map(str::as_bytes).collect();
    fuzz(60, |random| {
        let is_lenient = random.bool();
        let mut bytes = Vec::from(if random.bool() { head } else { "" });
        for _ in 0..if is_lenient { 50 } else { 3 } {
            let mut parts = record.clone();
            if random.u8(..4) > 0 {
                damage(random, &mut parts, |random| match random.bool() {
                    true => *pick(random, &values),
                    false => std::slice::from_ref(pick(random, ODD_BYTES)),
                });
            }
            bytes.extend(parts.concat());
        }
        bytes.truncate(bytes.len().saturating_sub(random.usize(..20)));
        let folder = Folder::new().with("input", &bytes);
        let table = format!(
            "CREATE TABLE t ({COLUMNS}) WITH ('connector' = 'filesystem', 'path' = '{}',
             'format' = '{format}', '{format}.ignore-parse-errors' = '{is_lenient}' {})",
            folder.path().join("input").display(),
            pick(random, options),
        );
        let (whole, cut) = (read(&table, 1, 1000), read(&table, 2, random.usize(1..9)));
        let input = bytes.escape_ascii();
        // How many rows are given before a fault depends on the batches; its place does not.
        let place = |fault: &str| fault.split(": ").nth(1).map(str::to_owned);
        match (&whole.1, &cut.1) {
            (Some(a), Some(b)) => assert_eq!(place(a), place(b), "{table}\n{input}"),
            _ => assert_eq!(whole, cut, "{table}\n{input}"),
        }
    });
}

#[test]
fn csv() {
    let record = "1,\"é,\"\"b\"\"\",4.50,1e3,2024-05-01 09:00:05,2024-05-01T09:00+02:00,09:00,true,\
        AQL/,1;2,2024-05-01;x\n";
    let options = [
        "",
        ", 'csv.escape-character' = '\\', 'csv.allow-comments' = 'true'",
        ", 'csv.disable-quote-character' = 'true', 'csv.null-literal' = '1'",
        ", 'csv.ignore-first-line' = 'true', 'csv.charset' = 'windows-1252'",
    ];
    fuzz_reader("csv", "\u{feff}sep=,\r\nN,s,d,f,ts,z,c,b,x,a,r\r\n", record, &options);
}

#[test]
fn json() {
    let record = r#"{"n":1,"s":"é\"\u00e9","d":4.50,"f":"1e3","ts":"2024-05-01 09:00:05","c":"09:00",
"z":"2024-05-01T09:00+02:00","b":true,"x":"AQL/","a":[1,null],"r":{"d":"2024-05-01","s":{"k":[]}}}
"#;
    let options = ["", ", 'json.charset' = 'ISO-8859-1'"];
    let records = record.to_owned() + &record.replacen('\n', "", 1);
    fuzz_reader("json", "\u{feff}[\n", &records, &options);
}

#[test]
fn no_text_breaks_out_of_the_field_that_it_is_written_to() {
    let pieces =
        [",", ";", "\"", "\\", "\n", "\r", "#", " ", "}", "n", "é", "\u{1b}", "\u{feff}", "sep=;"];
    let formats =
        ["'json'", "'csv'", "'csv', 'csv.escape-character' = '\\', 'csv.allow-comments' = 'true'"];
    fuzz(40, |random| {
        let mut text = |_| (0..random.usize(..4)).map(|_| *pick(random, &pieces)).collect();
        let texts: Vec<String> = (0..20).map(&mut text).collect();
        let (folder, mut session) = (Folder::new(), Session::new());
        let script = format!(
            "CREATE TABLE t (v STRING) WITH ('connector' = 'filesystem', 'path' = '{}', 'format' = {});
             INSERT INTO t VALUES ('{}')",
            folder.path().display(),
            pick(random, &formats),
            texts.join("'), ('"),
        );
        session.run(&script).unwrap();
        let rows = session.query("SELECT v FROM t").unwrap().final_table().unwrap();
        let mut read: Vec<String> = rows.iter().map(|row| row.get("v").unwrap()).collect();
        let mut written = texts.clone();
        read.sort();
        written.sort();
        assert_eq!(read, written, "{script}");
    });
}
