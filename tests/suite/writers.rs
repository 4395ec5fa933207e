//! Files that several workers write, and that go on growing across checkpoints.

use std::fs;
use std::path::Path;

use crate::harness::{Folder, eventually, file_table, stdin_table};
use crate::recovery::cluster::hosts;
use crate::recovery::crashes::{DURABLE, next_checkpoint};

const COLUMNS: &str = "n BIGINT, name STRING";
const ROWS: i64 = 60_000;

/// Declares the table `out`. `options` has a comma before each.
fn sink(format: &str, options: &str) -> String {
    let table = file_table(COLUMNS, "out").replacen("TABLE t", "TABLE `out`", 1);
    table.replace("'csv')", &format!("'{format}'{options})"))
}

/// A folder with the file `in.csv`, which is several chunks long.
fn with_input() -> Folder {
    Folder::new()
        .with("in.csv", String::from_iter((0..ROWS).map(|n| format!("{n},{:040}\n", n % 7))))
}

/// The numbers in each visible file of CSV below a folder.
fn numbers_by_file(folder: &Path) -> Vec<Vec<i64>> {
    let mut files = Vec::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            files.extend(numbers_by_file(&path));
        } else if path.file_name().unwrap().to_string_lossy().starts_with("part-") {
            let number = |line: &str| line.split(',').next().unwrap().parse().unwrap();
            files.push(fs::read_to_string(path).unwrap().lines().map(number).collect());
        }
    }
    files.sort();
    files
}

fn copy(flags: &str, sink: &str, query: &str) -> Vec<Vec<i64>> {
    let folder = with_input();
    folder
        .run(flags, &format!("{}{sink}INSERT INTO `out` {query}", file_table(COLUMNS, "in.csv")))
        .output();
    numbers_by_file(&folder.path().join("out"))
}

#[track_caller]
fn assert_has_each_row_once(files: &[Vec<i64>]) {
    let mut all = files.concat();
    all.sort_unstable();
    assert!(all.into_iter().eq(0..ROWS));
}

#[test]
fn each_worker_writes_a_file_in_order_and_the_same_on_every_run() {
    let run = || copy("--workers 3", &sink("csv", ""), "SELECT * FROM t");
    let files = run();
    assert_eq!(files.len(), 3);
    assert!(files.iter().all(|file| file.is_sorted()));
    assert_has_each_row_once(&files);
    assert!(run() == files);
}

#[test]
fn a_result_that_is_ordered_or_small_or_asks_for_it_is_one_file() {
    let ordered = copy("--workers 3", &sink("csv", ""), "SELECT * FROM t ORDER BY n DESC");
    assert!(ordered == [Vec::from_iter((0..ROWS).rev())]);
    let alone = copy("--workers 3", &sink("csv", ", 'sink.parallelism' = '1'"), "SELECT * FROM t");
    assert!(alone == [Vec::from_iter(0..ROWS)]);
    let compacted = sink("csv", ", 'auto-compaction' = 'true'");
    assert!(copy("--workers 3", &compacted, "SELECT * FROM t") == alone);
    let flags = "--workers 3 --set execution.runtime-mode=batch";
    assert_eq!(
        copy(flags, &sink("csv", ""), "SELECT COUNT(*), name FROM t GROUP BY name").len(),
        1
    );
}

#[test]
fn a_partition_has_one_writer() {
    let partitioned = sink("csv", "").replace("WITH", "PARTITIONED BY (name) WITH");
    let files = copy("--workers 3", &partitioned, "SELECT * FROM t");
    assert_eq!(files.len(), 7);
    assert!(files.iter().all(|file| file.is_sorted()));
    assert_has_each_row_once(&files);
}

#[test]
fn the_writers_of_a_cluster_replace_a_table_together() {
    for state in ["", "--state state"] {
        let folder = with_input().with("out/part-old.csv", "-1,old\n");
        let sql = format!(
            "SET 'execution.runtime-mode' = 'batch'; {}{}
             INSERT OVERWRITE `out` SELECT n, MAX(name) FROM t GROUP BY n",
            file_table(COLUMNS, "in.csv"),
            sink("csv", "")
        );
        let processes = hosts::<2>()
            .map(|own| folder.start(&format!("{own} {state} --quiet --workers 2"), &sql));
        processes.into_iter().for_each(|process| _ = process.finish().output());
        let files = numbers_by_file(&folder.path().join("out"));
        assert_eq!(files.len(), 4);
        assert_has_each_row_once(&files);
    }
}

#[test]
fn a_file_outlasts_checkpoints_and_a_crash_publishes_what_they_have_of_it() {
    for format in ["csv", "json", "avro", "parquet"] {
        let (folder, out) = (Folder::new(), sink(format, ""));
        let sql = format!("{}{out}INSERT INTO `out` SELECT * FROM t", stdin_table(COLUMNS));
        let entries = || {
            Vec::from_iter(
                fs::read_dir(folder.path().join("out")).unwrap().map(|it| it.unwrap().path()),
            )
        };
        let committed =
            || fs::read_to_string(folder.path().join("state/job-1/committed")).unwrap_or_default();
        let mut process =
            folder.start("--state state --set execution.checkpointing.interval=10ms", &sql);
        eventually(|| !committed().is_empty());
        for n in 1..=3 {
            let before = committed();
            process.send(&format!("{n},row"));
            eventually(|| ![before.as_str(), ""].contains(&committed().as_str()));
        }
        process.hear("sink.rolling-policy.rollover-interval");
        drop(process);
        let [hidden] = &entries()[..] else { panic!("{:?}", entries()) };
        assert!(hidden.to_string_lossy().ends_with(".inprogress"));
        // What was written after the last checkpoint may be any part of a row.
        fs::write(hidden, [fs::read(hidden).unwrap(), b"4,ro".to_vec()].concat()).unwrap();

        folder.run("--state state", &sql).says(0, &["resuming"]);
        assert_eq!(entries().len(), 1);
        let rows = folder.run("", &(out + "SELECT n FROM `out`")).output();
        assert_eq!(rows, "+I[1]\n+I[2]\n+I[3]\n", "{format}");
    }
}

#[test]
fn a_parquet_file_rolls_before_its_footer_makes_checkpoints_large() {
    let folder = Folder::new();
    let columns = Vec::from_iter((0..100).map(|number| format!("n + {number} AS c{number}")));
    let sql = format!(
        "CREATE TABLE t (n BIGINT) WITH ('connector' = 'datagen', 'rows-per-second' = '200');
         CREATE TABLE `out` WITH ('connector' = 'filesystem', 'path' = 'out', 'format' = 'parquet')
         AS SELECT {} FROM t",
        columns.join(", ")
    );
    let _process = folder.start(DURABLE, &sql);
    eventually(|| {
        let mut entries = fs::read_dir(folder.path().join("out")).into_iter().flatten().flatten();
        entries.any(|entry| entry.file_name().to_string_lossy().starts_with("part-"))
    });
    assert!(fs::metadata(folder.path().join("state/job-1/checkpoint")).unwrap().len() < 100_000);
}

#[test]
fn after_a_crash_no_folder_is_marked_while_its_file_grows() {
    let options = ", 'sink.partition-commit.policy.kind' = 'success-file', 'sink.partition-commit.delay' = '1 ms'";
    // Each row goes to every folder, so none is ever without a growing file.
    let sql = format!(
        "CREATE TABLE t (n BIGINT) WITH ('connector' = 'datagen', 'rows-per-second' = '200');
         {} INSERT INTO `out` SELECT n, name FROM t, UNNEST(SPLIT('0,1,2,3,4,5,6,7', ',')) AS u (name)",
        sink("csv", options).replace("WITH", "PARTITIONED BY (name) WITH")
    );
    let folder = Folder::new();
    for _ in 0..2 {
        let _process = folder.start(&format!("{DURABLE} --workers 4"), &sql);
        (0..3).for_each(|_| next_checkpoint(&folder));
    }
    for name in 0..8 {
        let partition = folder.path().join(format!("out/name={name}"));
        assert!(partition.is_dir() && !partition.join("_SUCCESS").exists(), "{name}");
    }
}

#[test]
fn the_files_of_several_writers_have_each_row_once_through_kills() {
    for format in ["csv", "parquet"] {
        let (folder, out) =
            (Folder::new(), sink(format, ", 'sink.rolling-policy.file-size' = '40kb'"));
        // A row of the source becomes a batch that is large enough to stay on its worker.
        let sql = |rate: u32| {
            format!(
                "CREATE TABLE t (n BIGINT) WITH ('connector' = 'datagen', 'rows-per-second' = '{rate}',
                   'fields.n.kind' = 'sequence', 'fields.n.start' = '0', 'fields.n.end' = '99');
                 CREATE TABLE u (n BIGINT) WITH ('connector' = 'datagen', 'rows-per-second' = '1000000',
                   'fields.n.kind' = 'sequence', 'fields.n.start' = '0', 'fields.n.end' = '5999');
                 {out} INSERT INTO `out`
                 SELECT t.n * 600 + u.n / 10, 'row' FROM t JOIN u ON t.n % 10 = u.n % 10"
            )
        };
        for round in 0..8 {
            let _process =
                folder.start(&format!("{DURABLE} --workers {}", 2 + round % 3), &sql(20));
            (0..3).for_each(|_| next_checkpoint(&folder));
        }
        folder.run("--state state --workers 2", &sql(1000)).says(0, &["resuming"]);
        let count = "SELECT COUNT(*), COUNT(DISTINCT n), MAX(n) FROM `out`";
        let counted = folder.run("--set execution.runtime-mode=batch", &(out + count)).output();
        assert_eq!(counted, "+I[60000, 60000, 59999]\n", "{format}");
    }
}
