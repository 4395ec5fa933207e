//! Runs the results recorded from Flink, in `tests/conformance`: a test for each folder and mode.

use std::fs;
use std::path::{Path, PathBuf};

use crate::slt;

const CORPUS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/conformance");

macro_rules! folders {
    ($($folder:ident),*) => {
        const FOLDERS: &[&str] = &[$(stringify!($folder)),*];

        $(mod $folder {
            #[test]
            fn plain() {
                super::check(stringify!($folder), &[]);
            }

            #[test]
            fn resumed_from_a_checkpoint() {
                super::check(stringify!($folder), crate::slt::RESUMED);
            }

            #[test]
            fn with_all_state_spilled() {
                let flags = [crate::harness::SPILLED, "--workers", "2", "--batch-size", "2"];
                super::check(stringify!($folder), &flags);
            }

            #[test]
            fn three_workers_and_small_batches() {
                super::check(stringify!($folder), &["--workers", "3", "--batch-size", "2"]);
            }
        })*
    };
}

folders! {
    basics, ddl, faults, functions, patterns, relational, scenarios, temporal, types, watermarks, windows
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|e| e.unwrap().path()).collect();
    paths.sort();
    paths
}

fn files(folder: &Path) -> Vec<PathBuf> {
    entries(folder).into_iter().filter(|path| path.extension() == Some("slt".as_ref())).collect()
}

fn check(folder: &str, flags: &[&str]) {
    let files = files(&Path::new(CORPUS).join(folder));
    let failures: Vec<_> = files.iter().flat_map(|file| slt::failures(file, flags)).collect();
    assert!(failures.is_empty(), "{} failed:\n{}", failures.len(), failures.join("\n"));
}

#[test]
fn every_folder_is_run() {
    let mut folders = entries(Path::new(CORPUS));
    folders.retain(|path| path.is_dir() && !files(path).is_empty());
    let names: Vec<_> = folders.iter().map(|path| path.file_name().unwrap()).collect();
    assert_eq!(names, FOLDERS);
}
