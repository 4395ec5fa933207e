//! Reading and writing folders.

use std::fs;

use super::*;

fn table(path: &Path) -> Table {
    Table::new(&[("s", STRING), ("n", Int)], &[("format", "csv")]).at(path)
}

fn row(s: &str, n: i64) -> Vec<Value> {
    vec![s.into(), n.into()]
}

fn names(folder: &Path) -> Vec<String> {
    let names =
        fs::read_dir(folder).unwrap().map(|x| x.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<_> = names.collect();
    names.sort();
    names
}

#[test]
fn a_folder_is_read_in_order_without_hidden_names() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("b")).unwrap();
    for (name, text) in
        [("c", "c,3\n"), ("b/x", "n,s\n2,b\n"), ("a", "a,1"), ("_x", "?"), (".x", "?")]
    {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let table =
        table(folder.path()).with_metadata("file.name", STRING).with_metadata("file.size", Int);
    assert_eq!(table.read(), "1+[a, 1, a, 3] | 2+[b, 2, x, 8] | 1+[c, 3, c, 4]");
    assert_eq!(table.read_columns(&[1, 3], None), "1+[1, 3] | 2+[2, 8] | 1+[3, 4]");
    let uri = format!("file://{}", folder.path().display());
    let some = table.with(&[("path", &uri), ("source.path.regex-pattern", ".*/[ac]")]);
    assert_eq!(some.read_columns(&[], None), "1+[] | 1+[]");
    assert_mentions(
        &table.at(&folder.path().join("cc")).read(),
        &["cannot read", "did you mean `c`"],
    );
}

#[test]
fn a_large_file_keeps_its_lines_and_can_be_peeked_at() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let record =
        |n| if n % 40_000 == 7 { format!("\"a\nb\",{n}\n") } else { format!("some text,{n}\n") };
    fs::write(&file, (0..100_000).map(record).collect::<String>() + "z,end\n").unwrap();
    let table = table(file.path());
    let all = table.read_columns(&[1], None);
    assert_mentions(&all, &["100003+[99999] 100004!"]);
    assert_eq!(table.read_columns(&[1], Some(999)), all);
    let mut partition = table.open(&[1]).unwrap().remove(0);
    let mut transcript = Transcript::default();
    transcript.add(partition.peek().unwrap().unwrap());
    transcript.add(partition.next_chunk(Some(2)).unwrap().unwrap());
    assert_eq!(transcript.finish(), "1+[0] 2+[0] 3+[1]");
}

#[test]
fn values_are_written_as_flink_writes_them_and_read_back() {
    use DataType::*;
    let columns = [
        ("s", STRING, Value::text("a,\"b\"\n\u{1}")),
        ("n", Int, Value::Null),
        ("b", Boolean, Value::Bool(true)),
        ("d", Decimal(6, 2), Value::Decimal(10_000)),
        ("f", Double, Value::Float(f64::NAN)),
        ("t", TimestampLtz(3), Value::Timestamp(100_000_000)),
        ("y", DataType::BYTES, Value::Bytes([1, 255].into())),
        ("a", DataType::array(Int), Value::List([Value::Int(1), Value::Null].into())),
    ];
    let json = r#"{"s":"a,\"b\"\n\u0001","n":null,"b":true,"d":1E+2,"f":"NaN","t":"1970-01-01 00:00:00.1Z","y":"Af8=","a":[1,null]}"#;
    let csv = "\"a,\"\"b\"\"\n\u{1}\",,true,1E+2,NaN,1970-01-01 00:00:00.1Z,Af8=,1;";
    for (format, expected) in [("csv", csv), ("json", json)] {
        let folder = tempfile::tempdir().unwrap();
        let table = Table::new(&columns.clone().map(|x| (x.0, x.1)), &[("format", format)])
            .at(folder.path());
        let rows = [columns.clone().map(|x| x.2).to_vec()];
        table.write(&rows, false).unwrap();
        let text = fs::read_to_string(folder.path().join(&names(folder.path())[0])).unwrap();
        assert_eq!(text.trim_end(), expected);
        let mut original = String::new();
        write_change("1+", &table.inserts(&rows).rows, 0, &ZONE, &mut original);
        assert_eq!(table.read(), original);
    }
}

#[test]
fn text_stays_in_its_field() {
    let folder = tempfile::tempdir().unwrap();
    let table = table(folder.path());
    table.with(&[("csv.escape-formulas", "true")]).write(&[row("=1+1", -1)], true).unwrap();
    assert_eq!(table.read(), "1+['=1+1, -1]");
    let unquoted = table.with(&[("csv.disable-quote-character", "true")]);
    assert_mentions(unquoted.write(&[row("a,b", 1)], true).unwrap_err().message(), &["`a,b`"]);
    let escaped = unquoted.with(&[("csv.escape-character", "\\")]);
    escaped.write(&[row("a,\\\n", 1)], true).unwrap();
    assert_eq!(escaped.read(), "1+[a,\\\n, 1]");
}

#[test]
fn files_appear_only_when_whole_and_replace_others_only_on_request() {
    let folder = tempfile::tempdir().unwrap();
    let table = table(folder.path());
    table.write(&[row("old", 0)], false).unwrap();
    let mut failing = table.with(&[("sink.rolling-policy.file-size", "1b")]).writer(true);
    failing.write(&table.inserts(&[row("lost", 0)])).unwrap();
    failing.flush(0, 0).unwrap();
    drop(failing);
    assert_eq!((table.read().as_str(), names(folder.path()).len()), ("1+[old, 0]", 1));

    let mut rolling = table.with(&[("sink.rolling-policy.file-size", "8b")]).writer(false);
    rolling.write(&table.inserts(&[row("a", 1), row("b", 2), row("c", 3)])).unwrap();
    rolling.flush(0, 0).unwrap();
    assert_mentions(&table.read(), &["1+[old, 0]", "1+[a, 1] 2+[b, 2]"]);
    assert!(!table.read().contains("[c, 3]"));
    finish(&mut *rolling, true).unwrap();
    assert_mentions(&table.read(), &["1+[a, 1] 2+[b, 2] | 1+[c, 3]"]);

    let mut aging = table.with(&[("sink.rolling-policy.rollover-interval", "5 ms")]).writer(false);
    aging.write(&table.inserts(&[row("d", 4)])).unwrap();
    aging.flush(0, 0).unwrap();
    assert_eq!(aging.timer(), Some(5));
    aging.flush(0, 5).unwrap();
    assert_mentions(&table.read(), &["[d, 4]"]);

    table.write(&[row("new", 5)], true).unwrap();
    assert_eq!(table.read(), "1+[new, 5]");
}

#[test]
fn partitions_stay_in_their_folder_and_are_replaced_one_by_one() {
    let folder = tempfile::tempdir().unwrap();
    let mut table =
        table(folder.path()).with(&[("sink.partition-commit.policy.kind", "success-file")]);
    table.partitioned_by = vec!["s".into()];
    table.write(&[row("/../%", 1), row("", 2), row("é", 3)], false).unwrap();
    assert_eq!(names(folder.path()), ["s=%2F..%2F%25", "s=__DEFAULT_PARTITION__", "s=é"]);
    assert!(folder.path().join("s=é/_SUCCESS").exists());
    table.write(&[row("é", 4), vec!["é".into(), Value::Null]], true).unwrap();
    assert_eq!(table.read(), "1+[/../%, 1] | 1+[NULL, 2] | 1+[é, 4] 2+[é, NULL]");
}
