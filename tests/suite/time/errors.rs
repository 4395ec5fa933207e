//! A column that is no time attribute: the error says why not, and shows the fix.

use super::script::*;

#[track_caller]
fn refuses(sql: &str, parts: &[&str]) {
    let error = Stage::new(1, 1).rig.run(sql).expect_err(sql).to_string();
    assert!(parts.iter().all(|part| error.contains(part)), "no {parts:?} in:\n{error}");
}

#[test]
fn the_error_names_the_clause_that_lost_the_attribute() {
    for (view, cause) in [
        ("SELECT t.k, t.v, t.ts FROM t JOIN u ON t.k = u.k", "the JOIN"),
        ("SELECT k, SUM(v) AS v, ts FROM t GROUP BY k, ts", "the GROUP BY"),
        ("SELECT k, SUM(v) AS v, MAX(ts) AS ts FROM t GROUP BY k", "`MAX(ts)`"),
        ("SELECT k, v, ts + INTERVAL '1' SECOND AS ts FROM t", "the expression"),
        ("SELECT k, v, ts FROM t UNION ALL SELECT k, v, ts FROM n", "the UNION"),
        ("SELECT k, v, ts FROM t ORDER BY v LIMIT 3", "the Top-N"),
        ("SELECT k, SUM(v) OVER (ORDER BY v) AS v, ts FROM t", "the OVER window"),
        (
            "SELECT k, v, ts FROM SESSION(TABLE t, DESCRIPTOR(ts), INTERVAL '1' HOUR)",
            "the SESSION function",
        ),
        // These hold rows back, and the watermark would pass `ts` meanwhile.
        ("SELECT k, LEAD(v) OVER (ORDER BY pt) AS v, ts FROM t", "the OVER window"),
        (
            "SELECT t.k, SUM(t.v) OVER (ORDER BY u.ts) AS v, t.ts FROM t, u
          WHERE u.ts BETWEEN t.ts AND t.ts + INTERVAL '1' HOUR",
            "the OVER window",
        ),
        (
            "SELECT k, v, ts FROM TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' HOUR)
          QUALIFY ROW_NUMBER() OVER (PARTITION BY window_start, window_end ORDER BY v) = 1",
            "the Top-N",
        ),
    ] {
        let sql = format!("CREATE VIEW s AS {view}; {}", sums(&tumble("s", "ts")));
        refuses(&sql, &[&format!("stopped being one at {cause}"), "APPLY_WATERMARK(TABLE"]);
    }
}

#[test]
fn every_operator_that_needs_time_says_that_no_watermark_was_declared() {
    for sql in [
        &sums(&tumble("n", "ts")),
        "SELECT COUNT(*) FROM n GROUP BY SESSION(ts, INTERVAL '1' SECOND)",
        "SELECT v FROM n ORDER BY ts",
        "SELECT r.v FROM n JOIN r FOR SYSTEM_TIME AS OF n.ts ON n.k = r.k",
        "SELECT CURRENT_WATERMARK(ts) FROM n",
    ] {
        refuses(sql, &["`ts` has no watermark declared", "add WATERMARK FOR ts AS ts - INTERVAL"]);
    }
}

#[test]
fn a_bound_of_a_window_points_to_window_time() {
    let view =
        format!("CREATE VIEW s AS SELECT k, v, window_end AS ts FROM {};", tumble("t", "ts"));
    refuses(&(view + &sums(&tumble("s", "ts"))), &["is a bound of a window", "`window_time`"]);
}
