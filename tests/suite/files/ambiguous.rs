//! A file that could be misread gets a message with its cause, and a cure that works.

use super::saved::{SALES, replace, sample};
use crate::harness::{Folder, file_table};

fn with_options(sql: &str, options: &str) -> String {
    sql.replace("'format'", &format!("{options}, 'format'"))
}

/// The advice that follows `start` in a message.
fn advice<'a>(message: &'a str, start: &str) -> &'a str {
    let (_, rest) = message.split_once(start).unwrap_or_else(|| panic!("no `{start}`: {message}"));
    rest.lines().next().unwrap()
}

#[test]
fn the_option_that_is_named_cures_the_sample() {
    let (sales, sql) = (sample("queries/first/sales.csv"), sample(&format!("queries/{SALES}.sql")));
    let sql = sql.replace("COUNT(*)", "COUNT(shop)");
    let latin = sales.bytes().map(|byte| if byte == b'b' { 0xE9 } else { byte }).collect();
    let cases: [(Vec<u8>, &str, &str); 5] = [
        (replace(&sales, ",", ";"), "line 1", "'csv.field-delimiter' = ';'"),
        (replace(&sales, ",", "\t"), "line 1", r"'csv.field-delimiter' = '\t'"),
        (replace(&sales, "^", "Sales in May,,\n\n"), "title", "'csv.ignore-first-line' = 'true'"),
        (replace(&sales, "sold_at", "When"), "`When`", "'csv.ignore-first-line' = 'true'"),
        (latin, "not UTF-8", "'csv.charset' = 'windows-1252'"),
    ];
    for (bytes, cause, cure) in cases {
        let folder = Folder::new().with("queries/first/sales.csv", bytes);
        assert_eq!(folder.run("", &sql).says(1, &[cause, cure]).stdout, "");
        let cured = folder.run("--workers 1", &with_options(&sql, cure)).output();
        assert_eq!(cured, sample(&format!("queries/{SALES}.out")), "{cure}");
    }
}

#[test]
fn no_option_lets_semicolons_and_decimal_commas_pass_for_columns() {
    let folder = Folder::new().with("t.csv", "shop;amount\nharbour;4,50\n");
    let sql = file_table("shop STRING, amount DECIMAL(8, 2)", "t.csv") + "SELECT * FROM t";
    for option in ["'csv.ignore-first-line' = 'true'", "'csv.ignore-parse-errors' = 'true'"] {
        let ended = folder.run("", &with_options(&sql, option));
        assert_eq!(ended.says(1, &["'csv.field-delimiter' = ';'"]).stdout, "");
    }
}

#[test]
fn the_expression_that_is_shown_cures_the_value() {
    let (money, time) = ("DECIMAL(9, 2)", "TIMESTAMP(0)");
    let cases = [
        ("4,50", money, "decimal comma", "4.50"),
        ("1.234,50", money, "decimal comma", "1234.50"),
        ("1,234.50", money, "group thousands", "1234.50"),
        ("1,234,567", money, "group thousands", "1234567.00"),
        ("1,234", money, "decimal comma", "1.23"),
        ("1,234", money, "group thousands", "1234.00"),
        ("03/04/2025", "DATE", "for another", "2025-04-03"),
        ("03/04/2025 09:30:00", time, "for another", "2025-04-03 09:30:00"),
        ("20181", "DATE", "days since", "2025-04-03"),
        ("1743672600", time, "seconds since", "2025-04-03 09:30:00"),
        ("1743672600000", time, "milliseconds since", "2025-04-03 09:30:00"),
        ("1743672600000000", time, "microseconds since", "2025-04-03 09:30:00"),
        ("45750.395833333", time, "spreadsheet", "2025-04-03 09:30:00"),
    ];
    for (value, ty, cause, expected) in cases {
        let is_number = value.parse::<f64>().is_ok();
        let json = if is_number { value.to_owned() } else { format!("\"{value}\"") };
        let folder = Folder::new()
            .with("t.csv", format!("\"{value}\""))
            .with("t.json", format!("{{\"v\": {json}}}"));
        for format in ["csv", "json"] {
            let run = |columns: &str, item: &str| {
                let table = file_table(columns, "t.csv").replace("csv", format);
                folder.run("", &format!("{table} SELECT CAST({item} AS {ty}) FROM t"))
            };
            let message = run(&format!("v {ty}"), "v").says(1, &["line 1", value]).stderr;
            let cure = advice(advice(&message, cause), "declare `v` as ");
            let (declared, computed) = cure.split_once(", and add a computed column: ").unwrap();
            let cured = run(&format!("v {declared}, w AS {computed}"), "w").output();
            assert_eq!(cured, format!("+I[{expected}]\n"), "{cure}");
        }
    }
}

#[test]
fn a_line_number_counts_every_line_at_any_worker_count() {
    let good = "\"a name\r\non two lines\",1\r\n\r\n".repeat(60_000);
    let csv = format!("\u{feff}sep=,\r\nname,score\r\n{good}bob,twenty\r\n{good}");
    let good = "{\n  \"name\": \"a\", \"score\": 1\n},\n".repeat(60_000);
    let json = format!("[\n\n{good}{{\"score\": \"twenty\"}},\n{good}{{}}]");
    let folder = Folder::new().with("t.csv", csv).with("t.json", json);
    let sql = file_table("name STRING, score INT", "t.csv") + "SELECT SUM(score) FROM t";
    for format in ["csv", "json"] {
        for flags in ["--workers 1", "--workers 4", "--workers 3 --batch-size 999"] {
            folder.run(flags, &sql.replace("csv", format)).says(1, &["line 180003:", "`twenty`"]);
        }
    }
}

#[test]
fn a_script_from_another_editor_or_dialect_is_shown_its_fix() {
    let cases: [(&[u8], &str); 5] = [
        ("SELECT ‘harbour’".as_bytes(), "write 'harbour'"),
        ("SELECT “harbour”".as_bytes(), "write 'harbour'"),
        (b"SELECT \"harbour\"", "write 'harbour'"),
        (b"SELECT Shop FROM (SELECT 1 AS shop)", "did you mean `shop`? Names are case-sensitive"),
        (b"SELECT\n'caf\xe9'", "line 2 is not UTF-8"),
    ];
    for (script, fix) in cases {
        Folder::new().with("q.sql", script).call(&["run", "q.sql"]).says(1, &["q.sql", fix]);
    }
}
