//! Each operator gives a result at the first watermark that allows it, and not a millisecond before.

use super::script::*;

#[test]
fn tumble_fires_at_its_last_millisecond() {
    for sql in [sums(&tumble("t", "ts")), group_sums("TUMBLE", "ts, INTERVAL '1' SECOND")] {
        let script = "t a 1 0; t a 2 999; t b 4 500; t a 8 1000; t watermark 998
            t watermark 999 => +a 3 0 1000, +b 4 0 1000
            t a 16 999
            warned dropped 1 late row so far
            t watermark 1998
            t end => +a 8 1000 2000";
        play(&sql, script);
    }
}

#[test]
fn an_offset_moves_the_firing() {
    play(
        &sums(
            "TUMBLE(DATA => TABLE t, TIMECOL => DESCRIPTOR(ts), SIZE => INTERVAL '2' SECOND, `OFFSET` => INTERVAL '1' SECOND)",
        ),
        "t a 1 1000; t watermark 2998
         t watermark 2999 => +a 1 1000 3000",
    );
}

#[test]
fn the_slowest_partition_decides() {
    play(
        &sums(&tumble("p", "ts")),
        "p a 1 0; p a 4 1000; p watermark 5000
         p2 a 2 0; p2 watermark 998
         p2 watermark 999 => +a 3 0 1000
         p2 end => +a 4 1000 2000",
    );
}

#[test]
fn hop_fires_window_by_window() {
    let grouped = group_sums("HOP", "ts, INTERVAL '1' SECOND, INTERVAL '2' SECOND");
    for sql in [sums(&window("HOP", "t", "ts", &[1, 2])), grouped] {
        let script = "t a 1 1500; t watermark 1998
            t watermark 1999 => +a 1 0 2000
            t a 2 1500; t watermark 2998
            t watermark 2999 => +a 3 1000 3000
            t end";
        play(&sql, script);
    }
}

#[test]
fn cumulate_fires_at_each_step() {
    play(
        &sums(&window("CUMULATE", "t", "ts", &[1, 3])),
        "t a 1 0; t a 2 2000; t watermark 998
         t watermark 999 => +a 1 0 1000
         t watermark 1998
         t watermark 1999 => +a 1 0 2000
         t watermark 2999 => +a 3 0 3000
         t end",
    );
}

#[test]
fn a_session_fires_when_its_gap_has_passed() {
    let function = sums(&window("SESSION", "t PARTITION BY k", "ts", &[1]));
    for sql in [function, group_sums("SESSION", "ts, INTERVAL '1' SECOND")] {
        let script = "t a 1 0; t b 2 0; t watermark 998
            t a 4 1000
            t watermark 999 => +b 2 0 1000
            t b 8 1000; t watermark 1998
            t watermark 1999 => +a 5 0 2000, +b 8 1000 2000";
        play(&sql, script);
    }
}

#[test]
fn a_session_of_several_partitions_waits_for_its_end() {
    play(
        &sums(&window("SESSION", "p PARTITION BY k", "ts", &[1])),
        "p a 1 0; p watermark 999; p2 watermark 999
         p2 a 2 1000; p watermark 2000; p2 watermark 1999
         p2 watermark 2000 => +a 3 0 2000",
    );
}

#[test]
fn only_a_session_function_holds_its_rows() {
    let rows = |windows: String| format!("SELECT v, window_start, window_end FROM {windows}");
    play(
        &rows(window("HOP", "t", "ts", &[1, 2])),
        "t watermark 9000; t a 1 1500 => +1 0 2000, +1 1000 3000",
    );
    play(
        &rows(window("SESSION", "t PARTITION BY k", "ts", &[1])),
        "t a 1 0; t a 2 500; t watermark 1498
         t watermark 1499 => +1 0 1500, +2 0 1500",
    );
}

#[test]
fn a_window_function_keeps_the_time_attribute() {
    let hours = window("TUMBLE", "t", "ts", &[3600]);
    let script = |result: &str| format!("t a 1 999; t watermark 998\n t watermark 999 => {result}");
    play(&format!("SELECT SUM(v) OVER (ORDER BY ts) FROM {hours}"), &script("+1"));
    play(
        &format!("CREATE VIEW s AS SELECT * FROM {hours}; {}", sums(&tumble("s", "ts"))),
        &script("+a 1 0 1000"),
    );
}

#[test]
fn a_window_on_updating_input_fires_once() {
    play(
        &sums(&tumble("c", "ts")),
        "c a 1 0; c a 2 0; c b 4 0; c retract a 1 0; c retract b 4 0; c watermark 998
         c watermark 999 => +a 2 0 1000
         c retract a 2 0
         warned dropped 1 late row",
    );
}

#[test]
fn grouping_sets_fire_together() {
    play(
        &format!(
            "SELECT k, SUM(v) FROM {} GROUP BY window_start, window_end, ROLLUP (k)",
            tumble("t", "ts")
        ),
        "t a 1 0; t b 2 0; t watermark 998
         t watermark 999 => +a 1, +b 2, +NULL 3",
    );
}

#[test]
fn a_cascade_adds_no_delay() {
    let seconds = format!(
        "CREATE VIEW seconds AS SELECT k, SUM(v) AS v, window_time AS ts FROM {}
         GROUP BY k, window_start, window_end, window_time;",
        tumble("t", "ts")
    );
    play(
        &(seconds + &sums(&window("TUMBLE", "seconds", "ts", &[2]))),
        "t a 1 0; t a 2 1999; t watermark 1998
         t watermark 1999 => +a 3 0 2000",
    );
}

#[test]
fn window_top_n_and_deduplication_fire_with_their_window() {
    for (count, order, result) in
        [(2, "v DESC", "+a 3, +a 2"), (1, "ts", "+a 2"), (1, "ts DESC", "+a 1")]
    {
        let window = format!("PARTITION BY window_start, window_end ORDER BY {order}");
        let script = format!(
            "t a 1 900; t a 2 100; t a 3 500; t watermark 998
             t watermark 999 => {result}
             t a 9 0; t end"
        );
        play(&top(count, &tumble("t", "ts"), &window), &script);
    }
}

#[test]
fn a_window_join_waits_for_both_sides() {
    let kinds = [("", ""), ("LEFT", "+2 NULL"), ("RIGHT", "+NULL 4"), ("FULL", "+2 NULL, +NULL 4")];
    for (kind, padded) in kinds {
        let script = format!(
            "t a 1 0; t b 2 0; u a 3 999; u c 4 0; t watermark 5000; u watermark 998
             u watermark 999 => +1 3, {padded}"
        );
        play(&window_join(kind, "ts"), &script);
    }
}

#[test]
fn order_by_releases_rows_up_to_the_watermark() {
    play(
        "SELECT v, ts FROM t ORDER BY ts, v DESC",
        "t a 1 300; t a 2 100; t a 3 100; t a 4 200; t watermark 99
         t watermark 250 => +3 100, +2 100, +4 200
         t a 5 200; t a 6 201
         t watermark 251 => +6 201
         t watermark 300 => +1 300",
    );
}

#[test]
fn over_answers_a_row_when_the_watermark_reaches_it() {
    for (call, frame, [first, second, third, fourth]) in [
        ("SUM(v)", "ROWS UNBOUNDED PRECEDING", ["1", "3", "7", "15"]),
        ("SUM(v)", "RANGE UNBOUNDED PRECEDING", ["1", "7", "7", "15"]),
        ("SUM(v)", "ROWS 1 PRECEDING", ["1", "3", "6", "12"]),
        ("SUM(v)", "RANGE INTERVAL '1' SECOND PRECEDING", ["1", "7", "7", "14"]),
        ("MIN(v)", "ROWS 1 PRECEDING", ["1", "1", "2", "4"]),
        ("LAG(v)", "", ["NULL", "1", "2", "4"]),
        ("ROW_NUMBER()", "", ["1", "2", "3", "4"]),
        ("RANK()", "", ["1", "2", "2", "4"]),
        ("DENSE_RANK()", "", ["1", "2", "2", "3"]),
    ] {
        let script = format!(
            "t a 8 2000; t a 2 1100; t a 1 100; t watermark 99
             t watermark 100 => +1 {first}
             t a 4 1100; t watermark 1099
             t watermark 1100 => +2 {second}, +4 {third}
             t watermark 2000 => +8 {fourth}"
        );
        let window = format!("PARTITION BY k ORDER BY ts {frame}");
        play(&format!("SELECT v, {call} OVER w FROM t WINDOW w AS ({window})"), &script);
    }
}

#[test]
fn the_first_row_waits_for_the_watermark() {
    play(
        &top(1, "t", "PARTITION BY k ORDER BY ts"),
        "t a 1 200; t a 2 100; t watermark 99
         t watermark 100 => +a 2
         t b 3 100 => +b 3
         t c 4 99; t end",
    );
}

#[test]
fn the_last_row_waits_for_nothing() {
    play(
        &top(1, "t", "PARTITION BY k ORDER BY ts DESC"),
        "t watermark 5000; t a 1 200 => +a 1
         t a 2 199
         t a 3 200 => -a 1, +a 3",
    );
}

#[test]
fn an_interval_join_pairs_at_once_and_pads_when_no_partner_can_come() {
    for kind in ["", "LEFT", "RIGHT", "FULL"] {
        let left = if matches!(kind, "LEFT" | "FULL") { "+2 NULL" } else { "" };
        let right = if matches!(kind, "RIGHT" | "FULL") { "+NULL 4" } else { "" };
        let script = format!(
            "t a 1 0; t b 2 0; u c 4 500; u watermark 1000
             u a 3 1000 => +1 3
             u watermark 1001 => {left}
             t watermark 500
             t watermark 501 => {right}
             t end; u end"
        );
        play(&interval_join(kind, "ts"), &script);
    }
}

#[test]
fn a_window_after_an_interval_join_waits_for_the_last_pair() {
    let pairs = "CREATE VIEW pairs AS SELECT t.k, u.v, t.ts FROM t, u
        WHERE t.k = u.k AND u.ts BETWEEN t.ts AND t.ts + INTERVAL '1' SECOND;";
    play(
        &(pairs.to_owned() + &sums(&tumble("pairs", "ts"))),
        "t a 1 999; u a 2 999; t watermark 5000; u watermark 1999
         u a 4 1999
         u watermark 2000 => +a 6 0 1000",
    );
}

#[test]
fn a_temporal_join_waits_until_the_version_is_certain() {
    let view = "CREATE VIEW latest AS SELECT k, v, ts FROM (
        SELECT *, ROW_NUMBER() OVER (PARTITION BY k ORDER BY ts DESC) AS place FROM u) WHERE place = 1;";
    for (table, input) in [("r", "r"), ("latest", "u")] {
        let sql = format!(
            "{view} SELECT t.v, x.v FROM t LEFT JOIN {table} FOR SYSTEM_TIME AS OF t.ts x ON t.k = x.k"
        );
        let script = format!(
            "t a 1 100; t b 2 100; t a 3 300; {input} a 10 0; t watermark 100; {input} watermark 100
             {input} a 20 100; {input} a 30 200
             {input} watermark 101 => +1 20, +2 NULL
             {input} watermark 900; t watermark 299
             t watermark 300 => +3 30"
        );
        play(&sql, &script);
    }
}

#[test]
fn a_delete_ends_a_version() {
    play(
        "SELECT t.v, r.v FROM t LEFT JOIN r FOR SYSTEM_TIME AS OF t.ts ON t.k = r.k",
        "r a 10 0; r retract a 10 200; r watermark 900; t a 1 199; t a 2 200
         t watermark 200 => +1 10, +2 NULL",
    );
}

const BERLIN: &str = "SET 'table.local-time-zone' = 'Europe/Berlin';";

#[test]
fn a_local_day_has_23_or_25_hours_when_the_clocks_change() {
    play(
        &(BERLIN.to_owned() + &sums("TUMBLE(TABLE z, DESCRIPTOR(ts), INTERVAL '1' DAY)")),
        "z a 1 2024-03-30T23:00; z a 2 2024-03-31T21:59; z watermark 2024-03-31T21:59:59.998
         z watermark 2024-03-31T21:59:59.999 => +a 3 2024-03-31T00:00 2024-04-01T00:00
         z a 4 2024-10-26T22:00; z a 8 2024-10-27T22:59; z watermark 2024-10-27T22:59:59.998
         z watermark 2024-10-27T22:59:59.999 => +a 12 2024-10-27T00:00 2024-10-28T00:00",
    );
}

#[test]
fn a_skipped_hour_delays_nothing_and_a_repeated_hour_is_one_window() {
    play(
        &(BERLIN.to_owned() + &sums("TUMBLE(TABLE z, DESCRIPTOR(ts), INTERVAL '1' HOUR)")),
        "z a 1 2024-03-31T00:30; z a 2 2024-03-31T01:00; z watermark 2024-03-31T00:59:59.998
         z watermark 2024-03-31T00:59:59.999 => +a 1 2024-03-31T01:00 2024-03-31T02:00
         z watermark 2024-03-31T01:59:59.999 => +a 2 2024-03-31T03:00 2024-03-31T04:00
         z a 4 2024-10-27T00:30; z watermark 2024-10-27T01:15
         z a 8 2024-10-27T01:30; z watermark 2024-10-27T01:59:59.998
         z watermark 2024-10-27T01:59:59.999 => +a 12 2024-10-27T02:00 2024-10-27T03:00",
    );
}
