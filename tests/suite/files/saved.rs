//! The samples in `queries/`, saved again as people save files, give the same results.

use std::fs;
use std::path::Path;

use regex::Regex;
use serde_json::{Value, json};

use crate::harness::Folder;

/// A name, and what it makes of a file's text.
type Form = (&'static str, fn(&str) -> Vec<u8>);

/// One example for each data file.
const EXAMPLES: &str = "first/sales_per_minute cdc/revenue_by_region recursion/reachable_ports \
    patterns/failed_logins patterns/unpaid_orders patterns/v_shape time/allow_lateness \
    time/interval_join time/lookup_join time/temporal_join";

pub const SALES: &str = "first/sales_per_minute";

pub fn sample(path: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
}

pub fn replace(text: &str, pattern: &str, new: &str) -> Vec<u8> {
    Regex::new(pattern).unwrap().replace_all(text, new).into_owned().into()
}

fn each_line(text: &str, change: impl Fn(&str) -> String) -> Vec<u8> {
    text.lines().map(|line| change(line) + "\n").collect::<String>().into()
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect()
}

/// Checks an example with each of its files that end with `extension`, script included, in each form.
fn check(example: &str, extension: &str, forms: &[Form]) {
    let script = format!("queries/{example}.sql");
    let sql = sample(&script);
    let data = sql.split('\'').filter(|text| text.starts_with("queries/"));
    let paths: Vec<_> = data.chain([script.as_str()]).collect();
    for (name, form) in forms.iter().filter(|_| paths.iter().any(|it| it.ends_with(extension))) {
        let folder = paths.iter().fold(Folder::new(), |folder, path| {
            let text = sample(path);
            folder.with(path, if path.ends_with(extension) { form(&text) } else { text.into() })
        });
        let ended = folder.call(&["run", "--workers", "1", &script]);
        let expected = (Some(0), sample(&format!("queries/{example}.out")));
        assert_eq!((ended.status, ended.stdout), expected, "{example}, {name}: {}", ended.stderr);
    }
}

fn check_all(extension: &str, forms: &[Form]) {
    EXAMPLES.split(' ').for_each(|example| check(example, extension, forms));
}

const ANY_TEXT: [Form; 3] = [
    ("byte-order mark", |text| format!("\u{feff}{text}").into()),
    ("CRLF", |text| text.replace('\n', "\r\n").into()),
    ("no final newline", |text| text.trim_end().into()),
];

#[test]
fn encodings_and_line_ends() {
    let forms: [Form; 4] = [
        ("UTF-16LE", |text| utf16(text, u16::to_le_bytes)),
        ("UTF-16BE", |text| utf16(text, u16::to_be_bytes)),
        ("empty lines", |text| format!("\n{}", text.replace('\n', "\n\r\n")).into()),
        ("lines of spaces", |text| format!(" \n{}", text.replace('\n', "\n \t\n")).into()),
    ];
    for extension in [".csv", ".json"] {
        check_all(extension, &ANY_TEXT);
        check_all(extension, &forms);
    }
}

#[test]
fn csv_fields() {
    let forms: [Form; 3] = [
        ("sep=", |text| format!("sep=;\r\n{}", text.replace(',', ";")).into()),
        ("all in quotes", |text| replace(text, "[^,\n]+", "\"$0\"")),
        ("spaces around numbers", |text| replace(text, r"(?m)(^|,)([\d.]+)(,|$)", "$1 $2 $3")),
    ];
    check_all(".csv", &forms);
}

#[test]
fn csv_headers() {
    let forms: [Form; 4] = [
        ("none", |text| text.split_once('\n').unwrap().1.into()),
        ("upper case", |text| text.replace("sold_at,shop,amount", "SOLD_AT,Shop, Amount").into()),
        ("another order", |text| each_line(text, |it| Vec::from_iter(it.rsplit(',')).join(","))),
        ("a column with line breaks", |text| each_line(text, |it| format!("\"a,\r\nb\",{it}"))),
    ];
    check(SALES, ".csv", &forms);
}

#[test]
fn timestamps() {
    const TIME: &str = r"(\d{4}-\d\d-\d\d) 09(:\d\d:\d\d)";
    let forms: [Form; 6] = [
        ("T", |text| replace(text, TIME, "${1}T09$2")),
        ("a long fraction", |text| replace(text, TIME, "$0.000000000000")),
        ("no seconds", |text| replace(text, r"(?m)( \d\d:\d\d):00(,|$)", "$1$2")),
        ("Z", |text| replace(text, TIME, "${1}T09${2}Z")),
        ("east", |text| replace(text, TIME, "${1}T11$2+02:00")),
        ("west", |text| replace(text, TIME, "$1 04$2 -0500")),
    ];
    check_all(".csv", &forms);
}

#[test]
fn json_layouts() {
    fn records(text: &str) -> Vec<Value> {
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
    let forms: [Form; 6] = [
        ("one array", |text| json!(records(text)).to_string().into()),
        ("a pretty array", |text| format!("{:#}", json!(records(text))).into()),
        ("pretty objects", |text| {
            records(text).iter().flat_map(|record| format!("{record:#}\n").into_bytes()).collect()
        }),
        ("numbers in quotes", |text| replace(text, r#"": ?([\d.]+)"#, r#"": "$1""#)),
        ("missing fields", |text| replace(text, r#""before": ?null,"#, "")),
        ("extra fields", |text| text.replace('{', r#"{"extra": [1, {"id": "}"}], "#).into()),
    ];
    check_all(".json", &forms);
}

#[test]
fn scripts() {
    let forms: [Form; 3] = [
        ("no final semicolon", |text| text.trim_end().trim_end_matches(';').into()),
        ("line comments", |text| text.replace('\n', " -- it's; \"here\"\n").into()),
        ("block comments", |text| replace(text, "[(),]", "/* it's; */$0/**/")),
    ];
    check_all(".sql", &ANY_TEXT);
    check_all(".sql", &forms);
}
