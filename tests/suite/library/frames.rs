//! Arrow in and out, and the functions that are given many rows at once.

use std::sync::Barrier;

use arrow_array::builder::{Int32Builder, ListBuilder, StructBuilder};
use arrow_array::cast::AsArray;
use arrow_array::types::{Int8Type, Int32Type, Int64Type};
use arrow_array::*;
use futures_util::StreamExt;

use super::*;

fn batch(columns: Vec<(&str, ArrayRef)>) -> RecordBatch {
    RecordBatch::try_from_iter(columns).unwrap()
}

fn create(
    session: &mut Session,
    name: &str,
    declarations: &str,
    batch: &RecordBatch,
) -> Result<()> {
    session.create_arrow_table(
        name,
        declarations,
        RecordBatchIterator::new([Ok(batch.clone())], batch.schema()),
    )
}

#[test]
fn the_layouts_of_pandas_and_polars_are_read() {
    let lists = [Some(vec![Some(1), None]), None];
    let rows = batch(vec![
        ("a", Arc::new(LargeStringArray::from(vec![Some("longer than twelve bytes"), None]))),
        ("b", Arc::new(StringViewArray::from(vec!["x", "y"]))),
        ("c", Arc::new(DictionaryArray::<Int8Type>::from_iter([None, Some("red")]))),
        ("d", Arc::new(UInt64Array::from(vec![u64::MAX, 0]))),
        ("e", Arc::new(LargeListArray::from_iter_primitive::<Int32Type, _, _>(lists))),
        ("f", Arc::new(DurationMicrosecondArray::from(vec![1_500_000, 0]))),
        ("g", Arc::new(NullArray::new(2))),
        (
            "ts",
            Arc::new(
                TimestampNanosecondArray::from(vec![1_999_999, -1]).with_timezone("Europe/Berlin"),
            ),
        ),
    ]);
    let mut session = session(2);
    create(&mut session, "f", "WATERMARK FOR ts AS ts", &rows).unwrap();
    let job = session.query("TABLE f").unwrap();
    let types = Vec::from_iter(job.schema().unwrap().iter().map(|column| column.ty.to_string()));
    assert_eq!(types[2..5], ["STRING", "DECIMAL(20, 0)", "ARRAY<INT>"]);
    assert_eq!(
        table(&mut session, "TABLE f"),
        "[[longer than twelve bytes, x, NULL, 18446744073709551615, [1, NULL], +0 00:00:01.500, NULL, 1970-01-01 00:00:00.001], \
         [NULL, y, red, 0, NULL, +0 00:00:00.000, NULL, 1969-12-31 23:59:59.999]]"
    );
    create(&mut session, "g", "d INT", &rows).unwrap();
    assert_eq!(
        failure(&mut session, "SELECT d FROM g").message(),
        "table `g`, row 1: column `d` has a value that is no INT"
    );
    assert!(
        create(&mut session, "h", "b DATE", &rows).unwrap_err().message().contains("is DATE, but")
    );
    assert!(
        create(&mut session, "h", "z INT", &rows).unwrap_err().message().contains("no column `z`")
    );
}

#[test]
fn batches_go_in_without_a_copy_and_come_out_in_order() {
    let numbers = Int64Array::from_iter_values(0..100_000);
    let (address, rows) =
        (numbers.values().as_ptr() as usize, batch(vec![("n", Arc::new(numbers))]));
    let mut session = session(1);
    let addresses = Arc::new(std::sync::Mutex::new(Vec::new()));
    let seen = Arc::clone(&addresses);
    let same = move |rows: &RecordBatch| {
        seen.lock()
            .unwrap()
            .push(rows.column(0).as_primitive::<Int64Type>().values().as_ptr() as usize);
        Ok(Arc::clone(rows.column(0)))
    };
    session
        .register_function("same", Function::scalar_on_batches("BIGINT", "BIGINT", same))
        .unwrap();
    create(&mut session, "f", "", &rows).unwrap();
    let mut job = session.query("SELECT same(n) AS n FROM f ORDER BY n DESC").unwrap();
    let (schema, batches) = (job.arrow_schema().unwrap(), job.final_arrow().unwrap());
    assert!(batches.iter().all(|batch| batch.schema() == schema));
    let values = batches
        .iter()
        .flat_map(|batch| batch.column(0).as_primitive::<Int64Type>().values().to_vec());
    assert!(values.eq((0..100_000).rev()));
    assert!(addresses.lock().unwrap().contains(&address));
}

#[test]
fn an_input_takes_batches_between_its_rows() {
    let mut session = session(2);
    session.set_batch_size(2.try_into().unwrap());
    let mut input = session.create_updating_input("i", "n INT NOT NULL").unwrap();
    let mut job = session.query("SELECT SUM(n) FROM i").unwrap();
    let numbers = |values: Vec<Option<i64>>| batch(vec![("n", Arc::new(Int64Array::from(values)))]);
    input.insert(100).unwrap();
    input.insert_arrow(&numbers(vec![Some(1), Some(2), Some(3)])).unwrap();
    let error = input.insert_arrow(&numbers(vec![Some(4), None])).unwrap_err();
    assert!(error.message().contains("row 2: column `n` is NOT NULL"), "{error}");
    assert_eq!(step(&mut job), "[+I[101], -U[101], +U[106]]");
    input.insert_arrow(&numbers(vec![Some(1); 301])).unwrap();
    assert_eq!(job.step().unwrap().last().unwrap().to_string(), "+U[407]");
    input.delete_arrow(&numbers(vec![Some(100)])).unwrap();
    assert_eq!(step(&mut job), "[-U[407], +U[307]]");
}

#[test]
fn a_function_on_batches_is_checked_and_may_give_rows() {
    let mut session = session(2);
    let upto = |rows: &RecordBatch| {
        let field = arrow_schema::Field::new("i", arrow_schema::DataType::Int32, true);
        let mut lists = ListBuilder::new(StructBuilder::from_fields(vec![field], 0));
        for count in rows.column(0).as_primitive::<Int32Type>() {
            for i in 0..count.unwrap_or(0) {
                lists.values().field_builder::<Int32Builder>(0).unwrap().append_value(i);
                lists.values().append(true);
            }
            lists.append(true);
        }
        Ok(Arc::new(lists.finish()) as ArrayRef)
    };
    session.register_function("upto", Function::table_on_batches("INT", "i INT", upto)).unwrap();
    assert_eq!(
        table(&mut session, "SELECT COUNT(*), SUM(i) FROM t, LATERAL TABLE(upto(score / 10))"),
        "[[6, 4]]"
    );
    let empty = |_: &RecordBatch| Ok(Arc::new(Int32Array::from(vec![0; 0])) as ArrayRef);
    session.register_function("short", Function::scalar_on_batches("INT", "INT", empty)).unwrap();
    assert!(
        failure(&mut session, "SELECT short(score) FROM t")
            .message()
            .contains("gave 0 values in place of")
    );
    let same = |rows: &RecordBatch| Ok(Arc::clone(rows.column(0)));
    session.register_function("wrong", Function::scalar_on_batches("STRING", "INT", same)).unwrap();
    assert!(
        failure(&mut session, "SELECT wrong(name) FROM t").message().contains("which is no INT")
    );
}

/// Its state is the sum, as eight bytes.
struct Sum {
    merges: bool,
}

impl BatchAggregate for Sum {
    fn fold(&self, states: &[&[u8]], rows: &RecordBatch) -> Result<Vec<u8>, BoxError> {
        assert!(self.merges || states.len() <= 1);
        let earlier = states.iter().map(|state| i64::from_le_bytes((*state).try_into().unwrap()));
        let sum: i64 =
            earlier.chain(rows.column(0).as_primitive::<Int64Type>().iter().flatten()).sum();
        Ok(sum.to_le_bytes().into())
    }

    fn result(&self, state: &[u8]) -> Result<ArrayRef, BoxError> {
        Ok(Arc::new(Int64Array::from(vec![i64::from_le_bytes(state.try_into()?)])))
    }

    fn merges(&self) -> bool {
        self.merges
    }
}

#[test]
fn an_aggregate_on_batches_equals_the_built_in_one() {
    let rows = batch(vec![
        ("n", Arc::new(Int64Array::from_iter_values(0..40_000))),
        ("ts", Arc::new(TimestampMillisecondArray::from_iter_values(0..40_000))),
    ]);
    let queries = [
        "SELECT n % 2 AS k, SUM(n) FROM f GROUP BY n % 2 ORDER BY k",
        "SELECT SUM(n) FROM (SELECT n % 7 AS k, MAX(n) AS n FROM f GROUP BY n % 7)",
        "SELECT window_end, SUM(n) FROM HOP(TABLE f, DESCRIPTOR(ts), INTERVAL '10' SECOND, INTERVAL '30' SECOND)
         GROUP BY window_start, window_end ORDER BY window_end",
    ];
    for merges in [true, false] {
        let mut session = session(2);
        create(&mut session, "f", "WATERMARK FOR ts AS ts", &rows).unwrap();
        session
            .register_function(
                "total",
                Function::aggregate_on_batches("BIGINT", "BIGINT", Sum { merges }),
            )
            .unwrap();
        for query in queries {
            assert_eq!(
                table(&mut session, query.replace("SUM", "total")),
                table(&mut session, query),
                "{query}"
            );
        }
    }
}

/// No call returns before all three have begun.
#[test]
fn slow_calls_overlap_and_rows_keep_their_order() {
    let mut session = session(1);
    let barrier = Barrier::new(3);
    let slow = move |score: i32| {
        barrier.wait();
        score + 1
    };
    session.register_function("slow", Function::scalar("INT", "INT", slow).on_threads(3)).unwrap();
    assert_eq!(table(&mut session, "SELECT slow(score) FROM t"), "[[11], [21], [31]]");

    let waiting = std::sync::Mutex::new(Vec::new());
    let later = move |score: i32| {
        let (sender, receiver) = futures_channel::oneshot::channel();
        let mut waiting = waiting.lock().unwrap();
        waiting.push(sender);
        if waiting.len() == 3 {
            waiting.drain(..).rev().for_each(|sender| sender.send(()).unwrap());
        }
        async move { receiver.await.map(|()| score + 2).map_err(|cause| cause.to_string()) }
    };
    session.register_function("later", Function::asynchronous("INT", "INT", 3, later)).unwrap();
    assert_eq!(table(&mut session, "SELECT later(score) FROM t"), "[[12], [22], [32]]");
}

#[test]
fn a_job_is_a_stream_and_a_wait_can_be_given_up() {
    let mut session = session(2);
    let mut input = session.create_input("i", "n INT").unwrap();
    let mut events = session.query("SELECT 10 / n FROM i").unwrap().into_stream().unwrap();
    let mut waiting = session.query("TABLE i").unwrap();
    input.insert(5).unwrap();
    let mut next = || futures_executor::block_on(events.next());
    assert_eq!(format!("{:?}", next().unwrap().unwrap()), "Changes([+I[2]])");
    input.insert(0).unwrap();
    assert!(next().unwrap().is_err());
    assert!(next().is_none());

    let questions = AtomicI64::new(0);
    waiting.stop_waiting_when(move || questions.fetch_add(1, SeqCst) == 2);
    assert_eq!(waiting.final_table().unwrap_err().kind(), ErrorKind::Stopped);
    drop(input);
    assert_eq!(format!("{:?}", waiting.final_table().unwrap()), "[[5], [0]]");
}

#[test]
fn the_final_table_counts_the_changes_that_are_added_to_it() {
    let mut session = Session::new();
    let mut numbers = session.create_input("numbers", "n INT").unwrap();
    let mut job =
        session.query("SELECT MOD(n, 2), COUNT(*) FROM numbers GROUP BY MOD(n, 2)").unwrap();
    for n in 0..50 {
        numbers.insert(n).unwrap();
        let changes = job.step().unwrap();
        job.add_to_table(changes);
    }
    assert_eq!(format!("{:?}", job.table_so_far()), "[[0, 25], [1, 25]]");
    numbers.insert(0).unwrap();
    drop(numbers);
    assert_eq!(format!("{:?}", job.final_table().unwrap()), "[[1, 25], [0, 26]]");
}

#[test]
fn a_function_that_is_not_deterministic_is_remembered_for_retractions() {
    let (mut session, calls) = (Session::new(), std::sync::atomic::AtomicI32::new(0));
    let ticket = move |_: i32| calls.fetch_add(1, std::sync::atomic::Ordering::SeqCst);
    session
        .register_function("ticket", Function::scalar("INT", "INT", ticket).non_deterministic())
        .unwrap();
    let mut numbers = session.create_updating_input("numbers", "n INT").unwrap();
    let mut job = session.query("SELECT n, ticket(0) FROM numbers").unwrap();
    let mut changes = Vec::new();
    for n in [7, 8] {
        numbers.insert(n).unwrap();
        changes.extend(job.step().unwrap());
    }
    numbers.delete(7).unwrap();
    changes.extend(job.step().unwrap());
    assert_eq!(format!("{changes:?}"), "[+I[7, 0], +I[8, 1], -D[7, 0]]");
}
