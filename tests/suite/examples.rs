//! Each `NAME.sql` in `queries/` that has a `NAME.out` prints that, run from the repository's root.

use std::fs;
use std::path::{Path, PathBuf};

use crate::harness::{Process, command};

fn expected_outputs(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let all =
        paths.flat_map(|path| if path.is_dir() { expected_outputs(&path) } else { vec![path] });
    all.filter(|path| path.extension().is_some_and(|it| it == "out")).collect()
}

#[test]
fn every_example_prints_its_output() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let outputs = expected_outputs(&root.join("queries"));
    assert!(outputs.iter().any(|path| path.ends_with("first/sales_per_minute.out")));
    for output in outputs {
        let script = output.with_extension("sql");
        let ended = Process::start(command(root).args(["run", "--workers", "1"]).arg(&script));
        let (printed, expected) =
            (ended.finish().says(0, &[]), fs::read_to_string(output).unwrap());
        assert_eq!(printed.stdout, expected, "{}", script.display());
    }
}

#[test]
fn the_last_minute_of_the_shop_closes_while_its_input_is_open() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut process =
        Process::start(command(root).args(["run", "queries/silence/closing_time.sql"]));
    process.send("19.99,2025-01-31 17:59:57");
    process.expect(&["+I[2025-01-31 17:59:00.000, 19.99]"]);
}
