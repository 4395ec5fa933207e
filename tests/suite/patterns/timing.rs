//! Matches and timeouts leave while the input is open: as soon as they are certain, and no sooner.

use super::{Table, interval, select};

const DEFINE: &str = "DEFINE A AS v = 1, B AS v = 2, C AS v = 3";

/// A key whose rows fit no variable, and only move the watermark.
const OTHER: i64 = 9;

/// Gives the key, the ids of the first and the last row, and the time.
fn clause(time: &str, middle: &str) -> String {
    format!(
        "PARTITION BY k ORDER BY {time}
         MEASURES FIRST(id) AS a, LAST(id) AS z, MATCH_ROWTIME() AS t {middle} {DEFINE}"
    )
}

fn timeouts(time: &str) -> Table {
    let within = interval(10);
    let middle = format!("ONE ROW PER MATCH SHOW TIMEOUT MATCHES PATTERN (A B C) WITHIN {within}");
    Table::matching(&clause(time, &middle))
}

#[test]
fn a_match_leaves_when_the_watermark_reaches_its_last_row() {
    let mut table = Table::new(5);
    table.rig.run(&select(&clause("ts", "PATTERN (A B C)"))).unwrap();
    table.add(1, [(3, 13), (1, 10), (2, 12)]).gives(&[]);
    table.add(OTHER, [(0, 17)]).gives(&[]);
    table.add(OTHER, [(0, 18)]).gives(&["1 2 1 13"]);
    table.end().gives(&[]);
}

#[test]
fn a_greedy_match_waits_for_a_row_that_does_not_fit_and_a_reluctant_one_does_not() {
    let mut greedy = Table::matching(&clause("ts", "PATTERN (A B+ C?)"));
    greedy.add_values([1, 2, 2]).gives(&[]);
    greedy.add_values([0]).gives(&["1 1 3 3"]);
    greedy.add_values([1, 2, 3]).gives(&["1 5 7 7"]);
    Table::matching(&clause("ts", "PATTERN (A B+? C??)")).add_values([1, 2]).gives(&["1 1 2 2"]);
}

#[test]
fn within_settles_a_greedy_match() {
    let middle = format!("PATTERN (A B+ C?) WITHIN {}", interval(10));
    let mut table = Table::matching(&clause("ts", &middle));
    table.add(1, [(1, 10), (2, 11)]).add(OTHER, [(0, 18)]).gives(&[]);
    table.add(OTHER, [(0, 19)]).gives(&["1 1 2 11"]);
}

#[test]
fn a_match_waits_for_an_earlier_start_only_if_that_could_skip_it() {
    let start = |skip| {
        let middle = format!("AFTER MATCH SKIP {skip} PATTERN (A B B C | B)");
        Table::matching(&clause("ts", &middle))
    };
    start("TO NEXT ROW").add_values([1, 2]).gives(&["1 2 2 2"]);
    let mut table = start("PAST LAST ROW");
    table.add_values([1, 2]).gives(&[]);
    table.add_values([0]).gives(&["1 2 2 2"]);
    table.add_values([1, 2, 2, 3]).gives(&["1 4 7 7"]);
}

#[test]
fn next_waits_for_the_row_that_it_reads_and_the_anchor_for_the_end() {
    let mut table =
        Table::matching("ORDER BY ts MEASURES id AS a PATTERN (A) DEFINE A AS v > NEXT(v)");
    table.add_values([1, 5]).gives(&[]);
    table.add_values([2]).gives(&["2"]);
    let mut table = Table::matching(&clause("ts", "PATTERN (A B C $)"));
    table.add_values([1, 2, 3, 1, 2, 3]).add(OTHER, [(0, 500)]).gives(&[]);
    table.end().gives(&["1 4 6 6"]);
}

#[test]
fn a_timeout_leaves_when_no_row_can_be_in_time() {
    let mut table = timeouts("ts");
    table.add(1, [(1, 10), (2, 11)]).add(2, [(1, 12)]).add(OTHER, [(0, 18)]).gives(&[]);
    table.add(OTHER, [(0, 19)]).gives(&["1 1 2 20"]);
    table.add(2, [(2, 20), (3, 21)]).gives(&["2 3 7 21"]);
    // A run that a row ends is no timeout. One that the input leaves open is.
    table.add(1, [(1, 30), (0, 31), (1, 50)]).gives(&[]);
    table.end().gives(&["1 10 10 60"]);
}

#[test]
fn processing_time_matches_at_once_and_times_out_by_the_clock() {
    let mut table = timeouts("pt");
    table.rig.set_clock(100);
    table.add(1, [(1, 0), (2, 0), (3, 0)]).gives(&["1 1 3 100"]);
    table.add(1, [(1, 0)]).add(2, [(1, 0), (2, 0)]).gives(&[]);
    table.rig.set_clock(109);
    table.add(2, [(3, 0)]).gives(&["2 5 7 109"]);
    table.rig.set_clock(110);
    table.gives(&["1 4 4 110"]);
}

/// Counts the matches, whose time is `t`, in windows of ten milliseconds.
fn windows_over(clause: &str) -> Table {
    let mut table = Table::new(0);
    let sql = format!(
        "CREATE VIEW m AS {};
         SELECT window_start, COUNT(*) FROM TUMBLE(TABLE m, DESCRIPTOR(t), {})
         GROUP BY window_start, window_end",
        select(clause),
        interval(10)
    );
    table.rig.run(&sql).unwrap();
    table
}

#[test]
fn a_window_after_the_pattern_waits_only_for_matches_that_may_fall_in_it() {
    let mut table = windows_over(&clause("ts", "PATTERN (A B+ C?)"));
    table.add(1, [(1, 1), (2, 2)]).add(OTHER, [(0, 50)]).gives(&[]);
    table.add(1, [(0, 51)]).gives(&["0 1"]);
    table.add(1, [(1, 52)]).add(2, [(1, 53), (2, 54), (3, 55)]).gives(&[]);
    table.add(OTHER, [(0, 59)]).gives(&["50 1"]);
}

#[test]
fn a_window_waits_for_matches_that_are_found_only_by_searching_again() {
    let mut table = windows_over(
        "ORDER BY ts MEASURES MATCH_ROWTIME() AS t PATTERN (A B* C | D)
         DEFINE A AS v = 1, B AS v = 2, C AS v = 3, D AS v = 2 AND MATCH_NUMBER() = 2",
    );
    table.add(1, [(1, 1), (2, 2), (2, 25)]).gives(&[]);
    table.add(1, [(3, 35)]).gives(&["0 1"]);
    table.end().gives(&["30 1"]);
}
