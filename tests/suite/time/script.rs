//! Plays a query step by step with its input open, and checks all that each step causes.
//!
//! A line of a script is actions, parted by `;`, and after `=>` their net changes, as in
//! `+a 1, -a 2`. A line without `=>` must cause nothing. Times are milliseconds, or `2024-01-31T12:00`.
//!
//! | Action | Means |
//! | --- | --- |
//! | `t a 1 500` | table `t` gets the row `k = 'a', v = 1, ts = 500`; rows never move the watermark |
//! | `c retract a 1 500` | that row is retracted |
//! | `t watermark 999`, `t end`, `clock 1000` | just that |
//! | `start` | the query starts here, and not before the first line |
//! | `warned TEXT` | a warning has had this text |
//!
//! The tables are `t` and `u`; `c`, which updates; `r`, which updates and has the key `k`; `p`, with
//! the partitions `p` and `p2`; `z`, whose `ts` is a TIMESTAMP_LTZ; and `n`, which has no watermark.
//! All but `r` have `pt AS PROCTIME()`.

use std::collections::HashMap;

use plimsoll::internals::{Cell, Input, Rig};

use super::{Changelog, is_ordered, millis, net, rig, settle};

pub struct Stage {
    pub rig: Rig,
    inputs: HashMap<String, Input>,
}

impl Stage {
    pub fn new(workers: usize, batch_size: usize) -> Stage {
        let (mut rig, mut inputs) = (rig(workers, batch_size), HashMap::new());
        for name in ["t", "u", "c", "r", "p", "z", "n"] {
            let ty = if name == "z" { "TIMESTAMP_LTZ(3)" } else { "TIMESTAMP(3)" };
            let (shown, rest) = match name {
                "n" => (", pt", "pt AS PROCTIME()"),
                "r" => ("", "WATERMARK FOR ts AS wm, PRIMARY KEY (k) NOT ENFORCED"),
                _ => (", pt", "pt AS PROCTIME(), WATERMARK FOR ts AS wm"),
            };
            let columns = format!("k STRING, v INT, ts {ty}, wm {ty}, {rest}");
            let (updating, partitions) = (matches!(name, "c" | "r"), 1 + usize::from(name == "p"));
            let table = rig.table(&format!("{name}_fed"), &columns, updating, partitions).unwrap();
            inputs.extend([name.to_owned(), format!("{name}2")].into_iter().zip(table));
            // A watermark travels in a row of its own, which the view hides.
            let rows = format!("SELECT k, v, ts{shown} FROM {name}_fed WHERE k <> ''");
            rig.run(&format!("CREATE VIEW {name} AS {rows}")).unwrap();
        }
        Stage { rig, inputs }
    }

    pub fn act(&mut self, action: &str, sql: &str) {
        let time = |text: &str| text.parse().ok().or_else(|| millis(text)).unwrap();
        let row = |k: &str, v: &str, ts: &str, wm: Cell| {
            vec![Cell::Text(k.to_owned()), Cell::Int(v.parse().unwrap()), Cell::Int(time(ts)), wm]
        };
        match action.split_whitespace().collect::<Vec<_>>()[..] {
            ["start"] => self.rig.run(sql).unwrap_or_else(|error| panic!("{error}")),
            ["clock", now] => self.rig.set_clock(time(now)),
            ["warned", ref words @ ..] => {
                let (text, warnings) = (words.join(" "), &self.rig.warnings);
                assert!(warnings.iter().any(|it| it.contains(&text)), "{sql}\n{warnings:?}");
            }
            [table, "end"] => self.inputs[table].end(),
            [table, "watermark", at] => {
                self.inputs[table].send([(row("", "0", at, Cell::Int(time(at))), 1)]);
            }
            [table, "retract", k, v, ts] => {
                self.inputs[table].send([(row(k, v, ts, Cell::Null), -1)]);
            }
            [table, k, v, ts] => self.inputs[table].send([(row(k, v, ts, Cell::Null), 1)]),
            _ => panic!("unknown action `{action}`"),
        }
    }
}

fn parse_changes(text: &str) -> Changelog {
    let change = |text: &str| (text[1..].to_owned(), if text.starts_with('+') { 1 } else { -1 });
    text.split(',').map(str::trim).filter(|it| !it.is_empty()).map(change).collect()
}

#[track_caller]
pub fn play(sql: &str, script: &str) {
    for (workers, batch_size, spills) in [(1, 1000, false), (3, 1, false), (2, 1, true)] {
        let mut stage = Stage::new(workers, batch_size);
        stage.rig.spill_always(spills);
        if !script.contains("start") {
            stage.act("start", sql);
        }
        for line in script.lines().map(str::trim).filter(|line| !line.is_empty()) {
            let (actions, expected) = line.split_once("=>").unwrap_or((line, ""));
            actions.split(';').for_each(|action| stage.act(action, sql));
            let [actual, expected] = [settle(&mut stage.rig), parse_changes(expected)]
                .map(|changes| if is_ordered(sql) { changes } else { net(changes) });
            assert_eq!(actual, expected, "\nat `{line}`, on {workers} workers, of\n{sql}");
        }
    }
}

/// `FUNCTION(TABLE table, DESCRIPTOR(time), ...)`, with lengths in seconds.
pub fn window(function: &str, table: &str, time: &str, seconds: &[u32]) -> String {
    let lengths: String = seconds.iter().map(|n| format!(", INTERVAL '{n}' SECOND")).collect();
    format!("{function}(TABLE {table}, DESCRIPTOR({time}){lengths})")
}

/// Windows of one second.
pub fn tumble(table: &str, time: &str) -> String {
    window("TUMBLE", table, time, &[1])
}

/// Each key's sum in each of `windows`, and then the window's bounds.
pub fn sums(windows: &str) -> String {
    format!(
        "SELECT k, SUM(v), window_start, window_end FROM {windows}
         GROUP BY k, window_start, window_end"
    )
}

/// The same as [`sums`], by a group window such as `HOP(arguments)`.
pub fn group_sums(function: &str, arguments: &str) -> String {
    format!(
        "SELECT k, SUM(v), {function}_START({arguments}), {function}_END({arguments}) FROM t
         GROUP BY k, {function}({arguments})"
    )
}

/// `k` and `v` of the first `count` rows in each partition of `window`.
pub fn top(count: u32, from: &str, window: &str) -> String {
    format!(
        "SELECT k, v FROM (SELECT *, ROW_NUMBER() OVER ({window}) AS place FROM {from})
         WHERE place <= {count}"
    )
}

/// Joins `t` and `u` on `k`, in windows of one second.
pub fn window_join(kind: &str, time: &str) -> String {
    format!(
        "SELECT a.v, b.v FROM (SELECT * FROM {}) a {kind} JOIN (SELECT * FROM {}) b
         ON a.k = b.k AND a.window_start = b.window_start AND a.window_end = b.window_end",
        tumble("t", time),
        tumble("u", time)
    )
}

/// Joins a row of `t` with the rows of `u` that have its key and lie in the second after it.
pub fn interval_join(kind: &str, time: &str) -> String {
    format!(
        "SELECT t.v, u.v FROM t {kind} JOIN u
         ON t.k = u.k AND u.{time} BETWEEN t.{time} AND t.{time} + INTERVAL '1' SECOND"
    )
}
