//! When the files of a sink become visible, and that no failure loses or doubles their rows.

use std::fs;
use std::path::PathBuf;

use crate::harness::{
    Folder, Process, SCORES, command, eventually, file_sink, file_table, stdin_table,
};

const ALL: [&str; 3] = ["alice,10", "alice,30", "bob,20"];

/// Copies `t` to the folder `out`. `options` has a comma before each.
fn copy(source: &str, options: &str) -> String {
    let sink = file_sink(SCORES).replace("'csv')", &format!("'csv'{options})"));
    format!("{source}{sink}INSERT INTO `out` SELECT * FROM t")
}

fn files(folder: &Folder) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder.path().join("out")).into_iter().flatten();
    entries.map(|entry| entry.unwrap().path()).collect()
}

/// Runs `sql` up to a checkpoint after its first row.
fn begin(folder: &Folder, sql: &str) {
    let mut run = command(folder.path());
    run.args(["run", "--state", "state", "--batch-size", "1", "-e", sql]);
    Process::start(run.env("PLIMSOLL_MOST_EPOCHS", "1")).finish().says(0, &[]);
}

#[test]
fn a_file_that_the_checkpoint_has_yet_to_publish_must_be_there() {
    let (folder, sql) = (Folder::with_scores(), copy(&file_table(SCORES, "scores.csv"), ""));
    begin(&folder, &sql);
    // This is what a crash between the checkpoint and the renaming leaves.
    let visible = files(&folder).pop().unwrap();
    let name = format!(".{}.inprogress", visible.file_name().unwrap().display());
    let (hidden, aside) = (visible.with_file_name(&name), folder.path().join("aside"));
    fs::rename(&visible, &hidden).unwrap();
    fs::remove_file(folder.path().join("state/job-1/committed")).unwrap();

    folder.run("--state state", &sql.replace("'out'", "'other'")).says(1, &[&name, "is missing"]);
    assert!(!folder.path().join("other").exists());
    fs::rename(&hidden, &aside).unwrap();
    folder.run("--state state", &sql).says(1, &[&name, "is missing"]);
    // The crash may as well have come after the renaming.
    fs::rename(&aside, &visible).unwrap();
    folder.run("--state state", &sql).says(0, &[]);
    assert_eq!(folder.published(), ALL);
}

#[test]
fn an_overwrite_does_not_resume_in_another_folder() {
    let folder = Folder::with_scores().with("other/old.csv", "old,1\n");
    let sql = copy(&file_table(SCORES, "scores.csv"), "").replace("INTO", "OVERWRITE");
    begin(&folder, &sql);
    folder.run("--state state", &sql.replace("'out'", "'other'")).says(1, &["is missing"]);
    folder.run("--state state", &sql).says(0, &[]);
    assert_eq!(folder.published(), ALL);
}

#[test]
fn a_bounded_job_that_fails_can_be_run_again_without_doubling_rows() {
    let sql = copy(&file_table(SCORES, "scores.csv"), ", 'sink.rolling-policy.file-size' = '1b'");
    let folder = Folder::new().with("scores.csv", "alice,10\nbob,20\nalice,x\n");
    folder.run("--batch-size 1", &sql).says(1, &["line 3"]);
    let folder = folder.with("scores.csv", "alice,10\nbob,20\nalice,30\n");
    folder.run("--batch-size 1", &sql).output();
    assert_eq!((folder.published(), files(&folder).len()), (ALL.map(String::from).into(), 3));
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_neither_loses_nor_doubles_rows() {
    let mut rows: Vec<_> = (0..20_000).map(|n| format!("row,{n}")).collect();
    let sql = copy(&file_table(SCORES, "scores.csv"), "");
    let input = rows.join("\n");
    rows.sort();
    for flags in ["", "--state state --set execution.checkpointing.interval=1h"] {
        let folder = Folder::new().with("scores.csv", &input);
        let flags = format!("{flags} --batch-size 500");
        // With the signal ignored, a write beyond the limit fails as it does on a full disk.
        let script = format!("trap '' XFSZ; ulimit -f 100; exec \"$0\" run {flags} -e \"$1\"");
        let mut shell = std::process::Command::new("sh");
        shell.current_dir(folder.path()).args([
            "-c",
            &script,
            env!("CARGO_BIN_EXE_plimsoll"),
            &sql,
        ]);
        assert_eq!(shell.output().unwrap().status.code(), Some(1));
        folder.run(&flags, &sql).says(0, &[]);
        assert!(folder.published() == rows, "{flags}");
    }
}

#[test]
fn compaction_makes_one_file_of_the_small_ones_up_to_its_size() {
    let rows: String = (1000..2000).map(|n| format!("row__,{n}\n")).collect();
    let small = ", 'sink.rolling-policy.file-size' = '1100b'";
    let compacted =
        |size| format!("{small}, 'auto-compaction' = 'true', 'compaction.file-size' = '{size}'");
    let unused = format!("{small}, 'compaction.file-size' = '1mb'");
    for (options, count) in
        [(unused, 10), (compacted("5500b"), 2), (compacted("1mb"), 1), (compacted("1b"), 10)]
    {
        for flags in ["", "--state state"] {
            let folder = Folder::new().with("in.csv", &rows);
            folder.run(flags, &copy(&file_table(SCORES, "in.csv"), &options)).output();
            assert_eq!(
                (files(&folder).len(), folder.published().len()),
                (count, 1000),
                "{options}"
            );
        }
    }
}

#[test]
fn under_compaction_only_a_checkpoint_ends_a_small_file() {
    let options =
        ", 'auto-compaction' = 'true', 'sink.rolling-policy.inactivity-interval' = '1 ms'";
    let folder = Folder::new();
    let flags = "--state state --set execution.checkpointing.interval=1h";
    let mut process = folder.start(flags, &copy(&stdin_table(SCORES), options));
    eventually(|| folder.path().join("state/job-1/committed").exists());
    for row in ALL {
        process.send(row);
        process.expect_silence();
    }
    process.finish().says(0, &[]);
    assert_eq!((folder.published(), files(&folder).len()), (ALL.map(String::from).into(), 1));
}

#[test]
fn a_checkpoint_marks_a_folder_as_complete_with_its_rolled_file() {
    let options = ", 'sink.partition-commit.policy.kind' = 'success-file',
        'sink.rolling-policy.rollover-interval' = '50 ms'";
    let folder = Folder::new();
    let flags = "--state state --set execution.checkpointing.interval=10ms";
    let mut process = folder.start(flags, &copy(&stdin_table(SCORES), options));
    process.send("alice,10");
    let mark = folder.path().join("out/_SUCCESS");
    eventually(|| mark.exists());
    fs::remove_file(mark).unwrap();
    assert_eq!(folder.published(), ["alice,10"]);
}
