//! Live streams, made-up rows and printing.

use std::io::Write;
use std::sync::mpsc;
use std::time::Duration;

use super::*;
use crate::connectors::live::Feed;

#[test]
fn a_pipe_wakes_the_engine_for_each_line_and_has_one_reader_at_a_time() {
    let (reader, mut pipe) = std::io::pipe().unwrap();
    let (sender, woken) = mpsc::channel();
    let waker: Waker = Arc::new(move || _ = sender.send(()));
    let assembler = Table::new(&[("n", Int)], &[("format", "csv")]).assembler();
    let feed = Feed::start("the pipe".into(), || Ok(reader)).unwrap();
    let open = || feed.partition(Arc::clone(&assembler), &waker);
    let next = |partition: &mut Box<dyn Partition>| {
        while partition.readiness() == Readiness::Waiting {
            woken.recv_timeout(Duration::from_secs(30)).unwrap();
        }
        let chunk = partition.next_chunk(Some(1)).unwrap();
        chunk.map(|chunk| chunk.decode().batch.columns[0].ints().to_vec())
    };
    let mut first = open().unwrap();
    assert_eq!(first.readiness(), Readiness::Waiting);
    assert_mentions(open().err().unwrap().message(), &["already being read"]);
    pipe.write_all(b"1\n2\n3").unwrap();
    assert_eq!(next(&mut first), Some(vec![1]));
    drop(first);
    let mut second = open().unwrap();
    assert_eq!(next(&mut second), Some(vec![2]));
    assert_eq!(second.readiness(), Readiness::Waiting);
    pipe.write_all(b"4").unwrap();
    drop(pipe);
    assert_eq!((next(&mut second), next(&mut second)), (Some(vec![34]), None));
    assert_eq!(second.readiness(), Readiness::Ended);
}

#[test]
fn the_next_reader_of_a_pipe_knows_its_header_and_its_encoding() {
    let bytes: Vec<_> =
        "\u{feff}s,n\né,1\nü,2\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let assembler = Table::new(&[("n", Int), ("s", STRING)], &[("format", "csv")]).assembler();
    let feed = Feed::start("the pipe".into(), || Ok(std::io::Cursor::new(bytes))).unwrap();
    let waker: Waker = Arc::new(|| {});
    for (n, s) in [(1, "é"), (2, "ü")] {
        let mut partition = feed.partition(Arc::clone(&assembler), &waker).unwrap();
        while partition.readiness() == Readiness::Waiting {
            std::thread::yield_now();
        }
        let batch = partition.next_chunk(Some(1)).unwrap().unwrap().decode().batch;
        assert_eq!(batch.row(0), [Value::Int(n), s.into()]);
    }
}

#[test]
fn datagen_ends_with_its_shortest_sequence() {
    let options = [
        ("connector", "datagen"),
        ("fields.n.kind", "sequence"),
        ("fields.n.start", "-1"),
        ("fields.n.end", "1"),
        ("fields.s.kind", "sequence"),
        ("fields.s.start", "10"),
        ("fields.s.end", "99"),
    ];
    let table = Table::new(&[("n", Int), ("s", STRING)], &options);
    assert_eq!(table.read(), "1+[-1, 10] 2+[0, 11] 3+[1, 12]");
}

#[test]
fn datagen_gives_the_same_rows_within_their_bounds() {
    let nested = DataType::map(DataType::Varchar(2), DataType::array(DataType::Decimal(38, 2)));
    let options = [
        ("connector", "datagen"),
        ("number-of-rows", "200"),
        ("fields.n.min", "1"),
        ("fields.n.max", "3"),
        ("fields.n.null-rate", "0.2"),
        ("fields.m.value.length", "1"),
    ];
    let table = Table::new(&[("m", nested), ("x", DataType::Double), ("n", Int)], &options);
    assert_eq!(table.read_columns(&[0, 1, 2], Some(7)), table.read());
    let alone = table.read_columns(&[2], None);
    let values: std::collections::BTreeSet<_> =
        alone.split(' ').flat_map(|x| x.split('+').nth(1)).collect();
    assert_eq!(Vec::from_iter(values), ["[1]", "[2]", "[3]", "[NULL]"]);
}

#[test]
fn datagen_keeps_its_rate() {
    let table = Table::new(&[("n", Int)], &[("connector", "datagen"), ("rows-per-second", "1")]);
    let mut partition = table.open(&[0]).unwrap().remove(0);
    while let Some(chunk) = partition.next_chunk(None).unwrap() {
        assert_eq!(chunk.decode().batch.len, 1);
    }
    assert!(matches!(partition.readiness(), Readiness::After(wait) if wait.as_secs_f64() <= 1.0));
}

#[test]
fn print_marks_its_lines() {
    let options = [("connector", "print"), ("print-identifier", "x"), ("standard-error", "true")];
    let table = Table::new(&[("s", STRING), ("n", Int)], &options);
    let (sender, printed) = mpsc::channel();
    let console: Console = Arc::new(move |remark| {
        if let Remark::Printed { text, to_stderr } = remark {
            sender.send((text, to_stderr)).unwrap();
        }
    });
    let context = SinkContext {
        sets_aside: false,
        workers: 0..1,
        all_workers: 1,
        console,
        waker: Arc::new(|| ()),
        is_stopping: Arc::new(|| false),
        recovery: None,
        is_resumable: false,
        is_bounded: false,
    };
    let mut writers = sink(&table.spec(), false, &mut Vec::new()).unwrap().open(&context).unwrap();
    let mut changes = table.inserts(&[vec!["a".into(), Value::Null]]);
    changes.kinds = Some(vec![ChangeKind::Delete]);
    writers[0].write(&changes).unwrap();
    assert_eq!(printed.try_recv(), Ok(("x> -D[a, NULL]\n".to_owned(), true)));
}
