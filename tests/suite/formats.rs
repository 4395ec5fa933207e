//! The four formats of results.

use crate::harness::{Folder, SCORES, file_table};

fn on_scores(flags: &str, query: &str) -> String {
    Folder::with_scores().run(flags, &(file_table(SCORES, "scores.csv") + query)).output()
}

fn totals(format: &str) -> String {
    let flags = format!("--workers 1 --batch-size 1 {format}");
    on_scores(&flags, "SELECT name, SUM(score) AS total FROM t GROUP BY name")
}

#[test]
fn changelog_is_the_default() {
    assert_eq!(totals(""), "+I[alice, 10]\n+I[bob, 20]\n-U[alice, 10]\n+U[alice, 40]\n");
}

#[test]
fn csv() {
    let expected = "op,name,total\n+I,alice,10\n+I,bob,20\n-U,alice,10\n+U,alice,40\n";
    assert_eq!(totals("--format csv"), expected);
}

#[test]
fn json() {
    let expected = r#"{"op":"+I","row":{"name":"alice","total":10}}
{"op":"+I","row":{"name":"bob","total":20}}
{"op":"-U","row":{"name":"alice","total":10}}
{"op":"+U","row":{"name":"alice","total":40}}
"#;
    assert_eq!(totals("--format json"), expected);
}

#[test]
fn table() {
    let expected = "\
┌───────┬───────┐
│ name  ┆ total │
╞═══════╪═══════╡
│ alice ┆    40 │
│ bob   ┆    20 │
└───────┴───────┘
2 rows
";
    assert_eq!(totals("--format table"), expected);
}

#[test]
fn a_table_keeps_the_order_of_order_by() {
    let flags = "--format table --workers 3 --set execution.runtime-mode=batch";
    let table = on_scores(flags, "SELECT score FROM t ORDER BY score DESC");
    let numbers: Vec<_> = table.split_whitespace().filter_map(|s| s.parse::<u8>().ok()).collect();
    assert_eq!(numbers, [30, 20, 10, 3], "{table}");
}

#[test]
fn an_empty_result_still_has_its_header() {
    let empty = |format| on_scores(format, "SELECT name FROM t WHERE score > 99");
    assert_eq!(empty("--format changelog") + &empty("--format json"), "");
    assert_eq!(empty("--format csv"), "op,name\n");
    let table = empty("--format table");
    assert!(table.contains("│ name │") && table.ends_with("\n0 rows\n"), "{table}");
}

#[test]
fn no_value_breaks_out_of_its_field() {
    let sql = "SELECT CAST(NULL AS STRING) AS n, '' AS e, 'a,\"b\"\nc' AS `x,\"y`";
    let run = |format| Folder::new().run(format, sql).output();
    assert_eq!(run("--format csv"), "op,n,e,\"x,\"\"y\"\n+I,,\"\",\"a,\"\"b\"\"\nc\"\n");
    let json = r#"{"op":"+I","row":{"n":null,"e":"","x,\"y":"a,\"b\"\nc"}}"#;
    assert_eq!(run("--format json").trim_end(), json);
}

#[test]
fn formulas_are_escaped_on_request_and_numbers_are_not() {
    let sql =
        "SELECT '=1+1' AS `@a`, '-1' AS b, -1.5 AS c, '+x,y' AS d, 'x=' AS e, NULLIF('', '') AS f";
    let run = |flags| Folder::new().run(flags, sql).output();
    assert_eq!(run("--format csv"), "op,@a,b,c,d,e,f\n+I,=1+1,-1,-1.5,\"+x,y\",x=,\n");
    assert_eq!(
        run("--format csv --escape-formulas"),
        "op,'@a,b,c,d,e,f\n'+I,'=1+1,'-1,-1.5,\"'+x,y\",x=,\n"
    );
}

#[test]
fn control_characters_are_spelt_out_except_in_csv_for_a_program() {
    let run = |format| Folder::new().run(format, "SELECT 'a\u{1b}[2J' AS v").output();
    for format in ["--format changelog", "--format table", "--format json"] {
        assert!(run(format).to_lowercase().contains("a\\u001b[2j"), "{format}");
    }
    assert_eq!(run("--format csv"), "op,v\n+I,a\u{1b}[2J\n");
}

#[test]
fn values_have_the_text_forms_of_cast() {
    let cases = [
        ("TRUE", "TRUE", "true"),
        ("CAST(100 AS DECIMAL(5, 2))", "100.00", "100.00"),
        ("CAST(1e7 AS DOUBLE)", "1.0E7", "1.0E7"),
        ("CAST('NaN' AS DOUBLE)", "NaN", r#""NaN""#),
        ("x'01ff'", "x'01ff'", r#""x'01ff'""#),
        ("INTERVAL '2' DAY", "+2 00:00:00.000", r#""+2 00:00:00.000""#),
        ("TO_TIMESTAMP_LTZ(0, 3)", "1970-01-01 09:00:00.000", r#""1970-01-01 09:00:00.000""#),
        ("ARRAY[1, NULL]", "[1, NULL]", "[1,null]"),
        ("MAP['k', DATE '2025-01-31']", "{k=2025-01-31}", r#"{"k":"2025-01-31"}"#),
        ("CAST(ROW(1, 'a') AS ROW<n INT, s STRING>)", "(1, a)", r#"{"n":1,"s":"a"}"#),
    ];
    for (value, text, json) in cases {
        let sql = format!("SET 'table.local-time-zone' = 'Asia/Tokyo'; SELECT {value} AS v");
        let run = |format| Folder::new().run(format, &sql).output();
        assert_eq!(run(""), format!("+I[{text}]\n"));
        assert_eq!(run("--format csv").replace('"', ""), format!("op,v\n+I,{text}\n"));
        assert_eq!(run("--format json"), format!("{{\"op\":\"+I\",\"row\":{{\"v\":{json}}}}}\n"));
    }
}

#[test]
fn the_print_connector_ignores_the_format() {
    let insert = |option| {
        let sink = format!("CREATE TABLE p (n INT) WITH ('connector' = 'print', {option});");
        Folder::new().run("--format json", &(sink + "INSERT INTO p VALUES (7)"))
    };
    assert_eq!(insert("'print-identifier' = 'seen'").output(), "seen> +I[7]\n");
    assert_eq!(insert("'standard-error' = 'true'").says(0, &["+I[7]\n"]).stdout, "");
}
