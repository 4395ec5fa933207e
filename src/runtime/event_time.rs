//! The event time of a scan's rows, and the watermarks that they make.

use std::ops::Range;

use arrow_buffer::BooleanBuffer;

use crate::catalog::NullTimes;
use crate::connectors::{Chunk, Timing};
use crate::dataflow::{Failure, Horizon, failing_rows, sound_rows};
use crate::error::{Error, Result};
use crate::expr::Expr;
use crate::formats::CHANGE_DETAIL;
use crate::plan::{EventTime, Node, Operator};
use crate::types::{Batch, Column, Marks, NO_WATERMARK};

fn event_time(scan: &Node) -> Option<&EventTime> {
    if let Operator::Scan(scan) = &scan.op { scan.event_time.as_ref() } else { None }
}

/// The scan's watermark, if anything reads it.
pub(super) fn watermark_of(scan: &Node) -> Option<&Expr> {
    event_time(scan)?.watermark.as_ref()
}

pub(super) fn timing_of(scan: &Node) -> Timing {
    event_time(scan)
        .filter(|time| time.watermark.is_some())
        .map(|time| time.timing)
        .unwrap_or_default()
}

/// A chunk's rows with their event time.
#[derive(Default)]
struct Stamped {
    batch: Batch,
    /// The watermark that each row makes, if that is read.
    made: Option<Column>,
    /// The rows whose time is NULL.
    timeless: Option<BooleanBuffer>,
}

/// Those of a chunk's rows that go on. The others are numbered as they were in the chunk.
pub(super) struct Timed {
    pub batch: Batch,
    /// The watermark that each row makes, if that is read.
    pub made: Option<Column>,
    /// The rows whose time is NULL or cannot be computed, in their order.
    pub dropped: Vec<Failure>,
    /// The first such row, if it stops the job. Only those before it go on.
    pub fault: Option<Failure>,
}

pub(super) fn with_times(
    scan: &Node,
    batch: Batch,
    null_times: NullTimes,
    sets_aside: bool,
    now: i64,
) -> Timed {
    let stamp = |batch| stamp(scan, batch, null_times, now);
    let (mut dropped, mut fault, mut numbers) = (Vec::new(), None, None);
    let Stamped { batch: mut stamped, mut made, timeless } =
        stamp(batch.clone()).unwrap_or_else(|error| {
            let mut attempt =
                |rows: Range<usize>| stamp(batch.slice(rows.start, rows.len())).map(drop);
            let most = if sets_aside { batch.len } else { 1 };
            dropped = failing_rows(batch.len, most, &mut attempt).unwrap_or_default();
            if !sets_aside || dropped.is_empty() {
                let first = fault.insert(dropped.pop().unwrap_or(Failure { row: 0, error }));
                return stamp(batch.slice(0, first.row)).unwrap_or_default();
            }
            let is_sound = sound_rows(batch.len, &dropped);
            numbers = Some(Vec::from_iter(is_sound.set_indices()));
            stamp(batch.filter(&is_sound)).unwrap_or_else(|error| {
                fault = Some(Failure { row: 0, error });
                Stamped::default()
            })
        });
    if null_times == NullTimes::Drop
        && let Some(timeless) = timeless
    {
        for row in timeless.set_indices() {
            let row = numbers.as_ref().map_or(row, |numbers| numbers[row]);
            dropped.push(Failure { row, error: no_time(scan) });
        }
        dropped.sort_by_key(|failure| failure.row);
        let kept: Vec<_> = (!&timeless).set_indices_u32().collect();
        (stamped, made) = (stamped.take(&kept), made.map(|made| made.take(&kept)));
    }
    Timed { batch: stamped, made, dropped, fault }
}

fn no_time(scan: &Node) -> Error {
    let column = event_time(scan).map_or("", |time| &scan.fields[time.column].name);
    Error::data(format!("column `{column}` is the event time, and is NULL"))
}

/// Adds a computed time attribute, and computes the watermarks.
fn stamp(scan: &Node, mut batch: Batch, null_times: NullTimes, now: i64) -> Result<Stamped> {
    let time = if batch.len > 0 { event_time(scan) } else { None };
    if let Some((expr, _)) = time.and_then(|time| time.computed.as_ref()) {
        batch.columns.push(expr.evaluate(&batch, now)?);
    }
    let Some((time, expr)) = time.zip(watermark_of(scan)) else {
        return Ok(Stamped { batch, ..Stamped::default() });
    };
    let (made, times) = (expr.evaluate(&batch, now)?, &batch.columns[time.column]);
    let Some(nulls) = times.nulls() else {
        return Ok(Stamped { batch, made: Some(made), timeless: None });
    };
    // In a table that is kept by its key, a deletion may have only that, and a row with a detail lacks values.
    let details = scan
        .fields
        .iter()
        .position(|field| field.name == CHANGE_DETAIL)
        .map(|at| &batch.columns[at]);
    let is_keyed =
        details.is_some() || matches!(&scan.op, Operator::Scan(scan) if scan.source.is_upsert());
    let is_partial = |row: usize| {
        is_keyed && batch.weight(row) < 0 || details.is_some_and(|it| !it.is_null(row))
    };
    let timeless =
        BooleanBuffer::collect_bool(batch.len, |row| nulls.is_null(row) && !is_partial(row));
    if null_times == NullTimes::Fail && timeless.count_set_bits() > 0 {
        return Err(no_time(scan)
            .help("give such rows a time in a computed column, as COALESCE(ts, ..) does")
            .help("or SET 'table.exec.source.rowtime-null-handling' = 'DROP'"));
    }
    Ok(Stamped { made: Some(made.masked(nulls)), timeless: Some(timeless), batch })
}

/// The watermark that a file can be given before it is read, judged by its first record: neither
/// that row nor any later one can be late for it.
pub(super) fn hold(scan: &Node, first: Box<dyn Chunk>, now: i64) -> i64 {
    let (batch, mut watermark) = (first.decode().batch, NO_WATERMARK);
    match (stamp(scan, batch.slice(0, batch.len.min(1)), NullTimes::Fail, now), event_time(scan)) {
        (Ok(Stamped { batch, made: Some(made), .. }), Some(time)) => {
            Marks::advance(&mut watermark, &made);
            if Horizon::now(time.timing.max_ahead).is_before(watermark) {
                return NO_WATERMARK;
            }
            watermark.min(batch.columns[time.column].ints()[0].saturating_sub(1))
        }
        _ => NO_WATERMARK,
    }
}
