//! Parquet files. `tests/interop/write_samples.py` makes those in `tests/samples` with pyarrow.

use std::fs;
use std::sync::Arc;

use arrow_array::{ArrayRef, Date32Array, Int64Array, RecordBatch, StringArray};
use parquet::arrow::ArrowWriter;

use crate::harness::{Ended, Folder, Process, command, file_table};

const INT96: &[u8] = include_bytes!("../../samples/int96.parquet");

/// The column `n` with 1, 2 and 0x5a5a5a5a, in one plain page that has a checksum.
const CHECKSUMS: &[u8] = include_bytes!("../../samples/checksums.parquet");

fn table(columns: &str, options: &str) -> String {
    file_table(columns, "data").replace("'csv'", &format!("'parquet' {options}"))
}

fn read(file: &[u8], columns: &str, query: &str) -> Ended {
    Folder::new().with("data", file).run("", &(table(columns, "") + query))
}

#[test]
fn int96_keeps_every_year_and_nanosecond_at_any_depth() {
    let columns = "ts TIMESTAMP(6), fine TIMESTAMP(9), list ARRAY<TIMESTAMP(0)>,
        nested ROW<ts TIMESTAMP_LTZ(0)>, by_name MAP<STRING, TIMESTAMP(0)>";
    let expected = "+I[9999-12-31 23:59:59.999999, 1969-12-31 23:59:59.999999999, \
        [0001-01-01 00:00:00, NULL], (0001-01-01 00:00:00), {k=9999-12-31 23:59:59}]\n\
        +I[NULL, NULL, NULL, NULL, NULL]\n";
    assert_eq!(read(INT96, columns, "SELECT * FROM t").output(), expected);
    read(INT96, "ts BYTES", "SELECT * FROM t").says(1, &["column `ts` is BYTES", "Timestamp"]);
    read(INT96, "twelve TIMESTAMP(3)", "SELECT * FROM t").says(1, &["column `twelve`"]);
}

#[test]
fn a_page_that_does_not_match_its_checksum_is_an_error() {
    let query = "SELECT * FROM t";
    assert_eq!(read(CHECKSUMS, "n INT", query).output(), "+I[1]\n+I[2]\n+I[1515870810]\n");
    let mut damaged = CHECKSUMS.to_vec();
    damaged[CHECKSUMS.windows(4).position(|bytes| bytes == [0x5a; 4]).unwrap()] ^= 1;
    assert_eq!(read(&damaged, "n INT", query).says(1, &["checksum"]).stdout, "");
}

#[test]
fn rows_are_not_lost_to_a_count_of_zero() {
    // In the footer, a count of three is a field of type i64 and its zigzag value. It stands there
    // for the file, for the column, and for the row group.
    let is_count = |&at: &usize| CHECKSUMS[at - 1..=at] == [0x16, 6];
    let counts = Vec::from_iter((1..CHECKSUMS.len()).filter(is_count));
    let [of_file, _, of_row_group] = counts[..] else { panic!("{counts:?}") };
    let mut file = CHECKSUMS.to_vec();
    file[of_file] = 0;
    assert_eq!(read(&file, "n INT", "SELECT n FROM t WHERE n < 9").output(), "+I[1]\n+I[2]\n");
    assert_eq!(read(&file, "n INT", "SELECT 7 FROM t").output(), "+I[7]\n".repeat(3));
    file[of_row_group] = 0;
    read(&file, "n INT", "SELECT n FROM t").says(1, &["counts 0 rows, but its pages hold 3"]);
}

/// One file, with three row groups of 20,000 rows each.
fn three_row_groups() -> Folder {
    let folder = Folder::new();
    fs::create_dir(folder.path().join("data")).unwrap();
    let group = |first: i64| {
        let numbers = first..first + 20_000;
        let names = StringArray::from_iter_values(numbers.clone().map(|n| format!("name {n:05}")));
        let days = Date32Array::from_iter_values(numbers.clone().map(|n| n as i32));
        let columns: [(_, ArrayRef); 3] = [
            ("n", Arc::new(Int64Array::from_iter_values(numbers))),
            ("name", Arc::new(names)),
            ("d", Arc::new(days)),
        ];
        RecordBatch::try_from_iter(columns).unwrap()
    };
    let file = fs::File::create(folder.path().join("data/all.parquet")).unwrap();
    let mut writer = ArrowWriter::try_new(file, group(0).schema(), None).unwrap();
    for first in [0, 20_000, 40_000] {
        writer.write(&group(first)).unwrap();
        writer.flush().unwrap();
    }
    writer.close().unwrap();
    folder
}

const GROUPED: &str = "n BIGINT, name STRING, d DATE";

#[test]
fn row_groups_that_a_filter_excludes_are_not_read() {
    let folder = three_row_groups();
    for (condition, found, read) in [
        ("n = 20000", 1, "20000"),
        ("n >= 19999 AND 20001 > n", 2, "40000"),
        ("name > 'name 59990'", 9, "20000"),
        ("d BETWEEN DATE '1970-01-01' AND DATE '1970-01-10'", 10, "20000"),
        ("n < -1", 0, "0"),
        ("n = 1 OR n = 40001", 2, "60000"),
    ] {
        let query = format!("SELECT name FROM t WHERE {condition}");
        assert_eq!(folder.run("", &(table(GROUPED, "") + &query)).output().lines().count(), found);
        let analysis =
            folder.run("", &format!("{}EXPLAIN ANALYZE {query}", table(GROUPED, ""))).output();
        let scan = analysis.lines().find(|line| line.contains("Scan")).unwrap();
        assert!(scan.contains(&format!("out {read},")), "{condition}: {analysis}");
    }
    // A second reader of the table needs the other rows.
    let both = "SELECT COUNT(*) FROM (SELECT n FROM t WHERE n = 5 UNION ALL SELECT n FROM t)";
    assert!(folder.run("", &(table(GROUPED, "") + both)).output().ends_with("[60001]\n"));
}

#[test]
fn rows_keep_their_order_on_several_workers_and_across_restarts() {
    let (folder, mut printed) = (three_row_groups(), String::new());
    let sql = table(GROUPED, "") + "SELECT n, name FROM t WHERE n >= 20000";
    for epochs in ["1", "3", "2", "1000"] {
        let mut run = command(folder.path());
        run.args([
            "run",
            "-q",
            "--workers",
            "3",
            "--state",
            "state",
            "--batch-size",
            "7000",
            "-e",
            &sql,
        ]);
        printed += &Process::start(run.env("PLIMSOLL_MOST_EPOCHS", epochs)).finish().output();
    }
    assert!(printed == String::from_iter((20_000..60_000).map(|n| format!("+I[{n}, name {n}]\n"))));
}

#[test]
fn every_codec_is_written_and_read() {
    for codec in ["UNCOMPRESSED", "SNAPPY", "GZIP", "ZSTD", "BROTLI", "LZ4", "LZ4_RAW"] {
        let folder = Folder::new();
        let sql = table("s STRING", &format!(", 'parquet.compression' = '{codec}'"))
            + "INSERT INTO t SELECT REPEAT('ab', 50000); SELECT CHAR_LENGTH(s) FROM t";
        assert_eq!(folder.run("", &sql).output(), "+I[100000]\n");
        let file = fs::read_dir(folder.path().join("data")).unwrap().next().unwrap().unwrap();
        assert_eq!(file.metadata().unwrap().len() > 100_000, codec == "UNCOMPRESSED", "{codec}");
    }
}

#[test]
#[cfg(unix)]
fn without_utc_timezone_the_file_holds_instants_of_the_machines_clock() {
    let folder = Folder::new();
    let in_tokyo = |options: &str, statement: &str| {
        let sql = table("ts TIMESTAMP(0), list ARRAY<TIMESTAMP(0)>", options) + statement;
        let mut command = command(folder.path());
        Process::start(command.env("TZ", "Asia/Tokyo").args(["run", "-e", &sql])).finish().output()
    };
    let (local, noon) = (", 'parquet.utc-timezone' = 'false'", "TIMESTAMP '2024-05-01 12:00:00'");
    in_tokyo(local, &format!("INSERT INTO t SELECT {noon}, ARRAY[{noon}]"));
    for (options, hour) in [(local, "12"), (", 'parquet.utc-timezone' = 'true'", "03"), ("", "03")]
    {
        let expected = format!("+I[2024-05-01 {hour}:00:00, [2024-05-01 {hour}:00:00]]\n");
        assert_eq!(in_tokyo(options, "SELECT * FROM t"), expected);
    }
}

#[test]
fn the_unit_of_timestamps_counts_together_with_int64() {
    let (int64, millis) = (
        ", 'parquet.write.int64.timestamp' = 'true'",
        ", 'parquet.timestamp.time.unit' = 'millis'",
    );
    for (options, fraction) in
        [(millis, "123456789"), (int64, "123456000"), (&format!("{int64}{millis}"), "123000000")]
    {
        let sql = table("r ROW<ts TIMESTAMP(9)>", options)
            + "INSERT INTO t SELECT ROW(TIMESTAMP '1960-05-01 12:00:00.123456789'); SELECT * FROM t";
        let expected = format!("+I[(1960-05-01 12:00:00.{fraction})]\n");
        assert_eq!(Folder::new().run("", &sql).output(), expected);
    }
}

#[test]
fn an_option_that_would_change_the_file_and_cannot_is_refused_by_name() {
    let insert = |key: &str, value: &str| {
        let table = table("ts TIMESTAMP(3)", &format!(", '{key}' = '{value}'"));
        Folder::new().run("", &(table + "INSERT INTO t SELECT TIMESTAMP '2024-05-01 12:00:00'"))
    };
    for key in
        ["parquet.write.int64.timestamp", "parquet.encryption.footer.key", "parquet.utc-zone"]
    {
        insert(key, "false").says(1, &[key, "not supported"]);
    }
    for key in ["parquet.block.size", "parquet.bloom.filter.expected.ndv#ts"] {
        insert(key, "1000").says(0, &[key, "has no effect"]);
    }
}
