//! State TTL, and the note about state that nothing bounds.

use super::script::*;
use super::settle;

const TTL: &str = "SET 'table.exec.state.ttl' = '1 s';";

#[test]
fn an_idle_group_starts_afresh() {
    for sql in [
        format!("{TTL} SELECT k, SUM(v) FROM t GROUP BY k"),
        format!("{TTL} SELECT k, SUM(v) FROM c GROUP BY k"),
        "SELECT /*+ STATE_TTL('t' = '1s') */ k, SUM(v) FROM t GROUP BY k".to_owned(),
    ] {
        let script = "t a 1 0; t b 1 0; c a 1 0; c b 1 0 => +a 1, +b 1
            clock 999; t a 2 0; c a 2 0 => -a 1, +a 3
            clock 1000
            t a 4 0; t b 4 0; c a 4 0; c b 4 0 => -a 3, +a 7, +b 4";
        play(&sql, script);
    }
}

#[test]
fn a_hint_of_zero_keeps_state_for_ever() {
    play(
        &format!("{TTL} SELECT /*+ STATE_TTL('t' = '0s') */ k, SUM(v) FROM t GROUP BY k"),
        "t a 1 0 => +a 1\n clock 9000; t a 2 0 => -a 1, +a 3",
    );
}

#[test]
fn the_retraction_of_a_forgotten_row_changes_nothing() {
    for (sql, row) in [
        ("SELECT k, SUM(v) FROM c GROUP BY k".to_owned(), "a"),
        (top(2, "c", "PARTITION BY k ORDER BY v"), "a"),
        ("SELECT k, SUM(v) OVER (PARTITION BY k ORDER BY v) FROM c".to_owned(), "a"),
        ("SELECT c.k, c.v FROM c LEFT JOIN u ON c.k = u.k".to_owned(), "a"),
    ] {
        let script =
            format!("c a 1 0 => +{row} 1\n clock 1000; c retract a 1 0\n c a 2 0 => +{row} 2");
        play(&format!("{TTL} {sql}"), &script);
    }
}

#[test]
fn the_rows_of_an_inner_join_expire_one_by_one() {
    play(
        &format!("{TTL} SELECT t.v, u.v FROM t JOIN u ON t.k = u.k"),
        "t a 1 0
         clock 500; t a 2 0
         clock 999; u a 10 0 => +1 10, +2 10
         clock 1000; u a 20 0 => +2 20
         clock 2000
         t a 3 0",
    );
}

#[test]
fn each_side_of_a_join_takes_its_own_hint() {
    play(
        "SELECT /*+ STATE_TTL('x' = '1s', 'u' = '3s') */ x.v, u.v FROM t x JOIN u ON x.k = u.k",
        "t a 1 0; u b 10 0
         clock 2999; u a 20 0; t b 2 0 => +2 10
         clock 3000; t b 3 0",
    );
}

#[test]
fn the_rows_of_an_outer_join_expire_a_key_at_a_time() {
    play(
        &format!("{TTL} SELECT t.v, u.v FROM t LEFT JOIN u ON t.k = u.k"),
        "t a 1 0 => +1 NULL
         clock 999; u a 10 0 => -1 NULL, +1 10
         clock 1998; u a 20 0 => +1 20
         clock 2998
         t a 2 0 => +2 NULL",
    );
}

#[test]
fn top_n_deduplication_and_over_forget_an_idle_key() {
    let running = |order| format!("SELECT k, SUM(v) OVER (PARTITION BY k ORDER BY {order}) FROM t");
    for (sql, remembered) in [
        ("SELECT k, MAX(v) FROM (SELECT DISTINCT k, v FROM t) GROUP BY k".to_owned(), "-a 1, +a 2"),
        (top(1, "t", "PARTITION BY k ORDER BY v"), ""),
        (top(1, "c", "PARTITION BY k ORDER BY v"), ""),
        (top(1, "t", "PARTITION BY k ORDER BY pt"), ""),
        (top(1, "t", "PARTITION BY k ORDER BY ts"), ""),
        (top(1, "t", "PARTITION BY k ORDER BY ts DESC"), "-a 1, +a 2"),
        (running("pt"), "+a 3"),
        (running("ts"), "+a 3"),
        (running("ts ROWS 5 PRECEDING"), "+a 3"),
        (running("v"), "+a 3"),
    ] {
        let row = |k: &str, v: u32, ts: u32| format!("t {k} {v} {ts}; c {k} {v} {ts}");
        let script = format!(
            "{}; {}; t watermark 1 => +a 1, +b 1
             clock 999; {}; t watermark 2 => {remembered}
             clock 1000
             {}; t watermark 3 => +b 4",
            row("a", 1, 1),
            row("b", 1, 1),
            row("a", 2, 2),
            row("b", 4, 3)
        );
        play(&format!("{TTL} {sql}"), &script);
    }
}

#[test]
fn a_ttl_leaves_alone_what_waits_for_the_watermark() {
    for (sql, result) in [
        (sums(&tumble("t", "ts")), "+a 1 0 1000"),
        ("SELECT k, SUM(v) OVER (PARTITION BY k ORDER BY ts) FROM t".to_owned(), "+a 1"),
        (top(1, "t", "PARTITION BY k ORDER BY ts"), "+a 1"),
    ] {
        play(
            &format!("{TTL} {sql}"),
            &format!("t a 1 0\n clock 9000\n t watermark 999 => {result}"),
        );
    }
}

fn notes(sql: &str) -> Vec<String> {
    let mut stage = Stage::new(1, 1);
    stage.rig.run(sql).unwrap();
    settle(&mut stage.rig);
    stage.rig.notes
}

#[test]
fn state_without_a_bound_is_announced_before_any_row() {
    for (sql, operator) in [
        ("SELECT k, SUM(v) FROM t GROUP BY k".to_owned(), "GroupAggregate"),
        ("SELECT DISTINCT k FROM t".to_owned(), "Distinct"),
        ("SELECT t.v FROM t JOIN u ON t.k = u.k".to_owned(), "Join"),
        (top(3, "t", "PARTITION BY k ORDER BY v"), "TopN"),
        (top(1, "t", "PARTITION BY k ORDER BY ts"), "Deduplicate"),
        ("SELECT LAG(v) OVER (PARTITION BY k ORDER BY ts) FROM t".to_owned(), "OverAggregate"),
    ] {
        let [note] = &notes(&sql)[..] else { panic!("not one note for {sql}") };
        assert!(note.contains(&format!("the {operator} ")) && note.contains("no bound"), "{note}");
        assert_eq!(notes(&format!("{TTL} {sql}")), [""; 0], "{sql}");
    }
}

#[test]
fn state_that_time_bounds_is_not_announced() {
    for sql in [
        sums(&tumble("t", "ts")),
        sums(&window("SESSION", "t PARTITION BY k", "pt", &[1])),
        window_join("FULL", "ts"),
        interval_join("LEFT", "ts"),
        "SELECT SUM(v) OVER (PARTITION BY k ORDER BY ts RANGE INTERVAL '1' SECOND PRECEDING) FROM t".to_owned(),
        "SELECT v FROM t ORDER BY ts".to_owned(),
        "SELECT SUM(v) FROM t".to_owned(),
    ] {
        assert_eq!(notes(&sql), [""; 0], "{sql}");
    }
}
