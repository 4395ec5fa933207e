//! A pattern that needs too much stops with an error, and one that does not stays fast. The inputs
//! here are long enough that quadratic work on them would look like a hang.

use std::iter::repeat_n;

use super::{Table, interval, select};

const LONG: usize = 50_000;

fn limited(setting: &str, limit: usize, clause: &str) -> Table {
    let mut table = Table::new(0);
    table.rig.session.set(&format!("plimsoll.pattern.{setting}"), &limit.to_string()).unwrap();
    table.rig.run(&select(&format!("PARTITION BY k ORDER BY ts {clause}"))).unwrap();
    table
}

#[test]
fn too_many_runs_name_the_key_and_within_is_the_cure() {
    let clause = |within| format!("PATTERN (A B* C) {within} DEFINE C AS v < A.v");
    let mut table = limited("max-open-runs", 50, &clause(String::new()));
    table.add_values(0..25).gives(&[]);
    table.add_values([25]).fails(&["more than 50 open runs", "k = 1", "WITHIN", "max-open-runs"]);
    let within = format!("WITHIN {}", interval(20));
    limited("max-open-runs", 50, &clause(within)).add_values(0..500).end().gives(&[]);
}

#[test]
fn too_many_rows_name_the_key_and_within_is_the_cure() {
    let clause = |within| format!("PATTERN (A+ B) {within} DEFINE B AS v < 0");
    let mut table = limited("max-held-rows", 50, &clause(String::new()));
    table.add_values(0..50).gives(&[]);
    table.add_values([50]).fails(&["more than 50 rows", "k = 1", "WITHIN", "max-held-rows"]);
    let within = format!("WITHIN {}", interval(20));
    limited("max-held-rows", 50, &clause(within)).add_values(0..500).end().gives(&[]);
}

#[test]
fn runs_that_double_with_each_row_stop_at_the_default_limit() {
    let clause = "ORDER BY ts MEASURES C.id AS c PATTERN ((A | B)* C) DEFINE C AS SUM(A.v) < 0";
    Table::matching(clause)
        .add_values((0..30).map(|n| 1 << n))
        .fails(&["more than 10000 open runs", "no PARTITION BY"]);
}

#[test]
fn the_limit_holds_while_rows_are_searched_again() {
    // The runs are merged until the last row, or the end, shows that each gives a match of its own.
    for pattern in ["A+ B", "A+ B $"] {
        let clause = format!("PATTERN ({pattern}) DEFINE A AS v = 1, B AS v = 2");
        limited("max-open-runs", 100, &clause)
            .add_values(repeat_n(1, LONG).chain([2]))
            .end()
            .fails(&["more than 100 open runs"]);
    }
}

#[test]
fn one_long_match_needs_few_runs() {
    for skip in ["PAST LAST ROW", "TO LAST B", "TO LAST A"] {
        let clause = format!(
            "MEASURES SUM(A.v) AS total AFTER MATCH SKIP {skip}
             PATTERN (A{{2,}} B+) DEFINE A AS v = 1, B AS v = 2"
        );
        limited("max-open-runs", 10, &clause)
            .add_values(repeat_n(1, LONG).chain([2, 2, 0]))
            .gives(&[&format!("1 {LONG}")]);
    }
}

#[test]
fn many_matches_can_wait_behind_an_open_run() {
    let mut table = Table::matching(
        "ORDER BY ts MEASURES MATCH_NUMBER() AS n
         PATTERN (A B* C | B) DEFINE A AS v = 1, B AS v = 2, C AS v = 3",
    );
    table.add_values([1].into_iter().chain(repeat_n(2, LONG))).gives(&[]);
    assert_eq!(table.end().results().unwrap().len(), LONG);
}
