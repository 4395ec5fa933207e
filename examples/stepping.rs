//! Moves the watermark by hand, and sends a row that comes too late for its window.

use plimsoll::Session;

fn main() -> plimsoll::Result<()> {
    let mut session = Session::new();
    let columns = "amount INT, ts TIMESTAMP(3), WATERMARK FOR ts AS SOURCE_WATERMARK()";
    let mut sales = session.create_input("sales", columns)?;
    let mut job = session.query(
        "SELECT window_end, SUM(amount) FROM TUMBLE(TABLE sales, DESCRIPTOR(ts), INTERVAL '10' SECOND)
         GROUP BY window_start, window_end",
    )?;

    sales.insert((5, 1_000))?;
    sales.insert((7, 12_000))?;
    println!("no watermark yet: {:?}", job.step()?);

    sales.advance_watermark(10_000)?;
    println!("at 10 s: {:?}", job.step()?);

    sales.insert((100, 9_000))?;
    println!("after a row of 9 s: {:?}", job.step()?);
    println!("late rows: {}", job.status().late_rows);

    drop(sales);
    println!("at the end: {:?}", job.step()?);
    job.take_warnings().iter().for_each(|warning| eprintln!("warning: {warning}"));
    Ok(())
}
