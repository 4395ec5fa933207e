//! Patterns that Flink gets wrong, and clauses that are refused.

use super::{Table, select};

#[test]
fn a_greedy_quantifier_gives_rows_back() {
    let clause = "ORDER BY ts MEASURES A.id AS a, COUNT(B.id) AS bs, C.id AS c
                  PATTERN (A B+ C) DEFINE A AS v = 0, B AS v > 0, C AS v > 5";
    Table::matching(clause).add_values([0, 1, 9, -1]).gives(&["1 1 3"]);
}

#[test]
fn a_question_mark_is_greedy() {
    let clause = "ORDER BY ts MEASURES A.id AS a, B.id AS b, C.id AS c
                  PATTERN (A B? C) DEFINE A AS v = 0, B AS v > 0, C AS v > 5";
    Table::matching(clause).add_values([0, 8, 9]).gives(&["1 2 3"]);
}

#[test]
fn the_end_of_input_releases_a_match_behind_an_open_one() {
    let mut table = Table::matching(
        "ORDER BY ts MEASURES A.id AS a, C.id AS c AFTER MATCH SKIP PAST LAST ROW
         PATTERN (A B*? C) DEFINE C AS C.v = A.v + 1",
    );
    table.add_values([7, 1, 2]).gives(&[]);
    table.end().gives(&["2 3"]);
}

#[test]
fn partition_columns_keep_their_values_in_any_order() {
    let mut table = Table::new(0);
    let clause = "PARTITION BY v, k ORDER BY ts MEASURES B.id AS b PATTERN (A B) DEFINE A AS TRUE";
    table.rig.run(&format!("SELECT k, v, b FROM t MATCH_RECOGNIZE ({clause})")).unwrap();
    table.add_values([7, 8, 7]).gives(&["1 7 3"]);
}

#[test]
fn a_condition_fails_only_on_a_row_where_it_is_tried() {
    let mut table = Table::matching(
        "ORDER BY ts MEASURES B.id AS b PATTERN (A B) DEFINE A AS v = 1, B AS 10 / v = 5",
    );
    table.add_values([0, 1, 2, 0]).gives(&["3"]);
    table.add_values([1, 0]).fails(&["zero"]);
}

#[test]
fn a_skip_with_nowhere_to_go_is_an_error() {
    for (target, problem) in [("FIRST A", "the first row of the match"), ("LAST B", "has no row")] {
        let clause = format!(
            "ORDER BY ts MEASURES C.id AS c AFTER MATCH SKIP TO {target}
             PATTERN (A B? C) DEFINE A AS v = 1, B AS v = 2, C AS v = 3"
        );
        Table::matching(&clause).add_values([1, 3]).fails(&[problem]);
    }
}

#[test]
fn misuse_is_refused_before_any_row() {
    let many: String = (0..129).map(|n| format!("V{n} ")).collect();
    let many = format!("ORDER BY ts PATTERN ({many})");
    let cases = [
        ("PATTERN (A)", "ORDER BY"),
        ("ORDER BY v PATTERN (A)", "time"),
        ("ORDER BY ts DESC PATTERN (A)", "ascending"),
        ("ORDER BY ts PATTERN (A{3,2})", "minimum is greater"),
        ("ORDER BY ts PATTERN (A{1000000})", "too large"),
        ("ORDER BY ts PATTERN (((){4000000000}){4000000000})", "too large"),
        ("ORDER BY ts PATTERN (PERMUTE(A, B, C, D, E, F, G, H, I, J))", "too large"),
        (&many, "up to 128 variables"),
        ("ORDER BY ts PATTERN (A) WITHIN INTERVAL '1' MONTH", "days or less"),
        ("ORDER BY ts PATTERN (A) WITHIN INTERVAL '0' SECOND", "positive"),
        ("ORDER BY ts ONE ROW PER MATCH SHOW TIMEOUT MATCHES PATTERN (A)", "needs a WITHIN"),
        ("ORDER BY ts AFTER MATCH SKIP TO LAST Z PATTERN (A)", "`Z` is not a variable"),
        ("ORDER BY ts PATTERN (A B) SUBSET A = (B)", "already a variable"),
        ("ORDER BY ts PATTERN (A) SUBSET U = (A) DEFINE U AS TRUE", "is a subset"),
        ("ORDER BY ts PATTERN (A) DEFINE A AS TRUE, A AS FALSE", "defined twice"),
        ("ORDER BY ts PATTERN (A) DEFINE A AS FINAL SUM(v) > 0", "finished match"),
        ("ORDER BY ts PATTERN (A) DEFINE A AS NEXT(CLASSIFIER()) = 'A'", "PREV(CLASSIFIER(), n)"),
        ("ORDER BY ts MEASURES SUM(A.v + B.v) AS s PATTERN (A B)", "same pattern variable"),
        ("ORDER BY ts MEASURES FIRST(PREV(v)) AS s PATTERN (A)", "cannot be nested"),
        ("ORDER BY ts MEASURES PREV(v, -1) AS s PATTERN (A)", "offset"),
        ("ORDER BY ts MEASURES PREV(v, id) AS s PATTERN (A)", "offset"),
        ("ORDER BY ts MEASURES v AS k PATTERN (A)", "already has a column `k`"),
    ];
    for (clause, part) in cases {
        let error =
            Table::new(0).rig.run(&select(&format!("PARTITION BY k {clause}"))).expect_err(clause);
        assert!(error.message().contains(part), "no `{part}` in:\n{error}");
    }
}
