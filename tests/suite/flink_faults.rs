//! The right values where Flink's relational operators, types, functions and formats are wrong.

use crate::harness::{Folder, SCORES, file_table};

/// The changelog of a query on the rows `csv`, with the effect of each row apart.
fn changelog(columns: &str, csv: &str, query: &str) -> Vec<String> {
    let sql = file_table(columns, "t.csv") + query;
    let ended = Folder::new().with("t.csv", csv).run("--workers 1 --batch-size 1", &sql);
    ended.output().lines().map(str::to_owned).collect()
}

/// Checks each expression on a constant, which the planner folds, and on a column.
#[track_caller]
fn check(ty: &str, input: &str, cases: &[(&str, &str)]) {
    for (expr, value) in cases {
        let constant = expr.replace("$x", &format!("CAST('{input}' AS {ty})"));
        let query = format!("SELECT {constant}, {} FROM t", expr.replace("$x", "x"));
        assert_eq!(
            changelog(&format!("x {ty}"), input, &query),
            [format!("+I[{value}, {value}]")],
            "{expr}"
        );
    }
}

#[test]
fn a_new_first_row_retracts_the_old_one() {
    for order in ["score", "score, name DESC"] {
        let query = format!(
            "SELECT name, score FROM (
               SELECT *, ROW_NUMBER() OVER (PARTITION BY name ORDER BY {order}) AS n FROM t
             ) WHERE n = 1"
        );
        assert_eq!(
            changelog(SCORES, "a,5\na,3\na,4\n", &query),
            ["+I[a, 5]", "-U[a, 5]", "+U[a, 3]"]
        );
    }
}

#[test]
fn a_list_of_values_is_not_rounded_to_the_column() {
    check(
        "INT",
        "2",
        &[
            ("$x IN (1, 2.5)", "FALSE"),
            ("$x NOT IN (1, 2.5)", "TRUE"),
            ("$x IN (1.5, 2.0)", "TRUE"),
        ],
    );
}

#[test]
fn an_average_does_not_overflow() {
    let csv = format!("{}\n{}\n", i64::MAX, i64::MAX - 2);
    for operators in ["auto", "differential"] {
        let query = format!("SET 'plimsoll.operators' = '{operators}'; SELECT AVG(x) FROM t");
        assert_eq!(
            changelog("x BIGINT", &csv, &query).last(),
            Some(&format!("+U[{}]", i64::MAX - 1))
        );
    }
}

#[test]
fn a_float_times_a_double_is_a_double() {
    check("FLOAT", "2", &[("$x * 1e300", "2.0E300"), ("$x * 0.123456789012e0", "0.246913578024")]);
}

#[test]
fn a_day_that_does_not_exist_is_no_time() {
    check(
        "STRING",
        "2023-02-29",
        &[("TRY_CAST($x AS TIMESTAMP)", "NULL"), ("TO_DATE($x)", "NULL")],
    );
    let ended = Folder::new().run("", "SELECT CAST('2023-02-29' AS TIMESTAMP)");
    ended.says(1, &["cannot cast '2023-02-29' to TIMESTAMP"]);
}

#[test]
fn garbage_is_no_time() {
    for garbage in ["garbage", "2023-13-45", "2023-02-31 25:00:00"] {
        let calls =
            ["TO_DATE($x)", "TO_DATE($x, 'yyyy-MM-dd')", "UNIX_TIMESTAMP($x)", "TO_TIMESTAMP($x)"];
        check("STRING", garbage, &calls.map(|call| (call, "NULL")));
    }
}

#[test]
fn a_timestamp_before_1970_keeps_its_day() {
    check("TIMESTAMP(3)", "1969-12-31 23:59:59.5", &[("CAST($x AS DATE)", "1969-12-31")]);
    check("TIMESTAMP(3)", "1900-03-01 12:00:00", &[("CAST($x AS DATE)", "1900-03-01")]);
}

#[test]
fn text_is_made_of_characters() {
    check("STRING", "élan über", &[("ASCII($x)", "233"), ("INITCAP($x)", "Élan Über")]);
    check(
        "STRING",
        "🐟🐠",
        &[
            ("LPAD($x, 3, '🌊')", "🌊🐟🐠"),
            ("LPAD($x, 1, '.')", "🐟"),
            ("RPAD($x, 3, '.')", "🐟🐠."),
        ],
    );
}

#[test]
fn array_agg_follows_its_order() {
    let changes =
        changelog(SCORES, "a,2\nb,3\nc,1\n", "SELECT ARRAY_AGG(name ORDER BY score) FROM t");
    assert_eq!(changes.last().unwrap(), "+U[[c, a, b]]");
}

#[test]
fn a_header_is_no_row() {
    assert_eq!(
        changelog("name STRING, town STRING", "name,town\nada,Oban\n", "TABLE t"),
        ["+I[ada, Oban]"]
    );
    let lenient = "SELECT * FROM t /*+ OPTIONS('csv.ignore-parse-errors' = 'true') */";
    assert_eq!(changelog(SCORES, "name,score\nada,1\n", lenient), ["+I[ada, 1]"]);
}

#[test]
fn a_misspelt_option_in_a_hint_is_an_error() {
    let sql = file_table(SCORES, "scores.csv")
        + "SELECT * FROM t /*+ OPTIONS('csv.feild-delimiter' = ';') */";
    Folder::with_scores()
        .run("", &sql)
        .says(1, &["csv.feild-delimiter", "did you mean `csv.field-delimiter`"]);
}

#[test]
fn a_cast_that_may_overflow_a_decimal_is_nullable() {
    let (columns, csv) = ("x DECIMAL(3, 2) NOT NULL", "9.99");
    for (expr, value) in [
        ("COALESCE(CAST(x AS DECIMAL(2, 1)), 0.0)", "0.0"),
        ("TYPEOF(CAST(x AS DECIMAL(2, 1)))", "DECIMAL(2, 1)"),
        ("TYPEOF(CAST(x * 1e0 AS DECIMAL(9, 1)))", "DECIMAL(9, 1)"),
        ("TYPEOF(CAST(x AS DECIMAL(3, 1)))", "DECIMAL(3, 1) NOT NULL"),
        ("TYPEOF(CAST(1.25 AS DECIMAL(2, 1)))", "DECIMAL(2, 1) NOT NULL"),
    ] {
        let changes = changelog(columns, csv, &format!("SELECT {expr} FROM t"));
        assert_eq!(changes, [format!("+I[{value}]")], "{expr}");
    }
    let insert = "CREATE TABLE o (d DECIMAL(2, 1) NOT NULL) WITH ('connector' = 'print');
                  INSERT INTO o SELECT x FROM t";
    let ended = Folder::new().with("t.csv", csv).run("", &(file_table(columns, "t.csv") + insert));
    ended.says(1, &["`d`", "is NOT NULL, but a row has NULL there"]);
}
