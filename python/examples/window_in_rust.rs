//! The Rust side of `benches/from_python.py`. It is here so that it is built on the very library that the wheel has.
//!
//! For each query on standard input, it prints the seconds from handing in the table to having the result, and that result's rows.

use std::sync::Arc;
use std::time::Instant;

use plimsoll::arrow_array::{
    ArrayRef, Int64Array, RecordBatch, RecordBatchIterator, TimestampMillisecondArray,
};
use plimsoll::{BoxError, Session};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const ROWS: i64 = 10_000_000;

fn main() -> Result<(), BoxError> {
    let shops: ArrayRef =
        Arc::new(Int64Array::from_iter_values((0..ROWS).map(|row| row * 7919 % 1000)));
    let amounts = Arc::new(Int64Array::from_iter_values((0..ROWS).map(|row| row % 100)));
    let times = Arc::new(TimestampMillisecondArray::from_iter_values(0..ROWS));
    let sales = RecordBatch::try_from_iter([("shop", shops), ("amount", amounts), ("ts", times)])?;
    for query in std::io::stdin().lines() {
        let (query, began) = (query?, Instant::now());
        let mut session = Session::new();
        let reader = RecordBatchIterator::new([Ok(sales.clone())], sales.schema());
        session.create_arrow_table("sales", "WATERMARK FOR ts AS ts", reader)?;
        let rows: usize =
            session.query(query.as_str())?.final_arrow()?.iter().map(RecordBatch::num_rows).sum();
        println!("{} {rows}", began.elapsed().as_secs_f64());
    }
    Ok(())
}
