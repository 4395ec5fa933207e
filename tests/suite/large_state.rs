//! Operators take other paths when they hold many rows. These must give what the plain paths give.

use std::collections::BTreeMap;
use std::fmt::Write;

use plimsoll::internals::{Cell, Rig};

use crate::harness::{Folder, Process, command, file_table};

/// Each row of a table as text, with its number of copies.
type Table = BTreeMap<String, i64>;

fn apply_changes(rig: &mut Rig, table: &mut Table) {
    for change in rig.settle().unwrap().iter().flat_map(|epoch| epoch.iter()) {
        let row = format!("{:?}", Vec::from_iter(change.row.texts()));
        let copies = table.entry(row).or_default();
        *copies += if change.kind.adds() { 1 } else { -1 };
        assert!(*copies >= 0, "{change:?} retracts a row that was not sent");
    }
    table.retain(|_, copies| *copies != 0);
}

const COLUMNS: &str = "id BIGINT, place BIGINT, v BIGINT";

fn cells(row: &[Option<i64>; 3]) -> Vec<Cell> {
    row.iter().map(|value| value.map_or(Cell::Null, Cell::Int)).collect()
}

/// Batch mode works out each partition once, and whole.
fn in_batch_mode(query: &str, rows: &[[Option<i64>; 3]]) -> Table {
    let (mut rig, mut table) = (Rig::default(), Table::new());
    let input = rig.table("t", COLUMNS, false, 1).unwrap().remove(0);
    input.send(rows.iter().map(|row| (cells(row), 1)));
    input.end();
    rig.run(&format!("SET 'execution.runtime-mode' = 'batch'; {query}")).unwrap();
    apply_changes(&mut rig, &mut table);
    table
}

#[test]
fn over_on_a_large_partition_follows_each_change() {
    let calls = [
        "SUM(v) OVER (ORDER BY place, id ROWS BETWEEN 3 PRECEDING AND 2 FOLLOWING)",
        "MAX(v) OVER (ORDER BY place, id ROWS BETWEEN 5 PRECEDING AND 2 PRECEDING)",
        "MIN(v) OVER (ORDER BY place, id ROWS BETWEEN 1 FOLLOWING AND 4 FOLLOWING)",
        "LAG(v, 2) OVER (ORDER BY place, id), LEAD(v, 3, -1) OVER (ORDER BY place, id)",
        "COUNT(v) OVER (ORDER BY place RANGE BETWEEN 4 PRECEDING AND 1 FOLLOWING)",
        "SUM(v) OVER (ORDER BY place DESC RANGE BETWEEN 6 PRECEDING AND 2 PRECEDING)",
        "SUM(v) OVER (ORDER BY place * 0.5e0 RANGE BETWEEN 2 PRECEDING AND CURRENT ROW)",
        "SUM(v) OVER (ORDER BY place), MAX(v) OVER (ORDER BY place), RANK() OVER (ORDER BY place)",
        "SUM(v) OVER (ORDER BY place RANGE BETWEEN UNBOUNDED PRECEDING AND 3 PRECEDING)",
        "AVG(v) OVER (ORDER BY id ROWS BETWEEN UNBOUNDED PRECEDING AND 2 FOLLOWING)",
        "FIRST_VALUE(v) OVER (ORDER BY id), LAST_VALUE(v) OVER (ORDER BY id)",
        "COUNT(DISTINCT v) OVER (ORDER BY id ROWS BETWEEN UNBOUNDED PRECEDING AND 2 PRECEDING)",
        "ROW_NUMBER() OVER (ORDER BY place, id), LAG(v) OVER (ORDER BY place, id)",
        "DENSE_RANK() OVER (ORDER BY place)",
    ];
    for (seed, calls) in calls.into_iter().enumerate() {
        let query = format!("SELECT id, {calls} FROM t");
        let (mut rig, mut rng) = (Rig::default(), fastrand::Rng::with_seed(seed as u64));
        let input = rig.table("t", COLUMNS, true, 1).unwrap().remove(0);
        rig.run(&query).unwrap();
        let (mut rows, mut table, mut ids) = (Vec::new(), Table::new(), 0..);
        for (insertions, deletions) in
            [(300, 0), (1, 0), (0, 1), (3, 3), (40, 40), (2, 2), (0, 290)]
        {
            let mut changes = Vec::new();
            for _ in 0..deletions {
                changes.push((cells(&rows.remove(rng.usize(..rows.len()))), -1));
            }
            for _ in 0..insertions {
                let mut value = |most: i64| (rng.u8(..20) > 0).then(|| rng.i64(0..most));
                rows.push([ids.next(), value(150), value(1000)]);
                changes.push((cells(&rows[rows.len() - 1]), 1));
            }
            input.send(changes);
            apply_changes(&mut rig, &mut table);
            assert!(table == in_batch_mode(&query, &rows), "{query}: +{insertions} -{deletions}");
        }
    }
}

/// Runs a script in steps of `epochs`, each resuming from the one before, and gives the sorted output.
fn in_steps(folder: &Folder, sql: &str, epochs: u32, steps: usize) -> Vec<String> {
    let mut lines = Vec::new();
    for step in 0..=steps {
        let mut run = command(folder.path());
        run.args(["run", "-q", "--state", "state", "--batch-size", "50", "-e", sql]);
        run.args(["--workers", if step % 2 == 0 { "2" } else { "3" }]);
        if step < steps {
            run.env("PLIMSOLL_MOST_EPOCHS", epochs.to_string());
        }
        let printed = Process::start(&mut run).finish().says(0, &[]).stdout;
        assert!(!printed.is_empty(), "step {step} printed nothing");
        lines.extend(printed.lines().map(str::to_owned));
    }
    lines.sort();
    lines
}

#[test]
fn a_window_of_many_slices_has_the_rows_that_were_in_time_for_it() {
    const SIZE: i64 = 100;
    const DELAY: i64 = 5;
    let (mut rng, mut csv) = (fastrand::Rng::with_seed(1), String::new());
    // By the end of each window and its key: the count, and the greatest value.
    let (mut windows, mut latest) = (BTreeMap::<(i64, u8), (i64, i64)>::new(), i64::MIN + DELAY);
    for row in 0..900 {
        // One row in ten is late for some of its windows, and there is a gap of over half a window.
        let lag = if rng.u8(..10) == 0 { rng.i64(0..60) } else { 0 };
        let second = 1000 + row / 3 + if row > 500 { 70 } else { 0 } - lag;
        let (key, value) = (rng.u8(..3), rng.i64(0..10_000));
        writeln!(csv, "{key},{value},{second}").unwrap();
        for end in (second + 1..=second + SIZE).filter(|end| *end > latest - DELAY) {
            let (count, greatest) = windows.entry((end, key)).or_default();
            (*count, *greatest) = (*count + 1, value.max(*greatest));
        }
        latest = latest.max(second);
    }
    let show = |((end, key), (count, greatest))| format!("+I[{end}, {key}, {count}, {greatest}]");
    let mut wanted: Vec<_> = windows.into_iter().map(show).collect();
    wanted.sort();
    let columns = format!(
        "k INT, v INT, s BIGINT, ts AS TO_TIMESTAMP_LTZ(s, 0),
         WATERMARK FOR ts AS ts - INTERVAL '{DELAY}' SECOND"
    );
    let query = format!(
        "SELECT UNIX_TIMESTAMP(CAST(window_end AS STRING), 'yyyy-MM-dd HH:mm:ss.SSS'), k, COUNT(*), MAX(v)
         FROM HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '1' SECOND, INTERVAL '{SIZE}' SECOND(3))
         GROUP BY k, window_start, window_end"
    );
    let folder = Folder::new().with("t.csv", csv);
    assert_eq!(in_steps(&folder, &(file_table(&columns, "t.csv") + &query), 4, 3), wanted);
}

#[test]
fn a_large_partition_of_over_resumes() {
    let csv: String = (0..400).map(|id| format!("{id}\n")).collect();
    let query = "SELECT id, SUM(id) OVER (ORDER BY id) FROM t";
    let sql = file_table("id INT", "t.csv") + query;
    let mut wanted: Vec<_> =
        (0..400).map(|id| format!("+I[{id}, {}]", id * (id + 1) / 2)).collect();
    wanted.sort();
    assert_eq!(in_steps(&Folder::new().with("t.csv", csv), &sql, 2, 2), wanted);
}

#[test]
fn an_epoch_of_short_records_has_no_more_rows_than_the_memory_limit_allows() {
    let mut numbers = String::new();
    for number in 1_000_000..2_000_000 {
        writeln!(numbers, "{number}").unwrap();
    }
    let folder = Folder::new().with("in", numbers);
    let sql = file_table("n BIGINT", "in") + "SELECT COUNT(*) FROM t";
    let largest_epoch = |flags: &str| {
        let mut counts = vec![0];
        for line in folder.run(flags, &sql).output().lines().filter(|it| it.starts_with('+')) {
            counts.push(line[3..].trim_end_matches(']').parse().unwrap());
        }
        assert_eq!(counts.last(), Some(&1_000_000));
        counts.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap()
    };
    assert!(largest_epoch("--workers 2 --set plimsoll.memory.limit=20gb") > 600_000);
    assert!(largest_epoch("--workers 2 --set plimsoll.memory.limit=400mb") <= 204_800);
}
