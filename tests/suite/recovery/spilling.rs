//! State that is larger than memory, and the segments in which it and checkpoints lie.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use plimsoll::internals::{Cell, Input, Rig};

use super::{assert_undisturbed, begin, files, fixture, operators};
use crate::harness::{Folder, Process, SPILLED, command, eventually, file_table, sorted};

/// The table `t`, of 60,000 rows of 4,000 bytes each. `k` goes through 40,000 values, and then begins again.
const WIDE_ROWS: &str = "
    CREATE TABLE source (n BIGINT) WITH ('connector' = 'datagen', 'rows-per-second' = '100000000',
      'fields.n.kind' = 'sequence', 'fields.n.start' = '0', 'fields.n.end' = '59999');
    CREATE VIEW t AS SELECT n, n % 40000 AS k, REPEAT(LPAD(CAST(n % 40000 AS STRING), 8, '0'), 500) AS s FROM source;";

const SMALL_LIMIT: &str = "--quiet --workers 2 --batch-size 500 --set plimsoll.memory.limit=150mb";

#[test]
#[cfg(target_os = "linux")]
fn state_beyond_the_limit_goes_to_disk_and_is_cleaned_up() {
    let (folder, temporary) = (Folder::new(), Folder::new());
    let run = |rows: &str, temporary: &std::path::Path| {
        let sql = format!("{WIDE_ROWS} SELECT COUNT(*), SUM(CHAR_LENGTH(s)) FROM ({rows})");
        let mut run = command(folder.path());
        run.arg("run").args(SMALL_LIMIT.split(' ')).args(["-e", &sql]).env("TMPDIR", temporary);
        Process::start(&mut run).finish()
    };
    let joined = "SELECT b.s FROM t AS a LEFT JOIN t AS b ON a.k = b.k AND a.s = b.s";
    for (rows, count) in [("SELECT DISTINCT s FROM t", 40_000), (joined, 100_000)] {
        let printed = run(rows, temporary.path()).output();
        assert_eq!(printed.lines().last(), Some(&format!("+U[{count}, {}]", count * 4000)[..]));
        assert!(files(temporary.path()).is_empty());
    }
    let nowhere = temporary.path().join("nowhere");
    run(joined, &nowhere).says(1, &["the Join", "cannot write state to", "nowhere", "TMPDIR"]);
}

#[test]
#[cfg(target_os = "linux")]
fn state_that_cannot_be_spilled_stops_the_job_and_leaves_the_checkpoint() {
    let sql = "CREATE TABLE t (s STRING) WITH ('connector' = 'datagen', 'fields.s.length' = '4000', 'rows-per-second' = '1000000');
               CREATE TABLE nowhere (n BIGINT) WITH ('connector' = 'blackhole');
               INSERT INTO nowhere SELECT COUNT(DISTINCT s) FROM t";
    let folder = Folder::new();
    folder
        .run("--state state --set plimsoll.memory.limit=150mb", sql)
        .says(1, &["limit of 150 MB", "the GroupAggregate on line 3"]);
    begin(&folder, sql).says(0, &["resuming"]);
}

/// Each operator here spills far more keys than it reads back at once.
#[test]
fn what_is_read_back_in_pieces_gives_the_results_of_memory() {
    let table = "CREATE TABLE t (n BIGINT, k AS n * 7 % 9000, ts AS TO_TIMESTAMP_LTZ(n, 3),
          WATERMARK FOR ts AS ts - INTERVAL '9' SECOND)
        WITH ('connector' = 'filesystem', 'path' = 't.csv', 'format' = 'csv');";
    let windows =
        |function: &str, lengths: &str| format!("{function}(TABLE t, DESCRIPTOR(ts), {lengths})");
    let tumble = windows("TUMBLE", "INTERVAL '8' SECOND");
    let by_window = "GROUP BY k, window_start, window_end";
    let folder =
        Folder::new().with("t.csv", String::from_iter((0..20_000).map(|n| format!("{n}\n"))));
    for query in [
        format!("SELECT k, FIRST_VALUE(n) FROM {} {by_window}", windows("TUMBLE", "INTERVAL '15' SECOND")),
        format!("SELECT k, SUM(n) FROM {} {by_window}", windows("HOP", "INTERVAL '4' SECOND, INTERVAL '12' SECOND")),
        format!(
            "SELECT a.n, b.n FROM (SELECT * FROM {tumble}) a LEFT JOIN (SELECT * FROM {tumble}) b
             ON a.k = b.k + 1 AND a.window_start = b.window_start AND a.window_end = b.window_end"
        ),
        "SELECT k, SUM(n) FROM t GROUP BY k, SESSION(ts, INTERVAL '10' SECOND)".to_owned(),
        "SELECT n, LEAD(n) OVER (PARTITION BY k ORDER BY ts) FROM t".to_owned(),
        "SELECT n, SUM(n) OVER (PARTITION BY k ORDER BY ts RANGE INTERVAL '1' SECOND PRECEDING) FROM t".to_owned(),
        "SELECT a.n, b.n FROM t a LEFT JOIN t b ON a.k = b.k AND b.ts BETWEEN a.ts + INTERVAL '1' SECOND AND a.ts + INTERVAL '10' SECOND"
            .to_owned(),
        "SELECT * FROM t MATCH_RECOGNIZE (PARTITION BY k ORDER BY ts MEASURES A.n AS a, B.n AS b
           PATTERN (A B) WITHIN INTERVAL '10' SECOND DEFINE B AS n % 3 = 0)".to_owned(),
        "SET 'execution.runtime-mode' = 'batch'; SELECT k, SUM(n) FROM t GROUP BY k ORDER BY 2 DESC, 1".to_owned(),
    ] {
        let run = |flags: &str| folder.run(&format!("-q --workers 1 --batch-size 3000 {flags}"), &format!("{table} {query}")).output();
        let (in_memory, spilled) = (run(""), run(SPILLED));
        assert!(in_memory.lines().count() > 2000, "{query}");
        assert!(sorted(&spilled) == sorted(&in_memory), "{query}");
        assert!(!query.contains("batch") || spilled == in_memory);
    }
}

/// The size of each segment.
fn segments(state: &Folder) -> BTreeMap<PathBuf, u64> {
    let entries = fs::read_dir(state.path().join("job-1")).unwrap().flatten();
    let entries =
        entries.filter(|entry| entry.file_name().to_string_lossy().starts_with("segment-"));
    entries.filter_map(|entry| Some((entry.path(), entry.metadata().ok()?.len()))).collect()
}

/// Runs `query` on the table `t`, which is fed by hand, with a checkpoint as often as it can.
fn start(state: &Folder, settings: &str, query: &str) -> (Rig, Input) {
    let mut rig = Rig::default();
    rig.session.set_state_folder(state.path());
    let input = rig.table("t", "k BIGINT, v BIGINT", true, 1).unwrap().remove(0);
    let often = "SET 'execution.checkpointing.interval' = '1 ms'";
    rig.run(&format!("{often}; {settings} {query}")).unwrap();
    (rig, input)
}

/// Sends a change of each key, and waits for the checkpoint that has them.
fn send(rig: &mut Rig, input: &Input, state: &Folder, keys: std::ops::Range<i64>, weight: i64) {
    let committed = || fs::read_to_string(state.path().join("job-1/committed")).unwrap_or_default();
    input.send(keys.map(|key| (vec![Cell::Int(key), Cell::Int(key % 7)], weight)));
    // The first checkpoint to be committed may have been taken before.
    for _ in 0..2 {
        let before = committed();
        eventually(|| {
            input.send(
                [-1, -1]
                    .into_iter()
                    .zip([1, -1])
                    .map(|(key, weight)| (vec![Cell::Int(key); 2], weight)),
            );
            rig.settle().unwrap();
            ![&before[..], ""].contains(&&committed()[..])
        });
    }
}

const STATEFUL: [&str; 2] = [
    "SELECT k, SUM(v) FROM t GROUP BY k",
    "SELECT a.k, b.v FROM t AS a LEFT JOIN t AS b ON a.k = b.k",
];

fn size(state: &Folder) -> u64 {
    segments(state).values().sum()
}

#[test]
fn a_checkpoint_writes_what_has_changed_and_retracted_state_leaves_the_disk() {
    for query in STATEFUL {
        let state = Folder::new();
        let (mut rig, input) = start(&state, "", query);
        send(&mut rig, &input, &state, 0..20_000, 1);
        let before = segments(&state);
        let whole: u64 = before.values().sum();
        send(&mut rig, &input, &state, 20_000..20_200, 1);
        let new = segments(&state).into_iter().filter(|(path, _)| !before.contains_key(path));
        let written: u64 = new.map(|(_, bytes)| bytes).sum();
        assert!(written > 0 && written < whole / 20, "{query}: {written} of {whole} bytes");

        send(&mut rig, &input, &state, 0..20_000, -1);
        eventually(|| {
            send(&mut rig, &input, &state, 0..0, 1);
            size(&state) < whole / 20
        });
    }
}

#[test]
fn expired_state_leaves_the_disk() {
    let inner = "SELECT a.k, b.v FROM t AS a JOIN t AS b ON a.k = b.k";
    for query in STATEFUL.into_iter().chain([inner]) {
        let state = Folder::new();
        let (mut rig, input) = start(&state, "SET 'table.exec.state.ttl' = '1 s';", query);
        send(&mut rig, &input, &state, 0..10_000, 1);
        let whole = size(&state);
        rig.set_clock(5000);
        eventually(|| {
            send(&mut rig, &input, &state, 0..0, 1);
            size(&state) < whole / 20
        });
    }
}

#[test]
fn a_segment_that_is_damaged_or_missing_is_named_and_nothing_is_lost() {
    let folder = Folder::new().with("t.csv", "a\nb\na\n");
    let sql = file_table("name STRING", "t.csv") + "SELECT name, COUNT(*) FROM t GROUP BY name";
    begin(&folder, &sql);
    let whole = files(folder.path());
    let is_segment = |path: &&PathBuf| path.to_string_lossy().contains("segment-");
    let path = whole.keys().find(is_segment).unwrap();
    let name = path.file_name().unwrap().to_str().unwrap();
    let flipped = |at: usize| {
        let mut bytes = whole[path].clone();
        bytes[at] ^= 1;
        Some(bytes)
    };
    for (bytes, cause) in [
        (None, "is missing"),
        (Some(whole[path][1..].to_vec()), "does not have the length"),
        (flipped(20), "does not match its checksum"),
        (flipped(whole[path].len() - 5), "does not match its checksum"),
    ] {
        bytes.map_or_else(|| fs::remove_file(path), |bytes| fs::write(path, bytes)).unwrap();
        let before = files(folder.path());
        folder.run("--state state", &sql).says(1, &["the GroupAggregate", name, cause]);
        assert_eq!(files(folder.path()), before, "{cause}");
    }
    fs::write(path, &whole[path]).unwrap();
    let printed = folder.run("--state state", &sql).says(0, &["resuming"]).stdout;
    assert!(printed.contains("+U[a, 2]"), "{printed}");
    assert!(!files(folder.path()).keys().any(|path| is_segment(&path)));
}

#[test]
fn a_folder_of_format_1_stays_whole_until_it_has_been_migrated() {
    let state = fixture("format-1");
    let (original, mut random) = (files(state.path()), fastrand::Rng::with_seed(1));
    let mut printed = fs::read_to_string(state.path().join("printed.txt")).unwrap();
    let manifest = state.path().join("job-1/checkpoint");
    for round in 0.. {
        let process = operators("--workers 3 --batch-size 5", Some(state.path()), Some(1));
        // The kill comes as the first segments are written, and later with each round.
        eventually(|| {
            !segments(&state).is_empty() || fs::read(&manifest).unwrap() != original[&manifest]
        });
        std::thread::sleep(Duration::from_micros(random.u64(..=round * round * 500)));
        process.signal("KILL");
        let stdout = process.wait().stdout;
        if fs::read(&manifest).unwrap() != original[&manifest] {
            printed += &stdout;
            break;
        }
        assert!(original.iter().all(|(path, bytes)| fs::read(path).unwrap() == *bytes));
        segments(&state).keys().for_each(|path| fs::remove_file(path).unwrap());
    }
    assert_undisturbed(
        &(printed + &operators("--workers 2", Some(state.path()), None).finish().output()),
    );
}
