//! The operator at which all of a job's scans enter the dataflow, with an output for each.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use timely::dataflow::channels::pushers::Output;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::dataflow::{ProbeHandle, Scope};
use timely::scheduling::Activator;

use super::Job;
use super::feed::Task;
use super::ledger::{Start, Summary};
use crate::connectors::{Chunk, Decoded};
use crate::dataflow::{Batches, Clock, Parcel, Time, open_epoch};
use crate::error::{Error, Result};
use crate::expr::Expr;
use crate::plan::{EventTime, Node, NodeId, Operator};
use crate::types::{Batch, Marks, NO_WATERMARK, Origin};

pub(super) struct Source {
    job: Arc<Job>,
    activator: Activator,
    /// On every operator that closes epochs.
    operators: ProbeHandle<Time>,
    outputs: Vec<Output<Time, Vec<Parcel>>>,
    clocks: Vec<Clock>,
    epoch: u64,
    /// Whether the epoch may have more chunks to hand out.
    is_reading: bool,
    /// The chunks that wait for those before them, in order.
    decoded: Vec<Waiting>,
}

struct Waiting {
    number: usize,
    scan: usize,
    partition: usize,
    batch: Batch,
    row_lines: Option<Vec<u32>>,
    /// The watermark before each row, as far as this chunk has made it.
    watermarks: Option<Vec<i64>>,
}

fn event_time(scan: &Node) -> Option<&EventTime> {
    if let Operator::Scan(scan) = &scan.op { scan.event_time.as_ref() } else { None }
}

/// The scan's watermark, if anything reads it.
pub(super) fn watermark_of(scan: &Node) -> Option<&Expr> {
    event_time(scan)?.watermark.as_ref()
}

/// Adds a computed time attribute, and gives the watermark before each row if it is read.
fn stamp(
    scan: &Node,
    mut batch: Batch,
    watermark: &mut i64,
    now: i64,
) -> Result<(Batch, Option<Vec<i64>>)> {
    let Some(time) = event_time(scan).filter(|_| batch.len > 0) else { return Ok((batch, None)) };
    if let Some((expr, _)) = &time.computed {
        batch.columns.push(expr.evaluate(&batch, now)?);
    }
    let Some(expr) = &time.watermark else { return Ok((batch, None)) };
    if batch.columns[time.column].nulls().is_some() {
        return Err(Error::data(format!(
            "column `{}` is the event time, and is NULL",
            scan.fields[time.column].name
        ))
        .help("give such rows a time in a computed column, as COALESCE(ts, ..) does"));
    }
    let watermarks = Marks::advance(watermark, &expr.evaluate(&batch, now)?);
    Ok((batch, Some(watermarks)))
}

/// The watermark that a file can be given before it is read, judged by its first record: neither
/// that row nor any later one can be late for it.
pub(super) fn hold(scan: &Node, first: Box<dyn Chunk>, now: i64) -> i64 {
    let (batch, mut watermark) = (first.decode().batch, NO_WATERMARK);
    match (stamp(scan, batch.slice(0, batch.len.min(1)), &mut watermark, now), event_time(scan)) {
        (Ok((row, Some(_))), Some(time)) => {
            watermark.min(row.columns[time.column].ints()[0].saturating_sub(1))
        }
        _ => NO_WATERMARK,
    }
}

impl Source {
    pub fn build<'s>(
        scope: Scope<'s, Time>,
        job: &Arc<Job>,
        operators: ProbeHandle<Time>,
    ) -> (Rc<RefCell<Source>>, HashMap<NodeId, Batches<'s>>) {
        let mut builder = OperatorBuilder::new("Source".to_owned(), scope);
        let (outputs, streams): (_, Vec<_>) =
            job.feed.scans.iter().map(|_| builder.new_output()).unzip();
        let source = Rc::new(RefCell::new(Source {
            job: Arc::clone(job),
            activator: scope.activator_for(builder.operator_info().address),
            operators,
            outputs,
            clocks: Vec::new(),
            epoch: 0,
            is_reading: true,
            decoded: Vec::new(),
        }));
        let own = Rc::clone(&source);
        builder.build(move |capabilities| {
            own.borrow_mut().clocks = capabilities.into_iter().map(Clock::new).collect();
            move |_| own.borrow_mut().work()
        });
        (source, job.feed.scans.iter().map(|scan| scan.id()).zip(streams).collect())
    }

    /// Has the operator scheduled if it has something to do. Gives how long the worker may sleep.
    pub fn poll(&mut self) -> Option<Duration> {
        let feed = &self.job.feed;
        if self.clocks.iter().all(|clock| clock.capability().is_none()) {
            return None;
        }
        if let Err(wait) = feed.start(self.epoch) {
            return wait;
        }
        let ledger = feed.ledger();
        let can_go_on = ledger.epoch(self.epoch).is_some_and(|epoch| match self.decoded.first() {
            Some(first) => first.number < epoch.starts.len(),
            None => epoch.closing.is_some() && self.may_close(),
        });
        if self.is_reading || can_go_on {
            self.activator.activate();
        }
        None
    }

    /// Whether every operator has closed the epoch before.
    fn may_close(&self) -> bool {
        self.operators
            .with_frontier(|frontier| open_epoch(&frontier).is_none_or(|open| open >= self.epoch))
    }

    /// Decodes one chunk at most, so that the operators after it get that while it is in the cache.
    fn work(&mut self) {
        let job = Arc::clone(&self.job);
        if job.feed.ledger().started <= self.epoch {
            return;
        }
        match self.is_reading.then(|| job.feed.take(self.epoch)).flatten() {
            Some(task) => self.decode(task),
            None => self.is_reading = false,
        }
        let ledger = job.feed.ledger();
        let Some(epoch) = ledger.epoch(self.epoch) else { return };
        let settled = self.decoded.partition_point(|waiting| waiting.number < epoch.starts.len());
        let settled: Vec<_> = self
            .decoded
            .drain(..settled)
            .map(|waiting| (epoch.starts[waiting.number], waiting))
            .collect();
        let closing = epoch.closing.clone();
        drop(ledger);
        for (start, waiting) in settled {
            start.into_iter().zip([waiting]).for_each(|(start, waiting)| self.send(waiting, start));
        }
        if let Some(watermarks) = closing.filter(|_| self.may_close()) {
            self.clocks
                .iter_mut()
                .zip(watermarks)
                .for_each(|(clock, watermark)| clock.close(watermark));
            (self.epoch, self.is_reading) = (self.epoch + 1, true);
        }
    }

    fn decode(&mut self, Task { number, scan, partition, chunk }: Task) {
        let Decoded { batch, row_lines, lines, mut fault, ignored, first_ignored } = match chunk {
            Ok(chunk) => chunk.map(Chunk::decode).unwrap_or_default(),
            Err(error) => Decoded { fault: Some((0, error)), ..Decoded::default() },
        };
        let (node, now, mut watermark) =
            (&self.job.feed.scans[scan], self.job.shared.control.now(self.epoch), NO_WATERMARK);
        let (batch, watermarks) =
            stamp(node, batch.clone(), &mut watermark, now).unwrap_or_else(|_| {
                // Find the row that is at fault, and keep those before it.
                let fails =
                    |row: usize| Some((row, stamp(node, batch.slice(row, 1), &mut 0, now).err()?));
                let (row, error) = (0..batch.len)
                    .find_map(fails)
                    .unwrap_or_else(|| (0, Error::data("the event time cannot be computed")));
                fault = Some((row_lines.as_ref().map_or(row as u32, |lines| lines[row]), error));
                stamp(node, batch.slice(0, row), &mut watermark, now).unwrap_or_default()
            });
        self.decoded.push(Waiting { number, scan, partition, batch, row_lines, watermarks });
        self.job.feed.enter(
            number,
            Summary { partition, lines, watermark, fault, ignored: (ignored, first_ignored) },
        );
    }

    fn send(
        &mut self,
        Waiting { number, scan, partition, mut batch, row_lines, watermarks }: Waiting,
        start: Start,
    ) {
        batch.marks = watermarks.map(|mut watermarks| {
            watermarks
                .iter_mut()
                .take_while(|it| **it < start.watermark)
                .for_each(|it| *it = start.watermark);
            let line = |row: usize| {
                start.line + row_lines.as_ref().map_or(row as u64, |lines| lines[row].into())
            };
            Marks {
                watermarks: watermarks.into(),
                origins: (0..batch.len).map(|row| Origin::new(partition, line(row)).0).collect(),
            }
        });
        if let Some(capability) = self.clocks[scan].capability().filter(|_| batch.len > 0) {
            self.outputs[scan]
                .activate()
                .give(capability, &mut vec![Parcel::new(batch, 0, number as u64)]);
        }
    }
}
