//! Checkpoints: every operator, the fixtures of each format, and what can go wrong with a state folder.

#[cfg(unix)]
pub mod cluster;
pub mod crashes;
#[cfg(target_os = "linux")]
mod full_disk;
mod library;
#[cfg(unix)]
mod secret;
mod source;
mod spilling;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use crate::harness::{
    Ended, Folder, Process, SCORES, SPILLED, add_flags, command, eventually, file_sink, file_table,
    stdin_table,
};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/checkpoints");

/// Starts `operators.sql`, which with `epochs` stops at a checkpoint after that many.
fn operators(flags: &str, state: Option<&Path>, epochs: Option<u32>) -> Process {
    let mut run = command(Path::new(FIXTURES));
    add_flags(run.args(["run", "--quiet", "operators.sql"]), flags.split_whitespace());
    run.args(state.iter().flat_map(|state| [Path::new("--state"), state]));
    Process::start(run.envs(epochs.map(|epochs| ("PLIMSOLL_MOST_EPOCHS", epochs.to_string()))))
}

/// The table that a changelog adds up to.
fn table(changelog: &str) -> BTreeMap<&str, usize> {
    let mut table = BTreeMap::<_, usize>::new();
    for line in changelog.lines() {
        let count = table.entry(&line[2..]).or_default();
        *count = count.checked_add_signed(if line.starts_with('+') { 1 } else { -1 }).expect(line);
    }
    table.retain(|_, count| *count > 0);
    table
}

#[track_caller]
fn assert_undisturbed(changelog: &str) {
    static WANTED: std::sync::LazyLock<String> =
        std::sync::LazyLock::new(|| operators("--workers 1", None, None).finish().output());
    let (got, wanted) = (table(changelog), table(&WANTED));
    let queries: BTreeSet<_> = wanted.keys().map(|row| row.split(',').next()).collect();
    assert_eq!(
        queries.len(),
        include_str!("../../checkpoints/operators.sql").matches("INSERT").count()
    );
    let differing: Vec<_> =
        got.keys().chain(wanted.keys()).filter(|row| got.get(*row) != wanted.get(*row)).collect();
    assert!(differing.is_empty(), "{differing:?}");
}

pub fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let of = |path: PathBuf| {
        if path.is_dir() { files(&path) } else { [(path.clone(), fs::read(path).unwrap())].into() }
    };
    paths.flat_map(of).collect()
}

/// A copy, since resuming changes it.
pub fn fixture(name: &str) -> Folder {
    let root = Path::new(FIXTURES).join(name);
    let add = |folder: Folder, (path, bytes): (PathBuf, _)| {
        folder.with(path.strip_prefix(&root).unwrap().to_str().unwrap(), bytes)
    };
    files(&root).into_iter().fold(Folder::new(), add)
}

#[test]
fn every_operator_resumes_on_other_workers() {
    resume_on_other_workers(|_| "");
}

#[test]
fn every_operator_resumes_from_what_it_has_spilled() {
    resume_on_other_workers(|run| if run % 3 == 2 { "" } else { SPILLED });
}

/// `flags` gives further ones for each run.
fn resume_on_other_workers(flags: fn(usize) -> &'static str) {
    let (state, mut changelog) = (Folder::new(), String::new());
    let runs = [(2, 1), (3, 7), (1, 4), (2, 9), (3, 6), (2, 8), (3, 9)]
        .map(|(workers, epochs)| (workers, Some(epochs)));
    for (run, (workers, epochs)) in runs.into_iter().chain([(2, None)]).enumerate() {
        let printed = operators(
            &format!("--workers {workers} --batch-size 7 {}", flags(run)),
            Some(state.path()),
            epochs,
        )
        .finish()
        .output();
        assert!(epochs.is_some() || !printed.is_empty(), "it had finished before");
        changelog += &printed;
    }
    assert_undisturbed(&changelog);
}

#[test]
fn checkpoints_of_each_format_are_restored() {
    for state in ["format-1", "format-2"].map(fixture) {
        let before = fs::read_to_string(state.path().join("printed.txt")).unwrap();
        assert_undisturbed(
            &(before + &operators("--workers 3", Some(state.path()), None).finish().output()),
        );
    }
}

#[test]
#[ignore = "it writes the fixtures of a new format"]
fn write_fixtures() {
    let folder = Path::new(FIXTURES).join("format-new");
    let printed =
        operators("--workers 2 --batch-size 20", Some(&folder), Some(6)).finish().output();
    fs::write(folder.join("printed.txt"), printed).unwrap();
    library::write_fixture(&folder.join("library"));
}

fn copy(path: &str) -> String {
    format!("{}{}INSERT INTO `out` SELECT * FROM t", file_table(SCORES, path), file_sink(SCORES))
}

/// Runs `sql` for one row.
pub fn begin(folder: &Folder, sql: &str) -> Ended {
    let mut run = command(folder.path());
    run.args(["run", "--state", "state", "--batch-size", "1", "-e", sql]);
    Process::start(run.env("PLIMSOLL_MOST_EPOCHS", "1")).finish().says(0, &[])
}

const ALL: [&str; 3] = ["alice,10", "alice,30", "bob,20"];

#[test]
fn a_finished_job_says_so_and_writes_nothing() {
    let (folder, sql) = (
        Folder::with_scores(),
        format!("SET 'execution.checkpointing.dir' = 'file:state';{}", copy("scores.csv")),
    );
    folder.run("", &sql).output();
    let before = files(folder.path());
    folder.run("", &sql).says(0, &["already finished", "state/job-1"]);
    assert_eq!((files(folder.path()), folder.published()), (before, ALL.map(String::from).into()));
}

#[test]
fn the_folder_of_checkpoints_must_be_local() {
    for (folder, cause) in [("hdfs://node/a", "the scheme `hdfs`"), ("file://a/b", "the host `a`")]
    {
        let sql = format!("SET 'execution.checkpointing.dir' = '{folder}';{}", copy("scores.csv"));
        Folder::with_scores().run("", &sql).says(1, &["checkpoints cannot be kept", cause]);
    }
}

#[test]
fn a_refusal_destroys_nothing() {
    let (folder, sql) = (Folder::with_scores(), copy("scores.csv"));
    begin(&folder, &sql);
    begin(&folder, &sql).says(0, &["resuming from checkpoint"]);
    let whole = files(folder.path());
    let refuses = |sql: &str, cause: &str| {
        let before = files(folder.path());
        folder.run("--state state", sql).says(1, &[cause]);
        assert_eq!(files(folder.path()), before, "{cause}");
        whole.iter().for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
    };
    let distinct = sql.replace("SELECT *", "SELECT DISTINCT *");
    refuses(&distinct, "needs rows that the job has already read");
    for (path, bytes) in whole.iter().filter(|(_, bytes)| bytes.starts_with(b"PLIMSOLL")) {
        fs::write(path, &bytes[..bytes.len() - 1]).unwrap();
        refuses(&sql, "does not match its checksum");
        fs::remove_file(path).unwrap();
        refuses(&sql, "is missing");
    }
    fs::write(folder.path().join("scores.csv"), "alice,10\n").unwrap();
    refuses(&sql, "scores.csv: it is shorter than it was");
    fs::write(folder.path().join("other.csv"), "carol,10\nbob,20\nalice,30\n").unwrap();
    refuses(&copy("other.csv"), "other.csv is not the file that was read");
    folder
        .run("--state state", &format!("-- The same.\n{}", sql.replace(" * ", "\n*\n")))
        .says(0, &[]);
    assert_eq!(folder.published(), ALL);
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_leaves_the_last_checkpoint() {
    let (folder, sql) = (Folder::with_scores(), copy("scores.csv"));
    begin(&folder, &sql);
    std::os::unix::fs::symlink("/dev/full", folder.path().join("state/job-1/checkpoint.next"))
        .unwrap();
    folder.run("--state state", &sql).says(1, &["No space left", "last checkpoint is still whole"]);
    folder.run("--state state", &sql).says(0, &[]);
    assert_eq!(folder.published(), ALL);
}

#[test]
fn a_broken_row_is_met_again_until_it_is_mended() {
    let (folder, sql) =
        (Folder::new().with("scores.csv", "alice,10\nbob,x\nalice,30\n"), copy("scores.csv"));
    begin(&folder, &sql);
    (0..2).for_each(|_| _ = folder.run("--state state", &sql).says(1, &["scores.csv, line 2"]));
    let folder = folder.with("scores.csv", "alice,10\nbob,20\nalice,30\n");
    folder.run("--state state", &sql).says(0, &[]);
    assert_eq!(folder.published(), ALL);
}

#[test]
fn an_overwrite_replaces_nothing_before_its_end() {
    let (folder, sql) = (
        Folder::with_scores().with("out/old.csv", "old,1\n"),
        copy("scores.csv").replace("INTO", "OVERWRITE"),
    );
    begin(&folder, &sql);
    assert!(folder.path().join("out/old.csv").exists());
    folder.run("--state state", &sql).says(0, &[]);
    assert_eq!(folder.published(), ALL);
}

#[test]
#[cfg(unix)]
fn a_signal_takes_a_last_checkpoint_and_a_second_job_is_refused() {
    let (folder, sql) = (Folder::new(), stdin_table(SCORES) + "SELECT COUNT(*) FROM t");
    for (signal, changes) in
        [("INT", &["+I[1]"][..]), ("TERM", &["-U[1]", "+U[2]"]), ("INT", &["-U[2]", "+U[3]"])]
    {
        let mut process =
            folder.start("--state state --set execution.checkpointing.interval=1h", &sql);
        process.hear("standard input cannot be read again");
        eventually(|| folder.path().join("state/job-1/committed").exists());
        process.send("alice,1");
        process.expect(changes);
        folder.run("--state state", &sql).says(1, &["another job is using"]);
        process.signal(signal);
        process.wait().says(0, &[]);
    }
}
